//! Many requests at once, with their replies in the order that they come.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use mad_wire::{Failure, Mad, Packet, Priority};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::exchange::Done;
use crate::request::{AgentKey, BatchId, Queued, Recipient, Revision, Stage};
use crate::{Client, Timing};

/// So many requests of one priority are kept at hand, so that the wire stays busy while the batch's task works.
const BACKLOG: usize = 1024;
/// With fewer than these ready to leave, more are wanted however many are stuck behind slow agents.
const FEW_READY: usize = 64;

/// Requests that one task sends and collects. It pushes them, and calls [`Batch::next`] until that gives `None`.
/// Dropping a batch abandons what is left of it.
pub struct Batch<Tag> {
    client: Client,
    id: BatchId,
    wake: Arc<Notify>,
    /// By slot, the caller's tag of each outstanding request.
    tags: Vec<Option<(Tag, Priority)>>,
    /// The slots that can be used again.
    free: Vec<u32>,
    /// The requests that were pushed since the last [`Batch::sync`].
    fresh: Vec<Queued>,
    done: VecDeque<Done>,
    /// By priority, the requests whose results have not been taken.
    outstanding: [usize; 3],
    /// By priority, those that were ready to leave at the last [`Batch::sync`], and those pushed since.
    ready: [usize; 3],
    last_round_trip: Duration,
}

impl Client {
    /// Many requests, of which at most `window` are in flight at once.
    pub fn batch<Tag>(&self, window: usize) -> Batch<Tag> {
        Batch::new(self.clone(), window, None)
    }

    /// A batch with a timing of its own.
    pub fn batch_with<Tag>(&self, window: usize, timing: Timing) -> Batch<Tag> {
        Batch::new(self.clone(), window, Some(timing))
    }

    pub async fn request(&self, packet: Packet) -> Result<Mad, Failure> {
        let mut batch = self.batch(1);
        batch.push((), 0, packet);
        batch.next().await.map_or(Err(Failure::Silent), |((), result)| result)
    }
}

impl<Tag> Batch<Tag> {
    fn new(client: Client, window: usize, timing: Option<Timing>) -> Self {
        let wake = Arc::new(Notify::new());
        let id = client.0.exchange.lock().open(window, timing, wake.clone());
        Batch {
            client,
            id,
            wake,
            tags: Vec::new(),
            free: Vec::new(),
            fresh: Vec::new(),
            done: VecDeque::new(),
            outstanding: [0; 3],
            ready: [0; 3],
            last_round_trip: Duration::ZERO,
        }
    }

    /// Applies to each try that is sent from now on.
    pub fn set_timing(&mut self, timing: Timing) {
        self.client.0.exchange.lock().set_batch_timing(self.id, timing);
    }

    /// Queues a request of normal priority for the node `agent`.
    pub fn push(&mut self, tag: Tag, agent: u64, packet: Packet) {
        self.push_at(Priority::Normal, tag, Recipient::Node(agent), packet);
    }

    /// Queues a request, to be sent by [`Batch::next`]. Only a few go to one recipient at a time, because management
    /// packets have no flow control and a switch drops what it cannot hold.
    pub fn push_at(&mut self, priority: Priority, tag: Tag, recipient: Recipient, packet: Packet) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.tags.push(None);
            self.tags.len() as u32 - 1
        });
        self.tags[slot as usize] = Some((tag, priority));
        self.outstanding[priority as usize] += 1;
        self.ready[priority as usize] += 1;
        let agent = AgentKey { recipient, is_smp: packet.mad.class().is_smp() };
        self.fresh.push(Queued { batch: self.id, slot, priority, agent, packet });
    }

    /// Whether more requests of this priority would help to keep the wire busy.
    pub fn wants_more(&mut self, priority: Priority) -> bool {
        if self.outstanding[priority as usize] < BACKLOG {
            return true;
        }
        // Those that were just pushed may all turn out to wait for one agent.
        if self.fresh.len() >= FEW_READY {
            self.sync();
        }
        self.ready[priority as usize] < FEW_READY
    }

    /// Lets `judge` change or end each request that has no result yet.
    pub fn revise(&mut self, mut judge: impl FnMut(&mut Tag, &mut Packet, Stage) -> Revision) {
        self.sync();
        let tags = &mut self.tags;
        self.client.0.exchange.lock().revise(self.id, |slot, packet, stage| match &mut tags[slot as usize] {
            Some((tag, _)) => judge(tag, packet, stage),
            None => Revision::Keep,
        });
    }

    /// The requests whose results have not been taken yet.
    pub fn outstanding(&self) -> usize {
        self.outstanding.iter().sum()
    }

    /// Sends what has been pushed, and collects results. It gives the time by which it has to be called again.
    fn sync(&mut self) -> Instant {
        let progress = self.client.0.exchange.lock().sync(self.id, &mut self.fresh, &mut self.done);
        self.ready = progress.ready;
        progress.check_at
    }

    /// A result that has been collected already.
    pub fn try_next(&mut self) -> Option<(Tag, Result<Mad, Failure>)> {
        let Done { slot, result, took } = self.done.pop_front()?;
        self.last_round_trip = took;
        let (tag, priority) = self.tags[slot as usize].take()?;
        self.free.push(slot);
        self.outstanding[priority as usize] -= 1;
        Some((tag, result))
    }

    /// How long the request whose result was taken last was on the wire, with all its tries.
    pub fn last_round_trip(&self) -> Duration {
        self.last_round_trip
    }

    /// The next result, or `None` when nothing is outstanding. It is safe to cancel.
    pub async fn next(&mut self) -> Option<(Tag, Result<Mad, Failure>)> {
        loop {
            if let Some(result) = self.try_next() {
                return Some(result);
            }
            if self.outstanding() == 0 {
                return None;
            }
            let check_at = self.sync();
            if self.done.is_empty() {
                let _ = tokio::time::timeout_at(check_at, self.wake.notified()).await;
            } else {
                tokio::task::coop::consume_budget().await;
            }
        }
    }

    /// Like [`Batch::next`], but first tops the batch up from `requests`, so that a long run of them is never in memory
    /// all at once.
    pub async fn next_from(
        &mut self,
        requests: &mut impl Iterator<Item = (Tag, u64, Packet)>,
    ) -> Option<(Tag, Result<Mad, Failure>)> {
        for (tag, agent, packet) in requests.take(BACKLOG.saturating_sub(self.outstanding())) {
            self.push(tag, agent, packet);
        }
        self.next().await
    }
}

impl<Tag> Drop for Batch<Tag> {
    fn drop(&mut self) {
        self.client.0.exchange.lock().close(self.id, self.outstanding() > 0);
    }
}
