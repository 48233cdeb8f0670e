//! Exponential back-off, for everything in rsm that waits longer each time that something goes wrong again.

use std::time::Duration;

/// With so many doublings, a first wait of a tenth of a second is more than a day.
const MOST_DOUBLINGS: u32 = 20;

/// A wait that doubles with each failure, up to a limit.
///
/// It holds no state. Its user counts the failures, and sets that count back to 0 to start from the first wait again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BackOff {
    pub first: Duration,
    pub longest: Duration,
}

impl BackOff {
    /// The wait after so many failures in a row. It is `first` after none or one, and never more than `longest`.
    pub fn wait_after(self, failures: u32) -> Duration {
        let doublings = failures.saturating_sub(1).min(MOST_DOUBLINGS);
        self.first.saturating_mul(1 << doublings).min(self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_up_to_its_limit_and_stays_there() {
        let back_off = BackOff { first: Duration::from_secs(1), longest: Duration::from_secs(30) };
        let waits = [0, 1, 2, 3, 4, 5, 6, 7, u32::MAX].map(|failures| back_off.wait_after(failures).as_secs());
        assert_eq!(waits, [1, 1, 2, 4, 8, 16, 30, 30, 30]);
    }

    #[test]
    fn a_huge_first_wait_does_not_overflow() {
        let back_off = BackOff { first: Duration::MAX, longest: Duration::MAX };
        assert_eq!(back_off.wait_after(u32::MAX), Duration::MAX);
    }
}
