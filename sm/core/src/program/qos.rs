//! SL-to-VL and VL arbitration tables. A port that does not take them is reported, and goes Active all the same, as
//! under OpenSM.

use std::hash::BuildHasher;
use std::num::NonZeroU64;

use mad_wire::smp::{SlToVl, VlArbBlock};
use mad_wire::{Attribute, Mad, PortNum, Status};
use rustc_hash::FxBuildHasher;

use super::{Change, Context, Doubt, Job, Routes, Step, Table, require_success};
use crate::fabric::{Fabric, Located, Node, OptionalSetting, Port, PortId};
use crate::plan::QosPlan;
use crate::smp::{DIRECTED, Fault};

pub(super) struct QosTables;

/// The planned tables, unless the port is known to have been given them.
fn due(Context { fabric, plan }: Context, located @ (id, node, port): Located) -> Option<QosPlan> {
    plan.config.qos.as_ref()?;
    let operational_vls = plan.port_settings(fabric, located)?.operational_vls;
    let tables = QosPlan::for_port(&plan.config, node, id.port, operational_vls)?;
    let is_empty = tables.sl_to_vl.is_none() && tables.arbitration.is_empty();
    (!is_empty && !has_qos_tables(port, &tables)).then_some(tables)
}

/// A port remembers its tables by this, since they are several times the size of all else that is known of it.
fn fingerprint(tables: &QosPlan) -> NonZeroU64 {
    let blocks = tables.arbitration.iter();
    let weights: Vec<_> = blocks.map(|(number, block)| (number, block.entries.map(|it| (it.vl, it.weight)))).collect();
    NonZeroU64::MIN | FxBuildHasher.hash_one((tables.sl_to_vl.map(|map| map.vls), weights))
}

/// Whether these are the tables that the port was last sent, or was seen to hold.
pub fn has_qos_tables(port: &Port, tables: &QosPlan) -> bool {
    port.qos == Some(fingerprint(tables))
}

impl Table for QosTables {
    fn next_step(&self, context: Context, port: Located, _: Routes) -> Step {
        due(context, port).map_or(Step::Nothing, |tables| Step::Send(Box::new(WriteQos(tables))))
    }

    fn read(&self, context: Context, port: Located) -> Option<Box<dyn Job>> {
        Some(Box::new(CompareQos(due(context, port)?)))
    }

    fn preview(&self, context: Context, port: Located, changes: &mut Vec<Change>) {
        if due(context, port).is_some() {
            changes.push(Change::QosTables);
        }
    }

    fn forget(&self, node: &mut Node, id: PortId, doubt: Doubt) {
        let Some(port) = node.port_mut(id.port) else { return };
        for setting in [OptionalSetting::SlToVl, OptionalSetting::VlArbitration] {
            if doubt != Doubt::NewConfiguration || port.refused.contains(setting) {
                port.qos = None;
                port.refused.remove(setting);
            }
        }
    }
}

/// The modifiers of a port's SL-to-VL tables. A switch has one for each input port.
fn map_modifiers(node: &Node, port: PortNum) -> Vec<u32> {
    if node.is_switch() { node.ports().map(|(input, _)| SlToVl::modifier(input.port, port)).collect() } else { vec![0] }
}

