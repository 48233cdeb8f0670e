//! A set of the blocks of one linear forwarding table.

use mad_wire::smp::LftBlock;

/// A table has an entry for each LID at most.
const BLOCKS: usize = (u16::MAX as usize + 1) / LftBlock::LEN;

/// One bit for each block number. In a cold start every block of every switch is in such a set, so it has to be small.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockSet([u64; BLOCKS / 64]);

/// The word and the bit that stand for a block.
fn place(block: u16) -> (usize, u64) {
    (usize::from(block / 64), 1 << (block % 64))
}

impl BlockSet {
    pub fn is_empty(&self) -> bool {
        *self == BlockSet::default()
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn contains(&self, block: u16) -> bool {
        let (word, bit) = place(block);
        self.0.get(word).is_some_and(|word| word & bit != 0)
    }

    /// A number that no table has is left out.
    pub fn insert(&mut self, block: u16) {
        let (word, bit) = place(block);
        if let Some(word) = self.0.get_mut(word) {
            *word |= bit;
        }
    }

    pub fn remove(&mut self, block: u16) {
        let (word, bit) = place(block);
        if let Some(word) = self.0.get_mut(word) {
            *word &= !bit;
        }
    }

    /// The blocks from `first` on, in order.
    pub fn starting_at(self, first: u16) -> impl Iterator<Item = u16> {
        let used_words = self.0.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1);
        (first..used_words as u16 * 64).filter(move |&block| self.contains(block))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_holds_what_an_ordinary_set_would() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut set = BlockSet::default();
        let mut model = BTreeSet::new();
        for _ in 0..500 {
            let block = random.choice([0, 1, 63, 64, 65, 767, 1023]).unwrap();
            if random.u8(..3) == 0 {
                set.insert(block);
                model.insert(block);
            } else {
                set.remove(block);
                model.remove(&block);
            }
            assert_eq!((set.len(), set.is_empty()), (model.len(), model.is_empty()));
            assert!(set.starting_at(block).eq(model.range(block..).copied()));
            assert!(!set.contains(u16::MAX));
        }
    }
}
