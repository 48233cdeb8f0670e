//! What waits to be written, and the findings and stretches of time that are still open.

use std::collections::BTreeMap;

use sm_api::Lapse;

use super::records::{Batch, FindingRecord, Millis, OpenFinding, Period};

/// Records that may wait. It is enough for errors on every port of the largest fabric at once.
const MOST_WAITING: usize = 200_000;
/// A process that has not run for this long was frozen, or the clock was set.
const LONGEST_PAUSE: Millis = 30_000;

#[derive(Default)]
pub(super) struct Pending {
    /// Without a database nothing waits.
    is_wanted: bool,
    batch: Batch,
    /// When records were dropped for want of room.
    dropped: Option<Period>,
    open_findings: BTreeMap<String, FindingRecord>,
    /// When the findings were last looked for. `None` while nobody looks.
    examined: Option<Millis>,
    /// When each stretch of time began that still goes on.
    open_spans: BTreeMap<Option<Lapse>, Millis>,
    last_tick: Millis,
}

impl Pending {
    pub fn set_wanted(&mut self, is_wanted: bool) {
        self.is_wanted = is_wanted;
        if !is_wanted {
            (self.batch, self.dropped, self.open_spans) = Default::default();
        }
    }

    /// Adds records about `period`, or notes that they were lost.
    pub fn add(&mut self, period: Period, add: impl FnOnce(&mut Batch)) {
        if self.is_wanted && self.batch.len() < MOST_WAITING {
            add(&mut self.batch);
        } else if self.is_wanted {
            let earlier = self.dropped.unwrap_or(period);
            self.dropped = Some(Period { from: earlier.from.min(period.from), to: earlier.to.max(period.to) });
        }
    }

    /// Notes that rsm is still running, and what it is failing to see.
    pub fn tick(&mut self, now: Millis, lapses: &[Lapse]) {
        if !(self.last_tick..=self.last_tick + LONGEST_PAUSE).contains(&now) || self.open_spans.is_empty() {
            self.open_spans.clear();
            self.last_tick = now;
        }
        // A lapse may have begun just after the last tick, and have ended just before this one.
        let holding: Vec<Option<Lapse>> = lapses.iter().copied().map(Some).chain([None]).collect();
        for &lapse in &holding {
            self.open_spans.entry(lapse).or_insert(self.last_tick);
        }
        for (lapse, began) in self.open_spans.clone() {
            self.add(Period { from: self.last_tick, to: now }, |batch| _ = batch.spans.insert((lapse, began), now));
        }
        self.open_spans.retain(|lapse, _| holding.contains(lapse));
        self.last_tick = now;
    }

    pub fn set_findings(&mut self, now: Millis, findings: Vec<OpenFinding>) {
        let may_be_older = self.examined.replace(now).is_none();
        let mut before = std::mem::take(&mut self.open_findings);
        for finding in findings {
            let (record, has_changed) = match before.remove(&finding.key) {
                Some(mut record) => {
                    let has_changed = absorb(&mut record.finding, finding);
                    (record, has_changed)
                }
                None => {
                    (FindingRecord { finding, began: now, may_be_older, ended: None, may_have_lasted: false }, true)
                }
            };
            if has_changed {
                self.add_finding(now, record.clone());
            }
            self.open_findings.insert(record.finding.key.clone(), record);
        }
        for record in before.into_values() {
            self.add_finding(now, FindingRecord { ended: Some(now), ..record });
        }
    }

    pub fn suspend_findings(&mut self) {
        let Some(examined) = self.examined.take() else { return };
        for record in std::mem::take(&mut self.open_findings).into_values() {
            self.add_finding(examined, FindingRecord { ended: Some(examined), may_have_lasted: true, ..record });
        }
    }

    fn add_finding(&mut self, now: Millis, record: FindingRecord) {
        let key = (record.finding.key.clone(), record.began);
        self.add(Period { from: now, to: now }, |batch| _ = batch.findings.insert(key, record));
    }

    pub fn open_findings(&self) -> impl Iterator<Item = &FindingRecord> {
        self.open_findings.values()
    }

    /// Whether there is more to write than that time has passed.
    pub fn has_news(&self) -> bool {
        self.batch.len() > self.batch.spans.len() || self.batch.spans.len() > self.open_spans.len()
    }

