//! Congestion control: each switch's setting, and each adapter port's setting and table of delays.
//!
//! They are those that `osm_congestion_control.c` sends. A device is first asked for CongestionInfo, and gets no Set
//! unless it answers as an agent of this class. One that refuses or stays silent is reported, and is used all the same.

use std::hash::BuildHasher;

use mad_wire::congestion::{
    CaCongestionSetting, CongestionInfo, CongestionTableBlock, PortMask, SwitchCongestionSetting,
};
use mad_wire::smp::NodeType;
use mad_wire::{Attribute, Class, Key, Mad, Method, Status};
use rustc_hash::FxBuildHasher;
use sm_config::Congestion;

use super::{Change, Context, Doubt, Job, Routes, Step, Table};
use crate::fabric::{CongestionState, Fabric, Located, Node, OptionalSetting, PortId};
use crate::smp::Fault;

/// A port is given up on after so many silences. The first may be due to a cable that was being routed round.
const MOST_SILENCES: u8 = 2;

const SETTINGS: [OptionalSetting; 4] = [
    OptionalSetting::CongestionControl,
    OptionalSetting::SwitchCongestion,
    OptionalSetting::CaCongestion,
    OptionalSetting::CongestionTable,
];

/// All that one port should hold.
struct Wanted {
    /// Without the key.
    sets: Vec<Mad>,
    key: Key,
}

impl Wanted {
    /// `None` for a port that gets no settings, or has had these.
    fn due(Context { plan, .. }: Context, (id, node, port): Located) -> Option<Wanted> {
        let config = plan.config.congestion.as_ref()?;
        plan.lids.of(id)?;
        if !port.info.state.is_up() {
            return None;
        }
        let sets = match node.info.node_type {
            NodeType::Switch => vec![Mad::set(Class::Congestion, 0, &config.switch)],
            NodeType::Ca => adapter_sets(config),
            _ => return None,
        };
        let wanted = Wanted { sets, key: plan.config.keys.cc_key };
        (node.extras.of(id.port).congestion.settled != Some(wanted.fingerprint())).then_some(wanted)
    }

    fn fingerprint(&self) -> u64 {
        FxBuildHasher.hash_one(self.sets.iter().map(Mad::data).collect::<Vec<_>>())
    }

    fn ask_agent(&self) -> Mad {
        Mad::get::<CongestionInfo>(Class::Congestion, 0).with(&CongestionInfo::UNANSWERED).with_cc_key(self.key)
    }

    fn has_room(&self, table_blocks: u8) -> bool {
        self.sets.iter().filter(|set| is_table(set)).count() <= table_blocks.into()
    }

    /// Notes that the port has had its chance at these settings, and which of them it does not hold.
    fn settle(&self, fabric: &mut Fabric, id: PortId, refused: &[OptionalSetting]) {
        update(fabric, id, |state| {
            *state = CongestionState { silences: 0, settled: Some(self.fingerprint()), ..*state }
        });
        let Some(port) = fabric.port_mut(id) else { return };
        for setting in SETTINGS {
            if refused.contains(&setting) { port.refused.insert(setting) } else { port.refused.remove(setting) }
        }
    }

    fn note_silence(&self, fabric: &mut Fabric, id: PortId) {
        if state_of(fabric, id).silences + 1 >= MOST_SILENCES {
            return self.settle(fabric, id, &[OptionalSetting::CongestionControl]);
        }
        update(fabric, id, |state| *state = CongestionState { silences: state.silences + 1, settled: None, ..*state });
    }
}

/// The setting comes before the table, because Linux's qib driver puts it in force with that (`qib_mad.c`).
fn adapter_sets(config: &Congestion) -> Vec<Mad> {
    let ccti_limit = config.table.len().saturating_sub(1) as u16;
    // OpenSM sends a table of one entry as an empty one.
    let table = if ccti_limit == 0 { &[] } else { &config.table[..] };
    let mut sets = vec![Mad::set(Class::Congestion, 0, &config.ca)];
    for block in 0..=usize::from(ccti_limit) / CongestionTableBlock::LEN {
        let entry = |at| table.get(block * CongestionTableBlock::LEN + at).copied().unwrap_or_default();
        let entries = std::array::from_fn(entry);
        sets.push(Mad::set(Class::Congestion, block as u32, &CongestionTableBlock { ccti_limit, entries }));
    }
    sets
}

fn is_table(mad: &Mad) -> bool {
    mad.attribute_id() == CongestionTableBlock::ID
}

