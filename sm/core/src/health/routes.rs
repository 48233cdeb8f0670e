//! The rules for the forwarding tables that the switches hold, whoever wrote them.

use std::collections::BTreeSet;
use std::sync::Arc;

use mad_wire::{Guid, PortNum};
use sm_config::Subnet;
use sm_routing::{Author, EndpointKind, Gain, Lft, Topology};

use super::diagnosis::Diagnosis;
use super::finding::some_of;
use super::{Kind, Reroute, Severity};
use crate::fabric::{PortId, Switch};
use crate::plan::describe_cycle;
use crate::plan::{self, Avoid, Earlier, LidMap, Lids};

/// The fabric with the LIDs that its ports hold now.
fn live_topology(diagnosis: &Diagnosis) -> Topology {
    let snapshot = diagnosis.evidence.snapshot;
    let lids = Lids::assign(diagnosis.fabric, &Subnet::default(), &LidMap::new(), Earlier::Nothing);
    let mut topology = plan::topology(diagnosis.fabric, &lids, &Avoid::default());
    Arc::make_mut(&mut topology.endpoints).retain_mut(|endpoint| {
        let port = snapshot.by_guid(endpoint.guid).and_then(|id| diagnosis.fabric.port(id));
        let Some(port) = port.filter(|port| port.info.lid == endpoint.lid && port.is_active()) else { return false };
        endpoint.lmc = port.info.lmc;
        true
    });
    topology
}

/// A switch ignores the entries above its LinearFDBTop.
fn table(switch: &Switch) -> Lft {
    let top = switch.info.linear_fdb_top.index();
    if switch.lft.iter().skip(top + 1).all(|&port| port == PortNum::NONE.0) {
        return switch.lft.clone();
    }
    switch.lft.iter().enumerate().map(|(lid, &port)| if lid <= top { port } else { PortNum::NONE.0 }).collect()
}

/// Multicast packets take turns that no unicast route does, so sound unicast routes alone do not rule out a deadlock.
fn multicast(diagnosis: &mut Diagnosis) {
    let Some(trees) = &diagnosis.evidence.multicast else {
        let message = "the multicast tables were not read, so only unicast routes were checked for credit loops".into();
        let action = "If the master is rsm, run the doctor beside it.";
        diagnosis.add(Kind::NotChecked, Severity::Note, &[], message, action);
        return;
    };
    if !trees.may_deadlock.is_empty() {
        let mlids = some_of(trees.may_deadlock.iter().map(|mlid| format!("{:#06x}", mlid.0)));
        let message = format!(
            "multicast to MLID {mlids} may deadlock: no tree was found that is sure to close no credit loop with the \
             unicast routes"
        );
        let action = "Route with the `auto` engine, which leaves room for multicast, and run `rsmctl sweep --reroute`.";
        diagnosis.add(Kind::CreditLoop, Severity::Warning, &[], message, action);
    }
    if trees.has_failing_switch {
        let message = "a switch's multicast table could not be read or written, so it was not checked for credit loops";
        diagnosis.add(Kind::NotChecked, Severity::Note, &[], message.into(), "`rsmctl events` names the switch.");
    }
}

/// Each figure is given as it is now and as it would be. One that would stay the same is left out.
fn describe_gain(busiest_link: [String; 2], all_to_all: [String; 2], random: [String; 2]) -> String {
    let figures = [
        ("in an all-to-all exchange the busiest link would carry", "flows at a time", busiest_link),
        ("in an all-to-all exchange the average flow would get", "of line rate", all_to_all),
        ("between random pairs of hosts the average flow would get", "of line rate", random),
    ];
    let mut message = String::from("routing from scratch would give better routes");
    let mut separator = ':';
    for (what, unit, [now, then]) in figures {
        if now != then {
            message += &format!("{separator} {what} {then} {unit} instead of {now}");
            separator = ';';
        }
    }
    message
}

/// Says what routing from scratch would gain, if that is much.
pub(super) fn crowding(diagnosis: &mut Diagnosis) {
    match &diagnosis.evidence.reroute {
        Reroute::NotAdvised => {}
        Reroute::NotGradedYet => {
            let message = "what routing from scratch would gain is still being worked out".into();
            diagnosis.add(Kind::NotChecked, Severity::Note, &[], message, "Run the doctor again later.");
        }
        Reroute::Advised { gain: Gain { now, from_scratch }, author } => {
            let message = describe_gain(
                [now.shift_worst, from_scratch.shift_worst].map(|flows| format!("{flows:.2}")),
                [now.shift_bw, from_scratch.shift_bw].map(|share| format!("{:.0}%", share * 100.0)),
                [now.random_bw, from_scratch.random_bw].map(|share| format!("{:.0}%", share * 100.0)),
            );
            let action = match author {
                Author::Other => {
                    "rsm does not improve tables that may be another manager's. Run `rsmctl sweep --reroute`."
                }
                Author::Rsm if !diagnosis.evidence.snapshot.config.manager.improve_routes => {
                    "Run `rsmctl sweep --reroute`, or turn `routing.improve` on."
                }
                Author::Rsm => {
                    "rsm improves its routes once the fabric is quiet. If this stays, run `rsmctl sweep --reroute`."
                }
            };
            diagnosis.add(Kind::CrowdedRoutes, Severity::Note, &[], message, action);
        }
    }
}

