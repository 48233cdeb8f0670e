//! Verbs measurements, and the host and RoCE audits: `rsmctl perf`, `rsmctl host` and `rsmctl roce`.
//!
//! `measure` runs one test between two ports, as perftest does, over the bindings in `verbs`. `check` runs many such
//! tests to accept a cluster, through the `fleet` of agents that it starts on the hosts by ssh or srun. `inventory` and
//! `host_info` say what a host has, and `link` carries messages between processes.

mod check;
mod error;
mod finding;
#[cfg(test)]
mod fixture;
mod fleet;
mod group;
mod host;
mod host_info;
mod inventory;
mod link;
mod measure;
mod nccl;
mod output;
mod perf;
mod port_counters;
mod progress;
mod roce;
mod verbs;

/// The fuzz targets that need what is private here.
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz {
    pub use crate::check::fuzz::results;
    pub use crate::measure::fuzz::{handshake, handshakes};
}

use std::collections::BTreeMap;

use mad_wire::Guid;
use sm_api::{BurnInPairs, CableCounters};

pub use error::Error;

#[derive(clap::Subcommand, Debug)]
pub enum Command {
    /// Measure the bandwidth and latency between hosts, and find the adapter or cable that is slow
    Perf(Box<perf::Args>),
    /// Audit adapters: port state, rate, firmware, driver, PCIe link and the memlock limit
    Host(host::Args),
    /// Audit the settings of lossless RoCE. Changes nothing
    Roce(roce::Args),
}

/// What a running subnet manager knows of the fabric.
pub trait Manager {
    /// The cables from one port to another, by port GUID.
    fn path(&self, from: Guid, to: Guid) -> Option<Vec<Hop>>;
}

/// The routes and counters of a whole InfiniBand subnet, from a daemon or from the fabric itself.
pub trait Cabling {
    /// Pairs whose routes cover the cables, chosen among the ports with these GUIDs, or else among all adapters.
    fn pairs(&self, ports: Option<Vec<Guid>>) -> Result<BurnInPairs, Error>;
    /// The counters at both ends of every cable, read now and not taken from an earlier poll.
    fn counters(&self) -> Result<CableCounters, Error>;
    /// Whether the last answer came from a simulation.
    fn is_simulated(&self) -> bool;
}

/// One cable of a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hop {
    /// `NODE/PORT`, where no two nodes have the same `NODE`: cables and leaf switches are told apart by it.
    pub from: String,
    pub to: String,
    pub data_mbps: Option<u32>,
    /// The error, discard and wait totals at both ends, read fresh.
    pub counters: BTreeMap<String, u64>,
}

/// What the commands need from `rsmctl`, which knows how to reach a daemon.
pub struct Context<'a> {
    pub json: bool,
    pub manager: Option<&'a dyn Manager>,
    pub cabling: &'a dyn Cabling,
    /// The host list of the configuration, for when `--hosts` is not given.
    pub configured_hosts: Option<String>,
}

/// Runs a command, which prints its own output. Gives `false` if it found a fault.
pub fn run(command: Command, context: &Context) -> Result<bool, Error> {
    match &command {
        Command::Perf(args) => perf::run(args, context),
        Command::Host(args) => host::run(args, context.json),
        Command::Roce(args) => roce::run(args, context.json),
    }
}
