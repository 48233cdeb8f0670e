//! Whether tenants are apart, by what the devices hold.

use mad_wire::PKey;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Port, Problem};

/// A tenant is any partition but the default one.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Isolation {
    /// True only if everything was read, the members of at least two tenants were compared, and no finding is an error.
    pub isolated: bool,
    /// When the reading of the devices ended, in RFC 3339.
    pub read_at: String,
    /// The file that says who is a member of which tenant.
    pub file: Option<String>,
    /// Those that were compared.
    pub tenants: Vec<Tenant>,
    pub pair_count: u64,
    /// The pairs whose members can talk.
    pub open_pair_count: u64,
    /// The first thousand of those.
    pub open_pairs: Vec<OpenPair>,
    pub default_partition: DefaultPartition,
    pub enforcement: EnforcementCounts,
    pub m_key: MKeyCounts,
    /// The worst come first. An error breaks isolation, and a warning is a way in which a host could break it.
    pub findings: Vec<Problem>,
    /// What may carry traffic, and could not be read.
    pub unread: Vec<Unread>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Tenant {
    pub name: String,
    pub pkey: PKey,
    /// The ports of its members whose P_Key tables were read.
    pub ports_read: usize,
    /// The members that are not on the fabric or whose link carries no traffic, as the policy or a listing names them.
    pub absent: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OpenPair {
    /// The P_Keys of the two tenants.
    pub tenants: [PKey; 2],
    /// One partition in which they can talk.
    pub through: PKey,
    /// A member of each that can. It is the same port twice if that is a member of both.
    pub ports: [Port; 2],
}

/// The ports of hosts that hold the default P_Key.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct DefaultPartition {
    /// These reach every other.
    pub full: Vec<Port>,
    pub limited_count: usize,
}

/// The links of hosts, by the directions in which the switch port checks P_Keys.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct EnforcementCounts {
    pub both_ways: usize,
    pub one_way: usize,
    pub off: usize,
}

/// The end ports of hosts and switches, by their M_Key. The key itself is in no reply.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct MKeyCounts {
    /// They hold the configured key, and hide it.
    pub protected: usize,
    /// They hold the configured key, and show it to anyone who asks.
    pub readable: usize,
    /// They hold a key that is not the configured one, or hide from this manager whether they hold any.
    pub other: usize,
    pub none: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Unread {
    /// The port itself, or else the one whose far end does not answer.
    #[serde(flatten)]
    pub port: Port,
    pub reason: String,
}
