//! Routes a fabric that is no tree, where the shortest paths make credit loops.
//!
//! Routes have no credit loop if the channels can be put in an order that every route ascends. This finds the routes
//! and the order together. Destinations are routed again and again by the least traffic, with a fine for each turn
//! that descends; in between, each channel moves to the place that suits most of its flows. The fine rises until
//! hardly a route pays it, and then those few are forced to ascend.

mod destination;
mod room;

use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;

use self::destination::Rerouted;
pub(crate) use self::room::ways_to_make_room;
use super::batches;
use super::order::Order;
use crate::Lft;
use crate::graph::{Destination, Graph};
use crate::lft::NO_ROUTE;
use crate::planner::Stuck;
use crate::verify::Hop;

// Costs are in the flows that a flow can expect to meet when all hosts send at once.
const FIRST_FINE: f32 = 2.0;
const LAST_FINE: f32 = 60.0;
/// A hop's own cost where detours are welcome, and where they are not.
pub(super) const CHEAP_HOP: f32 = 0.1;
pub(super) const DEAR_HOP: f32 = 100.0;

/// The share of the demand for turns that the order forgets in one pass.
const FORGETTING: f32 = 0.7;
/// How often the order is revised while the fine rises: so many times in each pass, but no more than so many in all.
const STEPS_PER_PASS: usize = 8;
const MOST_STEPS: usize = 64;
const REBALANCING_PASSES: usize = 2;

pub(super) struct Mesh<'a> {
    graph: &'a Graph,
    /// The hosts in their order, once for each of their LIDs.
    targets: Vec<Destination>,
    /// For each LID of a host, its index in `targets`.
    index_of: Vec<usize>,
    hop: f32,
    /// For each of `targets`, each switch's entry.
    ports: Vec<Vec<u8>>,
    /// The same of the tables that the switches hold, if this is a repair.
    live: Vec<Vec<u8>>,
    load: Vec<u32>,
    order: Order<'a>,
}

impl<'a> Mesh<'a> {
    pub fn new(graph: &'a Graph, hosts: &[Destination], order: Order<'a>, hop: f32) -> Mesh<'a> {
        let mut targets: Vec<Destination> = hosts.iter().flat_map(|&host| graph.lids_of(host)).collect();
        targets.sort_by_key(|target| target.offset);
        let mut index_of = vec![0; graph.by_lid.len()];
        for (index, target) in targets.iter().enumerate() {
            index_of[target.index()] = index;
        }
        let ports = vec![vec![NO_ROUTE; graph.len()]; targets.len()];
        Mesh { graph, targets, index_of, hop, ports, live: Vec::new(), load: vec![0; graph.channel_limit()], order }
    }

    /// The hosts' entries and their loads, after about so many passes over them.
    pub fn learn(mut self, passes: usize, cancel: &AtomicBool) -> Result<(Vec<Lft>, Vec<u32>), Stuck> {
        let all: Vec<usize> = (0..self.targets.len()).collect();
        let steps = MOST_STEPS.min(passes * STEPS_PER_PASS);
        let slices = steps.div_ceil(passes);
        let growth = (LAST_FINE / FIRST_FINE).powf(1.0 / steps as f32);
        self.pass(&all, 0.0, cancel, |mesh, index| Some(mesh.route(index, CHEAP_HOP)))?;
        let mut fine = FIRST_FINE;
        for step in 0..steps {
            self.order.revise(1.0 - FORGETTING / slices as f32);
            let slice: Vec<usize> = (step % slices..all.len()).step_by(slices).collect();
            self.pass(&slice, fine, cancel, |mesh, index| Some(mesh.route(index, fine)))?;
            fine *= growth;
        }
        if !self.pass(&all, 0.0, cancel, Mesh::force)? {
            return Err(Stuck);
        }
        Ok((self.tables(vec![self.graph.blank_table(); self.graph.len()]), self.load))
    }

    /// Routes each host of sound `live` tables again by the least traffic, and leaves the order as it is.
    pub fn rebalance(mut self, live: &[Lft], cancel: &AtomicBool) -> Option<Vec<Lft>> {
        self.ports = self.targets.iter().map(|target| target.entries(live)).collect();
        for index in 0..self.targets.len() {
            for hop in self.hops(self.targets[index], &self.ports[index]) {
                self.load[hop.channel] += hop.flows;
            }
        }
        let all: Vec<usize> = (0..self.targets.len()).collect();
        for _ in 0..REBALANCING_PASSES {
            self.pass(&all, 0.0, cancel, |mesh, index| Some(mesh.route_ascending(index))).ok()?;
        }
        Some(self.tables(live.to_vec()))
    }

    /// Has `route` choose for each of `indexes`, a batch at a time on all cores. Gives whether all new routes ascend.
    fn pass(
        &mut self,
        indexes: &[usize],
        fine: f32,
        cancel: &AtomicBool,
        route: impl Fn(&Self, usize) -> Option<Rerouted> + Sync,
    ) -> Result<bool, Stuck> {
        let mut all_ascend = true;
        for batch in batches(indexes, self.targets.len()) {
            if cancel.load(Ordering::Relaxed) {
                return Err(Stuck);
            }
            let results: Vec<Rerouted> = batch.par_iter().filter_map(|&index| route(self, index)).collect();
            for rerouted in results {
                all_ascend &= self.weigh(&rerouted.new_hops, fine);
                self.commit(rerouted);
            }
        }
        Ok(all_ascend)
    }

    fn commit(&mut self, rerouted: Rerouted) {
        for hop in &rerouted.old_hops {
            self.load[hop.channel] -= hop.flows;
        }
        for hop in &rerouted.new_hops {
            self.load[hop.channel] += hop.flows;
        }
        self.ports[rerouted.index] = rerouted.ports;
    }

    /// Tells the order which turns are taken, and gives whether all ascend. A turn that is taken despite the fine
    /// counts for that much more.
    fn weigh(&mut self, hops: &[Hop], fine: f32) -> bool {
        let mut all_ascend = true;
        for hop in hops {
            if let Some(port) = hop.onward {
                let descends = self.order.descends(hop.channel, port);
                self.order.want(hop.channel, port, hop.flows as f32 * if descends { 1.0 + fine } else { 1.0 });
                all_ascend &= !descends;
            }
        }
        all_ascend
    }

    /// `tables` with the hosts' entries filled in.
    fn tables(&self, mut tables: Vec<Lft>) -> Vec<Lft> {
        for (at, table) in tables.iter_mut().enumerate() {
            let mut entries = table.to_vec();
            for (target, ports) in self.targets.iter().zip(&self.ports) {
                entries[target.index()] = ports[at];
            }
            *table = entries.into();
        }
        tables
    }
}
