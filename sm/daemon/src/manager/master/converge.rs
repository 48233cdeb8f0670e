//! One sweep: read what has changed, plan, and send the difference, in rounds until nothing more can be done.

use std::collections::BTreeSet;
use std::sync::Arc;

use mad_wire::Guid;
use mad_wire::smp::PortState;
use rsm_text::count;
use sm_config::{Config, Member};
use sm_core::fabric::{Fabric, PortId};
use sm_core::plan::{Lids, Members};
use sm_routing::Routing;

use super::routes::{self, Basis};
use super::{End, Master, storms};
use crate::blocking::blocking;
use crate::manager::apply::Applier;
use crate::manager::discovery::tables::read_lfts;
use crate::manager::discovery::{Depth, explore};
use crate::manager::{Exit, Handles};
use crate::published::Mode;
use crate::sender::{FabricView, Failures};
use crate::state::SavedLids;

/// After this many rounds the master reports and takes commands before it goes on.
const ROUNDS: usize = 12;

/// What the steps of one round of programming share.
struct Round<'a> {
    handles: &'a Handles,
    config: &'a Config,
    resting: BTreeSet<Guid>,
    failures: Failures,
}

impl Round<'_> {
    fn applier<'a>(&'a mut self, site: &'a mut FabricView) -> Applier<'a> {
        Applier {
            handles: self.handles,
            config: self.config,
            site,
            resting: &self.resting,
            failures: &mut self.failures,
        }
    }
}

/// The nodes that one round programs, and their ports with the far end of each cable.
struct Scope {
    nodes: BTreeSet<Guid>,
    ports: Vec<PortId>,
    /// Those of `ports` that join two switches.
    trunks: Vec<PortId>,
    /// The others.
    edges: Vec<PortId>,
}

impl Scope {
    fn of(nodes: BTreeSet<Guid>, fabric: &Fabric) -> Scope {
        let own = nodes.iter().filter_map(|&guid| fabric.node(guid)).flat_map(|node| node.ports());
        let with_far = own.flat_map(|(id, port)| [Some(id), port.peer.filter(|peer| !nodes.contains(&peer.node))]);
        let ports: Vec<PortId> = with_far.flatten().collect();
        let is_switch = |id: PortId| fabric.switch(id.node).is_some();
        let (trunks, edges) = ports.iter().partition(|&&id| is_switch(id) && fabric.peer(id).is_some_and(is_switch));
        Scope { nodes, ports, trunks, edges }
    }
}

impl Master {
    /// False if nothing had changed.
    pub(super) async fn converge(&mut self) -> Result<bool, End> {
        // A device that undoes what each round does must not have the wire and the log to itself.
        if self.unsettled > 1 {
            tokio::time::sleep(storms::PACE).await;
        }
        let mut changed = false;
        for _ in 0..ROUNDS {
            let (looks, troubles) = (std::mem::take(&mut self.work.looks), &self.troubles);
            let changes = explore(&self.handles, &mut self.site, looks.clone(), &|guid| troubles.is_silent(guid)).await;
            let unread: BTreeSet<Guid> = changes.failures.by_node().into_keys().collect();
            let forbidden = changes.failures.forbidden;
            self.absorb(&looks, changes).await?;
            if forbidden {
                self.check_role().await?;
            }
            if self.work.has_programming() {
                changed = true;
                self.program(&unread).await?;
            }
            if self.work.is_empty() {
                break;
            }
            self.read_hints().await?;
        }
        self.unsettled = if self.work.is_empty() { 0 } else { self.unsettled.saturating_add(1) };
        Ok(changed)
    }

