//! Draining, releasing and forgetting cables and whole switches.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rsm_text::{Diagnostic, count};
use sm_api::{Note, Port, Refusal, Serviced};
use sm_core::Snapshot;
use sm_core::drains::{Drain, Drainer, Release};
use sm_core::fabric::PortId;
use sm_core::health::{End, describe_cut_off};
use tokio::time::timeout;

use crate::blocking::blocking;
use crate::command::{Command, CommandError, Done, ServiceAction, ServiceChange};
use crate::control::views::targets::{MaintenanceTarget, NameLookup};
use crate::control::views::{cable, port_of_end};
use crate::control::{Handles, Identity, discovered};
use crate::events::{Event, ManagerEvent};
use crate::published::Mode;

/// In characters. It is saved, copied to each standby, and shown on one line.
const LONGEST_REASON: usize = 200;
const COUNTERS_TIMEOUT: Duration = Duration::from_secs(5);

/// Looks a name up, off the runtime.
pub async fn find(handles: &Handles, name: String) -> Result<(Arc<Snapshot>, MaintenanceTarget), Refusal> {
    let snapshot = discovered(handles)?;
    let findings = handles.findings.clone();
    blocking(move || {
        let records = &findings.sources.records;
        let names =
            NameLookup { fabric: &snapshot.fabric, losses: &records.losses(&snapshot), drains: &records.drains() };
        names.target(&name).map(|target| (snapshot.clone(), target))
    })
    .await
}

/// Who asks and why, as a drain records them.
async fn who_and_why(identity: Identity, reason: Option<String>) -> Result<(Drainer, Option<String>), Refusal> {
    let reason = reason.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
    if reason.as_ref().is_some_and(|text| text.chars().count() > LONGEST_REASON) {
        return Err(Refusal::usage(format!("a reason may have at most {LONGEST_REASON} characters")));
    }
    Ok((Drainer::User(blocking(move || identity.user()).await), reason))
}

fn is_watcher(handles: &Handles) -> bool {
    handles.published.mode() == Mode::Watch
}

/// The cables of these ports that have a link.
fn cables(snapshot: &Snapshot, ports: impl IntoIterator<Item = PortId>) -> Vec<Vec<Port>> {
    let fabric = &snapshot.fabric;
    ports.into_iter().filter(|&id| fabric.peer(id).is_some()).map(|id| cable(fabric, id)).collect()
}

/// Logs a change that did not go through the manager, which logs its own.
fn record(handles: &Handles, change: ServiceChange) -> Done {
    let done = Done::Service(change);
    handles.events.record(Event::Manager(ManagerEvent::PortCommand(done.clone())));
    done
}

async fn mark_maintenance(handles: &Handles) {
    let findings = handles.findings.clone();
    blocking(move || findings.mark_maintenance()).await;
}

pub async fn drain(
    handles: &Handles,
    identity: Identity,
    name: String,
    reason: Option<String>,
    force: bool,
) -> Result<Serviced, Refusal> {
    let (by, reason) = who_and_why(identity, reason).await?;
    let (snapshot, target) = find(handles, name).await?;
    let cables = cables(&snapshot, target.ports());
    let drain = target.into_drain(by, reason, crate::clock::now().as_second());
    let notes = warnings(handles, snapshot, drain.clone()).await;
    let done = if !is_watcher(handles) {
        handles.commands.send(Command::Drain { drain, force }).await.map_err(Refusal::refused)?
    } else if drain.is_of_one_cable() && drain.reason.is_none() {
        // A script that drains one cable takes exit status 0 to mean that the routes have left it.
        let help = "With --reason this rsm, which only watches, marks the cable and moves no route";
        return Err(Refusal::refused(format!("{}. {help}", CommandError::NotMaster)));
    } else {
        let change = ServiceChange { moves_routes: false, ..ServiceChange::of_drain(&drain) };
        let findings = handles.findings.clone();
        blocking(move || findings.sources.records.change_marks(|drains| drains.add(drain))).await;
        record(handles, change)
    };
    mark_maintenance(handles).await;
    let watching = is_watcher(handles);
    Ok(Serviced { message: done.to_string(), notes, cables, moved_routes: !watching, watching })
}

/// What a drain, and its dry run, says of the servers that depend on its cables.
pub async fn warnings(handles: &Handles, snapshot: Arc<Snapshot>, drain: Drain) -> Vec<Note> {
    let moves_routes = !is_watcher(handles);
    blocking(move || {
        let mut warning = if drain.switch.is_some() { servers_of(&snapshot, &drain) } else { None };
        if warning.is_none() && moves_routes {
            warning = traffic_that_stays(&snapshot, &drain);
        }
        Note::list(warning.as_slice())
    })
    .await
}

/// What will become of the servers that depend on a switch.
fn servers_of(snapshot: &Snapshot, drain: &Drain) -> Option<Diagnostic> {
    let fabric = &snapshot.fabric;
    let lost: Vec<End> = drain.cut_off(fabric, &BTreeSet::new()).into_iter().map(|id| End::of(fabric, id)).collect();
    if lost.is_empty() {
        return None;
    }
    let message = format!("while {} is off it cuts off {}", drain.label, describe_cut_off(fabric, &lost));
    Some(
        Diagnostic::warning(message)
            .help("rsm raises no alarm for them, and stops no job. Drain them in the scheduler"),
    )
}

