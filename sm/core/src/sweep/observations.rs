//! Turning what discovery has observed into work: new plans, log entries, retries and holds.

use mad_wire::PortNum;

use super::damping::Reason;
use super::{Action, Cause, FabricEvent, Reconciler, TermEnd};
use crate::discovery::Observation;
use crate::fabric::PortId;
use crate::smp::Priority;

impl Reconciler {
    pub(super) fn act_on_observations(&mut self) {
        for observation in self.discovery.take_observations() {
            self.act_on(observation);
        }
    }

    fn act_on(&mut self, observation: Observation) {
        match observation {
            Observation::Changed(guid) => {
                self.planning.changed.insert(guid);
                self.want_plan(Cause::Trap);
                self.lift_trap_limit(guid);
                self.follow_managers_on(guid);
                if guid == self.view.fabric.local.node {
                    self.check_own_master_lid();
                }
            }
            Observation::LinkDown { near, far, label, is_trunk } => self.on_link_down([near, far], label, is_trunk),
            Observation::LinkUp(port) => {
                self.faults.forget_obstacle(port);
                // The far end has just answered a probe. If it had hung, it has probably been restarted.
                if let Some(far) = self.view.fabric.peer(port) {
                    self.faults.retry_soon(far.node, self.now);
                }
                self.damper.came_up(self.view.fabric.cable(port), self.now);
                self.reporting.links_up.push(port);
            }
            Observation::Regained => {
                self.planning.changed.extend(self.view.fabric.nodes().map(|node| node.guid()));
                self.restart_writes();
            }
            Observation::Removed { node, label } => {
                let guid = node.guid();
                self.log(FabricEvent::NodeGone { guid, name: label });
                self.faults.forget(guid);
                self.ports.retry(guid);
                self.routes.distrusted.remove(&guid);
                self.follow_managers_on(guid);
                self.retry_duplicates_of(guid);
                if node.is_switch() {
                    self.restart_writes();
                }
            }
            Observation::Reset(guid) => {
                self.log(FabricEvent::SwitchReset { guid, name: self.view.fabric.node_label(guid) });
                self.routes.note_loss_of_routes();
                self.restart_writes();
            }
            Observation::TableChanged(_) => {
                self.restart_writes();
                self.want_plan(Cause::Trap);
            }
            Observation::Obstructed(port) => {
                self.faults.note_obstacle(port, self.now);
                self.reporting.note_loss();
            }
            Observation::Failed(fault) => self.on_fault(fault),
            // A Set of SwitchInfo may have been waiting for the look to clear PortStateChange.
            Observation::Read(guid) if self.view.fabric.switch(guid).is_some() && self.planning.in_force.is_some() => {
                self.ports.mark(PortId::new(guid, PortNum::MANAGEMENT), Priority::Normal);
            }
            Observation::Read(_) => {}
        }
    }

    fn on_link_down(&mut self, ends: [PortId; 2], label: String, is_trunk: bool) {
        if ends.contains(&self.view.fabric.local) {
            self.actions.push_back(Action::EndTerm(TermEnd::OwnLinkDown));
            return;
        }
        if ends.iter().all(|end| self.discovery.newcomers().contains(&end.node)) {
            return;
        }
        for end in ends {
            self.ports.forget_faults(end);
            self.begin_trial_of_ports(end.node);
        }
        self.reporting.note_loss();
        self.log(FabricEvent::LinkDown { ends, label: label.clone() });
        if is_trunk {
            self.routes.note_loss_of_routes();
            let cable = ends[0].min(ends[1]);
            if let Some(steady_for) = self.damper.went_down(cable, self.now) {
                self.log(FabricEvent::LinkHeld { ends: ends.into(), label, reason: Reason::Flapping, steady_for });
            }
        }
    }

    /// The term ends if another manager has put its LID into the master's own port.
    fn check_own_master_lid(&mut self) {
        let local = self.view.fabric.local;
        let Some(port) = self.view.fabric.port(local) else { return };
        let own_lid = self.planning.in_force.as_ref().and_then(|plan| plan.lids.of(local)).map(|(lid, _)| lid);
        let published = self.reporting.published.as_ref().and_then(|snapshot| snapshot.fabric.port(local));
        let was_ours = published.is_some_and(|port| Some(port.info.master_sm_lid) == own_lid);
        if was_ours && port.settings.is_none() && Some(port.info.master_sm_lid) != own_lid {
            self.overruled(local);
        }
    }

    pub(super) fn overruled(&mut self, port: PortId) {
        self.actions.push_back(Action::EndTerm(TermEnd::Overruled { port, name: self.view.fabric.label(port) }));
    }

    pub(super) fn release_steady_cables(&mut self) {
        for cable in self.damper.expire(self.now) {
            let ends = std::iter::once(cable).chain(self.view.fabric.peer(cable)).collect();
            self.log(FabricEvent::LinkReleased { ends, label: self.view.fabric.cable_label(cable) });
            self.want_plan(Cause::Timer);
        }
    }
}
