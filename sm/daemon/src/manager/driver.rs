//! The one loop that drives the reconciler: it sends its SMPs, feeds it replies, traps and commands, and runs its plans
//! off the runtime. It waits for nothing else, so nothing else can hold up a repair.

use std::collections::BTreeMap;
use std::sync::Arc;

use mad_wire::smp::NodeInfo;
use sm_config::Config;
use sm_core::drains::Drains;
use sm_core::election::Peer;
use sm_core::fabric::FabricView;
use sm_core::plan::plan;
use sm_core::smp::{Failure, Outcome};
use sm_core::sweep::{self, Action, Cause, Reconciler, Saved, Tag, TermEnd, Ticket};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::report::{self, Report, Start};
use super::{Handles, observe};
use crate::blocking::blocking;
use crate::command::CommandError;
use crate::events::Event;
use crate::published::{Blindness, Mode};
use crate::sender::SmpSender;
use crate::state::{SavedLids, SavedRouting};

/// After so many outcomes in a row the driver looks for traps again.
const OUTCOMES_AT_ONCE: usize = 512;

/// When [`Driver::discover`] returns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pause {
    /// When nothing more is being found, although some hosts may not have answered yet.
    WhenSettled,
    /// When every port has answered or has been given up on.
    WhenIdle,
}

/// What a [`ReconcilerHandle`] sends to the driver.
pub(super) enum Message {
    Command(sweep::Command, oneshot::Sender<()>),
    Managers(Vec<Peer>),
    View(oneshot::Sender<FabricView>),
}

/// How the rest of the master reaches the reconciler. Clones share it.
#[derive(Clone)]
pub(super) struct ReconcilerHandle {
    messages: mpsc::UnboundedSender<Message>,
    /// The reconciler wants the other managers asked.
    pub poll_wanted: Arc<Notify>,
}

impl ReconcilerHandle {
    pub fn new() -> (ReconcilerHandle, mpsc::UnboundedReceiver<Message>) {
        let (messages, receiver) = mpsc::unbounded_channel();
        (ReconcilerHandle { messages, poll_wanted: Arc::default() }, receiver)
    }

    /// Passes a command on at once. The future ends when it is done.
    pub fn command(&self, command: sweep::Command) -> impl Future<Output = Result<(), CommandError>> + use<> {
        let (done, is_done) = oneshot::channel();
        let _ = self.messages.send(Message::Command(command, done));
        async { is_done.await.map_err(|_| CommandError::Interrupted) }
    }

    pub fn tell_of_managers(&self, peers: Vec<Peer>) {
        let _ = self.messages.send(Message::Managers(peers));
    }

    /// All that has been found so far.
    pub async fn view(&self) -> FabricView {
        let (reply, view) = oneshot::channel();
        let _ = self.messages.send(Message::View(reply));
        view.await.unwrap_or_default()
    }
}

/// The channels of a driver whose manager has been elected.
pub(super) struct Term {
    pub messages: mpsc::UnboundedReceiver<Message>,
    pub poll_wanted: Arc<Notify>,
    pub reports: mpsc::UnboundedSender<Report>,
}

/// Owns the reconciler and its sender, from the first SMP of a discovery to the end of the term that may follow.
///
/// The manager calls [`Driver::start`] and [`Driver::discover`], and holds the election. If it wins it calls
/// [`Driver::elect`] and [`Driver::run`], and otherwise [`Driver::publish_as_standby`].
pub(super) struct Driver<'a> {
    handles: &'a Handles,
    reconciler: Reconciler,
    sender: SmpSender<'a, Tag>,
    /// The plans and the step of improvement that are in the making, each of which ends in an event.
    plans: JoinSet<sweep::Event>,
    /// The commands that are not done yet.
    waiting: BTreeMap<Ticket, oneshot::Sender<()>>,
    next_ticket: u64,
    sweep_start: Start,
    /// What the saved routing state names as the engines in use.
    config: Arc<Config>,
}

