//! The timed loops. They allocate nothing, and read only the monotonic clock, which a CPU's speed does not affect.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::protocol::{Message, Peer};
use super::spec::{Layout, Length, Side, Spec};
use crate::error::Result;
use crate::verbs::{BATCH, Queues, Verb, Work};

/// A request's id holds this mark, its queue pair, and for a send how many have been posted there.
const RECEIVE: u64 = 1 << 63;
const QUEUE_SHIFT: u32 = 48;
/// The idle turns of a loop between looks at the peer. A completion counts for many, so that slow runs look too.
const TURNS: usize = 4096;
const TURNS_PER_COMPLETION: usize = 64;

/// What one end sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    pub messages: u64,
    /// Messages a second, over the whole run and over its best stretch.
    pub average: f64,
    pub peak: f64,
}

/// The work requests of one queue pair: how many were posted, have completed, and are to be posted in all.
#[derive(Clone, Copy, Default)]
struct QueueProgress {
    posted: u64,
    completed: u64,
    limit: u64,
}

/// One end's part in the run of one message size. The caller runs [`Run::stream`] for bandwidth, or [`Run::time_trips`]
/// against [`Run::answer`] for latency, and then [`Run::finish`].
pub struct Run<'a, 'p, Q> {
    queues: &'a mut Q,
    peer: &'a mut Peer<'p>,
    spec: &'a Spec,
    side: Side,
    size: u32,
    layout: Layout,
    progress: Vec<QueueProgress>,
    completed: u64,
    received: u64,
    /// Receives that were used up and not yet replaced, by queue pair.
    receives_to_post: Vec<usize>,
    turns: usize,
    peer_sent: Option<u64>,
}

/// Posts a receive that takes a message of any of the run's sizes.
pub fn post_receive(queues: &mut impl Queues, layout: Layout, queue: usize) -> Result<()> {
    let id = RECEIVE | (queue as u64) << QUEUE_SHIFT;
    let local = layout.sink(queue);
    queues.post_receive(Work { id, queue, local, remote: 0, length: layout.slot as u32, signaled: true })
}

impl<'a, 'p, Q: Queues> Run<'a, 'p, Q> {
    pub fn new(queues: &'a mut Q, peer: &'a mut Peer<'p>, spec: &'a Spec, side: Side, size: u32) -> Self {
        let limit = match spec.length {
            _ if !spec.is_initiator(side) => 0,
            Length::Iterations(count) => count.into(),
            Length::Seconds(_) => u64::MAX,
        };
        let progress = vec![QueueProgress { limit, ..QueueProgress::default() }; spec.queues as usize];
        let layout = spec.layout();
        let receives_to_post = Vec::with_capacity(BATCH);
        Run {
            queues,
            peer,
            spec,
            side,
            size,
            layout,
            progress,
            completed: 0,
            received: 0,
            receives_to_post,
            turns: 0,
            peer_sent: None,
        }
    }

    fn duration(&self) -> Duration {
        match self.spec.length {
            Length::Iterations(_) => Duration::MAX,
            Length::Seconds(seconds) => Duration::from_secs(seconds.into()),
        }
    }

    #[inline]
    fn post(&mut self, queue: usize, offset: usize, signaled: bool) -> Result<()> {
        let pair = &mut self.progress[queue];
        pair.posted += 1;
        let source = self.layout.source(queue) + offset;
        let sink = self.layout.sink(queue) + offset;
        let (local, remote) = match self.spec.test.verb() {
            Verb::Write | Verb::Send => (source, sink),
            Verb::Read | Verb::Atomic => (sink, source),
        };
        let id = (queue as u64) << QUEUE_SHIFT | pair.posted;
        self.queues.post(Work { id, queue, local, remote, length: self.size, signaled })
    }

    #[inline]
    fn replace_receives(&mut self) -> Result<()> {
        while let Some(queue) = self.receives_to_post.pop() {
            post_receive(self.queues, self.layout, queue)?;
        }
        Ok(())
    }

    /// Counts the turns of a loop, and now and then checks that the peer is alive.
    #[inline]
    fn turn(&mut self, weight: usize) -> Result<()> {
        self.turns += weight;
        if self.turns >= TURNS {
            self.turns = 0;
            self.peer_sent = self.peer.check_alive(self.completed + self.received)?;
        }
        Ok(())
    }

    /// Polls once, and says whether anything finished.
    #[inline]
    fn poll_completions(&mut self) -> Result<bool> {
        self.replace_receives()?;
        let mut ids = [0; BATCH];
        let count = self.queues.poll(&mut ids)?;
        for id in &ids[..count] {
            let queue = ((id & !RECEIVE) >> QUEUE_SHIFT) as usize;
            if id & RECEIVE != 0 {
                self.received += 1;
                self.receives_to_post.push(queue);
            } else {
                // A queue pair finishes its requests in order, so this one speaks for the unsignaled before it.
                let upto = id & ((1 << QUEUE_SHIFT) - 1);
                self.completed += upto - std::mem::replace(&mut self.progress[queue].completed, upto);
            }
        }
        self.turn(1 + count * TURNS_PER_COMPLETION)?;
        Ok(count > 0)
    }

