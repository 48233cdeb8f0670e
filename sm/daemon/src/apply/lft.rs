//! Linear forwarding tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mad_io::Failure;
use mad_wire::smp::{LftBlock, SwitchInfo};
use mad_wire::{Class, Guid, Lid, Mad};
use sm_core::fabric::Fabric;
use sm_core::plan::switch_settings;
use sm_routing::{BlockWrite, Routing, Table};

use super::Applier;
use crate::courier::{Courier, Target};

const LEN: usize = LftBlock::LEN;

fn block_of(table: &[u8], block: u16) -> Option<[u8; LEN]> {
    table.get(usize::from(block) * LEN..)?.first_chunk().copied()
}

impl Applier<'_> {
    /// Writes what differs. It stops at the first step that a switch fails, because the next step may send traffic
    /// that way, or close a loop with it. Block 0 of the switches in `prove` is written even if it is right.
    pub async fn program_lfts(&mut self, routing: &Arc<Routing>, prove: &BTreeSet<Guid>) {
        self.fill_unknown(routing, prove).await;
        self.set_tops(routing).await;
        if self.has_lost_a_switch() {
            return;
        }
        let held: Vec<Option<Table>> = (routing.topology().switches.iter())
            .map(|switch| {
                self.site.fabric.switch(switch.guid).filter(|_| self.is_usable(switch.guid)).map(|s| s.lft.clone())
            })
            .collect();
        let is_planned =
            |(held, table): (&Option<Table>, &Table)| held.as_ref().is_none_or(|held| Arc::ptr_eq(held, table));
        if held.iter().zip(routing.tables()).all(is_planned) {
            return;
        }
        let waves = sm_routing::write_order(routing, &held);
        for (wave, number) in waves.iter().zip(1..) {
            let writes = wave.iter().map(|write| (write.switch, write.block, write.ports));
            let lost = self.write_blocks(routing, Box::new(writes), wave.len()).await;
            if self.has_lost_a_switch() {
                return self.record_partial(routing, &waves[..number], &lost);
            }
        }
        for ((switch, table), held) in routing.topology().switches.iter().zip(routing.tables()).zip(held) {
            if held.is_some_and(|held| !Arc::ptr_eq(&held, table)) {
                self.site.fabric.switch_mut(switch.guid).into_iter().for_each(|switch| switch.lft = table.clone());
            }
        }
    }

    pub fn has_lost_a_switch(&self) -> bool {
        self.failures.forbidden || self.failures.nodes.keys().any(|&guid| self.site.fabric.switch(guid).is_some())
    }

    /// Writes the blocks that a switch may hold anything in. No traffic depends on them, so their order is free.
    async fn fill_unknown(&mut self, routing: &Routing, prove: &BTreeSet<Guid>) {
        let (tables, switches) = (routing.tables(), &routing.topology().switches);
        let blocks = tables.first().map_or(0, |table| table.len() / LEN) as u16;
        // For each switch with work, the blocks from which nothing is known, and those before that are in doubt.
        let gaps: Vec<(u32, u16, BTreeSet<u16>)> = (switches.iter().zip(0..))
            .filter(|(switch, _)| self.is_usable(switch.guid))
            .filter_map(|(switch, at)| {
                let held = self.site.fabric.switch(switch.guid)?;
                let doubted = held.unsure_blocks.iter().copied().chain(prove.contains(&switch.guid).then_some(0));
                Some((at, (held.lft.len() / LEN) as u16, doubted.collect::<BTreeSet<_>>()))
            })
            .filter(|(_, known, doubted)| *known < blocks || !doubted.is_empty())
            .collect();
        let jobs = (0..blocks).flat_map(|block| {
            let due = gaps.iter().filter(move |(_, known, doubted)| block >= *known || doubted.contains(&block));
            due.filter_map(move |&(at, ..)| Some((at, block, block_of(&tables[at as usize], block)?)))
        });
        let total =
            gaps.iter().map(|(_, known, doubted)| usize::from(blocks.saturating_sub(*known)) + doubted.len()).sum();
        let lost = self.write_blocks(routing, Box::new(jobs), total).await;

        for (at, known, doubted) in gaps {
            let (table, guid) = (&tables[at as usize], switches[at as usize].guid);
            let Some(switch) = self.site.fabric.switch_mut(guid) else { continue };
            let lost = || lost.range((at, 0)..=(at, u16::MAX));
            let is_refused = |block: u16| lost().any(|(key, failure)| key.1 == block && failure.status().is_some());
            let mut held = table.clone();
            for block in (0..known.min(blocks)).filter(|block| !doubted.contains(block) || is_refused(*block)) {
                let range = usize::from(block) * LEN..usize::from(block + 1) * LEN;
                if switch.lft[range.clone()] != held[range.clone()] {
                    Arc::make_mut(&mut held)[range.clone()].copy_from_slice(&switch.lft[range]);
                }
            }
            let was_sure = |block: u16| block < known && !switch.unsure_blocks.contains(&block);
            let unsure =
                lost().filter(|(key, failure)| failure.status().is_none() || !was_sure(key.1)).map(|(key, _)| key.1);
            (switch.lft, switch.unsure_blocks) = (held, unsure.collect());
        }
    }

    async fn set_tops(&mut self, routing: &Routing) {
        let len = routing.tables().first().map_or(0, |table| table.len());
        let due =
            routing.topology().switches.iter().filter(|switch| self.is_usable(switch.guid)).filter_map(|switch| {
                let node = self.site.fabric.node(switch.guid)?;
                let held = SwitchInfo { port_state_change: false, ..node.switch.as_ref()?.info };
                let top = len.checked_sub(1)?.min(usize::from(held.linear_fdb_cap.checked_sub(1)?));
                let wanted = switch_settings(node, self.config, Lid(top as u16))?;
                (wanted != held).then_some((switch.guid, wanted))
            });
        let (due, failures) = (due.collect::<Vec<_>>(), &mut *self.failures);
        let build = |_: &Fabric, (guid, info): &(Guid, SwitchInfo)| {
            Some((Target::switch(*guid), Mad::set(Class::SubnDirected, 0, info)))
        };
        Courier::new(self.hub)
            .run(self.site, due, build, |fabric, (guid, wanted), result| {
                match result.map(|reply| reply.attribute::<SwitchInfo>()) {
                    Ok(info) if info.linear_fdb_top == wanted.linear_fdb_top => {
                        // As wanted, because some agents do not give back all that was set.
                        let held = SwitchInfo { port_state_change: info.port_state_change, ..wanted };
                        fabric.switch_mut(guid).into_iter().for_each(|switch| switch.info = held);
                    }
                    Ok(_) => failures.blame_node(guid, "it did not take the size of its forwarding table"),
                    Err(failure) => failures.on_node(guid, "Set of SwitchInfo", &failure),
                }
            })
            .await;
    }

    /// Gives the blocks that were not taken, by switch and number.
    async fn write_blocks(
        &mut self,
        routing: &Routing,
        jobs: Box<dyn Iterator<Item = (u32, u16, [u8; LEN])> + Send + '_>,
        total: usize,
    ) -> BTreeMap<(u32, u16), Failure> {
        let (hub, failures, switches) = (self.hub, &mut *self.failures, &routing.topology().switches);
        let (mut lost, mut done) = (BTreeMap::new(), 0usize);
        let build = |_: &Fabric, &(at, block, ports): &(u32, u16, [u8; LEN])| {
            Some((
                Target::switch(switches[at as usize].guid),
                Mad::set(Class::SubnDirected, block.into(), &LftBlock { ports }),
            ))
        };
        Courier::new(hub)
            .run(self.site, jobs, build, |_, (at, block, ports), result| {
                let guid = switches[at as usize].guid;
                match result {
                    Ok(reply) if reply.data() == ports => {}
                    Ok(_) => {
                        failures.blame_node(guid, "it did not take its forwarding table");
                        lost.insert((at, block), Failure::Silent);
                    }
                    Err(failure) => {
                        failures.on_node(guid, "Set of its forwarding table", &failure);
                        lost.insert((at, block), failure);
                    }
                }
                done += 1;
                if done.is_multiple_of(1024) {
                    hub.report("writing tables", done, total);
                }
            })
            .await;
        lost
    }

    /// Enters what the switches hold when the last of `waves` was cut short. A refused block is as it was.
    fn record_partial(&mut self, routing: &Routing, waves: &[Vec<BlockWrite>], lost: &BTreeMap<(u32, u16), Failure>) {
        for (wave, number) in waves.iter().zip(1..) {
            for write in wave {
                let guid = routing.topology().switches[write.switch as usize].guid;
                let Some(switch) = self.site.fabric.switch_mut(guid) else { continue };
                match lost.get(&(write.switch, write.block)).filter(|_| number == waves.len()) {
                    Some(Failure::Refused(_)) => {}
                    Some(_) => drop(switch.unsure_blocks.insert(write.block)),
                    None => {
                        let block = Arc::make_mut(&mut switch.lft).iter_mut().skip(usize::from(write.block) * LEN);
                        block.zip(write.ports).for_each(|(to, from)| *to = from);
                    }
                }
            }
        }
    }
}
