//! D-mod-K routing for fat trees. Each switch's table is computed by arithmetic, with no search and no load counts.
//!
//! Hosts are numbered leaf by leaf. A leaf with K uplinks sends to host D by uplink D mod K, and the next digit of D
//! chooses the uplink on the next level.
//!
//! Without the switches up to some level, a tree falls apart into pieces, which are called planes. Every switch of that
//! level numbers its uplinks plane by plane, so all of them send a host into the same plane, however the tree is cabled
//! and whichever cables are missing. Each plane is then routed as a smaller tree.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::reach::Reach;
use crate::graph::{Destination, Graph};
use crate::lft::NO_ROUTE;
use crate::{Lft, PagePool};

/// How many times slower a cable is that has trained at 1x.
const SLOW_FACTOR: u8 = 4;

pub(super) struct Tables {
    /// Every route in them is a shortest path.
    pub tables: Vec<Lft>,
    /// Whether no cable is missing, stray or slower than its siblings.
    pub is_whole: bool,
    /// The switches and LIDs that take a spare uplink, because their own does not start a shortest path.
    pub displaced: Vec<(u32, usize)>,
}

/// Routes all LIDs. Each of `hosts` gets its position in that list as its number, and `level` has each switch's level.
pub(super) fn tables(graph: &Graph, level: &[u32], hosts: &[Destination]) -> Tables {
    let numbered = (0..).zip(hosts).flat_map(|(number, &host)| graph.lids_of(host).map(move |lid| (lid, number)));
    let others = graph
        .destinations()
        .filter(|destination| !destination.is_host)
        .map(|destination| (destination, destination.home));
    route(graph, level, &numbered.chain(others).collect::<Vec<_>>(), graph.by_lid.len())
}

/// Routes only the `numbered` destinations. Each switch's result is indexed by position in that list, and not by LID.
pub(super) fn entries(graph: &Graph, level: &[u32], numbered: &[(Destination, u32)]) -> Vec<Lft> {
    let renumbered =
        (0..).zip(numbered).map(|(lid, &(destination, number))| (Destination { lid, ..destination }, number));
    route(graph, level, &renumbered.collect::<Vec<_>>(), numbered.len()).tables
}

/// Routes each destination by the number that it comes with. Each table has `length` entries.
fn route(graph: &Graph, level: &[u32], numbered: &[(Destination, u32)], length: usize) -> Tables {
    let fast_cables = without_slow_cables(graph, level);
    let graph = fast_cables.as_ref().unwrap_or(graph);
    let (destinations, digits): (Vec<Destination>, Vec<Digits>) = numbered
        .iter()
        .map(|&(destination, number)| {
            (
                destination,
                Digits { number, lid_offset: destination.offset.into(), parallel_index: 0, parallel_count: 1 },
            )
        })
        .unzip();
    let top = level.iter().copied().max().unwrap_or(0);
    let level_of = |switch: u32| level[switch as usize];
    let between_levels =
        graph.without(|channel| level_of(graph.sender(channel).0) == level_of(graph.receiver(channel)));
    let planes = (0..=top).map(|floor| between_levels.components(|at| level_of(at) > floor)).collect();
    let is_regular = fast_cables.is_none() && between_levels.channel_count() == graph.channel_count();
    let runs = runs_by_home(&destinations);
    let lids = destinations.iter().map(|destination| destination.lid).collect();
    let pages = PagePool::default();
    let tree = Tree { graph, level, planes, reach: Reach::new(graph), lids, destinations, runs, length, pages };
    let mut rows = tree.route_plane(&graph.switches().collect::<Vec<_>>(), 0, &|index| digits[index]);
    rows.sort_unstable_by_key(|row| row.switch);
    let is_whole = is_regular && rows.iter().all(|row| row.whole);
    let displaced = rows.iter().flat_map(|row| row.displaced.iter().map(|&lid| (row.switch, lid.into()))).collect();
    Tables { tables: rows.into_iter().map(|row| row.table).collect(), is_whole, displaced }
}

/// Splits `destinations` into runs that hang on one switch. Gives each run's switch and its range of indexes.
fn runs_by_home(destinations: &[Destination]) -> Vec<(u32, Range<usize>)> {
    let mut runs = Vec::new();
    let mut start = 0;
    for run in destinations.chunk_by(|a, b| a.home == b.home) {
        runs.push((run[0].home, start..start + run.len()));
        start += run.len();
    }
    runs
}

