//! Letting newcomers into the plan, once the managers among them have been asked who they are.

use mad_wire::{Guid, Lid};

use super::{Action, Cause, FabricEvent, Reconciler, Saved};
use crate::discovery::Depth;
use crate::election::Peer;
use crate::fabric::PortId;
use crate::smp::Priority;

/// The other ports that have IsSM set.
#[derive(Default)]
pub(super) struct Managers {
    pub peers: Vec<Peer>,
    /// An [`Action::AskManagers`] has not been answered yet.
    is_asking: bool,
}

impl Reconciler {
    pub(super) fn ask_managers(&mut self) {
        self.managers.is_asking = true;
        self.actions.push_back(Action::AskManagers);
    }

    pub(super) fn on_managers(&mut self, mut peers: Vec<Peer>) {
        self.managers.is_asking = false;
        peers.retain(|peer| self.is_manager(peer.port));
        let known = &self.managers.peers;
        let is_unchanged = peers.len() == known.len() && peers.iter().zip(known).all(|(a, b)| a.is_like(b));
        self.managers.peers = peers;
        if is_unchanged || !self.is_elected {
            return;
        }
        self.begin_sweep(Cause::Election);
        self.reporting.require_report();
        // A manager that does not answer may have died, in which case its port no longer has IsSM set.
        for peer in self.managers.peers.iter().filter(|peer| peer.claim.is_none()) {
            self.discovery.look(&self.view, peer.port.node, Depth::Ports, Priority::Normal);
        }
    }

    pub(super) fn on_elected(&mut self, saved: Saved) {
        self.is_elected = true;
        self.planning.lid_map = saved.lid_map;
        self.commands.drains = saved.drains;
        self.authorship.checksums = saved.own_tables;
        self.discovery.allow_sets();
        self.discovery.start_reading_tables(&self.view);
    }

    fn is_manager(&self, id: PortId) -> bool {
        self.view.fabric.port(id).is_some_and(|port| port.is_manager())
    }

    fn has_unasked_manager(&self, guid: Guid) -> bool {
        let is_asked = |id: PortId| id == self.view.fabric.local || self.managers.peers.iter().any(|it| it.port == id);
        self.view
            .fabric
            .node(guid)
            .is_some_and(|node| node.end_ports().any(|(id, port)| port.is_manager() && !is_asked(id)))
    }

    /// Keeps the list of managers in step with a node that has changed or gone.
    pub(super) fn follow_managers_on(&mut self, guid: Guid) {
        let fabric = &self.view.fabric;
        self.managers
            .peers
            .retain(|peer| peer.port.node != guid || fabric.port(peer.port).is_some_and(|it| it.is_manager()));
        if self.has_unasked_manager(guid) && !self.managers.is_asking {
            self.ask_managers();
        }
    }

    /// A manager among the newcomers may be the master of a fabric that has just been joined to this one, so it is
    /// asked before anything is written to them.
    pub(super) fn admit_newcomers(&mut self) {
        let are_all_ready = self.discovery.are_newcomers_ready(&self.view);
        if !self.is_elected {
            if are_all_ready && !self.managers.is_asking {
                self.discovery.drop_unreachable(&mut self.view);
                self.view.fabric.sort();
                self.ask_managers();
            }
            return;
        }
        let mut ready = self.discovery.take_ready_adapters();
        ready.retain(|&guid| !self.has_unasked_manager(guid));
        if are_all_ready {
            let all = self.discovery.newcomers();
            if !all.iter().any(|&guid| self.has_unasked_manager(guid)) {
                ready = all.iter().copied().collect();
            } else if !self.managers.is_asking {
                self.ask_managers();
            }
        }
        if !ready.is_empty() {
            self.admit(ready);
        }
    }

    /// Whether another manager may have been master while the fabric was discovered. It would have taken the traps for
    /// what changed after a switch was read, and cleared PortStateChange, so that nothing is left to tell of the
    /// change.
    fn may_have_had_other_master(&self) -> bool {
        let fabric = &self.view.fabric;
        let own_lid = fabric.port(fabric.local).map(|port| port.info.lid);
        let names_another = |lid: Lid| lid.is_unicast() && Some(lid) != own_lid;
        !self.managers.peers.is_empty() || fabric.end_ports().any(|(_, _, port)| names_another(port.info.master_sm_lid))
    }

    /// Lets the next plan cover these newcomers, and catches up on what may have happened to them since they were read.
    fn admit(&mut self, ready: Vec<Guid>) {
        let admitted = self.discovery.admit(&mut self.view, ready);
        self.act_on_observations();
        let is_first = self.planning.is_untouched();
        if !is_first {
            self.log_found_nodes(&admitted);
        }
        let may_have_missed_changes = is_first && self.may_have_had_other_master();
        for &guid in &admitted {
            let Some(switch) = self.view.fabric.switch(guid) else { continue };
            if switch.info.port_state_change {
                self.discovery.look(&self.view, guid, Depth::CatchUp, Priority::Normal);
            } else if may_have_missed_changes {
                self.discovery.look(&self.view, guid, Depth::Ports, Priority::Background);
            }
            // Its traps cannot get here until it has its table.
            self.routes.needs_light_sweep = true;
        }
        // A manager that was out of sight may have been master meanwhile, and no trap tells of what it wrote.
        if !is_first && self.managers.peers.iter().any(|peer| admitted.contains(&peer.port.node)) {
            self.start_heavy_sweep();
        }
        self.planning.changed.extend(admitted);
        self.want_plan(Cause::Trap);
    }

    fn log_found_nodes(&mut self, found: &[Guid]) {
        let mut named: Vec<(String, Guid)> =
            found.iter().map(|&guid| (self.view.fabric.node_label(guid), guid)).collect();
        named.sort_unstable();
        for (name, guid) in named {
            self.log(FabricEvent::NodeFound { guid, name });
        }
    }
}
