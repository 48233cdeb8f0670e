//! Finds the *lapses* of a running manager: the reasons for which it cannot record something at present.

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
    /// The end of the last round of the counters.
    last_round: Option<Timestamp>,
    /// Since when the next round has been waited for. The wait starts again while another lapse explains its absence.
    awaits_round_since: Option<Millis>,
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
        // A change of role is seen at once, so its lapse begins now. The others may have begun at the last tick.
        if is_blind || state == SmState::Discovering {
            lapses.push((Lapse::Blind, last_tick));
        } else if state != SmState::Master && published.mode() != Mode::Watch {
            lapses.push((Lapse::Standby, now));
        } else if !config.counters.enabled {
            lapses.push((Lapse::CountersOff, last_tick));
        }

        // If a port goes unread for longer than the counters' memory, its next errors are of unknown age.
        let round = counters.round().map(|round| round.ended);
        if !lapses.is_empty() || round != self.last_round {
            self.last_round = round;
            self.awaits_round_since = None;
        }
        let read = *self.awaits_round_since.get_or_insert(now);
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
