//! The commands that wait for the manager, oldest first.

use std::collections::VecDeque;

use tokio::sync::mpsc;

use super::Exit;
use crate::command::{Command, Done, PendingCommand};
use crate::published::Blindness;

pub(super) struct Inbox {
    /// Those that came during a discovery, before the manager knew its role.
    deferred: VecDeque<PendingCommand>,
    receiver: mpsc::Receiver<PendingCommand>,
}

impl Inbox {
    pub fn new(receiver: mpsc::Receiver<PendingCommand>) -> Inbox {
        Inbox { deferred: VecDeque::new(), receiver }
    }

    pub async fn next(&mut self) -> PendingCommand {
        match self.deferred.pop_front() {
            Some(pending) => pending,
            None => self.next_new().await,
        }
    }

    async fn next_new(&mut self) -> PendingCommand {
        match self.receiver.recv().await {
            Some(pending) => pending,
            None => std::future::pending().await,
        }
    }

    /// Keeps each command for later, until one says to stop.
    pub async fn defer_until_stop(&mut self) -> Exit {
        loop {
            match self.next_new().await {
                (Command::Stop, answer) => {
                    let _ = answer.send(Ok(Done::Stopped));
                    return Exit::Stopped;
                }
                pending => self.deferred.push_back(pending),
            }
        }
    }

    pub fn refuse_deferred(&mut self, blindness: &Blindness) {
        for (_, answer) in self.deferred.drain(..) {
            let _ = answer.send(Err(blindness.clone().into()));
        }
    }
}
