//! What routing needs to know of a fabric.

use std::sync::Arc;

use mad_wire::{Guid, Lid, PortNum};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    /// Sorted by GUID. They need not all be connected.
    pub switches: Vec<Switch>,
    /// Every port with a LID that hangs on a switch, the switches' own ports too, sorted by node GUID and then port.
    /// They are shared, since most changes of cabling leave them as they are.
    pub endpoints: Arc<Vec<Endpoint>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Switch {
    pub guid: Guid,
    /// The usable cables to other switches, sorted by port. Each appears at both its ends.
    pub links: Vec<Link>,
    /// False for a switch whose tables cannot be trusted: it carries only traffic that has no other way.
    pub transit: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub port: PortNum,
    /// An index into [`Topology::switches`].
    pub peer: u32,
    pub peer_port: PortNum,
    pub mbps: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub guid: Guid,
    pub node: Guid,
    /// The node's description.
    pub name: Arc<str>,
    pub kind: EndpointKind,
    pub lid: Lid,
    pub lmc: u8,
    /// An index into [`Topology::switches`].
    pub switch: u32,
    /// The switch's port that leads to it.
    pub port: PortNum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndpointKind {
    /// An adapter's or a router's port, which carries the traffic that routes are balanced for.
    Host,
    /// A SHARP aggregation node, which is part of its switch.
    Aggregation,
    Switch,
}

impl Topology {
    pub(crate) fn switch_index(&self, guid: Guid) -> Option<u32> {
        self.switches.binary_search_by_key(&guid, |switch| switch.guid).ok().map(|index| index as u32)
    }
}
