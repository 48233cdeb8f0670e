//! Each partition beside what the ports hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use mad_wire::PKey;
use rustc_hash::FxHashMap;
use sm_api::{Member, Membership, Partition, Partitions, Stray};
use sm_core::Snapshot;
use sm_core::fabric::{Fabric, PortId};
use sm_core::plan::Members;

use super::{MOST_MEMBERS, group_mtu, ipoib_group, spell};
use crate::control::lanes::Caller;
use crate::control::{Answer, Control, discovered, gbps, json, port};

impl Control {
    pub(in crate::control) async fn partitions(&self, caller: Caller) -> Answer {
        let (snapshot, file) = (discovered(&self.hub)?, super::file(&self.hub));
        self.lanes.listing.run(caller, move || json(list(&snapshot, file))).await
    }
}

/// The switch port that faces a host, if it checks P_Keys.
pub(super) fn gate(fabric: &Fabric, host: PortId) -> Option<PortId> {
    let peer = fabric.peer(host).filter(|peer| fabric.switch(peer.node).is_some())?;
    let info = fabric.port(peer)?.info;
    (info.partition_enforcement_inbound || info.partition_enforcement_outbound).then_some(peer)
}

pub(super) fn members(snapshot: &Snapshot) -> Arc<Members> {
    let planned = snapshot.plan.as_ref().map(|plan| plan.members.clone());
    planned.unwrap_or_else(|| Arc::new(Members::resolve(&snapshot.fabric, &snapshot.config.policy)))
}

fn list(snapshot: &Snapshot, file: Option<String>) -> Partitions {
    let (fabric, config, members) = (&snapshot.fabric, &snapshot.config, members(snapshot));
    let describe = |partition: &sm_config::Partition| {
        let group = ipoib_group(partition).or(partition.groups.first());
        Partition {
            name: partition.name.clone(),
            pkey: partition.pkey,
            index0: partition.index0,
            sl: partition.sl,
            ipoib: ipoib_group(partition).is_some(),
            mtu: group.and_then(|group| group_mtu(config, group).bytes()),
            rate_gbps: group.and_then(|group| group.rate.mbps()).map(gbps),
            member_count: 0,
            held_count: 0,
            members: Vec::new(),
            absent: Vec::new(),
        }
    };
    let mut partitions: Vec<Partition> = config.policy.partitions.iter().map(describe).collect();
    let index: FxHashMap<PKey, usize> = partitions.iter().map(|partition| partition.pkey).zip(0..).collect();
    for (pkey, member) in &members.absent {
        index.get(pkey).into_iter().for_each(|&at| partitions[at].absent.push(spell(member)));
    }

    let (mut strays, mut listed) = (BTreeMap::<PKey, Vec<_>>::new(), 0);
    for (id, node, end) in fabric.end_ports() {
        let given = members.of(id).map_or(&[][..], |keys| &keys.keys);
        let held = end.pkeys.as_deref().unwrap_or_default();
        let admitted = gate(fabric, id).and_then(|gate| fabric.port(gate)?.pkeys.as_deref());
        for &pkey in held.iter().filter(|key| key.is_valid() && !given.contains(key)) {
            strays.entry(pkey).or_default().push(port(fabric, id));
        }
        // The two keys of a member of both kinds stand side by side.
        for keys in given.chunk_by(|a, b| a.base() == b.base()) {
            let pkey = keys[0].base();
            let (Some(&at), Some(membership)) = (index.get(&pkey), Membership::of(keys, pkey)) else { continue };
            let passes = admitted.is_none_or(|keys| Membership::of(keys, pkey).is_some());
            let (partition, held) = (&mut partitions[at], passes && Membership::of(held, pkey) == Some(membership));
            partition.member_count += 1;
            partition.held_count += usize::from(held);
            listed += 1;
            if listed <= MOST_MEMBERS {
                let (port, infrastructure) = (port(fabric, id), !node.is_host());
                partition.members.push(Member { port, port_guid: end.guid, infrastructure, membership, held });
            }
        }
    }
    partitions.iter_mut().for_each(|partition| partition.members.sort_by(|a, b| a.port.cmp(&b.port)));
    let strays = strays.into_iter().map(|(pkey, ports)| Stray { pkey, ports }).collect();
    Partitions { file, partitions, strays, members_omitted: listed.saturating_sub(MOST_MEMBERS) }
}
