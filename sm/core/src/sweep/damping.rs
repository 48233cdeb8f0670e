//! Holding a cable out of routing while it flaps, or keeps reporting errors.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, Instant};

use crate::backoff::BackOff;
use crate::fabric::PortId;

/// A cable is flapping if it loses its link [`FLAPS`] times within this time.
const WINDOW: Duration = Duration::from_secs(60);
const FLAPS: usize = 3;
/// How long a held cable has to stay up, by the number of times that it has been held.
const HOLD: BackOff = BackOff { first: Duration::from_secs(120), longest: Duration::from_secs(3600) };
/// A cable that has been steady for this long starts with a clean record.
const FORGIVEN: Duration = Duration::from_secs(2 * 3600);

/// Why a cable is held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reason {
    #[default]
    Flapping,
    Errors,
}

impl fmt::Display for Reason {
    /// Follows the cable's name.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Reason::Flapping => "is flapping",
            Reason::Errors => "keeps reporting errors",
        })
    }
}

/// What one cable has done lately.
#[derive(Clone, Debug, Default)]
struct Record {
    /// Its last few losses of link.
    downs: Vec<Instant>,
    last_trouble: Option<Instant>,
    reason: Reason,
    times_held: u32,
    held_until: Option<Instant>,
}

impl Record {
    /// Holds the cable from now on. If it was not held before, this gives the time for which it has to be steady.
    fn hold(&mut self, reason: Reason, now: Instant) -> Option<Duration> {
        let is_new = self.held_until.is_none();
        if is_new {
            self.times_held = self.times_held.saturating_add(1);
            self.reason = reason;
        }
        self.held_until = Some(now + self.steady_for());
        is_new.then_some(self.steady_for())
    }

    fn steady_for(&self) -> Duration {
        HOLD.wait_after(self.times_held)
    }
}

/// Decides which trunks are held out of routing, so that a bad cable does not move routes at every flap.
///
/// The reconciler tells it of each loss of link and each burst of error traps, and calls [`Damper::expire`] at
/// [`Damper::next_expiry`]. Cables are named by their lower ends.
#[derive(Clone, Debug, Default)]
pub(super) struct Damper(BTreeMap<PortId, Record>);

impl Damper {
    /// Notes a loss of link. If that puts the cable on hold, it gives the time for which it has to be steady.
    pub fn went_down(&mut self, cable: PortId, now: Instant) -> Option<Duration> {
        let record = self.0.entry(cable).or_default();
        record.downs.retain(|&down| down + WINDOW >= now);
        record.downs.drain(..record.downs.len().saturating_sub(FLAPS - 1));
        record.downs.push(now);
        record.last_trouble = Some(now);
        if record.held_until.is_some() || record.downs.len() >= FLAPS {
            record.hold(Reason::Flapping, now)
        } else {
            None
        }
    }

    /// Notes that a cable has reported too many errors. The result is as for [`Damper::went_down`].
    pub fn has_errors(&mut self, cable: PortId, now: Instant) -> Option<Duration> {
        let record = self.0.entry(cable).or_default();
        record.last_trouble = Some(now);
        record.hold(Reason::Errors, now)
    }

    /// Starts a held cable's wait again, because the time for which it has been steady counts from the link's return.
    pub fn came_up(&mut self, cable: PortId, now: Instant) {
        if let Some(record) = self.0.get_mut(&cable).filter(|record| record.held_until.is_some()) {
            record.held_until = Some(now + record.steady_for());
        }
    }

    /// Ends the holds that have run out, and gives their cables.
    pub fn expire(&mut self, now: Instant) -> Vec<PortId> {
        self.0.retain(|_, record| {
            record.held_until.is_some() || record.last_trouble.is_some_and(|at| at + FORGIVEN > now)
        });
        let mut released = Vec::new();
        for (&cable, record) in &mut self.0 {
            if record.held_until.is_some_and(|end| end <= now) {
                record.held_until = None;
                released.push(cable);
            }
        }
        released
    }

    pub fn release(&mut self, cable: PortId) {
        self.0.remove(&cable);
    }

    pub fn held(&self) -> BTreeSet<PortId> {
        self.0.iter().filter(|(_, record)| record.held_until.is_some()).map(|(cable, _)| *cable).collect()
    }

    /// Those of the held cables that are there for their errors.
    pub fn held_for_errors(&self) -> BTreeSet<PortId> {
        let is_held_for_errors = |record: &Record| record.held_until.is_some() && record.reason == Reason::Errors;
        self.0.iter().filter(|(_, record)| is_held_for_errors(record)).map(|(cable, _)| *cable).collect()
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.0.values().filter_map(|record| record.held_until).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Instant {
        static START: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
        *START + Duration::from_secs(seconds)
    }

    fn flap(damper: &mut Damper, seconds: &[u64]) -> Option<u64> {
        let holds = seconds.iter().filter_map(|&second| damper.went_down(PortId::default(), at(second)));
        holds.last().map(|hold| hold.as_secs())
    }

    #[test]
    fn the_third_flap_in_a_minute_holds_a_cable_and_each_relapse_doubles_the_wait() {
        let mut damper = Damper::default();
        assert_eq!(flap(&mut damper, &[0, 40, 80, 120]), None);
        assert_eq!(flap(&mut damper, &[130, 200]), Some(120));
        assert!(damper.expire(at(319)).is_empty());
        assert_eq!((damper.expire(at(320)).len(), damper.held().len()), (1, 0));
        assert_eq!(flap(&mut damper, &[400, 401, 402]), Some(240));
    }
}
