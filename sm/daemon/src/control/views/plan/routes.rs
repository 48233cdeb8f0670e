//! The planned routes against the forwarding tables that the switches hold.

use std::collections::BTreeMap;

use mad_wire::smp::LftBlock;
use mad_wire::{Guid, Lid, PortNum};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use sm_api::{BusiestLink, CreditLoop, Grade};
use sm_core::fabric::{Fabric, PortId, Switch};
use sm_core::plan::{Avoid, Lids};
use sm_core::program::{self, Change, Context};
use sm_routing::{Endpoint, EndpointKind, Lft, Options, Routing, Topology};

use crate::control::views::{cable, port, quality};

/// The fabric with the plan's LIDs and forwarding tables.
pub(super) fn brought_up(Context { fabric, plan }: Context) -> Fabric {
    let mut after = fabric.clone();
    for (id, ..) in fabric.end_ports() {
        if let (Some(port), Some((lid, lmc))) = (after.port_mut(id), plan.lids.of(id)) {
            port.info_mut().lid = lid;
            port.info_mut().lmc = lmc;
        }
        if let (Some(switch), Some(table)) = (after.switch_mut(id.node), plan.table(id.node)) {
            switch.lft = table.clone();
            switch.info.linear_fdb_top = Lid(table.len().saturating_sub(1) as u16);
        }
    }
    after
}

/// For port 0 of each switch that would be written to, the number of blocks.
pub(super) fn blocks_written(context: Context) -> BTreeMap<PortId, usize> {
    let mut written = BTreeMap::new();
    for (id, change) in program::preview(context) {
        if let Change::LftBlocks(blocks) = change {
            written.insert(id, blocks);
        }
    }
    written
}

fn hosts(topology: &Topology) -> Vec<&Endpoint> {
    topology.endpoints.iter().filter(|endpoint| endpoint.kind == EndpointKind::Host).collect()
}

/// The switches with hosts, by index.
fn leaves(topology: &Topology) -> Vec<u32> {
    let mut leaves: Vec<u32> = hosts(topology).iter().map(|host| host.switch).collect();
    leaves.sort_unstable();
    leaves.dedup();
    leaves
}

/// The routes from each switch with hosts to the hosts of the others.
pub(super) fn total(topology: &Topology) -> usize {
    hosts(topology).len() * leaves(topology).len().saturating_sub(1)
}

/// The base LID and the LMC that the ports hold, by port GUID.
struct HeldLids(FxHashMap<Guid, (Lid, u8)>);

impl HeldLids {
    fn new(fabric: &Fabric) -> HeldLids {
        HeldLids(fabric.end_ports().map(|(_, _, port)| (port.guid, (port.info.lid, port.info.lmc))).collect())
    }

    /// Each LID that an endpoint holds, with the planned LID that has the same path bits.
    fn pairs(&self, endpoint: &Endpoint) -> Vec<(Lid, Lid)> {
        // A virtual function is no port of the fabric, and keeps its LID.
        let (lid, lmc) = self.0.get(&endpoint.guid).copied().unwrap_or((endpoint.lid, endpoint.lmc));
        if lid.is_unicast() { lid.range(lmc).zip(endpoint.lid.range(endpoint.lmc)).collect() } else { Vec::new() }
    }
}

/// How many of the routes of [`total`] would take other cables, for any of the host's LIDs. A route that is missing or
/// could not be read counts as moved. A host that has no LID yet has no routes to move.
pub(super) fn moved(held: &Fabric, planned: &Routing) -> usize {
    let topology = planned.topology();
    let held_lids = HeldLids::new(held);
    let switches: Vec<Option<&Switch>> = topology.switches.iter().map(|switch| held.switch(switch.guid)).collect();
    let leaves = leaves(topology);
    let moved_to = |host: &&Endpoint| {
        let pairs = held_lids.pairs(host);
        let moves = |leaf: u32| pairs.iter().any(|&lids| differs(&switches, planned, leaf, lids));
        leaves.iter().filter(|&&leaf| leaf != host.switch && moves(leaf)).count()
    };
    hosts(topology).par_iter().map(moved_to).sum()
}

