//! The commands that wait for the manager, oldest first.

use std::collections::VecDeque;

use tokio::sync::mpsc;

use crate::command::Command;
use crate::command::Order;
use crate::manager::Exit;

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
                    let _ = answer.send(Ok("stopped".into()));
                    return Exit::Stopped;
                }
                order => self.deferred.push_back(order),
            }
        }
    }

    pub fn refuse_deferred(&mut self, why: &str) {
        self.deferred.drain(..).for_each(|(_, answer)| drop(answer.send(Err(why.into()))));
    }
}
