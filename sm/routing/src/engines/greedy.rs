//! Routes any fabric one destination at a time, along the shortest allowed paths that meet the least traffic.

use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;

use super::batches;
use super::ranks::Heights;
use crate::Lft;
use crate::graph::{Destination, Graph};
use crate::planner::{OVERRIDING, Planner, Search, Stuck, View, conservative, diverse};
use crate::verify::{ChannelLoad, TurnSet, Turns};

pub(super) struct Greedy<'a> {
    planner: Planner<'a>,
    /// Host traffic goes up and then down by these. Without them only verification tells if there is a credit loop.
    rule: Option<&'a Heights>,
    everywhere: Vec<u32>,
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
        Greedy { planner, rule, everywhere: graph.switches().collect() }
    }

    /// Routes each of `targets` anew, against the traffic to all others. A further pass can only lessen collisions.
    pub fn pass(&mut self, targets: &[Destination], cancel: &AtomicBool) -> Result<(), Stuck> {
        for &target in targets {
            if cancel.load(Ordering::Relaxed) {
                return Err(Stuck);
            }
            self.route(target, diverse(target))?;
        }
        Ok(())
    }

    /// The same on all cores. It balances a little less well, which shows on a tree but not on a mesh.
    pub fn pass_in_batches(&mut self, targets: &[Destination], cancel: &AtomicBool) -> Result<(), Stuck> {
        let graph = self.planner.graph;
        for batch in batches(targets, graph.host_count()) {
            if cancel.load(Ordering::Relaxed) {
                return Err(Stuck);
            }
            for &target in &batch {
                self.planner.subtract_flows(target, &graph.leaves);
            }
            let found: Vec<_> = batch
                .par_iter()
                .map_init(|| Search::new(graph), |search, &target| self.search(search, target))
                .collect();
            for (target, ports) in batch.into_iter().zip(found) {
                for (table, port) in self.planner.tables.iter_mut().zip(ports?) {
                    table.set(target.index(), port);
                }
                self.planner.add_flows(target, &graph.leaves);
            }
        }
        Ok(())
    }

    /// Whether the routes to `targets` close a cycle.
    pub fn has_credit_loop(mut self, targets: &[Destination]) -> bool {
        let Planner { graph, tables, flows, .. } = &mut self.planner;
        let mut turns = TurnSet::new(graph);
        for &target in targets {
            flows.follow_tables(graph, tables, target, &graph.leaves, |hop| {
                if let Some(port) = hop.onward {
                    turns.insert(hop.channel, port);
                }
            });
        }
        Turns::order(graph, turns).is_err()
    }

    /// Routes the LIDs that have no route yet.
    pub fn finish(mut self, cancel: &AtomicBool) -> Result<Vec<Lft>, Stuck> {
        let unrouted = |target: &Destination| target.entry(&self.planner.tables, target.home) != target.port;
        let mut rest: Vec<Destination> = self.planner.graph.targets().filter(unrouted).collect();
        rest.sort_by_key(|target| (!target.is_host, target.offset, target.home));
        // The base LIDs of switches add nothing to the load, so they do not depend on each other.
        let (independent, others): (Vec<Destination>, Vec<Destination>) =
            rest.into_iter().partition(|target| !target.is_host && target.offset == 0);
        let (hosts, further_lids) = others.split_at(others.partition_point(|target| target.is_host));
        self.pass(hosts, cancel)?;
        self.pass_in_batches(&independent, cancel)?;
        self.pass(further_lids, cancel)?;
        Ok(self.planner.tables)
    }

    /// Each switch's port for a destination whose own flows are not counted in the load.
    fn search(&self, search: &mut Search, target: Destination) -> Result<Vec<u8>, Stuck> {
        let Planner { graph, tables, channel_load, forbidden, .. } = &self.planner;
        let view = View { graph, tables, load: &channel_load.routes, forbidden, target };
        search_within_rule(search, view, self.rule, &self.everywhere, diverse(target))?;
        Ok(graph.switches().map(|at| search.port(at)).collect())
    }

    /// Changes only the `faulty` destinations, and those that are reached by a forbidden turn.
    pub fn enforce_rule(mut self, faulty: &[Destination]) -> Result<Vec<Lft>, Stuck> {
        let graph = self.planner.graph;
        for target in graph.targets() {
            let Planner { tables, flows, forbidden, .. } = &mut self.planner;
            let mut allowed = faulty.binary_search_by_key(&target.lid, |target| target.lid).is_err();
            if target.is_host {
                flows.follow_tables(graph, tables, target, &graph.leaves, |hop| {
                    allowed &= hop.onward.is_none_or(|port| !forbidden.contains(hop.channel, port));
                });
            }
            if !allowed {
                self.route(target, conservative(target))?;
            }
        }
        Ok(self.planner.tables)
    }

    fn route(&mut self, target: Destination, bias: impl Fn(&[Lft], u32, u8, u32) -> u64 + Copy) -> Result<(), Stuck> {
        let planner = &mut self.planner;
        let everywhere = &self.everywhere;
        planner.subtract_flows(target, &planner.graph.leaves);
        let Planner { graph, tables, channel_load, forbidden, search, .. } = planner;
        search_within_rule(
            search,
            View { graph, tables, load: &channel_load.routes, forbidden, target },
            self.rule,
            everywhere,
            bias,
        )?;
        planner.commit(target, everywhere);
        planner.add_flows(target, &planner.graph.leaves);
        Ok(())
    }
}

/// Lets every switch choose its port, so that all hosts have paths with no forbidden turn.
fn search_within_rule(
    search: &mut Search,
    view: View,
    rule: Option<&Heights>,
    everywhere: &[u32],
    bias: impl Fn(&[Lft], u32, u8, u32) -> u64,
) -> Result<(), Stuck> {
    let View { graph, tables, target, .. } = view;
    let serves_all = |search: &Search| {
        graph.leaves.iter().all(|&leaf| search.has_allowed_path(leaf) || !graph.connects(leaf, target))
    };
    search.run(view, everywhere, |at, port, peer| bias(tables, at, port, peer));
    if let Some(heights) = rule
        && !serves_all(search)
    {
        // A table has one entry for all who come in. A switch that climbs, because that is shorter, bars the way of
        // those above it. If each descends whenever it can, none is barred.
        search.run(view, everywhere, |at, port, peer| {
            bias(tables, at, port, peer) + if heights.climbs(at, peer) { OVERRIDING } else { 0 }
        });
        if !serves_all(search) {
            return Err(Stuck);
        }
    }
    Ok(())
}
