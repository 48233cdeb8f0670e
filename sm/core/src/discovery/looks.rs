//! Looks: starting the queries that read one node again, and keeping count of those that are open.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use mad_wire::Guid;
use mad_wire::smp::{LftBlock, PortState};
use rustc_hash::FxHashMap;

use super::{Depth, Discovery, Observation, Query, QueryKind, port0};
use crate::fabric::{FabricView, Port, PortId};
use crate::smp::Priority;

/// A node is looked at [`MOST_LOOKS`] times at most in this time, so that one which never stops changing cannot have
/// the wire to itself.
const PERIOD: Duration = Duration::from_millis(250);
const MOST_LOOKS: u8 = 64;

/// What is open on one node, by priority. A repair does not wait for a sweep's look at the same node.
pub(super) struct NodeWork {
    /// The queries that are queued or in flight.
    open: [u16; 3],
    /// The look that is under way. Without one, the open queries are only checks of routes or reads of tables.
    present: [Option<Depth>; 3],
    /// The look that follows, since the node may have changed after part of it was read.
    next: [Option<Depth>; 3],
    /// When its last query left.
    pub last_sent: Instant,
}

/// Counts each node's looks in the present [`PERIOD`], and keeps those that have to wait for the next.
pub(super) struct LookLimit {
    period_began: Instant,
    counts: FxHashMap<Guid, u8>,
    postponed: BTreeMap<(Guid, Priority), Depth>,
}

impl LookLimit {
    pub fn new(now: Instant) -> LookLimit {
        LookLimit { period_began: now, counts: FxHashMap::default(), postponed: BTreeMap::new() }
    }

    pub fn has_postponed(&self) -> bool {
        !self.postponed.is_empty()
    }

    pub fn due(&self) -> Option<Instant> {
        self.has_postponed().then(|| self.period_began + PERIOD)
    }

    /// Whether the look may start now. If not, it is kept for the next period.
    fn admit(&mut self, guid: Guid, depth: Depth, priority: Priority) -> bool {
        let count = self.counts.entry(guid).or_default();
        if *count < MOST_LOOKS {
            *count += 1;
            return true;
        }
        let known = self.postponed.entry((guid, priority)).or_insert(depth);
        *known = depth.max(*known);
        false
    }
}

impl Discovery {
    /// Has a node read, and whatever is new behind it. A look that is under way is followed by another.
    pub fn look(&mut self, view: &FabricView, guid: Guid, depth: Depth, priority: Priority) {
        if self.newcomers.contains(&guid) {
            self.suspects.insert(guid);
        }
        match self.work.get_mut(&guid) {
            Some(work) if work.present[priority as usize].is_some() => {
                let next = &mut work.next[priority as usize];
                *next = Some(depth).max(*next);
            }
            _ => self.start_look(view, guid, depth, priority),
        }
    }

    /// Has every node and cable read again, and every forwarding table compared.
    pub(crate) fn look_at_everything(&mut self, view: &FabricView) {
        self.confirmed.clear();
        self.silent.clear();
        self.tables_asked.clear();
        for node in view.fabric.nodes() {
            if !self.newcomers.contains(&node.guid()) {
                self.look(view, node.guid(), Depth::Thorough, Priority::Background);
            }
        }
    }

    /// Has a node that was silent asked again.
    pub fn wake(&mut self, guid: Guid) {
        self.silent.remove(&guid);
        self.tables_asked.remove(&guid);
    }

    pub fn is_silent(&self, guid: Guid) -> bool {
        self.silent.contains(&guid)
    }

    /// Whether the node has queries open, other than a sweep's.
    pub(crate) fn is_reading(&self, guid: Guid) -> bool {
        let has_open = |work: &NodeWork| work.open[..Priority::Background as usize].iter().any(|&open| open > 0);
        self.work.get(&guid).is_some_and(has_open) || self.look_limit.postponed.keys().any(|(node, _)| *node == guid)
    }

    /// Whether the node has any query open.
    pub(crate) fn is_working_on(&self, guid: Guid) -> bool {
        self.work.contains_key(&guid) || self.is_reading(guid)
    }

