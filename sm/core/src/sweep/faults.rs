//! Nodes on which SMPs fail, and ports behind which nothing usable answers. Each is left alone, so that it delays
//! nothing else, and is tried again by a back-off of its own.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use mad_wire::smp::NodeInfo;
use mad_wire::{Guid, Key, Mad};

use super::interface::Owner;
use super::retry_timer::RetryTimer;
use super::{Action, Cause, Reconciler, Tag, TermEnd};
use crate::discovery::Depth;
use crate::fabric::{Node, Obstacle, Port, PortId};
use crate::program::JobEnd;
use crate::smp::{DIRECTED, Effort, NodeFault, Outcome, Priority, Request, Target};

/// How far a node with a fault is still programmed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Condition {
    /// Only some of its ports are blocked.
    InUse,
    /// Nothing is written to it.
    Quarantined,
    /// It is being read and programmed again. If nothing fails, its fault is over.
    OnTrial,
}

struct FaultyNode {
    fault: NodeFault,
    condition: Condition,
    timer: RetryTimer,
}

/// The nodes and ports that have failed, each with the time of its next try.
///
/// A node that fails as a whole is quarantined. When its timer is due it gets one Get of NodeInfo. If it answers it is
/// *on trial*: it is read and programmed again, and its fault is forgotten if nothing fails meanwhile.
#[derive(Default)]
pub(super) struct Faults {
    nodes: BTreeMap<Guid, FaultyNode>,
    obstacles: BTreeMap<PortId, RetryTimer>,
    /// The nodes that are due to be asked whether they answer.
    retries: VecDeque<Guid>,
}

impl Faults {
    pub fn is_quarantined(&self, guid: Guid) -> bool {
        self.nodes.get(&guid).is_some_and(|node| node.condition == Condition::Quarantined)
    }

    pub fn is_on_trial(&self, guid: Guid) -> bool {
        self.nodes.get(&guid).is_some_and(|node| node.condition == Condition::OnTrial)
    }

    pub fn quarantined(&self) -> impl Iterator<Item = Guid> {
        self.nodes.keys().copied().filter(|&guid| self.is_quarantined(guid))
    }

    pub fn all(&self) -> BTreeMap<Guid, NodeFault> {
        self.nodes.iter().map(|(guid, node)| (*guid, node.fault.clone())).collect()
    }

    pub fn forget(&mut self, guid: Guid) {
        self.nodes.remove(&guid);
    }

    pub fn note_obstacle(&mut self, id: PortId, now: Instant) {
        self.obstacles.entry(id).or_insert(RetryTimer::new(now));
    }

    pub fn forget_obstacle(&mut self, id: PortId) {
        self.obstacles.remove(&id);
    }

    pub fn retry_soon(&mut self, guid: Guid, now: Instant) {
        if let Some(node) = self.nodes.get_mut(&guid) {
            node.timer.retry_soon(now);
        }
    }

    pub fn next_timeout(&self) -> Option<Instant> {
        let timers = self.nodes.values().map(|node| &node.timer).chain(self.obstacles.values());
        timers.filter_map(|timer| timer.due).min()
    }
}

impl Reconciler {
    pub(super) fn on_job_end(&mut self, end: JobEnd) {
        match end {
            JobEnd::Nothing => {}
            JobEnd::NeedsReport => {
                self.begin_sweep(Cause::Retry);
                self.reporting.require_report();
            }
            JobEnd::LookAgain(guid) => self.discovery.look(&self.view, guid, Depth::Ports, Priority::Normal),
            JobEnd::Failed(fault) => self.on_failed_set(fault),
        }
    }

    /// A Set may fail because the device has changed, so it is read again too.
    pub(super) fn on_failed_set(&mut self, fault: NodeFault) {
        let guid = fault.node;
        self.on_fault(fault);
        self.discovery.look(&self.view, guid, Depth::Ports, Priority::Normal);
    }

    pub(super) fn on_fault(&mut self, fault: NodeFault) {
        let guid = fault.node;
        let condition = if fault.port.is_none() { Condition::Quarantined } else { Condition::InUse };
        let now = self.now;
        let node = self.faults.nodes.entry(guid).or_insert(FaultyNode {
            fault: fault.clone(),
            condition,
            timer: RetryTimer::new(now),
        });
        // The first failure since the last try is kept as the cause, unless a port's fault has become the whole node's.
        let has_spread = node.condition == Condition::InUse && fault.port.is_none();
        if node.condition == Condition::OnTrial || has_spread {
            node.fault = fault;
            node.condition = condition;
        }
        node.timer.failed(now);
        if !self.is_elected {
            return;
        }
        self.want_plan(Cause::Retry);
        self.reporting.note_loss();
        self.routes.note_failure();
        if condition == Condition::Quarantined && self.view.fabric.switch(guid).is_some() {
            self.restart_writes();
        }
        if self.is_locked_out() {
            self.actions.push_back(Action::EndTerm(TermEnd::LockedOut));
        }
    }

