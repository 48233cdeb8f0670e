//! What `rsmctl perf --burn-in` asks of the fabric.

use std::sync::Arc;

use mad_wire::Guid;
use sm_api::{CableCounters, CountedCable, EndCounters, Refusal};
use sm_core::counters::{Counter, Record};
use sm_core::fabric::PortId;

use crate::control::queues::Caller;
use crate::control::views::{burn_in, listings};
use crate::control::{Answer, Control, discovered, json};

fn end_counters(record: &Record) -> EndCounters {
    let totals = record.totals();
    let bytes = |counter| totals[counter].saturating_mul(Counter::WORD.into());
    EndCounters {
        xmit_bytes: bytes(Counter::XmitData),
        rcv_bytes: bytes(Counter::RcvData),
        errors: totals.named_errors(),
        saturated: record.saturated().iter().map(|counter| counter.name().into()).collect(),
        clears: record.falls(),
    }
}

impl Control {
    pub async fn burn_in_pairs(&self, caller: Caller, ports: Option<Vec<Guid>>) -> Answer {
        let _turn = self.queues.preview(caller).await;
        let mut snapshot = self.handles.published.snapshot();
        // Only the master keeps track of the forwarding tables.
        if snapshot.plan.is_none() {
            snapshot = Arc::new(self.handles.fabric_reader.read().await.map_err(Refusal::unreachable)?);
        }
        self.queues.costly.run(caller, move || json(burn_in::choose(&snapshot, ports.as_deref()))).await
    }

    pub async fn cable_counters(&self, caller: Caller) -> Answer {
        let (handles, snapshot) = (self.handles.clone(), discovered(&self.handles)?);
        let cables: Vec<[PortId; 2]> = burn_in::cables(&snapshot.fabric).collect();
        let began = handles.counters.now();
        handles.counters.read(cables.as_flattened()).await;
        let describe = move || {
            let ledger = handles.counters.ledger();
            let fresh = |id: PortId| ledger.get(id).filter(|record| record.read_at() >= Some(began)).map(end_counters);
            let counted = |ends: [PortId; 2]| {
                let link = listings::link(&snapshot, ends);
                let active = !snapshot.fabric.is_inactive_link(ends[0]);
                CountedCable { ports: link.ports, active, data_gbps: link.data_gbps, counters: ends.map(fresh) }
            };
            json(CableCounters { cables: cables.into_iter().map(counted).collect() })
        };
        self.queues.listing.run(caller, describe).await
    }
}
