//! Ranks the switches: their levels in a tree, and their heights for Up*/Down* routing. It also sorts hosts by where
//! they are in the tree.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::graph::{Graph, OUTSIDE, first_visit};
use crate::verify::SpanningTree;

/// No tree has more levels than this, even counting those that idle switches seem to add.
const MOST_LEVELS: u32 = 8;
/// A tree may have one cable in so many that does not join one level to the next.
const CABLES_PER_STRAY: usize = 20;

/// Each switch's level when `roots` are the top.
pub(super) fn levels_below(graph: &Graph, roots: &[u32]) -> Vec<u32> {
    let depth = graph.distances(roots.iter().copied());
    let deepest = depth.iter().copied().max().unwrap_or(0);
    depth.iter().map(|depth| deepest - depth).collect()
}

/// Each switch's level in the tree that the fabric resembles, from 0 for the leaves. A few hosts on a spine do not
/// make it a leaf, and a leaf whose hosts are off is not taken for a top switch.
pub(super) fn levels(graph: &Graph) -> Vec<u32> {
    let hosts = |at: u32| graph.host_counts[at as usize];
    let most = graph.host_counts.iter().copied().max().unwrap_or(0);
    let is_bottom = |&at: &u32| hosts(at) * 4 > most && graph.peers(at).all(|peer| hosts(peer) < hosts(at) * 2);
    let bottom: Vec<u32> = graph.leaves.iter().copied().filter(is_bottom).collect();
    let distance = graph.distances(bottom.iter().copied());
    let mut level = distance.clone();
    // A leaf without hosts looks two levels higher than it is. This climbs level by level and puts such switches back.
    for top in 0..MOST_LEVELS {
        let pod = graph.components(|at| distance[at as usize] <= top);
        let mut pod_of_island = vec![None; graph.len()];
        let joined = |&at: &u32| {
            *pod_of_island[graph.island[at as usize] as usize].get_or_insert(pod[at as usize]) == pod[at as usize]
        };
        if bottom.iter().all(joined) {
            // What lies beyond the level that joins all leaves hangs down from it.
            for level in &mut level {
                if *level > top {
                    *level = (2 * top).saturating_sub(*level);
                }
            }
            break;
        }
        // A switch whose cables all lead into one pod hangs below that pod, since a higher one would join several.
        for at in graph.switches().filter(|&at| top > 0 && distance[at as usize] == top + 1) {
            let mut pods = graph.peers(at).map(|peer| pod[peer as usize]);
            if pods.next().is_some_and(|first| first != OUTSIDE && pods.all(|pod| pod == first)) {
                level[at as usize] = top - 1;
            }
        }
    }
    level
}

/// Whether nearly every cable joins one level to the next.
pub(super) fn is_tree(graph: &Graph, level: &[u32]) -> bool {
    let stray = |at: u32| {
        graph.peers(at).filter(move |&peer| peer != at && level[peer as usize].abs_diff(level[at as usize]) != 1)
    };
    level.iter().all(|&level| level < MOST_LEVELS)
        && graph.switches().flat_map(stray).count() * CABLES_PER_STRAY <= graph.channel_count()
}

/// The ranking of Up*/Down* routing: a height for each switch, no two alike. A path that never goes up after it has
/// gone down is in no credit loop.
pub(super) struct Heights(Vec<u32>);

impl Heights {
    /// By level alone. Two hosts may have no allowed path.
    pub fn of_levels(level: &[u32]) -> Heights {
        Heights((0..).zip(level).map(|(at, level)| level * (1 << 16) + at).collect())
    }

    /// Ranks the switches downwards from one root. The next is always a neighbour of those already ranked: the one on
    /// the highest level, and else the nearest. Every switch but the root then has a higher neighbour, so every pair
    /// has an allowed path.
    ///
    /// In a tree, a single leaf ends up above some of its spines. It takes all traffic that has to change planes, and
    /// every path that goes up and then down by the levels stays allowed.
    pub fn from_one_root(graph: &Graph, level: &[u32]) -> Heights {
        let cables = |at: u32| graph.cables(at).len();
        // That leaf should be a whole one, beside the leaf that is most likely to need it.
        let least_cabled_leaf =
            if is_tree(graph, level) { graph.leaves.iter().copied().min_by_key(|&at| cables(at)) } else { None };
        let depth = graph.distances(least_cabled_leaf.or_else(|| graph.switches().max_by_key(|&at| cables(at))));
        let key = |at: u32| {
            let depth = if Some(at) == least_cabled_leaf { OUTSIDE } else { depth[at as usize] };
            (graph.transit[at as usize], (level[at as usize], Reverse(depth), cables(at)), Reverse(at))
        };
        let mut tops: Vec<u32> = graph.switches().collect();
        tops.sort_by_cached_key(|&at| Reverse(key(at)));
        let mut height = vec![0; graph.len()];
        let mut met = vec![false; graph.len()];
        let mut next = graph.len() as u32;
        // Each island has a root of its own.
        for top in tops {
            if !first_visit(&mut met[top as usize]) {
                continue;
            }
            let mut frontier = BinaryHeap::from([key(top)]);
            while let Some((_, _, Reverse(at))) = frontier.pop() {
                height[at as usize] = next;
                next -= 1;
                for peer in graph.peers(at) {
                    if first_visit(&mut met[peer as usize]) {
                        frontier.push(key(peer));
                    }
                }
            }
        }
        Heights(height)
    }

    /// Each switch hangs from one higher neighbour, so every turn of the tree goes up and then down.
    pub fn spanning_tree(&self, graph: &Graph) -> SpanningTree {
        let mut links = vec![0; graph.len()];
        let mut channels = Vec::new();
        for at in graph.switches() {
            let upward = graph.cables(at).iter().filter(|cable| self.climbs(at, cable.peer));
            let tree_links_of = |peer: u32| (!graph.transit[peer as usize], links[peer as usize]);
            if let Some(cable) = upward.min_by_key(|cable| tree_links_of(cable.peer)) {
                links[at as usize] += 1;
                links[cable.peer as usize] += 1;
                channels.extend([graph.arrival(at, cable.port), graph.arrival(cable.peer, cable.peer_port)]);
            }
        }
        SpanningTree::new(channels)
    }

    pub fn of(&self, switch: u32) -> u32 {
        self.0[switch as usize]
    }

    pub fn climbs(&self, from: u32, to: u32) -> bool {
        self.0[from as usize] < self.0[to as usize]
    }

    /// Whether a packet from the switch `from` may go on from `at` to `to`. It may not go down and then up, nor turn
    /// back.
    pub fn allows(&self, from: u32, at: u32, to: u32) -> bool {
        from != at && at != to && from != to && (self.climbs(from, at) || !self.climbs(at, to))
    }
}

/// Sorts things pod by pod and switch by switch, and otherwise leaves them in their order. `home` gives their switches.
pub(super) fn sort_by_place<T>(graph: &Graph, level: &[u32], things: &mut [T], home: impl Fn(&T) -> u32) {
    let top = level.iter().copied().max().unwrap_or(0).min(MOST_LEVELS);
    let pods = (1..top).map(|top| graph.components(|at| level[at as usize] <= top));
    for group in std::iter::once(graph.switches().collect()).chain(pods) {
        let group_of = |thing: &T| group[home(thing) as usize].min(graph.len() as u32) as usize;
        let mut first = vec![0; graph.len() + 1];
        for (place, thing) in things.iter().enumerate().rev() {
            first[group_of(thing)] = place;
        }
        things.sort_by_key(|thing| first[group_of(thing)]);
    }
}
