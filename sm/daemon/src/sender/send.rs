//! Getting SMPs to their nodes. Silence is never taken at its word: the sender tries another route, and any other
//! M_Key that the port may hold, before it gives up on a node. A MAD of another class has one way only, by its LID.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::pin::Pin;

use mad_io::{Batch, Recipient, Revision, Stage};
use mad_wire::{Address, DirectedPath, Key, Mad, Method, Packet, PortNum};
use rustc_hash::FxHashMap;
use sm_core::fabric::{Fabric, FabricView, PortId};
use sm_core::smp::{Effort, Failure, Outcome, Priority, Request, Target};
use tokio::time::Instant;

use super::Smps;
use crate::settings::timing;

/// The routes to try before a node counts as silent.
const ROUTES: usize = 3;

/// All ports of a switch share the agent and the M_Key of port 0.
fn agent_of(fabric: &Fabric, id: PortId) -> Target {
    let is_external = id.port != PortNum::MANAGEMENT && fabric.switch(id.node).is_some();
    if is_external { Target::switch(id.node) } else { Target::Port(id) }
}

/// The agent that will answer for a target: for a cable that is known, the one at its far end.
fn answerer(fabric: &Fabric, target: Target) -> Target {
    match target {
        Target::Port(_) => target,
        Target::Beyond(id) => fabric.peer(id).map_or(target, |peer| agent_of(fabric, peer)),
    }
}

fn route_to(view: &FabricView, target: Target) -> Option<DirectedPath> {
    match target {
        Target::Port(id) => view.paths.to(&view.fabric, id),
        Target::Beyond(id) => view.paths.beyond(&view.fabric, id),
    }
}

fn wire_priority(priority: Priority) -> mad_io::Priority {
    match priority {
        Priority::Repair => mad_io::Priority::Repair,
        Priority::Normal => mad_io::Priority::Normal,
        Priority::Background => mad_io::Priority::Background,
    }
}

struct PendingSmp<Tag> {
    request: Request<Tag>,
    /// The target's [`Silence::attempt`] when this was sent.
    attempt: usize,
    /// The ways that this SMP has gone in vain.
    silences: usize,
    is_given_up: bool,
}

/// Kept only for targets that have been silent.
#[derive(Clone, Copy, Default)]
struct Silence {
    /// Counts the changes of route and key.
    attempt: usize,
    /// The attempts since the last reply.
    in_vain: usize,
    /// Every way has been tried. Until this time, what else was meant for the target fails at once.
    dead_until: Option<Instant>,
}

/// Sends one task's SMPs by directed route, and gives their outcomes as they come.
///
/// The task calls [`Sender::send`] while the sender [has room](Sender::has_room), and [`Sender::next`] for each outcome.
/// It passes its view of the fabric to both, and the sender changes the directed routes in it when SMPs are lost.
pub(crate) struct Sender<'a, Tag> {
    smps: &'a Smps,
    batch: Batch<PendingSmp<Tag>>,
    /// For the SMPs of [`Sender::send`] and [`Sender::run`].
    effort: Effort,
    silences: FxHashMap<Target, Silence>,
    /// Those that are to go another way, and the ports to find another route to.
    unanswered: Vec<PendingSmp<Tag>>,
    detours: Vec<PortId>,
    /// What is queued may have the wrong route or key.
    needs_revision: bool,
    /// [`Fabric::cuts`] when that was last checked.
    cuts: u64,
    failed: VecDeque<Tag>,
}

impl<'a, Tag> Sender<'a, Tag> {
    pub(super) fn new(smps: &'a Smps, window: usize) -> Self {
        Sender {
            smps,
            batch: smps.client.batch(window),
            effort: Effort::EveryWay,
            silences: FxHashMap::default(),
            unanswered: Vec::new(),
            detours: Vec::new(),
            needs_revision: false,
            cuts: 0,
            failed: VecDeque::new(),
        }
    }

    /// Gives up after one route.
    pub fn impatient(self) -> Self {
        Sender { effort: Effort::OneWay, ..self }
    }

    /// Takes up the timeout, the retries and the window of a new configuration.
    pub fn reconfigure(&mut self, config: &sm_config::Config) {
        self.smps.client.set_timing(timing(config));
        self.smps.client.set_smp_window(config.manager.smps_in_flight);
        self.batch.set_timing(timing(config));
    }

    pub fn has_room(&mut self, priority: Priority) -> bool {
        self.batch.wants_more(wire_priority(priority))
    }

    pub fn send(&mut self, view: &FabricView, tag: Tag, target: Target, mad: Mad) {
        self.submit(view, Request::new(tag, target, mad, Priority::Normal).with_effort(self.effort));
    }

