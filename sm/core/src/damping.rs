//! Holding a flapping cable out of routing. Times are durations since any fixed start.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::fabric::PortId;

const WINDOW: Duration = Duration::from_secs(60);
const FLAPS: usize = 3;
const FIRST_HOLD: Duration = Duration::from_secs(120);
const LONGEST_HOLD: Duration = Duration::from_secs(3600);
/// A cable that has been steady for this long starts with a clean record.
const FORGIVEN: Duration = Duration::from_secs(2 * 3600);

#[derive(Clone, Debug, Default)]
struct Record {
    /// Its last few losses of link.
    downs: Vec<Duration>,
    /// How long it has to stay up. This doubles each time that it is held anew.
    hold: Duration,
    held_until: Option<Duration>,
}

/// Cables are named by their lower ends.
#[derive(Clone, Debug, Default)]
pub struct Damper(BTreeMap<PortId, Record>);

impl Damper {
    /// Notes a loss of link. If that puts the cable on hold, it gives the time for which it has to be steady.
    pub fn went_down(&mut self, cable: PortId, now: Duration) -> Option<Duration> {
        let record = self.0.entry(cable).or_default();
        record.downs.retain(|&down| down + WINDOW >= now);
        record.downs.drain(..record.downs.len().saturating_sub(FLAPS - 1));
        record.downs.push(now);
        let newly = record.held_until.is_none() && record.downs.len() >= FLAPS;
        if newly {
            record.hold = (record.hold * 2).clamp(FIRST_HOLD, LONGEST_HOLD);
        }
        if newly || record.held_until.is_some() {
            record.held_until = Some(now + record.hold);
        }
        newly.then_some(record.hold)
    }

    /// Steadiness counts from the link's return.
    pub fn came_up(&mut self, cable: PortId, now: Duration) {
        if let Some(record) = self.0.get_mut(&cable).filter(|record| record.held_until.is_some()) {
            record.held_until = Some(now + record.hold);
        }
    }

    /// Ends the holds that have run out, and gives their cables.
    pub fn expire(&mut self, now: Duration) -> Vec<PortId> {
        self.0
            .retain(|_, record| record.held_until.is_some() || record.downs.iter().any(|&down| down + FORGIVEN > now));
        let over = self
            .0
            .iter_mut()
            .filter_map(|(cable, record)| record.held_until.take_if(|end| *end <= now).map(|_| *cable));
        over.collect()
    }

    pub fn release(&mut self, cable: PortId) {
        self.0.remove(&cable);
    }

    pub fn held(&self) -> BTreeSet<PortId> {
        self.0.iter().filter(|(_, record)| record.held_until.is_some()).map(|(cable, _)| *cable).collect()
    }

    pub fn next_expiry(&self) -> Option<Duration> {
        self.0.values().filter_map(|record| record.held_until).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flap(damper: &mut Damper, seconds: &[u64]) -> Option<u64> {
        let holds = seconds.iter().filter_map(|&at| damper.went_down(PortId::default(), Duration::from_secs(at)));
        holds.last().map(|hold| hold.as_secs())
    }

    #[test]
    fn the_third_flap_in_a_minute_holds_a_cable_and_each_relapse_doubles_the_wait() {
        let mut damper = Damper::default();
        assert_eq!(flap(&mut damper, &[0, 40, 80, 120]), None);
        assert_eq!(flap(&mut damper, &[130, 200]), Some(120));
        assert!(damper.expire(Duration::from_secs(319)).is_empty());
        assert_eq!((damper.expire(Duration::from_secs(320)).len(), damper.held().len()), (1, 0));
        assert_eq!(flap(&mut damper, &[400, 401, 402]), Some(240));
    }
}
