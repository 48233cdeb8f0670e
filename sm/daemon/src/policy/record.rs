//! What the record says of one change.

use std::collections::HashMap;

use jiff::Timestamp;
use mad_wire::Guid;
use rsm_text::printable;
use sm_api::{PolicyChange, RecordedMember, RecordedPartition, Way};
use sm_config::edit::{Conflict, Touched};
use sm_config::{Difference, Membership, Policy, PolicyText};

/// The most members that one change lists.
const MOST_MEMBERS: usize = 50_000;
/// The most conflicts that one merge lists.
const MOST_CONFLICTS: usize = 1000;
const REDEFINED: &str = "its rules change";

/// Who has made a change, and how.
#[derive(Clone, Debug)]
pub(crate) struct Author {
    pub way: Way,
    pub user: Option<String>,
    /// As it would be typed after `rsmctl`.
    pub command: Option<String>,
}

impl Author {
    pub fn nobody(way: Way) -> Author {
        Author { way, user: None, command: None }
    }

    /// The history gives the change its number and its manager. `name` says what a port is called.
    pub fn change(self, differences: &[Difference], name: impl Fn(Guid) -> Option<String>) -> PolicyChange {
        let mut room = MOST_MEMBERS;
        let mut members_omitted = 0;
        let mut partitions = Vec::new();
        for difference in differences {
            let mut partition = describe(difference, &name);
            members_omitted += partition.members.len().saturating_sub(room);
            partition.members.truncate(room);
            room -= partition.members.len();
            partitions.push(partition);
        }
        PolicyChange {
            number: 0,
            time: format!("{:.3}", Timestamp::now()),
            way: self.way,
            user: self.user,
            command: self.command,
            manager_guid: Guid(0),
            manager: None,
            partitions,
            members_omitted,
            conflicts: Vec::new(),
            can_restore: false,
        }
    }

    /// A change from one text to another, with the names that their comments give the ports.
    pub(super) fn change_between(
        self,
        (old_text, old): (&PolicyText, &Policy),
        (new_text, new): (&PolicyText, &Policy),
    ) -> PolicyChange {
        let mut names = old_text.comments();
        names.extend(new_text.comments());
        self.change(&old.differences(new), |guid| names.get(&guid).map(|name| (*name).into()))
    }
}

pub(crate) fn api_membership(membership: Membership) -> sm_api::Membership {
    match membership {
        Membership::Full => sm_api::Membership::Full,
        Membership::Both => sm_api::Membership::Both,
        Membership::Limited => sm_api::Membership::Limited,
    }
}

fn describe(difference: &Difference, name: impl Fn(Guid) -> Option<String>) -> RecordedPartition {
    let &Difference { pkey, before, after, is_redefined, .. } = difference;
    let entries = difference.entries.iter().map(|&(member, had, has)| (member.to_string(), None, had, has));
    let ports = difference.ports.iter().map(|&(guid, had, has)| (guid.to_string(), name(guid), had, has));
    let mut members = Vec::new();
    for (member, name, had, has) in entries.chain(ports) {
        members.push(RecordedMember { member, name, before: had.map(api_membership), after: has.map(api_membership) });
    }
    let mut details = after.map(|after| after.settings_since(before)).unwrap_or_default();
    let change = match (before, after) {
        (None, _) => "added",
        (_, None) => "removed",
        _ => "changed",
    };
    if change == "changed" && is_redefined && details.is_empty() {
        details.push(REDEFINED.into());
    }
    let name = after.or(before).map(|partition| partition.name.clone()).unwrap_or_default();
    RecordedPartition { name, pkey, change: change.into(), details, members }
}

/// `None` if the record does not list all that these changes did.
pub(super) fn touched_by<'a>(changes: impl Iterator<Item = &'a PolicyChange>) -> Option<Touched> {
    let mut touched = Touched::default();
    for change in changes {
        if change.members_omitted > 0 {
            return None;
        }
        for partition in &change.partitions {
            touched.ports.extend(partition.members.iter().filter_map(|it| it.member.parse::<Guid>().ok()));
            touched.partitions.insert(partition.pkey);
            if partition.change != "changed" || !partition.details.is_empty() {
                touched.redefined.insert(partition.pkey);
            }
        }
    }
    Some(touched)
}

/// Each in a sentence that is safe to print.
pub(super) fn explain(conflicts: &[Conflict], names: &HashMap<Guid, &str>) -> Vec<String> {
    let explain = |conflict: &Conflict| match conflict {
        Conflict::Port { guid, partition } => {
            let name = names.get(guid).map(|name| format!(" ({name})")).unwrap_or_default();
            format!("the two sides disagree on {guid}{name} in {partition}, so it has only what both gave it")
        }
        Conflict::Removed { partition } => format!("{partition} is left out: one side has it, and the other does not"),
        Conflict::Taken { partition } => {
            format!("{partition} is left out: another partition has its name or its P_Key")
        }
        Conflict::Redefined { partition } => {
            format!("both sides changed {partition}, so it keeps only the keywords and switch ports that both allow")
        }
        Conflict::NotCarried { partition } => {
            format!("{partition} is left out: the two sides' rules do not fit together")
        }
    };
    let mut sentences: Vec<String> =
        conflicts.iter().take(MOST_CONFLICTS).map(|it| printable(&explain(it)).into()).collect();
    if conflicts.len() > MOST_CONFLICTS {
        sentences.push(format!("and {} more", conflicts.len() - MOST_CONFLICTS));
    }
    sentences
}