/// The graph without the uplinks that are far slower than another uplink of their switch, or `None` if there are none.
/// Such a cable would hold up whole jobs, so it counts as missing.
fn without_slow_cables(graph: &Graph, level: &[u32]) -> Option<Graph> {
    let mut slow = FxHashSet::default();
    for at in graph.switches() {
        let uplinks = graph.cables(at).iter().filter(|cable| level[cable.peer as usize] > level[at as usize]);
        let channels = uplinks.map(|up| [graph.arrival(at, up.port), graph.arrival(up.peer, up.peer_port)]);
        let fastest = channels.clone().map(|[down, _]| graph.slowness[down]).min().unwrap_or(0);
        slow.extend(channels.filter(|&[down, _]| graph.slowness[down] / SLOW_FACTOR >= fastest).flatten());
    }
    (!slow.is_empty()).then(|| graph.without(|channel| slow.contains(&channel)))
}

/// What is left of a destination's number at some level, after the levels below have used their digits.
#[derive(Clone, Copy)]
struct Digits {
    number: u32,
    /// How far the LID is past its port's base LID. It is added to the digit, so that a port's LIDs take different
    /// uplinks.
    lid_offset: u32,
    /// Which of the `parallel_count` combinations of parallel cables the destination took up to this level. Its traffic
    /// takes the same cables on the way down.
    parallel_index: u32,
    parallel_count: u32,
}

/// One of the planes above the switches of a level, and its share of their uplinks.
struct Plane {
    /// Its lowest switch, as [`Graph::components`] labels it.
    label: u32,
    /// The most cables that one of those switches has into it.
    parallel_count: u32,
    /// The number of the first uplink into it. The uplinks into the planes before it have the lower numbers.
    first: u32,
}

/// The result for one switch. The fields mean what those of [`Tables`] do.
struct SwitchResult {
    switch: u32,
    table: Lft,
    whole: bool,
    displaced: Vec<u16>,
}

/// What is worked out once for the whole tree, and then shared by the threads that route its switches.
struct Tree<'a> {
    graph: &'a Graph,
    level: &'a [u32],
    /// For each level, the plane of each switch above it.
    planes: Vec<Vec<u32>>,
    reach: Reach,
    /// The LID of each of `destinations`. Digits and choices are indexed in the same way.
    lids: Vec<u16>,
    destinations: Vec<Destination>,
    length: usize,
    /// The stretches of `lids` that are on one switch, each with that switch.
    runs: Vec<(u32, Range<usize>)>,
    pages: PagePool,
}

