//! What to ask one device, and in which order.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use mad_wire::mellanox::GeneralInfo;
use mad_wire::pma::{ClassPortInfo, FecCounters};
use mad_wire::registers::{self, Query};
use mad_wire::smp::PortInfoExtended;
use mad_wire::{Class, Mad, PortNum, Status};
use sm_core::Snapshot;
use sm_core::cables::{FecMode, PortRecord, ROUNDS_FOR_DETAILS};
use sm_core::fabric::{Node, Port, PortId};
use sm_core::smp::Failure;

use super::State;
use super::models::{Model, Topic, Topics, model};

/// The ports of a scout that are tried. The first may lack what the others have.
const SCOUTED_PORTS: usize = 2;

/// The end ports behind which the devices answer, by GUID. An aggregation node has no cable.
pub(super) fn agents(snapshot: &Snapshot) -> Vec<PortId> {
    let ports = snapshot.fabric.end_ports().filter(|(_, node, _)| !node.is_aggregation());
    let mut agents: Vec<PortId> = ports.map(|(id, ..)| id).filter(|&id| snapshot.agent_address(id).is_some()).collect();
    agents.sort_unstable();
    agents
}

/// How much a pass reads. A set names the ports, where it is not all of them.
#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    /// All that the device might have, of a port or two.
    Scout,
    /// The round with this number: the bit errors, and of every fifth device the rest too.
    Round(u32),
    /// All that the device might have, even if no other device of its model has offered it.
    Everything(Option<&'a BTreeSet<PortId>>),
    /// What the rounds should have read by now, and have not.
    Overdue,
    /// What is overdue, and all bit errors.
    Fresh(Option<&'a BTreeSet<PortId>>),
}

/// One Get for a device.
#[derive(Clone, Copy, Debug)]
pub(super) enum Get {
    /// Shows whether the device has registers.
    GeneralInfo,
    Register(Query),
    FecMode(PortNum),
    /// Shows which layout its FEC counters have.
    ClassPortInfo,
    FecCounters(PortNum, FecMode),
}

impl Get {
    pub fn mad(self) -> Mad {
        match self {
            Get::GeneralInfo => Mad::get::<GeneralInfo>(Class::Mellanox, 0),
            Get::Register(query) => query.mad(),
            Get::FecMode(port) => Mad::get::<PortInfoExtended>(Class::SubnDirected, port.0.into()),
            Get::ClassPortInfo => Mad::get::<ClassPortInfo>(Class::Perf, 0),
            Get::FecCounters(port_select, _) => {
                Mad::get::<FecCounters>(Class::Perf, 0).with(&FecCounters { port_select, ..Default::default() })
            }
        }
    }

    /// What it is asked for the sake of.
    fn topics(self) -> Topics {
        let topic = match self {
            Get::GeneralInfo => return Topics::REGISTERS,
            Get::Register(Query::BitErrors(_)) => Topic::BitErrors,
            Get::Register(Query::Module(_)) => Topic::Module,
            Get::Register(Query::LinkDown(_)) => Topic::LinkDown,
            Get::Register(Query::Temperature) => Topic::Temperature,
            Get::Register(Query::Fans | Query::FanAlarms | Query::FanSpeed(_)) => Topic::Fans,
            Get::FecMode(_) => Topic::FecMode,
            Get::ClassPortInfo | Get::FecCounters(..) => Topic::FecCounters,
        };
        Topics::of(&[topic])
    }
}

/// A switch's fans, as their replies come in.
#[derive(Default)]
pub(super) struct FanReplies {
    pub speeds: Vec<(u8, Option<registers::FanSpeed>)>,
    pub alarms: Option<registers::FanAlarms>,
}

/// The reading of one device. It has one Get on its way at a time, since firmware serves them one by one.
pub(super) struct DeviceRead {
    pub agent: PortId,
    pub model: Model,
    pub gets: VecDeque<Get>,
    /// The topics that the device has not yet shown to lack.
    pub wanted: Topics,
    /// `None` until its performance agent has been asked.
    pub has_rs_fec_counters: Option<bool>,
    pub fans: FanReplies,
    /// A new serial number that the next reply has to repeat.
    pub unconfirmed_serial: Option<(PortNum, String)>,
    /// The ports that have something new for the history, in order. Port 0 stands for the switch.
    pub read_ports: Vec<PortNum>,
}

/// Decides what of one device is due.
struct Due<'a> {
    scope: Scope<'a>,
    now: Duration,
    round: Duration,
    /// Whether this is the device's round for all but the bit errors.
    has_turn: bool,
}

impl Due<'_> {
    fn bit_errors(&self, record: Option<&PortRecord>) -> bool {
        let read_at = record.and_then(|record| record.bits.as_ref()).map(|bits| bits.read_at);
        !matches!(self.scope, Scope::Overdue) || read_at.is_none_or(|at| at + self.round * 2 < self.now)
    }

    /// `read_at` is when they were last read.
    fn details(&self, read_at: Option<Duration>) -> bool {
        let is_overdue = read_at.is_none_or(|at| at + self.round * 2 * ROUNDS_FOR_DETAILS < self.now);
        match self.scope {
            Scope::Scout | Scope::Everything(_) => true,
            Scope::Round(number) => self.has_turn || number == 0,
            Scope::Overdue | Scope::Fresh(_) => is_overdue,
        }
    }
}

