//! The directed route to each node.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use mad_wire::{DirectedPath, Guid, PortNum};
use rustc_hash::FxHashMap;

use super::{Fabric, PortId};

/// How one switch is reached.
#[derive(Clone, Copy, Debug)]
struct Step {
    /// The port that leads to this switch. The manager's own switch has none.
    parent: Option<PortId>,
    path: DirectedPath,
}

/// A tree of directed routes from the manager to every switch. An adapter is reached by one more hop from its switch.
///
/// When an SMP is lost, the cables and switches on its way are penalized, and [`DirectedRoutes::rebuild`] then prefers
/// others.
#[derive(Clone, Debug, Default)]
pub struct DirectedRoutes {
    steps: FxHashMap<Guid, Step>,
    /// Extra cost of going out by a port. Under port 0 it is that of going through the switch at all.
    penalties: FxHashMap<PortId, u32>,
}

impl DirectedRoutes {
    pub fn new(fabric: &Fabric) -> DirectedRoutes {
        let mut directed_routes = DirectedRoutes::default();
        directed_routes.rebuild(fabric);
        directed_routes
    }

    /// The route to a port's agent. An adapter answers for a port only when asked through that port.
    pub fn to(&self, fabric: &Fabric, id: PortId) -> Option<DirectedPath> {
        match self.steps.get(&id.node) {
            Some(step) => Some(step.path),
            None if id == fabric.local => Some(DirectedPath::LOCAL),
            None if fabric.node(id.node)?.is_switch() => None,
            None => self.beyond(fabric, fabric.peer(id)?),
        }
    }

    /// The route to whatever is cabled to a port.
    pub fn beyond(&self, fabric: &Fabric, id: PortId) -> Option<DirectedPath> {
        match self.steps.get(&id.node) {
            Some(step) => step.path.then(id.port),
            None if id == fabric.local => DirectedPath::LOCAL.then(id.port),
            None => None,
        }
    }

    pub fn reaches(&self, fabric: &Fabric, id: PortId) -> bool {
        self.to(fabric, id).is_some()
    }

    /// The port that the route to a switch leaves by last.
    pub fn parent(&self, switch: Guid) -> Option<PortId> {
        self.steps.get(&switch)?.parent
    }

    /// How many switches there is a route to.
    pub fn switch_count(&self) -> usize {
        self.steps.len()
    }

    /// Reaches a switch that was just found beyond `parent`.
    pub fn extend(&mut self, fabric: &Fabric, parent: PortId, switch: Guid) {
        if let Some(path) = self.beyond(fabric, parent) {
            self.steps.entry(switch).or_insert(Step { parent: Some(parent), path });
        }
    }

    /// Whether some route crosses the cable between these ports.
    pub fn uses(&self, a: PortId, b: PortId) -> bool {
        self.parent(b.node) == Some(a) || self.parent(a.node) == Some(b)
    }

    /// Has routes avoid the switches and cables of the route to `node`, from the next [`DirectedRoutes::rebuild`].
    pub(crate) fn penalize_route_to(&mut self, mut node: Guid) {
        while let Some(parent) = self.parent(node) {
            *self.penalties.entry(parent).or_default() += 1;
            self.penalize_switch(parent.node);
            node = parent.node;
        }
    }

    /// Has routes avoid going through a switch, from the next [`DirectedRoutes::rebuild`].
    pub(crate) fn penalize_switch(&mut self, switch: Guid) {
        *self.penalties.entry(PortId::new(switch, PortNum::MANAGEMENT)).or_default() += 1;
    }

    pub fn rebuild(&mut self, fabric: &Fabric) {
        self.search(fabric);
        // A detour can be too long for an SMP where the shortest route is not.
        if self.steps.values().any(|step| step.path.hops() >= DirectedPath::MAX_HOPS - 1) && !self.penalties.is_empty()
        {
            self.penalties.clear();
            self.search(fabric);
        }
    }

    /// Finds the cheapest route to each switch, by Dijkstra's algorithm. A hop costs 1, and each penalty 3 more.
    fn search(&mut self, fabric: &Fabric) {
        const PENALTY: u32 = 3;
        let penalty = |id: PortId| self.penalties.get(&id).map_or(0, |count| count.saturating_mul(PENALTY));
        let root = match fabric.switch(fabric.local.node) {
            Some(_) => Some((fabric.local.node, None)),
            None => fabric.peer(fabric.local).map(|peer| (peer.node, Some(fabric.local))),
        };
        let mut queue: BinaryHeap<_> = root.into_iter().map(|(node, parent)| Reverse((0u32, node, parent))).collect();
        let mut best = FxHashMap::default();
        self.steps.clear();
        while let Some(Reverse((cost, guid, parent))) = queue.pop() {
            let Some(node) = fabric.node(guid).filter(|node| node.is_switch() && !self.steps.contains_key(&guid))
            else {
                continue;
            };
            let Some(path) = parent.map_or(Some(DirectedPath::LOCAL), |parent| self.beyond(fabric, parent)) else {
                continue;
            };
            self.steps.insert(guid, Step { parent, path });
            let through = cost.saturating_add(1).saturating_add(penalty(PortId::new(guid, PortNum::MANAGEMENT)));
            for (id, peer) in node.ports().filter_map(|(id, port)| Some((id, port.peer?))) {
                let cost = through.saturating_add(penalty(id));
                let known = best.entry(peer.node).or_insert(u32::MAX);
                if cost < *known && fabric.switch(peer.node).is_some() {
                    queue.push(Reverse((cost, peer.node, Some(id))));
                }
                *known = cost.min(*known);
            }
        }
    }
}
