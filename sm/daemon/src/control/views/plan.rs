//! What the manager would do, by the steps that it takes itself, short of sending anything.

use std::collections::BTreeSet;
use std::sync::Arc;

use mad_wire::smp::LftBlock;
use mad_wire::{Guid, PortNum};
use rsm_text::count;
use rustc_hash::FxHashSet;
use sm_api::{BusiestLink, CreditLoop, Grade, Note, Plan, Refusal};
use sm_core::Snapshot;
use sm_core::fabric::{Fabric, Paths, PortId};
use sm_core::plan::{LidBook, Lids, adopt, topology};
use sm_core::problems::describe_cycle;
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
    fabric.settle(&Paths::new(&fabric));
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

/// Routes from scratch, or from `previous`. A refusal shows the cycle of each engine that could deadlock.
fn route(fabric: &Fabric, wanted: Topology, previous: Option<&Routing>, options: &Options) -> Result<Routing, Refusal> {
    let routed = match previous {
        Some(previous) => sm_routing::repair(previous, wanted.clone(), options),
        None => sm_routing::route(wanted.clone(), options),
    };
    routed.map_err(|error| {
        let loops = error.rejected().iter().filter_map(|(engine, report)| {
            Some(format!(
                "\nthe credit loop of {}: {}",
                engine.name(),
                describe_cycle(fabric, &cycle(&wanted, report)?)
            ))
        });
        Refusal::refused(format!("{error}{}", loops.collect::<String>()))
    })
}

/// The routes that a change starts from.
struct Start {
    routing: Option<Arc<Routing>>,
    /// By the order of the whole fabric's switches. Empty for a switch that holds none.
    tables: Vec<Table>,
    /// Why the live tables cannot be kept.
    refused: Option<String>,
}

fn start(snapshot: &Snapshot, whole: &Topology, lids: &Lids) -> Start {
    let fabric = &snapshot.fabric;
    let held = |guid| fabric.switch(guid).map(|switch| switch.lft.clone()).unwrap_or_default();
    let tables = whole.switches.iter().map(|switch| held(switch.guid)).collect();
    let (routing, refused) = match &snapshot.plan {
        Some(plan) => (plan.routing.clone(), None),
        None => match adopt(fabric, lids, &snapshot.avoid, &snapshot.config.routing) {
            None => (None, None),
            Some(Ok(routing)) => (Some(Arc::new(routing)), None),
            Some(Err(report)) if report.credit_loop.is_some() => (None, Some("they have a credit loop".into())),
            Some(Err(report)) => {
                (None, Some(format!("{} would not arrive", count(report.unreachable + report.loops, "route"))))
            }
        },
    };
    Start { routing, tables, refused }
}

pub fn plan(snapshot: &Snapshot, without: &[String], engines: Option<&str>) -> Result<Plan, Refusal> {
    let (fabric, config) = (&snapshot.fabric, &snapshot.config);
    let named = engines.map(|list| sm_config::with_engines(&config.routing, list)).transpose();
    let named = named.map_err(|errors| Refusal::usage("no plan was made").because(&errors))?;
    let (options, notes) = named.as_ref().map_or((&config.routing, &[][..]), |(options, notes)| (options, notes));
    let gone = names::cables(fabric, without)?;
    let lids = snapshot.plan.as_ref().map(|plan| plan.lids.clone()).unwrap_or_else(|| {
        Arc::new(Lids::assign(fabric, &config.subnet, &LidBook::new(), config.subnet.reassign_lids))
    });
    let whole = topology(fabric, &lids, &snapshot.avoid);
    let mut start = start(snapshot, &whole, &lids);
    let is_live = fabric.ports().any(|(id, node, port)| port.is_active() && !node.is_base_port0(id.port));
    if !is_live && !gone.is_empty() {
        // A fabric that nobody has set up loses its cables after it has been routed.
        let routing = route(fabric, whole.clone(), None, options)?;
        (start.tables, start.routing) = (routing.tables().into(), Some(Arc::new(routing)));
    }

    let rest = remainder(fabric, &gone);
    let previous = start.routing.as_deref().filter(|_| named.is_none() || !is_live);
    let after = route(fabric, topology(&rest, &lids, &snapshot.avoid), previous, options)?;
    let is_lost = |id| !gone.is_empty() && rest.port(id).is_none_or(|port| port.peer.is_none() && id.port.0 > 0);
    let cut_off = fabric.end_ports().filter(|&(id, node, _)| node.is_host() && is_lost(id));
    let written = blocks_written(&whole, &start.tables, &after);
    let has_routes = start.tables.iter().any(|table| !table.is_empty());
    let is_gradable =
        has_routes && (start.routing.is_some() || sm_routing::verify(&whole, &start.tables).unreachable == 0);
    Ok(Plan {
        switches: fabric.switches().count(),
        hosts: fabric.nodes().filter(|node| node.is_host()).count(),
        without: gone.iter().map(|&id| cable(fabric, id)).collect(),
        engine: after.engine().name().into(),
        reason: after.reason().into(),
        cut_off: cut_off.map(|(id, ..)| port(fabric, id)).collect(),
        manager_cut_off: is_live && is_lost(fabric.local),
        routes_moved: start.routing.as_ref().map(|before| sm_routing::moved(before, &after)),
        routes: routes(after.topology()),
        blocks_written: written.iter().sum(),
        switches_written: written.iter().filter(|&&blocks| blocks > 0).count(),
        before: is_gradable.then(|| grade(fabric, &whole, &start.tables)),
        after: grade(fabric, after.topology(), after.tables()),
        credit_loops: credit_loops(fabric, &after),
        takeover: (is_live && snapshot.plan.is_none()).then(|| takeover(snapshot, &lids, start.refused)),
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
