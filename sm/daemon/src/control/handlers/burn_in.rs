//! What `rsmctl perf --burn-in` asks of the fabric.

use mad_wire::{Guid, PortNum};
use sm_api::{BitCounts, CableCounters, CountedCable, EndCounters, Port};
use sm_core::cables::{BitRecord, CableView, ModuleKind};
use sm_core::counters::{Counter, Record};
use sm_core::fabric::PortId;

use super::cables::READING_TIMEOUT;
use super::with_lfts;
use crate::control::queues::Caller;
use crate::control::views::{burn_in, listings, port};
use crate::control::{Answer, Control, discovered, json};

fn bit_counts(BitRecord { latest, .. }: &BitRecord) -> BitCounts {
    BitCounts {
        seconds: latest.time().as_secs(),
        received_bits: latest.received_bits,
        raw_errors: latest.raw_errors,
        effective_errors: latest.effective_errors,
        symbol_errors: latest.symbol_errors,
    }
}

/// A cable that has never had a link shows only by its module, or by a far end that does not answer.
fn loose_ends(cable_view: &CableView) -> Vec<Port> {
    let fabric = &cable_view.snapshot.fabric;
    let mut ends = Vec::new();
    for (id, end) in fabric.nodes().flat_map(|node| node.ports()) {
        let has_module = || cable_view.module(id).is_some_and(|module| module.value.kind() != ModuleKind::Unplugged);
        if id.port != PortNum::MANAGEMENT && end.peer.is_none() && (end.info.state.is_up() || has_module()) {
            ends.push(port(fabric, id));
        }
    }
    ends
}

fn end_counters(record: &Record, bits: Option<&BitRecord>) -> EndCounters {
    let totals = record.totals();
    let bytes = |counter| totals[counter].saturating_mul(Counter::WORD.into());
    EndCounters {
        xmit_bytes: bytes(Counter::XmitData),
        rcv_bytes: bytes(Counter::RcvData),
        errors: totals.named_errors(),
        saturated: record.saturated().iter().map(|counter| counter.name().into()).collect(),
        clears: record.falls(),
        bits: bits.map(bit_counts).map(Box::new),
    }
}

impl Control {
    pub async fn burn_in_pairs(&self, caller: Caller, ports: Option<Vec<Guid>>) -> Answer {
        let _turn = self.queues.preview(caller).await;
        let snapshot = with_lfts(&self.handles, self.handles.published.snapshot()).await?;
        let findings = self.handles.findings.clone();
        let choose = move || {
            let records = &findings.sources.records;
            json(burn_in::choose(&snapshot, &records.losses(&snapshot), &records.drains().ends(), ports.as_deref()))
        };
        self.queues.costly.run(caller, choose).await
    }

    pub async fn cable_counters(&self, caller: Caller) -> Answer {
        let handles = self.handles.clone();
        let snapshot = discovered(&self.handles)?;
        let cables: Vec<[PortId; 2]> = burn_in::cables(&snapshot.fabric).collect();
        let began = handles.counters.now();
        handles.counters.read(cables.as_flattened()).await;
        let turn = self.queues.cables(caller).await;
        handles.cables.read_now(None, READING_TIMEOUT).await;
        drop(turn);
        let describe = move || {
            let readings = handles.cables.readings();
            let cable_view = readings.cable_view();
            let fresh = |id: PortId| {
                let record = cable_view.counter_table.get(id).filter(|record| record.read_at() >= Some(began))?;
                let bits = cable_view.cables.port(id).and_then(|port| port.bits.as_ref());
                Some(end_counters(record, bits.filter(|bits| bits.read_at >= began)))
            };
            let counted = |ends: [PortId; 2]| {
                let link = listings::link(&snapshot, ends);
                let active = !snapshot.fabric.is_inactive_link(ends[0]);
                CountedCable { ports: link.ports, active, data_gbps: link.data_gbps, counters: ends.map(fresh) }
            };
            let limits = &snapshot.config.cables;
            json(CableCounters {
                cables: cables.into_iter().map(counted).collect(),
                loose_ends: loose_ends(&cable_view),
                ber_limits: [limits.raw_ber, limits.effective_ber],
            })
        };
        self.queues.listing.run(caller, describe).await
    }
}
