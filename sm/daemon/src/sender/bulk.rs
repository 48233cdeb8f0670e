//! Long runs of SMPs: their order, and their progress.

use crate::published::{Progress, Publisher};

/// The tables that are worked on together: enough to fill the window, and few enough for the cache.
const TABLES_AT_ONCE: usize = 128;

/// The position and block number of every block of tables that have `sizes` blocks, with no two in a row from one table.
pub(crate) fn interleave(sizes: Vec<usize>) -> impl Iterator<Item = (usize, usize)> {
    (0..sizes.len()).step_by(TABLES_AT_ONCE).flat_map(move |first| {
        let group = &sizes[first..sizes.len().min(first + TABLES_AT_ONCE)];
        let mut jobs = Vec::with_capacity(group.iter().sum());
        for block in 0..group.iter().copied().max().unwrap_or(0) {
            jobs.extend((first..).zip(group).filter(|(_, size)| block < **size).map(|(at, _)| (at, block)));
        }
        jobs
    })
}

/// Counts the SMPs of a long step, and reports now and then.
pub(crate) struct Tally<'a> {
    publisher: &'a Publisher,
    step: &'static str,
    done: usize,
    total: usize,
}

impl<'a> Tally<'a> {
    pub fn new(publisher: &'a Publisher, step: &'static str, total: usize) -> Self {
        Tally { publisher, step, done: 0, total }
    }

    pub fn count(&mut self) {
        self.done += 1;
        if self.done.is_multiple_of(1024) {
            self.publisher.set_progress(Progress { step: self.step, done: self.done, total: self.total });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_block_comes_once_and_the_tables_take_turns() {
        assert_eq!(interleave(vec![2, 0, 3]).collect::<Vec<_>>(), [(0, 0), (2, 0), (0, 1), (2, 1), (2, 2)]);
        let mut jobs: Vec<_> = interleave(vec![2; 300]).collect();
        assert_eq!(jobs[TABLES_AT_ONCE], (0, 1));
        jobs.sort_unstable();
        assert_eq!(jobs, (0..300).flat_map(|at| [(at, 0), (at, 1)]).collect::<Vec<_>>());
    }
}
