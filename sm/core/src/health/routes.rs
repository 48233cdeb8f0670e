//! The forwarding tables that the switches hold, whoever wrote them.

use std::collections::BTreeSet;

use mad_wire::{Guid, PortNum};
use sm_config::Subnet;
use sm_routing::{Author, EndpointKind, Gain, Table, Topology};

use super::case::Case;
use super::finding::some_of;
use super::{Kind, Reroute, Severity};
use crate::fabric::{PortId, Switch};
use crate::plan::describe_cycle;
use crate::plan::{self, Avoid, Earlier, LidMap, Lids};

/// The fabric with the LIDs that its ports hold now.
fn live_topology(case: &Case) -> Topology {
    let snapshot = case.evidence.snapshot;
    let lids = Lids::assign(case.fabric, &Subnet::default(), &LidMap::new(), Earlier::Nothing);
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

/// Multicast packets take turns that no unicast route does, so sound unicast routes alone do not rule out a deadlock.
fn multicast(case: &mut Case) {
    let Some(trees) = &case.evidence.multicast else {
        let message = "the multicast tables were not read, so only unicast routes were checked for credit loops".into();
        let action = "If the master is rsm, run the doctor beside it.";
        return case.add(Kind::NotChecked, Severity::Note, &[], message, action);
    };
    if !trees.may_deadlock.is_empty() {
        let mlids = some_of(trees.may_deadlock.iter().map(|mlid| format!("{:#06x}", mlid.0)));
        let message = format!(
            "multicast to MLID {mlids} may deadlock: no tree was found that is sure to close no credit loop with the \
             unicast routes"
        );
        let action = "Route with the `auto` engine, which leaves room for multicast, and run `rsmctl sweep --reroute`.";
        case.add(Kind::CreditLoop, Severity::Warning, &[], message, action);
    }
    if trees.has_failing_switch {
        let message = "a switch's multicast table could not be read or written, so it was not checked for credit loops";
        case.add(Kind::NotChecked, Severity::Note, &[], message.into(), "`rsmctl events` names the switch.");
    }
}

/// Says what routing from scratch would gain, if that is much.
pub(super) fn crowding(case: &mut Case) {
    match &case.evidence.reroute {
        Reroute::NotAdvised => {}
        Reroute::NotGradedYet => {
            let message = "what routing from scratch would gain is still being worked out".into();
            case.add(Kind::NotChecked, Severity::Note, &[], message, "Run the doctor again later.");
        }
        Reroute::Advised { gain: Gain { now, from_scratch }, author } => {
            let message = format!(
                "routing from scratch would take the worst link from {:.2} flows to {:.2}, random traffic from {:.0}% \
                 of line rate to {:.0}%, and shifts from {:.0}% to {:.0}%",
                now.shift_worst,
                from_scratch.shift_worst,
                now.random_bw * 100.0,
                from_scratch.random_bw * 100.0,
                now.shift_bw * 100.0,
                from_scratch.shift_bw * 100.0,
            );
            let action = match author {
                Author::Other => {
                    "rsm does not improve tables that may be another manager's. Run `rsmctl sweep --reroute`."
                }
                Author::Rsm if !case.evidence.snapshot.config.manager.improve_routes => {
                    "Run `rsmctl sweep --reroute`, or turn `routing.improve` on."
                }
                Author::Rsm => {
                    "rsm improves its routes once the fabric is quiet. If this stays, run `rsmctl sweep --reroute`."
                }
            };
            case.add(Kind::CrowdedRoutes, Severity::Note, &[], message, action);
        }
    }
}

/// Whether every switch holds the routes that the master has verified.
fn holds_plan(case: &Case) -> bool {
    let Some(plan) = case.evidence.snapshot.plan.as_ref().filter(|plan| plan.routing_error.is_none()) else {
        return false;
    };
    case.fabric.switches().all(|(node, switch)| plan.table(node.guid()).is_some_and(|table| switch.holds(table)))
}

pub(super) fn check(case: &mut Case) {
    let fabric = case.fabric;
    if fabric.switches().next().is_none() {
        return;
    } else if fabric.switches().all(|(_, switch)| switch.lft.is_empty()) {
        let message = "no forwarding tables were read, so the routes were not checked".into();
        return case.add(Kind::NotChecked, Severity::Note, &[], message, "Run the doctor beside the master.");
    }
    if case.evidence.trusts_plan && holds_plan(case) {
        return multicast(case);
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
    multicast(case);
    let explained = [Kind::Unrouted, Kind::FailingNode, Kind::DuplicateLid].into_iter().any(|kind| case.has(kind));
    if report.unreachable + report.loops == 0 || explained {
        return;
    }
    // Many engines leave out routes between spines on purpose, so only those between hosts count.
    let hosts = || topology.endpoints.iter().filter(|endpoint| endpoint.kind == EndpointKind::Host);
    let leaves: BTreeSet<Guid> = hosts().map(|host| guid(host.switch)).collect();
    let mut is_any_hidden = false;
    let lost = hosts().flat_map(|host| leaves.iter().map(move |&leaf| (leaf, host))).find_map(|(leaf, host)| {
        let from = PortId::new(leaf, PortNum::MANAGEMENT);
        let why = case.evidence.snapshot.walk(from, host.lid, |_| ()).err()?;
        let is_hidden = case.leads_out_of_sight(why);
        is_any_hidden |= is_hidden;
        (!is_hidden).then_some((from, host, why))
    });
    if is_any_hidden {
        let message = "the routes that cross a silent switch were not checked".into();
        case.add(Kind::NotChecked, Severity::Note, &[], message, "Run the doctor again when that switch answers.");
    }
    if let Some((from, host, why)) = lost {
        let leaf = fabric.node_label(from.node);
        let name = fabric.node_label(host.node);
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
