//! Previews: what the manager would do, by the steps that it takes itself, short of sending a Set.
//!
//! [`Draft::new`] plans from the inputs that the master would have. The caller then reads what discovery does not, and
//! [`Draft::describe`] compares the plan with what the devices hold.

mod inputs;
mod levels;
mod manager;
mod multicast;
mod ports;
mod routes;
mod sa;
mod sampled_paths;
mod takeover;
mod unread;
mod without;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use mad_wire::sa::PathRecord;
use sm_api::{Changes, Drain, Note, Refusal};
use sm_core::Snapshot;
use sm_core::drains;
use sm_core::fabric::{FabricView, Located, PortId};
use sm_core::plan::{Plan, PlanInput, Scope, plan};
use sm_core::program::{self, Context, Job};
use sm_core::smp::NodeFault;
use sm_core::sweep::are_own_tables;
use sm_routing::{Author, Routing};

use self::inputs::Inputs;
pub use self::inputs::{Question, StartingPoint};
pub use self::multicast::Multicast;
pub use self::sampled_paths::Sample;
use self::without::Loss;
use super::{cable, port};

/// A plan that has yet to be compared with the devices.
pub struct Draft {
    pub snapshot: Arc<Snapshot>,
    /// What the devices hold, as the master would see it. The jobs of [`Draft::reads`] add to it.
    pub view: FabricView,
    /// For the fabric with all its cables.
    whole: Arc<Plan>,
    scope: Scope,
    loss: Loss,
    /// The repair of `whole` after the loss, or else `whole` itself.
    outcome: Arc<Plan>,
    /// The routes of `outcome`.
    routing: Arc<Routing>,
    /// Whether this manager would take over tables that rsm wrote.
    has_own_tables: bool,
    drained: Option<drains::Drain>,
    manager_settings: Vec<String>,
    unread_files: Vec<String>,
    notes: Vec<Note>,
}

/// What was read for a [`Draft`].
pub struct Readings {
    /// Of the jobs of [`Draft::reads`].
    pub faults: Vec<NodeFault>,
    /// That of [`Draft::multicast`], with all that could be read.
    pub multicast: Option<Multicast>,
    /// Those of [`Draft::paths_to_ask_for`] that the running master showed.
    pub paths: Vec<(Sample, PathRecord)>,
    /// The settings of the configuration that OpenSM would act on and rsm runs without.
    pub lost_settings: Vec<String>,
}

impl Draft {
    pub fn new(snapshot: Arc<Snapshot>, starting_point: StartingPoint, question: Question) -> Result<Draft, Refusal> {
        let unread_files = starting_point.unread_files.clone();
        let own_tables = starting_point.saved.own_tables.clone();
        let Inputs { input, lost_cables, drained, manager_settings, notes } =
            Inputs::new(&snapshot, starting_point, question)?;
        let view = FabricView { fabric: input.fabric.clone(), directed_routes: snapshot.directed_routes.clone() };
        let scope = input.scope;
        let has_own_tables = input.previous.is_none() && are_own_tables(&input.fabric, &own_tables);

        let whole = Arc::new(plan(input.clone()));
        let mut routing = routes_of(&whole)?;
        let mut outcome = whole.clone();
        let mut loss = Loss::default();
        // Cables are taken away from the fabric as this manager would have it.
        if !lost_cables.is_empty() {
            let rest = without::remainder(&view.fabric, &lost_cables);
            loss = Loss::of(&view.fabric, &rest, lost_cables);
            let previous = Some(whole.clone());
            let lid_map = whole.lid_map.clone();
            outcome = Arc::new(plan(PlanInput { fabric: rest, previous, lid_map, scope: Scope::Keep, ..input }));
            routing = routes_of(&outcome)?;
        }
        Ok(Draft {
            snapshot,
            view,
            whole,
            scope,
            loss,
            outcome,
            routing,
            has_own_tables,
            drained,
            manager_settings,
            unread_files,
            notes,
        })
    }

    /// Whether some manager has set the fabric up.
    fn is_live(&self) -> bool {
        let is_in_use = |(id, node, port): Located| port.is_active() && !node.is_base_port0(id.port);
        self.snapshot.plan.is_some() || self.view.fabric.ports().any(is_in_use)
    }

    fn is_takeover(&self) -> bool {
        self.snapshot.plan.is_none() && self.is_live()
    }

