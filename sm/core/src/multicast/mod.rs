//! Multicast forwarding: a loop-free tree for each MLID, changed as little as a join, a leave or a fault allows.
//!
//! The trees fit the unicast routes, so that the two close no credit loop together.

mod fit;
mod forwarding;
mod mesh;
#[cfg(test)]
mod tests;
mod tree;

use mad_wire::smp::MftBlock;
use mad_wire::{Guid, Lid, Mtu, PortNum};

pub use forwarding::{Cell, Forwarding, Steps};

use crate::fabric::Node;

/// The members of all groups that have one MLID.
#[derive(Clone, Debug, Default)]
pub struct Audience {
    /// Each port, and whether it receives. Any of them may send.
    pub ports: Vec<(Guid, bool)>,
    pub mtu: Mtu,
}

fn entry_of(mlid: Lid) -> u16 {
    mlid.0.saturating_sub(Lid::FIRST_MULTICAST.0)
}

pub(crate) fn block_of(mlid: Lid) -> u16 {
    entry_of(mlid) / MftBlock::LEN as u16
}

/// The masks that it takes to cover a switch's ports.
pub(crate) fn positions(switch: &Node) -> u8 {
    switch.info.num_ports / 16 + 1
}

/// Ports of one switch, as the masks of its table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct PortSet([u16; 16]);

impl PortSet {
    fn has(&self, port: PortNum) -> bool {
        self.0[port.index() / 16] >> (port.0 % 16) & 1 != 0
    }

    fn insert(&mut self, port: PortNum) {
        self.0[port.index() / 16] |= 1 << (port.0 % 16);
    }

    fn len(&self) -> u32 {
        self.0.iter().map(|mask| mask.count_ones()).sum()
    }

    fn shared_with(&self, other: &PortSet) -> PortSet {
        PortSet(std::array::from_fn(|position| self.0[position] & other.0[position]))
    }
}
