//! A request on its way from a batch to the wire.

use std::time::Duration;

use mad_wire::smp::{SlToVl, SmInfo, VlArbBlock};
use mad_wire::{Attribute, Class, Mad, Method, Packet, Priority};

/// How long a request is waited for, and how often it is repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    /// For each try.
    pub timeout: Duration,
    pub retries: u8,
}

impl Default for Timing {
    fn default() -> Self {
        Timing { timeout: Duration::from_millis(200), retries: 3 }
    }
}

/// Who has to hold a request until it is answered. Only a few go to one recipient at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Recipient {
    /// The node with this GUID, or whatever else the caller numbers so.
    Node(u64),
    /// Some unknown neighbour of this node. Several of its ports may lead to one switch, so these requests take turns
    /// too. But one that goes unanswered soon gives up its turn, since the next may well be for another device.
    NeighbourOf(u64),
}

/// A node's subnet management agent has a queue of its own, apart from the agents on QP1.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct AgentKey {
    pub recipient: Recipient,
    pub is_smp: bool,
}

pub(crate) type BatchId = u64;

/// A request, with what is needed to pace it and to return its result.
pub(crate) struct Queued {
    pub batch: BatchId,
    /// Where the batch keeps its tag.
    pub slot: u32,
    pub priority: Priority,
    pub agent: AgentKey,
    pub packet: Packet,
}

/// How far a request with no result has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Waiting,
    Sent,
}

/// What is to become of a request that has not been answered yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Revision {
    /// It goes on, and its next try is the packet as it is now.
    Keep,
    /// The try that is on the wire cannot arrive, so the next one leaves at once.
    Resend,
    /// It ends as [`crate::Failure::Silent`].
    GiveUp,
}

/// How long one try of this MAD is waited for. A switch is slow to map the SLs of many ports at once, and a port's
/// other QoS tables wait behind that. OpenSM allows 500 ms for it in place of 200.
pub(crate) fn timeout(mad: &Mad, timing: Timing) -> Duration {
    let is_qos = mad.class().is_smp() && matches!(mad.attribute_id(), SlToVl::ID | VlArbBlock::ID);
    if is_qos && mad.method() == Method::Set { timing.timeout * 5 / 2 } else { timing.timeout }
}

/// Whether only a master that holds the lease may send this. Each class is named, so that a new one has to be judged
/// before the program compiles, and whatever is not known to be harmless is guarded.
pub(crate) fn needs_lease(mad: &Mad) -> bool {
    let is_get = mad.method() == Method::Get;
    match mad.class() {
        // Managers of any state send each other SMInfo.
        Class::SubnLid | Class::SubnDirected => !is_get && mad.attribute_id() != SmInfo::ID,
        Class::Perf | Class::Mellanox | Class::Congestion | Class::Vendor | Class::Unknown(_) => !is_get,
        // Joins and reports go to programs, and change no device.
        Class::SubnAdm => false,
    }
}
