//! `rsmctl events`.

use sm_api::{EventFilter, Events, Lapse, Refusal, RefusalKind, Request};

use super::arguments::PeriodArgs;
use super::history;
use crate::ctl::session::remark;
use crate::ctl::{Outcome, Session, formatting};

/// As many as a daemon has in memory.
const USUAL_LAST: u16 = 4096;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Keep printing events as they happen. Without --since, it begins with those since the daemon started
    #[arg(short, long, conflicts_with = "until")]
    follow: bool,
    #[command(flatten)]
    period: PeriodArgs,
    /// Only these kinds, such as link_down,link_up
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    kind: Vec<String>,
    /// Only those that concern a server, a switch, a port or a list of them, even if it is gone
    #[arg(long, value_name = "NODE[/PORT]")]
    node: Option<String>,
    /// List the last N that match
    #[arg(short = 'n', long, value_name = "N", default_value_t = USUAL_LAST)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=20_000))]
    last: u16,
}

/// Names the gaps in the record. That goes to standard error, so that each line of the output is an event.
fn tell_what_is_missing(session: &Session, filter: &EventFilter, found: &Events) {
    if session.json() && filter.after.is_none() {
        return;
    }
    if found.has_earlier {
        remark("note: earlier events match too. -n lists more, and --until goes further back");
    }
    // Without --since, the first event shows where the record begins, so that gap needs no note.
    let is_evident = |reason| reason == Lapse::NotBegun && filter.scope.since.is_none() && !found.events.is_empty();
    let gaps: Vec<_> = found.unrecorded.iter().filter(|gap| !is_evident(gap.reason)).cloned().collect();
    for line in history::unrecorded(&gaps) {
        remark(&format!("note: not on record {line}"));
    }
}

pub(super) fn run(session: &Session, args: Args) -> Outcome {
    let kinds = args.kind.iter().map(|kind| kind.trim().to_ascii_lowercase().replace('-', "_")).collect();
    let mut filter =
        EventFilter { scope: args.period.scope(args.node), kinds, severity: None, last: args.last.into(), after: None };
    // A daemon of release 0.1.0 has no filters, but can answer a request that uses none.
    let is_plain = filter == EventFilter { last: USUAL_LAST.into(), ..EventFilter::default() };
    let request = |filter: &EventFilter, after| match after {
        Some(after) if is_plain => Request::Events { after, wait: true },
        _ => Request::FindEvents(EventFilter { after, ..filter.clone() }),
    };
    let of_this_run = (args.follow && filter.scope.since.is_none()).then_some(0);
    let mut latest: Events = match session.ask(&request(&filter, of_this_run)) {
        Err(Refusal { kind: RefusalKind::Usage, .. }) if is_plain => {
            remark("note: this daemon is too old to keep a history, so these are only the events since it started");
            session.ask(&Request::Events { after: 0, wait: false })?
        }
        latest => latest?,
    };
    if !args.follow {
        session.show(&latest, |latest| latest.events.iter().map(formatting::event).collect())?;
        tell_what_is_missing(session, &filter, &latest);
        return Ok(true);
    }
    let mut after = 0;
    filter.after = Some(0);
    loop {
        tell_what_is_missing(session, &filter, &latest);
        for event in &latest.events {
            session.show(event, formatting::event)?;
        }
        if session.pipe_closed() {
            return Ok(true);
        }
        after = latest.events.last().map_or(after, |last| last.number).max(latest.last_number);
        filter.scope.since = None;
        filter.last = usize::MAX;
        let started = latest.started;
        latest = session.ask(&request(&filter, Some(after)))?;
        if latest.started != started {
            // The daemon has restarted, and numbers its events from the beginning again.
            after = 0;
            latest.last_number = 0;
            latest.events = Vec::new();
        }
    }
}
