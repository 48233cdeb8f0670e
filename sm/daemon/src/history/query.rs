//! Answers about events and findings, from the database and from what is still in memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use rsm_text::{Severity, printable};
use sm_api::{EventCount, EventFilter, Lapse, Moment, PastFinding, PastNode, Refusal, Scope, Timeline, Unrecorded};
use sm_core::fabric::PortId;

use super::archive::{self, Archive, EventHeading};
use super::coverage::{Coverage, unrecorded};
use super::names::{Describe, JobPorts, Names, Subject, concerns};
use super::records::{END_OF_TIME, EventRecord, FindingRecord, Millis, Period, millis, now, rfc3339};
use super::{Shared, series};
use crate::events::KINDS;

const MOST_EVENTS: usize = 20_000;
const TIMELINE_EVENTS: usize = 1000;
const TIMELINE_FINDINGS: usize = 1000;

/// The database may fail, and apart from that the question may be wrong.
pub(super) type Answer<T> = archive::Result<Result<T, Refusal>>;
/// The database, or why there is none to read.
type Database<'a> = Result<&'a Archive, Lapse>;

/// Answers one request. Each method takes the database, or the reason for which there is none, and then answers from
/// memory alone.
pub(super) struct Query {
    shared: Arc<Shared>,
    describe: Describe,
    /// When the question came, which is just before the tick that it waits for.
    now: Millis,
}

/// A question whose times and names have been worked out.
pub(super) struct Search<'a> {
    since: Option<Millis>,
    pub period: Period,
    pub subject: Option<Subject>,
    pub names: Names<'a>,
}

impl Search<'_> {
    /// The subject, if it is some nodes that were named.
    pub fn named(&self) -> Option<&Subject> {
        self.subject.as_ref().filter(|subject| !subject.is_job)
    }
}

/// The events that match, the latest first.
#[derive(Default)]
struct Found {
    events: Vec<EventRecord>,
    /// More match than were wanted.
    has_earlier: bool,
    counts: BTreeMap<(Severity, String), usize>,
}

/// Whether the search goes on past the events that are listed, to count the others.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Count {
    All,
    OnlyListed,
}

impl Query {
    pub fn new(shared: Arc<Shared>, describe: Describe) -> Query {
        Query { shared, describe, now: now() }
    }

