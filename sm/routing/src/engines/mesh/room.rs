//! Changes the channel order of live tables until the routes that a fault broke can ascend it. Some routes that still
//! work have to move for that.

use std::ops::RangeInclusive;

use super::destination::PROHIBITIVE;
use super::{CHEAP_HOP, MeshRouter};
use crate::Lft;
use crate::engines::EFFORT;
use crate::engines::order::ChannelOrder;
use crate::graph::{Destination, Graph};
use crate::verify::{Hop, Turns};

const FIRST_PENALTY: f32 = 0.5;
const LAST_PENALTY: f32 = 4e3;
/// How often the order is revised while the penalty rises. The slower it rises, the fewer routes give way.
const STEPS: RangeInclusive<usize> = 8..=96;
const MOST_TRIES: usize = 16;

/// Candidate tables, in which the entries for `hosts` that `live` lacks are filled in. Each try starts from the order
/// that `turns` have and revises it with another random seed, so each moves a different few of the other routes.
pub(crate) fn ways_to_make_room(
    graph: &Graph,
    hosts: &[Destination],
    live: &[Lft],
    turns: &Turns,
) -> impl Iterator<Item = Vec<Lft>> {
    let affordable = EFFORT / graph.work_of_a_pass();
    let steps = affordable.clamp(*STEPS.start(), *STEPS.end());
    let tries = (affordable / steps).clamp(1, MOST_TRIES);
    (1..=tries as u64).filter_map(move |seed| {
        let order = ChannelOrder::by_key(graph, seed, |channel| turns.level(channel));
        MeshRouter::new(graph, hosts, order, CHEAP_HOP).repair(live, steps)
    })
}

impl MeshRouter<'_> {
    /// Forces every route to ascend, and revises the order with a higher penalty whenever some cannot. `None` if
    /// `steps` revisions are not enough.
    fn repair(mut self, live: &[Lft], steps: usize) -> Option<Vec<Lft>> {
        let graph = self.graph;
        let count = self.destinations.len();
        self.live = self.destinations.iter().map(|destination| destination.entries(live)).collect();
        self.ports = self.live.clone();
        // The traffic of the live routes that arrive.
        let mut working: Vec<Hop> = Vec::new();
        let mut delivered = Vec::new();
        for (&destination, ports) in self.destinations.iter().zip(&self.live) {
            let delivers = graph.delivering(live, destination);
            for hop in self.hops(destination, ports) {
                self.load[hop.channel] += hop.flows;
                if delivers[graph.receiver(hop.channel) as usize] {
                    working.push(hop);
                }
            }
            delivered.push(delivers);
        }
        let growth = (LAST_PENALTY / FIRST_PENALTY).powf(1.0 / steps as f32);
        let mut penalty = FIRST_PENALTY;
        for _ in 0..steps {
            for (index, delivers) in delivered.iter().enumerate() {
                // The order has changed since its routes gave way, and may now let them go back.
                if (0..graph.len()).any(|at| delivers[at] && self.live[index][at] != self.ports[index][at]) {
                    self.commit(self.route(index, PROHIBITIVE));
                }
            }
            let mut all_ascend = true;
            for index in 0..count {
                if let Some(rerouted) = self.route_unless_ascending(index) {
                    all_ascend &= self.descending(&rerouted.new_hops).is_empty();
                    self.commit(rerouted);
                }
            }
            if all_ascend {
                return Some(self.tables(live.to_vec()));
            }
            for index in 0..count {
                self.record_demand(&self.hops(self.destinations[index], &self.ports[index]), penalty);
            }
            self.record_demand(&working, 0.0);
            self.order.revise(0.5);
            penalty *= growth;
        }
        None
    }
}
