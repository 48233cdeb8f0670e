//! Which ports start a shortest path, worked out for 64 destinations at a time.

use crate::bits::{all_ones, transpose};
use crate::graph::Graph;
use crate::lft::NO_ROUTE;

/// Paths longer than this are left to the planner.
const MOST_HOPS: usize = 16;

/// For each number of hops, the set of switches that each switch reaches in so many.
pub(super) struct Reach {
    words: usize,
    /// For each number of hops, `words` words for each switch, with a bit for each switch that it reaches.
    within: Vec<Vec<u64>>,
}

/// The cables of one switch that start a shortest path to each other switch.
pub(super) struct FirstHops {
    /// The port of each cable.
    ports: Vec<u8>,
    /// The cable of each port.
    cables: [Option<u8>; 256],
    to: Vec<CableSet>,
}

/// Some cables of one switch.
#[derive(Clone, Copy, Default)]
pub(super) struct CableSet([u64; 4]);

impl Reach {
    pub fn new(graph: &Graph) -> Reach {
        let words = graph.len().div_ceil(64).max(1);
        let mut selves = vec![0; graph.len() * words];
        for at in 0..graph.len() {
            selves[at * words + at / 64] = 1 << (at % 64);
        }
        let mut reach = Reach { words, within: vec![selves] };
        for hops in 0..MOST_HOPS {
            let mut further = reach.within[hops].clone();
            for (at, set) in (0..).zip(further.chunks_mut(words)) {
                for peer in graph.peers(at) {
                    for (set, more) in set.iter_mut().zip(reach.through(graph, peer, hops)) {
                        *set |= more;
                    }
                }
            }
            if further == reach.within[hops] {
                break;
            }
            reach.within.push(further);
        }
        reach
    }

    fn of(&self, switch: u32, hops: usize) -> &[u64] {
        &self.within[hops][switch as usize * self.words..][..self.words]
    }

    /// The switches that others reach by way of `switch` in so many further hops. An untrusted switch leads only to
    /// itself.
    fn through(&self, graph: &Graph, switch: u32, hops: usize) -> &[u64] {
        self.of(switch, if graph.transit[switch as usize] { hops } else { 0 })
    }

    /// A cable starts a shortest path to each switch that its peer reaches in some number of hops, and `switch` does
    /// not.
    pub fn ways(&self, graph: &Graph, switch: u32) -> FirstHops {
        let cables = graph.cables_by_peer(switch);
        let ports = cables.iter().map(|cable| cable.port).collect();
        let mut ways = FirstHops { ports, cables: [None; 256], to: vec![CableSet::default(); self.words * 64] };
        for (number, cable) in (0..=u8::MAX).zip(&cables) {
            ways.cables[usize::from(cable.port)] = Some(number);
        }
        for (group, cables) in cables.chunks(64).enumerate() {
            // For each cable, the switches that it brings nearer.
            let mut leads_to = vec![0; 64 * self.words];
            for (cable, set) in cables.iter().zip(leads_to.chunks_mut(self.words)) {
                for hops in 0..self.within.len() - 1 {
                    let nearer = self.through(graph, cable.peer, hops).iter().zip(self.of(switch, hops));
                    for (set, (theirs, ours)) in set.iter_mut().zip(nearer) {
                        *set |= theirs & !ours;
                    }
                }
            }
            for (word, sets) in ways.to.chunks_mut(64).enumerate() {
                let mut square = std::array::from_fn(|cable| leads_to[cable * self.words + word]);
                transpose(&mut square);
                for (set, cables) in sets.iter_mut().zip(square) {
                    set.0[group] = cables;
                }
            }
        }
        ways
    }
}

impl FirstHops {
    /// The cables that start a shortest path to `switch`.
    pub fn to(&self, switch: u32) -> CableSet {
        self.to[switch as usize]
    }

    /// The cables in these ports, or `None` if one of the ports has no cable.
    pub fn set_of(&self, ports: &[u8]) -> Option<CableSet> {
        let mut set = CableSet::default();
        for &port in ports {
            let cable = self.cables[usize::from(port)]?;
            set.0[usize::from(cable / 64)] |= 1 << (cable % 64);
        }
        Some(set)
    }

    pub fn contains(&self, set: CableSet, port: u8) -> bool {
        self.cables[usize::from(port)].is_some_and(|cable| set.0[usize::from(cable / 64)] >> (cable % 64) & 1 == 1)
    }

    /// The port of the set's `n`th cable, or `NO_ROUTE` if it has too few.
    pub fn nth(&self, set: CableSet, n: u32) -> u8 {
        all_ones(&set.0).nth(n as usize).map_or(NO_ROUTE, |cable| self.ports[cable])
    }
}

impl CableSet {
    pub fn len(self) -> u32 {
        self.0.iter().filter(|&&word| word != 0).map(|word| word.count_ones()).sum()
    }

    pub fn includes(self, other: CableSet) -> bool {
        self.0.iter().zip(other.0).fold(0, |lacking, (ours, theirs)| lacking | theirs & !ours) == 0
    }
}
