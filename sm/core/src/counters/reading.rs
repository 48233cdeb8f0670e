//! Which counters a performance agent has, and one reading of a port.
//!
//! The *basic* counters are those of the attribute PortCounters, which have 4 to 32 bits. The *extended* ones are those
//! of PortCountersExtended, which have 64.

use mad_wire::PortNum;
use mad_wire::pma::{ClassPortInfo, PortCounters, PortCountersExtended, capability};

use super::{Counter, CounterSet, Counts};

/// The counters that an agent has, and those of them that are read from PortCountersExtended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AgentCapabilities {
    pub(super) present: CounterSet,
    pub(super) extended: CounterSet,
}

impl AgentCapabilities {
    pub fn of(info: &ClassPortInfo) -> AgentCapabilities {
        let has = |bits| info.capabilities & bits != 0;
        let has_extended = has(capability::EXTENDED | capability::EXTENDED_NO_IETF);
        let is_extended = |counter: &Counter| match counter {
            Counter::XmitData | Counter::RcvData | Counter::XmitPackets | Counter::RcvPackets => has_extended,
            _ if counter.basic_bits() == 0 => has(capability::EXTENDED),
            _ => has_extended && info.capabilities2 & capability::EXTENDED_ERRORS != 0,
        };
        let is_basic = |counter: &Counter| match counter {
            Counter::XmitWait => has(capability::XMIT_WAIT),
            Counter::Qp1Dropped => has(capability::QP1_DROPPED),
            _ => counter.basic_bits() > 0,
        };
        AgentCapabilities {
            present: Counter::ALL.into_iter().filter(|counter| is_extended(counter) || is_basic(counter)).collect(),
            extended: Counter::ALL.into_iter().filter(is_extended).collect(),
        }
    }

    /// Drops the extended counters, for an agent that claims PortCountersExtended and then refuses it.
    pub fn without_extended(self) -> AgentCapabilities {
        AgentCapabilities {
            present: self.present.iter().filter(|counter| counter.basic_bits() > 0).collect(),
            extended: CounterSet::default(),
        }
    }

    /// The counters that are read from PortCounters.
    fn basic(self) -> CounterSet {
        CounterSet(self.present.0 & !self.extended.0)
    }

    pub fn needs_basic(self) -> bool {
        self.present != self.extended
    }

    pub fn needs_extended(self) -> bool {
        !self.extended.is_empty()
    }

    /// The value at which a counter stops.
    pub(super) fn ceiling(self, counter: Counter) -> u64 {
        if self.extended.contains(counter) { u64::MAX } else { (1 << counter.basic_bits()) - 1 }
    }
}

/// What a port's counters hold, gathered from one reply or two.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub(super) capabilities: AgentCapabilities,
    pub(super) counts: Counts,
    missing: CounterSet,
}

impl Reading {
    pub fn new(capabilities: AgentCapabilities) -> Reading {
        Reading { capabilities, counts: Counts::default(), missing: capabilities.present }
    }

    pub fn is_whole(&self) -> bool {
        self.missing.is_empty()
    }

    /// Takes the values of the counters in `wanted`. `values` are in the order of [`Counter`].
    fn take(&mut self, wanted: CounterSet, values: &[u64]) {
        for (counter, &value) in Counter::ALL.into_iter().zip(values) {
            if wanted.contains(counter) {
                self.counts[counter] = value;
                self.missing.0 &= !(1 << counter as u32);
            }
        }
    }

    pub fn take_basic(&mut self, reply: &PortCounters) {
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
        self.take(self.capabilities.basic(), &values);
    }

    pub fn take_extended(&mut self, reply: &PortCountersExtended) {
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
        self.take(self.capabilities.extended, &values);
    }

    /// The basic counters that are in the last quarter of their range, and so should be cleared before they saturate.
    pub fn nearly_full(&self) -> CounterSet {
        let is_nearly_full = |&counter: &Counter| self.counts[counter] > self.capabilities.ceiling(counter) / 4 * 3;
        self.capabilities.basic().iter().filter(is_nearly_full).collect()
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
