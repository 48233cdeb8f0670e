//! The fabric as routing sees it.

use std::collections::BTreeSet;
use std::sync::Arc;

use mad_wire::{Guid, Lid, PortNum};
use rustc_hash::FxHashMap;
use sm_routing::{Endpoint, EndpointKind, Lft, Link, Options, Report, Routing, Switch, Topology};

use super::{Avoid, Lids};
use crate::fabric::{Fabric, Node, PortId};

/// 1x SDR, for a link whose speed has no name yet.
const SLOWEST_MBPS: u32 = 2_500;

/// The switches, links and endpoints to route, without the cables that are to be avoided and can be done without.
pub fn topology(fabric: &Fabric, lids: &Lids, avoid: &Avoid) -> Topology {
    topology_with(fabric, lids, avoid, endpoints(fabric, lids))
}

/// The same, for a caller that has the fabric's [`endpoints`] already.
pub(super) fn topology_with(fabric: &Fabric, lids: &Lids, avoid: &Avoid, endpoints: Arc<Vec<Endpoint>>) -> Topology {
    RoutedSwitches::of(fabric, |_| true).topology(lids, avoid, endpoints)
}

/// The end ports that have LIDs, as routing sees them.
pub(super) fn endpoints(fabric: &Fabric, lids: &Lids) -> Arc<Vec<Endpoint>> {
    RoutedSwitches::of(fabric, |_| true).endpoints(lids)
}

/// Takes over the tables that the switches hold, if they are sound. Switches that hold none are left out, for a repair
/// to add. `None` if no switch holds a table.
pub(super) fn adopt(fabric: &Fabric, lids: &Lids, avoid: &Avoid, options: &Options) -> Option<Result<Routing, Report>> {
    let table = |node: &Node| node.switch.as_ref().map(|switch| switch.lft.clone()).filter(|table| !table.is_empty());
    let tables: Vec<Lft> = fabric.nodes().filter_map(table).collect();
    // Routes may still cross what is to be avoided from now on, and that is no reason to refuse them.
    let avoid = Avoid { dead: avoid.dead.clone(), ..Avoid::default() };
    let with_tables = RoutedSwitches::of(fabric, |node| table(node).is_some());
    let topology = with_tables.topology(lids, &avoid, with_tables.endpoints(lids));
    // Ports behind a silent switch may have LIDs above all that are known, and their routes still work.
    let facing_silence =
        fabric.switches().filter(|(node, _)| node.ports().skip(1).any(|(_, port)| port.may_hide_ports()));
    let entries = facing_silence.map(|(_, switch)| switch.lft.len()).max().unwrap_or(0).min(lids.limit.index() + 1);
    (!tables.is_empty()).then(|| sm_routing::adopt_keeping(entries, topology, tables, options))
}

/// The switches of a fabric that are to be routed, with the numbers that routing knows them by.
struct RoutedSwitches<'a> {
    fabric: &'a Fabric,
    nodes: Vec<&'a Node>,
    index: FxHashMap<Guid, u32>,
}

