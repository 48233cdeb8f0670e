//! What an edit's reply says of the ports and the standbys. It claims only what has been checked.

use std::sync::Arc;

use mad_wire::Guid;
use rsm_text::{Diagnostic, count};
use rustc_hash::FxHashSet;
use sm_api::{Edit, Edited, Note, Standby};
use sm_core::Snapshot;
use sm_core::fabric::PortId;
use sm_core::plan::pkey_table;
use sm_core::problems::Kind;

use super::batch::CheckedEdit;
use crate::control::handlers::actions::lacks_policy;
use crate::published::Sweep;

/// How far a set of edits has come.
pub struct Propagation {
    pub ports: PortsState,
    pub standbys: Vec<Standby>,
    /// Why the record of the edits is not on disk.
    pub unsaved: Option<String>,
}

/// Whether the edits are on the ports.
pub enum PortsState {
    /// This master has programmed the edits, with this outcome.
    Programmed(Arc<Snapshot>, Arc<Sweep>),
    /// This master is still programming them.
    Underway,
    /// Another manager is the master, and takes no policy from this one.
    UnderAnotherMaster,
    /// This manager stands by, and has the master's policy.
    AsTheMasterHasIt,
    /// This manager stopped being the master.
    Interrupted,
}

/// Whether a host's port and the switch port that faces it are both known to hold what the plan gives them.
fn holds_its_keys(snapshot: &Snapshot, id: PortId) -> bool {
    let Some(plan) = &snapshot.plan else { return false };
    let fabric = &snapshot.fabric;
    let mut ends = std::iter::once(id).chain(fabric.peer(id)).filter_map(|end| fabric.locate(end));
    ends.all(|located @ (_, _, port)| {
        let wanted = pkey_table(fabric, &plan.members, &plan.config.policy, located);
        wanted.is_none_or(|wanted| port.pkeys.as_deref() == Some(&*wanted))
    })
}

/// What is known of the ports after an edit.
struct PortsOutcome {
    message: String,
    /// Whether the edit's ports that are on the fabric all hold their partitions.
    held: bool,
    /// The edit's ports that are away, or not known to hold them.
    unreached: Vec<Guid>,
}

fn check_ports(edit: &Edit, made: &CheckedEdit, snapshot: &Snapshot, sweep: &Sweep) -> PortsOutcome {
    let in_doubt = |kind| matches!(kind, Kind::PkeysNotHeld | Kind::PkeyTableFull | Kind::FailingNode);
    let doubts = sweep.problems.iter().filter(|problem| in_doubt(problem.kind));
    let doubtful: FxHashSet<Guid> = doubts.flat_map(|problem| &problem.ports).map(|id| id.node).collect();
    let mut ports: Vec<PortId> = made.ports_on(snapshot).collect();
    let mut absent: Vec<Guid> = made.guids.iter().copied().filter(|&guid| snapshot.by_guid(guid).is_none()).collect();
    absent.sort_unstable();
    absent.dedup();
    ports.retain(|&id| {
        snapshot.fabric.port(id).is_none() || doubtful.contains(&id.node) || !holds_its_keys(snapshot, id)
    });
    if edit.concerns_unnamed_ports() {
        let in_use = snapshot.fabric.end_ports().filter(|(.., port)| port.info.state.takes_data());
        ports.extend(in_use.map(|(id, ..)| id).filter(|&id| !holds_its_keys(snapshot, id)));
    }
    // A port that was not found may be in use behind a silent device, with its old keys.
    let may_miss_ports = (edit.concerns_unnamed_ports() || !absent.is_empty())
        && snapshot.fabric.ports().any(|(.., port)| port.is_open_to_unidentified_node());
    let held = ports.is_empty() && !may_miss_ports;
    let message = match absent.len() {
        _ if !held || !doubtful.is_empty() => {
            "Not every port is known to hold its partitions: `rsmctl status` says why".into()
        }
        0 => "Every port on the fabric holds its partitions".into(),
        away => format!(
            "Every port on the fabric holds its partitions. rsm cannot reach {} now, and programs each when it returns",
            count(away, "other")
        ),
    };
    let mut unreached = absent;
    unreached.extend(ports.iter().filter_map(|&id| Some(snapshot.fabric.port(id)?.guid)));
    unreached.sort_unstable();
    unreached.dedup();
    PortsOutcome { message, held, unreached }
}

/// `edited` has what was done, and gets how far that has come.
pub fn complete(mut edited: Edited, edit: &Edit, made: CheckedEdit, propagation: &Propagation) -> Edited {
    let (outcome, held) = match &propagation.ports {
        PortsState::Programmed(snapshot, sweep) => {
            let ports = check_ports(edit, &made, snapshot, sweep);
            edited.unreached = ports.unreached;
            (ports.message, ports.held)
        }
        PortsState::Underway => ("The ports are not known to hold their partitions yet, and rsm goes on".into(), false),
        PortsState::UnderAnotherMaster => {
            let words =
                "This manager is not the master, so the ports hold the master's partitions. Make the same change there";
            (words.into(), true)
        }
        PortsState::AsTheMasterHasIt => ("This standby has the master's partitions".into(), true),
        PortsState::Interrupted => {
            ("This manager stopped being the master before the ports were known to hold their partitions".into(), false)
        }
    };
    let mut warnings: Vec<Diagnostic> = propagation.standbys.iter().filter_map(lacks_policy).collect();
    edited.message = match (propagation.standbys.len(), warnings.len()) {
        (0, _) => format!("{}. {outcome}", edited.message),
        (1, 0) => format!("{}. {outcome}. The standby has the same policy", edited.message),
        (_, 0) => format!("{}. {outcome}. Every standby has the same policy", edited.message),
        _ => {
            let lacking: Vec<&str> =
                propagation.standbys.iter().filter(|it| !it.has_policy).map(|it| &it.name[..]).collect();
            format!("{}. {outcome}. The policy is not on {}", edited.message, lacking.join(", "))
        }
    };
    if let Some(why) = &propagation.unsaved {
        warnings.push(Diagnostic::warning(format!("the record of this change is not on disk yet: {why}")));
    }
    let mut preview = made.preview;
    preview.notes.extend(Note::list(&warnings));
    Edited { held, preview, standbys: propagation.standbys.clone(), ..edited }
}
