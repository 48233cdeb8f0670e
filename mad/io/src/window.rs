//! How many SMPs may be on the wire, from all batches together.
//!
//! VL15 has no flow control, so a switch drops the SMPs that it cannot pass on in time. The window shrinks when SMPs
//! for several nodes are lost, and grows again when none are. A bad cable loses the same share however few are sent, so
//! a shrink that did not help is taken back.

use std::time::Duration;

use mad_wire::Priority;
use rustc_hash::FxHashSet;
use tokio::time::Instant;

use crate::request::AgentKey;

/// ibsim's shim deadlocks past 256 MADs of all classes.
pub(crate) const MAX_WINDOW: usize = 128;
/// The window does not shrink below what OpenSM sends by default.
const SMALLEST: usize = 4;
/// For so many periods after a shrink that did not help, loss is not blamed on load.
const BLAMELESS_PERIODS: u32 = 25;

/// What happened since the window was last judged.
#[derive(Default)]
struct Period {
    answered: u32,
    /// The requests that were answered only after a retry. Silence alone may be a node that is not there.
    lost: u32,
    /// The agents that those were for.
    lossy_agents: FxHashSet<AgentKey>,
}

impl Period {
    fn loss_ratio(&self) -> f64 {
        f64::from(self.lost) / f64::from(self.answered.max(1))
    }
}

/// The limit and the loss from before a run of shrinks.
#[derive(Clone, Copy)]
struct BeforeShrinking {
    limit: usize,
    loss_ratio: f64,
}

/// Counts the SMPs in flight, and adapts their limit to the losses. The exchange asks whether there is room, calls
/// [`Window::enter`] and [`Window::leave`] round each try, and reports each reply to [`Window::note_reply`].
pub(crate) struct Window {
    /// As configured. No more than this are ever in flight.
    size: usize,
    /// How many first tries the fabric is thought to carry at once.
    limit: usize,
    first_tries: usize,
    /// The repairs among the first tries.
    repairs: usize,
    retries: usize,
    period: Period,
    period_began: Instant,
    before_shrinking: Option<BeforeShrinking>,
    /// The periods that are still to pass before loss shrinks the window again.
    blameless: u32,
    /// The losses of this period are those of the larger window before it, since a loss shows only after a timeout.
    is_settling: bool,
}

impl Window {
    pub fn new(size: usize) -> Window {
        Window {
            size,
            limit: size,
            first_tries: 0,
            repairs: 0,
            retries: 0,
            period: Period::default(),
            period_began: Instant::now(),
            before_shrinking: None,
            blameless: 0,
            is_settling: false,
        }
    }

    pub fn resize(&mut self, size: usize) {
        let size = size.clamp(1, MAX_WINDOW);
        if size != self.size {
            self.size = size;
            self.limit = size;
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The places that only repairs may take.
    fn reserve(&self) -> usize {
        self.size.div_ceil(8).min(self.size - 1)
    }

    pub fn has_room_for_first_try(&self, priority: Priority) -> bool {
        let in_flight = self.first_tries + self.retries;
        match priority {
            Priority::Repair => in_flight < self.size && self.repairs < self.limit,
            // A repair is a chain of round trips, and each of them waits behind all else that is on the wire.
            Priority::Background if self.repairs > 0 && self.first_tries >= self.reserve().max(1) => false,
            Priority::Normal | Priority::Background => {
                in_flight < self.size - self.reserve() && self.first_tries < self.limit
            }
        }
    }

    /// Most retries go to nodes that will not answer, so they get only half of the window.
    pub fn has_room_for_retry(&self) -> bool {
        self.retries < self.size.div_ceil(2) && self.first_tries + self.retries < self.size - self.reserve()
    }

    pub fn enter(&mut self, priority: Priority, is_retry: bool) {
        if is_retry {
            self.retries += 1;
        } else {
            self.first_tries += 1;
            self.repairs += usize::from(priority == Priority::Repair);
        }
    }

    pub fn leave(&mut self, priority: Priority, is_retry: bool) {
        if is_retry {
            self.retries -= 1;
        } else {
            self.first_tries -= 1;
            self.repairs -= usize::from(priority == Priority::Repair);
        }
    }

    /// Takes note of a reply. The window is judged once in each `timeout`.
    pub fn note_reply(&mut self, agent: AgentKey, was_lost: bool, timeout: Duration, now: Instant) {
        self.period.answered += 1;
        if was_lost {
            self.period.lost += 1;
            self.period.lossy_agents.insert(agent);
        }
        if now >= self.period_began + timeout {
            let period = std::mem::take(&mut self.period);
            self.period_began = now;
            self.judge(&period);
        }
    }

    /// Grows the limit by an eighth after a good period, and halves it after one with losses at several nodes. If even
    /// the smallest limit has not halved the loss, load was not the cause, and the limit goes back up.
    fn judge(&mut self, period: &Period) {
        self.blameless = self.blameless.saturating_sub(1);
        if std::mem::take(&mut self.is_settling) {
            return;
        }
        // Losses at a single node say nothing about the load on the fabric.
        if period.lossy_agents.len() < 2 || self.blameless > 0 {
            self.before_shrinking = None;
            self.limit = self.size.min(self.limit + self.limit.div_ceil(8));
            return;
        }
        let now = BeforeShrinking { limit: self.limit, loss_ratio: period.loss_ratio() };
        let before = *self.before_shrinking.get_or_insert(now);
        if self.limit > SMALLEST {
            self.limit = SMALLEST.max(self.limit / 2);
            self.is_settling = true;
        } else if period.loss_ratio() > before.loss_ratio / 2.0 {
            self.limit = self.size.min(before.limit.max(self.size / 2));
            self.blameless = BLAMELESS_PERIODS;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Recipient;

    /// The limit after each period in which `losses` of 1,000 SMPs, spread over `nodes`, needed a retry.
    fn limits(nodes: u64, periods: usize, losses: impl Fn(usize) -> u32) -> Vec<usize> {
        let mut window = Window::new(64);
        let mut limits = Vec::new();
        for _ in 0..periods {
            let lost = losses(window.limit());
            let key = |number| AgentKey { recipient: Recipient::Node(u64::from(number) % nodes), is_smp: true };
            window.judge(&Period { answered: 1000, lost, lossy_agents: (0..lost).map(key).collect() });
            limits.push(window.limit());
        }
        limits
    }

    #[test]
    fn the_window_stays_near_what_the_fabric_carries() {
        let limits = limits(100, 60, |limit| limit.saturating_sub(12) as u32);
        assert!(limits[6..].iter().all(|limit| (7..=15).contains(limit)), "{limits:?}");
    }

    #[test]
    fn one_lossy_node_does_not_shrink_it() {
        assert_eq!(limits(1, 10, |_| 200), [64; 10]);
    }

    #[test]
    fn loss_that_a_smaller_window_does_not_fix_gets_the_window_back() {
        let limits = limits(100, 30, |_| 50);
        assert_eq!(limits[9..], [64; 21]);
    }

    #[test]
    fn a_full_window_still_has_room_for_a_repair() {
        for size in [2, 4, 64] {
            let mut window = Window::new(size);
            while window.has_room_for_retry() {
                window.enter(Priority::Normal, true);
            }
            while window.has_room_for_first_try(Priority::Normal) {
                window.enter(Priority::Normal, false);
            }
            assert!(window.has_room_for_first_try(Priority::Repair), "{size}");
        }
    }
}
