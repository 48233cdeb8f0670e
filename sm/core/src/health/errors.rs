//! What error counters say about cables.

use std::time::Duration;

use rsm_text::count;
use rustc_hash::FxHashSet;

use super::case::Case;
use super::finding::{some_of, span};
use super::{Kind, Severity};
use crate::counters::{Counter, Counts, Record, Restart};
use crate::fabric::PortId;

/// Counted by the end that receives a damaged signal. PortRcvRemotePhysicalErrors is not among them: it counts packets
/// that an earlier cable damaged.
const SIGNAL: [Counter; 5] = [
    Counter::SymbolErrors,
    Counter::RcvErrors,
    Counter::LinkErrorRecovery,
    Counter::LocalLinkIntegrityErrors,
    Counter::ExcessiveBufferOverruns,
];
const CONSTRAINTS: [Counter; 2] = [Counter::XmitConstraintErrors, Counter::RcvConstraintErrors];
pub(super) const FLAPS: u64 = 3;
/// A host's link goes down about this often as it boots: for the firmware, the boot loader and the driver.
pub(super) const DOWNS_IN_A_BOOT: u64 = 3;
/// Notes on cables whose errors have stopped. The rest share one.
const MOST_NOTES: usize = 10;

pub(super) const RESEAT: &str = "Reseat and clean both ends, then replace the cable if it goes on. `rsmctl port drain` \
                                 takes it out of routing meanwhile.";

/// Errors a minute: three at 4x QDR, and in proportion to the rate.
fn limit(mbps: Option<u32>) -> f64 {
    3.0 * f64::from(mbps.unwrap_or(40_000)) / 40_000.0
}

fn sum(counts: &Counts, counters: &[Counter]) -> u64 {
    counters.iter().fold(0, |sum, &counter| sum.saturating_add(counts[counter]))
}

/// A short look gets a whole minute's allowance, so that one stray error is no alarm.
fn exceeds(errors: u64, time: Duration, mbps: Option<u32>) -> bool {
    errors as f64 > limit(mbps) * (time.as_secs_f64() / 60.0).max(1.0)
}

/// Each of the last two counters already stands for many errors in a row, and a recovery stalls the link.
pub fn is_bad_signal(errors: &Counts, time: Duration, mbps: Option<u32>) -> bool {
    exceeds(sum(errors, &SIGNAL), time, mbps)
        || exceeds(errors[Counter::LinkErrorRecovery], time, None)
        || sum(errors, &SIGNAL[3..]) > 0
}

pub(super) fn describe_signal(port: &str, errors: &Counts, time: Duration, mbps: Option<u32>) -> String {
    let limit = (limit(mbps) * 10.0).round() / 10.0;
    format!("{port} counted {} in {}, where the limit is {limit} a minute", list(errors, &SIGNAL), span(time))
}

/// `SymbolErrorCounter 12, PortRcvErrors 3`.
fn list(counts: &Counts, counters: &[Counter]) -> String {
    let named = counters.iter().filter(|&&counter| counts[counter] > 0);
    named.map(|&counter| format!("{} {}", counter.name(), counts[counter])).collect::<Vec<_>>().join(", ")
}

/// The longest stretch up to now whose errors `too_many` objects to, so that a quiet past does not hide a new fault.
/// `None` also once the errors have plainly stopped: at their rate, the quiet since would have brought many more.
fn stretch(
    case: &Case,
    record: &Record,
    since: Duration,
    counters: &[Counter],
    too_many: impl Fn(&Counts, Duration) -> bool,
) -> Option<(Counts, Duration)> {
    const MANY: f64 = 20.0;
    let bursts = record.bursts().iter().rev().take_while(|burst| burst.from >= since);
    let bursts = bursts.filter(|burst| sum(&burst.errors.counts(), counters) > 0);
    let quiet = record.read_at()?.saturating_sub(bursts.clone().next()?.to);
    let stretches = bursts.scan(Counts::default(), |errors, burst| {
        *errors = errors.plus(&burst.errors);
        Some((*errors, case.evidence.now.saturating_sub(burst.from)))
    });
    let (errors, time) = stretches.filter(|(errors, time)| too_many(errors, *time)).last()?;
    let expected = sum(&errors, counters) as f64 * quiet.div_duration_f64(time.saturating_sub(quiet));
    (quiet < case.evidence.memory / 3 || expected < MANY).then_some((errors, time))
}