    fn start_look(&mut self, view: &FabricView, guid: Guid, depth: Depth, priority: Priority) {
        let Some(node) = view.fabric.node(guid) else { return };
        if self.silent.contains(&guid) {
            return;
        }
        // A sweep looks at every node once, so it needs no limit and reads every directed route in any case.
        let is_part_of_sweep = depth == Depth::CatchUp || priority == Priority::Background;
        if !is_part_of_sweep {
            if !self.look_limit.admit(guid, depth, priority) {
                return;
            }
            self.check_route(view, guid, priority);
        }
        match (&node.switch, depth) {
            (Some(switch), Depth::CatchUp) if switch.info.port_state_change => {
                self.ask(port0(guid), QueryKind::ClearChange { depth }, priority);
            }
            (_, Depth::CatchUp) => return,
            (Some(_), _) => self.ask(port0(guid), QueryKind::SwitchInfo { depth, revision: 0 }, priority),
            (None, _) => {
                for (id, _) in node.ports() {
                    self.ask_port_info(id, depth, priority);
                }
            }
        }
        if depth == Depth::Thorough
            && let Some((id, _)) = node.end_ports().find(|(id, _)| view.reaches(*id))
        {
            self.ask(id, QueryKind::Description, priority);
            // A heavy sweep gets each node's NodeInfo by probing its cables.
            if priority != Priority::Background {
                self.ask(id, QueryKind::NodeInfo, priority);
            }
        }
        if let Some(work) = self.work.get_mut(&guid) {
            work.present[priority as usize] = Some(depth);
        }
    }

    /// Reads each port by which the route to a node leaves. One of them may be the cable that was cut, and the SMPs
    /// that were sent into it then go another way without waiting for their timeout.
    fn check_route(&mut self, view: &FabricView, guid: Guid, priority: Priority) {
        let Some(node) = view.fabric.node(guid) else { return };
        let mut ports: Vec<PortId> = if node.is_switch() {
            view.directed_routes.parent(guid).into_iter().collect()
        } else {
            node.ports().filter(|(id, _)| *id != view.fabric.local).filter_map(|(_, port)| port.peer).collect()
        };
        while let Some(id) = ports.pop() {
            if !self.newcomers.contains(&id.node) && self.route_checks.insert(id) {
                self.ask_port_info(id, Depth::Ports, priority);
            }
            ports.extend(view.directed_routes.parent(id.node));
        }
    }

    /// The directed routes have changed, and the new ones may cross cables that are lost too, as those of a dead
    /// switch.
    pub(super) fn check_new_routes(&mut self, view: &FabricView) {
        let is_urgent = |work: &NodeWork| work.open[Priority::Repair as usize] > 0;
        let mut waiting: Vec<Guid> =
            self.work.iter().filter(|(_, work)| is_urgent(work)).map(|(guid, _)| *guid).collect();
        waiting.sort_unstable();
        for guid in waiting {
            self.check_route(view, guid, Priority::Repair);
        }
    }

    /// Reads a node that was just found, or an adapter's port that is back.
    pub(super) fn read_new_node(&mut self, view: &mut FabricView, id: PortId) {
        self.silent.remove(&id.node);
        self.note_change(id.node);
        let end_port = if view.fabric.switch(id.node).is_some() { port0(id.node) } else { id };
        self.ask(end_port, QueryKind::Description, Priority::Normal);
        match view.fabric.switch_mut(id.node) {
            Some(switch) => {
                switch.start_epoch();
                self.ask(port0(id.node), QueryKind::SwitchInfo { depth: Depth::Ports, revision: 0 }, Priority::Normal);
            }
            None => self.ask_port_info(id, Depth::Ports, Priority::Normal),
        }
    }

    pub(super) fn read_ports(&mut self, view: &FabricView, guid: Guid, depth: Depth, priority: Priority) {
        match depth {
            Depth::CatchUp => self.read_external_ports(view, guid, depth, priority),
            Depth::Ports | Depth::Thorough => self.ask_port_info(port0(guid), depth, priority),
        }
    }

