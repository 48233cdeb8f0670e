//! Judging a snapshot at the end of a sweep, and logging what has changed in that judgement.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use sm_core::Snapshot;
use sm_core::problems::{self, Problem};
use sm_core::sweep::{self, Cause, Progress};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::Handles;
use super::driver::ReconcilerHandle;
use crate::blocking::blocking;
use crate::events::{Event, ManagerEvent};
use crate::published::{Blindness, Mode, Sweep};

/// The most problems that one sweep puts in the log.
const LOGGED: usize = 20;

/// When a sweep began.
#[derive(Clone, Copy)]
pub(super) struct Start {
    at: Instant,
    sent: u64,
}

/// Why a sweep ran, and what it took.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    cause: Cause,
    took: Duration,
    smps: u64,
}

impl Start {
    pub fn now(handles: &Handles) -> Start {
        Start { at: Instant::now(), sent: handles.client.stats().sent }
    }

    pub fn end(self, handles: &Handles, cause: Cause) -> Cost {
        Cost { cause, took: self.at.elapsed(), smps: handles.client.stats().sent - self.sent }
    }
}

/// What the driver leaves for [`follow_sweeps`].
pub(super) enum Report {
    Sweep(Arc<Snapshot>, Cost),
    /// A command is done, once the sweeps before this have been judged.
    Done(oneshot::Sender<()>),
}

/// Judges the master's sweeps. That takes a pass over every port, so it is done beside the driver.
pub(super) async fn follow_sweeps(
    handles: &Handles,
    reconciler: &ReconcilerHandle,
    mut reports: mpsc::UnboundedReceiver<Report>,
) -> Infallible {
    let mut was_up = None;
    loop {
        let mut waiting = Vec::new();
        if reports.recv_many(&mut waiting, usize::MAX).await == 0 {
            return std::future::pending().await;
        }
        // Of several sweeps that have ended meanwhile, only the last says how things stand.
        let mut latest = None;
        let mut commands = Vec::new();
        for report in waiting {
            match report {
                Report::Sweep(snapshot, cost) => latest = Some((snapshot, cost)),
                Report::Done(done) => commands.push(done),
            }
        }
        if let Some((snapshot, cost)) = latest {
            let me = handles.claim();
            let judged = snapshot.clone();
            let problems = blocking(move || problems::find(&judged, Some(&me))).await;
            let sweep = conclude(handles, &snapshot, cost, problems);
            announce(handles, &snapshot, &sweep, was_up.replace(sweep.subnet_up));
            let ports = handles.sa.take_ports_to_reregister();
            if !ports.is_empty() {
                drop(reconciler.command(sweep::Command::Reregister(ports)));
            }
        }
        for done in commands {
            let _ = done.send(());
        }
    }
}

/// Logs `SUBNET UP`, or the worst problem when the subnet is newly not up. `was_up` is what the term's last sweep
/// found.
fn announce(handles: &Handles, snapshot: &Snapshot, sweep: &Sweep, was_up: Option<bool>) {
    let event = match (was_up, sweep.blocking_problem()) {
        (Some(false), Some(_)) => return,
        (_, Some(worst)) => ManagerEvent::SubnetIncomplete(worst.clone()),
        (Some(true), None) => return tracing::info!("SUBNET UP, after a sweep of {} ({})", sweep.cost(), sweep.cause),
        (_, None) => ManagerEvent::SubnetUp {
            hosts: snapshot.fabric.host_count(),
            switches: snapshot.fabric.switches().count(),
            took: sweep.took,
            smps: sweep.smps,
        },
    };
    handles.events.record(Event::Manager(event));
}

/// Ends a reading by a manager that is not the master.
pub(super) fn conclude_now(handles: &Handles, snapshot: &Snapshot, cause: Cause, start: Start) {
    let cost = start.end(handles, cause);
    let me = (handles.mode != Mode::Watch).then(|| handles.claim());
    conclude(handles, snapshot, cost, problems::find(snapshot, me.as_ref()));
    handles.publisher.set_progress(Progress::default());
}

/// Publishes the outcome of a sweep, and logs the problems that the last one did not have.
fn conclude(
    handles: &Handles,
    snapshot: &Snapshot,
    Cost { cause, took, smps }: Cost,
    problems: Vec<Problem>,
) -> Arc<Sweep> {
    let before = handles.published.last_sweep();
    let sweep = Arc::new(Sweep {
        number: before.as_ref().map_or(1, |sweep| sweep.number + 1),
        cause,
        ended: Timestamp::now(),
        took,
        smps,
        subnet_up: !problems.iter().any(|problem| problem.kind.keeps_subnet_down()),
        is_blind: false,
        problems,
    });
    let known: &[Problem] = before.as_ref().map_or(&[], |sweep| &sweep.problems);
    let is_master = snapshot.plan.is_some();
    // Ports that wait in Init are the master's business, and no news to a manager that has only just looked.
    let is_new = |problem: &&Problem| {
        known.binary_search(problem).is_err() && (is_master || problem.kind != problems::Kind::NotActive)
    };
    let new_problems: Vec<&Problem> = sweep.problems.iter().filter(is_new).collect();
    for &problem in new_problems.iter().take(LOGGED) {
        handles.events.record(Event::Manager(ManagerEvent::Problem(problem.clone())));
    }
    if new_problems.len() > LOGGED {
        let ports = new_problems[LOGGED..].iter().flat_map(|problem| problem.ports.iter().copied()).collect();
        handles.events.record(Event::Manager(ManagerEvent::MoreProblems { count: new_problems.len() - LOGGED, ports }));
    }
    handles.publisher.set_last_sweep(sweep.clone());
    sweep
}

/// The fabric cannot be seen at all, so what was last known of it no longer counts as up.
pub(super) fn blind(handles: &Handles, blindness: &Blindness) {
    let message = blindness.to_string();
    let before = handles.published.last_sweep();
    if before.as_ref().is_some_and(|sweep| sweep.problems.iter().any(|problem| problem.message == message)) {
        return;
    }
    handles.events.record(Event::Manager(ManagerEvent::Blind(blindness.clone())));
    let fabric = &handles.snapshot().fabric;
    let ports = if fabric.port(fabric.local).is_some() { vec![fabric.local] } else { Vec::new() };
    let problem = Problem { kind: problems::Kind::NotActive, message, action: "rsm goes on when it is back.", ports };
    handles.publisher.set_last_sweep(Arc::new(Sweep {
        number: before.map_or(1, |sweep| sweep.number + 1),
        cause: Cause::Read,
        ended: Timestamp::now(),
        took: Duration::ZERO,
        smps: 0,
        subnet_up: false,
        is_blind: true,
        problems: vec![problem],
    }));
}
