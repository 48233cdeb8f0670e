//! Follows every packet from every switch to every LID, and counts the load and the turns of host traffic.
//!
//! The tables are far larger than any cache, so the LIDs are taken in strips of 256, and one strip of every table does
//! fit. Within this file a `lid` is an offset into the strip.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::TurnSet;
use crate::bits::{all_ones, mask, ones};
use crate::graph::{Destination, Graph};
use crate::lft::NO_ROUTE;
use crate::{Lft, Report};

const WORDS: usize = 4;
/// The LIDs that are followed together. With fewer, more time goes on fetching each switch's cables.
pub(super) const STRIP: usize = WORDS * 64;

/// The port numbers that an entry can hold.
const PORTS: usize = 256;

/// Some LIDs of a strip.
type Lids = [u64; WORDS];
const NONE: Lids = [0; WORDS];
const ALL: Lids = [u64::MAX; WORDS];

fn lids_where(holds: impl Fn(usize) -> bool) -> Lids {
    std::array::from_fn(|word| mask(|bit| holds(word * 64 + bit)))
}

fn has(lids: &Lids, lid: usize) -> bool {
    lids[lid / 64] >> (lid % 64) & 1 == 1
}

fn add(set: &mut [u64], member: usize) {
    set[member / 64] |= 1 << (member % 64);
}

/// The findings for some strips. `load` and `turns` count the routes between hosts that arrive.
pub(super) struct Tally {
    pub report: Report,
    pub load: Vec<u32>,
    pub turns: TurnSet,
    pub faulty: Vec<Destination>,
}

impl Tally {
    pub fn new(graph: &Graph) -> Tally {
        let load = vec![0; graph.channel_limit()];
        Tally { report: Report::default(), load, turns: TurnSet::new(graph), faulty: Vec::new() }
    }

    pub fn merge(mut self, other: Tally) -> Tally {
        self.report.unreachable += other.report.unreachable;
        self.report.loops += other.report.loops;
        for (ours, theirs) in self.load.iter_mut().zip(other.load) {
            *ours += theirs;
        }
        self.turns.merge(&other.turns);
        self.faulty.extend(other.faulty);
        self
    }
}

/// The order in which switches are visited, which matters only for speed. From the top of a tree down, most entries
/// name a switch that is already judged, and the leaves of a pod follow each other.
pub(super) struct VisitOrder {
    /// Each stretch holds switches whose ports lead to the same peers.
    stretches: Vec<Vec<u32>>,
}

impl VisitOrder {
    pub fn new(graph: &Graph) -> VisitOrder {
        let height = graph.distances(graph.leaves.iter().copied());
        let mut switches = Vec::from_iter(graph.switches());
        let wiring = |at: u32| graph.cables(at).iter().map(|cable| (cable.port, cable.peer));
        let key = |&at: &u32| (Reverse(height[at as usize]), graph.peers(at).min(), Vec::from_iter(wiring(at)));
        switches.sort_by_cached_key(key);
        VisitOrder { stretches: switches.chunk_by(|&a, &b| wiring(a).eq(wiring(b))).map(Vec::from).collect() }
    }
}

/// What is known of the packets that start at one switch. A packet that was followed, and is neither delivered nor
/// dropped, loops.
#[derive(Clone, Copy)]
struct Fates {
    followed: Lids,
    dropped: Lids,
}

/// One thread's share of a verification. Call [`StripVerifier::follow`] for each strip, and then
/// [`StripVerifier::finish`].
pub(super) struct StripVerifier<'a> {
    graph: &'a Graph,
    visit_order: &'a VisitOrder,
    /// Until [`StripVerifier::finish`], each channel is counted under its opposite, because those of one sender then
    /// lie together in memory.
    tally: Tally,
    /// For each switch: its entries, and what becomes of its packets.
    ports: Vec<[u8; STRIP]>,
    delivered: Vec<Lids>,
    fates: Vec<Fates>,
    trail: Vec<u32>,
    /// Switches that send each packet of the strip to the same peer, and so need be followed only once.
    twins: Vec<&'a [u32]>,
    /// For each switch: the flows that it has yet to pass on, and the LIDs that have any.
    flows: Vec<[u32; STRIP]>,
    waiting: Vec<Lids>,
    queue: VecDeque<u32>,
}

