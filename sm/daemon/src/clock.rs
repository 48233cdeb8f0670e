//! The time of day, for events, drains and the history.

use jiff::Timestamp;
use tokio::time::Instant;

use crate::blocking::is_simulation;

/// A simulation may run on a paused clock, and its time of day then follows that one.
pub(crate) fn now() -> Timestamp {
    thread_local! {
        static ORIGIN: (Timestamp, Instant) = (Timestamp::now(), Instant::now());
    }
    if is_simulation() { ORIGIN.with(|(time, instant)| *time + instant.elapsed()) } else { Timestamp::now() }
}
