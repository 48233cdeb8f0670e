//! A capture: the Gets that were sent to a fabric, and what became of each.
//!
//! It holds attributes as the devices sent them, so that it also keeps the fields that rsm does not know. A key never
//! enters it: [`Question::of`] and [`Answer::of`] take no header, and clear the keys that attributes hold.

mod anonymize;
mod file;
mod names;
mod question;

use mad_wire::{Guid, PortNum};

pub use file::{FileError, LARGEST_FILE, is_capture};
pub use question::{Answer, Data, Question, Subject};

/// A port, by its node's GUID.
pub type End = (Guid, PortNum);

/// How much was asked of the fabric.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Depth {
    #[default]
    Default,
    /// Also what takes many more Gets than all the rest, and seldom tells anything new.
    Full,
}

/// A fabric's cables, and its devices' answers. [`Capture::pack`] and [`Capture::read`] write and read the file, and
/// [`Capture::anonymize`] makes it fit to share.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Capture {
    /// RFC 3339. Like all else here, it is untrusted if it comes from a file.
    pub taken: String,
    /// The version of rsm that took it.
    pub program: String,
    /// The port that sent the Gets.
    pub origin: End,
    pub depth: Depth,
    pub is_anonymous: bool,
    /// How many ports showed an M_Key other than 0.
    pub m_keys: usize,
    pub devices: Vec<Device>,
    pub cables: Vec<[End; 2]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub guid: Guid,
    pub readings: Vec<Reading>,
}

/// One Get, and what became of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    /// The end port that was asked: port 0 of a switch, or a port of any other node.
    pub port: PortNum,
    pub question: Question,
    pub answer: Answer,
    /// How long the answer took, if it was slow, and else 0.
    pub slow_ms: u32,
}

impl Capture {
    pub fn readings(&self) -> impl Iterator<Item = &Reading> {
        self.devices.iter().flat_map(|device| &device.readings)
    }
}
