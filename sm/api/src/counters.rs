//! Ports' counters.

use std::collections::BTreeMap;
use std::time::Duration;

use mad_wire::Guid;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Port;

/// What a fresh reading found.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Polled {
    /// Those that answered.
    pub ports: usize,
    /// For how long all of them have been read without a gap.
    pub watched: Duration,
    /// Some device failed to answer for the first time.
    pub doubts: bool,
    /// Some port has counted errors since its reading before, but too few to say whether its cable is bad.
    #[serde(default)]
    pub few_new_errors: bool,
    /// If some ports were left to the daemon's polls, the age of the oldest of their readings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub age_of_others: Option<Duration>,
}

/// Why a port's counters lately started again from zero. Its totals go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Restart {
    /// By another tool.
    Cleared,
    Rebooted,
}

/// A rate is missing until the port has been read twice, and while its counter is saturated. Error counters go by the
/// names that `perfquery` gives them, and are left out where they are zero.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PortCounters {
    #[serde(flatten)]
    pub port: Port,
    pub peer: Option<Port>,
    /// Since the port last answered.
    pub age_seconds: u64,
    pub xmit_bytes: u64,
    pub rcv_bytes: u64,
    pub xmit_packets: u64,
    pub rcv_packets: u64,
    pub xmit_wait: Option<u64>,
    pub xmit_bytes_per_second: Option<f64>,
    pub rcv_bytes_per_second: Option<f64>,
    pub xmit_wait_per_second: Option<f64>,
    /// The share of the link's rate that the port sends.
    pub load: Option<f64>,
    pub errors: BTreeMap<String, u64>,
    pub recent_errors: BTreeMap<String, u64>,
    pub saturated: Vec<String>,
    pub restart: Option<Restart>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct CounterPage {
    pub ports: Vec<PortCounters>,
    /// The end ports whose agents give no counters.
    pub silent: Vec<Port>,
    /// Where the next page starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<Guid>,
}

/// Each list has the worst first.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Top {
    /// How many were compared.
    pub ports: usize,
    pub busiest: Vec<PortCounters>,
    pub congested: Vec<PortCounters>,
    pub sickest: Vec<PortCounters>,
}
