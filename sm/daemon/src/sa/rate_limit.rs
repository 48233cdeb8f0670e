//! A limit on how often something may happen in each period.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub(super) struct RateLimit {
    most: u32,
    period: Duration,
    /// When this period ends, and how many have been asked for in it.
    current: Mutex<Option<(Instant, u32)>>,
}

impl RateLimit {
    pub fn new(most: u32, period: Duration) -> RateLimit {
        RateLimit { most, period, current: Mutex::default() }
    }

    /// Counts one more time, and gives whether it is within the limit.
    pub fn take(&self, now: Instant) -> bool {
        let mut current = self.current.lock();
        let (end, used) = current.filter(|(end, _)| now < *end).unwrap_or((now + self.period, 0));
        *current = Some((end, used.saturating_add(1)));
        used < self.most
    }
}
