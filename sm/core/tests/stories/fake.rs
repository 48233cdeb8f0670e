//! Three leaves and three spines that answer SMPs. Each leaf has two hosts, and the manager is on the first host.

use std::collections::BTreeMap;

use mad_wire::smp::{
    LftBlock, NodeDescription, NodeInfo, NodeType, PKeyBlock, PhysState, PortInfo, PortState, SwitchInfo,
};
use mad_wire::{Attribute, Guid, Lid, LinkWidth, Mad, Method, Mtu, PKey, PortNum, Status};
use sm_core::fabric::PortId;

const SWITCH_PORTS: u8 = 6;
/// The port of each leaf that has no cable at first.
pub const SPARE: u8 = 6;

/// Ports 1 to 3 lead to the spines, and ports 4 and 5 to hosts.
pub fn leaf(number: u8, port: u8) -> PortId {
    PortId::new(Guid(0x10 + u64::from(number)), PortNum(port))
}

/// Ports 1 to 3 lead to the leaves.
pub fn spine(number: u8, port: u8) -> PortId {
    PortId::new(Guid(0x20 + u64::from(number)), PortNum(port))
}

/// The port has the GUID of its node.
pub fn host(number: u8) -> PortId {
    PortId::new(Guid(0x100 + u64::from(number)), PortNum(1))
}

pub struct Port {
    pub info: PortInfo,
    pub pkeys: PKeyBlock,
    pub peer: Option<PortId>,
}

pub struct Switch {
    pub info: SwitchInfo,
    /// One block is enough for so few LIDs.
    pub lft: LftBlock,
}

/// The devices, with just enough of an SMA to be discovered and programmed.
#[derive(Default)]
pub struct Fake {
    pub ports: BTreeMap<PortId, Port>,
    pub switches: BTreeMap<Guid, Switch>,
    pub descriptions: BTreeMap<Guid, &'static str>,
}

impl Fake {
    pub fn new() -> Fake {
        let mut fake = Fake::default();
        for number in 0..3 {
            fake.add_switch(leaf(number, 0).node);
            fake.add_switch(spine(number, 0).node);
        }
        for number in 0..3 {
            for above in 0..3 {
                fake.connect(leaf(number, above + 1), spine(above, number + 1));
            }
            fake.add_host(host(2 * number), leaf(number, 4));
            fake.add_host(host(2 * number + 1), leaf(number, 5));
        }
        fake
    }

    fn add_port(&mut self, id: PortId, state: PortState) {
        let info = PortInfo {
            state,
            local_port: id.port,
            phys_state: PhysState::LinkUp,
            link_down_default_state: PhysState::Polling,
            link_width_active: LinkWidth(2),
            link_speed_active: 1,
            mtu_cap: Mtu::B4096,
            neighbor_mtu: Mtu::B256,
            vl_cap: 1,
            operational_vls: 1,
            ..PortInfo::default()
        };
        let mut keys = [PKey::EMPTY; PKeyBlock::LEN];
        keys[0] = PKey(0xffff);
        self.ports.insert(id, Port { info, pkeys: PKeyBlock { keys }, peer: None });
    }

    fn add_switch(&mut self, guid: Guid) {
        self.add_port(PortId::new(guid, PortNum::MANAGEMENT), PortState::Active);
        for number in 1..=SWITCH_PORTS {
            self.add_port(PortId::new(guid, PortNum(number)), PortState::Down);
        }
        let info = SwitchInfo {
            linear_fdb_cap: LftBlock::LEN as u16,
            partition_enforcement_cap: PKeyBlock::LEN as u16,
            inbound_enforcement_cap: true,
            outbound_enforcement_cap: true,
            ..SwitchInfo::default()
        };
        self.switches.insert(guid, Switch { info, lft: LftBlock { ports: [PortNum::NONE.0; LftBlock::LEN] } });
    }

    pub fn add_host(&mut self, id: PortId, place: PortId) {
        self.add_port(id, PortState::Down);
        self.connect(id, place);
    }

    pub fn connect(&mut self, a: PortId, b: PortId) {
        self.change_link(a, Some(b), PortState::Init);
        self.change_link(b, Some(a), PortState::Init);
    }

    /// Gives the far end.
    pub fn cut(&mut self, id: PortId) -> PortId {
        let far = self.ports[&id].peer.unwrap();
        self.change_link(id, None, PortState::Down);
        self.change_link(far, None, PortState::Down);
        far
    }

    fn change_link(&mut self, id: PortId, peer: Option<PortId>, state: PortState) {
        let port = self.ports.get_mut(&id).unwrap();
        port.peer = peer;
        port.info.state = state;
        if let Some(switch) = self.switches.get_mut(&id.node) {
            switch.info.port_state_change = true;
        }
    }

