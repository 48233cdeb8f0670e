//! What a routing remembers of the tables from before its faults. `healing/memory.rs` keeps it up to date and uses it.

use std::collections::{BTreeMap, BTreeSet};

use mad_wire::Guid;

use crate::Lft;

/// The entries that repairs have changed, and the channels whose loss made them do so. Each [`Routing`](crate::Routing)
/// holds one. A repair calls [`FaultMemory::recall`] when channels return, and [`FaultMemory::after`] to get the next.
#[derive(Clone, Default)]
pub(crate) struct FaultMemory {
    /// The channels that are gone, or lead to a switch that is not trusted. Without any, nothing is remembered.
    pub lost: BTreeSet<StableChannel>,
    /// Sorted by LID and then by switch.
    pub displaced: Vec<Displaced>,
    /// The last table of each switch that is gone.
    pub tables: BTreeMap<Guid, Lft>,
    /// The LIDs that were first routed after a loss, and so have nothing to go back to.
    pub new_lids: BTreeSet<u16>,
}

/// A channel in terms that outlast a topology. A cable that comes back slower is not the one that was lost.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StableChannel {
    pub switches: [Guid; 2],
    pub ports: [u8; 2],
    pub slowness: u8,
}

/// An entry as it was before a repair first changed it.
#[derive(Clone, Copy)]
pub(crate) struct Displaced {
    pub lid: u16,
    pub switch: Guid,
    pub port: u8,
}
