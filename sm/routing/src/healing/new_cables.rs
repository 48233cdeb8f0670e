//! Gives new and returned cables their share of the traffic.

use std::cmp::Reverse;
use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::room::TOLERANCE;
use crate::graph::{Channel, Destination, Graph};
use crate::planner::{Planner, Search, conservative, diverse, length, step};
use crate::verify::ChannelLoad;
use crate::{Engine, Lft};

/// Compares the length of a path by a gained channel with that of the present one.
type Compare = fn(u64, u64) -> bool;
const SHORTER: Compare = |by_it, now| by_it < now;
const NO_LONGER: Compare = |by_it, now| by_it <= now;

/// The `ideal` tables, unless going there would move many more routes than the `gained` channels carry.
pub(super) fn snap(
    graph: &Graph,
    present: &[Lft],
    ideal: Vec<Lft>,
    channel_load: &ChannelLoad,
    gained: &[Channel],
    engine: Engine,
) -> Option<Vec<Lft>> {
    let hosts: Vec<usize> = graph.host_targets().map(Destination::index).collect();
    let moving = |&leaf: &u32| {
        let present = &present[leaf as usize];
        let ideal = &ideal[leaf as usize];
        hosts.iter().filter(|&&lid| present[lid] != ideal[lid]).count() * graph.senders[leaf as usize] as usize
    };
    let share: usize = gained.iter().map(|&channel| channel_load.routes[channel] as usize).sum();
    if engine != Engine::File && graph.leaves.iter().map(moving).sum::<usize>() as f64 > share as f64 * TOLERANCE {
        return None;
    }
    let unused: Vec<usize> = (0..present.first()?.len()).filter(|&lid| graph.target(lid).is_none()).collect();
    let with_unused_entries = |(ideal, present): (Lft, &Lft)| {
        let mut table = ideal.resized(present.len());
        for &lid in &unused {
            table.set(lid, present[lid]);
        }
        if table == *present { present.clone() } else { table }
    };
    Some(ideal.into_iter().zip(present).map(with_unused_entries).collect())
}

/// Moves onto the `gained` channels each route to `targets` that they shorten, and then those that gain most from the
/// room.
pub(super) fn share_out(planner: &mut Planner, gained: &[Channel], targets: Vec<Destination>) {
    let mut sharer = Sharer::new(planner, gained);
    let mut moves = Vec::new();
    for target in targets {
        sharer.shorten(target);
        if target.is_host {
            moves.extend(sharer.unload(target, false).map(|gain| (gain, target)));
        }
    }
    moves.sort_unstable_by_key(|&(gain, target)| (Reverse(gain), target.lid));
    moves.into_iter().for_each(|(_, target)| _ = sharer.unload(target, true));
}

