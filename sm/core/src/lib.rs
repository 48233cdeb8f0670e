//! The subnet manager's pure logic: no I/O, no clock and no tasks.
//!
//! Start at [`sweep::Reconciler`], which is the master SM. It has [`discovery`] read the subnet into a
//! [`fabric::Fabric`], has [`plan`] work out what every device should hold, and has [`program`] send the difference.
//! All else reads a [`Snapshot`] of the result.

pub mod backoff;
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
