//! What a request means for a client on another machine: who may send it, where it is answered, and how it is recorded.

use crate::{PortAction, Request, TokenRole};

/// Where a request that came over HTTP is answered, and whether it changes anything there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Any manager answers, and nothing changes.
    Read,
    /// Only the master can tell, and nothing changes.
    ReadOnMaster,
    /// It changes the manager that is asked.
    Change,
    /// Only the master can make the change.
    ChangeOnMaster,
}

impl Effect {
    pub fn is_change(self) -> bool {
        matches!(self, Effect::Change | Effect::ChangeOnMaster)
    }

    pub fn needs_master(self) -> bool {
        matches!(self, Effect::ReadOnMaster | Effect::ChangeOnMaster)
    }
}

impl Request {
    /// The least role that may send it. `None` if no token may.
    pub fn role(&self) -> Option<TokenRole> {
        self.access().0
    }

    pub fn effect(&self) -> Effect {
        self.access().1
    }

    // There is no wildcard, so a new request does not compile until it has a role.
    #[deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]
    fn access(&self) -> (Option<TokenRole>, Effect) {
        match self {
            // These are what any user of the manager's host may ask. Those that read devices take turns.
            Request::Status
            | Request::Managers
            | Request::Attribute { .. }
            | Request::Nodes
            | Request::Memberships { .. }
            | Request::PortStates
            | Request::KeyStatus
            | Request::Links
            | Request::Servers { .. }
            | Request::Job { .. }
            | Request::JobDoctor { .. }
            | Request::TopAmong { .. }
            | Request::Topology
            | Request::Dump
            | Request::BurnInPairs { .. }
            | Request::CableCounters
            | Request::Groups
            | Request::Path { .. }
            | Request::NamedPorts { .. }
            | Request::Plan { .. }
            | Request::PlanDrain { .. }
            | Request::Partitions
            | Request::PartitionsDiff(_)
            | Request::PartitionsHistory { .. }
            | Request::Why { .. }
            | Request::Isolation { .. }
            | Request::Poll { .. }
            | Request::PollSparingly { .. }
            | Request::Counters { .. }
            | Request::ReadCables { .. }
            | Request::Cables { .. }
            | Request::Top { .. }
            | Request::Doctor { .. }
            | Request::LocalPort
            | Request::PerfHosts
            | Request::Events { .. }
            | Request::FindEvents(_)
            | Request::Revisions
            | Request::Known(_)
            | Request::Timeline(_) => (Some(TokenRole::Viewer), Effect::Read),
            // A dry run may quote the partition file.
            Request::PartitionsDryRun(_) => (Some(TokenRole::Tenants), Effect::ReadOnMaster),
            Request::PartitionsEdit(_) => (Some(TokenRole::Tenants), Effect::ChangeOnMaster),
            // A capture reads every table of the fabric, and the preview of a reload may quote any configuration file.
            Request::Capture { .. } | Request::PlanReload | Request::Tokens => {
                (Some(TokenRole::Operator), Effect::Read)
            }
            Request::HandoverRisks => (Some(TokenRole::Operator), Effect::ReadOnMaster),
            Request::Reload
            | Request::TokenRevoke { .. }
            | Request::Sim { .. }
            | Request::SimNodes { .. }
            | Request::SimTraffic(_) => (Some(TokenRole::Operator), Effect::Change),
            Request::Sweep { .. }
            | Request::Handover
            | Request::Port { .. }
            | Request::Drain { .. }
            | Request::Release { .. }
            | Request::Forget { .. } => (Some(TokenRole::Operator), Effect::ChangeOnMaster),
            // A stolen token must not outlive its revocation by making another.
            Request::TokenCreate { .. } | Request::TokenConfirm => (None, Effect::Change),
        }
    }

    /// Whether it may take more than [`crate::SMALL_REQUEST`] bytes.
    pub fn may_be_long(&self) -> bool {
        matches!(
            self,
            Request::PartitionsDiff(_)
                | Request::PartitionsEdit(_)
                | Request::PartitionsDryRun(_)
                | Request::TopAmong { .. }
                | Request::BurnInPairs { .. }
        )
    }

    /// A change as it would be typed after `rsmctl`, without most options. It is not safe to print.
    pub fn command(&self) -> String {
        let forced = |force: &bool| if *force { " --force" } else { "" };
        match self {
            Request::PartitionsEdit(edit) => edit.to_string(),
            Request::Sweep { reroute: false } => "sweep".into(),
            Request::Sweep { reroute: true } => "sweep --reroute".into(),
            Request::Reload => "reload".into(),
            Request::Handover => "handover".into(),
            Request::Port { port, action, force } => {
                let verb = match action {
                    PortAction::Disable => "disable",
                    PortAction::Enable => "enable",
                    PortAction::Reset => "reset",
                    PortAction::Drain => "drain",
                    PortAction::Release => "release",
                };
                format!("port {verb} {port}{}", forced(force))
            }
            Request::Drain { target, force, .. } => format!("port drain {target}{}", forced(force)),
            Request::Release { target, .. } => format!("port release {target}"),
            Request::Forget { target, .. } => format!("port forget {target}"),
            Request::TokenCreate { name, role } => format!("token create {name} --role {role}"),
            Request::TokenConfirm => "token confirm".into(),
            Request::TokenRevoke { name } => format!("token revoke {name}"),
            other => serde_json::to_string(other).unwrap_or_default(),
        }
    }
}
