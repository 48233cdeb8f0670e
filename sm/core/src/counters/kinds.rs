//! The counters of a port, and a value for each.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

macro_rules! counters {
    ($($variant:ident, $name:literal, $bits:literal;)*) => {
        /// Up to `Qp1Dropped` they are in the order of PortCounters' two CounterSelects. Saved totals depend on the
        /// order.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Counter { $($variant,)* }

        impl Counter {
            pub const ALL: [Counter; COUNT] = [$(Counter::$variant,)*];

            /// As `perfquery` prints it.
            pub fn name(self) -> &'static str {
                match self { $(Counter::$variant => $name,)* }
            }

            /// Its width in PortCounters, where it stops at the largest value. 0 if it is not there.
            pub(super) fn basic_bits(self) -> u32 {
                match self { $(Counter::$variant => $bits,)* }
            }
        }
    };
}

pub(super) const COUNT: usize = 22;

counters! {
    SymbolErrors, "SymbolErrorCounter", 16;
    LinkErrorRecovery, "LinkErrorRecoveryCounter", 8;
    LinkDowned, "LinkDownedCounter", 8;
    RcvErrors, "PortRcvErrors", 16;
    RcvRemotePhysicalErrors, "PortRcvRemotePhysicalErrors", 16;
    RcvSwitchRelayErrors, "PortRcvSwitchRelayErrors", 16;
    XmitDiscards, "PortXmitDiscards", 16;
    XmitConstraintErrors, "PortXmitConstraintErrors", 8;
    RcvConstraintErrors, "PortRcvConstraintErrors", 8;
    LocalLinkIntegrityErrors, "LocalLinkIntegrityErrors", 4;
    ExcessiveBufferOverruns, "ExcessiveBufferOverrunErrors", 4;
    Vl15Dropped, "VL15Dropped", 16;
    XmitData, "PortXmitData", 32;
    RcvData, "PortRcvData", 32;
    XmitPackets, "PortXmitPkts", 32;
    RcvPackets, "PortRcvPkts", 32;
    XmitWait, "PortXmitWait", 32;
    Qp1Dropped, "QP1Dropped", 16;
    UnicastXmitPackets, "PortUnicastXmitPkts", 0;
    UnicastRcvPackets, "PortUnicastRcvPkts", 0;
    MulticastXmitPackets, "PortMulticastXmitPkts", 0;
    MulticastRcvPackets, "PortMulticastRcvPkts", 0;
}

impl Counter {
    /// Devices count data in words of this many bytes.
    pub const WORD: u8 = 4;

    pub fn is_error(self) -> bool {
        self <= Counter::Vl15Dropped || self == Counter::Qp1Dropped
    }
}

/// A set of counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CounterSet(pub(super) u32);

impl CounterSet {
    pub fn contains(self, counter: Counter) -> bool {
        self.0 >> counter as u32 & 1 != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = Counter> {
        Counter::ALL.into_iter().filter(move |&counter| self.contains(counter))
    }
}

impl FromIterator<Counter> for CounterSet {
    fn from_iter<I: IntoIterator<Item = Counter>>(counters: I) -> Self {
        CounterSet(counters.into_iter().fold(0, |set, counter| set | 1 << counter as u32))
    }
}

/// A count for each counter, in the device's units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts(pub(super) [u64; COUNT]);

impl Counts {
    /// The sum of the error counters.
    pub fn errors(&self) -> u64 {
        self.nonzero_errors().fold(0, |sum, (_, count)| sum.saturating_add(count))
    }

    pub fn plus(&self, more: &Sparse) -> Counts {
        Counts(Counter::ALL.map(|counter| self[counter].saturating_add(more.get(counter))))
    }

    /// The error counters that are not zero, by name.
    pub fn named_errors(&self) -> BTreeMap<String, u64> {
        self.nonzero_errors().map(|(counter, count)| (counter.name().into(), count)).collect()
    }

    pub fn nonzero_errors(&self) -> impl Iterator<Item = (Counter, u64)> {
        Counter::ALL.into_iter().zip(self.0).filter(|&(counter, count)| counter.is_error() && count > 0)
    }
}

impl Index<Counter> for Counts {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl IndexMut<Counter> for Counts {
    fn index_mut(&mut self, counter: Counter) -> &mut u64 {
        &mut self.0[counter as usize]
    }
}

/// A compact form of [`Counts`], most of which are zero. It holds the set of the other counters, and their values in
/// order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sparse(CounterSet, Box<[u64]>);

impl Sparse {
    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        for (counter, &value) in self.0.iter().zip(&self.1) {
            counts[counter] = value;
        }
        counts
    }

    pub fn get(&self, counter: Counter) -> u64 {
        let Sparse(present, values) = self;
        if !present.contains(counter) {
            return 0;
        }
        let earlier_counters = present.0 & ((1 << counter as u32) - 1);
        values.get(earlier_counters.count_ones() as usize).copied().unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.1.is_empty()
    }
}

impl From<Counts> for Sparse {
    fn from(counts: Counts) -> Sparse {
        let set: CounterSet = Counter::ALL.into_iter().filter(|&counter| counts[counter] != 0).collect();
        let mut values = Vec::with_capacity(set.0.count_ones() as usize);
        values.extend(counts.0.into_iter().filter(|&value| value != 0));
        Sparse(set, values.into())
    }
}
