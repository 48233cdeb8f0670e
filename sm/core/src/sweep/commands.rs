//! What administrators have the master do, and when each command is done.

use std::collections::BTreeSet;
use std::sync::Arc;

use sm_config::Config;

use super::{Action, Cause, Command, Reconciler, Ticket};
use crate::discovery::Depth;
use crate::drains::{Drainer, Drains, Release};
use crate::fabric::{DirectedRoutes, PortId};
use crate::plan::{Scope, follow_reload};
use crate::program::{self, Doubt};
use crate::smp::Priority;

/// What commands have taken out of routing, and the commands that have not been answered yet.
#[derive(Default)]
pub(super) struct Commands {
    pub drains: Drains,
    /// Cables that are out of routing only until they have been disabled or reset.
    pub vacated: BTreeSet<PortId>,
    waiting_for_routes: Vec<Ticket>,
    pub waiting_for_report: Vec<Ticket>,
}

impl Reconciler {
    pub(super) fn on_command(&mut self, ticket: Ticket, command: Command) {
        match command {
            Command::HeavySweep { reroute } => {
                self.start_heavy_sweep();
                if reroute {
                    self.widen_next_scope(Scope::Reroute);
                }
                self.await_report(ticket);
            }
            Command::Configure(config) => {
                self.configure(config);
                self.await_report(ticket);
            }
            Command::Look(guid) => {
                self.discovery.look(&self.view, guid, Depth::Ports, Priority::Repair);
                self.await_report(ticket);
            }
            Command::Settle => self.await_report(ticket),
            Command::Drain(drain) => {
                self.commands.drains.add(drain);
                self.actions.push_back(Action::SaveDrains(self.commands.drains.clone()));
                self.await_routes(ticket);
            }
            Command::Release(release) => {
                self.release(&release);
                self.await_routes(ticket);
            }
            Command::Vacate(port) => {
                self.commands.vacated.extend(self.ends_of(port));
                self.await_routes(ticket);
            }
            Command::EndVacate(ends) => {
                for end in ends {
                    self.commands.vacated.remove(&end);
                    self.damper.release(end);
                }
                self.want_plan(Cause::Command);
                self.actions.push_back(Action::Done(ticket));
            }
            Command::Reregister(ports) => {
                for id in ports {
                    if let Some(port) = self.view.fabric.port_mut(id) {
                        port.has_reregistered = false;
                    }
                    self.ports.mark(id, Priority::Normal);
                }
                self.actions.push_back(Action::Done(ticket));
            }
        }
    }

    fn await_report(&mut self, ticket: Ticket) {
        self.begin_sweep(Cause::Command);
        self.reporting.require_report();
        self.commands.waiting_for_report.push(ticket);
    }

    fn await_routes(&mut self, ticket: Ticket) {
        self.want_plan(Cause::Command);
        self.commands.waiting_for_routes.push(ticket);
    }

    pub(super) fn answer_commands(&mut self) {
        if !self.commands.waiting_for_routes.is_empty() && self.is_routed() {
            self.publish();
            self.actions.extend(self.commands.waiting_for_routes.drain(..).map(Action::Done));
        }
    }

    /// Nothing that is known is taken on trust: every node, cable and table is read again.
    pub(super) fn start_heavy_sweep(&mut self) {
        self.begin_sweep(Cause::Command);
        self.view.directed_routes = Arc::new(DirectedRoutes::new(&self.view.fabric));
        self.begin_all_trials();
        self.discovery.look_at_everything(&self.view);
        let newcomers = self.discovery.newcomers();
        let nodes: Vec<_> =
            self.view.fabric.nodes().map(|node| node.guid()).filter(|it| !newcomers.contains(it)).collect();
        for &guid in &nodes {
            program::forget_node(&mut self.view.fabric, guid, Doubt::HeavySweep);
        }
        self.ports.mark_nodes(&self.view.fabric, nodes, Priority::Background);
        if !self.managers.peers.is_empty() {
            self.ask_managers();
        }
    }

    /// Lets the next overhaul discard at least what `scope` allows.
    fn widen_next_scope(&mut self, scope: Scope) {
        self.planning.next_scope = self.planning.next_scope.max(scope);
    }

    fn configure(&mut self, config: Arc<Config>) {
        if Arc::ptr_eq(&self.config, &config) {
            return;
        }
        let old = std::mem::replace(&mut self.config, config.clone());
        self.begin_sweep(Cause::Reload);
        self.discovery.reconfigure(config.clone());
        let has_planned = !self.planning.is_untouched();
        let scope = follow_reload(&mut self.view.fabric, &old, &config, has_planned);
        self.widen_next_scope(scope);
        if old.manager.sweep_interval != config.manager.sweep_interval {
            self.light_sweep.reschedule(self.now, config.manager.sweep_interval);
        }
        if !self.managers.peers.is_empty() {
            self.ask_managers();
        }
    }

    fn ends_of(&self, port: PortId) -> Vec<PortId> {
        [Some(port), self.view.fabric.peer(port)].into_iter().flatten().collect()
    }

    fn release(&mut self, release: &Release) {
        if release.by != Drainer::Rsm {
            for end in release.ends(&self.view.fabric) {
                self.damper.release(end);
            }
        }
        self.commands.drains.release(release, &self.view.fabric);
        self.actions.push_back(Action::SaveDrains(self.commands.drains.clone()));
    }
}
