//! What a manager does while it is not the master, besides waiting for that to change.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::link_checks::{Change, LinkChecks};
use super::observe::{Tables, observe};
use super::{Exit, Handles, Inbox, LINK_POLL, report};
use crate::command::{Command, CommandError, Done};
use crate::published::Mode;

/// After a reading of the whole fabric, the next one waits this many times as long as it took.
const PAUSE_FACTOR: u32 = 20;

/// Runs `role` while keeping the snapshot fresh and turning down what only a master can do. `None` if another manager
/// changed this one's state first.
pub(super) async fn stay_passive<T>(
    handles: &Handles,
    inbox: &mut Inbox,
    role: impl Future<Output = T>,
) -> Result<Option<T>, Exit> {
    let state = handles.state();
    let mut roles = handles.published.watch_role();
    let serve = async {
        loop {
            let (command, answer) = inbox.next().await;
            let _ = answer.send(match command {
                Command::Stop => Ok(Done::Stopped),
                Command::Apply => Ok(Done::ConfigurationKept),
                Command::Sweep { reroute: false } => {
                    observe(handles, Tables::Read).await.map(|()| Done::FabricRead).map_err(CommandError::Blind)
                }
                Command::Sweep { reroute: true }
                | Command::Port { .. }
                | Command::Drain { .. }
                | Command::Release(_)
                | Command::Handover => Err(CommandError::NotMaster),
            });
            if command == Command::Stop {
                return Exit::Stopped;
            }
        }
    };
    let state_changed = async { roles.wait_for(|role| role.state != state).await.is_ok() };
    tokio::select! {
        biased;
        _ = state_changed => Ok(None),
        exit = serve => Err(exit),
        outcome = role => Ok(Some(outcome)),
        exit = keep_reading(handles) => Err(exit),
    }
}

/// Reading everything is the only way to see all changes without clearing PortStateChange, so it is done sparingly.
async fn keep_reading(handles: &Handles) -> Exit {
    let mut allowance = Allowance { restored_at: Instant::now() };
    loop {
        let began = Instant::now();
        let blindness = observe(handles, Tables::Read).await.err();
        if let Some(blindness) = &blindness {
            report::blind(handles, blindness);
        }
        let pause = began.elapsed() * PAUSE_FACTOR;
        match handles.config().manager.sweep_interval {
            _ if handles.mode == Mode::Once => return Exit::Once { subnet_up: false },
            _ if blindness.is_some() => sleep(LINK_POLL).await,
            Some(interval) if handles.mode == Mode::Watch && pause > interval => {
                tokio::select! {
                    biased;
                    () = sleep(pause) => {}
                    () = await_change(handles, interval, &allowance, pause) => allowance.spend(pause),
                }
            }
            Some(interval) => sleep(interval.max(pause)).await,
            None => std::future::pending().await,
        }
    }
}

/// Limits the readings that changes bring forward. A few may follow each other at once, and after those there is one
/// for each pause, so a link that never stops flapping at most doubles the load on the fabric.
struct Allowance {
    /// Each early reading moves this on by the length of a pause.
    restored_at: Instant,
}

impl Allowance {
    /// How long a reading for this change has to wait. Servers that come and go leave some for a lost switch.
    fn delay(&self, change: Change, pause: Duration) -> Duration {
        let in_a_row = match change {
            Change::Routine => 3,
            Change::BetweenSwitches => 6,
        };
        self.restored_at.saturating_duration_since(Instant::now()).saturating_sub(pause * (in_a_row - 1))
    }

    fn spend(&mut self, pause: Duration) {
        self.restored_at = self.restored_at.max(Instant::now()) + pause;
    }
}

/// Ends when the fabric differs from the snapshot, and the allowance has a reading for that.
async fn await_change(handles: &Handles, interval: Duration, allowance: &Allowance, pause: Duration) {
    let mut snapshots = handles.published.watch_snapshot();
    let mut checks = LinkChecks::of(snapshots.borrow_and_update().clone());
    let mut seen = None;
    loop {
        let is_routine_allowed = allowance.delay(Change::Routine, pause).is_zero();
        let wanted = if is_routine_allowed { Change::Routine } else { Change::BetweenSwitches };
        if seen >= Some(wanted) {
            return sleep(allowance.delay(wanted, pause)).await;
        }
        tokio::select! {
            biased;
            // A command has had the fabric read.
            Ok(()) = snapshots.changed() => {
                checks = LinkChecks::of(snapshots.borrow_and_update().clone());
                seen = None;
            }
            change = checks.next_slice(handles, interval, wanted) => seen = seen.max(change),
        }
    }
}
