//! How a fabric differs from that of a routing, and what of that routing carries over.

use std::sync::Arc;

use rayon::prelude::*;

use crate::graph::{Channel, Destination, Graph};
use crate::lft::{PAGE, changed_lids};
use crate::routing::Origin;
use crate::verify::{ChannelLoad, Turns};
use crate::{Lft, Routing, Topology};

/// Fewer new hosts than this are always added by a repair, however few were there before.
const MANY_HOSTS: usize = 64;
/// Comparing fewer tables than this takes less time than waking another thread.
const TABLES_PER_THREAD: usize = 256;

/// One entry of one switch's LFT. Entries sort by LID first, so those of one destination lie together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry {
    pub lid: usize,
    pub switch: u32,
}

impl Entry {
    /// The entries of one switch that name `port`.
    pub fn naming(tables: &[Lft], switch: u32, port: u8) -> impl Iterator<Item = Entry> {
        let pages = tables[switch as usize].chunks().enumerate().filter(move |(_, page)| page.contains(&port));
        pages.flat_map(move |(number, page)| {
            let entries = (number * PAGE..).zip(page);
            entries.filter(move |&(_, &entry)| entry == port).map(move |(lid, _)| Entry { lid, switch })
        })
    }

    pub fn same_lid(&self, other: &Entry) -> bool {
        self.lid == other.lid
    }

    pub fn switches(entries: &[Entry]) -> Vec<u32> {
        entries.iter().map(|entry| entry.switch).collect()
    }
}

/// The difference between the fabric of the `previous` routing and the present one. The other files of this folder add
/// the steps of a repair to it as methods.
///
/// A switch's index changes when others come or go. Indexes are the new ones, unless a comment says otherwise.
pub(super) struct Change<'a> {
    pub previous: &'a Routing,
    pub topology: &'a Topology,
    pub graph: &'a Graph,
    /// For each switch, its index in the previous topology.
    pub old_index: Vec<Option<u32>>,
    /// For each switch of the previous topology, its present index.
    pub new_index: Vec<Option<u32>>,
    pub same_switches: bool,
    /// The switches and ports whose cable is gone or leads elsewhere, in order.
    pub unplugged: Vec<(u32, u8)>,
    /// The channels that are new, or that lead to a switch that is trusted again.
    pub gained: Vec<Channel>,
    /// The switches that are no longer trusted.
    pub distrusted: Vec<u32>,
    /// The destinations that are new, or are somewhere else now.
    pub new_destinations: Vec<Destination>,
    /// The previous destinations that are gone, or were somewhere else. They have the old switch indexes.
    pub lost_destinations: Vec<Destination>,
    /// Whether switches that were apart are now connected.
    pub joins_islands: bool,
}

