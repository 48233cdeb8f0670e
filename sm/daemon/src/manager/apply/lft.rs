//! Linear forwarding tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mad_io::Failure;
use mad_wire::smp::{LftBlock, SwitchInfo};
use mad_wire::{Class, Guid, Lid, Mad};
use rsm_text::count;
use sm_core::fabric::{Fabric, Switch};
use sm_core::plan::switch_settings;
use sm_routing::{BlockWrite, Routing, Table};

use super::Applier;
use crate::manager::discovery::read_adaptive_routing;
use crate::sender::{Tally, Target, interleave};

const LEN: usize = LftBlock::LEN;

/// The blocks that were not taken, by the switch's position in the routing and their number.
type Lost = BTreeMap<(u32, u16), Failure>;

/// The blocks of one switch that it may hold anything in.
struct Gap {
    /// Its position in the routing.
    switch: u32,
    /// Nothing is known from this block on.
    known: u16,
    /// Those before that which are in doubt.
    doubted: BTreeSet<u16>,
}

impl Gap {
    fn covers(&self, block: u16) -> bool {
        block >= self.known || self.doubted.contains(&block)
    }

    /// Enters what the switch holds now that the gap has been filled from `planned`. A refused block is as it was.
    fn record(&self, switch: &mut Switch, planned: &Table, lost: &Lost) {
        let is_refused = |block| lost.get(&(self.switch, block)).is_some_and(|failure| failure.status().is_some());
        let mut held = planned.clone();
        for (old, block) in switch.lft.chunks_exact(LEN).take(planned.len() / LEN).zip(0..) {
            let range = usize::from(block) * LEN..usize::from(block + 1) * LEN;
            if (!self.covers(block) || is_refused(block)) && *old != held[range.clone()] {
                Arc::make_mut(&mut held)[range].copy_from_slice(old);
            }
        }
        let was_sure = |block| block < self.known && !switch.unsure_blocks.contains(&block);
        let failed = lost.range((self.switch, 0)..=(self.switch, u16::MAX)).map(|(&(_, block), _)| block);
        let unsure = failed.filter(|&block| !(is_refused(block) && was_sure(block))).collect();
        (switch.lft, switch.unsure_blocks) = (held, unsure);
    }
}

