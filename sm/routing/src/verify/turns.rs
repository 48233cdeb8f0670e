//! The channel dependency graph. A turn is a step from one channel to the next; a cycle of turns is a credit loop.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use mad_wire::PortNum;
use rustc_hash::FxHashMap;

use crate::bits::all_ones;
use crate::graph::{Channel, Graph, first_visit};

/// A channel, and the port by which its packets go on.
pub(crate) type Turn = (Channel, u8);

/// For each channel, a set of the ports by which its packets go on.
#[derive(Clone, Debug)]
pub(crate) struct TurnSet {
    words: usize,
    bits: Vec<u64>,
}

impl TurnSet {
    pub fn new(graph: &Graph) -> TurnSet {
        let words = graph.stride().div_ceil(64);
        TurnSet { words, bits: vec![0; graph.channel_limit() * words] }
    }

    /// The turns that `keep` accepts, given the switches before, at and after the turn.
    pub fn matching(graph: &Graph, keep: impl Fn(u32, u32, u32) -> bool) -> TurnSet {
        let mut set = TurnSet::new(graph);
        for at in graph.switches() {
            for from in graph.cables(at) {
                for to in graph.cables(at).iter().filter(|to| keep(from.peer, at, to.peer)) {
                    set.insert(graph.arrival(at, from.port), to.port);
                }
            }
        }
        set
    }

    fn place(&self, channel: Channel, port: u8) -> (usize, u64) {
        (channel * self.words + usize::from(port / 64), 1 << (port % 64))
    }

    pub fn contains(&self, channel: Channel, port: u8) -> bool {
        let (word, bit) = self.place(channel, port);
        self.bits[word] & bit != 0
    }

    pub fn insert(&mut self, channel: Channel, port: u8) {
        let (word, bit) = self.place(channel, port);
        self.bits[word] |= bit;
    }

    /// `ports` has a bit for each port.
    pub fn insert_all(&mut self, channel: Channel, ports: &[u64]) {
        for (ours, more) in self.bits[channel * self.words..][..self.words].iter_mut().zip(ports) {
            *ours |= more;
        }
    }

    fn remove(&mut self, channel: Channel, port: u8) {
        let (word, bit) = self.place(channel, port);
        self.bits[word] &= !bit;
    }

    pub fn swap(&mut self, a: Channel, b: Channel) {
        for word in 0..self.words {
            self.bits.swap(a * self.words + word, b * self.words + word);
        }
    }

    pub fn merge(&mut self, other: &TurnSet) {
        for (ours, theirs) in self.bits.iter_mut().zip(&other.bits) {
            *ours |= theirs;
        }
    }

    /// The channels that packets go on to from `channel`.
    fn after<'a>(&'a self, graph: &'a Graph, channel: Channel) -> impl Iterator<Item = Channel> + 'a {
        let ports = all_ones(&self.bits[channel * self.words..][..self.words]);
        ports.filter_map(move |port| graph.departure(graph.receiver(channel), port as u8))
    }

    /// The channels from which packets turn into `channel`.
    fn before<'a>(&'a self, graph: &'a Graph, channel: Channel) -> impl Iterator<Item = Channel> + 'a {
        let (switch, port) = graph.sender(channel);
        graph.arrivals(switch).filter(move |&arrival| self.contains(arrival, port.0))
    }

    /// The shortest cycle through a channel that is on one.
    fn cycle_through(&self, graph: &Graph, first: Channel) -> Vec<(u32, PortNum)> {
        let mut next_of = FxHashMap::default();
        let mut queue = VecDeque::from([first]);
        while let Some(at) = queue.pop_front() {
            for earlier in self.before(graph, at) {
                next_of.entry(earlier).or_insert_with(|| {
                    queue.push_back(earlier);
                    at
                });
            }
        }
        let next = |at: &Channel| next_of.get(at).copied().filter(|&next| next != first);
        std::iter::successors(Some(first), next).map(|channel| graph.sender(channel)).collect()
    }
}

