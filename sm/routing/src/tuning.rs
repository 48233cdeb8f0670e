//! What a site says of its hosts and ports in OpenSM's routing files, and the form in which the engines look that up.

use std::collections::{BTreeMap, BTreeSet};

use mad_wire::{Guid, PortNum};
use rustc_hash::FxHashMap;

use crate::graph::{Channel, Destination, Graph, HostKind};
use crate::{Endpoint, EndpointKind, Topology};

/// Hosts go by their port or node GUIDs, and switch ports by the switch's GUID and their number. What is not on the
/// fabric is passed over.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tuning {
    /// If there are any, only these are balanced as the hosts of a job. The others come after them.
    pub compute: Vec<Guid>,
    /// These come straight after the compute nodes, and so are spread over the cables among themselves.
    pub io: Vec<Guid>,
    /// These come first of their kind, in this order.
    pub order: Vec<Guid>,
    /// How many hops it counts as to leave a switch by a port, where that is more than one.
    pub hop_weights: BTreeMap<(Guid, PortNum), u8>,
    /// Ports that never count as loaded, so that each takes every route for which it is a shortest way.
    pub ignored_ports: BTreeSet<(Guid, PortNum)>,
}

impl Graph {
    pub fn tuned(topology: &Topology, tuning: &Tuning) -> Graph {
        let mut graph = Graph::new(topology);
        graph.tuned.ranks = ranks(topology, tuning);
        let leaving = |graph: &Graph, &(guid, port): &(Guid, PortNum)| {
            let switch = topology.switch_index(guid)?;
            Some((switch, graph.departure(switch, port.0)?))
        };
        for (port, &weight) in &tuning.hop_weights {
            if let Some((_, channel)) = leaving(&graph, port)
                && weight > 1
            {
                graph.tuned.extra_hops.resize(graph.channel_limit(), 0);
                graph.tuned.extra_hops[channel] = weight - 1;
            }
        }
        // A port that faces a host is the only way to that host, so its load decides nothing and there is none to
        // ignore.
        for ignored in &tuning.ignored_ports {
            let Some((switch, _)) = leaving(&graph, ignored) else { continue };
            graph.tuned.gives_way.resize(graph.channel_limit(), false);
            for port in (0..=u8::MAX).take(graph.stride()) {
                let number = graph.arrival(switch, port);
                graph.tuned.gives_way[number] = !tuning.ignored_ports.contains(&(ignored.0, PortNum(port)));
            }
        }
        graph
    }

    /// Whether some ports are to be preferred to others, which only a search for each destination can do.
    pub fn has_port_costs(&self) -> bool {
        !self.tuned.extra_hops.is_empty() || !self.tuned.gives_way.is_empty()
    }

    /// Whether the site's files say anything of this fabric.
    pub fn is_tuned(&self) -> bool {
        self.has_port_costs() || !self.tuned.ranks.is_empty()
    }

    #[inline]
    pub fn extra_hops(&self, channel: Channel) -> u64 {
        self.tuned.extra_hops.get(channel).map_or(0, |&hops| hops.into())
    }

    #[inline]
    pub fn gives_way(&self, switch: u32, port: u8) -> bool {
        self.tuned.gives_way.get(self.arrival(switch, port)).is_some_and(|&gives_way| gives_way)
    }

    /// Puts hosts in the order that the site asks for, and otherwise leaves them as they are.
    pub fn sort_as_asked(&self, hosts: &mut [Destination]) {
        if !self.tuned.ranks.is_empty() {
            hosts.sort_by_cached_key(|host| self.tuned.ranks.get(&host.lid).copied());
        }
    }

    /// The compute nodes among hosts that are [in order](Graph::sort_as_asked), or all of them if there are none.
    pub fn compute_nodes<'a>(&self, hosts: &'a [Destination]) -> &'a [Destination] {
        let kind = |host: &Destination| self.tuned.ranks.get(&host.lid).map_or(HostKind::Compute, |&(kind, _)| kind);
        match hosts.partition_point(|host| kind(host) == HostKind::Compute) {
            0 => hosts,
            count => &hosts[..count],
        }
    }
}

/// The kinds are those of OpenSM's ftree: a host in both files is a compute node, and so is one in neither, unless
/// there is a list of compute nodes.
fn ranks(topology: &Topology, tuning: &Tuning) -> FxHashMap<u16, (HostKind, usize)> {
    let lists = [&tuning.compute, &tuning.io, &tuning.order];
    if lists.iter().all(|list| list.is_empty()) {
        return FxHashMap::default();
    }
    // The first mention of a GUID counts.
    let [compute, io, order]: [FxHashMap<Guid, usize>; 3] =
        lists.map(|list| list.iter().enumerate().rev().map(|(place, &guid)| (guid, place)).collect());
    let place = |list: &FxHashMap<Guid, usize>, host: &Endpoint| list.get(&host.guid).or(list.get(&host.node)).copied();
    let mut ranks = FxHashMap::default();
    for host in topology.endpoints.iter().filter(|endpoint| endpoint.kind == EndpointKind::Host) {
        let kind = match (place(&compute, host), place(&io, host)) {
            (Some(_), _) => HostKind::Compute,
            (None, Some(_)) => HostKind::Io,
            (None, None) if compute.is_empty() => HostKind::Compute,
            (None, None) => HostKind::Other,
        };
        ranks.insert(host.lid.0, (kind, place(&order, host).unwrap_or(usize::MAX)));
    }
    ranks
}
