//! Looking after the tenants: which adapters make up their servers, and what has become of the shared policy.

mod findings;
mod inventory;

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use sm_api::Way;
use sm_config::Config;
use sm_core::Snapshot;
use sm_core::health::Remark;
use tokio::time::{Instant, sleep};

pub(crate) use self::findings::ports_left_alone;
pub(crate) use self::inventory::{Adapter, Decided, Inventory};
use crate::blocking::blocking;
use crate::events::{Event, Events};
use crate::policy::{History, short_stamp, today};
use crate::published::{Mode, Published};
use crate::settings::Settings;
use crate::state::{SERVERS_FILE, Store, Stored};

/// How often a partition file that could not be written is tried again.
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// Lets an edit be answered before its sweep is looked at.
const PAUSE: Duration = Duration::from_millis(100);
/// A doubt ends when it has made no difference to any port for this long.
const HARMLESS_DOUBT: Duration = Duration::from_secs(600);
/// The most changes, and the most findings, that are logged at one time.
const LOGGED: usize = 20;

impl Stored for Inventory {
    const FILE: &'static str = SERVERS_FILE;
    const VERSION: u32 = 1;
}

#[derive(Default)]
struct Kept {
    inventory: Arc<Inventory>,
    /// Of the store's file when it was last read or written. A standby's copy of the master's state changes it.
    revision: Option<u64>,
    /// The snapshot and the configuration that it was last brought up to date with.
    snapshot: Weak<Snapshot>,
    config: Weak<Config>,
}

struct Review {
    remarks: Vec<Remark>,
    /// This master's policy is provisional, but every port holds what it would be given anyway.
    is_doubt_harmless: bool,
}

/// Owns the inventory of adapters, and brings it up to date whenever it is asked for. [`Tenancy::run`] is its task. The
/// other methods block, since they pass over every port.
pub(crate) struct Tenancy {
    settings: Arc<Settings>,
    published: Published,
    store: Store,
    events: Events,
    kept: Mutex<Kept>,
}

impl Tenancy {
    pub fn new(settings: Arc<Settings>, published: Published, store: Store, events: Events) -> Arc<Tenancy> {
        Arc::new(Tenancy { settings, published, store, events, kept: Mutex::default() })
    }

    /// The inventory, brought up to date with `snapshot` and the policy in force.
    pub fn inventory(&self, snapshot: &Arc<Snapshot>) -> Arc<Inventory> {
        self.confirm(snapshot, &Decided::default())
    }

    /// The same, after [`Inventory::confirm`].
    pub fn confirm(&self, snapshot: &Arc<Snapshot>, decided: &Decided) -> Arc<Inventory> {
        let is_decided = decided.guids().next().is_some();
        let mut kept = self.kept.lock();
        let is_copied = kept.revision != Some(self.store.revision(Inventory::FILE));
        let config = self.settings.config();
        let local_policy = self.settings.shared().local_policy();
        let is_current =
            kept.snapshot.as_ptr() == Arc::as_ptr(snapshot) && kept.config.as_ptr() == Arc::as_ptr(&config);
        if is_current && !is_copied && !is_decided {
            return kept.inventory.clone();
        }
        kept.snapshot = Arc::downgrade(snapshot);
        kept.config = Arc::downgrade(&config);
        let inventory = Arc::make_mut(&mut kept.inventory);
        if is_copied {
            inventory.0.extend(self.store.load::<Inventory>().unwrap_or_default().0);
        }
        // Before the first discovery, every port would seem to be away.
        let is_changed = snapshot.fabric.nodes().len() > 0
            && inventory.update(&snapshot.fabric, &config.policy, &local_policy.history.text, today());
        inventory.confirm(decided);
        if is_changed || is_copied || is_decided {
            self.store.save(&inventory.worth_saving());
        }
        kept.revision = Some(self.store.revision(Inventory::FILE));
        kept.inventory.clone()
    }

    /// Saves the adapters that the task has not yet looked at. It is for a manager that is about to end.
    pub fn save(&self) {
        if self.published.last_sweep().is_some() {
            self.inventory(&self.published.snapshot());
        }
    }

    /// For `status` and the doctor.
    pub fn findings(&self) -> Vec<Remark> {
        let snapshot = self.published.snapshot();
        let mut remarks = findings::of_policy(&self.settings, &snapshot, self.published.state());
        remarks.extend(findings::of_servers(&self.inventory(&snapshot), &snapshot, &self.settings.config().policy));
        remarks
    }

    /// Follows the sweeps and the policy, and logs what is new.
    pub async fn run(self: Arc<Self>) {
        let mut sweeps = self.published.watch_sweeps();
        let mut policy_changes = self.settings.shared().watch();
        let mut before = policy_changes.borrow_and_update().clone();
        let mut logged = BTreeSet::new();
        let mut harmless_since = Instant::now();
        let mut has_seen_a_sweep = false;
        loop {
            let is_pending = before.is_file_behind || self.settings.config().policy.is_provisional;
            tokio::select! {
                biased;
                _ = sweeps.changed() => {}
                _ = policy_changes.changed() => {}
                () = sleep(RETRY_AFTER), if is_pending => {}
            }
            // An adapter that went down during a pause after the first sweep would never be known.
            if has_seen_a_sweep {
                sleep(PAUSE).await;
            }
            has_seen_a_sweep = sweeps.borrow_and_update().is_some();
            let now = policy_changes.borrow_and_update().clone();
            self.log_changes(&before.history, &now.history);
            before = now;

            let tenancy = self.clone();
            let Review { remarks, is_doubt_harmless } = blocking(move || tenancy.review()).await;
            if !is_doubt_harmless {
                harmless_since = Instant::now();
            } else if harmless_since.elapsed() > HARMLESS_DOUBT {
                self.settings.end_doubt();
            }
            let messages = remarks.iter().map(|remark| remark.message.clone()).collect();
            let known = std::mem::replace(&mut logged, messages);
            for remark in remarks.into_iter().filter(|remark| !known.contains(&remark.message)).take(LOGGED) {
                self.events.record(Event::Tenancy(remark));
            }
        }
    }

    /// Writes the partition file if that is behind, and then works out the findings.
    fn review(&self) -> Review {
        if self.published.mode() == Mode::Manage && self.settings.shared().local_policy().is_file_behind {
            self.settings.lock().catch_up_file();
        }
        let snapshot = self.published.snapshot();
        let is_in_doubt = snapshot.plan.is_some() && snapshot.config.policy.is_provisional;
        Review { remarks: self.findings(), is_doubt_harmless: is_in_doubt && ports_left_alone(&snapshot).is_empty() }
    }

    fn log_changes(&self, before: &History, now: &History) {
        if before.is_untouched() && !now.has_had_stamp(short_stamp(before.stamp())) {
            self.events.record(Event::PolicyTaken);
        }
        let me = self.published.claim().info.guid;
        // An edit logs itself.
        let news: Vec<_> =
            now.changes_beyond(before).filter(|it| it.way != Way::Command || it.manager_guid != me).collect();
        for change in &news[news.len().saturating_sub(LOGGED)..] {
            self.events.record(Event::policy_changed(change, change.manager_guid != me));
        }
    }
}
