//! Taking the switches' forwarding tables to the planned ones, with no forwarding loop on the way.
//!
//! Blocks with different numbers share no LID, so each number goes its own way. First its *gaps* are filled: the
//! switches that may hold anything there get the planned block, in any order. Then the others change, in the waves of
//! [`sm_routing::write_order`].
//!
//! A wave waits for its slowest switch. So that a repair does not, entries may *overtake*: once every switch on an
//! entry's new path holds the planned entry, a packet that follows it arrives, and it can be written whatever else is
//! going on.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use mad_wire::smp::LftBlock;
use mad_wire::{Guid, Mad, PortNum};
use rustc_hash::FxHashMap;
use sm_routing::{BlockWrite, Lft, Routing};

use crate::fabric::{Fabric, PortId, Stamp, Switch};
use crate::smp::{DIRECTED, Failure, Fault, NodeFault, Outcome, Priority, Request, Target};

const LEN: usize = LftBlock::LEN;
/// The switches whose gaps are filled together: enough to fill the window, and few enough for the cache.
const SWITCHES_AT_ONCE: usize = 128;

type Block = [u8; LEN];

/// Names the one Set that a block of a switch can have in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockTag {
    switch: Guid,
    block: u16,
}

struct InFlight {
    ports: Block,
    /// The stamp of the switch's port 0 when the Set left. It changes when the switch is reset.
    linked_at: Stamp,
}

/// How far one block number has come, across all switches.
#[derive(Default)]
struct BlockProgress {
    /// The gaps that have not been sent yet.
    gaps: usize,
    /// Its writes that are in flight or ready to leave.
    outstanding: usize,
    waves: VecDeque<Vec<BlockWrite>>,
    /// Whether `waves` start from what the switches hold. If not, they only say which switches are to change, and they
    /// are worked out again when nothing is outstanding.
    is_ordered: bool,
}

/// Writes the LFTs of one routing at a time.
///
/// The reconciler calls [`LftWriter::start`], which may replace the routing at any moment. It sends what
/// [`LftWriter::poll_change`] and [`LftWriter::poll_gap`] give, passes each outcome to [`LftWriter::on_outcome`], and
/// calls [`LftWriter::advance`] after each run of outcomes, until the writer [is done](LftWriter::is_done).
#[derive(Default)]
pub(crate) struct LftWriter {
    routing: Option<Arc<Routing>>,
    /// By the routing's order of switches, whether each is written to.
    is_included: Vec<bool>,
    /// The switches with gaps past their LinearFDBTop. No switch is known to keep a block there.
    waiting_for_top: Vec<u32>,
    /// The switches with gaps to send, each with the block to go on from. The first few take turns.
    filling: VecDeque<(u32, u16)>,
    to_be_filled: VecDeque<u32>,
    blocks: BTreeMap<u16, BlockProgress>,
    ready: VecDeque<BlockWrite>,
    in_flight: FxHashMap<BlockTag, InFlight>,
    /// Some block number has nothing outstanding, and is not ordered.
    needs_order: bool,
}

fn port0_stamp(fabric: &Fabric, switch: Guid) -> Option<Stamp> {
    Some(fabric.port(PortId::new(switch, PortNum::MANAGEMENT))?.linked_at)
}

/// Gives what is known of a switch's table the length of the planned one. What that adds is unsure.
fn resize(switch: &mut Switch, planned: &Lft) {
    let known = switch.lft.len().min(planned.len());
    let blocks = (planned.len() / LEN) as u16;
    for block in switch.unsure_blocks.starting_at(blocks) {
        switch.unsure_blocks.remove(block);
    }
    for block in (known / LEN) as u16..blocks {
        switch.unsure_blocks.insert(block);
    }
    let mut table = planned.clone();
    for block in 0..known / LEN {
        if let Some(held) = switch.lft.block(block) {
            table.set_block(block, held);
        }
    }
    switch.lft = table;
}

impl LftWriter {
    /// Sends nothing more. What is in flight is still entered when it ends.
    pub fn stop(&mut self) {
        let in_flight = std::mem::take(&mut self.in_flight);
        *self = LftWriter { in_flight, ..LftWriter::default() };
    }

