//! Turning traps into looks, and limiting those of nodes that send them without end.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use mad_wire::smp::{KeyViolation, Notice, trap};
use mad_wire::{Guid, Lid, PortNum};

use super::damping::Reason;
use super::{Cause, FabricEvent, Reconciler};
use crate::discovery::Depth;
use crate::fabric::PortId;
use crate::smp::Priority;

/// After this many traps in a row that meant nothing, a node is looked at only every [`PACE`].
const FALSE_ALARMS: u8 = 3;
const PACE: Duration = Duration::from_millis(250);
/// In this time each port's kind of alarm is logged once, and [`MOST_ALARMS`] in all.
const ALARM_PACE: Duration = Duration::from_secs(60);
const MOST_ALARMS: usize = 40;
/// A trunk is routed round when one of its ports has reported errors so often, with no gap longer than [`ERROR_GAP`].
/// OpenSM calls a port unhealthy at the same point (`osm_trap_rcv.c`).
const ERROR_TRAPS: u32 = 10;
const ERROR_GAP: Duration = Duration::from_secs(5);

/// A trap, as far as the master cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trap {
    /// The node with this LID says that something about it has changed.
    Changed(Lid, Depth),
    /// The same alarm has come so many times.
    Alarm(Alarm, u32),
    /// No trap, but handled as one: the manager with this port GUID has sent an SMInfo that differs from what is known.
    ManagerChanged(Guid),
}

/// A trap that reports an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alarm {
    pub number: u16,
    pub subject: Lid,
    /// For traps 129 to 131.
    pub port: Option<PortNum>,
    /// For traps 257 and 258.
    pub violation: Option<KeyViolation>,
}

impl Alarm {
    /// Alarms that agree in this are repeats of one another.
    pub fn identity(&self) -> (Lid, u16, Option<PortNum>) {
        (self.subject, self.number, self.port)
    }
}

impl Trap {
    /// `None` for a vendor's trap.
    pub fn of(notice: &Notice) -> Option<Trap> {
        let subject = if notice.subject().is_unicast() { notice.subject() } else { notice.issuer_lid };
        match notice.trap_number {
            _ if !notice.is_generic => None,
            trap::LINK_STATE_CHANGED => Some(Trap::Changed(subject, Depth::Ports)),
            trap::LOCAL_CHANGE | trap::SYSTEM_IMAGE_CHANGED => Some(Trap::Changed(subject, Depth::Thorough)),
            number => {
                Some(Trap::Alarm(Alarm { number, subject, port: notice.port(), violation: notice.key_violation() }, 1))
            }
        }
    }
}

/// The traps that one node has sent since it last turned out to have changed.
struct RecentTraps {
    traps: u8,
    looked: Instant,
    postponed: Option<Depth>,
}

/// The trap rate limits, which keep a node that sends traps without end from filling the wire or the log.
#[derive(Default)]
pub(super) struct TrapLimits {
    recent: BTreeMap<Guid, RecentTraps>,
    /// When each alarm was last logged.
    logged: BTreeMap<(Lid, u16, Option<PortNum>), Instant>,
    /// For each port that reports errors, how often it has in a row, and when last.
    errors: BTreeMap<PortId, (u32, Instant)>,
}

impl TrapLimits {
    pub fn next_timeout(&self) -> Option<Instant> {
        self.recent.values().filter(|recent| recent.postponed.is_some()).map(|recent| recent.looked + PACE).min()
    }

    /// Whether the look that a trap asks for may be taken now. If not, it is postponed.
    fn admit(&mut self, node: Guid, depth: Depth, now: Instant) -> bool {
        let recent = self.recent.entry(node).or_insert(RecentTraps { traps: 0, looked: now, postponed: None });
        if recent.traps >= FALSE_ALARMS && now < recent.looked + PACE {
            recent.postponed = recent.postponed.max(Some(depth));
            return false;
        }
        recent.traps = recent.traps.saturating_add(1);
        recent.looked = now;
        true
    }

    fn admit_alarm(&mut self, alarm: &Alarm, now: Instant) -> bool {
        self.logged.retain(|_, at| now < *at + ALARM_PACE);
        let is_new = self.logged.len() < MOST_ALARMS && !self.logged.contains_key(&alarm.identity());
        if is_new {
            self.logged.insert(alarm.identity(), now);
        }
        is_new
    }

    /// Counts a port's reports of errors, and gives whether they are too many.
    fn count_errors(&mut self, port: PortId, traps: u32, now: Instant) -> bool {
        self.errors.retain(|_, (_, last)| now <= *last + ERROR_GAP);
        let (count, last) = self.errors.entry(port).or_insert((0, now));
        *count = count.saturating_add(traps);
        *last = now;
        *count >= ERROR_TRAPS
    }
}

