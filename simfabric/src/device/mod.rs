//! The state of every node and port.

pub(crate) mod blocks;
pub(crate) mod congestion;
pub(crate) mod counters;
pub(crate) mod faults;
mod link;
pub(crate) mod physical;
pub(crate) mod quirks;
pub(crate) mod recording;
pub(crate) mod tables;

use std::ops::{Index, IndexMut};

use mad_wire::smp::{Capabilities, Capabilities2, NodeType, PhysState, PortInfo, PortState, SwitchInfo};
use mad_wire::{Gid, Guid, Lid, LinkSpeed, LinkWidth, Mtu, PortNum};
use rsm_text::printable;
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use self::counters::Counters;
use self::faults::NodeFaults;
pub(crate) use self::link::LinkRate;
use self::physical::Physical;
use self::quirks::Quirk;
use self::recording::Recording;
use self::tables::{PortTables, SwitchTables};
use crate::{Blueprint, NodeSpec, PortRef};

/// The entries of each VL arbitration table.
const VL_ARB_CAP: u8 = 8;
/// The entries of a host port's GUID table.
const GUID_CAP: u8 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PortId(pub u32);

/// Every device and cable, indexed by [`NodeId`] and [`PortId`]. It has no clock, and sends no packets.
pub(crate) struct Fabric {
    pub nodes: Vec<Node>,
    pub ports: Vec<Port>,
    by_guid: FxHashMap<Guid, NodeId>,
    /// The switches whose links changed, and which have yet to send their trap.
    pub changed: Vec<NodeId>,
    /// Where a program attaches that names no node, if not at the first host.
    pub home: Option<PortId>,
    pub physical: Physical,
}

pub(crate) struct Node {
    pub spec: NodeSpec,
    /// The node whose GUIDs this one reports: itself, but for a duplicate.
    pub identity: NodeId,
    first_port: PortId,
    pub fastest: LinkSpeed,
    pub powered: bool,
    pub switch: Option<Box<SwitchTables>>,
    /// The SMPs that wait for the agent.
    pub queued: usize,
    /// When an agent with a [`Pace`](faults::Pace) will have served them.
    pub busy_until: Option<Instant>,
    pub faults: NodeFaults,
    /// In a twin, what the real device answered.
    pub recording: Option<Box<Recording>>,
}

/// A cable as one of its ends sees it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Plug {
    pub peer: PortId,
    pub cut: bool,
    /// The best that the cable carries now, and when it is sound.
    pub limit: LinkRate,
    pub sound: LinkRate,
}

pub(crate) struct Port {
    pub node: NodeId,
    pub number: PortNum,
    pub plug: Option<Plug>,
    /// The best that the port supports.
    pub best_rate: LinkRate,
    pub info: PortInfo,
    pub fdr10_enabled: bool,
    pub fdr10_active: bool,
    pub tables: PortTables,
    pub counters: Counters,
    /// When the M_Key's lease runs out, once a wrong key has started it.
    pub lease_ends: Option<Instant>,
    pub reregistrations: u32,
    /// The LIDs of its virtual functions.
    pub virtual_lids: Vec<Lid>,
}

impl Node {
    pub fn is_switch(&self) -> bool {
        self.spec.kind == NodeType::Switch
    }

    pub fn port(&self, number: PortNum) -> Option<PortId> {
        let offset = number.0.checked_sub(u8::from(!self.is_switch()))?;
        (number.0 <= self.spec.ports).then(|| PortId(self.first_port.0 + u32::from(offset)))
    }

    /// With a switch's port 0.
    pub fn ports(&self) -> impl Iterator<Item = PortId> + use<> {
        (self.first_port.0..self.first_port.0 + u32::from(self.spec.ports) + u32::from(self.is_switch())).map(PortId)
    }

    fn capabilities(&self) -> (Capabilities, Capabilities2) {
        let mut first = Capabilities::TRAP
            | Capabilities::SL_MAPPING
            | Capabilities::SYSTEM_IMAGE_GUID
            | Capabilities::CAPABILITY_NOTICE
            | Capabilities::OTHER_LOCAL_CHANGES;
        first |= if self.is_switch() { Capabilities::MULTICAST_FDB_TOP } else { Capabilities::CLIENT_REREGISTER };
        first.set(Capabilities::EXTENDED_SPEEDS, self.fastest >= LinkSpeed::Fdr);
        let mut second = Capabilities2::empty();
        second.set(Capabilities2::PORT_INFO_EXTENDED, self.fastest >= LinkSpeed::Fdr);
        second.set(Capabilities2::VIRTUALIZATION, self.spec.device.virtualization);
        second.set(Capabilities2::HDR | Capabilities2::WIDTH_2X, self.fastest >= LinkSpeed::Hdr);
        second.set(Capabilities2::NDR, self.fastest >= LinkSpeed::Ndr);
        second.set(Capabilities2::XDR | Capabilities2::EXTENDED_SPEEDS2, self.fastest >= LinkSpeed::Xdr);
        first.set(Capabilities::MASK2, !second.is_empty());
        (first, second)
    }
}

