//! Making several edits on one text, and finding out what each of them changes.

use mad_wire::Guid;
use rsm_text::{Diagnostic, Severity, Source};
use sm_api::{Edit, Note, PolicyChange, Preview, Problem, Refusal, RefusalKind, Way};
use sm_config::edit::Folded;
use sm_config::{Policy, PolicyText};
use sm_core::Snapshot;
use sm_core::fabric::PortId;

use super::QueuedEdit;
use crate::control::views::partitions::{
    EditedText, Editor, NamedMember, Trust, label_single_ports, name_ports, preview, preview_between, problems_under,
    unchanged,
};
use crate::policy::{Author, LocalPolicy};
use crate::settings::Edits;

/// One edit that was found sound.
pub struct CheckedEdit {
    pub preview: Preview,
    /// The ports that it names, and those that it changes by their GUID.
    pub guids: Vec<Guid>,
    /// Those of them that it names by GUID.
    pub decided: Vec<Guid>,
    /// Whether they only leave a partition.
    pub is_removal: bool,
    /// Its place among [`Edits::changes`], unless it changes nothing.
    pub change: Option<usize>,
}

impl CheckedEdit {
    /// The ports on the fabric that it names or changes.
    pub fn ports_on(&self, snapshot: &Snapshot) -> impl Iterator<Item = PortId> {
        let changed = self.preview.partitions.iter().flat_map(|partition| &partition.members);
        let changed = changed.map(|member| PortId::new(member.port.guid, member.port.port));
        changed.chain(self.guids.iter().filter_map(|&guid| snapshot.by_guid(guid)))
    }

    /// `own` is the edit's entry for the history, if it changes anything. That is appended to `changes`.
    fn new(
        preview: Preview,
        ports: &[NamedMember],
        is_removal: bool,
        own: Option<PolicyChange>,
        changes: &mut Vec<PolicyChange>,
    ) -> CheckedEdit {
        let members = own.iter().flat_map(|change| &change.partitions).flat_map(|partition| &partition.members);
        let changed = members.filter_map(|member| member.member.parse::<Guid>().ok());
        let guids = ports.iter().map(|port| port.guid).chain(changed).collect();
        let decided = ports.iter().filter(|port| port.trust == Trust::Guid).map(|port| port.guid).collect();
        let change = if own.is_some() { Some(changes.len()) } else { None };
        changes.extend(own);
        CheckedEdit { preview, guids, decided, is_removal, change }
    }
}

/// What has become of one edit. `None` means that it has to be made alone, on the whole text, to find out what is wrong
/// with it.
pub type Verdict = Option<Result<CheckedEdit, Refusal>>;

/// The edits that were neither refused nor deferred.
pub fn accepted(verdicts: &[Verdict]) -> impl Iterator<Item = &CheckedEdit> {
    verdicts.iter().flatten().flatten()
}

/// A new text that was found sound.
pub struct Draft {
    /// Of the whole file.
    pub text: String,
    pub edits: Edits,
    /// For each job.
    pub verdicts: Vec<Verdict>,
}

/// What the edits start from.
pub struct EditBase<'a> {
    pub editor: Editor<'a>,
    pub in_force: &'a Policy,
    pub local_policy: &'a LocalPolicy,
}

/// The partitions that an edit is about, if it is about no others.
pub fn partitions_of(edit: &Edit) -> Option<Vec<String>> {
    match edit {
        Edit::Add { name, pkey, .. } => {
            Some(std::iter::once(name.clone()).chain(pkey.map(|it| it.to_string())).collect())
        }
        Edit::Remove { name, .. } | Edit::Exclusive { name, .. } | Edit::Set { name, .. } => Some(vec![name.clone()]),
        // If it takes index 0 from a partition that is folded away, the whole text shows a clash, and it is made alone.
        Edit::Provision(provision) => Some(vec![provision.pkey.base().to_string(), provision.new_name.clone()]),
        Edit::Move { from, to, .. } => Some(vec![from.clone(), to.clone()]),
        Edit::Apply(_) | Edit::Restore { .. } => None,
    }
}

fn refuse_errors(problems: &[Problem]) -> Result<(), Refusal> {
    let errors = problems.iter().filter(|problem| problem.severity == Severity::Error);
    let errors: Vec<_> = errors.map(|problem| Diagnostic::error(&problem.message).help(&problem.action)).collect();
    if errors.is_empty() { Ok(()) } else { Err(unchanged(&errors)) }
}

