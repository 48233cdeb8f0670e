//! Servers that lack a rail, and units that lack a leaf.

use std::collections::BTreeSet;

use mad_wire::Guid;
use mad_wire::smp::PhysState;
use rsm_text::{count, printable};
use rustc_hash::FxHashMap;

use super::{leaf_name, ports_of, unnamed_on};
use crate::fabric::{Fabric, Node, Obstacle, PortId};
use crate::health::diagnosis::Diagnosis;
use crate::health::finding::{servers, some_of};
use crate::health::{End, Finding, Kind, Severity};
use crate::rails::{CabledServer, Home, Slot, Unit};

/// Adds a missing rail. Its ports are the servers' own, without the far ends, since nothing is wrong with those cables.
fn add(diagnosis: &mut Diagnosis, severity: Severity, ports: Vec<PortId>, message: String, action: String) {
    let ports = ports.into_iter().map(|id| End::of(diagnosis.fabric, id)).collect();
    diagnosis.findings.push(Finding { kind: Kind::MissingRail, severity, message, action, ports });
}

/// The port that the server's cable would have on `leaf`, if it has the same number on all its other leaves.
fn usual_port(server: &CabledServer, leaf: Guid) -> Option<PortId> {
    let number = server.plugs[0].far.port;
    server.plugs.iter().all(|plug| plug.far.port == number).then_some(PortId::new(leaf, number))
}

/// Whether all of a leaf's uplinks are in maintenance, so that its cables may be pulled. The uplinks show that also for
/// a leaf which was put in the place of one in maintenance.
fn is_in_maintenance(fabric: &Fabric, in_maintenance: &BTreeSet<PortId>, leaf: Guid) -> bool {
    let ports = fabric.node(leaf).into_iter().flat_map(Node::ports);
    let mut far_ends =
        ports.filter_map(|(_, port)| port.peer).filter(|far| fabric.switch(far.node).is_some()).peekable();
    far_ends.peek().is_some() && far_ends.all(|far| in_maintenance.contains(&far))
}

/// The adapters with no host name on the leaves of one unit. A server that seems to lack a rail may have one of these.
struct Unnamed {
    /// The ports of each leaf that lead to them.
    on_leaf: FxHashMap<Guid, Vec<PortId>>,
    /// A server with no name at all has an adapter on every leaf, so this many on each leaf are accounted for.
    on_every_leaf: usize,
}

impl Unnamed {
    fn of(fabric: &Fabric, unit: &Unit) -> Unnamed {
        let on_leaf: FxHashMap<Guid, Vec<PortId>> =
            unit.leaves().into_iter().map(|leaf| (leaf, unnamed_on(fabric, leaf))).collect();
        let on_every_leaf = on_leaf.values().map(Vec::len).min().unwrap_or(0);
        Unnamed { on_leaf, on_every_leaf }
    }

    /// The ports of `leaf` on which the server's adapter may be. `lacking` servers in all seem to have none there.
    fn candidates(&self, fabric: &Fabric, server: &CabledServer, leaf: Guid, lacking: usize) -> Vec<PortId> {
        let ports = &self.on_leaf[&leaf];
        let spare = ports.len() - self.on_every_leaf;
        match usual_port(server, leaf).filter(|&id| fabric.port(id).is_some()) {
            Some(id) if spare > 0 && ports.contains(&id) => vec![id],
            Some(id) if fabric.peer(id).is_none() => Vec::new(),
            _ if spare >= lacking => ports.clone(),
            _ => Vec::new(),
        }
    }
}

/// Reports the servers that lack a rail which the others of their unit have.
pub(super) fn adapters(diagnosis: &mut Diagnosis, units: &[Unit]) {
    let fabric = diagnosis.fabric;
    let cut_off = diagnosis.evidence.losses.ports_cut_off(fabric);
    let in_maintenance = diagnosis.evidence.drains.in_maintenance();
    for unit in units {
        let missing: Vec<Vec<usize>> = unit.servers.iter().map(|server| unit.deviation(server).missing).collect();
        if missing.iter().all(Vec::is_empty) {
            continue;
        }
        let unnamed = Unnamed::of(fabric, unit);
        for (server, rails) in unit.servers.iter().zip(&missing).filter(|(_, rails)| !rails.is_empty()) {
            // Many servers with the same half of the adapters may be a smaller model.
            let alike = missing.iter().filter(|other| *other == rails).count();
            let is_smaller_model = alike >= 3 && 3 * alike >= missing.len() && 2 * rails.len() >= unit.rails.len();
            let mut unexplained = Vec::new();
            for &number in rails {
                let rail = unit.rails[number];
                let Some(leaf) = rail.home.leaf() else {
                    unexplained.push(number);
                    continue;
                };
                let lacking = missing.iter().filter(|other| other.contains(&number)).count();
                let places = unnamed.candidates(fabric, server, leaf, lacking);
                if !places.is_empty() {
                    may_be_unnamed(diagnosis, server, rail.slot, &places);
                    continue;
                }
                let why_out_of_service = if is_in_maintenance(fabric, &in_maintenance, leaf) {
                    Some(format!("{} is in maintenance", fabric.node_label(leaf)))
                } else {
                    unexplained.push(number);
                    disabled_port(fabric, server, leaf).map(|id| format!("{} is disabled", fabric.label(id)))
                };
                if !is_smaller_model && let Some(why) = why_out_of_service {
                    out_of_service(diagnosis, server, rail.slot, &why);
                }
            }
            // A missing switch has a finding of its own, which names the servers that it cuts off.
            if cut_off.get(server.name).is_some_and(|&lost| lost >= unexplained.len()) {
                continue;
            }
            let severity = if is_smaller_model { Severity::Note } else { Severity::Warning };
            lacks(diagnosis, unit, server, &unexplained, severity);
        }
    }
}

