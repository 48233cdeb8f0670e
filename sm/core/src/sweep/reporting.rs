//! Publishing snapshots, and telling when a sweep is over.
//!
//! To the reconciler a *sweep* is only a stretch of time: from something that sets it to work until the fabric is as
//! near to the plan as it will come. No work waits for a sweep to end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::fabric_event::BulkEvents;
use super::{Action, Cause, FabricEvent, Progress, Reconciler, Step};
use crate::Snapshot;
use crate::fabric::PortId;

/// While a sweep goes on, readers get what it has learned at least this often.
const PUBLISH_EVERY: Duration = Duration::from_millis(500);
/// A sweep waits this long at most for probes, before it reports them as unanswered.
const LONGEST_WAIT_FOR_PROBES: Duration = Duration::from_secs(10);
/// A sweep that never gets to its end, on a fabric that never stops changing, reports this often all the same.
const LONGEST_SWEEP: Duration = Duration::from_secs(60);

struct Sweep {
    cause: Cause,
    began: Instant,
    /// Something has changed, or a command has asked for a report. Otherwise the sweep ends without one.
    needs_report: bool,
    /// Something has been lost or has failed, so the last report may say too much.
    has_loss: bool,
    events: BulkEvents,
}

/// The sweep that is under way, and the snapshot that the other tasks were last given.
pub(super) struct Reporting {
    sweep: Option<Sweep>,
    pub published: Option<Arc<Snapshot>>,
    /// When the next snapshot is due, if there is something to show.
    publish_at: Option<Instant>,
    /// The ports that have a new link. They are logged at the end of the sweep, when both ends have their names.
    pub links_up: Vec<PortId>,
}

impl Reporting {
    pub fn new(cause: Cause, now: Instant) -> Reporting {
        let sweep = Sweep { cause, began: now, needs_report: true, has_loss: false, events: BulkEvents::default() };
        Reporting { sweep: Some(sweep), published: None, publish_at: None, links_up: Vec::new() }
    }

    pub fn require_report(&mut self) {
        if let Some(sweep) = &mut self.sweep {
            sweep.needs_report = true;
        }
    }

    pub fn note_loss(&mut self) {
        if let Some(sweep) = &mut self.sweep {
            sweep.has_loss = true;
        }
    }

    /// New routes are worth publishing at once.
    pub fn note_routes_written(&mut self) {
        self.publish_at = self.sweep.as_ref().map(|sweep| sweep.began);
    }
}

impl Reconciler {
    pub(super) fn begin_sweep(&mut self, cause: Cause) {
        if self.reporting.sweep.is_none() {
            self.reporting.sweep = Some(Sweep {
                cause,
                began: self.now,
                needs_report: false,
                has_loss: false,
                events: BulkEvents::default(),
            });
            self.actions.push_back(Action::BeginSweep);
        }
    }

    pub(super) fn log(&mut self, event: FabricEvent) {
        if event.bulk_kind().is_some() {
            self.begin_sweep(Cause::Trap);
            let Some(sweep) = &mut self.reporting.sweep else { return };
            if !sweep.events.admit(&event) {
                return;
            }
        }
        self.actions.push_back(Action::Log(event));
    }

    /// Why the present sweep began.
    pub fn cause(&self) -> Cause {
        self.reporting.sweep.as_ref().map_or(Cause::Timer, |sweep| sweep.cause)
    }

    /// What is known now. It has a plan only once this manager has made one.
    pub fn snapshot(&self) -> Snapshot {
        let plan = self.planning.in_force.as_deref();
        let mut fabric = if plan.is_some() { self.admitted_fabric() } else { self.view.fabric.clone() };
        fabric.sort();
        let config = plan.map_or(&self.config, |plan| &plan.config).clone();
        let mut snapshot = Snapshot::new(fabric, self.view.directed_routes.clone(), config);
        snapshot.plan = plan.cloned();
        snapshot.avoid = self.avoid();
        snapshot.peers = self.managers.peers.clone();
        snapshot.failures = self.faults.all();
        snapshot
    }

    pub(super) fn publish(&mut self) {
        self.discovery.drop_unreachable(&mut self.view);
        self.act_on_observations();
        let snapshot = Arc::new(self.snapshot());
        self.reporting.published = Some(snapshot.clone());
        self.reporting.publish_at = None;
        self.actions.push_back(Action::Publish(snapshot));
    }

