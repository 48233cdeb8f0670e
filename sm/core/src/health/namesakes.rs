//! Which node of the fabric a node of a saved report or of a topology file is, where their GUIDs differ.

use std::collections::{BTreeMap, BTreeSet};

use mad_wire::Guid;
use rsm_text::short_name;

use super::{Cable, Report, ReportNode};
use crate::fabric::{PortId, server_name};

/// Each round finds the switches one cable further from a known node.
const MOST_ROUNDS: usize = 16;

/// The live GUID of each expected node that is not here under its own, yet has a name that one live node has too. A
/// plan has made-up GUIDs, and a replaced adapter has a new one.
pub(super) fn namesakes(live: &[ReportNode], expected: &[ReportNode]) -> BTreeMap<Guid, Guid> {
    let named = |nodes: &[ReportNode]| {
        nodes
            .iter()
            .map(|node| (node.guid, node.description.as_ref().unwrap_or(&node.name).clone()))
            .collect::<BTreeMap<_, _>>()
    };
    let live = named(live);
    let expected = named(expected);
    let mut by_name = BTreeMap::<&str, [Vec<Guid>; 2]>::new();
    for (side, (nodes, others)) in [(&expected, &live), (&live, &expected)].into_iter().enumerate() {
        for (guid, name) in nodes.iter().filter(|(guid, name)| others.get(guid) != Some(name)) {
            by_name.entry(name.trim()).or_default()[side].push(*guid);
        }
    }
    let mut pairs: BTreeMap<Guid, Guid> = by_name
        .into_values()
        .filter(|[old, new]| old.len() == 1 && new.len() == 1)
        .map(|[a, b]| (a[0], b[0]))
        .collect();
    // A node that kept its GUID under a new name must not lose it to a namesake.
    let moved: BTreeSet<Guid> = pairs.keys().copied().collect();
    pairs.retain(|_, new| !expected.contains_key(new) || moved.contains(new));
    pairs
}

/// The same for a plan, whose names a person may have written, and whose nodes may not have theirs yet.
pub(super) fn in_plan(report: &Report, planned: &[ReportNode], cables: &[Cable]) -> BTreeMap<Guid, Guid> {
    let mut pairs = namesakes(&report.nodes, planned);
    let mut free: BTreeMap<Guid, &ReportNode> = report.nodes.iter().map(|node| (node.guid, node)).collect();
    free.retain({
        let taken: BTreeSet<Guid> = pairs.values().copied().collect();
        move |guid, _| !taken.contains(guid)
    });
    let mut open = BTreeMap::new();
    for node in planned.iter().filter(|node| !pairs.contains_key(&node.guid)) {
        if free.remove(&node.guid).is_none() {
            open.insert(node.guid, node);
        }
    }

    let spellings: [fn(&ReportNode) -> Option<String>; 3] = [
        |node| Some(short_name(&node.name).to_lowercase()),
        |node| Some(short_name(node.description.as_ref().unwrap_or(&node.name)).to_lowercase()),
        |node| server_name(&node.name).map(str::to_lowercase),
    ];
    for (number, spelling) in spellings.into_iter().enumerate() {
        let mut by_name = BTreeMap::<String, [Vec<Guid>; 2]>::new();
        for (side, nodes) in [&open, &free].into_iter().enumerate() {
            // The server's name is enough only where the plan names no adapter.
            for node in nodes.values().filter(|node| number < 2 || side == 1 || !node.name.trim().contains(' ')) {
                if let Some(name) = spelling(node) {
                    by_name.entry(name).or_default()[side].push(node.guid);
                }
            }
        }
        for [old, new] in by_name.into_values() {
            if let ([old], [new]) = (&old[..], &new[..]) {
                pairs.insert(*old, *new);
                open.remove(old);
                free.remove(new);
            }
        }
    }

    // A node that has no name of its own is the one that most of its planned cables reach.
    let both_ways =
        |cable: &Cable| [(cable.ends[0].id(), cable.ends[1].id()), (cable.ends[1].id(), cable.ends[0].id())];
    let peers: BTreeMap<PortId, PortId> = report.cables.iter().flat_map(both_ways).collect();
    for _ in 0..MOST_ROUNDS {
        let mut votes = BTreeMap::<Guid, Vec<Option<Guid>>>::new();
        for (near, far) in cables.iter().flat_map(both_ways).filter(|(near, _)| !open.contains_key(&near.node)) {
            let near = PortId::new(pairs.get(&near.node).copied().unwrap_or(near.node), near.port);
            if let (Some(wanted), Some(peer)) = (open.get(&far.node), peers.get(&near)) {
                let is_unnamed = |node: &&&ReportNode| node.ambiguous || server_name(&node.name).is_none();
                let found = free.get(&peer.node).filter(is_unnamed).filter(|node| node.kind == wanted.kind);
                votes.entry(far.node).or_default().push(found.filter(|_| peer.port == far.port).map(|node| node.guid));
            }
        }
        let before = open.len();
        for (old, mut votes) in votes {
            votes.sort_unstable();
            let middle = votes[votes.len() / 2];
            if let Some(new) = middle
                && 2 * votes.iter().filter(|vote| **vote == middle).count() > votes.len()
                && free.remove(&new).is_some()
            {
                pairs.insert(old, new);
                open.remove(&old);
            }
        }
        if open.len() == before {
            break;
        }
    }
    pairs
}
