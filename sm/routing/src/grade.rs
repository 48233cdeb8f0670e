//! How good routes are, and how many of them a change moved.

use mad_wire::PortNum;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::graph::{Channel, Destination, FULL_SPEED, Graph};
use crate::paths::Fate;
use crate::verify::Flows;
use crate::{EndpointKind, Lft, Routing, Topology};

/// The least number of traffic patterns of each kind that are tried.
const PATTERNS: usize = 40;
/// With few hosts, more patterns are tried, until they have about so many flows in all.
const LEAST_FLOWS: usize = 100_000;

/// How well routes carry traffic. The bandwidths are the mean share of line rate that a flow gets when all hosts send
/// at once.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grade {
    /// Each host sends to another, picked at random.
    pub random_bw: f64,
    /// Each host sends to the one a fixed number of places on, in the order of their names.
    pub shift_bw: f64,
    /// The flows on the most crowded link during such a shift, as a mean over the shifts. A job that waits for its
    /// slowest flow is so many times slower than on an ideal fabric, where this is 1.
    pub shift_worst: f64,
    /// The switch and output port with the most host-to-host routes, and their number.
    pub busiest: Option<(u32, PortNum, u64)>,
}

/// Grades the routes to each host's base LID. It takes all cables to be equally fast.
pub fn grade(topology: &Topology, tables: &[Lft]) -> Grade {
    let mut graph = Graph::new(topology);
    graph.slowness.fill(FULL_SPEED);
    let mut hosts = graph.hosts_by_name(topology);
    let Quality { random_bw, shift_bw, shift_worst } = Quality::of(&graph, tables, &hosts);
    let mut flows = Flows::new(&graph);
    let mut load = vec![0; graph.channel_limit()];
    hosts.sort_unstable_by_key(|host| host.lid);
    for host in hosts {
        flows.follow_tables(&graph, tables, host, &graph.leaves, |hop| load[hop.channel] += u64::from(hop.flows));
    }
    let busiest = load.into_iter().enumerate().filter(|&(_, routes)| routes > 0).max_by_key(|&(_, routes)| routes);
    let busiest = busiest.map(|(channel, routes)| {
        let (switch, port) = graph.sender(channel);
        (switch, port, routes)
    });
    Grade { random_bw, shift_bw, shift_worst, busiest }
}

/// The measures of a [`Grade`] that tables are chosen by. A slow cable counts as that many times more crowded.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quality {
    pub random_bw: f64,
    pub shift_bw: f64,
    pub shift_worst: f64,
}

impl Quality {
    /// Simulates random and shift traffic, with fixed seeds. `hosts` are in the order of their names. Where the site
    /// has named its compute nodes, only those send.
    pub fn of(graph: &Graph, tables: &[Lft], hosts: &[Destination]) -> Quality {
        let hosts = graph.compute_nodes(hosts);
        if hosts.len() < 2 {
            return Quality { random_bw: 1.0, shift_bw: 1.0, shift_worst: 1.0 };
        }
        let patterns = (LEAST_FLOWS / hosts.len()).clamp(PATTERNS, 5 * PATTERNS);
        let sample = |pattern: usize| {
            let mut rng = fastrand::Rng::with_seed(pattern as u64);
            let mut destinations = hosts.to_vec();
            // One shift is taken from each stretch of the possible ones.
            let shifts = hosts.len() - 1;
            destinations.rotate_left(1 + (pattern * shifts + rng.u32(..shifts as u32) as usize) / patterns);
            let (shift_bw, shift_worst) = send_at_once(graph, tables, hosts, &destinations);
            rng.shuffle(&mut destinations);
            let (random_bw, _) = send_at_once(graph, tables, hosts, &destinations);
            Quality { random_bw, shift_bw, shift_worst }
        };
        let samples: Vec<Quality> = (0..patterns).into_par_iter().map(sample).collect();
        let mean = |measure: fn(&Quality) -> f64| samples.iter().map(measure).sum::<f64>() / patterns as f64;
        Quality {
            random_bw: mean(|sample| sample.random_bw),
            shift_bw: mean(|sample| sample.shift_bw),
            shift_worst: mean(|sample| sample.shift_worst),
        }
    }
}

/// Has each of `senders` send to the host at the same position in `destinations`. Gives the mean share of line rate
/// that a flow gets, and the flows on the most crowded link.
fn send_at_once(graph: &Graph, tables: &[Lft], senders: &[Destination], destinations: &[Destination]) -> (f64, f64) {
    let mut channels = Vec::<Channel>::new();
    let mut paths = Vec::with_capacity(senders.len());
    for (sender, &destination) in senders.iter().zip(destinations) {
        let start = channels.len();
        match graph.walk(tables, sender.home, destination, |channel| channels.push(channel)) {
            Fate::Delivered => paths.push(start..channels.len()),
            Fate::Dropped | Fate::Looping => channels.truncate(start),
        }
    }
    let mut time = vec![0; graph.channel_limit()];
    for &channel in &channels {
        time[channel] += u32::from(graph.slowness[channel]);
    }
    let mut shares = 0.0;
    let mut worst = 1.0;
    for path in paths {
        let slowest = channels[path].iter().map(|&channel| time[channel]).max();
        let crowding = slowest.map_or(1.0, |time| f64::from(time) / f64::from(FULL_SPEED));
        shares += 1.0 / crowding;
        worst = crowding.max(worst);
    }
    (shares / senders.len() as f64, worst)
}

/// How many routes from a switch with hosts to a host take other cables than they did. Switches and hosts that are in
/// only one of the two do not count.
pub fn moved(before: &Routing, after: &Routing) -> usize {
    let old = before.topology();
    let new = after.topology();
    let old_switch: Vec<Option<u32>> = new.switches.iter().map(|switch| old.switch_index(switch.guid)).collect();
    let old_lid: FxHashMap<_, _> = old.endpoints.iter().map(|endpoint| (endpoint.guid, endpoint.lid)).collect();
    let hosts = new.endpoints.iter().filter(|endpoint| endpoint.kind == EndpointKind::Host);
    let mut hosts: Vec<(Destination, Destination)> = hosts
        .filter_map(|host| {
            before.graph.destination(old_lid.get(&host.guid)?.index()).zip(after.graph.destination(host.lid.index()))
        })
        .collect();
    hosts.sort_unstable_by_key(|(_, host)| host.lid);
    let leaves: Vec<(u32, u32)> =
        after.graph.leaves.iter().filter_map(|&leaf| Some((old_switch[leaf as usize]?, leaf))).collect();
    let moved_to = |&(was, is): &(Destination, Destination)| {
        let mut old_path = Vec::new();
        let mut new_path = Vec::new();
        let differs = |&&(old_leaf, leaf): &&(u32, u32)| {
            let old_graph = &before.graph;
            let graph = &after.graph;
            old_path.clear();
            new_path.clear();
            let old_fate = old_graph.walk(before.tables(), old_leaf, was, |channel| {
                old_path.push((Some(old_graph.receiver(channel)), old_graph.arrival_port(channel)));
            });
            let fate = graph.walk(after.tables(), leaf, is, |channel| {
                new_path.push((old_switch[graph.receiver(channel) as usize], graph.arrival_port(channel)));
            });
            let arrived = old_fate == Fate::Delivered;
            let arrives = fate == Fate::Delivered;
            arrived != arrives || (arrives && old_path != new_path)
        };
        leaves.iter().filter(differs).count()
    };
    hosts.par_iter().map(moved_to).sum()
}
