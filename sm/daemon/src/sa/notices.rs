//! Sending reports to subscribers. Each goes through one log of notices at its own pace, so that a slow or dead one
//! holds up no other port.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use mad_io::{Batch, Timing};
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use sm_core::sa::{Notice, Subscriber};
use tokio::sync::Notify;
use tokio::task::coop::consume_budget;

use super::Sa;

/// A subscriber that falls further behind misses the oldest. It has to be able to live without a report in any case.
const MOST_NOTICES: usize = 65_536;
const WINDOW: usize = 32;
const TIMING: Timing = Timing { timeout: Duration::from_millis(500), retries: 3 };

/// Notices are numbered from the start of the program.
#[derive(Default)]
struct Log {
    /// The number of the first that is still here.
    first: usize,
    notices: VecDeque<Notice>,
}

impl Log {
    fn end(&self) -> usize {
        self.first + self.notices.len()
    }

    fn forget_before(&mut self, number: usize) {
        let count = number.saturating_sub(self.first);
        self.notices.drain(..count);
        self.first += count;
    }
}

/// The notices that some subscriber may still want. [`Outbox::post`] adds to them, and the task [`deliver`] sends them.
#[derive(Default)]
pub(super) struct Outbox {
    log: Mutex<Log>,
    posted: Notify,
}

impl Outbox {
    pub fn post(&self, notices: Vec<Notice>) {
        if !notices.is_empty() {
            let mut log = self.log.lock();
            log.notices.extend(notices);
            let oldest = log.end().saturating_sub(MOST_NOTICES);
            log.forget_before(oldest);
            self.posted.notify_one();
        }
    }
}

/// Keeps one Report in flight for each subscriber that is behind the log.
struct ReportSender {
    sa: Arc<Sa>,
    /// Each report, with its subscriber and the number of its notice.
    batch: Batch<(Subscriber, usize)>,
    /// The subscribers with a report under way.
    busy: FxHashSet<Subscriber>,
    /// Each of the other subscribers has had what it wants of the notices before this number.
    offered: usize,
}

impl ReportSender {
    /// Starts the idle subscribers on what is new in the log.
    async fn start_idle_subscribers(&mut self) {
        let from = self.offered;
        self.offered = self.sa.notices.log.lock().end();
        let subscribers = self.sa.term.read().as_ref().map(|term| term.registry.subscribers());
        for subscriber in subscribers.unwrap_or_default() {
            if !self.busy.contains(&subscriber) {
                self.send_next(subscriber, from);
            }
            consume_budget().await;
        }
    }

    /// Sends the subscriber's next report, if there is one among the notices from number `from` on.
    fn send_next(&mut self, subscriber: Subscriber, from: usize) {
        let term = self.sa.term.read();
        let log = self.sa.notices.log.lock();
        let from = from.max(log.first);
        let unseen = log.notices.range(from - log.first..).take(self.offered.saturating_sub(from));
        let next = term.as_ref().and_then(|term| term.registry.next_report(&term.snapshot, subscriber, unseen));
        if let Some((place, report)) = next {
            // By port, so that the many QPs of one cannot fill the window.
            self.batch.push((subscriber, from + place), subscriber.port.0, report);
            self.busy.insert(subscriber);
        }
    }
}

pub(super) async fn deliver(sa: Arc<Sa>) {
    let batch = sa.client.batch_with(WINDOW, TIMING);
    let mut sender = ReportSender { sa: sa.clone(), batch, busy: FxHashSet::default(), offered: 0 };
    loop {
        tokio::select! {
            () = sa.notices.posted.notified() => sender.start_idle_subscribers().await,
            Some(((subscriber, number), result)) = sender.batch.next(), if !sender.busy.is_empty() => {
                sender.busy.remove(&subscriber);
                // One that does not answer misses what has happened since, and is tried again with the next notice.
                if result.is_ok() {
                    sender.send_next(subscriber, number + 1);
                }
            }
        }
        if sender.busy.is_empty() {
            sa.notices.log.lock().forget_before(sender.offered);
        }
    }
}
