//! Chooses the routes to one destination of a mesh. It changes nothing, so several run side by side.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::MeshRouter;
use crate::graph::{Destination, FULL_SPEED};
use crate::lft::NO_ROUTE;
use crate::verify::Hop;

/// The cost of passing through an untrusted switch.
const UNTRUSTED_COST: f32 = 2e4;
/// A penalty so high that a route descends only where it has no other way.
pub(super) const PROHIBITIVE: f32 = 1e6;
/// The cost of changing an entry of a live table.
const CHANGE_COST: f32 = 50.0;

/// New entries for one destination, and its traffic before and after.
pub(super) struct Rerouted {
    pub index: usize,
    pub ports: Vec<u8>,
    pub old_hops: Vec<Hop>,
    pub new_hops: Vec<Hop>,
}

impl MeshRouter<'_> {
    /// The cheapest routes, where each turn that descends costs `penalty`.
    pub(super) fn route(&self, index: usize, penalty: f32) -> Rerouted {
        let old_hops = self.hops(self.destinations[index], &self.ports[index]);
        let ports =
            self.cheapest_ports(index, &self.channel_costs(index, &old_hops), &vec![0.0; self.graph.len()], penalty);
        Rerouted { index, new_hops: self.hops(self.destinations[index], &ports), ports, old_hops }
    }

    /// As [`MeshRouter::route_ascending`], or `None` if the present routes arrive and ascend.
    pub(super) fn route_unless_ascending(&self, index: usize) -> Option<Rerouted> {
        let graph = self.graph;
        let destination = self.destinations[index];
        let old_hops = self.hops(destination, &self.ports[index]);
        let delivers = graph.delivering_by(|at| self.ports[index][at as usize], destination);
        let all_arrive = graph.switches().all(|at| delivers[at as usize] || !graph.connects(at, destination));
        if all_arrive && self.descending(&old_hops).is_empty() {
            return None;
        }
        Some(self.route_ascending(index))
    }

    /// The cheapest routes that ascend. If there are none, they descend as seldom as can be.
    pub(super) fn route_ascending(&self, index: usize) -> Rerouted {
        let graph = self.graph;
        let destination = self.destinations[index];
        let old_hops = self.hops(destination, &self.ports[index]);
        let channel_costs = self.channel_costs(index, &old_hops);
        let mut highest = None;
        // For each switch, the lowest place of a channel that it may leave by.
        let mut floor = vec![0.0; graph.len()];
        loop {
            let ports = self.cheapest_ports(index, &channel_costs, &floor, PROHIBITIVE);
            let new_hops = self.hops(destination, &ports);
            let mut raised = false;
            // A switch further on has chosen a channel too low for this traffic to ascend to. Along the path that
            // leaves most room, each switch is made to choose at least as high, and the search is repeated.
            for mut at in self.descending(&new_hops) {
                let highest = highest.get_or_insert_with(|| self.order.highest_ports(destination));
                while let Some(channel) = graph.departure(at, highest[at as usize])
                    && floor[at as usize] < self.order.place[channel]
                {
                    floor[at as usize] = self.order.place[channel];
                    raised = true;
                    at = graph.receiver(channel);
                }
            }
            if !raised {
                return Rerouted { index, ports, old_hops, new_hops };
            }
        }
    }

    /// The traffic from all hosts, once for each channel that it crosses. `ports` has each switch's entry.
    pub(super) fn hops(&self, destination: Destination, ports: &[u8]) -> Vec<Hop> {
        let graph = self.graph;
        // A switch is ready once all switches that send to it have passed on their flows.
        let mut feeders = vec![0u32; graph.len()];
        for (at, &port) in (0..).zip(ports) {
            if let Some(peer) = graph.peer(at, port) {
                feeders[peer as usize] += 1;
            }
        }
        let mut flows = graph.host_counts.clone();
        let mut hops = Vec::with_capacity(graph.len());
        let mut ready: Vec<u32> = graph.switches().filter(|&at| feeders[at as usize] == 0).collect();
        while let Some(at) = ready.pop() {
            let Some(channel) = graph.departure(at, ports[at as usize]) else { continue };
            let peer = graph.receiver(channel);
            if flows[at as usize] > 0 && graph.connects(at, destination) {
                let onward = (peer != destination.home).then(|| ports[peer as usize]);
                hops.push(Hop { channel, flows: flows[at as usize], onward });
            }
            flows[peer as usize] += flows[at as usize];
            feeders[peer as usize] -= 1;
            if feeders[peer as usize] == 0 {
                ready.push(peer);
            }
        }
        hops
    }

    /// The switches from which traffic goes on to a turn that descends.
    pub(super) fn descending(&self, hops: &[Hop]) -> Vec<u32> {
        let descends = |hop: &&Hop| hop.onward.is_some_and(|port| self.order.descends(hop.channel, port));
        hops.iter().filter(descends).map(|hop| self.graph.sender(hop.channel).0).collect()
    }

    /// What each channel costs a destination: the traffic to all other destinations, and more for the routes to
    /// neighbouring hosts and to the other LIDs of its port.
    ///
    /// Hosts that are neighbours tend to be sent to at once, by hosts that are neighbours too. So their routes should
    /// use different channels, as should those to the LIDs of one port.
    fn channel_costs(&self, index: usize, own_hops: &[Hop]) -> Vec<f32> {
        let graph = self.graph;
        let destination = self.destinations[index];
        let per_route = 1.0 / self.destinations.len() as f32 / f32::from(FULL_SPEED);
        let cost_of = |routes: u32, slowness: u8| routes as i32 as f32 * f32::from(slowness) * per_route;
        let mut channel_costs: Vec<f32> =
            self.load.iter().zip(&graph.slowness).map(|(&load, &slow)| cost_of(load, slow)).collect();
        for hop in own_hops {
            channel_costs[hop.channel] = cost_of(self.load[hop.channel] - hop.flows, graph.slowness[hop.channel]);
        }
        let near = graph.host_counts[destination.home as usize] as usize;
        let neighbours = (index.saturating_sub(near - 1)..self.destinations.len().min(index + near))
            .map(|other| (other, 1.0 - other.abs_diff(index) as f32 / near as f32));
        let base = graph.destination(destination.index() - usize::from(destination.offset));
        let siblings =
            base.into_iter().flat_map(|base| graph.lids_of(base)).map(|lid| (self.index_of[lid.index()], 1.0));
        for (other_index, weight) in neighbours.chain(siblings).filter(|&(other_index, _)| other_index != index) {
            for (at, &port) in (0..).zip(&self.ports[other_index]) {
                if let Some(channel) = graph.departure(at, port) {
                    channel_costs[channel] += weight;
                }
            }
        }
        channel_costs
    }

    /// Each switch's port on its cheapest path, by Dijkstra's algorithm from the destination. A hop pays `penalty` if
    /// its turn descends, or if its channel lies below the `floor` of the switch that it leaves.
    fn cheapest_ports(&self, index: usize, channel_costs: &[f32], floor: &[f32], penalty: f32) -> Vec<u8> {
        let graph = self.graph;
        let destination = self.destinations[index];
        let place = &self.order.place;
        let live = self.live.get(index);
        let mut cost = vec![f32::INFINITY; graph.len()];
        let mut ports = vec![NO_ROUTE; graph.len()];
        cost[destination.home as usize] = 0.0;
        ports[destination.home as usize] = destination.port;
        // An entry holds a cost in its high half and a switch in its low half. Costs are positive, so their bits sort
        // as the costs do.
        let mut queue = BinaryHeap::with_capacity(2 * graph.len());
        queue.push(Reverse(u64::from(destination.home)));
        while let Some(Reverse(entry)) = queue.pop() {
            let via = entry as u32;
            if cost[via as usize].to_bits() != (entry >> 32) as u32 {
                continue;
            }
            let onward = graph.departure(via, ports[via as usize]).map_or(f32::INFINITY, |channel| place[channel]);
            let base =
                cost[via as usize] + self.hop_cost + if graph.avoids(via, destination) { UNTRUSTED_COST } else { 0.0 };
            for cable in graph.cables(via) {
                let channel = graph.arrival(via, cable.port);
                let peer = cable.peer as usize;
                let ascends = (place[channel] < onward) & (place[channel] >= floor[peer]);
                let changes = live.is_some_and(|live| live[peer] != cable.peer_port);
                let offer =
                    base + channel_costs[channel] + f32::from(!ascends) * penalty + f32::from(changes) * CHANGE_COST;
                if offer < cost[peer] {
                    cost[peer] = offer;
                    ports[peer] = cable.peer_port;
                    queue.push(Reverse(u64::from(offer.to_bits()) << 32 | u64::from(cable.peer)));
                }
            }
        }
        ports
    }
}
