//! What the manager publishes for the other tasks to read.

mod status;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use jiff::Timestamp;
use mad_io::Client;
use mad_wire::smp::{SmInfo, SmState};
use parking_lot::Mutex;
use sm_core::Snapshot;
use sm_core::election::{Claim, Hello, Role};
use sm_core::sweep::{Progress, Step};
use tokio::sync::watch;
use tokio::time::Instant;

pub(crate) use self::status::cost;
pub use self::status::{Blindness, Mode, Sweep};
use crate::settings::Settings;
use crate::state::Replica;

struct Shared {
    mode: Mode,
    started: Timestamp,
    start_instant: Instant,
    snapshot: watch::Sender<Arc<Snapshot>>,
    snapshots_published: AtomicU64,
    /// In [`Mode::Once`], the last snapshot that had a plan, which outlasts the term.
    configured: Mutex<Option<Arc<Snapshot>>>,
    role: watch::Sender<Role>,
    progress: watch::Sender<Progress>,
    sweep: watch::Sender<Option<Arc<Sweep>>>,
    light_sweep: watch::Sender<Option<Timestamp>>,
    has_unread_change: AtomicBool,
    // These three go into the SMInfo claim.
    client: Client,
    settings: Arc<Settings>,
    replica: Arc<Replica>,
}

/// The writing end of [`Published`]. There is one, and the manager holds it.
///
/// Each call replaces a value and wakes the tasks that watch it. None waits for a reader.
pub(crate) struct Publisher(Arc<Shared>);

impl Publisher {
    /// Starts with an empty fabric, in the Discovering state unless the manager is to stay passive.
    pub fn new(mode: Mode, client: Client, settings: Arc<Settings>, replica: Arc<Replica>) -> Publisher {
        let config = settings.config();
        let is_passive = mode == Mode::Watch || config.manager.start_inactive;
        let state = if is_passive { SmState::NotActive } else { SmState::Discovering };
        Publisher(Arc::new(Shared {
            mode,
            started: Timestamp::now(),
            start_instant: Instant::now(),
            snapshot: watch::Sender::new(Arc::new(Snapshot::new(Default::default(), Arc::default(), config))),
            snapshots_published: AtomicU64::default(),
            configured: Mutex::default(),
            role: watch::Sender::new(Role::new(state)),
            progress: watch::Sender::default(),
            sweep: watch::Sender::default(),
            light_sweep: watch::Sender::default(),
            has_unread_change: AtomicBool::new(false),
            client,
            settings,
            replica,
        }))
    }

    pub fn published(&self) -> Published {
        Published(self.0.clone())
    }

    /// The SA and multicast serve while the snapshot has a plan, and stand down when it has none.
    pub fn set_snapshot(&self, snapshot: Arc<Snapshot>) {
        if self.0.mode == Mode::Once && snapshot.plan.is_some() {
            *self.0.configured.lock() = Some(snapshot.clone());
        }
        self.0.snapshot.send_replace(snapshot);
        self.0.snapshots_published.fetch_add(1, Ordering::Release);
    }

    /// Only the state machine calls this. No other change of the role can come between its reading and its writing.
    pub fn update_role(&self, update: impl FnOnce(Role) -> Role) {
        self.0.role.send_if_modified(|role| {
            let before = *role;
            *role = update(before);
            *role != before
        });
    }

    /// The default says that the manager is idle, which the counters and the doctor wait for.
    pub fn set_progress(&self, progress: Progress) {
        self.0.progress.send_if_modified(|shown| std::mem::replace(shown, progress) != progress);
    }

    pub fn note_light_sweep(&self) {
        self.0.light_sweep.send_replace(Some(Timestamp::now()));
    }

    /// Notes that the fabric is no longer as the snapshot shows it. That holds until the next sweep ends.
    pub fn note_unread_change(&self) {
        self.0.has_unread_change.store(true, Ordering::Relaxed);
    }

