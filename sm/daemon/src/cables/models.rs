//! What each model of device has been seen to offer, so that thousands are not asked for what none of them has.

use std::collections::BTreeMap;

use mad_wire::Guid;
use mad_wire::registers;
use sm_core::fabric::{Fabric, Node, PortId};

/// In each round, this many devices of a model are asked for what no device of that model has given yet.
const SCOUTS: usize = 3;

/// Something that a device offers whole or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Topic {
    BitErrors,
    Module,
    LinkDown,
    Temperature,
    Fans,
    FecMode,
    FecCounters,
}

/// A set of topics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Topics(u8);

impl Topics {
    pub const REGISTERS: Topics =
        Topics::of(&[Topic::BitErrors, Topic::Module, Topic::LinkDown, Topic::Temperature, Topic::Fans]);

    pub const fn of(mut topics: &[Topic]) -> Topics {
        let mut bits = 0;
        while let [first, rest @ ..] = topics {
            bits |= 1 << *first as u8;
            topics = rest;
        }
        Topics(bits)
    }

    /// Those that the node may be asked for at all.
    pub fn possible(node: &Node) -> Topics {
        let mut topics = Topics::default();
        if registers::may_be_on(&node.info) {
            topics = if node.is_switch() {
                Topics::REGISTERS
            } else {
                Topics::of(&[Topic::BitErrors, Topic::Module, Topic::LinkDown])
            };
        }
        if node.end_ports().all(|(_, port)| port.has_port_info_extended()) {
            topics.add(Topic::FecMode);
            topics.add(Topic::FecCounters);
        }
        topics
    }

    pub fn has(self, topic: Topic) -> bool {
        self.0 >> topic as u8 & 1 != 0
    }

    pub fn add(&mut self, topic: Topic) {
        self.0 |= 1 << topic as u8;
    }

    pub fn without(self, other: Topics) -> Topics {
        Topics(self.0 & !other.0)
    }

    pub fn shared_with(self, other: Topics) -> Topics {
        Topics(self.0 & other.0)
    }

    pub fn overlaps(self, other: Topics) -> bool {
        !self.shared_with(other).is_empty()
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

/// The vendor, the device, and whether it is a managed switch, whose own software may keep its sensors to itself.
pub(super) type Model = (u32, u16, bool);

pub(super) fn model(node: &Node) -> Model {
    (node.info.vendor_id, node.info.device_id, node.switch.as_ref().is_some_and(|switch| switch.info.enhanced_port0))
}

#[derive(Default)]
struct Known {
    offered: Topics,
    /// The next scouts come after this one, since a model's devices may differ in their firmware.
    last_scout: Guid,
}

#[derive(Default)]
pub(super) struct Models(BTreeMap<Model, Known>);

impl Models {
    pub fn offered(&self, node: &Node) -> Topics {
        self.0.get(&model(node)).map_or(Topics::default(), |known| known.offered)
    }

    pub fn note_offered(&mut self, model: Model, topic: Topic) {
        self.0.entry(model).or_default().offered.add(topic);
    }

    /// The next few of each model that has not given all that it might. `agents` are in the order of their GUIDs.
    pub fn choose_scouts(&mut self, fabric: &Fabric, agents: &[PortId]) -> Vec<PortId> {
        // For each model, the first few that come after its last scout, and the first few of the others.
        let mut candidates = BTreeMap::<Model, [Vec<PortId>; 2]>::new();
        for (&agent, node) in agents.iter().filter_map(|agent| Some((agent, fabric.node(agent.node)?))) {
            let known = self.0.entry(model(node)).or_default();
            if !Topics::possible(node).without(known.offered).is_empty() {
                let has_had_its_turn = agent.node <= known.last_scout;
                let list = &mut candidates.entry(model(node)).or_default()[usize::from(has_had_its_turn)];
                if list.len() < SCOUTS {
                    list.push(agent);
                }
            }
        }
        let mut scouts = Vec::new();
        for (model, lists) in candidates {
            for agent in lists.into_iter().flatten().take(SCOUTS) {
                self.0.entry(model).or_default().last_scout = agent.node;
                scouts.push(agent);
            }
        }
        scouts
    }
}