impl Applier<'_> {
    /// Writes what differs. It stops at the first step that a switch fails, because the next step may send traffic
    /// that way, or close a loop with it. Block 0 of the switches in `prove` is written even if it is right.
    pub async fn program_lfts(&mut self, routing: &Arc<Routing>, prove: &BTreeSet<Guid>) {
        let adaptive = self.warn_of_adaptive_routing();
        // In OpenSM's order: no switch is known to keep a block that lies past its top.
        self.set_tops(routing).await;
        self.fill_gaps(routing, prove).await;
        read_adaptive_routing(self.handles, self.site, adaptive).await;
        if !self.has_lost_a_switch() {
            self.change_routes(routing).await;
        }
    }

    pub fn has_lost_a_switch(&self) -> bool {
        self.failures.forbidden || self.failures.nodes.keys().any(|&guid| self.site.fabric.switch(guid).is_some())
    }

    /// Gives the switches that are about to get their first static table, which turns their adaptive routing off.
    fn warn_of_adaptive_routing(&self) -> Vec<Guid> {
        let fabric = &self.site.fabric;
        let adaptive = fabric.switches().filter(|(_, switch)| switch.routes_adaptively);
        let unwritten = adaptive.filter(|(_, switch)| switch.lft.is_empty() || !switch.unsure_blocks.is_empty());
        let due: Vec<Guid> = unwritten.map(|(node, _)| node.guid()).filter(|&guid| self.is_usable(guid)).collect();
        if let Some(&first) = due.iter().find(|&&guid| fabric.switch(guid).is_some_and(|switch| switch.lft.is_empty()))
        {
            let (switches, example) = (count(due.len(), "switch"), fabric.node_label(first));
            let message = format!(
                "static routes replace adaptive routing on {switches}, such as {example}. Bandwidth may fall under load"
            );
            self.handles.events.warning("routing", message);
        }
        due
    }

    async fn set_tops(&mut self, routing: &Routing) {
        let len = routing.tables().first().map_or(0, |table| table.len());
        let usable = routing.topology().switches.iter().filter(|switch| self.is_usable(switch.guid));
        let due = usable.filter_map(|switch| {
            let node = self.site.fabric.node(switch.guid)?;
            let held = SwitchInfo { port_state_change: false, ..node.switch.as_ref()?.info };
            let top = len.min(held.linear_fdb_cap.into()).checked_sub(1)?;
            let wanted = switch_settings(node, self.config, Lid(top as u16))?;
            (wanted != held).then_some((switch.guid, wanted))
        });
        let (due, failures) = (due.collect::<Vec<_>>(), &mut *self.failures);
        let build = |_: &Fabric, (guid, info): &(Guid, SwitchInfo)| {
            Some((Target::switch(*guid), Mad::set(Class::SubnDirected, 0, info)))
        };
        self.handles
            .smps
            .sender()
            .run(self.site, due, build, |fabric, (guid, wanted), result| {
                match (result.map(|reply| reply.attribute::<SwitchInfo>()), fabric.switch_mut(guid)) {
                    // As wanted, because some agents do not give back all that was set.
                    (Ok(info), Some(switch)) if info.linear_fdb_top == wanted.linear_fdb_top => {
                        switch.info = SwitchInfo { port_state_change: info.port_state_change, ..wanted };
                    }
                    (Ok(_), _) => failures.blame_node(guid, "it did not take the size of its forwarding table"),
                    (Err(failure), _) => failures.on_node(guid, "Set of SwitchInfo", &failure),
                }
            })
            .await;
    }

    /// Writes the blocks that a switch may hold anything in. No traffic depends on them, so their order is free.
    async fn fill_gaps(&mut self, routing: &Routing, prove: &BTreeSet<Guid>) {
        let (tables, switches) = (routing.tables(), &routing.topology().switches);
        let blocks = tables.first().map_or(0, |table| table.len() / LEN);
        let usable = switches.iter().zip(0..).filter(|(switch, _)| self.is_usable(switch.guid));
        let gaps = usable.filter_map(|(switch, at)| {
            let held = self.site.fabric.switch(switch.guid)?;
            let doubted = held.unsure_blocks.iter().copied().chain(prove.contains(&switch.guid).then_some(0)).collect();
            Some(Gap { switch: at, known: (held.lft.len() / LEN) as u16, doubted })
        });
        let gaps: Vec<Gap> = gaps.filter(|gap| usize::from(gap.known) < blocks || !gap.doubted.is_empty()).collect();

        let writes = interleave(vec![blocks; gaps.len()]).filter_map(|(at, block)| {
            let gap = Some(&gaps[at]).filter(|gap| gap.covers(block as u16))?;
            let ports = *tables[gap.switch as usize].get(block * LEN..)?.first_chunk()?;
            Some(BlockWrite { switch: gap.switch, block: block as u16, ports })
        });
        let total = gaps.iter().map(|gap| blocks.saturating_sub(gap.known.into()) + gap.doubted.len()).sum();
        let lost = self.write_blocks(routing, Box::new(writes), total).await;
        for gap in gaps {
            if let Some(switch) = self.site.fabric.switch_mut(switches[gap.switch as usize].guid) {
                gap.record(switch, &tables[gap.switch as usize], &lost);
            }
        }
    }

    /// Turns the tables that the switches hold into the planned ones, in waves that make no loop on the way.
    async fn change_routes(&mut self, routing: &Routing) {
        let (tables, switches) = (routing.tables(), &routing.topology().switches);
        let table_of = |guid| Some(self.site.fabric.switch(guid).filter(|_| self.is_usable(guid))?.lft.clone());
        let held: Vec<Option<Table>> = switches.iter().map(|switch| table_of(switch.guid)).collect();
        let differs = |&at: &usize| held[at].as_ref().is_some_and(|held| !Arc::ptr_eq(held, &tables[at]));
        let changing: Vec<usize> = (0..held.len().min(tables.len())).filter(differs).collect();
        if changing.is_empty() {
            return;
        }
        let waves = sm_routing::write_order(routing, &held);
        for (wave, number) in waves.iter().zip(1..) {
            let lost = self.write_blocks(routing, Box::new(wave.iter().cloned()), wave.len()).await;
            if self.has_lost_a_switch() {
                return self.record_partial(routing, &waves[..number], &lost);
            }
        }
        for at in changing {
            if let Some(switch) = self.site.fabric.switch_mut(switches[at].guid) {
                switch.lft = tables[at].clone();
            }
        }
    }

    async fn write_blocks(
        &mut self,
        routing: &Routing,
        writes: Box<dyn Iterator<Item = BlockWrite> + Send + '_>,
        total: usize,
    ) -> Lost {
        let guid_of = |write: &BlockWrite| routing.topology().switches[write.switch as usize].guid;
        let (failures, mut lost) = (&mut *self.failures, Lost::new());
        let mut tally = Tally::new(&self.handles.publisher, "writing tables", total);
        let build = |_: &Fabric, write: &BlockWrite| {
            let block = LftBlock { ports: write.ports };
            Some((Target::switch(guid_of(write)), Mad::set(Class::SubnDirected, write.block.into(), &block)))
        };
        self.handles
            .smps
            .sender()
            .run(self.site, writes, build, |_, write, result| {
                tally.count();
                let failure = match result {
                    Ok(reply) if reply.data() == write.ports => return,
                    Ok(_) => {
                        failures.blame_node(guid_of(&write), "it did not take its forwarding table");
                        // As after silence, it may hold anything.
                        Failure::Silent
                    }
                    Err(failure) => {
                        failures.on_node(guid_of(&write), "Set of its forwarding table", &failure);
                        failure
                    }
                };
                lost.insert((write.switch, write.block), failure);
            })
            .await;
        lost
    }

    /// Enters what the switches hold when the last of `waves` was cut short. A refused block is as it was.
    fn record_partial(&mut self, routing: &Routing, waves: &[Vec<BlockWrite>], lost: &Lost) {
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