    pub fn set_last_sweep(&self, sweep: Arc<Sweep>) {
        self.0.sweep.send_replace(Some(sweep));
        self.0.has_unread_change.store(false, Ordering::Relaxed);
    }
}

/// A read-only view of what the manager knows. Clones share it.
///
/// A getter gives the latest value without waiting for a sweep. A `watch_` method gives a receiver that wakes at the
/// next change.
#[derive(Clone)]
pub struct Published(Arc<Shared>);

impl Published {
    pub fn mode(&self) -> Mode {
        self.0.mode
    }

    /// When the daemon started, by the system's clock.
    pub fn started(&self) -> Timestamp {
        self.0.started
    }

    /// When the daemon started, by the monotonic clock.
    pub(crate) fn start_instant(&self) -> Instant {
        self.0.start_instant
    }

    /// It has a plan only while this manager is master and the SA should answer.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.0.snapshot.borrow().clone()
    }

    /// How many snapshots there have been. One that is taken after this call is at least that late.
    pub(crate) fn snapshot_number(&self) -> u64 {
        self.0.snapshots_published.load(Ordering::Acquire)
    }

    /// Whether a watcher has seen that the fabric is no longer as its snapshot shows it.
    pub(crate) fn has_unread_change(&self) -> bool {
        self.0.has_unread_change.load(Ordering::Relaxed)
    }

    /// The subnet as a manager in [`Mode::Once`] has left it.
    pub(crate) fn configured_once(&self) -> Option<Arc<Snapshot>> {
        self.0.configured.lock().clone()
    }

    pub fn watch_snapshot(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.0.snapshot.subscribe()
    }

    pub fn role(&self) -> Role {
        *self.0.role.borrow()
    }

    pub fn state(&self) -> SmState {
        self.role().state
    }

    pub fn watch_role(&self) -> watch::Receiver<Role> {
        self.0.role.subscribe()
    }

    pub fn progress(&self) -> Progress {
        *self.0.progress.borrow()
    }

    /// Waits until the manager has no work in hand.
    pub(crate) async fn idle(&self) {
        let _ = self.0.progress.subscribe().wait_for(|progress| progress.step == Step::Idle).await;
    }

    /// `None` until the first sweep has ended.
    pub fn last_sweep(&self) -> Option<Arc<Sweep>> {
        self.0.sweep.borrow().clone()
    }

    /// When the last light sweep ended. One that finds no change is not among the other sweeps.
    pub fn last_light_sweep(&self) -> Option<Timestamp> {
        *self.0.light_sweep.borrow()
    }

    pub fn watch_sweeps(&self) -> watch::Receiver<Option<Arc<Sweep>>> {
        self.0.sweep.subscribe()
    }

    /// The SMInfo that this manager shows to the others.
    pub fn claim(&self) -> Claim {
        let Shared { client, settings, replica, start_instant, .. } = &*self.0;
        let config = settings.config();
        let Role { state, yielding, is_locked_out, .. } = self.role();
        let yielding = yielding || is_locked_out;
        let hello = Hello {
            magic: Hello::MAGIC,
            yielding,
            is_locked_out,
            policy_digest: settings.policy_digest(),
            qos_digest: settings.qos_digest(),
            replica: replica.version(state),
            roster: settings.shared().roster(),
            policy_stamp: settings.shared().shown_stamp(),
            doubts_policy: config.policy.is_provisional,
            ..Hello::default()
        };
        // OpenSM knows nothing of yielding, and goes by priority.
        let priority = if yielding { 0 } else { config.manager.priority };
        // ActCount has to grow while the manager lives, whether or not there is work.
        let act_count = (client.stats().sent as u32).wrapping_add(start_instant.elapsed().as_millis() as u32 / 100);
        let info = SmInfo { guid: client.local_port().guid, sm_key: config.keys.sm_key, act_count, priority, state };
        Claim { info, hello: Some(hello) }
    }
}