impl<'a> Change<'a> {
    pub fn between(previous: &'a Routing, topology: &'a Topology, graph: &'a Graph) -> Change<'a> {
        let indexes = |of: &Topology, within: &Topology| -> Vec<Option<u32>> {
            of.switches.iter().map(|switch| within.switch_index(switch.guid)).collect()
        };
        let old_index = indexes(topology, &previous.topology);
        let new_index = indexes(&previous.topology, topology);
        let same_switches = !old_index.contains(&None) && !new_index.contains(&None);
        let mut change = Change {
            previous,
            topology,
            graph,
            old_index,
            new_index,
            same_switches,
            unplugged: Vec::new(),
            gained: Vec::new(),
            distrusted: Vec::new(),
            new_destinations: Vec::new(),
            lost_destinations: Vec::new(),
            joins_islands: false,
        };
        if !same_switches || graph.by_lid != previous.graph.by_lid {
            change.new_destinations =
                graph.destinations().filter(|&destination| !change.is_known(destination)).collect();
            let stays = |old: &Destination| {
                graph.destination(old.index()).is_some_and(|destination| change.is_known(destination))
            };
            change.lost_destinations = previous.graph.destinations().filter(|old| !stays(old)).collect();
        }
        let mut old_island_of = vec![None; graph.len()];
        for at in graph.switches() {
            let Some(was) = change.old_index[at as usize] else {
                change.gained.extend(graph.arrivals(at));
                continue;
            };
            change.compare_switch(was, at);
            let old_island = previous.graph.island[was as usize];
            let first_old_island = *old_island_of[graph.island[at as usize] as usize].get_or_insert(old_island);
            change.joins_islands |= first_old_island != old_island;
        }
        change
    }

    /// Records how the cables and the trust of one switch have changed. `was` is its old index, and `at` its new one.
    fn compare_switch(&mut self, was: u32, at: u32) {
        let old = &*self.previous.graph;
        let graph = self.graph;
        let old_index = &self.old_index;
        let was_trusted = old.transit[was as usize];
        let trusted = graph.transit[at as usize];
        if self.same_switches && trusted == was_trusted && graph.cables(at) == old.cables(was) {
            return;
        }
        let same_cable = |port| {
            let far = graph.departure(at, port);
            far.map(|far| (old_index[graph.receiver(far) as usize], graph.arrival_port(far)))
                == old.departure(was, port).map(|far| (Some(old.receiver(far)), old.arrival_port(far)))
        };
        self.unplugged.extend(old.cables(was).iter().filter(|c| !same_cable(c.port)).map(|c| (at, c.port)));
        let fresh = graph.cables(at).iter().filter(|c| (trusted && !was_trusted) || !same_cable(c.port));
        self.gained.extend(fresh.map(|cable| graph.arrival(at, cable.port)));
        if was_trusted && !trusted {
            self.distrusted.push(at);
        }
    }

    /// Whether nothing has changed but what hangs on the switches.
    pub fn keeps_cabling(&self) -> bool {
        self.same_switches && self.unplugged.is_empty() && self.gained.is_empty() && self.distrusted.is_empty()
    }

    pub fn new_switches(&self) -> impl Iterator<Item = u32> {
        self.graph.switches().filter(|&at| self.old_index[at as usize].is_none())
    }

    /// The switches that are gone, by their old indexes.
    pub fn lost_switches(&self) -> impl Iterator<Item = u32> {
        self.previous.graph.switches().filter(|&was| self.new_index[was as usize].is_none())
    }

    pub fn old_host_count(&self, switch: u32) -> u32 {
        self.old_index[switch as usize].map_or(0, |was| self.previous.graph.host_counts[was as usize])
    }

    pub fn old_table(&self, switch: u32) -> Option<&'a Lft> {
        self.old_index[switch as usize].map(|was| &self.previous.tables[was as usize])
    }

    /// Whether the LID led to the same place before.
    pub fn is_known(&self, destination: Destination) -> bool {
        let as_it_was = self.old_index[destination.home as usize].map(|home| Destination { home, ..destination });
        as_it_was.is_some() && self.previous.graph.destination(destination.index()) == as_it_was
    }

    /// Whether so many hosts or switches are new that routing from scratch is better than a repair. A host that finds
    /// its entry in place is back from a reboot, and does not count as new.
    pub fn is_mostly_new(&self) -> bool {
        let has_entry = |host: &Destination| {
            self.old_table(host.home).is_some_and(|table| table.get(host.index()) == Some(&host.port))
        };
        let hosts = self.new_destinations.iter().filter(|destination| destination.is_host && destination.offset == 0);
        let new_hosts = hosts.filter(|host| !has_entry(host)).count();
        (new_hosts >= MANY_HOSTS && new_hosts * 2 > self.graph.host_count())
            || self.new_switches().count() * 2 > self.graph.len()
    }

    /// The entries that name an unplugged port, in order.
    pub fn entries_to_unplugged(&self, tables: &[Lft]) -> Vec<Entry> {
        let mut entries = Vec::from_iter(self.unplugged.iter().flat_map(|&(at, port)| Entry::naming(tables, at, port)));
        entries.sort();
        entries
    }

