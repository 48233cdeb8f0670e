//! The order of hosts in which a shift meets the least traffic, for schedulers that place a job's ranks by it.

use std::sync::atomic::AtomicBool;

use mad_wire::Lid;
use rustc_hash::FxHashMap;

use super::shape::Shape;
use crate::grade::Quality;
use crate::graph::{Destination, Graph};
use crate::{Author, Engine, Lft, Options, Routing};

/// The compute nodes' base LIDs, pod by pod and leaf by leaf. `None` unless `ftree` or `auto` routes a tree.
pub fn host_order(routing: &Routing, options: &Options) -> Option<Vec<Lid>> {
    let graph = &*routing.graph;
    let cancel = AtomicBool::new(false);
    let shape = Shape::new(routing.engine(), routing.topology(), graph, options, &cancel).ok()?;
    if !shape.is_tree || !matches!(routing.engine(), Engine::FatTree | Engine::Auto) {
        return None;
    }
    let mut hosts = graph.compute_nodes(&shape.by_place).to_vec();
    if routing.author() == Author::Other {
        let theirs = by_routes(graph, &shape.level, routing.tables(), &hosts);
        let worst = |order: &[Destination]| Quality::of(graph, routing.tables(), order).shift_worst;
        if worst(&theirs) < worst(&hosts) {
            hosts = theirs;
        }
    }
    Some(hosts.iter().map(|host| Lid(host.lid)).collect())
}

/// Recovers the order in which another manager numbered the hosts. It sorts the hosts of each leaf by the plane and the
/// top switch through which a distant leaf reaches them.
fn by_routes(graph: &Graph, level: &[u32], tables: &[Lft], hosts: &[Destination]) -> Vec<Destination> {
    let plane = graph.components(|at| level[at as usize] > 0);
    let top_level = level.iter().copied().max().unwrap_or(0);
    let pod = graph.components(|at| level[at as usize] < top_level);
    let mut leaves = Vec::new();
    for on_leaf in hosts.chunk_by(|a, b| a.home == b.home) {
        let own_pod = pod[on_leaf[0].home as usize];
        let far = hosts.iter().find(|host| pod[host.home as usize] != own_pod).unwrap_or(&hosts[0]).home;
        // Where several hosts of a leaf share a way, each takes it in a round of its own.
        let mut rounds = FxHashMap::<_, usize>::default();
        let mut keyed = Vec::new();
        for &host in on_leaf {
            let mut top = far;
            let mut last_channel = 0;
            graph.walk(tables, far, host, |channel| {
                last_channel = channel;
                if level[graph.receiver(channel) as usize] > level[top as usize] {
                    top = graph.receiver(channel);
                }
            });
            let round = rounds.entry(last_channel).or_default();
            *round += 1;
            keyed.push(((*round, plane[top as usize], top), host));
        }
        keyed.sort_by_key(|&(key, _)| key);
        leaves.push((own_pod, keyed));
    }
    leaves.sort_by_key(|(pod, keyed)| (*pod, keyed[0].0));
    leaves.into_iter().flat_map(|(_, keyed)| keyed).map(|(_, host)| host).collect()
}
