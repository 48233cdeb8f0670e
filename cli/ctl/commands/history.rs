//! `rsmctl history`, and the parts of the history that `status`, `events` and `doctor` print.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use mad_wire::PortNum;
use rsm_text::{Severity, Table, count, printable};
use sm_api::{CableValues, HistoryStatus, PastFinding, Port, Request, Timeline, Unrecorded};

use super::arguments::PeriodArgs;
use crate::ctl::formatting::{self, duration, or_dash};
use crate::ctl::{Outcome, Session};

/// The most entries in each part of the text. JSON has more.
const SHOWN: usize = 40;
const SHOWN_GAPS: usize = 10;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A server, a switch, a port or a list of them, even if it is gone
    #[arg(value_name = "NODE[/PORT]")]
    node: String,
    #[command(flatten)]
    period: PeriodArgs,
}

pub(super) fn run(session: &Session, args: Args) -> Outcome {
    let timeline: Timeline = session.ask(&Request::Timeline(args.period.scope(Some(args.node))))?;
    session.show(&timeline, render_nodes).map(|()| true)
}

/// The line of `rsmctl status`, for a history in a file.
pub(super) fn summary(status: Option<&HistoryStatus>) -> Option<String> {
    let status = status?;
    let file = status.file.as_ref()?;
    let limits = format!("{} and {} MiB at most", duration(status.keep_seconds as f64), status.limit_bytes >> 20);
    Some(match &status.since {
        None => format!("{file}, not opened; {limits}"),
        Some(since) => {
            format!("{file}, {:.1} MiB since {}; {limits}", status.bytes as f64 / f64::from(1 << 20), short_time(since))
        }
    })
}

/// A time without its milliseconds.
fn short_time(time: &str) -> String {
    time.parse::<Timestamp>().map_or_else(|_| printable(time).into(), |time| format!("{time:.0}"))
}

fn seconds_between(from: &str, to: &str) -> f64 {
    let times = from.parse::<Timestamp>().ok().zip(to.parse::<Timestamp>().ok());
    times.map_or(0.0, |(from, to)| to.duration_since(from).as_secs_f64())
}

/// Describes the longest gaps in the record, one on each line and the oldest first.
pub(super) fn unrecorded(gaps: &[Unrecorded]) -> Vec<String> {
    let length = |gap: &Unrecorded| gap.from.as_ref().map_or(f64::MAX, |from| seconds_between(from, &gap.to));
    let mut longest: Vec<&Unrecorded> = gaps.iter().collect();
    longest.sort_by(|a, b| length(b).total_cmp(&length(a)));
    longest.truncate(SHOWN_GAPS);
    longest.sort_by_key(|gap| &gap.from);
    let line = |gap: &&Unrecorded| {
        let to = short_time(&gap.to);
        let why = printable(&gap.message);
        match &gap.from {
            Some(from) => format!("from {} to {to} ({}): {why}", short_time(from), duration(length(gap))),
            None => format!("before {to}: {why}"),
        }
    };
    let mut lines: Vec<String> = longest.iter().map(line).collect();
    if gaps.len() > SHOWN_GAPS {
        lines.push(format!("in {}, which --json lists", count(gaps.len() - SHOWN_GAPS, "shorter time")));
    }
    lines
}

/// A heading with its lines indented under it.
fn section(heading: &str, body: &str) -> String {
    if body.is_empty() {
        return format!("{heading}: none on record\n");
    }
    format!("{heading}:\n{}", body.lines().map(|line| format!("  {line}\n")).collect::<String>())
}

fn and_more(more: usize, noun: &str) -> String {
    if more == 0 { String::new() } else { format!("and {}\n", count(more, noun)) }
}

fn when(finding: &PastFinding) -> String {
    let began = format!("{}{}", short_time(&finding.began), if finding.may_be_older { " or earlier" } else { "" });
    match &finding.ended {
        None => format!("since {began}, and still there"),
        Some(ended) if finding.may_have_lasted => {
            format!("from {began}, and still there when rsm stopped looking at {}", short_time(ended))
        }
        Some(ended) => {
            format!("from {began} to {} ({})", short_time(ended), duration(seconds_between(&finding.began, ended)))
        }
    }
}

