//! Making several edits on one text, and finding out what each of them changes.

use mad_wire::Guid;
use rsm_text::{Diagnostic, Severity, Source};
use sm_api::{Edit, Note, PolicyChange, Preview, Problem, Refusal, RefusalKind, Way};
use sm_config::edit::Folded;
use sm_config::{Policy, PolicyText};
use sm_core::Snapshot;
use sm_core::fabric::PortId;

use super::Job;
use crate::control::views::partitions::{
    Drafter, Meant, Step, Trust, name_singly, preview, preview_between, problems_under, unchanged,
};
use crate::policy::{Author, Standing};
use crate::settings::Edits;

/// One edit that was found sound.
pub struct Made {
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

impl Made {
    /// The ports on the fabric that it names or changes.
    pub fn ports_on(&self, snapshot: &Snapshot) -> impl Iterator<Item = PortId> {
        let changed = self.preview.partitions.iter().flat_map(|partition| &partition.members);
        let changed = changed.map(|member| PortId::new(member.port.guid, member.port.port));
        changed.chain(self.guids.iter().filter_map(|&guid| snapshot.by_guid(guid)))
    }

    /// Adds `own`, if it is a change, to `changes`.
    fn new(
        preview: Preview,
        ports: &[Meant],
        is_removal: bool,
        own: Option<PolicyChange>,
        changes: &mut Vec<PolicyChange>,
    ) -> Made {
        let members = own.iter().flat_map(|change| &change.partitions).flat_map(|partition| &partition.members);
        let changed = members.filter_map(|member| member.member.parse::<Guid>().ok());
        let guids = ports.iter().map(|port| port.guid).chain(changed).collect();
        let decided = ports.iter().filter(|port| port.trust == Trust::Guid).map(|port| port.guid).collect();
        let change = own.is_some().then_some(changes.len());
        changes.extend(own);
        Made { preview, guids, decided, is_removal, change }
    }
}

/// `None` for an edit that has to be made alone, on the whole text, to find out what is wrong with it.
pub type Verdict = Option<Result<Made, Refusal>>;

/// A new text that was found sound.
pub struct Draft {
    /// Of the whole file.
    pub text: String,
    pub edits: Edits,
    /// For each job.
    pub verdicts: Vec<Verdict>,
}

/// What the edits start from.
pub struct Base<'a> {
    pub drafter: Drafter<'a>,
    pub in_force: &'a Policy,
    pub standing: &'a Standing,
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

impl Base<'_> {
    fn read(&self, source: &Source) -> Result<(PolicyText, Policy, Vec<Diagnostic>), Refusal> {
        let (text, policy, notes) = PolicyText::read(source, self.in_force).map_err(|errors| unchanged(&errors))?;
        Ok((text, Policy { is_provisional: false, ..policy }, notes))
    }

    /// `None` if the two are the same.
    fn change(&self, author: Author, before: &Policy, after: &Policy) -> Option<PolicyChange> {
        let differences = before.differences(after);
        let name = |guid: Guid| self.drafter.inventory.0.get(&guid).map(|adapter| adapter.label());
        let is_same = differences.is_empty() && before.fingerprint() == after.fingerprint();
        (!is_same).then(|| author.change(&differences, name))
    }

    /// One edit on the whole text, which may have changes that were never reloaded.
    pub fn alone(&self, job: &Job, current: &Source) -> Result<Draft, Refusal> {
        let Step { text, ports, notes, is_removal } = self.drafter.step(&job.edit, current)?;
        let is_apply = matches!(job.edit, Edit::Apply(_));
        let (policy_text, policy, file_notes) =
            match self.read(&Source { name: current.name.clone(), text: text.clone() }) {
                // An rsm.toml that has no partitions, and is given none.
                Err(_) if self.drafter.is_settings && text == current.text && !is_apply => {
                    (self.standing.history.text.clone(), self.in_force.clone(), Vec::new())
                }
                read => read?,
            };
        let notes = if is_apply { notes } else { [notes, file_notes].concat() };
        let mut preview = Preview { notes: Note::list(&notes), ..preview(self.drafter.snapshot, &policy) };
        name_singly(&mut preview, &self.drafter.snapshot.fabric, self.drafter.inventory);
        refuse_errors(&preview.problems)?;

        let mut changes = Vec::new();
        let on_disk = if is_apply || current.text == *self.standing.file.text { None } else { self.read(current).ok() };
        let before = on_disk.as_ref().map_or(self.in_force, |(_, policy, _)| policy);
        if on_disk.is_some() {
            changes.extend(self.change(Author { way: Way::Reload, ..job.author.clone() }, self.in_force, before));
        }
        // Putting a merged policy in force again accepts it, which ends the report of its conflicts.
        let accepts =
            is_apply && self.standing.history.changes().next_back().is_some_and(|last| !last.conflicts.is_empty());
        let own = self
            .change(job.author.clone(), before, &policy)
            .or_else(|| accepts.then(|| job.author.clone().change(&[], |_| None)));
        let verdicts = vec![Some(Ok(Made::new(preview, &ports, is_removal, own, &mut changes)))];
        Ok(Draft { text, edits: Edits { changes, text: policy_text, policy }, verdicts })
    }

    /// Any number of edits that [`partitions_of`] knows, for about the price of one. `current` holds the policy in force.
    /// `None` if only making them one at a time can tell which of them is at fault.
    pub fn together(&self, jobs: &[Job], current: &Source) -> Option<Draft> {
        let names: Vec<String> = jobs.iter().filter_map(|job| partitions_of(&job.edit)).flatten().collect();
        let folded = Folded::around(current, &names.iter().map(String::as_str).collect::<Vec<_>>()).ok()?;

        let mut short = folded.short.clone();
        let mut before = self.read(&short).ok()?.1;

        let mut changes = Vec::new();
        let mut verdicts = Vec::new();
        for job in jobs {
            let Step { text, ports, notes, is_removal } = match self.drafter.step(&job.edit, &short) {
                Ok(step) => step,
                Err(refusal) => {
                    // Any other message may point at a line, and the short text has other lines.
                    verdicts.push((refusal.kind == RefusalKind::Usage).then_some(Err(refusal)));
                    continue;
                }
            };
            let edited = Source { name: short.name.clone(), text };
            let Some((_, after, _)) = self.read(&edited).ok().filter(|(_, after, _)| !folded.collides_with(after))
            else {
                verdicts.push(None);
                continue;
            };

            let preview = preview_between(self.drafter.snapshot, &before, &after);
            let own = self.change(job.author.clone(), &before, &after);
            let mut preview = Preview { notes: Note::list(&notes), ..preview };
            name_singly(&mut preview, &self.drafter.snapshot.fabric, self.drafter.inventory);
            verdicts.push(Some(Ok(Made::new(preview, &ports, is_removal, own, &mut changes))));
            short = edited;
            before = after;
        }
        let whole = Source { name: current.name.clone(), text: folded.unfold(&short.text) };
        let (text, policy, notes) = self.read(&whole).ok()?;
        let made = verdicts.iter().flatten().flatten();
        let ports = made.flat_map(|made| made.ports_on(self.drafter.snapshot)).collect();
        let problems = problems_under(self.drafter.snapshot, &policy, &ports);
        refuse_errors(&problems).ok()?;
        for made in verdicts.iter_mut().flatten().flatten() {
            made.preview.problems = problems.clone();
            made.preview.notes.extend(Note::list(&notes));
        }
        Some(Draft { text: whole.text, edits: Edits { changes, text, policy }, verdicts })
    }
}
