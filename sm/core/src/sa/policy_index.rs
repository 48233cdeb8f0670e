//! Caches what the QoS policy and the prefix routes mean for the ports of one snapshot.

use std::sync::OnceLock;

use mad_wire::smp::NodeType;
use mad_wire::{Gid, Guid};
use rustc_hash::FxHashMap;

use super::qos::{PortRules, QosMatcher};
use super::requester::{EndPort, is_local};
use crate::Snapshot;
use crate::fabric::PortId;

/// It is filled in as queries need it, so every call must pass the same snapshot.
#[derive(Default)]
pub(super) struct PolicyIndex {
    qos: OnceLock<Qos>,
    first_router: OnceLock<Option<Guid>>,
}

struct Qos {
    matcher: QosMatcher,
    ports: FxHashMap<PortId, OnceLock<Box<PortRules>>>,
}

impl PolicyIndex {
    /// The QoS policy with the rules of each of these end ports, or `None` if there is no policy.
    pub fn qos(&self, snapshot: &Snapshot, [from, to]: [PortId; 2]) -> Option<(&QosMatcher, [&PortRules; 2])> {
        let config = &snapshot.config;
        let fabric = &snapshot.fabric;
        let policy = config.qos_policy.as_ref()?;
        let qos = self.qos.get_or_init(|| Qos {
            matcher: QosMatcher::new(policy.clone(), fabric, &config.policy),
            ports: fabric.end_ports().map(|(id, ..)| (id, OnceLock::new())).collect(),
        });
        let rules_of = |id| {
            let keys = || snapshot.granted(id).map_or(&[][..], |granted| &granted.keys);
            Some(&**qos.ports.get(&id)?.get_or_init(|| Box::new(qos.matcher.rules_of(fabric, id, keys()))))
        };
        Some((&qos.matcher, [rules_of(from)?, rules_of(to)?]))
    }

    /// The router's port by which a GID of another subnet is reached. It follows `find_router` of OpenSM.
    pub fn router<'a>(&self, snapshot: &'a Snapshot, gid: Gid) -> Option<EndPort<'a>> {
        // No router forwards to fe80::/10.
        let is_link_local = gid.prefix() >> 54 == Gid::DEFAULT_PREFIX >> 54;
        if is_link_local || is_local(snapshot, gid) {
            return None;
        }
        let mut routes = snapshot.config.sa.prefix_routes.iter();
        let route = routes.find(|route| route.prefix.is_none_or(|prefix| prefix == gid.prefix()))?;
        let is_router = |end: &EndPort| end.node.info.node_type == NodeType::Router;
        let first = || {
            let routers = EndPort::all(snapshot).filter(is_router).map(|end| end.port.guid);
            routers.min_by_key(|guid| guid.0.swap_bytes())
        };
        let guid = route.router.or_else(|| *self.first_router.get_or_init(first))?;
        EndPort::by_guid(snapshot, guid).filter(is_router)
    }
}