/// Warns if the drain leaves servers with no way but over drained cables.
fn traffic_that_stays(snapshot: &Snapshot, drain: &Drain) -> Option<Diagnostic> {
    let fabric = &snapshot.fabric;
    let ports = drain.left_on_drained_cables(fabric, &snapshot.avoid.drained);
    if ports.is_empty() {
        return None;
    }
    let adapters: Vec<End> = ports.into_iter().map(|id| End::of(fabric, id)).collect();
    let servers = describe_cut_off(fabric, &adapters);
    let message = format!("the traffic of {servers} stays on drained cables, because there is no other way");
    Some(Diagnostic::warning(message).help("pulling them cuts that traffic off. `rsmctl status` lists the drains"))
}

pub async fn release(
    handles: &Handles,
    identity: Identity,
    name: String,
    reason: Option<String>,
) -> Result<Serviced, Refusal> {
    let (by, reason) = who_and_why(identity, reason).await?;
    let (snapshot, target) = find(handles, name).await?;
    let cables = cables(&snapshot, target.ports());
    let release = target.into_release(by, reason);
    let ends = release.ends(&snapshot.fabric);
    let findings = handles.findings.clone();
    let in_maintenance = blocking(move || findings.sources.records.drains().in_maintenance()).await;
    // The work has taken these links down, perhaps several times, and they must not pass for flapping ones now.
    if release.switch.is_some() && !ends.is_disjoint(&in_maintenance) {
        let linked: Vec<PortId> = ends.iter().copied().filter(|&id| snapshot.fabric.peer(id).is_some()).collect();
        let _ = timeout(COUNTERS_TIMEOUT, handles.counters.excuse_link_downs(&linked)).await;
    }
    let done = end_drains(handles, &snapshot, release).await?;
    mark_maintenance(handles).await;

    let findings = handles.findings.clone();
    let drains = blocking(move || findings.sources.records.drains()).await;
    let mut notes = Vec::new();
    for drain in drains.iter().filter(|drain| drain.ends().any(|end| ends.contains(&end))) {
        let message = format!("{} stays drained, by {}", drain.name(&snapshot.fabric), drain.by);
        notes.push(Diagnostic::warning(message).help("it was drained on its own, and is released on its own"));
    }
    let watching = is_watcher(handles);
    let moved_routes = !watching && !matches!(done, Done::NothingReleased { .. });
    Ok(Serviced { message: done.to_string(), notes: Note::list(&notes), cables, moved_routes, watching })
}

async fn end_drains(handles: &Handles, snapshot: &Arc<Snapshot>, release: Release) -> Result<Done, Refusal> {
    if !is_watcher(handles) {
        return handles.commands.send(Command::Release(release)).await.map_err(Refusal::refused);
    }
    let change = ServiceChange { moves_routes: false, ..ServiceChange::of_release(&release, &snapshot.fabric) };
    let findings = handles.findings.clone();
    let snapshot = snapshot.clone();
    let was_marked = blocking(move || {
        let records = &findings.sources.records;
        let before = records.drains();
        records.change_marks(|drains| drains.release(&release, &snapshot.fabric));
        records.drains() != before
    });
    if !was_marked.await {
        let message =
            format!("this rsm only watches, and has no mark on {}: {}", change.label, CommandError::NotMaster);
        return Err(Refusal::refused(message));
    }
    Ok(record(handles, change))
}

pub async fn forget(
    handles: &Handles,
    identity: Identity,
    name: String,
    reason: Option<String>,
) -> Result<Serviced, Refusal> {
    let (by, reason) = who_and_why(identity, reason).await?;
    let (snapshot, target) = find(handles, name).await?;
    if handles.findings.sources.records.follows_master(&snapshot) {
        return Err(Refusal::refused(CommandError::NotMaster));
    }
    let findings = handles.findings.clone();
    let ports = target.ports();
    let (forgotten, drains) = blocking(move || {
        let records = &findings.sources.records;
        let forgotten = records.forget(&ports);
        (forgotten, records.drains())
    })
    .await;
    if forgotten.is_empty() {
        return Err(Refusal::refused(format!("no cable of {} is missing, so nothing was forgotten", target.label)));
    }

    // A drain that outlived its cable would keep routes off whatever is plugged in there next.
    let ports: BTreeSet<PortId> = forgotten.iter().flatten().map(End::id).collect();
    let switch = target.switch.filter(|&guid| snapshot.fabric.node(guid).is_none());
    let mut notes = Vec::new();
    if !drains.ends().is_disjoint(&ports) {
        let release = Release {
            switch,
            label: target.label.clone(),
            ports: ports.clone(),
            by: by.clone(),
            reason: reason.clone(),
        };
        if let Err(refusal) = end_drains(handles, &snapshot, release).await {
            notes.push(Diagnostic::warning(format!("its drain was not ended: {refusal}")));
        }
    }
    let change = ServiceChange {
        action: ServiceAction::Forget,
        label: match target.switch {
            None if forgotten.len() == 1 => target.label,
            _ if switch.is_some() => format!("the switch {}, with {},", target.label, count(forgotten.len(), "cable")),
            _ => format!("what {} lacks, {},", target.label, count(forgotten.len(), "cable")),
        },
        switch,
        ports: ports.into_iter().collect(),
        by,
        reason,
        moves_routes: false,
    };
    let cables = forgotten.iter().map(|ends| ends.iter().map(port_of_end).collect()).collect();
    Ok(Serviced {
        message: record(handles, change).to_string(),
        notes: Note::list(&notes),
        cables,
        moved_routes: false,
        watching: is_watcher(handles),
    })
}
