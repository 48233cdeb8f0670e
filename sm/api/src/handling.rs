//! How the daemon and `rsmctl` handle each request: who may send it to the control socket, whether it needs a daemon
//! or a fresh reading of the fabric, and how long it may take. `roles.rs` says the same for HTTP.

use std::time::Duration;

use crate::Request;

// No match here has a wildcard, so a new request does not compile until each question is answered for it.
#[deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]
impl Request {
    /// Whether only root and the daemon's user may send it. That includes some requests that only read, such as the
    /// list of tokens.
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

    /// Whether a standby or a watcher, which hears no traps, should read the fabric again before it answers.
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
