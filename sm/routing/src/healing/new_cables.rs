//! Gives new and returned cables their share of the traffic.

use std::cmp::Reverse;
use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::room::TOLERANCE;
use crate::graph::{Channel, Destination, Graph};
use crate::planner::{Planner, Search, keep_entries_bias, length, separate_lids_bias, step};
use crate::verify::ChannelLoad;
use crate::{Engine, Lft};

/// How a path by a gained channel must compare with the present one to be considered.
#[derive(Clone, Copy)]
enum Compare {
    Shorter,
    NoLonger,
}

impl Compare {
    fn holds(self, new_length: u64, present: u64) -> bool {
        match self {
            Compare::Shorter => new_length < present,
            Compare::NoLonger => new_length <= present,
        }
    }
}

/// Whether [`Sharer::unload`] changes the tables.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Estimate,
    Apply,
}

/// What the flows to one destination cost, summed over all of them.
#[derive(Default)]
struct Cost {
    length: u64,
    /// The traffic to other destinations that they meet.
    traffic: u64,
}

/// The `ideal` tables, unless going there would move many more routes than the `gained` channels carry.
pub(super) fn ideal_if_few_routes_move(
    graph: &Graph,
    present: &[Lft],
    ideal: Vec<Lft>,
    channel_load: &ChannelLoad,
    gained: &[Channel],
    engine: Engine,
) -> Option<Vec<Lft>> {
    let hosts: Vec<usize> = graph.host_destinations().map(Destination::index).collect();
    let moving = |&leaf: &u32| {
        let present = &present[leaf as usize];
        let ideal = &ideal[leaf as usize];
        hosts.iter().filter(|&&lid| present[lid] != ideal[lid]).count() * graph.host_counts[leaf as usize] as usize
    };
    let share: usize = gained.iter().map(|&channel| channel_load.routes[channel] as usize).sum();
    if engine != Engine::File && graph.leaves.iter().map(moving).sum::<usize>() as f64 > share as f64 * TOLERANCE {
        return None;
    }
    let unused: Vec<usize> = (0..present.first()?.len()).filter(|&lid| graph.destination(lid).is_none()).collect();
    let with_unused_entries = |(ideal, present): (Lft, &Lft)| {
        let mut table = ideal.resized(present.len());
        for &lid in &unused {
            table.set(lid, present[lid]);
        }
        if table == *present { present.clone() } else { table }
    };
    Some(ideal.into_iter().zip(present).map(with_unused_entries).collect())
}

/// Moves onto the `gained` channels each route to `destinations` that they shorten. Then it moves the equally long
/// routes that would meet less traffic there, those that gain most first.
pub(super) fn share_out(planner: &mut Planner, gained: &[Channel], destinations: Vec<Destination>) {
    let mut sharer = Sharer::new(planner, gained);
    let mut moves = Vec::new();
    for destination in destinations {
        sharer.shorten(destination);
        if destination.is_host {
            moves.extend(sharer.unload(destination, Mode::Estimate).map(|gain| (gain, destination)));
        }
    }
    moves.sort_unstable_by_key(|&(gain, destination)| (Reverse(gain), destination.lid));
    for (_, destination) in moves {
        sharer.unload(destination, Mode::Apply);
    }
}

/// Moves onto the `gained` channels the routes to `destinations` that they shorten.
pub(super) fn shorten(planner: &mut Planner, gained: &[Channel], destinations: Vec<Destination>) {
    let mut sharer = Sharer::new(planner, gained);
    for destination in destinations {
        sharer.shorten(destination);
    }
}

/// Moves routes onto the gained channels, one destination at a time.
struct Sharer<'a, 'b> {
    planner: &'a mut Planner<'b>,
    gained: &'a [Channel],
    is_gained: Vec<bool>,
}

impl<'a, 'b> Sharer<'a, 'b> {
    fn new(planner: &'a mut Planner<'b>, gained: &'a [Channel]) -> Sharer<'a, 'b> {
        Sharer { is_gained: planner.graph.flags(gained), planner, gained }
    }

    /// The switches with a gained channel for which `compare` holds, each with its length by that channel.
    fn entrances(&self, destination: Destination, compare: Compare) -> impl Iterator<Item = (u32, u64)> {
        let Planner { graph, tables, forbidden, .. } = &*self.planner;
        self.gained.iter().filter_map(move |&channel| {
            let from = graph.sender(channel).0;
            let to = graph.receiver(channel);
            let new_length = step(graph, channel, destination) + length(graph, tables, to, destination);
            let is_barred = || {
                destination.is_host
                    && to != destination.home
                    && forbidden.contains(channel, destination.entry(tables, to))
            };
            let is_entrance = graph.connects(from, destination)
                && compare.holds(new_length, length(graph, tables, from, destination));
            (is_entrance && !is_barred()).then_some((from, new_length))
        })
    }

