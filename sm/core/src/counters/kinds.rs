//! The counters of a port, and a value for each.

use std::ops::{Index, IndexMut};

macro_rules! counters {
    ($($variant:ident, $name:literal, $key:literal, $bits:literal;)*) => {
        /// Up to `XmitWait` they are in the order of PortCounters' CounterSelect.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Counter { $($variant,)* }

        impl Counter {
            pub const ALL: [Counter; COUNT] = [$(Counter::$variant,)*];

            /// As `perfquery` prints it.
            pub fn name(self) -> &'static str {
                match self { $(Counter::$variant => $name,)* }
            }

            /// As JSON has it.
            pub fn key(self) -> &'static str {
                match self { $(Counter::$variant => $key,)* }
            }

            /// Its width in PortCounters, where it stops at the largest value. 0 if it is not there.
            pub(super) fn narrow_bits(self) -> u32 {
                match self { $(Counter::$variant => $bits,)* }
            }
        }
    };
}

pub(super) const COUNT: usize = 22;

counters! {
    SymbolErrors, "SymbolErrorCounter", "symbol_errors", 16;
    LinkErrorRecovery, "LinkErrorRecoveryCounter", "link_error_recovery", 8;
    LinkDowned, "LinkDownedCounter", "link_downed", 8;
    RcvErrors, "PortRcvErrors", "rcv_errors", 16;
    RcvRemotePhysicalErrors, "PortRcvRemotePhysicalErrors", "rcv_remote_physical_errors", 16;
    RcvSwitchRelayErrors, "PortRcvSwitchRelayErrors", "rcv_switch_relay_errors", 16;
    XmitDiscards, "PortXmitDiscards", "xmit_discards", 16;
    XmitConstraintErrors, "PortXmitConstraintErrors", "xmit_constraint_errors", 8;
    RcvConstraintErrors, "PortRcvConstraintErrors", "rcv_constraint_errors", 8;
    LocalLinkIntegrityErrors, "LocalLinkIntegrityErrors", "local_link_integrity_errors", 4;
    ExcessiveBufferOverruns, "ExcessiveBufferOverrunErrors", "excessive_buffer_overruns", 4;
    Vl15Dropped, "VL15Dropped", "vl15_dropped", 16;
    XmitData, "PortXmitData", "xmit_bytes", 32;
    RcvData, "PortRcvData", "rcv_bytes", 32;
    XmitPackets, "PortXmitPkts", "xmit_packets", 32;
    RcvPackets, "PortRcvPkts", "rcv_packets", 32;
    XmitWait, "PortXmitWait", "xmit_wait", 32;
    Qp1Dropped, "QP1Dropped", "qp1_dropped", 16;
    UnicastXmitPackets, "PortUnicastXmitPkts", "unicast_xmit_packets", 0;
    UnicastRcvPackets, "PortUnicastRcvPkts", "unicast_rcv_packets", 0;
    MulticastXmitPackets, "PortMulticastXmitPkts", "multicast_xmit_packets", 0;
    MulticastRcvPackets, "PortMulticastRcvPkts", "multicast_rcv_packets", 0;
}

impl Counter {
    pub fn is_error(self) -> bool {
        self <= Counter::Vl15Dropped || self == Counter::Qp1Dropped
    }

    /// What one count is worth to a reader: devices count data in four-byte words, and people want bytes.
    pub fn unit(self) -> u8 {
        if matches!(self, Counter::XmitData | Counter::RcvData) { 4 } else { 1 }
    }
}

/// A set of counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
