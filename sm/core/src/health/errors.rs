//! The rules for error counters: bad cables, flapping links and dropped packets.

use std::time::Duration;

use rsm_text::count;
use rustc_hash::FxHashSet;

use super::diagnosis::Diagnosis;
use super::finding::{some_of, span};
use super::{Kind, Severity};
use crate::counters::{Counter, Counts, Record, Restart, merging_time};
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
/// A link flaps if it has lately gone down this often.
pub(super) const FLAPS: u64 = 3;
/// A host's link goes down about this often as it boots: for the firmware, the boot loader and the driver.
pub(super) const DOWNS_IN_A_BOOT: u64 = 3;
/// At most this many cables whose errors have stopped get a note of their own. The rest share one.
const MOST_NOTES: usize = 10;

pub(super) const RESEAT: &str = "Reseat and clean both ends, then replace the cable if it goes on. `rsmctl port drain` \
                                 takes it out of routing meanwhile.";

/// The errors that a link may have in a minute: three at 4x QDR, and in proportion to its rate.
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

/// Whether the errors that a port counted in `time` show a damaged signal.
///
/// A recovery stalls the link, so its limit does not grow with the rate. One integrity error or buffer overrun is
/// enough, since each already stands for many errors in a row.
pub fn is_bad_signal(errors: &Counts, time: Duration, mbps: Option<u32>) -> bool {
    exceeds(sum(errors, &SIGNAL), time, mbps)
        || exceeds(errors[Counter::LinkErrorRecovery], time, None)
        || errors[Counter::LocalLinkIntegrityErrors] > 0
        || errors[Counter::ExcessiveBufferOverruns] > 0
}

/// Whether the port's last reading showed signal errors, but too few to judge by. They may have only just begun.
pub fn has_few_new_errors(record: &Record, mbps: Option<u32>) -> bool {
    let Some(last) = record.bursts().last().filter(|burst| Some(burst.to) == record.read_at()) else { return false };
    let errors = last.errors.counts();
    sum(&errors, &SIGNAL) > 0 && !is_bad_signal(&errors, last.to.saturating_sub(last.from), mbps)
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
    diagnosis: &Diagnosis,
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
        Some((*errors, diagnosis.evidence.now.saturating_sub(burst.from)))
    });
    let (errors, time) = stretches.filter(|(errors, time)| too_many(errors, *time)).last()?;
    let expected = sum(&errors, counters) as f64 * quiet.div_duration_f64(time.saturating_sub(quiet));
    (quiet < diagnosis.evidence.memory / 3 || expected < MANY).then_some((errors, time))
}

fn mbps(diagnosis: &Diagnosis, id: PortId) -> Option<u32> {
    diagnosis.fabric.node(id.node)?.mbps(id.port)
}

/// Whether the reboot of one end explains the cable's losses of link. Each of them counts errors.
fn has_rebooted(diagnosis: &Diagnosis, id: PortId) -> bool {
    let counter_table = &diagnosis.evidence.counter_table;
    let ends = || [Some(id), diagnosis.fabric.peer(id)].into_iter().flatten();
    let downs = ends().filter_map(|end| Some(counter_table.get(end)?.recent_errors()[Counter::LinkDowned])).max();
    downs <= Some(DOWNS_IN_A_BOOT)
        && ends().any(|end| counter_table.restart(diagnosis.fabric, end) == Some(Restart::Rebooted))
}

/// The last reading of a port that showed a sign of a reboot at either end of its cable.
fn booted(record: &Record) -> Duration {
    let last_down = record.bursts().iter().rfind(|burst| burst.has_link_down()).map(|burst| burst.to);
    last_down.max(record.restarted_at()).unwrap_or_default()
}

fn is_down(diagnosis: &Diagnosis, id: PortId) -> bool {
    diagnosis.fabric.port(id).is_none_or(|port| !port.info.state.is_up())
}