    pub fn submit(&mut self, view: &FabricView, mut request: Request<Tag>) {
        if let Target::Port(id) = request.target {
            request.target = agent_of(&view.fabric, id);
        }
        let pending = PendingSmp { request, attempt: 0, silences: 0, is_given_up: false };
        if pending.request.mad.class().is_smp() {
            self.dispatch(view, pending)
        } else {
            self.dispatch_by_lid(view, pending)
        }
    }

    fn dispatch_by_lid(&mut self, view: &FabricView, pending: PendingSmp<Tag>) {
        let id = pending.request.target.port();
        let Some(lid) = view.fabric.port(id).map(|port| port.info.lid).filter(|lid| lid.is_unicast()) else {
            return self.failed.push_back(pending.request.tag);
        };
        let packet = Packet { address: view.fabric.gsi_address(lid), mad: pending.request.mad.clone() };
        self.batch.push_at(wire_priority(pending.request.priority), pending, Recipient::Node(id.node.0), packet);
    }

    fn dispatch(&mut self, view: &FabricView, mut pending: PendingSmp<Tag>) {
        let target = pending.request.target;
        let silence = self.silences.get(&target).copied().unwrap_or_default();
        let is_dead = silence.dead_until.is_some_and(|until| Instant::now() < until);
        let Some(path) = route_to(view, target).filter(|_| !is_dead) else {
            return self.failed.push_back(pending.request.tag);
        };
        let answerer = answerer(&view.fabric, target);
        let recipient = match answerer {
            Target::Port(id) => Recipient::Node(id.node.0),
            Target::Beyond(id) => Recipient::NeighbourOf(id.node.0),
        };
        pending.attempt = silence.attempt;
        pending.request.mad = pending.request.mad.along(&path).with_m_key(self.smps.keyring().read().key(answerer));
        let packet = Packet { address: Address::DIRECTED, mad: pending.request.mad.clone() };
        self.batch.push_at(wire_priority(pending.request.priority), pending, recipient, packet);
    }

    pub fn outstanding(&self) -> usize {
        self.batch.outstanding() + self.unanswered.len() + self.failed.len()
    }

    /// How long the reply that was given last took by the route that brought it.
    pub fn last_round_trip(&self) -> std::time::Duration {
        self.batch.last_round_trip()
    }

    /// An outcome that has come already.
    pub fn try_next(&mut self, view: &mut FabricView) -> Option<(Tag, Outcome)> {
        loop {
            if let Some(tag) = self.failed.pop_front() {
                return Some((tag, Err(Failure::Silent)));
            }
            match self.batch.try_next() {
                Some((pending, result)) => {
                    if let Some(outcome) = self.judge(view, pending, result) {
                        return Some(outcome);
                    }
                }
                None if self.find_other_ways(view) => {}
                None => return None,
            }
        }
    }

    /// The next outcome, or `None` when nothing is outstanding. It is safe to cancel.
    pub async fn next(&mut self, view: &mut FabricView) -> Option<(Tag, Outcome)> {
        loop {
            if let Some(outcome) = self.try_next(view) {
                return Some(outcome);
            }
            let Some((pending, result)) = self.batch.next().await else {
                self.silences.clear();
                return None;
            };
            if let Some(outcome) = self.judge(view, pending, result) {
                return Some(outcome);
            }
        }
    }

    /// `None` if the SMP is to go another way.
    fn judge(
        &mut self,
        view: &FabricView,
        pending: PendingSmp<Tag>,
        result: Result<Mad, mad_io::Failure>,
    ) -> Option<(Tag, Outcome)> {
        let is_smp = pending.request.mad.class().is_smp();
        let outcome = match result {
            Ok(reply) => Ok(reply),
            Err(mad_io::Failure::Refused(reply)) => Err(Failure::Refused(reply)),
            Err(mad_io::Failure::Forbidden) => return Some((pending.request.tag, Err(Failure::Forbidden))),
            Err(mad_io::Failure::Silent | mad_io::Failure::NotSent(ErrorKind::InvalidInput)) if !is_smp => {
                Err(Failure::Silent)
            }
            // The local port is asked inside `write`, so a wrong M_Key comes back from there as an error.
            Err(mad_io::Failure::Silent | mad_io::Failure::NotSent(ErrorKind::InvalidInput)) => {
                return self.on_silence(view, pending).map(|tag| (tag, Err(Failure::Silent)));
            }
            Err(mad_io::Failure::NotSent(kind)) => return Some((pending.request.tag, Err(Failure::NotSent(kind)))),
        };
        let Request { tag, target, mad, .. } = pending.request;
        if !is_smp {
            return Some((tag, outcome));
        }
        if let Some(silence) = self.silences.get_mut(&target) {
            *silence = Silence { attempt: silence.attempt, ..Silence::default() };
        }
        if let Ok(reply) = &outcome {
            self.needs_revision |= self.smps.keyring().write().learn(answerer(&view.fabric, target), &mad, reply);
        }
        Some((tag, outcome))
    }

