//! What happened lately. Each event also goes to the log.

mod event;
mod manager;

use std::collections::VecDeque;

use jiff::Timestamp;
use tokio::sync::watch;

pub use event::{EditedPartition, Event, Level, MftFailure};
pub use manager::ManagerEvent;

const KEPT: usize = 4096;

/// An event with its place in the log.
#[derive(Clone, Debug, PartialEq)]
pub struct LoggedEvent {
    /// Counts from 1.
    pub number: u64,
    pub time: Timestamp,
    pub event: Event,
}

/// The log of recent events. Clones share it: tasks record, and `rsmctl events` reads and waits.
#[derive(Clone, Default)]
pub struct Events(watch::Sender<VecDeque<LoggedEvent>>);

impl Events {
    pub(crate) fn record(&self, event: Event) {
        let kind = event.kind();
        match event.level() {
            Level::Info => tracing::info!(event = kind, "{event}"),
            Level::Warning => tracing::warn!(event = kind, "{event}"),
            Level::Error => tracing::error!(event = kind, "{event}"),
        }
        self.0.send_modify(|events| {
            let number = events.back().map_or(1, |last| last.number + 1);
            events.drain(..events.len().saturating_sub(KEPT - 1));
            events.push_back(LoggedEvent { number, time: Timestamp::now(), event });
        });
    }

    /// Those that are still kept, oldest first.
    pub fn after(&self, number: u64) -> Vec<LoggedEvent> {
        self.0.borrow().iter().filter(|event| event.number > number).cloned().collect()
    }

    /// Waits until there is one past `number`.
    pub async fn wait_past(&self, number: u64) {
        let _ = self.0.subscribe().wait_for(|events| events.back().is_some_and(|last| last.number > number)).await;
    }
}
