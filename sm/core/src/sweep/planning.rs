//! When to plan, and what to do with a plan that arrives after the fabric has moved on.
//!
//! Two plans can be in the making. A *repair* follows the fabric under the configuration in force. An *overhaul*
//! follows a new configuration or routes from scratch, which can take seconds, so repairs go on beside it.
//!
//! A repair is put in force however late it is, since it is nearer to the fabric than the plan before it, and the next
//! one follows at once. An overhaul that a repair has overtaken would undo that, so it becomes the start of the next.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mad_wire::Guid;
use sm_config::Config;

use super::{Action, Cause, FabricEvent, PlanKind, Reconciler};
use crate::fabric::Fabric;
use crate::plan::{Avoid, LidMap, Plan, PlanInput, Scope, live_prefix};
use crate::program;
use crate::smp::Priority;

/// A plan waits for the looks that are under way until they have been without progress for this long.
const GATHER_GRACE: Duration = Duration::from_millis(5);
/// The longest that a plan waits for looks in all.
const LONGEST_GATHER: Duration = Duration::from_millis(50);

struct Overhaul {
    scope: Scope,
    /// A repair has been started since.
    is_overtaken: bool,
}

/// The plan in force, and the plans that are wanted or in the making.
///
/// [`Reconciler::want_plan`] asks for a repair, [`Reconciler::start_plans`] hands the inputs to the driver, and
/// [`Reconciler::on_plan`] takes the results.
pub(super) struct Planning {
    pub in_force: Option<Arc<Plan>>,
    pub lid_map: Arc<LidMap>,
    /// The nodes that have changed since the last repair was started.
    pub changed: BTreeSet<Guid>,
    /// Since when a repair has been wanted.
    wanted_since: Option<Instant>,
    /// While a repair is in the making, the nodes that had changed when it was started.
    repair: Option<BTreeSet<Guid>>,
    overhaul: Option<Overhaul>,
    /// An overhaul that came too late, with its scope.
    overtaken: Option<(Arc<Plan>, Scope)>,
    /// The latest repair started from such an overhaul, and so brings its configuration.
    is_switching: bool,
    /// What the next overhaul, or the first plan, may discard.
    pub next_scope: Scope,
}

impl Planning {
    pub fn new(config: &Config, cause: Cause) -> Planning {
        Planning {
            in_force: None,
            lid_map: Arc::default(),
            changed: BTreeSet::new(),
            wanted_since: None,
            repair: None,
            overhaul: None,
            overtaken: None,
            is_switching: false,
            next_scope: if cause == Cause::Start { Scope::at_start(config) } else { Scope::Keep },
        }
    }

    /// Whether no plan has been wanted yet.
    pub fn is_untouched(&self) -> bool {
        self.in_force.is_none() && self.is_current()
    }

    /// Whether the plan in force covers all that is known of the fabric.
    pub fn is_current(&self) -> bool {
        self.wanted_since.is_none() && self.repair.is_none()
    }

    /// Whether it also follows the latest configuration, and nothing else is in the making.
    pub fn is_idle(&self, config: &Arc<Config>) -> bool {
        self.is_current() && self.overhaul.is_none() && !self.needs_overhaul(config)
    }

    fn needs_overhaul(&self, config: &Arc<Config>) -> bool {
        self.next_scope != Scope::Keep || self.in_force.as_ref().is_none_or(|plan| !Arc::ptr_eq(&plan.config, config))
    }
}

impl Reconciler {
    pub(super) fn want_plan(&mut self, cause: Cause) {
        // Until the first nodes have been admitted, there is nothing to plan for.
        if !self.discovery.newcomers().contains(&self.view.fabric.local.node) {
            self.begin_sweep(cause);
            self.reporting.require_report();
            self.planning.wanted_since.get_or_insert(self.now);
        }
    }

    /// When the repair that is wanted stops waiting for further changes.
    pub(super) fn plan_due(&self) -> Option<Instant> {
        if self.planning.repair.is_some() {
            return None;
        }
        let since = self.planning.wanted_since?;
        match self.discovery.gathers_until(GATHER_GRACE) {
            Some(until) => Some(until.min(since + LONGEST_GATHER)),
            None => Some(since),
        }
    }

    pub(super) fn start_plans(&mut self) {
        if self.plan_due().is_some_and(|due| due <= self.now) {
            self.start_repair();
        }
        let planning = &self.planning;
        let is_free = planning.in_force.is_some() && planning.overhaul.is_none() && planning.overtaken.is_none();
        let is_switching = planning.repair.is_some() && planning.is_switching;
        if is_free && !is_switching && planning.needs_overhaul(&self.config) {
            let scope = std::mem::replace(&mut self.planning.next_scope, Scope::Keep);
            self.planning.overhaul = Some(Overhaul { scope, is_overtaken: !self.planning.is_current() });
            let input = self.plan_input(self.config.clone(), self.planning.in_force.clone(), scope);
            self.actions.push_back(Action::Plan(PlanKind::Overhaul, input));
        }
    }

    fn start_repair(&mut self) {
        self.discovery.drop_unreachable(&mut self.view);
        self.act_on_observations();
        self.planning.wanted_since = None;
        let changed = std::mem::take(&mut self.planning.changed);
        self.review_trunks(&changed);
        self.planning.repair = Some(changed);
        if let Some(overhaul) = &mut self.planning.overhaul {
            overhaul.is_overtaken = true;
        }
        let overtaken = self.planning.overtaken.take();
        self.planning.is_switching = overtaken.is_some();
        let input = match (self.planning.in_force.clone(), overtaken) {
            (None, _) => {
                let scope = std::mem::replace(&mut self.planning.next_scope, Scope::Keep);
                self.plan_input(self.config.clone(), None, scope)
            }
            (Some(in_force), None) => self.plan_input(in_force.config.clone(), Some(in_force), Scope::Keep),
            (Some(in_force), Some((late, scope))) => {
                let mut start = Plan::clone(&in_force);
                if scope != Scope::Keep {
                    start.routing = late.routing.clone();
                }
                self.plan_input(late.config.clone(), Some(Arc::new(start)), Scope::Keep)
            }
        };
        self.actions.push_back(Action::Plan(PlanKind::Repair, input));
    }

