//! Keeps the spanning tree for multicast through a change. A repair that builds on such a tree always succeeds, and in
//! bounded time, because the tree gives every switch a path that closes no cycle.

use std::sync::Arc;

use super::change::Change;
use crate::planner::{Planner, Scope};
use crate::verify::{SpanningTree, Turns, Verification};
use crate::{Lft, engines};

/// The channels that a repair may look at while it searches for cycles. It then keeps to the order that it has.
pub(super) const SEARCH_BUDGET: usize = 1_000_000;
/// The ways to join a tree's pieces that are compared, when none fits the routes.
const COMPLETIONS: usize = 16;

impl Change<'_> {
    /// The links of the previous spanning tree that are still there.
    pub fn rest_of_tree(&self) -> SpanningTree {
        let old = &*self.previous.graph;
        let mut channels = Vec::new();
        for &channel in self.previous.tree.iter().flat_map(|tree| tree.channels()) {
            let port = old.arrival_port(channel);
            if let Some(at) = self.new_index[old.receiver(channel) as usize]
                && self.unplugged.binary_search(&(at, port)).is_err()
            {
                channels.push(self.graph.arrival(at, port));
            }
        }
        SpanningTree::new(channels)
    }

    /// The previous tree, if the change leaves it whole and asks nothing more of it.
    fn untouched_tree(&self, model: &SpanningTree) -> Option<&Arc<SpanningTree>> {
        let is_in_model =
            |at: u32| self.graph.arrivals(at).any(|channel| model.channels().binary_search(&channel).is_ok());
        let has_new_leaf = self.graph.leaves.iter().any(|&leaf| self.old_host_count(leaf) == 0 && !is_in_model(leaf));
        if !self.keeps_channel_numbers() || has_new_leaf || self.joins_islands || !self.distrusted.is_empty() {
            return None;
        }
        let tree = self.previous.tree.as_ref()?;
        (tree.channels() == model.channels() && tree.channels() == self.rest_of_tree().channels()).then_some(tree)
    }

    /// A spanning tree that fits `turns`, which then hold its own. It is like `model` if that can be.
    pub fn fit_tree(&self, turns: &mut Turns, model: &SpanningTree) -> Option<Arc<SpanningTree>> {
        let graph = self.graph;
        if let Some(tree) = self.untouched_tree(model) {
            let needed = tree.turns(graph);
            if needed.iter().all(|&(channel, port)| turns.ascends(graph, channel, port))
                && turns.admit_all(graph, &needed)
            {
                return Some(tree.clone());
            }
        }
        let models = std::iter::once(model.clone()).chain(std::iter::once_with(|| engines::usual_tree(graph)));
        SpanningTree::find(graph, turns, models).map(Arc::new)
    }

    /// Repairs that always restore reach, each with its spanning tree. The tree comes first, and routes that do not fit
    /// it give way. There are several only if no tree fits the routes that still work, the most promising first.
    pub fn reconnect_round_a_tree(&self, live: &[Lft]) -> impl Iterator<Item = (Planner<'_>, SpanningTree)> {
        let graph = self.graph;
        let Verification { report, mut channel_load, faulty } = Verification::of(graph, live);
        let rest = self.rest_of_tree();
        let mut all_are_suspect = report.credit_loop.is_some() || !self.distrusted.is_empty();
        if report.credit_loop.is_some() {
            channel_load.turns = self.carry_channel_load().turns;
        }
        let mut choices = Vec::new();
        if let Some(tree) = self.fit_tree(&mut channel_load.turns, &rest) {
            choices.push((SpanningTree::clone(&tree), channel_load.turns.clone()));
        } else {
            all_are_suspect = true;
            let turns =
                channel_load.turns.with(graph, &rest.turns(graph)).unwrap_or_else(|| channel_load.turns.clone());
            let mut rated = Vec::new();
            for tree in rest.completions(graph).take(COMPLETIONS) {
                let (with_tree, evicted) = turns.giving_way_to(graph, &tree.turns(graph));
                let routes_to_move: u64 =
                    evicted.iter().map(|&(channel, _)| u64::from(channel_load.routes[channel])).sum();
                rated.push((routes_to_move, tree, with_tree));
            }
            rated.sort_by_key(|&(routes_to_move, ..)| routes_to_move);
            choices.extend(rated.into_iter().map(|(_, tree, turns)| (tree, turns)));
        }
        let suspects = if all_are_suspect { graph.destinations().collect() } else { faulty };
        choices.into_iter().filter_map(move |(tree, turns)| {
            let mut planner = Planner::new(graph, live.to_vec(), channel_load.clone());
            planner.channel_load.turns = turns;
            planner.channel_load.turns.set_search_budget(SEARCH_BUDGET);
            for &destination in &suspects {
                if planner.restore(destination, Scope::BrokenRoutes, |at| self.old_length(at, destination)).is_err() {
                    planner.escape(destination).ok()?;
                }
            }
            Some((planner, tree))
        })
    }
}