/// The optional settings whose replies do not show the planned tables. The arbitration blocks come first.
fn differences(tables: &QosPlan, fabric: &Fabric, id: PortId, replies: &[Mad]) -> Vec<OptionalSetting> {
    let Some(port) = fabric.port(id) else { return Vec::new() };
    let mut differences = Vec::new();
    for ((number, planned), reply) in tables.arbitration.iter().zip(replies) {
        let (first, capacity) = match *number {
            number if number < VlArbBlock::HIGH_PRIORITY => (VlArbBlock::LOW_PRIORITY, port.info.vl_arb_low_cap),
            _ => (VlArbBlock::HIGH_PRIORITY, port.info.vl_arb_high_cap),
        };
        let room = usize::from(capacity).saturating_sub(usize::from(number - first) * VlArbBlock::LEN);
        let mut entries = planned.entries.iter().zip(reply.attribute::<VlArbBlock>().entries).take(room);
        // An entry with no weight is skipped, whatever its VL.
        let is_held = entries.all(|(planned, held)| *planned == held || planned.weight == 0 && held.weight == 0);
        if reply.status() != Status::OK || !is_held {
            differences.push(OptionalSetting::VlArbitration);
        }
    }
    let mut maps = replies.iter().filter(|reply| reply.attribute_id() == SlToVl::ID);
    if maps.any(|reply| reply.status() != Status::OK || Some(reply.attribute()) != tables.sl_to_vl) {
        differences.push(OptionalSetting::SlToVl);
    }
    differences
}

struct WriteQos(QosPlan);

impl Job for WriteQos {
    fn name(&self) -> &'static str {
        "Set of its QoS tables"
    }

    fn start(&mut self, fabric: &mut Fabric, id: PortId) -> Vec<Mad> {
        let Some(node) = fabric.node(id.node) else { return Vec::new() };
        let mut sets = Vec::new();
        for (number, block) in &self.0.arbitration {
            sets.push(Mad::set(DIRECTED, VlArbBlock::modifier(node.table_port(id.port), *number), block));
        }
        if let Some(map) = &self.0.sl_to_vl {
            // OpenSM never asks for all inputs of port 0 at once, so no switch is known to do that.
            let takes_all_inputs = id.port != PortNum::MANAGEMENT
                && node.switch.as_ref().is_some_and(|switch| switch.info.optimized_sl_to_vl & 1 != 0);
            let modifiers = if takes_all_inputs {
                vec![SlToVl::ALL_INPUTS | SlToVl::modifier(PortNum(0), id.port)]
            } else {
                map_modifiers(node, id.port)
            };
            sets.extend(modifiers.into_iter().map(|modifier| Mad::set(DIRECTED, modifier, map)));
        }
        sets
    }

    fn finish(&self, fabric: &mut Fabric, id: PortId, replies: &[Mad]) -> Result<(), Fault> {
        let refused = differences(&self.0, fabric, id, replies);
        if let Some(port) = fabric.port_mut(id) {
            port.qos = Some(fingerprint(&self.0));
            port.refused.remove(OptionalSetting::SlToVl);
            port.refused.remove(OptionalSetting::VlArbitration);
            for setting in refused {
                port.refused.insert(setting);
            }
        }
        Ok(())
    }

    fn abandon(&self, fabric: &mut Fabric, id: PortId) {
        if let Some(port) = fabric.port_mut(id) {
            port.qos = None;
        }
    }
}

/// Reads a port's tables, and notes it if they are the planned ones already.
struct CompareQos(QosPlan);

impl Job for CompareQos {
    fn name(&self) -> &'static str {
        "Get of its QoS tables"
    }

    fn start(&mut self, fabric: &mut Fabric, id: PortId) -> Vec<Mad> {
        let Some(node) = fabric.node(id.node) else { return Vec::new() };
        let mut gets = Vec::new();
        for (number, _) in &self.0.arbitration {
            gets.push(Mad::get::<VlArbBlock>(DIRECTED, VlArbBlock::modifier(node.table_port(id.port), *number)));
        }
        if self.0.sl_to_vl.is_some() {
            gets.extend(
                map_modifiers(node, id.port).into_iter().map(|modifier| Mad::get::<SlToVl>(DIRECTED, modifier)),
            );
        }
        gets
    }

    fn finish(&self, fabric: &mut Fabric, id: PortId, replies: &[Mad]) -> Result<(), Fault> {
        require_success(self, replies)?;
        if differences(&self.0, fabric, id, replies).is_empty()
            && let Some(port) = fabric.port_mut(id)
        {
            port.qos = Some(fingerprint(&self.0));
        }
        Ok(())
    }
}
