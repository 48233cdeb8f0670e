//! A fabric with the directed routes into it.

use std::collections::BTreeSet;
use std::sync::Arc;

use mad_wire::{DirectedPath, Guid, PortNum};

use super::{DirectedRoutes, Fabric, PortId};

/// All that it takes to send an SMP to any known port. A clone is cheap.
#[derive(Clone, Debug, Default)]
pub struct FabricView {
    pub fabric: Fabric,
    pub directed_routes: Arc<DirectedRoutes>,
}

impl FabricView {
    pub fn new(fabric: Fabric) -> FabricView {
        FabricView { directed_routes: Arc::new(DirectedRoutes::new(&fabric)), fabric }
    }

    pub fn reaches(&self, id: PortId) -> bool {
        self.directed_routes.reaches(&self.fabric, id)
    }

    /// Finds other routes to these ports, where there are any.
    pub fn detour(&mut self, ports: impl IntoIterator<Item = PortId>) {
        let switch_of = |id: PortId| match self.fabric.switch(id.node) {
            Some(_) => id.node,
            None => self.fabric.peer(id).unwrap_or(id).node,
        };
        let switches: BTreeSet<Guid> = ports.into_iter().map(switch_of).collect();
        if switches.is_empty() {
            return;
        }
        let directed_routes = Arc::make_mut(&mut self.directed_routes);
        for switch in switches {
            directed_routes.penalize_route_to(switch);
        }
        directed_routes.rebuild(&self.fabric);
    }

    /// Whether a route leaves by a port that is known to have no cable now. Its last hop may be a probe.
    pub fn is_broken(&self, path: &DirectedPath) -> bool {
        let mut node = self.fabric.local.node;
        let Some((&last, hops)) = path.ports().split_last() else { return false };
        for &number in hops {
            match self.fabric.peer(PortId::new(node, PortNum(number))) {
                Some(peer) => node = peer.node,
                None => return true,
            }
        }
        self.fabric.port(PortId::new(node, PortNum(last))).is_none_or(|port| !port.info.state.is_up())
    }
}
