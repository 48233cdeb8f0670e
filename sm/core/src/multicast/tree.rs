//! Grows one MLID's tree from what the switches already hold.
//!
//! It is a search for shortest paths in which a link that is in use costs nothing. So an intact tree is found again as
//! it is, a new member or a piece that was cut off is joined by the fewest new links, and a loop loses one link.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use mad_wire::{Lid, Mtu};

use super::graph::{Link, SwitchGraph};
use super::{PortSet, entry_of};

/// The cost of a link that is to be avoided, or whose MTU is too small. It is more than any detour costs.
const LAST_RESORT: u64 = 1 << 40;
/// The cost of a link that [`Preference::Within`] does not have. It is more than any detour over those that it has.
const OUTSIDE: u64 = 1 << 20;

/// What a tree is grown for.
#[derive(Clone, Copy)]
pub(super) struct Group<'a> {
    pub mlid: Lid,
    pub mtu: Mtu,
    /// For each switch and port, the MLIDs that use it.
    pub load: &'a [Vec<u32>],
}

/// Which links a tree takes where it has the choice.
#[derive(Clone, Copy)]
pub(super) enum Preference<'a> {
    /// The links that the switches already hold.
    Held,
    /// The shortest paths from one member's switch, which lies `root / of` of the way through them.
    FromScratch { root: usize, of: usize },
    /// For each switch, the ports to keep to.
    Within(&'a [PortSet]),
}

/// One switch's MFT entry for one MLID, as it is and as it should be.
#[derive(Clone, Copy, Default)]
pub(super) struct MftEntry {
    /// `None` if the switch could not be read.
    pub held: Option<PortSet>,
    /// It takes no Sets for now, so the tree has to live with what it holds.
    pub is_stuck: bool,
    /// A member is cabled to it, so the tree must reach it.
    pub is_needed: bool,
    /// The ports of the members that receive. [`grow`] adds those of the tree's links.
    pub wanted: PortSet,
}

/// Among links of equal cost, which to take first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// A stuck switch will go on sending here.
    Forced,
    InUse,
    HalfInUse,
    New,
}

/// The cost of a link of the switch `at`, or `None` if it cannot be used.
fn link_cost(link: &Link, at: usize, entries: &[MftEntry], mtu: Mtu, preference: Preference) -> Option<(u64, Rank)> {
    let near = &entries[at];
    let far = &entries[link.far];
    let near_holds = near.held.map(|set| set.has(link.port));
    let far_holds = far.held.map(|set| set.has(link.far_port));
    // A switch that could not be read is taken to agree with its neighbour.
    let here = near_holds.or(far_holds) == Some(true);
    let there = far_holds.or(near_holds) == Some(true);
    if (near.is_stuck && !here) || (far.is_stuck && !there) {
        return None;
    }
    if near.is_stuck || far.is_stuck {
        return Some((0, Rank::Forced));
    }
    let mut penalty = 0;
    if link.is_last_resort || link.mtu < mtu {
        penalty += LAST_RESORT;
    }
    if matches!(preference, Preference::Within(ports) if !ports[at].has(link.port)) {
        penalty += OUTSIDE;
    }
    if matches!(preference, Preference::FromScratch { .. }) {
        return Some((penalty + 1, Rank::New));
    }
    match (here, there) {
        (true, true) => Some((penalty, Rank::InUse)),
        (false, false) => Some((penalty + 1, Rank::New)),
        _ => Some((penalty, Rank::HalfInUse)),
    }
}

/// Adds the tree's links to each switch's `wanted`. Dijkstra's algorithm runs from a member's switch until it has
/// reached all the others, and the paths back to the root are the tree.
pub(super) fn grow(graph: &SwitchGraph, group: Group, preference: Preference, entries: &mut [MftEntry]) {
    let Group { mlid, mtu, load } = group;
    let has_room = |at: usize| entry_of(mlid) < graph.switches[at].capacity;
    let mut needed: Vec<usize> = (0..entries.len()).filter(|&at| entries[at].is_needed && has_room(at)).collect();
    if let Preference::FromScratch { root, of } = preference {
        let first = needed.len() * root / of;
        needed.rotate_left(first);
    }
    let mut links: Vec<&Link> = Vec::new();
    let mut parents: Vec<Option<(usize, &Link)>> = vec![None; entries.len()];
    let mut best = vec![(u64::MAX, Rank::New); entries.len()];
    let mut reached = vec![false; entries.len()];
    let mut missing = needed.len();
    let mut offers = 0u64;
    // More than one root only where the usable links fall apart.
    for &root in &needed {
        let mut queue = BinaryHeap::from([Reverse((0, Rank::Forced, 0, root))]);
        while missing > 0
            && let Some(Reverse((cost, _, _, at))) = queue.pop()
        {
            if std::mem::replace(&mut reached[at], true) {
                continue;
            }
            missing -= usize::from(entries[at].is_needed);
            // The link that is offered first wins a tie. Starting with the least used spreads the trees over the
            // spines.
            let all = &graph.switches[at].links;
            let (later, first) = all.split_at(usize::from(mlid.0) % all.len().max(1));
            links.clear();
            links.extend(first.iter().chain(later).filter(|link| !reached[link.far] && has_room(link.far)));
            links.sort_by_key(|link| load[at][link.port.index()]);
            if matches!(preference, Preference::FromScratch { .. }) {
                // A spine that has all its cables reaches every leaf with no turn that goes down and then up.
                links.sort_by_key(|link| Reverse(graph.switches[link.far].links.len()));
            }
            for &link in &links {
                let Some((link_cost, rank)) = link_cost(link, at, entries, mtu, preference) else { continue };
                if (cost + link_cost, rank) < best[link.far] {
                    best[link.far] = (cost + link_cost, rank);
                    parents[link.far] = Some((at, link));
                    offers += 1;
                    queue.push(Reverse((cost + link_cost, rank, offers, link.far)));
                }
            }
        }
    }
    for mut at in needed {
        while let Some((parent, link)) = parents[at].take() {
            entries[at].wanted.insert(link.far_port);
            entries[parent].wanted.insert(link.port);
            at = parent;
        }
    }
}