    /// Losing a cable changes only routes, so the ports are compared with the plan for the whole fabric.
    fn context(&self) -> Context<'_> {
        Context { fabric: &self.view.fabric, plan: &self.whole }
    }

    /// The jobs that read the tables which the plan has and discovery does not read.
    pub fn reads(&self) -> Vec<(PortId, Box<dyn Job>)> {
        let mut jobs = Vec::new();
        if !self.is_live() {
            return jobs;
        }
        for located @ (id, ..) in self.view.fabric.ports() {
            // Each port of a silent node would cost timeouts, and the node is listed as unread anyway.
            if !self.snapshot.failures.get(&id.node).is_some_and(|failure| failure.fault.is_silence()) {
                jobs.extend(program::reads(self.context(), located).into_iter().map(|job| (id, job)));
            }
        }
        // This order spreads the SMPs that are under way over many nodes.
        jobs.sort_by_key(|(id, _)| (id.port, id.node));
        jobs
    }

    /// What a takeover would start its multicast from. `saved` gives the SA's saved registry.
    pub fn multicast(&self, saved: impl FnOnce() -> Option<sm_core::sa::Saved>) -> Option<Multicast> {
        if !self.is_takeover() {
            return None;
        }
        Some(Multicast::new(&self.as_master(), saved().as_ref()))
    }

    /// What a new master would see once it has planned, and before it has written anything.
    fn as_master(&self) -> Snapshot {
        let mut after =
            Snapshot::new(self.view.fabric.clone(), self.view.directed_routes.clone(), self.whole.config.clone());
        after.plan = Some(Plan::clone(&self.whole));
        after
    }

    /// A sample of the paths whose present terms only the running master knows.
    pub fn paths_to_ask_for(&self) -> Vec<Sample> {
        if self.is_takeover() { sampled_paths::choose(&self.view.fabric, &self.whole) } else { Vec::new() }
    }

    pub fn describe(&self, readings: Readings) -> sm_api::Plan {
        let lost_settings = readings.lost_settings.clone();
        let fabric = &self.view.fabric;
        let is_live = self.is_live();
        // A fabric that nobody has set up has no routes to lose, so a loss is compared with those that it would get.
        let held =
            if is_live || self.loss.cables.is_empty() { fabric.clone() } else { routes::brought_up(self.context()) };
        let written = routes::blocks_written(Context { fabric: &held, plan: &self.outcome });
        let changes = if is_live { Some(self.changes(readings)) } else { None };
        let takeover = match &changes {
            Some(changes) if self.is_takeover() => Some(takeover::takeover(self, changes)),
            _ => None,
        };
        let has_tables = is_live || held.switches().any(|(_, switch)| !switch.lft.is_empty());
        sm_api::Plan {
            switches: fabric.switches().count(),
            hosts: fabric.host_count(),
            routers: fabric.router_count(),
            without: self.loss.cables.iter().map(|&id| cable(fabric, id)).collect(),
            drain: self.drained.as_ref().map(|drain| self.drain(drain)),
            engine: self.routing.source().into(),
            reason: self.reason(),
            cut_off: self.loss.hosts.iter().map(|&id| port(fabric, id)).collect(),
            manager_cut_off: is_live && self.loss.has_manager,
            failing_switches: written.keys().filter(|id| self.is_failing(**id)).map(|&id| port(fabric, id)).collect(),
            routes_moved: has_tables.then(|| routes::moved(&held, &self.routing)),
            routes: routes::total(self.routing.topology()),
            routes_improved_later: self.would_improve(),
            blocks_written: written.values().sum(),
            switches_written: written.len(),
            before: routes::grade_held(&held, &self.whole.lids),
            after: routes::grade(fabric, self.routing.topology(), self.routing.tables()),
            credit_loops: routes::credit_loops(fabric, &self.routing),
            changes,
            manager_settings: self.manager_settings.clone(),
            takeover,
            lost_settings,
            notes: self.notes.clone(),
        }
    }

    /// Whether the switch with this port has failed as a whole, so that the master cannot count on writing to it.
    fn is_failing(&self, id: PortId) -> bool {
        self.snapshot.failures.get(&id.node).is_some_and(|failure| failure.port.is_none())
    }

    /// Only a first plan has a reason of its own. Any other starts from routes that were made earlier.
    fn reason(&self) -> String {
        let is_first_plan = self.snapshot.plan.is_none() && self.loss.cables.is_empty();
        if is_first_plan { self.routing.reason().into() } else { self.routing.history() }
    }

    /// Whether the master would find a first step by which to improve the planned routes.
    fn would_improve(&self) -> bool {
        let config = &self.outcome.config;
        let mut routing = Routing::clone(&self.routing);
        if self.has_own_tables {
            routing = routing.with_author(Author::Rsm);
        }
        config.manager.improve_routes
            && sm_routing::improve(&routing, &config.routing, &AtomicBool::new(false)).is_some()
    }

    fn changes(&self, readings: Readings) -> Changes {
        let fabric = &self.view.fabric;
        let faults: Vec<&NodeFault> = self.snapshot.failures.values().chain(&readings.faults).collect();
        let mut changes =
            Changes { not_compared: unread::list(fabric, &faults, &self.unread_files), ..Changes::default() };
        ports::compare(self.context(), &faults, &mut changes);
        match &self.snapshot.plan {
            Some(in_force) => {
                sa::compare_configurations(&in_force.config, &self.whole.config, &mut changes);
                levels::compare(fabric, in_force, &self.whole, &mut changes);
            }
            None => sampled_paths::compare(self.as_master(), &self.whole, &readings.paths, &mut changes),
        }
        if let Some(multicast) = readings.multicast {
            multicast.compare(fabric, &mut changes);
        }
        changes
    }

    fn drain(&self, drain: &drains::Drain) -> Drain {
        let fabric = &self.view.fabric;
        let is_used = |end: PortId| self.outcome.table(end.node).is_some_and(|table| table.contains(&end.port.0));
        let shown = drain.cables.iter().filter(|it| drain.is_of_one_cable() || fabric.peer(it.near).is_some());
        // A drained switch always keeps one cable for its own LID, so there only the hosts count.
        let still_used = if drain.is_of_one_cable() {
            drain.ends().any(is_used)
        } else {
            !drain.cut_off(fabric, &self.snapshot.avoid.drained).is_empty()
        };
        Drain { name: drain.label.clone(), ports: shown.flat_map(|it| cable(fabric, it.near)).collect(), still_used }
    }
}

/// The plan's routes. A refusal shows the cycle of each engine that could deadlock.
fn routes_of(plan: &Plan) -> Result<Arc<Routing>, Refusal> {
    let Some(error) = &plan.routing_error else {
        return plan.routing.clone().ok_or_else(|| Refusal::refused("no routes were made"));
    };
    let mut message = error.reason.clone();
    for rejection in error.rejections.iter().filter(|rejection| !rejection.cycle.is_empty()) {
        message += &format!("\nthe credit loop of {}: {}", rejection.engine.name(), rejection.cycle_text);
    }
    Err(Refusal::refused(message))
}
