//! The cable monitor. It reads cables, bit errors and sensors with Gets only, in the background and when someone asks.
//! On the master it also drains the links that keep failing.
//!
//! `schedule` starts a `Pass` over many devices, which has one `DeviceRead` for each of them. Most devices lack some of
//! the vendor registers, so a few *scouts* of each model are asked first, and the others only for what those have
//! offered.

mod auto_drain;
mod device;
mod models;
mod pass;
mod samples;
mod schedule;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sm_core::Snapshot;
use sm_core::cables::{CableView, Cables};
use sm_core::counters::CounterTable;
use sm_core::fabric::PortId;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::command::Commands;
use crate::counters::{Counters, Pace};
use crate::events::Events;
use crate::history::History;
use crate::published::Published;
use crate::sender::Smps;
use crate::settings::Settings;
use crate::state::Store;
use device::Scope;
use models::Models;
use pass::Pass;

/// Up to so many ports are read from scratch for someone who asks. Of more, the details are read only if overdue.
const FEW_PORTS: usize = 1024;

/// What the monitor needs of the other tasks.
pub(crate) struct Handles {
    pub smps: Smps,
    pub published: Published,
    pub settings: Arc<Settings>,
    pub counters: Arc<Counters>,
    pub commands: Commands,
    pub store: Store,
    pub events: Events,
    pub history: History,
}

#[derive(Default)]
struct State {
    cables: Cables,
    models: Models,
}

/// Keeps what the devices say of their cables and sensors.
///
/// After [`CableMonitor::start`] it reads them in the background. [`CableMonitor::read_now`] asks the devices now, and
/// [`CableMonitor::readings`] gives what was last read.
pub(crate) struct CableMonitor {
    handles: Handles,
    state: Mutex<State>,
}

/// All that a [`CableView`] goes by, at one moment.
pub(crate) struct Readings {
    pub snapshot: Arc<Snapshot>,
    pub cables: Cables,
    counter_table: CounterTable,
    now: Duration,
}

impl Readings {
    pub fn cable_view(&self) -> CableView<'_> {
        CableView { snapshot: &self.snapshot, cables: &self.cables, counter_table: &self.counter_table, now: self.now }
    }
}

impl CableMonitor {
    pub fn new(handles: Handles) -> Arc<CableMonitor> {
        Arc::new(CableMonitor { handles, state: Mutex::default() })
    }

    pub fn start(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        tasks.spawn(schedule::read_for_ever(self.clone()));
        tasks.spawn(schedule::drain_for_ever(self.clone()));
    }

    /// What was last read, with all that the counters have shown so far. It sends nothing.
    pub fn readings(&self) -> Readings {
        let snapshot = self.handles.published.snapshot();
        let mut state = self.state.lock();
        let counter_table = self.handles.counters.table();
        let now = self.handles.counters.now();
        state.cables.follow_counters(&snapshot, &counter_table, now);
        Readings { snapshot, cables: state.cables.clone(), counter_table, now }
    }

    /// Takes over the errors that the counters have shown, before they cease to be recent there.
    fn follow_counters(&self, snapshot: &Snapshot) {
        let counters = &self.handles.counters;
        let mut state = self.state.lock();
        state.cables.follow_counters(snapshot, &counters.table(), counters.now());
    }

    /// Whether cables are read in the background now. They are not if the counters are not, since `--no-perfmgr` means
    /// that nothing is polled.
    fn is_polling(&self) -> bool {
        self.handles.settings.config().cables.enabled && self.handles.counters.is_polling()
    }

    /// Reads these ports, or else all, with the sensors of their switches. What takes longer than `limit` stays unread.
    pub async fn read_now(&self, ports: Option<&BTreeSet<PortId>>, limit: Duration) {
        self.read(ports, Scope::Fresh(ports), limit).await;
    }

    /// The same for all ports, but it leaves the bit errors of a large fabric to the rounds, where there are any.
    pub async fn catch_up(&self, limit: Duration) {
        let has_rounds = self.is_polling() && !self.state.lock().cables.long_round.is_zero();
        self.read(None, if has_rounds { Scope::Overdue } else { Scope::Fresh(None) }, limit).await;
    }

    async fn read(&self, ports: Option<&BTreeSet<PortId>>, if_many: Scope<'_>, limit: Duration) {
        let snapshot = self.handles.published.snapshot();
        self.follow_counters(&snapshot);
        let number = ports.map_or_else(|| snapshot.fabric.ports().count(), BTreeSet::len);
        let mut agents = device::agents(&snapshot);
        if let Some(ports) = ports {
            let nodes: BTreeSet<_> = ports.iter().map(|id| id.node).collect();
            agents.retain(|agent| nodes.contains(&agent.node));
        }
        let reading = async {
            let mut pass = Pass::new(self, Pace::Foreground);
            if number <= FEW_PORTS {
                pass.run(&agents, Scope::Everything(ports)).await;
            } else {
                pass.scout(&agents).await;
                pass.run(&agents, if_many).await;
            }
        };
        let _ = timeout(limit, reading).await;
    }
}
