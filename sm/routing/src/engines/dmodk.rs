//! Routes a tree by arithmetic, one switch at a time.
//!
//! Hosts are numbered leaf by leaf, and the digits of a host's number choose its way up, as in D-mod-K. Above any
//! level a tree falls apart into planes. Every switch of that level counts its cables plane by plane, so all of them
//! send a host into the same plane, however the tree is cabled and whichever cables are missing.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::reach::Reach;
use crate::graph::{Destination, Graph};
use crate::lft::NO_ROUTE;
use crate::{Lft, PagePool};

/// How many times slower a cable is that has trained at 1x.
const LAME: u8 = 4;

pub(super) struct Tables {
    /// They have minimum-hop routes.
    pub tables: Vec<Lft>,
    /// Whether no cable is missing, stray or slower than its siblings.
    pub is_whole: bool,
    /// The switches and LIDs that take a spare uplink, because their own does not start a shortest path.
    pub displaced: Vec<(u32, usize)>,
}

/// `hosts` are numbered in the order that they have.
pub(super) fn tables(graph: &Graph, level: &[u32], hosts: &[Destination]) -> Tables {
    let numbered = (0..).zip(hosts).flat_map(|(number, &host)| graph.lids_of(host).map(move |lid| (lid, number)));
    let others = graph.targets().filter(|target| !target.is_host).map(|target| (target, target.home));
    route(graph, level, &numbered.chain(others).collect::<Vec<_>>(), graph.by_lid.len())
}

/// For each switch, its entry for each of some destinations that have these numbers.
pub(super) fn entries(graph: &Graph, level: &[u32], numbered: &[(Destination, u32)]) -> Vec<Lft> {
    let in_a_row = (0..).zip(numbered).map(|(lid, &(target, number))| (Destination { lid, ..target }, number));
    route(graph, level, &in_a_row.collect::<Vec<_>>(), numbered.len()).tables
}

/// Each table has `length` entries.
fn route(graph: &Graph, level: &[u32], numbered: &[(Destination, u32)], length: usize) -> Tables {
    let sound_cables = without_lame_cables(graph, level);
    let graph = sound_cables.as_ref().unwrap_or(graph);
    let (targets, digits): (Vec<Destination>, Vec<Digits>) = numbered
        .iter()
        .map(|&(target, number)| (target, Digits { number, turn: target.offset.into(), lane: 0, lanes: 1 }))
        .unzip();
    let top = level.iter().copied().max().unwrap_or(0);
    let level_of = |switch: u32| level[switch as usize];
    let upright = graph.without(|channel| level_of(graph.sender(channel).0) == level_of(graph.receiver(channel)));
    let planes = (0..=top).map(|floor| upright.components(|at| level_of(at) > floor)).collect();
    let plain = sound_cables.is_none() && upright.channel_count() == graph.channel_count();
    let mut end = 0;
    let runs = targets.chunk_by(|a, b| a.home == b.home).map(|run| {
        end += run.len();
        (run[0].home, end - run.len()..end)
    });
    let runs = runs.collect();
    let lids = targets.iter().map(|target| target.lid).collect();
    let pages = PagePool::default();
    let tree = Tree { graph, level, planes, reach: Reach::new(graph), lids, targets, runs, length, pages };
    let mut rows = tree.route_plane(&graph.switches().collect::<Vec<_>>(), 0, &|index| digits[index]);
    rows.sort_unstable_by_key(|row| row.switch);
    let is_whole = plain && rows.iter().all(|row| row.whole);
    let displaced = rows.iter().flat_map(|row| row.displaced.iter().map(|&lid| (row.switch, lid.into()))).collect();
    Tables { tables: rows.into_iter().map(|row| row.table).collect(), is_whole, displaced }
}

