//! Reading and writing tables, a block at a time.

use mad_wire::smp::{GuidInfo, LftBlock, MftBlock, PKeyBlock, SlToVl, VlArbBlock, VlWeight};
use mad_wire::{Guid, PKey, PortNum, Status};

use super::{Exchange, Outcome, Refused, require};
use crate::Quirk;
use crate::device::PortId;
use crate::device::blocks::{read_block, write_block};
use crate::device::tables::SwitchTables;

/// The first entry of `block`, if that lies within a table of `cap` entries.
fn block_start(block: u32, per_block: usize, cap: u16) -> Result<usize, Refused> {
    let start = (block as usize).saturating_mul(per_block);
    require(start < cap.into(), || format!("block {block} is past the end of a table of {cap} entries"))?;
    Ok(start)
}

impl Exchange<'_> {
    pub(super) fn switch(&mut self) -> Result<&mut SwitchTables, Refused> {
        let node = self.world.fabric[self.request.port].node;
        self.world.fabric[node].switch.as_deref_mut().ok_or_else(|| Refused::unsupported("the node is not a switch"))
    }

    pub(super) fn lft(&mut self) -> Outcome {
        let block = self.modifier();
        let last = self.node().spec.ports;
        let wanted = self.is_set().then(|| self.request.packet.mad.data());
        if wanted.is_none() && self.has(self.end_port(), Quirk::UnreadableLft) {
            return Err(Refused::blameless(Status::INVALID_FIELD));
        }
        let switch = self.switch()?;
        block_start(block, LftBlock::LEN, switch.info.linear_fdb_cap)?;
        let Some(ports) = wanted else {
            let block = switch.lft_block(block as usize);
            return self.reply(&block);
        };
        switch.set_lft_block(block as usize, ports);
        if let Some(port) = ports.iter().find(|&&port| port > last && port != PortNum::NONE.0) {
            self.harm(&format!("a route leads to port {port}, and the last is {last}"));
        }
        Ok(())
    }

    pub(super) fn mft(&mut self) -> Outcome {
        let position = (self.modifier() >> 28) as u8;
        let block = self.modifier() & 0x1ff;
        let wanted = self.wanted::<MftBlock>();
        let last = self.node().spec.ports;
        let switch = self.switch()?;
        block_start(block, MftBlock::LEN, switch.info.multicast_fdb_cap)?;
        require(position <= last / 16, || format!("position {position} is past the last port, {last}"))?;
        let key = MftBlock::modifier(position, block as u16);
        let present = u16::MAX >> (15 - (last - position * 16).min(15));
        if let Some(wanted) = wanted {
            switch.mft.insert(key, MftBlock { masks: wanted.masks.map(|mask| mask & present) });
        }
        let held = switch.mft.get(&key).copied().unwrap_or_default();
        if wanted.is_some_and(|wanted| wanted != held) {
            self.harm(&format!("a group has a port past the last, {last}"));
        }
        self.reply(&held)
    }

    pub(super) fn pkeys(&mut self) -> Outcome {
        let id = self.table_port((self.modifier() >> 16) as u8)?;
        let cap = self.world.fabric.pkey_cap(id);
        if self.has(id, Quirk::RefusesPkeys) {
            return Err(Refused::blameless(Status::INVALID_FIELD));
        }
        let start = block_start(self.modifier() & 0xffff, PKeyBlock::LEN, cap)?;
        if let Some(wanted) = self.wanted::<PKeyBlock>() {
            let (kept, lost) = wanted.keys.split_at(PKeyBlock::LEN.min(usize::from(cap) - start));
            self.world.fabric[id].tables.set_pkeys(start, kept);
            if let Some(key) = lost.iter().find(|key| key.is_valid()) {
                self.harm(&format!("P_Key {key} lies past the end of a table of {cap} entries"));
            }
        }
        self.reply(&PKeyBlock { keys: read_block(self.world.fabric[id].tables.pkeys(), start, PKey::EMPTY) })
    }

    pub(super) fn guid_info(&mut self) -> Outcome {
        let id = self.world.fabric.end_port(self.request.port);
        let wanted = self.wanted::<GuidInfo>();
        let cap = self.world.fabric[id].info.guid_cap;
        let start = block_start(self.modifier(), 8, cap.into())?;
        let table = &mut self.world.fabric[id].tables.alias_guids;
        if let Some(wanted) = wanted {
            write_block(table, start, &wanted.guids[..(usize::from(cap) - start).min(8)], Guid(0));
        }
        let mut guids = read_block(table, start, Guid(0));
        if start == 0 {
            guids[0] = self.world.fabric.port_guid(id);
        }
        self.reply(&GuidInfo { guids })
    }

    pub(super) fn sl_to_vl(&mut self) -> Outcome {
        let modifier = self.modifier();
        let node = self.node();
        let all_inputs = !node.is_switch() || modifier & SlToVl::ALL_INPUTS != 0;
        let all_outputs = node.is_switch() && modifier & SlToVl::ALL_OUTPUTS != 0;
        let may_name_all = !node.is_switch() || node.spec.device.optimized_sl_to_vl && self.is_set();
        require(may_name_all || !all_inputs && !all_outputs, || {
            "only a Set with optimized programming names all ports".into()
        })?;
        let input = PortNum((modifier >> 8) as u8);
        if !all_inputs {
            self.numbered(input.0)?;
        }
        let output = self.table_port(modifier as u8)?;
        if let Some(wanted) = self.wanted::<SlToVl>() {
            let inputs = usize::from(node.spec.ports) + 1;
            let outputs: Vec<PortId> = if all_outputs { node.ports().collect() } else { vec![output] };
            if outputs.iter().any(|&port| self.has(port, Quirk::RefusesSlToVl)) {
                return Err(Refused::blameless(Status::UNSUPPORTED_ATTRIBUTE));
            }
            for port in outputs {
                self.world.fabric[port].tables.set_sl_to_vl((!all_inputs).then_some(input), inputs, &wanted);
            }
        }
        self.reply(&self.world.fabric[output].tables.sl_to_vl(input))
    }

    pub(super) fn vl_arbitration(&mut self) -> Outcome {
        let id = self.table_port(self.modifier() as u8)?;
        let block = self.modifier() >> 16;
        require(!self.is_base_port0(id), || "a base port 0 has no VL arbitration".into())?;
        let info = self.world.fabric[id].info;
        let number = u8::try_from(block).unwrap_or(0);
        let has_block = !self.world.fabric[id].tables.vl_arbitration(&info, number).is_empty();
        require(has_block, || format!("the VL arbitration tables have no block {block}"))?;
        let wanted = self.wanted::<VlArbBlock>();
        if wanted.is_some() && self.has(id, Quirk::RefusesVlArbitration) {
            return Err(Refused::blameless(Status::UNSUPPORTED_ATTRIBUTE));
        }
        let tables = &mut self.world.fabric[id].tables;
        if let Some(wanted) = wanted {
            tables.set_vl_arbitration(&info, number, &wanted);
        }
        let entries = read_block(&tables.vl_arbitration(&info, number), 0, VlWeight::default());
        self.reply(&VlArbBlock { entries })
    }
}
