//! What the simulation holds for each open transport, as the kernel does for a real one.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use mad_io::{LocalPort, Received, Sink};
use mad_wire::{Class, Mad};
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use crate::device::PortId;

/// The kernel drops what comes beyond this many unread MADs.
const MOST_UNREAD: usize = 200_000;

/// Also the top half of the TID of the transport's requests.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClientId(pub u32);

/// The simulation's side of a transport.
pub(crate) struct Client {
    pub port: PortId,
    /// Shared with the program's side, so that its address tells which transport this is.
    pub local: Arc<LocalPort>,
    pub is_sm: bool,
    /// Whether it has asked the SA anything, and so may have subscribed to its reports.
    pub uses_sa: bool,
    pub frozen: bool,
    pub sink: Option<Sink>,
    pub unread: Vec<Received>,
    /// Until when each request's response is wanted, by class and the low half of its TID.
    outstanding: FxHashMap<(Class, u32), Instant>,
}

impl Client {
    pub fn new(port: PortId, local: Arc<LocalPort>) -> Client {
        Client {
            port,
            local,
            is_sm: false,
            uses_sa: false,
            frozen: false,
            sink: None,
            unread: Vec::new(),
            outstanding: FxHashMap::default(),
        }
    }

    /// Gives `received` back with the sink to call, or keeps it if the transport is not listening.
    pub fn take(&mut self, received: Received) -> Option<(Sink, Received)> {
        match &self.sink {
            Some(sink) if !self.frozen => return Some((sink.clone(), received)),
            _ if self.unread.len() < MOST_UNREAD => self.unread.push(received),
            _ => {}
        }
        None
    }

    /// Whether `response` is the first to a request, and in time.
    pub fn awaits(&mut self, response: &Mad, now: Instant) -> bool {
        self.outstanding.remove(&(response.class(), response.tid() as u32)).is_some_and(|until| now <= until)
    }

    pub fn expect(&mut self, request: &Mad, now: Instant, within: Duration) -> io::Result<()> {
        if self.outstanding.len() == self.outstanding.capacity() {
            self.outstanding.retain(|_, until| now <= *until);
            self.outstanding.reserve(self.outstanding.len());
        }
        let key = (request.class(), request.tid() as u32);
        if self.outstanding.get(&key).is_some_and(|&until| now < until) {
            return Err(invalid("a request with this class and TID is still outstanding"));
        }
        self.outstanding.insert(key, now + within.min(Duration::from_millis(u32::MAX.into())));
        Ok(())
    }
}

pub(crate) fn invalid(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, what)
}
