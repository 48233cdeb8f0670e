//! Working through the ports whose tables may differ from the plan, each at its own pace.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, VecDeque};

use mad_wire::{Guid, Key, Mad, PortNum};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Context, Job, Routes, Step, TABLES};
use crate::fabric::{Fabric, FabricView, Located, PortId, Stamp};
use crate::plan::Plan;
use crate::smp::{Failure, Fault, NodeFault, Outcome, Priority, Request, Target};

/// The ports that are worked on together: those of enough switches to fill the window, and few enough for the cache.
const PORTS_AT_ONCE: usize = 4096;
/// So many ports that need nothing are passed over in one go, before a repair gets its chance.
const MOST_IDLE_PORTS: usize = 2048;
/// A port is blocked at its third fault in a row. The first ones are often only a link that has just fallen.
const MOST_FAULTS: u8 = 3;
/// A port that refuses every optional field needs about 20 jobs. One that needs more undoes what it is told.
const MOST_JOBS: u8 = 64;
/// Jobs that are routed by LID share the sender's window with SMPs. Devices that ignore them must leave most of it
/// free.
const MOST_ROUTED_JOBS: usize = 32;

/// Names one SMP of one port's job.
#[derive(Clone, Copy, Debug)]
pub struct JobTag {
    port: PortId,
    position: u16,
}

struct RunningJob {
    job: Box<dyn Job>,
    priority: Priority,
    is_routed_by_lid: bool,
    linked_at: Stamp,
    replies: Vec<(u16, Mad)>,
    outstanding: usize,
    failure: Option<Failure>,
}

/// What the reconciler has to do about the end of a job.
pub(crate) enum JobEnd {
    Nothing,
    /// The port is not as it was thought to be. It waits until its node has been read and [`PortProgrammer::resume`]d.
    LookAgain(Guid),
    /// A job that is routed by LID has ended. That needs a report, since the sweep that began it may be over.
    NeedsReport,
    /// The port or its node is given up on, until [`PortProgrammer::retry`].
    Failed(NodeFault),
}

/// Brings each port's tables in line with the plan.
///
/// The reconciler marks the ports that may need something. For each in turn, the first table that has a step to take
/// gets one job. When that ends, the port and its peer are looked at again. So a port never has two jobs at once, and
/// it waits for nothing but the far end of its own cable. Only the tables that are routed by LID wait for the whole
/// fabric.
#[derive(Default)]
pub(crate) struct PortProgrammer {
    /// The marked ports in the order of their turns: one queue for normal priority, and one for the background.
    queues: [VecDeque<PortId>; 2],
    marked: FxHashMap<PortId, Priority>,
    running: FxHashMap<PortId, RunningJob>,
    /// The SMPs of running jobs that have not been handed out yet, by the same priorities.
    outboxes: [VecDeque<Request<JobTag>>; 2],
    /// How many faults each port has had in a row.
    fault_counts: FxHashMap<PortId, u8>,
    waiting_for_look: FxHashSet<PortId>,
    waiting_for_routes: FxHashSet<PortId>,
    /// The ports whose next job is routed by LID.
    waiting_for_traffic: BTreeSet<PortId>,
    /// How many of `running` are such jobs.
    routed_jobs: usize,
    /// The external ports of switches whose port 0 is about to change its M_Key.
    waiting_for_key: FxHashMap<Guid, Vec<PortId>>,
    /// The ports that may go on although that wakes a host, with the link that this was decided for.
    routed: FxHashMap<PortId, Stamp>,
    /// How many jobs each port has had without coming to rest.
    jobs_in_a_row: FxHashMap<PortId, u8>,
}

fn queue_of(priority: Priority) -> usize {
    usize::from(priority == Priority::Background)
}

impl PortProgrammer {
    /// Queues a port to be compared with the plan. A port that is queued already can only become more urgent.
    pub fn mark(&mut self, id: PortId, priority: Priority) {
        match self.marked.entry(id) {
            Entry::Occupied(known) if *known.get() <= priority => return,
            entry => {
                entry.insert_entry(priority);
            }
        }
        self.queues[queue_of(priority)].push_back(id);
    }

