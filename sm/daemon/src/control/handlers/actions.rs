//! The requests that the manager or the simulation carries out.

use std::time::Duration;

use rsm_text::Severity;
use sm_api::{Done, Event, Events, Fault, Note, Refusal};
use tokio::time::timeout;

use crate::command::Command;
use crate::control::Handles;
use crate::control::discovered;
use crate::events::{Level, LoggedEvent};
use sm_api::PortAction;

/// Shorter than the timeout of the client that follows the events.
const FOR_AN_EVENT: Duration = Duration::from_secs(5);
const FOR_A_SWEEP: Duration = Duration::from_secs(2);

/// The fabric of `rsm --simulate`.
pub trait Simulation: Send + Sync {
    /// Says what was done to the cable in `port`, which is `NODE/PORT`, and whether the link changed.
    fn inflict(&self, port: &str, fault: &Fault) -> Result<(String, bool), Refusal>;
}

pub async fn events(handles: &Handles, after: u64, wait: bool) -> Events {
    if wait {
        let _ = timeout(FOR_AN_EVENT, handles.events.wait_past(after)).await;
    }
    let events = handles.events.after(after).into_iter().map(|LoggedEvent { number, time, event }| Event {
        number,
        time: format!("{time:.3}"),
        severity: match event.level() {
            Level::Info => Severity::Note,
            Level::Warning => Severity::Warning,
            Level::Error => Severity::Error,
        },
        kind: event.kind().into(),
        message: event.to_string(),
    });
    Events { started: format!("{:.3}", handles.published.started()), events: events.collect() }
}

pub async fn command(handles: &Handles, command: Command) -> Result<Done, Refusal> {
    Ok(Done { message: handles.commands.send(command).await.map_err(Refusal::refused)?.to_string(), notes: Vec::new() })
}

pub async fn reload(handles: &Handles) -> Result<Done, Refusal> {
    let refused = |errors: Vec<_>| Refusal::refused("the last good configuration stays in force").because(&errors);
    let notes = handles.reloader.reload().await.map_err(refused)?;
    Ok(Done { message: "the configuration was read again, and is in force".into(), notes: Note::list(&notes) })
}

pub async fn port(handles: &Handles, name: &str, action: PortAction, force: bool) -> Result<Done, Refusal> {
    let port = discovered(handles)?.fabric.find_port(name).map_err(Refusal::usage)?;
    command(handles, Command::Port { port, action, force }).await
}

pub async fn sim(
    handles: &Handles,
    simulation: Option<&dyn Simulation>,
    name: &str,
    fault: Fault,
) -> Result<Done, Refusal> {
    let real = || Refusal::refused("this daemon manages a real fabric, and `sim` works only on `rsm --simulate`");
    // The manager knows LIDs and mapped names, but only the simulation knows a node that is cut off.
    let known = handles.published.snapshot().fabric.find_port(name).ok().map(|id| format!("{}/{}", id.node, id.port));
    let mut sweeps = handles.published.watch_sweeps();
    let (message, changed) = simulation.ok_or_else(real)?.inflict(known.as_deref().unwrap_or(name), &fault)?;
    if changed {
        // So that the next command of a script sees what the manager made of it.
        let _ = timeout(FOR_A_SWEEP, sweeps.changed()).await;
    }
    Ok(Done { message, notes: Vec::new() })
}
