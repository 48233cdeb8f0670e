//! Bends the channel order of live tables until the routes that a fault broke can ascend it.

use std::ops::RangeInclusive;

use super::destination::PROHIBITIVE;
use super::{CHEAP_HOP, Mesh};
use crate::Lft;
use crate::engines::EFFORT;
use crate::engines::order::Order;
use crate::graph::{Destination, Graph};
use crate::verify::{Hop, Turns};

const FIRST_FINE: f32 = 0.5;
const LAST_FINE: f32 = 4e3;
/// How often the order is revised while the fine rises. The slower it rises, the fewer routes give way.
const STEPS: RangeInclusive<usize> = 8..=96;
const MOST_TRIES: usize = 16;

/// Tables in which the entries for `hosts` that `live` lacks are filled in. Each try bends the order that the `turns`
/// have in another way, and with it a few other routes.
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
        let order = Order::by_key(graph, seed, |channel| turns.level(channel));
        Mesh::new(graph, hosts, order, CHEAP_HOP).repair(live, steps)
    })
}

impl Mesh<'_> {
    fn repair(mut self, live: &[Lft], steps: usize) -> Option<Vec<Lft>> {
        let graph = self.graph;
        let count = self.targets.len();
        self.live = self.targets.iter().map(|target| target.entries(live)).collect();
        self.ports = self.live.clone();
        // The traffic of the live routes that arrive.
        let mut working: Vec<Hop> = Vec::new();
        let mut delivered = Vec::new();
        for (&target, ports) in self.targets.iter().zip(&self.live) {
            let delivers = graph.delivering(live, target);
            for hop in self.hops(target, ports) {
                self.load[hop.channel] += hop.flows;
                if delivers[graph.receiver(hop.channel) as usize] {
                    working.push(hop);
                }
            }
            delivered.push(delivers);
        }
        let growth = (LAST_FINE / FIRST_FINE).powf(1.0 / steps as f32);
        let mut fine = FIRST_FINE;
        for _ in 0..steps {
            for (index, delivers) in delivered.iter().enumerate() {
                // The order has changed since its routes gave way, and may now let them go back.
                if (0..graph.len()).any(|at| delivers[at] && self.live[index][at] != self.ports[index][at]) {
                    self.commit(self.route(index, PROHIBITIVE));
                }
            }
            let mut all_ascend = true;
            for index in 0..count {
                if let Some(rerouted) = self.force(index) {
                    all_ascend &= self.descending(&rerouted.new_hops).is_empty();
                    self.commit(rerouted);
                }
            }
            if all_ascend {
                return Some(self.tables(live.to_vec()));
            }
            for index in 0..count {
                self.weigh(&self.hops(self.targets[index], &self.ports[index]), fine);
            }
            self.weigh(&working, 0.0);
            self.order.revise(0.5);
            fine *= growth;
        }
        None
    }
}
