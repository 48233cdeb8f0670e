//! What can be asked. Nodes and ports are named as a person typed them, and a file travels as its text.

use std::fmt;
use std::time::Duration;

use mad_wire::{Guid, Mtu, PKey, PortNum};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Membership;

/// Each variant names the type of its reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// [`crate::Status`].
    Status,
    /// [`crate::Managers`].
    Managers,
    /// [`crate::Decoded`], [`crate::PKeyTable`] or [`crate::ForwardingTable`].
    Attribute { attribute: Attribute, name: String },
    /// [`crate::Nodes`].
    Nodes,
    /// [`crate::Links`].
    Links,
    /// [`crate::Servers`]: those of a host list, or else all.
    Servers { list: Option<String> },
    /// `sm_core::health::Job`, for the servers of a host list.
    Job { hosts: String },
    /// `sm_core::health::Report`, with only the findings that concern those servers.
    JobDoctor { hosts: String, cabling: bool },
    /// [`crate::Top`], of the links that leave these ports.
    TopAmong { ports: Vec<(Guid, PortNum)>, rows: usize },
    /// [`crate::Topology`].
    Topology,
    /// [`crate::Dump`].
    Dump,
    /// [`crate::Captured`].
    Capture { full: bool, anonymize: bool },
    /// [`crate::BurnInPairs`], among the ports with these port GUIDs, or else among all adapters.
    BurnInPairs { ports: Option<Vec<Guid>> },
    /// [`crate::CableCounters`], read afresh.
    CableCounters,
    /// [`crate::Groups`].
    Groups,
    /// [`crate::Path`].
    Path {
        from: String,
        to: String,
        #[serde(default)]
        traffic: crate::Traffic,
    },
    /// [`crate::NamedPorts`], for names that may be those of whole servers.
    NamedPorts { from: String, to: String },
    /// [`crate::Plan`]. `engines` is a list as `-R` takes it.
    Plan { without: Vec<String>, engines: Option<String> },
    /// [`crate::Plan`], for the configuration's files as they are on disk.
    PlanReload,
    /// [`crate::Plan`], for a drain of the cable in this port, of a range of ports or of a whole switch.
    PlanDrain { port: String, force: bool },
    /// [`crate::Partitions`].
    Partitions,
    /// [`crate::Preview`].
    PartitionsDiff(File),
    /// [`crate::Edited`].
    PartitionsEdit(Edit),
    /// [`crate::Edited`], with nothing changed.
    PartitionsDryRun(Edit),
    /// [`crate::History`]: the `last` changes, or the last that concern a partition, a server or a port.
    PartitionsHistory { last: usize, about: Option<String> },
    /// [`crate::Memberships`], of one partition or else of all. Nothing is read from the devices.
    Memberships { pkey: Option<PKey>, with_ports: bool },
    /// [`crate::PortStates`].
    PortStates,
    /// [`crate::KeyStatus`].
    KeyStatus,
    /// [`crate::Why`].
    Why { from: String, to: String },
    /// [`crate::Isolation`], of these tenants or else of all.
    Isolation { names: Vec<String> },
    /// [`crate::Polled`], once the counters of a node or port, or else of all, have been read afresh. `since` is how long
    /// ago this client last asked. `Counters`, `Top` and `Doctor` show what was read.
    Poll { name: Option<String>, since: Duration },
    /// The same for all ports, unless that is slow and the daemon is polling them anyway. It then reads only the switches
    /// and servers of the job with this host list, or nothing if there is none.
    PollSparingly { hosts: Option<String>, since: Duration },
    /// [`crate::CounterPage`], from the node with this GUID on.
    Counters { name: Option<String>, errors_only: bool, from: Guid },
    /// Nothing, once the cables and sensors of a node or port, or else of all, have been read.
    ReadCables { name: Option<String> },
    /// [`crate::CablePage`] as last read, from the node with this GUID on.
    Cables { name: Option<String>, from: Guid },
    /// [`crate::Top`].
    Top { rows: usize },
    /// `sm_core::health::Report`.
    Doctor { cabling: bool },
    /// The daemon's own port, as its device, number and GUID.
    LocalPort,
    /// The configured host list, as an `Option<String>`.
    PerfHosts,
    /// [`crate::Events`] past a number. With `wait`, the reply is held back for a while if there are none.
    Events { after: u64, wait: bool },
    /// [`crate::Events`], from the history too.
    FindEvents(crate::EventFilter),
    /// [`crate::Timeline`].
    Timeline(crate::Scope),
    /// [`crate::Done`].
    Sweep { reroute: bool },
    /// [`crate::Done`].
    Reload,
    /// [`crate::Done`].
    Handover,
    /// [`crate::Done`], with a note for each thing that a handover would put at risk.
    HandoverRisks,
    /// [`crate::Done`].
    Port { port: String, action: PortAction, force: bool },
    /// [`crate::Done`].
    Sim { port: String, fault: Fault },
    /// [`crate::Serviced`]. The target is `SWITCH`, `NODE/PORT` or `SWITCH/RANGE`, here and in the next two.
    Drain { target: String, reason: Option<String>, force: bool },
    /// [`crate::Serviced`].
    Release { target: String, reason: Option<String> },
    /// [`crate::Serviced`]. What is missing there is expected no more.
    Forget { target: String, reason: Option<String> },
    /// [`crate::Done`]. `nodes` is a list such as `node[01-16]`.
    SimNodes { nodes: String, action: crate::NodeAction },
    /// [`crate::Done`].
    SimTraffic(crate::SimTraffic),
    /// [`crate::Revisions`]. It costs next to nothing.
    Revisions,
    /// [`crate::Dated`], with what the daemon holds in memory. No MAD is sent for it.
    Known(crate::Known),
    /// [`crate::TokenList`].
    Tokens,
    /// [`crate::TokenCreated`].
    TokenCreate { name: String, role: crate::TokenRole },
    /// [`crate::Done`]. Tokens that an absent manager may have revoked are taken again.
    TokenConfirm,
    /// [`crate::TokenRevoked`].
    TokenRevoke { name: String },
}

