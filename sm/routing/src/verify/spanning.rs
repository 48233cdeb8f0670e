//! A tree that joins all switches with hosts, and whose turns close no cycle with those of the unicast routes.
//!
//! A multicast packet goes from any link of its tree to any other, so it takes turns that no unicast route does. Any
//! part of this tree is safe for any group. It is also the way out for a unicast route that has no other.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Turn, Turns};
use crate::graph::{Channel, Graph, first_visit};

/// The switches that are tried as the root.
const ROOTS: usize = 8;
/// How often the search may start again, after links were turned down.
const MOST_ROUNDS: usize = 100;
/// The channels that one try may look at while it searches for cycles.
const SEARCH_BUDGET: usize = 100_000;
/// The distance that passing an untrusted switch adds. It is more links than any path has.
const UNTRUSTED_DISTANCE: u32 = 1 << 16;

/// The ports of each switch that are in the tree. Each island has its own tree.
#[derive(Clone, Debug, Default)]
pub(crate) struct SpanningTree {
    /// Each port as the channel that arrives by it, in order.
    channels: Vec<Channel>,
}

impl SpanningTree {
    /// `channels` has both directions of each link, and no ring. It may have fallen into pieces.
    pub fn new(mut channels: Vec<Channel>) -> SpanningTree {
        channels.sort_unstable();
        SpanningTree { channels }
    }

    pub fn channels(&self) -> &[Channel] {
        &self.channels
    }

    /// The turns that a multicast packet takes: from each link of a switch to each of its other links.
    pub fn turns(&self, graph: &Graph) -> Vec<Turn> {
        let mut turns = Vec::new();
        for links in self.channels.chunk_by(|&a, &b| graph.receiver(a) == graph.receiver(b)) {
            for &from in links {
                turns.extend(links.iter().filter(|&&to| to != from).map(|&to| (from, graph.arrival_port(to))));
            }
        }
        turns
    }

    /// Finds a tree that fits `turns`, and adds its own turns to them. It keeps as much as it can of the first of the
    /// `models` that leads to one.
    pub fn find(graph: &Graph, turns: &mut Turns, models: impl Iterator<Item = SpanningTree>) -> Option<SpanningTree> {
        let roots = roots(graph);
        let from_root = |root: usize, model: &SpanningTree, turns: &Turns| {
            let mut growth = Growth::new(graph, turns.clone(), model);
            growth.run(&roots[root.min(roots.len())..], &roots)?;
            Some(growth.finish())
        };
        let no_model = SpanningTree::default();
        // Below a top switch of a fat tree, all turns go up and then down, and so rule out no route of the future.
        let has_top = (graph.len() - graph.leaves.len()) * 8 >= graph.len();
        let first_tries = if has_top { 2 } else { 0 };
        let mut found = (0..first_tries).find_map(|root| from_root(root, &no_model, turns));
        if found.is_none() {
            found = models.into_iter().find_map(|model| {
                let model = model.pruned(graph);
                let with_model = turns.with(graph, &model.turns(graph));
                from_root(0, &model, with_model.as_ref().unwrap_or(turns))
            });
        }
        if found.is_none() {
            found = (first_tries..ROOTS).find_map(|root| from_root(root * roots.len() / ROOTS, &no_model, turns));
        }
        let (tree, with_tree) = found?;
        *turns = with_tree;
        Some(tree)
    }

    /// Trees that join the pieces of this one, each by other links, with no regard to the unicast routes.
    pub fn completions<'a>(&'a self, graph: &'a Graph) -> impl Iterator<Item = SpanningTree> + 'a {
        let roots = roots(graph);
        let mut used_before = vec![false; graph.channel_limit()];
        let mut is_exhausted = false;
        std::iter::from_fn(move || {
            if is_exhausted {
                return None;
            }
            let mut growth = Growth::new(graph, Turns::none(graph), self);
            growth.turns.set_search_budget(usize::MAX);
            growth.refused.clone_from(&used_before);
            growth.run(&roots, &[])?;
            let (tree, _) = growth.finish();
            is_exhausted = true;
            for &channel in &tree.channels {
                if self.channels.binary_search(&channel).is_err() {
                    used_before[channel] = true;
                    is_exhausted = false;
                }
            }
            Some(tree)
        })
    }

    /// The tree without the branches that lead to no host.
    fn pruned(mut self, graph: &Graph) -> SpanningTree {
        let mut is_kept = graph.flags(&self.channels);
        let mut links = vec![0; graph.len()];
        for &channel in &self.channels {
            links[graph.receiver(channel) as usize] += 1;
        }
        let mut suspects: Vec<u32> = graph.switches().collect();
        while let Some(at) = suspects.pop() {
            if links[at as usize] != 1 || graph.is_leaf(at) {
                continue;
            }
            if let Some(cable) = graph.cables(at).iter().find(|cable| is_kept[graph.arrival(at, cable.port)]) {
                is_kept[graph.arrival(at, cable.port)] = false;
                is_kept[graph.arrival(cable.peer, cable.peer_port)] = false;
                links[at as usize] -= 1;
                links[cable.peer as usize] -= 1;
                suspects.push(cable.peer);
            }
        }
        self.channels.retain(|&channel| is_kept[channel]);
        self
    }
}

