//! Verifies repaired tables by following only the routes that can have changed.
//!
//! The previous tables were sound. A route is as it was if it meets no entry that differs, no unplugged port and no new
//! switch, and ends at a destination that is where it was. The turns are all that this takes on trust from the repair.

use super::change::{Change, Entry};
use crate::Lft;
use crate::graph::Destination;
use crate::verify::{ChannelLoad, Flows, Turns, Verification};

/// Following one route alone costs as much as so many entries do in a full verification.
const ENTRIES_PER_ROUTE: usize = 32;
/// Up to so many routes are always followed one by one, since that takes no time either way.
const FEW_ROUTES: usize = 20_000;

impl Change<'_> {
    /// The channel load under `tables`, or `None` if they are not sound. `turns` holds at least those of the routes
    /// that stay. Where much has changed, it falls back on a full verification, which is then quicker.
    pub fn recheck(&self, tables: &[Lft], differences: &[Entry], turns: Turns) -> Option<ChannelLoad> {
        let old = &*self.previous.graph;
        let graph = self.graph;
        let mut suspects = [differences, &self.entries_to_unplugged(tables)].concat();
        suspects.sort();
        let new_switches: Vec<u32> = self.new_switches().collect();
        let with_other_hosts: Vec<u32> =
            graph.switches().filter(|&at| graph.host_counts[at as usize] != self.old_host_count(at)).collect();
        let lost_leaves: Vec<u32> = self.lost_switches().filter(|&was| old.is_leaf(was)).collect();

        // All routes from these switches have to be followed.
        let changed_switches = new_switches.len() + with_other_hosts.len() + lost_leaves.len();
        let routes = suspects.len()
            + changed_switches * graph.by_lid.len()
            + (self.lost_destinations.len() + self.new_destinations.len()) * graph.len();
        if self.joins_islands || routes > FEW_ROUTES.max(graph.len() * graph.by_lid.len() / ENTRIES_PER_ROUTE) {
            let mut exact = Verification::of(graph, tables).if_sound()?;
            // Turns that are kept free for hosts that are yet to boot stay so.
            if self.keeps_cabling()
                && let Some(all) = exact.turns.joined(graph, &turns)
            {
                exact.turns = all;
            }
            return Some(exact);
        }

        let mut update = LoadUpdate::new(self, tables, turns);
        for &destination in &self.lost_destinations {
            update.subtract_routes(destination, old.leaves.iter().copied());
        }
        for &destination in &self.new_destinations {
            if !graph.all_serve(tables, destination) || !update.add_routes(destination, &graph.leaves) {
                return None;
            }
        }
        let mut suspects = &suspects[..];
        let mut seen = vec![false; graph.len()];
        for lid in 0..graph.by_lid.len() {
            let (here, later) = suspects.split_at(suspects.iter().take_while(|entry| entry.lid == lid).count());
            suspects = later;
            let Some(destination) = graph.destination(lid) else { continue };
            if (changed_switches == 0 && here.is_empty()) || !self.is_known(destination) {
                continue;
            }
            let seeds = Entry::switches(here);
            if !seeds.iter().chain(&new_switches).all(|&at| graph.serves(tables, at, destination)) {
                return None;
            }
            if destination.is_host {
                let mut sources = graph.upstream(tables, destination, &seeds, &mut seen);
                for &leaf in &with_other_hosts {
                    if sources.contains(&leaf) {
                        continue;
                    }
                    if self.old_host_count(leaf) == 0 {
                        sources.push(leaf);
                    } else {
                        update.recount_hosts(destination, leaf);
                    }
                }
                let old_sources = sources.iter().filter_map(|&at| self.old_index[at as usize]);
                update.subtract_routes(old.destination(lid)?, old_sources.chain(lost_leaves.iter().copied()));
                if !update.add_routes(destination, &sources) {
                    return None;
                }
            }
        }
        let channel_load = update.finish();
        debug_assert!(
            Verification::of(graph, tables).if_sound().is_some_and(|full| full.routes == channel_load.routes)
        );
        Some(channel_load)
    }
}

/// Brings the channel load of the previous routing up to date.
struct LoadUpdate<'a> {
    change: &'a Change<'a>,
    tables: &'a [Lft],
    /// The previous load less the routes that were subtracted, by the old channel numbers.
    staying: Vec<u32>,
    /// The load of the routes that were added, by the new channel numbers.
    added: Vec<i64>,
    turns: Turns,
    flows: Flows,
}

impl<'a> LoadUpdate<'a> {
    fn new(change: &'a Change, tables: &'a [Lft], turns: Turns) -> LoadUpdate<'a> {
        let old = &*change.previous.graph;
        let graph = change.graph;
        let flows = Flows::new(if old.len() > graph.len() { old } else { graph });
        let staying = change.previous.channel_load.routes.clone();
        let added = vec![0; graph.channel_limit()];
        LoadUpdate { change, tables, staying, added, turns, flows }
    }

    /// Subtracts old routes from the load. The destination and the switches are those of the old fabric.
    fn subtract_routes(&mut self, destination: Destination, sources: impl Iterator<Item = u32>) {
        let previous = self.change.previous;
        if destination.is_host {
            let entry = |at| destination.entry(&previous.tables, at);
            self.flows
                .follow(&previous.graph, destination, sources, entry, |hop| self.staying[hop.channel] -= hop.flows);
        }
    }

    /// Adds routes that arrive to the load. Gives false if one of their turns closes a cycle.
    fn add_routes(&mut self, destination: Destination, sources: &[u32]) -> bool {
        let graph = self.change.graph;
        let mut admitted = true;
        if destination.is_host {
            self.flows.follow_tables(graph, self.tables, destination, sources, |hop| {
                self.added[hop.channel] += i64::from(hop.flows);
                admitted &= hop.onward.is_none_or(|port| self.turns.admit(graph, hop.channel, port));
            });
        }
        admitted
    }

    /// Counts the hosts that came or went on a route that is as it was.
    fn recount_hosts(&mut self, destination: Destination, leaf: u32) {
        let graph = self.change.graph;
        let more = i64::from(graph.host_counts[leaf as usize]) - i64::from(self.change.old_host_count(leaf));
        if graph.connects(leaf, destination) {
            graph.walk(self.tables, leaf, destination, |channel| self.added[channel] += more);
        }
    }

    fn finish(self) -> ChannelLoad {
        let mut load = self.change.carry_load(self.staying);
        for (load, added) in load.iter_mut().zip(self.added) {
            *load = (i64::from(*load) + added) as u32;
        }
        ChannelLoad { routes: load, turns: self.turns }
    }
}
