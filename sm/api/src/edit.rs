//! The edits that `rsmctl partitions` and the HTTP API make to the partitions.

use std::fmt;

use mad_wire::{Mtu, PKey};
use serde::{Deserialize, Serialize};

use crate::{Membership, ProvisionStep};

/// A partition file that a client has read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    /// Only for messages: the daemon never opens it.
    pub name: String,
    pub text: String,
}

/// One change to the partitions. A member is a server, a port GUID, a switch's ports or a list of those.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    /// Replaces the whole policy.
    Apply(File),
    /// Creates the partition too, with these settings, if it does not exist.
    Add {
        name: String,
        members: Vec<String>,
        membership: Membership,
        pkey: Option<PKey>,
        mtu: Option<Mtu>,
        ipoib: bool,
        #[serde(default)]
        exclusive: bool,
    },
    /// Takes members out. With no members, it removes the whole partition.
    Remove {
        name: String,
        members: Vec<String>,
    },
    /// Moves members in one step. With no `membership`, each port keeps the one that it had.
    Move {
        from: String,
        to: String,
        members: Vec<String>,
        membership: Option<Membership>,
    },
    /// A port may be in only one of the partitions that are marked so.
    Exclusive {
        name: String,
        exclusive: bool,
    },
    /// Changes the settings of a partition that exists.
    Set {
        name: String,
        settings: crate::PartitionSettings,
    },
    Provision(crate::Provision),
    /// Puts back the policy as it was after the change with this number.
    Restore {
        number: u64,
    },
}

impl Edit {
    /// Whether it may change the P_Key tables of ports that it does not name. When such an edit is repeated, nothing
    /// tells which those were, so it is done only when every port holds its keys.
    pub fn concerns_unnamed_ports(&self) -> bool {
        match self {
            Edit::Apply(_) | Edit::Restore { .. } => true,
            Edit::Remove { members, .. } => members.is_empty(),
            Edit::Set { settings, .. } => settings.index0.is_some(),
            Edit::Provision(provision) => match provision.step {
                ProvisionStep::Replace(_) | ProvisionStep::Delete => true,
                ProvisionStep::Configure => provision.settings.index0.is_some(),
                ProvisionStep::Create | ProvisionStep::Add(_) | ProvisionStep::Remove(_) => false,
            },
            Edit::Add { .. } | Edit::Move { .. } | Edit::Exclusive { .. } => false,
        }
    }
}

/// The command without its options, cut short if it is long.
impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LONGEST: usize = 200;
        let words = match self {
            Edit::Apply(file) => format!("apply {}", file.name),
            Edit::Add { name, members, .. } => format!("add {name} {}", members.join(" ")),
            Edit::Remove { name, members } => format!("remove {name} {}", members.join(" ")),
            Edit::Move { from, to, members, .. } => format!("move {from} {to} {}", members.join(" ")),
            Edit::Exclusive { name, exclusive } => {
                format!("exclusive {name} {}", if *exclusive { "" } else { "--off" })
            }
            Edit::Set { name, settings } => format!("set {name}{settings}"),
            Edit::Provision(provision) => provision.to_string(),
            Edit::Restore { number } => format!("restore {number}"),
        };
        let shown = words[..words.floor_char_boundary(LONGEST)].trim_end();
        write!(f, "partitions {shown}{}", if words.len() > LONGEST { "..." } else { "" })
    }
}