// No match here has a wildcard, so a new request does not compile until each question is answered for it.
#[deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]
impl Request {
    /// Whether it is only for root and the daemon's user.
    pub fn changes_something(&self) -> bool {
        match self {
            // The preview of a reload quotes files that others may not read.
            Request::PlanReload
            | Request::PartitionsDryRun(_)
            | Request::HandoverRisks
            | Request::PartitionsEdit(_)
            | Request::Sweep { .. }
            | Request::Reload
            | Request::Tokens
            | Request::TokenConfirm
            | Request::TokenCreate { .. }
            | Request::TokenRevoke { .. }
            | Request::Handover
            | Request::Port { .. }
            | Request::Drain { .. }
            | Request::Release { .. }
            | Request::Forget { .. }
            | Request::SimNodes { .. }
            | Request::SimTraffic(_)
            | Request::Sim { .. } => true,
            Request::Status
            | Request::Managers
            | Request::Attribute { .. }
            | Request::Nodes
            | Request::Links
            | Request::Servers { .. }
            | Request::Topology
            | Request::NamedPorts { .. }
            | Request::Groups
            | Request::Path { .. }
            | Request::Plan { .. }
            | Request::PlanDrain { .. }
            | Request::Partitions
            | Request::PartitionsDiff(_)
            | Request::PartitionsHistory { .. }
            | Request::Memberships { .. }
            | Request::PortStates
            | Request::KeyStatus
            | Request::FindEvents(_)
            | Request::Timeline(_)
            | Request::Revisions
            | Request::Known(_)
            | Request::Why { .. }
            | Request::Poll { .. }
            | Request::PollSparingly { .. }
            | Request::Counters { .. }
            | Request::TopAmong { .. }
            | Request::ReadCables { .. }
            | Request::Cables { .. }
            | Request::Top { .. }
            | Request::Job { .. }
            | Request::JobDoctor { .. }
            | Request::Doctor { .. }
            | Request::Dump
            | Request::Capture { .. }
            | Request::BurnInPairs { .. }
            | Request::CableCounters
            | Request::Isolation { .. }
            | Request::LocalPort
            | Request::PerfHosts
            | Request::Events { .. } => false,
        }
    }

