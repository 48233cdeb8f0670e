//! The cable monitor's two background tasks: the rounds of reading, and the automatic drains.

use std::sync::Arc;
use std::time::Duration;

use mad_wire::smp::SmState;
use sm_core::Snapshot;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::auto_drain::Driver;
use super::device::{self, Scope};
use super::{CableMonitor, Pass};
use crate::counters::Pace;
use crate::published::Mode;

/// After a start or a takeover, the hosts have their paths and groups to ask for first.
const FIRST_PAUSE: Duration = Duration::from_secs(10);
/// The first round waits at most this long for the manager to be idle.
const COLD_START_WAIT: Duration = Duration::from_secs(120);
/// With [`RELOAD_WAIT`], this makes a step of the automatic drains at least every 15 seconds.
const LONGEST_DRAIN_PAUSE: Duration = Duration::from_millis(14_500);
/// A new configuration takes a moment to reach the snapshot.
const RELOAD_WAIT: Duration = Duration::from_millis(500);

pub(super) async fn read_for_ever(monitor: Arc<CableMonitor>) {
    let published = &monitor.handles.published;
    let settings = &monitor.handles.settings;
    let mut role = published.watch_role();
    let mut config = settings.changes();
    let _ = published.watch_sweeps().wait_for(Option::is_some).await;
    let mut began = None;
    let mut number = 0u32;
    loop {
        if !monitor.is_polling() {
            began = None;
            number = 0;
        }
        let interval = settings.config().cables.interval;
        let due = began.map_or(Instant::now() + FIRST_PAUSE.min(interval), |began| began + interval);
        tokio::select! {
            () = sleep_until(due), if monitor.is_polling() => {}
            _ = role.changed() => continue,
            _ = config.changed() => continue,
        }
        if number == 0 {
            let _ = timeout(COLD_START_WAIT, published.idle()).await;
        }
        began = Some(Instant::now());
        round(&monitor, number).await;
        number = number.wrapping_add(1);
    }
}

/// How long a round takes at the configured pace, with about two Gets for each cabled port.
fn expected_length(snapshot: &Snapshot) -> Duration {
    let ports = snapshot.fabric.ports().filter(|(_, _, port)| port.peer.is_some()).count();
    Duration::from_secs(2 * ports as u64) / snapshot.config.cables.gets_per_second.max(1)
}

async fn round(monitor: &CableMonitor, number: u32) {
    let (agents, at_this_pace) = {
        let snapshot = monitor.handles.published.snapshot();
        monitor.state.lock().cables.prune(&snapshot.fabric);
        (device::agents(&snapshot), expected_length(&snapshot))
    };
    // Readings must not count as old merely because the pace is slow.
    if number == 0 {
        monitor.state.lock().cables.long_round = at_this_pace;
    }
    let began = Instant::now();
    let mut pass = Pass::new(monitor, Pace::Background);
    pass.scout(&agents).await;
    pass.run(&agents, Scope::Round(number)).await;
    monitor.state.lock().cables.long_round = at_this_pace.max(began.elapsed());
}

/// Steps the automatic drains while this manager is master.
///
/// In other roles it only follows the counters, because a standby's too are read when someone asks, and their errors
/// soon cease to be recent.
pub(super) async fn drain_for_ever(monitor: Arc<CableMonitor>) {
    let published = &monitor.handles.published;
    let settings = &monitor.handles.settings;
    let mut driver = None;
    let mut changes = settings.changes();
    loop {
        let config = settings.config();
        let pause = config.counters.interval.min(config.cables.interval);
        drop(config);
        // A new limit or mode counts at once.
        let _ = timeout(pause.min(LONGEST_DRAIN_PAUSE), changes.changed()).await;
        sleep(RELOAD_WAIT).await;
        if published.mode() == Mode::Manage && published.state() == SmState::Master {
            let mut of_this_term = match driver.take() {
                Some(driver) => driver,
                None => Driver::load(&monitor).await,
            };
            of_this_term.step(&monitor).await;
            driver = Some(of_this_term);
        } else {
            driver = None;
            monitor.follow_counters(&published.snapshot());
            monitor.state.lock().cables.failing_links = Arc::default();
        }
    }
}
