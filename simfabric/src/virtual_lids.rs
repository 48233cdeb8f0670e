//! The LIDs of virtual functions, as NVIDIA's manager leaves them.
//!
//! The attributes of virtual ports are not modelled. Such a LID therefore shows only in the forwarding tables, which
//! deliver it to a port that has the virtualization capability.

use mad_wire::smp::{Capabilities, Capabilities2};
use mad_wire::{Lid, PortNum};

use crate::device::{Fabric, PortId};
use crate::{PortRef, Sim};

impl Sim {
    /// Gives a host's port the virtualization capability, and a virtual function with `lid`. Each switch routes that
    /// LID as it now routes the port's own. The function lasts until its node loses power.
    pub fn add_virtual_lid(&self, port: PortRef, lid: Lid) {
        let fabric = &mut self.lock().fabric;
        let id = fabric.port_id(port);
        let node = fabric[id].node;
        fabric[node].spec.device.virtualization = true;
        fabric[id].info.capabilities |= Capabilities::MASK2;
        fabric[id].info.capabilities2 |= Capabilities2::VIRTUALIZATION;
        if !fabric[id].virtual_lids.contains(&lid) {
            fabric[id].virtual_lids.push(lid);
        }
        fabric.route_like(id, lid);
    }

    /// The forwarding tables keep their entries for it.
    pub fn remove_virtual_lid(&self, port: PortRef, lid: Lid) {
        let fabric = &mut self.lock().fabric;
        let id = fabric.port_id(port);
        fabric[id].virtual_lids.retain(|&other| other != lid);
    }
}

impl Fabric {
    /// Copies each switch's entry for the base LID of `port` to `lid`.
    fn route_like(&mut self, port: PortId, lid: Lid) {
        let base = self[port].info.lid;
        for switch in self.nodes.iter_mut().filter_map(|node| node.switch.as_deref_mut()) {
            let out = switch.route(base);
            if out != PortNum::NONE {
                switch.preset_route(lid, out);
            }
        }
    }
}
