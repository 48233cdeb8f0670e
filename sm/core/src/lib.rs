//! The subnet manager's pure logic: no I/O, no clock and no tasks.

pub mod cables;
pub mod counters;
pub mod discovery;
pub mod drains;
pub mod election;
pub mod fabric;
pub mod health;
pub mod multicast;
pub mod plan;
pub mod problems;
pub mod program;
pub mod rails;
pub mod sa;
mod silence;
pub mod smp;
mod snapshot;
pub mod sweep;

pub use snapshot::{Hop, NoRoute, Snapshot};