impl Port {
    pub fn owns(&self, lid: Lid) -> bool {
        let in_range = self.info.lid.is_unicast() && self.info.lid.0 >> self.info.lmc == lid.0 >> self.info.lmc;
        in_range || self.virtual_lids.contains(&lid)
    }

    /// The far end of the link, if it is up.
    pub fn peer(&self) -> Option<PortId> {
        if self.info.state.is_up() { self.plug.map(|plug| plug.peer) } else { None }
    }

    pub fn is_active(&self) -> bool {
        self.info.state == PortState::Active
    }
}

impl Fabric {
    pub fn new(blueprint: &Blueprint, now: Instant) -> Fabric {
        let mut fabric = Fabric {
            nodes: Vec::new(),
            ports: Vec::new(),
            by_guid: FxHashMap::default(),
            changed: Vec::new(),
            home: None,
            physical: Physical::new(now),
        };
        for spec in &blueprint.nodes {
            fabric.add(spec);
        }
        for cable in &blueprint.cables {
            let ends = cable.ends.map(|end| fabric.port_id(end));
            let limit = LinkRate { width: cable.width, speed: cable.speed };
            for (end, peer) in [(ends[0], ends[1]), (ends[1], ends[0])] {
                let port = &mut fabric[end];
                assert!(port.plug.is_none() && port.number.0 != 0, "{:?} cannot take this cable", cable.ends);
                port.plug = Some(Plug { peer, cut: false, limit, sound: limit });
                port.best_rate = limit.known();
            }
        }
        for id in fabric.node_ids() {
            let cabled = fabric[id].ports().filter(|&port| fabric[port].plug.is_some());
            let fastest = cabled.map(|port| fabric[port].best_rate.speed).max().unwrap_or(LinkSpeed::Edr);
            fabric[id].fastest = fastest;
            for port in fabric[id].ports() {
                if fabric[port].plug.is_none() {
                    fabric[port].best_rate.speed = fastest;
                }
            }
            fabric.reset(id);
            for preset in fabric[id].spec.end_ports.clone() {
                let port = fabric.port_id(PortRef { node: fabric[id].spec.guid, port: preset.number });
                fabric[port].info.lid = preset.lid;
                fabric[port].info.lmc = preset.lmc & 7;
            }
        }
        for port in fabric.port_ids() {
            fabric.train(port, now);
        }
        fabric.changed = Vec::new();
        fabric
    }

    fn add(&mut self, spec: &NodeSpec) {
        let id = NodeId(self.nodes.len() as u32);
        assert!(self.by_guid.insert(spec.guid, id).is_none(), "two nodes of the blueprint have the GUID {}", spec.guid);
        self.nodes.push(Node {
            spec: spec.clone(),
            identity: id,
            first_port: PortId(self.ports.len() as u32),
            fastest: LinkSpeed::Edr,
            powered: true,
            switch: None,
            queued: 0,
            busy_until: None,
            faults: NodeFaults::default(),
            recording: None,
        });
        let info = PortInfo::default();
        self.ports.extend((u8::from(spec.kind != NodeType::Switch)..=spec.ports).map(|number| Port {
            node: id,
            number: PortNum(number),
            plug: None,
            best_rate: LinkRate { width: LinkWidth::X4, speed: LinkSpeed::Edr },
            info,
            fdr10_enabled: false,
            fdr10_active: false,
            tables: PortTables::default(),
            counters: Counters::default(),
            lease_ends: None,
            reregistrations: 0,
            virtual_lids: Vec::new(),
        }));
    }

