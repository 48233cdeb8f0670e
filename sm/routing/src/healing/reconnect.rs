//! Finds ways for the routes that a change has broken, and for new destinations.

use super::change::{Change, Entry};
use super::tree::ALLOWANCE;
use crate::graph::Destination;
use crate::lft::NO_ROUTE;
use crate::planner::{Planner, Scope, Stuck, length};
use crate::verify::Verification;
use crate::{Lft, Routing, engines};

impl Change<'_> {
    /// Looks only at the destinations that the change touches. It keeps clear of every turn that is on record, though
    /// some belong to routes that have since moved.
    pub fn reconnect_incrementally(&self, tables: Vec<Lft>, severed: &[Entry]) -> Result<Planner<'_>, Stuck> {
        let graph = self.graph;
        let mut planner = Planner::new(graph, tables, self.carry_channel_load());
        planner.channel_load.turns.allow(ALLOWANCE);
        let mut suspects = self.new_targets.clone();
        if self.same_switches {
            self.lost_targets.iter().for_each(|&target| planner.subtract_flows(target, &graph.leaves));
        }
        suspects.iter().for_each(|&target| planner.add_flows(target, &graph.leaves));
        // A fault comes first, and new hosts then make do with the routes that a search finds.
        if severed.is_empty() {
            self.place_new_hosts(&mut planner);
        }
        if self.joins_islands {
            return self.restore(planner, Scope::BrokenRoutes, graph.targets().collect());
        }
        for entries in self.faults(&planner.tables, severed).chunk_by(Entry::same_lid) {
            if let Some(target) = graph.target(entries[0].lid).filter(|&target| self.is_known(target)) {
                let was = |at| self.old_length(at, target);
                planner.reroute(target, &Entry::switches(entries), Scope::BrokenRoutes, was)?;
            }
        }
        // The entries of a switch that had no hosts may take turns that host traffic cannot.
        let woken: Vec<u32> = graph.leaves.iter().copied().filter(|&leaf| self.old_senders(leaf) == 0).collect();
        if !woken.is_empty() {
            let known = graph.host_targets().filter(|&target| self.is_known(target));
            suspects.extend(known.filter(|&target| !planner.admit_tables(target, &woken)));
        }
        self.restore(planner, Scope::BrokenRoutes, suspects)
    }

    /// On a tree, gives each host that has no routes yet those of D-mod-K, unless others have taken its place.
    fn place_new_hosts(&self, planner: &mut Planner) {
        let graph = self.graph;
        // A host that is back from a reboot, or in another port of the same switch, finds its routes in place.
        let lacks_routes = |host: &Destination| {
            let port = host.entry(&planner.tables, host.home);
            host.is_host && (port == NO_ROUTE || graph.peer(host.home, port).is_some())
        };
        let hosts: Vec<Destination> = self.new_targets.iter().copied().filter(lacks_routes).collect();
        if hosts.is_empty() {
            return;
        }
        let Some(newcomers) = engines::route_newcomers(self.topology, graph, &hosts) else { return };
        for (index, &host) in hosts.iter().enumerate() {
            let entry = |at: u32| newcomers.entries[at as usize][index];
            let mut downlink = None;
            if let Some(&sender) = graph.leaves.iter().find(|&&leaf| leaf != host.home) {
                graph.walk_by(entry, sender, host, |channel| downlink = Some(channel));
            }
            // The load of a downlink tells how many LIDs are reached through it.
            let senders = graph.host_count() as u32 - graph.senders[host.home as usize];
            let lids_behind =
                downlink.map_or(0, |channel| (planner.channel_load.routes[channel] + senders / 2) / senders.max(1));
            let base = graph.target(host.index() - usize::from(host.offset)).unwrap_or(host);
            if lids_behind < newcomers.hosts_per_uplink * graph.lids_of(base).count() as u32 {
                planner.subtract_flows(host, &graph.leaves);
                for (at, table) in (0..).zip(&mut planner.tables) {
                    table.set(host.index(), entry(at));
                }
                planner.add_flows(host, &graph.leaves);
            }
        }
    }

    /// Keeps clear of just the turns that the `verification` of the tables found.
    pub fn reconnect_by_recount(
        &self,
        verification: Verification,
        tables: Vec<Lft>,
        scope: Scope,
    ) -> Result<Planner<'_>, Stuck> {
        let all_are_suspect = verification.report.credit_loop.is_some() || !self.distrusted.is_empty();
        let suspects = if all_are_suspect { self.graph.targets().collect() } else { verification.faulty };
        let mut planner = Planner::new(self.graph, tables, verification.channel_load);
        planner.channel_load.turns.allow(ALLOWANCE);
        self.restore(planner, scope, suspects)
    }

    /// The entries that are blank, or lead to a switch that is no longer trusted, in order.
    fn faults(&self, tables: &[Lft], severed: &[Entry]) -> Vec<Entry> {
        let graph = self.graph;
        let mut faults = severed.to_vec();
        faults.retain(|entry| tables[entry.switch as usize][entry.lid] == NO_ROUTE);
        faults.extend(self.new_switches().flat_map(|switch| Entry::naming(tables, switch, NO_ROUTE)));
        for &shunned in &self.distrusted {
            let entries = graph.cables(shunned).iter().flat_map(|c| Entry::naming(tables, c.peer, c.peer_port));
            faults.extend(entries.filter(|entry| graph.target(entry.lid).is_some_and(|to| to.home != shunned)));
        }
        faults.sort_unstable();
        faults
    }

    fn restore<'p>(
        &self,
        mut planner: Planner<'p>,
        scope: Scope,
        mut targets: Vec<Destination>,
    ) -> Result<Planner<'p>, Stuck> {
        // New neighbours are routed one after another, which spreads them. The others keep to the order of the tables.
        targets.sort_by_cached_key(|&t| (!self.is_known(t)).then_some((t.offset, t.home, t.port)));
        for target in targets {
            let scope = if self.is_known(target) { scope } else { Scope::AllRoutes };
            if planner.restore(target, scope, |at| self.old_length(at, target)).is_err() {
                // Hosts that come and go are fitted into the channel order that there is.
                if !self.keeps_cabling() {
                    return Err(Stuck);
                }
                planner.escape(target)?;
            }
        }
        Ok(planner)
    }

    /// The length that the path from a switch had. Any will do where there was none.
    pub fn old_length(&self, switch: u32, target: Destination) -> u64 {
        let Routing { graph, tables, .. } = self.previous;
        let old_target = graph.target(target.index()).filter(|_| self.is_known(target));
        let pair = self.was[switch as usize].zip(old_target).filter(|&(was, target)| graph.connects(was, target));
        pair.map_or(u64::MAX, |(was, target)| length(graph, tables, was, target))
    }
}
