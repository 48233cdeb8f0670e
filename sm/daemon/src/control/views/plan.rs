//! What the manager would do, by the steps that it takes itself, short of sending anything.

use std::collections::BTreeSet;
use std::sync::Arc;

use mad_wire::smp::LftBlock;
use mad_wire::{Guid, PortNum};
use rustc_hash::FxHashSet;
use sm_api::{BusiestLink, CreditLoop, Grade, Note, Plan, Refusal};
use sm_config::Config;
use sm_core::Snapshot;
use sm_core::fabric::{Fabric, Paths, PortId};
use sm_core::plan::{Avoid, PlanInput, RoutingNote, Scope};
use sm_core::sweep::Saved;
use sm_routing::{EndpointKind, Engine, Options, Report, Routing, Table, Topology};

use super::takeover::takeover;
use super::{cable, names, port, quality};

/// The part that keeps the most hosts when these cables go. That need not be the manager's.
fn remainder(whole: &Fabric, cables: &BTreeSet<PortId>) -> Fabric {
    let mut fabric = whole.clone();
    if cables.is_empty() {
        return fabric;
    }
    cables.iter().for_each(|&id| _ = fabric.unlink(id));
    let (mut seen, mut best) = (FxHashSet::default(), None);
    for (first, _) in fabric.switches() {
        let (mut queue, mut size) = (vec![first], (0, 0));
        while let Some(node) = queue.pop() {
            if seen.insert(node.guid()) {
                let peers = node.ports().filter_map(|(_, port)| fabric.node(port.peer?.node));
                size = (size.0 + peers.clone().filter(|peer| peer.is_host()).count(), size.1 + 1);
                queue.extend(peers.filter(|peer| peer.is_switch()));
            }
        }
        best = best.max(Some((size, first.guid())));
    }
    fabric.local = best.map_or(fabric.local, |(_, switch)| PortId::new(switch, PortNum::MANAGEMENT));
    fabric.drop_unreachable(&Paths::new(&fabric));
    fabric
}

fn cycle(topology: &Topology, report: &Report) -> Option<Vec<PortId>> {
    Some(report.credit_loop.as_ref()?.iter().map(|&(at, number)| port_at(topology, at, number)).collect())
}

fn port_at(topology: &Topology, switch: u32, number: PortNum) -> PortId {
    PortId::new(topology.switches.get(switch as usize).map_or(Guid(0), |switch| switch.guid), number)
}

fn grade(fabric: &Fabric, topology: &Topology, tables: &[Table]) -> Grade {
    let grade = sm_routing::grade(topology, tables);
    let link = |(at, number, routes)| BusiestLink { ports: cable(fabric, port_at(topology, at, number)), routes };
    Grade { bandwidth: quality::bandwidth(&grade), busiest_link: grade.busiest.map(link) }
}

/// The plan's routes. A refusal shows the cycle of each engine that could deadlock.
fn routes_of(plan: &sm_core::plan::Plan) -> Result<Arc<Routing>, Refusal> {
    let Some(error) = &plan.routing_error else {
        return plan.routing.clone().ok_or_else(|| Refusal::refused("no routes were made"));
    };
    let loops = error.rejections.iter().filter(|rejection| !rejection.cycle.is_empty());
    let loops = loops.map(|it| format!("\nthe credit loop of {}: {}", it.engine.name(), it.cycle_text));
    Err(Refusal::refused(format!("{}{}", error.reason, loops.collect::<String>())))
}

