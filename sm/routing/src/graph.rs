//! A topology in the dense form that the engines walk.

use std::collections::VecDeque;
use std::ops::Range;

use mad_wire::{Lid, PortNum};
use rustc_hash::FxHashMap;

use crate::lft::{BLOCK, NO_ROUTE};
use crate::{Endpoint, EndpointKind, Lft, Link, Topology};

/// The slowness of the fabric's fastest cables.
pub(crate) const FULL_SPEED: u8 = 4;
/// The label of a switch that is in no component.
pub(crate) const OUTSIDE: u32 = u32::MAX;

/// One direction of a cable, numbered by the switch and port at which it arrives.
pub(crate) type Channel = usize;

/// Marks something as seen in a search, and gives whether it was not marked before.
#[inline]
pub(crate) fn first_visit(seen: &mut bool) -> bool {
    !std::mem::replace(seen, true)
}

/// A cable between switches, as one of its ends sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cable {
    pub peer: u32,
    pub port: u8,
    pub peer_port: u8,
}

/// A LID in use, and where it is delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Destination {
    pub lid: u16,
    /// The switch that delivers it, by `port`. That is port 0 for the switch's own LID.
    pub home: u32,
    pub port: u8,
    /// How far past its port's base LID it is.
    pub offset: u8,
    pub is_host: bool,
}

impl Destination {
    pub fn index(self) -> usize {
        usize::from(self.lid)
    }

    /// Its entry in the table of `switch`, which may be short or missing.
    pub fn entry(self, tables: &[Lft], switch: u32) -> u8 {
        tables.get(switch as usize).map_or(NO_ROUTE, |table| table.port(self.index()))
    }

    /// Its entry in each of the tables.
    pub fn entries(self, tables: &[Lft]) -> Vec<u8> {
        (0..tables.len() as u32).map(|switch| self.entry(tables, switch)).collect()
    }
}

/// What the site's files call a host. Hosts are numbered in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HostKind {
    #[default]
    Compute,
    Io,
    Other,
}

/// A [`Tuning`](crate::Tuning) for one graph. Each part is empty unless it applies to something there.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tuned {
    /// For each host's base LID, its kind and its place in the routing order.
    pub ranks: FxHashMap<u16, (HostKind, usize)>,
    /// For each channel, its weight less one.
    pub extra_hops: Vec<u8>,
    /// For each switch and port, whether the port is not ignored although another of its switch is. The ignored one is
    /// then preferred.
    pub gives_way: Vec<bool>,
}

/// A [`Topology`] as flat arrays, which all of the routing code reads and none changes.
///
/// A switch is its index in [`Topology::switches`]. A [`Channel`] is the receiving switch's index times
/// [`Graph::stride`], plus the port by which it arrives, so anything that is kept for each channel is an array too.
#[derive(Clone, Debug)]
pub(crate) struct Graph {
    /// The low bits of a channel number, which hold the port.
    port_bits: u32,
    /// For each channel, the one that runs the other way.
    opposite: Vec<u32>,
    /// For each switch, where its cables start in `cables`. One more entry marks the end of the last.
    starts: Vec<u32>,
    cables: Vec<Cable>,
    /// For each channel, the time that a packet takes, where [`FULL_SPEED`] is the least.
    pub slowness: Vec<u8>,
    /// For each switch, whether its table is trusted to carry traffic for others.
    pub transit: Vec<bool>,
    /// For each switch, a label that it shares with all switches that it is connected to.
    pub island: Vec<u32>,
    /// The number of hosts on each switch.
    pub host_counts: Vec<u32>,
    /// The switches that have hosts.
    pub leaves: Vec<u32>,
    /// By LID, in whole blocks.
    pub by_lid: Vec<Option<Destination>>,
    pub tuned: Tuned,
}

