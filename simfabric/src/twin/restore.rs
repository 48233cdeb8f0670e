//! Giving a simulated device the state that a capture shows.

use mad_capture::{Question, Subject};
use mad_wire::congestion::{CaCongestionSetting, CongestionTableBlock, SwitchCongestionSetting};
use mad_wire::pma::{PortCounters, PortCountersExtended};
use mad_wire::smp::{
    AdaptiveRoutingInfo, Capabilities, GuidInfo, LftBlock, MftBlock, MlnxExtPortInfo, PKeyBlock, PortState, SlToVl,
    SwitchInfo, VlArbBlock,
};
use mad_wire::{Attribute, Class, Key, Lid, PortNum};
use tokio::time::Instant;

use super::Managers;
use crate::Counter;
use crate::device::counters::Bank;
use crate::device::recording::Recording;
use crate::device::tables::SwitchTables;
use crate::device::{Fabric, NodeId, Port};

/// The answers of one end port.
#[derive(Clone, Copy)]
struct Answers<'a> {
    recording: &'a Recording,
    agent: PortNum,
}

impl Answers<'_> {
    fn smp<A: Attribute>(self, modifier: u32) -> Option<A> {
        self.recording.get(self.agent, Question::smp::<A>(modifier))
    }

    /// The blocks of a table that were answered, each with its number. A capture asks for them from 0 on, so a table
    /// takes no more memory than its lines in the file do.
    fn blocks<A: Attribute>(self, class: Class, most: u16, modifier: impl Fn(u16) -> u32) -> Vec<(usize, A)> {
        let question = |block| Question::new::<A>(class, modifier(block));
        let asked = (0..most).take_while(|&block| self.recording.was_asked(self.agent, question(block)));
        asked.filter_map(|block| Some((block.into(), self.recording.get(self.agent, question(block))?))).collect()
    }
}

impl Fabric {
    pub(super) fn restore(&mut self, id: NodeId, recording: Recording, managers: Managers, now: Instant) {
        let is_switch = self[id].is_switch();
        let last_port = self[id].spec.ports;
        let has_base_port0 = is_switch && !self[id].spec.device.enhanced_port0;
        for port in self[id].ports() {
            let answers = Answers { recording: &recording, agent: self[self.end_port(port)].number };
            let port = &mut self[port];
            let Some(info) = recording.port_info(answers.agent, port.number) else { continue };
            port.info = info;
            port.info.m_key = Key(0);
            if managers == Managers::Stopped {
                port.info.capabilities.remove(Capabilities::IS_SM);
            }
            // A base port 0 has no states to go through, whatever it shows.
            if port.number == PortNum::MANAGEMENT && has_base_port0 {
                port.info.state = PortState::Active;
            }
            if let Some(vendor) = answers.smp::<MlnxExtPortInfo>(port.number.0.into()) {
                port.fdr10_enabled = vendor.link_speed_enabled & 1 != 0;
                port.fdr10_active = vendor.link_speed_active & 1 != 0;
            }
            restore_tables(port, answers, is_switch.then_some(last_port));
            restore_counters(port, answers, now);
            if port.number == answers.agent {
                restore_end_port(port, answers);
            }
        }
        if let Some(switch) = self[id].switch.as_deref_mut() {
            restore_switch(switch, Answers { recording: &recording, agent: PortNum::MANAGEMENT }, last_port);
        }
        let keeps =
            |subject| managers == Managers::Present || !matches!(subject, Subject::SmInfo | Subject::NodeRecord);
        self[id].recording = Some(Box::new(recording.into_replay(keeps)));
    }

    /// Its link is as the known end shows it, and it answers nothing.
    pub(super) fn restore_stand_in(&mut self, id: NodeId) {
        self[id].faults.dead_sma = true;
        self[id].faults.dead_pma = true;
        for port in self[id].ports() {
            if let Some(plug) = self[port].plug {
                let known = self[plug.peer].info;
                let info = &mut self[port].info;
                info.state = known.state;
                info.phys_state = known.phys_state;
                info.neighbor_mtu = known.neighbor_mtu;
                info.operational_vls = known.operational_vls;
            }
        }
    }
}

/// `last_port` is that of a switch.
fn restore_tables(port: &mut Port, answers: Answers, last_port: Option<u8>) {
    let in_modifier = if last_port.is_some() { port.number } else { PortNum::MANAGEMENT };
    let blocks =
        answers.blocks::<PKeyBlock>(Class::SubnDirected, 2048, |block| PKeyBlock::modifier(in_modifier, block));
    let mut keys = Vec::new();
    for (block, table) in blocks {
        keys.resize(block * PKeyBlock::LEN, Default::default());
        keys.extend(table.keys);
    }
    if !keys.is_empty() {
        keys.truncate(keys.iter().rposition(|key| key.0 != 0).map_or(1, |last| last + 1));
        port.tables.set_pkeys(0, &keys);
    }

    for block in VlArbBlock::LOW_PRIORITY..=VlArbBlock::HIGH_PRIORITY + 1 {
        if let Some(table) = answers.smp::<VlArbBlock>(VlArbBlock::modifier(in_modifier, block)) {
            port.tables.set_vl_arbitration(&port.info, block, &table);
        }
    }

    // The first table that is known stands for the inputs whose tables were not read.
    let inputs = usize::from(last_port.unwrap_or(0)) + 1;
    let mut first = None;
    for input in (0..=last_port.unwrap_or(0)).map(PortNum) {
        let Some(table) = answers.smp::<SlToVl>(SlToVl::modifier(input, in_modifier)) else { continue };
        if first.is_none() {
            first = Some(table);
            port.tables.set_sl_to_vl(None, inputs, &table);
        } else if first != Some(table) {
            port.tables.set_sl_to_vl(Some(input), inputs, &table);
        }
    }
}

