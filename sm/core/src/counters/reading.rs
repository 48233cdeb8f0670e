//! What a performance agent can count, and one look at a port.

use mad_wire::PortNum;
use mad_wire::pma::{ClassPortInfo, PortCounters, PortCountersExtended, capability};

use super::{Counter, CounterSet, Counts};

/// The counters that an agent has, and those of them that are read from PortCountersExtended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Abilities {
    pub(super) present: CounterSet,
    pub(super) wide: CounterSet,
}

impl Abilities {
    pub fn of(info: &ClassPortInfo) -> Abilities {
        let has = |bits| info.capabilities & bits != 0;
        let extended = has(capability::EXTENDED | capability::EXTENDED_NO_IETF);
        let is_wide = |counter: &Counter| match counter {
            Counter::XmitData | Counter::RcvData | Counter::XmitPackets | Counter::RcvPackets => extended,
            _ if counter.narrow_bits() == 0 => has(capability::EXTENDED),
            _ => extended && info.capabilities2 & capability::EXTENDED_ERRORS != 0,
        };
        let is_narrow = |counter: &Counter| match counter {
            Counter::XmitWait => has(capability::XMIT_WAIT),
            Counter::Qp1Dropped => has(capability::QP1_DROPPED),
            _ => counter.narrow_bits() > 0,
        };
        Abilities {
            present: Counter::ALL.into_iter().filter(|counter| is_wide(counter) || is_narrow(counter)).collect(),
            wide: Counter::ALL.into_iter().filter(is_wide).collect(),
        }
    }

    /// For an agent that claims PortCountersExtended, and then refuses it.
    pub fn without_wide(self) -> Abilities {
        Abilities {
            present: self.present.iter().filter(|counter| counter.narrow_bits() > 0).collect(),
            wide: CounterSet::default(),
        }
    }

    pub fn needs_narrow(self) -> bool {
        self.present != self.wide
    }

    pub fn needs_wide(self) -> bool {
        !self.wide.is_empty()
    }

    /// The value at which a counter stops.
    pub(super) fn ceiling(self, counter: Counter) -> u64 {
        if self.wide.contains(counter) { u64::MAX } else { (1 << counter.narrow_bits()) - 1 }
    }
}

/// What a port's counters hold, gathered from one reply or two.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub(super) abilities: Abilities,
    pub(super) counts: Counts,
    missing: CounterSet,
}

impl Reading {
    pub fn new(abilities: Abilities) -> Reading {
        Reading { abilities, counts: Counts::default(), missing: abilities.present }
    }

    pub fn is_whole(&self) -> bool {
        self.missing.is_empty()
    }

    /// `values` are in the order of [`Counter`].
    fn take(&mut self, wide: bool, values: &[u64]) {
        for (counter, &value) in Counter::ALL.into_iter().zip(values) {
            if self.abilities.present.contains(counter) && self.abilities.wide.contains(counter) == wide {
                self.counts[counter] = value;
                self.missing.0 &= !(1 << counter as u32);
            }
        }
    }

    pub fn take_narrow(&mut self, reply: &PortCounters) {
        let values = [
            reply.symbol_errors.into(),
            reply.link_error_recovery.into(),
            reply.link_downed.into(),
            reply.rcv_errors.into(),
            reply.rcv_remote_physical_errors.into(),
            reply.rcv_switch_relay_errors.into(),
            reply.xmit_discards.into(),
            reply.xmit_constraint_errors.into(),
            reply.rcv_constraint_errors.into(),
            reply.local_link_integrity_errors.into(),
            reply.excessive_buffer_overruns.into(),
            reply.vl15_dropped.into(),
            reply.xmit_data.into(),
            reply.rcv_data.into(),
            reply.xmit_packets.into(),
            reply.rcv_packets.into(),
            reply.xmit_wait.into(),
            reply.qp1_dropped.into(),
        ];
        self.take(false, &values);
    }

    pub fn take_wide(&mut self, reply: &PortCountersExtended) {
        let values = [
            reply.symbol_errors,
            reply.link_error_recovery,
            reply.link_downed,
            reply.rcv_errors,
            reply.rcv_remote_physical_errors,
            reply.rcv_switch_relay_errors,
            reply.xmit_discards,
            reply.xmit_constraint_errors,
            reply.rcv_constraint_errors,
            reply.local_link_integrity_errors,
            reply.excessive_buffer_overruns,
            reply.vl15_dropped,
            reply.xmit_data,
            reply.rcv_data,
            reply.xmit_packets,
            reply.rcv_packets,
            reply.xmit_wait,
            reply.qp1_dropped,
            reply.unicast_xmit_packets,
            reply.unicast_rcv_packets,
            reply.multicast_xmit_packets,
            reply.multicast_rcv_packets,
        ];
        self.take(true, &values);
    }

    /// The counters of PortCounters that are in their last quarter.
    pub fn nearly_full(&self) -> CounterSet {
        let Abilities { present, wide } = self.abilities;
        let full = |&counter: &Counter| self.counts[counter] > self.abilities.ceiling(counter) / 4 * 3;
        present.iter().filter(|&counter| !wide.contains(counter)).filter(full).collect()
    }
}

impl CounterSet {
    /// The attribute of a Set that clears these counters and no others.
    pub fn clearing(self, port_select: PortNum) -> PortCounters {
        let counter_select = self.0 as u16;
        let counter_select2 = (self.0 >> 16) as u8;
        PortCounters { port_select, counter_select, counter_select2, ..PortCounters::default() }
    }
}
