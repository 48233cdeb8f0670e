//! Growing one MLID's tree from what the switches already hold.
//!
//! It is a search for shortest paths in which a link that is in use costs nothing. So an intact tree is found again as
//! it is, a new member or a piece that was cut off is joined by the fewest new links, and a loop loses one link.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use mad_wire::{Lid, Mtu};

use super::mesh::{Link, Mesh};
use super::{PortSet, entry_of};

/// More than any detour costs.
const SHUNNED: u64 = 1 << 40;
/// More than any detour within the links that are preferred.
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
    /// Those that it has.
    Held,
    /// The shortest paths from one member's switch, which lies `root / of` of the way through them.
    FromScratch { root: usize, of: usize },
    /// These, for each switch.
    Within(&'a [PortSet]),
}

/// One switch's part in one MLID.
#[derive(Clone, Copy, Default)]
pub(super) struct Seat {
    /// `None` if the switch could not be read.
    pub held: Option<PortSet>,
    /// It takes no Sets for now, so the tree has to live with what it holds.
    pub is_stuck: bool,
    /// A member hangs on it.
    pub is_needed: bool,
    /// At first its receivers; in the end its links of the tree as well.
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
fn toll(link: &Link, at: usize, seats: &[Seat], mtu: Mtu, preference: Preference) -> Option<(u64, Rank)> {
    let near = &seats[at];
    let far = &seats[link.far];
    let here = near.held.map(|set| set.has(link.port));
    let there = far.held.map(|set| set.has(link.far_port));
    // A switch that could not be read is taken to agree with its neighbour.
    let (here, there) = (here.or(there) == Some(true), there.or(here) == Some(true));
    let penalty = if link.is_shunned || link.mtu < mtu { SHUNNED } else { 0 };
    let is_outside = matches!(preference, Preference::Within(ports) if !ports[at].has(link.port));
    let penalty = penalty + if is_outside { OUTSIDE } else { 0 };
    match (here, there) {
        _ if near.is_stuck && !here || far.is_stuck && !there => None,
        _ if near.is_stuck || far.is_stuck => Some((0, Rank::Forced)),
        _ if matches!(preference, Preference::FromScratch { .. }) => Some((penalty + 1, Rank::New)),
        (true, true) => Some((penalty, Rank::InUse)),
        (false, false) => Some((penalty + 1, Rank::New)),
        _ => Some((penalty, Rank::HalfInUse)),
    }
}

/// Adds the tree's links to each seat's `wanted`.
pub(super) fn grow(mesh: &Mesh, group: Group, preference: Preference, seats: &mut [Seat]) {
    let Group { mlid, mtu, load } = group;
    let has_room = |at: usize| entry_of(mlid) < mesh.switches[at].capacity;
    let mut needed: Vec<usize> = (0..seats.len()).filter(|&at| seats[at].is_needed && has_room(at)).collect();
    if let Preference::FromScratch { root, of } = preference {
        let first = needed.len() * root / of;
        needed.rotate_left(first);
    }
    let mut links: Vec<&Link> = Vec::new();
    let mut parents: Vec<Option<(usize, &Link)>> = vec![None; seats.len()];
    let mut best = vec![(u64::MAX, Rank::New); seats.len()];
    let mut reached = vec![false; seats.len()];
    let mut missing = needed.len();
    let mut offers = 0u64;
    // More than one root only where the usable links fall apart.
    for &root in &needed {
        let mut queue = BinaryHeap::from([Reverse((0, Rank::Forced, 0, root))]);
        while let Some(Reverse((cost, _, _, at))) = queue.pop().filter(|_| missing > 0) {
            if std::mem::replace(&mut reached[at], true) {
                continue;
            }
            missing -= usize::from(seats[at].is_needed);
            // The link that is offered first wins a tie. Starting with the least used spreads the trees over the
            // spines.
            let all = &mesh.switches[at].links;
            let (later, first) = all.split_at(usize::from(mlid.0) % all.len().max(1));
            links.clear();
            links.extend(first.iter().chain(later).filter(|link| !reached[link.far] && has_room(link.far)));
            links.sort_by_key(|link| load[at][link.port.index()]);
            if matches!(preference, Preference::FromScratch { .. }) {
                // A spine that has all its cables reaches every leaf with no turn that goes down and then up.
                links.sort_by_key(|link| Reverse(mesh.switches[link.far].links.len()));
            }
            for &link in &links {
                let Some((toll, rank)) = toll(link, at, seats, mtu, preference) else { continue };
                if (cost + toll, rank) < best[link.far] {
                    best[link.far] = (cost + toll, rank);
                    parents[link.far] = Some((at, link));
                    offers += 1;
                    queue.push(Reverse((cost + toll, rank, offers, link.far)));
                }
            }
        }
    }
    for mut at in needed {
        while let Some((parent, link)) = parents[at].take() {
            seats[at].wanted.insert(link.far_port);
            seats[parent].wanted.insert(link.port);
            at = parent;
        }
    }
}
