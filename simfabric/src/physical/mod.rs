//! The physical side of the subnet: what is plugged in, how cleanly it carries bits, and the switches' sensors.

mod fec;
mod registers;

use mad_wire::smp::NodeType;
use mad_wire::{Guid, LinkSpeed, Mad};
use tokio::time::Instant;

use crate::device::counters::Bank;
use crate::device::physical::{BitErrors, PhysicalNode, PhysicalPort};
use crate::device::{Fabric, PortId};
use crate::world::World;
use crate::{Ber, Counter, PortRef, Registers, Sim};

/// The tachometers of a switch. They are numbered from 1.
pub const FANS: u8 = 6;

/// What a port's physical layer has counted since its node was switched on.
struct Counted {
    seconds: f64,
    bits: f64,
    raw: f64,
    effective: f64,
    symbol: u64,
}

impl Fabric {
    /// That of the cable as it is now, whether or not the link is up.
    fn bits_a_second(&self, id: PortId) -> f64 {
        let rate = self[id].plug.map_or(self[id].best_rate, |plug| plug.limit).known();
        f64::from(rate.speed.mbps(rate.width).unwrap_or(0)) * 1e6
    }

    fn counted(&mut self, id: PortId, now: Instant) -> Counted {
        let is_up = self[id].info.state.is_up();
        self[id].counters.settle(now, is_up);
        let booted = self.physical.nodes.get(&self[id].node).and_then(|node| node.booted);
        let booted = booted.unwrap_or(self.physical.started);
        let sound = BitErrors { ber: Ber::SOUND, since: booted, raw: 0.0, effective: 0.0 };
        let errors = self.physical.ports.get(&id).and_then(|port| port.errors).unwrap_or(sound);
        let rate = self.bits_a_second(id);
        let seconds = now.duration_since(booted).as_secs_f64();
        let later_bits = rate * now.duration_since(errors.since).as_secs_f64();
        Counted {
            seconds,
            bits: rate * seconds,
            raw: errors.raw + errors.ber.raw * later_bits,
            effective: errors.effective + errors.ber.effective * later_bits,
            symbol: self[id].counters.read(Bank::Extended, Counter::SymbolErrors),
        }
    }

    fn set_ber(&mut self, id: PortId, ber: Ber, now: Instant) {
        let Counted { raw, effective, .. } = self.counted(id, now);
        self.physical.port(id).errors = Some(BitErrors { ber, since: now, raw, effective });
        let per_second = ber.symbol * self.bits_a_second(id);
        let is_up = self[id].info.state.is_up();
        self[id].counters.set_rate(Counter::SymbolErrors, per_second, now, is_up);
    }

    /// Both ends of a cable have the same. `None` if nothing is plugged in.
    fn serial(&self, id: PortId) -> Option<String> {
        let plug = self[id].plug.filter(|plug| !plug.cut)?;
        let first = if id.0 < plug.peer.0 { id } else { plug.peer };
        let replacements = self.physical.ports.get(&first).map_or(0, |port| port.replacements);
        Some(format!("SIM{:02}X{:07}", replacements % 100, first.0))
    }

    /// Cables between switches are optical, and those to hosts are copper.
    fn is_optical(&self, id: PortId) -> bool {
        let is_on_switch = |end| self.node_of(end).spec.kind == NodeType::Switch;
        is_on_switch(id) && self[id].plug.is_some_and(|plug| is_on_switch(plug.peer))
    }

    fn link_speed(&self, id: PortId) -> LinkSpeed {
        self[id].info.active_speed(&self[self.end_port(id)].info)
    }
}

/// Cables, bit errors and sensors.
impl Sim {
    /// Has the port receive with these rates of error, until its cable is replaced. Its SymbolErrorCounter follows.
    pub fn set_ber(&self, port: PortRef, ber: Ber) {
        let World { fabric, now, .. } = &mut *self.lock();
        fabric.set_ber(fabric.port_id(port), ber, *now);
    }

    /// Ends the bit errors, the heat and the faint light at both ends of the port's cable. It keeps its serial number.
    pub fn clean_cable(&self, port: PortRef) {
        let World { fabric, now, .. } = &mut *self.lock();
        let near = fabric.port_id(port);
        for end in [Some(near), fabric[near].plug.map(|plug| plug.peer)].into_iter().flatten() {
            fabric.set_ber(end, Ber::SOUND, *now);
            let state = fabric.physical.port(end);
            state.celsius = None;
            state.received_dbm = None;
        }
    }

    /// Pulls the port's cable, and puts in a sound one with another serial number.
    pub fn replace_cable(&self, port: PortRef) {
        self.cut(port);
        self.clean_cable(port);
        for end in [Some(port), self.peer(port)].into_iter().flatten() {
            self.change_physical_port(end, |state| state.replacements += 1);
            self.set_rate(end, Counter::RcvErrors, 0.0);
        }
        self.mend(port);
    }

    /// `None` if the port has no cable, or that is cut.
    pub fn serial(&self, port: PortRef) -> Option<String> {
        let fabric = &self.lock().fabric;
        fabric.serial(fabric.port_id(port))
    }

    /// Whether the port's cable has sensors for its temperature and its light.
    pub fn is_optical(&self, port: PortRef) -> bool {
        let fabric = &self.lock().fabric;
        fabric.is_optical(fabric.port_id(port))
    }

    pub fn set_module_temperature(&self, port: PortRef, celsius: f64) {
        self.change_physical_port(port, |state| state.celsius = Some(celsius));
    }

    /// The light on the first lane that the port receives.
    pub fn set_received_power(&self, port: PortRef, dbm: f64) {
        self.change_physical_port(port, |state| state.received_dbm = Some(dbm));
    }

    pub fn set_switch_temperature(&self, switch: Guid, celsius: f64) {
        self.change_physical_node(switch, |state| state.celsius = Some(celsius));
    }

    /// `fan` is from 1 to [`FANS`].
    pub fn set_fan(&self, switch: Guid, fan: u8, rpm: u16) {
        self.change_physical_node(switch, |state| {
            state.fans.insert(fan, rpm);
        });
    }

    pub fn set_registers(&self, node: Guid, registers: Registers) {
        self.change_physical_node(node, |state| state.registers = registers);
    }

    /// From now on the node answers this request for a register with the status, the length and the data of `reply`.
    pub fn fix_register(&self, node: Guid, request: &Mad, reply: Mad) {
        self.change_physical_node(node, |state| {
            state.fixed.insert(registers::key(request), reply);
        });
    }

    fn change_physical_port(&self, port: PortRef, change: impl FnOnce(&mut PhysicalPort)) {
        let fabric = &mut self.lock().fabric;
        let id = fabric.port_id(port);
        change(fabric.physical.port(id));
    }

    fn change_physical_node(&self, node: Guid, change: impl FnOnce(&mut PhysicalNode)) {
        let fabric = &mut self.lock().fabric;
        let id = fabric.node_id(node);
        change(fabric.physical.node(id));
    }
}
