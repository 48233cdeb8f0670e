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
const SHUNNED: u64 = 1 << 20;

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

fn toll(link: &Link, near: &Seat, far: &Seat, mtu: Mtu) -> Option<(u64, Rank)> {
    let (here, there) = (near.held.map(|set| set.has(link.port)), far.held.map(|set| set.has(link.far_port)));
    // A switch that could not be read is taken to agree with its neighbour.
    let (here, there) = (here.or(there) == Some(true), there.or(here) == Some(true));
    let penalty = if link.is_shunned || link.mtu < mtu { SHUNNED } else { 0 };
    match (here, there) {
        _ if near.is_stuck && !here || far.is_stuck && !there => None,
        _ if near.is_stuck || far.is_stuck => Some((0, Rank::Forced)),
        (true, true) => Some((penalty, Rank::InUse)),
        (false, false) => Some((penalty + 1, Rank::New)),
        _ => Some((penalty, Rank::HalfInUse)),
    }
}

/// Adds the tree's links to each seat's `wanted`.
pub(super) fn grow(mesh: &Mesh, mlid: Lid, mtu: Mtu, seats: &mut [Seat]) {
    let has_room = |at: usize| entry_of(mlid) < mesh.switches[at].capacity;
    let needed: Vec<usize> = (0..seats.len()).filter(|&at| seats[at].is_needed && has_room(at)).collect();
    let mut parents: Vec<Option<(usize, &Link)>> = vec![None; seats.len()];
    let (mut best, mut reached) = (vec![(u64::MAX, Rank::New); seats.len()], vec![false; seats.len()]);
    let (mut missing, mut offers) = (needed.len(), 0u64);
    // More than one root only where the usable links fall apart.
    for &root in &needed {
        let mut queue = BinaryHeap::from([Reverse((0, Rank::Forced, 0, root))]);
        while let Some(Reverse((cost, _, _, at))) = queue.pop().filter(|_| missing > 0) {
            if std::mem::replace(&mut reached[at], true) {
                continue;
            }
            missing -= usize::from(seats[at].is_needed);
            // Each MLID starts with another link, which spreads the trees over the spines.
            let links = &mesh.switches[at].links;
            let (later, first) = links.split_at(usize::from(mlid.0) % links.len().max(1));
            for link in first.iter().chain(later).filter(|link| !reached[link.far] && has_room(link.far)) {
                let Some((toll, rank)) = toll(link, &seats[at], &seats[link.far], mtu) else { continue };
                if (cost + toll, rank) < best[link.far] {
                    (best[link.far], parents[link.far]) = ((cost + toll, rank), Some((at, link)));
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
