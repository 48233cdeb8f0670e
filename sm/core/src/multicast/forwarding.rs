//! What the switches' multicast tables are known to hold, and the Sets that bring them in line.
//!
//! Nothing is read until a tree is needed. Then the tables are read from their start up to the last block that is
//! needed, and on until a block is empty everywhere: managers give MLIDs out from the bottom, so that finds what an
//! earlier one left, without reading thousands of empty blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mad_wire::smp::MftBlock;
use mad_wire::{Guid, Lid, PortNum};
use rustc_hash::FxHashMap;
use sm_routing::Routing;

use super::fit::Room;
use super::mesh::{Junction, Mesh};
use super::tree::{Group, Preference, Seat, grow};
use super::{Audience, PortSet, block_of, entry_of};
use crate::Snapshot;

const LEN: u16 = MftBlock::LEN as u16;
const BLOCKS: u16 = 512;

/// What one SMP reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cell {
    pub switch: Guid,
    pub block: u16,
    pub position: u8,
}

/// By block and position. Empty blocks are left out.
#[derive(Default)]
struct Blocks(FxHashMap<(u16, u8), MftBlock>);

impl Blocks {
    fn get(&self, block: u16, position: u8) -> MftBlock {
        self.0.get(&(block, position)).copied().unwrap_or(EMPTY)
    }

    fn set(&mut self, cell: Cell, value: MftBlock) {
        let key = (cell.block, cell.position);
        if value == EMPTY {
            self.0.remove(&key)
        } else {
            self.0.insert(key, value)
        };
    }

    fn ports(&self, mlid: Lid, switch: &Junction) -> PortSet {
        let mut ports = PortSet::default();
        for position in (0..switch.positions).filter(|_| !self.0.is_empty()) {
            let block = self.0.get(&(block_of(mlid), position));
            ports.0[usize::from(position)] = block.map_or(0, |block| block.masks[slot(mlid)]);
        }
        ports
    }

    fn remove(&mut self, mlid: Lid, port: PortNum) {
        if let Some(block) = self.0.get_mut(&(block_of(mlid), port.0 / 16)) {
            block.masks[slot(mlid)] &= !(1 << (port.0 % 16));
        }
    }

    /// For each port up to the last that has a link, the MLIDs that use it.
    fn load(&self, switch: &Junction) -> Vec<u32> {
        let ports = switch.links.iter().map(|link| link.port.index() + 1).max().unwrap_or(0);
        let mut load = vec![0; ports];
        for (&(_, position), block) in &self.0 {
            for mut mask in block.masks {
                while mask != 0 {
                    if let Some(count) = load.get_mut(usize::from(position) * 16 + mask.trailing_zeros() as usize) {
                        *count += 1;
                    }
                    mask &= mask - 1;
                }
            }
        }
        load
    }

    fn mlids(&self) -> impl Iterator<Item = Lid> {
        self.0.iter().flat_map(|(&(block, _), value)| {
            let used = (0..LEN).filter(|&at| value.masks[usize::from(at)] != 0);
            used.map(move |at| Lid(Lid::FIRST_MULTICAST.0 + block * LEN + at))
        })
    }
}

const EMPTY: MftBlock = MftBlock { masks: [0; MftBlock::LEN] };

fn slot(mlid: Lid) -> usize {
    usize::from(entry_of(mlid) % LEN)
}

#[derive(Default)]
struct Holding {
    epoch: u64,
    held: Blocks,
    /// What it held when this manager took over, less the receivers that have joined since.
    inherited: Blocks,
    /// The blocks below this have been read at some time.
    known: u16,
    /// The blocks below this need not be read again.
    fresh: u16,
    is_stuck: bool,
}

/// Every one of `removals` has to be in place before any of `additions` is sent, or old and new links could close a loop.
#[derive(Debug, Default)]
pub struct Steps {
    pub removals: Vec<(Cell, MftBlock)>,
    pub additions: Vec<(Cell, MftBlock)>,
}

#[derive(Default)]
pub struct Forwarding {
    mesh: Mesh,
    /// In the order of the mesh's switches.
    holdings: Vec<Holding>,
    index: FxHashMap<Guid, usize>,
    /// The blocks that are read on every switch.
    depth: u16,
    is_inheriting: bool,
    /// The unicast routes, and what they leave to the trees. That is worked out when a tree first needs it.
    routing: Option<Arc<Routing>>,
    room: Option<Room>,
    may_deadlock: BTreeSet<Lid>,
}