impl<'a> StripVerifier<'a> {
    pub fn new(graph: &'a Graph, visit_order: &'a VisitOrder) -> StripVerifier<'a> {
        StripVerifier {
            graph,
            visit_order,
            tally: Tally::new(graph),
            ports: vec![[NO_ROUTE; STRIP]; graph.len()],
            delivered: vec![NONE; graph.len()],
            fates: vec![Fates { followed: NONE, dropped: NONE }; graph.len()],
            trail: Vec::new(),
            twins: Vec::new(),
            flows: vec![[0; STRIP]; graph.len()],
            waiting: vec![NONE; graph.len()],
            queue: VecDeque::new(),
        }
    }

    /// Follows the strip that starts at the LID `first`.
    pub fn follow(&mut self, tables: &[Lft], first: usize) {
        let destinations: [Option<Destination>; STRIP] = std::array::from_fn(|lid| self.graph.destination(first + lid));
        if destinations.iter().any(Option::is_some) {
            for (ports, table) in self.ports.iter_mut().zip(tables) {
                *ports = *table.entries_from(first);
            }
            let unused = lids_where(|lid| destinations[lid].is_none());
            self.start_at_homes(&destinations, unused);
            self.find_twins(unused);
            self.follow_packets();
            self.count_failures(&destinations);
            self.follow_flows(&destinations);
        }
    }

    /// Marks each LID as delivered at its own switch, if the entry there is right. Unused LIDs count as delivered
    /// everywhere, so that they are never followed.
    fn start_at_homes(&mut self, destinations: &[Option<Destination>; STRIP], unused: Lids) {
        self.delivered.fill(unused);
        self.fates.fill(Fates { followed: NONE, dropped: NONE });
        for (lid, destination) in destinations.iter().enumerate() {
            if let Some(destination) =
                destination.filter(|destination| self.ports[destination.home as usize][lid] == destination.port)
            {
                add(&mut self.delivered[destination.home as usize], lid);
            }
        }
    }

    fn find_twins(&mut self, unused: Lids) {
        let is_no_home = |at: u32| self.delivered[at as usize] == unused;
        let are_twins =
            |&a: &u32, &b: &u32| is_no_home(a) && is_no_home(b) && self.ports[a as usize] == self.ports[b as usize];
        self.twins = self.visit_order.stretches.iter().flat_map(|stretch| stretch.chunk_by(are_twins)).collect();
    }

    /// Works out each switch's `delivered`. An entry whose peer is known to deliver is settled at once, 64 at a time,
    /// and only the others are followed hop by hop.
    fn follow_packets(&mut self) {
        // For each port of the switch in hand, what its peer is known to deliver.
        let mut beyond = [NONE; PORTS];
        for index in 0..self.twins.len() {
            let &[at, ref others @ ..] = self.twins[index] else { continue };
            let cables = self.graph.cables(at);
            for cable in cables {
                beyond[usize::from(cable.port)] = self.delivered[cable.peer as usize];
            }
            let entries = self.ports[at as usize];
            for (word, ports) in entries.as_chunks::<64>().0.iter().enumerate() {
                let handed_on = (0..64).fold(0, |sum, bit| sum | beyond[usize::from(ports[bit])][word] & 1 << bit);
                self.delivered[at as usize][word] |= handed_on;
                for bit in ones(!self.delivered[at as usize][word]) {
                    self.follow_packet(at, word * 64 + bit);
                }
            }
            for cable in cables {
                beyond[usize::from(cable.port)] = NONE;
            }
            for &twin in others {
                self.delivered[twin as usize] = self.delivered[at as usize];
                self.fates[twin as usize] = self.fates[at as usize];
            }
        }
    }

    /// Goes on until the packet's fate is known, and gives that to each switch on the way.
    fn follow_packet(&mut self, from: u32, lid: usize) {
        let is_open = |this: &Self, at: u32| {
            !has(&this.delivered[at as usize], lid) && !has(&this.fates[at as usize].followed, lid)
        };
        let mut end = Some(from);
        while let Some(at) = end
            && is_open(self, at)
        {
            add(&mut self.fates[at as usize].followed, lid);
            self.trail.push(at);
            end = self.graph.peer(at, self.ports[at as usize][lid]);
        }
        if end.is_some_and(|end| has(&self.delivered[end as usize], lid)) {
            for &at in &self.trail {
                add(&mut self.delivered[at as usize], lid);
            }
        } else if end.is_none_or(|end| has(&self.fates[end as usize].dropped, lid)) {
            for &at in &self.trail {
                add(&mut self.fates[at as usize].dropped, lid);
            }
        }
        self.trail.clear();
    }

    fn count_failures(&mut self, destinations: &[Option<Destination>; STRIP]) {
        let report = &mut self.tally.report;
        let mut faulty = NONE;
        for (at, delivered) in (0..).zip(&self.delivered).filter(|(_, delivered)| **delivered != ALL) {
            let lost = delivered.map(|word| !word);
            for lid in all_ones(&lost).filter(|&lid| destinations[lid].is_some_and(|to| self.graph.connects(at, to))) {
                report.unreachable += 1;
                report.loops += usize::from(!has(&self.fates[at as usize].dropped, lid));
                add(&mut faulty, lid);
            }
        }
        self.tally.faulty.extend(all_ones(&faulty).filter_map(|lid| destinations[lid]));
    }

    /// Counts the load and the turns of the host routes that arrive. The first hop is counted once for each set of
    /// twins, and the flows then travel on together from wherever they meet.
    fn follow_flows(&mut self, destinations: &[Option<Destination>; STRIP]) {
        let hosts = lids_where(|lid| destinations[lid].is_some_and(|destination| destination.is_host));
        let homes = destinations.map(|destination| destination.map_or(0, |destination| destination.home));
        // For each port of the twins in hand: the LIDs that it carries, and the ports by which they go on.
        let mut by_port = [(0, [0; PORTS / 64]); PORTS];
        for twins in std::mem::take(&mut self.twins) {
            let graph = self.graph;
            let at = twins[0];
            let senders: u32 = twins.iter().map(|&twin| graph.host_counts[twin as usize]).sum();
            if senders == 0 {
                continue;
            }
            let lids: Lids = std::array::from_fn(|word| hosts[word] & self.delivered[at as usize][word]);
            for lid in all_ones(&lids).filter(|&lid| homes[lid] != at) {
                let (carried, onward) = &mut by_port[usize::from(self.ports[at as usize][lid])];
                *carried += 1;
                if let Some(next) = self.pass_on(at, lid, homes[lid], senders) {
                    add(onward, next.into());
                }
            }
            for cable in graph.cables(at) {
                let (carried, onward) = std::mem::take(&mut by_port[usize::from(cable.port)]);
                for &leaf in twins.iter().filter(|&&twin| graph.is_leaf(twin)) {
                    self.tally.load[graph.arrival(leaf, cable.port)] += carried * graph.host_counts[leaf as usize];
                    self.tally.turns.insert_all(graph.arrival(leaf, cable.port), &onward);
                }
            }
        }
        while let Some(at) = self.queue.pop_front() {
            let waiting = std::mem::take(&mut self.waiting[at as usize]);
            for lid in all_ones(&waiting) {
                let opposite = self.graph.arrival(at, self.ports[at as usize][lid]);
                let flows = std::mem::take(&mut self.flows[at as usize][lid]);
                self.tally.load[opposite] += flows;
                if let Some(onward) = self.pass_on(at, lid, homes[lid], flows) {
                    self.tally.turns.insert(opposite, onward);
                }
            }
        }
    }

    /// Takes flows to the next switch, and gives the port by which they leave it, unless that is their `home`.
    #[inline]
    fn pass_on(&mut self, at: u32, lid: usize, home: u32, flows: u32) -> Option<u8> {
        let peer = self.graph.peer(at, self.ports[at as usize][lid]).filter(|&peer| peer != home)? as usize;
        if self.waiting[peer] == NONE {
            self.queue.push_back(peer as u32);
        }
        add(&mut self.waiting[peer], lid);
        self.flows[peer][lid] += flows;
        Some(self.ports[peer][lid])
    }

    /// Moves each count from the opposite channel to its own, and gives the tally.
    pub fn finish(self) -> Tally {
        let StripVerifier { graph, mut tally, .. } = self;
        for at in graph.switches() {
            for cable in graph.cables(at) {
                let near = graph.arrival(at, cable.port);
                let far = graph.arrival(cable.peer, cable.peer_port);
                if near < far {
                    tally.load.swap(near, far);
                    tally.turns.swap(near, far);
                }
            }
        }
        tally
    }
}