fn state_of(fabric: &Fabric, id: PortId) -> CongestionState {
    fabric.node(id.node).map(|node| node.extras.of(id.port).congestion).unwrap_or_default()
}

fn update(fabric: &mut Fabric, id: PortId, change: impl FnOnce(&mut CongestionState)) {
    if let Some(node) = fabric.node_mut(id.node) {
        change(&mut node.extras.of_mut(id.port).congestion);
    }
}

/// The size of the port's table, if the reply to a Get of CongestionInfo comes from an agent of this class.
fn table_blocks(reply: &Mad) -> Option<u8> {
    let info: CongestionInfo = reply.attribute();
    (reply.status() == Status::OK && info != CongestionInfo::UNANSWERED).then_some(info.table_blocks)
}

/// The setting of `set`, if `reply` does not show all that the Set would change.
fn missing(set: &Mad, reply: &Mad, node: &Node) -> Option<OptionalSetting> {
    let (setting, is_held) = match set.attribute_id() {
        SwitchCongestionSetting::ID => {
            (OptionalSetting::SwitchCongestion, holds_switch_setting(&set.attribute(), &reply.attribute(), node))
        }
        CaCongestionSetting::ID => {
            (OptionalSetting::CaCongestion, holds_ca_setting(&set.attribute(), &reply.attribute()))
        }
        _ => (OptionalSetting::CongestionTable, holds_block(&set.attribute(), &reply.attribute(), set.modifier())),
    };
    (reply.status() != Status::OK || !is_held).then_some(setting)
}

fn holds_switch_setting(sent: &SwitchCongestionSetting, held: &SwitchCongestionSetting, node: &Node) -> bool {
    use SwitchCongestionSetting as S;
    // A switch need not keep the bits of ports that it lacks.
    let are_same = |sent: &PortMask, held: &PortMask| {
        let mut ports = node.ports().map(|(id, _)| id.port).filter(|&port| !node.is_base_port0(port));
        ports.all(|port| sent.contains(port) == held.contains(port))
    };
    let starvation = |setting: &S| (setting.starvation_threshold, setting.starvation_return_delay);
    let parts = [
        (S::VICTIM_MASK, are_same(&sent.victim_mask, &held.victim_mask)),
        (S::CREDIT_MASK, are_same(&sent.credit_mask, &held.credit_mask)),
        (S::THRESHOLD, (sent.threshold, sent.packet_size) == (held.threshold, held.packet_size)),
        (S::STARVATION, starvation(sent) == starvation(held)),
        (S::MARKING_RATE, sent.marking_rate == held.marking_rate),
    ];
    parts.into_iter().all(|(bit, is_held)| is_held || sent.control_map & bit == 0)
}

fn holds_ca_setting(sent: &CaCongestionSetting, held: &CaCongestionSetting) -> bool {
    let is_held = |sl: usize| sent.control_map >> sl & 1 == 0 || sent.entries[sl] == held.entries[sl];
    sent.port_control & 1 == held.port_control & 1 && (0..sent.entries.len()).all(is_held)
}

fn holds_block(sent: &CongestionTableBlock, held: &CongestionTableBlock, block: u32) -> bool {
    let in_use = (usize::from(sent.ccti_limit) + 1).saturating_sub(block as usize * CongestionTableBlock::LEN);
    sent.ccti_limit == held.ccti_limit && sent.entries.iter().zip(&held.entries).take(in_use).all(|(a, b)| a == b)
}

pub(super) struct CongestionTables;

impl Table for CongestionTables {
    fn next_step(&self, context: Context, located @ (id, node, port): Located, _: Routes) -> Step {
        if !port.is_active() || context.plan.routing.is_none() {
            return Step::Nothing;
        }
        let Some(wanted) = Wanted::due(context, located) else { return Step::Nothing };
        match node.extras.of(id.port).congestion.table_blocks {
            None => Step::Send(Box::new(AskAgent(wanted))),
            Some(blocks) => Step::Send(Box::new(WriteCongestion { has_room: wanted.has_room(blocks), wanted })),
        }
    }

    fn is_routed_by_lid(&self) -> bool {
        true
    }

    fn read(&self, context: Context, located @ (_, _, port): Located) -> Option<Box<dyn Job>> {
        let wanted = Wanted::due(context, located)?;
        port.is_active().then(|| Box::new(CompareCongestion(wanted)) as Box<dyn Job>)
    }

