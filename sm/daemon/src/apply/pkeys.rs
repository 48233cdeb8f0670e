//! P_Key tables.

use std::sync::Arc;

use mad_wire::smp::PKeyBlock;
use mad_wire::{Class, Mad, PKey};
use sm_core::fabric::PortId;
use sm_core::plan::{Members, pkey_blocks, pkey_table};

use super::Applier;
use crate::courier::{Courier, Target};
use crate::discovery::tables::read_pkeys;

impl Applier<'_> {
    /// Gives these ports their tables. An end port's is read first, because its indexes may be in use. A switch port
    /// that carries nothing yet is simply overwritten.
    pub async fn program_pkeys(&mut self, members: &Members, ports: &[PortId]) {
        let fabric = &self.site.fabric;
        let is_unknown = |&id: &PortId| {
            fabric.node(id.node).and_then(|node| Some((node, node.port(id.port)?))).is_some_and(|(node, port)| {
                let matters = node.is_end_port(id.port) || port.is_active();
                port.pkeys.is_none()
                    && matters
                    && pkey_table(fabric, members, &self.config.policy, (id, node, port)).is_some()
            })
        };
        let unknown: Vec<PortId> = self.usable(ports).into_iter().filter(is_unknown).collect();
        read_pkeys(self.hub, self.site, &unknown, self.failures).await;

        let (ends, external) = self
            .usable(ports)
            .into_iter()
            .partition::<Vec<_>, _>(|id| self.site.fabric.node(id.node).is_some_and(|node| node.is_end_port(id.port)));
        self.write_pkeys(members, &ends).await;
        self.write_pkeys(members, &external).await;
    }

    async fn write_pkeys(&mut self, members: &Members, ports: &[PortId]) {
        let (fabric, mut last) = (&self.site.fabric, Arc::<[PKey]>::default());
        let mut tables: Vec<(PortId, Arc<[PKey]>)> = Vec::new();
        let mut jobs: Vec<(PortId, u16, PKeyBlock)> = Vec::new();
        for &id in ports {
            let Some((node, port)) = fabric.node(id.node).and_then(|node| Some((node, node.port(id.port)?))) else {
                continue;
            };
            let table = pkey_table(fabric, members, &self.config.policy, (id, node, port));
            let Some(table) = table.filter(|table| port.pkeys.as_deref() != Some(table)) else { continue };
            let blocks = pkey_blocks(&table, port.pkeys.as_deref(), node.pkey_capacity(id.port));
            jobs.extend(blocks.into_iter().map(|(number, block)| (id, number, block)));
            last = if *last == *table { last } else { table.into() };
            tables.push((id, last.clone()));
        }

        let (failures, mut unsure) = (&mut *self.failures, Vec::new());
        Courier::new(self.hub)
            .run(
                self.site,
                jobs,
                |fabric, (id, number, block)| {
                    let modifier = fabric.node(id.node)?.pkey_modifier(id.port, *number);
                    Some((Target::Port(*id), Mad::set(Class::SubnDirected, modifier, block)))
                },
                |fabric, (id, number, block), result| {
                    let room = fabric.node(id.node).map_or(0, |node| node.pkey_capacity(id.port));
                    let room = room.saturating_sub(usize::from(number) * PKeyBlock::LEN);
                    let same = |(sent, held): (&PKey, PKey)| *sent == held || !sent.is_valid() && !held.is_valid();
                    match result
                        .map(|reply| block.keys.iter().zip(reply.attribute::<PKeyBlock>().keys).take(room).all(same))
                    {
                        Ok(true) => return,
                        Ok(false) => failures.blame_port(id, "it did not take its P_Key table"),
                        Err(failure) => failures.on_port(id, "Set of its P_Key table", &failure),
                    }
                    unsure.push(id);
                },
            )
            .await;
        let results =
            tables.into_iter().map(|(id, table)| (id, Some(table))).chain(unsure.into_iter().map(|id| (id, None)));
        for (id, table) in results {
            self.site.fabric.port_mut(id).into_iter().for_each(|port| port.pkeys = table.clone());
        }
    }
}
