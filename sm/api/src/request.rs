//! What can be asked. Nodes and ports are named as a person typed them, and a file travels as its text.

use serde::{Deserialize, Serialize};

/// Each variant names the type of its reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// [`crate::Events`] past a number. With `wait`, the reply is held back for a while if there are none.
    Events { after: u64, wait: bool },
    /// [`crate::Done`].
    Sweep { reroute: bool },
    /// [`crate::Done`].
    Reload,
    /// [`crate::Done`].
    Handover,
    /// [`crate::Done`].
    Port { port: String, action: PortAction, force: bool },
    /// [`crate::Done`].
    Sim { port: String, fault: Fault },
}

/// How much of the fabric has to be read to answer with no daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reading {
    Cabling,
    /// Also the forwarding and P_Key tables.
    Tables,
}

impl Request {
    /// Whether it is only for root and the daemon's user.
    pub fn changes_something(&self) -> bool {
        use Request::*;
        matches!(self, Sweep { .. } | Reload | Handover | Port { .. } | Sim { .. })
    }

    /// `None` if only a daemon can answer.
    pub fn without_daemon(&self) -> Option<Reading> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PortAction {
    Disable,
    Enable,
    Reset,
    Drain,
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
}
