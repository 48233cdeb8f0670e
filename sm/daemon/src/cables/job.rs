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
    /// Whether or not the device's like have offered it.
    Everything(Option<&'a BTreeSet<PortId>>),
    /// What the rounds have not brought in time.
    Overdue,
    /// The same, and all bit errors.
    Fresh(Option<&'a BTreeSet<PortId>>),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Ask {
    /// Whether it has registers.
    GeneralInfo,
    Register(Query),
    FecMode(PortNum),
    /// Which layout its FEC counters have.
    ClassPortInfo,
    FecCounters(PortNum, FecMode),
}

impl Ask {
    pub fn mad(self) -> Mad {
        match self {
            Ask::GeneralInfo => Mad::get::<GeneralInfo>(Class::Mellanox, 0),
            Ask::Register(query) => query.mad(),
            Ask::FecMode(port) => Mad::get::<PortInfoExtended>(Class::SubnDirected, port.0.into()),
            Ask::ClassPortInfo => Mad::get::<ClassPortInfo>(Class::Perf, 0),
            Ask::FecCounters(port_select, _) => {
                Mad::get::<FecCounters>(Class::Perf, 0).with(&FecCounters { port_select, ..Default::default() })
            }
        }
    }

    /// What it is asked for the sake of.
    fn topics(self) -> Topics {
        let topic = match self {
            Ask::GeneralInfo => return Topics::REGISTERS,
            Ask::Register(Query::BitErrors(_)) => Topic::BitErrors,
            Ask::Register(Query::Module(_)) => Topic::Module,
            Ask::Register(Query::LinkDown(_)) => Topic::LinkDown,
            Ask::Register(Query::Temperature) => Topic::Temperature,
            Ask::Register(Query::Fans | Query::FanAlarms | Query::FanSpeed(_)) => Topic::Fans,
            Ask::FecMode(_) => Topic::FecMode,
            Ask::ClassPortInfo | Ask::FecCounters(..) => Topic::FecCounters,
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
pub(super) struct Job {
    pub agent: PortId,
    pub model: Model,
    pub asks: VecDeque<Ask>,
    /// What it has not yet shown to lack.
    pub wanted: Topics,
    /// `None` until its performance agent has been asked.
    pub has_rs_fec_counters: Option<bool>,
    pub fans: FanReplies,
    /// A new serial number that the next reply has to repeat.
    pub doubted: Option<(PortNum, String)>,
    /// Those that have something new for the history, in order. Port 0 stands for the switch.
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

impl Job {
    /// `None` if the device cannot be reached now, or has nothing that is due. `place` is its position in the pass.
    pub fn plan(
        snapshot: &Snapshot,
        state: &State,
        agent: PortId,
        place: usize,
        scope: Scope,
        now: Duration,
    ) -> Option<Job> {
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
        let has_turn = matches!(scope, Scope::Round(number) if (place as u32).wrapping_add(number).is_multiple_of(ROUNDS_FOR_DETAILS));
        let due = Due { scope, now, round: state.cables.round(&snapshot.config.cables), has_turn };
        let mut asks = VecDeque::new();
        for (id, port) in ports(snapshot, node, agent, scope) {
            plan_port(&mut asks, &due, id.port, port, state.cables.port(id));
        }
        let record = state.cables.node(agent.node);
        if due.details(record.and_then(|record| Some(record.temperature?.at))) {
            asks.extend([Query::Temperature, Query::Fans].map(Ask::Register));
        }
        asks.retain(|ask| !ask.topics().shared_with(wanted).is_empty());
        let needs_registers = asks.iter().any(|ask| matches!(ask, Ask::Register(_)));
        if needs_registers && !record.is_some_and(|record| record.has_registers) {
            asks.push_front(Ask::GeneralInfo);
        }
        Some(Job {
            agent,
            model: model(node),
            asks,
            wanted,
            has_rs_fec_counters: None,
            fans: FanReplies::default(),
            doubted: None,
            read_ports: Vec::new(),
        })
    }

    pub fn next_ask(&mut self) -> Option<Ask> {
        std::iter::from_fn(|| self.asks.pop_front()).find(|ask| !ask.topics().shared_with(self.wanted).is_empty())
    }

    /// Leaves out what would only fail in the same way.
    pub fn note_failure(&mut self, ask: Ask, failure: &Failure) {
        let lost = match (failure, ask) {
            // Only this port or this fan is refused.
            (Failure::Refused(reply), Ask::Register(_) | Ask::FecMode(_) | Ask::FecCounters(..))
                if reply.status() == Status::INVALID_FIELD =>
            {
                Topics::default()
            }
            // The fans' speeds are of use without their alarms, and the alarms without the speeds.
            (Failure::Refused(_), Ask::Register(Query::FanAlarms | Query::FanSpeed(_))) => Topics::default(),
            (Failure::Refused(_), _) => ask.topics(),
            // Each silence costs several timeouts.
            (_, Ask::Register(_)) => Topics::REGISTERS,
            _ => ask.topics(),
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

fn plan_port(asks: &mut VecDeque<Ask>, due: &Due, number: PortNum, port: &Port, record: Option<&PortRecord>) {
    let is_up = port.info.state.is_up();
    // Most ports that are down are empty, and stay so.
    if !is_up && record.is_none() && !matches!(due.scope, Scope::Everything(_)) {
        return;
    }
    let read_at = record.and_then(|record| record.module.map(|it| it.at).or(record.fec.map(|it| it.at)));
    // The module comes before the bit errors, because a new cable starts with a clean record.
    if due.details(read_at) || record.is_some_and(|record| record.has_bounced) {
        asks.extend([Query::Module(number), Query::LinkDown(number)].map(Ask::Register));
        if is_up {
            asks.push_back(Ask::FecMode(number));
        }
    }
    if is_up && due.bit_errors(record) {
        asks.push_back(Ask::Register(Query::BitErrors(number)));
    }
}