/// Moves onto the `gained` channels the routes to `targets` that they shorten.
pub(super) fn shorten(planner: &mut Planner, gained: &[Channel], targets: Vec<Destination>) {
    let mut sharer = Sharer::new(planner, gained);
    targets.into_iter().for_each(|target| sharer.shorten(target));
}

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
    fn entrances(&self, target: Destination, compare: Compare) -> impl Iterator<Item = (u32, u64)> {
        let Planner { graph, tables, forbidden, .. } = &*self.planner;
        self.gained.iter().filter_map(move |&channel| {
            let from = graph.sender(channel).0;
            let to = graph.receiver(channel);
            let by_it = step(graph, channel, target) + length(graph, tables, to, target);
            let is_barred =
                || target.is_host && to != target.home && forbidden.contains(channel, target.entry(tables, to));
            let is_entrance = graph.connects(from, target) && compare(by_it, length(graph, tables, from, target));
            (is_entrance && !is_barred()).then_some((from, by_it))
        })
    }

    fn found_path_is_new(&self, target: Destination, from: u32) -> bool {
        let graph = self.planner.graph;
        let search = &self.planner.search;
        let onward = |at: u32| graph.departure(at, search.port(at)).filter(|_| at != target.home);
        std::iter::successors(onward(from), |&channel| onward(graph.receiver(channel))).any(|c| self.is_gained[c])
    }

    /// The switches for which `compare` holds, of their lengths by way of a gained channel and at present, and those
    /// whose routes pass them.
    fn within_reach(&mut self, target: Destination, compare: Compare) -> Vec<u32> {
        let mut queue: VecDeque<(u32, u64)> = self.entrances(target, compare).collect();
        let Planner { graph, tables, seen, .. } = &mut *self.planner;
        let mut least = FxHashMap::default();
        while let Some((via, by_it)) = queue.pop_front() {
            if least.get(&via).is_none_or(|&known| by_it < known) {
                least.insert(via, by_it);
                let offers =
                    graph.arrivals(via).map(|channel| (graph.sender(channel).0, by_it + step(graph, channel, target)));
                let is_news = |&(at, offer): &(u32, u64)| least.get(&at).is_none_or(|&known| offer < known);
                queue.extend(
                    offers.filter(is_news).filter(|&(at, offer)| compare(offer, length(graph, tables, at, target))),
                );
            }
        }
        let mut reached: Vec<u32> = least.into_keys().collect();
        reached.sort_unstable();
        graph.upstream(tables, target, &reached, seen)
    }

    fn shorten(&mut self, target: Destination) {
        let graph = self.planner.graph;
        let free = self.within_reach(target, SHORTER);
        if free.is_empty() {
            return;
        }
        self.planner.subtract_flows(target, &free);
        if self.planner.solve(target, &free, conservative(target)).is_ok() {
            let shorter = |&at: &u32| self.planner.search.length(at) < length(graph, &self.planner.tables, at, target);
            let movers: Vec<u32> =
                free.iter().copied().filter(shorter).filter(|&at| self.found_path_is_new(target, at)).collect();
            let changing = self.planner.found_paths(target, movers);
            self.apply(target, &free, &changing);
        }
        self.planner.add_flows(target, &free);
    }

    /// By how much the destination's flows would meet less traffic if those that prefer a gained channel took it.
    fn unload(&mut self, target: Destination, apply: bool) -> Option<u64> {
        let graph = self.planner.graph;
        let free = self.within_reach(target, NO_LONGER);
        let leaves: Vec<u32> =
            free.iter().copied().filter(|&at| graph.is_leaf(at) && graph.connects(at, target)).collect();
        if leaves.is_empty() {
            return None;
        }
        self.planner.subtract_flows(target, &graph.leaves);
        self.planner.explore(target, &free, diverse(target));
        let movers: Vec<u32> = leaves.iter().copied().filter(|&leaf| self.found_path_is_new(target, leaf)).collect();
        let changing = self.planner.found_paths(target, movers);
        let before = self.cost(target, &leaves, &[]);
        let after = self.cost(target, &leaves, &changing);
        let gain = before.1.checked_sub(after.1).filter(|&gain| gain > 0 && after.0 <= before.0);
        if gain.is_some() && apply {
            self.apply(target, &leaves, &changing);
        }
        self.planner.add_flows(target, &graph.leaves);
        gain
    }

    /// The summed length of the flows from `leaves`, and the traffic that they meet, if `changing` were committed.
    fn cost(&mut self, target: Destination, leaves: &[u32], changing: &[u32]) -> (u64, u64) {
        let Planner { graph, tables, channel_load, search, flows, .. } = &mut *self.planner;
        let entry = overlay(graph, target, changing);
        let mut cost = (0, 0);
        flows.follow(
            graph,
            target,
            leaves.iter().copied(),
            |at| entry(tables, search, at),
            |hop| {
                let flows = u64::from(hop.flows);
                let slowness = u64::from(graph.slowness[hop.channel]);
                cost.0 += flows * step(graph, hop.channel, target);
                cost.1 += flows * slowness * u64::from(channel_load.routes[hop.channel]);
            },
        );
        cost
    }

    /// Commits `changing` unless the routes of `sources` would then make a credit loop.
    fn apply(&mut self, target: Destination, sources: &[u32], changing: &[u32]) {
        if self.planner.admit(target, sources, overlay(self.planner.graph, target, changing)) {
            self.planner.commit(target, changing);
        }
    }
}

/// Each switch's entry, if the choices of the last search were committed for `changing`.
fn overlay(graph: &Graph, target: Destination, changing: &[u32]) -> impl Fn(&[Lft], &Search, u32) -> u8 + use<> {
    let mut changes = vec![false; graph.len()];
    changing.iter().for_each(|&at| changes[at as usize] = true);
    move |tables, search, at| if changes[at as usize] { search.port(at) } else { target.entry(tables, at) }
}
