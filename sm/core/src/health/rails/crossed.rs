//! Cables that lead to the leaf of another rail, or of another unit.

use std::collections::BTreeMap;

use mad_wire::Guid;
use rsm_text::{count, printable};
use rustc_hash::FxHashMap;

use crate::fabric::{Fabric, Node, PortId};
use crate::health::case::Case;
use crate::health::finding::{servers, some_of};
use crate::health::{Kind, Severity};
use crate::rails::{Home, Plug, Unit};

/// A port on the wrong leaf.
#[derive(Clone, Copy)]
struct Stray<'a> {
    server: &'a str,
    plug: Plug<'a>,
    home: Guid,
    /// How many servers of its unit have that port there.
    others: usize,
}

pub(super) fn check(case: &mut Case, units: &[Unit]) {
    let mut strays = Vec::new();
    for unit in units {
        disputed(case, unit);
        for server in &unit.servers {
            for (plug, rail) in unit.deviation(server).misplaced {
                if let Home::Leaf { guid, servers } = unit.rails[rail].home {
                    strays.push(Stray { server: server.name, plug, home: guid, others: servers });
                }
            }
        }
    }
    let (by_server, among_others): (Vec<_>, Vec<_>) =
        strays.chunk_by(|a, b| a.server == b.server).partition(|own| has_the_right_leaves(own));
    for own in by_server {
        report(case, own, Severity::Warning, &at_the_server(own));
    }
    let partners = partners(&among_others.concat());
    for own in among_others {
        let fabric = case.fabric;
        let has_place = |stray: &Stray| {
            let mut ports = fabric.node(stray.home).into_iter().flat_map(Node::ports);
            partners.contains_key(&stray.plug.id) || ports.any(|(id, port)| id.port.0 > 0 && port.peer.is_none())
        };
        if own.iter().any(has_place) {
            report(case, own, Severity::Warning, &at_the_leaves(fabric, own, &partners));
        } else {
            report(case, own, Severity::Note, "That leaf is full, so this may be meant. Compare it with the plan.");
        }
    }
}

fn report(case: &mut Case, own: &[Stray], severity: Severity, action: &str) {
    let fabric = case.fabric;
    let describe = |stray: &Stray| {
        let at = fabric.label(stray.plug.far);
        let home = fabric.node_label(stray.home);
        format!("{} is on {at}, but on {home} in {}", stray.plug.slot, count(stray.others, "like server"))
    };
    let what = if own.len() == 1 { "a cable on the wrong leaf" } else { "crossed rails" };
    let details: Vec<String> = own.iter().map(describe).collect();
    let message = format!("{} has {what}: {}", printable(own[0].server), details.join("; "));
    let ports: Vec<PortId> = own.iter().map(|stray| stray.plug.id).collect();
    case.add(Kind::CrossedRails, severity, &ports, message, action);
}

/// Whether the server's cables only have to change places among its own ports.
fn has_the_right_leaves(own: &[Stray]) -> bool {
    let mut has: Vec<Guid> = own.iter().map(|stray| stray.plug.far.node).collect();
    let mut wants: Vec<Guid> = own.iter().map(|stray| stray.home).collect();
    has.sort_unstable();
    wants.sort_unstable();
    has == wants
}

fn at_the_server(own: &[Stray]) -> String {
    let server = printable(own[0].server);
    if let [a, b] = own {
        return format!("At {server}, exchange the cables of {} and {}.", a.plug.slot, b.plug.slot);
    }
    let mut waiting = own.to_vec();
    let mut moves = Vec::new();
    for stray in own {
        if let Some(at) = waiting.iter().position(|other| other.home == stray.plug.far.node) {
            moves.push(format!("from {} to {}", stray.plug.slot, waiting.remove(at).plug.slot));
        }
    }
    format!("At {server}, unplug these cables, and move them {}.", moves.join(", "))
}

/// For each stray port, the stray whose place it can take on the right leaf. No place is given out twice, and two that
/// have each other's leaves get each other's places.
fn partners<'a>(strays: &[Stray<'a>]) -> FxHashMap<PortId, Stray<'a>> {
    let mut on_leaf = FxHashMap::<Guid, Vec<Stray>>::default();
    for stray in strays {
        on_leaf.entry(stray.plug.far.node).or_default().push(*stray);
    }
    let mut partners = FxHashMap::default();
    for stray in strays {
        let Some(places) = on_leaf.get_mut(&stray.home) else { continue };
        let takes_our_leaf = places.iter().position(|other| other.home == stray.plug.far.node);
        if !places.is_empty() {
            partners.insert(stray.plug.id, places.remove(takes_our_leaf.unwrap_or(0)));
        }
    }
    partners
}

/// It says where each cable goes, and not which to exchange, since the other server has a finding too.
fn at_the_leaves(fabric: &Fabric, own: &[Stray], partners: &FxHashMap<PortId, Stray>) -> String {
    let step = |stray: &Stray| {
        let place = match partners.get(&stray.plug.id) {
            Some(other) => {
                let port = fabric.label(other.plug.far);
                let server = printable(other.server);
                format!("{port}, which the cable of {server} {} has to leave", other.plug.slot)
            }
            None => format!("a free port of {}", fabric.node_label(stray.home)),
        };
        format!("Move the cable of {} from {} to {place}.", stray.plug.slot, fabric.label(stray.plug.far))
    };
    own.iter().map(step).collect::<Vec<_>>().join(" ")
}

/// With no majority, the servers are known to differ, but not which of them are right.
fn disputed(case: &mut Case, unit: &Unit) {
    let fabric = case.fabric;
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
        let message = format!("like servers have crossed rails, and no majority shows which: {}", details.join("; "));
        let action = "Compare these cables with the plan, and move them until each adapter is on the same leaf in every \
                      server.";
        case.add(Kind::CrossedRails, Severity::Warning, &ports, message, action);
    }
}
