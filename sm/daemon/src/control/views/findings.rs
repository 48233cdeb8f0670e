//! The standing findings and the drains, as `status` shows them.

use jiff::Timestamp;
use rsm_text::Severity;
use sm_api::{DrainRecord, Findings, Outdated, Problem, StandingFinding};
use sm_core::drains::{Drainer, Drains};
use sm_core::fabric::Fabric;
use sm_core::health::Finding;

use super::{cable, port_of_end};
use crate::findings::Examination;

/// The doctor lists the rest.
pub const MOST_LISTED: usize = 1000;

pub fn problem(finding: &Finding) -> Problem {
    Problem {
        kind: finding.kind.name(),
        severity: finding.severity,
        message: finding.message.clone(),
        action: finding.action.clone(),
        ports: finding.ports.iter().map(port_of_end).collect(),
    }
}

pub fn findings(
    examination: Option<&Examination>,
    outdated: Option<Outdated>,
    now: Timestamp,
    most: usize,
) -> Findings {
    let all = examination.map_or(&[][..], |examination| &examination.findings);
    let tally = |severity| all.iter().filter(|it| it.finding.severity == severity).count();
    let listed = all.iter().take(most).map(|it| StandingFinding {
        key: it.key.clone(),
        since: format!("{:.3}", it.since),
        finding: problem(&it.finding),
    });
    Findings {
        current: outdated.is_none(),
        outdated,
        age_seconds: examination.map(|examination| now.duration_since(examination.time).as_secs_f64().max(0.0)),
        errors: tally(Severity::Error),
        warnings: tally(Severity::Warning),
        notes: tally(Severity::Note),
        list: listed.collect(),
    }
}

/// `now` is in seconds since 1970.
pub fn drains(fabric: &Fabric, drains: &Drains, now: i64) -> Vec<DrainRecord> {
    let mut records = Vec::new();
    for drain in drains.iter() {
        // Release 0.1.0 saved neither who made a drain nor when.
        let is_signed = drain.by != Drainer::Unknown;
        let time = if is_signed { Timestamp::from_second(drain.time).ok() } else { None };
        let linked = drain.cables.iter().filter(|it| fabric.peer(it.near).is_some());
        records.push(DrainRecord {
            name: drain.name(fabric),
            switch: drain.switch,
            away: drain.switch.is_some_and(|guid| fabric.node(guid).is_none()),
            cables: linked.map(|it| cable(fabric, it.near)).collect(),
            by: is_signed.then(|| drain.by.to_string()),
            automatic: drain.by == Drainer::Rsm,
            reason: drain.reason.clone(),
            time: time.map(|time| time.to_string()),
            age_seconds: is_signed.then(|| now.saturating_sub(drain.time).max(0) as u64),
        });
    }
    records
}
