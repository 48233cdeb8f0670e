//! Finds ways for the routes that a change has broken, and for new destinations.

use super::change::{Change, Entry};
use super::tree::SEARCH_BUDGET;
use crate::graph::Destination;
use crate::lft::NO_ROUTE;
use crate::planner::{NoAllowedPath, Planner, Scope, length};
use crate::verify::Verification;
use crate::{Lft, Routing, engines};

impl Change<'_> {
    /// Repairs only the destinations that the change touches, and carries the previous channel load over. That is
    /// quick, but the previous turns include some of routes that have since moved, and those may bar a way.
    ///
    /// `severed` are the entries that named an unplugged port.
    pub fn reconnect_incrementally(&self, tables: Vec<Lft>, severed: &[Entry]) -> Result<Planner<'_>, NoAllowedPath> {
        let graph = self.graph;
        let mut planner = Planner::new(graph, tables, self.carry_channel_load());
        planner.channel_load.turns.set_search_budget(SEARCH_BUDGET);
        let mut suspects = self.new_destinations.clone();
        if self.same_switches {
            for &destination in &self.lost_destinations {
                planner.subtract_flows(destination, &graph.leaves);
            }
        }
        for &destination in &suspects {
            planner.add_flows(destination, &graph.leaves);
        }
        // Repairing a fault is urgent, so new hosts that come with one get whatever routes a search finds.
        if severed.is_empty() {
            self.place_new_hosts(&mut planner);
        }
        if self.joins_islands {
            return self.restore(planner, Scope::BrokenRoutes, graph.destinations().collect());
        }
        for entries in self.faults(&planner.tables, severed).chunk_by(Entry::same_lid) {
            if let Some(destination) =
                graph.destination(entries[0].lid).filter(|&destination| self.is_known(destination))
            {
                let old_length = |at| self.old_length(at, destination);
                planner.reroute(destination, &Entry::switches(entries), Scope::BrokenRoutes, old_length)?;
            }
        }
        // The entries of a switch that had no hosts may take turns that host traffic cannot.
        let new_leaves: Vec<u32> =
            graph.leaves.iter().copied().filter(|&leaf| self.old_host_count(leaf) == 0).collect();
        if !new_leaves.is_empty() {
            let known = graph.host_destinations().filter(|&destination| self.is_known(destination));
            suspects.extend(known.filter(|&destination| !planner.admit_tables(destination, &new_leaves)));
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
        let hosts: Vec<Destination> = self.new_destinations.iter().copied().filter(lacks_routes).collect();
        if hosts.is_empty() {
            return;
        }
        let Some(dmodk) = engines::route_new_hosts(self.topology, graph, &hosts) else { return };
        for (index, &host) in hosts.iter().enumerate() {
            let entry = |at: u32| dmodk.entries[at as usize][index];
            let mut downlink = None;
            if let Some(&sender) = graph.leaves.iter().find(|&&leaf| leaf != host.home) {
                graph.walk_by(entry, sender, host, |channel| downlink = Some(channel));
            }
            // The load of a downlink tells how many LIDs are reached through it.
            let senders = graph.host_count() as u32 - graph.host_counts[host.home as usize];
            let lids_behind =
                downlink.map_or(0, |channel| (planner.channel_load.routes[channel] + senders / 2) / senders.max(1));
            let base = graph.destination(host.index() - usize::from(host.offset)).unwrap_or(host);
            if lids_behind < dmodk.hosts_per_uplink * graph.lids_of(base).count() as u32 {
                planner.subtract_flows(host, &graph.leaves);
                for (at, table) in (0..).zip(&mut planner.tables) {
                    table.set(host.index(), entry(at));
                }
                planner.add_flows(host, &graph.leaves);
            }
        }
    }

    /// Repairs the tables from a full `verification` of them. That is slower than [`Change::reconnect_incrementally`],
    /// but only the turns that routes really take can bar a way.
    pub fn reconnect_by_recount(
        &self,
        verification: Verification,
        tables: Vec<Lft>,
        scope: Scope,
    ) -> Result<Planner<'_>, NoAllowedPath> {
        let all_are_suspect = verification.report.credit_loop.is_some() || !self.distrusted.is_empty();
        let suspects = if all_are_suspect { self.graph.destinations().collect() } else { verification.faulty };
        let mut planner = Planner::new(self.graph, tables, verification.channel_load);
        planner.channel_load.turns.set_search_budget(SEARCH_BUDGET);
        self.restore(planner, scope, suspects)
    }

    /// The entries that are blank, or lead to a switch that is no longer trusted, in order.
    fn faults(&self, tables: &[Lft], severed: &[Entry]) -> Vec<Entry> {
        let graph = self.graph;
        let mut faults = severed.to_vec();
        faults.retain(|entry| tables[entry.switch as usize][entry.lid] == NO_ROUTE);
        faults.extend(self.new_switches().flat_map(|switch| Entry::naming(tables, switch, NO_ROUTE)));
        for &untrusted in &self.distrusted {
            let entries = graph.cables(untrusted).iter().flat_map(|c| Entry::naming(tables, c.peer, c.peer_port));
            faults.extend(entries.filter(|entry| graph.destination(entry.lid).is_some_and(|to| to.home != untrusted)));
        }
        faults.sort_unstable();
        faults
    }

    /// Gives every switch a working entry for each of `destinations`.
    fn restore<'p>(
        &self,
        mut planner: Planner<'p>,
        scope: Scope,
        mut destinations: Vec<Destination>,
    ) -> Result<Planner<'p>, NoAllowedPath> {
        // New neighbours are routed one after another, which spreads them. The others keep to the order of the tables.
        destinations.sort_by_cached_key(|&t| (!self.is_known(t)).then_some((t.offset, t.home, t.port)));
        for destination in destinations {
            let scope = if self.is_known(destination) { scope } else { Scope::AllRoutes };
            if planner.restore(destination, scope, |at| self.old_length(at, destination)).is_err() {
                // Hosts that come and go are fitted into the channel order that there is.
                if !self.keeps_cabling() {
                    return Err(NoAllowedPath);
                }
                planner.escape(destination)?;
            }
        }
        Ok(planner)
    }

    /// The length that the path from a switch had, or `u64::MAX` if there was none, so that any new path will do.
    pub fn old_length(&self, switch: u32, destination: Destination) -> u64 {
        let Routing { graph, tables, .. } = self.previous;
        if self.is_known(destination)
            && let Some(old_destination) = graph.destination(destination.index())
            && let Some(was) = self.old_index[switch as usize]
            && graph.connects(was, old_destination)
        {
            length(graph, tables, was, old_destination)
        } else {
            u64::MAX
        }
    }
}
