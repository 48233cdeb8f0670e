//! Routes any fabric one destination at a time, along the shortest allowed paths that meet the least traffic.

use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;

use super::batches;
use super::ranks::Heights;
use crate::Lft;
use crate::graph::{Destination, Graph};
use crate::planner::{NoAllowedPath, OVERRIDING, Planner, Search, SearchInput, keep_entries_bias, separate_lids_bias};
use crate::verify::{ChannelLoad, TurnSet, Turns};

/// Routing by load. The caller makes one or more passes over the hosts, and then calls [`Greedy::finish`].
///
/// For each destination, a pass subtracts its flows from the channel load, searches for every switch's best port, and
/// adds the new flows. Later destinations therefore avoid the channels that earlier ones have loaded.
pub(super) struct Greedy<'a> {
    planner: Planner<'a>,
    /// The Up*/Down* ranking that host traffic must obey. Without one, only verification tells if there is a credit
    /// loop.
    rule: Option<&'a Heights>,
    all_switches: Vec<u32>,
}

impl<'a> Greedy<'a> {
    pub fn new(graph: &'a Graph, rule: Option<&'a Heights>) -> Greedy<'a> {
        Greedy::resume(graph, rule, vec![graph.blank_table(); graph.len()], vec![0; graph.channel_limit()])
    }

    /// Starts from tables that have no forwarding loop, and their loads.
    pub fn resume(graph: &'a Graph, rule: Option<&'a Heights>, tables: Vec<Lft>, load: Vec<u32>) -> Greedy<'a> {
        let mut planner = Planner::new(graph, tables, ChannelLoad { routes: load, turns: Turns::none(graph) });
        if let Some(heights) = rule {
            planner.forbidden = TurnSet::matching(graph, |from, at, to| !heights.allows(from, at, to));
        }
        Greedy { planner, rule, all_switches: graph.switches().collect() }
    }

    /// Routes each of `destinations` anew, against the traffic to all others. A further pass can only lessen
    /// collisions.
    pub fn pass(&mut self, destinations: &[Destination], cancel: &AtomicBool) -> Result<(), NoAllowedPath> {
        for &destination in destinations {
            if cancel.load(Ordering::Relaxed) {
                return Err(NoAllowedPath);
            }
            self.route(destination, separate_lids_bias(destination))?;
        }
        Ok(())
    }

    /// As [`Greedy::pass`], but on all cores. It balances a little less well, which shows on a tree but not on a mesh.
    pub fn pass_in_batches(&mut self, destinations: &[Destination], cancel: &AtomicBool) -> Result<(), NoAllowedPath> {
        let graph = self.planner.graph;
        for batch in batches(destinations, graph.host_count()) {
            if cancel.load(Ordering::Relaxed) {
                return Err(NoAllowedPath);
            }
            for &destination in &batch {
                self.planner.subtract_flows(destination, &graph.leaves);
            }
            let found: Vec<_> = batch
                .par_iter()
                .map_init(|| Search::new(graph), |search, &destination| self.search(search, destination))
                .collect();
            for (destination, ports) in batch.into_iter().zip(found) {
                for (table, port) in self.planner.tables.iter_mut().zip(ports?) {
                    table.set(destination.index(), port);
                }
                self.planner.add_flows(destination, &graph.leaves);
            }
        }
        Ok(())
    }

    /// Whether the routes to `destinations` close a cycle.
    pub fn has_credit_loop(mut self, destinations: &[Destination]) -> bool {
        let Planner { graph, tables, flows, .. } = &mut self.planner;
        let mut turns = TurnSet::new(graph);
        for &destination in destinations {
            flows.follow_tables(graph, tables, destination, &graph.leaves, |hop| {
                if let Some(port) = hop.onward {
                    turns.insert(hop.channel, port);
                }
            });
        }
        Turns::order(graph, turns).is_err()
    }

    /// Routes the LIDs that have no route yet.
    pub fn finish(mut self, cancel: &AtomicBool) -> Result<Vec<Lft>, NoAllowedPath> {
        let unrouted =
            |destination: &Destination| destination.entry(&self.planner.tables, destination.home) != destination.port;
        let mut rest: Vec<Destination> = self.planner.graph.destinations().filter(unrouted).collect();
        rest.sort_by_key(|destination| (!destination.is_host, destination.offset, destination.home));
        // The base LIDs of switches add nothing to the load, so they do not depend on each other.
        let (independent, others): (Vec<Destination>, Vec<Destination>) =
            rest.into_iter().partition(|destination| !destination.is_host && destination.offset == 0);
        let (hosts, further_lids) = others.split_at(others.partition_point(|destination| destination.is_host));
        self.pass(hosts, cancel)?;
        self.pass_in_batches(&independent, cancel)?;
        self.pass(further_lids, cancel)?;
        Ok(self.planner.tables)
    }

    /// Each switch's port for a destination whose own flows are not counted in the load.
    fn search(&self, search: &mut Search, destination: Destination) -> Result<Vec<u8>, NoAllowedPath> {
        let Planner { graph, tables, channel_load, forbidden, .. } = &self.planner;
        let input = SearchInput { graph, tables, load: &channel_load.routes, forbidden, destination };
        search_within_rule(search, input, self.rule, &self.all_switches, separate_lids_bias(destination))?;
        Ok(graph.switches().map(|at| search.port(at)).collect())
    }

    /// Routes again only the `faulty` destinations, which are sorted by LID, and those that are reached by a forbidden
    /// turn.
    pub fn enforce_rule(mut self, faulty: &[Destination]) -> Result<Vec<Lft>, NoAllowedPath> {
        let graph = self.planner.graph;
        for destination in graph.destinations() {
            let Planner { tables, flows, forbidden, .. } = &mut self.planner;
            let mut allowed = faulty.binary_search_by_key(&destination.lid, |destination| destination.lid).is_err();
            if destination.is_host {
                flows.follow_tables(graph, tables, destination, &graph.leaves, |hop| {
                    allowed &= hop.onward.is_none_or(|port| !forbidden.contains(hop.channel, port));
                });
            }
            if !allowed {
                self.route(destination, keep_entries_bias(destination))?;
            }
        }
        Ok(self.planner.tables)
    }

    fn route(
        &mut self,
        destination: Destination,
        bias: impl Fn(&[Lft], u32, u8, u32) -> u64 + Copy,
    ) -> Result<(), NoAllowedPath> {
        let planner = &mut self.planner;
        let all_switches = &self.all_switches;
        planner.subtract_flows(destination, &planner.graph.leaves);
        let Planner { graph, tables, channel_load, forbidden, search, .. } = planner;
        search_within_rule(
            search,
            SearchInput { graph, tables, load: &channel_load.routes, forbidden, destination },
            self.rule,
            all_switches,
            bias,
        )?;
        planner.commit(destination, all_switches);
        planner.add_flows(destination, &planner.graph.leaves);
        Ok(())
    }
}

/// Lets every switch choose its port, so that all hosts have paths with no forbidden turn.
fn search_within_rule(
    search: &mut Search,
    input: SearchInput,
    rule: Option<&Heights>,
    all_switches: &[u32],
    bias: impl Fn(&[Lft], u32, u8, u32) -> u64,
) -> Result<(), NoAllowedPath> {
    let SearchInput { graph, tables, destination, .. } = input;
    let serves_all = |search: &Search| {
        graph.leaves.iter().all(|&leaf| search.has_allowed_path(leaf) || !graph.connects(leaf, destination))
    };
    search.run(input, all_switches, |at, port, peer| bias(tables, at, port, peer));
    if let Some(heights) = rule
        && !serves_all(search)
    {
        // A switch has one entry for the LID, whichever port a packet comes in by. If that entry leads up because it is
        // shorter, packets that came down to the switch cannot go on. So the second search has each switch go down
        // whenever it can.
        search.run(input, all_switches, |at, port, peer| {
            bias(tables, at, port, peer) + if heights.climbs(at, peer) { OVERRIDING } else { 0 }
        });
        if !serves_all(search) {
            return Err(NoAllowedPath);
        }
    }
    Ok(())
}
