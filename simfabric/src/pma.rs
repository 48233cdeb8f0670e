//! The performance management agent of every node.

use mad_wire::pma::{ClassPortInfo, PortCounters, PortCountersExtended, capability};
use mad_wire::{Attribute, Mad, Method, PKey, PortNum, Status};

use crate::device::PortId;
use crate::device::counters::Bank;
use crate::packet::Arrival;
use crate::world::World;
use crate::{Counter, Offence, Pma};

const ALL_PORTS: PortNum = PortNum(255);
const RESERVED: u64 = 0x5a5a;
const GSI_QKEY: u32 = 0x8001_0000;
const EXTENDED_SPEEDS_COUNTERS: u16 = 0x001f;
/// Among the capabilities.
const RS_FEC_COUNTERS: u16 = 1 << 14;

fn class_port_info(pma: Pma, is_switch: bool) -> ClassPortInfo {
    let extended = if pma >= Pma::Extended {
        capability::EXTENDED | capability::XMIT_WAIT | capability::QP1_DROPPED | RS_FEC_COUNTERS
    } else {
        0
    };
    ClassPortInfo {
        base_version: 1,
        class_version: 1,
        capabilities: extended | if is_switch { capability::ALL_PORT_SELECT } else { 0 },
        capabilities2: if pma == Pma::ExtendedErrors { capability::EXTENDED_ERRORS } else { 0 },
        resp_time_value: 18,
        ..ClassPortInfo::default()
    }
}

fn basic(asked: PortCounters, pma: Pma, read: impl Fn(Counter) -> u64) -> PortCounters {
    let bits = |counter, bits: u32| read(counter).min((1 << bits) - 1);
    // Without its capability bit a field is reserved, and nothing may be made of it.
    let optional = |counter, width| if pma >= Pma::Extended { bits(counter, width) } else { RESERVED };
    PortCounters {
        symbol_errors: bits(Counter::SymbolErrors, 16) as u16,
        link_error_recovery: bits(Counter::LinkErrorRecovery, 8) as u8,
        link_downed: bits(Counter::LinkDowned, 8) as u8,
        rcv_errors: bits(Counter::RcvErrors, 16) as u16,
        rcv_remote_physical_errors: bits(Counter::RcvRemotePhysicalErrors, 16) as u16,
        rcv_switch_relay_errors: bits(Counter::RcvSwitchRelayErrors, 16) as u16,
        xmit_discards: bits(Counter::XmitDiscards, 16) as u16,
        xmit_constraint_errors: bits(Counter::XmitConstraintErrors, 8) as u8,
        rcv_constraint_errors: bits(Counter::RcvConstraintErrors, 8) as u8,
        local_link_integrity_errors: bits(Counter::LocalLinkIntegrityErrors, 4) as u8,
        excessive_buffer_overruns: bits(Counter::ExcessiveBufferOverruns, 4) as u8,
        qp1_dropped: optional(Counter::Qp1Dropped, 16) as u16,
        vl15_dropped: bits(Counter::Vl15Dropped, 16) as u16,
        xmit_data: bits(Counter::XmitData, 32) as u32,
        rcv_data: bits(Counter::RcvData, 32) as u32,
        xmit_packets: bits(Counter::XmitPackets, 32) as u32,
        rcv_packets: bits(Counter::RcvPackets, 32) as u32,
        xmit_wait: optional(Counter::XmitWait, 32) as u32,
        ..asked
    }
}

/// All simulated traffic is unicast.
fn extended(asked: PortCountersExtended, pma: Pma, read: impl Fn(Counter) -> u64) -> PortCountersExtended {
    let error = |counter| if pma == Pma::ExtendedErrors { read(counter) } else { 0 };
    PortCountersExtended {
        xmit_data: read(Counter::XmitData),
        rcv_data: read(Counter::RcvData),
        xmit_packets: read(Counter::XmitPackets),
        rcv_packets: read(Counter::RcvPackets),
        unicast_xmit_packets: read(Counter::XmitPackets),
        unicast_rcv_packets: read(Counter::RcvPackets),
        multicast_xmit_packets: 0,
        multicast_rcv_packets: 0,
        symbol_errors: error(Counter::SymbolErrors),
        link_error_recovery: error(Counter::LinkErrorRecovery),
        link_downed: error(Counter::LinkDowned),
        rcv_errors: error(Counter::RcvErrors),
        rcv_remote_physical_errors: error(Counter::RcvRemotePhysicalErrors),
        rcv_switch_relay_errors: error(Counter::RcvSwitchRelayErrors),
        xmit_discards: error(Counter::XmitDiscards),
        xmit_constraint_errors: error(Counter::XmitConstraintErrors),
        rcv_constraint_errors: error(Counter::RcvConstraintErrors),
        local_link_integrity_errors: error(Counter::LocalLinkIntegrityErrors),
        excessive_buffer_overruns: error(Counter::ExcessiveBufferOverruns),
        vl15_dropped: error(Counter::Vl15Dropped),
        xmit_wait: error(Counter::XmitWait),
        qp1_dropped: error(Counter::Qp1Dropped),
        ..asked
    }
}

