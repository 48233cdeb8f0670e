//! Choosing pairs of ports whose routes, between them, cross every cable that any route among those ports crosses.
//!
//! A *channel* is one direction of a cable, named by the port that it leaves. Errors are counted where a signal is
//! received, so each channel needs traffic of its own. The pairs come in rounds, in each of which a port sends once at
//! most and receives once. A round first gives each receiver the sender whose route has the most channels that no pair
//! has crossed yet. It then gives the idle ports the routes that are least crowded, so that they go on loading cables.

use std::collections::BTreeSet;

use mad_wire::smp::NodeType;
use mad_wire::{Guid, Lid, PortNum};
use rustc_hash::{FxHashMap, FxHashSet};
use sm_api::{BrokenRoutes, BurnInPairs, CableCondition, CrossedCable, NamedPort};
use sm_core::Snapshot;
use sm_core::fabric::{Fabric, Node, PortId};
use sm_core::health::Losses;

use super::{port, port_of_end};

/// What a channel is worth that no pair has crossed yet. It outweighs any crowding on the rest of a route.
const NEW: i64 = 1 << 32;

/// Each cable from its lower end. The link to an aggregation node lies inside its switch.
pub fn cables(fabric: &Fabric) -> impl Iterator<Item = [PortId; 2]> {
    let is_inside = |id: &PortId| fabric.node(id.node).is_some_and(Node::is_aggregation);
    fabric.links().map(<[PortId; 2]>::from).filter(move |ends| !ends.iter().any(is_inside))
}

struct Host {
    id: PortId,
    /// Its place among the ports of the reply.
    number: usize,
    /// An index into [`Routes::leaves`].
    leaf: usize,
    /// The channel from its switch to it.
    downlink: usize,
    /// The port by which each switch forwards to it.
    exits: Vec<PortNum>,
}

/// The forwarding tables, laid out so that all routes to one host can be followed quickly.
struct Routes {
    switches: FxHashMap<Guid, usize>,
    /// The channel of each switch's port 0, and then the end of the last switch's.
    first_channels: Vec<usize>,
    /// For each channel, the switch that it leads to, if it is Active.
    far_switches: Vec<Option<usize>>,
    /// The switches that have hosts.
    leaves: Vec<usize>,
    hosts: Vec<Host>,
}

/// What [`Routes::worths`] knows of the route from one switch.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Worth {
    Unknown,
    /// The route ends somewhere else, or loops.
    Lost,
    Is(i64),
}

impl Routes {
    /// Of `ports`, it takes those that are cabled to a switch.
    fn new(fabric: &Fabric, ports: &[(PortId, Lid)]) -> Routes {
        let switches: FxHashMap<Guid, usize> = fabric.switches().map(|(node, _)| node.guid()).zip(0..).collect();
        let mut first_channels = Vec::new();
        let mut far_switches = Vec::new();
        for (node, _) in fabric.switches() {
            first_channels.push(far_switches.len());
            for (id, port) in node.ports() {
                let far = port.peer.and_then(|peer| switches.get(&peer.node).copied());
                far_switches.push(if fabric.is_inactive_link(id) { None } else { far });
            }
        }
        first_channels.push(far_switches.len());
        let tables: Vec<_> = fabric.switches().map(|(_, switch)| switch).collect();
        let mut leaves = Vec::new();
        let mut leaf_of_switch = FxHashMap::default();
        let mut hosts = Vec::new();
        for (number, &(id, lid)) in ports.iter().enumerate() {
            let Some(peer) = fabric.peer(id) else { continue };
            let Some(&switch) = switches.get(&peer.node) else { continue };
            let leaf = *leaf_of_switch.entry(switch).or_insert_with(|| {
                leaves.push(switch);
                leaves.len() - 1
            });
            let exits = tables.iter().map(|table| table.route(lid).unwrap_or(PortNum::NONE)).collect();
            hosts.push(Host { id, number, leaf, downlink: first_channels[switch] + peer.port.index(), exits });
        }
        Routes { switches, first_channels, far_switches, leaves, hosts }
    }

    fn channel(&self, switch: usize, port: PortNum) -> Option<usize> {
        Some(self.first_channels[switch] + port.index()).filter(|&channel| channel < self.first_channels[switch + 1])
    }

