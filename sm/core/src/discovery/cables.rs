//! Working out what is cabled to what, even where a cable has moved or two devices have one GUID.

use std::sync::Arc;

use mad_wire::smp::{NodeInfo, NodeType, PhysState, PortState};
use mad_wire::{Guid, PortNum};

use super::{Depth, Discovery, Observation};
use crate::fabric::{FabricView, Node, Obstacle, Port, PortId, Stamp};
use crate::program::{self, Doubt};
use crate::smp::Priority;

/// A known node has answered behind a port that it was not known to be cabled to.
///
/// Either a cable has moved, or two devices have one GUID. Reading the node's old place again tells which.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    info: NodeInfo,
    /// The port that is looked at again before the sighting is decided.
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

    /// Enters the NodeInfo that a probe of `from` has brought: a known cable, a new node, a new cable or a
    /// [`Sighting`].
    pub(super) fn on_probe(&mut self, view: &mut FabricView, from: PortId, info: NodeInfo, is_retry: bool) {
        let to = far_end(&info);
        if view.fabric.peer(from) == Some(to) && is_same_device(view, &info) {
            if !self.newcomers.contains(&from.node) {
                self.confirmed.insert(from.min(to));
            }
            return self.on_node_info(view, &info);
        }
        // The look at the old place probes this port too if it is on the same switch.
        let is_known_duplicate = match view.fabric.port(from).and_then(|port| port.obstacle.as_deref()) {
            Some(&Obstacle::Duplicate { guid, original }) => guid == to.node && view.fabric.peer(original).is_some(),
            _ => false,
        };
        if (is_known_duplicate && !is_retry) || self.sightings.get(&from).is_some_and(|sighting| sighting.info == info)
        {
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
            return self.read_new_node(view, to);
        };

        let port = node.port(to.port);
        let is_free = port.is_none_or(|port| port.peer.is_none());
        // A known switch can be asked whether that port is up, so the probe alone is not believed there.
        let may_be_up = port.is_some_and(|port| !port.is_read() || port.info.state.is_up());
        let needs_no_check = !node.is_switch() || (self.is_trusted_newcomer(to.node) && may_be_up);
        let is_seen_from_both_ends = self.sightings.get(&to).is_some_and(|other| far_end(&other.info) == from);
        let is_loopback = to == from;
        if is_same_device(view, &info) && ((is_free && needs_no_check) || is_seen_from_both_ends || is_loopback) {
            self.lose_cable(view, to);
            return self.connect(view, from, &info);
        }
        // Look at the old place again, since the cable may have moved.
        let old_place = if node.is_switch() { Some(to) } else { port.and_then(|port| port.peer) };
        self.sightings.insert(from, Sighting { info, old_place });
        match old_place {
            Some(place) if !is_free || self.newcomers.contains(&place.node) => self.check_cable(view, place),
            // The far end of a cable that is back may be about to be probed too.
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

    /// Enters a cable, and has what it makes reachable read.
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
            self.sightings.remove(&end);
            self.note_change(end.node);
            if (is_new || is_from_newcomer)
                && let Some(port) = view.fabric.port_mut(end)
            {
                port.linked_at = Stamp::NEVER;
            }
        }
        if !is_from_newcomer {
            self.observations.push(Observation::LinkUp(from));
        }

        let has_one_port = || view.fabric.node(to.node).is_some_and(|node| node.ports().count() == 1);
        match (is_switch, was_reachable) {
            (true, false) if is_new && !had_port => {
                Arc::make_mut(&mut view.directed_routes).extend(&view.fabric, from, to.node)
            }
            (true, false) => self.regain(view, to.node),
            // A switch that is known must not be left with a cable in a port that it takes to be down.
            (true, true) if view.fabric.port(to).is_some_and(|port| port.is_read() && !port.info.state.is_up()) => {
                self.ask_port_info(to, Depth::Ports, Priority::Normal);
            }
            (true, true) => {}
            // The first port of a new adapter is read with its node.
            (false, _) if is_new && !had_port && has_one_port() => {}
            (false, _) => self.read_new_node(view, to),
        }
    }

    /// A switch that was out of reach is back, and so is all that lies behind it.
    fn regain(&mut self, view: &mut FabricView, switch: Guid) {
        Arc::make_mut(&mut view.directed_routes).rebuild(&view.fabric);
        self.observations.push(Observation::Regained);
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
            // It may have been given the P_Keys for a node that does not say who it is.
            program::forget_port(&mut view.fabric, id, Doubt::HeavySweep);
            self.note_change(id.node);
        }
        self.sightings.remove(&id);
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
        self.observations.push(Observation::LinkDown { near: id, far, label, is_trunk });
        self.confirmed.remove(&id.min(far));
        self.may_have_unreachable |= !is_trunk;
        if view.directed_routes.uses(id, far) {
            let directed_routes = Arc::make_mut(&mut view.directed_routes);
            let reached = directed_routes.switch_count();
            // The whole switch may be what has gone.
            directed_routes.penalize_switch(far.node);
            directed_routes.rebuild(&view.fabric);
            self.may_have_unreachable |= directed_routes.switch_count() < reached;
            self.check_new_routes(view);
        }
        if view.fabric.switch(far.node).is_some() || far == view.fabric.local {
            self.look(view, far.node, Depth::Ports, Priority::Repair);
        }
    }

    /// Decides the sightings whose old places have been looked at.
    pub(super) fn settle_sightings(&mut self, view: &mut FabricView) {
        loop {
            let is_checked = |id: PortId| !self.is_reading(id.node) && !self.probes.contains_key(&id);
            let mut ready = self
                .sightings
                .iter()
                .filter(|(from, sighting)| is_checked(**from) && sighting.old_place.is_none_or(is_checked));
            // A node that comes back into reach goes first, because its other cables can then be read from its side.
            let lost = ready
                .clone()
                .find(|(from, sighting)| is_out_of_reach(view, sighting.info.node_guid) && view.reaches(**from));
            let Some((&from, &sighting)) = lost.or_else(|| ready.next()) else { return };
            self.sightings.remove(&from);
            self.settle_sighting(view, from, sighting.info);
        }
    }

    /// Enters the cable, unless the old place still holds the node. In that case what answers at `from` is a duplicate.
    fn settle_sighting(&mut self, view: &mut FabricView, from: PortId, info: NodeInfo) {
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
        let is_down = |port: &Port| answers && !port.info.state.is_up();
        let contradicts = view.fabric.port(to).is_some_and(|port| port.peer.is_some() || is_down(port));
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

    pub(super) fn has_sighting_of_newcomer(&self) -> bool {
        self.sightings
            .iter()
            .any(|(from, sighting)| [from.node, sighting.info.node_guid].iter().any(|it| self.newcomers.contains(it)))
    }

    pub(super) fn is_sighted(&self, guid: Guid) -> bool {
        self.sightings.values().any(|sighting| sighting.info.node_guid == guid)
    }

    /// Drops the nodes and ports that no cable leads to any more.
    pub fn drop_unreachable(&mut self, view: &mut FabricView) {
        if !std::mem::take(&mut self.may_have_unreachable) {
            return;
        }
        let before = view.fabric.clone();
        for node in view.fabric.drop_unreachable(&view.directed_routes) {
            let guid = node.guid();
            for set in [&mut self.silent, &mut self.suspects, &mut self.tables_asked, &mut self.adaptive_asked] {
                set.remove(&guid);
            }
            self.unfinished.remove(&guid);
            self.table_reads.remove(&guid);
            if !self.newcomers.remove(&guid) {
                self.observations.push(Observation::Removed { label: before.node_label(guid), node });
            }
        }
    }
}
