//! One step from live tables towards others, which is free of credit loops in whatever order its writes land.
//!
//! While a step is written, each switch has either its old or its new entry for a LID. An entry joins the step only if
//! the turns of all those mixtures close no cycle. One that has to wait gets its chance in a later step, when the
//! routes that barred it have moved.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::bits::{mask, ones};
use crate::graph::{Channel, Destination, Graph, first_visit};
use crate::lft::{BLOCK, block_of};
use crate::paths::Fate;
use crate::routing::{Goal, Improvement};
use crate::verify::{Turn, Turns, Verification};
use crate::{Lft, Routing};

/// A small step ends with the block in which it has moved this share of the LIDs, or written so many blocks.
const SHARE_OF_LIDS: usize = 8;
const MOST_WRITES: usize = 16_384;
/// The channels that a step may look at while it searches for cycles.
const SEARCH_BUDGET: usize = 2_000_000;

/// How much one step may move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Size {
    /// For a step that is written to the switches.
    Small,
    /// For a trial that only finds out where the steps would end.
    Unlimited,
}

/// The routing one step nearer to `goal`, or `None` if no entry can move safely.
pub(super) fn step_towards(from: &Routing, goal: &Arc<Goal>, size: Size, cancel: &AtomicBool) -> Option<Routing> {
    let graph = &*from.graph;
    let mut tree = from.tree.clone();
    let mut tables = advance(graph, &from.tables, from.channel_load.turns.clone(), &goal.tables, size, cancel);
    if tables.is_none() {
        // The spanning tree may be what bars the way, and that of the goal does not.
        tree = Some(goal.tree.clone()?);
        let turns =
            Verification::of(graph, &from.tables).if_sound()?.turns.with(graph, &tree.as_ref()?.turns(graph))?;
        tables = advance(graph, &from.tables, turns, &goal.tables, size, cancel);
    }
    let tables = tables?;
    let mut improvement = Improvement::InProgress(goal.clone());
    let mut origin = from.origin.clone();
    if (0..graph.by_lid.len() / BLOCK).all(|block| differing(graph, &tables, &goal.tables, block).0 == 0) {
        improvement = goal.then.clone();
        origin = goal.origin.clone();
        tree = goal.tree.clone().or(tree);
    }
    let mut channel_load = Verification::of(graph, &tables).if_sound()?;
    if let Some(tree) = &tree {
        channel_load.turns = channel_load.turns.with(graph, &tree.turns(graph))?;
    }
    // What is remembered of lost cables belongs to the old tables.
    Some(Routing {
        tables,
        origin,
        channel_load: Arc::new(channel_load),
        tree,
        improvement,
        memory: Arc::default(),
        ..from.clone()
    })
}

/// A bit for each LID in use of one block on which the tables differ, and the number of switches where they do.
fn differing(graph: &Graph, tables: &[Lft], goal: &[Lft], block: usize) -> (u64, usize) {
    let in_use = mask(|entry| graph.destination(block * BLOCK + entry).is_some());
    let mut lids = 0;
    let mut switches = 0;
    for (table, wanted) in tables.iter().zip(goal) {
        let held = block_of(table, block);
        let wanted = block_of(wanted, block);
        if held != wanted {
            let here = mask(|entry| held[entry] != wanted[entry]) & in_use;
            lids |= here;
            switches += usize::from(here != 0);
        }
    }
    (lids, switches)
}

/// Moves entries of `live` to those of `goal`, block by block, while their turns can be added to `turns`. `None` if
/// none moved.
fn advance(
    graph: &Graph,
    live: &[Lft],
    mut turns: Turns,
    goal: &[Lft],
    size: Size,
    cancel: &AtomicBool,
) -> Option<Vec<Lft>> {
    turns.set_search_budget(SEARCH_BUDGET);
    let mut tables = live.to_vec();
    let mut mixture = Mixture::new(graph);
    let most_lids = graph.destinations().count().div_ceil(SHARE_OF_LIDS);
    let mut moved = 0;
    let mut writes = 0;
    for block in 0..graph.by_lid.len() / BLOCK {
        if cancel.load(Ordering::Relaxed) {
            return None;
        }
        let (lids, switches) = differing(graph, live, goal, block);
        let moved_before = moved;
        for destination in ones(lids).filter_map(|entry| graph.destination(block * BLOCK + entry)) {
            let changed =
                mixture.move_towards(destination, destination.entries(live), &destination.entries(goal), &mut turns);
            for &at in &changed {
                tables[at as usize].set(destination.index(), mixture.new[at as usize]);
            }
            moved += usize::from(!changed.is_empty());
        }
        if moved > moved_before {
            writes += switches;
        }
        if size == Size::Small && (moved >= most_lids || writes >= MOST_WRITES) {
            break;
        }
    }
    (moved > 0).then_some(tables)
}

