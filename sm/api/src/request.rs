//! What can be asked. Nodes and ports are named as a person typed them, and a file travels as its text.

use std::time::Duration;

use mad_wire::{Guid, PKey, PortNum};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Edit, File};

/// One question or command to a daemon. `rsmctl`, the HTTP API and the console all send these.
///
/// Each variant names the type of its reply. A new one also needs its row in `handling.rs`, and a handler in
/// the daemon's `Control::dispatch`. The compiler asks for each of those.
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
    /// [`crate::CableCounters`], read from the devices now.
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
    /// [`crate::Polled`], once the counters of a node or port, or else of all, have been read again. `since` is how
    /// long ago this client last asked. `Counters`, `Top` and `Doctor` show what was read.
    Poll { name: Option<String>, since: Duration },
    /// The same for all ports, unless that is slow and the daemon is polling them anyway. It then reads only the
    /// switches and servers of the job with this host list, or nothing if there is none.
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
