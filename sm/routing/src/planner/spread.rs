//! Spreads displaced routes over the spare links, so that they do not meet in the same phase of an all-to-all.
//!
//! In such a phase, which is called a shift, each host sends to the one a fixed number of places on. A link's total
//! load does not tell who meets: two routes that share a link hinder each other only if one shift uses both. So this
//! counts the flows on every channel in every shift, and moves each displaced route to the way, among those that are
//! equally short, on which it meets the fewest flows.

use super::{Planner, step};
use crate::Lft;
use crate::graph::{Channel, Destination, Graph};
use crate::paths::Fate;

/// A second round lets the first routes react to the later ones, and a fourth gains next to nothing.
const ROUNDS: usize = 3;
/// Joining a channel with one more flow on it costs `1 << STEEPNESS` times as much.
const STEEPNESS: u32 = 3;
/// Beyond so many flows the cost rises no further, which keeps it in range.
const MOST_FLOWS: u8 = 13;

/// The number of flows on each channel during each shift.
struct ShiftLoad {
    hosts: usize,
    /// For each switch, the places of its hosts in the order of names.
    senders: Vec<Vec<usize>>,
    /// For each channel, where its shifts start in `flows`.
    first: Vec<usize>,
    flows: Vec<u8>,
}

impl ShiftLoad {
    fn count(graph: &Graph, tables: &[Lft], hosts: &[Destination]) -> ShiftLoad {
        let mut first = vec![0; graph.channel_limit()];
        for (row, channel) in graph.switches().flat_map(|at| graph.arrivals(at)).enumerate() {
            first[channel] = row * hosts.len();
        }
        let mut senders = vec![Vec::new(); graph.len()];
        for (place, host) in hosts.iter().enumerate() {
            senders[host.home as usize].push(place);
        }
        let mut counts =
            ShiftLoad { hosts: hosts.len(), senders, first, flows: vec![0; graph.channel_count() * hosts.len()] };
        let mut shifts = Vec::new();
        for (place, &host) in hosts.iter().enumerate() {
            for &leaf in &graph.leaves {
                counts.between(&[leaf], place, &mut shifts);
                graph.walk(tables, leaf, host, |channel| counts.change(channel, &shifts, u8::saturating_add));
            }
        }
        counts
    }

    /// Fills `shifts` with those in which a host of one of the `sources` sends to the host at `place`.
    fn between(&self, sources: &[u32], place: usize, shifts: &mut Vec<usize>) {
        shifts.clear();
        for &source in sources {
            let senders = self.senders[source as usize].iter();
            shifts.extend(
                senders.map(|&sender| if sender <= place { place - sender } else { place + self.hosts - sender }),
            );
        }
    }

    fn change(&mut self, channel: Channel, shifts: &[usize], by: impl Fn(u8, u8) -> u8) {
        let flows = &mut self.flows[self.first[channel]..][..self.hosts];
        for &shift in shifts {
            flows[shift] = by(flows[shift], 1);
        }
    }

    /// The most flows that a channel has in any of these shifts.
    fn most(&self, channel: Channel, shifts: &[usize]) -> u8 {
        shifts.iter().map(|&shift| self.flows[self.first[channel] + shift]).max().unwrap_or(0)
    }

    /// What one more flow on `path` costs in these shifts.
    fn cost(&self, graph: &Graph, path: &[Channel], shifts: &[usize]) -> u64 {
        let mut cost = 0u64;
        for &channel in path {
            let flows = &self.flows[self.first[channel]..][..self.hosts];
            let crowd: u64 =
                shifts.iter().map(|&shift| 1 << (STEEPNESS * u32::from(flows[shift].min(MOST_FLOWS)))).sum();
            cost = cost.saturating_add(crowd.saturating_mul(graph.slowness[channel].into()));
        }
        cost
    }
}

