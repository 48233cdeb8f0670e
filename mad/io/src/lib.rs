//! Sending and receiving management datagrams: the transport trait, the kernel's umad transport, and a windowed
//! client with timeouts and retries.

mod agent;
mod batch;
mod client;
mod exchange;
mod request;
mod transport;
pub mod umad;
mod window;

pub use batch::Batch;
pub use client::{Client, Failure, Stats, Timing};
pub use request::{Priority, Recipient, Revision, Stage};
pub use transport::{HostPort, LocalPort, Received, Sink, Transport};
