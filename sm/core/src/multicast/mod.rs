//! Multicast forwarding: a loop-free tree for each MLID, changed as little as a join, a leave or a fault allows.
//!
//! [`Forwarding`] knows what the switches' multicast forwarding tables (MFTs) hold, and plans the Sets. `tree` grows
//! one tree in the `graph` of switches, and `fit` chooses among trees so that they close no credit loop with the
//! unicast routes or with each other.

mod fit;
mod forwarding;
mod graph;
#[cfg(test)]
mod tests;
mod tree;

use mad_wire::smp::MftBlock;
use mad_wire::{Guid, Lid, Mtu, PortNum};

pub use forwarding::{BlockId, Forwarding, Steps};

use crate::fabric::Node;

/// The members of all groups that have one MLID.
#[derive(Clone, Debug, Default)]
pub struct MlidMembers {
    /// Each port, and whether it receives. Any of them may send.
    pub ports: Vec<(Guid, bool)>,
    /// The largest MTU of the groups. The tree avoids links that cannot carry it.
    pub mtu: Mtu,
}

/// The index of an MLID in a switch's MFT.
fn entry_of(mlid: Lid) -> u16 {
    mlid.0.saturating_sub(Lid::FIRST_MULTICAST.0)
}

pub(crate) fn block_of(mlid: Lid) -> u16 {
    entry_of(mlid) / MftBlock::LEN as u16
}

/// How many 16-port masks it takes to cover a switch's ports. The specification calls each a position.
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
