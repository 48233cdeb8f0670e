//! What happened lately. Each event also goes to the log.

use std::collections::VecDeque;

use jiff::Timestamp;
use tokio::sync::watch;

const KEPT: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Info,
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// Counts from 1.
    pub number: u64,
    pub time: Timestamp,
    pub level: Level,
    /// Such as `link_down`.
    pub kind: &'static str,
    /// Safe to print.
    pub message: String,
}

/// The log of recent events. Clones share it: tasks record, and `rsmctl events` reads and waits.
#[derive(Clone, Default)]
pub struct Events(watch::Sender<VecDeque<Event>>);

impl Events {
    pub(crate) fn info(&self, kind: &'static str, message: String) {
        self.record(Level::Info, kind, message);
    }

    pub(crate) fn warning(&self, kind: &'static str, message: String) {
        self.record(Level::Warning, kind, message);
    }

    pub(crate) fn error(&self, kind: &'static str, message: String) {
        self.record(Level::Error, kind, message);
    }

    pub(crate) fn record(&self, level: Level, kind: &'static str, mut message: String) {
        message.shrink_to_fit();
        match level {
            Level::Info => tracing::info!(event = kind, "{message}"),
            Level::Warning => tracing::warn!(event = kind, "{message}"),
            Level::Error => tracing::error!(event = kind, "{message}"),
        }
        self.0.send_modify(|events| {
            let number = events.back().map_or(1, |last| last.number + 1);
            events.drain(..events.len().saturating_sub(KEPT - 1));
            events.push_back(Event { number, time: Timestamp::now(), level, kind, message });
        });
    }

    /// Those that are still kept, oldest first.
    pub fn after(&self, number: u64) -> Vec<Event> {
        self.0.borrow().iter().filter(|event| event.number > number).cloned().collect()
    }

    /// Waits until there is one past `number`.
    pub async fn wait_past(&self, number: u64) {
        let _ = self.0.subscribe().wait_for(|events| events.back().is_some_and(|last| last.number > number)).await;
    }
}
