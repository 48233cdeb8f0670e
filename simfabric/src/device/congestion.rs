//! The settings of congestion control that an end port holds.

use mad_wire::congestion::{
    CaCongestionSetting, CongestionKeyInfo, CongestionTableBlock, Delay, PortMask, SwitchCongestionSetting,
};
use mad_wire::{Key, Mad, Method, PortNum};

use super::blocks::{read_block, write_block};

/// What the agent of one end port holds. A switch has only `switch`, and an adapter all but that.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CongestionSettings {
    pub key: CongestionKeyInfo,
    pub switch: SwitchCongestionSetting,
    pub ca: CaCongestionSetting,
    pub ccti_limit: u16,
    /// As far as it has been written.
    pub table: Vec<Delay>,
}

impl CongestionSettings {
    /// A switch with `ports` ports keeps no bits for others.
    pub(crate) fn set_switch(&mut self, wanted: &SwitchCongestionSetting, ports: u8) {
        let own = |mask: &PortMask| {
            let mut kept = PortMask::default();
            for port in (0..=ports).map(PortNum).filter(|&port| mask.contains(port)) {
                kept.insert(port);
            }
            kept
        };
        let held = &mut self.switch;
        let is_valid = |bit: u32| wanted.control_map >> bit & 1 != 0;
        held.control_map = wanted.control_map;
        if is_valid(0) {
            held.victim_mask = own(&wanted.victim_mask);
        }
        if is_valid(1) {
            held.credit_mask = own(&wanted.credit_mask);
        }
        if is_valid(2) {
            held.threshold = wanted.threshold;
            held.packet_size = wanted.packet_size;
        }
        if is_valid(3) {
            held.starvation_threshold = wanted.starvation_threshold;
            held.starvation_return_delay = wanted.starvation_return_delay;
        }
        if is_valid(4) {
            held.marking_rate = wanted.marking_rate;
        }
    }

    pub(crate) fn set_ca(&mut self, wanted: &CaCongestionSetting) {
        self.ca.port_control = wanted.port_control & 1;
        self.ca.control_map = wanted.control_map;
        for sl in (0..16).filter(|sl| wanted.control_map >> sl & 1 != 0) {
            self.ca.entries[sl] = wanted.entries[sl];
        }
    }

    pub(crate) fn set_block(&mut self, wanted: &CongestionTableBlock, block: usize) {
        self.ccti_limit = wanted.ccti_limit;
        write_block(&mut self.table, block * CongestionTableBlock::LEN, &wanted.entries, Delay::default());
    }

    pub(crate) fn block(&self, block: usize) -> CongestionTableBlock {
        let entries = read_block(&self.table, block * CongestionTableBlock::LEN, Delay::default());
        CongestionTableBlock { ccti_limit: self.ccti_limit, entries }
    }

    /// A request with the wrong key is dropped and counted. A Get needs none unless the key is protected.
    pub(crate) fn admits(&mut self, request: &Mad) -> bool {
        let needs_key = self.key.key != Key(0) && (request.method() != Method::Get || self.key.is_protected);
        let is_admitted = !needs_key || request.cc_key() == self.key.key;
        self.key.violations = self.key.violations.saturating_add(u16::from(!is_admitted));
        is_admitted
    }
}
