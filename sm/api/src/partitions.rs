//! Partitions: as they are, as they would be, and between two ports.

use std::fmt::{self, Display};

use mad_wire::{Guid, PKey};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Note, Port, Problem};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Membership {
    Full,
    Both,
    Limited,
}

impl Membership {
    /// The membership in `partition` that a P_Key table gives its port. `None` if it holds neither form of the key.
    pub fn of(keys: &[PKey], partition: PKey) -> Option<Membership> {
        match (keys.contains(&partition.full()), keys.contains(&partition.base())) {
            (true, true) => Some(Membership::Both),
            (true, false) => Some(Membership::Full),
            (false, true) => Some(Membership::Limited),
            (false, false) => None,
        }
    }
}

impl Display for Membership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Membership::Full => "full",
            Membership::Both => "both",
            Membership::Limited => "limited",
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Partitions {
    /// `None` while the partitions come from no file.
    pub file: Option<String>,
    pub partitions: Vec<Partition>,
    /// Keys that ports hold and that the policy does not give them.
    pub strays: Vec<Stray>,
    /// The end ports whose P_Key tables are not known, and the enforcing switch ports that are not known to hold what
    /// the policy gives them. They may lack a key, or hold one that was taken away.
    #[serde(default)]
    pub unconfirmed: Vec<Port>,
    /// The members past the most that one reply lists.
    pub members_omitted: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Partition {
    pub name: String,
    /// Without the top bit, here and wherever a P_Key names a partition.
    pub pkey: PKey,
    #[serde(default)]
    pub exclusive: bool,
    pub index0: bool,
    pub sl: u8,
    pub ipoib: bool,
    /// Those of its IPoIB group, or else of its first group.
    pub mtu: Option<u16>,
    pub rate_gbps: Option<f64>,
    pub member_count: usize,
    /// The members whose ports are known to hold its key as the policy gives it.
    pub held_count: usize,
    /// The members that are neither known to hold its key nor known to lack it.
    #[serde(default)]
    pub unconfirmed_count: usize,
    /// The ports of hosts that are full members, apart from the manager's own. They can talk to every member.
    #[serde(default)]
    pub full_host_count: usize,
    pub members: Vec<Member>,
    /// The GUIDs and switch ports that it names, and that are not on the fabric.
    pub absent: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Member {
    #[serde(flatten)]
    pub port: Port,
    pub port_guid: Guid,
    /// A switch's own port, or an aggregation node.
    pub infrastructure: bool,
    pub membership: Membership,
    pub held: bool,
    /// It is neither known to hold the key nor known to lack it.
    #[serde(default)]
    pub unconfirmed: bool,
}

/// A P_Key that some ports hold although the policy does not give it to them.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Stray {
    pub pkey: PKey,
    pub ports: Vec<Port>,
}

/// What an edit or another partition file would change.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Preview {
    /// Those that would change.
    pub partitions: Vec<PartitionChange>,
    pub problems: Vec<Problem>,
    pub members_omitted: usize,
    pub notes: Vec<Note>,
}

impl Preview {
    /// The kind of the problem that names the ports whose P_Keys could not be read.
    pub const NOT_COMPARED: &str = "not_compared";

    /// Whether every port was compared, and none would change.
    pub fn changes_nothing(&self) -> bool {
        self.partitions.is_empty() && self.problems.iter().all(|problem| problem.kind != Preview::NOT_COMPARED)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PartitionChange {
    pub name: String,
    pub pkey: PKey,
    /// `added`, `removed` or `changed`.
    pub change: String,
    /// What changes but for the members on the fabric, in words.
    pub details: Vec<String>,
    pub members: Vec<MemberChange>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MemberChange {
    #[serde(flatten)]
    pub port: Port,
    pub infrastructure: bool,
    pub before: Option<Membership>,
    pub after: Option<Membership>,
    /// What to call the port, if its host's name would say too much or is not trusted. Safe to print.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adapter: Option<String>,
}

/// The result of an edit, and how far it has reached the ports and the standbys.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Edited {
    /// What was written, if anything was.
    pub file: Option<String>,
    pub message: String,
    /// False if a port whose partitions changed is not known to hold them.
    pub held: bool,
    #[serde(default)]
    pub dry_run: bool,
    /// Of the change in the record, if anything changed.
    #[serde(default)]
    pub number: Option<u64>,
    /// The port GUIDs that the edit is about, and that are away or not known to hold their partitions.
    #[serde(default)]
    pub unreached: Vec<Guid>,
    /// Every other manager that is known, also those that are away.
    #[serde(default)]
    pub standbys: Vec<Standby>,
    #[serde(flatten)]
    pub preview: Preview,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Standby {
    /// Of its port. Safe to print.
    pub name: String,
    pub port_guid: Guid,
    /// Whether it has the policy in force on its disk.
    pub has_policy: bool,
    /// Why not.
    pub reason: Option<String>,
}

/// Whether two ports can talk, with the reasons.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Why {
    pub from: Port,
    pub to: Port,
    pub can_talk: bool,
    /// They can, but in every partition that they share one of them cannot join the IPoIB group.
    pub ipoib_blocked: bool,
    /// Those in which the two can talk.
    pub partitions: Vec<SharedPartition>,
    pub reasons: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SharedPartition {
    /// `None` for a key that the policy does not have.
    pub name: Option<String>,
    pub pkey: PKey,
    /// Of the two ports.
    pub memberships: [Membership; 2],
}

impl Display for SharedPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = partition_label(self.name.as_deref(), self.pkey);
        match self.memberships.map(|membership| membership == Membership::Limited) {
            [true, _] => write!(f, "{label}, in which the first is a limited member and the second a full one"),
            [_, true] => write!(f, "{label}, in which the first is a full member and the second a limited one"),
            _ => write!(f, "{label}, in which both are full members"),
        }
    }
}

/// `storage (0x0002)`, safe to print.
pub fn partition_label(name: Option<&str>, pkey: PKey) -> String {
    name.map_or_else(|| pkey.base().to_string(), |name| format!("{} ({})", rsm_text::printable(name), pkey.base()))
}
