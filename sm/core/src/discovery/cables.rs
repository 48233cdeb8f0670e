//! Working out what is cabled to what, even where a cable has moved or two devices have one GUID.

use std::sync::Arc;

use mad_wire::smp::{NodeInfo, NodeType, PhysState, PortState};
use mad_wire::{Guid, PortNum};

use super::{Depth, Discovery, Finding};
use crate::fabric::{FabricView, Node, Obstacle, PortId, Stamp};
use crate::program::{self, Doubt};
use crate::smp::Priority;

/// A known node has answered behind a port that it was not known to be cabled to.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    info: NodeInfo,
    /// The port that is looked at again before the claim is decided.
    old_place: Option<PortId>,
}

fn is_valid(info: &NodeInfo) -> bool {
    let port_exists = (1..=info.num_ports).contains(&info.local_port.0) && info.num_ports < PortNum::NONE.0;
    port_exists && info.node_guid != Guid(0) && !matches!(info.node_type, NodeType::Unknown(_))
}

fn far_end(info: &NodeInfo) -> PortId {
    PortId::new(info.node_guid, info.local_port)
}

fn is_same_device(view: &FabricView, info: &NodeInfo) -> bool {
    view.fabric.node(info.node_guid).is_some_and(|node| {
        let port_guid = node.port(info.local_port).filter(|port| port.peer.is_some()).map(|port| port.guid);
        (node.info.node_type, node.info.num_ports) == (info.node_type, info.num_ports)
            && port_guid.is_none_or(|guid| guid == info.port_guid)
    })
}

fn is_out_of_reach(view: &FabricView, guid: Guid) -> bool {
    view.fabric.node(guid).is_some_and(|node| !node.end_ports().any(|(id, _)| view.reaches(id)))
}

impl Discovery {
    /// A new node is taken at its word until something contradicts it.
    pub(super) fn is_trusted_newcomer(&self, guid: Guid) -> bool {
        self.newcomers.contains(&guid) && !self.suspects.contains(&guid)
    }

    pub(super) fn on_probe(&mut self, view: &mut FabricView, from: PortId, info: NodeInfo, is_retry: bool) {
        let to = far_end(&info);
        if view.fabric.peer(from) == Some(to) && is_same_device(view, &info) {
            if !self.newcomers.contains(&from.node) {
                self.confirmed.insert(from.min(to));
            }
            return self.on_node_info(view, &info);
        }
        // The look at the old place probes this port too if it is on the same switch.
        let is_known_duplicate = view.fabric.port(from).and_then(|port| port.obstacle.as_deref()).is_some_and(|it| {
            matches!(*it, Obstacle::Duplicate { guid, original } if guid == to.node && view.fabric.peer(original).is_some())
        });
        if is_known_duplicate && !is_retry || self.claims.get(&from).is_some_and(|claim| claim.info == info) {
            return;
        }
        if !is_known_duplicate {
            self.lose_cable(view, from);
        }
        if !is_valid(&info) {
            return self.obstruct(view, from, Obstacle::Unusable);
        }
        let Some(node) = view.fabric.node(to.node) else {
            view.fabric.insert(Node::new(info));
            self.newcomers.insert(to.node);
            self.connect(view, from, &info);
            return self.welcome(view, to);
        };

        let port = node.port(to.port);
        let is_free = port.is_none_or(|port| port.peer.is_none());
        let is_plain = !node.is_switch()
            || self.is_trusted_newcomer(to.node) && port.is_some_and(|port| !port.is_read() || port.info.state.is_up());
        let is_mutual = self.claims.get(&to).is_some_and(|other| far_end(&other.info) == from);
        if is_same_device(view, &info) && (is_free && is_plain || is_mutual || to == from) {
            self.lose_cable(view, to);
            return self.connect(view, from, &info);
        }
        // Look at the old place again, since the cable may have moved.
        let old_place = if node.is_switch() { Some(to) } else { port.and_then(|port| port.peer) };
        self.claims.insert(from, Claim { info, old_place });
        match old_place {
            Some(place) if !is_free || self.newcomers.contains(&place.node) => self.check_cable(view, place),
            // The far end of a cable that is back may be about to make the same claim.
            Some(place) => self.ask_port_info(place, Depth::Ports, Priority::Normal),
            None => {}
        }
    }

