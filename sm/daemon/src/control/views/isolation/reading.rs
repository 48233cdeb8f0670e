//! What was read of the devices, what could not be, and whose each port is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use mad_wire::{Guid, PKey};
use rustc_hash::FxHashMap;
use sm_api::Unread;
use sm_config::{Member, Partition, Policy};
use sm_core::fabric::{Fabric, Located, Node, Obstacle, Port, PortId};
use sm_core::plan::Members;
use sm_core::smp::NodeFault;

use super::Scope;
use crate::control::views::port;
use crate::tenancy::Inventory;

/// A discovery of its own, with the P_Key tables that [`tables_to_read`] names.
pub struct Reading {
    pub fabric: Fabric,
    pub faults: Vec<NodeFault>,
    /// It tells whose a silent link was last.
    pub inventory: Arc<Inventory>,
    /// Whether the manager that read it is the master.
    pub by_master: bool,
    pub ended: Timestamp,
}

/// What is known of a member that the reading did not find.
enum Whereabouts {
    /// Its link is down, or it was never seen.
    Away,
    /// Its link is in use, and is listed as not read.
    OnSilentLink,
    /// Its switch may be off. It may as well be silent or cut off, and go on forwarding.
    BehindUnreachedSwitch,
}

/// Whether packets can reach an end port. Its switch decides that, since a host's word for its own state proves
/// nothing.
fn carries_traffic(fabric: &Fabric, (_, node, port): Located) -> bool {
    let may_take_data = |port: &Port| !port.is_read() || port.info.state.takes_data();
    node.is_switch() || port.peer.and_then(|peer| fabric.port(peer)).is_none_or(may_take_data)
}

/// The switch port that faces a host's port.
fn facing(fabric: &Fabric, id: PortId) -> Option<Located<'_>> {
    fabric.locate(fabric.peer(id)?).filter(|(_, node, _)| node.is_switch())
}

/// The end ports that carry traffic, and the switch ports that face them.
pub fn tables_to_read(fabric: &Fabric) -> Vec<PortId> {
    let mut ports = Vec::new();
    for end @ (id, ..) in fabric.end_ports() {
        if carries_traffic(fabric, end) {
            ports.push(id);
            if let Some((switch_port, switch, _)) = facing(fabric, id)
                && switch.pkey_capacity(switch_port.port) > 0
            {
                ports.push(switch_port);
            }
        }
    }
    // A node takes only a few SMPs at a time, so neighbours in this list should be on different nodes.
    ports.sort_unstable_by_key(|id| (id.port, id.node));
    ports
}

impl Reading {
    /// Everything that may carry traffic and is not known.
    pub(super) fn unread(&self) -> Vec<Unread> {
        let fabric = &self.fabric;
        let mut reasons = BTreeMap::new();
        let mut node_faults = FxHashMap::<Guid, String>::default();
        for NodeFault { node, port, fault } in &self.faults {
            match port {
                Some(number) => reasons.insert(PortId::new(*node, *number), fault.to_string()),
                None => node_faults.insert(*node, fault.to_string()),
            };
        }
        let mut unread = BTreeMap::new();
        let mut note = |id: PortId, otherwise: &str| {
            let reason = reasons.get(&id).or(node_faults.get(&id.node)).map_or(otherwise, String::as_str);
            unread.entry(id).or_insert_with(|| reason.to_owned());
        };
        for id in tables_to_read(fabric) {
            match fabric.port(id) {
                Some(port) if !port.is_read() => note(id, "its PortInfo was not read"),
                Some(port) if port.pkeys.is_some() => {}
                _ => note(id, "it shows no P_Key table"),
            }
        }
        for (node, switch) in fabric.switches() {
            // Without SwitchInfo, the size of its ports' tables is not known.
            if switch.info == Default::default() {
                note(PortId::whole(node.guid()), "its SwitchInfo was not read");
            }
            for (id, _) in node.ports().filter(|(_, port)| !port.is_read()) {
                note(id, "its PortInfo was not read");
            }
        }
        for (id, node, port) in fabric.ports() {
            let is_external = !node.is_switch() || !node.is_end_port(id.port);
            if is_external && port.peer.is_none() && port.info.state.takes_data() {
                let reason = match port.obstacle.as_deref() {
                    Some(Obstacle::Duplicate { guid, .. }) => format!("another device has its far end's GUID, {guid}"),
                    Some(Obstacle::Unusable) => "its far end is no valid node, or is too far away".into(),
                    Some(Obstacle::Silent) | None => "its link is in use, and its far end does not answer".into(),
                };
                unread.insert(id, reason);
            }
        }
        let mut unread: Vec<_> =
            unread.into_iter().map(|(id, reason)| Unread { port: port(fabric, id), reason }).collect();
        unread.sort_by(|a, b| a.port.cmp(&b.port));
        unread
    }

    /// Where a member that was not found may be.
    fn whereabouts(&self, member: &Member) -> Whereabouts {
        let guid = match member {
            Member::Port(guid) => guid,
            Member::SwitchPorts { switch, .. } if self.fabric.matching_among(switch, Node::is_switch).is_empty() => {
                return Whereabouts::BehindUnreachedSwitch;
            }
            _ => return Whereabouts::Away,
        };
        let Some(last) = self.inventory.0.get(guid).and_then(|adapter| adapter.cabled_to) else {
            return Whereabouts::Away;
        };
        match self.fabric.port(last) {
            Some(port) if port.peer.is_none() && port.info.state.takes_data() => Whereabouts::OnSilentLink,
            Some(_) => Whereabouts::Away,
            None => Whereabouts::BehindUnreachedSwitch,
        }
    }

