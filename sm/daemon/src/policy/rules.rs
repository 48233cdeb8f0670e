//! Which policy counts: a file's, this manager's or another's. These functions only decide, and change nothing.

use rsm_text::Diagnostic;
use sm_api::Way;
use sm_config::edit::{self, Merged, Precedence, Touched};
use sm_config::{Policy, PolicyText};

use super::history::{Entry, History, Writer};
use super::record::{Author, explain, touched_by};

/// This manager's history, and how its own partition file compares with that.
#[derive(Clone, Debug)]
pub(crate) struct LocalPolicy {
    pub history: History,
    /// As it was last read or written. Only a file that differs from this has been changed by someone.
    pub file: PolicyText,
    /// Whether that lacks some of the policy in force.
    pub is_file_behind: bool,
}

/// What is to be put in force.
pub(crate) struct Decision {
    pub local_policy: LocalPolicy,
    pub policy: Policy,
    /// Whether this manager has made a change of its own.
    pub is_change: bool,
    pub notes: Vec<Diagnostic>,
}

/// A file that has been read.
pub(crate) struct FileContents<'a> {
    pub text: &'a PolicyText,
    pub policy: &'a Policy,
    pub author: Author,
    /// Whether a file that has an earlier policy again puts that back. On a standby it is taken for an old copy.
    pub may_go_back: bool,
}

fn old_copy_warning() -> Diagnostic {
    Diagnostic::warning("the partitions in this standby's file are earlier ones, and are not used")
        .help("to put them back, reload the master, or run `rsmctl partitions restore` there")
}

fn file_behind_note() -> Diagnostic {
    Diagnostic::note("the partitions in force are later than this manager's file, and stay")
}

impl LocalPolicy {
    pub(super) fn first(writer: Writer, text: &PolicyText, policy: &Policy) -> LocalPolicy {
        let change = Author::nobody(Way::First).change(&[], |_| None);
        let history = History::first(writer, change, text.clone(), policy.fingerprint());
        LocalPolicy { history, file: text.clone(), is_file_behind: false }
    }

    /// Decides whether a file that has just been read changes the policy.
    pub(super) fn after_reading(&self, writer: Writer, file: FileContents) -> Result<Decision, Diagnostic> {
        let mut local_policy = LocalPolicy { file: file.text.clone(), ..self.clone() };
        if self.history.text == *file.text {
            local_policy.is_file_behind = false;
            return Ok(Decision { local_policy, policy: file.policy.clone(), is_change: false, notes: Vec::new() });
        }
        let in_force = self.history.text.parse(file.policy)?;
        let fingerprint = file.policy.fingerprint();
        local_policy.is_file_behind = fingerprint != in_force.fingerprint();
        let mut notes = Vec::new();
        let is_unchanged = self.file.text == file.text.text;
        let is_old_copy = !is_unchanged && !file.may_go_back && self.history.has_had_policy(fingerprint);
        if !local_policy.is_file_behind || is_unchanged || is_old_copy {
            if local_policy.is_file_behind {
                notes.push(if is_old_copy { old_copy_warning() } else { file_behind_note() });
            }
            return Ok(Decision { local_policy, policy: in_force, is_change: false, notes });
        }
        let mut text = file.text.clone();
        let mut policy = file.policy.clone();
        let mut conflicts = Vec::new();
        if self.is_file_behind {
            // Whoever changed the file did not see what it had missed, so only what they changed is taken from it.
            let edited = Touched::by(&self.file.parse(file.policy)?.differences(file.policy));
            let merged = edit::merge(file.text, &self.history.text, Precedence::Ours(&edited))?;
            let merged_policy = merged.text.parse(file.policy)?;
            if merged_policy.fingerprint() != fingerprint {
                conflicts = explain(&merged.conflicts, &file.text.comments());
                text = merged.text;
                policy = merged_policy;
                let warning =
                    Diagnostic::warning("the file had missed changes to the partitions, and those stay in force");
                notes.push(warning.help("`rsmctl partitions apply` puts a file in force whole"));
            }
        }
        if file.author.way == Way::Start && self.history.has_had_policy(fingerprint) {
            let warning = Diagnostic::warning("the file has earlier partitions again, which undoes the later changes");
            notes.push(warning.help("`rsmctl partitions history` lists those, and `restore` puts them back"));
        }
        let mut change = file.author.change_between((&self.history.text, &in_force), (&text, &policy));
        change.conflicts = conflicts;
        let result = policy.fingerprint();
        local_policy.is_file_behind = result != fingerprint;
        local_policy.history.append(writer, vec![change], text, result);
        Ok(Decision { local_policy, policy, is_change: true, notes })
    }
}

