//! The background tasks: polling a slice of the fabric at a time, and forgetting nodes that have gone.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use sm_core::Snapshot;
use tokio::time::{Instant, sleep_until, timeout};

use super::agents::AgentPorts;
use super::{Counters, Pace, Round, pass};
use crate::blocking::blocking;

/// About this many ports are read in one pass.
const SLICE: usize = 512;
const SAVE_EVERY: Duration = Duration::from_secs(600);
/// The first round comes soon and is short: errors from before it are of unknown age.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const FIRST_SPREAD: Duration = Duration::from_secs(2);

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
            () = sleep_until(due), if counters.is_polling() => {}
            _ = role.changed() => continue,
            _ = config.changed() => continue,
        }
        let spread = if began.is_none() { interval.min(FIRST_SPREAD) } else { interval };
        began = Some(Instant::now());
        round(&counters, spread).await;
        if counters.state.lock().unsaved_clear || saved.elapsed() >= SAVE_EVERY {
            let counters = counters.clone();
            blocking(move || counters.save()).await;
            saved = Instant::now();
        }
    }
}

/// Cuts the list of agents into slices of about [`SLICE`] ports.
fn slices(agents: &[AgentPorts]) -> Vec<&[AgentPorts]> {
    let mut slices = Vec::new();
    let mut start = 0;
    let mut ports = 0;
    for (at, agent) in agents.iter().enumerate() {
        ports += agent.ports.len();
        if ports >= SLICE || at + 1 == agents.len() {
            slices.push(&agents[start..=at]);
            start = at + 1;
            ports = 0;
        }
    }
    slices
}

/// Reads every port once, a slice at a time, at even intervals over `spread`.
async fn round(counters: &Counters, spread: Duration) {
    let began = Instant::now();
    let mut busy = Duration::ZERO;
    let all = AgentPorts::all(&counters.published.snapshot());
    let slices = slices(&all);
    for (slice, number) in slices.iter().zip(0..) {
        sleep_until(began + spread * number / slices.len() as u32).await;
        // Repairs come first, but a manager that is never idle must not leave the counters unread.
        let _ = timeout(spread, counters.published.idle()).await;
        let _turn = counters.turn.lock().await;
        if !counters.is_polling() {
            return;
        }
        let snapshot = counters.published.snapshot();
        let start = Instant::now();
        pass::run(counters, &snapshot, still_there(&snapshot, slice), Pace::Background, Duration::ZERO).await;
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
        if let Some(counter_table) = &mut state.counter_table {
            counter_table.prune(&after.fabric);
        }
    }
}
