//! A topology in the dense form that the engines walk.

use std::ops::Range;

use mad_wire::{Lid, PortNum};

use crate::{EndpointKind, Table, Topology};

pub(crate) const NO_ROUTE: u8 = PortNum::NONE.0;
/// The entries in a block of a forwarding table.
pub(crate) const BLOCK: usize = 64;
/// The slowness of the fabric's fastest cables.
pub(crate) const FULL_SPEED: u8 = 4;
/// The label of a switch that is in no component.
pub(crate) const OUTSIDE: u32 = u32::MAX;

/// One direction of a cable, numbered by the switch and port at which it arrives.
pub(crate) type Channel = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cable {
    pub peer: u32,
    pub port: u8,
    pub peer_port: u8,
}

/// A LID in use, and where it is delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub lid: u16,
    pub home: u32,
    pub port: u8,
    /// How far past its port's base LID it is.
    pub offset: u8,
    pub is_host: bool,
}

impl Target {
    pub fn index(self) -> usize {
        usize::from(self.lid)
    }

    /// Its entry in the table of `switch`, which may be short or missing.
    pub fn entry(self, tables: &[Table], switch: u32) -> u8 {
        tables.get(switch as usize).and_then(|table| table.get(self.index())).copied().unwrap_or(NO_ROUTE)
    }
}

/// What becomes of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Delivered,
    Dropped,
    Looping,
}

#[derive(Clone, Debug)]
pub(crate) struct Graph {
    /// A switch has `1 << shift` channel numbers.
    shift: u32,
    /// For each channel, the one that runs the other way.
    opposite: Vec<u32>,
    starts: Vec<u32>,
    cables: Vec<Cable>,
    /// For each channel, the time that a packet takes, where [`FULL_SPEED`] is the least.
    pub slowness: Vec<u8>,
    pub transit: Vec<bool>,
    /// Equal for switches that are connected.
    pub island: Vec<u32>,
    /// The number of hosts on each switch.
    pub senders: Vec<u32>,
    /// The switches that have hosts.
    pub leaves: Vec<u32>,
    /// By LID, in whole blocks.
    pub by_lid: Vec<Option<Target>>,
}

impl Graph {
    pub fn new(topology: &Topology) -> Graph {
        let links = || topology.switches.iter().flat_map(|switch| &switch.links);
        let (top_port, fastest, count) = links()
            .fold((0, 1, 0), |(port, mbps, count), link| (link.port.0.max(port), link.mbps.max(mbps), count + 1));
        let shift = u8::BITS - top_port.leading_zeros();
        let switches = topology.switches.len();
        let top_lid = topology.endpoints.iter().map(|e| e.lid.index() + (1 << (e.lmc & 7))).max().unwrap_or(1);
        let mut graph = Graph {
            shift,
            opposite: vec![OUTSIDE; switches << shift],
            starts: vec![0],
            cables: Vec::with_capacity(count),
            slowness: vec![FULL_SPEED; switches << shift],
            transit: topology.switches.iter().map(|switch| switch.transit).collect(),
            island: Vec::new(),
            senders: vec![0; switches],
            leaves: Vec::new(),
            by_lid: vec![None; top_lid.min(Lid::FIRST_MULTICAST.index()).next_multiple_of(BLOCK)],
        };
        for (at, switch) in (0..).zip(&topology.switches) {
            for link in &switch.links {
                let arrival = graph.arrival(at, link.port.0);
                graph.opposite[arrival] = graph.arrival(link.peer, link.peer_port.0) as u32;
                graph.cables.push(Cable { peer: link.peer, port: link.port.0, peer_port: link.peer_port.0 });
                if link.mbps != fastest && link.mbps != 0 {
                    let slowness = u64::from(fastest) * u64::from(FULL_SPEED) / u64::from(link.mbps);
                    graph.slowness[arrival] = u8::try_from(slowness).unwrap_or(u8::MAX);
                }
            }
            graph.starts.push(graph.cables.len() as u32);
        }
        for endpoint in topology.endpoints.iter().filter(|endpoint| endpoint.lid.is_unicast()) {
            let (home, port, is_host) = (endpoint.switch, endpoint.port.0, endpoint.kind == EndpointKind::Host);
            graph.senders[home as usize] += u32::from(is_host);
            for (Lid(lid), offset) in endpoint.lid.range(endpoint.lmc).zip(0..) {
                if let Some(owner) = graph.by_lid.get_mut(usize::from(lid)) {
                    owner.get_or_insert(Target { lid, home, port, offset, is_host });
                }
            }
        }
        graph.leaves = graph.switches().filter(|&switch| graph.is_leaf(switch)).collect();
        graph.island = graph.components(|_| true);
        graph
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
        1 << self.shift
    }

    /// One more than the highest channel number.
    pub fn channel_limit(&self) -> usize {
        self.opposite.len()
    }

    pub fn channel_count(&self) -> usize {
        self.cables.len()
    }

    pub fn cables(&self, switch: u32) -> &[Cable] {
        &self.cables[self.starts[switch as usize] as usize..self.starts[switch as usize + 1] as usize]
    }

    pub fn peers(&self, switch: u32) -> impl Iterator<Item = u32> + Clone {
        self.cables(switch).iter().map(|cable| cable.peer)
    }

