//! The SMPs that the pure code asks for, and what can come of them. The daemon's sender carries them.

use std::fmt;

use mad_wire::smp::PortState;
use mad_wire::{Class, Guid, Mad, PortNum};
pub use mad_wire::{Failure, Priority};

use crate::fabric::PortId;

/// Everything that the manager reads or writes goes by directed route, which works before any table does.
pub(crate) const DIRECTED: Class = Class::SubnDirected;

/// Where an SMP is to go. The sender chooses the route and the M_Key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// The agent that answers for this port.
    Port(PortId),
    /// Whatever is cabled to this port.
    Beyond(PortId),
}

impl Target {
    /// The agent of a switch, which answers for all its ports.
    pub fn switch(guid: Guid) -> Target {
        Target::Port(PortId::new(guid, PortNum::MANAGEMENT))
    }

    pub fn port(self) -> PortId {
        let (Target::Port(id) | Target::Beyond(id)) = self;
        id
    }
}

/// How much the sender tries before it calls a target silent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Several routes, and every M_Key that the port may hold.
    EveryRouteAndKey,
    /// Every M_Key, by the usual route.
    EveryKey,
    /// The usual route and M_Key.
    SingleRoute,
}

/// One MAD to send. Its tag comes back with the outcome. An SMP goes by directed route, and any other class by LID.
#[derive(Debug)]
pub struct Request<Tag> {
    pub tag: Tag,
    pub target: Target,
    pub mad: Mad,
    pub priority: Priority,
    pub effort: Effort,
}

impl<Tag> Request<Tag> {
    pub fn new(tag: Tag, target: Target, mad: Mad, priority: Priority) -> Request<Tag> {
        Request { tag, target, mad, priority, effort: Effort::EveryRouteAndKey }
    }

    pub fn with_effort(self, effort: Effort) -> Request<Tag> {
        Request { effort, ..self }
    }

    pub(crate) fn map_tag<Outer>(self, wrap: impl FnOnce(Tag) -> Outer) -> Request<Outer> {
        let Request { tag, target, mad, priority, effort } = self;
        Request { tag: wrap(tag), target, mad, priority, effort }
    }
}

/// The reply to a [`Request`], or why there is no good one.
pub type Outcome = Result<Mad, Failure>;

/// What went wrong on a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// `request` reads like "Set of its forwarding table".
    Failed { request: &'static str, failure: Failure },
    /// The reply to a Set shows something else than was sent. `what` reads like "its forwarding table".
    NotTaken { what: &'static str },
    /// The port is not in the state that it should have reached.
    State { is: PortState, wanted: PortState },
    /// The port refuses to go to this state.
    RefusesState(PortState),
}

impl Fault {
    pub fn is_silence(&self) -> bool {
        matches!(self, Fault::Failed { failure: Failure::Silent | Failure::NotSent(_), .. })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Fault::Failed { request, failure } => write!(f, "{request}: {failure}"),
            Fault::NotTaken { what } => write!(f, "it did not take {what}"),
            Fault::State { is, wanted } => write!(f, "it is {is}, not {wanted}"),
            Fault::RefusesState(state) => write!(f, "it refuses to become {state}"),
        }
    }
}

/// A fault with the node that has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeFault {
    pub node: Guid,
    /// The one port that is affected, or `None` if the whole node is.
    pub port: Option<PortNum>,
    pub fault: Fault,
}

impl NodeFault {
    pub fn of_node(node: Guid, fault: Fault) -> NodeFault {
        NodeFault { node, port: None, fault }
    }

    /// Silence is the whole node's, since its ports share an agent. Any other fault is the port's alone.
    pub fn of_port(id: PortId, fault: Fault) -> NodeFault {
        NodeFault { node: id.node, port: (!fault.is_silence()).then_some(id.port), fault }
    }
}

impl fmt::Display for NodeFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => write!(f, "port {port}: {}", self.fault),
            None => self.fault.fmt(f),
        }
    }
}
