//! What the other tasks can have the manager do, and what can come of that.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use mad_wire::Guid;
use rsm_text::{count, printable};
use sm_api::PortAction;
use sm_core::drains::{Drain, Drainer, Release};
use sm_core::fabric::{Fabric, PortId};
use sm_core::health::{End, describe_cut_off};
use sm_core::smp::Failure;
use tokio::sync::{mpsc, oneshot};

use crate::published::{Blindness, Sweep};

/// What `rsmctl`, a signal or another task can have the manager do. It is given by [`crate::Daemon::command`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// Read the whole fabric again, and repair what differs.
    Sweep {
        reroute: bool,
    },
    /// Bring the fabric in line with the configuration in force.
    Apply,
    Port {
        port: PortId,
        action: PortAction,
        force: bool,
    },
    /// Take the routes off all these cables with one plan. Unless it is forced, it is refused if hosts depend on them.
    Drain {
        drain: Drain,
        force: bool,
    },
    Release(Release),
    Handover,
    /// Hand over if there is a standby, and end.
    Stop,
}

/// What a command has done. Its text is safe to print, as are the names and labels in it.
#[derive(Clone, Debug, PartialEq)]
pub enum Done {
    SubnetUp(Arc<Sweep>),
    /// A manager that is not the master has read the fabric, in place of a sweep.
    FabricRead,
    /// A manager that is not the master has taken a configuration, and programs nothing.
    ConfigurationKept,
    Port {
        port: PortId,
        label: String,
        action: PortAction,
    },
    Service(ServiceChange),
    /// A release has ended no drain and no hold.
    NothingReleased {
        label: String,
        /// Some of its cables are drained by a drain of something else.
        stays_drained: bool,
    },
    EnabledAlready {
        label: String,
        has_link: bool,
    },
    HandedOver {
        name: String,
    },
    Stopped,
    StoppedWithoutStandby,
}

impl fmt::Display for Done {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Done::SubnetUp(sweep) => write!(f, "SUBNET UP, after {}", sweep.cost()),
            Done::FabricRead => f.write_str("the fabric was read again"),
            Done::ConfigurationKept => f.write_str("the configuration takes effect when this manager is master"),
            Done::Service(change) => change.fmt(f),
            Done::Port { label, action, .. } => write!(f, "{label} is {}", participle(*action)),
            Done::NothingReleased { label, stays_drained: false } => {
                write!(f, "{label} is neither drained nor held, so there was nothing to release")
            }
            Done::NothingReleased { label, stays_drained: true } => {
                write!(f, "{label} has no drain of its own, so there was nothing to release")
            }
            Done::EnabledAlready { label, has_link: true } => write!(f, "{label} is enabled already"),
            Done::EnabledAlready { label, has_link: false } => write!(f, "{label} is enabled already, and has no link"),
            Done::HandedOver { name } => write!(f, "{name} is master now"),
            Done::Stopped => f.write_str("stopped"),
            Done::StoppedWithoutStandby => f.write_str("stopped, with no standby to hand over to"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ServiceAction {
    Drain,
    Release,
    Forget,
}

/// Cables or a switch have been taken out of service, put back, or given up.
#[derive(Clone, Debug, PartialEq)]
pub struct ServiceChange {
    pub action: ServiceAction,
    pub label: String,
    /// Set if a whole switch was named.
    pub switch: Option<Guid>,
    /// Both ends of each cable.
    pub ports: Vec<PortId>,
    pub by: Drainer,
    /// The user's own words, which are not safe to print as they are.
    pub reason: Option<String>,
    /// False on a manager that only watches, which records the change and moves no route.
    pub moves_routes: bool,
}

impl ServiceChange {
    pub(crate) fn of_drain(drain: &Drain) -> ServiceChange {
        let Drain { switch, label, by, reason, .. } = drain.clone();
        let ports = drain.ends().collect();
        ServiceChange { action: ServiceAction::Drain, label, switch, ports, by, reason, moves_routes: true }
    }

    pub(crate) fn of_release(release: &Release, fabric: &Fabric) -> ServiceChange {
        let Release { switch, label, by, reason, .. } = release.clone();
        let ports = release.ends(fabric).into_iter().collect();
        ServiceChange { action: ServiceAction::Release, label, switch, ports, by, reason, moves_routes: true }
    }

    /// ` (by alice: a fan has failed)`, for the log.
    pub(crate) fn signature(&self) -> String {
        match &self.reason {
            _ if self.by == Drainer::Unknown => String::new(),
            Some(reason) => format!(" (by {}: {})", self.by, printable(reason)),
            None => format!(" (by {})", self.by),
        }
    }
}

impl fmt::Display for ServiceChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match (self.action, self.switch.is_some(), self.moves_routes) {
            (ServiceAction::Drain, true, true) => "is in maintenance: it carries only what has no other way",
            (ServiceAction::Drain, true, false) => "is in maintenance. This rsm only watches, so no route has moved",
            (ServiceAction::Drain, false, true) => "is drained: it carries only what has no other way",
            (ServiceAction::Drain, false, false) => "is marked. This rsm only watches, so no route has moved",
            (ServiceAction::Release, ..) => "is released",
            (ServiceAction::Forget, ..) => "is no longer expected",
        };
        write!(f, "{} {what}", self.label)
    }
}

