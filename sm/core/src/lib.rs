//! The subnet manager's pure logic: no I/O, no clock and no tasks.

pub mod counters;
pub mod damping;
pub mod election;
pub mod fabric;
pub mod health;
pub mod multicast;
pub mod plan;
pub mod problems;
pub mod sa;
mod snapshot;

pub use snapshot::{Hop, NoRoute, Snapshot};
