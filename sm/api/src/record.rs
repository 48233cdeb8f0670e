//! The record of changes to the partitions. Managers also save and exchange it in this form.

use std::fmt::{self, Display};

use mad_wire::{Guid, PKey};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Membership;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct History {
    /// Oldest first.
    pub changes: Vec<PolicyChange>,
    /// The earlier ones that are kept, and were not asked for.
    pub omitted: usize,
}

/// How a change was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Way {
    /// No change: the policy with which the record begins.
    First,
    /// An edit by `rsmctl partitions`.
    Command,
    /// A changed file, by `rsmctl reload` or along with an edit.
    Reload,
    /// A changed file, by SIGHUP.
    Signal,
    /// A changed file, at a manager's start.
    Start,
    /// The master has joined changes that two managers made apart.
    Merge,
    /// The policy of a master that ran an earlier release has been taken up.
    Upgrade,
    /// A later release has made it.
    #[serde(other)]
    Unknown,
}

impl Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Way::First => "the first policy on record",
            Way::Command => "an edit",
            Way::Reload => "a changed file, reloaded",
            Way::Signal => "a changed file, reloaded by SIGHUP",
            Way::Start => "a changed file, read at the start",
            Way::Merge => "a merge of changes that were made apart",
            Way::Upgrade => "the policy of the master that was upgraded",
            Way::Unknown => "a change",
        })
    }
}

/// All of its text is untrusted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PolicyChange {
    pub number: u64,
    /// RFC 3339, in UTC, by the clock of the manager that made it.
    pub time: String,
    pub way: Way,
    /// Who sent the request. Nobody is known for a signal or a start.
    pub user: Option<String>,
    /// As it would be typed after `rsmctl`.
    pub command: Option<String>,
    /// The port of the manager that made it, and that port's name.
    pub manager_guid: Guid,
    pub manager: Option<String>,
    pub partitions: Vec<RecordedPartition>,
    pub members_omitted: usize,
    /// What a merge has left out, in words.
    pub conflicts: Vec<String>,
    /// Whether the policy after it is kept. Of edits that were put in force together, that is so for the last.
    pub can_restore: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RecordedPartition {
    pub name: String,
    pub pkey: PKey,
    /// `added`, `removed` or `changed`.
    pub change: String,
    /// What changed but for the ports that it names by GUID, in words.
    pub details: Vec<String>,
    pub members: Vec<RecordedMember>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RecordedMember {
    /// A port GUID, a keyword or a switch's ports, as in the file.
    pub member: String,
    /// What the port was called.
    pub name: Option<String>,
    pub before: Option<Membership>,
    pub after: Option<Membership>,
}
