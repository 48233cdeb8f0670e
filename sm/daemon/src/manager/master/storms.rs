//! Pacing nodes that send traps without end, so that they take neither the wire nor the log.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mad_wire::{Guid, Lid};
use tokio::time::Instant;

use crate::manager::discovery::{Depth, Looks, deepen};

/// After this many traps in a row that meant nothing, a node is looked at only every [`PACE`].
const STORM: u8 = 3;
pub(super) const PACE: Duration = Duration::from_millis(250);
/// In this time each port's kind of error trap is logged once, and [`MOST_ALARMS`] in all.
const ALARM_PACE: Duration = Duration::from_secs(60);
const MOST_ALARMS: usize = 40;

struct FalseAlarms {
    in_a_row: u8,
    looked: Instant,
}

#[derive(Default)]
pub(super) struct Storms {
    false_alarms: BTreeMap<Guid, FalseAlarms>,
    postponed: Looks,
    /// When the looks that wait are due.
    pub due: Option<Instant>,
    /// When each error trap was last logged, by subject and number.
    logged: BTreeMap<(Lid, u16), Instant>,
}

impl Storms {
    /// Whether the look that a trap asks for may be taken now. If not, it is kept for [`Storms::release`].
    pub fn admit(&mut self, node: Guid, depth: Depth) -> bool {
        let storm = self.false_alarms.get(&node).filter(|run| run.in_a_row >= STORM && run.looked.elapsed() < PACE);
        let Some(run) = storm else { return true };
        self.due.get_or_insert(run.looked + PACE);
        deepen(&mut self.postponed, node, depth);
        false
    }

    pub fn postpone(&mut self, looks: &Looks) {
        for (&node, &depth) in looks {
            self.due.get_or_insert(Instant::now() + PACE);
            deepen(&mut self.postponed, node, depth);
        }
    }

    /// The looks that have waited long enough.
    pub fn release(&mut self, now: Instant) -> Looks {
        self.due.take_if(|due| *due <= now).map(|_| std::mem::take(&mut self.postponed)).unwrap_or_default()
    }

    /// Notes which of the nodes that were looked at had really changed.
    pub fn judge(&mut self, asked: &Looks, changed: &BTreeSet<Guid>) {
        self.false_alarms.retain(|node, run| !changed.contains(node) && run.looked.elapsed() < 4 * PACE);
        for (&node, _) in asked.iter().filter(|(node, depth)| **depth > Depth::CatchUp && !changed.contains(node)) {
            let in_a_row = self.false_alarms.get(&node).map_or(1, |run| run.in_a_row.saturating_add(1));
            self.false_alarms.insert(node, FalseAlarms { in_a_row, looked: Instant::now() });
        }
    }

    /// Whether an error trap is to be logged.
    pub fn admit_alarm(&mut self, subject: Lid, number: u16) -> bool {
        self.logged.retain(|_, at| at.elapsed() < ALARM_PACE);
        let is_new = self.logged.len() < MOST_ALARMS && !self.logged.contains_key(&(subject, number));
        self.logged.extend(is_new.then(|| ((subject, number), Instant::now())));
        is_new
    }
}