    /// Whether a reading of the fabric can answer it, with no daemon.
    pub fn without_daemon(&self) -> bool {
        match self {
            Request::Managers
            | Request::Attribute { .. }
            | Request::Nodes
            | Request::Links
            | Request::Servers { .. }
            | Request::Topology
            | Request::NamedPorts { .. }
            | Request::Path { .. }
            | Request::Poll { .. }
            | Request::PollSparingly { .. }
            | Request::Counters { .. }
            | Request::TopAmong { .. }
            | Request::ReadCables { .. }
            | Request::Cables { .. }
            | Request::Top { .. }
            | Request::Dump
            | Request::Job { .. }
            | Request::JobDoctor { .. }
            | Request::Capture { .. }
            | Request::BurnInPairs { .. }
            | Request::CableCounters
            | Request::Doctor { .. } => true,
            Request::Status
            | Request::Groups
            | Request::Plan { .. }
            | Request::PlanReload
            | Request::PlanDrain { .. }
            | Request::Partitions
            | Request::PartitionsDiff(_)
            | Request::PartitionsEdit(_)
            | Request::PartitionsDryRun(_)
            | Request::PartitionsHistory { .. }
            | Request::Memberships { .. }
            | Request::PortStates
            | Request::KeyStatus
            | Request::FindEvents(_)
            | Request::Timeline(_)
            | Request::Revisions
            | Request::Known(_)
            | Request::HandoverRisks
            | Request::Why { .. }
            | Request::Isolation { .. }
            | Request::LocalPort
            | Request::PerfHosts
            | Request::Events { .. }
            | Request::Sweep { .. }
            | Request::Reload
            | Request::Tokens
            | Request::TokenConfirm
            | Request::TokenCreate { .. }
            | Request::TokenRevoke { .. }
            | Request::Handover
            | Request::Port { .. }
            | Request::Drain { .. }
            | Request::Release { .. }
            | Request::Forget { .. }
            | Request::SimNodes { .. }
            | Request::SimTraffic(_)
            | Request::Sim { .. } => false,
        }
    }

    /// Whether it is worth reading the fabric again for, where no trap says that it has changed.
    pub fn is_about_the_fabric(&self) -> bool {
        match self {
            Request::Attribute { .. }
            | Request::CableCounters
            | Request::Nodes
            | Request::PortStates
            | Request::ReadCables { .. }
            | Request::Links
            | Request::Servers { .. }
            | Request::Topology
            | Request::NamedPorts { .. }
            | Request::Path { .. }
            | Request::Plan { .. }
            | Request::PlanReload
            | Request::PlanDrain { .. }
            | Request::Partitions
            | Request::PartitionsDiff(_)
            | Request::PartitionsEdit(_)
            | Request::PartitionsDryRun(_)
            | Request::Why { .. }
            | Request::Job { .. }
            | Request::JobDoctor { .. }
            | Request::Drain { .. }
            | Request::Release { .. }
            | Request::Forget { .. }
            | Request::Doctor { .. } => true,
            Request::Status
            | Request::PartitionsHistory { .. }
            | Request::Memberships { .. }
            | Request::KeyStatus
            | Request::FindEvents(_)
            | Request::Timeline(_)
            | Request::Revisions
            | Request::Known(_)
            | Request::HandoverRisks
            | Request::Managers
            | Request::Groups
            | Request::Poll { .. }
            | Request::PollSparingly { .. }
            | Request::Counters { .. }
            | Request::TopAmong { .. }
            | Request::Cables { .. }
            | Request::Top { .. }
            | Request::Dump
            | Request::Capture { .. }
            | Request::BurnInPairs { .. }
            | Request::Isolation { .. }
            | Request::LocalPort
            | Request::PerfHosts
            | Request::Events { .. }
            | Request::Sweep { .. }
            | Request::Reload
            | Request::Tokens
            | Request::TokenConfirm
            | Request::TokenCreate { .. }
            | Request::TokenRevoke { .. }
            | Request::Handover
            | Request::Port { .. }
            | Request::SimNodes { .. }
            | Request::SimTraffic(_)
            | Request::Sim { .. } => false,
        }
    }

