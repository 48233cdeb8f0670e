//! Entering what nodes say of themselves.

use std::sync::atomic::{AtomicU64, Ordering};

use mad_io::Failure;
use mad_wire::smp::{Capabilities, MlnxExtPortInfo, NodeDescription, PortInfo, PortState, SwitchInfo};
use mad_wire::{Guid, Lid, LinkSpeed, Mad, PortNum};
use sm_core::fabric::{Fabric, Node, Obstacle, Port, PortId};
use sm_core::plan::PortSettings;

use super::{Ask, Depth, Explorer};

pub(crate) fn next_epoch() -> u64 {
    static EPOCH: AtomicU64 = AtomicU64::new(1);
    EPOCH.fetch_add(1, Ordering::Relaxed)
}

pub(super) fn model(node: &Node) -> (u32, u16) {
    (node.info.vendor_id, node.info.device_id)
}

/// Whether this PortInfo was asked for with extended speeds that the port is not known to have.
fn was_guessed(fabric: &Fabric, id: PortId, reply: &Mad) -> bool {
    let is_extended = |modifier: u32| modifier & PortInfo::EXTENDED_SPEEDS != 0;
    is_extended(reply.modifier())
        && fabric.node(id.node).is_some_and(|node| !is_extended(node.port_info_modifier(id.port)))
}

/// Enters a port's PortInfo. True if it differs in anything that a plan depends on.
pub(crate) fn record_port_info(fabric: &mut Fabric, id: PortId, mut info: PortInfo) -> bool {
    let Some((_, node, &Port { info: old, .. })) = fabric.locate(id) else { return false };
    if node.is_base_port0(id.port) {
        info.state = PortState::Active;
    } else if info.state == PortState::NoChange {
        info.state = PortState::Down;
    }
    // The reply to a Set repeats this bit, which is a request and no state.
    info.client_reregister = false;
    let settings_differ = PortSettings::of(&old) != PortSettings::of(&info);
    let differs = PortInfo { local_port: old.local_port, ..info } != old;
    if differs && let Some(port) = fabric.port_mut(id) {
        port.info = info;
        port.settings.take_if(|_| settings_differ);
    }
    let essence = |info: &PortInfo| (info.state, info.capabilities, info.link_width_active, info.active_speed(info));
    settings_differ || essence(&old) != essence(&info)
}

