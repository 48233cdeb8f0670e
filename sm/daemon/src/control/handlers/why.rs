//! Whether two ports can talk, by the keys that they and their switch ports hold now.

use std::collections::BTreeSet;
use std::sync::Arc;

use mad_wire::PKey;
use sm_api::{Membership, Refusal, SharedPartition, Why};
use sm_config::Group;
use sm_core::Snapshot;
use sm_core::fabric::PortId;

use super::devices::DeviceReader;
use super::path::{self, Stop};
use crate::control::queues::Caller;
use crate::control::views::partitions::{Shortfall, enforcing_port, find, ipoib_group, label, name_of, shortfalls};
use crate::control::views::{names, port};
use crate::control::{Answer, Control, json};

/// The partitions that two ports have in common.
pub struct Shared {
    pub usable: Vec<SharedPartition>,
    /// Why the other partitions that both hold are of no use.
    obstacles: Vec<String>,
    tables: [Arc<[PKey]>; 2],
}

pub async fn shared(reader: &mut DeviceReader<'_>, snapshot: &Snapshot, ends: [PortId; 2]) -> Result<Shared, Refusal> {
    let fabric = &snapshot.fabric;
    let policy = &snapshot.config.policy;
    let tables = [reader.pkeys(ends[0]).await?, reader.pkeys(ends[1]).await?];
    let mut enforcing_ports = Vec::new();
    for switch_port in ends.into_iter().filter_map(|end| enforcing_port(fabric, end)) {
        enforcing_ports.push((switch_port, reader.pkeys(switch_port).await?));
    }
    let mut usable = Vec::new();
    let mut obstacles = Vec::new();
    for pkey in tables[0].iter().filter(|key| key.is_valid()).map(|key| key.base()).collect::<BTreeSet<_>>() {
        let [Some(a), Some(b)] = tables.each_ref().map(|keys| Membership::of(keys, pkey)) else { continue };
        let name = label(policy, pkey);
        if [a, b] == [Membership::Limited; 2] {
            obstacles.push(format!("both are limited members of {name}, and one has to be full"));
        } else if let Some((switch_port, _)) =
            enforcing_ports.iter().find(|(_, keys)| Membership::of(keys, pkey).is_none())
        {
            obstacles
                .push(format!("both are in {name}, but {} lacks that key and drops it", fabric.label(*switch_port)));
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
    let mut lines = Vec::new();
    let holds: Vec<String> = held.iter().filter(|key| key.is_valid()).map(entry).collect();
    if holds.is_empty() {
        lines.push(format!("{name} holds no P_Key"));
    } else {
        lines.push(format!("{name} holds {}", holds.join(", ")));
    }
    let given = snapshot.plan.as_ref().and_then(|plan| plan.members.of(id)).map_or(&[][..], |keys| &keys.keys);
    let lacks: Vec<String> = given.iter().filter(|key| !held.contains(key)).take(8).map(entry).collect();
    if !lacks.is_empty() {
        lines.push(format!("{name} should hold {}: `rsmctl status` says why not", lacks.join(", ")));
    }
    lines
}

/// Why either port cannot join the IPoIB group of the partition called `name`.
fn ipoib_obstacles(snapshot: &Snapshot, ends: [PortId; 2], name: &str, group: &Group) -> Vec<String> {
    let mut obstacles = Vec::new();
    for id in ends {
        for Shortfall { needs, has, .. } in shortfalls(&snapshot.fabric, &snapshot.config, id, group) {
            let port = snapshot.fabric.label(id);
            obstacles.push(format!(
                "{port} cannot join the IPoIB group of {name}: it needs {needs}, and the link has {has}"
            ));
        }
    }
    obstacles
}

impl Control {
    pub async fn why(&self, caller: Caller, from: String, to: String) -> Answer {
        let (snapshot, ends) = self.find(caller, |fabric| names::ends(fabric, [from, to])).await?;
        let fabric = &snapshot.fabric;
        let config = &snapshot.config;
        let _turn = self.queues.devices(caller).await;
        let mut reader = DeviceReader::new(&self.handles.smps, &snapshot);
        let (_, stop) = path::there_and_back(&mut reader, &snapshot, ends).await;
        let Shared { usable, obstacles, tables } = shared(&mut reader, &snapshot, ends).await?;
        let unrouted = match stop {
            Some(Stop::Lost(why)) => Some(why),
            // With no partition to talk in, the answer does not depend on the route.
            Some(Stop::Unread(why)) if !usable.is_empty() => {
                return Err(Refusal::unreachable(format!(
                    "they share a partition, but their route is not known: {why}"
                )));
            }
            Some(Stop::Unread(_)) | None => None,
        };

        let mut reasons = Vec::from_iter(unrouted.clone());
        // Whether in some shared partition no link is too small or too slow for IPoIB.
        let mut can_use_ipoib = false;
        for shared @ SharedPartition { pkey, .. } in &usable {
            let name = label(&config.policy, *pkey);
            reasons.push(format!("they share {shared}"));
            let Some(group) = find(&config.policy, *pkey).and_then(ipoib_group) else {
                reasons.push(format!("{name} has no IPoIB group, so it carries RDMA but no IP"));
                can_use_ipoib = true;
                continue;
            };
            let obstacles = ipoib_obstacles(&snapshot, ends, &name, group);
            can_use_ipoib |= obstacles.is_empty();
            reasons.extend(obstacles);
        }
        let can_talk = unrouted.is_none() && !usable.is_empty();
        if usable.is_empty() {
            let none = if obstacles.is_empty() { "no shared P_Key" } else { "no shared P_Key that they can use" };
            reasons.push(format!("they have {none}"));
        }
        reasons.extend(obstacles);
        if usable.is_empty() {
            for (id, held) in ends.into_iter().zip(&tables) {
                reasons.extend(holdings(&snapshot, id, held));
            }
        }
        let [from, to] = ends.map(|id| port(fabric, id));
        json(Why { from, to, can_talk, ipoib_blocked: can_talk && !can_use_ipoib, partitions: usable, reasons })
    }
}
