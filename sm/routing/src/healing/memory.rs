//! What the tables were before cables and switches were lost, so that each gets its very routes back when it returns.
//!
//! It is only a short cut. Tables that are recalled are verified like any others, and a cable that is not remembered
//! gets its share by a search of all destinations.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mad_wire::Guid;

use super::change::{Change, Entry};
use crate::graph::{Channel, Destination, Graph};
use crate::lft::{NO_ROUTE, changed_lids};
use crate::paths::Fate;
use crate::{Lft, Topology};

/// With more entries or tables than these, the next loss starts a new memory. Some cables never return.
const MOST_ENTRIES: usize = 1 << 19;
const MOST_TABLES: usize = 256;

/// A channel in terms that outlast a topology. A cable that comes back slower is not the one that was lost.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Way {
    switches: [Guid; 2],
    ports: [u8; 2],
    slowness: u8,
}

impl Way {
    fn of(topology: &Topology, graph: &Graph, channel: Channel) -> Way {
        let (sender, port) = graph.sender(channel);
        let switches = [sender, graph.receiver(channel)].map(|at| topology.switches[at as usize].guid);
        Way { switches, ports: [port.0, graph.arrival_port(channel)], slowness: graph.slowness[channel] }
    }
}

/// An entry as it was before a repair first changed it.
#[derive(Clone, Copy)]
struct Displaced {
    lid: u16,
    switch: Guid,
    port: u8,
}

#[derive(Clone, Default)]
pub(crate) struct Memory {
    /// The channels that are gone, or lead to a switch that is not trusted. Without any, nothing is remembered.
    lost: BTreeSet<Way>,
    /// By LID and switch.
    displaced: Vec<Displaced>,
    /// The last table of each switch that is gone.
    tables: BTreeMap<Guid, Lft>,
    /// The LIDs that were first routed after a loss, and so have nothing to go back to.
    newcomers: BTreeSet<u16>,
}

impl Memory {
    /// Whether all that the change gains was lost before.
    pub(super) fn explains(&self, change: &Change) -> bool {
        gained(change).all(|way| self.lost.contains(&way))
    }

    fn still_lost(&self, change: &Change) -> BTreeSet<Way> {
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
        let mut former = vec![None; graph.len()];
        let mut rest = &self.displaced[..];
        let mut candidates = Vec::new();
        let mut going_back = Vec::new();
        for target in graph.targets().filter(|target| !self.newcomers.contains(&target.lid)) {
            rest = &rest[rest.iter().take_while(|entry| entry.lid < target.lid).count()..];
            let displaced = rest.iter().take_while(|entry| entry.lid == target.lid);
            let entries = (returning.iter().filter_map(|&(at, table)| Some((at, *table.get(target.index())?))))
                .chain(displaced.filter_map(|entry| Some((change.topology.switch_index(entry.switch)?, entry.port))));
            for (at, port) in entries {
                former[at as usize] = Some(port);
                candidates.push(at);
            }
            let entry = |at: u32| former[at as usize].unwrap_or_else(|| target.entry(live, at));
            for &from in &candidates {
                let start = going_back.len();
                let mut is_due = all_are_back;
                let mut is_shunned = false;
                going_back.push(from);
                let fate = graph.walk_by(entry, from, target, |channel| {
                    going_back.push(graph.receiver(channel));
                    is_due |= is_gained[channel];
                    is_shunned |= graph.shuns(graph.receiver(channel), target);
                });
                if fate != Fate::Delivered || !is_due || is_shunned {
                    going_back.truncate(start);
                }
            }
            for at in going_back.drain(..).map(|at| at as usize) {
                former[at].into_iter().for_each(|port| tables[at].set(target.index(), port));
            }
            candidates.drain(..).for_each(|at| former[at as usize] = None);
        }
        tables
    }

    /// The destinations with routes that are still displaced in `tables`. A gained channel may shorten them.
    pub(super) fn on_detours(&self, change: &Change, tables: &[Lft]) -> Vec<Destination> {
        targets(change.graph, self.still_displaced(change, tables).map(|entry| entry.lid).collect())
    }

