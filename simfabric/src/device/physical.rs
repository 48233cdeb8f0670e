//! The physical state of ports and nodes: bit errors, sensors, and why a link went down.
//!
//! A sound device costs no memory here. What it reports follows from where it is.

use mad_wire::Mad;
use mad_wire::smp::PhysState;
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use super::{Fabric, NodeId, PortId};

/// Reasons for a loss of link, as PDDR codes them.
pub(crate) mod reason {
    pub const UNKNOWN: u8 = 1;
    pub const HIGH_BER: u8 = 2;
    pub const COMMAND: u8 = 22;
    pub const UNPLUGGED: u8 = 23;
}

/// The share of the bits that a port receives wrongly: before FEC, after it, and after retransmission too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ber {
    pub raw: f64,
    pub effective: f64,
    pub symbol: f64,
}

impl Ber {
    /// Even a sound link has errors before FEC.
    pub const SOUND: Ber = Ber { raw: 2e-10, effective: 0.0, symbol: 0.0 };
}

/// What a device does when it is asked for a register.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Registers {
    /// It answers, if its model has registers.
    #[default]
    Offered,
    Refused,
    /// It answers nothing in Mellanox's class, as with a VS_Key that the sender lacks.
    Silent,
}

/// Errors before FEC and after it. Symbol errors are among the port's counters.
#[derive(Clone, Copy)]
pub(crate) struct BitErrors {
    pub ber: Ber,
    pub since: Instant,
    /// What had been counted by then.
    pub raw: f64,
    pub effective: f64,
}

#[derive(Default)]
pub(crate) struct PhysicalPort {
    pub errors: Option<BitErrors>,
    /// How often its cable has been replaced.
    pub replacements: u32,
    pub celsius: Option<f64>,
    pub received_dbm: Option<f64>,
    pub down_reason: u8,
}

#[derive(Default)]
pub(crate) struct PhysicalNode {
    pub registers: Registers,
    pub booted: Option<Instant>,
    pub celsius: Option<f64>,
    pub fans: FxHashMap<u8, u16>,
    /// Replies that are given as they are, by the register and the first two words of the request.
    pub fixed: FxHashMap<(u32, u64), Mad>,
}

pub(crate) struct Physical {
    pub started: Instant,
    pub ports: FxHashMap<PortId, PhysicalPort>,
    pub nodes: FxHashMap<NodeId, PhysicalNode>,
}

impl Physical {
    pub fn new(started: Instant) -> Physical {
        Physical { started, ports: FxHashMap::default(), nodes: FxHashMap::default() }
    }

    pub fn port(&mut self, id: PortId) -> &mut PhysicalPort {
        self.ports.entry(id).or_default()
    }

    pub fn node(&mut self, id: NodeId) -> &mut PhysicalNode {
        self.nodes.entry(id).or_default()
    }
}

impl Fabric {
    /// A node that is switched on counts from zero. The rates stay, since they belong to its cables.
    pub(crate) fn start_counting_bits(&mut self, node: NodeId, now: Instant) {
        self.physical.node(node).booted = Some(now);
        for id in self[node].ports() {
            if let Some(port) = self.physical.ports.get_mut(&id) {
                port.errors = port.errors.map(|old| BitErrors { since: now, raw: 0.0, effective: 0.0, ..old });
                port.down_reason = 0;
            }
        }
    }

    /// Notes why the link of these two ports is about to go down.
    pub(crate) fn note_down_reason(&mut self, ends: [PortId; 2]) {
        for end in ends {
            let errors = self.physical.ports.get(&end).and_then(|port| port.errors);
            let reason = if self[end].plug.is_none_or(|plug| plug.cut) {
                reason::UNPLUGGED
            } else if errors.is_some_and(|errors| errors.ber.symbol > 0.0) {
                reason::HIGH_BER
            } else {
                reason::UNKNOWN
            };
            self.physical.port(end).down_reason = reason;
        }
    }

    pub fn down_reason(&self, id: PortId) -> u8 {
        if self[id].info.phys_state == PhysState::Disabled {
            return reason::COMMAND;
        }
        self.physical.ports.get(&id).map_or(0, |port| port.down_reason)
    }
}