/// The entries of one destination before and after a step, and where host traffic can be while it is written.
struct Mixture<'a> {
    graph: &'a Graph,
    old: Vec<u8>,
    new: Vec<u8>,
    /// For each switch, whether host traffic can pass it.
    carries: Vec<bool>,
    /// For each switch, the channels by which host traffic can arrive.
    feeders: Vec<Vec<Channel>>,
}

impl<'a> Mixture<'a> {
    fn new(graph: &'a Graph) -> Mixture<'a> {
        let feeders = vec![Vec::new(); graph.len()];
        Mixture { graph, old: Vec::new(), new: Vec::new(), carries: vec![false; graph.len()], feeders }
    }

    /// Gives the switches whose entries can take their `wanted` values in this step.
    fn move_towards(&mut self, destination: Destination, old: Vec<u8>, wanted: &[u8], turns: &mut Turns) -> Vec<u32> {
        let graph = self.graph;
        self.new.clone_from(&old);
        self.old = old;
        self.mark_present_traffic(destination);
        // The switches nearest to the destination go first, so that each finds its new path complete.
        let mut movers: Vec<u32> =
            graph.switches().filter(|&at| self.old[at as usize] != wanted[at as usize]).collect();
        movers.sort_by_cached_key(|&at| {
            let mut hops = 0;
            graph.walk_by(|at| wanted[at as usize], at, destination, |_| hops += 1);
            hops
        });
        let mut changed = Vec::new();
        for at in movers {
            self.new[at as usize] = wanted[at as usize];
            let arrives = graph.walk_by(|at| self.new[at as usize], at, destination, |_| ()) == Fate::Delivered;
            if !graph.connects(at, destination) || (arrives && self.admit_new_entry(destination, at, turns)) {
                changed.push(at);
            } else {
                self.new[at as usize] = self.old[at as usize];
            }
        }
        changed
    }

    fn mark_present_traffic(&mut self, destination: Destination) {
        let graph = self.graph;
        self.carries.fill(false);
        for feeders in &mut self.feeders {
            feeders.clear();
        }
        for &leaf in &graph.leaves {
            let mut at = leaf;
            while destination.is_host && graph.connects(at, destination) && first_visit(&mut self.carries[at as usize])
            {
                let Some(channel) = graph.departure(at, self.old[at as usize]) else { break };
                at = graph.receiver(channel);
                self.feeders[at as usize].push(channel);
            }
        }
    }

    /// Admits the turns that traffic can take because of the new entry of `switch`, unless they close a cycle.
    fn admit_new_entry(&mut self, destination: Destination, switch: u32, turns: &mut Turns) -> bool {
        if !self.carries[switch as usize] {
            return true;
        }
        let graph = self.graph;
        let port = self.new[switch as usize];
        let mut taken: Vec<Turn> = self.feeders[switch as usize].iter().map(|&feeder| (feeder, port)).collect();
        let mut crossed: Vec<Channel> = graph.departure(switch, port).into_iter().collect();
        let mut newly_carrying = Vec::new();
        // From here on traffic may follow the old or the new entry of each switch, so both are explored.
        let mut next = 0;
        while let Some(&channel) = crossed.get(next) {
            next += 1;
            let at = graph.receiver(channel);
            if at == destination.home {
                continue;
            }
            let ports = [self.old[at as usize], self.new[at as usize]];
            let ports = if ports[0] == ports[1] { &ports[..1] } else { &ports[..] };
            taken.extend(ports.iter().map(|&port| (channel, port)));
            if first_visit(&mut self.carries[at as usize]) {
                newly_carrying.push(at);
                crossed.extend(ports.iter().filter_map(|&port| graph.departure(at, port)));
            }
        }
        if !turns.admit_all(graph, &taken) {
            for at in newly_carrying {
                self.carries[at as usize] = false;
            }
            return false;
        }
        for channel in crossed {
            self.feeders[graph.receiver(channel) as usize].push(channel);
        }
        true
    }
}
