//! Changing the partition file and the policy in force, both or neither. All of it blocks.

use std::sync::Arc;

use mad_wire::smp::SmState;
use rsm_text::{Diagnostic, Source};
use sm_api::{Edit, Refusal, Way};
use sm_core::Snapshot;

use super::Job;
use super::batch::{Base, Draft, Verdict};
use super::file::{Home, Target, Undo, home, is_under, undo};
use crate::control::Handles;
use crate::control::views::partitions::{Drafter, unchanged};
use crate::policy::Author;
use crate::settings::Turn;
use crate::tenancy::{Decided, ports_left_alone};

pub const NOTHING_TO_DO: &str = "Nothing had to change";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    /// Any number of edits in one write. Some may be left for [`Manner::Alone`].
    Together,
    /// One edit.
    Alone,
    /// One edit, which is only worked out.
    DryRun,
}

/// What has come of a set of edits.
#[derive(Default)]
pub struct Committed {
    /// For each job.
    pub verdicts: Vec<Verdict>,
    /// What was written, if anything was.
    pub file: Option<String>,
    /// A sentence on that.
    pub done: String,
    /// In the record, of the first change.
    pub first_number: u64,
}

impl Committed {
    /// Leaves each job to be done alone.
    fn deferred(jobs: &[Job]) -> Committed {
        Committed { verdicts: jobs.iter().map(|_| None).collect(), ..Committed::default() }
    }

    fn nothing(draft: Draft) -> Committed {
        Committed { verdicts: draft.verdicts, done: NOTHING_TO_DO.into(), ..Committed::default() }
    }
}

/// A simulation writes nothing under /etc.
pub fn commit(
    handles: &Handles,
    snapshot: &Arc<Snapshot>,
    jobs: &[Job],
    manner: Manner,
    is_simulation: bool,
) -> Result<Committed, Refusal> {
    let (settings, Some(first)) = (&handles.settings, jobs.first()) else { return Ok(Committed::default()) };
    let turn = settings.turn();
    let replaces_all = matches!(first.edit, Edit::Apply(_));
    let home = home(handles, &first.edit)?.filter(|home| !(is_simulation && is_under(&home.path, "/etc")));
    if !replaces_all && !ports_left_alone(snapshot).is_empty() {
        let error =
            Diagnostic::error("another manager may have later partitions than this one, and an edit would undo them");
        return Err(unchanged(&[error.help("`rsmctl status` says what to do")]));
    }
    if manner != Manner::DryRun {
        turn.catch_up_file();
    }
    let config = settings.config();
    let standing = settings.shared().standing();
    let inventory = handles.tenancy.inventory(snapshot);
    let is_settings = home.as_ref().is_some_and(|home| home.is_settings);
    let drafter = Drafter { snapshot, inventory: &inventory, is_settings };
    let base = Base { drafter, in_force: &config.policy, standing: &standing };
    let make = |current: &Source| match manner {
        Manner::Together if !holds_policy_in_force(handles, snapshot, current) => Ok(None),
        Manner::Together => Ok(base.together(jobs, current)),
        Manner::Alone | Manner::DryRun => base.alone(first, current).map(Some),
    };
    let has_policy_file = settings.policy_path().is_some();
    let target = home.as_ref().map(|home| Target { home, standing: &standing, has_policy_file, replaces_all });
    let in_memory = || Source { name: "the simulation".into(), ..standing.history.text.source() };
    if manner == Manner::DryRun {
        let current = target.map_or_else(|| Ok(in_memory()), |target| target.read())?;
        return base.alone(first, &current).map(Committed::nothing);
    }
    let made = match &target {
        Some(target) => target.write(make)?,
        None => make(&in_memory())?.map(|draft| (draft, None)),
    };
    let Some((draft, written)) = made else { return Ok(Committed::deferred(jobs)) };
    let first_number = standing.history.changes().next_back().map_or(0, |last| last.number).saturating_add(1);
    let is_in_force = draft.edits.changes.is_empty() && written.is_none();
    let ends_doubt = replaces_all && config.policy.is_provisional;
    let committed = match &home {
        Some(home) if !is_in_force || !settings.refused().is_empty() && home.path.exists() => {
            put_in_force(handles, &turn, first, home, draft, written)?
        }
        None if !is_in_force => {
            turn.rehearse(draft.edits);
            let done = "Kept in memory until the next reload, and written to no file".into();
            Committed { verdicts: draft.verdicts, done, ..Committed::default() }
        }
        _ if ends_doubt => {
            settings.shared().note_own_change();
            settings.refresh_doubt();
            Committed { done: "The file was right as it is".into(), ..Committed::nothing(draft) }
        }
        _ => Committed::nothing(draft),
    };
    let mut decided = Decided::default();
    for made in committed.verdicts.iter().flatten().flatten() {
        let guids = if made.is_removal { &mut decided.removed } else { &mut decided.admitted };
        guids.extend(&made.decided);
    }
    if decided.guids().any(|guid| inventory.awaits_decision(guid)) {
        handles.tenancy.confirm(snapshot, &decided);
    }
    Ok(Committed { first_number, ..committed })
}

/// Whether a text means just what the master is programming, so that an edit of it changes only what it names.
fn holds_policy_in_force(handles: &Handles, snapshot: &Snapshot, current: &Source) -> bool {
    let settings = &handles.settings;
    let standing = settings.shared().standing();
    let is_as_read = current.text == *standing.file.text
        || settings.sources().policy_source().is_some_and(|it| it.text == current.text);
    let is_master = handles.published.state() == SmState::Master && snapshot.plan.is_some();
    is_as_read && !standing.is_file_behind && is_master && settings.shared().is_shared()
}

fn put_in_force(
    handles: &Handles,
    turn: &Turn,
    first: &Job,
    home: &Home,
    Draft { edits, verdicts, .. }: Draft,
    written: Option<Undo>,
) -> Result<Committed, Refusal> {
    let name = home.path.display().to_string();
    let Err(mut errors) = turn.reload_edited(&home.path, edits, Author { way: Way::Reload, ..first.author.clone() })
    else {
        let done = format!("{} {name}", if written.is_some() { "Wrote" } else { "Read" });
        return Ok(Committed { verdicts, file: written.map(|_| name), done, first_number: 0 });
    };
    if let Err(error) = written.map_or(Ok(()), |written| undo(&home.path, written)) {
        errors.push(error);
        return Err(Refusal::refused(format!("{name} was changed, but is not in force")).because(&errors));
    }
    handles.settings.recheck();
    Err(unchanged(&errors))
}