    /// The destinations that are owed a share of the gained channels, though they never crossed them: the newcomers,
    /// and those that a neighbouring cable displaced, if that is still lost.
    pub(super) fn claimants(&self, change: &Change, tables: &[Lft]) -> Vec<Destination> {
        let returned: BTreeSet<Guid> = gained(change).flat_map(|way| way.switches).collect();
        let switches = self.still_lost(change).into_iter().map(|way| way.switches);
        let near: BTreeSet<Guid> =
            switches.filter(|pair| pair.iter().any(|s| returned.contains(s))).flatten().collect();
        let displaced = self.still_displaced(change, tables).filter(|entry| near.contains(&entry.switch));
        targets(change.graph, displaced.map(|entry| entry.lid).chain(self.newcomers.iter().copied()).collect())
    }

    fn still_displaced(&self, change: &Change, tables: &[Lft]) -> impl Iterator<Item = &Displaced> {
        self.displaced.iter().filter(|entry| !entry.is_in(change.topology, tables))
    }

    fn table_of(&self, change: &Change, switch: u32) -> Option<&Lft> {
        self.tables.get(&change.topology.switches[switch as usize].guid)
    }

    /// The memory once the change has led to `tables`.
    pub(super) fn after(self: Arc<Self>, change: &Change, tables: &[Lft], differences: &[Entry]) -> Arc<Memory> {
        let mut lost = lost(change).peekable();
        if lost.peek().is_none() && change.gained.is_empty() && change.same_switches && differences.is_empty() {
            return self;
        }
        let is_full = self.displaced.len() > MOST_ENTRIES || self.tables.len() > MOST_TABLES;
        let mut memory = if is_full { Memory::default() } else { Arc::unwrap_or_clone(self) };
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
            if change.graph.target(lid).is_some_and(|target| target.home == switch) {
                self.newcomers.insert(lid as u16);
            } else if port != NO_ROUTE {
                let switch = change.topology.switches[switch as usize].guid;
                self.displaced.push(Displaced { lid: lid as u16, switch, port });
            }
        }
        // The sort is stable, so the oldest port of each entry is the one that stays.
        self.displaced.sort_by_key(|entry| (entry.lid, entry.switch));
        self.displaced.dedup_by_key(|entry| (entry.lid, entry.switch));
        let is_over = |entry: &Displaced| self.newcomers.contains(&entry.lid) || entry.is_in(change.topology, tables);
        self.displaced.retain(|entry| !(is_touched[usize::from(entry.lid)] && is_over(entry)));
    }
}

impl Displaced {
    fn is_in(&self, topology: &Topology, tables: &[Lft]) -> bool {
        topology.switch_index(self.switch).is_some_and(|at| tables[at as usize][usize::from(self.lid)] == self.port)
    }
}

fn targets(graph: &Graph, lids: BTreeSet<u16>) -> Vec<Destination> {
    lids.into_iter().filter_map(|lid| graph.target(lid.into())).collect()
}

fn gained(change: &Change) -> impl Iterator<Item = Way> {
    change.gained.iter().map(|&channel| Way::of(change.topology, change.graph, channel))
}

/// Leaves out each cable and switch that carried no host's traffic. It may have been drained or shunned under the
/// manager before this one, and is then owed more than it had.
fn lost(change: &Change) -> impl Iterator<Item = Way> {
    let old = &*change.previous.graph;
    let load = &change.previous.channel_load.routes;
    let both_ways = move |was: u32, port: u8| old.departure(was, port).into_iter().chain([old.arrival(was, port)]);
    let is_used = move |was: u32, port: u8| both_ways(was, port).any(|channel| load[channel] > 0);
    let is_busy = move |&was: &u32| old.cables(was).iter().any(|cable| is_used(was, cable.port));

    let unplugged = change.unplugged.iter().filter_map(|&(at, port)| Some((change.was[at as usize]?, port)));
    let cables = unplugged.filter(move |&(was, port)| is_used(was, port));
    let switches = change.lost_switches().filter(is_busy);
    let gone = cables.chain(switches.flat_map(|was| old.cables(was).iter().map(move |cable| (was, cable.port))));
    let shunned = change.distrusted.iter().filter_map(|&at| change.was[at as usize]).filter(is_busy);
    let channels =
        gone.flat_map(move |(was, port)| both_ways(was, port)).chain(shunned.flat_map(|was| old.arrivals(was)));
    channels.map(|channel| Way::of(&change.previous.topology, old, channel))
}
