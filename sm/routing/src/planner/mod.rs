//! Changes tables one destination at a time, and never in a way that makes a credit loop.

mod complete;
mod escape;
mod reroute;
mod search;
mod spread;

pub(crate) use self::complete::complete;
pub(crate) use self::reroute::Scope;
pub(crate) use self::search::SearchInput;
use self::search::UNWELCOME;
pub(crate) use self::search::{OVERRIDING, Search, length, step};
use crate::Lft;
use crate::graph::{Destination, Graph, first_visit};
use crate::verify::{ChannelLoad, Flows, TurnSet};

/// Some host has no way to a destination but by a turn that is forbidden.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NoAllowedPath;

/// Tables that are being changed, with their channel load and the scratch space for searches.
///
/// A caller changes one destination in four steps: [`Planner::subtract_flows`], then [`Planner::solve`] to find paths
/// whose turns close no cycle, then [`Planner::commit`] and [`Planner::add_flows`]. [`Planner::restore`] and
/// [`Planner::reroute`] do all four for a repair.
///
/// The `free` switches of a search are those that may choose a new entry. A `bias` is an extra cost for leaving a
/// switch by a port, and is given the tables, the switch, the port and the peer.
pub(crate) struct Planner<'a> {
    pub graph: &'a Graph,
    pub tables: Vec<Lft>,
    pub channel_load: ChannelLoad,
    /// The turns that the engine rules out, and those that were found to close a cycle.
    pub forbidden: TurnSet,
    pub search: Search,
    pub flows: Flows,
    /// Scratch space, with a flag for each switch. All are false between calls.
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

    /// Subtracts the flows from the hosts of `sources` to the destination from the channel load, so that a search sees
    /// only the traffic to other destinations.
    pub fn subtract_flows(&mut self, destination: Destination, sources: &[u32]) {
        self.count_flows(destination, sources, u32::saturating_sub);
    }

    /// Adds the flows from the hosts of `sources` to the destination to the channel load.
    pub fn add_flows(&mut self, destination: Destination, sources: &[u32]) {
        self.count_flows(destination, sources, u32::saturating_add);
    }

    fn count_flows(&mut self, destination: Destination, sources: &[u32], change: impl Fn(u32, u32) -> u32) {
        if destination.is_host {
            let load = &mut self.channel_load.routes;
            self.flows.follow_tables(self.graph, &self.tables, destination, sources, |hop| {
                load[hop.channel] = change(load[hop.channel], hop.flows);
            });
        }
    }

    /// Runs one search. It avoids the turns that are known to be forbidden, and does not check whether others close a
    /// cycle.
    pub fn explore(&mut self, destination: Destination, free: &[u32], bias: impl Fn(&[Lft], u32, u8, u32) -> u64) {
        let graph = self.graph;
        let tables = &self.tables[..];
        let input =
            SearchInput { graph, tables, load: &self.channel_load.routes, forbidden: &self.forbidden, destination };
        self.search.run(input, free, |at, port, peer| bias(tables, at, port, peer));
    }

    /// Admits the turns that the hosts of `sources` would take, and forbids each that would close a cycle. `entry`
    /// chooses between a switch's entry in the tables and that of the last search.
    pub fn admit(
        &mut self,
        destination: Destination,
        sources: &[u32],
        entry: impl Fn(&[Lft], &Search, u32) -> u8,
    ) -> bool {
        let mut admitted = true;
        if destination.is_host {
            let entry = |at| entry(&self.tables, &self.search, at);
            self.flows.follow(self.graph, destination, sources.iter().copied(), entry, |hop| {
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
    pub fn admit_tables(&mut self, destination: Destination, sources: &[u32]) -> bool {
        self.admit(destination, sources, |tables, _, at| destination.entry(tables, at))
    }

    /// Searches until the hosts of the `free` switches have paths whose turns are all admitted. Each failure forbids
    /// another turn, so this ends.
    pub fn solve(
        &mut self,
        destination: Destination,
        free: &[u32],
        bias: impl Fn(&[Lft], u32, u8, u32) -> u64,
    ) -> Result<(), NoAllowedPath> {
        loop {
            self.explore(destination, free, &bias);
            self.check_turn_rule(destination, free)?;
            if self.admit(destination, free, |_, search, at| search.port(at)) {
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
    pub fn check_turn_rule(&self, destination: Destination, free: &[u32]) -> Result<(), NoAllowedPath> {
        let served = |&at: &u32| {
            self.search.has_allowed_path(at) || !self.graph.is_leaf(at) || !self.graph.connects(at, destination)
        };
        if free.iter().all(served) { Ok(()) } else { Err(NoAllowedPath) }
    }

    /// The switches on the paths that the last search found from `starts`.
    pub fn found_paths(&mut self, destination: Destination, starts: impl IntoIterator<Item = u32>) -> Vec<u32> {
        let graph = self.graph;
        let mut on_paths = Vec::new();
        for mut at in starts.into_iter().filter(|&at| graph.connects(at, destination)) {
            while first_visit(&mut self.seen[at as usize]) {
                on_paths.push(at);
                at = graph.peer(at, self.search.port(at)).unwrap_or(at);
            }
        }
        for &at in &on_paths {
            self.seen[at as usize] = false;
        }
        on_paths
    }

    /// Writes the choices of the last search into the tables of `switches`.
    pub fn commit(&mut self, destination: Destination, switches: &[u32]) {
        for &at in switches {
            self.tables[at as usize].set(destination.index(), self.search.port(at));
        }
    }
}

/// The bias of a search that changes an entry only for a shorter path.
pub(crate) fn keep_entries_bias(destination: Destination) -> impl Fn(&[Lft], u32, u8, u32) -> u64 + Copy {
    move |tables, at, port, _| if destination.entry(tables, at) == port { 0 } else { UNWELCOME }
}

/// The bias of a search that gives the LIDs of one port different paths.
pub(crate) fn separate_lids_bias(destination: Destination) -> impl Fn(&[Lft], u32, u8, u32) -> u64 + Copy {
    let earlier = destination.index() - usize::from(destination.offset);
    move |tables, at, port, _| {
        if (earlier..destination.index()).any(|lid| tables[at as usize][lid] == port) { UNWELCOME } else { 0 }
    }
}
