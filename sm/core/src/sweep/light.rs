//! The light sweep, which finds the changes whose traps were lost. It costs one Get for each switch, and a few more.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use mad_wire::smp::{NodeInfo, PortInfo, PortState, SwitchInfo};
use mad_wire::{Mad, PortNum};

use super::interface::Owner;
use super::{Action, Cause, Reconciler, Tag};
use crate::discovery::Depth;
use crate::fabric::{PortId, PortSettings};
use crate::smp::{DIRECTED, Effort, Outcome, Priority, Request, Target};

/// The end ports that each light sweep reads, in turn.
const SAMPLE: usize = 64;

/// One Get of a light sweep.
#[derive(Clone, Copy, Debug)]
pub(super) struct Check {
    port: PortId,
    kind: CheckKind,
    /// The revision of the switch or the port when the SMP left. If it has changed, the reply may be out of date.
    revision: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum CheckKind {
    /// PortInfo of the manager's own port.
    OwnPort,
    /// SwitchInfo, for its PortStateChange and LinearFDBTop.
    Switch,
    /// PortInfo of an end port, for its LID and SM LID. Another manager may have been master for a moment, and no trap
    /// tells of what it wrote.
    EndPort,
    /// NodeInfo of a host, only because any SMP with the right M_Key renews a port's M_Key lease.
    Lease,
}

/// The timer of the light sweep, and the Gets of the one that is under way.
#[derive(Default)]
pub(super) struct LightSweep {
    due: Option<Instant>,
    rounds: usize,
    unsent: VecDeque<(PortId, CheckKind)>,
    /// The Gets that await their outcomes.
    outstanding: usize,
    is_under_way: bool,
}

impl LightSweep {
    pub fn next_timeout(&self) -> Option<Instant> {
        self.due
    }

    /// Makes the next one due at `time`, unless it is due sooner.
    pub fn due_by(&mut self, time: Instant) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }

    pub fn reschedule(&mut self, now: Instant, interval: Option<Duration>) {
        self.due = interval.map(|interval| now + interval);
    }
}

impl Reconciler {
    pub(super) fn start_light_sweep_if_due(&mut self) {
        let sweep = &mut self.light_sweep;
        if sweep.due.is_none_or(|due| due > self.now) || !sweep.unsent.is_empty() {
            return;
        }
        sweep.reschedule(self.now, self.config.manager.sweep_interval);
        sweep.rounds += 1;
        sweep.is_under_way = true;
        let fabric = &self.view.fabric;
        if fabric.local.port != PortNum::MANAGEMENT {
            sweep.unsent.push_back((fabric.local, CheckKind::OwnPort));
        }
        let switches = fabric.switches().map(|(node, _)| PortId::new(node.guid(), PortNum::MANAGEMENT));
        sweep.unsent.extend(switches.map(|id| (id, CheckKind::Switch)));
        let active = fabric.end_ports().filter(|(_, _, port)| port.is_active());
        let stride = active.clone().count().div_ceil(SAMPLE).max(1);
        let sample = active.skip(sweep.rounds % stride).step_by(stride);
        sweep.unsent.extend(sample.map(|(id, ..)| (id, CheckKind::EndPort)));
        if self.config.keys.m_key_lease > 0 {
            let hosts = fabric.end_ports().filter(|(_, node, _)| !node.is_switch());
            sweep.unsent.extend(hosts.map(|(id, ..)| (id, CheckKind::Lease)));
        }
        if !self.managers.peers.is_empty() {
            self.ask_managers();
        }
    }

    pub(super) fn end_light_sweep_if_done(&mut self) {
        let sweep = &mut self.light_sweep;
        if sweep.is_under_way && sweep.unsent.is_empty() && sweep.outstanding == 0 {
            sweep.is_under_way = false;
            self.actions.push_back(Action::EndLightSweep);
        }
    }

    pub(super) fn poll_check(&mut self) -> Option<Request<Tag>> {
        loop {
            let (id, kind) = self.light_sweep.unsent.pop_front()?;
            let Some((_, node, port)) = self.view.fabric.locate(id) else { continue };
            if self.discovery.is_silent(id.node) || self.discovery.newcomers().contains(&id.node) {
                continue;
            }
            let (mad, revision) = match (kind, &node.switch) {
                (CheckKind::Switch, Some(switch)) => (Mad::get::<SwitchInfo>(DIRECTED, 0), switch.info_revision),
                (CheckKind::Lease, _) => (Mad::get::<NodeInfo>(DIRECTED, 0), 0),
                _ => (Mad::get::<PortInfo>(DIRECTED, node.port_info_modifier(id.port)), port.revision),
            };
            self.light_sweep.outstanding += 1;
            let tag = Tag(Owner::LightSweep(Check { port: id, kind, revision }));
            return Some(
                Request::new(tag, Target::Port(id), mad, Priority::Background).with_effort(Effort::SingleRoute),
            );
        }
    }

    pub(super) fn on_check(&mut self, Check { port: id, kind, revision }: Check, outcome: Outcome) {
        self.light_sweep.outstanding -= 1;
        let Some((_, node, port)) = self.view.fabric.locate(id) else { return };
        let has_changed = match (kind, outcome) {
            (CheckKind::Lease, _) => false,
            // The look tries every way, and reports the node if it stays silent. No route depends on that.
            (CheckKind::EndPort, Err(_)) => {
                self.begin_sweep(Cause::Periodic);
                return self.discovery.look(&self.view, id.node, Depth::Ports, Priority::Background);
            }
            (CheckKind::OwnPort | CheckKind::Switch, Err(_)) => true,
            (CheckKind::Switch, Ok(reply)) => node.switch.as_ref().is_some_and(|switch| {
                let info: SwitchInfo = reply.attribute();
                let is_comparable = switch.info_revision == revision && !switch.is_setting_info();
                info.port_state_change || (is_comparable && info.linear_fdb_top != switch.info.linear_fdb_top)
            }),
            (CheckKind::OwnPort | CheckKind::EndPort, Ok(_)) if port.revision != revision => false,
            (CheckKind::OwnPort, Ok(reply)) => {
                let state_and_settings = |info: &PortInfo| (info.state, PortSettings::of(info));
                state_and_settings(&reply.attribute()) != state_and_settings(&port.info)
            }
            (CheckKind::EndPort, Ok(reply)) => {
                let info: PortInfo = reply.attribute();
                let own_lid = self.planning.in_force.as_ref().and_then(|plan| plan.lids.of(self.view.fabric.local));
                let is_known = info.master_sm_lid == port.info.master_sm_lid
                    || own_lid.is_some_and(|(lid, _)| lid == info.master_sm_lid);
                if !is_known && info.master_sm_lid.is_unicast() && info.state == PortState::Active {
                    return self.overruled(id);
                }
                info.lid != port.info.lid
            }
        };
        if has_changed {
            self.begin_sweep(Cause::Periodic);
            self.discovery.look(&self.view, id.node, Depth::Ports, Priority::Repair);
        }
    }
}
