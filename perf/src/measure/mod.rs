//! One measurement between two ports.
//!
//! The client sends a `spec` with an `offer` for each of its ports, and the server chooses the `route`. `session` then
//! connects the queue pairs, and for each message size runs the timed `loops`, checks the `data` and gives a `row` of
//! figures. `protocol` has the messages between the two ends.

pub mod client;
mod data;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod loops;
mod offer;
mod protocol;
mod route;
mod row;
pub mod serve;
mod session;
mod spec;
#[cfg(test)]
mod tests;

pub use offer::Selection;
pub use protocol::{Carrier, Message, Peer};
pub use session::{Measurement, Request, run_client};
pub use spec::{Allowance, Length, Spec, Test};
