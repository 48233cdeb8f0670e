//! Events: things that have happened, and that an operator may want to know of.
//!
//! A task calls `Events::record`. That writes the event to the log and keeps it in memory, from where the history takes
//! it. To add one, give [`Event`] a variant, and follow the compiler to its kind, level, message and details. A new
//! kind also goes in [`KINDS`] and in docs/history.md.

mod access;
mod cable;
mod details;
mod event;
mod link;
mod manager;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use sm_core::fabric::{Fabric, PortId};
use tokio::sync::watch;

pub use access::AccessEvent;
pub use cable::{AutoDrainStep, CableEvent};
pub use event::{EditedPartition, Event, Level, MftFailure};
pub use link::{LinkEvent, LinkRate};
pub use manager::ManagerEvent;

/// How many events are kept in memory.
const KEPT: usize = 4096;

/// Every [`Event::kind`], so that a filter can refuse a misspelt one. docs/history.md has a row for each.
pub const KINDS: &[&str] = &[
    "alias_refused",
    "auto_drain",
    "cable_replaced",
    "counters",
    "dump_files",
    "history",
    "join_refused",
    "link_down",
    "link_errors",
    "link_faster",
    "link_held",
    "link_released",
    "link_slower",
    "link_up",
    "local_link",
    "m_key",
    "multicast_failed",
    "no_mlid",
    "node_gone",
    "node_new",
    "partitions",
    "port",
    "prefix",
    "problem",
    "reload",
    "request",
    "role",
    "routing",
    "standby",
    "subnet_incomplete",
    "subnet_up",
    "switch_reset",
    "token",
    "trap",
];

/// An event with its place in the log.
#[derive(Clone, Debug, PartialEq)]
pub struct LoggedEvent {
    /// Counts from 1.
    pub number: u64,
    pub time: Timestamp,
    /// The event's own level, or `Info` if a switch's maintenance explains the event.
    pub level: Level,
    pub event: Event,
}

/// The log of recent events. Clones share it: tasks record, and `rsmctl events` reads and waits.
#[derive(Clone, Default)]
pub struct Events {
    recent: watch::Sender<VecDeque<LoggedEvent>>,
    in_maintenance: Arc<Mutex<BTreeSet<PortId>>>,
}

impl Events {
    pub(crate) fn record(&self, event: Event) {
        let kind = event.kind();
        debug_assert!(KINDS.contains(&kind), "add `{kind}` to KINDS");
        let level = if self.is_maintenance(&event) { Level::Info } else { event.level() };
        match level {
            Level::Info => tracing::info!(event = kind, "{event}"),
            Level::Warning => tracing::warn!(event = kind, "{event}"),
            Level::Error => tracing::error!(event = kind, "{event}"),
        }
        self.recent.send_modify(|events| {
            let number = events.back().map_or(1, |last| last.number + 1);
            events.drain(..events.len().saturating_sub(KEPT - 1));
            events.push_back(LoggedEvent { number, time: crate::clock::now(), level, event });
        });
    }

    /// Takes the switches in maintenance, as their port 0, and both ends of their cables. Losing those is no warning.
    pub(crate) fn set_maintenance(&self, ports: &BTreeSet<PortId>, fabric: &Fabric) {
        let adapters = ports.iter().filter(|id| fabric.switch(id.node).is_none()).map(|id| PortId::whole(id.node));
        *self.in_maintenance.lock() = ports.iter().copied().chain(adapters).collect();
    }

    fn is_maintenance(&self, event: &Event) -> bool {
        const EXPECTED: [&str; 5] = ["link_down", "node_gone", "switch_reset", "link_errors", "counters"];
        let in_maintenance = self.in_maintenance.lock();
        if in_maintenance.is_empty() || !EXPECTED.contains(&event.kind()) {
            return false;
        }
        let (ports, _) = event.details();
        !ports.is_empty() && ports.iter().all(|port| in_maintenance.contains(port))
    }

    /// Those that are still kept, oldest first.
    pub fn after(&self, number: u64) -> Vec<LoggedEvent> {
        let events = self.recent.borrow();
        events.range(events.partition_point(|event| event.number <= number)..).cloned().collect()
    }

    /// 0 before the first event.
    pub fn last_number(&self) -> u64 {
        self.recent.borrow().back().map_or(0, |last| last.number)
    }

    /// Waits until there is one past `number`.
    pub async fn wait_past(&self, number: u64) {
        let _ = self.recent.subscribe().wait_for(|events| events.back().is_some_and(|last| last.number > number)).await;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_lists_every_kind() {
        let manual = include_str!("../../../../docs/history.md");
        let rows = manual.lines().filter_map(|line| line.strip_prefix("| `")?.split_once(" | "));
        let listed: Vec<&str> = rows.flat_map(|(first_cell, _)| first_cell.split('`')).collect();
        assert_eq!(Vec::from_iter(super::KINDS.iter().filter(|kind| !listed.contains(kind))), [] as [&&str; 0]);
    }
}