    /// Keeps every queue pair full until the run's length is reached.
    pub fn stream(&mut self) -> Result<Flow> {
        let depth = u64::from(self.spec.depth);
        let mut duration = self.duration();
        // Small messages come so fast that a completion for each would be the bottleneck.
        let unsignaled = if self.size > 8192 { 0 } else { (1 << (depth / 4).clamp(1, 64).ilog2()) - 1 };
        // Every send lands at the start of its slot, so all must come from one place for the data to be checked.
        let (step, wrap) = if self.spec.test.verb() == Verb::Send { (0, 0) } else { Layout::stride(self.size) };
        let stretch = 8 * depth * self.progress.len() as u64;
        let start = Instant::now();
        let mut posted = 0;
        let mut elapsed = Duration::ZERO;
        let mut peak = 0f64;
        let mut posted_before_stretch = 0;
        let mut stretch_start = Duration::ZERO;
        while self.progress.iter().any(|pair| pair.completed < pair.limit) {
            for queue in 0..self.progress.len() {
                let pair = self.progress[queue];
                for number in pair.posted..pair.limit.min(pair.completed + depth) {
                    let signaled = number & unsignaled == unsignaled || number + 1 == pair.limit;
                    self.post(queue, (number as usize).wrapping_mul(step) & wrap, signaled)?;
                    posted += 1;
                }
            }
            while !self.poll_completions()? {}
            elapsed = start.elapsed();
            // Only messages both posted and finished within a stretch count, so a burst of completions is no peak.
            if self.completed >= posted_before_stretch + stretch {
                peak = peak.max(rate(self.completed - posted_before_stretch, elapsed - stretch_start));
                posted_before_stretch = posted;
                stretch_start = elapsed;
            }
            if elapsed >= duration {
                // One more on each, signaled, tells when the rest have arrived.
                for pair in &mut self.progress {
                    pair.limit = pair.posted + 1;
                }
                duration = Duration::MAX;
            }
        }
        let average = rate(self.completed, elapsed);
        Ok(Flow { messages: self.completed, average, peak: peak.max(average) })
    }

    /// Swaps results with the peer, and takes its sends until all of them have arrived.
    pub fn finish(&mut self, ours: Flow) -> Result<Flow> {
        self.peer.send(Message::Done(ours));
        if self.spec.test.verb() == Verb::Send && self.spec.is_target(self.side) {
            while self.peer_sent.is_none_or(|sent| self.received < sent) {
                self.poll_completions()?;
            }
        }
        self.replace_receives()?;
        self.peer.result()
    }

    /// A write raises no completion where it lands, so its last byte carries its number. Gives the byte's place.
    fn last_byte(&self, slot: usize) -> (usize, usize) {
        let offset = slot + self.size as usize - 1;
        (offset / 8, offset % 8)
    }

    #[inline]
    fn send_numbered(&mut self, number: u64) -> Result<()> {
        if self.spec.test.verb() == Verb::Write {
            let (word, byte) = self.last_byte(self.layout.source(0));
            let word = &self.queues.memory()[word];
            let mut bytes = word.load(Relaxed).to_ne_bytes();
            bytes[byte] = number as u8;
            word.store(u64::from_ne_bytes(bytes), Release);
        }
        while self.progress[0].posted - self.completed >= self.spec.depth.into() {
            self.poll_completions()?;
        }
        self.post(0, 0, true)
    }

    /// Waits for message `number`, or for the answer to it. False if the client has finished instead.
    #[inline]
    fn await_numbered(&mut self, number: u64) -> Result<bool> {
        let verb = self.spec.test.verb();
        let (word, byte) = self.last_byte(self.layout.sink(0));
        loop {
            let arrived = match verb {
                Verb::Write => self.queues.memory()[word].load(Acquire).to_ne_bytes()[byte] == number as u8,
                Verb::Send => self.received >= number,
                Verb::Read | Verb::Atomic => self.completed >= number,
            };
            if arrived || (self.side == Side::Server && self.peer_sent.is_some()) {
                return Ok(arrived);
            }
            if verb == Verb::Write && self.completed == self.progress[0].posted {
                self.turn(1)?;
            } else {
                self.poll_completions()?;
            }
        }
    }

    /// The client of a latency test: one message at a time, with each round trip's nanoseconds put in `trips`.
    pub fn time_trips(&mut self, trips: &mut Histogram<u64>) -> Result<Flow> {
        let start = Instant::now();
        let duration = self.duration();
        let mut before = Duration::ZERO;
        let mut unrecorded = None;
        for number in 1..=self.progress[0].limit {
            self.send_numbered(number)?;
            // The bookkeeping is done while the message is under way.
            if let Some(trip) = unrecorded.take() {
                trips.saturating_record(trip);
            }
            self.await_numbered(number)?;
            let now = start.elapsed();
            unrecorded = Some((now - before).as_nanos() as u64);
            before = now;
            if now >= duration {
                break;
            }
        }
        if let Some(trip) = unrecorded {
            trips.saturating_record(trip);
        }
        self.await_own_sends()
    }

    /// The server of a ping-pong.
    pub fn answer(&mut self) -> Result<Flow> {
        let mut number = 1;
        while self.await_numbered(number)? {
            self.send_numbered(number)?;
            number += 1;
        }
        self.await_own_sends()
    }

    fn await_own_sends(&mut self) -> Result<Flow> {
        while self.completed < self.progress[0].posted {
            self.poll_completions()?;
        }
        Ok(Flow { messages: self.completed, ..Flow::default() })
    }
}

fn rate(messages: u64, time: Duration) -> f64 {
    if time.is_zero() { 0.0 } else { messages as f64 / time.as_secs_f64() }
}
