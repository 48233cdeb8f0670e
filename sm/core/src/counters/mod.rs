//! Turning what ports' counters read into totals and rates.

mod kinds;

pub use kinds::{Counter, CounterSet, Counts};
