//! The conversation between the two ends of a run.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::loops::Flow;
use super::offer::Offer;
use super::route::Route;
use super::spec::Spec;
use crate::error::{Error, Result};
use crate::link::{self, Inbox, Outbox, Tolerance};
use crate::verbs::RemoteMemory;

/// How long a peer may be silent, or take to connect.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a live peer may take over one step, and a run may go without finishing a message.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(30);

/// How often a wait for a message checks the time that is left.
const DEADLINE_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// In the order in which they are sent. The last three come once for each size.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// From either end, at any time.
    Failed(Error),
    Request {
        spec: Spec,
        offers: Vec<Offer>,
    },
    /// Repeated while another client's run goes on.
    Queued,
    Accepted {
        route: Box<Route>,
        seed: u64,
        cm_port: u16,
    },
    Queues {
        numbers: Vec<u32>,
        memory: RemoteMemory,
    },
    Ready,
    Done(Flow),
    /// The data that landed at this end is right.
    Checked,
}

/// Carries messages to the other end, over TCP or by way of the process that runs a check.
pub trait Carrier {
    fn send(&mut self, message: Message);
    fn receive(&mut self, wait: Duration) -> Result<Option<Message>>;
}

pub struct Tcp {
    stream: TcpStream,
    inbox: Inbox<Message>,
    outgoing: Option<(Outbox<Message>, JoinHandle<()>)>,
}

impl Tcp {
    pub fn new(stream: TcpStream) -> Result<Tcp> {
        let prepare = || -> io::Result<_> {
            stream.set_nodelay(true)?;
            stream.set_write_timeout(Some(SILENCE_TIMEOUT))?;
            Ok((stream.try_clone()?, stream.try_clone()?))
        };
        let (reader, writer) = prepare().map_err(|error| Error::Unreachable(error.to_string()))?;
        let (inbox, outbox, writing) = link::open(reader, writer, Tolerance { silence: SILENCE_TIMEOUT, noise: 0 })?;
        Ok(Tcp { stream, inbox, outgoing: Some((outbox, writing)) })
    }
}

impl Carrier for Tcp {
    fn send(&mut self, message: Message) {
        if let Some((outbox, _)) = &self.outgoing {
            let _ = outbox.send(message);
        }
    }

    fn receive(&mut self, wait: Duration) -> Result<Option<Message>> {
        self.inbox.receive(wait)
    }
}

impl Drop for Tcp {
    /// Lets the last message out, which may be the reason for stopping.
    fn drop(&mut self) {
        if let Some((outbox, writing)) = self.outgoing.take() {
            drop(outbox);
            let _ = writing.join();
        }
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

/// The other end of a run. It exchanges [`Message`]s through a [`Carrier`], and turns the peer's failure, silence or a
/// passed deadline into an error that names it.
pub struct Peer<'a> {
    carrier: &'a mut dyn Carrier,
    name: &'a str,
    /// When the server's allowance of time runs out.
    deadline: Option<Instant>,
    /// Its [`Message::Done`], which may come while our own loop still runs.
    done: Option<Flow>,
    /// A message for the step after the loop.
    early: Option<Message>,
    /// The last `progress` that the timed loop reported, and when that changed.
    progress: u64,
    progressed_at: Instant,
}

impl<'a> Peer<'a> {
    pub fn new(carrier: &'a mut dyn Carrier, name: &'a str) -> Peer<'a> {
        Peer { carrier, name, deadline: None, done: None, early: None, progress: 0, progressed_at: Instant::now() }
    }

    pub fn allow(&mut self, time: Duration) {
        self.deadline = Instant::now().checked_add(time);
    }

    pub fn send(&mut self, message: Message) {
        self.carrier.send(message);
    }

    /// Tells it of a failure on our side.
    pub fn conclude<T>(&mut self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.send(Message::Failed(error.clone())))
    }

    pub fn unexpected(&self) -> Error {
        Error::Failed("it sent a message out of turn".into()).at(self.name)
    }

    /// A message, if one comes within `wait`.
    pub fn receive(&mut self, wait: Duration) -> Result<Option<Message>> {
        if self.deadline.is_some_and(|deadline| Instant::now() > deadline) {
            return Err(Error::Failed("the run passed the server's --max-time. Lower -n, or raise that".into()));
        }
        match self.carrier.receive(wait) {
            Ok(Some(Message::Failed(error))) | Err(error) => Err(error.at(self.name)),
            message => message,
        }
    }

    pub fn next(&mut self, timeout: Duration) -> Result<Message> {
        if let Some(message) = self.early.take() {
            return Ok(message);
        }
        let start = Instant::now();
        while start.elapsed() < timeout {
            if let Some(message) = self.receive(DEADLINE_CHECK_INTERVAL)? {
                return Ok(message);
            }
        }
        Err(Error::Unreachable(format!("no answer in {} s", timeout.as_secs())).at(self.name))
    }

    /// Sends [`Message::Ready`] or [`Message::Checked`], and waits for the same.
    pub fn synchronise(&mut self, at: Message) -> Result<()> {
        let expected = std::mem::discriminant(&at);
        self.send(at);
        if std::mem::discriminant(&self.next(STEP_TIMEOUT)?) != expected {
            return Err(self.unexpected());
        }
        self.progress = 0;
        self.progressed_at = Instant::now();
        Ok(())
    }

    /// Waits for its [`Message::Done`]. Its loop may run for long yet, and its heartbeat shows that it lives.
    pub fn result(&mut self) -> Result<Flow> {
        if let Some(theirs) = self.done.take() {
            return Ok(theirs);
        }
        match self.next(Duration::MAX)? {
            Message::Done(theirs) => Ok(theirs),
            _ => Err(self.unexpected()),
        }
    }

    /// For the timed loops: notices a dead peer or a stalled run. `progress` is any number that changes when a message
    /// gets through. Once the peer is done, gives how many messages it sent.
    pub fn check_alive(&mut self, progress: u64) -> Result<Option<u64>> {
        match self.receive(Duration::ZERO)? {
            None => {}
            Some(Message::Done(flow)) if self.done.is_none() => self.done = Some(flow),
            // It has both results and has checked its data, while its last sends still wait in our queue.
            Some(Message::Checked) if self.done.is_some() && self.early.is_none() => {
                self.early = Some(Message::Checked)
            }
            Some(_) => return Err(self.unexpected()),
        }
        if progress != self.progress {
            self.progress = progress;
            self.progressed_at = Instant::now();
        }
        match self.progressed_at.elapsed() {
            stalled if stalled > STEP_TIMEOUT => {
                return Err(Error::Unreachable(format!("no message got through in {} s", STEP_TIMEOUT.as_secs())));
            }
            // The other end, or Soft-RoCE's own work, may be waiting for this CPU.
            stalled if stalled > Duration::from_millis(1) => thread::yield_now(),
            _ => {}
        }
        Ok(self.done.map(|flow| flow.messages))
    }
}
