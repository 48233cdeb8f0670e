//! Improving the routes while the fabric is quiet, since a repair moves as few routes as it can and may balance them
//! badly.
//!
//! [`sm_routing::improve`] gives one small step at a time. Each step becomes the plan in force and is written like any
//! other routes, so a repair can start from it at any moment. A step is no sweep, and nothing waits for one to be made.
//!
//! The fabric counts as changed when a plan brings other routes. Light sweeps, traps that turn out to be false alarms
//! and tries at silent ports bring none.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use mad_wire::Guid;
use sm_config::Config;
use sm_routing::{Endpoint, Routing, Topology};

use super::{Action, FabricEvent, Reconciler};
use crate::plan::Plan;

/// How long the routes must have stayed as they are, before they are improved.
const QUIET: Duration = Duration::from_secs(5);
/// The same, if all that has changed is that hosts have gone or come back. Routes from scratch would close the gap that
/// a host leaves in their order, so without this wait every reboot would move routes twice.
const TIME_FOR_A_REBOOT: Duration = Duration::from_secs(15 * 60);

/// The computation of one step, which the driver runs on another thread.
#[derive(Debug)]
pub struct ImprovementJob {
    routing: Arc<Routing>,
    config: Arc<Config>,
    cancel: Arc<AtomicBool>,
}

impl ImprovementJob {
    /// Gives the routes after the step, or `None` if there is no step. It can take seconds.
    pub fn run(self) -> Option<Arc<Routing>> {
        sm_routing::improve(&self.routing, &self.config.routing, &self.cancel).map(Arc::new)
    }
}

#[derive(Default)]
enum Phase {
    /// The routes have changed, and the work that goes with that is not done yet.
    #[default]
    Changed,
    /// The next step is to be made from this time on.
    Due(Instant),
    /// A step has been made, and waits for the master to be free.
    Made(Arc<Routing>),
    Writing,
    /// There is no further step from these routes.
    Finished,
}

/// Why a run of steps is over.
#[derive(PartialEq, Eq)]
enum Ending {
    Finished,
    Interrupted,
}

/// Routes that needed no improvement.
struct Settled {
    routing: Arc<Routing>,
    /// The ports that have been away since. A host that boots has its factory's name for a while.
    have_left: BTreeSet<Guid>,
}

impl Settled {
    fn new(routing: &Arc<Routing>) -> Settled {
        Settled { routing: routing.clone(), have_left: BTreeSet::new() }
    }

    /// Notes who is away. True if `topology` differs from that of the routes only in hosts that have left or returned.
    fn follow(&mut self, topology: &Topology) -> bool {
        let earlier = self.routing.topology();
        if earlier.switches != topology.switches {
            return false;
        }
        let mut unseen: BTreeMap<Guid, &Endpoint> = earlier.endpoints.iter().map(|it| (it.guid, it)).collect();
        let place = |it: &Endpoint| (it.lid, it.lmc, it.switch, it.port);
        for endpoint in topology.endpoints.iter() {
            let Some(known) = unseen.remove(&endpoint.guid) else { return false };
            let is_renamed = known.name != endpoint.name && !self.have_left.contains(&endpoint.guid);
            if is_renamed || place(known) != place(endpoint) {
                return false;
            }
        }
        self.have_left.extend(unseen.into_keys());
        true
    }
}

/// How far the improvement of the routes in force has come. [`Reconciler::advance_improvement`] moves it on.
#[derive(Default)]
pub(super) struct Improvement {
    /// The routes that `phase` is about.
    routing: Weak<Routing>,
    phase: Phase,
    /// It is kept for as long as hosts only leave and return.
    settled: Option<Settled>,
    /// The flag that cancels the job that is running. No second job starts beside it, since each holds a set of tables.
    job: Option<Arc<AtomicBool>>,
    /// The steps that have been put in force and not logged yet.
    steps: usize,
}

impl Improvement {
    pub fn next_timeout(&self) -> Option<Instant> {
        match self.phase {
            Phase::Due(at) => Some(at),
            _ => None,
        }
    }