fn participle(action: PortAction) -> &'static str {
    match action {
        PortAction::Disable => "disabled",
        PortAction::Enable => "enabled",
        PortAction::Reset => "reset",
        PortAction::Drain => "drained",
        PortAction::Release => "released",
    }
}

/// Why a command was not carried out, or not all of it. Its text is safe to print.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CommandError {
    #[error("only the master can do that; `rsmctl smquery state` names it")]
    NotMaster,
    #[error("the manager changed its role or stopped before it was done")]
    Interrupted,
    #[error(transparent)]
    Blind(#[from] Blindness),
    #[error("{}", .0.shortfall().unwrap_or_default())]
    Incomplete(Arc<Sweep>),
    #[error("there is no standby to hand over to. Start a manager on another host first")]
    NoStandby,
    #[error("the handover to {name} {} {failure}", if matches!(.failure, Failure::Refused(_)) { "was" } else { "got" })]
    Handover { name: String, failure: Failure },
    #[error("{label} is not a port that takes a cable")]
    NoCablePort { label: String },
    #[error("{label} is the only way to {}, such as {example}. Add --force to go ahead", count(*.hosts, "host port"))]
    OnlyWay { label: String, hosts: usize, example: String },
    #[error("losing {label} would cut off {servers}{}. Add --force to go ahead", if *.with_others { ", counting what is drained already as lost" } else { "" })]
    WouldCutOff { label: String, servers: String, with_others: bool },
    /// A link that is down does not show its far end, which may be among `candidates`.
    #[error("{label} is not {}, and has no link. Name the end that is: {}", participle(*.undone), .candidates.join(", "))]
    OtherEnd { label: String, undone: PortAction, candidates: Vec<String> },
    #[error("that is the manager's own cable, and it could not be enabled again from here")]
    OwnCable,
    #[error("{label} is marked as drained, but may still carry routes, since {}", .sweep.shortfall().unwrap_or_default())]
    DrainIncomplete { label: String, sweep: Arc<Sweep> },
    #[error("the link may still carry routes, since {}. Add --force to go ahead", .0.shortfall().unwrap_or_default())]
    StillRouted(Arc<Sweep>),
    #[error("{label} does not answer, so nothing was changed")]
    PortSilent { label: String },
    #[error("{label} was not {}: {failure}", participle(*.action))]
    PortSetFailed { label: String, action: PortAction, failure: Failure },
}

/// Refuses a drain on which hosts depend. The drain and its preview both ask this.
pub(crate) fn check_drain(drain: &Drain, fabric: &Fabric, drained: &BTreeSet<PortId>) -> Result<(), CommandError> {
    let lost = drain.cut_off(fabric, drained);
    let Some(&first) = lost.first() else { return Ok(()) };
    let label = drain.label.clone();
    if drain.is_of_one_cable() {
        return Err(CommandError::OnlyWay { label, hosts: lost.len(), example: fabric.label(first) });
    }
    let with_others = drain.cut_off(fabric, &BTreeSet::new()) != lost;
    let adapters: Vec<End> = lost.into_iter().map(|id| End::of(fabric, id)).collect();
    Err(CommandError::WouldCutOff { label, servers: describe_cut_off(fabric, &adapters), with_others })
}

pub(crate) type Answer = Result<Done, CommandError>;
/// A command, with the channel for its answer.
pub(crate) type PendingCommand = (Command, oneshot::Sender<Answer>);

/// The manager's end of [`Commands`].
pub(crate) type CommandReceiver = mpsc::Receiver<PendingCommand>;

/// The commands that can wait for the manager. Further callers wait for room.
const QUEUE: usize = 16;

/// The handle through which a task gives the manager a command. Clones share one queue.
#[derive(Clone)]
pub(crate) struct Commands(mpsc::Sender<PendingCommand>);

pub(crate) fn channel() -> (Commands, CommandReceiver) {
    let (sender, receiver) = mpsc::channel(QUEUE);
    (Commands(sender), receiver)
}

impl Commands {
    /// Has the manager carry out `command`, and waits for the result.
    pub async fn send(&self, command: Command) -> Answer {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send((command, answer)).await;
        answered.await.unwrap_or(Err(CommandError::Interrupted))
    }
}
