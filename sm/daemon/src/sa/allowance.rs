//! So many times in each period, and no more.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub(super) struct Allowance {
    most: u32,
    period: Duration,
    /// When this period ends, and how many have been asked for in it.
    current: Mutex<Option<(Instant, u32)>>,
}

impl Allowance {
    pub fn new(most: u32, period: Duration) -> Allowance {
        Allowance { most, period, current: Mutex::default() }
    }

    pub fn take(&self, now: Instant) -> bool {
        let mut current = self.current.lock();
        let (end, used) = current.filter(|(end, _)| now < *end).unwrap_or((now + self.period, 0));
        *current = Some((end, used.saturating_add(1)));
        used < self.most
    }
}
