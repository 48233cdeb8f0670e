//! Follows the packets for one destination through the tables.

use crate::Lft;
use crate::graph::{Channel, Destination, Graph};

/// What becomes of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Delivered,
    Dropped,
    Looping,
}

impl Graph {
    /// Follows one packet, and shows each channel that it crosses to `visit`.
    pub fn walk(&self, tables: &[Lft], from: u32, target: Destination, visit: impl FnMut(Channel)) -> Fate {
        self.walk_by(|at| target.entry(tables, at), from, target, visit)
    }

    /// The same, where `entry` gives each switch's port.
    pub fn walk_by(
        &self,
        entry: impl Fn(u32) -> u8,
        mut at: u32,
        target: Destination,
        mut visit: impl FnMut(Channel),
    ) -> Fate {
        for _ in 0..self.len() {
            let port = entry(at);
            if at == target.home && port == target.port {
                return Fate::Delivered;
            }
            let Some(channel) = self.departure(at, port) else { return Fate::Dropped };
            visit(channel);
            at = self.receiver(channel);
        }
        Fate::Looping
    }

    /// Whether a packet from `switch` arrives, or could not by any table.
    pub fn serves(&self, tables: &[Lft], switch: u32, target: Destination) -> bool {
        !self.connects(switch, target) || self.walk(tables, switch, target, |_| ()) == Fate::Delivered
    }

    /// For each switch, whether its packets arrive.
    pub fn delivering(&self, tables: &[Lft], target: Destination) -> Vec<bool> {
        self.delivering_by(|at| target.entry(tables, at), target)
    }

    /// The same, where `entry` gives each switch's port.
    pub fn delivering_by(&self, entry: impl Fn(u32) -> u8, target: Destination) -> Vec<bool> {
        let mut delivers = vec![false; self.len()];
        let mut followed = vec![false; self.len()];
        let mut trail = Vec::new();
        let home = target.home as usize;
        delivers[home] = entry(target.home) == target.port;
        followed[home] = true;
        for from in self.switches() {
            let mut end = Some(from);
            while let Some(at) = end.filter(|&at| !std::mem::replace(&mut followed[at as usize], true)) {
                trail.push(at);
                end = self.peer(at, entry(at));
            }
            let arrives = end.is_some_and(|end| delivers[end as usize]);
            trail.drain(..).for_each(|at| delivers[at as usize] = arrives);
        }
        delivers
    }

    /// Whether every switch [serves](Graph::serves) `target`.
    pub fn all_serve(&self, tables: &[Lft], target: Destination) -> bool {
        (0..).zip(self.delivering(tables, target)).all(|(at, delivers)| delivers || !self.connects(at, target))
    }

    /// `seeds`, and each switch whose route to `target` passes one of them. `seen` is all false before and after.
    pub fn upstream(&self, tables: &[Lft], target: Destination, seeds: &[u32], seen: &mut [bool]) -> Vec<u32> {
        let mut found: Vec<u32> = seeds.to_vec();
        found.retain(|&seed| !std::mem::replace(&mut seen[seed as usize], true));
        let mut next = 0;
        while let Some(&at) = found.get(next) {
            next += 1;
            for cable in self.cables(at) {
                if target.entry(tables, cable.peer) == cable.peer_port
                    && !std::mem::replace(&mut seen[cable.peer as usize], true)
                {
                    found.push(cable.peer);
                }
            }
        }
        found.iter().for_each(|&switch| seen[switch as usize] = false);
        found
    }
}
