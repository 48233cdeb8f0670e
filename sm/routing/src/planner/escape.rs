//! The last resort for a destination that the usual search cannot route without closing a cycle.
//!
//! The levels of the channel dependency graph are an order that every route ascends. If the turns of a spanning tree
//! ascend it too, every switch has an ascending path, and one search finds them all.

use std::collections::BinaryHeap;

use super::{NoAllowedPath, Planner, Scope};
use crate::graph::{Channel, Destination};
use crate::lft::NO_ROUTE;

/// The number of hops of a switch whose route does not arrive, or does not ascend.
const UNSERVED: u32 = u32::MAX;

impl Planner<'_> {
    /// Gives every switch an ascending route to the destination, and moves working routes where they bar the way.
    ///
    /// The destination's present flows must be counted in the channel load, because they are subtracted first.
    pub fn escape(&mut self, destination: Destination) -> Result<(), NoAllowedPath> {
        let graph = self.graph;
        self.subtract_flows(destination, &graph.leaves);
        self.tables[destination.home as usize].set(destination.index(), destination.port);
        let highest = self.highest_ports(destination);
        let mut hops = self.ascending_hops(destination);
        let mut unserved: Vec<u32> = graph.switches().filter(|&at| hops[at as usize] == UNSERVED).collect();
        let distance = graph.distances([destination.home]);
        unserved.sort_by_key(|&at| distance[at as usize]);
        for at in unserved {
            let needs_a_way = graph.is_leaf(at) && graph.connects(at, destination);
            if hops[at as usize] == UNSERVED && !self.join_a_neighbour(destination, at, &mut hops) && needs_a_way {
                self.climb(destination, at, &highest, &mut hops)?;
            }
        }
        self.add_flows(destination, &graph.leaves);
        // This serves the switches without hosts. It fails if the only way leads through a switch that is untrusted.
        match self.restore(destination, Scope::BrokenRoutes, |_| u64::MAX) {
            Err(NoAllowedPath) if !graph.all_serve(&self.tables, destination) => Err(NoAllowedPath),
            _ => Ok(()),
        }
    }

    /// Whether a packet that arrives by `channel` is delivered there, or goes on by a higher channel.
    fn ascends_after(&self, destination: Destination, channel: Channel) -> bool {
        let at = self.graph.receiver(channel);
        at == destination.home
            || self.channel_load.turns.ascends(self.graph, channel, destination.entry(&self.tables, at))
    }

    /// For each switch, the hops of its route if that arrives and ascends.
    fn ascending_hops(&self, destination: Destination) -> Vec<u32> {
        let mut hops = vec![UNSERVED; self.graph.len()];
        hops[destination.home as usize] = 0;
        let mut served = vec![destination.home];
        while let Some(via) = served.pop() {
            for cable in self.graph.cables(via) {
                let comes_here = destination.entry(&self.tables, cable.peer) == cable.peer_port;
                if comes_here
                    && hops[cable.peer as usize] == UNSERVED
                    && self.ascends_after(destination, self.graph.arrival(via, cable.port))
                {
                    hops[cable.peer as usize] = hops[via as usize] + 1;
                    served.push(cable.peer);
                }
            }
        }
        hops
    }

    /// Has a switch send to the nearest neighbour that is served and can take it. Gives whether there is one.
    fn join_a_neighbour(&mut self, destination: Destination, at: u32, hops: &mut [u32]) -> bool {
        let mut best = None;
        for cable in self.graph.cables(at) {
            let channel = self.graph.arrival(cable.peer, cable.peer_port);
            if hops[cable.peer as usize] != UNSERVED && self.ascends_after(destination, channel) {
                let is_untrusted = self.graph.avoids(cable.peer, destination);
                let offer = (is_untrusted, hops[cable.peer as usize], self.channel_load.routes[channel], cable.port);
                best = Some(best.map_or(offer, |best| offer.min(best)));
            }
        }
        let Some((_, hops_beyond, _, port)) = best else { return false };
        self.tables[at as usize].set(destination.index(), port);
        hops[at as usize] = hops_beyond + 1;
        true
    }

    /// Follows the `highest` ports from a switch, and writes them into the tables until a route can be joined. A served
    /// switch on the way only moves to a higher channel, so those that send to it stay served.
    fn climb(
        &mut self,
        destination: Destination,
        mut at: u32,
        highest: &[u8],
        hops: &mut [u32],
    ) -> Result<(), NoAllowedPath> {
        let mut path = Vec::new();
        loop {
            let channel = self.graph.departure(at, highest[at as usize]).ok_or(NoAllowedPath)?;
            self.tables[at as usize].set(destination.index(), highest[at as usize]);
            path.push(at);
            at = self.graph.receiver(channel);
            if hops[at as usize] != UNSERVED && self.ascends_after(destination, channel) {
                break;
            }
        }
        for (count, &switch) in (hops[at as usize] + 1..).zip(path.iter().rev()) {
            hops[switch as usize] = count;
        }
        Ok(())
    }

    /// For each switch, the port of the highest channel from which an ascending path leads to `destination`.
    fn highest_ports(&self, destination: Destination) -> Vec<u8> {
        let mut ports = vec![NO_ROUTE; self.graph.len()];
        let mut offers = BinaryHeap::from([(u32::MAX, destination.home, destination.port)]);
        while let Some((ceiling, via, port)) = offers.pop() {
            if ports[via as usize] != NO_ROUTE {
                continue;
            }
            ports[via as usize] = port;
            for cable in self.graph.cables(via) {
                let level = self.channel_load.turns.level(self.graph.arrival(via, cable.port));
                if level < ceiling && ports[cable.peer as usize] == NO_ROUTE {
                    offers.push((level, cable.peer, cable.peer_port));
                }
            }
        }
        ports
    }
}