/// Whose policy is to count whatever the histories say, because one manager could not copy it from the other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Override {
    Nobody,
    Us,
    Them,
}

/// Whether all of `changes` only took from a file a policy that `other` has been through.
fn only_repeat(changes: &[&Entry], other: &[&Entry]) -> bool {
    let is_from_file = |entry: &&Entry| matches!(entry.change.way, Way::Reload | Way::Signal | Way::Start);
    let last = changes.last().and_then(|entry| entry.fingerprint);
    changes.iter().all(is_from_file) && last.is_some() && other.iter().any(|entry| entry.fingerprint == last)
}

/// Whether all of `changes` only started a manager with a file that has a policy which `other` has left behind.
fn only_go_back(changes: &[&Entry], other: &History) -> bool {
    let is_old_copy = |entry: &&Entry| {
        entry.change.way == Way::Start && entry.fingerprint.is_some_and(|policy| other.has_had_policy(policy))
    };
    !changes.is_empty() && changes.iter().all(is_old_copy)
}

/// The history of a master that has heard of `theirs`, or `None` if that has nothing new. `base` gives the settings.
pub(super) fn join(
    writer: Writer,
    ours: &History,
    theirs: &History,
    overriding: Override,
    base: &Policy,
) -> Result<Option<History>, Diagnostic> {
    if overriding != Override::Them && ours.holds(theirs) {
        return Ok(None);
    }
    if overriding == Override::Nobody && theirs.holds(ours) {
        return Ok(Some(theirs.clone()));
    }
    let our_policy = ours.text.parse(base)?;
    let their_policy = theirs.text.parse(base)?;
    let whole = |text: &PolicyText| Merged { text: text.clone(), conflicts: Vec::new() };
    let went_back = |one: &History, other| one.beyond(other).is_some_and(|changes| only_go_back(&changes, other));
    let have_we_gone_back = went_back(ours, theirs);
    let have_they_gone_back = went_back(theirs, ours);
    let mut has_old_copy = false;
    let Merged { text, conflicts } = match (overriding, ours.beyond(theirs), theirs.beyond(ours)) {
        (Override::Us, ..) => whole(&ours.text),
        (Override::Them, ..) => whole(&theirs.text),
        _ if our_policy.fingerprint() == their_policy.fingerprint() => whole(&ours.text),
        (_, Some(by_us), Some(by_them)) if only_repeat(&by_them, &by_us) => whole(&ours.text),
        (_, Some(by_us), Some(by_them)) if only_repeat(&by_us, &by_them) => whole(&theirs.text),
        _ if have_we_gone_back != have_they_gone_back => {
            has_old_copy = true;
            whole(if have_they_gone_back { &ours.text } else { &theirs.text })
        }
        (_, by_us, by_them) => {
            let touched = |entries: Option<Vec<&Entry>>| touched_by(entries?.into_iter().map(|entry| &entry.change));
            // If either record has a gap, nothing is known to be one side's alone.
            let (by_us, by_them) = touched(by_us).zip(touched(by_them)).unwrap_or_default();
            edit::merge(&ours.text, &theirs.text, Precedence::Equal { ours: &by_us, theirs: &by_them })?
        }
    };
    let policy = text.parse(base)?;
    let author = Author::nobody(if overriding == Override::Nobody { Way::Merge } else { Way::Upgrade });
    let mut change = author.change_between((&ours.text, &our_policy), (&text, &policy));
    let mut names = theirs.text.comments();
    names.extend(ours.text.comments());
    change.conflicts = explain(&conflicts, &names);
    if has_old_copy {
        let conflict = "one of them started with earlier partitions in its file, and the other's changes stay instead";
        change.conflicts.push(conflict.into());
    }
    let mut joined = ours.clone();
    joined.absorb(theirs);
    joined.append(writer, vec![change], text, policy.fingerprint());
    Ok(Some(joined))
}