    /// Plans, and programs the nodes that have work. Those in `unread` keep their trouble even if all goes well here.
    async fn program(&mut self, unread: &BTreeSet<Guid>) -> Result<(), End> {
        let (handles, config) = (self.handles.clone(), self.config.clone());
        let mut round = Round {
            handles: &handles,
            config: &config,
            resting: self.troubles.resting(),
            failures: Failures::default(),
        };
        self.assign_lids()?;
        self.read_live_tables(&mut round).await;

        // Routing has the other cores while this task sends what does not depend on it.
        self.avoid.held = self.damper.held();
        let routing = self.start_routing();
        self.resolve_members();
        let scope = Scope::of(self.work.take_programming(&self.site.fabric), &self.site.fabric);
        self.program_ports(&mut round, &scope).await;

        let mut routing = routing.await;
        if self.mark_dead_cables(&scope.trunks) {
            self.basis = routing.map_or(self.basis.clone(), Basis::Routes);
            routing = self.start_routing().await;
        }
        if let Some(routing) = self.take_routing(routing) {
            let prove = &self.avoid.distrusted & &scope.nodes;
            round.applier(&mut self.site).program_lfts(&routing, &prove).await;
        }
        let is_routed = !round.applier(&mut self.site).has_lost_a_switch();
        if is_routed && self.plan.routing.is_some() {
            self.activate_hosts(&mut round, &scope.edges).await;
        }

        if is_routed && !round.failures.forbidden {
            self.end_troubles(&scope.nodes - unread, &round.failures);
        } else {
            self.work.nodes.extend(scope.nodes);
            self.work.routes = true;
        }
        self.enter_failures(&round.failures);
        if round.failures.forbidden { self.check_role().await } else { Ok(()) }
    }

    async fn read_live_tables(&mut self, round: &mut Round<'_>) {
        let fabric = &self.site.fabric;
        let nodes = self.work.nodes_in(fabric).into_iter().filter(|guid| !round.resting.contains(guid));
        // The table of a switch that routes adaptively says nothing, and is written whole.
        let switches: Vec<Guid> =
            nodes.filter(|&guid| fabric.switch(guid).is_some_and(|switch| !switch.routes_adaptively)).collect();
        read_lfts(&self.handles, &mut self.site, &switches, &mut round.failures).await;
    }

    /// Leaves the hosts Armed. Cables between switches go Active, before any route crosses them.
    async fn program_ports(&mut self, round: &mut Round<'_>, scope: &Scope) {
        let (mut applier, plan) = (round.applier(&mut self.site), &self.plan);
        for id in applier.shut_out_duplicates(plan, &scope.ports).await {
            self.work.look_at(id.node, Depth::Ports);
        }
        applier.program_pkeys(&plan.members, &scope.edges).await;
        applier.arm(plan, &scope.ports).await;
        applier.program_qos(plan, &scope.ports).await;
        applier.activate(plan, &scope.trunks, &mut self.reregister).await;
    }

    /// Hosts ask the SA the moment that they go Active, and send the moment that it answers.
    async fn activate_hosts(&mut self, round: &mut Round<'_>, edges: &[PortId]) {
        let is_armed = |id| self.site.fabric.port(id).is_some_and(|port| port.info.state == PortState::Armed);
        if edges.iter().any(|id| self.reregister.contains(id) || is_armed(*id)) {
            self.publish();
        }
        round.applier(&mut self.site).activate(&self.plan, edges, &mut self.reregister).await;
    }

    /// Nodes that were read and programmed without a failure are trusted again.
    fn end_troubles(&mut self, done: BTreeSet<Guid>, failures: &Failures) {
        let failed = failures.by_node();
        for guid in self.troubles.clear(|guid, rests| !rests && done.contains(&guid) && !failed.contains_key(&guid)) {
            self.work.routes |= self.avoid.distrusted.remove(&guid);
        }
    }

    fn has_work_on_end_ports(&self) -> bool {
        let is_settled = |guid: &Guid| {
            self.site.fabric.node(*guid).is_some_and(|node| {
                let holds_lid =
                    node.end_ports().all(|(id, port)| self.plan.lids.of(id) == Some((port.info.lid, port.info.lmc)));
                node.is_switch() && holds_lid
            })
        };
        self.work.all_nodes || !self.work.nodes.iter().all(is_settled)
    }

