//! Moves routes that still work, where every way round a fault would close a credit loop with them.
//!
//! No quick method finds the fewest that must give way. So several are tried, until one moves few enough.

use super::change::{Change, Entry};
use super::repair::Repair;
use crate::graph::Destination;
use crate::planner::{Planner, Scope, length};
use crate::verify::{ChannelLoad, SpanningTree, Verification};
use crate::{Lft, engines};

/// The routes that may move for each that has to.
pub(super) const TOLERANCE: f64 = 1.25;
/// The most hosts times channels of a fabric on which several repairs are tried.
const SMALL_FABRIC: usize = 500_000;
/// The most hosts times channels of a mesh that is routed from scratch if a repair would overload a link.
const QUICK_TO_ROUTE: usize = 50_000_000;
/// A repair overloads a link if it puts so many times more routes on it than the busiest link had before.
const OVERLOAD_FACTOR: u64 = 3;

impl Change<'_> {
    /// A repair that may move working routes. `live` has the `severed` entries blanked.
    ///
    /// On a large fabric it takes the first repair that works. On a small one it tries several, puts back what it can
    /// of each, and keeps the one that moves the fewest routes.
    pub fn make_room(&self, live: &[Lft], severed: &[Entry]) -> Option<Repair> {
        let graph = self.graph;
        if !self.can_afford_tries() {
            let (planner, tree) = self.reconnect_round_a_tree(live).next()?;
            // A cut near the root of the channel order can leave one link to carry most of the traffic, and no safe
            // steps lead away from that. Routing from scratch is then better, if it takes only seconds.
            let busiest = |load: &ChannelLoad| u64::from(load.routes.iter().copied().max().unwrap_or(0));
            let is_overloaded = busiest(&planner.channel_load) > OVERLOAD_FACTOR * busiest(&self.previous.channel_load);
            if is_overloaded && graph.work_of_a_pass() <= QUICK_TO_ROUTE && !engines::is_tree(graph) {
                return None;
            }
            return self.finish(planner, &tree, None);
        }
        let hosts = graph.hosts_by_name(self.topology);
        let verification = Verification::of(graph, live);
        let turns = if verification.report.credit_loop.is_none() {
            verification.channel_load.turns
        } else {
            self.carry_channel_load().turns
        };
        let must_move = self.routes_through(live, severed);
        let candidates = std::iter::once(live.to_vec()).chain(engines::ways_to_make_room(graph, &hosts, live, &turns));
        let reconnected = candidates.filter_map(|tables| {
            Some(self.reconnect_by_recount(Verification::of(graph, &tables), tables, Scope::AllRoutes).ok()?.tables)
        });
        // The routes come first in these tries, and the spanning tree then has to be fitted in.
        let routes_first = reconnected.filter_map(|tables| {
            let tables = self.give_back(tables, live, &SpanningTree::default())?.tables;
            self.reconnect_round_a_tree(&tables).next().map(|(planner, tree)| (planner.tables, tree))
        });
        let tree_first = self.reconnect_round_a_tree(live).map(|(planner, tree)| (planner.tables, tree));
        let mut best: Option<(usize, Planner, SpanningTree)> = None;
        for (tables, tree) in tree_first.chain(routes_first) {
            let Some(planner) = self.give_back(tables, live, &tree) else { continue };
            let moved = self.routes_through(&planner.tables, &self.differences(&planner.tables));
            if best.as_ref().is_none_or(|(fewest, ..)| moved < *fewest) {
                best = Some((moved, planner, tree));
            }
            if moved as f64 <= must_move as f64 * TOLERANCE {
                break;
            }
        }
        let (_, planner, tree) = best?;
        self.finish(planner, &tree, None)
    }

    /// Whether the fabric is small enough to try several repairs, and to keep the one that moves least.
    pub fn can_afford_tries(&self) -> bool {
        self.graph.work_of_a_pass() <= SMALL_FABRIC
    }

    /// How many routes from a switch with hosts to a host meet one of the sorted `entries`.
    fn routes_through(&self, tables: &[Lft], entries: &[Entry]) -> usize {
        let graph = self.graph;
        let mut seen = vec![false; self.graph.len()];
        let to_one_host = |entries: &[Entry]| {
            let destination = graph.destination(entries[0].lid).filter(|destination| destination.is_host)?;
            let sources = graph.upstream(tables, destination, &Entry::switches(entries), &mut seen);
            Some(sources.into_iter().filter(|&at| graph.is_leaf(at)).count())
        };
        entries.chunk_by(Entry::same_lid).filter_map(to_one_host).sum()
    }

    /// Puts back each entry that still worked in `live`, if that closes no cycle with the other routes and the `tree`.
    /// An entry that goes back may free a turn for another, so this repeats until none does.
    fn give_back(&self, mut tables: Vec<Lft>, live: &[Lft], tree: &SpanningTree) -> Option<Planner<'_>> {
        let graph = self.graph;
        let worked = |&(destination, at): &(Destination, u32)| {
            let old = destination.entry(live, at);
            let is_untrusted = graph.peer(at, old).is_some_and(|peer| graph.avoids(peer, destination));
            self.is_known(destination)
                && graph.connects(at, destination)
                && graph.serves(live, at, destination)
                && !is_untrusted
        };
        let moved = self.differences(&tables).into_iter().filter_map(|e| Some((graph.destination(e.lid)?, e.switch)));
        let mut moved: Vec<(Destination, u32)> = moved.filter(worked).collect();
        moved.sort_by_cached_key(|&(destination, at)| (destination.lid, length(graph, live, at, destination)));
        loop {
            let before = moved.len();
            let mut channel_load = Verification::of(graph, &tables).if_sound()?;
            channel_load.turns = channel_load.turns.with(graph, &tree.turns(graph))?;
            let mut planner = Planner::new(graph, tables, channel_load);
            moved.retain(|&(destination, at)| !try_entry(&mut planner, destination, at, destination.entry(live, at)));
            if moved.len() == before {
                return Some(planner);
            }
            tables = planner.tables;
        }
    }
}

/// Changes one entry, unless its routes would then fail or close a cycle.
fn try_entry(planner: &mut Planner, destination: Destination, switch: u32, port: u8) -> bool {
    let graph = planner.graph;
    let old = destination.entry(&planner.tables, switch);
    let sources = graph.upstream(&planner.tables, destination, &[switch], &mut planner.seen);
    planner.tables[switch as usize].set(destination.index(), port);
    let is_sound = graph.serves(&planner.tables, switch, destination) && planner.admit_tables(destination, &sources);
    if !is_sound {
        planner.tables[switch as usize].set(destination.index(), old);
    }
    is_sound
}