    /// The port that `SELF` stands for, which is the master's whichever manager has read the fabric.
    fn master_port(&self) -> PortId {
        let fabric = &self.fabric;
        let sm_lid = fabric.port(fabric.local).map(|own| own.info.master_sm_lid);
        let master = fabric.end_ports().find(|(.., port)| port.is_manager() && Some(port.info.lid) == sm_lid);
        match master {
            Some((id, ..)) if !self.by_master => id,
            _ => fabric.local,
        }
    }
}

/// An end port that carries traffic, and whose P_Key table was read.
pub(super) struct AuditedPort<'a> {
    pub id: PortId,
    pub is_switch: bool,
    pub is_master: bool,
    pub held: &'a [PKey],
    /// What the policy gives it.
    pub given: Vec<PKey>,
    /// Those that it is a member of, as indexes into [`Audit::tenants`].
    pub tenants: Vec<usize>,
    /// The switch port that faces it.
    pub switch_port: Option<(PortId, &'a Port)>,
}

impl AuditedPort<'_> {
    /// Whether packets of this partition get past its switch port in either direction. A table that was not read is
    /// taken to stop nothing, and one with either form of the key to pass both.
    pub fn passes(&self, pkey: PKey) -> bool {
        let Some((_, Port { info, pkeys: Some(table), .. })) = self.switch_port else { return true };
        let checks_both_ways = info.partition_enforcement_inbound && info.partition_enforcement_outbound;
        !checks_both_ways || table.iter().any(|key| key.base() == pkey.base())
    }

    /// Whether the policy lets it hold this key. A full member may also hold the limited form.
    pub fn may_hold(&self, key: PKey) -> bool {
        key == PKey::DEFAULT || self.given.contains(&key) || self.given.contains(&key.full())
    }
}

/// A reading, with what the policy says of each port. The checks in the other files of this module work on it.
pub(super) struct Audit<'a> {
    pub fabric: &'a Fabric,
    pub policy: &'a Policy,
    pub scope: &'a Scope,
    pub partitions: FxHashMap<PKey, &'a Partition>,
    /// Those that are compared.
    pub tenants: Vec<&'a Partition>,
    /// For each of those, the members that are away.
    pub absent: Vec<Vec<String>>,
    /// Those with members whose switch was not reached.
    pub out_of_reach: BTreeSet<usize>,
    pub ends: Vec<AuditedPort<'a>>,
}

impl<'a> Audit<'a> {
    pub fn new(reading: &'a Reading, policy: &'a Policy, scope: &'a Scope) -> Audit<'a> {
        let fabric = &reading.fabric;
        let master = reading.master_port();
        let mut as_the_master_sees_it = fabric.clone();
        as_the_master_sees_it.local = master;
        let members = Members::resolve(&as_the_master_sees_it, policy);

        let is_compared = |partition: &&Partition| partition.pkey != PKey::DEFAULT && scope.compares(partition.pkey);
        let tenants: Vec<&Partition> = policy.partitions.iter().filter(is_compared).collect();
        let index: FxHashMap<PKey, usize> = tenants.iter().map(|tenant| tenant.pkey).zip(0..).collect();
        let mut absent = vec![Vec::new(); tenants.len()];
        let mut out_of_reach = BTreeSet::new();
        let has_silent_link = fabric.ports().any(|(.., port)| port.faces_unidentified_node());
        for (pkey, member) in &members.absent {
            let Some(&tenant) = index.get(pkey) else { continue };
            match reading.whereabouts(member) {
                Whereabouts::Away => absent[tenant].push(member.to_string()),
                Whereabouts::OnSilentLink => {}
                Whereabouts::BehindUnreachedSwitch => {
                    out_of_reach.insert(tenant);
                    if !has_silent_link {
                        absent[tenant].push(member.to_string());
                    }
                }
            }
        }

        let mut ends = Vec::new();
        for located @ (id, node, port) in fabric.end_ports() {
            let given = members.of(id).map(|given| given.keys.clone()).unwrap_or_default();
            let mut own: Vec<usize> = given.iter().filter_map(|key| index.get(&key.base()).copied()).collect();
            own.dedup();
            own.retain(|&tenant| !only_serves(tenants[tenant], located, id == master));
            if !carries_traffic(fabric, located) {
                for &tenant in &own {
                    absent[tenant].push(fabric.label(id));
                }
            } else if let Some(held) = port.pkeys.as_deref() {
                let switch_port = facing(fabric, id).map(|(switch_port, _, port)| (switch_port, port));
                ends.push(AuditedPort {
                    id,
                    is_switch: node.is_switch(),
                    is_master: id == master,
                    held,
                    given,
                    tenants: own,
                    switch_port,
                });
            }
        }
        let partitions = policy.partitions.iter().map(|partition| (partition.pkey, partition)).collect();
        Audit { fabric, policy, scope, partitions, tenants, absent, out_of_reach, ends }
    }

    pub fn asks_about(&self, tenant: usize) -> bool {
        self.scope.asks_about(self.tenants[tenant].pkey)
    }
}

/// Whether a port is in a partition as part of the fabric, and not as one of the tenant's hosts: a switch's own port,
/// an aggregation node that a keyword takes in, or the manager as `SELF`.
fn only_serves(partition: &Partition, (_, node, port): Located, is_master: bool) -> bool {
    let lists = |wanted: Member| partition.members.iter().any(|(member, _)| *member == wanted);
    if node.is_switch() {
        return true;
    }
    let as_manager = is_master && lists(Member::Manager);
    let as_aggregation_node = node.is_aggregation() && (lists(Member::All) || lists(Member::Cas));
    (as_manager || as_aggregation_node) && !lists(Member::Port(port.guid))
}
