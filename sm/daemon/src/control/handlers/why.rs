//! Whether two ports can talk, by the keys that they and their switch ports hold now.

use std::collections::BTreeSet;
use std::sync::Arc;

use mad_wire::PKey;
use sm_api::{Membership, Refusal, SharedPartition, Why};
use sm_core::Snapshot;
use sm_core::fabric::PortId;

use super::devices::Reader;
use super::path;
use crate::control::queues::Caller;
use crate::control::views::partitions::{find, gate, ipoib_group, label, name_of, shortfalls};
use crate::control::views::{names, port};
use crate::control::{Answer, Control, json};

pub struct Shared {
    pub usable: Vec<SharedPartition>,
    /// Why the other partitions that both hold are of no use.
    obstacles: Vec<String>,
    tables: [Arc<[PKey]>; 2],
}

pub async fn shared(reader: &mut Reader<'_>, snapshot: &Snapshot, ends: [PortId; 2]) -> Result<Shared, Refusal> {
    let fabric = &snapshot.fabric;
    let policy = &snapshot.config.policy;
    let tables = [reader.pkeys(ends[0]).await?, reader.pkeys(ends[1]).await?];
    let mut gates = Vec::new();
    for gate in ends.into_iter().filter_map(|end| gate(fabric, end)) {
        gates.push((gate, reader.pkeys(gate).await?));
    }
    let mut usable = Vec::new();
    let mut obstacles = Vec::new();
    for pkey in tables[0].iter().filter(|key| key.is_valid()).map(|key| key.base()).collect::<BTreeSet<_>>() {
        let [Some(a), Some(b)] = tables.each_ref().map(|keys| Membership::of(keys, pkey)) else { continue };
        let name = label(policy, pkey);
        if [a, b] == [Membership::Limited; 2] {
            obstacles.push(format!("both are limited members of {name}, and one has to be full"));
        } else if let Some((gate, _)) = gates.iter().find(|(_, keys)| Membership::of(keys, pkey).is_none()) {
            obstacles.push(format!("both are in {name}, but {} lacks that key and drops it", fabric.label(*gate)));
        } else {
            usable.push(SharedPartition { name: name_of(policy, pkey), pkey, memberships: [a, b] });
        }
    }
    Ok(Shared { usable, obstacles, tables })
}

/// What a port holds, and what the policy gives it that it lacks.
fn holdings(snapshot: &Snapshot, id: PortId, held: &[PKey]) -> Vec<String> {
    let name = snapshot.fabric.label(id);
    let policy = &snapshot.config.policy;
    let entry = |&key: &PKey| format!("{} as {}", label(policy, key), if key.is_full() { "full" } else { "limited" });
    let list = |keys: &mut dyn Iterator<Item = &PKey>| keys.map(entry).collect::<Vec<_>>().join(", ");
    let mut lines = vec![match list(&mut held.iter().filter(|key| key.is_valid())) {
        none if none.is_empty() => format!("{name} holds no P_Key"),
        keys => format!("{name} holds {keys}"),
    }];
    let given = snapshot.plan.as_ref().and_then(|plan| plan.members.of(id)).map_or(&[][..], |keys| &keys.keys);
    let lacking = list(&mut given.iter().filter(|key| !held.contains(key)).take(8));
    lines.extend((!lacking.is_empty()).then(|| format!("{name} should hold {lacking}: `rsmctl status` says why not")));
    lines
}

impl Control {
    pub async fn why(&self, caller: Caller, from: String, to: String) -> Answer {
        let (snapshot, ends) = self.find(caller, |fabric| names::ends(fabric, [from, to])).await?;
        let fabric = &snapshot.fabric;
        let config = &snapshot.config;
        let _turn = self.queues.devices(caller).await;
        let mut reader = Reader::new(&self.handles.smps, &snapshot);
        let (_, unrouted) = path::there_and_back(&mut reader, &snapshot, ends).await;
        let Shared { usable, obstacles, tables } = shared(&mut reader, &snapshot, ends).await?;

        let mut reasons = Vec::from_iter(unrouted.clone());
        let mut unhindered = false;
        for shared @ SharedPartition { pkey, .. } in &usable {
            let name = label(&config.policy, *pkey);
            reasons.push(format!("they share {shared}"));
            let group = find(&config.policy, *pkey).and_then(ipoib_group);
            let known = reasons.len();
            for (&id, group) in ends.iter().filter_map(|id| Some((id, group?))) {
                reasons.extend(shortfalls(fabric, config, id, group).into_iter().map(|found| {
                    let port = fabric.label(id);
                    let needs = found.needs;
                    let has = found.has;
                    format!("{port} cannot join the IPoIB group of {name}: it needs {needs}, and the link has {has}")
                }));
            }
            unhindered |= reasons.len() == known;
            reasons.extend(group.is_none().then(|| format!("{name} has no IPoIB group, so it carries RDMA but no IP")));
        }
        let can_talk = unrouted.is_none() && !usable.is_empty();
        if usable.is_empty() {
            let none = if obstacles.is_empty() { "no shared P_Key" } else { "no shared P_Key that they can use" };
            reasons.push(format!("they have {none}"));
        }
        reasons.extend(obstacles);
        for (id, held) in ends.into_iter().zip(&tables).filter(|_| usable.is_empty()) {
            reasons.extend(holdings(&snapshot, id, held));
        }
        let [from, to] = ends.map(|id| port(fabric, id));
        json(Why { from, to, can_talk, ipoib_blocked: can_talk && !unhindered, partitions: usable, reasons })
    }
}
