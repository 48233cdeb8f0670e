//! The requests that the manager or the simulation carries out.

use std::time::Duration;

use mad_wire::smp::SmState;
use rsm_text::{Diagnostic, count};
use sm_api::{Done, Fault, Note, Refusal, Standby, Way};
use tokio::time::timeout;

use crate::blocking::blocking;
use crate::command::Command;
use crate::control::views::partitions::name_ports;
use crate::control::{Handles, Identity, discovered};
use crate::policy::Author;
use crate::reload::Reloaded;
use crate::tenancy::ports_left_alone;
use sm_api::PortAction;

/// How long a `sim` command waits for the sweep that it has caused.
pub const SWEEP_TIMEOUT: Duration = Duration::from_secs(2);

/// The fabric of `rsm --simulate`, as `rsmctl sim` acts on it. The program implements it, since the daemon does not
/// link the simulator.
pub trait Simulation: Send + Sync {
    /// Says what was done to the cable in `port`, which is `NODE/PORT`, and whether the link changed.
    fn inflict(&self, port: &str, fault: &Fault) -> Result<(String, bool), Refusal>;

    /// Says what was done to these nodes, and whether a link changed. A server's name means all its adapters.
    fn act(&self, names: &[String], action: sm_api::NodeAction) -> Result<(String, bool), Refusal>;

    /// Says what is sent now.
    fn send(&self, flows: &super::Flows) -> Result<String, Refusal>;
}

pub async fn command(handles: &Handles, command: Command) -> Result<Done, Refusal> {
    let done = handles.commands.send(command).await.map_err(Refusal::refused)?;
    Ok(Done { message: done.to_string(), notes: Vec::new() })
}

/// Whom a handover would go to now, and what it would put at risk.
pub async fn handover_risks(handles: &Handles) -> Done {
    let mut warnings = Vec::new();
    let Some((name, why_unfit)) = handles.fabric_reader.successor().await else {
        let message = "a handover would be refused: this manager is not the master, or knows no standby".into();
        return Done { message, notes: Vec::new() };
    };
    if let Some(why) = why_unfit {
        let warning = Diagnostic::warning(format!("{name} cannot take this manager's partitions: {why}"));
        let help = "it would program those of its own file, which may change who can talk. Copy the file there first";
        warnings.push(warning.help(help));
    }
    Done { message: format!("{name} would become master"), notes: Note::list(&warnings) }
}

pub async fn handover(handles: &Handles) -> Result<Done, Refusal> {
    let risks = handover_risks(handles).await;
    Ok(Done { notes: risks.notes, ..command(handles, Command::Handover).await? })
}

pub async fn reload(handles: &Handles, identity: Identity) -> Result<Done, Refusal> {
    let user = blocking(move || identity.user()).await;
    let author = Author { way: Way::Reload, user: Some(user), command: Some("reload".into()) };
    let before = handles.settings.shared().stamp();
    let refused = |errors: Vec<_>| {
        let refusal = Refusal::refused("the last good configuration stays in force").because(&errors);
        name_ports(refusal, &handles.published.snapshot(), None)
    };
    let Reloaded { warnings: mut notes, is_applied } = handles.reloader.reload(author).await.map_err(refused)?;
    if handles.settings.shared().stamp() != before && handles.published.state() == SmState::Master {
        notes.extend(handles.fabric_reader.await_standbys().await.iter().filter_map(lacks_policy));
    }
    let snapshot = handles.published.snapshot();
    let left_alone = blocking(move || ports_left_alone(&snapshot).len()).await;
    if left_alone > 0 {
        let message = format!(
            "another manager may have later partitions, so the P_Keys of {} stay as they are",
            count(left_alone, "port")
        );
        notes.push(Diagnostic::warning(message).help("`rsmctl status` says what to do"));
    }
    let message = if is_applied {
        "the configuration was read again, and is in force"
    } else {
        "the configuration was read again, but not every device is known to hold it"
    };
    Ok(Done { message: message.into(), notes: Note::list(&notes) })
}

/// A warning, if this standby does not have the policy in force.
pub fn lacks_policy(standby: &Standby) -> Option<Diagnostic> {
    let message =
        format!("the manager on {} does not have these partitions: {}", standby.name, standby.reason.as_ref()?);
    Some(Diagnostic::warning(message).help("a takeover by it could undo the change"))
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
    // The manager knows LIDs and mapped names, but only the simulation knows a node that is cut off.
    let known = handles.published.snapshot().fabric.find_port(name).ok().map(|id| format!("{}/{}", id.node, id.port));
    let mut sweeps = handles.published.watch_sweeps();
    let simulation = simulation.ok_or_else(super::sim::not_simulated)?;
    let (message, changed) = simulation.inflict(known.as_deref().unwrap_or(name), &fault)?;
    if changed {
        // So that the next command of a script sees what the manager made of it.
        let _ = timeout(SWEEP_TIMEOUT, sweeps.changed()).await;
    }
    Ok(Done { message, notes: Vec::new() })
}