    /// Whether the manager's own port, or most switches, hide their M_Key and drop Sets. Such a master can heal
    /// nothing, and must not keep out one that has the key.
    fn is_locked_out(&self) -> bool {
        let fabric = &self.view.fabric;
        let is_locked = |node: &Node| {
            let drops_smps = self.faults.nodes.get(&node.guid()).is_some_and(|it| it.fault.fault.is_silence());
            let hides_key = |(_, port): (PortId, &Port)| {
                port.info.m_key_protect_bits > 0 && port.info.m_key == Key(0) && port.settings.is_none()
            };
            drops_smps && node.end_ports().any(hides_key)
        };
        let faulty = self.faults.nodes.keys().filter_map(|&guid| fabric.node(guid));
        let locked_switches = faulty.filter(|node| node.is_switch() && is_locked(node)).count();
        fabric.node(fabric.local.node).is_some_and(is_locked)
            || locked_switches * 2 > self.view.directed_routes.switch_count()
    }

    pub(super) fn retry_what_is_due(&mut self) {
        let now = self.now;
        for (&guid, node) in &mut self.faults.nodes {
            if node.timer.take_if_due(now) {
                self.faults.retries.push_back(guid);
            }
        }
        self.faults.obstacles.retain(|&id, timer| {
            if !timer.take_if_due(now) {
                return true;
            }
            let obstacle = self.view.fabric.port(id).and_then(|port| port.obstacle.as_deref());
            let can_change = obstacle.is_some_and(|obstacle| *obstacle != Obstacle::Unusable);
            if can_change {
                self.discovery.probe_again(id);
                timer.failed(now);
            }
            can_change
        });
    }

    /// Probes the ports behind which a duplicate of this GUID was found, since the original has now left.
    pub(super) fn retry_duplicates_of(&mut self, gone: Guid) {
        for &id in self.faults.obstacles.keys() {
            let obstacle = self.view.fabric.port(id).and_then(|port| port.obstacle.as_deref());
            if matches!(obstacle, Some(Obstacle::Duplicate { guid, .. }) if *guid == gone) {
                self.discovery.probe_again(id);
            }
        }
    }

    pub(super) fn poll_retry(&mut self) -> Option<Request<Tag>> {
        loop {
            let guid = self.faults.retries.pop_front()?;
            let Some(node) = self.view.fabric.node(guid) else { continue };
            let ports = || node.end_ports().map(|(id, _)| id);
            let Some(id) = ports().find(|&id| self.view.reaches(id)).or(ports().next()) else { continue };
            let mad = Mad::get::<NodeInfo>(DIRECTED, 0);
            let request = Request::new(Tag(Owner::Retry(guid)), Target::Port(id), mad, Priority::Background);
            // An adapter's route is that of its switch, which each light sweep tries.
            return Some(if node.is_switch() { request } else { request.with_effort(Effort::EveryKey) });
        }
    }

    pub(super) fn on_retry_outcome(&mut self, guid: Guid, outcome: &Outcome) {
        match self.faults.nodes.get_mut(&guid) {
            Some(node) if node.condition == Condition::OnTrial => {}
            Some(node) if outcome.is_err() => node.timer.failed(self.now),
            Some(_) => {
                self.begin_trial(guid);
                self.discovery.look(&self.view, guid, Depth::Thorough, Priority::Normal);
            }
            None => {}
        }
    }

    /// Gives a node that has failed another chance. The caller has it read.
    pub(super) fn begin_trial(&mut self, guid: Guid) {
        let Some(node) = self.faults.nodes.get_mut(&guid) else { return };
        node.condition = Condition::OnTrial;
        node.timer.due = None;
        self.discovery.wake(guid);
        self.ports.retry(guid);
        self.planning.changed.insert(guid);
        self.want_plan(Cause::Retry);
        if self.view.fabric.switch(guid).is_some() {
            self.restart_writes();
        }
    }

    pub(super) fn begin_all_trials(&mut self) {
        for guid in self.faults.nodes.keys().copied().collect::<Vec<_>>() {
            self.begin_trial(guid);
        }
    }

    /// Unblocks a node's ports after one has lost its link, since another device may be cabled to it next.
    pub(super) fn begin_trial_of_ports(&mut self, guid: Guid) {
        if self.faults.nodes.get(&guid).is_some_and(|node| node.condition == Condition::InUse) {
            self.begin_trial(guid);
            self.discovery.look(&self.view, guid, Depth::Ports, Priority::Normal);
        }
    }

    /// Nodes that have been read and programmed without a failure are trusted again.
    pub(super) fn end_trials(&mut self) {
        if self.faults.nodes.is_empty() || !self.is_routed() || self.ports.has_queue() {
            return;
        }
        let has_passed = |&guid: &Guid, node: &mut FaultyNode| {
            node.condition == Condition::OnTrial
                && !self.discovery.is_working_on(guid)
                && !self.ports.is_working_on(guid)
        };
        let passed: Vec<Guid> = self.faults.nodes.extract_if(.., has_passed).map(|(guid, _)| guid).collect();
        for guid in passed {
            self.begin_sweep(Cause::Retry);
            self.reporting.require_report();
            if self.routes.distrusted.remove(&guid) {
                self.want_plan(Cause::Retry);
            }
        }
    }
}
