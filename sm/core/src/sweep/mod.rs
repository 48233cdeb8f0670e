//! The reconciler, which does the work of OpenSM's sweeps: events go in, and SMPs and actions come out.
//!
//! Each file here adds the methods and the state for one concern to [`Reconciler`]. These words recur:
//!
//! - A *look* reads one node again, as after its trap. A *probe* asks whatever is behind a port for its NodeInfo.
//! - A *newcomer* is a node that has been found, and that no plan covers yet.
//! - A *trunk* is a cable between two switches.
//! - A *term* is the time from winning an election to giving up the role of master.

mod admission;
mod authorship;
mod commands;
mod damping;
mod fabric_event;
mod faults;
mod improvement;
mod interface;
mod light;
mod observations;
mod planning;
mod reporting;
mod retry_timer;
mod routes;
mod traps;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use mad_wire::smp::NodeInfo;
use sm_config::Config;

pub use self::authorship::are_own_tables;
pub use self::damping::Reason;
pub use self::fabric_event::{BulkEvents, BulkKind, FabricEvent};
pub use self::improvement::ImprovementJob;
use self::interface::Owner;
pub use self::interface::{Action, Cause, Command, Event, PlanKind, Progress, Saved, Step, Tag, TermEnd, Ticket};
pub use self::traps::{Alarm, Trap};
use crate::discovery::Discovery;
use crate::drains::Drains;
use crate::fabric::FabricView;
use crate::program::{LftWriter, PortProgrammer};
use crate::smp::{Outcome, Priority, Request};

/// Keeps a subnet as it should be, for one term as master.
///
/// It does no I/O, never waits and reads no clock. Its driver repeats four calls:
///
/// 1. [`Reconciler::handle`] for each reply, trap, command or finished plan, and when the time of
///    [`Reconciler::next_timeout`] has come.
/// 2. [`Reconciler::poll_action`] until it gives nothing, carrying out each action in turn.
/// 3. [`Reconciler::poll_mad`] until it gives nothing, sending each SMP. This comes after the actions, because a host
///    is made Active only once the snapshot that the SA needs has been published.
/// 4. [`Reconciler::next_timeout`], and then it sleeps until that time or the next event.
///
/// It begins by discovering the fabric with Gets alone, and then asks for the other managers. Only after
/// [`Event::Elected`] does it plan and program. From then on nothing waits for a round to end: each reply is entered as
/// it comes, a change starts a new plan at once, and a new plan is compared with what the devices have acknowledged.
pub struct Reconciler {
    /// The latest configuration. The devices follow the one in the plan.
    config: Arc<Config>,
    now: Instant,
    /// What is known of the subnet, and the directed routes into it.
    view: FabricView,
    is_elected: bool,
    discovery: Discovery,
    ports: PortProgrammer,
    lfts: LftWriter,
    managers: admission::Managers,
    planning: planning::Planning,
    routes: routes::RouteState,
    improvement: improvement::Improvement,
    authorship: authorship::Authorship,
    faults: faults::Faults,
    traps: traps::TrapLimits,
    damper: damping::Damper,
    light_sweep: light::LightSweep,
    reporting: reporting::Reporting,
    commands: commands::Commands,
    /// What [`Reconciler::poll_action`] has not handed out yet.
    actions: VecDeque<Action>,
    /// Something has happened since [`Reconciler::advance`] last ran.
    needs_advance: bool,
}

impl Reconciler {
    /// `own` is the NodeInfo of the manager's own port.
    pub fn new(config: Arc<Config>, own: NodeInfo, cause: Cause, now: Instant) -> Reconciler {
        let (discovery, view) = Discovery::start(config.clone(), own, now);
        Reconciler {
            planning: planning::Planning::new(&config, cause),
            config,
            now,
            view,
            is_elected: false,
            discovery,
            ports: PortProgrammer::default(),
            lfts: LftWriter::default(),
            managers: Default::default(),
            routes: Default::default(),
            improvement: Default::default(),
            authorship: Default::default(),
            faults: Default::default(),
            traps: Default::default(),
            damper: Default::default(),
            light_sweep: Default::default(),
            reporting: reporting::Reporting::new(cause, now),
            commands: Default::default(),
            actions: VecDeque::new(),
            needs_advance: true,
        }
    }

    /// All that has been found, newcomers included.
    pub fn view(&self) -> &FabricView {
        &self.view
    }

    /// For the sender, which finds other directed routes when SMPs are lost.
    pub fn view_mut(&mut self) -> &mut FabricView {
        &mut self.view
    }

    /// Whether every port that has been found has answered or has been given up on.
    pub fn has_discovered_all(&self) -> bool {
        self.discovery.is_idle()
    }

    /// The drains in force, for the driver to save.
    pub fn drains(&self) -> &Drains {
        &self.commands.drains
    }