/// A fault that came again and again is one entry. The worst come first.
fn findings(timeline: &Timeline) -> String {
    const SHOWN_TIMES: usize = 3;
    // A finding that gathers many devices keeps its key while they come and go, and its message names only some.
    let mut by_fault = BTreeMap::<(&str, BTreeSet<_>), Vec<&PastFinding>>::new();
    for finding in &timeline.findings {
        let nodes = finding.ports.iter().map(|port| port.guid).collect();
        by_fault.entry((&finding.key, nodes)).or_default().push(finding);
    }
    let mut faults = Vec::new();
    for times in by_fault.into_values() {
        if let Some(worst) = times.iter().copied().min_by_key(|finding| finding.severity) {
            faults.push((worst, times));
        }
    }
    faults.sort_by_key(|(worst, times)| (worst.severity, &times[0].began));
    let mut text = String::new();
    for (worst, times) in faults.iter().take(SHOWN) {
        text += &format!("{}: {}\n", worst.severity, printable(&worst.message));
        let (earlier, latest) = times.split_at(times.len().saturating_sub(SHOWN_TIMES));
        if let Some(first) = earlier.first() {
            text += &format!(
                "  {} from {} on, and then\n",
                count(earlier.len(), "earlier record"),
                short_time(&first.began)
            );
        }
        for finding in latest {
            let milder =
                if finding.severity == worst.severity { String::new() } else { format!("as a {}, ", finding.severity) };
            text += &format!("  {milder}{}\n", when(finding));
        }
    }
    let unlisted: usize = faults.iter().skip(SHOWN).map(|(_, times)| times.len()).sum();
    section("Findings", &(text + &and_more(unlisted + timeline.findings_omitted, "more finding")))
}

/// Lists the latest events that are at least as severe as `least`. If some are left out, the number of each kind comes
/// first.
fn latest_events(timeline: &Timeline, least: Severity) -> String {
    let events: Vec<_> = timeline.events.iter().filter(|event| event.severity <= least).collect();
    let shown = &events[events.len().saturating_sub(SHOWN)..];
    let mut by_kind = BTreeMap::<&str, usize>::new();
    for events in &timeline.event_counts {
        *by_kind.entry(&events.kind).or_default() += events.count;
    }
    let mut text = String::new();
    if by_kind.values().sum::<usize>() > shown.len() {
        let kinds: Vec<String> = by_kind.iter().map(|(kind, count)| format!("{count} {}", printable(kind))).collect();
        text += &format!("{}. `rsmctl events` lists them\n", kinds.join(", "));
    }
    text.extend(shown.iter().map(|event| formatting::event(event)));
    section("Events", &text)
}

fn errors(timeline: &Timeline) -> String {
    let mut table = Table::new(&["PORT", "FIRST", "LAST", "COUNTED"]);
    for port in timeline.errors.iter().take(SHOWN) {
        let counts: Vec<String> = port.total.errors.iter().map(|(name, count)| format!("{name}={count}")).collect();
        table.row(&[&port.port, &short_time(&port.total.from), &short_time(&port.total.to), &counts.join(" ")]);
    }
    let more = and_more(timeline.errors.len().saturating_sub(SHOWN) + timeline.errors_omitted, "more port");
    section("Errors", &if timeline.errors.is_empty() { String::new() } else { table.to_string() + &more })
}

