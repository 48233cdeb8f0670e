//! The requests in flight. A reply sends the next request from the thread that received it, so the wire stays busy
//! while the task that owns the batch sleeps or works.
//!
//! A request first waits at its [`Agent`], then in its batch's ready queue for room in the [`Window`], and is then on
//! the wire until it is answered or has used up its tries.

mod send;
mod timers;

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use mad_wire::{Class, Failure, Mad, Method, Packet, Priority, Status};
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::agent::Agent;
use crate::request::{AgentKey, BatchId, Queued, Recipient, Revision, Stage};
use crate::window::{MAX_WINDOW, Window};
use crate::{Timing, Transport};

/// With plenty queued, the batch's task is woken only for this many results.
const WAKE_AT: usize = 256;
/// The low bits of a TID count the tries, because the kernel refuses a TID that is still outstanding.
const TRY_BITS: u32 = 4;
const MAX_TRIES: u8 = 1 << TRY_BITS;
/// A Get to a lossy agent has this many quick tries besides the usual ones.
const QUICK_TRIES: u8 = 3;
/// A quick try, and a neighbour's turn, last this fraction of the timeout.
const QUICK_DIVISOR: u32 = 8;

/// Totals since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Requests of every class, each retry included.
    pub sent: u64,
    pub retries: u64,
    /// Requests that got no reply to any try.
    pub timeouts: u64,
    pub malformed: u64,
    /// Replies that came late, twice or unasked, and requests that nothing handles.
    pub unexpected: u64,
}

/// The result of a request.
pub(crate) struct Done {
    pub slot: u32,
    pub result: Result<Mad, Failure>,
    /// Since its first try.
    pub took: Duration,
}

/// A request that has been sent at least once.
struct InFlight {
    request: Queued,
    tries: u8,
    /// The tries among those that do not count against the retries.
    extra_tries: u8,
    /// Some try has gone unanswered.
    is_retried: bool,
    /// Whether it counts against its agent's limit.
    holds_turn: bool,
    began: Instant,
    /// When its last try was sent.
    sent: Instant,
    /// `None` while its next try waits for room in the window.
    deadline: Option<Instant>,
    /// What to report if no try does better.
    failure: Failure,
}

impl InFlight {
    /// When a request for an unknown neighbour lets the next one go.
    fn turn_ends(&self, timing: Timing) -> Option<Instant> {
        let is_for_neighbour = matches!(self.request.agent.recipient, Recipient::NeighbourOf(_));
        (is_for_neighbour && self.holds_turn).then(|| self.sent + timing.timeout / QUICK_DIVISOR)
    }
}

/// The part of a batch that replies have to reach.
struct BatchState {
    id: BatchId,
    window: usize,
    timing: Timing,
    wake: Arc<Notify>,
    /// By priority.
    ready: [VecDeque<Queued>; 3],
    in_flight: usize,
    done: VecDeque<Done>,
    /// No request of this batch needs its timer looked at before this.
    check_at: Instant,
}

/// What a batch learns from [`Exchange::sync`].
pub(crate) struct Progress {
    pub check_at: Instant,
    /// By priority, the requests that wait only for room in the window.
    pub ready: [usize; 3],
}

/// All requests of one client that have no result yet. It lies behind the client's lock, and has no task of its own.
///
/// The tasks that own batches drive it through [`Exchange::sync`], which also runs the timers. The receiving thread
/// drives it through [`Exchange::reply`] and [`Exchange::lost`]. Each of these ends by sending what there is room for.
/// A request that has been sent is named by its key, which is its TID without the bits that count the tries.
pub(crate) struct Exchange {
    transport: Arc<dyn Transport>,
    pub timing: Timing,
    /// The end of the lease. No Set leaves after it, or without one.
    pub sets_until: Option<Instant>,
    pub stats: Stats,
    pub window: Window,
    batches: Vec<BatchState>,
    next_batch: BatchId,
    agents: FxHashMap<AgentKey, Agent>,
    /// By TID without its try bits.
    in_flight: FxHashMap<u32, InFlight>,
    /// The keys of the SMPs whose next try waits for room in the window.
    due_retries: VecDeque<u32>,
    next_key: u32,
}

impl Exchange {
    pub fn new(transport: Arc<dyn Transport>, timing: Timing) -> Exchange {
        Exchange {
            transport,
            timing,
            sets_until: None,
            stats: Stats::default(),
            window: Window::new(MAX_WINDOW),
            batches: Vec::new(),
            next_batch: 0,
            agents: FxHashMap::default(),
            in_flight: FxHashMap::default(),
            due_retries: VecDeque::new(),
            next_key: 1,
        }
    }