fn restore_end_port(port: &mut Port, answers: Answers) {
    for (block, table) in answers.blocks::<GuidInfo>(Class::SubnDirected, 32, u32::from) {
        let aliases = &table.guids[usize::from(block == 0)..];
        if aliases.iter().any(|guid| guid.0 != 0) {
            port.tables.alias_guids.resize(block * table.guids.len(), Default::default());
            port.tables.alias_guids.extend(table.guids);
        }
    }
    let Answers { recording, agent } = answers;
    if let Some(switch) = recording.get(agent, Question::new::<SwitchCongestionSetting>(Class::Congestion, 0)) {
        port.tables.congestion.get_or_insert_default().switch = switch;
    }
    if let Some(ca) = recording.get(agent, Question::new::<CaCongestionSetting>(Class::Congestion, 0)) {
        port.tables.congestion.get_or_insert_default().ca = ca;
    }
    for (block, table) in answers.blocks::<CongestionTableBlock>(Class::Congestion, 256, u32::from) {
        port.tables.congestion.get_or_insert_default().set_block(&table, block);
    }
}

fn restore_switch(switch: &mut SwitchTables, answers: Answers, last_port: u8) {
    let most = (Lid::MAX_UNICAST.index() / LftBlock::LEN + 1) as u16;
    for (block, table) in answers.blocks::<LftBlock>(Class::SubnDirected, most, u32::from) {
        switch.set_lft_block(block, &table.ports);
    }
    for position in 0..=last_port / 16 {
        let modifier = |block| MftBlock::modifier(position, block);
        for (block, table) in answers.blocks::<MftBlock>(Class::SubnDirected, 512, modifier) {
            if table != MftBlock::default() {
                switch.mft.insert(modifier(block as u16), table);
            }
        }
    }
    if let Some(info) = answers.smp::<SwitchInfo>(0) {
        switch.info = info;
    }
    switch.routes_adaptively =
        answers.smp::<AdaptiveRoutingInfo>(0).is_some_and(|it| it.enabled || it.fallback_enabled);
}

fn restore_counters(port: &mut Port, Answers { recording, agent }: Answers, now: Instant) {
    let basic: PortCounters = recording.get(agent, Question::counters::<PortCounters>(port.number)).unwrap_or_default();
    let wide: PortCountersExtended =
        recording.get(agent, Question::counters::<PortCountersExtended>(port.number)).unwrap_or_default();
    let values: [(Counter, u64, u64); 18] = [
        (Counter::SymbolErrors, basic.symbol_errors.into(), wide.symbol_errors),
        (Counter::LinkErrorRecovery, basic.link_error_recovery.into(), wide.link_error_recovery),
        (Counter::LinkDowned, basic.link_downed.into(), wide.link_downed),
        (Counter::RcvErrors, basic.rcv_errors.into(), wide.rcv_errors),
        (Counter::RcvRemotePhysicalErrors, basic.rcv_remote_physical_errors.into(), wide.rcv_remote_physical_errors),
        (Counter::RcvSwitchRelayErrors, basic.rcv_switch_relay_errors.into(), wide.rcv_switch_relay_errors),
        (Counter::XmitDiscards, basic.xmit_discards.into(), wide.xmit_discards),
        (Counter::XmitConstraintErrors, basic.xmit_constraint_errors.into(), wide.xmit_constraint_errors),
        (Counter::RcvConstraintErrors, basic.rcv_constraint_errors.into(), wide.rcv_constraint_errors),
        (Counter::LocalLinkIntegrityErrors, basic.local_link_integrity_errors.into(), wide.local_link_integrity_errors),
        (Counter::ExcessiveBufferOverruns, basic.excessive_buffer_overruns.into(), wide.excessive_buffer_overruns),
        (Counter::Vl15Dropped, basic.vl15_dropped.into(), wide.vl15_dropped),
        (Counter::XmitData, basic.xmit_data.into(), wide.xmit_data),
        (Counter::RcvData, basic.rcv_data.into(), wide.rcv_data),
        (Counter::XmitPackets, basic.xmit_packets.into(), wide.xmit_packets),
        (Counter::RcvPackets, basic.rcv_packets.into(), wide.rcv_packets),
        (Counter::XmitWait, basic.xmit_wait.into(), wide.xmit_wait),
        (Counter::Qp1Dropped, basic.qp1_dropped.into(), wide.qp1_dropped),
    ];
    for (counter, basic, wide) in values {
        if basic != 0 || wide != 0 {
            port.counters.preset(Bank::Basic, counter, basic, now);
            port.counters.preset(Bank::Extended, counter, wide, now);
        }
    }
}
