//! What the history holds: events, findings, errors, traffic and cables over time.
//!
//! A time is text in RFC 3339 and UTC, but for the axis of a series. In a list of ports, port 0 stands for its node as
//! a whole.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use rsm_text::Severity;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Event, Port};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Moment {
    /// By the daemon's clock.
    Ago(Duration),
    /// In milliseconds since 1970.
    At(i64),
}

/// What a question to the history is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    /// `None` is as far back as the history goes.
    pub since: Option<Moment>,
    /// `None` is now.
    pub until: Option<Moment>,
    /// A node, a server, a port or a list of those, whether they are here or gone. `None` is the whole fabric.
    pub node: Option<String>,
    /// For a [`Timeline`] with no `node`: only what concerns these servers and the routes between them now.
    #[serde(default)]
    pub hosts: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventFilter {
    pub scope: Scope,
    /// With none, every kind.
    pub kinds: Vec<String>,
    /// Only events that are at least this bad.
    #[serde(default)]
    pub severity: Option<Severity>,
    /// Of those that match, the latest so many.
    pub last: usize,
    /// Only this run's events past this number. The reply is held back for a while if there are none.
    pub after: Option<u64>,
}

/// A stretch of time of which the history does not know everything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Unrecorded {
    /// `None` is all the time before `to`.
    pub from: Option<String>,
    pub to: String,
    pub reason: Lapse,
    /// The reason in words.
    pub message: String,
}

/// Why something is not on record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Lapse {
    NotBegun,
    AgedOut,
    SizeLimit,
    Damaged,
    NotRunning,
    Blind,
    Standby,
    NoSweeps,
    CountersOff,
    CountersLate,
    NotExamined,
    Overflow,
    NotSaved,
    Unreadable,
    Off,
}

impl fmt::Display for Lapse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Lapse::NotBegun => "this history had not begun",
            Lapse::AgedOut => "it is older than `history.keep`, and was deleted",
            Lapse::SizeLimit => "it was deleted to stay within `history.size_mib`",
            Lapse::Damaged => "the database was damaged, and a new one was begun",
            Lapse::NotRunning => "rsm was not running, was starting, or kept no history",
            Lapse::Blind => "rsm could not see the fabric, or was holding an election",
            Lapse::Standby => "this manager was not the master and read no counters. The master has its own history",
            Lapse::NoSweeps => "sweeps were off, so rsm looked at the cables only when it was asked",
            Lapse::CountersOff => "the counters were not polled, so errors and traffic are unknown",
            Lapse::CountersLate => "the counters were read too seldom to tell when errors came, so some are left out",
            Lapse::NotExamined => "the fabric was not examined, so findings are unknown",
            Lapse::Overflow => "some records were dropped, because they could not be saved in time",
            Lapse::NotSaved => "the database could not be written, so only the latest events are known",
            Lapse::Unreadable => "the database cannot be read now, so only this run's latest events are known",
            Lapse::Off => "the history is turned off, so only this run's latest events are known",
        })
    }
}

/// What happened at some nodes, or in the whole fabric.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Timeline {
    pub since: String,
    pub until: String,
    /// What the name stood for. There are none for the whole fabric.
    pub nodes: Vec<PastNode>,
    /// Those that stood at any time in the period, oldest first. Of too many, the worst and latest are listed.
    pub findings: Vec<PastFinding>,
    pub findings_omitted: usize,
    /// The latest, oldest first.
    pub events: Vec<Event>,
    /// All of them, worst first.
    pub event_counts: Vec<EventCount>,
    /// Worst first. For nodes, it includes the far ends of their present cables.
    pub errors: Vec<PortErrors>,
    pub errors_omitted: usize,
    /// This and the cables are only given for nodes.
    pub traffic: TrafficSeries,
    pub cables: Vec<PastCable>,
    pub unrecorded: Vec<Unrecorded>,
}

impl Timeline {
    /// Whether a finding or an event on record is worse than a note. What befell the history itself does not count.
    pub fn has_faults(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity != Severity::Note)
            || self.event_counts.iter().any(|events| events.severity != Severity::Note && events.kind != "history")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PastNode {
    #[serde(flatten)]
    pub port: Port,
    /// Whether it is on the fabric now.
    pub present: bool,
}

/// One unbroken time for which a finding stood, with the same severity and ports.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PastFinding {
    /// The same for each time that the same fault is found.
    pub key: String,
    pub kind: String,
    pub severity: Severity,
    pub message: String,
    pub action: String,
    pub ports: Vec<Port>,
    pub ports_omitted: usize,
    pub began: String,
    /// It was there when rsm began to look, so it may be older.
    pub may_be_older: bool,
    /// `None` while it stands.
    pub ended: Option<String>,
    /// It still stood when rsm stopped looking, which is what `ended` then says.
    pub may_have_lasted: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EventCount {
    pub kind: String,
    pub severity: Severity,
    pub count: usize,
}

/// The errors that a port counted between two times, by the counters' names.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct CountedErrors {
    pub from: String,
    pub to: String,
    pub errors: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PortErrors {
    #[serde(flatten)]
    pub port: Port,
    #[serde(flatten)]
    pub total: CountedErrors,
    /// The steps that had errors, oldest first. It is only given for nodes.
    pub series: Vec<CountedErrors>,
}

/// Each list here and in `ports` has one value for each step of time, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct TrafficSeries {
    /// In seconds since 1970.
    pub from: Vec<f64>,
    pub to: Vec<f64>,
    pub ports: Vec<PortTraffic>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PortTraffic {
    #[serde(flatten)]
    pub port: Port,
    /// Over the whole period.
    #[schema(inline)]
    pub total: Rates<f64, Option<f32>>,
    #[schema(inline)]
    pub series: Rates<Vec<f64>, Vec<Option<f32>>>,
}

/// Means over the time in which a port's counters were read. `None` is unknown. A peak is the highest mean of one
/// `history.step`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Rates<Seconds, Rate> {
    /// For the rest of the time the port's errors are unknown too.
    pub seconds_read: Seconds,
    pub xmit_bytes_per_second: Rate,
    pub rcv_bytes_per_second: Rate,
    pub xmit_wait_per_second: Rate,
    pub peak_xmit_bytes_per_second: Rate,
    pub peak_rcv_bytes_per_second: Rate,
}

/// What a cable says of itself. Untrusted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CableIdentity {
    pub vendor: String,
    pub part: String,
    pub serial: String,
}

/// `None` is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CableValues {
    pub raw_ber: Option<f64>,
    pub effective_ber: Option<f64>,
    pub symbol_ber: Option<f64>,
    pub temperature_celsius: Option<f64>,
    /// Of the weakest lane.
    pub rx_power_dbm: Option<f64>,
    pub tx_power_dbm: Option<f64>,
}

/// One cable's time in one port. Port 0 has the temperature of its switch.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PastCable {
    #[serde(flatten)]
    pub port: Port,
    /// `None` if the port did not say.
    pub cable: Option<CableIdentity>,
    pub first_seen: String,
    /// Oldest first: the first of each day, and those that differ much from the one before.
    pub readings: Vec<PastReading>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PastReading {
    pub time: String,
    #[serde(flatten)]
    pub values: CableValues,
}

/// The history's part of [`crate::Status`].
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HistoryStatus {
    /// `None` for a history in memory.
    pub file: Option<String>,
    pub bytes: u64,
    pub limit_bytes: u64,
    pub keep_seconds: u64,
    /// How far back it goes. `None` until it has been opened.
    pub since: Option<String>,
}
