//! Each partition beside what the ports hold.

use std::collections::BTreeMap;

use mad_wire::PKey;
use rustc_hash::FxHashMap;
use sm_api::{Member, Membership, Partition, Partitions, Stray};
use sm_core::Snapshot;
use sm_core::fabric::PortId;
use sm_core::plan::pkey_table;

use super::{MOST_MEMBERS, enforcing_port, group_mtu, ipoib_group, keys_of, members_in_force};
use crate::control::views::{gbps, port};

pub fn list(snapshot: &Snapshot, file: Option<String>) -> Partitions {
    let fabric = &snapshot.fabric;
    let config = &snapshot.config;
    let members = members_in_force(snapshot);
    let describe = |partition: &sm_config::Partition| {
        let group = ipoib_group(partition).or(partition.groups.first());
        Partition {
            name: partition.name.clone(),
            pkey: partition.pkey,
            exclusive: partition.exclusive,
            index0: partition.index0,
            sl: partition.sl,
            ipoib: ipoib_group(partition).is_some(),
            mtu: group.and_then(|group| group_mtu(config, group).bytes()),
            rate_gbps: group.and_then(|group| group.rate.mbps()).map(gbps),
            member_count: 0,
            held_count: 0,
            unconfirmed_count: 0,
            full_host_count: 0,
            members: Vec::new(),
            absent: Vec::new(),
        }
    };
    let mut partitions: Vec<Partition> = config.policy.partitions.iter().map(describe).collect();
    let index: FxHashMap<PKey, usize> = partitions.iter().map(|partition| partition.pkey).zip(0..).collect();
    for (pkey, member) in &members.absent {
        if let Some(&at) = index.get(pkey) {
            partitions[at].absent.push(member.to_string());
        }
    }

    let mut strays = BTreeMap::<PKey, Vec<_>>::new();
    let mut unconfirmed_ports = Vec::new();
    let mut listed = 0;
    for (id, node, end) in fabric.end_ports() {
        let given = keys_of(&members, id);
        let held = end.pkeys.as_deref().unwrap_or_default();
        let switch_port = enforcing_port(fabric, id);
        let admitted = switch_port.and_then(|far| fabric.port(far)?.pkeys.as_deref());
        let unconfirmed_switch_port = switch_port.filter(|&far| is_in_doubt(snapshot, far, given));
        let is_known = end.pkeys.is_some();
        if !is_known {
            unconfirmed_ports.push(port(fabric, id));
        }
        if let Some(far) = unconfirmed_switch_port {
            unconfirmed_ports.push(port(fabric, far));
        }
        for &pkey in held.iter().filter(|key| key.is_valid() && !given.contains(key)) {
            strays.entry(pkey).or_default().push(port(fabric, id));
        }
        // The two keys of a member of both kinds stand side by side.
        for keys in given.chunk_by(|a, b| a.base() == b.base()) {
            let pkey = keys[0].base();
            let (Some(&at), Some(membership)) = (index.get(&pkey), Membership::of(keys, pkey)) else { continue };
            let passes = admitted.is_none_or(|keys| Membership::of(keys, pkey).is_some());
            let partition = &mut partitions[at];
            let is_missing = !passes || (is_known && Membership::of(held, pkey) != Some(membership));
            let unconfirmed = !is_missing && (!is_known || unconfirmed_switch_port.is_some());
            let held = !is_missing && !unconfirmed;
            partition.member_count += 1;
            partition.held_count += usize::from(held);
            partition.unconfirmed_count += usize::from(unconfirmed);
            if membership != Membership::Limited && node.is_host() && id != fabric.local {
                partition.full_host_count += 1;
            }
            listed += 1;
            if listed <= MOST_MEMBERS {
                let port = port(fabric, id);
                let infrastructure = !node.is_host();
                partition.members.push(Member {
                    port,
                    port_guid: end.guid,
                    infrastructure,
                    membership,
                    held,
                    unconfirmed,
                });
            }
        }
    }
    let open_links = fabric.ports().filter(|(.., state)| state.is_open_to_unidentified_node());
    unconfirmed_ports.extend(open_links.map(|(id, ..)| port(fabric, id)));
    for partition in &mut partitions {
        partition.members.sort_by(|a, b| a.port.cmp(&b.port));
    }
    let strays = strays.into_iter().map(|(pkey, ports)| Stray { pkey, ports }).collect();
    unconfirmed_ports.sort();
    let members_omitted = listed.saturating_sub(MOST_MEMBERS);
    Partitions { file, partitions, strays, unconfirmed: unconfirmed_ports, members_omitted }
}

/// Whether an enforcing switch port is not known to hold the right P_Key table. `given` are the keys of its host.
fn is_in_doubt(snapshot: &Snapshot, id: PortId, given: &[PKey]) -> bool {
    let Some(located @ (_, _, port)) = snapshot.fabric.locate(id) else { return false };
    let Some(plan) = &snapshot.plan else {
        // Only the master knows the exact table, but any manager can tell a partition that the host is not in.
        let is_foreign = |key: &PKey| key.is_valid() && Membership::of(given, key.base()).is_none();
        return port.pkeys.as_deref().is_none_or(|held| held.iter().any(is_foreign));
    };
    let wanted = pkey_table(&snapshot.fabric, &plan.members, &plan.config.policy, located);
    wanted.is_some_and(|table| port.pkeys.as_deref() != Some(&*table))
}
