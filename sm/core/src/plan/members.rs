//! Which P_Keys the policy gives each end port.

use std::collections::BTreeMap;

use mad_wire::smp::NodeType;
use mad_wire::{Guid, PKey, PortNum};
use rustc_hash::{FxHashMap, FxHashSet};
use sm_config::{Member, Membership, Partition, Policy};

use crate::fabric::{Fabric, Node, PortId};

/// The P_Keys that the policy gives one end port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Keys {
    /// In the order in which they get free entries: the default partition first. "Both" is two keys, full first.
    pub keys: Vec<PKey>,
    /// The one that has to stand at index 0.
    pub index0: Option<PKey>,
}

impl Keys {
    /// As much of `held` as these keys allow: itself, its limited form, or nothing.
    pub(crate) fn allowed_form_of(&self, held: PKey) -> PKey {
        if self.keys.contains(&held.full()) {
            held
        } else if self.keys.contains(&held.base()) {
            held.base()
        } else {
            PKey::EMPTY
        }
    }
}

/// The partition policy, resolved against the ports that the fabric has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Members {
    keys: FxHashMap<PortId, Keys>,
    /// What a port is sure to be given, whoever it is and wherever it is cabled.
    pub(super) of_unidentified_node: Keys,
    /// Entries of the policy that match no port here, with their partitions.
    pub absent: Vec<(PKey, Member)>,
    /// Names in the policy that several switches have. They give no port a partition, and limit the ports of all.
    pub ambiguous: Vec<String>,
    /// Ports on which a second partition claims index 0, with the one that got it and the one that did not.
    pub index0_clashes: Vec<(PortId, PKey, PKey)>,
    /// Ports that the cabling puts in two exclusive partitions, with those two. They get no exclusive partition at all.
    pub exclusive_clashes: Vec<(PortId, PKey, PKey)>,
}

/// The end ports, numbered densely, with the lookups by which a policy's entries select them.
struct EndPorts<'a> {
    fabric: &'a Fabric,
    ports: Vec<(PortId, NodeType)>,
    by_guid: FxHashMap<Guid, usize>,
    switches: BTreeMap<&'a str, Vec<&'a Node>>,
}

