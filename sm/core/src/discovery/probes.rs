//! Probes: asking whatever is behind a port who it is.

use std::time::Instant;

use mad_wire::Mad;
use mad_wire::smp::NodeInfo;

use super::{Depth, Discovery, Observation, Query, QueryKind};
use crate::fabric::{FabricView, Obstacle, PortId, Stamp};
use crate::smp::{DIRECTED, Effort, Failure, Fault, NodeFault, Outcome, Priority, Request, Target};

/// A probe that is queued or in flight. A port has at most one.
pub(super) struct Probe {
    pub priority: Priority,
    /// It is a further try at a port whose obstacle is known.
    pub is_retry: bool,
    /// When it left, and the port's link at that time.
    pub sent: Option<(Instant, Stamp)>,
}

impl Discovery {
    /// Probes a port whose link is up, unless what is behind it is known well enough for a look of this depth.
    pub(super) fn probe_if_in_doubt(&mut self, view: &FabricView, id: PortId, depth: Depth, priority: Priority) {
        let Some(port) = view.fabric.port(id) else { return };
        let is_in_doubt = match (port.peer, port.obstacle.as_deref()) {
            _ if depth == Depth::Thorough => true,
            (Some(_), _) => !port.is_active() && !self.is_trusted_newcomer(id.node),
            // An obstacle is tried again by a timer of its own.
            (None, obstacle) => obstacle.is_none(),
        };
        if !is_in_doubt {
            return;
        }
        match &mut self.late_probes {
            Some(late) if !port.is_active() && self.newcomers.contains(&id.node) => late.push(id),
            _ => self.probe(id, priority.max(Priority::Normal)),
        }
    }

    /// Queues a probe, unless the port has one in flight or has one queued that is at least as urgent.
    pub(super) fn probe(&mut self, port: PortId, priority: Priority) {
        if self.probes.get(&port).is_some_and(|open| open.sent.is_some() || open.priority <= priority) {
            return;
        }
        self.probes.insert(port, Probe { priority, is_retry: false, sent: None });
        self.queues[priority as usize].push_back(Query { port, kind: QueryKind::Probe, priority });
    }

    /// Tries a port with an obstacle again.
    pub(crate) fn probe_again(&mut self, port: PortId) {
        if !self.probes.contains_key(&port) {
            self.probe(port, Priority::Background);
            self.probes.entry(port).and_modify(|probe| probe.is_retry = true);
        }
    }

    pub(super) fn has_first_probes(&self) -> bool {
        self.probes.values().any(|probe| !probe.is_retry)
    }

    pub(super) fn has_late_probes(&self) -> bool {
        self.late_probes.as_ref().is_some_and(|late| !late.is_empty())
    }

    /// When the latest open probe left a node that is no newcomer, apart from a sweep's. One that is queued leaves now.
    pub(super) fn last_probe_from_known_node(&self) -> Option<Instant> {
        let counts = |(id, probe): &(&PortId, &Probe)| {
            probe.priority < Priority::Background && !self.newcomers.contains(&id.node)
        };
        self.probes.iter().filter(counts).map(|(_, probe)| probe.sent.map_or(self.now, |(at, _)| at)).max()
    }

    /// When the open probes will each have had a second try and time for its reply. `None` if there are none.
    pub(crate) fn probes_overdue_at(&self) -> Option<Instant> {
        let open = self.probes.values().filter(|probe| !probe.is_retry);
        let last = open.clone().map(|probe| probe.sent.map_or(self.now, |(at, _)| at)).max()?;
        Some(last + self.adapter_wait(open.count()))
    }

    pub(super) fn probe_request(&mut self, view: &FabricView, query: Query) -> Option<Request<Query>> {
        let id = query.port;
        // The probe may have been queued again with a higher priority.
        let is_retry = self.probes.get(&id).filter(|it| it.sent.is_none() && it.priority == query.priority)?.is_retry;
        let port = view.fabric.port(id).filter(|port| port.info.state.is_up());
        let is_known = port.and_then(|port| port.peer).is_some_and(|far| {
            let is_swept = query.priority == Priority::Background && self.confirmed.contains(&far.min(id));
            is_swept || self.is_trusted_newcomer(id.node) || self.silent.contains(&far.node)
        });
        let is_reachable = view.reaches(id);
        if port.is_some() && !is_reachable {
            self.unfinished.insert(id.node);
        }
        let Some(port) = port else {
            self.probes.remove(&id);
            return None;
        };
        if !is_reachable || is_known {
            self.probes.remove(&id);
            return None;
        }
        self.probes.get_mut(&id)?.sent = Some((self.now, port.linked_at));
        let request = Request::new(query, Target::Beyond(id), Mad::get::<NodeInfo>(DIRECTED, 0), query.priority);
        Some(if is_retry { request.with_effort(Effort::EveryKey) } else { request })
    }

    pub(super) fn on_probe_outcome(&mut self, view: &mut FabricView, query: Query, outcome: Outcome) {
        let id = query.port;
        let Some(Probe { is_retry, sent: Some((_, linked_at)), .. }) = self.probes.remove(&id) else { return };
        let Some(port) = view.fabric.port(id).filter(|port| port.info.state.is_up()) else { return };
        if !view.reaches(id) {
            self.unfinished.insert(id.node);
            return;
        }
        let far = port.peer;
        let reply = outcome.map(|reply| reply.attribute::<NodeInfo>());
        let agrees = reply.as_ref().is_ok_and(|info| far == Some(PortId::new(info.node_guid, info.local_port)));
        // A cable that was found from its other end meanwhile has a new stamp too.
        let has_relinked = port.linked_at != linked_at && !agrees;
        if has_relinked || (is_retry && port.obstacle.is_none() && reply.is_err()) {
            return self.probe(id, Priority::Normal);
        }
        match (reply, far) {
            (Ok(info), _) => self.on_probe(view, id, info, is_retry),
            (Err(failure), Some(far)) => {
                self.fail(NodeFault::of_port(far, Fault::Failed { request: "Get of NodeInfo", failure }));
            }
            (Err(failure), None) => {
                let is_too_far = view.directed_routes.beyond(&view.fabric, id).is_none();
                self.obstruct(view, id, if is_too_far { Obstacle::Unusable } else { Obstacle::Silent });
                // The link may have fallen, and its trap been lost.
                if failure == Failure::Silent {
                    let priority = if is_retry { Priority::Background } else { Priority::Normal };
                    self.ask_port_info(id, Depth::Ports, priority);
                }
            }
        }
    }

    /// Notes why a port whose link is up has no peer.
    pub(super) fn obstruct(&mut self, view: &mut FabricView, id: PortId, obstacle: Obstacle) {
        let is_new =
            view.fabric.port(id).is_some_and(|port| port.peer.is_none() && port.obstacle.as_deref() != Some(&obstacle));
        if is_new && let Some(port) = view.fabric.port_mut(id) {
            port.obstacle = Some(Box::new(obstacle));
            self.note_change(id.node);
            self.observations.push(Observation::Obstructed(id));
        }
    }
}
