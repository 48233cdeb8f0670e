//! Which engines to try, and what they are given.

use std::collections::BTreeMap;

use mad_wire::{Guid, Lid, PortNum};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Auto,
    MinHop,
    UpDown,
    DownUp,
    FatTree,
    File,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Tried in order. `auto` comes last unless `no_fallback` is set.
    pub engines: Vec<Engine>,
    pub no_fallback: bool,
    /// Root switches for `updn` and `ftree`. The GUID of a host stands for its switch.
    pub roots: Vec<Guid>,
    /// For `file`: each switch's entries, by its GUID.
    pub file: BTreeMap<Guid, Vec<FileEntry>>,
}

/// One line of a dump of forwarding tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileEntry {
    pub lid: Lid,
    pub port: PortNum,
    /// The destination, where the dump names it. It decides if its LID has changed since.
    pub guid: Option<Guid>,
}
