//! What the manager tells the other tasks of itself.

use std::time::Duration;

use jiff::Timestamp;
use mad_wire::smp::SmState;
use rsm_text::count;
use sm_core::problems::Problem;

/// What the daemon was started to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Manage,
    /// Configure the subnet once, and stop.
    Once,
    /// Only read, beside any other manager.
    Watch,
}

/// This manager's place in the election.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Role {
    pub state: SmState,
    /// It handed over when told to, and does not want to be handed back to.
    pub yielding: bool,
}

/// How far the work in hand has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Empty when there is none.
    pub step: &'static str,
    pub done: usize,
    /// 0 where it is not known.
    pub total: usize,
}

/// The outcome of the latest look at the fabric.
#[derive(Clone, Debug, PartialEq)]
pub struct Sweep {
    /// Counts from 1.
    pub number: u64,
    /// Such as `start` or `trap`.
    pub cause: &'static str,
    pub ended: Timestamp,
    pub took: Duration,
    pub smps: u64,
    /// Whether every port that can be is Active and, as far as this manager programs them, routed.
    pub subnet_up: bool,
    pub problems: Vec<Problem>,
}

impl Sweep {
    /// Such as `17.2ms and 411 SMPs`.
    pub(crate) fn cost(&self) -> String {
        format!("{:.1?} and {}", self.took, count(self.smps as usize, "SMP"))
    }

    /// Why the subnet is not up.
    pub(crate) fn shortfall(&self) -> Option<String> {
        let worst = self.problems.first().filter(|_| !self.subnet_up)?;
        Some(format!("the subnet is not complete: {}", worst.message))
    }
}