impl EditBase<'_> {
    fn read(&self, source: &Source) -> Result<(PolicyText, Policy, Vec<Diagnostic>), Refusal> {
        let (text, policy, notes) = PolicyText::read(source, self.in_force).map_err(|errors| unchanged(&errors))?;
        Ok((text, Policy { is_provisional: false, ..policy }, notes))
    }

    /// `None` if the two are the same.
    fn change(&self, author: Author, before: &Policy, after: &Policy) -> Option<PolicyChange> {
        let differences = before.differences(after);
        let name = |guid: Guid| self.editor.inventory.0.get(&guid).map(|adapter| adapter.label());
        let is_same = differences.is_empty() && before.fingerprint() == after.fingerprint();
        (!is_same).then(|| author.change(&differences, name))
    }

    /// One edit on the whole text, which may have changes that were never reloaded.
    pub fn alone(&self, job: &QueuedEdit, current: &Source) -> Result<Draft, Refusal> {
        let with_names = |refusal| name_ports(refusal, self.editor.snapshot, Some(self.editor.inventory));
        let EditedText { text, ports, notes, is_removal } = self.editor.step(&job.edit, current).map_err(with_names)?;
        let is_apply = matches!(job.edit, Edit::Apply(_));
        let (policy_text, policy, file_notes) =
            match self.read(&Source { name: current.name.clone(), text: text.clone() }) {
                // An rsm.toml that has no partitions, and is given none.
                Err(_) if self.editor.is_settings && text == current.text && !is_apply => {
                    (self.local_policy.history.text.clone(), self.in_force.clone(), Vec::new())
                }
                read => read.map_err(with_names)?,
            };
        let notes = if is_apply { notes } else { [notes, file_notes].concat() };
        let mut preview = Preview { notes: Note::list(&notes), ..preview(self.editor.snapshot, &policy) };
        label_single_ports(&mut preview, &self.editor.snapshot.fabric, self.editor.inventory);
        refuse_errors(&preview.problems)?;

        let mut changes = Vec::new();
        // What someone has changed in the file since the last reload comes in force too, as a change of its own.
        let on_disk =
            if is_apply || current.text == *self.local_policy.file.text { None } else { self.read(current).ok() };
        let mut before = self.in_force;
        if let Some((_, of_file, _)) = &on_disk {
            changes.extend(self.change(Author { way: Way::Reload, ..job.author.clone() }, self.in_force, of_file));
            before = of_file;
        }
        let mut own = self.change(job.author.clone(), before, &policy);
        // Putting a merged policy in force again accepts it, which ends the report of its conflicts.
        let has_conflicts =
            self.local_policy.history.changes().next_back().is_some_and(|last| !last.conflicts.is_empty());
        if own.is_none() && is_apply && has_conflicts {
            own = Some(job.author.clone().change(&[], |_| None));
        }
        let verdicts = vec![Some(Ok(CheckedEdit::new(preview, &ports, is_removal, own, &mut changes)))];
        Ok(Draft { text, edits: Edits { changes, text: policy_text, policy }, verdicts })
    }

    /// Any number of edits that [`partitions_of`] knows, for about the price of one. `current` holds the policy in
    /// force. `None` if only making them one at a time can tell which of them is at fault.
    pub fn together(&self, jobs: &[QueuedEdit], current: &Source) -> Option<Draft> {
        let names: Vec<String> = jobs.iter().filter_map(|job| partitions_of(&job.edit)).flatten().collect();
        // The rules of all other partitions are folded away, so that each edit parses only a short text.
        let folded = Folded::around(current, &names.iter().map(String::as_str).collect::<Vec<_>>()).ok()?;

        let mut short = folded.short.clone();
        let mut before = self.read(&short).ok()?.1;

        let mut changes = Vec::new();
        let mut verdicts = Vec::new();
        for job in jobs {
            let EditedText { text, ports, notes, is_removal } = match self.editor.step(&job.edit, &short) {
                Ok(step) => step,
                Err(refusal) => {
                    // Any other message may point at a line, and the short text has other lines.
                    verdicts.push(if refusal.kind == RefusalKind::Usage { Some(Err(refusal)) } else { None });
                    continue;
                }
            };
            let edited = Source { name: short.name.clone(), text };
            let after = match self.read(&edited) {
                Ok((_, after, _)) if !folded.collides_with(&after) => after,
                _ => {
                    verdicts.push(None);
                    continue;
                }
            };

            let preview = preview_between(self.editor.snapshot, &before, &after);
            let own = self.change(job.author.clone(), &before, &after);
            let mut preview = Preview { notes: Note::list(&notes), ..preview };
            label_single_ports(&mut preview, &self.editor.snapshot.fabric, self.editor.inventory);
            verdicts.push(Some(Ok(CheckedEdit::new(preview, &ports, is_removal, own, &mut changes))));
            short = edited;
            before = after;
        }
        let whole = Source { name: current.name.clone(), text: folded.unfold(&short.text) };
        let (text, policy, notes) = self.read(&whole).ok()?;
        let ports = accepted(&verdicts).flat_map(|made| made.ports_on(self.editor.snapshot)).collect();
        let problems = problems_under(self.editor.snapshot, &policy, &ports);
        refuse_errors(&problems).ok()?;
        for made in verdicts.iter_mut().flatten().flatten() {
            made.preview.problems = problems.clone();
            made.preview.notes.extend(Note::list(&notes));
        }
        Some(Draft { text: whole.text, edits: Edits { changes, text, policy }, verdicts })
    }
}
