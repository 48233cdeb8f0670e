//! The traps that wait to be repressed, and those that repeat.

use std::time::Duration;

use mad_wire::smp::Notice;
use rustc_hash::FxHashMap;

use crate::device::PortId;

/// A trap that a port raises again and again.
#[derive(Clone, Copy)]
pub(crate) struct Series {
    pub port: PortId,
    pub number: u16,
    pub interval: Duration,
}

#[derive(Default)]
pub(crate) struct Traps {
    pub dropped: bool,
    /// Each end port's latest trap of each number, with its TID.
    pub unanswered: FxHashMap<PortId, Vec<(u64, Notice)>>,
    pub last_tid: u64,
    pub series: FxHashMap<u64, Series>,
    pub last_series: u64,
}

impl Traps {
    pub fn forget(&mut self, port: PortId) {
        self.unanswered.remove(&port);
    }
}