/// A cable that is far slower than another to the same level would hold up whole jobs, so it counts as missing.
fn without_lame_cables(graph: &Graph, level: &[u32]) -> Option<Graph> {
    let mut lame = FxHashSet::default();
    for at in graph.switches() {
        let uplinks = graph.cables(at).iter().filter(|cable| level[cable.peer as usize] > level[at as usize]);
        let channels = uplinks.map(|up| [graph.arrival(at, up.port), graph.arrival(up.peer, up.peer_port)]);
        let fastest = channels.clone().map(|[down, _]| graph.slowness[down]).min().unwrap_or(0);
        lame.extend(channels.filter(|&[down, _]| graph.slowness[down] / LAME >= fastest).flatten());
    }
    (!lame.is_empty()).then(|| graph.without(|channel| lame.contains(&channel)))
}

/// What is left of a destination's number at some level.
#[derive(Clone, Copy)]
struct Digits {
    number: u32,
    /// Added to the digit, to part the LIDs of one port.
    turn: u32,
    /// Which of `lanes` parallel ways it took below this level. It takes the same one down.
    lane: u32,
    lanes: u32,
}

/// A plane above some switches, as their cables are counted.
struct Plane {
    label: u32,
    /// The most cables that one of those switches has into it.
    lanes: u32,
    /// The lanes of the planes before it.
    first: u32,
}

struct Row {
    switch: u32,
    table: Lft,
    whole: bool,
    displaced: Vec<u16>,
}

struct Tree<'a> {
    graph: &'a Graph,
    level: &'a [u32],
    /// For each level, the plane of each switch above it.
    planes: Vec<Vec<u32>>,
    reach: Reach,
    /// The destinations. Digits and choices are given by the indexes of this.
    lids: Vec<u16>,
    targets: Vec<Destination>,
    length: usize,
    /// The stretches of `lids` that are on one switch, each with that switch.
    runs: Vec<(u32, Range<usize>)>,
    pages: PagePool,
}

