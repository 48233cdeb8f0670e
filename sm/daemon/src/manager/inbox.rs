//! The commands that wait for the manager, oldest first.

use std::collections::VecDeque;

use tokio::sync::mpsc;

use super::Exit;
use crate::command::{Command, Done, Order};
use crate::published::Blindness;

pub(super) struct Inbox {
    /// Those that came while the role was open.
    deferred: VecDeque<Order>,
    receiver: mpsc::Receiver<Order>,
}

impl Inbox {
    pub fn new(receiver: mpsc::Receiver<Order>) -> Inbox {
        Inbox { deferred: VecDeque::new(), receiver }
    }

    pub async fn next(&mut self) -> Order {
        match self.deferred.pop_front() {
            Some(order) => order,
            None => self.next_new().await,
        }
    }

    async fn next_new(&mut self) -> Order {
        match self.receiver.recv().await {
            Some(order) => order,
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
                order => self.deferred.push_back(order),
            }
        }
    }

    pub fn refuse_deferred(&mut self, blindness: &Blindness) {
        for (_, answer) in self.deferred.drain(..) {
            let _ = answer.send(Err(blindness.clone().into()));
        }
    }
}
