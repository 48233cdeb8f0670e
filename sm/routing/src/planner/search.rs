//! Finds the best next hop towards one destination, for some switches or for all.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::Lft;
use crate::graph::{Channel, Destination, Graph};
use crate::lft::NO_ROUTE;
use crate::verify::TurnSet;

// The cost of a path is packed into one number, so that one comparison weighs all its parts. From the highest bits down
// they are: whether it takes a forbidden turn, its length, whether its first hop is unwelcome, and the traffic to other
// destinations that it meets.
const FORBIDDEN: u64 = 1 << 62;
const HOP: u64 = 1 << 36;
/// Longer than any path, so that a hop with this cost is taken only if it must be.
const LAST_RESORT: u64 = HOP << 8;
/// Longer than any path, even one with such hops.
pub(crate) const OVERRIDING: u64 = HOP << 16;
/// Decides between next hops that are equally far away, and is not passed on to other switches.
pub(crate) const UNWELCOME: u64 = HOP >> 1;
/// As [`UNWELCOME`] but weaker, for the other ports of a switch that has a port whose load is ignored.
const NOT_IGNORED: u64 = HOP >> 2;
const NO_PATH: u64 = u64::MAX;

/// What a search looks at.
#[derive(Clone, Copy)]
pub(crate) struct SearchInput<'a> {
    pub graph: &'a Graph,
    pub tables: &'a [Lft],
    pub load: &'a [u32],
    pub forbidden: &'a TurnSet,
    pub destination: Destination,
}

/// One switch's way to the destination.
#[derive(Clone, Copy)]
struct Path {
    /// The number of the search that last wrote this, so that old results need not be cleared.
    search: u32,
    port: u8,
    cost: u64,
}

impl SearchInput<'_> {
    /// The least that it costs to go on along `path` after entering `via`.
    fn entering(&self, via: u32, path: Path) -> u64 {
        path.cost + if self.graph.avoids(via, self.destination) { LAST_RESORT } else { HOP }
    }

    /// The cost of crossing a channel and then going on along the path of its receiver.
    #[inline]
    fn crossing(&self, channel: Channel, paths: &[Path]) -> u64 {
        let via = self.graph.receiver(channel);
        match paths[via as usize] {
            Path { cost: NO_PATH, .. } => NO_PATH,
            path => (self.entering(via, path) + self.traffic(channel)) | self.turning(channel, via, path),
        }
    }

    /// The cost of a channel's load, and of the hops that its weight adds.
    fn traffic(&self, channel: Channel) -> u64 {
        let crowding = (u64::from(self.load[channel]) + 1) * u64::from(self.graph.slowness[channel]);
        crowding + self.graph.extra_hops(channel) * HOP
    }

    /// [`FORBIDDEN`] if host traffic may not turn from `channel` onto the path of its receiver `via`, and else 0.
    fn turning(&self, channel: Channel, via: u32, path: Path) -> u64 {
        let turns = self.destination.is_host && via != self.destination.home;
        if turns && self.forbidden.contains(channel, path.port) { FORBIDDEN } else { 0 }
    }
}

/// Dijkstra's algorithm from the destination. It holds the last result, and is reused to spare allocation.
pub(crate) struct Search {
    number: u32,
    paths: Vec<Path>,
    /// The best offer to each switch that has yet to choose, and zero for the others.
    offer: Vec<u64>,
    queue: Queue,
    /// The switches that keep their entries and lie on a path of interest, each with its entry.
    wave: Vec<(u32, u8)>,
    /// For each of those whose cost is not yet worked out, the channel that it leaves by.
    unpriced: Vec<Option<Channel>>,
    trail: Vec<(u32, Channel)>,
}

impl Search {
    pub fn new(graph: &Graph) -> Search {
        let paths = vec![Path { search: 0, port: NO_ROUTE, cost: NO_PATH }; graph.len()];
        let offer = vec![0; graph.len()];
        let unpriced = vec![None; graph.len()];
        Search { number: 0, paths, offer, queue: Queue::default(), wave: Vec::new(), unpriced, trail: Vec::new() }
    }

    /// Lets the `free` switches choose; the others keep their entries, and none of those may lead to a free one.
    /// `bias` adds to the cost of leaving a switch by a port for a peer.
    pub fn run(&mut self, input: SearchInput, free: &[u32], bias: impl Fn(u32, u8, u32) -> u64) {
        let graph = input.graph;
        let home = input.destination.home;
        let bias = |at, port, peer| bias(at, port, peer) + if graph.gives_way(at, port) { NOT_IGNORED } else { 0 };
        self.number += 1;
        for &at in free {
            self.offer[at as usize] = NO_PATH;
            self.paths[at as usize] = Path { search: self.number, port: NO_ROUTE, cost: NO_PATH };
        }
        self.offer[home as usize] = 0;
        self.paths[home as usize] = Path { search: self.number, port: input.destination.port, cost: 0 };
        if free.len() == graph.len() {
            self.offer_to_neighbours(input, home, &bias);
        } else {
            let choosers = free.iter().copied().filter(|&at| at != home);
            self.look_up_paths(input, choosers.clone());
            for at in choosers {
                self.ask_neighbours(input, at, &bias);
            }
        }
        // An entry holds a length in its high bits and a switch in its low 32.
        while let Some(entry) = self.queue.pop() {
            let at = entry as u32;
            let cost = std::mem::take(&mut self.offer[at as usize]);
            if cost != 0 {
                self.paths[at as usize].cost = cost & !(UNWELCOME | NOT_IGNORED);
                self.offer_to_neighbours(input, at, &bias);
            }
        }
        for &at in free {
            self.offer[at as usize] = 0;
        }
    }