    /// Marks the ports of these nodes and the far ends of their cables, so that neighbours in the queue are on
    /// different nodes.
    pub fn mark_nodes(&mut self, fabric: &Fabric, nodes: impl IntoIterator<Item = Guid>, priority: Priority) {
        let mut ports = Vec::new();
        let mut peers = Vec::new();
        for node in nodes.into_iter().filter_map(|guid| fabric.node(guid)) {
            for (id, port) in node.ports() {
                if port.info.state.is_up() || id.port == PortNum::MANAGEMENT {
                    ports.push(id);
                }
                peers.extend(port.peer);
            }
        }
        for group in ports.chunks_mut(PORTS_AT_ONCE) {
            group.sort_unstable_by_key(|id| (id.port, id.node));
        }
        for id in ports.into_iter().chain(peers) {
            self.mark(id, priority);
        }
    }

    /// The next SMP of this priority. Nothing is sent to the nodes that `is_quarantined` names.
    pub fn poll(
        &mut self,
        view: &mut FabricView,
        plan: &Plan,
        priority: Priority,
        is_quarantined: impl Fn(Guid) -> bool,
    ) -> Option<Request<JobTag>> {
        let queue = queue_of(priority);
        for _ in 0..MOST_IDLE_PORTS {
            if let Some(request) = self.outboxes[queue].pop_front() {
                return Some(request);
            }
            let id = self.queues[queue].pop_front()?;
            // A port that became more urgent is in both queues, and has lost its mark by its second turn.
            let was_marked = self.marked.remove(&id).is_some();
            if !was_marked || self.running.contains_key(&id) || self.waiting_for_look.contains(&id) {
                continue;
            }
            let job =
                if is_quarantined(id.node) { None } else { self.next_job(Context { fabric: &view.fabric, plan }, id) };
            match job {
                Some(job) if view.reaches(id) => self.start(&mut view.fabric, id, job, priority),
                _ => {
                    self.jobs_in_a_row.remove(&id);
                }
            }
            if id.port == PortNum::MANAGEMENT && !self.running.contains_key(&id) {
                self.release_external_ports(id.node, priority);
            }
        }
        self.outboxes[queue].pop_front()
    }

    /// The next MAD of a table that is routed by LID. The caller has seen to it that the routes are in place.
    pub fn poll_routed(
        &mut self,
        view: &mut FabricView,
        plan: &Plan,
        is_quarantined: impl Fn(Guid) -> bool,
    ) -> Option<Request<JobTag>> {
        while self.is_idle() && self.routed_jobs < MOST_ROUTED_JOBS {
            let id = self.waiting_for_traffic.pop_first()?;
            let Some(located @ (_, _, port)) = view.fabric.locate(id) else { continue };
            // Whatever ends one of these conditions has the port marked again.
            if self.running.contains_key(&id) || is_quarantined(id.node) || port.linked_at > plan.as_of {
                continue;
            }
            let context = Context { fabric: &view.fabric, plan };
            for table in TABLES.iter().filter(|table| table.is_routed_by_lid()) {
                if let Step::Send(job) = table.next_step(context, located, Routes::InPlace) {
                    self.start(&mut view.fabric, id, job, Priority::Background);
                    return self.outboxes[queue_of(Priority::Background)].pop_front();
                }
            }
        }
        None
    }

    /// How many marks are still to be looked at.
    pub fn queued(&self) -> usize {
        self.queues.iter().map(VecDeque::len).sum::<usize>() + self.waiting_for_traffic.len()
    }

    pub fn is_blocked(&self, id: PortId) -> bool {
        self.fault_counts.get(&id).is_some_and(|&count| count >= MOST_FAULTS)
    }

    /// The job of the first table that has something to send. If the port has to wait instead, this notes what for.
    fn next_job(&mut self, context: Context, id: PortId) -> Option<Box<dyn Job>> {
        let located @ (_, _, port) = context.fabric.locate(id)?;
        // Another device may be on the cable than the plan was made for. The next plan marks the port again.
        if port.linked_at > context.plan.as_of || (!port.is_read() && id.port != PortNum::MANAGEMENT) {
            return None;
        }
        if self.has_to_wait_for_key(context, located) {
            self.waiting_for_key.entry(id.node).or_default().push(id);
            return None;
        }
        let routes = if self.routed.get(&id) == Some(&port.linked_at) { Routes::InPlace } else { Routes::NotYet };
        let is_blocked = self.is_blocked(id);
        for table in TABLES.iter().filter(|table| !is_blocked || table.is_of_whole_node()) {
            match table.next_step(context, located, routes) {
                Step::Nothing => {}
                Step::Send(_) if table.is_routed_by_lid() => {
                    self.waiting_for_traffic.insert(id);
                }
                Step::Send(job) => return Some(job),
                Step::AwaitRoutes => {
                    self.waiting_for_routes.insert(id);
                    return None;
                }
            }
        }
        if port.is_active() && !is_blocked {
            self.fault_counts.remove(&id);
            self.routed.remove(&id);
        }
        None
    }

