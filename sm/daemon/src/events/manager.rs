//! What happens to the manager itself, and its verdicts on the subnet.

use std::fmt;
use std::time::Duration;

use mad_io::Failure;
use mad_wire::Lid;
use mad_wire::smp::SmState;
use rsm_text::count;
use sm_core::election::RoleEvent;
use sm_core::fabric::PortId;
use sm_core::problems::Problem;

use super::Level;
use crate::command::Done;
use crate::published::{Blindness, cost};

/// A `name` is that of another manager's port.
#[derive(Clone, Debug, PartialEq)]
pub enum ManagerEvent {
    StateChanged {
        state: SmState,
        reason: RoleEvent,
    },
    /// A single run has found a master, and has ended.
    ManagedByAnother {
        name: String,
    },
    SecondMaster {
        name: String,
    },
    HandoverRefused {
        name: String,
        failure: Failure,
    },
    SuccessorLacksState {
        name: String,
    },
    CannotCopyState {
        cause: String,
    },
    CannotCopyPolicy {
        name: String,
        cause: String,
    },
    SuccessorLacksPolicy {
        name: String,
        why: &'static str,
    },
    Blind(Blindness),
    MKeyNotChanged {
        cause: String,
    },
    MKeyNotSaved {
        cause: String,
    },
    SubnetUp {
        hosts: usize,
        switches: usize,
        took: Duration,
        smps: u64,
    },
    /// With its worst problem.
    SubnetIncomplete(Problem),
    TooFewLids {
        needed: usize,
        limit: Lid,
    },
    Problem(Problem),
    MoreProblems {
        count: usize,
        ports: Vec<PortId>,
    },
    PortCommand(Done),
}

impl ManagerEvent {
    pub(super) fn kind_and_level(&self) -> (&'static str, Level) {
        match self {
            Self::StateChanged { .. } => ("role", Level::Info),
            Self::SecondMaster { .. } | Self::HandoverRefused { .. } => ("role", Level::Warning),
            Self::ManagedByAnother { .. } => ("role", Level::Error),
            Self::SuccessorLacksState { .. } | Self::CannotCopyState { .. } => ("standby", Level::Warning),
            Self::CannotCopyPolicy { .. } | Self::SuccessorLacksPolicy { .. } => ("standby", Level::Warning),
            Self::Blind(_) => ("local_link", Level::Error),
            Self::MKeyNotChanged { .. } => ("m_key", Level::Error),
            Self::MKeyNotSaved { .. } => ("m_key", Level::Warning),
            Self::SubnetUp { .. } => ("subnet_up", Level::Info),
            Self::SubnetIncomplete(_) | Self::TooFewLids { .. } => ("subnet_incomplete", Level::Error),
            Self::Problem(_) | Self::MoreProblems { .. } => ("problem", Level::Warning),
            Self::PortCommand(_) => ("port", Level::Info),
        }
    }
}

impl fmt::Display for ManagerEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StateChanged { state: SmState::NotActive, reason } => {
                write!(f, "Entering NOT ACTIVE state: {reason}")
            }
            Self::StateChanged { state, reason } => {
                write!(f, "Entering {} state: {reason}", state.to_string().to_uppercase())
            }
            Self::ManagedByAnother { name } => write!(f, "{name} manages this subnet, so nothing was changed"),
            Self::SecondMaster { name } => write!(f, "{name} is master too; waiting for it to hand over"),
            Self::HandoverRefused { name, failure } => write!(f, "the handover to {name} was {failure}"),
            Self::SuccessorLacksState { name } => {
                let loss = "Drain again what was drained; hosts that are away may get new LIDs";
                write!(f, "{name} has no copy of this master's state. {loss}")
            }
            Self::CannotCopyState { cause } => {
                write!(f, "cannot copy the master's state: {cause}. A takeover would lose its groups")
            }
            Self::CannotCopyPolicy { name, cause } => {
                write!(f, "cannot copy the partitions of {name}: {}. rsm keeps trying", rsm_text::printable(cause))
            }
            Self::SuccessorLacksPolicy { name, why } => {
                write!(f, "{name} takes over without this master's partitions: {why}")
            }
            Self::Blind(blindness) => blindness.fmt(f),
            Self::MKeyNotChanged { cause } => {
                write!(f, "the M_Key was not changed: {cause}. It changes once it can be saved")
            }
            Self::MKeyNotSaved { cause } => {
                write!(f, "the M_Key is in use but not saved: {cause}. Fix that before you change it")
            }
            Self::SubnetUp { hosts, switches, took, smps } => {
                write!(
                    f,
                    "SUBNET UP: {} and {}, in {}",
                    count(*hosts, "adapter"),
                    count(*switches, "switch"),
                    cost(*took, *smps)
                )
            }
            Self::SubnetIncomplete(worst) => write!(f, "the subnet is not complete: {}", worst.message),
            Self::TooFewLids { needed, limit } => {
                write!(f, "the subnet needs {} and has only {limit}, so nothing was changed", count(*needed, "LID"))
            }
            Self::Problem(problem) => write!(f, "{}. {}", problem.message, problem.action),
            Self::MoreProblems { count: more, .. } => {
                write!(f, "and {}; see `rsmctl doctor`", count(*more, "more problem"))
            }
            Self::PortCommand(Done::Service(change)) => write!(f, "{change}{}", change.signature()),
            Self::PortCommand(done) => done.fmt(f),
        }
    }
}