    /// Offers the settled path of `via` to each neighbour that has yet to choose.
    fn offer_to_neighbours(&mut self, input: SearchInput, via: u32, bias: &impl Fn(u32, u8, u32) -> u64) {
        let path = self.paths[via as usize];
        let base = input.entering(via, path);
        for cable in input.graph.cables(via) {
            let channel = input.graph.arrival(via, cable.port);
            let cost = base + input.traffic(channel);
            if cost < self.offer[cable.peer as usize] {
                let cost = cost | input.turning(channel, via, path);
                self.propose(cable.peer, cable.peer_port, cost + bias(cable.peer, cable.peer_port, via));
            }
        }
    }

    /// Offers a free switch the path of each neighbour that keeps its entry.
    fn ask_neighbours(&mut self, input: SearchInput, at: u32, bias: &impl Fn(u32, u8, u32) -> u64) {
        for cable in input.graph.cables(at) {
            let cost = self.cost_over(input, input.graph.arrival(cable.peer, cable.peer_port));
            if cost != NO_PATH {
                self.propose(at, cable.port, cost + bias(at, cable.port, cable.peer));
            }
        }
    }

    /// Records that `at` could leave by `port` at this cost, if that is its best offer so far.
    #[inline]
    fn propose(&mut self, at: u32, port: u8, cost: u64) {
        let best = &mut self.offer[at as usize];
        if cost < *best {
            // Switches at one distance do not depend on each other, so the queue need not know their traffic.
            if cost / HOP < *best / HOP {
                self.queue.push((cost / HOP * HOP) | u64::from(at));
            }
            *best = cost;
            self.paths[at as usize].port = port;
        }
    }

    /// Looks up the paths from the neighbours of the `free` switches. Nearly each step misses the cache, so all paths
    /// take a step together, and their misses overlap.
    fn look_up_paths(&mut self, input: SearchInput, free: impl Iterator<Item = u32>) {
        let Search { number, paths, wave, unpriced, .. } = self;
        let mut meet = |at: &u32| std::mem::replace(&mut paths[*at as usize].search, *number) != *number;
        wave.clear();
        wave.extend(free.flat_map(|at| input.graph.peers(at)).filter(&mut meet).map(|at| (at, NO_ROUTE)));
        let mut done = 0;
        while done < wave.len() {
            let step = done..wave.len();
            for (at, port) in wave[step.clone()].iter_mut() {
                *port = input.destination.entry(input.tables, *at);
            }
            done = step.end;
            for index in step {
                let (at, port) = wave[index];
                let channel = input.graph.departure(at, port);
                unpriced[at as usize] = channel;
                wave.extend(channel.map(|c| input.graph.receiver(c)).filter(&mut meet).map(|at| (at, NO_ROUTE)));
            }
        }
        for &(at, port) in wave.iter() {
            paths[at as usize] = Path { search: *number, port, cost: NO_PATH };
        }
    }

    /// The cost of crossing a channel and then following a path that was looked up.
    fn cost_over(&mut self, input: SearchInput, first: Channel) -> u64 {
        let mut at = input.graph.receiver(first);
        while let Some(channel) = self.unpriced[at as usize].take() {
            self.trail.push((at, channel));
            at = input.graph.receiver(channel);
        }
        while let Some((at, channel)) = self.trail.pop() {
            self.paths[at as usize].cost = input.crossing(channel, &self.paths);
        }
        input.crossing(first, &self.paths)
    }

    /// The port that the last search gave a free switch, or found for a switch on the path of a free one.
    pub fn port(&self, switch: u32) -> u8 {
        self.paths[switch as usize].port
    }

    /// Whether a free switch found a path with no forbidden turn.
    pub fn has_allowed_path(&self, switch: u32) -> bool {
        self.paths[switch as usize].cost < FORBIDDEN
    }

    /// The length of a free switch's path, in the units of [`length`].
    pub fn length(&self, switch: u32) -> u64 {
        self.paths[switch as usize].cost / HOP
    }
}

/// Switches by the lengths of their paths. Nearly all come in that order, and so need no heap.
#[derive(Default)]
struct Queue {
    in_order: VecDeque<u64>,
    others: BinaryHeap<Reverse<u64>>,
    next_length: u64,
}

impl Queue {
    fn push(&mut self, entry: u64) {
        if entry / HOP == self.next_length { self.in_order.push_back(entry) } else { self.others.push(Reverse(entry)) }
    }

    fn pop(&mut self) -> Option<u64> {
        let entry = match (self.in_order.front(), self.others.peek()) {
            (Some(first), Some(Reverse(other))) if first < other => self.in_order.pop_front(),
            (_, Some(_)) => self.others.pop().map(|Reverse(entry)| entry),
            (_, None) => self.in_order.pop_front(),
        };
        self.next_length = entry.map_or(0, |entry| entry / HOP) + 1;
        entry
    }
}

/// What crossing a channel adds to the length of a path.
pub(crate) fn step(graph: &Graph, channel: Channel, destination: Destination) -> u64 {
    if graph.avoids(graph.receiver(channel), destination) { LAST_RESORT / HOP } else { 1 + graph.extra_hops(channel) }
}

/// The length of the path that the tables give.
pub(crate) fn length(graph: &Graph, tables: &[Lft], from: u32, destination: Destination) -> u64 {
    let mut length = 0;
    graph.walk(tables, from, destination, |channel| length += step(graph, channel, destination));
    length
}
