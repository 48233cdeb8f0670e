//! Finding the errors that ports have counted since the last look, for the history and for events.
//!
//! The history gets every one. Events are held back, since a bad cable has errors at each reading for weeks, and a
//! fault can give them to every port at once.

use std::collections::BTreeMap;
use std::time::Duration;

use mad_wire::smp::SmState;
use sm_core::backoff::BackOff;
use sm_core::counters::{Counter, Counts, Record, Sparse};
use sm_core::fabric::{Fabric, PortId};
use sm_core::health::is_bad_signal;

use super::Shared;
use super::records::{ErrorRecord, Period, millis, now};
use crate::events::{Event, LinkEvent};

const MINUTE: Duration = Duration::from_secs(60);
/// After an event a port has no other for so long. The time doubles with each.
const PAUSE: BackOff = BackOff { first: FIRST_PAUSE, longest: Duration::from_secs(6 * 3600) };
const FIRST_PAUSE: Duration = Duration::from_secs(300);
/// A port with no errors for this long starts again with the first pause.
const RESET_AFTER: Duration = Duration::from_secs(3600);
/// In each [`FIRST_PAUSE`] so many ports get an event of their own. The others share one a minute.
const LISTED: usize = 20;

/// The counters that tell of a fault at their own port. The others count packets that were damaged elsewhere or had no
/// route, as some do after every change.
const REPORTED: [Counter; 8] = [
    Counter::SymbolErrors,
    Counter::LinkErrorRecovery,
    Counter::RcvErrors,
    Counter::XmitDiscards,
    Counter::XmitConstraintErrors,
    Counter::RcvConstraintErrors,
    Counter::LocalLinkIntegrityErrors,
    Counter::ExcessiveBufferOverruns,
];

/// A port that has had errors lately. Its times are the counter table's.
#[derive(Default)]
struct PortWithErrors {
    /// Its totals of errors when they last rose, and when that was read.
    totals: Sparse,
    rose_at: Duration,
    /// The errors that no event has reported yet, and since when.
    unreported: Sparse,
    unreported_since: Duration,
    quiet_until: Duration,
    /// How many events have told of it.
    times_reported: u32,
    was_serious: bool,
}

/// Compares the counters with what it saw last. The history calls [`ErrorWatch::look`] at each tick.
#[derive(Default)]
pub(super) struct ErrorWatch {
    ports: BTreeMap<PortId, PortWithErrors>,
    /// How many ports have had an event of their own, and when that count starts again.
    listed: usize,
    listed_until: Duration,
    next_summary: Duration,
}

impl PortWithErrors {
    /// The errors that are new, and since when. Those of unknown age are in no burst, and are left out.
    fn take_new_errors(&mut self, record: &Record) -> Option<(Counts, Duration)> {
        let first = record.bursts().first()?;
        let last = record.bursts().last()?;
        if last.to <= self.rose_at {
            return None;
        }
        let recent = record.recent_errors();
        let mut totals = Counts::default();
        let mut gained = Counts::default();
        for (counter, total) in record.totals().nonzero_errors() {
            totals[counter] = total;
            gained[counter] = total.wrapping_sub(self.totals.get(counter)).min(recent[counter]);
        }
        let first = record.bursts().iter().find(|burst| burst.to > self.rose_at).unwrap_or(first);
        let since = first.from.max(self.rose_at);
        self.totals = totals.into();
        self.rose_at = last.to;
        Some((gained, since))
    }

    fn during(&self) -> Duration {
        self.rose_at.saturating_sub(self.unreported_since)
    }
}

impl ErrorWatch {
    pub fn look(&mut self, shared: &Shared) {
        let counter_table = shared.counters.table();
        let counters_now = shared.counters.now();
        let now = now();
        let time_of_day = |time: Duration| now - millis(counters_now.saturating_sub(time));
        // A master has told of each loss of link already. The others see only those that last until they look.
        let downs = (shared.published.state() != SmState::Master).then_some(Counter::LinkDowned);
        for (id, record) in counter_table.nodes().flat_map(|node| counter_table.records(node)) {
            if record.bursts().is_empty() {
                continue;
            }
            let port = self.ports.entry(id).or_default();
            let Some((gained, since)) = port.take_new_errors(record) else { continue };
            let period = Period { from: time_of_day(since), to: time_of_day(port.rose_at) };
            let record = ErrorRecord { port: id, period, errors: gained.into() };
            shared.pending.lock().add(period, |batch| batch.errors.push(record));

            if port.unreported.is_empty() {
                port.unreported_since = since;
            }
            let mut unreported = port.unreported.counts();
            for counter in REPORTED.into_iter().chain(downs) {
                unreported[counter] = unreported[counter].saturating_add(gained[counter]);
            }
            port.unreported = unreported.into();
        }
        for event in self.events(&shared.published.snapshot().fabric, counters_now) {
            shared.events.record(Event::Link(event));
        }
        // A port whose bursts the counter table still has would have them counted again.
        self.ports.retain(|&id, port| {
            let is_remembered = counters_now < port.quiet_until.max(port.rose_at + RESET_AFTER);
            is_remembered
                || !port.unreported.is_empty()
                || counter_table.get(id).is_some_and(|it| !it.bursts().is_empty())
        });
    }

    fn events(&mut self, fabric: &Fabric, now: Duration) -> Vec<LinkEvent> {
        if now >= self.listed_until {
            self.listed = 0;
            self.listed_until = now + FIRST_PAUSE;
        }
        let mut events = Vec::new();
        let mut unlisted = 0;
        let mut unlisted_ports = Vec::new();
        let mut any_is_serious = false;
        for (&id, port) in self.ports.iter_mut().filter(|(_, port)| !port.unreported.is_empty()) {
            let unreported = port.unreported.counts();
            let mbps = fabric.node(id.node).and_then(|node| node.mbps(id.port));
            let is_serious = unreported[Counter::LinkDowned] > 0 || is_bad_signal(&unreported, port.during(), mbps);
            // Errors that have become serious do not wait for the pause after harmless ones.
            // Nor do those that have stopped, or a warning would come hours after its cable was replaced.
            let has_stopped = now >= port.rose_at + FIRST_PAUSE;
            let is_due = now >= port.quiet_until || is_serious && (!port.was_serious || has_stopped);
            let ends = std::iter::once(id).chain(fabric.peer(id));
            if is_due && self.listed < LISTED {
                self.listed += 1;
                events.push(LinkEvent::Errors {
                    ends: ends.collect(),
                    name: fabric.label(id),
                    far_name: fabric.peer(id).map(|far| fabric.label(far)),
                    errors: port.unreported.clone(),
                    during: port.during(),
                    until: crate::clock::now() - now.saturating_sub(port.rose_at),
                    is_serious,
                });
            } else if is_due && now >= self.next_summary {
                unlisted += 1;
                unlisted_ports.extend(ends);
                any_is_serious |= is_serious;
            } else {
                continue;
            }
            port.times_reported = port.times_reported.saturating_add(1);
            port.unreported = Sparse::default();
            port.quiet_until = now + PAUSE.wait_after(port.times_reported);
            port.was_serious = is_serious;
        }
        if unlisted > 0 {
            self.next_summary = now + MINUTE;
            events.push(LinkEvent::MoreErrors { count: unlisted, ports: unlisted_ports, is_serious: any_is_serious });
        }
        events
    }
}