/// All switches, those first that are trusted, far from the hosts and well cabled.
fn roots(graph: &Graph) -> Vec<u32> {
    let height = graph.distances(graph.leaves.iter().copied());
    let mut roots: Vec<u32> = graph.switches().collect();
    roots.sort_by_key(|&at| Reverse((graph.transit[at as usize], height[at as usize], graph.cables(at).len())));
    roots
}

/// A tree that grows from a root, by the links whose turns can be admitted.
struct Growth<'a> {
    graph: &'a Graph,
    turns: Turns,
    /// For each channel, whether the model has it.
    preferred: Vec<bool>,
    /// For each channel, whether it closed a cycle as a link from the tree outwards.
    refused: Vec<bool>,
    /// For each switch that is in the tree, its ports that are.
    ports: Vec<Option<Vec<u8>>>,
}

impl<'a> Growth<'a> {
    fn new(graph: &'a Graph, mut turns: Turns, model: &SpanningTree) -> Growth<'a> {
        turns.set_search_budget(SEARCH_BUDGET);
        let preferred = graph.flags(&model.channels);
        Growth { graph, turns, preferred, refused: vec![false; graph.channel_limit()], ports: vec![None; graph.len()] }
    }

    /// Grows the tree until it has every switch with hosts, or gives `None`. Each island's root is its first switch in
    /// `roots`, or else in `other_roots`. A round that has links refused is followed by one that searches without them.
    fn run(&mut self, roots: &[u32], other_roots: &[u32]) -> Option<()> {
        let graph = self.graph;
        let mut has_root = vec![false; graph.len()];
        for &root in roots.iter().chain(other_roots) {
            if first_visit(&mut has_root[graph.island[root as usize] as usize]) {
                self.ports[root as usize] = Some(Vec::new());
            }
        }
        for _ in 0..MOST_ROUNDS {
            let (nearest_first, inlets) = self.search();
            let is_out_of_reach = |&leaf: &u32| self.ports[leaf as usize].is_none() && inlets[leaf as usize].is_none();
            if graph.leaves.iter().any(is_out_of_reach) {
                return None;
            }
            let mut all_joined = true;
            for at in nearest_first {
                if graph.is_leaf(at) {
                    all_joined &= self.join(at, &inlets);
                }
            }
            if all_joined {
                return Some(());
            }
        }
        None
    }

    /// The switches outside the tree, nearest first, and the channel by which each is reached. Links of the model count
    /// as no distance.
    fn search(&self) -> (Vec<u32>, Vec<Option<Channel>>) {
        let graph = self.graph;
        let mut best = vec![(u32::MAX, true); graph.len()];
        let mut queue = BinaryHeap::new();
        for at in graph.switches().filter(|&at| self.ports[at as usize].is_some()) {
            best[at as usize] = (0, false);
            queue.push(Reverse(((0u32, false), 0, at)));
        }
        let mut inlets = vec![None; graph.len()];
        let mut is_settled = vec![false; graph.len()];
        let mut nearest_first = Vec::new();
        let mut offers = 0;
        while let Some(Reverse(((distance, _), _, at))) = queue.pop() {
            if !first_visit(&mut is_settled[at as usize]) {
                continue;
            }
            nearest_first.push(at);
            let distance = distance.saturating_add(if graph.transit[at as usize] { 0 } else { UNTRUSTED_DISTANCE });
            for cable in graph.cables(at) {
                let channel = graph.arrival(cable.peer, cable.peer_port);
                let is_new = !self.preferred[channel];
                let offer = (distance.saturating_add(is_new.into()), is_new);
                if offer < best[cable.peer as usize] && !is_settled[cable.peer as usize] && !self.refused[channel] {
                    best[cable.peer as usize] = offer;
                    inlets[cable.peer as usize] = Some(channel);
                    offers += 1;
                    queue.push(Reverse((offer, offers, cable.peer)));
                }
            }
        }
        (nearest_first, inlets)
    }

    /// Adds the links that lead to a switch, up to the first that closes a cycle. Gives whether it was reached.
    fn join(&mut self, mut at: u32, inlets: &[Option<Channel>]) -> bool {
        let graph = self.graph;
        let mut path = Vec::new();
        while let (None, Some(channel)) = (&self.ports[at as usize], inlets[at as usize]) {
            path.push(channel);
            at = graph.sender(channel).0;
        }
        for channel in path.into_iter().rev() {
            let (parent, port) = graph.sender(channel);
            let siblings = self.ports[parent as usize].get_or_insert_default();
            let both_ways =
                |&other: &u8| [(graph.arrival(parent, other), port.0), (graph.arrival(parent, port.0), other)];
            let turns: Vec<Turn> = siblings.iter().flat_map(both_ways).collect();
            if self.refused[channel] || !self.turns.admit_all(graph, &turns) {
                self.refused[channel] = true;
                return false;
            }
            siblings.push(port.0);
            self.ports[graph.receiver(channel) as usize] = Some(vec![graph.arrival_port(channel)]);
        }
        true
    }

    fn finish(mut self) -> (SpanningTree, Turns) {
        let mut channels = Vec::new();
        for (at, ports) in (0..).zip(&self.ports) {
            channels.extend(ports.iter().flatten().map(|&port| self.graph.arrival(at, port)));
        }
        self.turns.set_search_budget(usize::MAX);
        (SpanningTree::new(channels).pruned(self.graph), self.turns)
    }
}