impl Tree<'_> {
    fn route_plane(&self, members: &[u32], floor: u32, digits: &(dyn Fn(usize) -> Digits + Sync)) -> Vec<Row> {
        let plane_of = &self.planes[floor as usize];
        let (bottom, mut above): (Vec<u32>, Vec<u32>) =
            members.iter().partition(|&&at| self.level[at as usize] == floor);
        above.sort_by_key(|&at| plane_of[at as usize]);
        let above: Vec<&[u32]> = above.chunk_by(|&a, &b| plane_of[a as usize] == plane_of[b as usize]).collect();
        let mut planes: Vec<Plane> =
            above.iter().map(|members| Plane { label: plane_of[members[0] as usize], lanes: 0, first: 0 }).collect();
        let uplinks: Vec<_> = bottom.iter().map(|&at| self.uplinks(at, plane_of, &planes)).collect();
        let mut width = 0;
        for (index, plane) in planes.iter_mut().enumerate() {
            plane.lanes = uplinks.iter().map(|ports| ports[index].len() as u32).max().unwrap_or(0);
            (plane.first, width) = (width, width + plane.lanes);
        }
        // Most planes are a single top switch, which needs the digits of few destinations.
        let all_digits: Vec<Digits> = (0..if planes.is_empty() { 0 } else { self.lids.len() }).map(digits).collect();
        let choices: Vec<u32> = all_digits.iter().map(|digits| digits.uplink(width)).collect();
        let spread = |index: usize| all_digits.get(index).copied().unwrap_or_else(|| digits(index)).spread(width);
        let here = bottom.par_iter().zip(uplinks).map(|(&at, ports)| {
            let padded = ports.iter().zip(&planes).flat_map(|(ports, plane)| {
                (0..plane.lanes as usize).map(|lane| ports.get(lane).copied().unwrap_or(NO_ROUTE))
            });
            self.route_switch(at, &padded.collect::<Vec<u8>>(), &choices, spread)
        });
        let higher = above.par_iter().zip(&planes).flat_map_iter(|(members, plane)| {
            self.route_plane(members, floor + 1, &|index| all_digits[index].within(plane, width, choices[index]))
        });
        here.chain(higher).collect()
    }

    /// For each plane, the ports of `switch` that lead into it.
    fn uplinks(&self, switch: u32, plane_of: &[u32], planes: &[Plane]) -> Vec<Vec<u8>> {
        let mut ports = vec![Vec::new(); planes.len()];
        let cables = self.graph.cables_by_peer(switch);
        for cable in cables.iter().filter(|cable| self.graph.transit[cable.peer as usize]) {
            if let Ok(plane) = planes.binary_search_by_key(&plane_of[cable.peer as usize], |plane| plane.label) {
                ports[plane].push(cable.port);
            }
        }
        ports
    }

    /// Each destination leaves by its choice among the `uplinks`, if that starts a shortest path. If not, `spread`
    /// picks among the ports that do.
    fn route_switch(&self, switch: u32, uplinks: &[u8], choices: &[u32], spread: impl Fn(usize) -> u32) -> Row {
        let ways = self.reach.ways(self.graph, switch);
        let all_uplinks = ways.set_of(uplinks).filter(|_| !uplinks.is_empty());
        let mut displaced = Vec::new();
        let mut entries = vec![NO_ROUTE; self.length];
        for (home, run) in &self.runs {
            let shortest = ways.to(*home);
            let lids = self.lids[run.clone()].iter().map(|&lid| usize::from(lid));
            if *home == switch {
                for own in &self.targets[run.clone()] {
                    entries[own.index()] = own.port;
                }
            } else if all_uplinks.is_some_and(|all| shortest.includes(all)) {
                lids.zip(&choices[run.clone()]).for_each(|(lid, &choice)| entries[lid] = uplinks[choice as usize]);
            } else if let count @ 2.. = shortest.len() {
                let climbs = uplinks.iter().any(|&port| ways.holds(shortest, port));
                for (lid, index) in lids.zip(run.clone()) {
                    let chosen = choices.get(index).and_then(|&choice| uplinks.get(choice as usize));
                    entries[lid] = match chosen {
                        Some(&port) if ways.holds(shortest, port) => port,
                        // Neighbours that are sent to at once lost different uplinks, and so take different spares.
                        Some(_) if climbs => {
                            if self.targets[index].is_host {
                                displaced.push(lid as u16);
                            }
                            ways.nth(shortest, spread(index).wrapping_add(choices[index]) % count)
                        }
                        _ => ways.nth(shortest, spread(index) % count),
                    };
                }
            } else {
                let only = ways.nth(shortest, 0);
                lids.for_each(|lid| entries[lid] = only);
            }
        }
        let slowness = |&port: &u8| self.graph.departure(switch, port).map(|channel| self.graph.slowness[channel]);
        let whole = uplinks.iter().all(|port| slowness(port).is_some() && slowness(port) == slowness(&uplinks[0]));
        Row { switch, table: self.pages.table(&entries), whole, displaced }
    }
}

impl Digits {
    /// Its choice among `width` uplinks.
    fn uplink(self, width: u32) -> u32 {
        (self.number + self.turn) % width.max(1)
    }

    /// Picks among the shortest ways, where that uplink is not one of them.
    fn spread(self, width: u32) -> u32 {
        self.lane.wrapping_add(self.lanes.wrapping_mul(self.number / width.max(1) + self.turn))
    }

    /// The digits inside `plane`. They are given even for a destination that belongs in another plane, and then equal
    /// those of a neighbour that belongs here: a displaced flow meets one rival all the way, not a new one on each hop.
    fn within(self, plane: &Plane, width: u32, uplink: u32) -> Digits {
        let width = width.max(1);
        let lanes = plane.lanes.max(1);
        let lane = if lanes == 1 { 0 } else { (uplink + width - plane.first) % width % lanes };
        Digits {
            number: self.number / width * lanes + lane,
            turn: if self.turn == 0 { 0 } else { self.turn / width },
            lane: self.lane.wrapping_mul(lanes).wrapping_add(lane),
            lanes: self.lanes.wrapping_mul(lanes),
        }
    }
}
