//! What of a period is not on record.

use sm_api::{Lapse, Unrecorded};

use super::records::{Millis, Period, rfc3339};

/// A lapse, from its beginning to its end. One with no beginning reaches back for ever.
type Gap = (Option<Millis>, Millis, Lapse);

/// What the database knows of its own gaps.
pub(super) struct Coverage {
    pub horizon: (Millis, Lapse),
    /// In the order of their beginnings. `None` says that rsm was running.
    pub spans: Vec<(Option<Lapse>, Period)>,
    /// When this run began to record, and since when it has failed to save, if it has.
    pub run: Millis,
    pub unsaved_since: Option<Millis>,
}

impl Coverage {
    fn gaps(&self, until: Millis) -> Vec<Gap> {
        let (mut known_until, reason) = self.horizon;
        let running = || self.spans.iter().filter(|(lapse, _)| lapse.is_none()).map(|(_, span)| *span);
        // The seconds between making a database and the first sight of the fabric are no gap of their own.
        if let Some(first) =
            running().next().filter(|first| reason == Lapse::NotBegun && first.from - known_until < 60_000)
        {
            known_until = known_until.max(first.from);
        }
        let mut gaps = vec![(None, known_until, reason)];
        for span in running() {
            if span.from > known_until {
                gaps.push((Some(known_until), span.from, Lapse::NotRunning));
            }
            known_until = known_until.max(span.to);
        }
        match self.unsaved_since {
            Some(since) => {
                let since = since.min(known_until.max(self.run));
                gaps.extend([(Some(known_until), since, Lapse::NotRunning), (Some(since), until, Lapse::NotSaved)]);
            }
            None => gaps.push((Some(known_until), until, Lapse::NotRunning)),
        }
        gaps.retain(|&(from, to, _)| from < Some(to));
        for &(lapse, span) in &self.spans {
            match lapse {
                // A master passes through that role as it stops, and misses no reading by it.
                Some(Lapse::Standby | Lapse::NoSweeps) if span.to - span.from < 1000 => {}
                Some(lapse) => gaps.push((Some(span.from), span.to, lapse)),
                None => {}
            }
        }
        gaps
    }

    /// Oldest first. With no `since`, the period reaches back for ever.
    pub fn unrecorded(&self, since: Option<Millis>, until: Millis) -> Vec<Unrecorded> {
        let mut gaps = self.gaps(until);
        gaps.retain(|&(from, to, _)| since < Some(to) && from <= Some(until));
        gaps.sort_unstable();
        gaps.into_iter().map(|(from, to, lapse)| unrecorded(from.max(since), to.min(until), lapse)).collect()
    }
}

pub(super) fn unrecorded(from: Option<Millis>, to: Millis, reason: Lapse) -> Unrecorded {
    Unrecorded { from: from.map(rfc3339), to: rfc3339(to), reason, message: reason.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn coverage(unsaved_since: Option<Millis>) -> Coverage {
        let spans = [(None, 100, 200), (Some(Lapse::Blind), 150, 170), (None, 300, 400)];
        let spans = spans.map(|(lapse, from, to)| (lapse, Period { from, to })).into();
        Coverage { horizon: (90, Lapse::NotBegun), spans, run: 500, unsaved_since }
    }

    #[test]
    fn each_gap_is_given_as_far_as_it_lies_in_the_period() {
        let all = [(None, 100, Lapse::NotBegun), (Some(150), 170, Lapse::Blind), (Some(200), 300, Lapse::NotRunning)];
        assert_eq!(coverage(None).unrecorded(None, 400), all.map(|(from, to, lapse)| unrecorded(from, to, lapse)));
        assert_eq!(coverage(None).unrecorded(Some(250), 260), [unrecorded(Some(250), 260, Lapse::NotRunning)]);
        assert_eq!(coverage(None).unrecorded(Some(300), 400), []);
    }

    #[test]
    fn a_run_that_cannot_save_is_not_called_absent() {
        let gaps = [unrecorded(Some(400), 500, Lapse::NotRunning), unrecorded(Some(500), 900, Lapse::NotSaved)];
        assert_eq!(coverage(Some(500)).unrecorded(Some(300), 900), gaps);
    }
}