    /// How long a daemon may be silent before it counts as stuck.
    pub fn timeout(&self) -> Duration {
        let seconds = match self {
            Request::Status | Request::Managers | Request::LocalPort | Request::PerfHosts | Request::Events { .. } => {
                15
            }
            Request::Attribute { .. }
            | Request::Nodes
            | Request::Links
            | Request::Servers { .. }
            | Request::Topology
            | Request::NamedPorts { .. }
            | Request::Groups
            | Request::Path { .. }
            | Request::Partitions
            | Request::PartitionsDiff(_)
            | Request::Why { .. }
            | Request::Poll { .. }
            | Request::PollSparingly { .. }
            | Request::Counters { .. }
            | Request::TopAmong { .. }
            | Request::Cables { .. }
            | Request::PartitionsHistory { .. }
            | Request::Memberships { .. }
            | Request::PortStates
            | Request::KeyStatus
            | Request::FindEvents(_)
            | Request::Timeline(_)
            | Request::Revisions
            | Request::Known(_)
            | Request::HandoverRisks
            | Request::Top { .. } => 120,
            // A sweep or a plan of the largest fabric takes minutes.
            Request::Plan { .. }
            | Request::ReadCables { .. }
            | Request::PlanReload
            | Request::PlanDrain { .. }
            | Request::PartitionsEdit(_)
            | Request::PartitionsDryRun(_)
            | Request::Job { .. }
            | Request::JobDoctor { .. }
            | Request::Doctor { .. }
            | Request::Dump
            | Request::BurnInPairs { .. }
            | Request::CableCounters
            | Request::Isolation { .. }
            | Request::Sweep { .. }
            | Request::Reload
            | Request::Tokens
            | Request::TokenConfirm
            | Request::TokenCreate { .. }
            | Request::TokenRevoke { .. }
            | Request::Handover
            | Request::Port { .. }
            | Request::Drain { .. }
            | Request::Release { .. }
            | Request::Forget { .. }
            | Request::SimNodes { .. }
            | Request::SimTraffic(_)
            | Request::Sim { .. } => 900,
            // Firmware reads a cable over a slow bus.
            Request::Capture { .. } => 3600,
        };
        Duration::from_secs(seconds)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Attribute {
    NodeInfo,
    PortInfo,
    SwitchInfo,
    Pkeys,
    Lft,
    /// [`crate::SlToVlTable`].
    SlToVl,
    /// [`crate::ArbitrationTables`].
    VlArbitration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    /// Only for messages: the daemon never opens it.
    pub name: String,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    Apply(File),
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
    /// With no members, the whole partition.
    Remove {
        name: String,
        members: Vec<String>,
    },
    /// With no membership, each port has the one that it had.
    Move {
        from: String,
        to: String,
        members: Vec<String>,
        membership: Option<Membership>,
    },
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PortAction {
    Disable,
    Enable,
    Reset,
    Drain,
    /// Ends a drain, and a hold for flapping.
    Release,
}

/// What can be done to a simulated cable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Cut,
    Mend,
    Degrade { lanes: Option<u8>, speed: Option<String> },
    Errors { per_second: u32 },
    Physical(crate::PhysicalFault),
}
