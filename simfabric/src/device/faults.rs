//! The faults that a node has been given.

use std::ops::RangeInclusive;
use std::time::Duration;

use mad_wire::Attribute;
use mad_wire::smp::{LftBlock, MftBlock};

use super::quirks::PlacedQuirk;

#[derive(Default)]
pub(crate) struct NodeFaults {
    /// The chance that a packet to or from the node is lost.
    pub loss: f64,
    pub delay: Option<RangeInclusive<Duration>>,
    pub dead_sma: bool,
    pub dead_pma: bool,
    pub busy_pma: bool,
    pub refusal: Refusal,
    pub pace: Option<Pace>,
    pub quirks: Vec<PlacedQuirk>,
}

/// The Sets that an agent answers with an error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Refusal {
    #[default]
    None,
    /// Those of the unicast and multicast forwarding tables.
    Tables,
    /// Those of the attribute with this ID.
    Attribute(u16),
    All,
}

impl Refusal {
    pub(crate) fn covers(self, attribute: u16) -> bool {
        match self {
            Refusal::None => false,
            Refusal::Tables => matches!(attribute, LftBlock::ID | MftBlock::ID),
            Refusal::Attribute(id) => id == attribute,
            Refusal::All => true,
        }
    }
}

/// An agent that serves one SMP after another.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    pub each: Duration,
    /// The SMPs that it holds, with the one that it is working on.
    pub room: usize,
}