    /// Whether the path that the last search found from a switch crosses a gained channel.
    fn found_path_is_gained(&self, destination: Destination, from: u32) -> bool {
        let graph = self.planner.graph;
        let mut at = from;
        while at != destination.home
            && let Some(channel) = graph.departure(at, self.planner.search.port(at))
        {
            if self.is_gained[channel] {
                return true;
            }
            at = graph.receiver(channel);
        }
        false
    }

    /// The switches that may change their entry: those whose path by way of a gained channel passes `compare`, and
    /// those whose routes lead through them.
    fn within_reach(&mut self, destination: Destination, compare: Compare) -> Vec<u32> {
        let mut queue: VecDeque<(u32, u64)> = self.entrances(destination, compare).collect();
        let Planner { graph, tables, seen, .. } = &mut *self.planner;
        let mut least = FxHashMap::default();
        while let Some((via, new_length)) = queue.pop_front() {
            if least.get(&via).is_none_or(|&known| new_length < known) {
                least.insert(via, new_length);
                for channel in graph.arrivals(via) {
                    let at = graph.sender(channel).0;
                    let offer = new_length + step(graph, channel, destination);
                    let is_best = least.get(&at).is_none_or(|&known| offer < known);
                    if is_best && compare.holds(offer, length(graph, tables, at, destination)) {
                        queue.push_back((at, offer));
                    }
                }
            }
        }
        let mut reached: Vec<u32> = least.into_keys().collect();
        reached.sort_unstable();
        graph.upstream(tables, destination, &reached, seen)
    }

    fn shorten(&mut self, destination: Destination) {
        let graph = self.planner.graph;
        let free = self.within_reach(destination, Compare::Shorter);
        if free.is_empty() {
            return;
        }
        self.planner.subtract_flows(destination, &free);
        if self.planner.solve(destination, &free, keep_entries_bias(destination)).is_ok() {
            let shorter =
                |&at: &u32| self.planner.search.length(at) < length(graph, &self.planner.tables, at, destination);
            let movers: Vec<u32> =
                free.iter().copied().filter(shorter).filter(|&at| self.found_path_is_gained(destination, at)).collect();
            let changing = self.planner.found_paths(destination, movers);
            self.apply(destination, &free, &changing);
        }
        self.planner.add_flows(destination, &free);
    }

    /// How much less traffic the destination's flows would meet if those that prefer a gained channel took it. `None`
    /// if they would gain nothing, or get longer.
    fn unload(&mut self, destination: Destination, mode: Mode) -> Option<u64> {
        let graph = self.planner.graph;
        let free = self.within_reach(destination, Compare::NoLonger);
        let leaves: Vec<u32> =
            free.iter().copied().filter(|&at| graph.is_leaf(at) && graph.connects(at, destination)).collect();
        if leaves.is_empty() {
            return None;
        }
        self.planner.subtract_flows(destination, &graph.leaves);
        self.planner.explore(destination, &free, separate_lids_bias(destination));
        let movers: Vec<u32> =
            leaves.iter().copied().filter(|&leaf| self.found_path_is_gained(destination, leaf)).collect();
        let changing = self.planner.found_paths(destination, movers);
        let before = self.cost(destination, &leaves, &[]);
        let after = self.cost(destination, &leaves, &changing);
        let is_better = after.traffic < before.traffic && after.length <= before.length;
        if is_better && mode == Mode::Apply {
            self.apply(destination, &leaves, &changing);
        }
        self.planner.add_flows(destination, &graph.leaves);
        is_better.then(|| before.traffic - after.traffic)
    }

    /// What the flows from `leaves` would cost if the last search were committed for the switches in `changing`.
    fn cost(&mut self, destination: Destination, leaves: &[u32], changing: &[u32]) -> Cost {
        let Planner { graph, tables, channel_load, search, flows, .. } = &mut *self.planner;
        let entry = overlay(graph, destination, changing);
        let mut cost = Cost::default();
        flows.follow(
            graph,
            destination,
            leaves.iter().copied(),
            |at| entry(tables, search, at),
            |hop| {
                let flows = u64::from(hop.flows);
                let slowness = u64::from(graph.slowness[hop.channel]);
                cost.length += flows * step(graph, hop.channel, destination);
                cost.traffic += flows * slowness * u64::from(channel_load.routes[hop.channel]);
            },
        );
        cost
    }

    /// Commits `changing` unless the routes of `sources` would then make a credit loop.
    fn apply(&mut self, destination: Destination, sources: &[u32], changing: &[u32]) {
        if self.planner.admit(destination, sources, overlay(self.planner.graph, destination, changing)) {
            self.planner.commit(destination, changing);
        }
    }
}

/// Each switch's entry, if the choices of the last search were committed for `changing`.
fn overlay(graph: &Graph, destination: Destination, changing: &[u32]) -> impl Fn(&[Lft], &Search, u32) -> u8 + use<> {
    let mut changes = vec![false; graph.len()];
    for &at in changing {
        changes[at as usize] = true;
    }
    move |tables, search, at| if changes[at as usize] { search.port(at) } else { destination.entry(tables, at) }
}
