//! What a switch whose agent is silent means for the devices round it. It may forward data as before, while it passes
//! on no SMP, so the silence of what lies behind it says nothing of those devices.

use std::collections::{BTreeMap, VecDeque};

use mad_wire::Guid;
use rustc_hash::FxHashSet;

use crate::Snapshot;
use crate::fabric::PortId;

impl Snapshot {
    pub(crate) fn is_silent_switch(&self, guid: Guid) -> bool {
        self.fabric.switch(guid).is_some() && self.failures.get(&guid).is_some_and(|it| it.fault.is_silence())
    }

    /// Each node that no directed route reaches but through a silent switch, with the first such switch on the way.
    pub(crate) fn behind_silent_switches(&self) -> BTreeMap<Guid, Guid> {
        let fabric = &self.fabric;
        let mut behind = BTreeMap::new();
        if !self.failures.keys().any(|&guid| self.is_silent_switch(guid)) {
            return behind;
        }
        let mut seen = FxHashSet::from_iter([fabric.local.node]);
        // All that has a clear route is found first, since the nodes beyond a silent switch wait at the back.
        // Each entry has the silent switch that is in the way, if there is one.
        let own = fabric.local.node;
        let mut queue = VecDeque::from([(own, self.is_silent_switch(own).then_some(own))]);
        while let Some((guid, barrier)) = queue.pop_front() {
            let Some(node) = fabric.node(guid).filter(|node| node.is_switch() || guid == fabric.local.node) else {
                continue;
            };
            for far in node.ports().filter_map(|(_, port)| port.peer) {
                if !seen.insert(far.node) {
                    continue;
                }
                match barrier {
                    Some(switch) => {
                        behind.insert(far.node, switch);
                        queue.push_back((far.node, barrier));
                    }
                    None if self.is_silent_switch(far.node) => queue.push_back((far.node, Some(far.node))),
                    None => queue.push_front((far.node, None)),
                }
            }
        }
        behind
    }

    /// The nodes whose present state is not known: those that are silent, and those behind a silent switch.
    pub fn nodes_out_of_reach(&self) -> FxHashSet<Guid> {
        let silent = self.failures.iter().filter(|(_, failure)| failure.fault.is_silence()).map(|(&guid, _)| guid);
        silent.chain(self.behind_silent_switches().into_keys()).collect()
    }

    /// Whether a switch forwards some known host's packets by this port of its own.
    pub fn carries_host_routes(&self, id: PortId) -> bool {
        let Some(switch) = self.fabric.switch(id.node) else { return false };
        let mut hosts = self.fabric.end_ports().filter(|(_, node, port)| node.is_host() && port.is_active());
        self.fabric.port(id).is_some_and(|port| port.is_active())
            && hosts.any(|(_, _, host)| switch.route(host.info.lid) == Some(id.port))
    }

    /// Whether hosts are cabled to a switch, or its neighbours send it their packets.
    pub fn is_crossed_by_traffic(&self, switch: Guid) -> bool {
        let peers =
            self.fabric.node(switch).into_iter().flat_map(|node| node.ports()).filter_map(|(_, port)| port.peer);
        let is_sending = |id| self.fabric.locate(id).is_some_and(|(_, node, port)| node.is_host() && port.is_active());
        peers.clone().any(is_sending) || peers.clone().any(|peer| self.carries_host_routes(peer))
    }
}
