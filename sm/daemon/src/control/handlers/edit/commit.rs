//! Changing the partition file and the policy in force, both or neither. All of it blocks.

use std::sync::Arc;

use mad_wire::smp::SmState;
use rsm_text::{Diagnostic, Source};
use sm_api::{Edit, Refusal, Way};
use sm_config::edit::{Rewrite, check_update};
use sm_core::Snapshot;

use super::QueuedEdit;
use super::batch::{Draft, EditBase, Verdict, accepted};
use super::file::{Destination, PolicyFile, Undo, is_under, policy_file, undo};
use crate::control::Handles;
use crate::control::views::partitions::{Editor, unchanged};
use crate::policy::Author;
use crate::settings::ChangeGuard;
use crate::tenancy::{Decided, ports_left_alone};

pub const NOTHING_TO_DO: &str = "Nothing had to change";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommitMode {
    /// Any number of edits in one write. Some may be left for [`CommitMode::Alone`].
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
    fn deferred(jobs: &[QueuedEdit]) -> Committed {
        Committed { verdicts: jobs.iter().map(|_| None).collect(), ..Committed::default() }
    }

    fn nothing(draft: Draft) -> Committed {
        Committed { verdicts: draft.verdicts, done: NOTHING_TO_DO.into(), ..Committed::default() }
    }
}

/// Makes the edits: writes the partition file, and puts it in force. A simulation writes nothing under /etc, and keeps
/// its edits in memory instead.
pub fn commit(
    handles: &Handles,
    snapshot: &Arc<Snapshot>,
    jobs: &[QueuedEdit],
    mode: CommitMode,
    is_simulation: bool,
) -> Result<Committed, Refusal> {
    let settings = &handles.settings;
    let Some(first) = jobs.first() else { return Ok(Committed::default()) };
    let guard = settings.lock();
    let replaces_all = matches!(first.edit, Edit::Apply(_));
    let file = policy_file(handles, &first.edit)?.filter(|file| !(is_simulation && is_under(&file.path, "/etc")));
    if !replaces_all && !ports_left_alone(snapshot).is_empty() {
        let error =
            Diagnostic::error("another manager may have later partitions than this one, and an edit would undo them");
        return Err(unchanged(&[error.help("`rsmctl status` says what to do")]));
    }
    if mode != CommitMode::DryRun {
        guard.catch_up_file();
    }
    let config = settings.config();
    let local_policy = settings.shared().local_policy();
    let inventory = handles.tenancy.inventory(snapshot);
    let is_settings = file.as_ref().is_some_and(|file| file.is_settings);
    let editor = Editor { snapshot, inventory: &inventory, is_settings };
    let base = EditBase { editor, in_force: &config.policy, local_policy: &local_policy };
    let make = |current: &Source| match mode {
        CommitMode::Together if !holds_policy_in_force(handles, snapshot, current) => Ok(None),
        CommitMode::Together => Ok(base.together(jobs, current).filter(|draft| !would_damage(file.as_ref(), draft))),
        CommitMode::Alone | CommitMode::DryRun => base.alone(first, current).map(Some),
    };
    let has_policy_file = settings.policy_path().is_some();
    let target =
        file.as_ref().map(|file| Destination { file, local_policy: &local_policy, has_policy_file, replaces_all });
    let in_memory = || Source { name: "the simulation".into(), ..local_policy.history.text.source() };
    if mode == CommitMode::DryRun {
        let draft = match &target {
            Some(target) => target.rehearse(|current| base.alone(first, current))?,
            None => base.alone(first, &in_memory())?,
        };
        return Ok(Committed::nothing(draft));
    }
    let made = match &target {
        Some(target) => target.write(make)?,
        None => make(&in_memory())?.map(|draft| (draft, None)),
    };
    let Some((draft, written)) = made else { return Ok(Committed::deferred(jobs)) };
    let first_number = local_policy.history.changes().next_back().map_or(0, |last| last.number).saturating_add(1);
    let is_in_force = draft.edits.changes.is_empty() && written.is_none();
    let ends_doubt = replaces_all && config.policy.is_provisional;
    let committed = match &file {
        // Even an edit that changes nothing reads the files again, if the last reload was refused.
        Some(file) if !is_in_force || (!settings.refused().is_empty() && file.path.exists()) => {
            put_in_force(handles, &guard, first, file, draft, written)?
        }
        None if !is_in_force => {
            guard.apply_in_memory(draft.edits);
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
    let decided = decided_by(&committed.verdicts);
    if decided.guids().any(|guid| inventory.awaits_decision(guid)) {
        handles.tenancy.confirm(snapshot, &decided);
    }
    Ok(Committed { first_number, ..committed })
}

/// The ports that the edits have named by GUID, which tells the inventory what the administrator thinks of them.
fn decided_by(verdicts: &[Verdict]) -> Decided {
    let mut decided = Decided::default();
    for made in accepted(verdicts) {
        let guids = if made.is_removal { &mut decided.removed } else { &mut decided.admitted };
        guids.extend(&made.decided);
    }
    decided
}

/// Whether a text means just what the master is programming, so that an edit of it changes only what it names.
fn holds_policy_in_force(handles: &Handles, snapshot: &Snapshot, current: &Source) -> bool {
    let settings = &handles.settings;
    let local_policy = settings.shared().local_policy();
    let is_as_read = current.text == *local_policy.file.text
        || settings.sources().policy_source().is_some_and(|it| it.text == current.text);
    let is_master = handles.published.state() == SmState::Master && snapshot.plan.is_some();
    is_as_read && !local_policy.is_file_behind && is_master && settings.shared().is_shared()
}

/// Reloads the configuration with the edited file. If that is refused, it takes the write back.
fn put_in_force(
    handles: &Handles,
    guard: &ChangeGuard,
    first: &QueuedEdit,
    file: &PolicyFile,
    Draft { edits, verdicts, .. }: Draft,
    written: Option<Undo>,
) -> Result<Committed, Refusal> {
    let name = file.path.display().to_string();
    let Err(mut errors) = guard.reload_edited(&file.path, edits, Author { way: Way::Reload, ..first.author.clone() })
    else {
        let done = format!("{} {name}", if written.is_some() { "Wrote" } else { "Read" });
        let file = if written.is_some() { Some(name) } else { None };
        return Ok(Committed { verdicts, file, done, first_number: 0 });
    };
    if let Some(written) = written
        && let Err(error) = undo(&file.path, written)
    {
        errors.push(error);
        return Err(Refusal::refused(format!("{name} was changed, but is not in force")).because(&errors));
    }
    handles.settings.recheck();
    Err(unchanged(&errors))
}

/// Whether the draft would be refused over bytes of the file that are not UTF-8. That is the fault of one edit, and must
/// not fail the others of its batch.
fn would_damage(file: Option<&PolicyFile>, draft: &Draft) -> bool {
    draft.text.contains(char::REPLACEMENT_CHARACTER)
        && file.is_some_and(|file| check_update(&file.path, Rewrite::Edit, &draft.text).is_err())
}
