//! Getting a plan's routes onto the switches, and then letting hosts go Active.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mad_wire::{Guid, PortNum};

use super::{Cause, FabricEvent, Reconciler};
use crate::fabric::{PortId, Stamp};
use crate::plan::Plan;
use crate::program::BlockTag;
use crate::smp::{Outcome, Priority};

/// How long a repair waits for new trunks to go Active, before it is planned without them.
const TRUNK_TIMEOUT: Duration = Duration::from_millis(20);
/// How long a repair's writes wait for a slow switch, before those that cannot make a loop are sent without it.
const WAVE_TIMEOUT: Duration = Duration::from_millis(10);
/// Hosts that are ready together go Active together, with one snapshot. They wait this long for the other ports.
const HOST_TIMEOUT: Duration = Duration::from_millis(20);

/// How far the routes of the plan in force have come, in three stages.
///
/// First the trunks that they cross have to be Active. Then the [`LftWriter`](crate::program::LftWriter) writes the
/// tables. Last, the hosts that waited for them go Active. [`Reconciler::advance_routes`] moves from each to the next.
#[derive(Default)]
pub(super) struct RouteState {
    /// The trunks that the plan counts on, and that may not be Active yet. No route is written across them before then.
    pending_trunks: Vec<PortId>,
    waits_for_trunks_since: Option<Instant>,
    /// Something has failed, so some of the pending trunks may never come.
    has_failure: bool,
    /// The trunks that are not Active, and that routes do without until they are.
    pub dead: BTreeSet<PortId>,
    /// The switches that do not take their tables.
    pub distrusted: BTreeSet<Guid>,
    /// Traffic is being lost until the routes have been written.
    is_repairing: bool,
    /// The plan in force has routes that are still to be started on.
    is_unwritten: bool,
    overtake_at: Option<Instant>,
    /// The switches are known to hold routes for the links that there were at this moment.
    routed_as_of: Option<Stamp>,
    hosts_wait_since: Option<Instant>,
    /// The switches whose adaptive routing the tables that are being written should end.
    adaptive: Vec<Guid>,
    /// A new switch may have had a trap to send before it had a route for that.
    pub needs_light_sweep: bool,
    /// The blocks that there were to write at the start.
    pub blocks_to_write: usize,
}

impl RouteState {
    pub fn note_failure(&mut self) {
        self.has_failure = true;
    }

    pub fn note_loss_of_routes(&mut self) {
        self.is_repairing = self.routed_as_of.is_some();
    }

    pub fn has_hosts_waiting(&self) -> bool {
        self.hosts_wait_since.is_some()
    }

    pub fn next_timeout(&self) -> Option<Instant> {
        let trunks = match self.waits_for_trunks_since {
            Some(since) if self.is_repairing => Some(since + TRUNK_TIMEOUT),
            _ => None,
        };
        let hosts = self.hosts_wait_since.map(|since| since + HOST_TIMEOUT);
        [trunks, self.overtake_at, hosts].into_iter().flatten().min()
    }
}

impl Reconciler {
    /// Whether the plan in force is up to date, and all that can be written of its routes has been.
    pub(super) fn is_routed(&self) -> bool {
        let is_writing = self.routes.is_unwritten || (self.lfts.is_started() && !self.lfts.is_done());
        self.planning.in_force.is_some() && self.planning.is_current() && !is_writing
    }

    /// Whether the routes are in place, and no host waits to go Active behind them.
    pub(super) fn carries_traffic(&self) -> bool {
        let holds_hosts_back = |as_of| self.ports.has_ports_routed_by(&self.view.fabric, as_of);
        self.is_routed() && !self.routes.routed_as_of.is_some_and(holds_hosts_back)
    }

    /// What the switches hold, or which of them can be written to, has changed. Writing goes on after the next plan.
    pub(super) fn restart_writes(&mut self) {
        self.lfts.stop();
        self.routes.is_unwritten = false;
        self.want_plan(Cause::Retry);
    }

    pub(super) fn on_block_outcome(&mut self, tag: BlockTag, outcome: Outcome) {
        let was_started = self.lfts.is_started();
        // A switch that a cut has put out of reach is not to blame for its silence.
        if let Some(fault) = self.lfts.on_outcome(&mut self.view.fabric, tag, outcome)
            && self.view.reaches(PortId::new(fault.node, PortNum::MANAGEMENT))
        {
            self.on_failed_set(fault);
        }
        if was_started && !self.lfts.is_started() {
            self.restart_writes();
        }
    }