    fn batch(&mut self, id: BatchId) -> Option<&mut BatchState> {
        self.batches.iter_mut().find(|batch| batch.id == id)
    }

    pub fn open(&mut self, window: usize, timing: Option<Timing>, wake: Arc<Notify>) -> BatchId {
        self.next_batch += 1;
        self.batches.push(BatchState {
            id: self.next_batch,
            window: window.clamp(1, MAX_WINDOW),
            timing: timing.unwrap_or(self.timing),
            wake,
            ready: Default::default(),
            in_flight: 0,
            done: VecDeque::new(),
            check_at: Instant::now(),
        });
        self.next_batch
    }

    pub fn set_batch_timing(&mut self, id: BatchId, timing: Timing) {
        if let Some(batch) = self.batch(id) {
            batch.timing = timing;
        }
    }

    pub fn close(&mut self, id: BatchId, has_requests: bool) {
        if has_requests {
            self.revise(id, |_, _, _| Revision::GiveUp);
        }
        self.batches.retain(|batch| batch.id != id);
    }

    /// Takes a batch's new requests, retries all overdue ones, and adds the batch's results to `done`.
    pub fn sync(&mut self, id: BatchId, fresh: &mut Vec<Queued>, done: &mut VecDeque<Done>) -> Progress {
        let now = Instant::now();
        let mut with_waiting_repairs = FxHashSet::default();
        for request in fresh.drain(..) {
            let key = request.agent;
            let priority = request.priority;
            match self.agents.entry(key).or_default().offer(request) {
                Some(request) => self.make_ready(request),
                None if priority == Priority::Repair => {
                    with_waiting_repairs.insert(key);
                }
                None => {}
            }
        }
        if !with_waiting_repairs.is_empty() {
            self.make_way_for_repairs(&with_waiting_repairs);
        }
        // A batch that nobody is waiting on must not keep its places in the window and in the agents' queues.
        let due: Vec<BatchId> = self.batches.iter().filter(|it| it.check_at <= now).map(|it| it.id).collect();
        for batch in due {
            self.check_timers(batch, now);
        }
        self.fill(now);
        let Some(batch) = self.batch(id) else { return Progress { check_at: now, ready: [0; 3] } };
        done.append(&mut batch.done);
        Progress { check_at: batch.check_at, ready: batch.ready.each_ref().map(VecDeque::len) }
    }

    /// Lets `judge` change or end each request of a batch that has no result yet. It is given the request's slot.
    pub fn revise(&mut self, id: BatchId, mut judge: impl FnMut(u32, &mut Packet, Stage) -> Revision) {
        let now = Instant::now();
        let Some(batch) = self.batches.iter_mut().find(|batch| batch.id == id) else { return };
        let mut keeps = |request: &mut Queued| {
            let is_kept =
                request.batch != id || judge(request.slot, &mut request.packet, Stage::Waiting) != Revision::GiveUp;
            if !is_kept {
                batch.done.push_back(Done { slot: request.slot, result: Err(Failure::Silent), took: Duration::ZERO });
            }
            is_kept
        };
        for agent in self.agents.values_mut() {
            agent.waiting.retain_mut(&mut keeps);
        }
        let mut released = Vec::new();
        for queue in &mut batch.ready {
            queue.retain_mut(|request| {
                let is_kept = keeps(request);
                if !is_kept {
                    released.push((request.agent, request.priority));
                }
                is_kept
            });
        }
        let mut verdicts = Vec::new();
        for (&key, sent) in self.in_flight.iter_mut().filter(|(_, sent)| sent.request.batch == id) {
            verdicts.push((key, judge(sent.request.slot, &mut sent.request.packet, Stage::Sent)));
        }
        verdicts.sort_unstable_by_key(|&(key, _)| key);
        for (agent, priority) in released {
            self.release_turn(agent, priority, false);
        }
        for (key, verdict) in verdicts {
            match verdict {
                Revision::Keep => {}
                Revision::Resend => self.resend(key, now),
                Revision::GiveUp => self.finish(key, Err(Failure::Silent)),
            }
        }
        self.fill(now);
    }

