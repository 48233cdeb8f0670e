//! Verifies repaired tables by following only the routes that can have changed.
//!
//! The previous tables were sound. A route is as it was if it meets no entry that differs, no unplugged port and no new
//! switch, and ends at a destination that is where it was. It takes nothing on trust from the repair but the turns.

use super::change::{Change, Entry};
use crate::Lft;
use crate::graph::Destination;
use crate::verify::{ChannelLoad, Flows, Turns, Verification};

/// Following one route alone costs as much as so many entries do in a full verification.
const ENTRIES_PER_ROUTE: usize = 32;
/// So few routes take no time either way.
const FEW_ROUTES: usize = 20_000;

impl Change<'_> {
    /// What host traffic does under `tables`, if they are sound. `turns` holds at least those of the routes that stay.
    pub fn recheck(&self, tables: &[Lft], differences: &[Entry], turns: Turns) -> Option<ChannelLoad> {
        let old = &*self.previous.graph;
        let graph = self.graph;
        let mut suspects = [differences, &self.entries_to_unplugged(tables)].concat();
        suspects.sort();
        let new_switches: Vec<u32> = self.new_switches().collect();
        let resized: Vec<u32> =
            graph.switches().filter(|&at| graph.senders[at as usize] != self.old_senders(at)).collect();
        let lost_leaves: Vec<u32> = self.lost_switches().filter(|&was| old.is_leaf(was)).collect();

        let rows = new_switches.len() + resized.len() + lost_leaves.len();
        let routes = suspects.len()
            + rows * graph.by_lid.len()
            + (self.lost_targets.len() + self.new_targets.len()) * graph.len();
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

        let mut audit = Audit::new(self, tables, turns);
        self.lost_targets.iter().for_each(|&target| audit.strike_out(target, old.leaves.iter().copied()));
        for &target in &self.new_targets {
            graph.all_serve(tables, target).then_some(())?;
            audit.enter(target, &graph.leaves)?;
        }
        let mut suspects = &suspects[..];
        let mut seen = vec![false; graph.len()];
        for lid in 0..graph.by_lid.len() {
            let (here, later) = suspects.split_at(suspects.iter().take_while(|entry| entry.lid == lid).count());
            suspects = later;
            let Some(target) = graph.target(lid).filter(|&t| rows + here.len() > 0 && self.is_known(t)) else {
                continue;
            };
            let seeds = Entry::switches(here);
            seeds.iter().chain(&new_switches).all(|&at| graph.serves(tables, at, target)).then_some(())?;
            if target.is_host {
                let mut sources = graph.upstream(tables, target, &seeds, &mut seen);
                for &leaf in &resized {
                    match self.old_senders(leaf) {
                        _ if sources.contains(&leaf) => {}
                        0 => sources.push(leaf),
                        _ => audit.recount_hosts(target, leaf),
                    }
                }
                let old_sources = sources.iter().filter_map(|&at| self.was[at as usize]);
                audit.strike_out(old.target(lid)?, old_sources.chain(lost_leaves.iter().copied()));
                audit.enter(target, &sources)?;
            }
        }
        let channel_load = audit.finish();
        debug_assert!(
            Verification::of(graph, tables).if_sound().is_some_and(|full| full.routes == channel_load.routes)
        );
        Some(channel_load)
    }
}

/// Brings the channel load of the previous routing up to date.
struct Audit<'a> {
    change: &'a Change<'a>,
    tables: &'a [Lft],
    /// The load that stays, by old channels, and that which is added, by new ones.
    staying: Vec<u32>,
    added: Vec<i64>,
    turns: Turns,
    flows: Flows,
}

impl<'a> Audit<'a> {
    fn new(change: &'a Change, tables: &'a [Lft], turns: Turns) -> Audit<'a> {
        let old = &*change.previous.graph;
        let graph = change.graph;
        let flows = Flows::new(if old.len() > graph.len() { old } else { graph });
        let staying = change.previous.channel_load.routes.clone();
        let added = vec![0; graph.channel_limit()];
        Audit { change, tables, staying, added, turns, flows }
    }

    /// Subtracts old routes from the load. The destination and the switches are those of the old fabric.
    fn strike_out(&mut self, target: Destination, sources: impl Iterator<Item = u32>) {
        let previous = self.change.previous;
        if target.is_host {
            let entry = |at| target.entry(&previous.tables, at);
            self.flows.follow(&previous.graph, target, sources, entry, |hop| self.staying[hop.channel] -= hop.flows);
        }
    }

    /// Adds routes that arrive. `None` if one of their turns closes a cycle.
    fn enter(&mut self, target: Destination, sources: &[u32]) -> Option<()> {
        let graph = self.change.graph;
        let mut admitted = true;
        if target.is_host {
            self.flows.follow_tables(graph, self.tables, target, sources, |hop| {
                self.added[hop.channel] += i64::from(hop.flows);
                admitted &= hop.onward.is_none_or(|port| self.turns.admit(graph, hop.channel, port));
            });
        }
        admitted.then_some(())
    }

    /// Counts the hosts that came or went on a route that is as it was.
    fn recount_hosts(&mut self, target: Destination, leaf: u32) {
        let graph = self.change.graph;
        let more = i64::from(graph.senders[leaf as usize]) - i64::from(self.change.old_senders(leaf));
        if graph.connects(leaf, target) {
            graph.walk(self.tables, leaf, target, |channel| self.added[channel] += more);
        }
    }

    fn finish(self) -> ChannelLoad {
        let mut load = self.change.carry_load(self.staying);
        load.iter_mut().zip(self.added).for_each(|(load, added)| *load = (i64::from(*load) + added) as u32);
        ChannelLoad { routes: load, turns: self.turns }
    }
}
