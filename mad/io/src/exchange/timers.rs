//! What happens when a try goes unanswered.

use mad_wire::{Failure, Priority};
use tokio::time::Instant;

use super::{Exchange, MAX_TRIES};
use crate::request::{BatchId, Queued, Recipient, timeout};

impl Exchange {
    /// Times out the batch's overdue tries, ends the turns that are over, and works out when to look again.
    pub(super) fn check_timers(&mut self, id: BatchId, now: Instant) {
        let Some(batch) = self.batches.iter_mut().find(|batch| batch.id == id) else { return };
        let timing = batch.timing;
        let mut check_at = now + timing.timeout;
        let mut overdue = Vec::new();
        let mut turns_over = Vec::new();
        for (&key, sent) in self.in_flight.iter_mut().filter(|(_, sent)| sent.request.batch == id) {
            match sent.turn_ends(timing) {
                Some(end) if end <= now => turns_over.push(key),
                Some(end) => check_at = check_at.min(end),
                None => {}
            }
            let Some(deadline) = &mut sent.deadline else { continue };
            // The time that a request spends in its agent's queue does not count.
            if let Some(since) = self.agents.get(&sent.request.agent).and_then(|agent| agent.busy_until(key)) {
                *deadline = (*deadline).max(since + timeout(&sent.request.packet.mad, timing));
            }
            if *deadline <= now {
                overdue.push(key);
            } else {
                check_at = check_at.min(*deadline);
            }
        }
        batch.check_at = check_at;
        turns_over.sort_unstable();
        for key in turns_over {
            self.end_turn(key);
        }
        overdue.sort_unstable();
        for key in overdue {
            self.time_out(key, now);
        }
        if self.in_flight.is_empty() {
            self.agents.retain(|_, agent| {
                agent.forget_old_loss(now);
                !agent.can_be_forgotten()
            });
        }
    }

    /// Lets the agent's next request go, although this one has no result yet.
    fn end_turn(&mut self, key: u32) {
        if let Some(sent) = self.in_flight.get_mut(&key)
            && std::mem::take(&mut sent.holds_turn)
        {
            let agent = sent.request.agent;
            let priority = sent.request.priority;
            let was_retried = sent.is_retried;
            self.release_turn(agent, priority, was_retried);
        }
    }

    /// Retries a request whose latest try has gone unanswered, or ends it if that was its last.
    pub(super) fn time_out(&mut self, key: u32, now: Instant) {
        let Some(sent) = self.in_flight.get(&key) else { return };
        if matches!(sent.request.agent.recipient, Recipient::NeighbourOf(_)) {
            self.end_turn(key);
        }
        let Some(sent) = self.in_flight.get_mut(&key) else { return };
        let Some(batch) = self.batches.iter().find(|batch| batch.id == sent.request.batch) else { return };
        if sent.tries - sent.extra_tries > batch.timing.retries || sent.tries == MAX_TRIES {
            let failure = sent.failure.clone();
            self.stats.timeouts += u64::from(failure == Failure::Silent);
            return self.finish(key, Err(failure));
        }
        let Queued { agent, priority, .. } = sent.request;
        if agent.is_smp {
            self.window.leave(priority, sent.is_retried);
        }
        if !sent.is_retried
            && sent.holds_turn
            && let Some(agent) = self.agents.get_mut(&agent)
        {
            agent.note_retry();
        }
        sent.is_retried = true;
        sent.deadline = None;
        self.stats.retries += 1;
        if agent.is_smp && priority != Priority::Repair {
            self.due_retries.push_back(key);
        } else {
            self.transmit(key, now);
        }
    }

    /// Sends a try in place of one that cannot arrive. That is no fault of the agent's.
    pub(super) fn resend(&mut self, key: u32, now: Instant) {
        let Some(sent) = self.in_flight.get_mut(&key) else { return };
        if sent.tries < MAX_TRIES && sent.deadline.take().is_some() {
            sent.extra_tries = sent.tries.min(sent.extra_tries + 1);
            if sent.request.agent.is_smp {
                self.window.leave(sent.request.priority, sent.is_retried);
            }
            self.transmit(key, now);
        }
    }
}
