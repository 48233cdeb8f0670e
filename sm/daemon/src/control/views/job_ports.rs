//! Where the traffic of a job may have been. Routes leave a cable that fails and need not return to it, so those of
//! now do not say which cables the job has used.

use std::collections::BTreeSet;

use mad_wire::Guid;
use rustc_hash::FxHashMap;
use sm_core::fabric::{Fabric, PortId, server_name};
use sm_core::health::Job;

use crate::history::JobPorts;

/// The job's adapters, and both ends of each cable that is on its routes or on a shortest way between two of its
/// leaves. A cable that has been lost is on no way any more, so the empty ports of those switches count too.
pub fn find(fabric: &Fabric, job: &Job) -> JobPorts {
    let none = BTreeSet::new();
    let sending = job.scope.as_ref().map_or(&none, |scope| &scope.sending);
    let own = || sending.iter().copied().filter(|id| fabric.switch(id.node).is_none());
    let leaves: BTreeSet<Guid> = own().filter_map(|id| Some(fabric.peer(id)?.node)).collect();
    let cables = sending.iter().copied().chain(shortest_ways(fabric, &leaves));
    let mut ports: BTreeSet<PortId> = cables.flat_map(|id| [Some(id), fabric.peer(id)]).flatten().collect();
    for guid in BTreeSet::from_iter(ports.iter().map(|id| id.node)) {
        match fabric.node(guid) {
            Some(node) if node.is_switch() => {
                ports.extend(node.ports().skip(1).filter(|(_, port)| port.peer.is_none()).map(|(id, _)| id));
            }
            _ => {
                ports.insert(PortId::whole(guid));
            }
        }
    }
    let present = own().filter_map(|id| server_name(&fabric.node(id.node)?.name)).map(String::from).collect();
    JobPorts { ports, present, absent: job.absent.clone() }
}

/// A switch's cable to another switch, which is given by its index.
struct Trunk {
    port: PortId,
    far: usize,
    is_on_a_way: bool,
}

/// An end of each cable on a shortest way between two of `leaves`.
fn shortest_ways(fabric: &Fabric, leaves: &BTreeSet<Guid>) -> Vec<PortId> {
    let index: FxHashMap<Guid, usize> = fabric.switches().map(|(node, _)| node.guid()).zip(0..).collect();
    let mut trunks: Vec<Vec<Trunk>> = Vec::new();
    for (node, _) in fabric.switches() {
        let trunk = |port| Some(Trunk { port, far: *index.get(&fabric.peer(port)?.node)?, is_on_a_way: false });
        trunks.push(node.ports().filter_map(|(id, _)| trunk(id)).collect());
    }
    let is_leaf: Vec<bool> = fabric.switches().map(|(node, _)| leaves.contains(&node.guid())).collect();
    for start in (0..trunks.len()).filter(|&at| is_leaf[at]) {
        let mut hops = vec![usize::MAX; trunks.len()];
        hops[start] = 0;
        let mut nearest_first = vec![start];
        let mut done = 0;
        while let Some(&at) = nearest_first.get(done) {
            done += 1;
            for trunk in &trunks[at] {
                if hops[trunk.far] == usize::MAX {
                    hops[trunk.far] = hops[at] + 1;
                    nearest_first.push(trunk.far);
                }
            }
        }
        let mut leads_to_a_leaf = is_leaf.clone();
        for &at in nearest_first.iter().rev() {
            for trunk in &mut trunks[at] {
                if hops[trunk.far] == hops[at] + 1 && leads_to_a_leaf[trunk.far] {
                    trunk.is_on_a_way = true;
                    leads_to_a_leaf[at] = true;
                }
            }
        }
    }
    trunks.iter().flatten().filter(|trunk| trunk.is_on_a_way).map(|trunk| trunk.port).collect()
}