    /// Gives the tag back if there is no other way to try.
    fn on_silence(&mut self, view: &FabricView, mut pending: PendingSmp<Tag>) -> Option<Tag> {
        let Request { target, effort, .. } = pending.request;
        let mut keyring = self.smps.keyring().write();
        let keys = keyring.keys.len();
        let ways = match effort {
            Effort::EveryWay => ROUTES.max(keys + 2),
            Effort::EveryKey if keys > 1 => keys + 1,
            Effort::EveryKey | Effort::OneWay => 1,
        };
        pending.silences += 1;
        let failed_key: Key = pending.request.mad.m_key();
        if pending.is_given_up {
            return Some(pending.request.tag);
        }
        if effort == Effort::EveryWay {
            let silence = self.silences.entry(target).or_default();
            // Several SMPs that went the same way count as one attempt.
            if pending.attempt == silence.attempt {
                silence.attempt += 1;
                silence.in_vain += 1;
                self.needs_revision = true;
                if silence.in_vain < ways {
                    keyring.try_after(answerer(&view.fabric, target), failed_key);
                    self.detours.push(target.port());
                } else {
                    silence.in_vain = 0;
                    silence.dead_until = Some(Instant::now() + self.smps.timeout());
                }
            }
        } else if pending.silences < ways {
            keyring.try_after(answerer(&view.fabric, target), failed_key);
        }
        if pending.silences >= ways {
            return Some(pending.request.tag);
        }
        self.unanswered.push(pending);
        None
    }

    /// Sends on what has gone unanswered, and what was on its way across a cable that has since been lost. It runs once
    /// for a whole run of outcomes, because finding routes takes a pass over the fabric. False if there was nothing.
    fn find_other_ways(&mut self, view: &mut FabricView) -> bool {
        let has_new_cut = std::mem::replace(&mut self.cuts, view.fabric.cuts()) != view.fabric.cuts();
        if !has_new_cut && !self.needs_revision && self.unanswered.is_empty() {
            return false;
        }
        if !self.detours.is_empty() {
            view.detour(self.detours.drain(..));
        }
        if (std::mem::take(&mut self.needs_revision) || has_new_cut) && self.batch.outstanding() > 0 {
            self.revise(view);
        }
        for pending in std::mem::take(&mut self.unanswered) {
            self.dispatch(view, pending);
        }
        true
    }

    fn revise(&mut self, view: &FabricView) {
        let keyring = self.smps.keyring().read().clone();
        let now = Instant::now();
        self.batch.revise(|pending, packet, stage| {
            if !packet.mad.class().is_smp() {
                return Revision::Keep;
            }
            let target = pending.request.target;
            let silence = self.silences.get(&target).copied().unwrap_or_default();
            let is_dead = silence.dead_until.is_some_and(|until| now < until);
            let Some(path) = route_to(view, target).filter(|path| !is_dead && !view.is_broken(path)) else {
                pending.is_given_up = true;
                return Revision::GiveUp;
            };
            let key = match stage {
                Stage::Waiting => keyring.key(answerer(&view.fabric, target)),
                Stage::Sent if view.is_broken(&packet.mad.initial_path()) => packet.mad.m_key(),
                Stage::Sent => return Revision::Keep,
            };
            packet.mad = pending.request.mad.clone().along(&path).with_m_key(key);
            pending.request.mad = packet.mad.clone();
            pending.attempt = silence.attempt;
            // A Set may have got through before the cut. Its copy waits for the timeout, so as not to undo a later one.
            if packet.mad.method() == Method::Get { Revision::Resend } else { Revision::Keep }
        });
    }

    /// Sends what `build` makes of each job, and hands each outcome to `done`. The jobs are taken only as they are needed.
    // Boxed, because the compiler cannot show that a future is Send when it holds an iterator with closures.
    pub fn run<'b>(
        mut self,
        view: &'b mut FabricView,
        jobs: impl IntoIterator<Item = Tag, IntoIter: Send + 'b>,
        build: impl Fn(&Fabric, &Tag) -> Option<(Target, Mad)> + Send + 'b,
        mut done: impl FnMut(&mut Fabric, Tag, Outcome) + Send + 'b,
    ) -> Pin<Box<dyn Future<Output = ()> + Send + 'b>>
    where
        'a: 'b,
        Tag: Send + 'b,
    {
        let mut jobs = jobs.into_iter().fuse();
        Box::pin(async move {
            loop {
                while self.has_room(Priority::Normal)
                    && let Some(job) = jobs.next()
                {
                    if let Some((target, mad)) = build(&view.fabric, &job) {
                        self.send(view, job, target, mad);
                    }
                }
                let Some((job, outcome)) = self.next(view).await else { return };
                done(&mut view.fabric, job, outcome);
            }
        })
    }
}
