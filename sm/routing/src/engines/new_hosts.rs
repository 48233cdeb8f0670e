//! Gives a host that joins a fat tree the D-mod-K routes that it would have if all hosts were there.
//!
//! Its name may still be the factory's, and its neighbours may be off. So its number comes from where it is plugged
//! in: the place of its leaf among the leaves, and of its port among the leaf's ports for hosts.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{dmodk, ranks};
use crate::graph::{Destination, Graph};
use crate::names::switch_ranks;
use crate::{EndpointKind, Lft, Topology};

/// The routes to some hosts.
pub(crate) struct NewHostRoutes {
    /// For each switch, its entry for each of the LIDs that were asked for, in that order.
    pub entries: Vec<Lft>,
    /// How many hosts share a leaf's uplink once the leaves are full.
    pub hosts_per_uplink: u32,
}

/// The D-mod-K entries for `destinations`. `None` if the fabric is not a tree, or has hop weights or ignored ports,
/// which D-mod-K cannot honour.
pub(crate) fn route_new_hosts(
    topology: &Topology,
    graph: &Graph,
    destinations: &[Destination],
) -> Option<NewHostRoutes> {
    let level = ranks::levels(&with_all_leaves(graph));
    if !ranks::is_tree(graph, &level) || graph.has_port_costs() {
        return None;
    }
    let rank = switch_ranks(topology);
    let mut leaves: Vec<u32> = graph.switches().filter(|&at| level[at as usize] == 0).collect();
    leaves.sort_by_key(|&leaf| rank[leaf as usize]);
    ranks::sort_by_place(graph, &level, &mut leaves, |&leaf| leaf);
    let mut place = vec![0; graph.len()];
    for (number, &leaf) in (0..).zip(&leaves) {
        place[leaf as usize] = number;
    }

    let uplinks = leaves.iter().map(|&leaf| graph.cables(leaf).len() as u32).max().filter(|&most| most > 0)?;
    let on_leaves = graph.host_destinations().filter(|host| level[host.home as usize] == 0);
    let hosts_per_uplink = on_leaves.map(|host| slot(graph, host)).max()? / uplinks + 1;
    let number = |host: Destination| place[host.home as usize] * hosts_per_uplink * uplinks + slot(graph, host);
    let numbered: Vec<(Destination, u32)> =
        destinations.iter().map(|&destination| (destination, number(destination))).collect();
    Some(NewHostRoutes { entries: dmodk::entries(graph, &level, &numbered), hosts_per_uplink })
}

/// The topology with one host on each switch that looks like a leaf, and no other. The switch's own port plays that
/// host.
pub(super) fn with_stand_ins(topology: &Topology, graph: &Graph) -> Topology {
    let full = with_all_leaves(graph);
    let mut topology = topology.clone();
    let endpoints = Arc::make_mut(&mut topology.endpoints);
    endpoints.retain(|endpoint| endpoint.kind == EndpointKind::Switch && full.is_leaf(endpoint.switch));
    for endpoint in endpoints {
        endpoint.kind = EndpointKind::Host;
    }
    topology
}

/// The place of a host's port among those of its switch that have no cable to another switch.
fn slot(graph: &Graph, host: Destination) -> u32 {
    let cables_before = graph.cables(host.home).iter().filter(|cable| cable.port < host.port).count() as u32;
    u32::from(host.port).saturating_sub(cables_before + 1)
}

/// The graph as if all leaves were full. A switch is taken for a leaf if it has its cables in the same ports as most
/// switches with hosts do.
fn with_all_leaves(graph: &Graph) -> Graph {
    let ports = |at: u32| graph.cables(at).iter().map(|cable| cable.port);
    let mut hosts_by_cabling = BTreeMap::<Vec<u8>, u32>::new();
    for &leaf in &graph.leaves {
        *hosts_by_cabling.entry(ports(leaf).collect()).or_default() += graph.host_counts[leaf as usize];
    }
    let usual =
        hosts_by_cabling.into_iter().max_by_key(|&(_, hosts)| hosts).map(|(ports, _)| ports).unwrap_or_default();
    let most = graph.host_counts.iter().copied().max().unwrap_or(0);
    let mut full = graph.clone();
    for at in graph.switches() {
        if ports(at).eq(usual.iter().copied()) {
            full.host_counts[at as usize] = most;
        }
    }
    full.leaves = graph.switches().filter(|&at| full.is_leaf(at)).collect();
    full
}
