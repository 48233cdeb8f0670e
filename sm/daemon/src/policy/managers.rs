//! The other rsm managers that this one has met, and whether one of them may have a later policy.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use mad_wire::Guid;
use serde::{Deserialize, Serialize};

use crate::state::{MANAGERS_FILE, Stored};

/// A manager that has not been heard of for this many days is taken to be gone for good.
const DAYS_REMEMBERED: i64 = 30;
const MOST_MANAGERS: usize = 64;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Counts from 1970.
pub(crate) fn today() -> i64 {
    Timestamp::now().as_second() / DAY.as_secs() as i64
}

/// What is remembered of another manager.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KnownManager {
    /// Of its port. Safe to print.
    pub name: String,
    /// See [`today`].
    pub last_heard: i64,
    /// Of the policy that it had then.
    pub digest: u64,
}

/// A manager that has been master with a policy that this one may lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Awaited {
    pub manager: Guid,
    /// Of the policy that it was last heard to have.
    pub digest: u64,
}

/// What `managers.json` holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Managers {
    /// By port GUID.
    pub known: BTreeMap<Guid, KnownManager>,
    pub awaited: Option<Awaited>,
    /// Whether this manager's last role was to stand by.
    pub was_standby: bool,
}

impl Stored for Managers {
    const FILE: &'static str = MANAGERS_FILE;
    const VERSION: u32 = 1;
}

impl Managers {
    /// Stands for a manager of which only the LID is known.
    pub const UNKNOWN: Guid = Guid(0);

    pub fn note(&mut self, guid: Guid, known: KnownManager) {
        self.forget_expired();
        if self.known.len() < MOST_MANAGERS || self.known.contains_key(&guid) {
            self.known.insert(guid, known);
        }
    }

    pub fn forget_expired(&mut self) {
        let oldest = today() - DAYS_REMEMBERED;
        self.known.retain(|_, known| known.last_heard >= oldest);
    }

    /// Safe to print.
    pub fn name_of(&self, guid: Guid) -> String {
        if guid == Managers::UNKNOWN {
            return "another host".into();
        }
        self.known.get(&guid).map_or_else(|| guid.to_string(), |known| rsm_text::printable(&known.name).into())
    }
}
