//! What a port or a route can carry.

use mad_wire::{Mtu, PortNum, Rate};

use crate::Snapshot;
use crate::fabric::{Node, PortId};

pub(super) fn mtus() -> impl Iterator<Item = Mtu> {
    (Mtu::B256.0..=Mtu::B4096.0).map(Mtu)
}

/// Linux's drivers refuse a queue pair whose path has a faster rate code.
const FASTEST_MBPS: u32 = 800_000;

#[derive(Clone, Copy)]
pub(super) struct Capacity {
    pub mtu: Mtu,
    mbps: u32,
}

impl Capacity {
    pub const UNLIMITED: Capacity = Capacity { mtu: Mtu::B4096, mbps: FASTEST_MBPS };

    /// What a port can carry within the subnet's cap on the MTU.
    pub fn of(snapshot: &Snapshot, id: PortId) -> Capacity {
        let cap = Capacity { mtu: snapshot.config.subnet.max_mtu.unwrap_or(Mtu::B4096), mbps: FASTEST_MBPS };
        snapshot.fabric.node(id.node).map_or(cap, |node| cap.min(Capacity::of_port(node, id.port)))
    }

    /// A speed with an unknown code is newer than all known ones, so it limits nothing.
    pub fn of_port(node: &Node, port: PortNum) -> Capacity {
        Capacity { mtu: node.programmed_mtu(port), mbps: node.mbps(port).unwrap_or(u32::MAX) }
    }

    /// What a route can carry that passes through both.
    pub fn min(self, other: Capacity) -> Capacity {
        Capacity { mtu: self.mtu.min(other.mtu), mbps: self.mbps.min(other.mbps) }
    }

    pub fn rate(self) -> Rate {
        Rate::at_most(self.mbps)
    }
}
