//! What the tables were before cables and switches were lost, so that each gets its very routes back when it returns.
//!
//! It is only a short cut. Tables that are recalled are verified like any others, and a cable that is not remembered
//! gets its share by a search of all destinations.

use std::collections::BTreeSet;
use std::sync::Arc;

use mad_wire::Guid;

use super::change::{Change, Entry};
use crate::fault_memory::{Displaced, FaultMemory, StableChannel};
use crate::graph::{Channel, Destination, Graph};
use crate::lft::{NO_ROUTE, changed_lids};
use crate::paths::Fate;
use crate::{Lft, Topology};

/// With more entries or tables than these, the next loss forgets all earlier ones, because some cables never return.
const MOST_ENTRIES: usize = 1 << 19;
const MOST_TABLES: usize = 256;

impl StableChannel {
    fn of(topology: &Topology, graph: &Graph, channel: Channel) -> StableChannel {
        let (sender, port) = graph.sender(channel);
        let switches = [sender, graph.receiver(channel)].map(|at| topology.switches[at as usize].guid);
        StableChannel { switches, ports: [port.0, graph.arrival_port(channel)], slowness: graph.slowness[channel] }
    }
}

impl FaultMemory {
    /// Whether all that the change gains was lost before.
    pub(super) fn explains(&self, change: &Change) -> bool {
        gained(change).all(|channel| self.lost.contains(&channel))
    }

    fn still_lost(&self, change: &Change) -> BTreeSet<StableChannel> {
        &self.lost - &gained(change).collect()
    }

    /// Puts back each route that crossed a gained channel and has all its cables again. When the last one returns, the
    /// entries that were changed to make way go back too.
    pub(super) fn recall(&self, change: &Change, live: &[Lft]) -> Vec<Lft> {
        let mut tables = live.to_vec();
        let graph = change.graph;
        let all_are_back = self.still_lost(change).is_empty();
        let is_gained = graph.flags(&change.gained);
        let returning: Vec<(u32, &Lft)> =
            change.new_switches().filter_map(|at| Some((at, self.table_of(change, at)?))).collect();
        // For the destination in hand, each switch's remembered entry.
        let mut former = vec![None; graph.len()];
        let mut rest = &self.displaced[..];
        let mut candidates = Vec::new();
        let mut going_back = Vec::new();
        for destination in graph.destinations().filter(|destination| !self.new_lids.contains(&destination.lid)) {
            let passed = rest.iter().take_while(|entry| entry.lid < destination.lid).count();
            rest = &rest[passed..];
            let displaced = rest.iter().take_while(|entry| entry.lid == destination.lid);
            let of_returning = returning.iter().filter_map(|&(at, table)| Some((at, *table.get(destination.index())?)));
            let of_others =
                displaced.filter_map(|entry| Some((change.topology.switch_index(entry.switch)?, entry.port)));
            for (at, port) in of_returning.chain(of_others) {
                former[at as usize] = Some(port);
                candidates.push(at);
            }
            let entry = |at: u32| former[at as usize].unwrap_or_else(|| destination.entry(live, at));
            // A route goes back as a whole, and only if it arrives without passing an untrusted switch.
            for &from in &candidates {
                let start = going_back.len();
                let mut is_due = all_are_back;
                let mut is_untrusted = false;
                going_back.push(from);
                let fate = graph.walk_by(entry, from, destination, |channel| {
                    going_back.push(graph.receiver(channel));
                    is_due |= is_gained[channel];
                    is_untrusted |= graph.avoids(graph.receiver(channel), destination);
                });
                if fate != Fate::Delivered || !is_due || is_untrusted {
                    going_back.truncate(start);
                }
            }
            for at in going_back.drain(..).map(|at| at as usize) {
                if let Some(port) = former[at] {
                    tables[at].set(destination.index(), port);
                }
            }
            for at in candidates.drain(..) {
                former[at as usize] = None;
            }
        }
        tables
    }

    /// The destinations with routes that are still displaced in `tables`. A gained channel may shorten them.
    pub(super) fn on_detours(&self, change: &Change, tables: &[Lft]) -> Vec<Destination> {
        destinations(change.graph, self.still_displaced(change, tables).map(|entry| entry.lid).collect())
    }

    /// The destinations that should get a share of the gained channels, though they never crossed them: the LIDs that
    /// were first routed after the loss, and those that a neighbouring cable displaced, if that is still lost.
    pub(super) fn owed_a_share(&self, change: &Change, tables: &[Lft]) -> Vec<Destination> {
        let returned: BTreeSet<Guid> = gained(change).flat_map(|channel| channel.switches).collect();
        let switches = self.still_lost(change).into_iter().map(|channel| channel.switches);
        let near: BTreeSet<Guid> =
            switches.filter(|pair| pair.iter().any(|s| returned.contains(s))).flatten().collect();
        let displaced = self.still_displaced(change, tables).filter(|entry| near.contains(&entry.switch));
        destinations(change.graph, displaced.map(|entry| entry.lid).chain(self.new_lids.iter().copied()).collect())
    }

