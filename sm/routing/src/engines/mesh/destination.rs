//! Chooses the routes to one destination of a mesh. It changes nothing, so several run side by side.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Mesh;
use crate::graph::{Destination, FULL_SPEED};
use crate::lft::NO_ROUTE;
use crate::verify::Hop;

const SHUNNED: f32 = 2e4;
pub(super) const PROHIBITIVE: f32 = 1e6;
/// The cost of changing an entry of a live table.
const CHANGE: f32 = 50.0;

/// New entries for one destination, and its traffic before and after.
pub(super) struct Rerouted {
    pub index: usize,
    pub ports: Vec<u8>,
    pub old_hops: Vec<Hop>,
    pub new_hops: Vec<Hop>,
}

impl Mesh<'_> {
    /// The cheapest routes, where each turn that descends costs `fine`.
    pub(super) fn route(&self, index: usize, fine: f32) -> Rerouted {
        let old_hops = self.hops(self.targets[index], &self.ports[index]);
        let ports = self.cheapest_ports(index, &self.tolls(index, &old_hops), &vec![0.0; self.graph.len()], fine);
        Rerouted { index, new_hops: self.hops(self.targets[index], &ports), ports, old_hops }
    }

    /// As [`Mesh::route_ascending`], or `None` if the present routes arrive and ascend.
    pub(super) fn force(&self, index: usize) -> Option<Rerouted> {
        let graph = self.graph;
        let target = self.targets[index];
        let old_hops = self.hops(target, &self.ports[index]);
        let delivers = graph.delivering_by(|at| self.ports[index][at as usize], target);
        let all_arrive = graph.switches().all(|at| delivers[at as usize] || !graph.connects(at, target));
        if all_arrive && self.descending(&old_hops).is_empty() {
            return None;
        }
        Some(self.route_ascending(index))
    }

    /// The cheapest routes that ascend. If there are none, they descend as seldom as can be.
    pub(super) fn route_ascending(&self, index: usize) -> Rerouted {
        let graph = self.graph;
        let target = self.targets[index];
        let old_hops = self.hops(target, &self.ports[index]);
        let tolls = self.tolls(index, &old_hops);
        let mut highest = None;
        // For each switch, the lowest place of a channel that it may leave by.
        let mut floor = vec![0.0; graph.len()];
        loop {
            let ports = self.cheapest_ports(index, &tolls, &floor, PROHIBITIVE);
            let new_hops = self.hops(target, &ports);
            let mut raised = false;
            // A switch on the way has taken a channel too low for these to come in.
            for mut at in self.descending(&new_hops) {
                let highest = highest.get_or_insert_with(|| self.order.highest_ports(target));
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
    pub(super) fn hops(&self, target: Destination, ports: &[u8]) -> Vec<Hop> {
        let graph = self.graph;
        let mut feeders = vec![0u32; graph.len()];
        for (at, &port) in (0..).zip(ports) {
            if let Some(peer) = graph.peer(at, port) {
                feeders[peer as usize] += 1;
            }
        }
        let mut flows = graph.senders.clone();
        let mut hops = Vec::with_capacity(graph.len());
        let mut ready: Vec<u32> = graph.switches().filter(|&at| feeders[at as usize] == 0).collect();
        while let Some(at) = ready.pop() {
            let Some(channel) = graph.departure(at, ports[at as usize]) else { continue };
            let peer = graph.receiver(channel);
            if flows[at as usize] > 0 && graph.connects(at, target) {
                let onward = (peer != target.home).then(|| ports[peer as usize]);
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

    /// What each channel costs a destination: the traffic to all others, and more for that to its rivals.
    ///
    /// Hosts that are neighbours tend to be sent to at once, by hosts that are neighbours too. So their routes should
    /// part, as should those to the LIDs of one port.
    fn tolls(&self, index: usize, own_hops: &[Hop]) -> Vec<f32> {
        let graph = self.graph;
        let target = self.targets[index];
        let per_route = 1.0 / self.targets.len() as f32 / f32::from(FULL_SPEED);
        let toll = |routes: u32, slowness: u8| routes as i32 as f32 * f32::from(slowness) * per_route;
        let mut tolls: Vec<f32> =
            self.load.iter().zip(&graph.slowness).map(|(&load, &slow)| toll(load, slow)).collect();
        for hop in own_hops {
            tolls[hop.channel] = toll(self.load[hop.channel] - hop.flows, graph.slowness[hop.channel]);
        }
        let near = graph.senders[target.home as usize] as usize;
        let neighbours = (index.saturating_sub(near - 1)..self.targets.len().min(index + near))
            .map(|other| (other, 1.0 - other.abs_diff(index) as f32 / near as f32));
        let base = graph.target(target.index() - usize::from(target.offset));
        let siblings =
            base.into_iter().flat_map(|base| graph.lids_of(base)).map(|lid| (self.index_of[lid.index()], 1.0));
        for (rival, weight) in neighbours.chain(siblings).filter(|&(rival, _)| rival != index) {
            for (at, &port) in (0..).zip(&self.ports[rival]) {
                if let Some(channel) = graph.departure(at, port) {
                    tolls[channel] += weight;
                }
            }
        }
        tolls
    }

    /// Dijkstra's algorithm from the destination. Costs are positive, so their bits sort as they do.
    fn cheapest_ports(&self, index: usize, tolls: &[f32], floor: &[f32], fine: f32) -> Vec<u8> {
        let graph = self.graph;
        let target = self.targets[index];
        let place = &self.order.place;
        let live = self.live.get(index);
        let mut cost = vec![f32::INFINITY; graph.len()];
        let mut ports = vec![NO_ROUTE; graph.len()];
        cost[target.home as usize] = 0.0;
        ports[target.home as usize] = target.port;
        let mut queue = BinaryHeap::with_capacity(2 * graph.len());
        queue.push(Reverse(u64::from(target.home)));
        while let Some(Reverse(entry)) = queue.pop() {
            let via = entry as u32;
            if cost[via as usize].to_bits() != (entry >> 32) as u32 {
                continue;
            }
            let onward = graph.departure(via, ports[via as usize]).map_or(f32::INFINITY, |channel| place[channel]);
            let base = cost[via as usize] + self.hop + if graph.shuns(via, target) { SHUNNED } else { 0.0 };
            for cable in graph.cables(via) {
                let channel = graph.arrival(via, cable.port);
                let peer = cable.peer as usize;
                let ascends = (place[channel] < onward) & (place[channel] >= floor[peer]);
                let changes = live.is_some_and(|live| live[peer] != cable.peer_port);
                let offer = base + tolls[channel] + f32::from(!ascends) * fine + f32::from(changes) * CHANGE;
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
