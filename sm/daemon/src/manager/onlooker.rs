//! What a manager does while it is not the master, besides waiting for that to change.

use tokio::time::{Instant, sleep};

use super::{Inbox, LINK_POLL, m_keys};
use crate::command::Command;
use crate::manager::observe::{observe, report_blind};
use crate::manager::{Exit, Handles};
use crate::published::Mode;

/// Runs `role` while keeping the snapshot fresh and turning down what only a master can do. `None` if another manager
/// changed this one's state first.
pub(super) async fn look_on<T>(
    handles: &Handles,
    inbox: &mut Inbox,
    role: impl Future<Output = T>,
) -> Result<Option<T>, Exit> {
    let (state, mut standing) = (handles.state(), handles.published.watch_role());
    let serve = async {
        loop {
            let (command, answer) = inbox.next().await;
            let _ = answer.send(match command {
                Command::Stop => Ok("stopped".into()),
                Command::Apply => {
                    m_keys::note(handles, handles.config().keys.m_key);
                    Ok("the configuration takes effect when this manager is master".into())
                }
                Command::Sweep { reroute: false } => {
                    observe(handles, true).await.map(|()| "the fabric was read again".into())
                }
                _ => Err("only the master can do that; `rsmctl smquery state` names it".into()),
            });
            if command == Command::Stop {
                return Exit::Stopped;
            }
        }
    };
    tokio::select! {
        biased;
        _ = standing.wait_for(|standing| standing.state != state) => Ok(None),
        exit = serve => Err(exit),
        outcome = role => Ok(Some(outcome)),
        exit = keep_looking(handles) => Err(exit),
    }
}

/// Reading everything is the only way to see changes without clearing PortStateChange, so it is done sparingly.
async fn keep_looking(handles: &Handles) -> Exit {
    loop {
        let began = Instant::now();
        let why = observe(handles, true).await.err();
        why.iter().for_each(|why| report_blind(handles, why));
        match handles.config().manager.sweep_interval {
            _ if handles.mode == Mode::Once => return Exit::Once { subnet_up: false },
            _ if why.is_some() => sleep(LINK_POLL).await,
            Some(interval) => sleep(interval.max(began.elapsed() * 20)).await,
            None => std::future::pending().await,
        }
    }
}
