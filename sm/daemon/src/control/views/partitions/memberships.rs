//! What the policy gives each port, by P_Key and port GUID.

use std::collections::BTreeMap;

use mad_wire::{Guid, PKey};
use sm_api::{Membership, Memberships, PartitionMemberships, PortMembership};
use sm_config::{Partition, Policy};
use sm_core::Snapshot;
use sm_core::plan::Members;

use super::take_master_for_self;
use crate::control::views::{gbps, port};
use crate::policy::api_membership;

pub fn memberships(snapshot: &Snapshot, policy: &Policy, pkey: Option<PKey>, with_ports: bool) -> Memberships {
    let mut partitions = Vec::new();
    for partition in policy.partitions.iter().filter(|it| pkey.is_none_or(|pkey| pkey.base() == it.pkey)) {
        partitions.push(PartitionMemberships {
            name: partition.name.clone(),
            pkey: partition.pkey,
            ipoib: partition.has_ipoib(),
            index0: partition.index0,
            mtu: partition.written.mtu.bytes().unwrap_or_default(),
            rate_gbps: gbps(partition.written.rate.mbps().unwrap_or_default()),
            sl: partition.written.sl,
            of_any_adapter: partition.membership_of_any_adapter().map(api_membership),
            ports: if with_ports { ports(snapshot, partition) } else { Vec::new() },
        });
    }
    Memberships { partitions }
}

fn ports(snapshot: &Snapshot, partition: &Partition) -> Vec<PortMembership> {
    let mut given = if partition.has_broad_members() { taken_in(snapshot, partition) } else { BTreeMap::new() };
    let claiming = partition.index0_ports();
    for (guid, membership) in partition.named_ports() {
        given.entry(guid).or_insert((api_membership(membership), claiming.contains(&guid)));
    }
    let describe = |(port_guid, (membership, index0))| {
        let port = snapshot.by_guid(port_guid).map(|id| port(&snapshot.fabric, id));
        PortMembership { port_guid, membership, index0, port }
    };
    given.into_iter().map(describe).collect()
}

/// The hosts on the fabric that are members, each with its membership and whether it claims index 0.
fn taken_in(snapshot: &Snapshot, partition: &Partition) -> BTreeMap<Guid, (Membership, bool)> {
    let mut fabric = snapshot.fabric.clone();
    if snapshot.plan.is_none() {
        take_master_for_self(&mut fabric, snapshot);
    }
    let policy = Policy { partitions: vec![partition.clone()], allow_both: true, ..Policy::default() };
    let members = Members::resolve(&fabric, &policy);
    let usual = partition.membership_of_any_adapter().map(api_membership);
    let mut given = BTreeMap::new();
    for (id, _, port) in fabric.end_ports().filter(|(_, node, _)| node.is_host()) {
        let Some(keys) = members.of(id) else { continue };
        let Some(membership) = Membership::of(&keys.keys, partition.pkey) else { continue };
        // Every host is in the default partition, so only the exceptions are listed there.
        let is_exception = Some(membership) != usual && id != fabric.local;
        if partition.pkey != PKey::DEFAULT || is_exception {
            given.insert(port.guid, (membership, keys.index0.is_some()));
        }
    }
    given
}
