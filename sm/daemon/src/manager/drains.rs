//! Draining and releasing cables, however many, with one plan.

use std::sync::Arc;

use sm_api::PortAction;
use sm_core::Snapshot;
use sm_core::drains::{Drain, Drainer, Release};
use sm_core::fabric::{Fabric, PortId};
use sm_core::problems::{Kind, Problem};
use sm_core::sweep::Command;

use super::Handles;
use super::driver::ReconcilerHandle;
use crate::blocking::blocking;
use crate::command::{Answer, CommandError, Done, ServiceChange, check_drain};
use crate::events::{Event, ManagerEvent};
use crate::published::Sweep;

const MOST_NAMED: usize = 10;

fn record(handles: &Handles, change: ServiceChange) -> Done {
    let done = Done::Service(change);
    handles.events.record(Event::Manager(ManagerEvent::PortCommand(done.clone())));
    done
}

pub(super) async fn drain(handles: &Handles, reconciler: &ReconcilerHandle, drain: Drain, force: bool) -> Answer {
    if !force {
        let fabric = reconciler.view().await.fabric;
        let drain = drain.clone();
        let drained = handles.snapshot().avoid.drained.clone();
        blocking(move || check_drain(&drain, &fabric, &drained)).await?;
    }
    let change = ServiceChange::of_drain(&drain);
    let is_of_one_cable = drain.is_of_one_cable();
    reconciler.command(Command::Drain(drain)).await?;
    let label = change.label.clone();
    let ends = change.ports.clone();
    let done = record(handles, change);
    let Some(sweep) = why_still_routed(handles, reconciler, &ends).await? else { return Ok(done) };
    // A drained switch keeps a table that uses its cables, and on a large fabric some host is always hung.
    let snapshot = handles.snapshot();
    if !is_of_one_cable && !sweep.problems.iter().any(|problem| may_keep_old_routes(&snapshot, problem)) {
        return Ok(done);
    }
    Err(CommandError::DrainIncomplete { label, sweep })
}

/// Whether this problem may have kept a switch from getting the table that avoids the drained cables.
fn may_keep_old_routes(snapshot: &Snapshot, problem: &Problem) -> bool {
    let is_on_a_switch = |id: &PortId| snapshot.fabric.switch(id.node).is_some();
    match problem.kind {
        Kind::SilentPort => problem.ports.iter().any(|&id| snapshot.carries_host_routes(id)),
        // The table of a switch that nothing is sent to, such as a spine in maintenance, does not matter.
        Kind::FailingNode => {
            problem.ports.iter().all(|id| is_on_a_switch(id) && snapshot.is_crossed_by_traffic(id.node))
        }
        Kind::NotActive | Kind::DuplicateGuid => problem.ports.iter().all(is_on_a_switch),
        Kind::PkeysNotHeld => false,
        kind => kind.keeps_subnet_down(),
    }
}

pub(super) async fn release(handles: &Handles, reconciler: &ReconcilerHandle, release: Release) -> Answer {
    let fabric = reconciler.view().await.fabric;
    if release.switch.is_none()
        && let [port] = Vec::from_iter(release.ports.iter().copied())[..]
    {
        let avoid = handles.snapshot().avoid.clone();
        if fabric.peer(port).is_none() && !avoid.drained.contains(&port) && !avoid.held.contains(&port) {
            let is_loose = |end: &PortId| fabric.port(*end).is_some_and(|port| port.peer.is_none());
            check_other_ends(&fabric, port, PortAction::Drain, avoid.drained.iter().copied().filter(is_loose))?;
        }
    }
    let change = ServiceChange::of_release(&release, &fabric);
    let store = handles.store.clone();
    let before = blocking(move || store.drains()).await;
    let mut after = before.clone();
    after.release(&release, &fabric);
    let ends = release.ends(&fabric);
    let ends_a_hold = release.by != Drainer::Rsm && !handles.snapshot().avoid.held.is_disjoint(&ends);
    let stays_drained = !after.ends().is_disjoint(&ends);
    // The saved drains may lag on a full disk, so the routes have a say too.
    let ends_a_drain = after != before || (!stays_drained && !handles.snapshot().avoid.drained.is_disjoint(&ends));

    // It also clears the count of a link's flaps, so it is carried out in any case.
    reconciler.command(Command::Release(release)).await?;
    if ends_a_drain || ends_a_hold {
        Ok(record(handles, change))
    } else {
        Ok(Done::NothingReleased { label: change.label, stays_drained })
    }
}

/// Refuses a command that may have named the wrong end of a cable. A link that is down does not show its far end, which
/// may be among `ports`.
pub(super) fn check_other_ends(
    fabric: &Fabric,
    id: PortId,
    undone: PortAction,
    ports: impl Iterator<Item = PortId>,
) -> Result<(), CommandError> {
    let candidates: Vec<String> = ports.take(MOST_NAMED).map(|port| fabric.label(port)).collect();
    if candidates.is_empty() {
        Ok(())
    } else {
        Err(CommandError::OtherEnd { label: fabric.label(id), undone, candidates })
    }
}

/// The sweep that says why, if routes that were to leave these ports may still use them. On a subnet that is up, those
/// that do have no other way.
pub(super) async fn why_still_routed(
    handles: &Handles,
    reconciler: &ReconcilerHandle,
    ends: &[PortId],
) -> Result<Option<Arc<Sweep>>, CommandError> {
    let snapshot = handles.snapshot();
    let may_route = |end: &PortId| {
        let switch = snapshot.fabric.switch(end.node);
        switch.is_some_and(|switch| switch.lft.contains(&end.port.0) || !switch.unsure_blocks.is_empty())
    };
    if !ends.iter().any(may_route) {
        return Ok(None);
    }
    reconciler.command(Command::Settle).await?;
    Ok(handles.published.last_sweep().filter(|sweep| !sweep.subnet_up))
}
