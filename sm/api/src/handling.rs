//! How each request is handled: who may send it, where it is answered, how long it may take, and how it is recorded.

use std::time::Duration;

use crate::{PortAction, Request, TokenRole};

const SHORT: Duration = Duration::from_secs(15);
const MEDIUM: Duration = Duration::from_secs(120);
/// A sweep or a plan of the largest fabric takes minutes.
const LONG: Duration = Duration::from_secs(900);
/// A capture reads every cable, and firmware does that over a slow bus.
const LONGEST: Duration = Duration::from_secs(3600);

/// Who may send a request to the control socket.
#[derive(PartialEq, Eq)]
enum SocketUser {
    Anyone,
    /// Only root and the daemon's user.
    Owner,
}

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

/// Whether a request needs a running daemon.
#[derive(PartialEq, Eq)]
enum Daemon {
    Required,
    /// With no daemon, `rsmctl` reads the fabric itself.
    Optional,
}

/// What a standby or a watcher, which hears no traps, answers a request from.
#[derive(PartialEq, Eq)]
enum Reading {
    /// It reads the fabric again first.
    Reread,
    /// It uses the model as it is.
    AsKnown,
}

/// One row of the table in [`Request::handling`].
struct Handling {
    socket_user: SocketUser,
    role: Option<TokenRole>,
    effect: Effect,
    daemon: Daemon,
    reading: Reading,
    timeout: Duration,
}