impl Graph {
    pub fn new(topology: &Topology) -> Graph {
        let mut top_port = 0u8;
        let mut fastest = 1;
        let mut count = 0;
        for link in topology.switches.iter().flat_map(|switch| &switch.links) {
            top_port = link.port.0.max(top_port);
            fastest = link.mbps.max(fastest);
            count += 1;
        }
        let port_bits = u8::BITS - top_port.leading_zeros();
        let switches = topology.switches.len();
        let top_lid = topology.endpoints.iter().map(|e| e.lid.index() + (1 << (e.lmc & 7))).max().unwrap_or(1);
        let mut graph = Graph {
            port_bits,
            opposite: vec![OUTSIDE; switches << port_bits],
            starts: vec![0],
            cables: Vec::with_capacity(count),
            slowness: vec![FULL_SPEED; switches << port_bits],
            transit: topology.switches.iter().map(|switch| switch.transit).collect(),
            island: Vec::new(),
            host_counts: vec![0; switches],
            leaves: Vec::new(),
            tuned: Tuned::default(),
            by_lid: vec![None; top_lid.min(Lid::FIRST_MULTICAST.index()).next_multiple_of(BLOCK)],
        };
        for switch in &topology.switches {
            graph.add_cables(&switch.links, fastest);
        }
        for endpoint in topology.endpoints.iter().filter(|e| e.lid.is_unicast()) {
            graph.add_endpoint(endpoint);
        }
        graph.leaves = graph.switches().filter(|&switch| graph.is_leaf(switch)).collect();
        graph.island = graph.components(|_| true);
        graph
    }

    /// Appends the cables of the next switch. Switches must be added in the order of their indexes.
    fn add_cables(&mut self, links: &[Link], fastest_mbps: u32) {
        let at = self.starts.len() as u32 - 1;
        for link in links {
            let arrival = self.arrival(at, link.port.0);
            self.opposite[arrival] = self.arrival(link.peer, link.peer_port.0) as u32;
            self.cables.push(Cable { peer: link.peer, port: link.port.0, peer_port: link.peer_port.0 });
            if link.mbps != fastest_mbps && link.mbps != 0 {
                let slowness = u64::from(fastest_mbps) * u64::from(FULL_SPEED) / u64::from(link.mbps);
                self.slowness[arrival] = u8::try_from(slowness).unwrap_or(u8::MAX);
            }
        }
        self.starts.push(self.cables.len() as u32);
    }

    /// Records where the port's LIDs are delivered. If two ports claim one LID, the first gets it.
    fn add_endpoint(&mut self, endpoint: &Endpoint) {
        let home = endpoint.switch;
        let port = endpoint.port.0;
        let is_host = endpoint.kind == EndpointKind::Host;
        self.host_counts[home as usize] += u32::from(is_host);
        for (Lid(lid), offset) in endpoint.lid.range(endpoint.lmc).zip(0..) {
            if let Some(owner) = self.by_lid.get_mut(usize::from(lid)) {
                owner.get_or_insert(Destination { lid, home, port, offset, is_host });
            }
        }
    }

    /// The graph with fewer cables to choose from. Its channels keep their numbers.
    pub fn without(&self, omit: impl Fn(Channel) -> bool) -> Graph {
        let mut graph = Graph { starts: vec![0], cables: Vec::new(), ..self.clone() };
        for at in self.switches() {
            graph.cables.extend(self.cables(at).iter().filter(|cable| !omit(self.arrival(at, cable.port))));
            graph.starts.push(graph.cables.len() as u32);
        }
        graph
    }

    pub fn len(&self) -> usize {
        self.transit.len()
    }

    pub fn switches(&self) -> Range<u32> {
        0..self.len() as u32
    }

    /// The channel numbers of each switch: a power of two above every port with a cable.
    pub fn stride(&self) -> usize {
        1 << self.port_bits
    }

    /// One more than the highest channel number.
    pub fn channel_limit(&self) -> usize {
        self.opposite.len()
    }

    /// For each channel number, whether it is one of `channels`.
    pub fn flags(&self, channels: &[Channel]) -> Vec<bool> {
        let mut flags = vec![false; self.channel_limit()];
        for &channel in channels {
            flags[channel] = true;
        }
        flags
    }

    pub fn channel_count(&self) -> usize {
        self.cables.len()
    }

    /// The channels that are looked at when each LID of a host is routed by a search of its own.
    pub fn work_of_a_pass(&self) -> usize {
        (self.host_destinations().count() * self.channel_count()).max(1)
    }

    pub fn cables(&self, switch: u32) -> &[Cable] {
        &self.cables[self.starts[switch as usize] as usize..self.starts[switch as usize + 1] as usize]
    }

    /// A switch's cables, in an order that does not depend on which port each was plugged into.
    pub fn cables_by_peer(&self, switch: u32) -> Vec<Cable> {
        let mut cables = self.cables(switch).to_vec();
        cables.sort_by_key(|cable| cable.peer);
        cables
    }

    pub fn peers(&self, switch: u32) -> impl Iterator<Item = u32> + Clone {
        self.cables(switch).iter().map(|cable| cable.peer)
    }

