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

use super::fit::TreeFitter;
use super::graph::{GraphSwitch, SwitchGraph};
use super::tree::{Group, MftEntry, Preference, grow};
use super::{MlidMembers, PortSet, block_of, entry_of};
use crate::Snapshot;

const LEN: u16 = MftBlock::LEN as u16;
const BLOCKS: u16 = 512;

/// The part of an MFT that one SMP reads or writes: 16 ports of one switch, for 32 MLIDs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockId {
    pub switch: Guid,
    pub block: u16,
    pub position: u8,
}

/// One switch's MFT, by block and position. Empty blocks are left out.
#[derive(Default)]
struct Blocks(FxHashMap<(u16, u8), MftBlock>);

impl Blocks {
    fn get(&self, block: u16, position: u8) -> MftBlock {
        self.0.get(&(block, position)).copied().unwrap_or(EMPTY)
    }

    fn set(&mut self, block_id: BlockId, value: MftBlock) {
        let key = (block_id.block, block_id.position);
        if value == EMPTY {
            self.0.remove(&key);
        } else {
            self.0.insert(key, value);
        }
    }

    fn ports(&self, mlid: Lid, switch: &GraphSwitch) -> PortSet {
        let mut ports = PortSet::default();
        if self.0.is_empty() {
            return ports;
        }
        for position in 0..switch.positions {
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
    fn load(&self, switch: &GraphSwitch) -> Vec<u32> {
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

/// What is known of one switch's MFT.
#[derive(Default)]
struct SwitchMft {
    epoch: u64,
    held: Blocks,
    /// What it held when this manager took over, less the receivers that have joined since.
    inherited: Blocks,
    /// The blocks below this have been read at some time.
    known: u16,
    /// The blocks below this need not be read again.
    fresh: u16,
    /// An SMP to it has failed. It is neither read nor written until [`Forwarding::retry`].
    is_stuck: bool,
}

/// Every one of `removals` has to be in place before any of `additions` is sent, or old and new links could close a
/// loop.
#[derive(Debug, Default)]
pub struct Steps {
    pub removals: Vec<(BlockId, MftBlock)>,
    pub additions: Vec<(BlockId, MftBlock)>,
}

/// The switches' MFTs during one term as master. It does no I/O, and the caller drives it in rounds:
///
/// [`Forwarding::follow`] takes the latest snapshot, and [`Forwarding::cover`] the highest MLID in use. The caller
/// reads what [`Forwarding::take_unread`] gives until that is empty. [`Forwarding::plan`] then gives the Sets. The
/// outcome of each SMP goes to [`Forwarding::note_read`], [`Forwarding::note_written`] or [`Forwarding::note_failure`].
#[derive(Default)]
pub struct Forwarding {
    graph: SwitchGraph,
    /// In the order of the graph's switches.
    mfts: Vec<SwitchMft>,
    index: FxHashMap<Guid, usize>,
    /// How many blocks, from the first, are read and kept right on every switch.
    depth: u16,
    is_inheriting: bool,
    /// The unicast routes that the trees must fit.
    routing: Option<Arc<Routing>>,
    /// It is made from `routing` when a tree first needs it.
    fitter: Option<TreeFitter>,
    may_deadlock: BTreeSet<Lid>,
}

impl Forwarding {
    /// With `inherit`, the ports that the switches already serve count as members until [`Forwarding::drop_inherited`],
    /// so that hosts have time to join again.
    pub fn new(inherit: bool) -> Forwarding {
        Forwarding { is_inheriting: inherit, ..Forwarding::default() }
    }

    /// Stops counting the ports that the switches served at the takeover as members.
    pub fn drop_inherited(&mut self) {
        self.is_inheriting = false;
        for mft in &mut self.mfts {
            mft.inherited = Blocks::default();
        }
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
        self.follow_graph(SwitchGraph::of(snapshot), snapshot.plan.as_ref().and_then(|plan| plan.routing.as_ref()))
    }

    pub(super) fn follow_graph(&mut self, graph: SwitchGraph, routing: Option<&Arc<Routing>>) -> bool {
        if graph == self.graph && routing.map(Arc::as_ptr) == self.routing.as_ref().map(Arc::as_ptr) {
            return false;
        }
        self.routing = routing.cloned();
        self.fitter = None;
        let mfts = graph.switches.iter().map(|switch| {
            let before = self.index.get(&switch.guid).map(|&at| std::mem::take(&mut self.mfts[at]));
            before
                .filter(|it| it.epoch == switch.epoch)
                .unwrap_or(SwitchMft { epoch: switch.epoch, ..SwitchMft::default() })
        });
        self.mfts = mfts.collect();
        self.index = graph.switches.iter().map(|switch| switch.guid).zip(0..).collect();
        self.graph = graph;
        true
    }

    fn blocks_of(&self, switch: &GraphSwitch) -> u16 {
        self.depth.min(switch.capacity.div_ceil(LEN))
    }

    /// What has to be read before a plan can be made. Each part counts as read from now, unless its switch then fails.
    pub fn take_unread(&mut self) -> Vec<BlockId> {
        let mut block_ids = Vec::new();
        for (at, switch) in self.graph.switches.iter().enumerate() {
            let blocks = self.blocks_of(switch);
            let mft = &mut self.mfts[at];
            if !mft.is_stuck {
                for block in mft.fresh..blocks {
                    block_ids.extend((0..switch.positions).map(|position| BlockId {
                        switch: switch.guid,
                        block,
                        position,
                    }));
                }
                mft.fresh = blocks;
            }
        }
        block_ids
    }

    fn mft(&mut self, switch: Guid) -> Option<&mut SwitchMft> {
        self.mfts.get_mut(*self.index.get(&switch)?)
    }

    /// Takes the reply to a Get.
    pub fn note_read(&mut self, block_id: BlockId, value: MftBlock) {
        let is_inheriting = self.is_inheriting;
        let depth = self.depth;
        let Some(mft) = self.mft(block_id.switch) else { return };
        mft.held.set(block_id, value);
        if block_id.block >= mft.known && value != EMPTY {
            if is_inheriting {
                mft.inherited.set(block_id, value);
            }
            self.depth = depth.max(block_id.block + 2).min(BLOCKS);
        }
    }

    pub fn note_written(&mut self, block_id: BlockId, value: MftBlock) {
        if let Some(mft) = self.mft(block_id.switch) {
            mft.held.set(block_id, value);
        }
    }

    /// Has the trees make do with what the switch holds, until [`Forwarding::retry`]. Gives false if they already do.
    pub fn note_failure(&mut self, switch: Guid) -> bool {
        let Some(mft) = self.mft(switch) else { return false };
        let was_stuck = mft.is_stuck;
        mft.is_stuck = true;
        mft.fresh = 0;
        !was_stuck
    }

    pub fn has_stuck_switches(&self) -> bool {
        self.mfts.iter().any(|mft| mft.is_stuck)
    }

    pub fn retry(&mut self) {
        for mft in &mut self.mfts {
            mft.is_stuck = false;
        }
    }

    /// The MLIDs that some switch has an entry for.
    pub fn held_mlids(&self) -> BTreeSet<Lid> {
        self.mfts.iter().flat_map(|mft| mft.held.mlids()).collect()
    }

    /// The MLIDs for which no tree was found that is sure to close no credit loop with the unicast routes.
    pub fn mlids_that_may_deadlock(&self) -> &BTreeSet<Lid> {
        &self.may_deadlock
    }

    /// Adds the tree's links to each switch's `wanted`.
    fn grow(&mut self, group: Group, entries: &mut Vec<MftEntry>) {
        let Some(routing) = &self.routing else { return grow(&self.graph, group, Preference::Held, entries) };
        let fitter = self.fitter.get_or_insert_with(|| TreeFitter::new(&self.graph, routing));
        if !fitter.grow(&self.graph, group, entries) {
            self.may_deadlock.insert(group.mlid);
        }
    }

    /// Each switch's entry for `mlid`, with only the receivers in `wanted`.
    fn entries(&mut self, mlid: Lid, members: &MlidMembers) -> Vec<MftEntry> {
        let mut entries = vec![MftEntry::default(); self.mfts.len()];
        for (guid, receives) in &members.ports {
            let Some(&(at, port)) = self.graph.attachments.get(guid) else { continue };
            entries[at].is_needed = true;
            if *receives {
                entries[at].wanted.insert(port);
                self.mfts[at].inherited.remove(mlid, port);
            }
        }
        for ((entry, mft), switch) in entries.iter_mut().zip(&self.mfts).zip(&self.graph.switches) {
            entry.held = (block_of(mlid) < mft.known).then(|| mft.held.ports(mlid, switch));
            entry.is_stuck = mft.is_stuck;
            let inherited = mft.inherited.ports(mlid, switch);
            let receivers = inherited.shared_with(&switch.exits);
            // A branch that ends with no receiver was there for a sender.
            entry.is_needed |= receivers.len() > 0 || inherited.len() == 1;
            entry.wanted = PortSet(std::array::from_fn(|position| entry.wanted.0[position] | receivers.0[position]));
        }
        entries
    }

    /// The Sets that give each of these MLIDs its tree. Every read that [`Forwarding::take_unread`] gave must have been
    /// answered, or have failed.
    pub fn plan(&mut self, by_mlid: &[(Lid, MlidMembers)]) -> Steps {
        for mft in &mut self.mfts {
            mft.known = mft.known.max(mft.fresh);
        }
        let mut wanted: BTreeMap<(u16, usize, u8), MftBlock> = BTreeMap::new();
        let mut load: Vec<Vec<u32>> =
            self.mfts.iter().zip(&self.graph.switches).map(|(mft, switch)| mft.held.load(switch)).collect();
        for (mlid, members) in by_mlid {
            self.may_deadlock.remove(mlid);
            let mut entries = self.entries(*mlid, members);
            if entries.iter().any(|entry| entry.wanted.len() > 0) {
                self.grow(Group { mlid: *mlid, mtu: members.mtu, load: &load }, &mut entries);
            }
            for (at, (entry, switch)) in entries.iter().zip(&self.graph.switches).enumerate() {
                let Some(held) = entry.held else { continue };
                if entry.is_stuck || entry_of(*mlid) >= switch.capacity || held == entry.wanted {
                    continue;
                }
                for link in &switch.links {
                    let count = &mut load[at][link.port.index()];
                    *count =
                        (*count + u32::from(entry.wanted.has(link.port))).saturating_sub(held.has(link.port).into());
                }
                for position in 0..switch.positions {
                    if held.0[usize::from(position)] == entry.wanted.0[usize::from(position)] {
                        continue;
                    }
                    let before = || self.mfts[at].held.get(block_of(*mlid), position);
                    let block = wanted.entry((block_of(*mlid), at, position)).or_insert_with(before);
                    block.masks[slot(*mlid)] = entry.wanted.0[usize::from(position)];
                }
            }
        }
        self.steps_to(wanted)
    }

    /// Splits the writes of the `wanted` blocks, which are keyed by block, switch and position. A block that loses a
    /// link between switches is first written without any of its new links.
    fn steps_to(&self, wanted: BTreeMap<(u16, usize, u8), MftBlock>) -> Steps {
        let mut steps = Steps::default();
        for ((block, at, position), wanted) in wanted {
            let switch = &self.graph.switches[at];
            let held = self.mfts[at].held.get(block, position);
            let block_id = BlockId { switch: switch.guid, block, position };
            let exits = switch.exits.0[usize::from(position)];
            let loses_link = held.masks.iter().zip(wanted.masks).any(|(held, wanted)| held & !wanted & !exits != 0);
            let between = MftBlock { masks: std::array::from_fn(|at| wanted.masks[at] & (held.masks[at] | exits)) };
            if loses_link {
                steps.removals.push((block_id, between));
            }
            if !loses_link || between != wanted {
                steps.additions.push((block_id, wanted));
            }
        }
        steps
    }
}
