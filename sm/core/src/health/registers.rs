//! What the registers of all ports say, gathered for the rules of [`super::physical`].

use std::time::Duration;

use super::report::BitErrorsRead;
use crate::cables::{Alarm, CableView, Measured, ModuleKind};
use crate::fabric::PortId;

/// The result of judging each port once. A large fabric's readings are far too many for the processor's cache, so a
/// pass for each rule would take most of an examination's time.
#[derive(Default)]
pub(super) struct Registers {
    /// Each port's come worst first.
    pub alarms: Vec<(PortId, Vec<Alarm>)>,
    /// See [`CableView::earlier_symbol_ber`]. They are in the order of their ports.
    pub earlier_errors: Vec<(PortId, Measured)>,
    pub cable_ends: usize,
    pub unknown: Unknown,
    /// For how long each end whose bit errors were read has been watched.
    watched: Vec<(PortId, Duration)>,
}

/// At how many ends of cables each thing is not known.
#[derive(Clone, Copy, Default)]
pub(super) struct Unknown {
    pub bits: usize,
    pub modules: usize,
    pub heat: usize,
    pub light: usize,
}

impl Registers {
    pub fn gather(cable_view: &CableView) -> Registers {
        let fabric = &cable_view.snapshot.fabric;
        let mut registers = Registers::default();
        for (id, node, port) in fabric.ports() {
            let symbol = cable_view.symbol_ber(id);
            let corrected = cable_view.corrected_bers(id);
            let alarms = cable_view.alarms_given(id, symbol, corrected);
            if !alarms.is_empty() {
                registers.alarms.push((id, alarms));
            }
            if let Some(earlier) = cable_view.earlier_symbol_ber(id) {
                registers.earlier_errors.push((id, earlier));
            }

            // The link to an aggregation node is inside its switch, and has no cable.
            let far_node = port.peer.and_then(|peer| fabric.node(peer.node));
            if node.is_aggregation() || far_node.is_none_or(|far| far.is_aggregation()) {
                continue;
            }
            registers.cable_ends += 1;
            registers.unknown.bits += usize::from(corrected.contains(&None));
            registers.unknown.count_module(cable_view, id);
            if cable_view.bits(id).is_some() {
                registers.watched.push((id, symbol.map(|measured| measured.time).unwrap_or_default()));
            }
        }
        registers.earlier_errors.sort_by_key(|(id, _)| *id);
        registers
    }

    /// It counts only the ports that still answer, since the reading of any other is an old one.
    pub fn bit_errors_read(&self, answers: impl Fn(PortId) -> bool) -> BitErrorsRead {
        let mut watched: Vec<Duration> = self.watched.iter().filter(|(id, _)| answers(*id)).map(|it| it.1).collect();
        watched.sort_unstable();
        let median = watched.get(watched.len() / 2);
        BitErrorsRead { ports: watched.len(), watched_seconds: median.map_or(0.0, Duration::as_secs_f64) }
    }
}

impl Unknown {
    fn count_module(&mut self, cable_view: &CableView, id: PortId) {
        match cable_view.module(id).map(|module| &module.value) {
            Some(module) if module.has_electronics() => {
                self.heat += usize::from(module.celsius().is_none());
                self.light += usize::from(
                    cable_view.light(id).iter().any(|way| way.lanes.contains(&None) || way.limits.is_none()),
                );
            }
            Some(module) if module.kind() == ModuleKind::PassiveCopper => {}
            _ => self.modules += 1,
        }
    }
}
