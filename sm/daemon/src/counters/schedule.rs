//! The background tasks: polling a slice of the fabric at a time, and forgetting nodes that have gone.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mad_wire::smp::SmState;
use sm_core::Snapshot;
use tokio::time::{Instant, sleep_until, timeout};

use super::Counters;
use super::agents::AgentPorts;
use super::{Round, pass};
use crate::blocking::blocking;
use crate::published::Mode;

/// About this many ports are read at a go, with this many requests in flight.
const SLICE: usize = 512;
const GENTLE_WINDOW: usize = 16;
const SAVE_EVERY: Duration = Duration::from_secs(600);
/// The first round comes soon and is short: errors from before it are of unknown age.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const FIRST_SPREAD: Duration = Duration::from_secs(2);

pub(super) fn should_poll(counters: &Counters) -> bool {
    counters.settings.config().counters.enabled
        && (counters.published.mode() == Mode::Watch
            || counters.published.mode() == Mode::Manage && counters.published.state() == SmState::Master)
}

pub(super) async fn poll_for_ever(counters: Arc<Counters>) {
    let mut role = counters.published.watch_role();
    let mut config = counters.settings.changes();
    let mut saved = Instant::now();
    let _ = counters.published.watch_sweeps().wait_for(Option::is_some).await;
    let mut began = None;
    loop {
        let interval = counters.settings.config().counters.interval;
        let due = began.map_or(Instant::now() + FIRST_PAUSE, |began| began + interval);
        tokio::select! {
            () = sleep_until(due), if should_poll(&counters) => {}
            _ = role.changed() => continue,
            _ = config.changed() => continue,
        }
        let spread = if began.replace(Instant::now()).is_none() { interval.min(FIRST_SPREAD) } else { interval };
        round(&counters, spread).await;
        if counters.state.lock().unsaved_clear || saved.elapsed() >= SAVE_EVERY {
            let counters = counters.clone();
            blocking(move || counters.save()).await;
            saved = Instant::now();
        }
    }
}

async fn round(counters: &Counters, spread: Duration) {
    let began = Instant::now();
    let mut busy = Duration::ZERO;
    let mut ports = 0;
    let all = AgentPorts::all(&counters.published.snapshot());
    let slices: Vec<_> = all
        .chunk_by(|target, _| {
            ports += target.ports.len();
            ports < SLICE || std::mem::take(&mut ports) == 0
        })
        .collect();
    for (slice, number) in slices.iter().zip(0..) {
        sleep_until(began + spread * number / slices.len() as u32).await;
        // Healing comes first, but a manager that is never idle must not leave the counters unread.
        let _ = timeout(spread, counters.published.idle()).await;
        let _turn = counters.turn.lock().await;
        if !should_poll(counters) {
            return;
        }
        let snapshot = counters.published.snapshot();
        let start = Instant::now();
        pass::run(counters, &snapshot, still_there(&snapshot, slice), GENTLE_WINDOW, Duration::ZERO).await;
        busy += start.elapsed();
    }
    counters.state.lock().round = Some(Round { ended: Timestamp::now(), busy });
}

/// Since the round began, nodes may have gone and their LIDs passed to others.
fn still_there(snapshot: &Snapshot, targets: &[AgentPorts]) -> Vec<AgentPorts> {
    targets.iter().filter(|target| snapshot.lid(target.agent) == Some(target.lid)).cloned().collect()
}

pub(super) async fn forget_the_absent(counters: Arc<Counters>) {
    let mut sweeps = counters.published.watch_sweeps();
    while sweeps.changed().await.is_ok() {
        let after = counters.published.snapshot();
        let state = &mut *counters.state.lock();
        state.agents.keep_reachable(&after);
        state.ledger.iter_mut().for_each(|ledger| ledger.prune(&after.fabric));
    }
}