/// The server's usual port on `leaf`, if that is disabled.
fn disabled_port(fabric: &Fabric, server: &CabledServer, leaf: Guid) -> Option<PortId> {
    usual_port(server, leaf)
        .filter(|&id| fabric.port(id).is_some_and(|port| port.info.phys_state == PhysState::Disabled))
}

fn out_of_service(diagnosis: &mut Diagnosis, server: &CabledServer, slot: Slot, why: &str) {
    diagnosis.rails_out_of_service.push(Finding {
        kind: Kind::MissingRail,
        severity: Severity::Warning,
        message: format!("{} lacks {slot}, since {why}", printable(server.name)),
        action: "Put that link back in service, or give the job another server.".into(),
        ports: ports_of([server]).into_iter().map(|id| End::of(diagnosis.fabric, id)).collect(),
    });
}

/// Notes a rail that may only lack its name. The note's ports include the unnamed adapters, so that a job with this
/// server gets their faults too.
fn may_be_unnamed(diagnosis: &mut Diagnosis, server: &CabledServer, slot: Slot, places: &[PortId]) {
    let fabric = diagnosis.fabric;
    let name = printable(server.name);
    let on = some_of(places.iter().map(|&id| fabric.label(id)));
    let message = format!("{name} lacks {slot}, unless that is an adapter with no name, on {on}");
    let mut ports = ports_of([server]);
    ports.extend(places.iter().filter_map(|&id| fabric.peer(id)));
    add(diagnosis, Severity::Note, ports, message, format!("Run `ibstat` on {name}, and restart rdma-ndd there."));
}

/// Where most servers lack a rail that a few of their kind have on the same leaves, either side may be the odd one.
pub(super) fn fewer_rails(diagnosis: &mut Diagnosis, units: &[Unit]) {
    let mut on_leaf = FxHashMap::<Guid, Vec<&Unit>>::default();
    for unit in units {
        for leaf in unit.leaves() {
            on_leaf.entry(leaf).or_default().push(unit);
        }
    }
    for unit in units {
        let beside = unit.leaves().first().map_or(&[][..], |leaf| on_leaf[leaf].as_slice());
        let Some(fuller) = beside.iter().find(|other| unit.is_part_of(other)) else { continue };
        let [these, those] = [unit, *fuller].map(|it| servers(it.servers.iter().map(|server| server.name)));
        let has = unit.rails.len();
        let most = fuller.rails.len();
        let message = format!("{these} are on {has} rails, and {those} beside them on {most}");
        let action = "If they are built alike, plug in the other cables. `rsmctl servers` shows them.".into();
        add(diagnosis, Severity::Note, ports_of(&unit.servers), message, action);
    }
}

fn lacks(diagnosis: &mut Diagnosis, unit: &Unit, server: &CabledServer, rails: &[usize], severity: Severity) {
    let fabric = diagnosis.fabric;
    let mut details = Vec::new();
    let mut slots = Vec::new();
    for rail in rails.iter().map(|&number| unit.rails[number]) {
        let Home::Leaf { guid, servers } = rail.home else {
            details.push(format!("similar servers have {}", rail.slot));
            slots.push(rail.slot.to_string());
            continue;
        };
        let free = usual_port(server, guid).and_then(|id| fabric.locate(id)).filter(|(.., port)| port.peer.is_none());
        let mut detail =
            format!("{} is on {} in {}", rail.slot, fabric.node_label(guid), count(servers, "similar server"));
        if let Some((id, _, port)) = free {
            // The port has a finding of its own if it is turned off, or if the adapter there does not answer.
            if port.info.phys_state == PhysState::Disabled || port.obstacle.is_some() {
                continue;
            }
            detail += &format!(", and port {} of that leaf has no link", id.port);
        }
        if server.plug(rail.slot).is_some() {
            detail += ". This server has none on that leaf, and its adapters may have been renumbered";
            slots.push(format!("the adapter for {}", fabric.node_label(guid)));
        } else {
            slots.push(rail.slot.to_string());
        }
        details.push(detail);
    }
    if details.is_empty() {
        return;
    }
    let name = printable(server.name);
    let has = server.plugs.len();
    let all = unit.rails.len();
    let message = format!("{name} is on {has} of its {all} rails: {}", details.join("; "));
    let action = format!(
        "Plug in the cable of {} at both ends, or replace it. If `ibstat` on {name} lacks the adapter, reseat that.",
        some_of(slots.into_iter())
    );
    add(diagnosis, severity, ports_of([server]), message, action);
}

