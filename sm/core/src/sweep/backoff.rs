//! Trying again at growing intervals.

use std::time::{Duration, Instant};

const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// When something that has failed is next tried: after 1 s, 2 s, and so on up to 30 s.
#[derive(Clone, Copy, Debug)]
pub(super) struct BackOff {
    wait: Duration,
    /// `None` while a try is under way.
    pub due: Option<Instant>,
}

impl BackOff {
    pub fn new(now: Instant) -> BackOff {
        BackOff { wait: FIRST_WAIT, due: Some(now + FIRST_WAIT) }
    }

    /// Whether it is time for a try. If so, that counts as under way.
    pub fn take_if_due(&mut self, now: Instant) -> bool {
        self.due.take_if(|due| *due <= now).is_some()
    }

    /// The try has failed.
    pub fn failed(&mut self, now: Instant) {
        if self.due.is_none() {
            self.wait = LONGEST_WAIT.min(self.wait * 2);
            self.due = Some(now + self.wait);
        }
    }

    /// There is a sign of life, so the next try comes soon.
    pub fn hasten(&mut self, now: Instant) {
        self.wait = FIRST_WAIT;
        self.due = self.due.map(|due| due.min(now + FIRST_WAIT));
    }
}