impl DeviceRead {
    /// `None` if the device cannot be reached now, or has nothing that is due. `place` is its position in the pass.
    pub fn plan(
        snapshot: &Snapshot,
        state: &State,
        agent: PortId,
        place: usize,
        scope: Scope,
        now: Duration,
    ) -> Option<DeviceRead> {
        let node = snapshot.fabric.node(agent.node)?;
        let wanted = match scope {
            Scope::Scout | Scope::Everything(_) => Topics::possible(node),
            Scope::Round(_) | Scope::Overdue | Scope::Fresh(_) => {
                Topics::possible(node).shared_with(state.models.offered(node))
            }
        };
        if wanted.is_empty() || snapshot.agent_address(agent).is_none() {
            return None;
        }
        let has_turn = match scope {
            Scope::Round(number) => (place as u32).wrapping_add(number).is_multiple_of(ROUNDS_FOR_DETAILS),
            _ => false,
        };
        let due = Due { scope, now, round: state.cables.round(&snapshot.config.cables), has_turn };
        let mut gets = VecDeque::new();
        for (id, port) in ports(snapshot, node, agent, scope) {
            plan_port(&mut gets, &due, id.port, port, state.cables.port(id));
        }
        let record = state.cables.node(agent.node);
        if due.details(record.and_then(|record| Some(record.temperature?.at))) {
            gets.extend([Query::Temperature, Query::Fans].map(Get::Register));
        }
        gets.retain(|get| get.topics().overlaps(wanted));
        let needs_registers = gets.iter().any(|get| matches!(get, Get::Register(_)));
        if needs_registers && !record.is_some_and(|record| record.has_registers) {
            gets.push_front(Get::GeneralInfo);
        }
        Some(DeviceRead {
            agent,
            model: model(node),
            gets,
            wanted,
            has_rs_fec_counters: None,
            fans: FanReplies::default(),
            unconfirmed_serial: None,
            read_ports: Vec::new(),
        })
    }

    pub fn next_get(&mut self) -> Option<Get> {
        while let Some(get) = self.gets.pop_front() {
            if get.topics().overlaps(self.wanted) {
                return Some(get);
            }
        }
        None
    }

    /// Leaves out what would only fail in the same way.
    pub fn note_failure(&mut self, get: Get, failure: &Failure) {
        let lost = match (failure, get) {
            // Only this port or this fan is refused.
            (Failure::Refused(reply), Get::Register(_) | Get::FecMode(_) | Get::FecCounters(..))
                if reply.status() == Status::INVALID_FIELD =>
            {
                Topics::default()
            }
            // The fans' speeds are of use without their alarms, and the alarms without the speeds.
            (Failure::Refused(_), Get::Register(Query::FanAlarms | Query::FanSpeed(_))) => Topics::default(),
            (Failure::Refused(_), _) => get.topics(),
            // Each silence costs several timeouts.
            (_, Get::Register(_)) => Topics::REGISTERS,
            _ => get.topics(),
        };
        self.wanted = self.wanted.without(lost);
    }
}

/// The ports to ask an agent about. The link to an aggregation node lies inside its switch.
fn ports<'a>(snapshot: &Snapshot, node: &'a Node, agent: PortId, scope: Scope) -> Vec<(PortId, &'a Port)> {
    let is_inside =
        |port: &Port| port.peer.and_then(|peer| snapshot.fabric.node(peer.node)).is_some_and(Node::is_aggregation);
    let is_its = |id: PortId| if node.is_switch() { id.port != PortNum::MANAGEMENT } else { id == agent };
    let all = node.ports().filter(|&(id, port)| is_its(id) && !is_inside(port));
    match scope {
        Scope::Scout => all.filter(|(_, port)| port.info.state.is_up()).take(SCOUTED_PORTS).collect(),
        Scope::Everything(Some(named)) | Scope::Fresh(Some(named)) => {
            all.filter(|(id, _)| named.contains(id)).collect()
        }
        Scope::Round(_) | Scope::Everything(None) | Scope::Overdue | Scope::Fresh(None) => all.collect(),
    }
}

fn plan_port(gets: &mut VecDeque<Get>, due: &Due, number: PortNum, port: &Port, record: Option<&PortRecord>) {
    let is_up = port.info.state.is_up();
    // Most ports that are down are empty, and stay so.
    if !is_up && record.is_none() && !matches!(due.scope, Scope::Everything(_)) {
        return;
    }
    let read_at = record.and_then(|record| record.module.map(|it| it.at).or(record.fec.map(|it| it.at)));
    // The module comes before the bit errors, because a new cable starts with a clean record.
    if due.details(read_at) || record.is_some_and(|record| record.has_bounced) {
        gets.extend([Query::Module(number), Query::LinkDown(number)].map(Get::Register));
        if is_up {
            gets.push_back(Get::FecMode(number));
        }
    }
    if is_up && due.bit_errors(record) {
        gets.push_back(Get::Register(Query::BitErrors(number)));
    }
}