    /// Enters one event. What follows from it comes out of [`Reconciler::poll_action`] and [`Reconciler::poll_mad`].
    pub fn handle(&mut self, event: Event, now: Instant) {
        self.now = now;
        self.discovery.set_time(now);
        self.needs_advance = true;
        match event {
            Event::Outcome(tag, outcome) => self.on_outcome(tag, outcome),
            Event::Timeout => {}
            Event::Trap(trap) => self.on_trap(trap),
            Event::Managers(peers) => self.on_managers(peers),
            Event::Elected(saved) => self.on_elected(saved),
            Event::Planned(kind, plan) => self.on_plan(kind, plan),
            Event::Improved(step) => self.improvement.on_step(step),
            Event::Command(ticket, command) => self.on_command(ticket, command),
        }
        self.act_on_observations();
    }

    fn on_outcome(&mut self, Tag(owner): Tag, outcome: Outcome) {
        match owner {
            Owner::Discovery(query) => self.discovery.on_outcome(&mut self.view, query, outcome),
            Owner::Port(tag) => {
                let end = self.ports.on_outcome(&mut self.view, tag, outcome);
                self.on_job_end(end);
            }
            Owner::Lft(tag) => self.on_block_outcome(tag, outcome),
            Owner::LightSweep(check) => self.on_check(check, outcome),
            Owner::Retry(guid) => self.on_retry_outcome(guid, &outcome),
        }
    }

    /// The next thing for the driver to do.
    pub fn poll_action(&mut self) -> Option<Action> {
        if self.actions.is_empty() && std::mem::take(&mut self.needs_advance) {
            self.advance();
        }
        self.actions.pop_front()
    }

    /// The most urgent SMP among the priorities that the sender has room for.
    pub fn poll_mad(&mut self, mut has_room: impl FnMut(Priority) -> bool) -> Option<Request<Tag>> {
        let queued_before = self.queued();
        let mut request = None;
        for priority in Priority::ALL {
            if has_room(priority) {
                request = self.poll_mad_of(priority);
                if request.is_some() {
                    break;
                }
            }
        }
        // Work that turns out to need no SMP leaves its queue too, and may have been all that a sweep waited for.
        if request.is_some() || self.queued() != queued_before {
            self.needs_advance = true;
        }
        request
    }

    /// How many queries, ports and LFT blocks wait for their turn.
    fn queued(&self) -> usize {
        self.discovery.queued() + self.ports.queued() + self.lfts.queued()
    }

    fn poll_mad_of(&mut self, priority: Priority) -> Option<Request<Tag>> {
        if let Some(request) = self.discovery.poll(&mut self.view, priority) {
            return Some(request.map_tag(|query| Tag(Owner::Discovery(query))));
        }
        let of_lft = |request: Request<_>| request.map_tag(|tag| Tag(Owner::Lft(tag)));
        match priority {
            Priority::Repair => self.lfts.poll_change(&self.view.fabric).map(of_lft),
            Priority::Normal => self.poll_ports(priority).or_else(|| self.lfts.poll_gap(&self.view.fabric).map(of_lft)),
            Priority::Background => {
                self.poll_retry().or_else(|| self.poll_check()).or_else(|| self.poll_ports(priority))
            }
        }
    }

    fn poll_ports(&mut self, priority: Priority) -> Option<Request<Tag>> {
        let plan = self.planning.in_force.as_ref()?;
        let is_quarantined = |guid| self.faults.is_quarantined(guid);
        let mut request = self.ports.poll(&mut self.view, plan, priority, is_quarantined);
        if request.is_none()
            && priority == Priority::Background
            && self.ports.has_routed_work()
            && self.carries_traffic()
        {
            request = self.ports.poll_routed(&mut self.view, plan, is_quarantined);
        }
        request.map(|request| request.map_tag(|tag| Tag(Owner::Port(tag))))
    }

    /// When to call [`Reconciler::handle`] with [`Event::Timeout`]. It is in the past if there is more to do at once.
    pub fn next_timeout(&self) -> Option<Instant> {
        if self.needs_advance {
            return Some(self.now);
        }
        let timers = [
            self.discovery.next_timeout(&self.view),
            self.plan_due(),
            self.routes.next_timeout(),
            self.improvement.next_timeout(),
            self.faults.next_timeout(),
            self.traps.next_timeout(),
            self.damper.next_expiry(),
            self.light_sweep.next_timeout(),
            self.report_due(),
        ];
        timers.into_iter().flatten().filter(|&at| at > self.now).min()
    }

    /// Takes the steps that do not follow from one event, each of which may clear the way for those after it.
    fn advance(&mut self) {
        if self.is_elected {
            self.release_postponed_traps();
            self.release_steady_cables();
            self.retry_what_is_due();
            self.end_light_sweep_if_done();
            self.start_light_sweep_if_due();
        }
        self.discovery.advance(&mut self.view);
        self.act_on_observations();
        self.admit_newcomers();
        if self.is_elected {
            self.ports.resume(&self.view.fabric, |guid| !self.discovery.is_reading(guid));
            self.advance_routes();
            self.end_trials();
            self.start_plans();
            self.report_if_due();
            self.answer_commands();
            self.advance_improvement();
        }
    }
}
