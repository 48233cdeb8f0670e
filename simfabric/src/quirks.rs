//! Giving devices their quirks, and the state that firmware or another manager may have left in them.

use std::time::Duration;

use mad_wire::smp::PortState;
use mad_wire::{Guid, Lid, PortNum};

use crate::device::faults::Pace;
use crate::device::quirks::PlacedQuirk;
use crate::device::tables::SwitchTables;
use crate::{PortRef, Quirk, Sim};

impl Sim {
    /// Every port of the node has the quirk, across reboots too.
    pub fn add_quirk(&self, node: Guid, quirk: Quirk) {
        self.place_quirk(node, PlacedQuirk { quirk, port: None });
    }

    /// Only this port has the quirk. Those that concern a switch's own tables belong to its port 0.
    pub fn add_port_quirk(&self, port: PortRef, quirk: Quirk) {
        self.place_quirk(port.node, PlacedQuirk { quirk, port: Some(port.port) });
    }

    fn place_quirk(&self, node: Guid, placed: PlacedQuirk) {
        self.change_node(node, |faults| {
            if !faults.quirks.contains(&placed) {
                faults.quirks.push(placed);
            }
        });
    }

    /// Takes the quirk from the node and from each of its ports. No trap tells the manager of that.
    pub fn remove_quirk(&self, node: Guid, quirk: Quirk) {
        self.change_node(node, |faults| faults.quirks.retain(|placed| placed.quirk != quirk));
    }

    pub fn clear_quirks(&self, node: Guid) {
        self.change_node(node, |faults| faults.quirks.clear());
    }

    /// Has both ends of the port's cable run with this code of OperationalVLs, as another manager may have left them.
    /// The link keeps its state, and neither end goes past the lesser VLCap.
    pub fn set_operational_vls(&self, port: PortRef, code: u8) {
        let fabric = &mut self.lock().fabric;
        let near = fabric.port_id(port);
        let far = fabric[near].plug.map_or(near, |plug| plug.peer);
        let code = code.min(fabric[near].info.vl_cap).min(fabric[far].info.vl_cap).max(1);
        for end in [near, far] {
            fabric[end].info.operational_vls = code;
        }
    }

    /// Has the node's agent take `each` over one SMP after another. It holds `room` of them, and counts the rest in
    /// VL15Dropped. That is no violation, since a manager cannot ask how many fit.
    pub fn set_pace(&self, node: Guid, each: Duration, room: usize) {
        self.change_node(node, |faults| faults.pace = Some(Pace { each, room }));
    }

    /// An enhanced port 0 is Down while the switch's own processor is not running, and then comes up in Init.
    pub fn set_port0_down(&self, switch: Guid, down: bool) {
        self.change(|world| {
            let port = world.fabric.port_id(PortRef::new(switch, 0));
            world.fabric[port].info.state = if down { PortState::Down } else { PortState::Init };
            world.fabric.note_change(port);
        });
    }

    /// Some firmware starts with a top that it would refuse in a Set.
    pub fn set_linear_fdb_top(&self, switch: Guid, top: Lid) {
        self.change_switch(switch, |tables| tables.info.linear_fdb_top = top);
    }

    /// Writes one entry of the linear table, as another manager may have left it, and raises LinearFDBTop to it.
    pub fn set_lft_entry(&self, switch: Guid, lid: Lid, port: PortNum) {
        self.change_switch(switch, |tables| tables.preset_route(lid, port));
    }

    /// As NVIDIA's manager leaves a switch. Packets still follow the linear table, and a Set of that ends it.
    pub fn enable_adaptive_routing(&self, switch: Guid) {
        self.change_switch(switch, |tables| tables.routes_adaptively = true);
    }

    fn change_switch(&self, switch: Guid, change: impl FnOnce(&mut SwitchTables)) {
        let fabric = &mut self.lock().fabric;
        let id = fabric.node_id(switch);
        if let Some(tables) = fabric[id].switch.as_deref_mut() {
            change(tables);
        }
    }
}