/// Follows a planned route from the switch `at`, and says whether some switch on it forwards by another port now.
fn differs(held: &[Option<&Switch>], planned: &Routing, mut at: u32, (held_lid, planned_lid): (Lid, Lid)) -> bool {
    for _ in 0..held.len() {
        let entry = planned.tables()[at as usize].get(planned_lid.index());
        let out = entry.map_or(PortNum::NONE, |&port| PortNum(port));
        if held[at as usize].and_then(|switch| switch.route(held_lid)).unwrap_or(PortNum::NONE) != out {
            return true;
        }
        let links = &planned.topology().switches[at as usize].links;
        match links.binary_search_by_key(&out, |link| link.port) {
            Ok(found) => at = links[found].peer,
            Err(_) => break,
        }
    }
    false
}

/// The grade of the tables that the switches hold, if they connect the hosts. `lids` are the planned ones.
pub(super) fn grade_held(held: &Fabric, lids: &Lids) -> Option<Grade> {
    if held.switches().all(|(_, switch)| switch.lft.is_empty()) {
        return None;
    }
    let topology = sm_core::plan::topology(held, lids, &Avoid::default());
    let held_lids = HeldLids::new(held);
    let pairs: Vec<(Lid, Lid)> = topology.endpoints.iter().flat_map(|endpoint| held_lids.pairs(endpoint)).collect();
    let are_lids_kept = pairs.iter().all(|(held, planned)| held == planned);
    let mut tables = Vec::new();
    for switch in &topology.switches {
        let switch = held.switch(switch.guid)?;
        tables.push(if are_lids_kept { switch.lft.clone() } else { renumbered(switch, &pairs) });
    }
    // Some of OpenSM's engines leave switches without routes to each other, which adoption allows for.
    let is_gradable = sm_routing::verify(&topology, &tables).unreachable == 0
        || sm_routing::adopt(topology.clone(), tables.clone(), &Options::default()).is_ok();
    is_gradable.then(|| grade(held, &topology, &tables))
}

/// The switch's table, with the entry of each held LID moved to the planned one.
fn renumbered(switch: &Switch, pairs: &[(Lid, Lid)]) -> Lft {
    let highest = pairs.iter().map(|(_, planned)| planned.index()).max().unwrap_or(0);
    let mut table = vec![PortNum::NONE.0; (highest + 1).next_multiple_of(LftBlock::LEN)];
    for &(held, planned) in pairs {
        table[planned.index()] = switch.route(held).unwrap_or(PortNum::NONE).0;
    }
    table.into()
}

pub(super) fn grade(fabric: &Fabric, topology: &Topology, tables: &[Lft]) -> Grade {
    let grade = sm_routing::grade(topology, tables);
    let link = |(at, number, routes)| BusiestLink { ports: cable(fabric, port_at(topology, at, number)), routes };
    Grade { bandwidth: quality::bandwidth(&grade), busiest_link: grade.busiest.map(link) }
}

pub(super) fn credit_loops(fabric: &Fabric, routing: &Routing) -> Vec<CreditLoop> {
    let mut loops = Vec::new();
    for (engine, report) in routing.rejected() {
        if let Some(cycle) = &report.credit_loop {
            let ports = cycle.iter().map(|&(at, number)| port(fabric, port_at(routing.topology(), at, number)));
            loops.push(CreditLoop { engine: engine.name().into(), ports: ports.collect() });
        }
    }
    loops
}

fn port_at(topology: &Topology, switch: u32, number: PortNum) -> PortId {
    PortId::new(topology.switches.get(switch as usize).map_or(Guid(0), |switch| switch.guid), number)
}
