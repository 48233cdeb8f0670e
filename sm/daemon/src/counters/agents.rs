//! The performance agents: which there are, and what is known of each.

use std::collections::BTreeMap;

use mad_wire::{Address, Lid, PortNum};
use rustc_hash::FxHashMap;
use sm_core::Snapshot;
use sm_core::counters::AgentCapabilities;
use sm_core::fabric::{Node, PortId};
use sm_core::health::AgentFailure;

/// An agent counts as failed after this many failed readings in a row. A single one may have met a cable that was being
/// routed round.
const MISSES: u8 = 2;

/// An agent, and the ports to ask it about.
#[derive(Clone, Debug)]
pub(super) struct AgentPorts {
    /// The end port that it lives behind.
    pub agent: PortId,
    pub lid: Lid,
    pub ports: Vec<PortNum>,
}

impl AgentPorts {
    /// `None` where no packet could arrive. Aggregation nodes have no cable of their own, and often no agent.
    fn new(snapshot: &Snapshot, node: &Node, agent: PortId, ports: Vec<PortNum>) -> Option<AgentPorts> {
        if node.is_aggregation() || ports.is_empty() {
            return None;
        }
        Some(AgentPorts { agent, lid: snapshot.agent_address(agent)?.lid, ports })
    }

    /// Every agent that can be reached. A switch's ports that are down are read too, since a cable that flaps is down
    /// half of the time.
    pub fn all(snapshot: &Snapshot) -> Vec<AgentPorts> {
        let target = |(id, node, _): (PortId, &Node, _)| {
            let ports = if node.is_switch() {
                (1..=node.info.num_ports.min(254)).map(PortNum).collect()
            } else {
                vec![id.port]
            };
            AgentPorts::new(snapshot, node, id, ports)
        };
        snapshot.fabric.end_ports().filter_map(target).collect()
    }

    /// The agents that answer for these ports.
    pub fn of(snapshot: &Snapshot, ports: &[PortId]) -> Vec<AgentPorts> {
        let mut by_agent = BTreeMap::<PortId, Vec<PortNum>>::new();
        for id in ports.iter().filter(|id| id.port != PortNum::MANAGEMENT && snapshot.fabric.port(**id).is_some()) {
            let end = if snapshot.fabric.switch(id.node).is_some() { PortNum::MANAGEMENT } else { id.port };
            let ports = by_agent.entry(PortId::new(id.node, end)).or_default();
            if !ports.contains(&id.port) {
                ports.push(id.port);
            }
        }
        let target =
            |(agent, ports): (PortId, _)| AgentPorts::new(snapshot, snapshot.fabric.node(agent.node)?, agent, ports);
        by_agent.into_iter().filter_map(target).collect()
    }
}

/// What is known of one performance agent.
#[derive(Clone, Debug, Default)]
pub(super) struct Agent {
    /// `None` until it has been asked, and again after it has failed: it may come back as another device.
    pub capabilities: Option<AgentCapabilities>,
    pub redirect: Option<Box<Address>>,
    misses: u8,
    has_answered: bool,
}

impl Agent {
    pub fn failure(&self) -> Option<AgentFailure> {
        if self.misses < MISSES {
            None
        } else if self.has_answered {
            Some(AgentFailure::Stopped)
        } else {
            Some(AgentFailure::NoAgent)
        }
    }

    /// Notes a reading that gave counters. Returns true if the agent counted as failed until now.
    pub fn note_answer(&mut self) -> bool {
        let had_failed = self.failure().is_some();
        self.misses = 0;
        self.has_answered = true;
        had_failed
    }

    /// Notes a reading that gave no counters. Returns the agent's failure if this reading is the one that settles it.
    pub fn note_miss(&mut self) -> Option<AgentFailure> {
        let had_failed = self.failure().is_some();
        self.capabilities = None;
        self.redirect = None;
        self.misses = self.misses.saturating_add(1);
        if had_failed { None } else { self.failure() }
    }
}

#[derive(Default)]
pub(super) struct Agents(FxHashMap<PortId, Agent>);

impl Agents {
    pub fn get(&mut self, id: PortId) -> &mut Agent {
        self.0.entry(id).or_default()
    }

    /// Forgets those that cannot be reached now, so that a host that boots does not count as failed.
    pub fn keep_reachable(&mut self, snapshot: &Snapshot) {
        let is_up =
            |id: PortId| id.port == PortNum::MANAGEMENT || snapshot.fabric.port(id).is_some_and(|p| p.is_active());
        self.0.retain(|&id, _| snapshot.lid(id).is_some() && is_up(id));
    }

    pub fn failed_agents(&self) -> BTreeMap<PortId, AgentFailure> {
        self.0.iter().filter_map(|(&id, agent)| Some((id, agent.failure()?))).collect()
    }

    pub fn has_doubts(&self) -> bool {
        self.0.values().any(|agent| (1..MISSES).contains(&agent.misses))
    }
}
