//! The background tasks: the rounds of reading, and the judging of what they and the counters have shown.

use std::sync::Arc;
use std::time::Duration;

use mad_wire::smp::SmState;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::auto_drain::Driver;
use super::job::{self, Scope};
use super::{CableMonitor, Pace, Pass};
use crate::published::Mode;

/// After a start or a takeover, the hosts have their paths and groups to ask for first.
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const FOR_A_COLD_START: Duration = Duration::from_secs(120);
const BETWEEN_JUDGEMENTS: Duration = Duration::from_millis(14_500);
const FOR_A_RELOAD: Duration = Duration::from_millis(500);

/// `--no-perfmgr` means that nothing is polled.
pub(super) fn should_read(monitor: &CableMonitor) -> bool {
    let config = monitor.handles.settings.config();
    let published = &monitor.handles.published;
    let is_master = published.mode() == Mode::Manage && published.state() == SmState::Master;
    config.cables.enabled && config.counters.enabled && (is_master || published.mode() == Mode::Watch)
}

pub(super) async fn read_for_ever(monitor: Arc<CableMonitor>) {
    let published = &monitor.handles.published;
    let settings = &monitor.handles.settings;
    let mut role = published.watch_role();
    let mut config = settings.changes();
    let _ = published.watch_sweeps().wait_for(Option::is_some).await;
    let mut began = None;
    let mut number = 0u32;
    loop {
        if !should_read(&monitor) {
            began = None;
            number = 0;
        }
        let interval = settings.config().cables.interval;
        let due = began.map_or(Instant::now() + FIRST_PAUSE.min(interval), |began| began + interval);
        tokio::select! {
            () = sleep_until(due), if should_read(&monitor) => {}
            _ = role.changed() => continue,
            _ = config.changed() => continue,
        }
        if number == 0 {
            let _ = timeout(FOR_A_COLD_START, published.idle()).await;
        }
        began = Some(Instant::now());
        round(&monitor, number).await;
        number = number.wrapping_add(1);
    }
}

async fn round(monitor: &CableMonitor, number: u32) {
    let (agents, gets, per_second) = {
        let snapshot = monitor.handles.published.snapshot();
        let mut state = monitor.state.lock();
        state.cables.prune(&snapshot.fabric);
        let ports = snapshot.fabric.ports().filter(|(_, _, port)| port.peer.is_some()).count();
        (job::agents(&snapshot), 2 * ports as u32, snapshot.config.cables.gets_per_second.max(1))
    };
    // A round takes about two Gets a port. Readings must not count as old merely because the pace is slow.
    let at_this_pace = Duration::from_secs(gets.into()) / per_second;
    if number == 0 {
        monitor.state.lock().cables.long_round = at_this_pace;
    }
    let began = Instant::now();
    let mut pass = Pass::new(monitor, Pace::Gentle);
    pass.scout(&agents).await;
    pass.run(&agents, Scope::Round(number)).await;
    monitor.state.lock().cables.long_round = at_this_pace.max(began.elapsed());
}

/// It runs in every role, because a standby's counters too are read when someone asks, and the ledger soon forgets.
pub(super) async fn judge_for_ever(monitor: Arc<CableMonitor>) {
    let published = &monitor.handles.published;
    let settings = &monitor.handles.settings;
    let mut driver = None;
    let mut changes = settings.changes();
    loop {
        let config = settings.config();
        let pause = config.counters.interval.min(config.cables.interval);
        drop(config);
        // A new limit or mode counts at once.
        let _ = timeout(pause.min(BETWEEN_JUDGEMENTS), changes.changed()).await;
        sleep(FOR_A_RELOAD).await;
        if published.mode() == Mode::Manage && published.state() == SmState::Master {
            let mut of_this_term = match driver.take() {
                Some(driver) => driver,
                None => Driver::load(&monitor).await,
            };
            of_this_term.step(&monitor).await;
            driver = Some(of_this_term);
        } else {
            driver = None;
            monitor.readings();
            monitor.state.lock().cables.standings = Arc::default();
        }
    }
}