    fn still_displaced(&self, change: &Change, tables: &[Lft]) -> impl Iterator<Item = &Displaced> {
        self.displaced.iter().filter(|entry| !entry.is_in(change.topology, tables))
    }

    fn table_of(&self, change: &Change, switch: u32) -> Option<&Lft> {
        self.tables.get(&change.topology.switches[switch as usize].guid)
    }

    /// The memory once the change has led to `tables`.
    pub(super) fn after(self: Arc<Self>, change: &Change, tables: &[Lft], differences: &[Entry]) -> Arc<FaultMemory> {
        let mut lost = lost(change).peekable();
        if lost.peek().is_none() && change.gained.is_empty() && change.same_switches && differences.is_empty() {
            return self;
        }
        let is_full = self.displaced.len() > MOST_ENTRIES || self.tables.len() > MOST_TABLES;
        let mut memory = if is_full { FaultMemory::default() } else { Arc::unwrap_or_clone(self) };
        memory.lost = memory.still_lost(change).into_iter().chain(lost).collect();
        if memory.lost.is_empty() {
            return Arc::default();
        }
        memory.note_entries(change, tables, differences);
        memory.tables.retain(|&guid, _| change.topology.switch_index(guid).is_none());
        for was in change.lost_switches().map(|was| was as usize) {
            memory.tables.insert(change.previous.topology.switches[was].guid, change.previous.tables[was].clone());
        }
        Arc::new(memory)
    }

    /// Notes what each changed entry held, and forgets those that hold it again.
    fn note_entries(&mut self, change: &Change, tables: &[Lft], differences: &[Entry]) {
        let mut changed = differences.to_vec();
        for switch in change.new_switches() {
            let blank = Lft::default();
            let lids = changed_lids(self.table_of(change, switch).unwrap_or(&blank), &tables[switch as usize]);
            changed.extend(lids.map(|lid| Entry { lid, switch }));
        }
        let mut is_touched = vec![!change.same_switches; tables.first().map_or(0, |table| table.len())];
        for Entry { lid, switch } in changed {
            is_touched[lid] = true;
            let old = change.old_table(switch).or_else(|| self.table_of(change, switch));
            let port = old.and_then(|table| table.get(lid).copied()).unwrap_or(NO_ROUTE);
            if change.graph.destination(lid).is_some_and(|destination| destination.home == switch) {
                self.new_lids.insert(lid as u16);
            } else if port != NO_ROUTE {
                let switch = change.topology.switches[switch as usize].guid;
                self.displaced.push(Displaced { lid: lid as u16, switch, port });
            }
        }
        // The sort is stable, so the oldest port of each entry is the one that stays.
        self.displaced.sort_by_key(|entry| (entry.lid, entry.switch));
        self.displaced.dedup_by_key(|entry| (entry.lid, entry.switch));
        let is_over = |entry: &Displaced| self.new_lids.contains(&entry.lid) || entry.is_in(change.topology, tables);
        self.displaced.retain(|entry| !(is_touched[usize::from(entry.lid)] && is_over(entry)));
    }
}

impl Displaced {
    /// Whether the switch holds the remembered port again.
    fn is_in(&self, topology: &Topology, tables: &[Lft]) -> bool {
        topology.switch_index(self.switch).is_some_and(|at| tables[at as usize][usize::from(self.lid)] == self.port)
    }
}

fn destinations(graph: &Graph, lids: BTreeSet<u16>) -> Vec<Destination> {
    lids.into_iter().filter_map(|lid| graph.destination(lid.into())).collect()
}

fn gained(change: &Change) -> impl Iterator<Item = StableChannel> {
    change.gained.iter().map(|&channel| StableChannel::of(change.topology, change.graph, channel))
}

/// The channels that the change loses, except those of cables and switches that carried no host's traffic. Such a cable
/// may have been drained or avoided under an earlier manager. It deserves a share when it returns, and its remembered
/// routes would give it none.
fn lost(change: &Change) -> impl Iterator<Item = StableChannel> {
    let old = &*change.previous.graph;
    let load = &change.previous.channel_load.routes;
    let both_ways = move |was: u32, port: u8| old.departure(was, port).into_iter().chain([old.arrival(was, port)]);
    let is_used = move |was: u32, port: u8| both_ways(was, port).any(|channel| load[channel] > 0);
    let is_busy = move |&was: &u32| old.cables(was).iter().any(|cable| is_used(was, cable.port));

    let unplugged = change.unplugged.iter().filter_map(|&(at, port)| Some((change.old_index[at as usize]?, port)));
    let cables = unplugged.filter(move |&(was, port)| is_used(was, port));
    let switches = change.lost_switches().filter(is_busy);
    let gone = cables.chain(switches.flat_map(|was| old.cables(was).iter().map(move |cable| (was, cable.port))));
    let untrusted = change.distrusted.iter().filter_map(|&at| change.old_index[at as usize]).filter(is_busy);
    let channels =
        gone.flat_map(move |(was, port)| both_ways(was, port)).chain(untrusted.flat_map(|was| old.arrivals(was)));
    channels.map(|channel| StableChannel::of(&change.previous.topology, old, channel))
}