/// Reports the units in which no server has some rail, which usually means that a leaf is missing.
pub(super) fn leaves(diagnosis: &mut Diagnosis, units: &[Unit]) {
    let is_absent = |unit: &&Unit| unit.rails.iter().any(|rail| rail.home == Home::Absent);
    if !units.iter().any(|unit| is_absent(&unit)) {
        return;
    }
    let fabric = diagnosis.fabric;
    let switches: FxHashMap<String, &Node> =
        fabric.switches().map(|(node, _)| (fabric.node_label(node.guid()), node)).collect();
    // A leaf that does not answer, which is never found, shows as silent ports of the spines.
    let has_silent_port =
        |node: &Node| node.ports().any(|(_, port)| port.obstacle.as_deref() == Some(&Obstacle::Silent));
    let may_be_silent = switches.values().any(|node| has_silent_port(node) && !has_adapters(fabric, node));
    let cut_off = diagnosis.evidence.losses.ports_cut_off(fabric);
    for unit in units.iter().filter(is_absent) {
        let absent = unit.rails.iter().filter(|rail| rail.home == Home::Absent).count();
        // A leaf that the manager saw go is reported as a lost switch, or is in maintenance.
        let is_explained =
            unit.servers.iter().any(|server| cut_off.get(server.name).is_some_and(|&lost| lost >= absent));
        for number in (0..unit.rails.len()).filter(|&number| unit.rails[number].home == Home::Absent) {
            let whole = |other: &&Unit| other.design == unit.design && other.rails[number].home.leaf().is_some();
            let others: Vec<&Unit> = units.iter().filter(whole).collect();
            let name = leaf_name::guess(fabric, unit, number, &others);
            let present = name.as_ref().and_then(|name| switches.get(name));
            if is_explained || present.is_some_and(|leaf| unnamed_on(fabric, leaf.guid()).len() >= unit.servers.len()) {
                continue;
            }
            let slot = unit.rails[number].slot;
            let facts = format!(
                "{} ({}) have no {slot} on the fabric, which {} have. Their other adapters are on {}",
                count(unit.servers.len(), "server"),
                servers(unit.servers.iter().map(|server| server.name)),
                count(others.iter().map(|other| other.servers.len()).sum(), "similar server"),
                some_of(unit.leaves().into_iter().map(|leaf| fabric.node_label(leaf))),
            );
            // Servers with half of the usual adapters may be a smaller model.
            let is_half = 2 * absent >= unit.rails.len();
            let severity = if may_be_silent || unit.may_be_whole {
                Severity::Note
            } else if !is_half {
                Severity::Error
            } else if 2 * absent == unit.rails.len() && present.is_none() && spines_have_room(fabric, unit) {
                Severity::Warning
            } else {
                Severity::Note
            };
            let verb = if severity == Severity::Error { "is" } else { "may be" };
            let (message, mut action) = describe_absent_leaf(name.as_deref(), present.copied(), verb, slot, &facts);
            if is_half || unit.may_be_whole {
                action += " If these servers are built with fewer adapters, nothing is wrong.";
            }
            add(diagnosis, severity, ports_of(&unit.servers), message, action);
        }
    }
}

/// The message and the advice for a rail that a whole unit lacks. `name` is the guessed name of its leaf, and `present`
/// is the switch of that name, if the fabric has one.
fn describe_absent_leaf(
    name: Option<&str>,
    present: Option<&Node>,
    verb: &str,
    slot: Slot,
    facts: &str,
) -> (String, String) {
    match (name, present) {
        (Some(name), Some(_)) => (
            format!("a rail {verb} missing: {facts}. By the names of the other leaves, it belongs on {name}"),
            format!("Plug in the cables from {slot} of these servers to their leaf."),
        ),
        (Some(name), None) => (
            format!("a leaf {verb} missing, which by the names of the others is {name}: {facts}"),
            format!("Check the power of that leaf, then its cables to the spines and to {slot} of these servers."),
        ),
        (None, _) => (
            format!("a leaf {verb} missing, or all its cables to servers: {facts}"),
            format!("Follow the cable of {slot} from one of these servers. Check that leaf's power and uplinks."),
        ),
    }
}

fn neighbours<'a>(fabric: &'a Fabric, node: &'a Node) -> impl Iterator<Item = &'a Node> {
    node.ports().filter_map(|(_, port)| fabric.node(port.peer?.node))
}

fn has_adapters(fabric: &Fabric, switch: &Node) -> bool {
    neighbours(fabric, switch).any(Node::is_host)
}

/// Whether each switch above the unit's leaves has a port with no link, where a missing leaf would be cabled.
fn spines_have_room(fabric: &Fabric, unit: &Unit) -> bool {
    let leaves = unit.leaves().into_iter().filter_map(|leaf| fabric.node(leaf));
    let mut spines = leaves.flat_map(|leaf| neighbours(fabric, leaf)).filter(|node| node.is_switch());
    spines.all(|spine| spine.ports().any(|(id, port)| id.port.0 > 0 && port.peer.is_none()))
}