impl Explorer<'_> {
    pub(super) fn on_reply(&mut self, ask: Ask, reply: &Mad) {
        match ask {
            Ask::Probe(from) => self.on_probe(from, reply.attribute()),
            Ask::Description(id) => self.on_description(id.node, &reply.attribute()),
            Ask::SwitchInfo(guid, depth) => self.on_switch_info(guid, depth, reply.attribute()),
            Ask::ClearChange(guid, depth) => {
                if let Some(switch) = self.site.fabric.switch_mut(guid) {
                    switch.info.port_state_change = false;
                }
                self.read_ports(guid, depth);
            }
            Ask::Port(id, depth) => self.on_port_info(id, depth, reply),
            Ask::Fdr10(id) => {
                if let Some(port) = self.site.fabric.port_mut(id) {
                    port.fdr10 = reply.attribute::<MlnxExtPortInfo>().link_speed_active & 1 != 0;
                }
            }
        }
    }

    pub(super) fn on_failure(&mut self, ask: Ask, failure: &Failure) {
        let fabric = &self.site.fabric;
        let (id, what) = match (ask, failure) {
            (Ask::Probe(id), _) => match fabric.peer(id) {
                Some(far) => (far, "Get of NodeInfo"),
                None if self.site.paths.beyond(fabric, id).is_none() => return self.obstruct(id, Obstacle::Unusable),
                None => return self.obstruct(id, Obstacle::Silent),
            },
            // A node is of use without a name, and a port without FDR10.
            (Ask::Description(_) | Ask::Fdr10(_), Failure::Refused(_)) => return,
            // Its model was taken to have extended speeds, and this one may not.
            (Ask::Port(id, _), Failure::Refused(reply)) if was_guessed(fabric, id, reply) => {
                self.extended_models.retain(|&known| fabric.node(id.node).map(model) != Some(known));
                return self.asks.push_back(ask);
            }
            // The ports are worth reading even on a switch that takes no Set.
            (Ask::ClearChange(guid, depth), _) => {
                self.changes.failures.forbidden |= *failure == Failure::Forbidden;
                return self.read_ports(guid, depth);
            }
            (Ask::SwitchInfo(guid, _), _) => return self.changes.failures.on_node(guid, "Get of SwitchInfo", failure),
            (Ask::Description(id), _) => (id, "Get of NodeDescription"),
            (Ask::Port(id, _) | Ask::Fdr10(id), _) => (id, "Get of PortInfo"),
        };
        self.changes.failures.on_port(id, what, failure);
    }

    fn on_description(&mut self, guid: Guid, description: &NodeDescription) {
        let text = description.text();
        let name = self.config.node_names.get(&guid).unwrap_or(&text);
        let differs = self.site.fabric.node(guid).is_some_and(|node| *node.description != text || *node.name != **name);
        if differs && let Some(node) = self.site.fabric.node_mut(guid) {
            node.description = text.as_str().into();
            node.name = if *name == text { node.description.clone() } else { name.as_str().into() };
            self.changes.touched.insert(guid);
        }
    }

    fn on_switch_info(&mut self, guid: Guid, depth: Depth, mut info: SwitchInfo) {
        // Some of Mellanox's firmware starts with a top that is no LID.
        if info.linear_fdb_top > Lid::MAX_UNICAST || info.linear_fdb_top.0 >= info.linear_fdb_cap {
            info.linear_fdb_top = Lid::UNASSIGNED;
        }
        let Some(held) = self.site.fabric.switch(guid) else { return };
        let differs = held.info != info;
        if held.info.linear_fdb_top != info.linear_fdb_top && !held.lft.is_empty() {
            self.reset_switch(guid);
        }
        if differs && let Some(switch) = self.site.fabric.switch_mut(guid) {
            switch.info = info;
        }
        // Cleared before the ports are read, so that a change in between sets it again. A switch that is new may be
        // another master's, and waits until the election has been held.
        if info.port_state_change && self.may_set && !self.changes.added.contains(&guid) {
            self.asks.push_back(Ask::ClearChange(guid, depth));
        } else {
            self.read_ports(guid, depth);
        }
    }

    pub(super) fn reset_switch(&mut self, guid: Guid) {
        let Some(node) = self.site.fabric.node_mut(guid) else { return };
        node.forget_ports();
        if let Some(switch) = node.switch.as_deref_mut() {
            (switch.lft, switch.unsure_blocks, switch.epoch) = (Default::default(), Default::default(), next_epoch());
        }
        self.changes.touched.insert(guid);
        if !self.changes.reset.contains(&guid) {
            self.changes.reset.push(guid);
        }
    }

    fn read_ports(&mut self, guid: Guid, depth: Depth) {
        match depth {
            Depth::CatchUp => self.read_external_ports(guid, depth),
            _ => self.asks.push_back(Ask::Port(PortId::new(guid, PortNum::MANAGEMENT), depth)),
        }
    }

    fn read_external_ports(&mut self, guid: Guid, depth: Depth) {
        let ports = self.site.fabric.node(guid).into_iter().flat_map(|node| node.ports().skip(1));
        let will_be_set = |port: &Port| port.info.state == PortState::Init && port.peer.is_some();
        let wanted = ports.filter(|(_, port)| depth > Depth::CatchUp || !will_be_set(port));
        let mut asks: Vec<Ask> = wanted.map(|(id, _)| Ask::Port(id, depth)).collect();
        // Switches of one tier have the same neighbours on the same ports. Each starts at a port of its own, or they
        // would all probe one neighbour at once.
        let start = (guid.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % asks.len().max(1);
        asks.rotate_left(start);
        self.asks.extend(asks);
    }

    fn on_port_info(&mut self, id: PortId, depth: Depth, reply: &Mad) {
        let Some(old) = self.site.fabric.port(id).map(|port| port.info) else { return };
        if record_port_info(&mut self.site.fabric, id, reply.attribute()) {
            self.changes.touched.insert(id.node);
        }
        if !self.changes.added.contains(&id.node) {
            self.read.insert(id);
        }
        let Some((_, node, port)) = self.site.fabric.locate(id) else { return };
        if node.is_end_port(id.port) && port.info.capabilities.contains(Capabilities::EXTENDED_SPEEDS) {
            self.extended_models.insert(model(node));
            if reply.modifier() & PortInfo::EXTENDED_SPEEDS == 0 && old.state == PortState::NoChange {
                return self.asks.push_back(Ask::Port(id, depth));
            }
        }
        if let Some(switch) = node.switch.as_ref().filter(|_| id.port == PortNum::MANAGEMENT) {
            if switch.info.linear_fdb_top.is_unicast() && self.changes.added.contains(&id.node) {
                self.late_probes.get_or_insert_default();
            }
            if old.lid != port.info.lid && !switch.lft.is_empty() {
                self.reset_switch(id.node);
            }
            return self.read_external_ports(id.node, depth);
        }

        let (state, can_probe) = (port.info.state, node.is_switch() || id == self.site.fabric.local);
        let is_new_link = state == PortState::Init || !old.state.is_up() || self.changes.added.contains(&id.node);
        let is_qdr = state.is_up() && matches!(node.speed(id.port), Some(LinkSpeed::Qdr | LinkSpeed::Fdr10));
        if is_qdr && is_new_link && MlnxExtPortInfo::is_on(&node.info) {
            self.asks.push_back(Ask::Fdr10(id));
        }
        let has_bounced = state == PortState::Init && old.state.takes_data();
        if has_bounced || !state.is_up() {
            self.lose_cable(id);
        }
        if state.is_up() && can_probe {
            self.probe_if_in_doubt(id, depth);
        }
    }

    fn probe_if_in_doubt(&mut self, id: PortId, depth: Depth) {
        let Some(port) = self.site.fabric.port(id) else { return };
        let is_in_doubt = match (port.peer, port.obstacle.as_deref()) {
            _ if depth == Depth::Thorough => true,
            (Some(_), _) => !port.is_active(),
            // Asking a silent port again costs seconds, so it has a timer of its own.
            (None, obstacle) => obstacle != Some(&Obstacle::Silent),
        };
        match &mut self.late_probes {
            _ if !is_in_doubt => {}
            Some(late) if !port.is_active() => late.push(Ask::Probe(id)),
            _ => self.asks.push_back(Ask::Probe(id)),
        }
    }
}