    /// For each leaf, the sum of `weights` along its route to `to`. Routes join as they go, so each hop is followed
    /// once.
    fn worths(&self, to: &Host, weights: &[i64]) -> Vec<Option<i64>> {
        let mut known = vec![Worth::Unknown; self.switches.len()];
        let mut trail = Vec::new();
        let mut worths = Vec::with_capacity(self.leaves.len());
        for &leaf in &self.leaves {
            let mut at = leaf;
            let mut worth = loop {
                match known[at] {
                    Worth::Is(worth) => break Some(worth),
                    Worth::Lost => break None,
                    // If the route comes back here, it loops.
                    Worth::Unknown => known[at] = Worth::Lost,
                }
                let Some(channel) = self.channel(at, to.exits[at]) else { break None };
                trail.push((at, channel));
                match self.far_switches[channel] {
                    _ if channel == to.downlink => break Some(0),
                    Some(next) => at = next,
                    None => break None,
                }
            };
            while let Some((switch, channel)) = trail.pop() {
                if let Some(sum) = &mut worth {
                    *sum += weights[channel];
                    known[switch] = Worth::Is(*sum);
                }
            }
            worths.push(worth);
        }
        worths
    }

    /// The channels of a route that is known to arrive.
    fn route(&self, leaf: usize, to: &Host) -> impl Iterator<Item = usize> {
        let exit = move |switch: usize| self.channel(switch, to.exits[switch]);
        std::iter::successors(exit(self.leaves[leaf]), move |&channel| exit(self.far_switches[channel]?))
    }
}

/// Makes the rounds, one for each call of [`Chooser::next_round`], and remembers what they have crossed.
struct Chooser<'a> {
    routes: &'a Routes,
    /// For each host, whether the route from each leaf arrives. A flow needs the way back too, for its
    /// acknowledgements.
    arrives: Vec<Vec<bool>>,
    is_crossed: Vec<bool>,
    has_sent: Vec<bool>,
}

/// What is still free in the round that is being made.
struct Round {
    /// For each channel: [`NEW`], or else 1 less the flows of this round that cross it.
    weights: Vec<i64>,
    /// For each leaf, with those that have never sent first.
    senders: Vec<Vec<usize>>,
    pairs: Vec<[usize; 2]>,
}