fn now() -> std::time::Instant {
    Instant::now().into_std()
}

async fn until(deadline: Option<std::time::Instant>) {
    match deadline {
        Some(deadline) if deadline <= now() => tokio::task::yield_now().await,
        Some(deadline) => sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

impl<'a> Driver<'a> {
    pub async fn start(handles: &'a Handles, cause: Cause) -> Result<Driver<'a>, Blindness> {
        let sweep_start = Start::now(handles);
        let config = handles.config();
        let mut sender = handles.smps.sender();
        sender.reconfigure(&config);
        let own: NodeInfo = observe::own_node_info(handles).await?;
        let reconciler = Reconciler::new(config.clone(), own, cause, now());
        Ok(Driver {
            handles,
            reconciler,
            sender,
            plans: JoinSet::new(),
            waiting: BTreeMap::new(),
            next_ticket: 0,
            sweep_start,
            config,
        })
    }

    pub fn view(&self) -> &FabricView {
        self.reconciler.view()
    }

    pub fn has_discovered_all(&self) -> bool {
        self.reconciler.has_discovered_all()
    }

    /// Runs the reconciler before the election, when it only reads.
    pub async fn discover(&mut self, pause: Pause) {
        loop {
            while let Some(action) = self.reconciler.poll_action() {
                match action {
                    Action::AskManagers if pause == Pause::WhenSettled => return,
                    // The caller finds that the link is down.
                    Action::EndTerm(_) => return,
                    _ => {}
                }
            }
            if pause == Pause::WhenIdle && self.has_discovered_all() {
                return;
            }
            self.send_smps();
            self.handles.publisher.set_progress(self.reconciler.progress());
            let deadline = self.reconciler.next_timeout();
            tokio::select! {
                biased;
                Some((tag, outcome)) = self.sender.next(self.reconciler.view_mut()) => self.take_outcomes(tag, outcome),
                () = until(deadline) => self.reconciler.handle(sweep::Event::Timeout, now()),
            }
        }
    }

    /// Shows what was read, for a manager that has lost the election.
    pub fn publish_as_standby(self, peers: Vec<Peer>) {
        let mut snapshot = self.reconciler.snapshot();
        snapshot.peers = peers;
        let snapshot = Arc::new(snapshot);
        self.handles.publisher.set_snapshot(snapshot.clone());
        if self.has_discovered_all() {
            report::conclude_now(self.handles, &snapshot, self.reconciler.cause(), self.sweep_start);
        }
    }

    /// Lets the reconciler plan and program.
    pub fn elect(&mut self, config: Arc<Config>, peers: Vec<Peer>, saved: Saved) {
        self.reconciler.handle(sweep::Event::Managers(peers), now());
        self.reconciler.handle(sweep::Event::Elected(saved), now());
        self.command(sweep::Command::Configure(config), oneshot::channel().0);
    }

    /// Runs the reconciler until the term ends. `None` if [`Mode::Once`] has nothing more to do.
    pub async fn run(mut self, mut term: Term) -> Option<TermEnd> {
        let mut role = self.handles.published.watch_role();
        loop {
            tokio::task::coop::consume_budget().await;
            for trap in self.handles.traps.take() {
                self.reconciler.handle(sweep::Event::Trap(trap), now());
            }
            while let Some(action) = self.reconciler.poll_action() {
                if let Some(end) = self.carry_out(action, &term) {
                    return Some(end);
                }
            }
            if self.handles.mode == Mode::Once && self.reconciler.is_idle() {
                let (judged, is_judged) = oneshot::channel();
                let _ = term.reports.send(Report::Done(judged));
                let _ = is_judged.await;
                return None;
            }
            if role.borrow_and_update().may_set {
                self.send_smps();
                self.handles.publisher.set_progress(self.reconciler.progress());
            }
            let deadline = self.reconciler.next_timeout();
            tokio::select! {
                biased;
                () = self.handles.traps.trap_posted() => {}
                Some(joined) = self.plans.join_next() => {
                    let event = joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
                    self.reconciler.handle(event, now());
                }
                Some(message) = term.messages.recv() => self.take_message(message),
                Some((tag, outcome)) = self.sender.next(self.reconciler.view_mut()) => self.take_outcomes(tag, outcome),
                _ = role.changed() => {}
                () = until(deadline) => self.reconciler.handle(sweep::Event::Timeout, now()),
            }
        }
    }

    fn send_smps(&mut self) {
        while let Some(request) = self.reconciler.poll_mad(|priority| self.sender.has_room(priority)) {
            self.sender.submit(self.reconciler.view(), request);
        }
    }

    /// Passes on one outcome, and those that have come with it.
    fn take_outcomes(&mut self, tag: Tag, outcome: Outcome) {
        let now = now();
        let mut next = Some((tag, outcome));
        let mut taken = 0;
        while let Some((tag, outcome)) = next.take() {
            if outcome == Err(Failure::Forbidden) {
                self.handles.note_lapse();
            }
            self.reconciler.handle(sweep::Event::Outcome(tag, outcome), now);
            taken += 1;
            if taken < OUTCOMES_AT_ONCE {
                next = self.sender.try_next(self.reconciler.view_mut());
            }
        }
    }

    fn take_message(&mut self, message: Message) {
        match message {
            Message::Command(command, done) => self.command(command, done),
            Message::Managers(peers) => self.reconciler.handle(sweep::Event::Managers(peers), now()),
            Message::View(reply) => {
                let _ = reply.send(self.view().clone());
            }
        }
    }

    fn command(&mut self, command: sweep::Command, done: oneshot::Sender<()>) {
        if let sweep::Command::Configure(config) = &command {
            self.sender.reconfigure(config);
            self.config = config.clone();
            self.save_routing(self.reconciler.drains().clone());
        }
        let ticket = Ticket(self.next_ticket);
        self.next_ticket += 1;
        self.waiting.insert(ticket, done);
        self.reconciler.handle(sweep::Event::Command(ticket, command), now());
    }

    fn save_routing(&self, drains: Drains) {
        let own_tables = self.reconciler.own_tables().clone();
        self.handles.store.save(&SavedRouting::of(&self.config.routing, drains, own_tables));
    }

    /// Does what the reconciler asks, without waiting. It gives the reason if the term is to end.
    fn carry_out(&mut self, action: Action, term: &Term) -> Option<TermEnd> {
        let handles = self.handles;
        match action {
            Action::AskManagers => term.poll_wanted.notify_one(),
            Action::Plan(kind, input) => {
                self.plans.spawn(blocking(move || sweep::Event::Planned(kind, Arc::new(plan(*input)))));
            }
            Action::Improve(job) => {
                self.plans.spawn(blocking(move || sweep::Event::Improved(job.run())));
            }
            Action::Publish(snapshot) => handles.publisher.set_snapshot(snapshot),
            Action::BeginSweep => self.sweep_start = Start::now(handles),
            Action::EndSweep => {}
            Action::EndLightSweep => handles.publisher.note_light_sweep(),
            Action::Report(cause) => {
                let _ = term.reports.send(Report::Sweep(handles.snapshot(), self.sweep_start.end(handles, cause)));
            }
            Action::SaveLids(map) => handles.store.save(&SavedLids(map)),
            Action::SaveDrains(drains) => self.save_routing(drains),
            Action::SaveOwnTables => self.save_routing(self.reconciler.drains().clone()),
            Action::Log(event) => handles.events.record(Event::Fabric(event)),
            // Whoever waits for it reads the report next, so this goes the same way.
            Action::Done(ticket) => {
                if let Some(done) = self.waiting.remove(&ticket) {
                    let _ = term.reports.send(Report::Done(done));
                }
            }
            Action::EndTerm(end) => return Some(end),
        }
        None
    }
}
