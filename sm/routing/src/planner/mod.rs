//! Changes tables one destination at a time, and never in a way that makes a credit loop.

mod complete;
mod escape;
mod reroute;
mod search;
mod spread;

pub(crate) use self::complete::complete;
pub(crate) use self::reroute::Scope;
use self::search::UNWELCOME;
pub(crate) use self::search::View;
pub(crate) use self::search::{OVERRIDING, Search, length, step};
use crate::Lft;
use crate::graph::{Destination, Graph};
use crate::verify::{ChannelLoad, Flows, TurnSet};

/// Some host has no way to a destination but by a turn that is forbidden.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stuck;

pub(crate) struct Planner<'a> {
    pub graph: &'a Graph,
    pub tables: Vec<Lft>,
    pub channel_load: ChannelLoad,
    /// The turns that the engine rules out, and those that were found to close a cycle.
    pub forbidden: TurnSet,
    pub search: Search,
    pub flows: Flows,
    /// All false between calls.
    pub seen: Vec<bool>,
    /// Whether every turn that does not ascend is forbidden.
    is_order_fixed: bool,
}

impl<'a> Planner<'a> {
    pub fn new(graph: &'a Graph, tables: Vec<Lft>, channel_load: ChannelLoad) -> Planner<'a> {
        let forbidden = TurnSet::new(graph);
        let seen = vec![false; graph.len()];
        Planner {
            graph,
            tables,
            channel_load,
            forbidden,
            search: Search::new(graph),
            flows: Flows::new(graph),
            seen,
            is_order_fixed: false,
        }
    }

    /// Subtracts the flows of the hosts of `sources` from the channel load, so that a search sees only its rivals.
    pub fn subtract_flows(&mut self, target: Destination, sources: &[u32]) {
        self.count_flows(target, sources, u32::saturating_sub);
    }

    /// Adds them to it.
    pub fn add_flows(&mut self, target: Destination, sources: &[u32]) {
        self.count_flows(target, sources, u32::saturating_add);
    }

    fn count_flows(&mut self, target: Destination, sources: &[u32], change: impl Fn(u32, u32) -> u32) {
        if target.is_host {
            let load = &mut self.channel_load.routes;
            self.flows.follow_tables(self.graph, &self.tables, target, sources, |hop| {
                load[hop.channel] = change(load[hop.channel], hop.flows);
            });
        }
    }

    /// Searches with no regard to turns that are not yet known to be forbidden.
    pub fn explore(&mut self, target: Destination, free: &[u32], bias: impl Fn(&[Lft], u32, u8, u32) -> u64) {
        let graph = self.graph;
        let tables = &self.tables[..];
        let view = View { graph, tables, load: &self.channel_load.routes, forbidden: &self.forbidden, target };
        self.search.run(view, free, |at, port, peer| bias(tables, at, port, peer));
    }

    /// Admits the turns that the hosts of `sources` would take, and forbids each that would close a cycle. `entry`
    /// chooses between a switch's entry in the tables and that of the last search.
    pub fn admit(&mut self, target: Destination, sources: &[u32], entry: impl Fn(&[Lft], &Search, u32) -> u8) -> bool {
        let mut admitted = true;
        if target.is_host {
            let entry = |at| entry(&self.tables, &self.search, at);
            self.flows.follow(self.graph, target, sources.iter().copied(), entry, |hop| {
                if let Some(port) = hop.onward
                    && (self.forbidden.contains(hop.channel, port)
                        || !self.channel_load.turns.admit(self.graph, hop.channel, port))
                {
                    self.forbidden.insert(hop.channel, port);
                    admitted = false;
                }
            });
        }
        admitted
    }

    /// Admits the turns of the present routes from `sources`.
    pub fn admit_tables(&mut self, target: Destination, sources: &[u32]) -> bool {
        self.admit(target, sources, |tables, _, at| target.entry(tables, at))
    }

    /// Searches until the hosts of the `free` switches have paths whose turns are all admitted. Each failure forbids
    /// another turn, so this ends.
    pub fn solve(
        &mut self,
        target: Destination,
        free: &[u32],
        bias: impl Fn(&[Lft], u32, u8, u32) -> u64,
    ) -> Result<(), Stuck> {
        loop {
            self.explore(target, free, &bias);
            self.check_turn_rule(target, free)?;
            if self.admit(target, free, |_, search, at| search.port(at)) {
                return Ok(());
            }
            if !self.channel_load.turns.spend(free.len()) && !self.is_order_fixed {
                self.fix_order();
            }
        }
    }

    /// Forbids all turns that do not ascend, so that no search has to find them out one by one.
    fn fix_order(&mut self) {
        let graph = self.graph;
        for at in graph.switches() {
            for channel in graph.arrivals(at) {
                for cable in graph.cables(at) {
                    if !self.channel_load.turns.ascends(graph, channel, cable.port) {
                        self.forbidden.insert(channel, cable.port);
                    }
                }
            }
        }
        self.is_order_fixed = true;
    }

    /// Whether the last search found a path with no forbidden turn for the hosts of these free switches.
    pub fn check_turn_rule(&self, target: Destination, free: &[u32]) -> Result<(), Stuck> {
        let served =
            |&at: &u32| self.search.has_allowed_path(at) || !self.graph.is_leaf(at) || !self.graph.connects(at, target);
        if free.iter().all(served) { Ok(()) } else { Err(Stuck) }
    }

    /// The switches on the paths that the last search found from `starts`.
    pub fn found_paths(&mut self, target: Destination, starts: impl IntoIterator<Item = u32>) -> Vec<u32> {
        let graph = self.graph;
        let mut on_paths = Vec::new();
        for mut at in starts.into_iter().filter(|&at| graph.connects(at, target)) {
            while !std::mem::replace(&mut self.seen[at as usize], true) {
                on_paths.push(at);
                at = graph.peer(at, self.search.port(at)).unwrap_or(at);
            }
        }
        on_paths.iter().for_each(|&at| self.seen[at as usize] = false);
        on_paths
    }

    /// Writes the choices of the last search into the tables of `switches`.
    pub fn commit(&mut self, target: Destination, switches: &[u32]) {
        switches.iter().for_each(|&at| self.tables[at as usize].set(target.index(), self.search.port(at)));
    }
}

/// The bias of a search that changes an entry only for a shorter path.
pub(crate) fn conservative(target: Destination) -> impl Fn(&[Lft], u32, u8, u32) -> u64 + Copy {
    move |tables, at, port, _| if target.entry(tables, at) == port { 0 } else { UNWELCOME }
}

/// The bias of a search that parts the LIDs of one port.
pub(crate) fn diverse(target: Destination) -> impl Fn(&[Lft], u32, u8, u32) -> u64 + Copy {
    let earlier = target.index() - usize::from(target.offset);
    move |tables, at, port, _| {
        if (earlier..target.index()).any(|lid| tables[at as usize][lid] == port) { UNWELCOME } else { 0 }
    }
}
