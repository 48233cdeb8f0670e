//! What each device is asked. An optional attribute is asked for only where the device says that it has it.

use mad_capture::{Answer, Depth, Question, Subject};
use mad_wire::congestion::{CaCongestionSetting, CongestionInfo, CongestionTableBlock, SwitchCongestionSetting};
use mad_wire::mellanox::GeneralInfo;
use mad_wire::pma::{ClassPortInfo, FecCounters, PortCounters, PortCountersExtended, capability};
use mad_wire::registers::{self, Fans, Query};
use mad_wire::smp::{
    AdaptiveRoutingInfo, Capabilities, GuidInfo, LftBlock, MftBlock, MlnxCapabilities, MlnxExtPortInfo,
    NodeDescription, NodeInfo, PKeyBlock, PortInfo, PortInfoExtended, SlToVl, SmInfo, SwitchInfo, VlArbBlock,
};
use mad_wire::{Class, Lid, Mad, PortNum, Status};
use sm_core::Snapshot;
use sm_core::fabric::{Fabric, Node, Port, PortId, Switch};

const GUIDS_IN_A_BLOCK: u8 = 8;
const PORTS_IN_A_MASK: u8 = 16;
/// The modifier has nine bits for it.
const LAST_MULTICAST_BLOCK: u16 = 511;

#[derive(Clone, Copy)]
pub(super) enum Topic {
    /// Every SMP but those of the multicast tables.
    Subnet,
    Multicast {
        block: u16,
    },
    /// Counters, registers and congestion control, whose MADs are routed by LID.
    Services,
}

/// Whether a healthy device may leave it unanswered.
pub(super) fn is_optional(question: &Question) -> bool {
    use Subject::{AdaptiveRoutingInfo, MlnxCapabilities, MlnxExtPortInfo, PortInfoExtended, SmInfo};
    matches!(question.subject(), AdaptiveRoutingInfo | MlnxCapabilities | MlnxExtPortInfo | PortInfoExtended | SmInfo)
}

/// Decides what each device is asked, for the depth of capture that was chosen.
pub(super) struct Scope<'a> {
    pub fabric: &'a Fabric,
    depth: Depth,
    /// A Get without the right CC_Key may raise a trap, so it is not sent unasked.
    pub has_congestion: bool,
}

/// The ports that the agent of this end port answers for.
fn ports_of(node: &Node, end: PortNum) -> impl Iterator<Item = (PortNum, &Port)> {
    node.ports().map(|(id, port)| (id.port, port)).filter(move |(number, _)| node.is_switch() || *number == end)
}

/// The same without a switch's port 0, which has no cable.
fn physical_ports(node: &Node, end: PortNum) -> impl Iterator<Item = (PortNum, &Port)> {
    ports_of(node, end).filter(|(number, _)| *number != PortNum::MANAGEMENT)
}

fn multicast_blocks(switch: &Switch) -> u16 {
    switch.info.multicast_fdb_cap.div_ceil(MftBlock::LEN as u16).min(LAST_MULTICAST_BLOCK + 1)
}

