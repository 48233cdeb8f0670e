//! P_Key tables.

use std::sync::Arc;

use mad_wire::smp::PKeyBlock;
use mad_wire::{Class, Mad, PKey};
use sm_core::fabric::{Fabric, Located, PortId};
use sm_core::plan::{Members, pkey_blocks, pkey_table};

use super::Applier;
use crate::manager::discovery::tables::read_pkeys;
use crate::sender::Target;

struct Write {
    id: PortId,
    modifier: u32,
    block: PKeyBlock,
    /// The entries of the block that lie within the table.
    room: usize,
}

impl Write {
    fn is_shown_by(&self, reply: &Mad) -> bool {
        let same = |(sent, held): (&PKey, PKey)| *sent == held || !sent.is_valid() && !held.is_valid();
        self.block.keys.iter().zip(reply.attribute::<PKeyBlock>().keys).take(self.room).all(same)
    }
}

impl Applier<'_> {
    /// Gives these ports their tables. An end port's is read first, because its indexes may be in use. A switch port
    /// that carries nothing yet is simply overwritten.
    pub async fn program_pkeys(&mut self, members: &Members, ports: &[PortId]) {
        let is_unknown = |&(id, node, port): &Located| {
            port.pkeys.is_none()
                && (node.is_end_port(id.port) || port.is_active())
                && pkey_table(&self.site.fabric, members, &self.config.policy, (id, node, port)).is_some()
        };
        let unknown: Vec<PortId> = self.usable(ports).filter(is_unknown).map(|(id, ..)| id).collect();
        read_pkeys(self.handles, self.site, &unknown, self.failures).await;
        // What a switch port should hold depends on what its end port has taken.
        for on_end_ports in [true, false] {
            self.write_pkeys(members, ports, on_end_ports).await;
        }
    }

    async fn write_pkeys(&mut self, members: &Members, ports: &[PortId], on_end_ports: bool) {
        let (mut writes, mut last) = (Vec::new(), Arc::<[PKey]>::default());
        let mut tables: Vec<(PortId, Option<Arc<[PKey]>>)> = Vec::new();
        for (id, node, port) in self.usable(ports).filter(|(id, node, _)| node.is_end_port(id.port) == on_end_ports) {
            let table = pkey_table(&self.site.fabric, members, &self.config.policy, (id, node, port));
            let Some(table) = table.filter(|table| port.pkeys.as_deref() != Some(table)) else { continue };
            let capacity = node.pkey_capacity(id.port);
            for (number, block) in pkey_blocks(&table, port.pkeys.as_deref(), capacity) {
                let room = capacity.saturating_sub(usize::from(number) * PKeyBlock::LEN);
                writes.push(Write { id, modifier: node.pkey_modifier(id.port, number), block, room });
            }
            // Most ports hold the same, and share it.
            last = if *last == *table { last } else { table.into() };
            tables.push((id, Some(last.clone())));
        }

        let failures = &mut *self.failures;
        let build = |_: &Fabric, write: &Write| {
            Some((Target::Port(write.id), Mad::set(Class::SubnDirected, write.modifier, &write.block)))
        };
        self.handles
            .smps
            .sender()
            .run(self.site, writes, build, |_, write, result| {
                match result {
                    Ok(reply) if write.is_shown_by(&reply) => return,
                    Ok(_) => failures.blame_port(write.id, "it did not take its P_Key table"),
                    Err(failure) => failures.on_port(write.id, "Set of its P_Key table", &failure),
                }
                // The later entry counts.
                tables.push((write.id, None));
            })
            .await;
        for (id, table) in tables {
            if let Some(port) = self.site.fabric.port_mut(id) {
                port.pkeys = table;
            }
        }
    }
}
