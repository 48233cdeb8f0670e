//! The inputs that the master would plan from. The rules that shape them are the master's own, in `sm_core`.

use std::collections::BTreeSet;
use std::sync::Arc;

use sm_api::{Note, Refusal};
use sm_config::Config;
use sm_core::Snapshot;
use sm_core::drains::Drain;
use sm_core::fabric::PortId;
use sm_core::plan::{Avoid, PlanInput, Scope, follow_reload};
use sm_core::sweep::Saved;
use sm_core::{discovery, program};

use super::manager;
use crate::command::{CommandError, check_drain};
use crate::control::views::names;

/// What to preview. A manager that is not the master answers for its takeover.
pub enum Question {
    /// The fabric without these nodes and cables, and routed from scratch if engines are named.
    Plan { without: Vec<String>, engines: Option<String> },
    /// `notes` are the warnings of the configuration's files.
    Reload { config: Arc<Config>, notes: Vec<Note> },
    Drain {
        drain: Drain,
        force: bool,
        /// The warnings that the drain itself would give.
        notes: Vec<Note>,
    },
}

/// What this manager would begin a term as master with.
pub struct StartingPoint {
    pub saved: Saved,
    /// Why files that a master would start from could not be read.
    pub unread_files: Vec<String>,
    /// Whether the term would be the first thing that the process does. Only then does `reassign_lids` count.
    pub is_at_start: bool,
}

pub(super) struct Inputs {
    pub input: PlanInput,
    /// They are still in `input`, and go after that has been planned.
    pub lost_cables: BTreeSet<PortId>,
    pub drained: Option<Drain>,
    /// Those that a reload would change.
    pub manager_settings: Vec<String>,
    pub notes: Vec<Note>,
}

impl Inputs {
    pub fn new(snapshot: &Snapshot, starting_point: StartingPoint, question: Question) -> Result<Inputs, Refusal> {
        let is_at_start = starting_point.is_at_start;
        let mut input = present_input(snapshot, starting_point.saved);
        let mut lost_cables = BTreeSet::new();
        let mut drained = None;
        let mut manager_settings = Vec::new();
        let mut notes = Vec::new();
        match question {
            Question::Plan { without, engines } => {
                lost_cables = names::cables(&input.fabric, &without)?;
                if let Some(engines) = engines {
                    notes = reroute(&mut input, &engines)?;
                }
            }
            Question::Reload { config, notes: warnings } => {
                manager_settings = manager::changed_settings(&input.config, &config);
                reload(&mut input, config);
                notes = warnings;
            }
            Question::Drain { drain, force, notes: warnings } => {
                add_drain(&mut input, &drain, force)?;
                notes = warnings;
                drained = Some(drain);
            }
        }
        if input.previous.is_none() && is_at_start {
            input.scope = input.scope.max(Scope::at_start(&input.config));
        }
        Ok(Inputs { input, lost_cables, drained, manager_settings, notes })
    }
}

/// What the master would plan from now, or else what this manager's first plan as master would be made from.
fn present_input(snapshot: &Snapshot, saved: Saved) -> PlanInput {
    let mut input = PlanInput {
        fabric: snapshot.fabric.clone(),
        config: snapshot.config.clone(),
        lid_map: saved.lid_map,
        avoid: Avoid { drained: saved.drains.ends(), ..Avoid::default() },
        previous: None,
        scope: Scope::Keep,
    };
    match &snapshot.plan {
        Some(in_force) => {
            input.lid_map = in_force.lid_map.clone();
            input.avoid = snapshot.avoid.clone();
            input.previous = Some(Arc::new(in_force.clone()));
        }
        None => discovery::forget_lfts_that_a_master_skips(&mut input.fabric),
    }
    input
}

/// Gives the warnings about the list of engines.
fn reroute(input: &mut PlanInput, engines: &str) -> Result<Vec<Note>, Refusal> {
    let named = sm_config::with_engines(&input.config.routing, engines);
    let (routing, notes) = named.map_err(|errors| Refusal::usage("no plan was made").because(&errors))?;
    Arc::make_mut(&mut input.config).routing = routing;
    input.scope = Scope::Reroute;
    Ok(Note::list(&notes))
}

fn reload(input: &mut PlanInput, config: Arc<Config>) {
    if config == input.config {
        return;
    }
    let has_planned = input.previous.is_some();
    input.scope = follow_reload(&mut input.fabric, &input.config, &config, has_planned);
    // The master does this when it puts the new plan in force.
    program::forget_refusals(&mut input.fabric);
    input.config = config;
}

/// It refuses what the drain would refuse.
fn add_drain(input: &mut PlanInput, drain: &Drain, force: bool) -> Result<(), Refusal> {
    if input.previous.is_none() {
        return Err(Refusal::refused(CommandError::NotMaster));
    }
    if !force {
        check_drain(drain, &input.fabric, &input.avoid.drained).map_err(Refusal::refused)?;
    }
    input.avoid.drained.extend(drain.ends());
    Ok(())
}