    fn preview(&self, context: Context, located @ (id, node, _): Located, changes: &mut Vec<Change>) {
        if Wanted::due(context, located).is_some() {
            let state = node.extras.of(id.port).congestion;
            let is_read = state.table_blocks.is_some() && state.silences == 0;
            let setting = OptionalSetting::CongestionControl;
            changes.push(if is_read { Change::Setting(setting) } else { Change::Unread(setting) });
        }
    }

    fn forget(&self, node: &mut Node, id: PortId, _: Doubt) {
        let Some(extras) = node.extras.noted_mut(id.port) else { return };
        extras.congestion = CongestionState::default();
        let Some(port) = node.port_mut(id.port) else { return };
        for setting in SETTINGS {
            port.refused.remove(setting);
        }
    }
}

struct AskAgent(Wanted);

impl Job for AskAgent {
    fn name(&self) -> &'static str {
        "Get of CongestionInfo"
    }

    fn start(&mut self, _: &mut Fabric, _: PortId) -> Vec<Mad> {
        vec![self.0.ask_agent()]
    }

    fn finish(&self, fabric: &mut Fabric, id: PortId, replies: &[Mad]) -> Result<(), Fault> {
        match replies.first().and_then(table_blocks) {
            Some(blocks) => update(fabric, id, |state| state.table_blocks = Some(blocks)),
            None => self.0.settle(fabric, id, &[OptionalSetting::CongestionControl]),
        }
        Ok(())
    }

    fn on_silence(&self, fabric: &mut Fabric, id: PortId) {
        self.0.note_silence(fabric, id);
    }
}

struct WriteCongestion {
    wanted: Wanted,
    /// A table that is too long for the port is left out whole.
    has_room: bool,
}

impl Job for WriteCongestion {
    fn name(&self) -> &'static str {
        "Set of its congestion control"
    }

    fn start(&mut self, _: &mut Fabric, _: PortId) -> Vec<Mad> {
        let sets = self.wanted.sets.iter().filter(|set| self.has_room || !is_table(set));
        sets.map(|set| set.clone().with_cc_key(self.wanted.key)).collect()
    }

    fn finish(&self, fabric: &mut Fabric, id: PortId, replies: &[Mad]) -> Result<(), Fault> {
        let Some(node) = fabric.node(id.node) else { return Ok(()) };
        let pairs = self.wanted.sets.iter().zip(replies);
        let mut refused: Vec<_> = pairs.filter_map(|(set, reply)| missing(set, reply, node)).collect();
        if !self.has_room {
            refused.push(OptionalSetting::CongestionTable);
        }
        self.wanted.settle(fabric, id, &refused);
        Ok(())
    }

    fn abandon(&self, fabric: &mut Fabric, id: PortId) {
        update(fabric, id, |state| state.settled = None);
    }

    fn on_silence(&self, fabric: &mut Fabric, id: PortId) {
        self.wanted.note_silence(fabric, id);
    }
}

/// Reads what a port holds, and notes it if the master would change nothing there.
struct CompareCongestion(Wanted);

impl Job for CompareCongestion {
    fn name(&self) -> &'static str {
        "Get of its congestion control"
    }

    fn start(&mut self, _: &mut Fabric, _: PortId) -> Vec<Mad> {
        let mut gets = vec![self.0.ask_agent()];
        for set in &self.0.sets {
            gets.push(
                Mad::new(Class::Congestion, Method::Get, set.attribute_id(), set.modifier()).with_cc_key(self.0.key),
            );
        }
        gets
    }

    fn finish(&self, fabric: &mut Fabric, id: PortId, replies: &[Mad]) -> Result<(), Fault> {
        let (Some((info, held)), Some(node)) = (replies.split_first(), fabric.node(id.node)) else { return Ok(()) };
        let Some(blocks) = table_blocks(info) else {
            self.0.settle(fabric, id, &[OptionalSetting::CongestionControl]);
            return Ok(());
        };
        let mut pairs = self.0.sets.iter().zip(held).filter(|(set, _)| self.0.has_room(blocks) || !is_table(set));
        if pairs.all(|(set, reply)| missing(set, reply, node).is_none()) {
            self.0.settle(fabric, id, &[]);
        } else {
            update(fabric, id, |state| {
                *state = CongestionState { table_blocks: Some(blocks), silences: 0, settled: None }
            });
        }
        Ok(())
    }

    fn on_silence(&self, fabric: &mut Fabric, id: PortId) {
        update(fabric, id, |state| state.silences = 1);
    }
}