    pub fn arrival(&self, switch: u32, port: u8) -> Channel {
        (switch as usize) << self.shift | usize::from(port)
    }

    /// The channel that leaves by any port that a table may name.
    pub fn departure(&self, switch: u32, port: u8) -> Option<Channel> {
        let far = if usize::from(port) < self.stride() { self.opposite[self.arrival(switch, port)] } else { OUTSIDE };
        (far != OUTSIDE).then_some(far as Channel)
    }

    pub fn receiver(&self, channel: Channel) -> u32 {
        (channel >> self.shift) as u32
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
        self.senders[switch as usize] > 0
    }

    pub fn connects(&self, switch: u32, target: Target) -> bool {
        self.island[switch as usize] == self.island[target.home as usize]
    }

    /// Whether a route to `target` that enters `switch` relies on a table that cannot be trusted.
    pub fn shuns(&self, switch: u32, target: Target) -> bool {
        !self.transit[switch as usize] && switch != target.home
    }

    pub fn targets(&self) -> impl Iterator<Item = Target> + Clone {
        self.by_lid.iter().flatten().copied()
    }

    pub fn target(&self, lid: usize) -> Option<Target> {
        *self.by_lid.get(lid)?
    }

    /// A port's base LID and those that follow it.
    pub fn lids_of(&self, base: Target) -> impl Iterator<Item = Target> {
        (base.index()..)
            .zip(0..=u8::MAX)
            .map_while(|(lid, offset)| self.target(lid).filter(|next| next.offset == offset))
    }

    pub fn blank_table(&self) -> Table {
        vec![NO_ROUTE; self.by_lid.len()].into()
    }

    /// Labels each switch that is kept with the lowest one that it reaches through such switches.
    pub fn components(&self, keep: impl Fn(u32) -> bool) -> Vec<u32> {
        let (mut labels, mut stack) = (vec![OUTSIDE; self.len()], Vec::new());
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

    /// Follows one packet, and shows each channel that it crosses to `visit`.
    pub fn walk(&self, tables: &[Table], mut at: u32, target: Target, mut visit: impl FnMut(Channel)) -> Fate {
        for _ in 0..self.len() {
            let port = target.entry(tables, at);
            if at == target.home && port == target.port {
                return Fate::Delivered;
            }
            let Some(channel) = self.departure(at, port) else { return Fate::Dropped };
            visit(channel);
            at = self.receiver(channel);
        }
        Fate::Looping
    }

    /// `seeds`, and each switch whose route to `target` passes one of them. `seen` is all false before and after.
    pub fn upstream(&self, tables: &[Table], target: Target, seeds: &[u32], seen: &mut [bool]) -> Vec<u32> {
        let mut found: Vec<u32> = seeds.to_vec();
        found.retain(|&seed| !std::mem::replace(&mut seen[seed as usize], true));
        let mut next = 0;
        while let Some(&at) = found.get(next) {
            next += 1;
            for cable in self.cables(at) {
                if target.entry(tables, cable.peer) == cable.peer_port
                    && !std::mem::replace(&mut seen[cable.peer as usize], true)
                {
                    found.push(cable.peer);
                }
            }
        }
        found.iter().for_each(|&switch| seen[switch as usize] = false);
        found
    }
}

/// Replaces each switch's next hop to each of `N` destinations by the end of its path, in steps that double. An end is
/// its own next hop, and what stays below `first_end` loops.
pub(crate) fn follow_to_the_end<const N: usize>(next: &mut [[u32; N]], first_end: u32) {
    let mut unfinished: Vec<usize> = (0..first_end as usize).collect();
    for _ in 0..=next.len().ilog2() {
        unfinished.retain(|&at| {
            let further: [u32; N] = std::array::from_fn(|i| next[next[at][i] as usize][i]);
            next[at] = further;
            further.into_iter().fold(false, |any, end| any | (end < first_end))
        });
    }
}

/// A block of a table of any length.
pub(crate) fn block_of(table: &[u8], block: usize) -> [u8; BLOCK] {
    let held = table.get(block * BLOCK..).unwrap_or_default();
    held.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|i| held.get(i).copied().unwrap_or(NO_ROUTE)))
}

/// The numbers of the blocks of `new` that `old` does not hold.
pub(crate) fn changed_blocks<'a>(old: &'a Table, new: &'a Table) -> impl Iterator<Item = usize> + 'a {
    let blocks = if Table::ptr_eq(old, new) { 0 } else { new.len() / BLOCK };
    (0..blocks).filter(|&block| block_of(old, block) != block_of(new, block))
}

/// The table cut or padded to `length`.
pub(crate) fn resized(table: &Table, length: usize) -> Table {
    if table.len() == length {
        return table.clone();
    }
    let mut entries = table.to_vec();
    entries.resize(length, NO_ROUTE);
    entries.into()
}

/// The positions of the ones in a word.
pub(crate) fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (bits != 0).then_some(bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        position
    })
}

pub(crate) fn all_ones(words: &[u64]) -> impl Iterator<Item = usize> {
    words.iter().enumerate().flat_map(|(word, &bits)| ones(bits).map(move |bit| word * 64 + bit))
}

/// A bit for each entry of a block.
pub(crate) fn mask(holds: impl Fn(usize) -> bool) -> u64 {
    (0..BLOCK).fold(0, |mask, entry| mask | u64::from(holds(entry)) << entry)
}