impl<'a> RoutedSwitches<'a> {
    fn of(fabric: &'a Fabric, include: impl Fn(&Node) -> bool) -> RoutedSwitches<'a> {
        let nodes: Vec<&Node> = fabric.nodes().filter(|node| node.is_switch() && include(node)).collect();
        let index = nodes.iter().map(|node| node.guid()).zip(0..).collect();
        RoutedSwitches { fabric, nodes, index }
    }

    fn topology(&self, lids: &Lids, avoid: &Avoid, mut endpoints: Arc<Vec<Endpoint>>) -> Topology {
        let unlisted = self.unlisted_hosts(lids);
        if !unlisted.is_empty() {
            let all = Arc::make_mut(&mut endpoints);
            all.extend(unlisted);
            all.sort_by_key(|endpoint| endpoint.node);
        }
        Topology { switches: self.switches(avoid), endpoints }
    }

    fn switches(&self, avoid: &Avoid) -> Vec<Switch> {
        let mut switches = Vec::with_capacity(self.nodes.len());
        let mut spare = Vec::new();
        for (node, at) in self.nodes.iter().zip(0..) {
            let mut links = Vec::with_capacity(node.info.num_ports.into());
            for (id, peer) in node.ports().filter_map(|(id, port)| Some((id, port.peer?))) {
                let Some(&far) = self.index.get(&peer.node).filter(|&&far| far != at) else { continue };
                let mbps = node.mbps(id.port).unwrap_or(SLOWEST_MBPS);
                let link = Link { port: id.port, peer: far, peer_port: peer.port, mbps };
                let among = |cables: &BTreeSet<PortId>| cables.contains(&id) || cables.contains(&peer);
                if among(&avoid.dead) {
                    continue;
                }
                let is_drained = among(&avoid.drained);
                if !is_drained && !among(&avoid.held) {
                    links.push(link);
                } else if id < peer {
                    spare.push((is_drained, at, link));
                }
            }
            links.shrink_to_fit();
            switches.push(Switch { guid: node.guid(), links, transit: !avoid.distrusted.contains(&node.guid()) });
        }
        reconnect(&mut switches, spare);
        switches
    }

    fn endpoints(&self, lids: &Lids) -> Arc<Vec<Endpoint>> {
        let listed = self.fabric.end_ports().filter_map(|(id, node, port)| {
            let (kind, place) = match node {
                _ if node.is_switch() => (EndpointKind::Switch, PortId::new(id.node, PortNum::MANAGEMENT)),
                _ if node.is_aggregation() => (EndpointKind::Aggregation, port.peer?),
                _ => (EndpointKind::Host, port.peer?),
            };
            let (lid, lmc) = lids.of(id)?;
            let switch = *self.index.get(&place.node)?;
            let name = node.description.clone();
            Some(Endpoint { guid: port.guid, node: id.node, name, kind, lid, lmc, switch, port: place.port })
        });
        let mut endpoints = Vec::with_capacity(self.fabric.nodes().len());
        endpoints.extend(listed);
        Arc::new(endpoints)
    }

    /// Each LID that is in use, and is no known port's own, as a further host on the cable that it is delivered by.
    fn unlisted_hosts(&self, lids: &Lids) -> Vec<Endpoint> {
        let mut hosts = Vec::new();
        let mut add = |lid: Lid, node: Option<&Node>, place: PortId| {
            let Some(&switch) = self.index.get(&place.node) else { return };
            // Its own GUID is not known. No device has one that starts with the bits of a group address.
            let guid = Guid(0xffff << 48 | u64::from(lid.0));
            let (node, name) = node.map_or((guid, "".into()), |node| (node.guid(), node.description.clone()));
            hosts.push(Endpoint { guid, node, name, kind: EndpointKind::Host, lid, lmc: 0, switch, port: place.port });
        };
        for &(lid, id) in &lids.virtual_lids {
            if let Some(place) = self.fabric.peer(id) {
                add(lid, self.fabric.node(id.node), place);
            }
        }
        for &(lid, place) in &lids.silent_hosts {
            if self.fabric.port(place).is_some_and(|port| port.may_hide_ports()) {
                add(lid, None, place);
            }
        }
        hosts
    }
}

/// Puts back as few of the cables that were left out as it takes to reach everything, drained ones last.
fn reconnect(switches: &mut [Switch], mut spare: Vec<(bool, u32, Link)>) {
    if spare.is_empty() {
        return;
    }
    let mut parents: Vec<usize> = (0..switches.len()).collect();
    // This is a union-find over the switches. `join` says whether the two were apart before.
    let mut join = |a: u32, b: u32| {
        let [a, b] = [a, b].map(|start| {
            let mut at = start as usize;
            while parents[at] != at {
                parents[at] = parents[parents[at]];
                at = parents[at];
            }
            at
        });
        parents[a] = b;
        a != b
    };
    for (switch, at) in switches.iter().zip(0..) {
        for link in &switch.links {
            join(at, link.peer);
        }
    }
    spare.sort_by_key(|(drained, ..)| *drained);
    for (_, at, link) in spare {
        if !join(at, link.peer) {
            continue;
        }
        let back = Link { port: link.peer_port, peer: at, peer_port: link.port, ..link };
        for (end, link) in [(at, link), (link.peer, back)] {
            let links = &mut switches[end as usize].links;
            links.insert(links.partition_point(|other| other.port < link.port), link);
        }
    }
}