impl Request {
    // There is no wildcard, so a new request does not compile until it has a row.
    #[deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]
    #[rustfmt::skip]
    fn handling(&self) -> Handling {
        use Daemon::{Optional, Required};
        use Effect::{Change, ChangeOnMaster, Read, ReadOnMaster};
        use Reading::{AsKnown, Reread};
        use SocketUser::{Anyone, Owner};
        use TokenRole::{Operator, Tenants, Viewer};

        let (socket_user, role, effect, daemon, reading, timeout) = match self {
            // These are what any user of the manager's host may ask.
            Request::Status                   => (Anyone, Some(Viewer),   Read,           Required, AsKnown, SHORT),
            Request::Managers                 => (Anyone, Some(Viewer),   Read,           Optional, AsKnown, SHORT),
            Request::Attribute { .. }         => (Anyone, Some(Viewer),   Read,           Optional, Reread,  MEDIUM),
            Request::Nodes                    => (Anyone, Some(Viewer),   Read,           Optional, Reread,  MEDIUM),
            Request::Memberships { .. }       => (Anyone, Some(Viewer),   Read,           Required, AsKnown, MEDIUM),
            Request::PortStates               => (Anyone, Some(Viewer),   Read,           Required, Reread,  MEDIUM),
            Request::KeyStatus                => (Anyone, Some(Viewer),   Read,           Required, AsKnown, MEDIUM),
            Request::Links                    => (Anyone, Some(Viewer),   Read,           Optional, Reread,  MEDIUM),
            Request::Servers { .. }           => (Anyone, Some(Viewer),   Read,           Optional, Reread,  MEDIUM),
            Request::Job { .. }               => (Anyone, Some(Viewer),   Read,           Optional, Reread,  LONG),
            Request::JobDoctor { .. }         => (Anyone, Some(Viewer),   Read,           Optional, Reread,  LONG),
            Request::TopAmong { .. }          => (Anyone, Some(Viewer),   Read,           Optional, AsKnown, MEDIUM),
            Request::Topology                 => (Anyone, Some(Viewer),   Read,           Optional, Reread,  MEDIUM),
            Request::Dump                     => (Anyone, Some(Viewer),   Read,           Optional, AsKnown, LONG),
            Request::BurnInPairs { .. }       => (Anyone, Some(Viewer),   Read,           Optional, AsKnown, LONG),
            Request::CableCounters            => (Anyone, Some(Viewer),   Read,           Optional, Reread,  LONG),
            Request::Groups                   => (Anyone, Some(Viewer),   Read,           Required, AsKnown, MEDIUM),
            Request::Path { .. }              => (Anyone, Some(Viewer),   Read,           Optional, Reread,  MEDIUM),
            Request::NamedPorts { .. }        => (Anyone, Some(Viewer),   Read,           Optional, Reread,  MEDIUM),
            Request::Plan { .. }              => (Anyone, Some(Viewer),   Read,           Required, Reread,  LONG),
            Request::PlanDrain { .. }         => (Anyone, Some(Viewer),   Read,           Required, Reread,  LONG),
            Request::Partitions               => (Anyone, Some(Viewer),   Read,           Required, Reread,  MEDIUM),
            Request::PartitionsDiff(_)        => (Anyone, Some(Viewer),   Read,           Required, Reread,  MEDIUM),
            Request::PartitionsHistory { .. } => (Anyone, Some(Viewer),   Read,           Required, AsKnown, MEDIUM),
            Request::Why { .. }               => (Anyone, Some(Viewer),   Read,           Required, Reread,  MEDIUM),
            Request::Isolation { .. }         => (Anyone, Some(Viewer),   Read,           Required, AsKnown, LONG),
            Request::Poll { .. }              => (Anyone, Some(Viewer),   Read,           Optional, AsKnown, MEDIUM),
            Request::PollSparingly { .. }     => (Anyone, Some(Viewer),   Read,           Optional, AsKnown, MEDIUM),
            Request::Counters { .. }          => (Anyone, Some(Viewer),   Read,           Optional, AsKnown, MEDIUM),
            Request::ReadCables { .. }        => (Anyone, Some(Viewer),   Read,           Optional, Reread,  LONG),
            Request::Cables { .. }            => (Anyone, Some(Viewer),   Read,           Optional, AsKnown, MEDIUM),
            Request::Top { .. }               => (Anyone, Some(Viewer),   Read,           Optional, AsKnown, MEDIUM),
            Request::Doctor { .. }            => (Anyone, Some(Viewer),   Read,           Optional, Reread,  LONG),
            Request::LocalPort                => (Anyone, Some(Viewer),   Read,           Required, AsKnown, SHORT),
            Request::PerfHosts                => (Anyone, Some(Viewer),   Read,           Required, AsKnown, SHORT),
            Request::Events { .. }            => (Anyone, Some(Viewer),   Read,           Required, AsKnown, SHORT),
            Request::FindEvents(_)            => (Anyone, Some(Viewer),   Read,           Required, AsKnown, MEDIUM),
            Request::Revisions                => (Anyone, Some(Viewer),   Read,           Required, AsKnown, MEDIUM),
            Request::Known(_)                 => (Anyone, Some(Viewer),   Read,           Required, AsKnown, MEDIUM),
            Request::Timeline(_)              => (Anyone, Some(Viewer),   Read,           Required, AsKnown, MEDIUM),

            // A dry run may quote the partition file.
            Request::PartitionsDryRun(_)      => (Owner,  Some(Tenants),  ReadOnMaster,   Required, Reread,  LONG),
            Request::PartitionsEdit(_)        => (Owner,  Some(Tenants),  ChangeOnMaster, Required, Reread,  LONG),

            // A capture reads every table of the fabric.
            Request::Capture { .. }           => (Anyone, Some(Operator), Read,           Optional, AsKnown, LONGEST),
            // The preview of a reload may quote any configuration file.
            Request::PlanReload               => (Owner,  Some(Operator), Read,           Required, Reread,  LONG),

            Request::Tokens                   => (Owner,  Some(Operator), Read,           Required, AsKnown, LONG),
            Request::HandoverRisks            => (Owner,  Some(Operator), ReadOnMaster,   Required, AsKnown, MEDIUM),
            Request::Reload                   => (Owner,  Some(Operator), Change,         Required, AsKnown, LONG),
            Request::TokenRevoke { .. }       => (Owner,  Some(Operator), Change,         Required, AsKnown, LONG),
            Request::Sim { .. }               => (Owner,  Some(Operator), Change,         Required, AsKnown, LONG),
            Request::SimNodes { .. }          => (Owner,  Some(Operator), Change,         Required, AsKnown, LONG),
            Request::SimTraffic(_)            => (Owner,  Some(Operator), Change,         Required, AsKnown, LONG),
            Request::Sweep { .. }             => (Owner,  Some(Operator), ChangeOnMaster, Required, AsKnown, LONG),
            Request::Handover                 => (Owner,  Some(Operator), ChangeOnMaster, Required, AsKnown, LONG),
            Request::Port { .. }              => (Owner,  Some(Operator), ChangeOnMaster, Required, AsKnown, LONG),
            Request::Drain { .. }             => (Owner,  Some(Operator), ChangeOnMaster, Required, Reread,  LONG),
            Request::Release { .. }           => (Owner,  Some(Operator), ChangeOnMaster, Required, Reread,  LONG),
            Request::Forget { .. }            => (Owner,  Some(Operator), ChangeOnMaster, Required, Reread,  LONG),

            // A stolen token must not outlive its revocation by making another.
            Request::TokenCreate { .. }       => (Owner,  None,           Change,         Required, AsKnown, LONG),
            Request::TokenConfirm             => (Owner,  None,           Change,         Required, AsKnown, LONG),
        };
        Handling { socket_user, role, effect, daemon, reading, timeout }
    }

    /// Whether only root and the daemon's user may send it to the control socket. That includes some requests that only
    /// read, such as the list of tokens.
    pub fn is_for_owner(&self) -> bool {
        self.handling().socket_user == SocketUser::Owner
    }

    /// The least role that may send it over HTTP. `None` if no token may.
    pub fn role(&self) -> Option<TokenRole> {
        self.handling().role
    }

    pub fn effect(&self) -> Effect {
        self.handling().effect
    }

    /// Whether a reading of the fabric can answer it, with no daemon.
    pub fn without_daemon(&self) -> bool {
        self.handling().daemon == Daemon::Optional
    }

    /// Whether a standby or a watcher, which hears no traps, should read the fabric again before it answers.
    pub fn is_about_the_fabric(&self) -> bool {
        self.handling().reading == Reading::Reread
    }

    /// How long a daemon may be silent before it counts as stuck.
    pub fn timeout(&self) -> Duration {
        self.handling().timeout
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
