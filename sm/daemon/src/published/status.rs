//! What the manager tells the other tasks of itself.

use std::time::Duration;

use jiff::Timestamp;
use rsm_text::count;
use sm_core::problems::Problem;
use sm_core::sweep::Cause;

/// What the daemon was started to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Take part in the election, and be master or standby.
    Manage,
    /// Configure the subnet once, and stop.
    Once,
    /// Only read, beside any other manager.
    Watch,
}

/// Why a manager can say nothing of the fabric. A `device` is its own port, such as `mlx5_0:1`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Blindness {
    #[error("{device} does not answer. Check its driver, and the M_Key")]
    OwnPortSilent { device: String },
    #[error("the link of {device} is down. Check the cable and the switch")]
    LinkDown { device: String },
    #[error("the link of {device} is up, but nothing answers at its far end. Check that device, and the M_Key")]
    SwitchSilent { device: String },
    #[error("this manager lacks the M_Key of {example} and others. Give it the key that the master has, and reload")]
    LockedOut { example: String },
}

/// The outcome of the master's latest sweep, or of another manager's latest reading of the fabric.
#[derive(Clone, Debug, PartialEq)]
pub struct Sweep {
    /// Counts from 1.
    pub number: u64,
    pub cause: Cause,
    pub ended: Timestamp,
    pub took: Duration,
    pub smps: u64,
    /// Whether every port that can be is Active and, as far as this manager programs them, routed.
    pub subnet_up: bool,
    /// The fabric could not be seen at all, so the snapshot is of an earlier time.
    pub is_blind: bool,
    pub problems: Vec<Problem>,
}

/// Such as `17.2ms and 411 SMPs`.
pub(crate) fn cost(took: Duration, smps: u64) -> String {
    format!("{took:.1?} and {}", count(smps as usize, "SMP"))
}

impl Sweep {
    pub(crate) fn cost(&self) -> String {
        cost(self.took, self.smps)
    }

    /// Why the subnet is not up.
    pub(crate) fn shortfall(&self) -> Option<String> {
        Some(format!("the subnet is not complete: {}", self.blocking_problem()?.message))
    }

    /// The worst problem, if the subnet is not up.
    pub(crate) fn blocking_problem(&self) -> Option<&Problem> {
        if self.subnet_up { None } else { self.problems.first() }
    }
}