fn mbps(case: &Case, id: PortId) -> Option<u32> {
    case.fabric.node(id.node)?.mbps(id.port)
}

/// When the reboot of one end was over, if that explains the cable's losses of link. Each of them counts errors.
fn rebooted(case: &Case, id: PortId) -> Option<Duration> {
    let ledger = &case.evidence.ledger;
    let ends = || [Some(id), case.fabric.peer(id)].into_iter().flatten();
    let downs = ends().filter_map(|end| Some(ledger.get(end)?.recent_errors()[Counter::LinkDowned])).max();
    let end = ends().find(|&end| ledger.restart(case.fabric, end) == Some(Restart::Rebooted))?;
    let back = ledger.get(end)?.restarted_at().filter(|_| downs <= Some(DOWNS_IN_A_BOOT))?;
    let bursts = ends().filter_map(|end| ledger.get(end)).flat_map(Record::bursts);
    bursts.filter(|burst| burst.errors.get(Counter::LinkDowned) > 0).map(|burst| burst.to).chain([back]).max()
}

fn is_down(case: &Case, id: PortId) -> bool {
    case.fabric.port(id).is_none_or(|port| !port.info.state.is_up())
}

pub(super) fn bad_cables(case: &mut Case) {
    let now = case.evidence.now;
    for (cable, ends) in case.cables_where(|record| !record.bursts().is_empty()) {
        let booted = rebooted(case, cable);
        // What an earlier cable counted says nothing of this one.
        let replaced = case.evidence.cables.replaced_at(cable);
        let flaps = ends.iter().filter_map(|&(id, record)| {
            let bursts = record.bursts().iter().filter(|burst| Some(burst.from) >= replaced);
            let first = bursts.clone().find(|burst| burst.errors.get(Counter::LinkDowned) > 0)?;
            let downs = bursts.fold(0u64, |sum, burst| sum.saturating_add(burst.errors.get(Counter::LinkDowned)));
            Some((downs, now.saturating_sub(first.from), id))
        });
        if let Some((downs, time, id)) = flaps.max().filter(|flaps| flaps.0 >= FLAPS && booted.is_none()) {
            let does = format!("flaps: its link went down {} in {}", count(downs as usize, "time"), span(time));
            case.blame(Kind::Flapping, Severity::Error, id, &does, RESEAT);
        }
        let bad = ends.iter().filter(|(id, _)| !is_down(case, *id)).filter_map(|&(id, record)| {
            let mbps = mbps(case, id);
            let (errors, time) =
                stretch(case, record, booted.max(replaced).unwrap_or_default(), &SIGNAL, |errors, time| {
                    is_bad_signal(errors, time, mbps)
                })?;
            Some((id, describe_signal(&case.fabric.label(id), &errors, time, mbps)))
        });
        let (ports, evidence): (Vec<_>, Vec<_>) = bad.unzip();
        if let Some(&id) = ports.first() {
            case.blame(Kind::LinkErrors, Severity::Error, id, &format!("has errors: {}", evidence.join("; ")), RESEAT);
        }
    }
}

/// The port's recent discards, if they are too many.
pub(super) fn discards(case: &Case, id: PortId) -> Option<String> {
    too_many(case, id, &[Counter::XmitDiscards])
}

fn too_many(case: &Case, id: PortId, counters: &[Counter]) -> Option<String> {
    let over = |errors: &Counts, time| exceeds(sum(errors, counters), time, mbps(case, id));
    let (errors, time) = stretch(case, case.evidence.ledger.get(id)?, Duration::ZERO, counters, over)?;
    Some(format!("{} counted {} in {}", case.fabric.label(id), list(&errors, counters), span(time)))
}

/// `congested` ports have had their discards put down to that.
pub(super) fn dropped_packets(case: &mut Case, congested: &FxHashSet<PortId>) {
    for (id, record) in case.records().filter(|(_, record)| !record.bursts().is_empty()) {
        // What is routed to a port while it is down is discarded there.
        let last = record.bursts().iter().rfind(|burst| burst.errors.get(Counter::XmitDiscards) > 0);
        let was_down = is_down(case, id) || last.is_some_and(|burst| burst.errors.get(Counter::LinkDowned) > 0);
        if let Some(evidence) = discards(case, id).filter(|_| !was_down && !congested.contains(&id)) {
            let action = "The far end does not take packets in time, or they exceed the link's MTU. Check that \
                          device's driver and load, and the MTU that the senders use.";
            case.blame(Kind::Discards, Severity::Warning, id, &format!("discards packets: {evidence}"), action);
        }
        if let Some(evidence) = too_many(case, id, &CONSTRAINTS) {
            let does = format!("drops packets of a partition that it is not in: {evidence}");
            let action = "Find the program that uses that P_Key. `rsmctl partitions why` says who may talk.";
            case.blame(Kind::Partition, Severity::Warning, id, &does, action);
        }
    }
}

