//! Pacing the requests to one agent. Management packets have no flow control: an agent works through a short queue, and
//! drops what does not fit.

use std::collections::VecDeque;
use std::time::Duration;

use mad_wire::{Method, Priority};
use tokio::time::Instant;

use crate::request::Queued;

/// The most requests that one agent has to hold, from all batches together. It is OpenSM's default for the whole subnet
/// (`OSM_DEFAULT_SMP_MAX_ON_WIRE`). A repair may be one more.
const PER_AGENT: usize = 4;
/// How long an agent is sent one request at a time after it has lost one.
const LOSS_REMEMBERED_FOR: Duration = Duration::from_secs(5);

/// What is known of an agent that answers, and yet has lost a request.
#[derive(Clone, Copy)]
struct RecentLoss {
    until: Instant,
    /// Its replies come at once or not at all, so there is no point in waiting long for one.
    is_quick: bool,
}

/// The requests for one device's agent, and how well it keeps up with them.
///
/// Each new request goes to [`Agent::offer`], which admits it or keeps it waiting. When an admitted one ends, the
/// exchange calls [`Agent::release`], and then [`Agent::admit_next`] for those that wait.
#[derive(Default)]
pub(crate) struct Agent {
    /// The requests that are on the wire, or may go on it as soon as the window has room.
    admitted: usize,
    /// The repairs among them.
    admitted_repairs: usize,
    /// Those among them that have needed a retry. Nothing new is sent meanwhile, or it would keep taking their place in
    /// the agent's queue.
    retried: usize,
    recent_loss: Option<RecentLoss>,
    /// The key of the last request that it was slow to answer, and when it did.
    slow_reply: Option<(u32, Instant)>,
    /// Most urgent first.
    pub waiting: VecDeque<Queued>,
}

impl Agent {
    fn has_room(&self, priority: Priority) -> bool {
        let limit = if self.recent_loss.is_some() { 1 } else { PER_AGENT };
        let is_first_repair = priority == Priority::Repair && self.admitted_repairs == 0;
        is_first_repair || self.retried == 0 && self.admitted < limit
    }

    fn admit(&mut self, request: Queued) -> Queued {
        self.admitted += 1;
        self.admitted_repairs += usize::from(request.priority == Priority::Repair);
        request
    }

    /// Gives the request back if it may be sent now, and else keeps it waiting.
    pub fn offer(&mut self, request: Queued) -> Option<Queued> {
        if self.has_room(request.priority) {
            return Some(self.admit(request));
        }
        // Sets that were sent into a cut cable hold their room until they time out, and repairs then go one at a time.
        // So a repair's Sets go ahead of its Gets, or they would wait for the reading of every port.
        let rank =
            |it: &Queued| (it.priority, it.priority != Priority::Repair || it.packet.mad.method() != Method::Set);
        let place = self.waiting.partition_point(|other| rank(other) <= rank(&request));
        self.waiting.insert(place, request);
        None
    }

    /// Has a request that was admitted, and never sent, wait again as the first of its priority.
    pub fn put_back(&mut self, request: Queued) {
        let place = self.waiting.partition_point(|other| other.priority < request.priority);
        self.waiting.insert(place, request);
    }

    pub fn admit_next(&mut self) -> Option<Queued> {
        if !self.has_room(self.waiting.front()?.priority) {
            return None;
        }
        let request = self.waiting.pop_front()?;
        Some(self.admit(request))
    }

    /// An admitted request is being sent for the second time.
    pub fn note_retry(&mut self) {
        self.retried += 1;
    }

    /// An admitted request no longer takes up room.
    pub fn release(&mut self, priority: Priority, was_retried: bool) {
        self.admitted -= 1;
        self.admitted_repairs -= usize::from(priority == Priority::Repair);
        self.retried -= usize::from(was_retried);
    }

    /// Takes note of a reply that came `took` after the last try of the request with this key.
    pub fn note_reply(&mut self, key: u32, took: Duration, was_retried: bool, timeout: Duration, now: Instant) {
        let is_slow = took * 2 * PER_AGENT as u32 > timeout;
        if is_slow {
            self.slow_reply = Some((key, now));
        }
        if was_retried {
            self.recent_loss =
                Some(RecentLoss { until: now + LOSS_REMEMBERED_FOR, is_quick: self.slow_reply.is_none() });
        } else if let Some(recent_loss) = &mut self.recent_loss {
            recent_loss.is_quick &= !is_slow;
        }
        self.forget_old_loss(now);
    }

    /// Forgets a lost request once [`LOSS_REMEMBERED_FOR`] has passed.
    pub fn forget_old_loss(&mut self, now: Instant) {
        self.recent_loss.take_if(|recent_loss| recent_loss.until <= now);
    }

    /// Whether it loses requests, but is quick to answer those that it gets.
    pub fn is_lossy(&self) -> bool {
        self.recent_loss.is_some_and(|recent_loss| recent_loss.is_quick)
    }

    /// When the agent was last seen to be busy with a request from before the one with this key.
    pub fn busy_until(&self, key: u32) -> Option<Instant> {
        let (answered, at) = self.slow_reply?;
        (answered < key).then_some(at)
    }

    pub fn can_be_forgotten(&self) -> bool {
        self.admitted == 0 && self.waiting.is_empty() && self.recent_loss.is_none()
    }
}
