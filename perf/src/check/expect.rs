//! What a path should give.

use serde::{Deserialize, Serialize};

use super::endpoint::Endpoint;
use crate::Hop;
use crate::inventory::LinkLayer;

/// Assumed where no manager knows the path: up to a spine and down again.
pub const USUAL_SWITCHES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    /// In Gb/s, one way.
    Bandwidth,
    /// In microseconds.
    Latency,
}

impl Metric {
    pub fn show(self, figure: f64) -> String {
        format!("{figure:.2} {}", if self == Metric::Bandwidth { "Gb/s" } else { "us" })
    }

    pub fn meets(self, figure: f64, limit: f64) -> bool {
        if self == Metric::Bandwidth { figure >= limit } else { figure <= limit }
    }
}

#[derive(clap::Args, Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// The share of a path's bandwidth that a pair must reach
    #[arg(long, value_name = "PERCENT", default_value_t = 90, value_parser = clap::value_parser!(u8).range(1..=100))]
    pub min_percent: u8,
    /// The bandwidth that every pair must reach, whatever its path
    #[arg(long, value_name = "GBPS", value_parser = positive, conflicts_with = "min_percent")]
    pub min_gbps: Option<f64>,
    /// The latency that no pair may exceed [default: 3 through one switch, more through several]
    #[arg(long, value_name = "US", value_parser = positive)]
    pub max_latency: Option<f64>,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0).ok_or("write a number above 0")
}

/// How a run's packets are made up.
#[derive(Clone, Copy, Debug)]
pub struct Framing {
    pub mtu: u16,
    pub grh: bool,
}

/// The payload's Gb/s through the narrowest of the cables and the two PCIe links.
pub fn bandwidth(ends: [&Endpoint; 2], path: &[Hop], framing: Framing) -> Option<f64> {
    let overhead = match ends[0].port.link_layer {
        // LRH 8, BTH 12, two CRCs 6 and delimiters 2, and perhaps a GRH.
        LinkLayer::InfiniBand => 28.0 + if framing.grh { 40.0 } else { 0.0 },
        // Preamble and gap 20, Ethernet 18, IPv4 20, UDP 8, BTH 12, ICRC 4.
        LinkLayer::Ethernet => 82.0,
    };
    let payload = f64::from(framing.mtu) / (f64::from(framing.mtu) + overhead);
    let ports = ends[0].port.data_gbps()?.min(ends[1].port.data_gbps()?);
    let cables = path.iter().filter_map(|hop| hop.data_mbps).map(|mbps| f64::from(mbps) / 1e3).fold(ports, f64::min);
    let buses = ends.iter().filter_map(|end| end.port.pcie).map(|pcie| pcie.data_gbps());
    // Soft-RoCE goes as fast as the CPU does, and a port that talks to itself uses no cable.
    let predictable = !ends.iter().any(|end| end.port.software) && !ends[0].is_same_port(ends[1]);
    predictable.then(|| buses.fold(cables * payload, f64::min))
}

impl Limits {
    pub fn bandwidth(&self, expected: Option<f64>) -> Option<f64> {
        self.min_gbps.or(expected.map(|gbps| gbps * f64::from(self.min_percent) / 100.0))
    }

    pub fn latency(&self, ends: [&Endpoint; 2], path: &[Hop]) -> Option<f64> {
        let switches = path.len().checked_sub(1).unwrap_or(USUAL_SWITCHES);
        let each = if ends[0].port.link_layer == LinkLayer::InfiniBand { 0.5 } else { 1.0 };
        let by_hops = 3.0 + each * switches.saturating_sub(1) as f64;
        self.max_latency.or((!ends.iter().any(|end| end.port.software)).then_some(by_hops))
    }
}
