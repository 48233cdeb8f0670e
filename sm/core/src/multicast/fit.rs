//! Chooses a tree for each MLID that closes no credit loop with the unicast routes, or with the other trees.

use mad_wire::PortNum;
use sm_routing::{ChannelDependencyGraph, Routing};

use super::PortSet;
use super::graph::SwitchGraph;
use super::tree::{Group, MftEntry, Preference, grow};

/// The members from which a new tree is tried, before the routing's spanning tree has to do.
const ROOTS: usize = 4;

/// Fits trees into the channel dependency graph of one routing. Each tree that it accepts stays in that graph, and so
/// limits the later ones. The lists are in the order of [`SwitchGraph::switches`].
pub(super) struct TreeFitter {
    dependencies: ChannelDependencyGraph,
    /// Each switch's index in the routing's topology.
    indexes: Vec<Option<u32>>,
    /// Each switch's ports in the spanning tree, if the routing has one.
    spanning: Option<Vec<PortSet>>,
}

impl TreeFitter {
    pub fn new(graph: &SwitchGraph, routing: &Routing) -> TreeFitter {
        let switches = &routing.topology().switches;
        let index = |guid| switches.binary_search_by_key(&guid, |switch| switch.guid).ok().map(|at| at as u32);
        let indexes: Vec<Option<u32>> = graph.switches.iter().map(|switch| index(switch.guid)).collect();
        let spanning = routing.spanning_tree().map(|tree| {
            let mut ports = vec![PortSet::default(); switches.len()];
            for (switch, port) in tree {
                ports[switch as usize].insert(port);
            }
            indexes.iter().map(|index| index.map_or(PortSet::default(), |at| ports[at as usize])).collect()
        });
        TreeFitter { dependencies: routing.channel_dependency_graph(), indexes, spanning }
    }

    /// Adds a tree's links to each switch's `wanted`, and gives whether the tree is free of credit loops.
    ///
    /// It tries the tree that the switches hold, then new ones from several roots, then part of the spanning tree. If
    /// none fits, it takes the first all the same, because reaching every member comes first.
    pub fn grow(&mut self, graph: &SwitchGraph, group: Group, entries: &mut Vec<MftEntry>) -> bool {
        let mut preferences = vec![Preference::Held];
        preferences.extend((0..ROOTS).map(|root| Preference::FromScratch { root, of: ROOTS }));
        if let Some(spanning) = &self.spanning {
            // A tree that has had to keep to the spanning tree stays there, so that a join does not move it.
            let place = if is_held_within(graph, entries, spanning) { 1 } else { preferences.len() };
            preferences.insert(place, Preference::Within(spanning));
        }
        for preference in preferences {
            let mut grown = entries.clone();
            grow(graph, group, preference, &mut grown);
            if self.dependencies.admit_tree(&ports(graph, &self.indexes, &grown)) {
                *entries = grown;
                return true;
            }
        }
        grow(graph, group, Preference::Held, entries);
        false
    }
}

/// The ports of a tree that lead to other switches, as routing names them.
fn ports(graph: &SwitchGraph, indexes: &[Option<u32>], entries: &[MftEntry]) -> Vec<(u32, PortNum)> {
    let mut ports = Vec::new();
    for ((switch, index), entry) in graph.switches.iter().zip(indexes).zip(entries) {
        if let Some(index) = *index {
            ports.extend(switch.links.iter().filter(|link| entry.wanted.has(link.port)).map(|link| (index, link.port)));
        }
    }
    ports
}

/// Whether the switches hold some links of a tree, and only such as `spanning` has.
fn is_held_within(graph: &SwitchGraph, entries: &[MftEntry], spanning: &[PortSet]) -> bool {
    let mut holds_a_link = false;
    for ((switch, entry), allowed) in graph.switches.iter().zip(entries).zip(spanning) {
        for link in &switch.links {
            if entry.held.is_some_and(|held| held.has(link.port)) {
                if !allowed.has(link.port) {
                    return false;
                }
                holds_a_link = true;
            }
        }
    }
    holds_a_link
}
