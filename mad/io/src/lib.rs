//! Sending and receiving management datagrams (MADs).
//!
//! A [`Transport`] carries packets to and from one local port, and [`umad`] is the one for Linux. A [`Client`] adds
//! timeouts, retries and pacing. A task sends its requests through a [`Batch`], and all batches of a client share one
//! window.

mod agent;
mod batch;
mod client;
mod exchange;
mod request;
mod transport;
pub mod umad;
mod window;

pub use batch::Batch;
pub use client::Client;
pub use exchange::Stats;
pub use mad_wire::{Failure, Priority};
pub use request::{Recipient, Revision, Stage, Timing};
pub use transport::{HostPort, LocalPort, Received, Sink, Transport};
