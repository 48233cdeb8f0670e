//! What is left of a fabric when cables are lost.

use std::collections::BTreeSet;

use mad_wire::PortNum;
use rustc_hash::FxHashSet;
use sm_core::fabric::{DirectedRoutes, Fabric, PortId};

#[derive(Default)]
pub(super) struct Loss {
    pub cables: BTreeSet<PortId>,
    /// The hosts' ports that are cut off.
    pub hosts: Vec<PortId>,
    /// Whether the manager's port is cut off.
    pub has_manager: bool,
}

impl Loss {
    pub fn of(whole: &Fabric, rest: &Fabric, cables: BTreeSet<PortId>) -> Loss {
        let is_lost = |id| rest.port(id).is_none_or(|port| port.peer.is_none() && id.port != PortNum::MANAGEMENT);
        let hosts = whole.end_ports().filter(|&(id, node, _)| node.is_host() && is_lost(id));
        Loss { cables, hosts: hosts.map(|(id, ..)| id).collect(), has_manager: is_lost(whole.local) }
    }
}

/// The part that keeps the most hosts when these cables go. That need not be the manager's.
pub(super) fn remainder(whole: &Fabric, cables: &BTreeSet<PortId>) -> Fabric {
    let mut fabric = whole.clone();
    for &id in cables {
        fabric.unlink(id);
    }
    let mut seen = FxHashSet::default();
    let mut largest = None;
    for (first, _) in fabric.switches() {
        let mut queue = vec![first];
        let mut hosts = 0;
        let mut switches = 0;
        while let Some(node) = queue.pop() {
            if seen.insert(node.guid()) {
                let peers = node.ports().filter_map(|(_, port)| fabric.node(port.peer?.node));
                hosts += peers.clone().filter(|peer| peer.is_host()).count();
                switches += 1;
                queue.extend(peers.filter(|peer| peer.is_switch()));
            }
        }
        largest = largest.max(Some((hosts, switches, first.guid())));
    }
    if let Some((.., switch)) = largest {
        fabric.local = PortId::new(switch, PortNum::MANAGEMENT);
    }
    fabric.drop_unreachable(&DirectedRoutes::new(&fabric));
    fabric
}
