//! Partitions: listing them, and what an edit or another policy would make of them.

mod adapters;
mod draft;
mod listing;
mod members;
mod memberships;
mod preview;
mod problems;
mod provision;
mod refusals;

use std::sync::Arc;

use mad_wire::smp::SmState;
use mad_wire::{Mtu, PKey};
use sm_config::{Config, Group, Partition, Policy};
use sm_core::Snapshot;
use sm_core::fabric::{Fabric, PortId};
use sm_core::plan::Members;

pub use adapters::label_single_ports;
pub use draft::{EditedText, Editor, unchanged};
pub use listing::list;
pub use members::{NamedMember, Trust};
pub use memberships::memberships;
pub use preview::{preview, preview_between, problems_under};
pub use refusals::name_ports;

/// The most members in one reply, which bounds its size however many partitions each port is in.
const MOST_MEMBERS: usize = 250_000;

pub fn find(policy: &Policy, pkey: PKey) -> Option<&Partition> {
    policy.partitions.iter().find(|partition| partition.pkey == pkey.base())
}

pub fn name_of(policy: &Policy, pkey: PKey) -> Option<String> {
    find(policy, pkey).map(|partition| partition.name.clone())
}

/// Safe to print.
pub fn label(policy: &Policy, pkey: PKey) -> String {
    sm_api::partition_label(name_of(policy, pkey).as_deref(), pkey)
}

pub fn ipoib_group(partition: &Partition) -> Option<&Group> {
    partition.groups.iter().find(|group| group.mgid == Group::ipoib_broadcast(partition.pkey).mgid)
}

fn group_mtu(config: &Config, group: &Group) -> Mtu {
    group.mtu.min(config.subnet.max_mtu.unwrap_or(group.mtu))
}

/// The switch port that faces a host, if it checks P_Keys.
pub fn enforcing_port(fabric: &Fabric, host: PortId) -> Option<PortId> {
    let peer = fabric.peer(host).filter(|peer| fabric.switch(peer.node).is_some())?;
    let info = &fabric.port(peer)?.info;
    (info.partition_enforcement_inbound || info.partition_enforcement_outbound).then_some(peer)
}

/// `SELF` in a policy means the master's port, and [`Members::resolve`] takes the fabric's local port for it. This
/// makes another master's port the local one of `fabric`, if `snapshot` knows of such a master.
pub fn take_master_for_self(fabric: &mut Fabric, snapshot: &Snapshot) {
    if let Some(master) = snapshot.peers.iter().find(|peer| peer.is(SmState::Master))
        && fabric.port(master.port).is_some()
    {
        fabric.local = master.port;
    }
}

fn members_in_force(snapshot: &Snapshot) -> Arc<Members> {
    let planned = snapshot.plan.as_ref().map(|plan| plan.members.clone());
    planned.unwrap_or_else(|| Arc::new(Members::resolve(&snapshot.fabric, &snapshot.config.policy)))
}

fn keys_of(members: &Members, id: PortId) -> &[PKey] {
    members.of(id).map_or(&[], |given| &given.keys)
}

/// Why a host's link is too small or too slow to join a group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shortfall {
    kind: &'static str,
    pub needs: String,
    pub has: String,
}

pub fn shortfalls(fabric: &Fabric, config: &Config, id: PortId, group: &Group) -> Vec<Shortfall> {
    let Some(node) = fabric.node(id.node).filter(|node| node.is_host()) else { return Vec::new() };
    let needed = group_mtu(config, group);
    let mut shortfalls = Vec::new();
    if let Some(mtu) = fabric.link_mtu(id, config.subnet.max_mtu)
        && mtu < needed
    {
        shortfalls.push(Shortfall { kind: "mtu", needs: format!("MTU {needed}"), has: format!("MTU {mtu}") });
    }
    if let Some(mbps) = node.mbps(id.port)
        && Some(mbps) < group.rate.mbps()
    {
        let has = format!("{} Gb/s", super::gbps(mbps));
        shortfalls.push(Shortfall { kind: "rate", needs: format!("a rate of {}", group.rate), has });
    }
    shortfalls
}