impl<'a> EndPorts<'a> {
    /// Ports that duplicate another's GUID are left out.
    fn new(fabric: &'a Fabric) -> EndPorts<'a> {
        let duplicates = fabric.duplicate_ports();
        let originals =
            fabric.end_ports().filter(|(id, ..)| duplicates.binary_search_by_key(id, |pair| pair.0).is_err());
        EndPorts {
            fabric,
            ports: originals.clone().map(|(id, node, _)| (id, node.info.node_type)).collect(),
            by_guid: originals.enumerate().map(|(at, (_, _, port))| (port.guid, at)).collect(),
            switches: BTreeMap::new(),
        }
    }

    fn index(&self, id: PortId) -> Option<usize> {
        self.by_guid.get(&self.fabric.port(id)?.guid).copied().filter(|&at| self.ports[at].0 == id)
    }

    /// Adds the ports that `member` may mean. False if that is in doubt, because several switches have its name.
    fn select(&mut self, member: &'a Member, found: &mut Vec<usize>) -> bool {
        let of_type =
            |wanted| self.ports.iter().enumerate().filter(move |(_, port)| port.1 == wanted).map(|(at, _)| at);
        match member {
            Member::All => found.extend(0..self.ports.len()),
            Member::Cas => found.extend(of_type(NodeType::Ca)),
            Member::Switches => found.extend(of_type(NodeType::Switch)),
            Member::Routers => found.extend(of_type(NodeType::Router)),
            Member::Manager => found.extend(self.index(self.fabric.local)),
            Member::Port(guid) => found.extend(self.by_guid.get(guid)),
            Member::SwitchPorts { switch, ports } => {
                self.switches.entry(switch).or_insert_with(|| self.fabric.matching_among(switch, Node::is_switch));
                let named = &self.switches[switch.as_str()];
                for switch in named {
                    let peers = ports.clone().filter_map(|number| switch.port(PortNum(number))?.peer);
                    found.extend(peers.filter_map(|peer| self.index(peer)));
                }
                return named.len() <= 1;
            }
        }
        true
    }
}

/// The key that the partition gives to every host, which is the limited one if any later entry may take the rest away.
fn key_for_anyone(partition: &Partition) -> Option<PKey> {
    let from = partition.members.iter().rposition(|(member, _)| *member == Member::All)?;
    let mut deciding =
        partition.members[from..].iter().filter(|entry| !matches!(entry.0, Member::Switches | Member::Manager));
    Some(if deciding.any(|entry| entry.1 == Membership::Limited) { partition.pkey } else { partition.pkey.full() })
}

impl Members {
    pub fn resolve(fabric: &Fabric, policy: &Policy) -> Members {
        let mut end_ports = EndPorts::new(fabric);
        let mut members = Members::default();
        let mut keys = vec![Keys::default(); end_ports.ports.len()];
        let mut partitions: Vec<_> = policy.partitions.iter().collect();
        // OpenSM fills a fresh table in the order of the keys' bytes, low byte first, and sites have come to know it.
        partitions.sort_by_key(|partition| (partition.pkey != PKey::DEFAULT, partition.pkey.0.swap_bytes()));

        let mut found = Vec::new();
        // For each port of one partition: its membership, and whether the key goes at index 0. The last entry wins.
        let mut chosen = FxHashMap::<usize, (Membership, bool)>::default();
        for partition in partitions {
            members.of_unidentified_node.keys.extend(key_for_anyone(partition));
            for (position, (member, membership)) in partition.members.iter().enumerate() {
                let index0 = partition.index0 && partition.index0_exempt.binary_search(&position).is_err();
                let is_certain = end_ports.select(member, &mut found);
                // An entry that may mean several switches gives nothing, but it may still take full membership away.
                if !is_certain {
                    if *membership == Membership::Limited {
                        for at in &found {
                            if let Some((earlier, _)) = chosen.get_mut(at) {
                                *earlier = Membership::Limited;
                            }
                        }
                    }
                    found.clear();
                }
                if found.is_empty() && matches!(member, Member::Port(_) | Member::SwitchPorts { .. }) {
                    members.absent.push((partition.pkey, member.clone()));
                }
                chosen.extend(found.drain(..).map(|at| (at, (*membership, index0))));
            }
            for (at, (membership, index0)) in chosen.drain() {
                let first = if membership == Membership::Limited { partition.pkey } else { partition.pkey.full() };
                keys[at].keys.push(first);
                if membership == Membership::Both && policy.allow_both {
                    keys[at].keys.push(partition.pkey);
                }
                match keys[at].index0 {
                    Some(holder) if index0 => members.index0_clashes.push((end_ports.ports[at].0, holder, first)),
                    None if index0 => keys[at].index0 = Some(first),
                    _ => {}
                }
            }
        }
        members.index0_clashes.sort_unstable();
        members.withhold_clashing_exclusives(policy, &end_ports, &mut keys);
        members.ambiguous =
            end_ports.switches.iter().filter(|(_, nodes)| nodes.len() > 1).map(|(name, _)| (*name).into()).collect();
        members.keys = end_ports.ports.iter().map(|port| port.0).zip(keys).collect();
        members.share_among_planes(&end_ports);
        members
    }

    /// Takes all exclusive partitions from each port that is in two of them. `keys` is in the order of `end_ports`.
    fn withhold_clashing_exclusives(&mut self, policy: &Policy, end_ports: &EndPorts, keys: &mut [Keys]) {
        let exclusive: FxHashSet<PKey> = policy.partitions.iter().filter(|it| it.exclusive).map(|it| it.pkey).collect();
        for (given, (id, _)) in keys.iter_mut().zip(&end_ports.ports) {
            let mut own = given.keys.iter().map(|key| key.base()).filter(|pkey| exclusive.contains(pkey));
            if let Some(first) = own.next()
                && let Some(second) = own.find(|pkey| *pkey != first)
            {
                self.exclusive_clashes.push((*id, first, second));
                given.keys.retain(|key| !exclusive.contains(&key.base()));
                if given.index0.is_some_and(|key| exclusive.contains(&key.base())) {
                    given.index0 = None;
                }
            }
        }
    }

    /// The planes of a port have one GUID, so what the policy gives to that is for each of them.
    fn share_among_planes(&mut self, end_ports: &EndPorts) {
        for node in end_ports.fabric.nodes().filter(|node| node.has_planes()) {
            for (id, port) in node.ports() {
                if let Some(named) = end_ports.by_guid.get(&port.guid).map(|&at| end_ports.ports[at].0)
                    && named.node == id.node
                    && let Some(keys) = self.of(named).cloned()
                {
                    self.keys.insert(id, keys);
                }
            }
        }
    }

    pub fn of(&self, id: PortId) -> Option<&Keys> {
        self.keys.get(&id)
    }
}