impl Tree<'_> {
    /// Routes the `members` of a plane whose lowest level is `floor`: the switches on that level directly, and the
    /// planes above them by recursion. `digits` gives each destination's digits in this plane, by its index.
    fn route_plane(&self, members: &[u32], floor: u32, digits: &(dyn Fn(usize) -> Digits + Sync)) -> Vec<SwitchResult> {
        let plane_of = &self.planes[floor as usize];
        let (bottom, mut above): (Vec<u32>, Vec<u32>) =
            members.iter().partition(|&&at| self.level[at as usize] == floor);
        above.sort_by_key(|&at| plane_of[at as usize]);
        let above: Vec<&[u32]> = above.chunk_by(|&a, &b| plane_of[a as usize] == plane_of[b as usize]).collect();
        let mut planes: Vec<Plane> = above
            .iter()
            .map(|members| Plane { label: plane_of[members[0] as usize], parallel_count: 0, first: 0 })
            .collect();
        let uplinks: Vec<_> = bottom.iter().map(|&at| self.uplinks(at, plane_of, &planes)).collect();
        let mut width = 0;
        for (index, plane) in planes.iter_mut().enumerate() {
            plane.parallel_count = uplinks.iter().map(|ports| ports[index].len() as u32).max().unwrap_or(0);
            plane.first = width;
            width += plane.parallel_count;
        }
        // Most planes are a single top switch, which needs the digits of few destinations.
        let all_digits: Vec<Digits> =
            if planes.is_empty() { Vec::new() } else { (0..self.lids.len()).map(digits).collect() };
        let choices: Vec<u32> = all_digits.iter().map(|digits| digits.uplink(width)).collect();
        let spread = |index: usize| all_digits.get(index).copied().unwrap_or_else(|| digits(index)).spread(width);
        let here = bottom.par_iter().zip(uplinks).map(|(&at, ports)| {
            // A missing cable keeps its number, so that the other uplinks have the same numbers on every switch.
            let padded = ports.iter().zip(&planes).flat_map(|(ports, plane)| {
                (0..plane.parallel_count as usize).map(|cable| ports.get(cable).copied().unwrap_or(NO_ROUTE))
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
    fn route_switch(
        &self,
        switch: u32,
        uplinks: &[u8],
        choices: &[u32],
        spread: impl Fn(usize) -> u32,
    ) -> SwitchResult {
        let ways = self.reach.ways(self.graph, switch);
        let all_uplinks = if uplinks.is_empty() { None } else { ways.set_of(uplinks) };
        let mut displaced = Vec::new();
        let mut entries = vec![NO_ROUTE; self.length];
        for (home, run) in &self.runs {
            let shortest = ways.to(*home);
            let lids = self.lids[run.clone()].iter().map(|&lid| usize::from(lid));
            if *home == switch {
                for own in &self.destinations[run.clone()] {
                    entries[own.index()] = own.port;
                }
            } else if all_uplinks.is_some_and(|all| shortest.includes(all)) {
                for (lid, &choice) in lids.zip(&choices[run.clone()]) {
                    entries[lid] = uplinks[choice as usize];
                }
            } else if shortest.len() >= 2 {
                // The way leads down, or only some of the uplinks start a shortest path.
                let count = shortest.len();
                let climbs = uplinks.iter().any(|&port| ways.contains(shortest, port));
                for (lid, index) in lids.zip(run.clone()) {
                    let chosen = choices.get(index).and_then(|&choice| uplinks.get(choice as usize));
                    entries[lid] = match chosen {
                        Some(&port) if ways.contains(shortest, port) => port,
                        // Neighbours that are sent to at once lost different uplinks, and so take different spares.
                        Some(_) if climbs => {
                            if self.destinations[index].is_host {
                                displaced.push(lid as u16);
                            }
                            ways.nth(shortest, spread(index).wrapping_add(choices[index]) % count)
                        }
                        _ => ways.nth(shortest, spread(index) % count),
                    };
                }
            } else {
                let only = ways.nth(shortest, 0);
                for lid in lids {
                    entries[lid] = only;
                }
            }
        }
        let slowness = |&port: &u8| self.graph.departure(switch, port).map(|channel| self.graph.slowness[channel]);
        let whole = uplinks.iter().all(|port| slowness(port).is_some() && slowness(port) == slowness(&uplinks[0]));
        SwitchResult { switch, table: self.pages.table(&entries), whole, displaced }
    }
}

impl Digits {
    /// Its choice among `width` uplinks.
    fn uplink(self, width: u32) -> u32 {
        (self.number + self.lid_offset) % width.max(1)
    }

    /// Picks among the shortest ways, where that uplink is not one of them.
    fn spread(self, width: u32) -> u32 {
        self.parallel_index.wrapping_add(self.parallel_count.wrapping_mul(self.number / width.max(1) + self.lid_offset))
    }

    /// The destination's digits inside `plane`, given its `uplink` among `width`.
    ///
    /// A destination that belongs in another plane gets digits too, since a missing cable may displace it into this
    /// one. They equal those of a neighbouring host that does belong here. The displaced route then shares links with
    /// that one route all the way, and not with a different one on each hop.
    fn within(self, plane: &Plane, width: u32, uplink: u32) -> Digits {
        let width = width.max(1);
        let parallel_count = plane.parallel_count.max(1);
        let parallel_index =
            if parallel_count == 1 { 0 } else { (uplink + width - plane.first) % width % parallel_count };
        Digits {
            number: self.number / width * parallel_count + parallel_index,
            lid_offset: if self.lid_offset == 0 { 0 } else { self.lid_offset / width },
            parallel_index: self.parallel_index.wrapping_mul(parallel_count).wrapping_add(parallel_index),
            parallel_count: self.parallel_count.wrapping_mul(parallel_count),
        }
    }
}