    /// The entries that differ from those of before, in order. New switches are left out.
    pub fn differences(&self, tables: &[Lft]) -> Vec<Entry> {
        let copied = self.graph.switches().filter_map(|at| Some((at, self.old_table(at)?, &tables[at as usize])));
        let copied: Vec<_> = copied.filter(|(_, old, new)| !Lft::ptr_eq(old, new)).collect();
        let mut entries: Vec<Entry> = (copied.par_iter().with_min_len(TABLES_PER_THREAD))
            .flat_map_iter(|&(switch, old, new)| changed_lids(old, new).map(move |lid| Entry { lid, switch }))
            .collect();
        entries.sort_unstable();
        entries
    }

    /// The previous tables under the new switch indexes, long enough for all LIDs. A new switch gets a blank one.
    pub fn carry_tables(&self) -> Vec<Lft> {
        let length = self.previous.tables.first().map_or(0, |table| table.len()).max(self.graph.by_lid.len());
        let blank = Lft::blank(length);
        self.graph.switches().map(|at| self.old_table(at).unwrap_or(&blank).resized(length)).collect()
    }

    pub fn keeps_channel_numbers(&self) -> bool {
        self.same_switches && self.previous.graph.stride() == self.graph.stride()
    }

    /// The old and the new number of each port of the switches that stay.
    fn channel_numbers(&self) -> impl Iterator<Item = (Channel, Channel)> {
        let old = &*self.previous.graph;
        let graph = self.graph;
        let kept = graph.switches().zip(&self.old_index).filter_map(|(at, was)| Some((at, (*was)?)));
        kept.flat_map(move |(at, was)| {
            let ports = (0..=u8::MAX).take(old.stride().min(graph.stride()));
            ports.map(move |port| (old.arrival(was, port), graph.arrival(at, port)))
        })
    }

    /// Loads of the old channels, under their new numbers.
    pub fn carry_load(&self, old_load: Vec<u32>) -> Vec<u32> {
        if self.keeps_channel_numbers() {
            return old_load;
        }
        let mut load = vec![0; self.graph.channel_limit()];
        for (old, new) in self.channel_numbers() {
            load[new] = old_load[old];
        }
        load
    }

    /// The previous load and turns under the new channel numbers, without those of the unplugged ports.
    pub fn carry_channel_load(&self) -> ChannelLoad {
        let graph = self.graph;
        let before = &*self.previous.channel_load;
        let mut load = self.carry_load(before.routes.clone());
        let mut turns: Turns = if self.keeps_channel_numbers() {
            before.turns.clone()
        } else {
            before.turns.renumbered(graph, self.channel_numbers())
        };
        for &(at, port) in self.unplugged.iter().filter(|&&(_, port)| usize::from(port) < graph.stride()) {
            turns.unplug(graph, at, port);
            load[graph.arrival(at, port)] = 0;
        }
        ChannelLoad { routes: load, turns }
    }

    /// The previous routing's origin, brought up to date. The reports on rejected engines name switches by index, so
    /// they are renumbered, and one that names a switch that is gone is dropped.
    pub fn carry_origin(&self, has_moved_routes: bool) -> Arc<Origin> {
        let origin = &self.previous.origin;
        let is_repaired =
            origin.is_repaired || has_moved_routes || self.topology.switches != self.previous.topology.switches;
        if self.same_switches && is_repaired == origin.is_repaired {
            return origin.clone();
        }
        let rejected = origin.rejected.iter().filter_map(|(engine, report)| {
            let mut report = report.clone();
            let cycle = report.credit_loop.iter_mut().flatten().map(|(switch, _)| switch);
            for switch in cycle.chain(report.example.iter_mut().map(|(switch, _)| switch)) {
                *switch = self.new_index[*switch as usize]?;
            }
            Some((*engine, report))
        });
        Arc::new(Origin { rejected: rejected.collect(), is_repaired, ..Origin::clone(origin) })
    }
}