    fn assign_lids(&mut self) -> Result<(), End> {
        if !self.has_work_on_end_ports() {
            return Ok(());
        }
        let fabric = &self.site.fabric;
        let lids = Lids::assign(fabric, &self.config.subnet, &self.book, self.reassign_lids && !self.is_serving);
        if self.handles.mode == Mode::Once && !lids.unserved.is_empty() {
            let message = format!(
                "the subnet needs {} and has only {}, so nothing was changed",
                count(lids.needed, "LID"),
                lids.limit
            );
            self.handles.events.error("subnet_incomplete", message);
            return Err(End::Exit(Exit::Once { subnet_up: false }));
        }
        self.work.all_nodes |= lids.of(fabric.local) != self.plan.lids.of(fabric.local);
        self.work.nodes.extend(
            fabric.end_ports().filter(|(id, ..)| lids.of(*id) != self.plan.lids.of(*id)).map(|(id, ..)| id.node),
        );
        if lids.record(fabric, &mut self.book) {
            self.handles.store.save(&SavedLids(self.book.clone()));
        }
        self.plan.lids = Arc::new(lids);
        Ok(())
    }

    fn resolve_members(&mut self) {
        let mut members = self.config.policy.partitions.iter().flat_map(|partition| &partition.members);
        let names_switches = members.any(|(member, _)| matches!(member, Member::SwitchPorts { .. }));
        if self.has_work_on_end_ports() || names_switches {
            let (fabric, before) = (&self.site.fabric, &self.plan.members);
            let members = Members::resolve(fabric, &self.config.policy);
            self.work.nodes.extend(
                fabric.end_ports().filter(|(id, ..)| members.of(*id) != before.of(*id)).map(|(id, ..)| id.node),
            );
            self.plan.members = Arc::new(members);
        }
    }

    fn start_routing(&self) -> impl Future<Output = Result<Arc<Routing>, String>> + use<> {
        let (handles, fabric, lids) = (self.handles.clone(), self.site.fabric.clone(), self.plan.lids.clone());
        let (avoid, config, basis) = (self.avoid.clone(), self.config.clone(), self.basis.clone());
        blocking(move || routes::compute(&handles, fabric, &lids, &avoid, &config, basis))
    }

    /// With no new routes the old ones stay on the switches, and are not written again.
    fn take_routing(&mut self, routing: Result<Arc<Routing>, String>) -> Option<Arc<Routing>> {
        self.routing_error = routing.as_ref().err().cloned();
        let routing = routing.ok()?;
        if !matches!(self.basis, Basis::Routes(_)) || self.plan.routing.is_none() {
            self.save_routing();
        }
        (self.basis, self.plan.routing) = (Basis::Routes(routing.clone()), Some(routing.clone()));
        Some(routing)
    }

    /// True if the set of cables that would not go Active has changed.
    fn mark_dead_cables(&mut self, trunks: &[PortId]) -> bool {
        let (fabric, before) = (&self.site.fabric, std::mem::take(&mut self.avoid.dead));
        let is_dead = |id: &PortId| {
            fabric.peer(*id).is_some_and(|peer| {
                [*id, peer].iter().any(|&end| fabric.port(end).is_none_or(|port| !port.is_active()))
            })
        };
        self.avoid.dead = trunks.iter().chain(&before).copied().filter(is_dead).map(|id| fabric.cable(id)).collect();
        self.avoid.dead != before
    }

    fn enter_failures(&mut self, failures: &Failures) {
        for guid in self.troubles.enter(failures, false) {
            self.work.look_at(guid, Depth::Ports);
            self.work.nodes.insert(guid);
        }
        for guid in self.troubles.resting() {
            let Some(switch) = self.site.fabric.switch(guid) else { continue };
            let holds_plan = switch.unsure_blocks.is_empty()
                && self.plan.table(guid).is_some_and(|table| switch.lft.starts_with(table));
            if !holds_plan && self.avoid.distrusted.insert(guid) {
                self.work.routes = true;
            }
        }
    }
}