    /// The channel that arrives at `switch` by `port`.
    pub fn arrival(&self, switch: u32, port: u8) -> Channel {
        (switch as usize) << self.port_bits | usize::from(port)
    }

    /// The channel that leaves `switch` by `port`, or `None` if no cable leads from there to a switch. `port` may be
    /// any value that a table holds.
    pub fn departure(&self, switch: u32, port: u8) -> Option<Channel> {
        let far = if usize::from(port) < self.stride() { self.opposite[self.arrival(switch, port)] } else { OUTSIDE };
        (far != OUTSIDE).then_some(far as Channel)
    }

    /// The switch that a port leads to.
    pub fn peer(&self, switch: u32, port: u8) -> Option<u32> {
        self.departure(switch, port).map(|channel| self.receiver(channel))
    }

    /// The channels that arrive at a switch.
    pub fn arrivals(&self, switch: u32) -> impl Iterator<Item = Channel> + Clone {
        self.cables(switch).iter().map(move |cable| self.arrival(switch, cable.port))
    }

    pub fn receiver(&self, channel: Channel) -> u32 {
        (channel >> self.port_bits) as u32
    }

    pub fn arrival_port(&self, channel: Channel) -> u8 {
        (channel & (self.stride() - 1)) as u8
    }

    /// The switch and port that a channel leaves by.
    pub fn sender(&self, channel: Channel) -> (u32, PortNum) {
        let opposite = self.opposite[channel] as Channel;
        (self.receiver(opposite), PortNum(self.arrival_port(opposite)))
    }

    pub fn is_leaf(&self, switch: u32) -> bool {
        self.host_counts[switch as usize] > 0
    }

    /// Whether cables lead from `switch` to the destination at all.
    pub fn connects(&self, switch: u32, destination: Destination) -> bool {
        self.island[switch as usize] == self.island[destination.home as usize]
    }

    /// Whether a route to `destination` that enters `switch` relies on a table that cannot be trusted.
    pub fn avoids(&self, switch: u32, destination: Destination) -> bool {
        !self.transit[switch as usize] && switch != destination.home
    }

    pub fn destinations(&self) -> impl Iterator<Item = Destination> + Clone {
        self.by_lid.iter().flatten().copied()
    }

    /// The LIDs of hosts.
    pub fn host_destinations(&self) -> impl Iterator<Item = Destination> + Clone {
        self.destinations().filter(|destination| destination.is_host)
    }

    pub fn host_count(&self) -> usize {
        self.host_counts.iter().sum::<u32>() as usize
    }

    pub fn destination(&self, lid: usize) -> Option<Destination> {
        *self.by_lid.get(lid)?
    }

    /// A port's base LID and those that follow it.
    pub fn lids_of(&self, base: Destination) -> impl Iterator<Item = Destination> {
        (base.index()..)
            .zip(0..=u8::MAX)
            .map_while(|(lid, offset)| self.destination(lid).filter(|next| next.offset == offset))
    }

    pub fn blank_table(&self) -> Lft {
        Lft::blank(self.by_lid.len())
    }

    /// Labels each switch that is kept with the lowest one that it reaches through such switches.
    pub fn components(&self, keep: impl Fn(u32) -> bool) -> Vec<u32> {
        let mut labels = vec![OUTSIDE; self.len()];
        let mut stack = Vec::new();
        for first in self.switches() {
            if labels[first as usize] == OUTSIDE && keep(first) {
                labels[first as usize] = first;
                stack.push(first);
            }
            while let Some(at) = stack.pop() {
                for peer in self.peers(at) {
                    if labels[peer as usize] == OUTSIDE && keep(peer) {
                        labels[peer as usize] = first;
                        stack.push(peer);
                    }
                }
            }
        }
        labels
    }

    /// Each switch's distance from the nearest of `origins`, or zero if it reaches none.
    pub fn distances(&self, origins: impl IntoIterator<Item = u32>) -> Vec<u32> {
        let mut distance = vec![OUTSIDE; self.len()];
        let mut queue: VecDeque<u32> = origins.into_iter().collect();
        for &origin in &queue {
            distance[origin as usize] = 0;
        }
        while let Some(at) = queue.pop_front() {
            for peer in self.peers(at) {
                if distance[peer as usize] == OUTSIDE {
                    distance[peer as usize] = distance[at as usize] + 1;
                    queue.push_back(peer);
                }
            }
        }
        distance.into_iter().map(|distance| if distance == OUTSIDE { 0 } else { distance }).collect()
    }
}
