//! Filling the buffers before the timed part, and checking them after it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::Ordering::SeqCst;

use super::spec::{Side, Spec, Test};
use crate::error::{Error, Result};
use crate::verbs::Verb;

/// The data of one size of one run. It differs between sizes, queue pairs and ends, so stale or strayed bytes show.
pub struct Pattern<'a> {
    pub spec: &'a Spec,
    pub seed: u64,
    pub size: u32,
}

impl Pattern<'_> {
    /// No byte is zero, which is what an untouched sink holds.
    fn words(&self, side: Side, queue: usize) -> impl Iterator<Item = u64> {
        let mut random =
            fastrand::Rng::with_seed(self.seed ^ u64::from(self.size) << 16 ^ (queue as u64) << 1 ^ side as u64);
        std::iter::repeat_with(move || random.u64(..) | 0x0101_0101_0101_0101)
    }

    /// The words of the slot at `offset` that messages of this size touch.
    fn slot<'m>(&self, memory: &'m [AtomicU64], offset: usize) -> &'m [AtomicU64] {
        &memory[offset / 8..][..(self.size as usize).next_multiple_of(4096) / 8]
    }

    pub fn fill(&self, memory: &[AtomicU64], side: Side) {
        let layout = self.spec.layout();
        let counters = self.spec.test.verb() == Verb::Atomic;
        for queue in 0..self.spec.queues as usize {
            for (word, value) in self.slot(memory, layout.source(queue)).iter().zip(self.words(side, queue)) {
                word.store(if counters { 0 } else { value.to_le() }, Relaxed);
            }
            for word in self.slot(memory, layout.sink(queue)) {
                word.store(0, Relaxed);
            }
        }
        std::sync::atomic::fence(SeqCst);
    }

    /// Checks what landed at `side`, after the peer has finished `peer_sent` requests.
    pub fn check(&self, memory: &[AtomicU64], side: Side, peer_sent: u64) -> Result<()> {
        std::sync::atomic::fence(SeqCst);
        let initiator = self.spec.is_initiator(side);
        let target = self.spec.is_target(side);
        match self.spec.test.verb() {
            Verb::Write | Verb::Send if target => self.check_bytes(memory, side),
            Verb::Read if initiator => self.check_bytes(memory, side),
            Verb::Atomic if target => self.check_sum(memory, peer_sent),
            _ => Ok(()),
        }
    }

    fn check_bytes(&self, memory: &[AtomicU64], side: Side) -> Result<()> {
        let peer = if side == Side::Client { Side::Server } else { Side::Client };
        // The last byte of a timed write is its number.
        let length = self.size as usize - usize::from(self.spec.test == Test::WriteLat);
        for queue in 0..self.spec.queues as usize {
            let landed =
                self.slot(memory, self.spec.layout().sink(queue)).iter().map(|w| u64::from_le(w.load(Relaxed)));
            let mut differences = landed.zip(self.words(peer, queue)).map(|(got, sent)| got ^ sent).enumerate();
            let first =
                differences.find(|word| word.1 != 0).map(|(at, bits)| at * 8 + bits.trailing_zeros() as usize / 8);
            if let Some(offset) = first.filter(|&offset| offset < length) {
                return Err(corrupt(format!("byte {offset} of a {}-byte message is not what was sent", self.size)));
            }
        }
        Ok(())
    }

    fn check_sum(&self, memory: &[AtomicU64], expected: u64) -> Result<()> {
        let counters = (0..self.spec.queues as usize).flat_map(|q| self.slot(memory, self.spec.layout().source(q)));
        let sum =
            |order: fn(u64) -> u64| counters.clone().fold(0u64, |sum, w| sum.wrapping_add(order(w.load(Relaxed))));
        // Some adapters keep an atomic's operand big-endian whatever the host is.
        match [sum(|native| native), sum(u64::swap_bytes)] {
            sums if sums.contains(&expected) => Ok(()),
            [sum, _] => Err(corrupt(format!("{expected} atomic additions of one came to {sum}"))),
        }
    }
}

fn corrupt(what: String) -> Error {
    Error::Failed(format!("the data is corrupt: {what}. Suspect the memory, PCIe link or firmware of either host"))
}
