//! What a client asks to have measured, and what that costs.

use std::fmt::{self, Display};
use std::time::Duration;

use mad_wire::{Mtu, PKey};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::output::size;
use crate::verbs::{Shape, Verb};

const PAGE: usize = 4096;
const CACHE_LINE: usize = 64;
/// Room for a request and its completion in the adapter's queues, with inline data.
const BYTES_PER_REQUEST: u64 = 320;
/// The longest message that a latency test puts in the request itself. It is perftest's for writes.
const INLINE: u32 = 220;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Test {
    WriteBw,
    ReadBw,
    SendBw,
    AtomicBw,
    WriteLat,
    ReadLat,
    SendLat,
    AtomicLat,
    Ping,
}

impl Test {
    pub fn verb(self) -> Verb {
        match self {
            Test::WriteBw | Test::WriteLat => Verb::Write,
            Test::ReadBw | Test::ReadLat => Verb::Read,
            Test::SendBw | Test::SendLat | Test::Ping => Verb::Send,
            Test::AtomicBw | Test::AtomicLat => Verb::Atomic,
        }
    }

    pub fn is_bandwidth(self) -> bool {
        matches!(self, Test::WriteBw | Test::ReadBw | Test::SendBw | Test::AtomicBw)
    }

    /// Whether the server answers each message with one of its own.
    pub fn is_ping_pong(self) -> bool {
        matches!(self, Test::WriteLat | Test::SendLat | Test::Ping)
    }
}

impl Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Length {
    /// On each queue pair.
    Iterations(u32),
    Seconds(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

/// The parameters of one run, which the client chooses and sends to the server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub test: Test,
    pub sizes: Vec<u32>,
    pub length: Length,
    pub queues: u32,
    pub depth: u32,
    pub bidirectional: bool,
    pub rdma_cm: bool,
    pub mtu: Option<Mtu>,
    pub sl: Option<u8>,
    pub traffic_class: Option<u8>,
    pub pkey: Option<PKey>,
}

/// What a server grants one run.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub memory: u64,
    pub time: Duration,
}

impl Spec {
    /// With perftest's defaults.
    pub fn new(test: Test) -> Spec {
        let size = match test {
            _ if test.verb() == Verb::Atomic => 8,
            _ if test.is_bandwidth() => 65_536,
            _ => 2,
        };
        let iterations = match test {
            Test::WriteBw => 5_000,
            Test::Ping => 10,
            _ => 1_000,
        };
        Spec {
            test,
            sizes: vec![size],
            length: Length::Iterations(iterations),
            queues: 1,
            depth: if test.is_bandwidth() { 128 } else { 16 },
            bidirectional: false,
            rdma_cm: false,
            mtu: None,
            sl: None,
            traffic_class: None,
            pkey: None,
        }
    }

    /// Both ends call this before anything else looks at the numbers.
    pub fn validate(&self) -> Result<()> {
        let sizes_fit = self.sizes.iter().all(|size| (1..=1 << 30).contains(size));
        let rules = [
            (sizes_fit && (1..=32).contains(&self.sizes.len()), "-s takes a size from 1 to 1G"),
            (self.test.verb() != Verb::Atomic || self.sizes == [8], "an atomic is 8 bytes: leave out -s and -a"),
            (!matches!(self.length, Length::Iterations(0) | Length::Seconds(0)), "-n and -D take 1 or more"),
            ((1..=1024).contains(&self.queues), "-q takes 1 to 1024"),
            ((1..=15_000).contains(&self.depth), "-t takes 1 to 15000"),
            (self.test.is_bandwidth() || self.queues == 1, "-q is for the bandwidth tests"),
            (self.test.is_bandwidth() || !self.bidirectional, "-b is for the bandwidth tests"),
            (self.mtu.is_none_or(|mtu| mtu.bytes().is_some()), "-m takes 256, 512, 1024, 2048 or 4096"),
            (self.sl.is_none_or(|sl| sl < 16), "-S takes 0 to 15"),
            (self.pkey.is_none_or(PKey::is_valid), "--pkey takes a P_Key's value, such as 0x8001, and not its index"),
        ];
        for (holds, help) in rules {
            if !holds {
                return Err(Error::Usage(help.into()));
            }
        }
        Ok(())
    }

    /// Whether a server with this allowance takes the run.
    pub fn admit(&self, allowance: Allowance) -> Result<()> {
        self.validate()?;
        let shape = self.shape(Side::Server);
        let requests = u64::from(self.queues) * u64::from(shape.send_depth + shape.receive_depth);
        let memory = shape.bytes as u64 + requests * BYTES_PER_REQUEST;
        if memory > allowance.memory {
            let needed = size(memory.next_multiple_of(1 << 20));
            let allowed = size(allowance.memory);
            return Err(Error::Failed(format!(
                "the run needs {needed} and the server allows {allowed}. Lower -s or -q, or raise its --max-memory"
            )));
        }
        match self.length {
            Length::Seconds(each) if u64::from(each) * self.sizes.len() as u64 >= allowance.time.as_secs() => {
                Err(Error::Failed(format!(
                    "the server allows a run less than {} s in all. Lower -D, or raise its --max-time",
                    allowance.time.as_secs()
                )))
            }
            _ => Ok(()),
        }
    }

    pub fn largest(&self) -> u32 {
        self.sizes.iter().copied().max().unwrap_or(0)
    }

    /// Whether this side posts work requests of its own.
    pub fn is_initiator(&self, side: Side) -> bool {
        side == Side::Client || self.goes_both_ways()
    }

    /// Whether this side is the target of the other's work requests.
    pub fn is_target(&self, side: Side) -> bool {
        side == Side::Server || self.goes_both_ways()
    }

    fn goes_both_ways(&self) -> bool {
        self.bidirectional || self.test.is_ping_pong()
    }

    pub fn layout(&self) -> Layout {
        Layout { slot: (self.largest() as usize).next_multiple_of(PAGE) }
    }

    pub fn shape(&self, side: Side) -> Shape {
        let verb = self.test.verb();
        let target = self.is_target(side);
        Shape {
            verb,
            queues: self.queues as usize,
            send_depth: self.depth,
            receive_depth: if verb == Verb::Send && target { (4096 / self.queues).clamp(16, 512) } else { 1 },
            bytes: self.layout().source(self.queues as usize),
            inline: if self.test.is_ping_pong() { INLINE } else { 0 },
            exposed: target,
            relaxed: self.test.is_bandwidth() && verb != Verb::Atomic,
        }
    }
}

/// The buffer, which is alike at both ends: each queue pair has a slot that data leaves and one where it lands.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub slot: usize,
}

impl Layout {
    pub fn source(self, queue: usize) -> usize {
        2 * queue * self.slot
    }

    pub fn sink(self, queue: usize) -> usize {
        self.source(queue) + self.slot
    }

    /// Small messages step through a page, since adapters serialise accesses to one cache line. Gives the step and a
    /// mask that wraps it.
    pub fn stride(size: u32) -> (usize, usize) {
        ((size as usize).next_power_of_two().max(CACHE_LINE), PAGE - 1)
    }
}
