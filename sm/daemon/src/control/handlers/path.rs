//! The way from one port to another, by the tables that the switches hold now.

use mad_wire::smp::LftBlock;
use mad_wire::{Mtu, PortNum};
use sm_api::{Hop, HopCounters, Path, Refusal};
use sm_core::Snapshot;
use sm_core::counters::{Counter, Counts};
use sm_core::fabric::PortId;
use sm_core::sa::Traffic;

use super::devices::Reader;
use super::{qos, why};
use crate::control::queues::Caller;
use crate::control::views::{listings, names, port};
use crate::control::{Answer, Control, json};

/// Adds each cable that a packet crosses to `hops`, and says why it would not arrive.
async fn follow(
    reader: &mut Reader<'_>,
    snapshot: &Snapshot,
    [from, to]: [PortId; 2],
    hops: &mut Vec<[PortId; 2]>,
) -> Result<(), String> {
    let fabric = &snapshot.fabric;
    let lid = snapshot.lid(to).ok_or_else(|| format!("{} has no LID of its own", fabric.label(to)))?;
    let mut at = from;
    while at != to {
        let name = fabric.node_label(at.node);
        let out = match fabric.switch(at.node) {
            Some(switch) => {
                let block = reader.get::<LftBlock>(at, (lid.index() / LftBlock::LEN) as u32).await;
                let entry = |block: LftBlock| PortNum(block.ports[lid.index() % LftBlock::LEN]);
                let out = if lid > switch.info.linear_fdb_top { Ok(PortNum::NONE) } else { block.map(entry) };
                PortId::new(at.node, out.map_err(|refusal| refusal.message)?)
            }
            None if hops.is_empty() => at,
            None => return Err(format!("the route to LID {lid} ends at {}", fabric.label(at))),
        };
        at = match (out.port, fabric.peer(out)) {
            _ if out == to => return Ok(()),
            (PortNum::NONE, _) => return Err(format!("{name} has no route to LID {lid}")),
            (PortNum::MANAGEMENT, _) => return Err(format!("{name} takes LID {lid} for its own")),
            (_, None) => return Err(format!("the route leaves by {}, which has no link", fabric.label(out))),
            _ if hops.iter().any(|hop| hop[0] == out) => return Err(format!("the route loops back to {name}")),
            (_, Some(peer)) => peer,
        };
        hops.push([out, at]);
        if [out, at].iter().any(|&id| !fabric.port(id).is_some_and(|port| port.is_active())) {
            return Err(format!("{} is not Active", fabric.cable_label(out)));
        }
    }
    Ok(())
}

/// The cables from the first port to the second, and why a packet or its reply would be lost.
pub async fn there_and_back(
    reader: &mut Reader<'_>,
    snapshot: &Snapshot,
    [from, to]: [PortId; 2],
) -> (Vec<[PortId; 2]>, Option<String>) {
    let mut hops = Vec::new();
    let obstacle = match follow(reader, snapshot, [from, to], &mut hops).await {
        Ok(()) => {
            follow(reader, snapshot, [to, from], &mut Vec::new()).await.map_err(|why| format!("on the way back, {why}"))
        }
        there => there,
    };
    (hops, obstacle.err())
}

fn totals(counts: Counts) -> HopCounters {
    HopCounters { xmit_wait: counts[Counter::XmitWait], errors: counts.named_errors() }
}

impl Control {
    pub async fn path(&self, caller: Caller, from: String, to: String, traffic: sm_api::Traffic) -> Answer {
        let (snapshot, ends) = self.find(caller, |fabric| names::ends(fabric, [from, to])).await?;
        let _turn = self.queues.devices(caller).await;
        let mut reader = Reader::new(&self.handles.smps, &snapshot);
        let (cables, obstacle) = there_and_back(&mut reader, &snapshot, ends).await;
        let (partitions, obstacle) = match (why::shared(&mut reader, &snapshot, ends).await, obstacle) {
            (Ok(shared), obstacle) => (shared.usable, obstacle),
            (Err(Refusal { message, .. }), obstacle) => (Vec::new(), obstacle.or(Some(message))),
        };
        let sm_api::Traffic { service_id, qos_class, pkey } = traffic;
        let sa = qos::service(&self.handles.client, &snapshot, ends, Traffic { service_id, qos_class, pkey }).await;
        let mut vls = vec![None; cables.len()];
        let mut obstacle = obstacle;
        if let Some(sl) = sa.sl() {
            vls = qos::vls(&mut reader, &snapshot, &cables, sl).await;
            if let Some(at) = vls.iter().position(|&vl| vl == Some(qos::DROP)) {
                obstacle.get_or_insert(format!("{} drops SL {sl}", snapshot.fabric.label(cables[at][0])));
            }
        }
        let mut counts = self.handles.counters.read(cables.as_flattened()).await.into_iter();
        let hop = |(&ends, vl)| Hop {
            vl,
            link: listings::link(&snapshot, ends),
            counters: [(); 2].map(|()| counts.next().flatten().map(totals)),
        };
        let hops: Vec<Hop> = cables.iter().zip(vls).map(hop).collect();
        let whole = || hops.iter().map(|hop| &hop.link).filter(|_| obstacle.is_none());
        // A switch's own port can do less than its links.
        let end_mtus = ends.iter().filter_map(|&id| snapshot.fabric.port(id)).map(|port| port.info.mtu_cap);
        let mtus = whole().map(|link| link.mtu).chain(end_mtus.filter(|_| obstacle.is_none()).map(Mtu::bytes));
        let mtu = mtus.min().flatten();
        let rates = whole().map(|link| link.rate_gbps).collect::<Option<Vec<_>>>();
        let rate_gbps = rates.and_then(|rates| rates.into_iter().reduce(f64::min));
        let [from, to] = ends.map(|id| port(&snapshot.fabric, id));
        json(Path { from, to, hops, obstacle, rate_gbps, mtu, partitions, sl: sa.sl(), sa })
    }
}
