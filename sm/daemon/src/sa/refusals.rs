//! The joins that were lately refused and have not succeeded since.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use mad_wire::{Gid, Guid};
use sm_core::Snapshot;
use sm_core::sa::{JoinOutcome, is_broadcast};
use tokio::time::Instant;

use super::RefusedJoin;
use super::rate_limit::RateLimit;
use crate::events::{Event, Events};

const KEPT: usize = 16_384;
const KEPT_PER_PORT: usize = 16;
/// IPoIB tries again several times a minute, so after this long the interface or the program is gone.
const KEPT_FOR: Duration = Duration::from_secs(600);
/// A wrong MTU refuses every host at once, which must not wash all else out of the log.
const EVENTS_PER_MINUTE: u32 = 20;

pub(super) struct Refusals {
    latest: BTreeMap<(Guid, Gid), (Instant, RefusedJoin)>,
    events: RateLimit,
}

impl Default for Refusals {
    fn default() -> Refusals {
        Refusals { latest: BTreeMap::new(), events: RateLimit::new(EVENTS_PER_MINUTE, Duration::from_secs(60)) }
    }
}

impl Refusals {
    pub fn iter(&self) -> impl Iterator<Item = &RefusedJoin> {
        self.latest.values().map(|(_, refused)| refused)
    }

    pub fn follow(&mut self, snapshot: &Snapshot) {
        self.latest.retain(|(port, _), _| snapshot.plan.is_some() && snapshot.by_guid(*port).is_some());
    }

    pub fn expire(&mut self) {
        self.latest.retain(|_, (time, _)| time.elapsed() < KEPT_FOR);
    }

    /// Records how a join ended. A success forgets the earlier refusal, and a refusal is logged unless it repeats the
    /// last.
    pub fn note(
        &mut self,
        events: &Events,
        snapshot: &Snapshot,
        JoinOutcome { port: guid, mgid, objection }: JoinOutcome,
    ) {
        let before = self.latest.remove(&(guid, mgid)).map(|(_, refused)| refused);
        let Some((objection, port)) = objection.zip(snapshot.by_guid(guid)) else { return };
        let name = snapshot.fabric.label(port);
        let event = Event::JoinRefused { port, name, mgid, objection: objection.clone() };
        let message = event.to_string();
        let before = before.filter(|before| before.message == message);
        if !self.make_room(guid) {
            return;
        }
        if before.is_none() && self.events.take(Instant::now()) {
            events.record(event);
        }
        let refused = RefusedJoin {
            port,
            port_guid: guid,
            mgid,
            kind: objection.cause.name(),
            asked: objection.asked,
            allowed: objection.allowed,
            message,
            action: objection.cause.action(),
            is_broadcast: is_broadcast(mgid),
            time: Timestamp::now(),
            count: before.map_or(1, |before| before.count + 1),
        };
        self.latest.insert((guid, mgid), (Instant::now(), refused));
    }

    /// Gives whether there is room for another refusal of this port. A port that has its share gives up its oldest, and
    /// those of broadcast groups last.
    fn make_room(&mut self, port: Guid) -> bool {
        let own = self.latest.range((port, Gid(0))..=(port, Gid(u128::MAX)));
        if own.clone().count() < KEPT_PER_PORT && self.latest.len() < KEPT {
            return true;
        }
        let oldest = own.min_by_key(|(_, (time, refused))| (refused.is_broadcast, *time)).map(|(key, _)| *key);
        oldest.and_then(|key| self.latest.remove(&key)).is_some()
    }
}
