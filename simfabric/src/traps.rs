//! Traps, which a port sends until its manager represses them.

use std::time::Duration;

use mad_wire::smp::{KeyViolation, Notice, trap};
use mad_wire::{Address, Attribute, Class, Field, Gid, Guid, Layout, Mad, Method, PKey, Packet};

use crate::device::PortId;
use crate::packet::Arrival;
use crate::world::traps::Series;
use crate::world::{Event, World};
use crate::{Counter, PortRef, Sim};

/// About what the usual SubnetTimeOut allows.
const REPEAT: Duration = Duration::from_secs(1);
/// In trap 144's ChangeFlags.
pub(crate) const DESCRIPTION_CHANGED: u16 = 1;

/// The key of a packet that a port refuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadKey {
    PKey(PKey),
    QKey(u32),
}

impl World {
    /// The trap `number` about `port`, with the details that follow from those two.
    pub fn notice(&self, port: PortId, number: u16) -> Notice {
        let info = &self.fabric[self.fabric.end_port(port)].info;
        let mut details = [0; 54];
        info.lid.put(&mut details, if number == trap::LINK_STATE_CHANGED { 0 } else { 16 }, 16);
        let urgent = 1;
        let security = 2;
        let informational = 4;
        let severity = match number {
            trap::LINK_INTEGRITY..=trap::FLOW_CONTROL_WATCHDOG => {
                self.fabric[port].number.put(&mut details, 32, 8);
                urgent
            }
            trap::LOCAL_CHANGE => {
                info.capabilities.put(&mut details, 48, 32);
                info.capabilities2.put(&mut details, 96, 16);
                informational
            }
            trap::SYSTEM_IMAGE_CHANGED => {
                self.fabric.node_of(port).spec.system_guid.put(&mut details, 48, 64);
                informational
            }
            trap::BAD_M_KEY..=trap::BAD_P_KEY_AT_SWITCH => security,
            _ => urgent,
        };
        let producer_type = self.fabric.node_of(port).spec.kind.code().into();
        let trap_number = number;
        let issuer_lid = info.lid;
        Notice { is_generic: true, severity, producer_type, trap_number, issuer_lid, details, toggle: false, count: 0 }
    }

    /// A port that knows of no manager sends nothing.
    pub fn raise(&mut self, port: PortId, notice: Notice) {
        let port = self.fabric.end_port(port);
        if self.traps.dropped || !self.fabric[port].info.master_sm_lid.is_unicast() {
            return;
        }
        self.traps.last_tid += 1;
        let tid = self.traps.last_tid;
        let unanswered = self.traps.unanswered.entry(port).or_default();
        unanswered.retain(|(_, older)| older.trap_number != notice.trap_number);
        unanswered.push((tid, notice));
        self.send_trap(port, tid);
    }

    /// Trap 144. `changes` is empty for a change of capabilities.
    pub fn raise_local_change(&mut self, port: PortId, changes: u16) {
        let mut notice = self.notice(port, trap::LOCAL_CHANGE);
        (changes != 0).put(&mut notice.details, 47, 1);
        changes.put(&mut notice.details, 80, 16);
        self.raise(port, notice);
    }

    /// Has each switch whose links have changed send one trap 128.
    pub fn report_link_changes(&mut self) {
        let mut changed = std::mem::take(&mut self.fabric.changed);
        changed.sort_by_key(|node| node.0);
        changed.dedup();
        for node in changed {
            if let Some(port) = self.fabric[node].ports().next() {
                self.raise(port, self.notice(port, trap::LINK_STATE_CHANGED));
            }
        }
    }

    pub fn send_trap(&mut self, port: PortId, tid: u64) {
        let mut unanswered = self.traps.unanswered.get(&port).into_iter().flatten();
        let Some(&(_, notice)) = unanswered.find(|trap| trap.0 == tid) else { return };
        self.schedule(REPEAT, Event::Trap(port, tid));
        if self.traps.dropped || self.fabric.node_of(port).faults.dead_sma {
            return;
        }
        let info = &self.fabric[port].info;
        let mut mad = Mad::new(Class::SubnLid, Method::Trap, Notice::ID, 0).with(&notice).with_m_key(info.m_key);
        mad.set_tid(tid);
        self.stats.traps += 1;
        self.send(port, Packet { address: Address::smp(info.master_sm_lid), mad });
    }

