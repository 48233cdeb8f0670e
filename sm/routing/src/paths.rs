//! Follows the packets for one destination through the tables.

use crate::Lft;
use crate::graph::{Channel, Destination, Graph, first_visit};

/// What becomes of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Delivered,
    Dropped,
    Looping,
}

impl Graph {
    /// Follows one packet, and shows each channel that it crosses to `visit`.
    pub fn walk(&self, tables: &[Lft], from: u32, destination: Destination, visit: impl FnMut(Channel)) -> Fate {
        self.walk_by(|at| destination.entry(tables, at), from, destination, visit)
    }

    /// As [`Graph::walk`], where `entry` gives each switch's port.
    pub fn walk_by(
        &self,
        entry: impl Fn(u32) -> u8,
        mut at: u32,
        destination: Destination,
        mut visit: impl FnMut(Channel),
    ) -> Fate {
        for _ in 0..self.len() {
            let port = entry(at);
            if at == destination.home && port == destination.port {
                return Fate::Delivered;
            }
            let Some(channel) = self.departure(at, port) else { return Fate::Dropped };
            visit(channel);
            at = self.receiver(channel);
        }
        Fate::Looping
    }

    /// Whether a packet from `switch` arrives. It is also true if no cables lead there, since no table could do better.
    pub fn serves(&self, tables: &[Lft], switch: u32, destination: Destination) -> bool {
        !self.connects(switch, destination) || self.walk(tables, switch, destination, |_| ()) == Fate::Delivered
    }

    /// For each switch, whether its packets arrive.
    pub fn delivering(&self, tables: &[Lft], destination: Destination) -> Vec<bool> {
        self.delivering_by(|at| destination.entry(tables, at), destination)
    }

    /// As [`Graph::delivering`], where `entry` gives each switch's port.
    pub fn delivering_by(&self, entry: impl Fn(u32) -> u8, destination: Destination) -> Vec<bool> {
        let mut delivers = vec![false; self.len()];
        let mut followed = vec![false; self.len()];
        let mut trail = Vec::new();
        let home = destination.home as usize;
        delivers[home] = entry(destination.home) == destination.port;
        followed[home] = true;
        for from in self.switches() {
            let mut end = Some(from);
            while let Some(at) = end
                && first_visit(&mut followed[at as usize])
            {
                trail.push(at);
                end = self.peer(at, entry(at));
            }
            let arrives = end.is_some_and(|end| delivers[end as usize]);
            for at in trail.drain(..) {
                delivers[at as usize] = arrives;
            }
        }
        delivers
    }

    /// Whether every switch [serves](Graph::serves) `destination`.
    pub fn all_serve(&self, tables: &[Lft], destination: Destination) -> bool {
        (0..)
            .zip(self.delivering(tables, destination))
            .all(|(at, delivers)| delivers || !self.connects(at, destination))
    }

    /// `seeds`, and each switch whose route to `destination` passes one of them. `seen` is all false before and after.
    pub fn upstream(&self, tables: &[Lft], destination: Destination, seeds: &[u32], seen: &mut [bool]) -> Vec<u32> {
        let mut found: Vec<u32> = seeds.to_vec();
        found.retain(|&seed| first_visit(&mut seen[seed as usize]));
        let mut next = 0;
        while let Some(&at) = found.get(next) {
            next += 1;
            for cable in self.cables(at) {
                if destination.entry(tables, cable.peer) == cable.peer_port
                    && first_visit(&mut seen[cable.peer as usize])
                {
                    found.push(cable.peer);
                }
            }
        }
        for &switch in &found {
            seen[switch as usize] = false;
        }
        found
    }
}
