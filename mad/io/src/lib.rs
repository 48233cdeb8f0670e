//! Sending and receiving management datagrams.

mod transport;

pub use transport::{LocalPort, Received, Sink, Transport};
