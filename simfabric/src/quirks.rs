//! Where real devices differ from the typical one, with nothing wrong with them.

use std::time::Duration;

use mad_wire::smp::{PortInfo, PortState};
use mad_wire::{Guid, Lid, PortNum};

use crate::device::tables::SwitchTables;
use crate::device::{Fabric, PortId};
use crate::{PortRef, Sim};

/// An oddity of a node's subnet management agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    /// It refuses a change of state in a Set that also changes the MTU or the LID.
    SettingsApart,
    /// The response to a change of state still shows the old one.
    LateState,
    /// A Set leaves the MTU of a port past Init as it is, and does not say so.
    FixedMtu,
    /// It refuses a Get of the linear forwarding table.
    UnreadableLft,
    /// A switch advertises MulticastFDBTop, and refuses the whole of a Set of SwitchInfo that changes it.
    RefusesMulticastFdbTop,
    /// It refuses a Set of an SL-to-VL table. On a switch, the table belongs to the output port.
    RefusesSlToVl,
    /// It refuses a Set of a VL arbitration table.
    RefusesVlArbitration,
    /// It refuses the whole of a Set of PortInfo that changes this field.
    RefusesField(PortField),
    /// It refuses a Set that changes the enabled widths or speeds, FDR10 among them.
    RefusesLinkRates,
    /// It refuses every Set of congestion control.
    RefusesCongestionSettings,
    /// It answers such a Set with success and with what it held before.
    IgnoresCongestionSettings,
    /// An adapter's ports report the GUID of its port 1, as the planes of an XDR port are believed to.
    SharedPortGuid,
    /// Each time its link trains, a port starts with this code of OperationalVLs, or with its VLCap if that is less.
    StartsWithVls(u8),
}

/// A field of PortInfo that need not change for a link to go Active.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortField {
    HoqLife,
    VlStallCount,
    VlHighLimit,
    SubnetTimeout,
    LocalPhyErrors,
    OverrunErrors,
    NeighborMtu,
    OperationalVls,
    InboundEnforcement,
    OutboundEnforcement,
}

impl PortField {
    pub const ALL: [PortField; 10] = [
        PortField::HoqLife,
        PortField::VlStallCount,
        PortField::VlHighLimit,
        PortField::SubnetTimeout,
        PortField::LocalPhyErrors,
        PortField::OverrunErrors,
        PortField::NeighborMtu,
        PortField::OperationalVls,
        PortField::InboundEnforcement,
        PortField::OutboundEnforcement,
    ];

    /// Whether the two have different values in this field.
    pub fn differs(self, a: &PortInfo, b: &PortInfo) -> bool {
        match self {
            PortField::HoqLife => a.hoq_life != b.hoq_life,
            PortField::VlStallCount => a.vl_stall_count != b.vl_stall_count,
            PortField::VlHighLimit => a.vl_high_limit != b.vl_high_limit,
            PortField::SubnetTimeout => a.subnet_timeout != b.subnet_timeout,
            PortField::LocalPhyErrors => a.local_phy_errors != b.local_phy_errors,
            PortField::OverrunErrors => a.overrun_errors != b.overrun_errors,
            PortField::NeighborMtu => a.neighbor_mtu != b.neighbor_mtu,
            PortField::OperationalVls => a.operational_vls != b.operational_vls,
            PortField::InboundEnforcement => a.partition_enforcement_inbound != b.partition_enforcement_inbound,
            PortField::OutboundEnforcement => a.partition_enforcement_outbound != b.partition_enforcement_outbound,
        }
    }
}

/// A quirk, and the port that has it. With no port, the whole node has it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PlacedQuirk {
    quirk: Quirk,
    port: Option<PortNum>,
}

impl Fabric {
    /// The quirks of the port itself, and those of its whole node.
    pub(crate) fn quirks(&self, port: PortId) -> impl Iterator<Item = Quirk> {
        let number = self[port].number;
        let placed = self.node_of(port).faults.quirks.iter();
        placed.filter(move |placed| placed.port.is_none_or(|own| own == number)).map(|placed| placed.quirk)
    }

    pub(crate) fn has_quirk(&self, port: PortId, quirk: Quirk) -> bool {
        self.quirks(port).any(|own| own == quirk)
    }
}

/// An agent that serves one SMP after another.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    pub each: Duration,
    /// The SMPs that it holds, with the one that it is working on.
    pub room: usize,
}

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