    /// A plan has brought other routes.
    fn start_over(&mut self, routing: &Arc<Routing>) {
        self.routing = Arc::downgrade(routing);
        self.phase = Phase::Changed;
        self.cancel_job();
        if routing.is_from_scratch() {
            self.settled = Some(Settled::new(routing));
        } else if let Some(settled) = &mut self.settled
            && !settled.follow(routing.topology())
        {
            self.settled = None;
        }
    }

    fn cancel_job(&self) {
        if let Some(cancel) = &self.job {
            cancel.store(true, Ordering::Relaxed);
        }
    }

    /// Takes the result of the job, unless that was cancelled.
    pub fn on_step(&mut self, step: Option<Arc<Routing>>) {
        let is_wanted = self.job.take().is_some_and(|cancel| !cancel.load(Ordering::Relaxed));
        if !is_wanted {
            return;
        }
        match step {
            Some(step) => {
                self.settled = None;
                self.phase = Phase::Made(step);
            }
            None => {
                self.settled = self.routing.upgrade().as_ref().map(Settled::new);
                self.phase = Phase::Finished;
            }
        }
    }
}

/// A job does not outlast the term.
impl Drop for Improvement {
    fn drop(&mut self) {
        self.cancel_job();
    }
}

impl Reconciler {
    pub(super) fn advance_improvement(&mut self) {
        let Some(plan) = self.planning.in_force.clone() else { return };
        let Some(routing) = &plan.routing else { return };
        if self.improvement.routing.as_ptr() != Arc::as_ptr(routing) {
            self.improvement.start_over(routing);
            self.log_improvement(Ending::Interrupted);
        }
        // A plan that is on its way gets the cores, whether or not it turns out to move a route.
        if !self.planning.is_idle(&self.config) {
            self.improvement.cancel_job();
        }
        if !self.has_applied_plan() || plan.routing_error.is_some() {
            return;
        }
        match &self.improvement.phase {
            Phase::Changed => {
                self.record_own_tables(routing);
                let wait = if self.improvement.settled.is_some() { TIME_FOR_A_REBOOT } else { QUIET };
                self.improvement.phase = Phase::Due(self.now + wait);
            }
            Phase::Writing => {
                self.record_own_tables(routing);
                self.improvement.phase = Phase::Due(self.now);
                // The SA and the multicast trees follow the published routes.
                self.publish();
                self.needs_advance = true;
            }
            Phase::Finished => self.log_improvement(Ending::Finished),
            _ if !self.may_improve() => self.log_improvement(Ending::Interrupted),
            Phase::Due(at) if *at <= self.now && self.improvement.job.is_none() => self.start_job(routing.clone()),
            Phase::Due(_) => {}
            Phase::Made(step) => self.put_step_in_force(&plan, step.clone()),
        }
    }

    /// A step is free of loops only if every switch takes its part of it.
    fn may_improve(&self) -> bool {
        let is_switch = |guid| self.view.fabric.switch(guid).is_some();
        self.config.manager.improve_routes && !self.faults.quarantined().any(is_switch)
    }

    fn start_job(&mut self, routing: Arc<Routing>) {
        let cancel = Arc::new(AtomicBool::new(false));
        self.improvement.job = Some(cancel.clone());
        self.actions.push_back(Action::Improve(ImprovementJob { routing, config: self.config.clone(), cancel }));
    }

    fn put_step_in_force(&mut self, in_force: &Plan, step: Arc<Routing>) {
        self.improvement.routing = Arc::downgrade(&step);
        self.improvement.phase = Phase::Writing;
        self.improvement.steps += 1;
        let mut plan = in_force.clone();
        plan.routing = Some(step);
        plan.routing_notes.clear();
        self.put_in_force(Arc::new(plan), BTreeSet::new());
        self.needs_advance = true;
    }

    fn log_improvement(&mut self, ending: Ending) {
        let steps = std::mem::take(&mut self.improvement.steps);
        if steps > 0 {
            self.log(FabricEvent::RoutesImproved { steps, is_finished: ending == Ending::Finished });
        }
    }
}
