//! What a running manager is failing to see.

use std::time::Duration;

use jiff::Timestamp;
use mad_wire::smp::SmState;
use sm_api::Lapse;

use super::Shared;
use super::records::{Millis, millis};
use crate::published::Mode;

/// The findings are looked for twice a minute, and later while the manager is busy.
const EXAMINATION_OVERDUE: Millis = 180_000;

#[derive(Default)]
pub(super) struct LapseWatch {
    /// The end of the last round of the counters, and when that was news or none was to be expected.
    round: (Option<Timestamp>, Option<Millis>),
    /// Since when there has been a fabric to examine.
    sighted: Option<Millis>,
}

impl LapseWatch {
    /// Those that hold now, each with the earliest time that it may have begun.
    pub fn look(&mut self, shared: &Shared, now: Millis) -> Vec<(Lapse, Millis)> {
        let Shared { published, settings, counters, pending, .. } = shared;
        let config = settings.config();
        let state = published.state();
        let (last_tick, examined) = {
            let pending = pending.lock();
            (pending.last_tick(), pending.examined())
        };
        let is_blind = published.last_sweep().is_none_or(|sweep| sweep.is_blind);
        let mut lapses = Vec::new();
        // A change of role is looked at at once.
        if is_blind || state == SmState::Discovering {
            lapses.push((Lapse::Blind, last_tick));
        } else if state != SmState::Master && published.mode() != Mode::Watch {
            lapses.push((Lapse::Standby, now));
        } else if !config.counters.enabled {
            lapses.push((Lapse::CountersOff, last_tick));
        }

        // The ledger takes errors for of unknown age once a port has gone unread for as long as its memory.
        let round = counters.round().map(|round| round.ended);
        if !lapses.is_empty() || round != self.round.0 {
            self.round = (round, None);
        }
        let read = *self.round.1.get_or_insert(now);
        if now - read > millis(counters.memory(Duration::ZERO)) {
            lapses.push((Lapse::CountersLate, read));
        }

        if state != SmState::Master && config.manager.sweep_interval.is_none() {
            lapses.push((Lapse::NoSweeps, now));
        }
        if is_blind {
            self.sighted = None;
        } else {
            let examined = examined.unwrap_or(*self.sighted.get_or_insert(now));
            if now - examined > EXAMINATION_OVERDUE {
                lapses.push((Lapse::NotExamined, examined));
            }
        }
        lapses
    }
}