    /// Forgets all that was programmed or counted. The node's links must be down.
    pub fn reset(&mut self, id: NodeId) {
        let device = self[id].spec.device;
        let is_switch = self[id].is_switch();
        let (capabilities, capabilities2) = self[id].capabilities();
        let fresh = PortInfo {
            state: PortState::Down,
            phys_state: PhysState::Polling,
            link_down_default_state: PhysState::Polling,
            neighbor_mtu: Mtu::B256,
            mtu_cap: device.mtu_cap,
            vl_cap: device.vl_cap,
            operational_vls: device.vl_cap,
            vl_arb_high_cap: VL_ARB_CAP,
            vl_arb_low_cap: VL_ARB_CAP,
            ..PortInfo::default()
        };
        for port in self[id].ports() {
            let port = &mut self[port];
            port.info = fresh;
            port.tables = PortTables::default();
            port.lease_ends = None;
            port.counters.reset();
            port.virtual_lids.clear();
            port.enable_all(device.has_mlnx_ext_port_info());
            if !is_switch || port.number == PortNum::MANAGEMENT {
                let guid_cap = if is_switch { 1 } else { GUID_CAP };
                let gid_prefix = Gid::DEFAULT_PREFIX;
                port.info =
                    PortInfo { capabilities, capabilities2, gid_prefix, guid_cap, resp_time_value: 16, ..port.info };
            }
            if port.number == PortNum::MANAGEMENT {
                port.come_up(port.best_rate);
                // A base port 0 has no link to bring up.
                port.info.state = if device.enhanced_port0 { PortState::Init } else { PortState::Active };
            }
        }
        self[id].switch = is_switch.then(|| {
            Box::new(SwitchTables::new(SwitchInfo {
                linear_fdb_cap: device.linear_fdb_cap,
                multicast_fdb_cap: device.multicast_fdb_cap,
                optimized_sl_to_vl: device.optimized_sl_to_vl.into(),
                partition_enforcement_cap: device.enforcement_cap,
                inbound_enforcement_cap: device.enforcement_cap > 0,
                outbound_enforcement_cap: device.enforcement_cap > 0,
                enhanced_port0: device.enhanced_port0,
                ..SwitchInfo::default()
            }))
        });
    }

    /// Makes the node another device, with GUIDs that none has.
    pub fn renumber(&mut self, old: Guid) -> Guid {
        let id = self.node_id(old);
        let mut guid = old;
        while self.by_guid.contains_key(&guid) {
            guid = Guid(guid.0.wrapping_add(0x10_0000));
        }
        self.by_guid.remove(&old);
        self.by_guid.insert(guid, id);
        let node = &mut self[id];
        node.spec.guid = guid;
        node.spec.system_guid = guid;
        node.spec.end_ports.clear();
        node.faults = NodeFaults::default();
        guid
    }

    pub fn node_ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    pub fn port_ids(&self) -> impl Iterator<Item = PortId> + use<> {
        (0..self.ports.len() as u32).map(PortId)
    }

    pub fn find(&self, guid: Guid) -> Option<NodeId> {
        self.by_guid.get(&guid).copied()
    }

    #[track_caller]
    pub fn node_id(&self, guid: Guid) -> NodeId {
        self.find(guid).unwrap_or_else(|| panic!("the blueprint has no node {guid}"))
    }

    #[track_caller]
    pub fn port_id(&self, port: PortRef) -> PortId {
        self[self.node_id(port.node)].port(port.port).unwrap_or_else(|| panic!("the blueprint has no port {port}"))
    }

    pub fn port_ref(&self, port: PortId) -> PortRef {
        PortRef { node: self.node_of(port).spec.guid, port: self[port].number }
    }

    pub fn node_of(&self, port: PortId) -> &Node {
        &self[self[port].node]
    }

    /// The port that holds the addresses and keys of `port`: port 0 of a switch, or else the port itself.
    pub fn end_port(&self, port: PortId) -> PortId {
        let node = self.node_of(port);
        if node.is_switch() { node.first_port } else { port }
    }

    /// The GUID that the port reports.
    pub fn port_guid(&self, port: PortId) -> Guid {
        let node = self.node_of(port);
        let is_shared = !node.is_switch() && self.has_quirk(port, Quirk::SharedPortGuid);
        let number = if is_shared { PortNum(1) } else { self[self.end_port(port)].number };
        self[node.identity].spec.end_port(number).guid
    }

    pub fn pkey_cap(&self, port: PortId) -> u16 {
        let device = &self.node_of(port).spec.device;
        if self.end_port(port) == port { device.partition_cap } else { device.enforcement_cap }
    }

    /// As `leaf003/5`.
    pub fn name(&self, port: PortId) -> String {
        format!("{}/{}", printable(&self.node_of(port).spec.description), self[port].number)
    }
}

macro_rules! index_by {
    ($id:ty => $field:ident: $item:ty) => {
        impl Index<$id> for Fabric {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$field[id.0 as usize]
            }
        }

        impl IndexMut<$id> for Fabric {
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self.$field[id.0 as usize]
            }
        }
    };
}
index_by!(NodeId => nodes: Node);
index_by!(PortId => ports: Port);