impl Forwarding {
    /// With `inherit`, the ports that the switches already serve count as members until [`Forwarding::disinherit`], so
    /// that hosts have time to join again.
    pub fn new(inherit: bool) -> Forwarding {
        Forwarding { is_inheriting: inherit, ..Forwarding::default() }
    }

    pub fn disinherit(&mut self) {
        self.is_inheriting = false;
        self.holdings.iter_mut().for_each(|holding| holding.inherited = Blocks::default());
    }

    /// Whether any part of the tables is looked after.
    pub fn is_in_use(&self) -> bool {
        self.depth > 0
    }

    /// Has the tables looked after at least as far as `mlid`. Gives whether that is further than before.
    pub fn cover(&mut self, mlid: Lid) -> bool {
        let before = self.depth;
        self.depth = before.max(block_of(mlid) + 1);
        self.depth > before
    }

    /// Gives whether anything changed that a tree may depend on.
    pub fn follow(&mut self, snapshot: &Snapshot) -> bool {
        self.follow_mesh(Mesh::of(snapshot), snapshot.plan.as_ref().and_then(|plan| plan.routing.as_ref()))
    }

    pub(super) fn follow_mesh(&mut self, mesh: Mesh, routing: Option<&Arc<Routing>>) -> bool {
        if mesh == self.mesh && routing.map(Arc::as_ptr) == self.routing.as_ref().map(Arc::as_ptr) {
            return false;
        }
        self.routing = routing.cloned();
        self.room = None;
        let holdings = mesh.switches.iter().map(|switch| {
            let before = self.index.get(&switch.guid).map(|&at| std::mem::take(&mut self.holdings[at]));
            before
                .filter(|it| it.epoch == switch.epoch)
                .unwrap_or(Holding { epoch: switch.epoch, ..Holding::default() })
        });
        self.holdings = holdings.collect();
        self.index = mesh.switches.iter().map(|switch| switch.guid).zip(0..).collect();
        self.mesh = mesh;
        true
    }

    fn blocks_of(&self, switch: &Junction) -> u16 {
        self.depth.min(switch.capacity.div_ceil(LEN))
    }

    /// What has to be read before a plan can be made. Each cell counts as read from now, unless its switch then fails.
    pub fn take_unread(&mut self) -> Vec<Cell> {
        let mut cells = Vec::new();
        for (at, switch) in self.mesh.switches.iter().enumerate() {
            let blocks = self.blocks_of(switch);
            let holding = &mut self.holdings[at];
            if !holding.is_stuck {
                for block in std::mem::replace(&mut holding.fresh, blocks)..blocks {
                    cells.extend((0..switch.positions).map(|position| Cell { switch: switch.guid, block, position }));
                }
            }
        }
        cells
    }

    fn holding(&mut self, switch: Guid) -> Option<&mut Holding> {
        self.holdings.get_mut(*self.index.get(&switch)?)
    }

    /// Takes the reply to a Get.
    pub fn was_read(&mut self, cell: Cell, value: MftBlock) {
        let is_inheriting = self.is_inheriting;
        let depth = self.depth;
        let Some(holding) = self.holding(cell.switch) else { return };
        holding.held.set(cell, value);
        if cell.block >= holding.known && value != EMPTY {
            if is_inheriting {
                holding.inherited.set(cell, value);
            }
            self.depth = depth.max(cell.block + 2).min(BLOCKS);
        }
    }

    pub fn was_written(&mut self, cell: Cell, value: MftBlock) {
        self.holding(cell.switch).into_iter().for_each(|holding| holding.held.set(cell, value));
    }

    /// Has trees make do with what the switch holds, until [`Forwarding::retry`]. Gives whether that is news.
    pub fn has_failed(&mut self, switch: Guid) -> bool {
        self.holding(switch).is_some_and(|holding| {
            holding.fresh = 0;
            !std::mem::replace(&mut holding.is_stuck, true)
        })
    }

    pub fn has_stuck_switches(&self) -> bool {
        self.holdings.iter().any(|holding| holding.is_stuck)
    }

    pub fn retry(&mut self) {
        self.holdings.iter_mut().for_each(|holding| holding.is_stuck = false);
    }

    /// The MLIDs that some switch has an entry for.
    pub fn held_mlids(&self) -> BTreeSet<Lid> {
        self.holdings.iter().flat_map(|holding| holding.held.mlids()).collect()
    }

