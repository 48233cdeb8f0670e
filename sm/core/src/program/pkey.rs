//! P_Key tables. They keep tenants apart, so a port carries no traffic until its table is in place.

use std::borrow::Cow;
use std::sync::Arc;

use mad_wire::smp::PKeyBlock;
use mad_wire::{Mad, PKey};

use super::{Change, Context, Doubt, Job, Routes, Step, Table, require_success};
use crate::fabric::{Fabric, Located, Node, PortId};
use crate::plan::{pkey_blocks, pkey_table, pkeys_on_the_way};
use crate::smp::{DIRECTED, Fault};

pub(super) struct PKeyTable;

fn wanted<'a>(Context { fabric, plan }: Context, port: Located<'a>) -> Option<Cow<'a, [PKey]>> {
    pkey_table(fabric, &plan.members, &plan.config.policy, port)
}

/// An end port's table is read before it is written, because its indexes may be in use. A switch port that carries
/// nothing yet is simply overwritten.
fn is_to_be_read((id, node, port): Located) -> bool {
    port.doubts_pkeys || (port.pkeys.is_none() && (node.is_end_port(id.port) || port.is_active()))
}

impl Table for PKeyTable {
    fn next_step(&self, context: Context, located @ (id, node, port): Located, _: Routes) -> Step {
        let Some(table) = wanted(context, located) else { return Step::Nothing };
        if is_to_be_read(located) {
            return Step::Send(Box::new(ReadPKeys));
        }
        if port.pkeys.as_deref() == Some(&*table) {
            return Step::Nothing;
        }
        // Where a switch port has too little room, it gets the keys that its end port has taken. That port's job has
        // this one looked at again.
        let is_short_of_room = !node.is_end_port(id.port) && table.len() >= node.pkey_capacity(id.port);
        let far = port.peer.and_then(|peer| context.fabric.locate(peer));
        if is_short_of_room && !port.is_active() && far.is_some_and(|far| !self.allows_traffic(context, far)) {
            return Step::Nothing;
        }
        let first_stage = port.pkeys.as_deref().and_then(|held| pkeys_on_the_way(&table, held));
        let table = first_stage.map_or(table, Cow::Owned);
        let blocks = pkey_blocks(&table, port.pkeys.as_deref(), node.pkey_capacity(id.port));
        Step::Send(Box::new(WritePKeys { table: table.into(), blocks }))
    }

    fn allows_traffic(&self, context: Context, located @ (_, _, port): Located) -> bool {
        wanted(context, located).is_none_or(|table| port.pkeys.as_deref() == Some(&*table))
    }

    fn read(&self, context: Context, located @ (_, _, port): Located) -> Option<Box<dyn Job>> {
        let is_needed = port.pkeys.is_none() && wanted(context, located).is_some();
        is_needed.then(|| Box::new(ReadPKeys) as Box<dyn Job>)
    }

    fn preview(&self, context: Context, located @ (_, _, port): Located, changes: &mut Vec<Change>) {
        if let Some(table) = wanted(context, located).filter(|table| port.pkeys.as_deref() != Some(table)) {
            changes.push(Change::PKeys { before: port.pkeys.as_deref().map(<[PKey]>::to_vec), after: table.into() });
        }
    }

    fn forget(&self, node: &mut Node, id: PortId, doubt: Doubt) {
        let Some(port) = node.port_mut(id.port) else { return };
        match doubt {
            Doubt::LinkLost | Doubt::Reset => {
                port.pkeys = None;
                port.doubts_pkeys = false;
            }
            Doubt::HeavySweep => port.doubts_pkeys = port.pkeys.is_some(),
            Doubt::NewConfiguration => {}
        }
    }
}

fn capacity(fabric: &Fabric, id: PortId) -> usize {
    fabric.node(id.node).map_or(0, |node| node.pkey_capacity(id.port))
}

fn record(fabric: &mut Fabric, id: PortId, table: Option<Arc<[PKey]>>) {
    if let Some(port) = fabric.port_mut(id) {
        port.pkeys = table;
        port.doubts_pkeys = false;
    }
}

/// Reads a port's whole table.
pub struct ReadPKeys;

impl Job for ReadPKeys {
    fn name(&self) -> &'static str {
        "Get of its P_Key table"
    }

    fn start(&mut self, fabric: &mut Fabric, id: PortId) -> Vec<Mad> {
        let Some(node) = fabric.node(id.node) else { return Vec::new() };
        let blocks = 0..node.pkey_capacity(id.port).div_ceil(PKeyBlock::LEN) as u16;
        blocks.map(|block| Mad::get::<PKeyBlock>(DIRECTED, node.pkey_modifier(id.port, block))).collect()
    }

    fn finish(&self, fabric: &mut Fabric, id: PortId, replies: &[Mad]) -> Result<(), Fault> {
        require_success(self, replies)?;
        let keys = replies.iter().flat_map(|reply| reply.attribute::<PKeyBlock>().keys).take(capacity(fabric, id));
        let mut table: Vec<PKey> = keys.map(|key| if key.is_valid() { key } else { PKey::EMPTY }).collect();
        table.truncate(table.iter().rposition(|key| key.is_valid()).map_or(0, |last| last + 1));
        record(fabric, id, Some(table.into()));
        Ok(())
    }
}

struct WritePKeys {
    table: Arc<[PKey]>,
    /// Those of its blocks that differ, with their numbers.
    blocks: Vec<(u16, PKeyBlock)>,
}

impl WritePKeys {
    fn check(&self, capacity: usize, replies: &[Mad]) -> Result<(), Fault> {
        require_success(self, replies)?;
        for ((number, sent), reply) in self.blocks.iter().zip(replies) {
            let room = capacity.saturating_sub(usize::from(*number) * PKeyBlock::LEN);
            let is_same = |(sent, held): (&PKey, PKey)| *sent == held || !sent.is_valid() && !held.is_valid();
            if !sent.keys.iter().zip(reply.attribute::<PKeyBlock>().keys).take(room).all(is_same) {
                return Err(Fault::NotTaken { what: "its P_Key table" });
            }
        }
        Ok(())
    }
}

impl Job for WritePKeys {
    fn name(&self) -> &'static str {
        "Set of its P_Key table"
    }

    fn start(&mut self, fabric: &mut Fabric, id: PortId) -> Vec<Mad> {
        let Some(node) = fabric.node(id.node) else { return Vec::new() };
        let set = |(number, block): &(u16, PKeyBlock)| Mad::set(DIRECTED, node.pkey_modifier(id.port, *number), block);
        self.blocks.iter().map(set).collect()
    }

    fn finish(&self, fabric: &mut Fabric, id: PortId, replies: &[Mad]) -> Result<(), Fault> {
        let checked = self.check(capacity(fabric, id), replies);
        record(fabric, id, checked.is_ok().then(|| self.table.clone()));
        checked
    }

    fn abandon(&self, fabric: &mut Fabric, id: PortId) {
        record(fabric, id, None);
    }
}
