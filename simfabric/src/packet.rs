//! Packets whose route is decided.

use std::collections::VecDeque;

use mad_wire::Packet;

use crate::device::PortId;

/// A packet at the node that it was meant for.
pub(crate) struct Arrival {
    /// The sender's port.
    pub from: PortId,
    /// The port that it came in by.
    pub port: PortId,
    /// The queue pair that it was sent to.
    pub qpn: u32,
    /// With its sender's address.
    pub packet: Packet,
}

/// An SMP whose route is decided, and which has yet to arrive.
pub(crate) struct Journey {
    pub arrival: Arrival,
    /// The ports by which it will enter the switches that it only passes through.
    pub ahead: VecDeque<PortId>,
}
