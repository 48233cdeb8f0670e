//! Nodes on which SMPs fail. After a few rounds a node rests, so that it cannot slow the healing of the others, and is
//! tried again at growing intervals.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mad_wire::Guid;
use tokio::time::Instant;

use crate::sender::Failures;

const STRIKES: u8 = 3;
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rest {
    None,
    /// It is read, but nothing is written to it.
    FromSets,
    FromAll,
}

struct Trouble {
    message: String,
    strikes: u8,
    rest: Rest,
}

pub(super) struct Troubles {
    nodes: BTreeMap<Guid, Trouble>,
    wait: Duration,
    pub retry_at: Option<Instant>,
}

impl Default for Troubles {
    fn default() -> Self {
        Troubles { nodes: BTreeMap::new(), wait: FIRST_WAIT, retry_at: None }
    }
}

impl Troubles {
    /// Enters a round's failures, and gives the nodes that are worth another round at once. Those that failed to be
    /// read are not: they have had every route already.
    pub fn enter(&mut self, failures: &Failures, reading: bool) -> Vec<Guid> {
        let mut again = Vec::new();
        for (guid, message) in failures.by_node() {
            if !self.nodes.contains_key(&guid) {
                self.hasten();
            }
            let trouble =
                self.nodes.entry(guid).or_insert(Trouble { message: String::new(), strikes: 0, rest: Rest::None });
            (trouble.message, trouble.strikes) = (message, trouble.strikes.saturating_add(1));
            match (failures.has(guid), trouble.strikes >= STRIKES) {
                (true, _) if reading => trouble.rest = Rest::FromAll,
                (true, true) => trouble.rest = Rest::FromSets,
                (false, true) => {}
                (_, false) => again.push(guid),
            }
        }
        again
    }

    /// Forgets the nodes that `is_over` accepts, and gives them.
    pub fn clear(&mut self, is_over: impl Fn(Guid, bool) -> bool) -> Vec<Guid> {
        self.nodes
            .extract_if(.., |guid, trouble| is_over(*guid, trouble.rest != Rest::None))
            .map(|(guid, _)| guid)
            .collect()
    }

    /// Gives a node one more round. False if it had no trouble.
    pub fn wake(&mut self, guid: Guid) -> bool {
        self.nodes.get_mut(&guid).map(|trouble| trouble.rest = Rest::None).is_some()
    }

    pub fn is_silent(&self, guid: Guid) -> bool {
        self.nodes.get(&guid).is_some_and(|trouble| trouble.rest == Rest::FromAll)
    }

    pub fn silent(&self) -> BTreeSet<Guid> {
        self.nodes.keys().copied().filter(|&guid| self.is_silent(guid)).collect()
    }

    pub fn resting(&self) -> BTreeSet<Guid> {
        self.nodes.iter().filter(|(_, trouble)| trouble.rest != Rest::None).map(|(guid, _)| *guid).collect()
    }

    pub fn messages(&self) -> BTreeMap<Guid, String> {
        self.nodes.iter().map(|(guid, trouble)| (*guid, trouble.message.clone())).collect()
    }

    /// Something new is amiss, so the next try comes soon.
    pub fn hasten(&mut self) {
        let soon = Instant::now() + FIRST_WAIT;
        (self.wait, self.retry_at) = (FIRST_WAIT, Some(self.retry_at.map_or(soon, |at| at.min(soon))));
    }

    /// Sets the time of the next try, unless one is set or nothing is left to try.
    pub fn schedule(&mut self, has_other_reason: bool) {
        if self.nodes.is_empty() && !has_other_reason {
            (self.wait, self.retry_at) = (FIRST_WAIT, None);
        } else if self.retry_at.is_none() {
            self.retry_at = Some(Instant::now() + self.wait);
            self.wait = (self.wait * 2).min(LONGEST_WAIT);
        }
    }
}