    /// Whether nothing is left to do but to wait for probes, and for the tables that are routed by LID.
    pub(super) fn has_applied_plan(&self) -> bool {
        let is_planned = self.is_routed() && self.planning.is_idle(&self.config);
        is_planned && self.ports.is_idle() && self.discovery.has_read_all() && !self.routes.has_hosts_waiting()
    }

    /// Whether nothing at all is left to do, but for the tries that back-offs and light sweeps make.
    pub fn is_idle(&self) -> bool {
        let is_discovered = self.discovery.is_idle() && self.discovery.newcomers().is_empty();
        self.has_applied_plan() && is_discovered && !self.ports.has_routed_work()
    }

    /// When the sweep ends, if nothing else happens. An unanswered probe is no problem yet, so the sweep waits for it,
    /// unless that would delay the report of a loss, or keep a command waiting.
    fn sweep_ends_at(&self) -> Option<Instant> {
        let sweep = self.reporting.sweep.as_ref()?;
        if !self.has_applied_plan() {
            let is_endless = sweep.has_loss && self.reporting.published.is_some();
            return is_endless.then_some(sweep.began + LONGEST_SWEEP);
        }
        if self.is_idle() {
            return Some(sweep.began);
        }
        let latest = sweep.began + LONGEST_WAIT_FOR_PROBES;
        let has_command_waiting = !self.commands.waiting_for_report.is_empty() && sweep.cause != Cause::Start;
        if (sweep.has_loss || has_command_waiting)
            && let Some(overdue) = self.discovery.probes_overdue_at()
        {
            return Some(overdue.min(latest));
        }
        Some(latest)
    }

    pub(super) fn report_due(&self) -> Option<Instant> {
        [self.sweep_ends_at(), self.reporting.publish_at].into_iter().flatten().min()
    }

    pub(super) fn report_if_due(&mut self) {
        if self.sweep_ends_at().is_some_and(|at| at <= self.now) {
            return self.end_sweep();
        }
        if self.reporting.publish_at.is_some_and(|at| at <= self.now) {
            self.publish();
        }
        let needs_report = self.reporting.sweep.as_ref().is_some_and(|sweep| sweep.needs_report);
        if needs_report && self.reporting.published.is_some() && !self.has_applied_plan() {
            self.reporting.publish_at.get_or_insert(self.now + PUBLISH_EVERY);
        }
    }

    fn end_sweep(&mut self) {
        for port in std::mem::take(&mut self.reporting.links_up) {
            if let Some(far) = self.view.fabric.peer(port) {
                self.log(FabricEvent::LinkUp { ends: [port, far], label: self.view.fabric.cable_label(port) });
            }
        }
        let is_complete = self.has_applied_plan();
        if self.reporting.sweep.as_ref().is_some_and(|sweep| sweep.needs_report) {
            self.publish();
        }
        let Some(sweep) = self.reporting.sweep.take() else { return };
        self.actions.extend(sweep.events.unlisted().map(Action::Log));
        self.actions.push_back(if sweep.needs_report { Action::Report(sweep.cause) } else { Action::EndSweep });
        if is_complete {
            self.actions.extend(self.commands.waiting_for_report.drain(..).map(Action::Done));
        }
        if !self.is_idle() {
            self.begin_sweep(sweep.cause);
            if !is_complete {
                self.reporting.require_report();
            }
        }
        if std::mem::take(&mut self.routes.needs_light_sweep) {
            self.light_sweep.due_by(self.now);
            self.needs_advance = true;
        }
        // The first label after a change of names takes a pass over all nodes. That is done now, and not in a repair.
        self.view.fabric.prepare_labels();
        self.discovery.shrink();
        self.ports.shrink();
    }

    /// How far the work in hand has come.
    pub fn progress(&self) -> Progress {
        if self.reporting.sweep.is_none() || self.has_applied_plan() {
            Progress::default()
        } else if self.lfts.is_started() && !self.lfts.is_done() {
            let total = self.routes.blocks_to_write;
            Progress { step: Step::WritingTables, done: total.saturating_sub(self.lfts.remaining()), total }
        } else if !self.ports.is_idle() {
            Progress::at(Step::ProgrammingPorts)
        } else if self.discovery.is_reading_tables() {
            Progress::at(Step::ReadingTables)
        } else if self.planning.is_untouched() || !self.discovery.has_read_all() {
            Progress { step: Step::Discovering, done: self.discovery.newcomers().len(), total: 0 }
        } else {
            Progress::at(Step::Routing)
        }
    }
}
