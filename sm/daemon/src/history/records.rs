//! What goes into the history.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mad_wire::Guid;
use rsm_text::Severity;
use sm_api::{CableIdentity, CableValues, Lapse};
use sm_core::counters::{Counter, Record, Sparse};
use sm_core::fabric::{Node, PortId};
use sm_core::health::Finding;

use crate::events::LoggedEvent;

/// A time in milliseconds since 1970, or a length of time in milliseconds.
pub type Millis = i64;

pub(super) const HOUR: Millis = 3_600_000;
pub(super) const DAY: Millis = 24 * HOUR;
/// Early in the year 9999. A later time, or one before 1970, is in no sound database.
pub(super) const END_OF_TIME: Millis = 253_370_764_800_000;

pub(super) fn now() -> Millis {
    crate::clock::now().as_millisecond().clamp(0, END_OF_TIME)
}

pub(super) fn millis(length: Duration) -> Millis {
    length.as_millis().min(END_OF_TIME as u128) as Millis
}

/// In RFC 3339.
pub(super) fn rfc3339(time: Millis) -> String {
    format!("{:.3}", Timestamp::from_millisecond(time).unwrap_or_default())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub from: Millis,
    pub to: Millis,
}

#[derive(Clone, Debug)]
pub struct EventRecord {
    /// When the daemon started that numbered it.
    pub run: Millis,
    pub number: u64,
    pub time: Millis,
    pub kind: String,
    pub severity: Severity,
    pub message: String,
    pub ports: Vec<PortId>,
    pub fields: serde_json::Value,
}

impl EventRecord {
    pub fn new(run: Millis, LoggedEvent { number, time, level, event }: &LoggedEvent) -> EventRecord {
        let (ports, fields) = event.details();
        EventRecord {
            run,
            number: *number,
            time: time.as_millisecond(),
            kind: event.kind().into(),
            severity: level.severity(),
            message: event.to_string(),
            ports,
            fields,
        }
    }
}

/// A finding that stands now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenFinding {
    /// The same for the same fault, also after a restart.
    pub key: String,
    pub kind: String,
    pub severity: Severity,
    pub message: String,
    pub action: String,
    pub ports: Vec<PortId>,
}

impl OpenFinding {
    pub fn new(key: String, finding: &Finding) -> OpenFinding {
        // A note may list every port of the fabric, and another set of them at each examination.
        let most = if finding.severity == Severity::Note { 256 } else { usize::MAX };
        OpenFinding {
            key,
            kind: finding.kind.name(),
            severity: finding.severity,
            message: without_age(&finding.message),
            action: finding.action.clone(),
            ports: finding.ports.iter().take(most).map(|end| end.id()).collect(),
        }
    }
}

/// A record has its own times, and `it went down 1 second ago` would be false by the time that it is read.
fn without_age(message: &str) -> String {
    let is_age = |clause: &str| clause.starts_with("it ") && clause.ends_with(" ago");
    Vec::from_iter(message.split("; ").filter(|clause| !is_age(clause))).join("; ")
}

/// One unbroken time for which a finding stood. The fields mean what those of [`sm_api::PastFinding`] do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FindingRecord {
    pub finding: OpenFinding,
    pub began: Millis,
    pub may_be_older: bool,
    pub ended: Option<Millis>,
    pub may_have_lasted: bool,
}

/// Errors that a port counted between two of its readings.
#[derive(Clone, Debug)]
pub struct ErrorRecord {
    pub port: PortId,
    pub period: Period,
    pub errors: Sparse,
}

/// One reading of the cable in a port. Port 0 has its switch's own temperature.
#[derive(Clone, Debug)]
pub struct CableSample {
    pub port: PortId,
    pub cable: Option<CableIdentity>,
    pub values: CableValues,
}

/// What a node is called, for when it is gone.
#[derive(Clone, Debug)]
pub struct NodeRecord {
    pub guid: Guid,
    pub is_switch: bool,
    pub description: Arc<str>,
    pub name: Arc<str>,
}

impl NodeRecord {
    pub fn of(node: &Node) -> NodeRecord {
        let description = node.description.clone();
        let name = node.name.clone();
        NodeRecord { guid: node.guid(), is_switch: node.is_switch(), description, name }
    }
}

/// A port's counts of traffic at its last reading. The times are the counter table's, so they hold for one run only.
#[derive(Clone, Copy, Debug)]
pub struct Totals {
    pub port: PortId,
    /// The first and the last of an unbroken run of readings.
    pub read: Period,
    /// Words sent, words received and ticks waited. `None` for a counter that is missing or saturated.
    pub counts: [Option<u64>; 3],
}

impl Totals {
    pub(super) fn of(port: PortId, record: &Record) -> Totals {
        let to = millis(record.read_at().unwrap_or_default());
        let total = |counter| {
            let is_known = record.present().contains(counter) && !record.saturated().contains(counter);
            is_known.then(|| record.total(counter))
        };
        let from = millis(record.read_at().unwrap_or_default().saturating_sub(record.watched()));
        Totals {
            port,
            read: Period { from, to },
            counts: [Counter::XmitData, Counter::RcvData, Counter::XmitWait].map(total),
        }
    }
}

/// What is written in one transaction.
#[derive(Debug, Default)]
pub struct Batch {
    pub events: Vec<EventRecord>,
    /// By key and beginning. Each replaces what was written of it before.
    pub findings: BTreeMap<(String, Millis), FindingRecord>,
    pub errors: Vec<ErrorRecord>,
    pub cables: Vec<(Millis, CableSample)>,
    pub nodes: Vec<NodeRecord>,
    /// The end of each stretch of time, by its lapse and its beginning. One with no lapse says that rsm was running.
    pub spans: BTreeMap<(Option<Lapse>, Millis), Millis>,
}

impl Batch {
    pub(super) fn len(&self) -> usize {
        let lists = self.events.len() + self.errors.len() + self.cables.len() + self.nodes.len();
        lists + self.findings.len() + self.spans.len()
    }

    /// Leaves a lapse in place of the errors and the cables' readings, which are the bulk.
    pub(super) fn drop_readings(&mut self) {
        let errors = self.errors.drain(..).flat_map(|record| [record.period.from, record.period.to]);
        let times: Vec<Millis> = errors.chain(self.cables.drain(..).map(|(time, _)| time)).collect();
        if let (Some(&first), Some(&last)) = (times.iter().min(), times.iter().max()) {
            self.spans.insert((Some(Lapse::Overflow), first), last);
        }
    }

    pub(super) fn append(&mut self, mut later: Batch) {
        self.events.append(&mut later.events);
        self.findings.append(&mut later.findings);
        self.errors.append(&mut later.errors);
        self.cables.append(&mut later.cables);
        self.nodes.append(&mut later.nodes);
        self.spans.append(&mut later.spans);
    }
}
