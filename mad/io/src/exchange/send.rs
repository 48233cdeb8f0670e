//! Choosing the next request to send, and putting its tries on the wire.

use mad_wire::{Failure, Method, Priority};
use tokio::time::Instant;

use super::{BatchState, Exchange, InFlight, QUICK_DIVISOR, QUICK_TRIES, TRY_BITS};
use crate::agent::Agent;
use crate::request::{Queued, needs_lease, timeout};
use crate::window::MAX_WINDOW;

impl Exchange {
    /// Sends what the windows have room for, most urgent first.
    pub(super) fn fill(&mut self, now: Instant) {
        while let Some(request) = self.next_ready(Priority::Repair) {
            self.start(request, now);
        }
        while self.window.has_room_for_retry()
            && let Some(key) = self.due_retries.pop_front()
        {
            self.transmit(key, now);
        }
        while let Some(request) = self.next_ready(Priority::Normal).or_else(|| self.next_ready(Priority::Background)) {
            self.start(request, now);
        }
    }

    /// Of the batches that could send at this priority, the one with the fewest in flight goes first.
    fn next_ready(&mut self, priority: Priority) -> Option<Queued> {
        let has_room_for_smp = self.window.has_room_for_first_try(priority);
        let can_send = |batch: &&mut BatchState| {
            let first = batch.ready[priority as usize].front();
            // Requests that wait for their next try can fill a batch's window, and must not keep a repair out.
            let has_room = batch.in_flight < batch.window || priority == Priority::Repair && batch.window == MAX_WINDOW;
            first.is_some_and(|first| has_room_for_smp || !first.agent.is_smp) && has_room
        };
        let batch = self.batches.iter_mut().filter(can_send).min_by_key(|batch| batch.in_flight)?;
        batch.in_flight += 1;
        batch.ready[priority as usize].pop_front()
    }

    fn start(&mut self, request: Queued, now: Instant) {
        let key = self.next_key;
        self.next_key = key % (u32::MAX >> TRY_BITS) + 1;
        let sent = InFlight {
            request,
            tries: 0,
            extra_tries: 0,
            is_retried: false,
            holds_turn: true,
            began: now,
            sent: now,
            deadline: None,
            failure: Failure::Silent,
        };
        self.in_flight.insert(key, sent);
        self.transmit(key, now);
    }

    /// Sends the next try of a request that has no place in the window at present.
    pub(super) fn transmit(&mut self, key: u32, now: Instant) {
        let Some(sent) = self.in_flight.get_mut(&key) else { return };
        let Some(batch) = self.batches.iter_mut().find(|batch| batch.id == sent.request.batch) else { return };
        let packet = &mut sent.request.packet;
        // The clock is read again, since the process may have been frozen since `now`.
        if needs_lease(&packet.mad) && self.sets_until.is_none_or(|end| end < Instant::now()) {
            return self.finish(key, Err(Failure::Forbidden));
        }
        packet.mad.set_tid(u64::from(key << TRY_BITS | u32::from(sent.tries)));
        let full_wait = timeout(&packet.mad, batch.timing);
        // A slow agent's reply to an earlier try is as good as any, so the kernel has to wait for it to the end.
        let tries_left = u32::from(batch.timing.retries.saturating_sub(sent.tries - sent.extra_tries)) + 1;
        if let Err(error) = self.transport.send(packet, Some(full_wait * tries_left)) {
            return self.finish(key, Err(Failure::NotSent(error.kind())));
        }
        // A Set is never repeated early, because a late copy of it could undo the next one.
        let is_quick = packet.mad.method() == Method::Get
            && sent.extra_tries < QUICK_TRIES
            && self.agents.get(&sent.request.agent).is_some_and(Agent::is_lossy);
        let deadline = now + if is_quick { full_wait / QUICK_DIVISOR } else { full_wait };
        self.stats.sent += 1;
        sent.tries += 1;
        sent.extra_tries += u8::from(is_quick);
        sent.sent = now;
        sent.deadline = Some(deadline);
        if sent.request.agent.is_smp {
            self.window.enter(sent.request.priority, sent.is_retried);
        }
        let check_at = sent.turn_ends(batch.timing).unwrap_or(deadline);
        if check_at < batch.check_at {
            batch.check_at = check_at;
            batch.wake.notify_one();
        }
    }
}
