//! Follows a change in the fabric, by the quickest way that gives sound tables.

use std::sync::Arc;

use super::change::{Change, Entry};
use super::tree::SEARCH_BUDGET;
use super::{new_cables, unused};
use crate::fault_memory::FaultMemory;
use crate::graph::Graph;
use crate::lft::NO_ROUTE;
use crate::planner::{Planner, Scope};
use crate::routing::Improvement;
use crate::verify::{ChannelLoad, SpanningTree, Verification};
use crate::{Error, Lft, Options, Routing, Topology, engines, route};

/// With no more hosts than this, a repair counts each shift to spread what it displaces. That takes milliseconds.
const FEW_HOSTS: usize = 1024;
/// On a mesh with more hosts times channels than this, a new cable gets its share from `improve`, not from the repair.
const LARGE_MESH: usize = 2_000_000;

/// Routes `topology` from the tables of `previous`. Switches match by GUID, and a table that does not change is shared.
///
/// It routes from scratch instead if the options differ, if most switches or hosts are new, or if it finds no way round
/// without a credit loop.
pub fn repair(previous: &Routing, topology: Topology, options: &Options) -> Result<Routing, Error> {
    let graph = Graph::tuned(&topology, &options.tuning);
    let change = Change::between(previous, &topology, &graph);
    let is_repairable = options.fingerprint() == previous.origin.options && !change.is_mostly_new();
    let repaired = if is_repairable { change.follow(options) } else { None };
    let Some((repair, memory)) = repaired else {
        return route(topology, options);
    };
    let memory = memory.after(&change, &repair.tables, &repair.differences);
    let tables = change.share_unchanged(repair.tables, &repair.differences);
    let origin = change.carry_origin(!repair.differences.is_empty());
    let improvement = if topology == *previous.topology { previous.improvement.clone() } else { Improvement::Unknown };
    let topology = Arc::new(topology);
    let graph = Arc::new(graph);
    let channel_load = Arc::new(repair.channel_load);
    Ok(Routing { topology, graph, tables, channel_load, tree: repair.tree, improvement, origin, memory })
}

/// Repaired tables that have passed verification, and the entries in which they differ from the previous ones.
pub(super) struct Repair {
    tables: Vec<Lft>,
    channel_load: ChannelLoad,
    tree: Option<Arc<SpanningTree>>,
    differences: Vec<Entry>,
}

