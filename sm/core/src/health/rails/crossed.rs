//! Cables that lead to the leaf of another rail, or of another unit.

use std::collections::BTreeMap;

use mad_wire::Guid;
use rsm_text::{count, printable};
use rustc_hash::FxHashMap;

use crate::fabric::{Fabric, Node, PortId};
use crate::health::diagnosis::Diagnosis;
use crate::health::finding::{servers, some_of};
use crate::health::{Kind, Severity};
use crate::rails::{Home, Plug, Unit};

/// A port on the wrong leaf.
#[derive(Clone, Copy)]
struct Misplaced<'a> {
    server: &'a str,
    plug: Plug<'a>,
    home: Guid,
    /// How many servers of its unit have that port there.
    others: usize,
}

pub(super) fn check(diagnosis: &mut Diagnosis, units: &[Unit]) {
    let mut misplaced = Vec::new();
    for unit in units {
        disputed(diagnosis, unit);
        for server in &unit.servers {
            for (plug, rail) in unit.deviation(server).misplaced {
                if let Home::Leaf { guid, servers } = unit.rails[rail].home {
                    misplaced.push(Misplaced { server: server.name, plug, home: guid, others: servers });
                }
            }
        }
    }
    let (by_server, among_others): (Vec<_>, Vec<_>) =
        misplaced.chunk_by(|a, b| a.server == b.server).partition(|own| has_the_right_leaves(own));
    for own in by_server {
        report(diagnosis, own, Severity::Warning, &at_the_server(own));
    }
    let partners = partners(&among_others.concat());
    for own in among_others {
        let fabric = diagnosis.fabric;
        let has_place = |wrong: &Misplaced| {
            let mut ports = fabric.node(wrong.home).into_iter().flat_map(Node::ports);
            partners.contains_key(&wrong.plug.id) || ports.any(|(id, port)| id.port.0 > 0 && port.peer.is_none())
        };
        if own.iter().any(has_place) {
            report(diagnosis, own, Severity::Warning, &at_the_leaves(fabric, own, &partners));
        } else {
            report(
                diagnosis,
                own,
                Severity::Note,
                "That leaf is full, so this may be meant. Compare it with the plan.",
            );
        }
    }
}

fn report(diagnosis: &mut Diagnosis, own: &[Misplaced], severity: Severity, action: &str) {
    let fabric = diagnosis.fabric;
    let describe = |wrong: &Misplaced| {
        let at = fabric.label(wrong.plug.far);
        let home = fabric.node_label(wrong.home);
        format!("{} is on {at}, but on {home} in {}", wrong.plug.slot, count(wrong.others, "similar server"))
    };
    let what = if own.len() == 1 { "a cable on the wrong leaf" } else { "crossed rails" };
    let details: Vec<String> = own.iter().map(describe).collect();
    let message = format!("{} has {what}: {}", printable(own[0].server), details.join("; "));
    let ports: Vec<PortId> = own.iter().map(|wrong| wrong.plug.id).collect();
    diagnosis.add(Kind::CrossedRails, severity, &ports, message, action);
}

/// Whether the server's cables only have to change places among its own ports.
fn has_the_right_leaves(own: &[Misplaced]) -> bool {
    let mut has: Vec<Guid> = own.iter().map(|wrong| wrong.plug.far.node).collect();
    let mut wants: Vec<Guid> = own.iter().map(|wrong| wrong.home).collect();
    has.sort_unstable();
    wants.sort_unstable();
    has == wants
}

fn at_the_server(own: &[Misplaced]) -> String {
    let server = printable(own[0].server);
    if let [a, b] = own {
        return format!("At {server}, exchange the cables of {} and {}.", a.plug.slot, b.plug.slot);
    }
    let mut waiting = own.to_vec();
    let mut moves = Vec::new();
    for wrong in own {
        if let Some(at) = waiting.iter().position(|other| other.home == wrong.plug.far.node) {
            moves.push(format!("from {} to {}", wrong.plug.slot, waiting.remove(at).plug.slot));
        }
    }
    format!("At {server}, unplug these cables, and move them {}.", moves.join(", "))
}

/// For each misplaced port, the other one whose place it can take on the right leaf. No place is given out twice, and
/// two that have each other's leaves get each other's places.
fn partners<'a>(misplaced: &[Misplaced<'a>]) -> FxHashMap<PortId, Misplaced<'a>> {
    let mut on_leaf = FxHashMap::<Guid, Vec<Misplaced>>::default();
    for wrong in misplaced {
        on_leaf.entry(wrong.plug.far.node).or_default().push(*wrong);
    }
    let mut partners = FxHashMap::default();
    for wrong in misplaced {
        let Some(places) = on_leaf.get_mut(&wrong.home) else { continue };
        let takes_our_leaf = places.iter().position(|other| other.home == wrong.plug.far.node);
        if !places.is_empty() {
            partners.insert(wrong.plug.id, places.remove(takes_our_leaf.unwrap_or(0)));
        }
    }
    partners
}

/// It says where each cable goes, and not which to exchange, since the other server has a finding too.
fn at_the_leaves(fabric: &Fabric, own: &[Misplaced], partners: &FxHashMap<PortId, Misplaced>) -> String {
    let step = |wrong: &Misplaced| {
        let place = match partners.get(&wrong.plug.id) {
            Some(other) => {
                let port = fabric.label(other.plug.far);
                let server = printable(other.server);
                format!("{port}, which the cable of {server} {} has to leave", other.plug.slot)
            }
            None => format!("a free port of {}", fabric.node_label(wrong.home)),
        };
        format!("Move the cable of {} from {} to {place}.", wrong.plug.slot, fabric.label(wrong.plug.far))
    };
    own.iter().map(step).collect::<Vec<_>>().join(" ")
}

/// With no majority, the servers are known to differ, but not which of them are right.
fn disputed(diagnosis: &mut Diagnosis, unit: &Unit) {
    let fabric = diagnosis.fabric;
    let mut ports = Vec::new();
    let mut details = Vec::new();
    for rail in unit.rails.iter().filter(|rail| rail.home == Home::Disputed) {
        let mut by_leaf = BTreeMap::<String, Vec<&str>>::new();
        for server in &unit.servers {
            if let Some(plug) = server.plug(rail.slot) {
                by_leaf.entry(fabric.node_label(plug.far.node)).or_default().push(server.name);
                ports.push(plug.id);
            }
        }
        let sides = by_leaf.into_iter().map(|(leaf, names)| format!("on {leaf} in {}", servers(names)));
        details.push(format!("{} is {}", rail.slot, some_of(sides)));
    }
    if !details.is_empty() {
        let message =
            format!("similar servers have crossed rails, and no majority shows which: {}", details.join("; "));
        let action = "Compare these cables with the plan, and move them until each adapter is on the same leaf in every \
                      server.";
        diagnosis.add(Kind::CrossedRails, Severity::Warning, &ports, message, action);
    }
}
