//! Verbs measurements, and the host and RoCE audit.
//!
//! The commands are `perf`, `host` and `roce`. `perf` either runs one `measure`ment over `verbs`, or a `check` of many on
//! a `fleet` of far ends. `inventory` and `survey` say what a host has, and `link` carries messages between processes.

mod check;
mod error;
mod finding;
#[cfg(test)]
mod fixture;
mod fleet;
mod group;
mod host;
mod inventory;
mod link;
mod measure;
mod nccl;
mod output;
mod perf;
mod port_counters;
mod progress;
mod roce;
mod survey;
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
    /// Prove that the hosts get the bandwidth and latency that their links should give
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
    /// Among the ports with these port GUIDs, or else among all adapters.
    fn pairs(&self, ports: Option<Vec<Guid>>) -> Result<BurnInPairs, Error>;
    /// Read afresh.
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

pub struct Context<'a> {
    pub json: bool,
    pub manager: Option<&'a dyn Manager>,
    pub cabling: &'a dyn Cabling,
    /// A host list.
    pub configured_hosts: Option<String>,
}

/// Prints its own output, and says whether all is well.
pub fn run(command: Command, context: &Context) -> Result<bool, Error> {
    match &command {
        Command::Perf(args) => perf::run(args, context),
        Command::Host(args) => host::run(args, context.json),
        Command::Roce(args) => roce::run(args, context.json),
    }
}