impl Reconciler {
    pub(super) fn on_trap(&mut self, trap: Trap) {
        match trap {
            Trap::Changed(lid, depth) => match self.port_at(lid) {
                Some(port) => self.on_change_trap(port.node, depth),
                None => self.light_sweep.due_by(self.now + PACE),
            },
            Trap::Alarm(alarm, count) => self.on_alarm(alarm, count),
            Trap::ManagerChanged(guid) => {
                let caller = self.view.fabric.end_ports().find(|(_, _, port)| port.guid == guid);
                match caller.map(|(id, _, port)| (id.node, port.is_manager())) {
                    Some((node, false)) => self.on_change_trap(node, Depth::Ports),
                    Some((_, true)) => self.ask_managers(),
                    None => self.light_sweep.due_by(self.now + PACE),
                }
            }
        }
    }

    /// The end port that holds a LID.
    fn port_at(&self, lid: Lid) -> Option<PortId> {
        let fabric = &self.view.fabric;
        let holds_it = |id: &PortId| fabric.port(*id).is_some_and(|port| port.info.lid == lid);
        let planned = self.planning.in_force.as_ref().and_then(|plan| plan.lids.holder(lid)).filter(holds_it);
        planned.or_else(|| fabric.end_ports().find(|(_, _, port)| port.info.lid == lid).map(|(id, ..)| id))
    }

    fn on_change_trap(&mut self, guid: Guid, depth: Depth) {
        if depth == Depth::Thorough && self.managers.peers.iter().any(|peer| peer.port.node == guid) {
            self.ask_managers();
        }
        if self.discovery.is_silent(guid) {
            self.faults.retry_soon(guid, self.now);
        }
        if self.traps.admit(guid, depth, self.now) {
            self.look_for_trap(guid, depth);
        }
    }

    fn look_for_trap(&mut self, guid: Guid, depth: Depth) {
        self.begin_sweep(Cause::Trap);
        self.discovery.look(&self.view, guid, Depth::Ports, Priority::Repair);
        if depth == Depth::Thorough {
            self.discovery.look(&self.view, guid, depth, Priority::Normal);
        }
    }

    /// The node has really changed, so its traps are worth following at once.
    pub(super) fn lift_trap_limit(&mut self, guid: Guid) {
        if let Some(RecentTraps { postponed: Some(depth), .. }) = self.traps.recent.remove(&guid) {
            self.look_for_trap(guid, depth);
        }
    }

    pub(super) fn release_postponed_traps(&mut self) {
        let now = self.now;
        let mut due = Vec::new();
        self.traps.recent.retain(|&guid, recent| {
            if now >= recent.looked + PACE
                && let Some(depth) = recent.postponed.take()
            {
                recent.looked = now;
                due.push((guid, depth));
            }
            now < recent.looked + 4 * PACE
        });
        for (guid, depth) in due {
            self.look_for_trap(guid, depth);
        }
    }

    /// `subject` is the end port that has the trap's LID, and `port` the one that the trap names by its number.
    fn log_alarm(&mut self, alarm: Alarm, subject: Option<PortId>, port: Option<PortId>) {
        let fabric = &self.view.fabric;
        let name_of = |lid: Lid, holder: Option<PortId>| match holder {
            Some(id) => fabric.node_label(id.node),
            None => format!("LID {lid}"),
        };
        let reporter = match port {
            Some(id) => fabric.label(id),
            None => name_of(alarm.subject, subject),
        };
        let mut ports = Vec::from_iter(port.or(subject));
        let mut sender = None;
        if let Some(packet) = alarm.violation {
            let source = self.port_at(packet.source_lid);
            sender = Some(name_of(packet.source_lid, source));
            ports.extend(source);
        } else {
            ports.extend(port.and_then(|id| fabric.peer(id)));
        }
        self.log(FabricEvent::Alarm { alarm, ports, reporter, sender });
    }

    /// Logs an error trap, and holds a trunk out of routing if its port keeps sending them.
    fn on_alarm(&mut self, alarm: Alarm, count: u32) {
        let subject = self.port_at(alarm.subject);
        let port = subject.zip(alarm.port).map(|(subject, number)| PortId::new(subject.node, number));
        if self.traps.admit_alarm(&alarm, self.now) {
            self.log_alarm(alarm, subject, port);
        }
        let Some(port) = port.filter(|&id| self.view.fabric.is_trunk(id)) else { return };
        let cable = self.view.fabric.cable(port);
        if self.traps.count_errors(port, count, self.now)
            && let Some(steady_for) = self.damper.has_errors(cable, self.now)
        {
            let label = self.view.fabric.cable_label(port);
            let ends = std::iter::once(port).chain(self.view.fabric.peer(port)).collect();
            self.log(FabricEvent::LinkHeld { ends, label, reason: Reason::Errors, steady_for });
            self.want_plan(Cause::Trap);
        }
    }
}