impl<'a> Chooser<'a> {
    fn new(routes: &'a Routes) -> Chooser<'a> {
        let no_weights = vec![0; routes.far_switches.len()];
        let arrives_at = |host| routes.worths(host, &no_weights).iter().map(Option::is_some).collect();
        Chooser {
            routes,
            arrives: routes.hosts.iter().map(arrives_at).collect(),
            is_crossed: vec![false; no_weights.len()],
            has_sent: vec![false; routes.hosts.len()],
        }
    }

    fn broken_routes(&self, fabric: &Fabric) -> Option<BrokenRoutes> {
        let hosts = &self.routes.hosts;
        let (to, arrives) = hosts.iter().zip(&self.arrives).find(|(_, arrives)| arrives.contains(&false))?;
        let from = hosts.iter().find(|from| !arrives[from.leaf])?;
        let count = self.arrives.iter().flatten().filter(|&&arrives| !arrives).count();
        Some(BrokenRoutes { count, example: [from, to].map(|host| port(fabric, host.id)) })
    }

    /// Empty if no pair would cross anything new.
    fn next_round(&mut self) -> Vec<[usize; 2]> {
        let hosts = &self.routes.hosts;
        let weights = self.is_crossed.iter().map(|&is_crossed| if is_crossed { 1 } else { NEW }).collect();
        let mut round = Round { weights, senders: vec![Vec::new(); self.routes.leaves.len()], pairs: Vec::new() };
        for has_sent in [false, true] {
            for host in (0..hosts.len()).filter(|&host| self.has_sent[host] == has_sent) {
                round.senders[hosts[host].leaf].push(host);
            }
        }
        // Only a route with a new channel is worth more than half of `NEW`, however crowded it is.
        let mut idle = Vec::new();
        for to in 0..hosts.len() {
            if !self.pair(&mut round, to, NEW / 2) {
                idle.push(to);
            }
        }
        if !round.pairs.is_empty() {
            for to in idle {
                self.pair(&mut round, to, 0);
            }
        }
        round.pairs
    }

    /// Gives `to` the best of the free senders, if that is worth more than `least`.
    fn pair(&mut self, round: &mut Round, to: usize, least: i64) -> bool {
        let routes = self.routes;
        let receiver = &routes.hosts[to];
        let mut best = None;
        let mut most = least;
        for (leaf, worth) in routes.worths(receiver, &round.weights).into_iter().enumerate() {
            let Some(worth) = worth else { continue };
            let can_send = |&from: &usize| from != to && self.arrives[from][receiver.leaf];
            let Some(place) = round.senders[leaf].iter().position(can_send) else { continue };
            // The sender's own cable is a channel too.
            let of_uplink = if self.has_sent[round.senders[leaf][place]] { 1 } else { NEW };
            let worth = worth + of_uplink;
            if worth > most {
                best = Some((leaf, place));
                most = worth;
            }
        }
        let Some((leaf, place)) = best else { return false };
        let from = round.senders[leaf].remove(place);
        self.has_sent[from] = true;
        for channel in routes.route(leaf, receiver) {
            self.is_crossed[channel] = true;
            round.weights[channel] = round.weights[channel].min(1) - 1;
        }
        round.pairs.push([routes.hosts[from].number, receiver.number]);
        true
    }
}

/// The adapters' ports that can carry traffic: those with these port GUIDs, or else all.
fn usable_ports(snapshot: &Snapshot, wanted: Option<&[Guid]>) -> Vec<(PortId, Lid)> {
    let fabric = &snapshot.fabric;
    let wanted: Option<FxHashSet<&Guid>> = wanted.map(|guids| guids.iter().collect());
    let mut ports = Vec::new();
    for (id, node, port) in fabric.end_ports() {
        let is_adapter = node.is_host() && node.info.node_type == NodeType::Ca;
        let is_wanted = wanted.as_ref().is_none_or(|wanted| wanted.contains(&port.guid));
        if is_adapter && is_wanted && port.peer.is_some() && !fabric.is_inactive_link(id) {
            ports.extend(snapshot.lid(id).map(|lid| (id, lid)));
        }
    }
    ports
}

fn condition(snapshot: &Snapshot, drained: &BTreeSet<PortId>, ends: [PortId; 2]) -> Option<CableCondition> {
    let is_in = |ports: &BTreeSet<PortId>| ends.iter().any(|end| ports.contains(end));
    if is_in(drained) {
        Some(CableCondition::Drained)
    } else if snapshot.fabric.peer(ends[0]).is_none() {
        Some(CableCondition::Missing)
    } else if snapshot.fabric.is_inactive_link(ends[0]) {
        Some(CableCondition::NotActive)
    } else if is_in(&snapshot.avoid.held) {
        Some(CableCondition::Held)
    } else {
        None
    }
}

pub fn choose(
    snapshot: &Snapshot,
    losses: &Losses,
    drained: &BTreeSet<PortId>,
    wanted: Option<&[Guid]>,
) -> BurnInPairs {
    let fabric = &snapshot.fabric;
    let ports = usable_ports(snapshot, wanted);
    let routes = Routes::new(fabric, &ports);
    let mut chooser = Chooser::new(&routes);
    let mut rounds = Vec::new();
    while let round = chooser.next_round()
        && !round.is_empty()
    {
        rounds.push(round);
    }
    let hosts = routes.hosts.iter().zip(&chooser.has_sent);
    let mut senders: FxHashSet<PortId> = hosts.filter(|(_, has_sent)| **has_sent).map(|(host, _)| host.id).collect();

    // Two adapters that are cabled to each other need no route.
    let numbers: FxHashMap<PortId, usize> = ports.iter().map(|&(id, _)| id).zip(0..).collect();
    for (from, &(id, _)) in ports.iter().enumerate() {
        if let Some(&to) = fabric.peer(id).and_then(|peer| numbers.get(&peer)) {
            if rounds.is_empty() {
                rounds.push(Vec::new());
            }
            rounds[0].push([from, to]);
            senders.insert(id);
        }
    }

    let is_crossed = |id: PortId| match routes.switches.get(&id.node) {
        Some(&switch) => routes.channel(switch, id.port).is_some_and(|channel| chooser.is_crossed[channel]),
        None => senders.contains(&id),
    };
    let named = |&(id, _): &(PortId, Lid)| NamedPort {
        port: port(fabric, id),
        port_guid: fabric.port(id).map_or(Guid(0), |port| port.guid),
    };
    let cable = |ends: [PortId; 2]| CrossedCable {
        ports: ends.map(|id| port(fabric, id)),
        crossed: ends.map(is_crossed),
        condition: condition(snapshot, drained, ends),
    };
    let missing = |ends: [PortId; 2]| CrossedCable {
        ports: ends.map(|id| port_of_end(&losses.end(id))),
        crossed: [false; 2],
        condition: condition(snapshot, drained, ends),
    };
    BurnInPairs {
        ports: ports.iter().map(named).collect(),
        rounds,
        cables: cables(fabric).map(cable).chain(losses.missing().map(missing)).collect(),
        broken_routes: chooser.broken_routes(fabric),
    }
}