/// A channel dependency graph that is known to have no cycle.
///
/// The proof is a level for each channel, such that every turn leads to a higher one. [`Turns::order`] works the levels
/// out for a whole set, and [`Turns::admit`] adds one turn. That is free if the turn ascends already, and otherwise
/// raises the channels that follow it.
#[derive(Clone, Debug)]
pub(crate) struct Turns {
    set: TurnSet,
    level: Vec<u32>,
    /// How many more channels the searches for cycles may look at. Then only turns that ascend already are admitted.
    search_budget: usize,
    /// Scratch space for [`Turns::raise`], with a flag for each channel. All are false between calls.
    is_lifted: Vec<bool>,
}

impl Turns {
    pub fn none(graph: &Graph) -> Turns {
        Turns::new(TurnSet::new(graph), vec![0; graph.channel_limit()])
    }

    fn new(set: TurnSet, level: Vec<u32>) -> Turns {
        Turns { set, is_lifted: vec![false; level.len()], level, search_budget: usize::MAX }
    }

    /// Gives each channel a level, by a topological sort. If the turns have a cycle, it fails with the switch and
    /// output port of each channel on it.
    pub fn order(graph: &Graph, set: TurnSet) -> Result<Turns, Vec<(u32, PortNum)>> {
        let channels = 0..graph.channel_limit();
        // For each channel, how many of those that turn into it have no final level yet.
        let mut waiting = vec![0u16; channels.len()];
        for channel in channels.clone() {
            for next in set.after(graph, channel) {
                waiting[next] += 1;
            }
        }
        let mut level = vec![0; channels.len()];
        let mut ready: Vec<Channel> = channels.clone().filter(|&channel| waiting[channel] == 0).collect();
        while let Some(at) = ready.pop() {
            for next in set.after(graph, at) {
                level[next] = level[next].max(level[at] + 1);
                waiting[next] -= 1;
                if waiting[next] == 0 {
                    ready.push(next);
                }
            }
        }
        let Some(mut at) = waiting.iter().position(|&count| count > 0) else {
            return Ok(Turns::new(set, level));
        };
        // Each channel that is left waits for another such, so going back from any of them ends on a cycle.
        let mut seen = vec![false; channels.len()];
        while first_visit(&mut seen[at]) {
            at = set.before(graph, at).find(|&earlier| waiting[earlier] > 0).unwrap_or(at);
        }
        Err(set.cycle_through(graph, at))
    }

    /// As [`Turns::order`], for these turns and some `more`. For many turns this is quicker than admitting each.
    pub fn order_with(&self, graph: &Graph, more: impl Iterator<Item = Turn>) -> Result<Turns, Vec<(u32, PortNum)>> {
        let mut set = self.set.clone();
        for (channel, port) in more {
            set.insert(channel, port);
        }
        Turns::order(graph, set)
    }

    /// These turns and some `more`, unless they have a cycle.
    pub fn with(&self, graph: &Graph, more: &[Turn]) -> Option<Turns> {
        self.order_with(graph, more.iter().copied()).ok()
    }

    /// These turns and the `others`, unless they have a cycle together.
    pub fn joined(&self, graph: &Graph, others: &Turns) -> Option<Turns> {
        let mut set = self.set.clone();
        set.merge(&others.set);
        Turns::order(graph, set).ok()
    }

    /// Lifts channels until the `needed` turns, which have no cycle, all ascend. Gives the result, and the turns that
    /// were dropped from it because they no longer ascend.
    pub fn giving_way_to(&self, graph: &Graph, needed: &[Turn]) -> (Turns, Vec<Turn>) {
        let mut result = Turns::new(TurnSet::new(graph), self.level.clone());
        result.admit_all(graph, needed);
        let mut dropped = Vec::new();
        for channel in 0..graph.channel_limit() {
            for next in self.set.after(graph, channel) {
                let port = graph.sender(next).1.0;
                if result.level[channel] < result.level[next] {
                    result.set.insert(channel, port);
                } else {
                    dropped.push((channel, port));
                }
            }
        }
        (result, dropped)
    }

    /// Sets how many more channels the searches for cycles may look at, which bounds the time that admitting turns
    /// takes.
    pub fn set_search_budget(&mut self, channels: usize) {
        self.search_budget = channels;
    }

