//! What a port or a route can carry.

use mad_wire::{Mtu, PortNum, Rate};

use crate::Snapshot;
use crate::fabric::{Node, Port, PortId};

pub(super) fn mtus() -> impl Iterator<Item = Mtu> {
    (Mtu::B256.0..=Mtu::B4096.0).map(Mtu)
}

/// The MTU that the port is programmed to. Some agents do not give that back, and a base port 0 has only a capacity.
pub(crate) fn programmed_mtu(node: &Node, number: PortNum, port: &Port) -> Mtu {
    let programmed = port.settings.map_or(port.info.neighbor_mtu, |settings| settings.neighbor_mtu);
    let programmed = Some(programmed).filter(|_| !node.is_base_port0(number));
    let known = programmed.into_iter().chain([port.info.mtu_cap]).filter(|mtu| mtu.bytes().is_some());
    known.min().unwrap_or(Mtu::B256)
}

#[derive(Clone, Copy)]
pub(super) struct Capacity {
    pub mtu: Mtu,
    mbps: u32,
}

impl Capacity {
    pub fn of(snapshot: &Snapshot, id: PortId) -> Capacity {
        let mut capacity = Capacity { mtu: snapshot.config.subnet.max_mtu.unwrap_or(Mtu::B4096), mbps: u32::MAX };
        capacity.through(snapshot, id);
        capacity
    }

    /// A speed with an unknown code is newer than all known ones, so it limits nothing.
    pub fn through(&mut self, snapshot: &Snapshot, id: PortId) {
        if let Some(node) = snapshot.fabric.node(id.node)
            && let Some(port) = node.port(id.port)
        {
            self.mtu = self.mtu.min(programmed_mtu(node, id.port, port));
            self.mbps = self.mbps.min(node.mbps(id.port).unwrap_or(u32::MAX));
        }
    }

    pub fn rate(self) -> Rate {
        Rate::at_most(self.mbps)
    }
}