    /// Begins to write `routing` to the switches that `is_included` accepts. Those in `to_prove` are sent a block even
    /// if they need none, to learn whether they take it.
    pub fn start(
        &mut self,
        fabric: &mut Fabric,
        routing: Arc<Routing>,
        is_included: impl Fn(Guid) -> bool,
        to_prove: impl Fn(Guid) -> bool,
    ) {
        self.stop();
        for tag in self.in_flight.keys() {
            self.blocks.entry(tag.block).or_default().outstanding += 1;
        }
        for ((switch, planned), at) in routing.topology().switches.iter().zip(routing.tables()).zip(0..) {
            let guid = switch.guid;
            let is_written = fabric.switch(guid).is_some() && is_included(guid);
            self.is_included.push(is_written);
            if !is_written {
                continue;
            }
            // Changing a switch copies it out of the snapshots that share it, so that is done only if need be.
            if fabric.switch(guid).is_some_and(|held| held.lft.len() != planned.len())
                && let Some(held) = fabric.switch_mut(guid)
            {
                resize(held, planned);
            }
            let Some(held) = fabric.switch(guid) else { continue };
            // A gap with an earlier routing's write in flight is filled by that, or else the writer stops.
            for block in held.unsure_blocks.starting_at(0) {
                if !self.in_flight.contains_key(&BlockTag { switch: guid, block }) {
                    self.blocks.entry(block).or_default().gaps += 1;
                }
            }
            if !held.unsure_blocks.is_empty() {
                self.waiting_for_top.push(at);
            } else if let Some(&ports) = held.block(0)
                && to_prove(guid)
            {
                self.make_ready(BlockWrite { switch: at, block: 0, ports });
            }
        }
        self.routing = Some(routing);
        self.order(fabric);
        self.advance(fabric);
    }

    /// Whether a routing has been started and not stopped.
    pub fn is_started(&self) -> bool {
        self.routing.is_some()
    }

    /// Whether every switch that is included holds its table.
    pub fn is_done(&self) -> bool {
        self.is_started() && self.blocks.is_empty()
    }

    /// How many writes and switches wait for [`LftWriter::poll_change`] and [`LftWriter::poll_gap`].
    pub fn queued(&self) -> usize {
        self.ready.len() + self.filling.len() + self.to_be_filled.len()
    }

    /// How many blocks are still to be written or acknowledged.
    pub fn remaining(&self) -> usize {
        let waves = |progress: &BlockProgress| progress.waves.iter().map(Vec::len).sum::<usize>();
        self.blocks.values().map(|progress| progress.gaps + progress.outstanding + waves(progress)).sum()
    }

    /// Takes the steps that do not follow from one reply. It is called after each run of replies.
    pub fn advance(&mut self, fabric: &Fabric) {
        let Some(routing) = &self.routing else { return };
        let has_top = |&mut at: &mut u32| {
            let switch = fabric.switch(routing.topology().switches[at as usize].guid);
            let last = routing.tables()[at as usize].len().saturating_sub(1);
            switch.is_none_or(|switch| {
                switch.info.linear_fdb_top.index()
                    >= last.min(usize::from(switch.info.linear_fdb_cap).saturating_sub(1))
            })
        };
        self.to_be_filled.extend(self.waiting_for_top.extract_if(.., has_top));
        let is_filling = !self.filling.is_empty() || !self.to_be_filled.is_empty();
        if self.needs_order && self.ready.is_empty() && !is_filling {
            self.order(fabric);
        }
    }

    /// Works out the waves of the block numbers that are not ordered.
    fn order(&mut self, fabric: &Fabric) {
        let Some(routing) = self.routing.clone() else { return };
        self.needs_order = false;
        let switches = routing.topology().switches.iter().zip(&self.is_included).zip(routing.tables());
        let held: Vec<Option<Lft>> = switches
            .map(|((switch, &is_included), planned)| {
                let table = &fabric.switch(switch.guid)?.lft;
                (is_included && table.len() == planned.len()).then(|| table.clone())
            })
            .collect();
        for progress in self.blocks.values_mut().filter(|progress| !progress.is_ordered) {
            progress.waves.clear();
        }
        for (number, wave) in sm_routing::write_order(&routing, &held).into_iter().enumerate() {
            for write in wave {
                let progress = self.blocks.entry(write.block).or_default();
                if !progress.is_ordered {
                    progress.waves.resize_with(progress.waves.len().max(number + 1), Vec::new);
                    progress.waves[number].push(write);
                }
            }
        }
        let is_free =
            |progress: &BlockProgress| !progress.is_ordered && progress.outstanding == 0 && progress.gaps == 0;
        let free: Vec<u16> = self.blocks.iter().filter(|(_, it)| is_free(it)).map(|(block, _)| *block).collect();
        for block in free {
            self.blocks.entry(block).or_default().is_ordered = true;
            self.next_wave(block);
        }
    }

