//! Moves the routes to one destination that have to move, and no others.

use super::{Planner, Stuck, conservative};
use crate::graph::Destination;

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
    pub fn restore(&mut self, target: Destination, scope: Scope, was: impl Fn(u32) -> u64) -> Result<(), Stuck> {
        let graph = self.graph;
        let faults = self.faults(target);
        if !faults.is_empty() {
            self.reroute(target, &faults, scope, was)?;
        }
        if !self.admit_tables(target, &graph.leaves) {
            let barred = |&leaf: &u32| !self.admit_tables(target, &[leaf]);
            let barred: Vec<u32> = graph.leaves.iter().copied().filter(barred).collect();
            self.reroute(target, &barred, scope, |_| u64::MAX)?;
        }
        Ok(())
    }

    /// Finds other ways for the routes that pass `faults`. `was` gives the length that a switch's path had.
    ///
    /// A switch that no host's path crosses keeps its entry if that still leads there, even the long way round. Each
    /// change would cost a write, and would help only the switch's own few packets.
    pub fn reroute(
        &mut self,
        target: Destination,
        faults: &[u32],
        scope: Scope,
        was: impl Fn(u32) -> u64,
    ) -> Result<(), Stuck> {
        let graph = self.graph;
        let broken = graph.upstream(&self.tables, target, faults, &mut self.seen);
        let carries = |at: u32| target.is_host && graph.is_leaf(at) && graph.connects(at, target);
        let mut leaves: Vec<u32> = broken.iter().copied().filter(|&at| carries(at)).collect();
        self.subtract_flows(target, &leaves);
        let solved = self.solve(target, &broken, conservative(target)).is_ok();
        let has_idle_switches = graph.leaves.len() < graph.len();
        if !solved || (has_idle_switches && leaves.iter().any(|&leaf| self.search.length(leaf) > was(leaf))) {
            // A shorter way may lead through a switch whose idle entry points elsewhere.
            leaves.iter().for_each(|&leaf| self.seen[leaf as usize] = true);
            let others: Vec<u32> = graph.switches().filter(|&at| carries(at) && !self.seen[at as usize]).collect();
            leaves.iter().for_each(|&leaf| self.seen[leaf as usize] = false);
            if self.solve(target, &self.clear_of(target, &others), conservative(target)).is_err() {
                if scope == Scope::BrokenRoutes {
                    self.add_flows(target, &leaves);
                    return Err(Stuck);
                }
                self.subtract_flows(target, &others);
                leaves.extend(others);
                if self.solve(target, &graph.switches().collect::<Vec<_>>(), conservative(target)).is_err() {
                    self.add_flows(target, &leaves);
                    return Err(Stuck);
                }
            }
        }
        self.tables[target.home as usize].set(target.index(), target.port);
        let changing = self.found_paths(target, leaves.iter().chain(faults).copied());
        self.commit(target, &changing);
        self.add_flows(target, &leaves);
        Ok(())
    }

    /// The switches whose own entry is at fault: it leads nowhere, round a loop, or to a switch that is shunned.
    fn faults(&self, target: Destination) -> Vec<u32> {
        let graph = self.graph;
        let stopped = self.graph.len() as u32;
        let onward = |at: u32| {
            let peer = graph.peer(at, target.entry(&self.tables, at));
            peer.filter(|&peer| at != target.home && !graph.shuns(peer, target)).unwrap_or(stopped)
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
        let at_fault = |&at: &u32| match at == target.home {
            true => target.entry(&self.tables, at) != target.port,
            false => next[at as usize] == stopped || end[at as usize] != stopped,
        };
        graph.switches().filter(at_fault).filter(|&at| graph.connects(at, target)).collect()
    }

    /// The switches that are on no path from `leaves`.
    fn clear_of(&self, target: Destination, leaves: &[u32]) -> Vec<u32> {
        let graph = self.graph;
        let mut busy = vec![false; self.graph.len()];
        for &leaf in leaves {
            let mut next = Some(leaf);
            while let Some(at) = next.filter(|&at| !std::mem::replace(&mut busy[at as usize], true)) {
                next = graph.peer(at, target.entry(&self.tables, at));
            }
        }
        graph.switches().filter(|&at| !busy[at as usize]).collect()
    }
}
