//! Moves the routes to one destination that have to move, and no others.

use super::{NoAllowedPath, Planner, keep_entries_bias};
use crate::graph::{Destination, first_visit};

/// Which of the routes to a destination may move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    BrokenRoutes,
    /// The others too, if they leave the broken ones no way.
    AllRoutes,
}

impl Planner<'_> {
    /// Repairs every switch's LFT entry for one destination, whatever the entries hold.
    ///
    /// The destination's present flows must be counted in the channel load, because they are subtracted first.
    pub fn restore(
        &mut self,
        destination: Destination,
        scope: Scope,
        old_length: impl Fn(u32) -> u64,
    ) -> Result<(), NoAllowedPath> {
        let graph = self.graph;
        let faults = self.faults(destination);
        if !faults.is_empty() {
            self.reroute(destination, &faults, scope, old_length)?;
        }
        if !self.admit_tables(destination, &graph.leaves) {
            let barred = |&leaf: &u32| !self.admit_tables(destination, &[leaf]);
            let barred: Vec<u32> = graph.leaves.iter().copied().filter(barred).collect();
            self.reroute(destination, &barred, scope, |_| u64::MAX)?;
        }
        Ok(())
    }

    /// Finds other ways for the routes that pass the switches in `faults`. `old_length` gives the length that a
    /// switch's path had.
    ///
    /// It searches up to three times, and lets more switches choose each time: those whose routes are broken, then all
    /// that carry no working host route, and with [`Scope::AllRoutes`] all.
    ///
    /// A switch that no host's path crosses keeps its entry if that still leads there, even the long way round. Each
    /// change would cost a write, and would help only the switch's own few packets.
    pub fn reroute(
        &mut self,
        destination: Destination,
        faults: &[u32],
        scope: Scope,
        old_length: impl Fn(u32) -> u64,
    ) -> Result<(), NoAllowedPath> {
        let graph = self.graph;
        let broken = graph.upstream(&self.tables, destination, faults, &mut self.seen);
        let carries = |at: u32| destination.is_host && graph.is_leaf(at) && graph.connects(at, destination);
        let mut leaves: Vec<u32> = broken.iter().copied().filter(|&at| carries(at)).collect();
        self.subtract_flows(destination, &leaves);
        let solved = self.solve(destination, &broken, keep_entries_bias(destination)).is_ok();
        let has_idle_switches = graph.leaves.len() < graph.len();
        if !solved || (has_idle_switches && leaves.iter().any(|&leaf| self.search.length(leaf) > old_length(leaf))) {
            // A shorter way may lead through a switch whose idle entry points elsewhere.
            for &leaf in &leaves {
                self.seen[leaf as usize] = true;
            }
            let others: Vec<u32> = graph.switches().filter(|&at| carries(at) && !self.seen[at as usize]).collect();
            for &leaf in &leaves {
                self.seen[leaf as usize] = false;
            }
            if self.solve(destination, &self.clear_of(destination, &others), keep_entries_bias(destination)).is_err() {
                if scope == Scope::BrokenRoutes {
                    self.add_flows(destination, &leaves);
                    return Err(NoAllowedPath);
                }
                self.subtract_flows(destination, &others);
                leaves.extend(others);
                if self
                    .solve(destination, &graph.switches().collect::<Vec<_>>(), keep_entries_bias(destination))
                    .is_err()
                {
                    self.add_flows(destination, &leaves);
                    return Err(NoAllowedPath);
                }
            }
        }
        self.tables[destination.home as usize].set(destination.index(), destination.port);
        let changing = self.found_paths(destination, leaves.iter().chain(faults).copied());
        self.commit(destination, &changing);
        self.add_flows(destination, &leaves);
        Ok(())
    }

    /// The switches whose own entry is at fault: it leads nowhere, round a loop, or to a switch that is untrusted.
    fn faults(&self, destination: Destination) -> Vec<u32> {
        let graph = self.graph;
        // This stands for the next hop of a switch that passes the packet to no usable switch.
        let stopped = self.graph.len() as u32;
        let onward = |at: u32| {
            let peer = graph.peer(at, destination.entry(&self.tables, at));
            peer.filter(|&peer| at != destination.home && !graph.avoids(peer, destination)).unwrap_or(stopped)
        };
        let next: Vec<u32> = graph.switches().map(onward).chain([stopped]).collect();
        // Each round doubles the steps that have been taken, so what has not stopped after the last one loops.
        let mut end = next.clone();
        let mut unfinished = Vec::from_iter(0..graph.len());
        for _ in 0..=next.len().ilog2() {
            unfinished.retain(|&at| {
                end[at] = end[end[at] as usize];
                end[at] != stopped
            });
        }
        let at_fault = |&at: &u32| {
            if at == destination.home {
                destination.entry(&self.tables, at) != destination.port
            } else {
                next[at as usize] == stopped || end[at as usize] != stopped
            }
        };
        graph.switches().filter(at_fault).filter(|&at| graph.connects(at, destination)).collect()
    }

    /// The switches that are on no path from `leaves`.
    fn clear_of(&self, destination: Destination, leaves: &[u32]) -> Vec<u32> {
        let graph = self.graph;
        let mut busy = vec![false; self.graph.len()];
        for &leaf in leaves {
            let mut next = Some(leaf);
            while let Some(at) = next
                && first_visit(&mut busy[at as usize])
            {
                next = graph.peer(at, destination.entry(&self.tables, at));
            }
        }
        graph.switches().filter(|&at| !busy[at as usize]).collect()
    }
}
