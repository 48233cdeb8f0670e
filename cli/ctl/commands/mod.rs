//! The commands: their arguments, the requests that they make, and their replies as text.

mod actions;
mod arguments;
mod between_servers;
mod cables;
mod capture;
mod counters;
mod doctor;
mod dump;
mod events;
mod history;
mod import;
mod listings;
mod partitions;
mod path;
mod perf;
mod plan;
mod servers;
mod sim;
mod smquery;
mod status;
mod token;
mod top;
mod topology;

use std::path::PathBuf;

use clap::Subcommand;
use sm_api::Request;

use super::{Outcome, Session};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show the manager's state, the subnet's size and routing, and any problems
    Status,
    /// Show the subnet managers, or read one attribute from a device, as sminfo and smpquery do
    #[command(subcommand)]
    Smquery(smquery::Query),
    /// List the switches and adapters
    Nodes,
    /// List the servers, with the leaf switch and the rail of each adapter
    Servers {
        /// Only these, as gpu[01-16]
        list: Vec<String>,
    },
    /// List the cables, with their state, rate and MTU
    Links,
    /// List the multicast groups
    Groups,
    /// List events, such as links that went down, including those from before a restart
    Events(events::Args),
    /// Show what happened at a server, a switch or a port, and when: findings, events, errors, traffic and cables
    History(history::Args),
    /// Print the cabling
    Topology {
        /// For ibsim and `rsm --simulate`, for Graphviz, or as Slurm's topology.conf
        #[arg(long, value_enum, default_value_t)]
        format: topology::Format,
    },
    /// Write OpenSM's dump files now: the subnet list, the unicast, multicast and SL-to-VL tables, and the host order
    Dump {
        /// The folder, which is made if need be
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Save all that can be read of the fabric in one file, without keys, for `rsm --simulate`. Changes nothing
    Capture(capture::Args),
    /// Show each hop from A to B with its rate, MTU and errors, and the partitions that they share
    Path(path::Args),
    /// Preview a takeover, a lost cable or switch, or another routing engine. Changes nothing
    Plan(plan::Args),
    /// List, check, preview, edit and explain partitions
    Partitions(partitions::Args),
    /// Read the ports' counters, and show their totals and rates
    Counters(counters::Args),
    /// Show each cable's part, serial number, temperature, light and bit error rates, and the switches' sensors
    Cables(cables::Args),
    /// Show the links with the most traffic, congestion and errors, live
    Top(top::Args),
    /// Look for faults, and name each one's cable and what to do. Exits with 1 if it finds any
    Doctor(doctor::Args),
    /// Disable, enable, reset or drain a link, or put a switch in maintenance
    #[command(subcommand)]
    Port(actions::PortCommand),
    /// Read the whole fabric again, reprogram whatever is wrong, and wait for the result
    Sweep {
        /// Compute all routes from scratch. Without this, only the routes that have to move are changed
        #[arg(long)]
        reroute: bool,
    },
    /// Read the configuration again, and program the fabric by it. If any of it is wrong, nothing changes
    Reload {
        /// Only show what the files on disk would change
        #[arg(long)]
        dry_run: bool,
    },
    /// Make a standby the master
    Handover {
        /// Do not ask on a terminal before handing over to a manager that cannot take the partitions
        #[arg(short, long)]
        yes: bool,
    },
    /// Make, list and revoke the tokens of the HTTP API
    #[command(subcommand)]
    Token(token::TokenCommand),
    /// Cause faults or traffic in the fabric of `rsm --simulate`
    #[command(subcommand)]
    Sim(sim::SimCommand),
    /// Print the rsm.toml for an opensm.conf, and name the settings that do not carry over
    ImportOpensm {
        /// The file to convert [default: opensm.conf in /etc/opensm or /etc/rdma]
        file: Option<PathBuf>,
    },
    #[command(flatten)]
    Perf(rsm_perf::Command),
}

pub(super) fn run(session: &Session, command: Command) -> Outcome {
    match command {
        Command::Status => status::run(session),
        Command::Smquery(query) => smquery::run(session, query),
        Command::Nodes => listings::nodes(session),
        Command::Servers { list } => servers::run(session, &list),
        Command::Links => listings::links(session),
        Command::Groups => listings::groups(session),
        Command::Topology { format } => topology::run(session, format),
        Command::Dump { folder } => dump::run(session, &folder),
        Command::Capture(args) => capture::run(session, args),
        Command::Path(ends) => path::run(session, ends),
        Command::Plan(args) => plan::run(session, args),
        Command::Partitions(args) => partitions::run(session, args),
        Command::Counters(args) => counters::run(session, args),
        Command::Cables(args) => cables::run(session, args),
        Command::Top(args) => top::run(session, args),
        Command::Doctor(args) => doctor::run(session, args),
        Command::ImportOpensm { file } => import::run(session, file),
        Command::Perf(command) => perf::run(session, command),
        Command::Events(args) => events::run(session, args),
        Command::History(args) => history::run(session, args),
        Command::Port(command) => actions::port(session, command),
        Command::Sweep { reroute } => actions::change(session, &Request::Sweep { reroute }),
        Command::Reload { dry_run: false } => actions::change(session, &Request::Reload),
        Command::Reload { dry_run: true } => plan::dry_run(session, &Request::PlanReload),
        Command::Handover { yes } => actions::handover(session, yes),
        Command::Token(command) => token::run(session, command),
        Command::Sim(command) => actions::change(session, &command.request()),
    }
}
