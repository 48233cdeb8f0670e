//! The fabric as a multicast tree sees it.

use mad_wire::{Guid, Mtu, PortNum};
use rustc_hash::FxHashMap;

use super::{PortSet, positions};
use crate::Snapshot;
use crate::fabric::{Node, Port, PortId};

/// An Active link to another switch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Link {
    pub port: PortNum,
    /// The index of the switch at the other end.
    pub far: usize,
    pub far_port: PortNum,
    pub mtu: Mtu,
    /// To be used only where there is no other way.
    pub is_last_resort: bool,
}

#[derive(PartialEq, Eq)]
pub(super) struct GraphSwitch {
    pub guid: Guid,
    /// When it changes, what was known of the switch's table no longer holds.
    pub epoch: u64,
    /// The MLIDs that its table has room for.
    pub capacity: u16,
    pub positions: u8,
    pub links: Vec<Link>,
    /// Port 0 and the ports that face end nodes. A copy that leaves by one of them goes no further.
    pub exits: PortSet,
}

/// The switches and their usable links. A switch is named by its index in `switches`.
#[derive(Default, PartialEq, Eq)]
pub(super) struct SwitchGraph {
    pub switches: Vec<GraphSwitch>,
    /// For each end port's GUID, its switch and the port there.
    pub attachments: FxHashMap<Guid, (usize, PortNum)>,
}

impl SwitchGraph {
    pub fn of(snapshot: &Snapshot) -> SwitchGraph {
        let fabric = &snapshot.fabric;
        let avoid = &snapshot.avoid;
        let mut graph = SwitchGraph::default();
        let index: FxHashMap<Guid, usize> = fabric.switches().map(|(node, _)| node.guid()).zip(0..).collect();
        let link = |node: &Node, (id, port): (PortId, &Port), (peer, far_port): (PortId, &Port)| {
            let either = |test: &dyn Fn(&PortId) -> bool| test(&id) || test(&peer);
            let is_live = port.is_active() && far_port.is_active() && !either(&|end| avoid.dead.contains(end));
            let is_last_resort = either(&|end| {
                avoid.drained.contains(end) || avoid.held.contains(end) || avoid.distrusted.contains(&end.node)
            });
            let far = *index.get(&peer.node)?;
            let mtu = node.programmed_mtu(id.port);
            if !is_live || peer.node == id.node {
                return None;
            }
            Some(Link { port: id.port, far, far_port: peer.port, mtu, is_last_resort })
        };
        for (at, (node, switch)) in fabric.switches().enumerate() {
            let mut links = Vec::new();
            let mut exits = PortSet::default();
            for (id, port) in node.ports() {
                let far = port.peer.and_then(|peer| Some((peer, fabric.port(peer)?)));
                let (end_id, end) = match far {
                    Some(far) if index.contains_key(&far.0.node) => {
                        links.extend(link(node, (id, port), far));
                        continue;
                    }
                    Some(end) => end,
                    None if id.port == PortNum::MANAGEMENT => (id, port),
                    None => continue,
                };
                exits.insert(id.port);
                // A newcomer may have taken the GUID of a port that is in use.
                if snapshot.by_guid(end.guid) == Some(end_id) {
                    graph.attachments.insert(end.guid, (at, id.port));
                }
            }
            let guid = node.guid();
            let epoch = switch.epoch;
            let capacity = switch.info.multicast_fdb_cap;
            graph.switches.push(GraphSwitch { guid, epoch, capacity, positions: positions(node), links, exits });
        }
        graph
    }
}