/// Reports the cables that flap, or whose signal is damaged.
pub(super) fn bad_cables(diagnosis: &mut Diagnosis) {
    for (cable, ends) in diagnosis.cables_where(|record| !record.bursts().is_empty()) {
        // What an earlier cable counted says nothing of this one. Each end goes by the times of its own readings.
        let noticed = diagnosis.evidence.cables.replaced_at(cable);
        let replaced = |record: &Record| noticed.map_or(Duration::ZERO, |noticed| plugged_in(record, noticed));
        if has_rebooted(diagnosis, cable) {
            bad_signal(diagnosis, &ends, |record| booted(record).max(replaced(record)));
        } else {
            flapping(diagnosis, &ends, replaced);
            bad_signal(diagnosis, &ends, replaced);
        }
    }
}

/// The time from which a port's errors are those of the new cable whose serial number was read at `noticed`. That is
/// the reading which showed the old one being pulled, once it is sure that the port has been read since.
fn plugged_in(record: &Record, noticed: Duration) -> Duration {
    if record.read_at() < Some(noticed) {
        return noticed;
    }
    let pulled = record.bursts().iter().rfind(|burst| burst.has_link_down() && burst.from < noticed);
    pulled.map_or(noticed, |burst| burst.to)
}

/// Checks one cable's losses of link from the time that `since` gives, by the end that counted more of them.
fn flapping(diagnosis: &mut Diagnosis, ends: &[(PortId, &Record)], since: impl Fn(&Record) -> Duration) {
    let now = diagnosis.evidence.now;
    let by_end = ends.iter().filter_map(|&(id, record)| {
        let since = since(record);
        let bursts = record.bursts().iter().filter(|burst| burst.from >= since);
        let first = bursts.clone().find(|burst| burst.has_link_down())?;
        let downs = bursts.fold(0u64, |sum, burst| sum.saturating_add(burst.errors.get(Counter::LinkDowned)));
        Some((downs, now.saturating_sub(first.from), id))
    });
    if let Some((downs, time, id)) = by_end.max()
        && downs >= FLAPS
    {
        let does = format!("flaps: its link went down {} in {}", count(downs as usize, "time"), span(time));
        diagnosis.blame(Kind::Flapping, Severity::Error, id, &does, RESEAT);
    }
}

/// Checks the errors that one cable's ends have counted from the time that `since` gives.
fn bad_signal(diagnosis: &mut Diagnosis, ends: &[(PortId, &Record)], since: impl Fn(&Record) -> Duration) {
    let mut first_bad_end = None;
    let mut evidence = Vec::new();
    for &(id, record) in ends {
        if is_down(diagnosis, id) {
            continue;
        }
        let mbps = mbps(diagnosis, id);
        let is_bad = |errors: &Counts, time| is_bad_signal(errors, time, mbps);
        if let Some((errors, time)) = stretch(diagnosis, record, since(record), &SIGNAL, is_bad) {
            first_bad_end = first_bad_end.or(Some(id));
            evidence.push(describe_signal(&diagnosis.fabric.label(id), &errors, time, mbps));
        }
    }
    if let Some(id) = first_bad_end {
        diagnosis.blame(Kind::LinkErrors, Severity::Error, id, &format!("has errors: {}", evidence.join("; ")), RESEAT);
    }
}

/// The port's recent discards, if they are too many.
pub(super) fn discards(diagnosis: &Diagnosis, id: PortId) -> Option<String> {
    too_many(diagnosis, id, &[Counter::XmitDiscards])
}

fn too_many(diagnosis: &Diagnosis, id: PortId, counters: &[Counter]) -> Option<String> {
    let over = |errors: &Counts, time| exceeds(sum(errors, counters), time, mbps(diagnosis, id));
    let (errors, time) = stretch(diagnosis, diagnosis.evidence.counter_table.get(id)?, Duration::ZERO, counters, over)?;
    Some(format!("{} counted {} in {}", diagnosis.fabric.label(id), list(&errors, counters), span(time)))
}

