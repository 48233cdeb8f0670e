//! What the subnet has seen its managers do.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use mad_wire::smp::LftBlock;
use mad_wire::{Attribute, Guid, Mad, Method, Status};

use crate::PortRef;

/// Counts of the requests that reached an agent, and of those on their way.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Gets and Sets of subnet management.
    pub smps: u64,
    pub sets: u64,
    pub lft_sets: u64,
    /// The SMPs by attribute ID.
    pub by_attribute: BTreeMap<u16, Tally>,
    pub pma_mads: u64,
    /// The Sets among `pma_mads`, which clear counters.
    pub pma_sets: u64,
    pub congestion_mads: u64,
    /// Those of Mellanox's vendor class.
    pub mellanox_mads: u64,
    /// The Gets of a register among them.
    pub register_gets: u64,
    /// The most SMPs that waited at one switch's agent.
    pub most_queued: usize,
    /// Traps sent, with their repeats.
    pub traps: u64,
    /// The SMPs that a switch dropped because of its [`TransitLimit`](crate::TransitLimit).
    pub dropped_in_transit: u64,
    /// The most SMPs in flight at once, from all transports. One is in flight until its response or its timeout.
    pub most_in_flight: usize,
    /// The same for each node that was asked. An SMP counts from the end of the delay that every packet has, and a Get
    /// of NodeInfo does not count, since a manager cannot know whom it asks.
    pub most_in_flight_by_node: BTreeMap<Guid, usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub gets: u64,
    pub sets: u64,
}

impl Stats {
    pub fn of<A: Attribute>(&self) -> Tally {
        self.by_attribute.get(&A::ID).copied().unwrap_or_default()
    }

    pub(crate) fn count_smp(&mut self, mad: &Mad) {
        let tally = self.by_attribute.entry(mad.attribute_id()).or_default();
        self.smps += 1;
        if mad.method() != Method::Set {
            tally.gets += 1;
            return;
        }
        tally.sets += 1;
        self.sets += 1;
        if mad.attribute_id() == LftBlock::ID {
            self.lft_sets += 1;
        }
    }
}

/// The kinds of [`Violation`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offence {
    /// A port state that cannot follow the present one.
    IllegalState,
    /// A port, a block or a value that the device does not have.
    OutOfRange,
    /// An attribute or a method that the device does not have.
    Unsupported,
    /// A Set with the wrong M_Key.
    WrongMKey,
    /// More SMPs at once than a switch's agent can hold.
    Flood,
    /// A port was armed with more VLs than its peer has, which makes the link train again.
    UnequalVls,
    /// A port went Active with another MTU than its peer has.
    UnequalMtus,
    /// Hardware takes it, and traffic then suffers.
    Harmful,
}

/// Something that a manager did which hardware refuses, or which does harm.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub offence: Offence,
    /// The port that the request came in by.
    pub at: PortRef,
    /// The node, the request and what is wrong with it.
    pub message: String,
}

impl Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// A Set of subnet management that an agent has just handled.
#[derive(Clone, Debug)]
pub struct SetEvent {
    /// [`Stats::sets`] with this one.
    pub number: u64,
    /// The sender's port.
    pub from: PortRef,
    /// The port that it came in by. On a switch, the modifier names the port that it is about.
    pub at: PortRef,
    pub mad: Mad,
    pub status: Status,
}
