//! Routes a fabric that is no tree, where the shortest paths make credit loops.
//!
//! Routes have no credit loop if the channels can be put in an order that every route ascends. This finds the routes
//! and the order together. Destinations are routed again and again by the least traffic, with a penalty for each turn
//! that descends; in between, each channel moves to the place that suits most of its flows. The penalty rises until
//! hardly a route pays it, and then those few are forced to ascend.

mod destination;
mod room;

use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;

use self::destination::Rerouted;
pub(crate) use self::room::ways_to_make_room;
use super::batches;
use super::order::ChannelOrder;
use crate::Lft;
use crate::graph::{Destination, Graph};
use crate::lft::NO_ROUTE;
use crate::planner::NoAllowedPath;
use crate::verify::Hop;

// Costs are in the flows that a flow can expect to meet when all hosts send at once.
const FIRST_PENALTY: f32 = 2.0;
const LAST_PENALTY: f32 = 60.0;
/// A hop's own cost where detours are welcome, and where they are not.
pub(super) const CHEAP_HOP: f32 = 0.1;
pub(super) const COSTLY_HOP: f32 = 100.0;

/// The share of the demand for turns that the order forgets in one pass.
const FORGETTING: f32 = 0.7;
/// How often the order is revised while the penalty rises: so many times in each pass, but no more than so many in all.
const STEPS_PER_PASS: usize = 8;
const MOST_STEPS: usize = 64;
const REBALANCING_PASSES: usize = 2;

/// The routes to all hosts of a mesh, their load, and the channel order that they should ascend.
///
/// Each use makes one and calls one method: [`MeshRouter::route_and_order`] to route from scratch,
/// [`MeshRouter::rebalance`] to improve live tables, or `repair` after a fault. Destinations are named by their index
/// in `destinations`.
pub(super) struct MeshRouter<'a> {
    graph: &'a Graph,
    /// The hosts in their order, once for each of their LIDs.
    destinations: Vec<Destination>,
    /// For each LID of a host, its index in `destinations`.
    index_of: Vec<usize>,
    /// The cost of a hop apart from its traffic: [`CHEAP_HOP`] or [`COSTLY_HOP`].
    hop_cost: f32,
    /// For each of `destinations`, each switch's entry.
    ports: Vec<Vec<u8>>,
    /// As `ports`, but of the tables that the switches hold. It is empty unless this is a repair.
    live: Vec<Vec<u8>>,
    /// For each channel, the flows that `ports` put on it.
    load: Vec<u32>,
    order: ChannelOrder<'a>,
}

impl<'a> MeshRouter<'a> {
    pub fn new(graph: &'a Graph, hosts: &[Destination], order: ChannelOrder<'a>, hop_cost: f32) -> MeshRouter<'a> {
        let mut destinations: Vec<Destination> = hosts.iter().flat_map(|&host| graph.lids_of(host)).collect();
        destinations.sort_by_key(|destination| destination.offset);
        let mut index_of = vec![0; graph.by_lid.len()];
        for (index, destination) in destinations.iter().enumerate() {
            index_of[destination.index()] = index;
        }
        let ports = vec![vec![NO_ROUTE; graph.len()]; destinations.len()];
        MeshRouter {
            graph,
            destinations,
            index_of,
            hop_cost,
            ports,
            live: Vec::new(),
            load: vec![0; graph.channel_limit()],
            order,
        }
    }

    /// Finds the routes and the order together, in about so many `passes` over the hosts. Gives tables that have only
    /// the hosts' entries, and the load of each channel.
    pub fn route_and_order(
        mut self,
        passes: usize,
        cancel: &AtomicBool,
    ) -> Result<(Vec<Lft>, Vec<u32>), NoAllowedPath> {
        let all: Vec<usize> = (0..self.destinations.len()).collect();
        let steps = MOST_STEPS.min(passes * STEPS_PER_PASS);
        let slices = steps.div_ceil(passes);
        let growth = (LAST_PENALTY / FIRST_PENALTY).powf(1.0 / steps as f32);
        self.pass(&all, 0.0, cancel, |mesh, index| Some(mesh.route(index, CHEAP_HOP)))?;
        let mut penalty = FIRST_PENALTY;
        for step in 0..steps {
            self.order.revise(1.0 - FORGETTING / slices as f32);
            let slice: Vec<usize> = (step % slices..all.len()).step_by(slices).collect();
            self.pass(&slice, penalty, cancel, |mesh, index| Some(mesh.route(index, penalty)))?;
            penalty *= growth;
        }
        if !self.pass(&all, 0.0, cancel, MeshRouter::route_unless_ascending)? {
            return Err(NoAllowedPath);
        }
        Ok((self.tables(vec![self.graph.blank_table(); self.graph.len()]), self.load))
    }

    /// Routes each host of sound `live` tables again by the least traffic, and leaves the order as it is.
    pub fn rebalance(mut self, live: &[Lft], cancel: &AtomicBool) -> Option<Vec<Lft>> {
        self.ports = self.destinations.iter().map(|destination| destination.entries(live)).collect();
        for index in 0..self.destinations.len() {
            for hop in self.hops(self.destinations[index], &self.ports[index]) {
                self.load[hop.channel] += hop.flows;
            }
        }
        let all: Vec<usize> = (0..self.destinations.len()).collect();
        for _ in 0..REBALANCING_PASSES {
            self.pass(&all, 0.0, cancel, |mesh, index| Some(mesh.route_ascending(index))).ok()?;
        }
        Some(self.tables(live.to_vec()))
    }

    /// Has `route` choose for each of `indexes`, a batch at a time on all cores. Gives whether all new routes ascend.
    fn pass(
        &mut self,
        indexes: &[usize],
        penalty: f32,
        cancel: &AtomicBool,
        route: impl Fn(&Self, usize) -> Option<Rerouted> + Sync,
    ) -> Result<bool, NoAllowedPath> {
        let mut all_ascend = true;
        for batch in batches(indexes, self.destinations.len()) {
            if cancel.load(Ordering::Relaxed) {
                return Err(NoAllowedPath);
            }
            let results: Vec<Rerouted> = batch.par_iter().filter_map(|&index| route(self, index)).collect();
            for rerouted in results {
                all_ascend &= self.record_demand(&rerouted.new_hops, penalty);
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

    /// Adds the turns of `hops` to the order's demand, and gives whether all of them ascend. A turn that is taken
    /// despite the penalty is needed badly, so it counts for that much more.
    fn record_demand(&mut self, hops: &[Hop], penalty: f32) -> bool {
        let mut all_ascend = true;
        for hop in hops {
            if let Some(port) = hop.onward {
                let descends = self.order.descends(hop.channel, port);
                let weight = if descends { 1.0 + penalty } else { 1.0 };
                self.order.add_demand(hop.channel, port, hop.flows as f32 * weight);
                all_ascend &= !descends;
            }
        }
        all_ascend
    }

    /// `tables` with the hosts' entries filled in.
    fn tables(&self, mut tables: Vec<Lft>) -> Vec<Lft> {
        for (at, table) in tables.iter_mut().enumerate() {
            let mut entries = table.to_vec();
            for (destination, ports) in self.destinations.iter().zip(&self.ports) {
                entries[destination.index()] = ports[at];
            }
            *table = entries.into();
        }
        tables
    }
}
