//! Entering what nodes say of themselves.

use mad_wire::smp::{Capabilities, MlnxExtPortInfo, NodeDescription, NodeInfo, PortInfo, PortState, SwitchInfo};
use mad_wire::{Guid, Lid, LinkSpeed, Mad, PortNum};
use sm_config::Fdr10;

use super::{Depth, Discovery, Observation, Query, QueryKind, model, port0};
use crate::fabric::{Fabric, FabricView, PortId, Stamp};
use crate::program::{self, Doubt};
use crate::smp::{Failure, Fault, NodeFault};

/// Whether this PortInfo was asked for with extended speeds that the port is not known to have.
fn was_guessed(fabric: &Fabric, id: PortId, reply: &Mad) -> bool {
    let is_extended = |modifier: u32| modifier & PortInfo::EXTENDED_SPEEDS != 0;
    is_extended(reply.modifier())
        && fabric.node(id.node).is_some_and(|node| !is_extended(node.port_info_modifier(id.port)))
}

impl Discovery {
    pub(super) fn on_reply(&mut self, view: &mut FabricView, query: Query, reply: &Mad) {
        let Query { port: id, kind, priority } = query;
        match kind {
            QueryKind::Probe => {}
            QueryKind::NodeInfo => {
                let info: NodeInfo = reply.attribute();
                if info.node_guid == id.node {
                    self.on_node_info(view, &info);
                }
            }
            QueryKind::Description => self.on_description(view, id.node, &reply.attribute()),
            QueryKind::SwitchInfo { depth, revision } => self.on_switch_info(view, query, depth, revision, reply),
            QueryKind::ClearChange { depth } => {
                if let Some(switch) = view.fabric.switch_mut(id.node) {
                    switch.end_setting_info();
                    switch.info.port_state_change = false;
                }
                self.read_ports(view, id.node, depth, priority);
            }
            QueryKind::PortInfo { depth, revision } => match view.fabric.port(id) {
                Some(port) if port.revision == revision => self.on_port_info(view, query, depth, reply),
                // This reply may be older than what has been learned since its request left.
                Some(_) => self.ask_port_info(id, depth, priority),
                None => {}
            },
            QueryKind::Fdr10 => {
                if let Some(port) = view.fabric.port_mut(id) {
                    port.fdr10 = reply.attribute::<MlnxExtPortInfo>().link_speed_active & 1 != 0;
                }
            }
            QueryKind::VendorCapabilities => self.on_vendor_capabilities(query, reply),
            QueryKind::AdaptiveRouting => self.on_adaptive_routing(view, id.node, reply),
            QueryKind::ReadLft { block } => self.on_lft_block(view, query, block, reply),
            QueryKind::CheckLft { block, held } => self.on_lft_check(view, query, block, held, reply),
        }
    }

    pub(super) fn on_failure(&mut self, view: &mut FabricView, query: Query, failure: Failure) {
        let Query { port: id, kind, priority } = query;
        let request = match (kind, &failure) {
            // The ports are worth reading even on a switch that takes no Set.
            (QueryKind::ClearChange { depth }, _) => {
                if let Some(switch) = view.fabric.switch_mut(id.node) {
                    switch.end_setting_info();
                }
                return self.read_ports(view, id.node, depth, priority);
            }
            _ if view.fabric.port(id).is_none() => return,
            _ if !view.reaches(id) => {
                self.unfinished.insert(id.node);
                return;
            }
            // A switch that does not answer these is as it was known, and has no fault for that.
            (QueryKind::VendorCapabilities | QueryKind::AdaptiveRouting, _) => return,
            // A node is of use without a name, and a port without FDR10. A table that cannot be read is written whole.
            (QueryKind::Description | QueryKind::Fdr10 | QueryKind::CheckLft { .. }, Failure::Refused(_)) => return,
            (QueryKind::ReadLft { .. }, Failure::Refused(_)) => {
                self.table_reads.remove(&id.node);
                return;
            }
            // Its model was taken to have extended speeds, and this one may not.
            (QueryKind::PortInfo { depth, .. }, Failure::Refused(reply)) if was_guessed(&view.fabric, id, reply) => {
                self.extended_models.retain(|&known| view.fabric.node(id.node).map(model) != Some(known));
                return self.ask_port_info(id, depth, priority);
            }
            (QueryKind::SwitchInfo { .. }, _) => {
                return self.fail(NodeFault::of_node(id.node, Fault::Failed { request: "Get of SwitchInfo", failure }));
            }
            (QueryKind::Probe | QueryKind::NodeInfo, _) => "Get of NodeInfo",
            (QueryKind::Description, _) => "Get of NodeDescription",
            (QueryKind::PortInfo { .. } | QueryKind::Fdr10, _) => "Get of PortInfo",
            (QueryKind::ReadLft { .. } | QueryKind::CheckLft { .. }, _) => "Get of its forwarding table",
        };
        self.fail(NodeFault::of_port(id, Fault::Failed { request, failure }));
    }