    /// Takes a response, and ends the request that it answers.
    pub fn reply(&mut self, mad: Mad) {
        let key = mad.tid() as u32 >> TRY_BITS;
        let answers = |request: &Mad| {
            // A request for a MultiPathRecord is answered with PathRecords.
            let may_differ = mad.status() == Status::REDIRECT || request.method() == Method::GetMulti;
            request.class() == mad.class() && (request.attribute_id() == mad.attribute_id() || may_differ)
        };
        let Some(sent) = self.in_flight.get_mut(&key).filter(|sent| answers(&sent.request.packet.mad)) else {
            self.stats.unexpected += 1;
            return;
        };
        if mad.status() == Status::BUSY {
            // The timer asks again, which gives the agent time.
            sent.failure = Failure::Refused(mad);
            return;
        }
        let now = Instant::now();
        let agent = sent.request.agent;
        if agent.is_smp {
            self.window.note_reply(agent, sent.is_retried, self.timing.timeout, now);
        }
        if let (Recipient::Node(_), Some(state)) = (agent.recipient, self.agents.get_mut(&agent)) {
            let batch = self.batches.iter().find(|batch| batch.id == sent.request.batch);
            let timing = batch.map_or(self.timing, |batch| batch.timing);
            state.note_reply(key, now - sent.sent, sent.is_retried, timing.timeout, now);
        }
        let result = if mad.status() == Status::OK { Ok(mad) } else { Err(Failure::Refused(mad)) };
        self.finish(key, result);
        self.fill(now);
    }

    /// Takes the transport's word that a try has timed out. An earlier try than the latest changes nothing.
    pub fn lost(&mut self, class: Class, tid: u32) {
        let key = tid >> TRY_BITS;
        let is_latest_try = self.in_flight.get(&key).is_some_and(|sent| {
            let latest = key << TRY_BITS | u32::from(sent.tries - 1);
            sent.deadline.is_some() && sent.request.packet.mad.class() == class && tid == latest
        });
        if is_latest_try {
            let now = Instant::now();
            self.time_out(key, now);
            self.fill(now);
        }
    }

    fn make_ready(&mut self, request: Queued) {
        if let Some(batch) = self.batch(request.batch) {
            batch.ready[request.priority as usize].push_back(request);
        }
    }

    /// Takes back the room that these agents have given to requests which still wait for the window. Repairs leave
    /// before those anyway, and without their room could only go one at a time.
    fn make_way_for_repairs(&mut self, agents: &FxHashSet<AgentKey>) {
        let mut recalled = Vec::new();
        for queue in self.batches.iter_mut().flat_map(|batch| &mut batch.ready[Priority::Normal as usize..]) {
            for request in std::mem::take(queue) {
                if agents.contains(&request.agent) { recalled.push(request) } else { queue.push_back(request) }
            }
        }
        let mut turns = Vec::new();
        for request in recalled.into_iter().rev() {
            turns.push((request.agent, request.priority));
            self.agents.entry(request.agent).or_default().put_back(request);
        }
        for (agent, priority) in turns {
            self.release_turn(agent, priority, false);
        }
    }

    /// Gives an agent's room to the requests that wait for it.
    fn release_turn(&mut self, key: AgentKey, priority: Priority, was_retried: bool) {
        let Entry::Occupied(mut entry) = self.agents.entry(key) else { return };
        let agent = entry.get_mut();
        agent.release(priority, was_retried);
        while let Some(request) = agent.admit_next() {
            if let Some(batch) = self.batches.iter_mut().find(|batch| batch.id == request.batch) {
                batch.ready[request.priority as usize].push_back(request);
            }
        }
        if agent.can_be_forgotten() {
            entry.remove();
        }
    }

    /// Gives a request its result, and frees its places in the window and at its agent.
    fn finish(&mut self, key: u32, result: Result<Mad, Failure>) {
        let Some(sent) = self.in_flight.remove(&key) else { return };
        let Queued { batch, slot, priority, agent, .. } = sent.request;
        if agent.is_smp && sent.deadline.is_some() {
            self.window.leave(priority, sent.is_retried);
        }
        if sent.holds_turn {
            self.release_turn(agent, priority, sent.is_retried);
        }
        let Some(batch) = self.batch(batch) else { return };
        batch.in_flight -= 1;
        batch.done.push_back(Done { slot, result, took: sent.began.elapsed() });
        // The request that this result has made room for is about to leave the ready queue.
        if batch.ready[priority as usize].len() <= 1 || batch.done.len() == WAKE_AT || sent.is_retried {
            batch.wake.notify_one();
        }
    }
}
