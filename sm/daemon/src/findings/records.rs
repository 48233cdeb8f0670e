//! What this manager remembers of how the fabric should be: its cables, and what has been taken out of service.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use mad_wire::smp::SmState;
use parking_lot::Mutex;
use sm_core::Snapshot;
use sm_core::drains::Drains;
use sm_core::fabric::PortId;
use sm_core::health::{Cabling, End, Losses, Seen};
use tokio::time::Instant;

use crate::clock;
use crate::published::{Mode, Published};
use crate::state::{MISSING_FILE, Replica, SavedRouting, Store, Stored};

/// The least time between two saves of the cabling, for each of its cables. Some server is always booting.
const SAVE_PAUSE_PER_CABLE: Duration = Duration::from_millis(1);

/// Each manager has its own, since each reads the fabric. It is too large to copy to a standby at every change.
impl Stored for Cabling {
    const FILE: &'static str = "cabling.json";
    const VERSION: u32 = 1;
}

impl Stored for Losses {
    const FILE: &'static str = MISSING_FILE;
    const VERSION: u32 = 1;
}

#[derive(Default)]
struct Kept {
    /// As the last sweep found it. `None` until one has ended in this run.
    cabling: Option<Cabling>,
    is_unsaved: bool,
    saved_at: Option<Instant>,
}

/// Keeps the cabling that was last seen, the cables that have gone missing and the drains, in the state folder.
///
/// The findings task calls [`Records::update`] after each sweep. The methods block, since they pass over every cable
/// and may read the disk.
pub(crate) struct Records {
    published: Published,
    store: Store,
    /// A watcher's `store` is a copy of a master's folder, in which it must change nothing.
    watcher_store: OnceLock<Store>,
    replica: Arc<Replica>,
    kept: Mutex<Kept>,
}

impl Records {
    pub fn new(published: Published, store: Store, replica: Arc<Replica>) -> Records {
        Records { published, store, watcher_store: OnceLock::new(), replica, kept: Mutex::default() }
    }

    /// Without this, a watcher remembers only for as long as it runs.
    pub fn set_watcher_store(&self, store: Store) {
        let _ = self.watcher_store.set(store);
    }

    pub fn store(&self) -> &Store {
        if self.published.mode() == Mode::Watch { self.watcher_store.get_or_init(Store::default) } else { &self.store }
    }

    /// Changes when a cable has gone or been forgotten, and when something is drained or released. It does not block.
    pub fn revision(&self) -> u64 {
        self.store().revision(MISSING_FILE) + self.store().revision(SavedRouting::FILE)
    }

    pub fn drains(&self) -> Drains {
        self.store().drains()
    }

    /// Changes the drains of a watcher, which only mark what is out of service and move no route. A master's drains
    /// belong to its reconciler.
    pub fn change_marks(&self, change: impl FnOnce(&mut Drains)) {
        let _turn = self.kept.lock();
        let mut drains = self.drains();
        change(&mut drains);
        self.store().save(&SavedRouting::of(&Default::default(), drains, BTreeSet::new()));
    }

    /// Whether this is a standby that gets its list of missing cables from a master which still answers.
    ///
    /// It then adds nothing of its own, so that what an operator has had the master forget stays forgotten.
    pub fn follows_master(&self, snapshot: &Snapshot) -> bool {
        self.published.state() == SmState::Standby
            && self.replica.has_copy_of(MISSING_FILE)
            && snapshot.peers.iter().any(|peer| peer.is(SmState::Master))
    }

    /// What `snapshot` lacks. Nothing is remembered of it, so it may be newer than the one that is published.
    pub fn losses(&self, snapshot: &Snapshot) -> Losses {
        self.losses_since(&self.kept.lock(), snapshot)
    }

    fn losses_since(&self, kept: &Kept, snapshot: &Snapshot) -> Losses {
        let known: Losses = self.store().load().unwrap_or_default();
        let fabric = &snapshot.fabric;
        let now = clock::now().as_second();
        if self.follows_master(snapshot) {
            return known.after(&Cabling::default(), Seen::InThisRun, fabric, now);
        }
        match &kept.cabling {
            Some(cabling) => known.after(cabling, Seen::InThisRun, fabric, now),
            None => known.after(&self.store().load().unwrap_or_default(), Seen::InEarlierRun, fabric, now),
        }
    }

    /// Remembers the cables of the published snapshot, and those that have gone since the last call.
    pub fn update(&self) {
        self.update_kept(&mut self.kept.lock());
    }

    fn update_kept(&self, kept: &mut Kept) -> (Arc<Snapshot>, Losses) {
        let snapshot = self.published.snapshot();
        let losses = self.losses_since(kept, &snapshot);
        if !self.follows_master(&snapshot) {
            self.store().save(&losses);
        }
        let cabling = Cabling::of(&snapshot.fabric);
        let pause = SAVE_PAUSE_PER_CABLE * cabling.cable_count() as u32;
        if kept.cabling.as_ref() != Some(&cabling) {
            kept.cabling = Some(cabling);
            kept.is_unsaved = true;
        }
        if kept.saved_at.is_none_or(|time| time.elapsed() >= pause) {
            self.save_kept(kept);
        }
        (snapshot, losses)
    }

    /// Saves the cabling now, if that has been put off.
    pub fn save(&self) {
        self.save_kept(&mut self.kept.lock());
    }

    fn save_kept(&self, kept: &mut Kept) {
        if std::mem::take(&mut kept.is_unsaved)
            && let Some(cabling) = &kept.cabling
        {
            self.store().save(cabling);
            kept.saved_at = Some(Instant::now());
        }
    }

    /// Expects no cable in these ports any more, and gives the cables that were missing.
    pub fn forget(&self, ports: &BTreeSet<PortId>) -> Vec<[End; 2]> {
        let mut kept = self.kept.lock();
        let (snapshot, mut losses) = self.update_kept(&mut kept);
        let forgotten = losses.forget(ports, &snapshot.fabric);
        // A restart would find them missing again if the saved cabling still had them.
        self.save_kept(&mut kept);
        self.store().save(&losses);
        forgotten
    }
}
