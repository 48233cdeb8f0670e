//! Verbs measurements, and the host and RoCE audit.

use std::collections::BTreeMap;
use std::process::ExitCode;

use mad_wire::Guid;

#[derive(clap::Args, Debug)]
pub struct Args {}

#[derive(clap::Subcommand, Debug)]
pub enum Command {
    /// Prove that the hosts get the bandwidth and latency that their links should give
    Perf(Args),
    /// Audit adapters: port state, rate, firmware, driver, PCIe link and the memlock limit
    Host(Args),
    /// Audit the settings of lossless RoCE. Changes nothing
    Roce(Args),
}

/// What a running subnet manager knows of the fabric.
pub trait Manager {
    /// The cables from one port to another, by port GUID.
    fn path(&self, from: Guid, to: Guid) -> Option<Vec<Hop>>;
}

/// One cable of a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hop {
    /// `NODE/PORT`.
    pub from: String,
    pub to: String,
    pub data_mbps: Option<u32>,
    /// The error, discard and wait totals at both ends, read fresh.
    pub counters: BTreeMap<String, u64>,
}

pub struct Context<'a> {
    pub json: bool,
    pub manager: Option<&'a dyn Manager>,
    /// A host list.
    pub configured_hosts: Option<String>,
}

/// Prints its own output.
pub fn run(command: Command, _context: &Context) -> ExitCode {
    eprintln!("error: this build cannot run {command:?}");
    ExitCode::from(3)
}