/// Reports discards and P_Key violations. The discards of `congested` ports have been reported with the congestion.
pub(super) fn dropped_packets(diagnosis: &mut Diagnosis, congested: &FxHashSet<PortId>) {
    for (id, record) in diagnosis.records().filter(|(_, record)| !record.bursts().is_empty()) {
        // What is routed to a port while it is down is discarded there.
        let last = record.bursts().iter().rfind(|burst| burst.errors.get(Counter::XmitDiscards) > 0);
        let went_down = record.bursts().iter().rfind(|burst| burst.has_link_down());
        let came_with_the_loss = last.zip(went_down).is_some_and(|(last, down)| {
            let is_near = last.to.max(down.to) < last.from.min(down.from) + merging_time(diagnosis.evidence.memory);
            last.has_link_down() || is_near
        });
        let was_down = is_down(diagnosis, id) || came_with_the_loss;
        if !was_down
            && !congested.contains(&id)
            && let Some(evidence) = discards(diagnosis, id)
        {
            let action = "The far end does not take packets in time, or they exceed the link's MTU. Check that \
                          device's driver and load, and the MTU that the senders use.";
            diagnosis.blame(Kind::Discards, Severity::Warning, id, &format!("discards packets: {evidence}"), action);
        }
        if let Some(evidence) = too_many(diagnosis, id, &CONSTRAINTS) {
            let does = format!("drops packets of a partition that it is not in: {evidence}");
            let action = "Find the program that uses that P_Key. `rsmctl partitions why` says who may talk.";
            diagnosis.blame(Kind::Partition, Severity::Warning, id, &does, action);
        }
    }
}

/// Notes on counters that raise no alarm: they are stuck, have stopped, or rise within the limit.
pub(super) fn notes(diagnosis: &mut Diagnosis) {
    let stuck = saturated(diagnosis);
    past(diagnosis, &stuck);
}

/// Notes the saturated counters, and returns the cables on which an error counter is among them.
fn saturated(diagnosis: &mut Diagnosis) -> FxHashSet<PortId> {
    let stuck = diagnosis.cables_where(|record| !record.saturated().is_empty());
    let stuck: Vec<_> = stuck.into_iter().filter(|(cable, _)| !diagnosis.is_blamed(*cable)).flat_map(|c| c.1).collect();
    if !stuck.is_empty() {
        let names = |record: &Record| record.saturated().iter().map(Counter::name).collect::<Vec<_>>().join(", ");
        let examples =
            some_of(stuck.iter().map(|&(id, record)| format!("{} ({})", diagnosis.fabric.label(id), names(record))));
        let message = format!("counters are saturated, so nothing shows whether they still rise, on {examples}");
        let action = "An rsm master clears them, unless it is set not to. Otherwise run `perfquery -R LID PORT`.";
        let ports: Vec<PortId> = stuck.iter().map(|(id, _)| *id).collect();
        diagnosis.add(Kind::SaturatedCounter, Severity::Note, &ports, message, action);
    }
    let with_errors = stuck.iter().filter(|(_, record)| record.saturated().iter().any(Counter::is_error));
    with_errors.map(|&(id, _)| diagnosis.fabric.cable(id)).collect()
}

/// Notes the cables that have counted errors and have no other finding, worst first.
fn past(diagnosis: &mut Diagnosis, stuck: &FxHashSet<PortId>) {
    let shown: Vec<Counter> = SIGNAL.into_iter().chain([Counter::LinkDowned, Counter::XmitDiscards]).collect();
    // Every reboot adds a few losses of link.
    let weigh = |totals: Counts| {
        sum(&totals, &SIGNAL).saturating_add(totals[Counter::LinkDowned] / 32 + totals[Counter::XmitDiscards] / 100)
    };
    let known = &diagnosis.evidence.cables;
    let weight = |id: PortId, record: &Record| weigh(known.totals_of_cable(id, record));
    let is_unreported = |cable| !diagnosis.is_blamed(cable) && !stuck.contains(&cable);
    let cables = diagnosis
        .cables_where(|record| weigh(record.totals()) > 0)
        .into_iter()
        .filter(|(cable, _)| is_unreported(*cable));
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
            format!("{} has counted {}, {trend}", diagnosis.fabric.label(id), list(&totals, &shown))
        };
        let evidence = ends.iter().map(describe).collect::<Vec<_>>().join("; ");
        let message = format!("{} has had errors: {evidence}", diagnosis.cable_label(ends[0].0));
        diagnosis.add(Kind::PastErrors, Severity::Note, &[ends[0].0], message, action);
    }
    if !rest.is_empty() {
        let message =
            format!("fewer errors, none over the limit, were counted on {}", count(rest.len(), "other cable"));
        diagnosis.add(Kind::PastErrors, Severity::Note, &rest, message, "`rsmctl counters --errors` lists them.");
    }
}