    /// A switch that takes a new M_Key drops whatever is on its way with the old one, so that goes first and alone.
    fn has_to_wait_for_key(&self, context: Context, (id, node, _): Located) -> bool {
        let port0 = PortId::new(id.node, PortNum::MANAGEMENT);
        if id == port0 {
            return false;
        }
        let Some(port) = node.port(port0.port) else { return false };
        let held = port.held_settings().m_key;
        let is_changing =
            held != context.plan.config.keys.m_key && (held != Key(0) || port.info.m_key_protect_bits > 0);
        is_changing && (self.running.contains_key(&port0) || self.marked.contains_key(&port0))
    }

    fn release_external_ports(&mut self, switch: Guid, priority: Priority) {
        for id in self.waiting_for_key.remove(&switch).unwrap_or_default() {
            self.mark(id, priority);
        }
    }

    fn start(&mut self, fabric: &mut Fabric, id: PortId, mut job: Box<dyn Job>, priority: Priority) {
        let mads = job.start(fabric, id);
        if mads.is_empty() {
            return;
        }
        let Some(port) = fabric.port(id) else { return };
        let outstanding = mads.len();
        let replies = Vec::with_capacity(outstanding);
        let is_routed_by_lid = !mads[0].class().is_smp();
        self.routed_jobs += usize::from(is_routed_by_lid);
        let linked_at = port.linked_at;
        self.running
            .insert(id, RunningJob { job, priority, is_routed_by_lid, linked_at, replies, outstanding, failure: None });
        for (mad, position) in mads.into_iter().zip(0..) {
            let request = Request::new(JobTag { port: id, position }, Target::Port(id), mad, priority);
            self.outboxes[queue_of(priority)].push_back(request);
        }
    }

    pub fn on_outcome(&mut self, view: &mut FabricView, tag: JobTag, outcome: Outcome) -> JobEnd {
        let id = tag.port;
        let Entry::Occupied(mut entry) = self.running.entry(id) else { return JobEnd::Nothing };
        let running = entry.get_mut();
        match outcome {
            Ok(reply) | Err(Failure::Refused(reply)) => running.replies.push((tag.position, reply)),
            Err(failure) => running.failure = Some(failure),
        }
        running.outstanding -= 1;
        if running.outstanding > 0 {
            return JobEnd::Nothing;
        }
        let running = entry.remove();
        self.routed_jobs -= usize::from(running.is_routed_by_lid);
        self.mark(id, running.priority);
        if let Some(peer) = view.fabric.peer(id) {
            self.mark(peer, running.priority);
        }
        if id.port == PortNum::MANAGEMENT {
            self.release_external_ports(id.node, running.priority);
        }
        // A port that a cut has put out of reach is not to blame for its silence.
        if running.failure.is_some() && !view.reaches(id) {
            running.job.abandon(&mut view.fabric, id);
            return JobEnd::Nothing;
        }
        self.end(&mut view.fabric, id, running)
    }