impl Planner<'_> {
    /// Changes only `displaced` entries, each given as a switch and a LID. `hosts` are in the order of their names.
    /// A route stays if none of its channels ever has more than the `tolerated` flows.
    ///
    /// It takes a byte for each channel and host, and time in proportion to the square of the hosts.
    pub fn spread(&mut self, hosts: &[Destination], displaced: &[(u32, usize)], tolerated: u8) {
        let mut place_of = vec![None; self.graph.by_lid.len()];
        for (place, host) in hosts.iter().enumerate() {
            place_of[host.index()] = Some(place);
        }
        let mut counts = ShiftLoad::count(self.graph, &self.tables, hosts);
        for _ in 0..ROUNDS {
            let mut any_moved = false;
            for &(switch, lid) in displaced {
                if let Some(&Some(place)) = place_of.get(lid) {
                    any_moved |= self.move_to_least_crowded(&mut counts, switch, hosts[place], place, tolerated);
                }
            }
            if !any_moved {
                break;
            }
        }
    }

    /// Moves the route from `switch` to the host at `place` to its least crowded path. Gives whether the entry changed.
    fn move_to_least_crowded(
        &mut self,
        counts: &mut ShiftLoad,
        switch: u32,
        destination: Destination,
        place: usize,
        tolerated: u8,
    ) -> bool {
        let graph = self.graph;
        let sources = graph.upstream(&self.tables, destination, &[switch], &mut self.seen);
        let mut shifts = Vec::new();
        counts.between(&sources, place, &mut shifts);
        let mut present = Vec::new();
        graph.walk(&self.tables, switch, destination, |channel| present.push(channel));
        if present.iter().all(|&channel| counts.most(channel, &shifts) <= tolerated) {
            return false;
        }
        for &channel in &present {
            counts.change(channel, &shifts, u8::saturating_sub);
        }
        let better = self.least_crowded(counts, destination, &present, &shifts);
        let mut moved = false;
        if let Some(path) = better {
            let port = graph.sender(path[0]).1.0;
            moved = self.admit(
                destination,
                &sources,
                |tables, _, at| if at == switch { port } else { destination.entry(tables, at) },
            );
            if moved {
                self.subtract_flows(destination, &sources);
                self.tables[switch as usize].set(destination.index(), port);
                self.add_flows(destination, &sources);
                present = path;
            }
        }
        for &channel in &present {
            counts.change(channel, &shifts, u8::saturating_add);
        }
        moved
    }

    /// The cheapest path that starts where `present` does and is as long and as fast, if it is cheaper.
    fn least_crowded(
        &self,
        counts: &ShiftLoad,
        destination: Destination,
        present: &[Channel],
        shifts: &[usize],
    ) -> Option<Vec<Channel>> {
        let graph = self.graph;
        let (switch, _) = graph.sender(present[0]);
        let length = |path: &[Channel]| path.iter().map(|&channel| step(graph, channel, destination)).sum::<u64>();
        let slowness = |path: &[Channel]| path.iter().map(|&channel| graph.slowness[channel]).max();
        let present_cost = counts.cost(graph, present, shifts);
        let mut best: Option<((u64, u32), Vec<Channel>)> = None;
        let mut path = Vec::new();
        for cable in graph.cables(switch) {
            // The LIDs of one port should keep to different cables.
            if graph.lids_of(destination).any(|lid| lid.entry(&self.tables, switch) == cable.port) {
                continue;
            }
            path.clear();
            path.push(graph.arrival(cable.peer, cable.peer_port));
            let fate = graph.walk(&self.tables, cable.peer, destination, |channel| path.push(channel));
            if fate != Fate::Delivered || length(&path) != length(present) || slowness(&path) > slowness(present) {
                continue;
            }
            let rating = (counts.cost(graph, &path, shifts), self.channel_load.routes[path[0]]);
            if rating.0 < present_cost && best.as_ref().is_none_or(|(least, _)| rating < *least) {
                best = Some((rating, path.clone()));
            }
        }
        best.map(|(_, path)| path)
    }
}
