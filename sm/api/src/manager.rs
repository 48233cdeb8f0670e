//! What the manager says of itself.

use mad_wire::{Gid, Guid, Lid, PKey};
use rsm_text::Severity;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Port;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub version: String,
    /// `MASTER`, `STANDBY`, `DISCOVERING`, `NOT_ACTIVE` or `WATCHING`.
    pub state: String,
    /// The local port, such as `mlx5_0:1`.
    pub device: String,
    pub priority: u8,
    pub uptime_seconds: u64,
    /// The work in hand, in words.
    pub activity: Option<String>,
    pub subnet_up: bool,
    pub switches: usize,
    pub hosts: usize,
    #[serde(default)]
    pub routers: usize,
    pub links: usize,
    pub active_links: usize,
    /// The links, without those to SHARP's aggregation nodes, which lie inside a switch.
    #[serde(default)]
    pub cables: usize,
    /// The cables that are known to be Active. One with a silent end is not.
    #[serde(default)]
    pub active_cables: usize,
    /// Both ends of each.
    pub drained: Vec<Vec<Port>>,
    /// Only a master has one.
    pub routing: Option<Routing>,
    pub partitions: usize,
    pub partition_file: Option<String>,
    /// The rsm.toml or opensm.conf in force. `None` if there is none.
    #[serde(default)]
    pub config_file: Option<String>,
    /// The last one that found a change, or was asked for.
    pub last_sweep: Option<Sweep>,
    /// Only a master makes light sweeps.
    #[serde(default)]
    pub last_light_sweep_age_seconds: Option<f64>,
    pub managers: Vec<Manager>,
    pub sa: SaStats,
    pub mads: MadStats,
    /// The manager's own, and each lost switch. `findings` has the fabric's other faults.
    pub problems: Vec<Problem>,
    /// `None` if none is kept.
    #[serde(default)]
    pub history: Option<crate::HistoryStatus>,
    /// `None` from release 0.1.0, which keeps none.
    #[serde(default)]
    pub findings: Option<crate::Findings>,
    /// Who has drained what, when and why. A standby has the master's.
    #[serde(default)]
    pub drains: Vec<crate::DrainRecord>,
    /// `None` without `--http`.
    #[serde(default)]
    pub http: Option<crate::HttpStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Routing {
    /// `adopted` for tables that were found on the switches.
    pub engine: String,
    pub reason: String,
    /// `None` until it has been worked out for these routes.
    pub quality: Option<Quality>,
}

/// The routes in force beside those that `sweep --reroute` would give.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Quality {
    pub now: Bandwidth,
    pub rerouted: Bandwidth,
    pub reroute_advised: bool,
}

/// The share of line rate that a flow gets when all hosts send at once, and how crowded the worst link is.
///
/// `random_bw` is for hosts that are paired at random. `shift_bw` is for shift patterns, in which each host sends to
/// the one a fixed number of places after it, as ring and all-to-all collectives do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Bandwidth {
    pub random_bw: f64,
    pub shift_bw: f64,
    /// The flows on the most crowded link in a shift pattern. The ideal is 1. It is 0 from a daemon that does not say.
    #[serde(default)]
    pub shift_worst: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Sweep {
    pub number: u64,
    pub cause: String,
    pub age_seconds: f64,
    pub duration_seconds: f64,
    pub smps: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SaStats {
    pub requests: u64,
    pub requests_per_second: f64,
    pub errors: u64,
    pub busy: u64,
    pub latency_p50_us: u64,
    pub latency_p99_us: u64,
    pub groups: usize,
    pub memberships: usize,
    pub services: usize,
    pub subscriptions: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MadStats {
    pub sent: u64,
    pub retries: u64,
    pub timeouts: u64,
    pub malformed: u64,
    pub unexpected: u64,
}

/// It has the fields of a finding of `doctor`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub kind: String,
    pub severity: Severity,
    pub message: String,
    pub action: String,
    pub ports: Vec<Port>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Managers {
    /// That of the manager on the local port, or `NONE`.
    pub state: String,
    pub managers: Vec<Manager>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Manager {
    #[serde(flatten)]
    pub port: Port,
    pub port_guid: Guid,
    pub lid: Lid,
    pub local: bool,
    /// `SILENT` for one that does not answer.
    pub state: String,
    pub priority: Option<u8>,
    pub activity_count: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Groups {
    pub groups: Vec<Group>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Group {
    pub mgid: Gid,
    pub mlid: Lid,
    pub pkey: PKey,
    pub partition: Option<String>,
    pub qkey: u32,
    pub mtu: Option<u16>,
    pub rate_gbps: Option<f64>,
    pub sl: u8,
    pub members: Vec<GroupMember>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct GroupMember {
    #[serde(flatten)]
    pub port: Port,
    pub port_guid: Guid,
    pub join_states: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Events {
    /// When the daemon started. Events are numbered from 1 again at each start.
    pub started: String,
    /// Oldest first.
    pub events: Vec<Event>,
    /// The number of the last event that was looked at, listed or not.
    #[serde(default)]
    pub last_number: u64,
    /// Earlier events match too.
    #[serde(default)]
    pub has_earlier: bool,
    #[serde(default)]
    pub unrecorded: Vec<crate::Unrecorded>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// 0 for one from before the daemon started.
    pub number: u64,
    /// RFC 3339, in UTC.
    pub time: String,
    pub severity: Severity,
    pub kind: String,
    pub message: String,
    /// Those that it concerns. Port 0 stands for a whole node.
    #[serde(default)]
    pub ports: Vec<Port>,
    #[serde(default)]
    pub ports_omitted: usize,
    /// An object with its other facts, which depend on its kind.
    #[serde(default)]
    pub fields: serde_json::Value,
}
