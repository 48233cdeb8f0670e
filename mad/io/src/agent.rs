//! Pacing the requests to one agent. Management packets have no flow control: an agent works through a short queue, and
//! drops what does not fit.

use std::collections::VecDeque;
use std::time::Duration;

use mad_wire::Method;
use tokio::time::Instant;

use crate::request::{Priority, Queued};

/// The most requests that one agent has to hold, from all batches together. It is OpenSM's default for the whole subnet
/// (`OSM_DEFAULT_SMP_MAX_ON_WIRE`). A repair may be one more.
const PER_AGENT: usize = 4;
/// How long an agent is treated with care after it has lost a request.
const STRAIN_LASTS: Duration = Duration::from_secs(5);

/// What is known of an agent that answers, and yet has lost a request.
#[derive(Clone, Copy)]
struct Strain {
    until: Instant,
    /// Its replies come at once or not at all, so there is no point in waiting long for one.
    is_quick: bool,
}

/// The requests for one agent, and how well it keeps up with them.
#[derive(Default)]
pub(crate) struct Agent {
    /// The requests that are on the wire, or may go on it as soon as the window has room.
    admitted: usize,
    /// The repairs among them.
    admitted_repairs: usize,
    /// Those among them that have needed a retry. Nothing new is sent meanwhile, or it would keep taking their place in
    /// the agent's queue.
    retried: usize,
    strain: Option<Strain>,
    /// The key of the last request that it was slow to answer, and when it did.
    slow_reply: Option<(u32, Instant)>,
    /// Most urgent first.
    pub waiting: VecDeque<Queued>,
}

impl Agent {
    fn has_room(&self, priority: Priority) -> bool {
        let limit = if self.strain.is_some() { 1 } else { PER_AGENT };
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
        // Sets that a cut has swallowed hold their room until they time out, and repairs then go one at a time. A
        // repair's write must not wait behind the reading of every port.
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
            self.strain = Some(Strain { until: now + STRAIN_LASTS, is_quick: self.slow_reply.is_none() });
        } else if let Some(strain) = &mut self.strain {
            strain.is_quick &= !is_slow;
        }
        self.relax(now);
    }

    /// Ends a strain that has run its time.
    pub fn relax(&mut self, now: Instant) {
        self.strain.take_if(|strain| strain.until <= now);
    }

    /// Whether it loses requests, but is quick to answer those that it gets.
    pub fn is_lossy(&self) -> bool {
        self.strain.is_some_and(|strain| strain.is_quick)
    }

    /// When the agent was last seen to be busy with a request from before the one with this key.
    pub fn turn_of(&self, key: u32) -> Option<Instant> {
        let (answered, at) = self.slow_reply?;
        (answered < key).then_some(at)
    }

    pub fn can_be_forgotten(&self) -> bool {
        self.admitted == 0 && self.waiting.is_empty() && self.strain.is_none()
    }
}
