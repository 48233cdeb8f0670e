//! Many requests at once, with their replies in the order that they come.

use std::collections::VecDeque;
use std::sync::Arc;

use mad_wire::{Mad, Packet};
use tokio::sync::Notify;

use crate::exchange::{Done, LaneId, Queued};
use crate::{Client, Failure, Timing};

/// Dropping a batch abandons what is left of it.
pub struct Batch<Tag> {
    client: Client,
    lane: LaneId,
    wake: Arc<Notify>,
    tags: Vec<Option<Tag>>,
    free: Vec<u32>,
    /// Pushed since the lock was last taken.
    fresh: Vec<Queued>,
    done: VecDeque<Done>,
}

impl<Tag> Batch<Tag> {
    pub(crate) fn new(client: Client, window: usize, timing: Option<Timing>) -> Self {
        let wake = Arc::new(Notify::new());
        let lane = client.0.exchange.lock().open(window, timing, wake.clone());
        Batch { client, lane, wake, tags: Vec::new(), free: Vec::new(), fresh: Vec::new(), done: VecDeque::new() }
    }

    /// Queues a request, to be sent by [`Batch::next`]. Those with one `agent` go in order and only a few at a time,
    /// because management packets have no flow control and a switch drops what it cannot hold.
    pub fn push(&mut self, tag: Tag, agent: u64, packet: Packet) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.tags.push(None);
            self.tags.len() as u32 - 1
        });
        self.tags[slot as usize] = Some(tag);
        self.fresh.push(Queued { slot, agent, packet });
    }

    /// Takes back the requests for `agent` that are still waiting their turn.
    pub fn recall(&mut self, agent: u64) -> Vec<Tag> {
        let mut recalled = self.client.0.exchange.lock().recall(self.lane, agent);
        recalled.extend(self.fresh.extract_if(.., |request| request.agent == agent));
        self.free.extend(recalled.iter().map(|request| request.slot));
        recalled.iter().filter_map(|request| self.tags[request.slot as usize].take()).collect()
    }

    /// The requests whose results have not been taken yet.
    pub fn outstanding(&self) -> usize {
        self.tags.len() - self.free.len()
    }

    /// The next result, or `None` when nothing is outstanding. It is safe to cancel.
    pub async fn next(&mut self) -> Option<(Tag, Result<Mad, Failure>)> {
        loop {
            if let Some(Done { slot, result }) = self.done.pop_front() {
                self.free.push(slot);
                return self.tags[slot as usize].take().map(|tag| (tag, result));
            }
            if self.outstanding() == 0 {
                return None;
            }
            let deadline = self.client.0.exchange.lock().turn(self.lane, &mut self.fresh, &mut self.done);
            if self.done.is_empty() {
                let _ = tokio::time::timeout_at(deadline, self.wake.notified()).await;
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
        const BACKLOG: usize = 1024;
        for (tag, agent, packet) in requests.take(BACKLOG.saturating_sub(self.outstanding())) {
            self.push(tag, agent, packet);
        }
        self.next().await
    }
}

impl<Tag> Drop for Batch<Tag> {
    fn drop(&mut self) {
        self.client.0.exchange.lock().close(self.lane);
    }
}