    /// Reports a fault. One that concerns a whole node is reported once, and that node is asked nothing more.
    pub(super) fn fail(&mut self, fault: NodeFault) {
        if fault.port.is_none() {
            let is_first = self.silent.insert(fault.node);
            if !is_first {
                return;
            }
        }
        self.observations.push(Observation::Failed(fault));
    }

    fn on_description(&mut self, view: &mut FabricView, guid: Guid, description: &NodeDescription) {
        let text = description.text();
        let mapped = self.config.node_names.get(&guid).map(String::as_str);
        let name = mapped.unwrap_or(&text);
        if view.fabric.node(guid).is_some_and(|node| *node.description != text || *node.name != *name) {
            view.fabric.rename(guid, text.as_str().into(), mapped);
            self.note_change(guid);
        }
    }

    fn on_switch_info(&mut self, view: &mut FabricView, query: Query, depth: Depth, revision: u32, reply: &Mad) {
        let guid = query.port.node;
        let Some(held) = view.fabric.switch(guid) else { return };
        if held.info_revision != revision || held.is_setting_info() {
            self.awaiting_switch_info.insert(guid);
            return self.read_ports(view, guid, depth, query.priority);
        }
        let mut info: SwitchInfo = reply.attribute();
        // Some of Mellanox's firmware starts with a top that is no LID.
        if info.linear_fdb_top > Lid::MAX_UNICAST || info.linear_fdb_top.0 >= info.linear_fdb_cap {
            info.linear_fdb_top = Lid::UNASSIGNED;
        }
        let differs = held.info != info;
        if held.info.linear_fdb_top != info.linear_fdb_top && !held.lft.is_empty() {
            self.reset_switch(view, guid);
        }
        if differs && let Some(switch) = view.fabric.switch_mut(guid) {
            switch.info = info;
        }
        // Cleared before the ports are read, so that a change in between sets it again. A newcomer may be another
        // master's, and waits until the election has been held.
        if info.port_state_change && self.may_set && !self.newcomers.contains(&guid) {
            self.ask(port0(guid), QueryKind::ClearChange { depth }, query.priority);
        } else {
            self.read_ports(view, guid, depth, query.priority);
        }
    }

    /// Forgets all that a switch was known to hold, because it shows signs of a reboot.
    pub(super) fn reset_switch(&mut self, view: &mut FabricView, guid: Guid) {
        program::forget_node(&mut view.fabric, guid, Doubt::Reset);
        let ports = view.fabric.node(guid).into_iter().flat_map(|node| node.ports());
        let known: Vec<PortId> = ports.filter(|(_, port)| port.linked_at != Stamp::NEVER).map(|(id, _)| id).collect();
        for id in known {
            view.fabric.stamp(id);
        }
        self.tables_asked.remove(&guid);
        self.note_change(guid);
        if !self.newcomers.contains(&guid) {
            self.observations.push(Observation::Reset(guid));
        }
    }

    fn on_port_info(&mut self, view: &mut FabricView, query: Query, depth: Depth, reply: &Mad) {
        let Query { port: id, priority, .. } = query;
        let Some(old) = view.fabric.port(id).map(|port| *port.info) else { return };
        if view.fabric.record_port_info(id, reply.attribute()) {
            self.note_change(id.node);
        }
        let is_newcomer = self.newcomers.contains(&id.node);
        let Some((_, node, port)) = view.fabric.locate(id) else { return };
        if node.is_end_port(id.port) && port.info.capabilities.contains(Capabilities::EXTENDED_SPEEDS) {
            self.extended_models.insert(model(node));
            if reply.modifier() & PortInfo::EXTENDED_SPEEDS == 0 && old.state == PortState::NoChange {
                return self.ask_port_info(id, depth, priority);
            }
        }
        if let (PortNum::MANAGEMENT, Some(switch)) = (id.port, &node.switch) {
            if switch.info.linear_fdb_top.is_unicast() && is_newcomer {
                self.late_probes.get_or_insert_default();
            }
            if old.lid != port.info.lid && !switch.lft.is_empty() {
                self.reset_switch(view, id.node);
            }
            return self.read_external_ports(view, id.node, depth, priority);
        }

        let state = port.info.state;
        let can_probe = node.is_switch() || id == view.fabric.local;
        let is_new_link = state == PortState::Init || !old.state.is_up() || is_newcomer;
        let is_qdr = state.is_up() && matches!(node.speed(id.port), Some(LinkSpeed::Qdr | LinkSpeed::Fdr10));
        let may_ask = self.config.ports.link_rates.fdr10 != Fdr10::Ignored && MlnxExtPortInfo::is_on(&node.info);
        if is_qdr && is_new_link && may_ask {
            self.ask(id, QueryKind::Fdr10, priority);
        }
        // A port that is back in Init has been down in between, and may have another cable now.
        let has_bounced = state == PortState::Init && old.state.takes_data();
        if has_bounced || !state.is_up() {
            self.lose_cable(view, id);
        }
        if state.is_up() && can_probe {
            self.probe_if_in_doubt(view, id, depth, priority);
        }
    }
}
