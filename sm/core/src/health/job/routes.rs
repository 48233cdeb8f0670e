//! Following the switches' tables between all the ports of a job.

use mad_wire::smp::LftBlock;
use mad_wire::{Guid, Lid, PortNum};
use rustc_hash::FxHashMap;

use crate::Snapshot;
use crate::fabric::{Node, PortId, Switch};

/// What became of the routes from each port of a job to each LID of its other servers.
#[derive(Default)]
pub(super) struct Traces {
    /// How many leave by each port, whether or not they then arrive.
    pub by_port: FxHashMap<PortId, u64>,
    pub total: u64,
    /// Those that enter a table that was not read, or a switch that does not answer.
    pub unread: u64,
    pub broken: u64,
    /// Where the first unread route and the first broken one end, with their destinations.
    pub first_unread: Option<(PortId, PortId)>,
    pub first_broken: Option<(PortId, PortId)>,
}

/// A switch during the tracing. It has its neighbours by their indexes, since a large job takes millions of steps.
struct SwitchState<'a> {
    node: &'a Node,
    switch: &'a Switch,
    /// By port number, as is `routes`.
    next: Vec<Option<usize>>,
    routes: Vec<u64>,
    /// The last LID that was traced through it. The fields below are about that one.
    traced: Option<Lid>,
    /// Which walk towards that LID first came here.
    walk: usize,
    out: Option<PortNum>,
    onward: Option<usize>,
    flows: u64,
}

/// The state of each switch, and each switch's index in that list.
fn switch_states(snapshot: &Snapshot) -> (Vec<SwitchState<'_>>, FxHashMap<Guid, usize>) {
    let index: FxHashMap<Guid, usize> = snapshot.fabric.switches().map(|(node, _)| node.guid()).zip(0..).collect();
    let mut switches = Vec::new();
    for (node, switch) in snapshot.fabric.switches() {
        let mut next = vec![None; usize::from(node.info.num_ports) + 1];
        for (id, port) in node.ports().filter(|(_, port)| port.is_active()) {
            next[id.port.index()] = port.peer.and_then(|peer| index.get(&peer.node).copied());
        }
        let routes = vec![0; next.len()];
        switches.push(SwitchState {
            node,
            switch,
            next,
            routes,
            traced: None,
            walk: 0,
            out: None,
            onward: None,
            flows: 0,
        });
    }
    (switches, index)
}

impl SwitchState<'_> {
    /// Whether a route that ends here may go on unseen.
    fn is_unread(&self, lid: Lid) -> bool {
        match self.out {
            Some(out) => self.node.port(out).is_some_and(|port| port.may_hide_ports()),
            None if self.switch.lft.is_empty() => true,
            None => lid <= self.switch.info.linear_fdb_top && self.switch.block(lid.0 / LftBlock::LEN as u16).is_none(),
        }
    }
}

