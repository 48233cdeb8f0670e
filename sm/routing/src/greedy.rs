//! Routes any fabric one destination at a time, along the shortest lawful paths that meet the least traffic.

use crate::Table;
use crate::graph::{Graph, Target};
use crate::planner::{Planner, Stuck, conservative, diverse};
use crate::ranks::Heights;
use crate::search::OVERRIDING;
use crate::turns::{TurnSet, Turns};
use crate::verify::Ledger;

/// The turns that host traffic may take.
#[derive(Clone, Copy)]
pub(crate) enum Law<'a> {
    /// All of them. Only verification tells whether that made a credit loop.
    Anything,
    /// Up and then down.
    UpDown(&'a Heights),
    /// Up and then down, and any other turn that closes no cycle.
    Acyclic(&'a Heights),
}

pub(crate) struct Greedy<'a> {
    planner: Planner<'a>,
    law: Law<'a>,
    everywhere: Vec<u32>,
}

impl<'a> Greedy<'a> {
    pub fn new(graph: &'a Graph, law: Law<'a>) -> Greedy<'a> {
        Greedy::resume(graph, law, vec![graph.blank_table(); graph.len()], vec![0; graph.channel_limit()])
    }

    /// Starts from tables that have no forwarding loop, and their loads.
    pub fn resume(graph: &'a Graph, law: Law<'a>, tables: Vec<Table>, load: Vec<u32>) -> Greedy<'a> {
        let mut planner = Planner::new(graph, tables, Ledger { load, turns: Turns::none(graph) });
        if let Law::UpDown(heights) | Law::Acyclic(heights) = law {
            let lawful = TurnSet::matching(graph, |from, at, to| heights.allows(from, at, to));
            planner.ledger.turns = Turns::order(graph, lawful).unwrap_or(planner.ledger.turns);
        }
        if let Law::UpDown(heights) = law {
            planner.forbidden = TurnSet::matching(graph, |from, at, to| !heights.allows(from, at, to));
        }
        Greedy { planner, law, everywhere: graph.switches().collect() }
    }

    /// Routes each of `targets` anew, against the traffic to all others. A further pass can only lessen collisions.
    pub fn pass(&mut self, targets: impl IntoIterator<Item = Target>) -> Result<(), Stuck> {
        targets.into_iter().try_for_each(|target| self.route(target, diverse(target)))
    }

    /// Routes what is not the base LID of a host. Those come first, as most traffic goes to them.
    pub fn route_the_rest(&mut self) -> Result<(), Stuck> {
        let mut rest: Vec<Target> = self.planner.graph.targets().filter(|t| !t.is_host || t.offset > 0).collect();
        rest.sort_by_key(|target| (!target.is_host, target.offset, target.home));
        self.pass(rest)
    }

    /// Changes only the destinations that are not reached, or are reached by an unlawful turn.
    pub fn legalise(&mut self) -> Result<(), Stuck> {
        let graph = self.planner.graph;
        graph.targets().try_for_each(|target| {
            let lawless = matches!(self.law, Law::Anything);
            if self.planner.faults(target).is_empty() && (lawless || self.planner.admit_tables(target, &graph.leaves)) {
                return Ok(());
            }
            self.route(target, conservative(target))
        })
    }

    fn route(&mut self, target: Target, bias: impl Fn(&[Table], u32, u8, u32) -> u64 + Copy) -> Result<(), Stuck> {
        let (planner, everywhere) = (&mut self.planner, &self.everywhere);
        planner.lift(target, &planner.graph.leaves);
        match self.law {
            Law::Anything => planner.explore(target, everywhere, bias),
            // A table has one entry for all who come in. A switch that climbs, because that is shorter, bars the way
            // of those above it. If each descends whenever it can, none is barred.
            Law::UpDown(heights) | Law::Acyclic(heights) => {
                planner.solve(target, everywhere, bias).or_else(|Stuck| {
                    planner.solve(target, everywhere, |tables, at, port, peer| {
                        bias(tables, at, port, peer) + if heights.climbs(at, peer) { OVERRIDING } else { 0 }
                    })
                })?
            }
        }
        planner.commit(target, everywhere);
        planner.lay(target, &planner.graph.leaves);
        Ok(())
    }

    /// Whether a shortest path was refused for one of its turns.
    pub fn was_hindered(&self) -> bool {
        !self.planner.forbidden.is_empty()
    }

    pub fn into_tables(self) -> Vec<Table> {
        self.planner.tables
    }
}