    /// Reads a port, and probes it whatever is known of its cable.
    fn check_cable(&mut self, view: &FabricView, id: PortId) {
        if self.newcomers.contains(&id.node) {
            self.suspects.insert(id.node);
        }
        if view.fabric.port(id).is_some() {
            self.ask_port_info(id, Depth::Thorough, Priority::Normal);
        }
    }

    /// Only the system image GUID can change while a node stays the same device, as trap 145 reports.
    pub(super) fn on_node_info(&mut self, view: &mut FabricView, info: &NodeInfo) {
        let guid = info.node_guid;
        let differs = view.fabric.node(guid).is_some_and(|node| node.info.system_image_guid != info.system_image_guid);
        if differs && let Some(node) = view.fabric.node_mut(guid) {
            node.info.system_image_guid = info.system_image_guid;
            self.note_change(guid);
        }
    }

    fn connect(&mut self, view: &mut FabricView, from: PortId, info: &NodeInfo) {
        let to = far_end(info);
        let is_switch = info.node_type == NodeType::Switch;
        let was_reachable = view.reaches(to);
        let had_port = view.fabric.port(to).is_some_and(|port| port.is_read());
        if !is_switch && let Some(node) = view.fabric.node_mut(to.node) {
            node.add_port(to.port, info.port_guid);
        }
        view.fabric.link(from, to);
        let is_new = self.newcomers.contains(&to.node);
        let is_from_newcomer = self.newcomers.contains(&from.node);
        for end in [from, to] {
            self.claims.remove(&end);
            self.note_change(end.node);
            if (is_new || is_from_newcomer)
                && let Some(port) = view.fabric.port_mut(end)
            {
                port.linked_at = Stamp::NEVER;
            }
        }
        if !is_from_newcomer {
            self.findings.push(Finding::LinkUp(from));
        }

        let has_one_port = || view.fabric.node(to.node).is_some_and(|node| node.ports().count() == 1);
        match (is_switch, was_reachable) {
            (true, false) if is_new && !had_port => Arc::make_mut(&mut view.paths).extend(&view.fabric, from, to.node),
            (true, false) => self.regain(view, to.node),
            // A switch that is known must not be left with a cable in a port that it takes to be down.
            (true, true) if view.fabric.port(to).is_some_and(|port| port.is_read() && !port.info.state.is_up()) => {
                self.ask_port_info(to, Depth::Ports, Priority::Normal);
            }
            (true, true) => {}
            // The first port of a new adapter is welcomed with its node.
            (false, _) if is_new && !had_port && has_one_port() => {}
            (false, _) => self.welcome(view, to),
        }
    }

    /// A switch that was out of reach is back, and so is all that lies behind it.
    fn regain(&mut self, view: &mut FabricView, switch: Guid) {
        Arc::make_mut(&mut view.paths).rebuild(&view.fabric);
        self.findings.push(Finding::Regained);
        self.look(view, switch, Depth::Ports, Priority::Repair);
        for guid in std::mem::take(&mut self.unfinished) {
            self.look(view, guid, Depth::Thorough, Priority::Normal);
        }
    }

    /// Forgets the cable in a port, and has its far end looked at.
    pub(super) fn lose_cable(&mut self, view: &mut FabricView, id: PortId) {
        if view.fabric.port(id).is_some_and(|port| port.obstacle.is_some()) {
            if let Some(port) = view.fabric.port_mut(id) {
                port.obstacle = None;
            }
            // A stranger's keys may have been written to it.
            program::forget_port(&mut view.fabric, id, Doubt::HeavySweep);
            self.note_change(id.node);
        }
        self.claims.remove(&id);
        let Some(far) = view.fabric.peer(id) else { return };
        let label = view.fabric.cable_label(id);
        let is_trunk = view.fabric.is_trunk(id);
        view.fabric.unlink(id);
        if far != id
            && let Some(port) = view.fabric.port_mut(far)
        {
            port.info_mut().state = PortState::Down;
            port.info_mut().phys_state = PhysState::Polling;
            port.revision = port.revision.wrapping_add(1);
        }
        for end in [id, far] {
            program::forget_port(&mut view.fabric, end, Doubt::LinkLost);
            self.note_change(end.node);
        }
        self.findings.push(Finding::LinkDown { near: id, far, label, is_trunk });
        self.confirmed.remove(&id.min(far));
        self.may_have_unreachable |= !is_trunk;
        if view.paths.uses(id, far) {
            let paths = Arc::make_mut(&mut view.paths);
            let reached = paths.switches();
            // The whole switch may be what has gone.
            paths.shun(far.node);
            paths.rebuild(&view.fabric);
            self.may_have_unreachable |= paths.switches() < reached;
            self.check_new_routes(view);
        }
        if view.fabric.switch(far.node).is_some() || far == view.fabric.local {
            self.look(view, far.node, Depth::Ports, Priority::Repair);
        }
    }

