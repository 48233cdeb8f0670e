//! Orders the writes that take live tables to new ones, so that no packet loops on the way.

use std::collections::BTreeMap;

use rayon::prelude::*;

use crate::bits::{mask, ones};
use crate::graph::Graph;
use crate::lft::{BLOCK, NO_ROUTE, block_of, changed_blocks};
use crate::{Lft, Routing};

/// Ordering fewer writes than this takes less time than waking other threads.
const FEW_WRITES: usize = 2000;

/// One Set of a LinearForwardingTable block.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlockWrite {
    pub switch: u32,
    pub block: u16,
    pub ports: [u8; 64],
}

/// The writes that differ from what each switch holds, in waves. Those of one wave may land in any order, and a
/// wave starts when the one before is acknowledged. At no moment is there a new forwarding loop, and a route that works
/// is not sent to a switch that cannot yet carry it. A block is written twice only where blocks wait for each other.
///
/// A held table may have any length. One that is `None` is left out, and taken to be written first.
pub fn write_order(after: &Routing, held: &[Option<Lft>]) -> Vec<Vec<BlockWrite>> {
    let wanted = after.tables();
    let held: Vec<&Lft> =
        wanted.iter().enumerate().map(|(at, table)| held.get(at).and_then(Option::as_ref).unwrap_or(table)).collect();
    let mut by_block: BTreeMap<usize, Vec<u32>> = BTreeMap::new();
    for (switch, (old, new)) in (0..).zip(held.iter().zip(wanted)) {
        for block in changed_blocks(old, new) {
            by_block.entry(block).or_default().push(switch);
        }
    }
    // Blocks with different numbers share no LID, so each number is ordered alone.
    let scratch = || Transition::new(&after.graph, &held, wanted);
    let order =
        |transition: &mut Transition, (&block, switches): (&usize, &Vec<u32>)| transition.order(block, switches);
    let ordered: Vec<_> = if by_block.values().map(Vec::len).sum::<usize>() < FEW_WRITES {
        let mut transition = scratch();
        by_block.iter().map(|block| order(&mut transition, block)).collect()
    } else {
        by_block.par_iter().map_init(scratch, order).collect()
    };
    let mut waves = vec![Vec::new(); ordered.iter().map(Vec::len).max().unwrap_or(0)];
    for block in ordered {
        for (wave, writes) in waves.iter_mut().zip(block) {
            wave.extend(writes);
        }
    }
    waves
}

/// Orders the writes of one block number across all switches. The masks are indexed by switch, and have a bit for each
/// entry of the block.
struct Transition<'a> {
    graph: &'a Graph,
    held: &'a [&'a Lft],
    wanted: &'a [Lft],
    block: usize,
    /// The entries that may still be the old ones.
    stale: Vec<u64>,
    /// Those of them that the present wave writes, which may be either.
    in_flight: Vec<u64>,
    /// For each switch, the last `visit` of [`Transition::is_safe`] that passed it, so that this need not be cleared.
    visited: Vec<u64>,
    visit: u64,
    stack: Vec<u32>,
}

impl<'a> Transition<'a> {
    fn new(graph: &'a Graph, held: &'a [&'a Lft], wanted: &'a [Lft]) -> Transition<'a> {
        let zeros = || vec![0; graph.len()];
        let stale = zeros();
        let in_flight = zeros();
        let visited = zeros();
        Transition { graph, held, wanted, block: 0, stale, in_flight, visited, visit: 0, stack: Vec::new() }
    }

    /// The waves that take `block` to its wanted value on these `switches`.
    fn order(&mut self, block: usize, switches: &[u32]) -> Vec<Vec<BlockWrite>> {
        self.block = block;
        let mut live = 0;
        for &at in switches {
            let old = block_of(self.held[at as usize], block);
            let new = block_of(&self.wanted[at as usize], block);
            self.stale[at as usize] = mask(|i| old[i] != new[i]);
            live |= mask(|i| old[i] != NO_ROUTE) & self.stale[at as usize];
        }
        let mut pending = switches.to_vec();
        let mut waves = Vec::new();
        while !pending.is_empty() {
            self.fill_wave(&pending, live);
            waves.push(pending.iter().filter_map(|&at| self.take_write(at)).collect());
            pending.retain(|&at| self.stale[at as usize] != 0);
        }
        waves
    }