impl World {
    /// `None` if the agent stays silent.
    pub(crate) fn serve_pma(&mut self, request: &Arrival) -> Option<Mad> {
        let mad = &request.packet.mad;
        self.stats.pma_mads += 1;
        self.stats.pma_sets += u64::from(mad.method() == Method::Set);
        let node = self.fabric.node_of(request.port);
        let pma = node.spec.device.pma;
        let redirect = node.spec.device.pma_redirect;
        let listens = request.qpn == 1 || Some(request.qpn) == redirect;
        if node.faults.dead_pma || !listens || !matches!(mad.method(), Method::Get | Method::Set) {
            return None;
        }
        if node.faults.busy_pma {
            return Some(mad.response(Status::BUSY));
        }
        let info = class_port_info(pma, node.is_switch());
        if let Some(redirect_qp) = redirect.filter(|&qp| qp != request.qpn) {
            let redirect_lid = self.fabric[self.fabric.end_port(request.port)].info.lid;
            let redirect_pkey = PKey::DEFAULT.full();
            let redirect_qkey = GSI_QKEY;
            let info = ClassPortInfo { redirect_lid, redirect_qp, redirect_pkey, redirect_qkey, ..info };
            return Some(mad.response(Status::REDIRECT).with(&info));
        }
        let ok = mad.response(Status::OK);
        let response = match mad.attribute_id() {
            _ if mad.class_version() != 1 => Some(mad.response(Status::BAD_VERSION)),
            ClassPortInfo::ID if pma >= Pma::Basic => Some(ok.with(&info)),
            PortCounters::ID if pma >= Pma::Basic => {
                let asked: PortCounters = mad.attribute();
                let select = u32::from(asked.counter_select) | u32::from(asked.counter_select2 & 3) << 16;
                let read = self.select(request, asked.port_select, Bank::Basic, select);
                read.map(|read| ok.with(&basic(asked, pma, read)))
            }
            PortCountersExtended::ID if pma >= Pma::Extended => {
                let asked: PortCountersExtended = mad.attribute();
                // CounterSelect starts at XmitData. CounterSelect2 has the errors, XmitWait and QP1Dropped.
                let data = u32::from(asked.counter_select);
                let errors = asked.counter_select2;
                let select = (data & 0xf) << 12 | errors & 0xfff | (errors >> 12 & 3) << 16;
                let read = self.select(request, asked.port_select, Bank::Extended, select);
                read.map(|read| ok.with(&extended(asked, pma, read)))
            }
            EXTENDED_SPEEDS_COUNTERS if pma >= Pma::Extended && mad.method() == Method::Get => {
                self.fec_counters(request)
            }
            _ => Some(mad.response(Status::UNSUPPORTED_ATTRIBUTE)),
        };
        response.or_else(|| {
            self.violate(request, Offence::OutOfRange, "PortSelect names no port");
            Some(mad.response(Status::INVALID_FIELD))
        })
    }

    /// Brings the selected ports' counters up to date, clears those that a Set names, and gives a reader of their
    /// sums. `None` if there is no such port.
    fn select(
        &mut self,
        request: &Arrival,
        number: PortNum,
        bank: Bank,
        clear: u32,
    ) -> Option<impl Fn(Counter) -> u64> {
        let node = self.fabric.node_of(request.port);
        let ports: Vec<PortId> = match number {
            ALL_PORTS if node.is_switch() => node.ports().collect(),
            _ => vec![node.port(number)?],
        };
        for &port in &ports {
            let port = &mut self.fabric[port];
            port.counters.settle(self.now, port.info.state.is_up());
            if request.packet.mad.method() == Method::Set {
                port.counters.clear(bank, clear);
            }
        }
        let fabric = &self.fabric;
        Some(move |counter| {
            ports.iter().map(|&port| fabric[port].counters.read(bank, counter)).fold(0, u64::saturating_add)
        })
    }
}