    fn plan_input(&self, config: Arc<Config>, previous: Option<Arc<Plan>>, scope: Scope) -> Box<PlanInput> {
        let lid_map = self.planning.lid_map.clone();
        Box::new(PlanInput { fabric: self.admitted_fabric(), config, lid_map, avoid: self.avoid(), previous, scope })
    }

    /// The fabric without its newcomers.
    pub(super) fn admitted_fabric(&self) -> Fabric {
        self.view.fabric.without(self.discovery.newcomers())
    }

    pub(super) fn avoid(&self) -> Avoid {
        Avoid {
            drained: &self.commands.drains.ends() | &self.commands.vacated,
            held: self.damper.held(),
            held_for_errors: self.damper.held_for_errors(),
            dead: self.routes.dead.clone(),
            distrusted: self.routes.distrusted.clone(),
        }
    }

    pub(super) fn on_plan(&mut self, kind: PlanKind, plan: Arc<Plan>) {
        let plan = self.recognise_own_tables(plan);
        for note in &plan.routing_notes {
            self.log(FabricEvent::Routing(note.clone()));
        }
        match kind {
            PlanKind::Repair => {
                let changed = self.planning.repair.take().unwrap_or_default();
                self.put_in_force(plan, changed);
            }
            PlanKind::Overhaul => match self.planning.overhaul.take() {
                Some(Overhaul { is_overtaken: false, .. }) => self.put_in_force(plan, BTreeSet::new()),
                Some(Overhaul { is_overtaken: true, scope }) => {
                    self.planning.overtaken = Some((plan, scope));
                    self.want_plan(Cause::Reload);
                }
                None => {}
            },
        }
    }

    /// Says so if a plan changes the subnet prefix, or keeps one that no configuration names.
    fn log_prefix(&mut self, plan: &Plan) {
        let subnet = &plan.config.subnet;
        let prefix = plan.prefix;
        match live_prefix(&self.view.fabric) {
            Some(live) if live != prefix => self.log(FabricEvent::PrefixChanges { before: live, after: prefix }),
            _ if subnet.prefix.is_none() && prefix != subnet.default_prefix => {
                self.log(FabricEvent::PrefixKept { prefix, default: subnet.default_prefix });
            }
            _ => {}
        }
    }

    /// Marks the ports on which the new plan can differ from the old: those of the `changed` nodes, and those whose
    /// LIDs or partitions have changed.
    pub(super) fn put_in_force(&mut self, plan: Arc<Plan>, mut changed: BTreeSet<Guid>) {
        if !Arc::ptr_eq(&plan.lid_map, &self.planning.lid_map) {
            self.planning.lid_map = plan.lid_map.clone();
            self.actions.push_back(Action::SaveLids(plan.lid_map.clone()));
        }
        let old = self.planning.in_force.replace(plan.clone()).unwrap_or_default();
        if old.prefix != plan.prefix {
            self.log_prefix(&plan);
        }
        let fabric = &mut self.view.fabric;
        let is_reconfigured = !Arc::ptr_eq(&old.config, &plan.config);
        if is_reconfigured {
            changed.extend(program::forget_refusals(fabric).iter().map(|id| id.node));
        }
        let is_for_all_ports = is_reconfigured && !differ_only_in_members(&old.config, &plan.config);
        let has_new_sm_lid = old.lids.of(fabric.local) != plan.lids.of(fabric.local);
        if is_for_all_ports || has_new_sm_lid || old.vl_limit != plan.vl_limit {
            changed = fabric.nodes().map(|node| node.guid()).collect();
        } else if !Arc::ptr_eq(&old.lids, &plan.lids) || !Arc::ptr_eq(&old.members, &plan.members) {
            let differs = |id| old.lids.of(id) != plan.lids.of(id) || old.members.of(id) != plan.members.of(id);
            changed.extend(fabric.end_ports().filter(|(id, ..)| differs(*id)).map(|(id, ..)| id.node));
            changed.extend(plan.lids.duplicates.iter().map(|(duplicate, _)| duplicate.node));
            if is_reconfigured {
                changed.extend(
                    fabric.ports().filter(|(_, _, port)| port.faces_unidentified_node()).map(|(id, ..)| id.node),
                );
            }
        }
        changed.retain(|guid| !self.discovery.newcomers().contains(guid));
        self.ports.mark_nodes(fabric, changed, Priority::Normal);
        self.take_up_routes(&old, &plan);
    }
}

/// Whether the partitions are all that differs, so that only the ports whose keys change need looking at.
fn differ_only_in_members(old: &Config, new: &Config) -> bool {
    // Every field is named, so that whoever adds one has to decide whether it concerns the ports.
    let Config {
        subnet,
        ports,
        policy,
        qos,
        congestion,
        keys,
        manager: _,
        routing: _,
        counters: _,
        cables: _,
        auto_drain: _,
        dumps: _,
        history: _,
        node_names: _,
        perf_hosts: _,
        qos_policy: _,
        sa: _,
        multicast: _,
        http: _,
    } = old;
    *congestion == new.congestion
        && *subnet == new.subnet
        && *ports == new.ports
        && *qos == new.qos
        && *keys == new.keys
        && policy.enforcement == new.policy.enforcement
        && policy.is_provisional == new.policy.is_provisional
}