    /// Chooses what the next wave writes, in `in_flight`: whole blocks where that is safe, and else single entries.
    ///
    /// Only the `live` entries need care, which are those that some switch had a route in. For any other LID, routes
    /// are merely added.
    fn fill_wave(&mut self, pending: &[u32], live: u64) {
        let idle = |this: &Self| pending.iter().all(|&at| this.in_flight[at as usize] == 0);
        for &at in pending {
            if ones(self.stale[at as usize] & live).all(|entry| self.is_safe(at, entry)) {
                self.in_flight[at as usize] = self.stale[at as usize];
            }
        }
        if idle(self) {
            for &at in pending {
                let moves = |peer: u32| self.in_flight[peer as usize] != 0;
                // A part of another block, which this wave writes, may be all that this one waits for.
                if ones(self.stale[at as usize])
                    .any(|entry| self.graph.peer(at, self.future(at, entry)).is_some_and(moves))
                {
                    continue;
                }
                for entry in ones(self.stale[at as usize]) {
                    self.in_flight[at as usize] |= u64::from(self.is_safe(at, entry)) << entry;
                }
            }
        }
        // Only entries for an unused LID, which were taken over with a loop in them, can be left with no safe step.
        if idle(self) {
            for &at in pending {
                self.in_flight[at as usize] = self.stale[at as usize];
            }
        }
    }

    /// Takes the switch's part of the wave as written, and gives the write that does it.
    fn take_write(&mut self, switch: u32) -> Option<BlockWrite> {
        let written = std::mem::take(&mut self.in_flight[switch as usize]);
        if written == 0 {
            return None;
        }
        self.stale[switch as usize] &= !written;
        let mut ports = block_of(&self.wanted[switch as usize], self.block);
        for entry in ones(self.stale[switch as usize]) {
            ports[entry] = self.present(switch, entry);
        }
        Some(BlockWrite { switch, block: self.block as u16, ports })
    }

    /// The entry at the start of this wave.
    fn present(&self, at: u32, entry: usize) -> u8 {
        let table =
            if self.stale[at as usize] >> entry & 1 == 1 { self.held[at as usize] } else { &self.wanted[at as usize] };
        table.port(self.block * BLOCK + entry)
    }

    fn future(&self, at: u32, entry: usize) -> u8 {
        self.wanted[at as usize][self.block * BLOCK + entry]
    }

    /// Whether the entry can join this wave, whichever of the wave's other writes have landed. It must not send a
    /// working route to a switch that cannot deliver it, and no mix of old and new entries may lead back to `switch`.
    fn is_safe(&mut self, switch: u32, entry: usize) -> bool {
        let Some(next) = self.graph.peer(switch, self.future(switch, entry)) else { return true };
        if self.works(switch, entry) && !self.works(next, entry) {
            return false;
        }
        self.visit += 1;
        self.stack.clear();
        self.stack.push(next);
        while let Some(at) = self.stack.pop() {
            if at == switch {
                return false;
            }
            if std::mem::replace(&mut self.visited[at as usize], self.visit) != self.visit {
                self.stack.extend(self.graph.peer(at, self.present(at, entry)));
                if self.in_flight[at as usize] >> entry & 1 == 1 {
                    self.stack.extend(self.graph.peer(at, self.future(at, entry)));
                }
            }
        }
        true
    }

    /// Whether a packet from `switch` arrives by the entries at the start of this wave.
    fn works(&self, switch: u32, entry: usize) -> bool {
        let path = std::iter::successors(Some(switch), |&at| self.graph.peer(at, self.present(at, entry)));
        let end = path.take(self.graph.len()).last().map(|at| (at, self.present(at, entry)));
        self.graph
            .destination(self.block * BLOCK + entry)
            .is_some_and(|destination| end == Some((destination.home, destination.port)))
    }
}