    fn search<'a>(&self, database: Database, scope: &Scope, mut names: Names<'a>) -> Answer<Search<'a>> {
        let time = |moment| match moment {
            Moment::Ago(length) => (self.now - millis(length)).max(0),
            Moment::At(time) => time.clamp(0, END_OF_TIME),
        };
        // With no end given it includes what is stamped later than now, as all is after the clock was set back.
        let since = scope.since.map(time);
        let to = scope.until.map_or(END_OF_TIME, time);
        if let Some(since) = since.filter(|&since| since > to.min(self.now)) {
            let since = rfc3339(since);
            let until = rfc3339(to.min(self.now));
            return Ok(Err(Refusal::usage(format!("the period would begin at {since}, after its end at {until}"))));
        }
        if let Ok(archive) = database {
            names.recall(archive)?;
        }
        let subject = scope.node.as_deref().map(|name| names.find(name)).transpose();
        Ok(subject.map(|subject| Search { since, period: Period { from: since.unwrap_or(0), to }, subject, names }))
    }

    fn unrecorded(&self, database: Database, since: Option<Millis>, until: Millis) -> archive::Result<Vec<Unrecorded>> {
        let until = until.min(self.now);
        let archive = match database {
            Ok(archive) => archive,
            Err(lapse) => return Ok(vec![unrecorded(since, until, lapse)]),
        };
        let health = self.shared.health.lock().clone();
        let coverage = Coverage {
            horizon: archive.horizon()?,
            spans: archive.spans(Period { from: 0, to: END_OF_TIME })?,
            run: self.shared.run,
            unsaved_since: health.trouble.is_some().then_some(health.saved),
        };
        Ok(coverage.unrecorded(since, until))
    }

    /// The latest events are taken from memory, so that they are there even if they could not be saved.
    fn find_events(
        &self,
        database: Database,
        search: &Search,
        filter: &EventFilter,
        count: Count,
    ) -> archive::Result<Found> {
        let mut found = Found::default();
        let mut offer = |event: EventHeading| {
            let is_of_kind = filter.kinds.is_empty() || filter.kinds.iter().any(|kind| kind == event.kind);
            let is_bad_enough = filter.severity.is_none_or(|least| event.severity <= least);
            if !is_of_kind || !is_bad_enough || !concerns(search.subject.as_ref(), event.ports) {
                return Ok(ControlFlow::Continue(()));
            }
            *found.counts.entry((event.severity, event.kind.into())).or_default() += 1;
            if found.events.len() < filter.last.min(MOST_EVENTS) {
                found.events.push((event.load)()?);
            } else {
                found.has_earlier = true;
            }
            Ok(if found.has_earlier && count == Count::OnlyListed {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        };
        let this_run = self.shared.run;
        let recent = self.shared.events.after(filter.after.unwrap_or(0));
        for logged in recent.iter().rev() {
            let record = EventRecord::new(this_run, logged);
            let EventRecord { run, number, time, ref kind, severity, ref ports, .. } = record;
            if (search.period.from..=search.period.to).contains(&time) {
                let _ = offer(EventHeading { run, number, kind, severity, ports, load: &|| Ok(record.clone()) })?;
            }
        }
        let first_recent = recent.first().map_or(u64::MAX, |first| first.number);
        let skips_events = filter.after.is_none_or(|after| !recent.is_empty() && first_recent - 1 > after);
        if let Ok(archive) = database
            && skips_events
        {
            archive.each_event(search.period, |event| {
                let is_wanted = match filter.after {
                    Some(after) => event.run == this_run && event.number > after && event.number < first_recent,
                    None => event.run != this_run || event.number < first_recent,
                };
                if is_wanted { offer(event) } else { Ok(ControlFlow::Continue(())) }
            })?;
        }
        Ok(found)
    }

    fn event(&self, record: EventRecord, names: &Names, subject: Option<&Subject>) -> sm_api::Event {
        let EventRecord { run, number, time, kind, severity, message, ports, fields } = record;
        let (ports, ports_omitted) = names.ports(&ports, subject);
        // A script that asks for numbers past the last that it saw must not be given those of an earlier run.
        let number = if run == self.shared.run { number } else { 0 };
        sm_api::Event { number, time: rfc3339(time), severity, kind, message, ports, ports_omitted, fields }
    }

    fn oldest_first(&self, found: Vec<EventRecord>, search: &Search) -> Vec<sm_api::Event> {
        found.into_iter().rev().map(|record| self.event(record, &search.names, search.subject.as_ref())).collect()
    }

    pub fn recent_events(&self, after: u64) -> sm_api::Events {
        let snapshot = self.shared.published.snapshot();
        let run = self.shared.run;
        let names = Names::of_present(&snapshot.fabric, self.describe);
        let recent = self.shared.events.after(after);
        sm_api::Events {
            started: rfc3339(run),
            events: recent.iter().map(|logged| self.event(EventRecord::new(run, logged), &names, None)).collect(),
            last_number: recent.last().map_or(after, |last| last.number),
            has_earlier: false,
            unrecorded: Vec::new(),
        }
    }

    pub fn events(&self, database: Database, filter: &EventFilter) -> Answer<sm_api::Events> {
        if let Some(unknown) = filter.kinds.iter().find(|kind| !KINDS.contains(&kind.as_str())) {
            let unknown = printable(unknown);
            let known = KINDS.join(", ");
            return Ok(Err(Refusal::usage(format!("no event is of the kind `{unknown}`. The kinds are {known}"))));
        }
        let snapshot = self.shared.published.snapshot();
        let search = match self.search(database, &filter.scope, Names::of_present(&snapshot.fabric, self.describe))? {
            Ok(search) => search,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let last_number = self.shared.events.last_number();
        let Found { events, has_earlier, .. } = self.find_events(database, &search, filter, Count::OnlyListed)?;
        let last_number =
            events.first().filter(|it| it.run == self.shared.run).map_or(last_number, |it| it.number.max(last_number));
        let since = match events.last() {
            Some(oldest) if has_earlier => Some(oldest.time),
            _ => search.since,
        };
        let unrecorded = match filter.after {
            Some(_) => Vec::new(),
            None => self.unrecorded(database, since, search.period.to)?,
        };
        let started = rfc3339(self.shared.run);
        let events = self.oldest_first(events, &search);
        Ok(Ok(sm_api::Events { started, events, last_number, has_earlier, unrecorded }))
    }

    /// Oldest first, and how many are left out.
    fn findings(&self, database: Database, search: &Search) -> archive::Result<(Vec<PastFinding>, usize)> {
        let subject = search.subject.as_ref();
        let is_wanted = |it: &&FindingRecord| it.began <= search.period.to && concerns(subject, &it.finding.ports);
        let mut records: Vec<FindingRecord> =
            self.shared.pending.lock().open_findings().filter(is_wanted).cloned().collect();
        let standing: BTreeMap<String, Millis> = records.iter().map(|it| (it.finding.key.clone(), it.began)).collect();
        let mut total = records.len();
        let keep_the_worst = |records: &mut Vec<FindingRecord>| {
            records.sort_by_key(|it| (it.finding.severity, Reverse(it.ended.unwrap_or(Millis::MAX))));
            records.truncate(TIMELINE_FINDINGS);
        };
        if let Ok(archive) = database {
            let add = |mut record: FindingRecord| {
                if standing.get(&record.finding.key) == Some(&record.began) {
                    return;
                }
                // Its end could not be written.
                if record.ended.is_none() {
                    record.ended = Some(record.began);
                    record.may_have_lasted = true;
                }
                total += 1;
                records.push(record);
                if records.len() >= 2 * TIMELINE_FINDINGS {
                    keep_the_worst(&mut records);
                }
            };
            archive.each_finding(search.period, |ports| concerns(subject, ports), add)?;
        }
        keep_the_worst(&mut records);
        records.sort_by_key(|record| record.began);
        let omitted = total - records.len();
        let describe = |FindingRecord { finding, began, may_be_older, ended, may_have_lasted }| {
            let (ports, ports_omitted) = search.names.ports(&finding.ports, subject);
            PastFinding {
                key: finding.key,
                kind: finding.kind,
                severity: finding.severity,
                message: finding.message,
                action: finding.action,
                ports,
                ports_omitted,
                began: rfc3339(began),
                may_be_older,
                ended: ended.map(rfc3339),
                may_have_lasted,
            }
        };
        Ok((records.into_iter().map(describe).collect(), omitted))
    }

    pub fn timeline(&self, database: Database, scope: &Scope, job: Option<&JobPorts>) -> Answer<Timeline> {
        let snapshot = self.shared.published.snapshot();
        let search = self.search(database, scope, Names::of_present(&snapshot.fabric, self.describe))?;
        let mut search = match search.and_then(series::check_size) {
            Ok(search) => search,
            Err(refusal) => return Ok(Err(refusal)),
        };
        if let Some(job) = job {
            search.subject = Some(search.names.of_job(job));
        }
        let filter = EventFilter { last: TIMELINE_EVENTS, ..EventFilter::default() };
        let Found { events, counts, .. } = self.find_events(database, &search, &filter, Count::All)?;
        let links = events.iter().filter(|event| event.kind.starts_with("link_") && event.ports.len() == 2);
        let former_ends: Vec<PortId> = links.flat_map(|event| event.ports.clone()).collect();
        let (findings, findings_omitted) = self.findings(database, &search)?;
        let horizon = database.map_or(Ok(self.shared.run), |archive| archive.horizon().map(|(time, _)| time))?;
        let until = search.period.to.min(self.now);
        let node = |&id| PastNode { port: search.names.port(id), present: snapshot.fabric.node(id.node).is_some() };
        let mut timeline = Timeline {
            since: rfc3339(search.since.unwrap_or(horizon.min(until))),
            until: rfc3339(until),
            nodes: search.named().iter().flat_map(|subject| &subject.ports).map(node).collect(),
            findings,
            findings_omitted,
            events: self.oldest_first(events, &search),
            event_counts: counts
                .into_iter()
                .map(|((severity, kind), count)| EventCount { kind, severity, count })
                .collect(),
            unrecorded: self.unrecorded(database, search.since, until)?,
            ..Timeline::default()
        };
        if let Ok(archive) = database {
            (timeline.errors, timeline.errors_omitted) = series::errors(archive, &search, former_ends)?;
            timeline.traffic = series::traffic(archive, &search, (self.now, &|shard| self.shared.totals(shard)))?;
            timeline.cables = series::cables(archive, &search)?;
        }
        Ok(Ok(timeline))
    }
}
