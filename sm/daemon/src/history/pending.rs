//! What waits to be written, and the findings and stretches of time that are still open.

use std::collections::{BTreeMap, BTreeSet};

use sm_api::Lapse;

use super::records::{Batch, FindingRecord, Millis, OpenFinding, Period};

/// Records that may wait. It is enough for errors on every port of the largest fabric at once.
const MOST_WAITING: usize = 200_000;
/// A process that has not run for this long was frozen, or the clock was set.
const LONGEST_PAUSE: Millis = 30_000;

/// The queue between the tasks and the history's thread. Tasks add to it, and the thread calls [`Pending::take`], and
/// [`Pending::put_back`] if the write fails.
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
            self.batch = Batch::default();
            self.dropped = None;
            self.open_spans.clear();
        }
    }

    /// Adds records about `period`, or notes that they were lost.
    pub fn add(&mut self, period: Period, add: impl FnOnce(&mut Batch)) {
        if !self.is_wanted {
            return;
        }
        if self.batch.len() < MOST_WAITING {
            add(&mut self.batch);
        } else {
            let earlier = self.dropped.unwrap_or(period);
            self.dropped = Some(Period { from: earlier.from.min(period.from), to: earlier.to.max(period.to) });
        }
    }

    /// Notes that rsm is still running, and what it is failing to see, each with the time that it may have begun.
    pub fn tick(&mut self, now: Millis, lapses: &[(Lapse, Millis)]) {
        if !(self.last_tick..=self.last_tick + LONGEST_PAUSE).contains(&now) || self.open_spans.is_empty() {
            self.open_spans.clear();
            self.last_tick = now;
        }
        let running_since = *self.open_spans.entry(None).or_insert(now);
        for &(lapse, began) in lapses {
            self.open_spans.entry(Some(lapse)).or_insert(began.clamp(running_since.min(now), now));
        }
        for (lapse, began) in self.open_spans.clone() {
            self.add(Period { from: self.last_tick, to: now }, |batch| {
                batch.spans.insert((lapse, began), now);
            });
        }
        self.open_spans.retain(|open, _| open.is_none_or(|open| lapses.iter().any(|&(lapse, _)| lapse == open)));
        self.last_tick = now;
    }

    pub fn last_tick(&self) -> Millis {
        self.last_tick
    }

    pub fn examined(&self) -> Option<Millis> {
        self.examined
    }

    /// A finding whose severity or ports change ends, and begins again, so that each record is true of all its time.
    /// Words alone are no change, since many hold a count or an age.
    pub fn set_findings(&mut self, now: Millis, findings: Vec<OpenFinding>) {
        let may_be_older = self.examined.is_none();
        self.examined = Some(now);
        let mut before = std::mem::take(&mut self.open_findings);
        let mut begun = Vec::new();
        for finding in findings {
            let is_same = |it: &FindingRecord| {
                it.finding.severity == finding.severity
                    && BTreeSet::from_iter(&it.finding.ports) == BTreeSet::from_iter(&finding.ports)
            };
            if before.get(&finding.key).is_some_and(is_same) {
                self.open_findings.extend(before.remove_entry(&finding.key));
            } else {
                begun.push(FindingRecord { finding, began: now, may_be_older, ended: None, may_have_lasted: false });
            }
        }
        for record in before.into_values() {
            self.add_finding(now, FindingRecord { ended: Some(now), ..record });
        }
        for record in begun {
            self.add_finding(now, record.clone());
            self.open_findings.insert(record.finding.key.clone(), record);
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
        self.add(Period { from: now, to: now }, |batch| {
            batch.findings.insert(key, record);
        });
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
        let key = key.into();
        let kind = "slow_link".into();
        let message = message.into();
        let ports = vec![PortId::whole(Guid(1))];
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
    fn each_severity_and_each_port_of_a_finding_has_its_own_times() {
        let mut pending = wanted();
        let wider =
            OpenFinding { ports: [1, 2].map(|it| PortId::whole(Guid(it))).into(), ..finding("a", Severity::Note, "") };
        let worded = [(Severity::Error, "1 s ago"), (Severity::Error, "2 s ago"), (Severity::Note, "")];
        let stages = worded.map(|(severity, message)| finding("a", severity, message));
        for (time, finding) in (0..).zip(stages.into_iter().chain([wider])) {
            pending.set_findings(time, vec![finding]);
        }
        let stage = |it: FindingRecord| (it.finding.severity, it.finding.ports.len(), it.began, it.ended);
        let written: Vec<_> = pending.take().findings.into_values().map(stage).collect();
        assert_eq!(
            written,
            [(Severity::Error, 1, 0, Some(2)), (Severity::Note, 1, 2, Some(3)), (Severity::Note, 2, 3, None)]
        );
    }

    #[test]
    fn a_frozen_process_was_not_running_and_a_lapse_is_never_too_short() {
        let mut pending = wanted();
        for (time, lapses) in [(1000, &[][..]), (3000, &[(Lapse::Blind, 0)]), (5000, &[]), (7000, &[]), (99_000, &[])] {
            pending.tick(time, lapses);
        }
        let spans = [((None, 1000), 7000), ((None, 99_000), 99_000), ((Some(Lapse::Blind), 1000), 5000)];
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
        let batch = pending.take();
        let first = MOST_WAITING as Millis;
        assert_eq!(batch.errors.len(), MOST_WAITING);
        assert_eq!(batch.spans, [((Some(Lapse::Overflow), first), first + 10)].into());
    }
}
