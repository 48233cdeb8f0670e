//! Partitions: listing, previewing, editing and explaining them.

mod edit;
mod listing;
mod members;
mod preview;
mod why;

use mad_wire::{Mtu, PKey};
use sm_config::{Config, Group, Member, Partition, Policy};
use sm_core::fabric::{Fabric, PortId};

pub(super) use edit::Rehearsal;
pub(super) use why::shared;

use crate::Hub;

/// The most members in one reply, which bounds its size however many partitions each port is in.
const MOST_MEMBERS: usize = 250_000;

fn find(policy: &Policy, pkey: PKey) -> Option<&Partition> {
    policy.partitions.iter().find(|partition| partition.pkey == pkey.base())
}

pub(super) fn name_of(policy: &Policy, pkey: PKey) -> Option<String> {
    find(policy, pkey).map(|partition| partition.name.clone())
}

/// Safe to print.
fn label(policy: &Policy, pkey: PKey) -> String {
    sm_api::partition_label(name_of(policy, pkey).as_deref(), pkey)
}

pub(super) fn file(hub: &Hub) -> Option<String> {
    hub.settings.sources().policy_path().map(|path| path.display().to_string())
}

fn ipoib_group(partition: &Partition) -> Option<&Group> {
    partition.groups.iter().find(|group| group.mgid == Group::ipoib_broadcast(partition.pkey).mgid)
}

fn group_mtu(config: &Config, group: &Group) -> Mtu {
    group.mtu.min(config.subnet.max_mtu.unwrap_or(group.mtu))
}

/// An entry of the policy as its file would spell it.
fn spell(member: &Member) -> String {
    match member {
        Member::All => "ALL".into(),
        Member::Cas => "ALL_CAS".into(),
        Member::Switches => "ALL_SWITCHES".into(),
        Member::Routers => "ALL_ROUTERS".into(),
        Member::Manager => "SELF".into(),
        Member::Port(guid) => guid.to_string(),
        Member::SwitchPorts { switch, ports } if ports.len() == 1 => format!("{switch}/{}", ports.start()),
        Member::SwitchPorts { switch, ports } => format!("{switch}/{}-{}", ports.start(), ports.end()),
    }
}

/// Why a host's link is too small or too slow to join a group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Shortfall {
    kind: &'static str,
    needs: String,
    has: String,
}

fn shortfalls(fabric: &Fabric, config: &Config, id: PortId, group: &Group) -> Vec<Shortfall> {
    let Some(node) = fabric.node(id.node).filter(|node| node.is_host()) else { return Vec::new() };
    let needed = group_mtu(config, group);
    let small = fabric.link_mtu(id, config.subnet.max_mtu).filter(|&mtu| mtu < needed);
    let small = small.map(|mtu| Shortfall { kind: "mtu", needs: format!("MTU {needed}"), has: format!("MTU {mtu}") });
    let slow = node.mbps(id.port).filter(|&mbps| Some(mbps) < group.rate.mbps()).map(|mbps| Shortfall {
        kind: "rate",
        needs: format!("a rate of {}", group.rate),
        has: format!("{} Gb/s", super::gbps(mbps)),
    });
    small.into_iter().chain(slow).collect()
}
