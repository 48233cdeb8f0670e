//! Sets of numbers, as a QoS policy writes them.

use std::ops::RangeInclusive;

/// The ranges rise, and no two of them overlap or touch, so that equal sets are equal values.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranges(Vec<RangeInclusive<u64>>);

impl Ranges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, number: u64) -> bool {
        let first_not_below = self.0.partition_point(|range| *range.end() < number);
        self.0.get(first_not_below).is_some_and(|range| *range.start() <= number)
    }

    pub fn first(&self) -> Option<u64> {
        self.0.first().map(|range| *range.start())
    }

    pub fn as_slice(&self) -> &[RangeInclusive<u64>] {
        &self.0
    }
}

impl FromIterator<RangeInclusive<u64>> for Ranges {
    fn from_iter<I: IntoIterator<Item = RangeInclusive<u64>>>(ranges: I) -> Ranges {
        let mut sorted: Vec<_> = ranges.into_iter().collect();
        sorted.sort_unstable_by_key(|range| *range.start());
        let mut merged: Vec<RangeInclusive<u64>> = Vec::new();
        for range in sorted {
            match merged.last_mut() {
                Some(last) if *range.start() <= last.end().saturating_add(1) => {
                    *last = *last.start()..=*last.end().max(range.end());
                }
                _ => merged.push(range),
            }
        }
        Ranges(merged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_that_overlap_or_touch_become_one() {
        let ranges = Ranges::from_iter([9..=u64::MAX, 1..=2, 3..=5, 4..=4, u64::MAX..=u64::MAX, 7..=7]);
        assert_eq!(ranges.as_slice(), [1..=5, 7..=7, 9..=u64::MAX]);
        let inside: Vec<u64> = (0..11).filter(|&number| ranges.contains(number)).collect();
        assert_eq!(inside, [1, 2, 3, 4, 5, 7, 9, 10]);
    }
}
