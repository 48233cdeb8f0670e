//! Keeps multicast trees and unicast routes from closing a credit loop together.
//!
//! A tree is given as its ports that lead to other switches, each with the index of its switch in
//! [`Topology::switches`]. A packet that comes in by one of a switch's ports leaves by all the others.

use std::sync::Arc;

use mad_wire::PortNum;

use crate::graph::Graph;
use crate::verify::{SpanningTree, Turn, Turns, Verification};
use crate::{Lft, Report, Routing, Topology};

/// How often one tree may have each channel looked at in the search for cycles, before it is turned down.
const LOOKS_PER_CHANNEL: usize = 16;

/// The turns of a routing's host traffic, and those of the multicast trees that were admitted. They have no cycle.
#[derive(Clone)]
pub struct ChannelDependencyGraph {
    graph: Arc<Graph>,
    turns: Turns,
}

impl ChannelDependencyGraph {
    /// Adds the turns of a tree, unless they might close a cycle. Gives whether they were added.
    pub fn admit_tree(&mut self, tree: &[(u32, PortNum)]) -> bool {
        self.turns.set_search_budget(LOOKS_PER_CHANNEL * self.graph.channel_count());
        self.turns.admit_all(&self.graph, &turns_of(&self.graph, tree))
    }
}

impl Routing {
    /// It starts with the unicast routes and the [spanning tree](Routing::spanning_tree).
    pub fn channel_dependency_graph(&self) -> ChannelDependencyGraph {
        ChannelDependencyGraph { graph: self.graph.clone(), turns: self.channel_load.turns.clone() }
    }

    /// A tree that joins all switches with hosts. Any part of it is always admitted, whatever other trees were.
    ///
    /// `None` if none was found. That can happen with tables that were adopted, read from a file or made by an engine
    /// other than `auto`.
    pub fn spanning_tree(&self) -> Option<Vec<(u32, PortNum)>> {
        let port = |&channel| (self.graph.receiver(channel), PortNum(self.graph.arrival_port(channel)));
        Some(self.tree.as_ref()?.channels().iter().map(port).collect())
    }
}

/// As [`verify`](crate::verify), but a credit loop may also pass through the multicast `trees`.
pub fn verify_with_multicast(topology: &Topology, tables: &[Lft], trees: &[Vec<(u32, PortNum)>]) -> Report {
    let graph = Graph::new(topology);
    let Verification { mut report, channel_load, .. } = Verification::of(&graph, tables);
    if report.credit_loop.is_none() {
        let turns = trees.iter().flat_map(|tree| turns_of(&graph, tree));
        report.credit_loop = channel_load.turns.order_with(&graph, turns).err();
    }
    report
}

/// Ports that have no cable to another switch are left out.
fn turns_of(graph: &Graph, tree: &[(u32, PortNum)]) -> Vec<Turn> {
    let mut channels = Vec::new();
    for &(switch, port) in tree {
        if (switch as usize) < graph.len() && graph.departure(switch, port.0).is_some() {
            channels.push(graph.arrival(switch, port.0));
        }
    }
    SpanningTree::new(channels).turns(graph)
}
