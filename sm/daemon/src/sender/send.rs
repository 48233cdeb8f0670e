//! Getting SMPs to their nodes. A lost SMP may be the fault of its route or of its M_Key, so the sender tries other
//! routes and any other key that the port may hold before it gives up on a node. A MAD of another class is routed by
//! LID, and has only that way.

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
        Target::Port(id) => view.directed_routes.to(&view.fabric, id),
        Target::Beyond(id) => view.directed_routes.beyond(&view.fabric, id),
    }
}

/// A request that has no outcome yet.
struct PendingSmp<Tag> {
    request: Request<Tag>,
    /// The target's [`Silence::attempt`] when this was sent.
    attempt: usize,
    /// The ways that this SMP has gone in vain.
    silences: usize,
    is_given_up: bool,
}

/// What has been tried on a target that has been silent.
#[derive(Clone, Copy, Default)]
struct Silence {
    /// Counts the changes of route and key.
    attempt: usize,
    /// The attempts since the last reply.
    in_vain: usize,
    /// Every way has been tried. Until this time, what else was meant for the target fails at once.
    fails_until: Option<Instant>,
}

/// Sends one task's SMPs by directed route, and gives their outcomes as they come.
///
/// The task calls [`SmpSender::send`] while the sender [has room](SmpSender::has_room), and [`SmpSender::next`] for
/// each outcome. It passes its view of the fabric to both, and the sender changes the directed routes in it when SMPs
/// are lost.
pub(crate) struct SmpSender<'a, Tag> {
    smps: &'a Smps,
    batch: Batch<PendingSmp<Tag>>,
    /// For the SMPs of [`SmpSender::send`] and [`SmpSender::run`].
    effort: Effort,
    silences: FxHashMap<Target, Silence>,
    /// Those that are to go another way, and the ports to find another route to.
    unanswered: Vec<PendingSmp<Tag>>,
    detours: Vec<PortId>,
    /// What is queued may have the wrong route or key.
    needs_revision: bool,
    /// [`Fabric::cuts`] when that was last checked.
    cuts: u64,
    /// The requests that could not be sent at all. Their outcome is silence.
    failed: VecDeque<Tag>,
}

impl<'a, Tag> SmpSender<'a, Tag> {
    pub(super) fn new(smps: &'a Smps, window: usize) -> Self {
        SmpSender {
            smps,
            batch: smps.client.batch(window),
            effort: Effort::EveryRouteAndKey,
            silences: FxHashMap::default(),
            unanswered: Vec::new(),
            detours: Vec::new(),
            needs_revision: false,
            cuts: 0,
            failed: VecDeque::new(),
        }
    }

    /// Makes it give up after the usual route and M_Key.
    pub fn single_route(self) -> Self {
        SmpSender { effort: Effort::SingleRoute, ..self }
    }

    /// Takes up the timeout, the retries and the window of a new configuration.
    pub fn reconfigure(&mut self, config: &sm_config::Config) {
        self.smps.client.set_timing(timing(config));
        self.smps.client.set_smp_window(config.manager.smps_in_flight);
        self.batch.set_timing(timing(config));
    }

    pub fn has_room(&mut self, priority: Priority) -> bool {
        self.batch.wants_more(priority)
    }

    /// Queues a MAD at normal priority.
    pub fn send(&mut self, view: &FabricView, tag: Tag, target: Target, mad: Mad) {
        self.submit(view, Request::new(tag, target, mad, Priority::Normal).with_effort(self.effort));
    }

    /// Queues a request that has a priority and an effort of its own.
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
            self.failed.push_back(pending.request.tag);
            return;
        };
        let packet = Packet { address: view.fabric.gsi_address(lid), mad: pending.request.mad.clone() };
        self.batch.push_at(pending.request.priority, pending, Recipient::Node(id.node.0), packet);
    }

    fn dispatch(&mut self, view: &FabricView, mut pending: PendingSmp<Tag>) {
        let target = pending.request.target;
        let silence = self.silences.get(&target).copied().unwrap_or_default();
        let has_failed = silence.fails_until.is_some_and(|until| Instant::now() < until);
        let path = match route_to(view, target) {
            Some(path) if !has_failed => path,
            _ => {
                self.failed.push_back(pending.request.tag);
                return;
            }
        };
        let answerer = answerer(&view.fabric, target);
        let recipient = match answerer {
            Target::Port(id) => Recipient::Node(id.node.0),
            Target::Beyond(id) => Recipient::NeighbourOf(id.node.0),
        };
        pending.attempt = silence.attempt;
        pending.request.mad = pending.request.mad.along(&path).with_m_key(self.smps.keyring().read().key(answerer));
        let packet = Packet { address: Address::DIRECTED, mad: pending.request.mad.clone() };
        self.batch.push_at(pending.request.priority, pending, recipient, packet);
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

    /// Learns what it can from one try. It gives the request's outcome, or `None` if the SMP is to go another way.
    fn judge(&mut self, view: &FabricView, pending: PendingSmp<Tag>, outcome: Outcome) -> Option<(Tag, Outcome)> {
        let is_smp = pending.request.mad.class().is_smp();
        // The local port is asked inside `write`, so a wrong M_Key comes back from there as an error.
        if matches!(outcome, Err(Failure::Silent | Failure::NotSent(ErrorKind::InvalidInput))) {
            let tag = if is_smp { self.on_silence(view, pending)? } else { pending.request.tag };
            return Some((tag, Err(Failure::Silent)));
        }
        let Request { tag, target, mad, .. } = pending.request;
        let is_answered = matches!(outcome, Ok(_) | Err(Failure::Refused(_)));
        if !is_smp || !is_answered {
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
            Effort::EveryRouteAndKey => ROUTES.max(keys + 2),
            Effort::EveryKey if keys > 1 => keys + 1,
            Effort::EveryKey | Effort::SingleRoute => 1,
        };
        pending.silences += 1;
        let failed_key: Key = pending.request.mad.m_key();
        if pending.is_given_up {
            return Some(pending.request.tag);
        }
        if effort == Effort::EveryRouteAndKey {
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
                    silence.fails_until = Some(Instant::now() + self.smps.timeout());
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

    /// Gives what is queued the present route and M_Key, and gives up on what has no route left.
    fn revise(&mut self, view: &FabricView) {
        let keyring = self.smps.keyring().read().clone();
        let now = Instant::now();
        self.batch.revise(|pending, packet, stage| {
            if !packet.mad.class().is_smp() {
                return Revision::Keep;
            }
            let target = pending.request.target;
            let silence = self.silences.get(&target).copied().unwrap_or_default();
            let has_failed = silence.fails_until.is_some_and(|until| now < until);
            let Some(path) = route_to(view, target).filter(|path| !has_failed && !view.is_broken(path)) else {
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

    /// Sends what `build` makes of each job, and hands each outcome to `done`. The jobs are taken only as they are
    /// needed.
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
