//! What goes into the reconciler, and what comes out.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use mad_wire::Guid;
use sm_config::Config;
use sm_routing::Routing;

use super::fabric_event::FabricEvent;
use super::improvement::ImprovementJob;
use super::light::Check;
use super::traps::Trap;
use crate::Snapshot;
use crate::discovery::Query;
use crate::drains::{Drain, Drains, Release};
use crate::election::Peer;
use crate::fabric::PortId;
use crate::plan::{LidMap, Plan, PlanInput};
use crate::program::{BlockTag, JobTag};
use crate::smp::Outcome;

/// Goes out with an SMP, and comes back with its outcome.
#[derive(Clone, Copy, Debug)]
pub struct Tag(pub(super) Owner);

/// The part of the reconciler that sent an SMP, with what it needs to make sense of the reply.
#[derive(Clone, Copy, Debug)]
pub(super) enum Owner {
    Discovery(Query),
    Port(JobTag),
    Lft(BlockTag),
    LightSweep(Check),
    /// The Get that finds out whether a node that has failed answers.
    Retry(Guid),
}

/// Something that has happened, which the driver passes to [`super::Reconciler::handle`].
#[derive(Debug)]
pub enum Event {
    Outcome(Tag, Outcome),
    /// The time of [`super::Reconciler::next_timeout`] has come.
    Timeout,
    Trap(Trap),
    /// What the other managers have said. Unless the election has been lost, their nodes may be programmed from now on.
    Managers(Vec<Peer>),
    /// This manager is the master, and this is what it or its predecessor has saved.
    Elected(Saved),
    /// The result of an [`Action::Plan`].
    Planned(PlanKind, Arc<Plan>),
    /// The result of an [`Action::Improve`].
    Improved(Option<Arc<Routing>>),
    /// It is answered with [`Action::Done`].
    Command(Ticket, Command),
}

/// The state that outlasts a term.
#[derive(Clone, Debug, Default)]
pub struct Saved {
    pub lid_map: Arc<LidMap>,
    pub drains: Drains,
    /// See [`super::Reconciler::own_tables`].
    pub own_tables: BTreeSet<u64>,
}

/// Chosen by the driver, to match a command with its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// The two kinds of plan. One of each can be in the making at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanKind {
    /// It follows the fabric, and has to be quick.
    Repair,
    /// It follows a new configuration or routes from scratch, and may take long. No repair waits for it.
    Overhaul,
}

/// Something that the rest of the master asks of the reconciler.
#[derive(Debug)]
pub enum Command {
    /// Read every node, cable and table again. It is done when the outcome has been reported.
    HeavySweep { reroute: bool },
    /// Bring the fabric in line with a configuration. It is done when the outcome has been reported.
    Configure(Arc<Config>),
    /// Read a node again. It is done when the outcome has been reported.
    Look(Guid),
    /// Change nothing. It is done when the outcome of all that went before has been reported.
    Settle,
    /// Take routes off these cables until they are released. It is done when the routes have been written.
    Drain(Drain),
    /// End the drains and holds of these cables. It is done when the routes have been written.
    Release(Release),
    /// Take routes off the cable in this port until [`Command::EndVacate`], as before it is disabled or reset. Unlike a
    /// drain, this is not saved. It is done when the routes have been written.
    Vacate(PortId),
    /// Let routes use a vacated cable again, and forget that these ends have gone down. It is done at once.
    EndVacate(Vec<PortId>),
    /// Have these ports register with the SA again. It is done at once.
    Reregister(Vec<PortId>),
}

/// Something that the reconciler needs done and cannot do itself, since it does no I/O.
#[derive(Debug)]
pub enum Action {
    /// Ask the managers that have been found for their SMInfo, hold the election, and answer with [`Event::Managers`].
    AskManagers,
    /// Call [`crate::plan::plan`] off the runtime, and answer with [`Event::Planned`].
    Plan(PlanKind, Box<PlanInput>),
    /// Run the job off the runtime, and answer with [`Event::Improved`].
    Improve(ImprovementJob),
    /// Let the SA and all other readers have this snapshot.
    Publish(Arc<Snapshot>),
    /// Work has begun. [`Action::Report`] ends it, or [`Action::EndSweep`] if nothing turns out to have changed.
    BeginSweep,
    EndSweep,
    /// Every Get of a light sweep has had its outcome. Whatever it has found is a sweep of its own.
    EndLightSweep,
    /// The fabric is as near to the plan as it will come for now. Judge the snapshot that was last published.
    Report(Cause),
    SaveLids(Arc<LidMap>),
    SaveDrains(Drains),
    /// [`super::Reconciler::own_tables`] has changed.
    SaveOwnTables,
    Log(FabricEvent),
    Done(Ticket),
    /// What is known of the fabric can no longer be relied on. Nothing is asked of this reconciler after that.
    EndTerm(TermEnd),
}

/// Why the reconciler gives up, so that the manager has to discover the subnet and hold an election again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TermEnd {
    OwnLinkDown,
    /// A port has another manager's LID for its master. That manager may have changed anything.
    Overruled {
        port: PortId,
        name: String,
    },
    /// The devices have an M_Key that this manager lacks.
    LockedOut,
}

/// Why a sweep began. Its text is the released `cause` of `rsmctl status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Start,
    Takeover,
    Trap,
    /// A light sweep found something.
    Periodic,
    Command,
    Reload,
    Retry,
    Election,
    Timer,
    /// A manager that is not the master has read the fabric.
    Read,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Cause::Start => "start",
            Cause::Takeover => "takeover",
            Cause::Trap => "trap",
            Cause::Periodic => "periodic",
            Cause::Command => "command",
            Cause::Reload => "reload",
            Cause::Retry => "retry",
            Cause::Election => "election",
            Cause::Timer => "timer",
            Cause::Read => "read",
        })
    }
}

/// What the manager is busy with. Its text is shown by `rsmctl status`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Step {
    #[default]
    Idle,
    WaitingForLink,
    WaitingForHandover,
    Discovering,
    ReadingTables,
    Routing,
    ProgrammingPorts,
    WritingTables,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Step::Idle => "",
            Step::WaitingForLink => "waiting for the link",
            Step::WaitingForHandover => "waiting for another master to hand over",
            Step::Discovering => "discovering",
            Step::ReadingTables => "reading tables",
            Step::Routing => "routing",
            Step::ProgrammingPorts => "programming ports",
            Step::WritingTables => "writing tables",
        })
    }
}

/// How far the work in hand has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub step: Step,
    pub done: usize,
    /// 0 where it is not known.
    pub total: usize,
}

impl Progress {
    pub fn at(step: Step) -> Progress {
        Progress { step, done: 0, total: 0 }
    }
}