    /// ibsim's shim writes over the top half of a repress's TID, so the low half has to do.
    pub fn repress(&mut self, arrival: &Arrival) {
        let port = self.fabric.end_port(arrival.port);
        let is_it = |trap: &(u64, Notice)| trap.0 as u32 == arrival.packet.mad.tid() as u32;
        let is_pending = self.traps.unanswered.get(&port).is_some_and(|traps| traps.iter().any(is_it));
        if is_pending && self.check_m_key(arrival).is_some() {
            self.traps.unanswered.entry(port).or_default().retain(|trap| !is_it(trap));
        }
    }

    pub fn storm(&mut self, port: PortId, number: u16, left: u32, interval: Duration) {
        if let Some(left) = left.checked_sub(1) {
            self.raise(port, self.notice(port, number));
            self.schedule(interval, Event::Storm(port, number, left, interval));
        }
    }

    /// A link that is down has no errors, so the series pauses until it is up.
    pub fn repeat_trap(&mut self, series: u64) {
        let Some(&Series { port, number, interval }) = self.traps.series.get(&series) else { return };
        self.schedule(interval, Event::RepeatTrap(series));
        if !self.fabric[port].info.state.is_up() {
            return;
        }
        let counters = &mut self.fabric[port].counters;
        match number {
            trap::LINK_INTEGRITY => counters.add(Counter::LocalLinkIntegrityErrors, 1, self.now, true),
            trap::BUFFER_OVERRUN => counters.add(Counter::ExcessiveBufferOverruns, 1, self.now, true),
            _ => {}
        }
        self.raise(port, self.notice(port, number));
    }
}

impl Sim {
    /// Has the port raise trap `number` now and after each `interval`, while its link is up, until
    /// [`Sim::stop_traps`]. Traps 129 and 130 also move the port's counter of those errors.
    pub fn repeat_trap(&self, port: PortRef, number: u16, interval: Duration) {
        self.change(|world| {
            let port = world.fabric.port_id(port);
            // With no time between two traps, a paused clock would never move.
            let interval = interval.max(Duration::from_millis(1));
            let traps = &mut world.traps;
            traps.series.retain(|_, series| (series.port, series.number) != (port, number));
            traps.last_series += 1;
            traps.series.insert(traps.last_series, Series { port, number, interval });
            world.repeat_trap(world.traps.last_series);
        });
    }

    /// Ends all that [`Sim::repeat_trap`] began on the port.
    pub fn stop_traps(&self, port: PortRef) {
        let world = &mut *self.lock();
        let port = world.fabric.port_id(port);
        world.traps.series.retain(|_, series| series.port != port);
    }

    /// As if `sender` had sent the port a packet with a key that it does not take. The port counts the violation, and
    /// raises trap 257 or 258.
    pub fn send_bad_key(&self, sender: PortRef, port: PortRef, key: BadKey) {
        self.change(|world| {
            let fabric = &mut world.fabric;
            let [sender, port] = [sender, port].map(|end| fabric.end_port(fabric.port_id(end)));
            let info = &mut fabric[port].info;
            let (number, key, violations) = match key {
                BadKey::PKey(key) => (trap::BAD_P_KEY, key.0.into(), &mut info.p_key_violations),
                BadKey::QKey(key) => (trap::BAD_Q_KEY, key, &mut info.q_key_violations),
            };
            *violations = violations.saturating_add(1);
            let gid = |end: PortId| Gid::new(fabric[end].info.gid_prefix, fabric.port_guid(end));
            let violation = KeyViolation {
                source_lid: fabric[sender].info.lid,
                destination_lid: fabric[port].info.lid,
                key,
                sl: 0,
                source_qp: 1,
                destination_qp: 1,
                source_gid: gid(sender),
                destination_gid: gid(port),
            };
            let mut notice = world.notice(port, number);
            violation.encode(&mut notice.details);
            world.raise(port, notice);
        });
    }

    /// Each end port of the node says so with trap 145.
    pub fn set_system_image_guid(&self, node: Guid, guid: Guid) {
        self.change(|world| {
            let id = world.fabric.node_id(node);
            world.fabric[id].spec.system_guid = guid;
            for port in world.fabric[id].ports() {
                if world.fabric.end_port(port) == port {
                    world.raise(port, world.notice(port, trap::SYSTEM_IMAGE_CHANGED));
                }
            }
        });
    }
}