/// Notes on counters that raise no alarm: they are stuck, have stopped, or rise within the limit.
pub(super) fn quiet(case: &mut Case) {
    let stuck = saturated(case);
    past(case, &stuck);
}

/// Gives the cables whose error counters are among them.
fn saturated(case: &mut Case) -> FxHashSet<PortId> {
    let stuck = case.cables_where(|record| !record.saturated().is_empty());
    let stuck: Vec<_> = stuck.into_iter().filter(|(cable, _)| !case.is_blamed(*cable)).flat_map(|c| c.1).collect();
    if !stuck.is_empty() {
        let names = |record: &Record| record.saturated().iter().map(Counter::name).collect::<Vec<_>>().join(", ");
        let examples =
            some_of(stuck.iter().map(|&(id, record)| format!("{} ({})", case.fabric.label(id), names(record))));
        let message = format!("counters are saturated, so nothing shows whether they still rise, on {examples}");
        let action = "An rsm master clears them, unless it is set not to. Otherwise run `perfquery -R LID PORT`.";
        let ports: Vec<PortId> = stuck.iter().map(|(id, _)| *id).collect();
        case.add(Kind::SaturatedCounter, Severity::Note, &ports, message, action);
    }
    let with_errors = stuck.iter().filter(|(_, record)| record.saturated().iter().any(Counter::is_error));
    with_errors.map(|&(id, _)| case.fabric.cable(id)).collect()
}

fn past(case: &mut Case, stuck: &FxHashSet<PortId>) {
    let shown: Vec<Counter> = SIGNAL.into_iter().chain([Counter::LinkDowned, Counter::XmitDiscards]).collect();
    // Every reboot adds a few losses of link.
    let weigh = |totals: Counts| {
        sum(&totals, &SIGNAL).saturating_add(totals[Counter::LinkDowned] / 32 + totals[Counter::XmitDiscards] / 100)
    };
    let known = &case.evidence.cables;
    let weight = |id: PortId, record: &Record| weigh(known.totals_of_cable(id, record));
    let is_news = |cable| !case.is_blamed(cable) && !stuck.contains(&cable);
    let cables =
        case.cables_where(|record| weigh(record.totals()) > 0).into_iter().filter(|(cable, _)| is_news(*cable));
    let mut cables: Vec<_> = cables.map(|(_, ends)| ends).collect();
    for ends in &mut cables {
        ends.retain(|&(id, record)| weight(id, record) > 0);
    }
    cables.retain(|ends| !ends.is_empty());
    cables.sort_by_cached_key(|ends| {
        let worst = ends.iter().map(|&(id, record)| (sum(&record.recent_errors(), &SIGNAL), weight(id, record))).max();
        std::cmp::Reverse(worst)
    });
    let action = "Nothing, unless they rise. `rsmctl doctor --interval 300` watches them for five minutes under load.";
    let rest: Vec<PortId> = cables.iter().skip(MOST_NOTES).map(|ends| ends[0].0).collect();
    for ends in cables.iter().take(MOST_NOTES) {
        let describe = |&(id, record): &(PortId, &Record)| {
            let totals = known.totals_of_cable(id, record);
            // The port's recent errors may include those of an earlier cable.
            let trend = match sum(&record.recent_errors(), &shown).min(sum(&totals, &shown)) {
                0 => "none of them new".into(),
                new => format!("{new} of them lately, which have stopped or are within the limit"),
            };
            format!("{} has counted {}, {trend}", case.fabric.label(id), list(&totals, &shown))
        };
        let evidence = ends.iter().map(describe).collect::<Vec<_>>().join("; ");
        let message = format!("{} has had errors: {evidence}", case.cable_label(ends[0].0));
        case.add(Kind::PastErrors, Severity::Note, &[ends[0].0], message, action);
    }
    if !rest.is_empty() {
        let message =
            format!("fewer errors, none over the limit, were counted on {}", count(rest.len(), "other cable"));
        case.add(Kind::PastErrors, Severity::Note, &rest, message, "`rsmctl counters --errors` lists them.");
    }
}
