//! What the daemon holds in memory, for clients that ask again and again, as a console does.

use mad_wire::{Guid, PortNum};
use rsm_text::Severity;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{NodeKind, Port};

/// What can be told without a MAD. Each variant names the type of [`Dated::reply`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Known {
    /// Nothing but the dates.
    Dates,
    /// [`crate::Status`], without the list of findings.
    Status,
    /// [`crate::Findings`], with all of them.
    Findings,
    /// [`crate::Nodes`].
    Nodes,
    /// [`crate::Links`].
    Links,
    /// [`crate::Servers`]: those of a host list, or else all.
    Servers { list: Option<String> },
    /// [`crate::Partitions`].
    Partitions,
    /// [`PortTable`].
    Ports,
    /// [`Map`].
    Map,
    /// `sm_core::health::Job`. Only a master knows the routes.
    Job { hosts: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dated<T> {
    pub as_of: AsOf,
    pub reply: T,
}

/// How old a reply is, and what it lacks. Times are in RFC 3339 and UTC.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AsOf {
    /// When the reply was made. Each age in it counts back from then.
    pub time: String,
    /// Whether this manager hears of each change at once. A standby or a watcher knows only what it last read.
    pub live: bool,
    /// When the last sweep ended. `None` if there has been none, or if the fabric cannot be seen.
    pub fabric_read_at: Option<String>,
    /// The oldest reading of an Active port's counters. `None` if none has been read.
    pub counters_read_at: Option<String>,
    /// The Active ports whose counters have never been read.
    pub ports_unread: usize,
}

/// A number for each thing that a client may show. When one differs, that thing may have changed. Compare them only for
/// equality.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Revisions {
    /// When the daemon started, in RFC 3339.
    pub started: String,
    /// The `state` of the status, such as `MASTER`.
    pub role: String,
    pub fabric: u64,
    pub findings: u64,
    pub drains: u64,
    pub partitions: u64,
    pub counters: u64,
    /// The number of the last event.
    pub events: u64,
    /// The manager is sweeping or repairing, so more is about to change.
    pub busy: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PortTable {
    pub ports: Vec<PortRow>,
}

/// A cable with both its ends, or a port that has none.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct PortRow {
    pub ends: Vec<PortEnd>,
    /// `Active`, `Armed`, `Init` or `Down`; `missing` for a cable that was there; or `disabled`, `silent`,
    /// `duplicate_guid` or `unusable`. A `silent` cable has an end that does not answer, and may still carry traffic.
    pub state: String,
    pub lanes: Option<u8>,
    /// Of one lane, such as `HDR`.
    pub speed: Option<String>,
    pub rate_gbps: Option<f64>,
    pub mtu: Option<u16>,
    /// Why routes keep off it: `drained`, `flapping` or `failed`.
    pub avoided: Option<String>,
    /// That of the worst standing error or warning that names either end. `missing_rail` does not count, since it
    /// names the sound ports of a server that lacks another.
    pub severity: Option<Severity>,
}

/// What was last read of a port and of its module. A value that is null has not been read.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct PortEnd {
    #[serde(flatten)]
    pub port: Port,
    /// The share of the link's rate that the port sends, from 0 to 1.
    pub load: Option<f64>,
    pub xmit_wait_per_second: Option<f64>,
    /// The sum of its error counters.
    pub errors: Option<u64>,
    /// Those of the last ten polls.
    pub recent_errors: Option<u64>,
    /// The bit error rate before any correction.
    pub raw_ber: Option<f64>,
    /// The bit error rate after all correction.
    pub symbol_ber: Option<f64>,
    pub temperature_celsius: Option<f64>,
    /// Of the weakest lane that has light.
    pub rx_power_dbm: Option<f64>,
    pub part: Option<String>,
    pub serial: Option<String>,
    pub length_meters: Option<f64>,
    /// The readings that are past their limits, such as `symbol_ber` or `rx_power`.
    pub alarms: Vec<String>,
}

/// The fabric as a graph. A value that is unknown is left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Map {
    /// Unless this is true, a node or a cable with no severity may still have a fault.
    pub findings_current: bool,
    pub nodes: Vec<MapNode>,
    pub servers: Vec<MapServer>,
    pub cables: Vec<MapCable>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MapNode {
    pub guid: Guid,
    /// Its entry in the node name map, or else its description. Untrusted.
    pub name: String,
    /// The name would not find this node alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ambiguous: bool,
    pub kind: NodeKind,
    /// 0 for hosts, 1 for their switches, and so on up.
    pub tier: u8,
    /// An index into `servers`. An adapter that is away has one too, by the name that it last had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<usize>,
    /// That of the worst standing error or warning that names it or one of its ports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
    /// It is not on the fabric, and is known only as the end of a missing cable. Its tier is a guess.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub away: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MapServer {
    /// Untrusted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Servers that share their leaves have the same number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rails: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MapCable {
    /// Indexes into `nodes`.
    pub nodes: [usize; 2],
    pub ports: [PortNum; 2],
    /// `Active`, `Armed`, `Init` or `Down`, or `missing` for a cable that was there.
    pub state: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_gbps: Option<f64>,
    /// The share of the rate that each end sends, or null if that is unknown.
    pub load: [Option<f64>; 2],
    /// That of the server's port, from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rail: Option<usize>,
    /// Why routes keep off it: `drained`, `flapping` or `failed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub avoided: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
}
