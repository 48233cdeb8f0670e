//! Working out what is cabled to what, even where a cable has moved or two devices have one GUID.

use std::sync::Arc;

use mad_wire::smp::{NodeInfo, NodeType, PhysState, PortState};
use mad_wire::{Guid, PortNum};
use sm_core::fabric::{Node, Obstacle, PortId};

use super::{Depth, Explorer, deepen};

fn is_valid(info: &NodeInfo) -> bool {
    let port_exists = (1..=info.num_ports).contains(&info.local_port.0) && info.num_ports < PortNum::NONE.0;
    port_exists && info.node_guid != Guid(0) && !matches!(info.node_type, NodeType::Unknown(_))
}

fn far_end(info: &NodeInfo) -> PortId {
    PortId::new(info.node_guid, info.local_port)
}

impl Explorer<'_> {
    /// A cable of a new switch was found by a probe from one end or the other, unless the switch is under suspicion.
    pub(super) fn is_confirmed(&self, id: PortId) -> bool {
        self.confirmed.contains(&id) || self.changes.added.contains(&id.node) && !self.looks.contains_key(&id.node)
    }

    pub(super) fn on_probe(&mut self, from: PortId, info: NodeInfo) {
        let to = far_end(&info);
        if self.site.fabric.peer(from) == Some(to) && self.is_same_device(&info) {
            return self.confirm(from, to);
        }
        self.lose_cable(from);
        if !is_valid(&info) {
            return self.obstruct(from, Obstacle::Unusable);
        }
        let Some(node) = self.site.fabric.node(to.node) else {
            self.site.fabric.insert(Node::new(info));
            self.changes.added.insert(to.node);
            if self.changes.added.len().is_multiple_of(64) {
                self.handles.report("discovering", self.changes.added.len(), 0);
            }
            self.connect(from, &info);
            return self.welcome(to);
        };

        let port = node.port(to.port);
        let is_free = port.is_none_or(|port| port.peer.is_none());
        // A new switch is taken at its word until something contradicts it.
        let is_plain = !node.is_switch()
            || self.is_confirmed(to) && port.is_some_and(|port| !port.is_read() || port.info.state.is_up());
        let is_mutual = self.claims.get(&to).is_some_and(|other| far_end(other) == from);
        if self.is_same_device(&info) && (is_free && is_plain || is_mutual || to == from) {
            self.claims.remove(&to);
            self.lose_cable(to);
            return self.connect(from, &info);
        }
        // Look at the old place again, since the cable may have moved.
        let old_place = if node.is_switch() { Some(to) } else { port.and_then(|port| port.peer) };
        if let Some(place) = old_place {
            let depth =
                if is_free && !self.changes.added.contains(&place.node) { Depth::Ports } else { Depth::Thorough };
            self.confirmed.remove(&place);
            deepen(&mut self.pending, place.node, depth);
        }
        self.claims.insert(from, info);
    }

    fn is_same_device(&self, info: &NodeInfo) -> bool {
        self.site.fabric.node(info.node_guid).is_some_and(|node| {
            let port_guid = node.port(info.local_port).filter(|port| port.peer.is_some()).map(|port| port.guid);
            (node.info.node_type, node.info.num_ports) == (info.node_type, info.num_ports)
                && port_guid.is_none_or(|guid| guid == info.port_guid)
        })
    }

    fn confirm(&mut self, from: PortId, to: PortId) {
        let is_news = |id: &PortId| !self.changes.added.contains(&id.node) || self.looks.contains_key(&id.node);
        self.confirmed.extend([from, to].into_iter().filter(is_news));
    }

    fn connect(&mut self, from: PortId, info: &NodeInfo) {
        let (to, fabric) = (far_end(info), &mut self.site.fabric);
        let is_switch = info.node_type == NodeType::Switch;
        let was_reachable = self.site.paths.reaches(fabric, to);
        let had_port = fabric.port(to).is_some_and(|port| port.is_read());
        if let Some(node) = fabric.node_mut(to.node).filter(|_| !is_switch) {
            node.add_port(to.port, info.port_guid);
        }
        fabric.link(from, to);
        self.confirm(from, to);
        self.changes.touched.extend([from.node, to.node]);
        if !self.changes.added.contains(&from.node) {
            self.changes.up.push(from);
        }

        let is_new = self.changes.added.contains(&to.node);
        match (is_switch, was_reachable) {
            (true, false) if is_new && !had_port => {
                Arc::make_mut(&mut self.site.paths).extend(&self.site.fabric, from, to.node)
            }
            (true, false) => {
                Arc::make_mut(&mut self.site.paths).rebuild(&self.site.fabric);
                deepen(&mut self.pending, to.node, Depth::Ports);
            }
            (true, true) => {}
            // The first port of a new adapter is welcomed with its node.
            (false, _)
                if is_new && !had_port && self.site.fabric.node(to.node).is_some_and(|n| n.ports().count() == 1) => {}
            (false, _) => self.welcome(to),
        }
    }

    /// Forgets the cable in a port, and has its far end looked at.
    pub(super) fn lose_cable(&mut self, id: PortId) {
        let fabric = &mut self.site.fabric;
        if fabric.port(id).is_some_and(|port| port.obstacle.is_some())
            && let Some(port) = fabric.port_mut(id)
        {
            port.obstacle = None;
            self.changes.touched.insert(id.node);
        }
        self.claims.remove(&id);
        let label = fabric.peer(id).map(|_| fabric.cable_label(id)).unwrap_or_default();
        let Some(far) = fabric.unlink(id) else { return };
        if let Some(port) = fabric.port_mut(far).filter(|_| far != id) {
            (port.info.state, port.info.phys_state) = (PortState::Down, PhysState::Polling);
        }
        self.changes.down.push((id, far, label));
        self.changes.touched.extend([id.node, far.node]);
        self.confirmed.retain(|end| ![id, far].contains(end));
        if fabric.switch(far.node).is_some() || far == fabric.local {
            deepen(&mut self.pending, far.node, Depth::Ports);
        }
        if self.site.paths.uses(id, far) {
            let paths = Arc::make_mut(&mut self.site.paths);
            // The whole switch may be what has gone.
            paths.shun(far.node);
            paths.rebuild(fabric);
        }
    }

    pub(super) fn obstruct(&mut self, id: PortId, obstacle: Obstacle) {
        if let Some(port) = self.site.fabric.port_mut(id).filter(|port| port.peer.is_none()) {
            port.obstacle = Some(Box::new(obstacle));
            self.changes.touched.insert(id.node);
        }
    }

    /// Decides the claims that are left once the old places have been looked at. False if there are none.
    pub(super) fn settle_claims(&mut self) -> bool {
        let (fabric, paths) = (&self.site.fabric, &self.site.paths);
        let is_lost =
            |guid| fabric.node(guid).is_some_and(|node| !node.end_ports().any(|(id, _)| paths.reaches(fabric, id)));
        // A node that comes back into reach can then speak for its other cables itself, so it goes first.
        let first = self.claims.iter().find(|(from, info)| is_lost(info.node_guid) && paths.reaches(fabric, **from));
        let Some((&from, &info)) = first.or(self.claims.first_key_value()) else { return false };
        let (to, is_lost) = (far_end(&info), is_lost(info.node_guid));
        let port = fabric.port(to);
        let contradicts = port.is_some_and(|port| port.peer.is_some() || self.denies(to, port.info.state));
        let is_same = self.is_same_device(&info);
        let is_open = fabric.peer(from).is_none() && paths.reaches(fabric, from);
        self.claims.remove(&from);
        match (is_lost, is_same) {
            _ if !is_open => {}
            // Another kind of device has taken the GUID over. It is found once the old one has been dropped.
            (true, false) => self.obstruct(from, Obstacle::Silent),
            (false, _) if (contradicts || !is_same) && !self.displaces(from, to) => self.refuse_duplicate(from, to),
            _ => {
                self.lose_cable(to);
                self.connect(from, &info);
            }
        }
        true
    }

    /// Whether a switch says, by its own route, that the port which a probe came in by is down.
    fn denies(&self, to: PortId, state: PortState) -> bool {
        self.site.fabric.switch(to.node).is_some()
            && self.looks.contains_key(&to.node)
            && !state.is_up()
            && !(self.skip)(to.node)
            && !self.changes.failures.has(to.node)
    }

    /// Of two adapters with one GUID that are found together, the one in use is the original, whichever answered first.
    fn displaces(&self, from: PortId, to: PortId) -> bool {
        let fabric = &self.site.fabric;
        let rank = |id: PortId| (!fabric.port(id).is_some_and(|port| port.is_active()), id);
        let found_together =
            self.changes.added.contains(&to.node) && fabric.switch(to.node).is_none() && to != fabric.local;
        found_together && fabric.peer(to).is_some_and(|first| rank(from) < rank(first))
    }

    fn refuse_duplicate(&mut self, from: PortId, to: PortId) {
        let fabric = &self.site.fabric;
        let cabled = fabric.node(to.node).and_then(|node| node.ports().find(|(_, port)| port.peer.is_some()));
        let original = if fabric.peer(to).is_some() { to } else { cabled.map_or(to, |(id, _)| id) };
        self.obstruct(from, Obstacle::Duplicate { guid: to.node, original });
    }
}