    /// Decides the claims whose old places have been looked at.
    pub(super) fn settle_claims(&mut self, view: &mut FabricView) {
        loop {
            let is_checked = |id: PortId| !self.is_reading(id.node) && !self.probes.contains_key(&id);
            let mut ready =
                self.claims.iter().filter(|(from, claim)| is_checked(**from) && claim.old_place.is_none_or(is_checked));
            // A node that comes back into reach can then speak for its other cables itself, so it goes first.
            let lost =
                ready.clone().find(|(from, claim)| is_out_of_reach(view, claim.info.node_guid) && view.reaches(**from));
            let Some((&from, &claim)) = lost.or_else(|| ready.next()) else { return };
            self.claims.remove(&from);
            self.settle_claim(view, from, claim.info);
        }
    }

    fn settle_claim(&mut self, view: &mut FabricView, from: PortId, info: NodeInfo) {
        let to = far_end(&info);
        if view.fabric.peer(from).is_some() {
            return;
        }
        if !view.reaches(from) {
            self.unfinished.insert(from.node);
            return;
        }
        let is_lost = is_out_of_reach(view, to.node);
        let is_same = is_same_device(view, &info);
        if is_lost && !is_same {
            // Another kind of device has taken the GUID over.
            self.may_have_unreachable = true;
            self.drop_unreachable(view);
        }
        if view.fabric.node(to.node).is_none() {
            return self.probe(from, Priority::Normal);
        }
        // A switch may say, by its own route, that the port which the probe came in by is down.
        let answers = view.fabric.switch(to.node).is_some() && !self.silent.contains(&to.node);
        let contradicts =
            view.fabric.port(to).is_some_and(|port| port.peer.is_some() || answers && !port.info.state.is_up());
        if !is_lost && (contradicts || !is_same) && !self.displaces(view, from, to) {
            let cabled = view.fabric.node(to.node).and_then(|node| node.ports().find(|(_, port)| port.peer.is_some()));
            let original = if view.fabric.peer(to).is_some() { to } else { cabled.map_or(to, |(id, _)| id) };
            return self.obstruct(view, from, Obstacle::Duplicate { guid: to.node, original });
        }
        let displaced = view.fabric.peer(to);
        self.lose_cable(view, to);
        self.connect(view, from, &info);
        if let Some(displaced) = displaced {
            self.check_cable(view, displaced);
        }
    }

    /// Of two adapters with one GUID that are found together, the one in use is the original, whichever answered first.
    fn displaces(&self, view: &FabricView, from: PortId, to: PortId) -> bool {
        let fabric = &view.fabric;
        let rank = |id: PortId| (!fabric.port(id).is_some_and(|port| port.is_active()), id);
        let found_together =
            self.newcomers.contains(&to.node) && fabric.switch(to.node).is_none() && to != fabric.local;
        found_together && fabric.peer(to).is_some_and(|first| rank(from) < rank(first))
    }

    pub(super) fn has_claim_on_newcomer(&self) -> bool {
        self.claims
            .iter()
            .any(|(from, claim)| [from.node, claim.info.node_guid].iter().any(|it| self.newcomers.contains(it)))
    }

    pub(super) fn is_claimed(&self, guid: Guid) -> bool {
        self.claims.values().any(|claim| claim.info.node_guid == guid)
    }

    /// Drops the nodes and ports that no cable leads to any more.
    pub fn drop_unreachable(&mut self, view: &mut FabricView) {
        if !std::mem::take(&mut self.may_have_unreachable) {
            return;
        }
        let before = view.fabric.clone();
        for node in view.fabric.drop_unreachable(&view.paths) {
            let guid = node.guid();
            for set in [&mut self.silent, &mut self.suspects, &mut self.tables_asked, &mut self.adaptive_asked] {
                set.remove(&guid);
            }
            self.unfinished.remove(&guid);
            self.table_reads.remove(&guid);
            if !self.newcomers.remove(&guid) {
                self.findings.push(Finding::Removed { label: before.node_label(guid), node });
            }
        }
    }
}
