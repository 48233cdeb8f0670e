//! Turning what ports' counters read into totals and rates. Times are durations since any fixed start.

mod kinds;
mod ledger;
mod reading;
mod record;

pub use kinds::{Counter, CounterSet, Counts, Sparse};
pub use ledger::{Ledger, Restart};
pub use reading::{Abilities, Reading};
pub use record::{Burst, Record};