    /// Notes which trunks the next plan will count on although they are not Active yet.
    pub(super) fn review_trunks(&mut self, changed: &BTreeSet<Guid>) {
        let fabric = &self.view.fabric;
        for node in changed.iter().filter_map(|&guid| fabric.node(guid)).filter(|node| node.is_switch()) {
            for (id, port) in node.ports().filter(|(_, port)| port.linked_at != Stamp::NEVER) {
                let is_listed_by_peer = port.peer.is_some_and(|peer| peer < id && changed.contains(&peer.node));
                if !is_listed_by_peer && fabric.is_trunk(id) && fabric.is_inactive_link(id) {
                    self.routes.pending_trunks.push(fabric.cable(id));
                }
            }
        }
        self.routes.pending_trunks.retain(|cable| !self.routes.dead.contains(cable));
        if self.has_waited_too_long_for_trunks() {
            self.give_up_on_trunks(|_, _| true);
        }
        self.distrust_switches();
    }

    fn has_waited_too_long_for_trunks(&self) -> bool {
        let is_overdue = |since| self.now >= since + TRUNK_TIMEOUT;
        self.routes.is_repairing && self.routes.waits_for_trunks_since.is_some_and(is_overdue)
    }

    /// Has routes do without the pending trunks that `is_hopeless` accepts. True if there were any.
    fn give_up_on_trunks(&mut self, is_hopeless: impl Fn(&Reconciler, PortId) -> bool) -> bool {
        let mut pending = std::mem::take(&mut self.routes.pending_trunks);
        pending.retain(|&cable| self.view.fabric.is_inactive_link(cable));
        let hopeless: Vec<PortId> = pending.extract_if(.., |&mut cable| is_hopeless(self, cable)).collect();
        self.routes.pending_trunks = pending;
        self.routes.dead.extend(&hopeless);
        !hopeless.is_empty()
    }

    fn has_failed_end(&self, cable: PortId) -> bool {
        let ends = [Some(cable), self.view.fabric.peer(cable)];
        ends.into_iter().flatten().any(|end| self.faults.is_quarantined(end.node) || self.ports.is_blocked(end))
    }

    /// Has routes avoid the quarantined switches that do not hold their planned tables. True if that is new for any.
    fn distrust_switches(&mut self) -> bool {
        let Some(plan) = &self.planning.in_force else { return false };
        let mut has_added = false;
        for guid in self.faults.quarantined() {
            let Some((switch, table)) = self.view.fabric.switch(guid).zip(plan.table(guid)) else { continue };
            if !switch.holds(table) {
                has_added |= self.routes.distrusted.insert(guid);
            }
        }
        has_added
    }

    /// Prepares to write the routes of a plan that has just been put in force.
    pub(super) fn take_up_routes(&mut self, old: &Plan, plan: &Plan) {
        let (Some(routing), None) = (&plan.routing, &plan.routing_error) else {
            // The old routes stay on the switches, and are not written again.
            self.lfts.stop();
            self.routes.is_unwritten = false;
            return;
        };
        let is_same = old.routing.as_ref().is_some_and(|old| Arc::ptr_eq(old, routing));
        if is_same && self.lfts.is_started() {
            return;
        }
        self.lfts.stop();
        self.routes.is_unwritten = true;
        // LinearFDBTop follows the length of the tables.
        let length = |plan: &Plan| plan.routing.as_ref()?.tables().first().map(|table| table.len());
        if length(old) != length(plan) || old.lids.limit != plan.lids.limit {
            for switch in &routing.topology().switches {
                self.ports.mark(PortId::new(switch.guid, PortNum::MANAGEMENT), Priority::Normal);
            }
        }
        if self.distrust_switches() {
            self.restart_writes();
        }
    }

    pub(super) fn advance_routes(&mut self) {
        let fabric = &self.view.fabric;
        let dead = self.routes.dead.len();
        self.routes.dead.retain(|&cable| fabric.is_inactive_link(cable));
        if self.routes.dead.len() < dead {
            self.want_plan(Cause::Retry);
        }
        if self.routes.is_unwritten && self.are_trunks_ready() {
            self.start_writing();
        }
        self.lfts.advance(&self.view.fabric);
        self.overtake_if_due();
        let Some(plan) = &self.planning.in_force else { return };
        let keeps_old_routes = plan.routing.is_some() && plan.routing_error.is_some();
        if self.lfts.is_done() || keeps_old_routes {
            self.on_routes_written(plan.as_of);
        }
        self.release_hosts();
    }

