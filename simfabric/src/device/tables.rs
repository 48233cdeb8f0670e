//! The tables that a manager programs. Each takes memory only once it is written.

use std::ops::Range;

use mad_wire::smp::{LftBlock, MftBlock, PortInfo, SlToVl, SwitchInfo, VlArbBlock, VlWeight};
use mad_wire::{Guid, Layout, Lid, PKey, PortNum};
use rustc_hash::FxHashMap;

use super::blocks::{read_block, write_block};
use super::congestion::CongestionSettings;

pub(crate) struct SwitchTables {
    pub info: SwitchInfo,
    lft: Vec<u8>,
    /// By the attribute modifier.
    pub mft: FxHashMap<u32, MftBlock>,
    pub routes_adaptively: bool,
}

impl SwitchTables {
    pub fn new(info: SwitchInfo) -> SwitchTables {
        SwitchTables { info, lft: Vec::new(), mft: FxHashMap::default(), routes_adaptively: false }
    }

    pub fn lft_block(&self, block: usize) -> LftBlock {
        LftBlock { ports: read_block(&self.lft, block * LftBlock::LEN, PortNum::NONE.0) }
    }

    pub fn set_lft_block(&mut self, block: usize, ports: &[u8]) {
        // These tables are most of a large fabric's memory, so they do not grow by doubling.
        let room = ((block + 1) * LftBlock::LEN).max(self.info.linear_fdb_top.index()).next_multiple_of(1024);
        self.lft.reserve_exact(room.saturating_sub(self.lft.len()));
        write_block(&mut self.lft, block * LftBlock::LEN, ports, PortNum::NONE.0);
        self.routes_adaptively = false;
    }

    /// Writes one entry with no SMP, and raises LinearFDBTop to it.
    pub fn preset_route(&mut self, lid: Lid, port: PortNum) {
        write_block(&mut self.lft, lid.index(), &[port.0], PortNum::NONE.0);
        self.info.linear_fdb_top = self.info.linear_fdb_top.max(lid);
    }

    /// Where the switch sends `lid`, which is [`PortNum::NONE`] past LinearFDBTop.
    pub fn route(&self, lid: Lid) -> PortNum {
        match self.lft.get(lid.index()) {
            Some(&port) if lid <= self.info.linear_fdb_top => PortNum(port),
            _ => PortNum::NONE,
        }
    }

    /// The ports that get a copy of a packet to `mlid`. A MulticastFDBTop of 0 sets no bound.
    pub fn fan_out(&self, mlid: Lid) -> Vec<PortNum> {
        let top = self.info.multicast_fdb_top;
        if !mlid.is_multicast() || top != Lid(0) && mlid > top {
            return Vec::new();
        }
        let index = mlid.index() - Lid::FIRST_MULTICAST.index();
        let member = |port: &u8| {
            let block = self.mft.get(&MftBlock::modifier(port / 16, (index / MftBlock::LEN) as u16));
            block.is_some_and(|block| block.masks[index % MftBlock::LEN] >> (port % 16) & 1 != 0)
        };
        (0..PortNum::NONE.0).filter(member).map(PortNum).collect()
    }
}

#[derive(Default)]
pub(crate) struct PortTables {
    pkeys: Vec<PKey>,
    /// As on the wire, by input port. A single entry stands for all inputs.
    sl_to_vl: Vec<[u8; 8]>,
    /// The low-priority table, then the high-priority one, each as long as PortInfo says.
    vl_arbitration: Vec<VlWeight>,
    /// Entry 0 is not used: it reads as the port's own GUID.
    pub alias_guids: Vec<Guid>,
    pub congestion: Option<Box<CongestionSettings>>,
}

impl PortTables {
    /// The entries past these are empty.
    pub fn pkeys(&self) -> &[PKey] {
        if self.pkeys.is_empty() { &[PKey(0xffff)] } else { &self.pkeys }
    }

    pub fn set_pkeys(&mut self, start: usize, keys: &[PKey]) {
        self.pkeys = self.pkeys().to_vec();
        write_block(&mut self.pkeys, start, keys, PKey::EMPTY);
    }

    /// After a reset every SL maps to VL0.
    pub fn sl_to_vl(&self, input: PortNum) -> SlToVl {
        SlToVl::decode(self.sl_to_vl.get(input.index()).or(self.sl_to_vl.first()).unwrap_or(&[0; 8]))
    }

    /// For one of the `inputs` ports, or for all.
    pub fn set_sl_to_vl(&mut self, input: Option<PortNum>, inputs: usize, table: &SlToVl) {
        let mut bytes = [0; 8];
        table.encode(&mut bytes);
        match input {
            None => self.sl_to_vl = vec![bytes],
            Some(input) => {
                self.sl_to_vl.resize(inputs, self.sl_to_vl.first().copied().unwrap_or_default());
                self.sl_to_vl[input.index()] = bytes;
            }
        }
    }

    /// The entries that the port has of one block, which is numbered as in the modifier.
    pub fn vl_arbitration(&self, info: &PortInfo, block: u8) -> Vec<VlWeight> {
        arbitration_entries(info, block).map(|at| self.vl_arbitration.get(at).copied().unwrap_or_default()).collect()
    }

    pub fn set_vl_arbitration(&mut self, info: &PortInfo, block: u8, wanted: &VlArbBlock) {
        let entries = arbitration_entries(info, block);
        write_block(&mut self.vl_arbitration, entries.start, &wanted.entries[..entries.len()], VlWeight::default());
    }
}

/// Where a block lies among a port's arbitration entries. It is empty for a block that the port does not have.
fn arbitration_entries(info: &PortInfo, block: u8) -> Range<usize> {
    let low = usize::from(info.vl_arb_low_cap);
    let high = usize::from(info.vl_arb_high_cap);
    let (table, skipped) = match block {
        1 | 2 => (0..low, usize::from(block - 1) * VlArbBlock::LEN),
        3 | 4 => (low..low + high, usize::from(block - 3) * VlArbBlock::LEN),
        _ => return 0..0,
    };
    let start = table.end.min(table.start + skipped);
    start..table.end.min(start + VlArbBlock::LEN)
}
