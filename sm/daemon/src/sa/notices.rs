//! Sending reports to subscribers.

use std::time::Duration;

use mad_io::Timing;
use mad_wire::Packet;
use parking_lot::Mutex;
use sm_core::sa::Happening;
use tokio::sync::Notify;

use crate::Hub;

/// Past these, reports are dropped: a subscriber has to be able to live without one in any case.
const MOST_HAPPENINGS: usize = 65_536;
const MOST_REPORTS: usize = 16_384;
const WINDOW: usize = 32;
const TIMING: Timing = Timing { timeout: Duration::from_millis(500), retries: 3 };

#[derive(Default)]
pub(super) struct Outbox {
    happenings: Mutex<std::collections::VecDeque<Happening>>,
    posted: Notify,
}

impl Outbox {
    pub fn post(&self, happenings: Vec<Happening>) {
        if !happenings.is_empty() {
            let mut waiting = self.happenings.lock();
            let room = MOST_HAPPENINGS.saturating_sub(waiting.len());
            waiting.extend(happenings.into_iter().take(room));
            self.posted.notify_one();
        }
    }
}

fn next_reports(hub: &Hub) -> Option<Vec<Packet>> {
    let happening = hub.sa.notices.happenings.lock().pop_front()?;
    let term = hub.sa.term.read();
    Some(term.iter().flat_map(|term| term.registry.reports(&term.snapshot, &happening)).collect())
}

pub(super) async fn deliver(hub: std::sync::Arc<Hub>) {
    let mut batch = hub.client.batch_with(WINDOW, TIMING);
    loop {
        while batch.outstanding() < MOST_REPORTS
            && let Some(reports) = next_reports(&hub)
        {
            for report in reports {
                let subscriber = u64::from(report.address.qpn) << 16 | u64::from(report.address.lid.0);
                batch.push(subscriber, subscriber, report);
            }
            tokio::task::coop::consume_budget().await;
        }
        tokio::select! {
            () = hub.sa.notices.posted.notified() => {}
            Some((subscriber, result)) = batch.next(), if batch.outstanding() > 0 => {
                // One that has gone must not hold up the others for each report in turn.
                if result.is_err() {
                    batch.recall(subscriber);
                }
            }
        }
    }
}