    /// Whether every trunk that the routes cross is Active. It gives up on those that will not be, and asks for a new
    /// plan.
    fn are_trunks_ready(&mut self) -> bool {
        let pending = &mut self.routes.pending_trunks;
        // One trunk that is not Active settles the answer, so those before it are not looked at.
        while pending.last().is_some_and(|&cable| !self.view.fabric.is_inactive_link(cable)) {
            pending.pop();
        }
        if pending.is_empty() {
            return true;
        }
        self.routes.waits_for_trunks_since.get_or_insert(self.now);
        // Nothing will bring them up, unless a plan that is on its way has their ports looked at.
        let is_stuck = self.ports.is_idle() && self.planning.is_current();
        let has_given_up = if is_stuck || self.has_waited_too_long_for_trunks() {
            self.give_up_on_trunks(|_, _| true)
        } else {
            std::mem::take(&mut self.routes.has_failure) && self.give_up_on_trunks(Reconciler::has_failed_end)
        };
        if has_given_up {
            self.restart_writes();
        }
        !has_given_up && self.routes.pending_trunks.is_empty()
    }

    fn start_writing(&mut self) {
        self.routes.is_unwritten = false;
        self.routes.waits_for_trunks_since = None;
        self.routes.pending_trunks = Vec::new();
        let Some(routing) = self.planning.in_force.as_ref().and_then(|plan| plan.routing.clone()) else { return };
        self.warn_of_adaptive_routing();
        let is_included = |guid| !self.faults.is_quarantined(guid);
        let to_prove = |guid| self.faults.is_on_trial(guid) && self.routes.distrusted.contains(&guid);
        self.lfts.start(&mut self.view.fabric, routing, is_included, to_prove);
        self.routes.blocks_to_write = self.lfts.remaining();
        self.routes.overtake_at = None;
    }

    /// A switch's first static table turns its adaptive routing off.
    fn warn_of_adaptive_routing(&mut self) {
        let fabric = &self.view.fabric;
        let unwritten = fabric.switches().filter(|(_, switch)| switch.routes_adaptively && switch.lft.is_empty());
        let is_written = |guid: &Guid| !self.faults.is_quarantined(*guid) && !self.discovery.newcomers().contains(guid);
        let due: Vec<Guid> = unwritten.map(|(node, _)| node.guid()).filter(is_written).collect();
        if let Some(&first) = due.first() {
            self.log(FabricEvent::AdaptiveRoutingEnds { switches: due.len(), example: fabric.node_label(first) });
            self.routes.adaptive.extend(due);
        }
    }

    fn overtake_if_due(&mut self) {
        if !self.routes.is_repairing || !self.lfts.is_started() || self.lfts.is_done() {
            self.routes.overtake_at = None;
            return;
        }
        let is_due = self.routes.overtake_at.is_some_and(|at| at <= self.now);
        if is_due {
            self.lfts.overtake(&self.view.fabric);
        }
        if is_due || self.routes.overtake_at.is_none() {
            // Looking for what can overtake takes about a microsecond for each write that waits.
            let cost = Duration::from_micros(self.lfts.held_up() as u64);
            self.routes.overtake_at = Some(self.now + WAVE_TIMEOUT + cost * 5);
        }
    }

    fn on_routes_written(&mut self, as_of: Stamp) {
        if self.planning.is_current() {
            self.routes.is_repairing = false;
        }
        if self.routes.routed_as_of.replace(as_of) != Some(as_of) {
            self.reporting.note_routes_written();
        }
        for guid in std::mem::take(&mut self.routes.adaptive) {
            self.discovery.check_adaptive_routing(guid);
        }
    }

    /// Hosts ask the SA the moment that they go Active, so the snapshot is published first.
    fn release_hosts(&mut self) {
        let routed_as_of = self.routes.routed_as_of;
        let Some(as_of) = routed_as_of.filter(|&as_of| self.ports.has_ports_routed_by(&self.view.fabric, as_of)) else {
            self.routes.hosts_wait_since = None;
            return;
        };
        let since = *self.routes.hosts_wait_since.get_or_insert(self.now);
        if self.ports.is_idle() || self.now >= since + HOST_TIMEOUT {
            self.routes.hosts_wait_since = None;
            // A cold start's memory peaks here, since each port that changes from now on is a copy of the snapshot's.
            self.discovery.shrink();
            self.ports.shrink();
            self.publish();
            self.ports.routes_are_in_place(&self.view.fabric, as_of);
        }
    }
}