impl<'a> Scope<'a> {
    pub fn new(snapshot: &'a Snapshot, depth: Depth) -> Scope<'a> {
        let has_congestion = depth == Depth::Full || snapshot.config.congestion.is_some();
        Scope { fabric: &snapshot.fabric, depth, has_congestion }
    }

    /// The last block that is read even if it is empty.
    pub fn last_multicast_block(&self) -> u16 {
        let last_of = |switch: &Switch| {
            let end = multicast_blocks(switch).saturating_sub(1);
            let top = switch.info.multicast_fdb_top.0.saturating_sub(Lid::FIRST_MULTICAST.0) / MftBlock::LEN as u16;
            match self.depth {
                Depth::Full => end,
                // A top at the end of the table says nothing of where the groups are.
                Depth::Default if top >= end => 0,
                Depth::Default => top,
            }
        };
        self.fabric.switches().map(|(_, switch)| last_of(switch)).max().unwrap_or(0)
    }

    pub fn first_questions(&self, topic: Topic, id: PortId) -> Vec<Question> {
        let Some((_, node, end)) = self.fabric.locate(id) else { return Vec::new() };
        match (topic, node.switch.as_deref()) {
            (Topic::Subnet, _) => self.of_subnet_agent(node, id.port, end),
            (Topic::Multicast { block }, Some(switch)) if block < multicast_blocks(switch) => {
                let positions = 0..=node.info.num_ports / PORTS_IN_A_MASK;
                positions.map(|position| Question::smp::<MftBlock>(MftBlock::modifier(position, block))).collect()
            }
            (Topic::Multicast { .. }, _) => Vec::new(),
            // An aggregation node has no cable of its own, and often no agents.
            (Topic::Services, _) if node.is_aggregation() => Vec::new(),
            (Topic::Services, _) => {
                let mut questions = vec![Question::new::<ClassPortInfo>(Class::Perf, 0)];
                if registers::may_be_on(&node.info) {
                    questions.push(Question::new::<GeneralInfo>(Class::Mellanox, 0));
                }
                if self.has_congestion {
                    let get = Mad::get::<CongestionInfo>(Class::Congestion, 0).with(&CongestionInfo::UNANSWERED);
                    questions.push(Question::of(&get));
                }
                questions
            }
        }
    }

    fn of_subnet_agent(&self, node: &Node, number: PortNum, end: &Port) -> Vec<Question> {
        let mut questions = vec![Question::smp::<NodeInfo>(0), Question::smp::<NodeDescription>(0)];
        let guid_blocks = 0..end.info.guid_cap.div_ceil(GUIDS_IN_A_BLOCK);
        questions.extend(guid_blocks.map(|block| Question::smp::<GuidInfo>(block.into())));
        if end.is_manager() {
            questions.push(Question::smp::<SmInfo>(0));
        }
        for (number, port) in ports_of(node, number) {
            questions.push(Question::smp::<PortInfo>(node.port_info_modifier(number)));
            if number != PortNum::MANAGEMENT && MlnxExtPortInfo::is_on(&node.info) {
                questions.push(Question::smp::<MlnxExtPortInfo>(number.0.into()));
            }
            if number != PortNum::MANAGEMENT && end.has_port_info_extended() {
                questions.push(Question::smp::<PortInfoExtended>(number.0.into()));
            }
            if port.info.state.is_up() || self.depth == Depth::Full {
                self.add_port_tables(node, number, port, &mut questions);
            }
        }
        if let Some(switch) = &node.switch {
            questions.push(Question::smp::<SwitchInfo>(0));
            if MlnxCapabilities::may_be_on(&node.info) {
                questions.push(Question::smp::<MlnxCapabilities>(MlnxCapabilities::PAGE));
            }
            let top = switch.info.linear_fdb_top.min(Lid::MAX_UNICAST).index();
            let entries = (top + 1).min(switch.info.linear_fdb_cap.into());
            questions.extend((0..entries.div_ceil(LftBlock::LEN)).map(|block| Question::smp::<LftBlock>(block as u32)));
        }
        questions
    }

    fn add_port_tables(&self, node: &Node, number: PortNum, port: &Port, questions: &mut Vec<Question>) {
        for block in 0..node.pkey_capacity(number).div_ceil(PKeyBlock::LEN) {
            questions.push(Question::smp::<PKeyBlock>(node.pkey_modifier(number, block as u16)));
        }
        let in_modifier = if node.is_switch() { number } else { PortNum::MANAGEMENT };
        if !node.is_base_port0(number) {
            let low = (VlArbBlock::LOW_PRIORITY, port.info.vl_arb_low_cap);
            for (first, capacity) in [low, (VlArbBlock::HIGH_PRIORITY, port.info.vl_arb_high_cap)] {
                for block in first..first + capacity.div_ceil(VlArbBlock::LEN as u8).min(2) {
                    questions.push(Question::smp::<VlArbBlock>(VlArbBlock::modifier(in_modifier, block)));
                }
            }
        }
        if node.end_port(number).is_some_and(|end| end.info.capabilities.contains(Capabilities::SL_MAPPING)) {
            let last = node.info.num_ports;
            // A switch has a table for each pair of its ports, and managers seldom make those of one output differ.
            // Each output is sampled with another input, so that a difference between inputs shows too.
            let next = number.0 % last.max(1) + 1;
            let inputs = match self.depth {
                _ if !node.is_switch() => 0..=0,
                Depth::Default => next..=next,
                Depth::Full => 0..=last,
            };
            questions
                .extend(inputs.map(|input| Question::smp::<SlToVl>(SlToVl::modifier(PortNum(input), in_modifier))));
        }
    }

    /// What an answer shows that the device can be asked too.
    pub fn follow_ups(&self, id: PortId, question: &Question, answer: &Answer) -> Vec<Question> {
        let Some((_, node, end)) = self.fabric.locate(id) else { return Vec::new() };
        match (question.subject(), answer) {
            (Subject::MlnxCapabilities, Answer::Data(data))
                if data.decode::<MlnxCapabilities>().has_adaptive_routing() =>
            {
                vec![Question::smp::<AdaptiveRoutingInfo>(0)]
            }
            (Subject::ClassPortInfo, Answer::Data(data)) => counters(node, id.port, end, &data.decode()),
            // The oldest agents have PortCounters and nothing else.
            (Subject::ClassPortInfo, Answer::Refused(_)) => counters(node, id.port, end, &ClassPortInfo::default()),
            (Subject::GeneralInfo, Answer::Data(data)) if registers::is_offered(&data.put_in(question.mad())) => {
                register_queries(node, id.port).into_iter().map(|query| Question::of(&query.mad())).collect()
            }
            (Subject::Fans, Answer::Data(data)) => {
                let reply = data.put_in(question.mad().response(Status::OK));
                let tachometers = Query::Fans.decode::<Fans>(&reply).unwrap_or_default().tachometers();
                tachometers.map(|number| Question::of(&Query::FanSpeed(number).mad())).collect()
            }
            (Subject::CongestionInfo, Answer::Data(data)) => congestion_settings(node, data.decode()),
            _ => Vec::new(),
        }
    }
}

/// Ports that are down are read too: a cable that flaps is down half of the time.
fn counters(node: &Node, number: PortNum, end: &Port, agent: &ClassPortInfo) -> Vec<Question> {
    let mut questions = Vec::new();
    for (number, _) in physical_ports(node, number) {
        questions.push(Question::counters::<PortCounters>(number));
        if agent.capabilities & (capability::EXTENDED | capability::EXTENDED_NO_IETF) != 0 {
            questions.push(Question::counters::<PortCountersExtended>(number));
        }
        if end.has_port_info_extended() {
            questions.push(Question::counters::<FecCounters>(number));
        }
    }
    questions
}

fn register_queries(node: &Node, end: PortNum) -> Vec<Query> {
    let mut queries = Vec::new();
    for (number, _) in physical_ports(node, end) {
        queries.extend([Query::Module(number), Query::BitErrors(number), Query::LinkDown(number)]);
    }
    if node.is_switch() {
        queries.extend([Query::Temperature, Query::Fans, Query::FanAlarms]);
    }
    queries
}

fn congestion_settings(node: &Node, info: CongestionInfo) -> Vec<Question> {
    if info == CongestionInfo::UNANSWERED {
        return Vec::new();
    }
    if node.is_switch() {
        return vec![Question::new::<SwitchCongestionSetting>(Class::Congestion, 0)];
    }
    let blocks =
        (0..info.table_blocks).map(|block| Question::new::<CongestionTableBlock>(Class::Congestion, block.into()));
    blocks.chain([Question::new::<CaCongestionSetting>(Class::Congestion, 0)]).collect()
}