/// `saved` is what this manager would start a term with.
pub fn plan(snapshot: &Snapshot, saved: Saved, without: &[String], engines: Option<&str>) -> Result<Plan, Refusal> {
    let fabric = &snapshot.fabric;
    let named = engines.map(|list| sm_config::with_engines(&snapshot.config.routing, list)).transpose();
    let named = named.map_err(|errors| Refusal::usage("no plan was made").because(&errors))?;
    let notes = named.as_ref().map_or(&[][..], |(_, notes)| notes);
    let config = match &named {
        Some((routing, _)) => Arc::new(Config { routing: routing.clone(), ..Config::clone(&snapshot.config) }),
        None => snapshot.config.clone(),
    };
    let gone = names::cables(fabric, without)?;
    let is_live = fabric.ports().any(|(id, node, port)| port.is_active() && !node.is_base_port0(id.port));

    let previous = snapshot.plan.clone().map(Arc::new);
    let input = PlanInput {
        fabric: fabric.clone(),
        config,
        lid_map: previous.as_ref().map_or(saved.lid_map, |plan| plan.lid_map.clone()),
        avoid: match previous {
            Some(_) => snapshot.avoid.clone(),
            None => Avoid { drained: saved.drains.ends, ..Avoid::default() },
        },
        scope: match (&previous, &named) {
            (None, _) if snapshot.config.subnet.reassign_lids => Scope::ReassignLids,
            (_, Some(_)) => Scope::Reroute,
            (_, None) => Scope::Keep,
        },
        previous,
    };
    // Cables are taken away from the fabric as this manager would have it.
    let whole = Arc::new(sm_core::plan::plan(input.clone()));
    let planned = if gone.is_empty() {
        whole.clone()
    } else {
        let rest =
            PlanInput { fabric: remainder(fabric, &gone), previous: Some(whole.clone()), scope: Scope::Keep, ..input };
        Arc::new(sm_core::plan::plan(rest))
    };
    let (whole_routes, after) = (routes_of(&whole)?, routes_of(&planned)?);
    let topology = whole_routes.topology();
    let held = |guid| fabric.switch(guid).map(|switch| switch.lft.clone()).unwrap_or_default();
    let (tables, before): (Vec<Table>, _) = if !is_live && !gone.is_empty() {
        (whole_routes.tables().into(), Some(whole_routes.clone()))
    } else {
        let adopted = || {
            sm_routing::adopt(
                topology.clone(),
                topology.switches.iter().map(|it| held(it.guid)).collect(),
                &Options::default(),
            )
            .ok()
            .map(Arc::new)
        };
        let before = snapshot.plan.as_ref().map_or_else(adopted, |plan| plan.routing.clone());
        (topology.switches.iter().map(|switch| held(switch.guid)).collect(), before)
    };
    let refused = whole.routing_notes.iter().find_map(|note| match note {
        RoutingNote::LiveTablesRefused(defect) => Some(format!("they {defect}")),
        _ => None,
    });
    let rest = remainder(fabric, &gone);
    let is_lost = |id| !gone.is_empty() && rest.port(id).is_none_or(|port| port.peer.is_none() && id.port.0 > 0);
    let cut_off = fabric.end_ports().filter(|&(id, node, _)| node.is_host() && is_lost(id));
    let written = blocks_written(topology, &tables, &after);
    let has_routes = tables.iter().any(|table| !table.is_empty());
    let is_gradable = has_routes && (before.is_some() || sm_routing::verify(topology, &tables).unreachable == 0);
    Ok(Plan {
        switches: fabric.switches().count(),
        hosts: fabric.nodes().filter(|node| node.is_host()).count(),
        without: gone.iter().map(|&id| cable(fabric, id)).collect(),
        engine: after.engine().name().into(),
        reason: after.reason().into(),
        cut_off: cut_off.map(|(id, ..)| port(fabric, id)).collect(),
        manager_cut_off: is_live && is_lost(fabric.local),
        routes_moved: before.as_ref().map(|before| sm_routing::moved(before, &after)),
        routes: routes(after.topology()),
        blocks_written: written.iter().sum(),
        switches_written: written.iter().filter(|&&blocks| blocks > 0).count(),
        before: is_gradable.then(|| grade(fabric, topology, &tables)),
        after: grade(fabric, after.topology(), after.tables()),
        credit_loops: credit_loops(fabric, &after),
        takeover: (is_live && snapshot.plan.is_none()).then(|| takeover(snapshot, &whole.lids, refused)),
        notes: Note::list(notes),
    })
}

/// Those from each switch with hosts to the hosts of the others.
fn routes(topology: &Topology) -> usize {
    let hosts = topology.endpoints.iter().filter(|endpoint| endpoint.kind == EndpointKind::Host);
    let leaves: FxHashSet<u32> = hosts.clone().map(|host| host.switch).collect();
    hosts.count() * leaves.len().saturating_sub(1)
}

fn credit_loops(fabric: &Fabric, routing: &Routing) -> Vec<CreditLoop> {
    let describe = |(engine, report): &(Engine, Report)| {
        let ports = cycle(routing.topology(), report)?.into_iter().map(|id| port(fabric, id)).collect();
        Some(CreditLoop { engine: engine.name().into(), ports })
    };
    routing.rejected().iter().filter_map(describe).collect()
}

/// For each switch of `after`, how many of its blocks differ from those that it holds.
fn blocks_written(whole: &Topology, held: &[Table], after: &Routing) -> Vec<usize> {
    let differing = |(switch, table): (&sm_routing::Switch, &Table)| {
        let at = whole.switches.binary_search_by_key(&switch.guid, |switch| switch.guid).ok();
        let mut held = at.map_or(&[][..], |at| &held[at]).chunks(LftBlock::LEN);
        table.chunks(LftBlock::LEN).filter(|&block| held.next() != Some(block)).count()
    };
    after.topology().switches.iter().zip(after.tables()).map(differing).collect()
}