    pub fn take(&mut self) -> Batch {
        let mut batch = std::mem::take(&mut self.batch);
        if let Some(Period { from, to }) = self.dropped.take() {
            batch.spans.insert((Some(Lapse::Overflow), from), to);
        }
        batch
    }

    /// Takes back a batch that could not be written.
    pub fn put_back(&mut self, mut batch: Batch) {
        batch.append(std::mem::take(&mut self.batch));
        self.batch = batch;
    }
}

/// A finding on record keeps its worst severity with the words for that, and every port that it has concerned. Words
/// alone are no change, since many hold a count or an age. Returns whether it has changed.
fn absorb(recorded: &mut OpenFinding, mut latest: OpenFinding) -> bool {
    let mut known = recorded.ports.clone();
    known.sort_unstable();
    latest.ports.retain(|port| known.binary_search(port).is_err());
    let has_changed = latest.severity < recorded.severity || !latest.ports.is_empty();
    if has_changed && latest.severity <= recorded.severity {
        (recorded.severity, recorded.message, recorded.action) = (latest.severity, latest.message, latest.action);
    }
    recorded.ports.extend(latest.ports);
    has_changed
}

#[cfg(test)]
mod tests {
    use mad_wire::Guid;
    use rsm_text::Severity;
    use sm_core::fabric::PortId;

    use super::super::records::ErrorRecord;
    use super::*;

    fn wanted() -> Pending {
        Pending { is_wanted: true, ..Pending::default() }
    }

    fn finding(key: &str, severity: Severity, message: &str) -> OpenFinding {
        let (key, kind, message, ports) =
            (key.into(), "slow_link".into(), message.into(), vec![PortId::whole(Guid(1))]);
        OpenFinding { key, kind, severity, message, action: String::new(), ports }
    }

    #[test]
    fn a_finding_that_nobody_looks_for_has_not_ended() {
        let mut pending = wanted();
        pending.set_findings(10, vec![finding("old", Severity::Warning, "")]);
        pending.set_findings(20, vec![finding("new", Severity::Warning, "")]);
        pending.set_findings(30, vec![finding("new", Severity::Warning, "")]);
        pending.suspend_findings();
        pending.set_findings(90, vec![finding("new", Severity::Warning, "")]);
        let times = |it: FindingRecord| (it.may_be_older, it.began, it.ended, it.may_have_lasted);
        let written: Vec<_> = pending.take().findings.into_values().map(times).collect();
        assert_eq!(written, [(false, 20, Some(30), true), (true, 90, None, false), (true, 10, Some(20), false)]);
    }

    #[test]
    fn a_finding_is_remembered_at_its_worst() {
        let mut pending = wanted();
        for (time, severity) in (0..).zip([Severity::Warning, Severity::Error, Severity::Note]) {
            pending.set_findings(time, vec![finding("a", severity, &severity.to_string())]);
        }
        let written: Vec<_> = pending.take().findings.into_values().map(|record| record.finding).collect();
        assert_eq!(written, [finding("a", Severity::Error, "error")]);
    }

    #[test]
    fn a_frozen_process_was_not_running_and_a_lapse_is_never_too_short() {
        let mut pending = wanted();
        for (time, lapses) in [(1000, &[][..]), (3000, &[Lapse::Standby]), (5000, &[]), (7000, &[]), (99_000, &[])] {
            pending.tick(time, lapses);
        }
        let spans = [((None, 1000), 7000), ((None, 99_000), 99_000), ((Some(Lapse::Standby), 1000), 5000)];
        assert_eq!(pending.take().spans, spans.into());
    }

    #[test]
    fn what_finds_no_room_leaves_a_lapse() {
        let mut pending = wanted();
        for time in 0..MOST_WAITING as Millis + 10 {
            let period = Period { from: time, to: time + 1 };
            let record = ErrorRecord { port: PortId::default(), period, errors: Default::default() };
            pending.add(period, |batch| batch.errors.push(record));
        }
        let (batch, first) = (pending.take(), MOST_WAITING as Millis);
        assert_eq!(batch.errors.len(), MOST_WAITING);
        assert_eq!(batch.spans, [((Some(Lapse::Overflow), first), first + 10)].into());
    }
}