/// Whether every switch holds the routes that the master has verified.
fn holds_plan(diagnosis: &Diagnosis) -> bool {
    let Some(plan) = diagnosis.evidence.snapshot.plan.as_ref().filter(|plan| plan.routing_error.is_none()) else {
        return false;
    };
    diagnosis.fabric.switches().all(|(node, switch)| plan.table(node.guid()).is_some_and(|table| switch.holds(table)))
}

/// Looks for credit loops, and for routes that do not arrive.
pub(super) fn check(diagnosis: &mut Diagnosis) {
    let fabric = diagnosis.fabric;
    if fabric.switches().next().is_none() {
        return;
    } else if fabric.switches().all(|(_, switch)| switch.lft.is_empty()) {
        let message = "no forwarding tables were read, so the routes were not checked".into();
        diagnosis.add(Kind::NotChecked, Severity::Note, &[], message, "Run the doctor beside the master.");
        return;
    }
    if diagnosis.evidence.trusts_plan && holds_plan(diagnosis) {
        multicast(diagnosis);
        return;
    }
    let topology = live_topology(diagnosis);
    let tables: Vec<Lft> =
        topology.switches.iter().filter_map(|switch| fabric.switch(switch.guid)).map(table).collect();
    let report = sm_routing::verify(&topology, &tables);
    if let Some(cycle) = report.credit_loop {
        let cycle: Vec<PortId> =
            cycle.into_iter().map(|(at, port)| PortId::new(switch_guid(&topology, at), port)).collect();
        let message =
            format!("the live unicast routes hold a credit loop, and can deadlock: {}", describe_cycle(fabric, &cycle));
        let action = "Route with rsm's `auto` engine, or OpenSM's updn, ftree or nue. An engine that spreads paths over \
                      virtual lanes, such as dfsssp or lash, may be safe all the same: lanes are not checked.";
        diagnosis.add(Kind::CreditLoop, Severity::Warning, &cycle, message, action);
    }
    multicast(diagnosis);
    let explained = [Kind::Unrouted, Kind::FailingNode, Kind::DuplicateLid].into_iter().any(|kind| diagnosis.has(kind));
    if report.unreachable + report.loops > 0 && !explained {
        broken_route(diagnosis, &topology);
    }
}

fn switch_guid(topology: &Topology, index: u32) -> Guid {
    topology.switches.get(index as usize).map_or(Guid(0), |switch| switch.guid)
}

/// Reports the first route from a leaf to a host that does not arrive. Many engines leave out the routes between spines
/// on purpose, so those do not count.
fn broken_route(diagnosis: &mut Diagnosis, topology: &Topology) {
    let fabric = diagnosis.fabric;
    let hosts = || topology.endpoints.iter().filter(|endpoint| endpoint.kind == EndpointKind::Host);
    let leaves: BTreeSet<Guid> = hosts().map(|host| switch_guid(topology, host.switch)).collect();
    let mut crosses_silent_switch = false;
    let mut broken = None;
    'search: for host in hosts() {
        for &leaf in &leaves {
            let from = PortId::new(leaf, PortNum::MANAGEMENT);
            let Err(why) = diagnosis.evidence.snapshot.walk(from, host.lid, |_| ()) else { continue };
            if diagnosis.leads_out_of_sight(why) {
                crosses_silent_switch = true;
            } else {
                broken = Some((from, host, why));
                break 'search;
            }
        }
    }
    if crosses_silent_switch {
        let message = "the routes that cross a silent switch were not checked".into();
        diagnosis.add(Kind::NotChecked, Severity::Note, &[], message, "Run the doctor again when that switch answers.");
    }
    if let Some((from, host, why)) = broken {
        let leaf = fabric.node_label(from.node);
        let name = fabric.node_label(host.node);
        let message =
            format!("some live routes do not arrive, such as from {leaf} to {name} (LID {}): {why}", host.lid);
        let action = "Have the master sweep the fabric, and see its log.";
        diagnosis.add(Kind::Unrouted, Severity::Error, &[from], message, action);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_that_would_stay_the_same_is_left_out() {
        let [link, all_to_all, random] =
            [["2.00", "2.00"], ["80%", "100%"], ["78%", "78%"]].map(|it| it.map(String::from));
        assert_eq!(
            describe_gain(link, all_to_all, random),
            "routing from scratch would give better routes: in an all-to-all exchange the average flow would get \
             100% of line rate instead of 80%"
        );
    }
}
