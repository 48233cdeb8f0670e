//! The forwarding tables that the switches hold, whoever wrote them.

use std::collections::BTreeSet;

use mad_wire::{Guid, PortNum};
use sm_config::Subnet;
use sm_routing::{EndpointKind, Table, Topology};

use super::case::Case;
use super::{Kind, Severity};
use crate::fabric::{PortId, Switch};
use crate::plan::describe_cycle;
use crate::plan::{self, Avoid, Earlier, LidMap, Lids};

/// The fabric with the LIDs that its ports hold now.
fn live_topology(case: &Case) -> Topology {
    let (snapshot, lids) =
        (case.evidence.snapshot, Lids::assign(case.fabric, &Subnet::default(), &LidMap::new(), Earlier::Nothing));
    let mut topology = plan::topology(case.fabric, &lids, &Avoid::default());
    topology.endpoints.retain_mut(|endpoint| {
        let port = snapshot.by_guid(endpoint.guid).and_then(|id| case.fabric.port(id));
        let port = port.filter(|port| port.info.lid == endpoint.lid && port.is_active());
        port.inspect(|port| endpoint.lmc = port.info.lmc).is_some()
    });
    topology
}

/// A switch ignores the entries above its LinearFDBTop.
fn table(switch: &Switch) -> Table {
    let top = switch.info.linear_fdb_top.index();
    if switch.lft.iter().skip(top + 1).all(|&port| port == PortNum::NONE.0) {
        return switch.lft.clone();
    }
    switch.lft.iter().enumerate().map(|(lid, &port)| if lid <= top { port } else { PortNum::NONE.0 }).collect()
}

pub(super) fn check(case: &mut Case) {
    let fabric = case.fabric;
    if fabric.switches().next().is_none() {
        return;
    } else if fabric.switches().all(|(_, switch)| switch.lft.is_empty()) {
        let message = "no forwarding tables were read, so the routes were not checked".into();
        return case.add(Kind::NotChecked, Severity::Note, &[], message, "Run the doctor beside the master.");
    }
    let topology = live_topology(case);
    let tables: Vec<Table> =
        topology.switches.iter().filter_map(|switch| fabric.switch(switch.guid)).map(table).collect();
    let report = sm_routing::verify(&topology, &tables);
    let guid = |at: u32| topology.switches.get(at as usize).map_or(Guid(0), |switch| switch.guid);
    if let Some(cycle) = report.credit_loop {
        let cycle: Vec<PortId> = cycle.into_iter().map(|(at, port)| PortId::new(guid(at), port)).collect();
        let message =
            format!("the live unicast routes hold a credit loop, and can deadlock: {}", describe_cycle(fabric, &cycle));
        let action = "Route with rsm's `auto` engine, or OpenSM's updn, ftree or nue. An engine that spreads paths over \
                      virtual lanes, such as dfsssp or lash, may be safe all the same: lanes are not checked.";
        case.add(Kind::CreditLoop, Severity::Warning, &cycle, message, action);
    }
    let explained = [Kind::Unrouted, Kind::FailingNode, Kind::DuplicateLid].into_iter().any(|kind| case.has(kind));
    if report.unreachable + report.loops == 0 || explained {
        return;
    }
    // Many engines leave out routes between spines on purpose, so only those between hosts count.
    let hosts = || topology.endpoints.iter().filter(|endpoint| endpoint.kind == EndpointKind::Host);
    let leaves: BTreeSet<Guid> = hosts().map(|host| guid(host.switch)).collect();
    let lost = hosts().flat_map(|host| leaves.iter().map(move |&leaf| (leaf, host))).find_map(|(leaf, host)| {
        let from = PortId::new(leaf, PortNum::MANAGEMENT);
        Some((from, host, case.evidence.snapshot.walk(from, host.lid, |_| ()).err()?))
    });
    if let Some((from, host, why)) = lost {
        let (leaf, name) = (fabric.node_label(from.node), fabric.node_label(host.node));
        let message =
            format!("some live routes do not arrive, such as from {leaf} to {name} (LID {}): {why}", host.lid);
        case.add(
            Kind::Unrouted,
            Severity::Error,
            &[from],
            message,
            "Have the master sweep the fabric, and see its log.",
        );
    }
}