    /// Counts other work against the search budget, and gives whether any is left.
    pub fn spend(&mut self, channels: usize) -> bool {
        self.search_budget = self.search_budget.saturating_sub(channels);
        self.search_budget > 0
    }

    /// Whether a turn leads to a higher level, and so closes no cycle.
    pub fn ascends(&self, graph: &Graph, channel: Channel, port: u8) -> bool {
        graph.departure(graph.receiver(channel), port).is_some_and(|next| self.level[channel] < self.level[next])
    }

    pub fn level(&self, channel: Channel) -> u32 {
        self.level[channel]
    }

    /// Whether `holds` for the switches before, at and after each turn.
    pub fn all(&self, graph: &Graph, holds: impl Fn(u32, u32, u32) -> bool) -> bool {
        (0..graph.channel_limit()).all(|channel| {
            let mut onward = self.set.after(graph, channel);
            onward.all(|next| holds(graph.sender(channel).0, graph.receiver(channel), graph.receiver(next)))
        })
    }

    /// Adds the turn unless that would close a cycle.
    pub fn admit(&mut self, graph: &Graph, channel: Channel, port: u8) -> bool {
        let Some(next) = graph.departure(graph.receiver(channel), port) else { return false };
        let admitted = self.level[channel] < self.level[next] || self.raise(graph, next, channel);
        if admitted {
            self.set.insert(channel, port);
        }
        admitted
    }

    /// Adds all of the turns, or none if they would close a cycle.
    pub fn admit_all(&mut self, graph: &Graph, turns: &[Turn]) -> bool {
        let mut added = Vec::new();
        for &(channel, port) in turns {
            if usize::from(port) < graph.stride() && self.set.contains(channel, port) {
                continue;
            }
            if !self.admit(graph, channel, port) {
                for (channel, port) in added {
                    self.set.remove(channel, port);
                }
                return false;
            }
            added.push((channel, port));
        }
        true
    }

    /// Lifts `first` above `floor`, and the channels that follow it as far as needed. If `floor` is among those, the
    /// new turn would close a cycle, so the levels are put back and this gives false. It does the same when the budget
    /// runs out.
    fn raise(&mut self, graph: &Graph, first: Channel, floor: Channel) -> bool {
        // Each channel that was lifted, with the level that it had.
        let mut lifted = vec![(self.level[first], first)];
        // In the order of the old levels, a channel comes up only after all that can lift it.
        let mut queue = BinaryHeap::from([Reverse(lifted[0])]);
        self.level[first] = self.level[floor] + 1;
        self.is_lifted[first] = true;
        let mut has_failed = first == floor;
        while !has_failed && let Some(Reverse((_, at))) = queue.pop() {
            has_failed = !self.spend(1);
            let least = self.level[at] + 1;
            for next in self.set.after(graph, at) {
                if self.level[next] < least {
                    has_failed |= next == floor;
                    if first_visit(&mut self.is_lifted[next]) {
                        lifted.push((self.level[next], next));
                        queue.push(Reverse((self.level[next], next)));
                    }
                    self.level[next] = least;
                }
            }
        }
        for (old_level, channel) in lifted {
            self.is_lifted[channel] = false;
            if has_failed {
                self.level[channel] = old_level;
            }
        }
        !has_failed
    }

    /// Drops the turns into and out of a port whose cable is gone.
    pub fn unplug(&mut self, graph: &Graph, switch: u32, port: u8) {
        for other in (0..=u8::MAX).take(graph.stride()) {
            self.set.remove(graph.arrival(switch, port), other);
            self.set.remove(graph.arrival(switch, other), port);
        }
    }

    /// The same turns under the channel numbers of `graph`.
    pub fn renumbered(&self, graph: &Graph, old_and_new: impl Iterator<Item = (Channel, Channel)>) -> Turns {
        let mut turns = Turns::none(graph);
        for (old, new) in old_and_new {
            turns.level[new] = self.level[old];
            let ports = all_ones(&self.set.bits[old * self.set.words..][..self.set.words]);
            for port in ports.take_while(|&port| port < graph.stride()) {
                turns.set.insert(new, port as u8);
            }
        }
        turns
    }
}
