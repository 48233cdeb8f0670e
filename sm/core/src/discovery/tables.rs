//! Reading switches' forwarding tables, and finding those on which NVIDIA's manager has turned adaptive routing on.

use std::hash::BuildHasher;

use mad_wire::smp::{AdaptiveRoutingInfo, LftBlock, MlnxCapabilities};
use mad_wire::{Guid, Mad, PortNum};
use rustc_hash::FxBuildHasher;

use super::{Depth, Discovery, Observation, Query, QueryKind, port0};
use crate::fabric::{Fabric, FabricView, Switch};
use crate::smp::Priority;

/// The blocks of one table that are asked for at a time. Each reply asks for the next.
const BLOCKS_AT_ONCE: u16 = 4;

/// A forwarding table that is being read. It is entered whole or not at all.
pub(super) struct TableRead {
    entries: Vec<u8>,
    missing_blocks: usize,
}

pub(super) fn fingerprint(switch: &Switch, block: u16) -> u32 {
    FxBuildHasher.hash_one(switch.block(block)) as u32
}

/// Whether a master leaves this switch's LFT unread, and so writes it whole. The table of a switch that routes adaptively
/// says nothing of where packets go.
fn master_skips_lft(switch: &Switch) -> bool {
    switch.routes_adaptively
}

/// Turns what a standby or a watcher has read into what a new master would have read, for the preview of a takeover.
pub fn forget_lfts_that_a_master_skips(fabric: &mut Fabric) {
    let skipped: Vec<Guid> =
        fabric.switches().filter(|(_, switch)| master_skips_lft(switch)).map(|(node, _)| node.guid()).collect();
    for guid in skipped {
        if let Some(switch) = fabric.switch_mut(guid) {
            switch.lft = Default::default();
        }
    }
}

impl Discovery {
    /// From now on, the forwarding table of each switch in use is read if it is not known.
    pub fn start_reading_tables(&mut self, view: &FabricView) {
        self.reads_tables = true;
        for (node, _) in view.fabric.switches() {
            // A switch that is still being read gets here when its last query ends.
            if !self.work.contains_key(&node.guid()) {
                self.read_tables(view, node.guid(), Priority::Normal, None);
            }
        }
    }

    pub(crate) fn is_reading_tables(&self) -> bool {
        !self.table_reads.is_empty()
    }

    /// Asks a switch whether it still routes adaptively.
    pub(crate) fn check_adaptive_routing(&mut self, guid: Guid) {
        self.ask(port0(guid), QueryKind::AdaptiveRouting, Priority::Normal);
    }

    /// Reads or checks the LFT of a switch whose ports have been read. `ended` is the depth of the look that read them,
    /// or `None` for a switch that has just been found.
    pub(super) fn read_tables(&mut self, view: &FabricView, guid: Guid, priority: Priority, ended: Option<Depth>) {
        let Some((node, switch)) = view.fabric.node(guid).and_then(|node| Some((node, node.switch.as_deref()?))) else {
            return;
        };
        let top = switch.info.linear_fdb_top;
        if !top.is_unicast() || self.silent.contains(&guid) {
            return;
        }
        // Only a switch that is new to this manager can hold what another one has programmed.
        if self.newcomers.contains(&guid) && MlnxCapabilities::may_be_on(&node.info) && self.adaptive_asked.insert(guid)
        {
            return self.ask(port0(guid), QueryKind::VendorCapabilities, priority);
        }
        let is_in_use = node.ports().skip(1).any(|(_, port)| port.is_active());
        if !self.reads_tables || !is_in_use || (self.may_set && master_skips_lft(switch)) {
            return;
        }
        let is_heavy_sweep = ended == Some(Depth::Thorough) && priority == Priority::Background;
        if switch.lft.is_empty() && self.tables_asked.insert(guid) {
            let blocks = top.index() / LftBlock::LEN + 1;
            let entries = vec![PortNum::NONE.0; blocks * LftBlock::LEN];
            self.table_reads.insert(guid, TableRead { entries, missing_blocks: blocks });
            for block in 0..BLOCKS_AT_ONCE.min(blocks as u16) {
                self.ask(port0(guid), QueryKind::ReadLft { block }, priority.max(Priority::Normal));
            }
        } else if is_heavy_sweep {
            for block in 0..BLOCKS_AT_ONCE.min((switch.lft.len() / LftBlock::LEN) as u16) {
                self.ask(port0(guid), QueryKind::CheckLft { block, held: 0 }, priority);
            }
        }
    }

    pub(super) fn on_vendor_capabilities(&mut self, query: Query, reply: &Mad) {
        if reply.attribute::<MlnxCapabilities>().has_adaptive_routing() {
            self.ask(query.port, QueryKind::AdaptiveRouting, query.priority);
        }
    }

    pub(super) fn on_adaptive_routing(&mut self, view: &mut FabricView, guid: Guid, reply: &Mad) {
        let info: AdaptiveRoutingInfo = reply.attribute();
        if let Some(switch) = view.fabric.switch_mut(guid) {
            switch.routes_adaptively = info.enabled || info.fallback_enabled;
        }
    }

    pub(super) fn on_lft_block(&mut self, view: &mut FabricView, query: Query, block: u16, reply: &Mad) {
        let guid = query.port.node;
        let Some(read) = self.table_reads.get_mut(&guid) else { return };
        let Some(entries) = read.entries.chunks_exact_mut(LftBlock::LEN).nth(block.into()) else { return };
        entries.copy_from_slice(&reply.attribute::<LftBlock>().ports);
        read.missing_blocks -= 1;
        let next = block + BLOCKS_AT_ONCE;
        if usize::from(next) * LftBlock::LEN < read.entries.len() {
            return self.ask(query.port, QueryKind::ReadLft { block: next }, query.priority);
        }
        if read.missing_blocks > 0 {
            return;
        }
        // The switch may have been given a table meanwhile.
        if let Some(read) = self.table_reads.remove(&guid)
            && let Some(switch) = view.fabric.switch_mut(guid).filter(|switch| switch.lft.is_empty())
        {
            switch.lft = self.table_pages.table(&read.entries);
            if !self.newcomers.contains(&guid) {
                self.observations.push(Observation::TableChanged(guid));
            }
        }
    }

    /// Compares a block with what the switch was taken to hold. A block that has been written since is newer than this.
    pub(super) fn on_lft_check(&mut self, view: &mut FabricView, query: Query, block: u16, held: u32, reply: &Mad) {
        let guid = query.port.node;
        let Some(switch) = view.fabric.switch(guid) else { return };
        let next = block + BLOCKS_AT_ONCE;
        if usize::from(next) * LftBlock::LEN < switch.lft.len() {
            self.ask(query.port, QueryKind::CheckLft { block: next, held: 0 }, query.priority);
        }
        let read = reply.attribute::<LftBlock>().ports;
        let differs = switch.block(block).is_some_and(|known| *known != read) && fingerprint(switch, block) == held;
        if differs && let Some(switch) = view.fabric.switch_mut(guid) {
            switch.set_block(block, &read);
            self.observations.push(Observation::TableChanged(guid));
        }
    }
}