    fn make_ready(&mut self, write: BlockWrite) {
        self.blocks.entry(write.block).or_default().outstanding += 1;
        self.ready.push_back(write);
    }

    /// Goes on with a block number if nothing of it is outstanding.
    fn next_wave(&mut self, block: u16) {
        let Some(progress) = self.blocks.get_mut(&block).filter(|it| it.outstanding == 0 && it.gaps == 0) else {
            return;
        };
        if !progress.is_ordered {
            self.needs_order = true;
            return;
        }
        while let Some(wave) = progress.waves.pop_front() {
            if !wave.is_empty() {
                progress.outstanding = wave.len();
                self.ready.extend(wave);
                return;
            }
        }
        self.blocks.remove(&block);
    }

    /// One of a block number's outstanding writes is over.
    fn write_ended(&mut self, block: u16) {
        if let Some(progress) = self.blocks.get_mut(&block) {
            progress.outstanding = progress.outstanding.saturating_sub(1);
        }
        self.next_wave(block);
    }

    /// How many writes wait for others to end.
    pub fn held_up(&self) -> usize {
        self.blocks.values().flat_map(|progress| &progress.waves).map(Vec::len).sum()
    }

    /// Writes the waiting entries whose new paths are in place.
    pub fn overtake(&mut self, fabric: &Fabric) {
        if !self.ready.is_empty() {
            return;
        }
        let Some(routing) = self.routing.clone() else { return };
        let mut writes = Vec::new();
        for (&block, progress) in &self.blocks {
            let mut switches: Vec<u32> = progress.waves.iter().flatten().map(|write| write.switch).collect();
            switches.sort_unstable();
            switches.dedup();
            writes.extend(switches.into_iter().filter_map(|at| self.safe_write(fabric, &routing, at, block)));
        }
        for write in writes {
            self.blocks.entry(write.block).or_default().is_ordered = false;
            self.make_ready(write);
        }
    }

    /// The block that a switch holds, with each planned entry that leads only through switches that hold theirs.
    fn safe_write(&self, fabric: &Fabric, routing: &Routing, at: u32, block: u16) -> Option<BlockWrite> {
        let switches = &routing.topology().switches;
        let guid = switches[at as usize].guid;
        if self.in_flight.contains_key(&BlockTag { switch: guid, block }) {
            return None;
        }
        // Follows one entry's planned path to its end, and gives `None` at the first switch that may not hold its part.
        let follow_path = |entry: usize| {
            let mut here = at as usize;
            for _ in 0..switches.len() {
                let port = routing.tables()[here].block(block.into())?[entry];
                let Some(link) = switches[here].links.iter().find(|link| link.port.0 == port) else { return Some(()) };
                here = link.peer as usize;
                let planned = routing.tables()[here].block(block.into())?[entry];
                let held = fabric.switch(switches[here].guid)?.block(block)?[entry];
                let sent = self.in_flight.get(&BlockTag { switch: switches[here].guid, block });
                if held != planned || sent.is_some_and(|sent| sent.ports[entry] != planned) {
                    return None;
                }
            }
            None
        };
        let held = fabric.switch(guid)?.block(block)?;
        let planned = routing.tables()[at as usize].block(block.into())?;
        let is_written = |entry: usize| held[entry] != planned[entry] && follow_path(entry).is_some();
        let ports: Block = std::array::from_fn(|entry| if is_written(entry) { planned[entry] } else { held[entry] });
        (ports != *held).then_some(BlockWrite { switch: at, block, ports })
    }

    /// The next write that moves routes.
    pub fn poll_change(&mut self, fabric: &Fabric) -> Option<Request<BlockTag>> {
        while let Some(write) = self.ready.pop_front() {
            if let Some(request) = self.send(fabric, &write, Priority::Repair) {
                return Some(request);
            }
        }
        None
    }