    pub fn node_info(&self, entry: PortId) -> NodeInfo {
        let is_switch = self.switches.contains_key(&entry.node);
        NodeInfo {
            node_type: if is_switch { NodeType::Switch } else { NodeType::Ca },
            num_ports: if is_switch { SWITCH_PORTS } else { 1 },
            node_guid: entry.node,
            port_guid: entry.node,
            partition_cap: PKeyBlock::LEN as u16,
            local_port: entry.port,
            ..NodeInfo::default()
        }
    }

    /// The response to an SMP that enters a node by this port.
    pub fn answer(&mut self, entry: PortId, request: &Mad) -> Mad {
        let is_set = request.method() == Method::Set;
        let reply = request.response(Status::OK);
        let is_switch = self.switches.contains_key(&entry.node);
        let about = |number: u32| if is_switch { PortId::new(entry.node, PortNum(number as u8)) } else { entry };
        match request.attribute_id() {
            NodeInfo::ID => reply.with(&self.node_info(entry)),
            NodeDescription::ID => match self.descriptions.get(&entry.node) {
                Some(text) => reply.with(&NodeDescription::new(text)),
                None => reply,
            },
            PortInfo::ID => self.answer_port_info(about(request.modifier()), request),
            PKeyBlock::ID => {
                let port = self.ports.get_mut(&about(request.modifier() >> 16)).unwrap();
                if is_set {
                    port.pkeys = request.attribute();
                }
                reply.with(&port.pkeys)
            }
            SwitchInfo::ID => {
                let held = &mut self.switches.get_mut(&entry.node).unwrap().info;
                if is_set {
                    let sent: SwitchInfo = request.attribute();
                    *held = SwitchInfo { port_state_change: held.port_state_change && !sent.port_state_change, ..sent };
                }
                reply.with(held)
            }
            LftBlock::ID if request.modifier() == 0 => {
                let held = &mut self.switches.get_mut(&entry.node).unwrap().lft;
                if is_set {
                    *held = request.attribute();
                }
                reply.with(held)
            }
            _ => request.response(Status::UNSUPPORTED_ATTRIBUTE),
        }
    }

    fn answer_port_info(&mut self, id: PortId, request: &Mad) -> Mad {
        let held = self.ports[&id].info;
        if request.method() == Method::Get {
            return request.response(Status::OK).with(&held);
        }
        let sent: PortInfo = request.attribute();
        let is_peer_armed = self.ports[&id].peer.is_some_and(|far| self.state(far).takes_data());
        let state = match (held.state, sent.state) {
            (state, PortState::NoChange) => state,
            (PortState::Init, PortState::Armed) => PortState::Armed,
            (PortState::Armed, PortState::Active) if is_peer_armed => PortState::Active,
            _ => return request.response(Status::INVALID_FIELD),
        };
        let info = PortInfo { state, phys_state: held.phys_state, link_down_default_state: PhysState::Polling, ..sent };
        self.ports.get_mut(&id).unwrap().info = info;
        request.response(Status::OK).with(&info)
    }

    pub fn state(&self, id: PortId) -> PortState {
        self.ports[&id].info.state
    }

    pub fn lid(&self, id: PortId) -> Lid {
        self.ports[&id].info.lid
    }

    pub fn has_pkey(&self, id: PortId, key: PKey) -> bool {
        self.ports[&id].pkeys.keys.contains(&key)
    }

    /// Whether the tables take a packet from one host to another, over Active links.
    pub fn delivers(&self, from: PortId, to: PortId) -> bool {
        let lid = self.lid(to);
        let mut out = from;
        for _ in 0..=self.switches.len() {
            let port = self.ports.get(&out).filter(|port| port.info.state == PortState::Active);
            let Some(entry) = port.and_then(|port| port.peer) else { return false };
            match self.switches.get(&entry.node) {
                Some(switch) if lid <= switch.info.linear_fdb_top => {
                    out = PortId::new(entry.node, PortNum(switch.lft.ports[lid.index()]));
                }
                _ => return entry == to,
            }
        }
        false
    }

    /// Whether all hosts with Active ports reach each other. There are at least five.
    pub fn is_routed(&self) -> bool {
        let is_active_host =
            |id: &PortId| !self.switches.contains_key(&id.node) && self.state(*id) == PortState::Active;
        let hosts: Vec<PortId> = self.ports.keys().copied().filter(is_active_host).collect();
        hosts.len() >= 5 && hosts.iter().all(|&from| hosts.iter().all(|&to| self.delivers(from, to)))
    }

    /// The uplink by which a leaf sends to a host.
    pub fn uplink(&self, number: u8, to: PortId) -> PortId {
        leaf(number, self.switches[&leaf(number, 0).node].lft.ports[self.lid(to).index()])
    }
}