impl Change<'_> {
    /// Tries the kinds of repair in turn, the least disruptive first. Gives the repair and the memory that still holds
    /// for it, or `None` if the fabric has to be routed from scratch.
    fn follow(&self, options: &Options) -> Option<(Repair, Arc<FaultMemory>)> {
        let memory = &self.previous.memory;
        let mut live = self.carry_tables();
        // The entries of unused LIDs go too, or they could form a loop when the port is next cabled.
        let severed = self.entries_to_unplugged(&live);
        for entry in &severed {
            live[entry.switch as usize].set(entry.lid, NO_ROUTE);
        }
        // Adopted entries may name a port that had no cable then.
        if !self.gained.is_empty() {
            unused::break_loops(self.graph, &mut live);
        }
        let without_memory = || {
            let sparing = self.spare_other_routes(&live, &severed, None);
            sparing.or_else(|| self.make_room(&live, &severed))
        };
        if self.gained.is_empty() {
            return Some((without_memory()?, memory.clone()));
        }
        if memory.explains(self)
            && let Some(repair) = self.spare_other_routes(&memory.recall(self, &live), &severed, Some(memory))
        {
            return Some((repair, memory.clone()));
        }
        Some((self.go_back_to_ideal(&live, options).or_else(without_memory)?, Arc::default()))
    }

    /// A repair that moves no working route to make way for a broken one. `memory` is given if the tables were recalled
    /// from it.
    fn spare_other_routes(&self, tables: &[Lft], severed: &[Entry], memory: Option<&FaultMemory>) -> Option<Repair> {
        let tree = self.rest_of_tree();
        if let Ok(planner) = self.reconnect_incrementally(tables.to_vec(), severed)
            && let Some(repair) = self.finish(planner, &tree, memory)
        {
            return Some(repair);
        }
        if memory.is_none() && !self.can_afford_tries() {
            return None;
        }
        let verification = Verification::of(self.graph, tables);
        // Recalled routes may clash with the detours round other faults, and are not worth moving those.
        if memory.is_some() && verification.report.credit_loop.is_some() {
            return None;
        }
        let planner = self.reconnect_by_recount(verification, tables.to_vec(), Scope::BrokenRoutes).ok()?;
        self.finish(planner, &tree, memory)
    }

    /// Returns a tree that is whole again to its tables from scratch, unless that would move too many routes.
    fn go_back_to_ideal(&self, live: &[Lft], options: &Options) -> Option<Repair> {
        let engine = self.previous.engine();
        let ideal = engines::ideal(engine, self.topology, self.graph, options)?;
        let tables = new_cables::ideal_if_few_routes_move(
            self.graph,
            live,
            ideal.tables,
            &ideal.channel_load,
            &self.gained,
            engine,
        )?;
        Some(Repair {
            differences: self.differences(&tables),
            tables,
            channel_load: ideal.channel_load,
            tree: ideal.tree.map(Arc::new),
        })
    }

    /// Moves onto the gained channels what `memory` has not put back, verifies the tables, and fits a spanning tree
    /// like `model`. `None` also if the previous routes had such a tree and these leave no room for one.
    pub fn finish(&self, mut planner: Planner, model: &SpanningTree, memory: Option<&FaultMemory>) -> Option<Repair> {
        let graph = self.graph;
        let is_large_mesh = || graph.work_of_a_pass() > LARGE_MESH && !engines::is_tree(graph);
        let owed_a_share = if self.gained.is_empty() || is_large_mesh() {
            Vec::new()
        } else if let Some(memory) = memory {
            let on_detours = memory.on_detours(self, &planner.tables);
            new_cables::shorten(&mut planner, &self.gained, on_detours);
            memory.owed_a_share(self, &planner.tables)
        } else {
            graph.destinations().collect()
        };
        if !owed_a_share.is_empty() {
            planner.channel_load = Verification::of(graph, &planner.tables).if_sound()?;
            if let Some(turns) = planner.channel_load.turns.with(graph, &model.turns(graph)) {
                planner.channel_load.turns = turns;
            }
            planner.channel_load.turns.set_search_budget(SEARCH_BUDGET);
            new_cables::share_out(&mut planner, &self.gained, owed_a_share);
        }
        if self.gained.is_empty() && !self.unplugged.is_empty() {
            self.spread_displaced_routes(&mut planner);
        }
        let Planner { tables, mut channel_load, .. } = planner;
        channel_load.turns.set_search_budget(usize::MAX);
        let differences = self.differences(&tables);
        let mut channel_load = self.recheck(&tables, &differences, channel_load.turns)?;
        let mut tree = self.fit_tree(&mut channel_load.turns, model);
        if tree.is_none() && self.previous.tree.is_some() {
            // The turns of routes that have since moved may be all that is in the way.
            channel_load = Verification::of(graph, &tables).if_sound()?;
            tree = Some(self.fit_tree(&mut channel_load.turns, model)?);
        }
        Some(Repair { channel_load, tables, tree, differences })
    }

    /// On a small tree, keeps the routes that this repair moves from meeting those that other faults have displaced.
    fn spread_displaced_routes(&self, planner: &mut Planner) {
        if self.graph.host_count() <= FEW_HOSTS && !self.graph.has_port_costs() && engines::is_tree(self.graph) {
            let displaced: Vec<_> = self.differences(&planner.tables).iter().map(|e| (e.switch, e.lid)).collect();
            planner.spread(&self.graph.hosts_by_name(self.topology), &displaced, 1);
        }
    }

    /// Replaces each table that equals its previous one by that one, so that the two share memory and compare at once.
    fn share_unchanged(&self, mut tables: Vec<Lft>, differences: &[Entry]) -> Vec<Lft> {
        let mut differs = vec![false; tables.len()];
        for entry in differences {
            differs[entry.switch as usize] = true;
        }
        for (at, table) in (0..).zip(&mut tables) {
            if let Some(old) = self.old_table(at).filter(|old| !differs[at as usize] && old.len() == table.len()) {
                table.clone_from(old);
            }
        }
        tables
    }
}
