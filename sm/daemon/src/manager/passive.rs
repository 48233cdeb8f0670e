//! What a manager does while it is not the master, besides waiting for that to change.

use tokio::time::{Instant, sleep};

use super::observe::{Tables, observe};
use super::{Exit, Handles, Inbox, LINK_POLL, report};
use crate::command::{Command, CommandError, Done};
use crate::published::Mode;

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
        exit = keep_looking(handles) => Err(exit),
    }
}

/// Reading everything is the only way to see changes without clearing PortStateChange, so it is done sparingly.
async fn keep_looking(handles: &Handles) -> Exit {
    loop {
        let began = Instant::now();
        let blindness = observe(handles, Tables::Read).await.err();
        if let Some(blindness) = &blindness {
            report::blind(handles, blindness);
        }
        match handles.config().manager.sweep_interval {
            _ if handles.mode == Mode::Once => return Exit::Once { subnet_up: false },
            _ if blindness.is_some() => sleep(LINK_POLL).await,
            Some(interval) => sleep(interval.max(began.elapsed() * 20)).await,
            None => std::future::pending().await,
        }
    }
}