    pub(super) fn read_external_ports(&mut self, view: &FabricView, guid: Guid, depth: Depth, priority: Priority) {
        let Some(node) = view.fabric.node(guid) else { return };
        let will_be_set = |port: &Port| port.info.state == PortState::Init && port.peer.is_some();
        let wanted = node.ports().skip(1).filter(|(_, port)| depth > Depth::CatchUp || !will_be_set(port));
        let mut ports: Vec<PortId> = wanted.map(|(id, _)| id).collect();
        // Switches of one tier have the same neighbours on the same ports. Each starts at a port of its own, or they
        // would all probe one neighbour at once.
        let start = (guid.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % ports.len().max(1);
        ports.rotate_left(start);
        for id in ports {
            self.ask_port_info(id, depth, priority);
        }
    }

    pub(super) fn ask_port_info(&mut self, id: PortId, depth: Depth, priority: Priority) {
        self.ask(id, QueryKind::PortInfo { depth, revision: 0 }, priority);
    }

    /// Queues a query.
    pub(super) fn ask(&mut self, port: PortId, kind: QueryKind, priority: Priority) {
        let idle = NodeWork { open: [0; 3], present: [None; 3], next: [None; 3], last_sent: self.now };
        self.work.entry(port.node).or_insert(idle).open[priority as usize] += 1;
        if priority == Priority::Repair {
            self.urgent_queries += 1;
            self.last_urgent_activity = self.now;
        }
        self.queues[priority as usize].push_back(Query { port, kind, priority });
    }

    pub(super) fn note_sent(&mut self, query: Query) {
        if let Some(work) = self.work.get_mut(&query.port.node) {
            work.last_sent = self.now;
        }
    }

    /// Counts a query as over: it has been answered, has failed or was not worth sending. The last query of a look
    /// starts what follows that look.
    pub(super) fn end_query(&mut self, view: &mut FabricView, Query { port, kind, priority }: Query) {
        if priority == Priority::Repair {
            self.urgent_queries -= 1;
            self.last_urgent_activity = self.now;
        }
        if matches!(kind, QueryKind::PortInfo { .. }) && !self.route_checks.is_empty() {
            self.route_checks.remove(&port);
        }
        let guid = port.node;
        let Some(work) = self.work.get_mut(&guid) else { return };
        work.open[priority as usize] -= 1;
        if work.open[priority as usize] > 0 {
            return;
        }
        let ended = work.present[priority as usize].take();
        let next = work.next[priority as usize].take();
        if work.open == [0; 3] {
            self.work.remove(&guid);
            self.table_reads.remove(&guid);
        }
        if ended > Some(Depth::CatchUp) {
            self.reset_if_idle(view, guid);
        }
        if let Some(depth) = next {
            self.start_look(view, guid, depth, priority);
        }
        if ended.is_some() || self.newcomers.contains(&guid) {
            self.read_tables(view, guid, priority, ended);
        }
        if !self.newcomers.contains(&guid) {
            self.observations.push(Observation::Read(guid));
        } else if !self.work.contains_key(&guid) {
            self.note_newcomer_read(view, guid);
        }
    }

    /// Takes a switch with no Active port for one that was reset, since nothing shows whether it has kept its tables.
    fn reset_if_idle(&mut self, view: &mut FabricView, guid: Guid) {
        let Some(node) = view.fabric.node(guid) else { return };
        if self.silent.contains(&guid) {
            return;
        }
        let has_table =
            node.switch.as_ref().is_some_and(|switch| switch.lft.len() / LftBlock::LEN > switch.unsure_blocks.len());
        if has_table && node.ports().skip(1).all(|(_, port)| !port.is_active()) && view.reaches(port0(guid)) {
            self.reset_switch(view, guid);
        }
    }

    /// Starts the looks that had to wait.
    pub(super) fn resume_looks(&mut self, view: &FabricView) {
        if self.now >= self.look_limit.period_began + PERIOD {
            let over = std::mem::replace(&mut self.look_limit, LookLimit::new(self.now));
            for ((guid, priority), depth) in over.postponed {
                self.look(view, guid, depth, priority);
            }
        }
        let is_free = |&guid: &Guid| view.fabric.switch(guid).is_none_or(|switch| !switch.is_setting_info());
        for guid in self.awaiting_switch_info.extract_if(.., is_free).collect::<Vec<_>>() {
            self.look(view, guid, Depth::Ports, Priority::Normal);
        }
    }

    /// Until when a plan should wait for the looks that traps have started, unless they make progress meanwhile. A
    /// switch that has died shows in the looks at many neighbours, and routing round it once moves the fewest routes.
    pub(crate) fn gathers_until(&self, grace: Duration) -> Option<Instant> {
        let looks = (self.urgent_queries > 0).then_some(self.last_urgent_activity);
        looks.max(self.last_probe_from_known_node()).map(|at| at + grace)
    }
}
