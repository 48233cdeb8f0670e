//! The way from one port to another, by the tables that the switches hold now.

use mad_wire::PortNum;
use mad_wire::smp::LftBlock;
use sm_api::{Hop, HopCounters, Path};
use sm_core::Snapshot;
use sm_core::counters::{Counter, Counts};
use sm_core::fabric::PortId;
use sm_core::sa::Traffic;

use super::devices::DeviceReader;
use super::{qos, why};
use crate::control::queues::Caller;
use crate::control::views::{listings, names, port};
use crate::control::{Answer, Control, json};

/// Why a route could not be followed to its end.
pub enum Stop {
    /// A packet would be lost there.
    Lost(String),
    /// A device did not show its table. The packet may well arrive.
    Unread(String),
}

/// Adds each cable that a packet crosses to `hops`, and says why it is not known to arrive.
async fn follow(
    reader: &mut DeviceReader<'_>,
    snapshot: &Snapshot,
    [from, to]: [PortId; 2],
    hops: &mut Vec<[PortId; 2]>,
) -> Result<(), Stop> {
    let fabric = &snapshot.fabric;
    let lid = snapshot.lid(to).ok_or_else(|| Stop::Lost(format!("{} has no LID of its own", fabric.label(to))))?;
    let mut at = from;
    while at != to {
        let name = fabric.node_label(at.node);
        let out = match fabric.switch(at.node) {
            Some(switch) => {
                let block = reader.get::<LftBlock>(at, (lid.index() / LftBlock::LEN) as u32).await;
                let port = if lid > switch.info.linear_fdb_top {
                    PortNum::NONE
                } else {
                    PortNum(block.map_err(|refusal| Stop::Unread(refusal.message))?.ports[lid.index() % LftBlock::LEN])
                };
                PortId::new(at.node, port)
            }
            None if hops.is_empty() => at,
            None => return Err(Stop::Lost(format!("the route to LID {lid} ends at {}", fabric.label(at)))),
        };
        at = match (out.port, fabric.peer(out)) {
            _ if out == to => return Ok(()),
            (PortNum::NONE, _) => return Err(Stop::Lost(format!("{name} has no route to LID {lid}"))),
            (PortNum::MANAGEMENT, _) => return Err(Stop::Lost(format!("{name} takes LID {lid} for its own"))),
            (_, None) => {
                return Err(Stop::Lost(format!("the route leaves by {}, which has no link", fabric.label(out))));
            }
            _ if hops.iter().any(|hop| hop[0] == out) => {
                return Err(Stop::Lost(format!("the route loops back to {name}")));
            }
            (_, Some(peer)) => peer,
        };
        hops.push([out, at]);
        if [out, at].iter().any(|&id| !fabric.port(id).is_some_and(|port| port.is_active())) {
            return Err(Stop::Lost(format!("{} is not Active", fabric.cable_label(out))));
        }
    }
    Ok(())
}

/// The cables from the first port to the second, and why a packet or its reply is not known to arrive.
pub async fn there_and_back(
    reader: &mut DeviceReader<'_>,
    snapshot: &Snapshot,
    [from, to]: [PortId; 2],
) -> (Vec<[PortId; 2]>, Option<Stop>) {
    let mut hops = Vec::new();
    if let Err(why) = follow(reader, snapshot, [from, to], &mut hops).await {
        return (hops, Some(why));
    }
    let stop = match follow(reader, snapshot, [to, from], &mut Vec::new()).await {
        Ok(()) => None,
        Err(Stop::Lost(why)) => Some(Stop::Lost(format!("on the way back, {why}"))),
        Err(Stop::Unread(why)) => Some(Stop::Unread(format!("on the way back, {why}"))),
    };
    (hops, stop)
}

fn totals(counts: Counts) -> HopCounters {
    HopCounters { xmit_wait: counts[Counter::XmitWait], errors: counts.named_errors() }
}

/// The smallest MTU of a path. `None` if any is unknown.
fn path_mtu(snapshot: &Snapshot, ends: [PortId; 2], hops: &[Hop]) -> Option<u16> {
    // A switch's own port can do less than its links.
    let of_ends = ends.iter().filter_map(|&id| snapshot.fabric.port(id)).map(|port| port.info.mtu_cap.bytes());
    hops.iter().map(|hop| hop.link.mtu).chain(of_ends).min().flatten()
}

/// The lowest rate of a path. `None` if any is unknown.
fn path_rate_gbps(hops: &[Hop]) -> Option<f64> {
    let rates: Vec<f64> = hops.iter().map(|hop| hop.link.rate_gbps).collect::<Option<_>>()?;
    rates.into_iter().reduce(f64::min)
}

impl Control {
    pub async fn path(&self, caller: Caller, from: String, to: String, traffic: sm_api::Traffic) -> Answer {
        let (snapshot, ends) = self.find(caller, |fabric| names::ends(fabric, [from, to])).await?;
        let _turn = self.queues.devices(caller).await;
        let mut reader = DeviceReader::new(&self.handles.smps, &snapshot);
        let (cables, mut stop) = there_and_back(&mut reader, &snapshot, ends).await;
        let mut unread_pkeys = None;
        let partitions = match why::shared(&mut reader, &snapshot, ends).await {
            Ok(shared) => shared.usable,
            Err(refusal) => {
                unread_pkeys = Some(refusal.message.clone());
                stop.get_or_insert(Stop::Unread(refusal.message));
                Vec::new()
            }
        };
        let sm_api::Traffic { service_id, qos_class, pkey } = traffic;
        let sa = qos::service(&self.handles.client, &snapshot, ends, Traffic { service_id, qos_class, pkey }).await;
        let mut vls = vec![None; cables.len()];
        if let Some(sl) = sa.sl() {
            vls = qos::vls(&mut reader, &snapshot, &cables, sl).await;
            if let Some(at) = vls.iter().position(|&vl| vl == Some(qos::DROP))
                && !matches!(stop, Some(Stop::Lost(_)))
            {
                stop = Some(Stop::Lost(format!("{} drops SL {sl}", snapshot.fabric.label(cables[at][0]))));
            }
        }
        let unknown = matches!(stop, Some(Stop::Unread(_)));
        let obstacle = stop.map(|(Stop::Lost(why) | Stop::Unread(why))| why);
        let mut counts = self.handles.counters.read(cables.as_flattened()).await.into_iter();
        let mut hops = Vec::new();
        for (&cable, vl) in cables.iter().zip(vls) {
            let near = counts.next().flatten().map(totals);
            let far = counts.next().flatten().map(totals);
            hops.push(Hop { vl, link: listings::link(&snapshot, cable), counters: [near, far] });
        }
        let mtu = if obstacle.is_none() { path_mtu(&snapshot, ends, &hops) } else { None };
        let rate_gbps = if obstacle.is_none() { path_rate_gbps(&hops) } else { None };
        let [from, to] = ends.map(|id| port(&snapshot.fabric, id));
        json(Path { from, to, hops, obstacle, unknown, rate_gbps, mtu, partitions, unread_pkeys, sl: sa.sl(), sa })
    }
}