    fn end(&mut self, fabric: &mut Fabric, id: PortId, running: RunningJob) -> JobEnd {
        let RunningJob { job, is_routed_by_lid, linked_at, mut replies, failure, .. } = running;
        if fabric.port(id).is_none_or(|port| port.linked_at != linked_at) {
            // The Set may have landed on the new link.
            job.abandon(fabric, id);
            return self.look_again(id);
        }
        if let Some(failure) = failure {
            if is_routed_by_lid && failure != Failure::Forbidden {
                job.on_silence(fabric, id);
                return JobEnd::NeedsReport;
            }
            job.abandon(fabric, id);
            return match failure {
                Failure::Forbidden => JobEnd::Nothing,
                _ => JobEnd::Failed(NodeFault::of_node(id.node, Fault::Failed { request: job.name(), failure })),
            };
        }
        replies.sort_unstable_by_key(|(position, _)| *position);
        let replies: Vec<Mad> = replies.into_iter().map(|(_, reply)| reply).collect();
        let jobs = self.jobs_in_a_row.entry(id).or_default();
        *jobs = jobs.saturating_add(1);
        let fault = match job.finish(fabric, id, &replies) {
            Ok(()) if *jobs < MOST_JOBS => return if is_routed_by_lid { JobEnd::NeedsReport } else { JobEnd::Nothing },
            Ok(()) => Fault::NotTaken { what: "its settings, or keeps losing them" },
            Err(fault) => fault,
        };
        if job.concerns_whole_node() {
            return JobEnd::Failed(NodeFault::of_node(id.node, fault));
        }
        let count = self.fault_counts.entry(id).or_default();
        *count = count.saturating_add(1);
        if *count >= MOST_FAULTS { JobEnd::Failed(NodeFault::of_port(id, fault)) } else { self.look_again(id) }
    }

    fn look_again(&mut self, id: PortId) -> JobEnd {
        self.waiting_for_look.insert(id);
        JobEnd::LookAgain(id.node)
    }

    /// Lets the ports go on that waited for a look at their node, where `is_over` says that it has ended.
    pub fn resume(&mut self, fabric: &Fabric, is_over: impl Fn(Guid) -> bool) {
        let mut resumed: Vec<PortId> = self.waiting_for_look.extract_if(|id| is_over(id.node)).collect();
        resumed.sort_unstable();
        for id in resumed {
            self.mark(id, Priority::Normal);
            if let Some(peer) = fabric.peer(id) {
                self.mark(peer, Priority::Normal);
            }
        }
    }

    /// Forgets the faults of a port whose link has fallen.
    pub fn forget_faults(&mut self, id: PortId) {
        self.fault_counts.remove(&id);
        self.routed.remove(&id);
    }

    /// Unblocks the ports of a node.
    pub fn retry(&mut self, node: Guid) {
        self.fault_counts.retain(|id, _| id.node != node);
    }

    /// Whether some port waits for routes that are in place for the links that were known at `routed_as_of`.
    pub fn has_ports_routed_by(&self, fabric: &Fabric, routed_as_of: Stamp) -> bool {
        self.waiting_for_routes.iter().any(|&id| fabric.port(id).is_none_or(|port| port.linked_at <= routed_as_of))
    }

    /// Lets the ports go on that waited for routes, if their links are those that were known at `routed_as_of`.
    pub fn routes_are_in_place(&mut self, fabric: &Fabric, routed_as_of: Stamp) {
        let mut ports: Vec<PortId> = std::mem::take(&mut self.waiting_for_routes).into_iter().collect();
        ports.sort_unstable_by_key(|id| (id.port, id.node));
        for id in ports {
            let Some(port) = fabric.port(id) else { continue };
            if port.linked_at <= routed_as_of {
                self.routed.insert(id, port.linked_at);
                self.mark(id, Priority::Normal);
            } else {
                self.waiting_for_routes.insert(id);
            }
        }
    }

    /// Whether any port of this node has a job, or waits to be read.
    pub fn is_working_on(&self, node: Guid) -> bool {
        self.running.keys().chain(&self.waiting_for_look).any(|id| id.node == node)
    }

    /// Whether marked ports are still to be looked at.
    pub fn has_queue(&self) -> bool {
        !self.marked.is_empty()
    }

    /// Whether no SMP is under way, and none will be until something else changes.
    pub fn is_idle(&self) -> bool {
        !self.has_queue() && self.running.len() == self.routed_jobs && self.waiting_for_look.is_empty()
    }

    /// Whether some table that is routed by LID is being written, or is still to be.
    pub fn has_routed_work(&self) -> bool {
        self.routed_jobs > 0 || !self.waiting_for_traffic.is_empty()
    }

    /// Gives back the room that a large change has taken.
    pub fn shrink(&mut self) {
        for queue in &mut self.queues {
            queue.retain(|id| self.marked.contains_key(id));
            queue.shrink_to(PORTS_AT_ONCE);
        }
        self.marked.shrink_to(PORTS_AT_ONCE);
        self.running.shrink_to(0);
        self.jobs_in_a_row.shrink_to(0);
        self.routed.shrink_to(0);
    }
}