    /// The next write that fills a gap.
    pub fn poll_gap(&mut self, fabric: &Fabric) -> Option<Request<BlockTag>> {
        loop {
            if self.filling.len() < SWITCHES_AT_ONCE
                && let Some(at) = self.to_be_filled.pop_front()
            {
                self.filling.push_back((at, 0));
            }
            let (at, from) = self.filling.pop_front()?;
            let routing = self.routing.as_ref()?;
            let guid = routing.topology().switches[at as usize].guid;
            let mut unsure = fabric.switch(guid).into_iter().flat_map(|switch| switch.unsure_blocks.starting_at(from));
            let is_unsent = |&block: &u16| !self.in_flight.contains_key(&BlockTag { switch: guid, block });
            let Some(block) = unsure.find(is_unsent) else { continue };
            let Some(&ports) = routing.tables()[at as usize].block(block.into()) else { continue };
            self.filling.push_back((at, block + 1));
            let progress = self.blocks.entry(block).or_default();
            progress.gaps = progress.gaps.saturating_sub(1);
            progress.outstanding += 1;
            if let Some(request) = self.send(fabric, &BlockWrite { switch: at, block, ports }, Priority::Normal) {
                return Some(request);
            }
        }
    }

    /// `None` if the switch has gone, or still has an earlier Set of this block on its way. What that leaves to do is
    /// found when the block number is ordered again.
    fn send(&mut self, fabric: &Fabric, write: &BlockWrite, priority: Priority) -> Option<Request<BlockTag>> {
        let switch = self.routing.as_ref()?.topology().switches[write.switch as usize].guid;
        let tag = BlockTag { switch, block: write.block };
        let linked_at = match port0_stamp(fabric, switch) {
            Some(linked_at) if !self.in_flight.contains_key(&tag) => linked_at,
            _ => {
                self.blocks.entry(write.block).or_default().is_ordered = false;
                self.write_ended(write.block);
                return None;
            }
        };
        self.in_flight.insert(tag, InFlight { ports: write.ports, linked_at });
        let mad = Mad::set(DIRECTED, write.block.into(), &LftBlock { ports: write.ports });
        Some(Request::new(tag, Target::switch(switch), mad, priority))
    }

    /// Enters what came of a write. After anything but success the writer stops, because the next wave may send traffic
    /// to that switch or close a loop with it.
    pub fn on_outcome(&mut self, fabric: &mut Fabric, tag: BlockTag, outcome: Outcome) -> Option<NodeFault> {
        let InFlight { ports, linked_at } = self.in_flight.remove(&tag)?;
        let is_same_device = port0_stamp(fabric, tag.switch) == Some(linked_at);
        let planned = self.planned(tag.switch);
        let Some(switch) = fabric.switch_mut(tag.switch) else {
            self.write_ended(tag.block);
            return None;
        };
        let fault = match outcome {
            Ok(reply) if reply.data() == ports && is_same_device => {
                record(switch, planned, tag.block, &ports);
                self.write_ended(tag.block);
                return None;
            }
            Ok(_) => Fault::NotTaken { what: "its forwarding table" },
            Err(failure) => Fault::Failed { request: "Set of its forwarding table", failure },
        };
        let is_unchanged = matches!(fault, Fault::Failed { failure: Failure::Refused(_), .. });
        if !is_unchanged && switch.lft.block(tag.block.into()).is_some() {
            switch.unsure_blocks.insert(tag.block);
        }
        self.stop();
        let is_to_blame = is_same_device && !matches!(fault, Fault::Failed { failure: Failure::Forbidden, .. });
        is_to_blame.then(|| NodeFault::of_node(tag.switch, fault))
    }

    fn planned(&self, switch: Guid) -> Option<&Lft> {
        let routing = self.routing.as_ref()?;
        routing.tables().get(routing.topology().switches.binary_search_by_key(&switch, |it| it.guid).ok()?)
    }
}

/// Enters a block. What is then as planned shares the plan's memory.
fn record(switch: &mut Switch, planned: Option<&Lft>, block: u16, ports: &Block) {
    if switch.lft.block(block.into()).is_some_and(|held| held != ports) {
        match planned {
            Some(planned) => switch.lft.set_block_towards(planned, block.into(), ports),
            None => switch.lft.set_block(block.into(), ports),
        }
    }
    switch.unsure_blocks.remove(block);
}
