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

#[derive(Clone, Copy, Default)]
struct Lane {
    posted: u64,
    completed: u64,
    limit: u64,
}

/// One end's part in the run of one size.
pub struct Run<'a, 'p, Q> {
    queues: &'a mut Q,
    peer: &'a mut Peer<'p>,
    spec: &'a Spec,
    side: Side,
    size: u32,
    layout: Layout,
    lanes: Vec<Lane>,
    completed: u64,
    received: u64,
    /// Receives that were used up and not yet replaced, by queue pair.
    owed: Vec<usize>,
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
            _ if !spec.roles(side).0 => 0,
            Length::Iterations(count) => count.into(),
            Length::Seconds(_) => u64::MAX,
        };
        let lanes = vec![Lane { limit, ..Lane::default() }; spec.queues as usize];
        let layout = spec.layout();
        let owed = Vec::with_capacity(BATCH);
        Run {
            queues,
            peer,
            spec,
            side,
            size,
            layout,
            lanes,
            completed: 0,
            received: 0,
            owed,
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
        let lane = &mut self.lanes[queue];
        lane.posted += 1;
        let source = self.layout.source(queue) + offset;
        let sink = self.layout.sink(queue) + offset;
        let (local, remote) = match self.spec.test.verb() {
            Verb::Write | Verb::Send => (source, sink),
            Verb::Read | Verb::Atomic => (sink, source),
        };
        let id = (queue as u64) << QUEUE_SHIFT | lane.posted;
        self.queues.post(Work { id, queue, local, remote, length: self.size, signaled })
    }

    #[inline]
    fn replace_receives(&mut self) -> Result<()> {
        while let Some(queue) = self.owed.pop() {
            post_receive(self.queues, self.layout, queue)?;
        }
        Ok(())
    }

    #[inline]
    fn turn(&mut self, weight: usize) -> Result<()> {
        self.turns += weight;
        if self.turns >= TURNS {
            self.turns = 0;
            self.peer_sent = self.peer.look(self.completed + self.received)?;
        }
        Ok(())
    }

    /// Polls once, and says whether anything finished.
    #[inline]
    fn reap(&mut self) -> Result<bool> {
        self.replace_receives()?;
        let mut ids = [0; BATCH];
        let count = self.queues.poll(&mut ids)?;
        for id in &ids[..count] {
            let queue = ((id & !RECEIVE) >> QUEUE_SHIFT) as usize;
            if id & RECEIVE != 0 {
                self.received += 1;
                self.owed.push(queue);
            } else {
                // A queue pair finishes its requests in order, so this one speaks for the unsignaled before it.
                let upto = id & ((1 << QUEUE_SHIFT) - 1);
                self.completed += upto - std::mem::replace(&mut self.lanes[queue].completed, upto);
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
        let stretch = 8 * depth * self.lanes.len() as u64;
        let start = Instant::now();
        let mut posted = 0;
        let mut elapsed = Duration::ZERO;
        let mut peak = 0f64;
        let mut mark = (0, Duration::ZERO);
        while self.lanes.iter().any(|lane| lane.completed < lane.limit) {
            for queue in 0..self.lanes.len() {
                let lane = self.lanes[queue];
                for number in lane.posted..lane.limit.min(lane.completed + depth) {
                    let signaled = number & unsignaled == unsignaled || number + 1 == lane.limit;
                    self.post(queue, (number as usize).wrapping_mul(step) & wrap, signaled)?;
                    posted += 1;
                }
            }
            while !self.reap()? {}
            elapsed = start.elapsed();
            // Only messages both posted and finished within a stretch count, so a burst of completions is no peak.
            if self.completed >= mark.0 + stretch {
                peak = peak.max(rate(self.completed - mark.0, elapsed - mark.1));
                mark = (posted, elapsed);
            }
            if elapsed >= duration {
                // One more on each, signaled, tells when the rest have arrived.
                self.lanes.iter_mut().for_each(|lane| lane.limit = lane.posted + 1);
                duration = Duration::MAX;
            }
        }
        let average = rate(self.completed, elapsed);
        Ok(Flow { messages: self.completed, average, peak: peak.max(average) })
    }

    /// Swaps results with the peer, and takes its sends until all of them have arrived.
    pub fn finish(&mut self, ours: Flow) -> Result<Flow> {
        self.peer.send(Message::Done(ours));
        if self.spec.test.verb() == Verb::Send && self.spec.roles(self.side).1 {
            while self.peer_sent.is_none_or(|sent| self.received < sent) {
                self.reap()?;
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
    fn serve_ball(&mut self, number: u64) -> Result<()> {
        if self.spec.test.verb() == Verb::Write {
            let (word, byte) = self.last_byte(self.layout.source(0));
            let word = &self.queues.memory()[word];
            let mut bytes = word.load(Relaxed).to_ne_bytes();
            bytes[byte] = number as u8;
            word.store(u64::from_ne_bytes(bytes), Release);
        }
        while self.lanes[0].posted - self.completed >= self.spec.depth.into() {
            self.reap()?;
        }
        self.post(0, 0, true)
    }

    /// Waits for message `number`, or for the answer to it. False if the client has finished instead.
    #[inline]
    fn await_ball(&mut self, number: u64) -> Result<bool> {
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
            if verb == Verb::Write && self.completed == self.lanes[0].posted {
                self.turn(1)?;
            } else {
                self.reap()?;
            }
        }
    }

    /// The client of a latency test: one message at a time, with each round trip's nanoseconds put in `trips`.
    pub fn time_trips(&mut self, trips: &mut Histogram<u64>) -> Result<Flow> {
        let start = Instant::now();
        let duration = self.duration();
        let mut before = Duration::ZERO;
        let mut unrecorded = None;
        for number in 1..=self.lanes[0].limit {
            self.serve_ball(number)?;
            // The bookkeeping is done while the message is under way.
            unrecorded.take().into_iter().for_each(|trip| trips.saturating_record(trip));
            self.await_ball(number)?;
            let now = start.elapsed();
            unrecorded = Some((now - before).as_nanos() as u64);
            before = now;
            if now >= duration {
                break;
            }
        }
        unrecorded.into_iter().for_each(|trip| trips.saturating_record(trip));
        self.settle()
    }

    /// The server of a ping-pong.
    pub fn answer(&mut self) -> Result<Flow> {
        let mut number = 1;
        while self.await_ball(number)? {
            self.serve_ball(number)?;
            number += 1;
        }
        self.settle()
    }

    fn settle(&mut self) -> Result<Flow> {
        while self.completed < self.lanes[0].posted {
            self.reap()?;
        }
        Ok(Flow { messages: self.completed, ..Flow::default() })
    }
}

fn rate(messages: u64, time: Duration) -> f64 {
    if time.is_zero() { 0.0 } else { messages as f64 / time.as_secs_f64() }
}
