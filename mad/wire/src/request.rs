//! How urgent a request is, and how it can fail.
//!
//! Neither goes on the wire. They are here because the manager's pure logic and the MAD client both need them, and this
//! is the one crate that both depend on.

use crate::{Mad, Status};

/// Which requests leave first, and which may use the part of the window that is kept free. The most urgent is least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Traffic is being lost until it is done, as with finding a lost cable and moving routes off it.
    Repair,
    /// Probes, new ports and changes of policy.
    Normal,
    /// Sweeps, and further tries at what has failed.
    Background,
}

impl Priority {
    /// Most urgent first.
    pub const ALL: [Priority; 3] = [Priority::Repair, Priority::Normal, Priority::Background];
}

/// Why a request has no good reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("no reply")]
    Silent,
    /// The whole reply, whose status is not success.
    #[error("refused with {}", .0.status())]
    Refused(Mad),
    /// The lease on Sets had run out, which is no device's fault. An earlier try may have arrived.
    #[error("not sent, because this manager is not the master")]
    Forbidden,
    #[error("not sent: {0}")]
    NotSent(std::io::ErrorKind),
}

impl Failure {
    /// The status of a refusal.
    pub fn status(&self) -> Option<Status> {
        if let Failure::Refused(mad) = self { Some(mad.status()) } else { None }
    }
}