    /// The MLIDs for which no tree was found that is sure to close no credit loop with the unicast routes.
    pub fn mlids_that_may_deadlock(&self) -> &BTreeSet<Lid> {
        &self.may_deadlock
    }

    /// Adds the tree's links to each seat's `wanted`.
    fn grow(&mut self, group: Group, seats: &mut Vec<Seat>) {
        let Some(routing) = &self.routing else { return grow(&self.mesh, group, Preference::Held, seats) };
        let room = self.room.get_or_insert_with(|| Room::new(&self.mesh, routing));
        if !room.grow(&self.mesh, group, seats) {
            self.may_deadlock.insert(group.mlid);
        }
    }

    fn seats(&mut self, mlid: Lid, audience: &Audience) -> Vec<Seat> {
        let mut seats = vec![Seat::default(); self.holdings.len()];
        for (guid, receives) in &audience.ports {
            let Some(&(at, port)) = self.mesh.attachments.get(guid) else { continue };
            seats[at].is_needed = true;
            if *receives {
                seats[at].wanted.insert(port);
                self.holdings[at].inherited.remove(mlid, port);
            }
        }
        for ((seat, holding), switch) in seats.iter_mut().zip(&self.holdings).zip(&self.mesh.switches) {
            seat.held = (block_of(mlid) < holding.known).then(|| holding.held.ports(mlid, switch));
            seat.is_stuck = holding.is_stuck;
            let inherited = holding.inherited.ports(mlid, switch);
            let receivers = inherited.shared_with(&switch.exits);
            // A branch that ends with no receiver was there for a sender.
            seat.is_needed |= receivers.len() > 0 || inherited.len() == 1;
            seat.wanted = PortSet(std::array::from_fn(|position| seat.wanted.0[position] | receivers.0[position]));
        }
        seats
    }

    /// The Sets that give each of these MLIDs its tree. All of [`Forwarding::take_unread`] has been answered or failed.
    pub fn plan(&mut self, audiences: &[(Lid, Audience)]) -> Steps {
        self.holdings.iter_mut().for_each(|holding| holding.known = holding.known.max(holding.fresh));
        let mut wanted: BTreeMap<(u16, usize, u8), MftBlock> = BTreeMap::new();
        let mut load: Vec<Vec<u32>> =
            self.holdings.iter().zip(&self.mesh.switches).map(|(holding, switch)| holding.held.load(switch)).collect();
        for (mlid, audience) in audiences {
            self.may_deadlock.remove(mlid);
            let mut seats = self.seats(*mlid, audience);
            if seats.iter().any(|seat| seat.wanted.len() > 0) {
                self.grow(Group { mlid: *mlid, mtu: audience.mtu, load: &load }, &mut seats);
            }
            for (at, (seat, switch)) in seats.iter().zip(&self.mesh.switches).enumerate() {
                let Some(held) = seat.held.filter(|_| !seat.is_stuck && entry_of(*mlid) < switch.capacity) else {
                    continue;
                };
                if held == seat.wanted {
                    continue;
                }
                for link in &switch.links {
                    let count = &mut load[at][link.port.index()];
                    *count =
                        (*count + u32::from(seat.wanted.has(link.port))).saturating_sub(held.has(link.port).into());
                }
                for position in
                    (0..switch.positions).filter(|&p| held.0[usize::from(p)] != seat.wanted.0[usize::from(p)])
                {
                    let before = || self.holdings[at].held.get(block_of(*mlid), position);
                    let block = wanted.entry((block_of(*mlid), at, position)).or_insert_with(before);
                    block.masks[slot(*mlid)] = seat.wanted.0[usize::from(position)];
                }
            }
        }
        let mut steps = Steps::default();
        for ((block, at, position), wanted) in wanted {
            let switch = &self.mesh.switches[at];
            let held = self.holdings[at].held.get(block, position);
            let cell = Cell { switch: switch.guid, block, position };
            let exits = switch.exits.0[usize::from(position)];
            let loses_link = held.masks.iter().zip(wanted.masks).any(|(held, wanted)| held & !wanted & !exits != 0);
            let between = MftBlock { masks: std::array::from_fn(|at| wanted.masks[at] & (held.masks[at] | exits)) };
            if loses_link {
                steps.removals.push((cell, between));
            }
            if !loses_link || between != wanted {
                steps.additions.push((cell, wanted));
            }
        }
        steps
    }
}
