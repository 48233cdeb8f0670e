//! Turns the readings of ports' counters into totals, rates and recent errors.
//!
//! The daemon gathers the replies of a performance agent (PMA) into a [`Reading`], and passes it to
//! [`CounterTable::update`]. That keeps one [`Record`] for each port, whose totals survive wraps, clears and reboots.
//! Nothing here reads a clock: times are durations since any fixed start.

mod kinds;
mod reading;
mod record;
mod table;

pub use kinds::{Counter, CounterSet, Counts, Sparse};
pub use reading::{AgentCapabilities, Reading};
pub(crate) use record::merging_time;
pub use record::{Burst, Record};
pub use table::{CounterTable, Restart};
