//! What the other tasks can have the manager do.

use sm_api::PortAction;
use sm_core::fabric::PortId;
use tokio::sync::{mpsc, oneshot};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// Read the whole fabric again, and repair what differs.
    Sweep {
        reroute: bool,
    },
    /// Bring the fabric in line with the configuration in force.
    Apply,
    Port {
        port: PortId,
        action: PortAction,
        force: bool,
    },
    Handover,
    /// Hand over if there is a standby, and end.
    Stop,
}

/// What was done, or why not. Either is safe to print.
pub(crate) type Answer = Result<String, String>;
pub(crate) type Order = (Command, oneshot::Sender<Answer>);

/// The manager's end of [`Commands`].
pub(crate) type CommandReceiver = mpsc::Receiver<Order>;

/// The commands that can wait for the manager. Further callers wait for room.
const QUEUE: usize = 16;

/// The handle through which a task gives the manager a command. Clones share one queue.
#[derive(Clone)]
pub(crate) struct Commands(mpsc::Sender<Order>);

pub(crate) fn channel() -> (Commands, CommandReceiver) {
    let (sender, receiver) = mpsc::channel(QUEUE);
    (Commands(sender), receiver)
}

impl Commands {
    /// Has the manager carry out `command`, and waits for the result.
    pub async fn send(&self, command: Command) -> Answer {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send((command, answer)).await;
        answered.await.unwrap_or_else(|_| Err("the manager changed its role or stopped before it was done".into()))
    }
}
