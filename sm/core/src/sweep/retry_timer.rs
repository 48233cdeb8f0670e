//! When a node or a port that has failed is tried again.

use std::time::{Duration, Instant};

use crate::backoff::BackOff;

const BACK_OFF: BackOff = BackOff { first: Duration::from_secs(1), longest: Duration::from_secs(30) };

/// Comes due after 1 s, 2 s, and so on up to 30 s.
///
/// Its owner makes a try when [`RetryTimer::take_if_due`] says so, and calls [`RetryTimer::failed`] if that fails too.
#[derive(Clone, Copy, Debug)]
pub(super) struct RetryTimer {
    failures: u32,
    /// `None` while a try is under way.
    pub due: Option<Instant>,
}

impl RetryTimer {
    /// Starts the timer at the first failure.
    pub fn new(now: Instant) -> RetryTimer {
        RetryTimer { failures: 1, due: Some(now + BACK_OFF.first) }
    }

    /// Whether it is time for a try. If so, that counts as under way.
    pub fn take_if_due(&mut self, now: Instant) -> bool {
        self.due.take_if(|due| *due <= now).is_some()
    }

    /// Schedules the next try, if one was under way. Further failures of the same try do not lengthen the wait.
    pub fn failed(&mut self, now: Instant) {
        if self.due.is_none() {
            self.failures = self.failures.saturating_add(1);
            self.due = Some(now + BACK_OFF.wait_after(self.failures));
        }
    }

    /// Starts again from the shortest wait, because the device has shown a sign of life.
    pub fn retry_soon(&mut self, now: Instant) {
        self.failures = 1;
        self.due = self.due.map(|due| due.min(now + BACK_OFF.first));
    }
}