/// `servers` has the ports of each server. The routes to one LID form a tree, so each switch is visited once for it.
pub(super) fn trace(snapshot: &Snapshot, servers: &[Vec<PortId>]) -> Traces {
    let fabric = &snapshot.fabric;
    let (mut switches, index) = switch_states(snapshot);
    let is_up = |id: PortId| fabric.port(id).is_some_and(|port| port.is_active());
    let leaf_of = |id: PortId| if is_up(id) { index.get(&fabric.peer(id)?.node).copied() } else { None };
    let mut senders = vec![0; switches.len()];
    for leaf in servers.iter().flatten().filter_map(|&id| leaf_of(id)) {
        senders[leaf] += 1;
    }
    let leaves: Vec<usize> = (0..switches.len()).filter(|&at| senders[at] > 0).collect();
    let all_ports: usize = servers.iter().map(Vec::len).sum();
    let lids_of =
        |id: PortId| fabric.port(id).map_or(1, |port| port.info.lid.range(port.info.lmc).count().max(1)) as u64;
    let all_lids: u64 = servers.iter().flatten().map(|&id| lids_of(id)).sum();

    let mut traces = Traces::default();
    // The switches in the order of their visits, and where each walk begins among them.
    let mut visits = Vec::new();
    let mut walks = Vec::new();
    for ports in servers {
        let own_leaves: Vec<usize> = ports.iter().filter_map(|&id| leaf_of(id)).collect();
        for &leaf in &own_leaves {
            senders[leaf] -= 1;
        }
        let others = (all_ports - ports.len()) as u64;
        let sending: u64 = leaves.iter().map(|&leaf| senders[leaf]).sum();
        let foreign_lids = all_lids - ports.iter().map(|&id| lids_of(id)).sum::<u64>();
        for &target in ports {
            traces.total += others * lids_of(target);
            let (Some(base), Some(port), Some(_)) = (snapshot.lid(target), fabric.port(target), leaf_of(target)) else {
                traces.count_broken(target, target, others * lids_of(target));
                continue;
            };
            if foreign_lids > 0 {
                traces.by_port.insert(target, foreign_lids);
            }
            // A port that is on no switch, or is not Active, sends nothing. It is named as a destination above.
            traces.broken += (others - sending) * lids_of(target);
            for lid in base.range(port.info.lmc) {
                visits.clear();
                walks.clear();
                for &leaf in leaves.iter().filter(|&&leaf| senders[leaf] > 0) {
                    walks.push(visits.len());
                    walk(&mut switches, leaf, lid, walks.len(), &mut visits);
                    switches[leaf].flows += senders[leaf];
                }
                // A later walk ends in an earlier one, so its flows are passed on first.
                for &start in walks.iter().rev() {
                    for at in visits.drain(start..) {
                        traces.pass_on(&mut switches, at, lid, target);
                    }
                }
            }
        }
        for &leaf in &own_leaves {
            senders[leaf] += 1;
        }
    }
    for state in &switches {
        for (number, &routes) in (0..=u8::MAX).zip(&state.routes).filter(|(_, routes)| **routes > 0) {
            traces.by_port.insert(PortId::new(state.node.guid(), PortNum(number)), routes);
        }
    }
    // The two ports of a cable with no switch need no table.
    if switches.is_empty() && servers.iter().flatten().all(|&id| is_back_to_back(snapshot, id)) {
        return Traces { total: traces.total, ..Traces::default() };
    }
    traces
}

fn is_back_to_back(snapshot: &Snapshot, id: PortId) -> bool {
    let fabric = &snapshot.fabric;
    !fabric.is_inactive_link(id) && fabric.peer(id).is_some_and(|peer| fabric.switch(peer.node).is_none())
}

/// Follows `lid` from a switch until the route ends, or joins one that was followed before.
fn walk(switches: &mut [SwitchState], mut at: usize, lid: Lid, number: usize, visits: &mut Vec<usize>) {
    while switches[at].traced != Some(lid) {
        visits.push(at);
        let state = &mut switches[at];
        state.traced = Some(lid);
        state.walk = number;
        state.flows = 0;
        state.out = state.switch.route(lid);
        state.onward = state.out.and_then(|out| *state.next.get(out.index())?);
        let Some(next) = state.onward else { return };
        if switches[next].traced == Some(lid) && switches[next].walk == number {
            // The route loops, and so ends here.
            switches[at].onward = None;
        }
        at = next;
    }
}

impl Traces {
    /// Counts routes to `target` that are known to end in the port `at`.
    fn count_broken(&mut self, at: PortId, target: PortId, routes: u64) {
        if routes > 0 {
            self.broken += routes;
            self.first_broken.get_or_insert((at, target));
        }
    }

    /// Counts routes to `target` that cannot be followed past the port `at`.
    fn count_unread(&mut self, at: PortId, target: PortId, routes: u64) {
        if routes > 0 {
            self.unread += routes;
            self.first_unread.get_or_insert((at, target));
        }
    }

    /// Hands a switch's flows to the next switch on the route, or counts them as lost if they end short of `target`.
    fn pass_on(&mut self, switches: &mut [SwitchState], at: usize, lid: Lid, target: PortId) {
        let state = &mut switches[at];
        let flows = state.flows;
        if let Some(routes) = state.out.and_then(|out| state.routes.get_mut(out.index())) {
            *routes += flows;
        }
        if let Some(next) = state.onward {
            switches[next].flows += flows;
        } else if state.out.and_then(|out| state.node.port(out)?.peer) != Some(target) {
            let place = PortId::new(state.node.guid(), state.out.unwrap_or(PortNum::MANAGEMENT));
            if state.is_unread(lid) {
                self.count_unread(place, target, flows);
            } else {
                self.count_broken(place, target, flows);
            }
        }
    }
}
