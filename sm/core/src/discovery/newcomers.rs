//! When the nodes that have just been found are ready for a plan.
//!
//! A new switch may have a whole fabric behind it, with LIDs, routes and a master of its own, so new switches are
//! admitted together when no more are being found. An adapter on a known switch needs to wait for nothing else.

use std::time::{Duration, Instant};

use mad_wire::Guid;
use rustc_hash::FxHashSet;

use super::Discovery;
use crate::fabric::{FabricView, PortId};
use crate::smp::Priority;

/// A switch that is being read is waited for this many timeouts. By then it has answered or has been found silent.
const SWITCH_TIMEOUTS: u32 = 15;

impl Discovery {
    pub(crate) fn newcomers(&self) -> &FxHashSet<Guid> {
        &self.newcomers
    }

    /// How long to wait for `open` unanswered adapters: until each has had a second try. The sender gives a switch's
    /// silent neighbours their turns four at a time, for an eighth of the timeout each.
    pub(super) fn adapter_wait(&self, open: usize) -> Duration {
        let timeout = self.config.manager.timeout;
        timeout * 5 / 4 + timeout * open as u32 / 32
    }

    /// When all that is open on newcomers will count as overdue, if no reply comes first. `None` while more is queued.
    pub(super) fn newcomers_settle_at(&self, view: &FabricView) -> Option<Instant> {
        if !self.queues[Priority::Normal as usize].is_empty() || !self.queues[Priority::Repair as usize].is_empty() {
            return None;
        }
        let switch_wait = self.config.manager.timeout * SWITCH_TIMEOUTS;
        let mut settles_at = self.now;
        let mut last_to_adapter = None;
        let mut open = 0;
        for (&guid, work) in self.work.iter().filter(|(guid, _)| self.newcomers.contains(guid)) {
            if view.fabric.switch(guid).is_some() || guid == view.fabric.local.node {
                settles_at = settles_at.max(work.last_sent + switch_wait);
            } else {
                last_to_adapter = last_to_adapter.max(Some(work.last_sent));
                open += 1;
            }
        }
        for (&id, probe) in &self.probes {
            if probe.is_retry || !self.newcomers.contains(&id.node) {
                continue;
            }
            let sent = probe.sent.map_or(self.now, |(at, _)| at);
            if id == view.fabric.local {
                settles_at = settles_at.max(sent + switch_wait);
            }
            last_to_adapter = last_to_adapter.max(Some(sent));
            open += 1;
        }
        Some(last_to_adapter.map_or(settles_at, |last| settles_at.max(last + self.adapter_wait(open))))
    }

    pub(super) fn note_newcomer_read(&mut self, view: &FabricView, guid: Guid) {
        let Some(node) = view.fabric.node(guid) else { return };
        let is_known = |peer: PortId| !self.newcomers.contains(&peer.node);
        if !node.is_switch() && node.ports().all(|(_, port)| port.peer.is_some_and(is_known)) {
            self.ready_adapters.push(guid);
        }
    }

    /// Whether all newcomers are ready: nothing more is being found, and what has not answered is overdue.
    pub(crate) fn are_newcomers_ready(&self, view: &FabricView) -> bool {
        let is_settled = || self.newcomers_settle_at(view).is_some_and(|at| at <= self.now);
        !self.newcomers.is_empty() && !self.has_late_probes() && is_settled() && !self.has_sighting_of_newcomer()
    }

    /// The adapters that are ready on their own. Those that are not admitted now are among the next that are all ready.
    pub(crate) fn take_ready_adapters(&mut self) -> Vec<Guid> {
        let mut ready = std::mem::take(&mut self.ready_adapters);
        ready
            .retain(|&guid| self.newcomers.contains(&guid) && !self.work.contains_key(&guid) && !self.is_sighted(guid));
        ready
    }

    /// Lets plans cover these newcomers, and gives those that are still there.
    pub fn admit(&mut self, view: &mut FabricView, mut guids: Vec<Guid>) -> Vec<Guid> {
        self.drop_unreachable(view);
        // Those that have just been dropped are newcomers no more, and are left out.
        guids.retain(|guid| self.newcomers.remove(guid));
        guids.sort_unstable();
        let mut ports = Vec::new();
        for node in guids.iter().filter_map(|&guid| view.fabric.node(guid)) {
            for (id, port) in node.ports() {
                if port.peer.is_none_or(|peer| !self.newcomers.contains(&peer.node)) {
                    ports.push(id);
                    ports.extend(port.peer.filter(|peer| guids.binary_search(&peer.node).is_err()));
                }
            }
        }
        for id in ports {
            view.fabric.stamp(id);
        }
        if self.newcomers.is_empty() {
            self.newcomers = FxHashSet::default();
            self.suspects = FxHashSet::default();
            self.adaptive_asked = FxHashSet::default();
            self.late_probes = None;
        }
        view.fabric.sort();
        guids
    }
}
