//! The limits on the SMPs that pass through switches, and how many each switch holds.

use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::time::Instant;

use crate::device::NodeId;

/// How fast a switch passes SMPs on. Requests, responses and traps share the one buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransitLimit {
    /// The time that the switch takes over each SMP, one after another.
    pub each: Duration,
    /// The SMPs that it holds, with the one that it is passing on.
    pub room: usize,
}

#[derive(Default)]
pub(crate) struct Transit {
    pub limits: FxHashMap<NodeId, TransitLimit>,
    pub buffers: FxHashMap<NodeId, Buffer>,
}

/// The SMPs that one switch holds.
pub(crate) struct Buffer {
    pub held: usize,
    pub empty_at: Instant,
}

impl Transit {
    pub fn is_limited(&self) -> bool {
        !self.limits.is_empty()
    }
}