fn traffic(timeline: &Timeline) -> String {
    let gbps = |rate: Option<f32>| or_dash(rate.map(|rate| format!("{:.1}", rate * 8e-9)));
    let headings = ["PORT", "READ FOR", "SENT", "PEAK", "RECEIVED", "PEAK", "WAIT/S", "BUSIEST AT", "MOST WAIT AT"];
    let mut table = Table::new(&headings);
    let time_of_most = |rates: &[Option<f32>]| {
        let steps = rates.iter().zip(&timeline.traffic.from).filter_map(|(rate, from)| Some(((*rate)?, *from)));
        let (_, from) = steps.filter(|(rate, _)| *rate > 0.0).max_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(format!("{:.0}", Timestamp::from_second(from as i64).ok()?))
    };
    for port in &timeline.traffic.ports {
        let total = &port.total;
        table.row(&[
            &port.port,
            &if total.seconds_read > 0.0 { duration(total.seconds_read) } else { "not read".into() },
            &gbps(total.xmit_bytes_per_second),
            &gbps(total.peak_xmit_bytes_per_second),
            &gbps(total.rcv_bytes_per_second),
            &gbps(total.peak_rcv_bytes_per_second),
            &or_dash(total.xmit_wait_per_second.map(|rate| format!("{rate:.0}"))),
            &or_dash(time_of_most(&port.series.peak_xmit_bytes_per_second)),
            &or_dash(time_of_most(&port.series.xmit_wait_per_second)),
        ]);
    }
    if timeline.traffic.ports.is_empty() {
        section("Traffic", "")
    } else {
        section("Traffic in Gb/s", &table.to_string())
    }
}

fn cables(timeline: &Timeline) -> String {
    if timeline.cables.is_empty() {
        return section("Cables", "");
    }
    let mut table = Table::new(&["PORT", "SERIAL", "SINCE", "RAW BER", "EFFECTIVE BER", "CELSIUS", "RECEIVED DBM"]);
    for cable in &timeline.cables {
        let range = |value: fn(&CableValues) -> Option<f64>, show: fn(f64) -> String| {
            let values = || cable.readings.iter().filter_map(|reading| value(&reading.values));
            match [values().reduce(f64::min), values().reduce(f64::max)].map(|value| value.map(show)) {
                [Some(least), Some(most)] if least != most => format!("{least} to {most}"),
                [least, _] => least.unwrap_or("unknown".into()),
            }
        };
        let ber = |ber: f64| if ber == 0.0 { "0".into() } else { format!("{ber:.0e}") };
        table.row(&[
            &label(&cable.port),
            &or_dash(cable.cable.as_ref().map(|cable| &cable.serial)),
            &short_time(&cable.first_seen),
            &range(|values| values.raw_ber, ber),
            &range(|values| values.effective_ber, ber),
            &range(|values| values.temperature_celsius, |degrees| format!("{degrees:.0}")),
            &range(|values| values.rx_power_dbm, |power| format!("{power:.1}")),
        ]);
    }
    section("Cables", &table.to_string())
}

fn label(port: &Port) -> String {
    if port.port == PortNum::MANAGEMENT { port.node_label() } else { port.to_string() }
}

fn gaps(timeline: &Timeline) -> String {
    if timeline.unrecorded.is_empty() {
        return "rsm was recording all that time.\n".into();
    }
    section("Not on record", &unrecorded(&timeline.unrecorded).join("\n"))
}

fn render_nodes(timeline: &Timeline) -> String {
    let name = |node: &sm_api::PastNode| label(&node.port) + if node.present { "" } else { " (gone)" };
    let names: Vec<String> = timeline.nodes.iter().map(name).collect();
    let heading = format!(
        "{}, from {} to {}\n",
        formatting::joined(&names, ", "),
        short_time(&timeline.since),
        short_time(&timeline.until)
    );
    let events = latest_events(timeline, Severity::Note);
    [heading, findings(timeline), events, errors(timeline), traffic(timeline), cables(timeline), gaps(timeline)]
        .concat()
}

/// For `rsmctl doctor --since`.
pub(super) fn render_fabric(timeline: &Timeline, place: &str) -> String {
    let heading = format!("{place}, from {} to {}:\n", short_time(&timeline.since), short_time(&timeline.until));
    let verdict = match (timeline.has_faults(), timeline.unrecorded.is_empty()) {
        (true, _) => "There were faults in that time. `rsmctl history NODE` has more on each.\n",
        (false, true) => "No fault is on record for that time.\n",
        (false, false) => "No fault is on record, but not all of that time is.\n",
    };
    let events = latest_events(timeline, Severity::Warning);
    [heading, findings(timeline), events, errors(timeline), gaps(timeline), verdict.into()].concat()
}
