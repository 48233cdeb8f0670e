//! The level that the QoS policy gives a path.
//!
//! A port's groups are worked out once, as the set of rules that it can be the source of and the set that it can be
//! the destination of. A query then tries only the rules that are in both ends' sets. It passes over 64 rules at a time
//! where none of them accepts its service ID, QoS class or P_Key.

use std::sync::Arc;

use mad_wire::sa::{Components, PathRecord};
use mad_wire::smp::NodeType;
use mad_wire::{Guid, Lid, Mad, Method, PKey, PortNum};
use rustc_hash::FxHashMap;
use sm_config::{Policy, PortGroup, QosLevel, QosPolicy, QosRule, Ranges};

use super::record_set::given;
use crate::fabric::{Fabric, PortId};

/// What a query for a path says of its traffic. Rules look at this, and at the two ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub service_id: Option<u64>,
    pub qos_class: Option<u16>,
    pub pkey: Option<PKey>,
}

impl Traffic {
    pub(super) fn of(request: &Mad, asked: &PathRecord) -> Traffic {
        Traffic {
            service_id: given(request, PathRecord::SERVICE_ID_HIGH | PathRecord::SERVICE_ID_LOW, asked.service_id),
            qos_class: given(request, PathRecord::QOS_CLASS, asked.qos_class),
            pkey: given(request, PathRecord::PKEY, asked.pkey),
        }
    }

    /// The Get by which a host would ask for this traffic's path.
    pub fn request(&self, slid: Lid, dlid: Lid) -> Mad {
        let mut components = PathRecord::SLID | PathRecord::DLID;
        let mut asked = PathRecord { slid, dlid, ..PathRecord::default() };
        let mut add = |component: Components| components = components | component;
        if let Some(service_id) = self.service_id {
            add(PathRecord::SERVICE_ID_HIGH | PathRecord::SERVICE_ID_LOW);
            asked.service_id = service_id;
        }
        if let Some(qos_class) = self.qos_class {
            add(PathRecord::QOS_CLASS);
            asked.qos_class = qos_class;
        }
        if let Some(pkey) = self.pkey {
            add(PathRecord::PKEY);
            asked.pkey = pkey;
        }
        Mad::sa_request(Method::Get, components, &asked)
    }

    /// Whether it meets all that the rule asks, apart from the ends.
    pub fn meets(&self, rule: &QosRule) -> bool {
        let is_in =
            |wanted: &Ranges, value: Option<u64>| wanted.is_empty() || value.is_some_and(|it| wanted.contains(it));
        is_in(&rule.service_ids, self.service_id)
            && is_in(&rule.classes, self.qos_class.map(u64::from))
            && is_in(&rule.pkeys, self.pkey.map(|pkey| pkey.base().0.into()))
    }
}

/// One bit for each rule, in the policy's order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct RuleSet(Box<[u64]>);

impl RuleSet {
    fn of(policy: &QosPolicy, is_in: impl Fn(&QosRule) -> bool) -> RuleSet {
        let mut words = vec![0; policy.rules.len().div_ceil(64)];
        for (position, rule) in policy.rules.iter().enumerate() {
            words[position / 64] |= u64::from(is_in(rule)) << (position % 64);
        }
        RuleSet(words.into())
    }
}

/// The positions of the bits that are set, rising.
fn positions(words: impl Iterator<Item = u64>) -> impl Iterator<Item = usize> {
    words.enumerate().flat_map(|(index, mut word)| {
        std::iter::from_fn(move || {
            if word == 0 {
                return None;
            }
            let bit = word.trailing_zeros() as usize;
            word &= word - 1;
            Some(index * 64 + bit)
        })
    })
}

/// The rules that one port can be an end of. The policy treats two ports alike if these are equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PortRules {
    as_source: RuleSet,
    as_destination: RuleSet,
}

impl PortRules {
    /// The positions of the rules that take in a path from this port to that one.
    pub fn towards(&self, to: &PortRules) -> impl Iterator<Item = usize> {
        positions(self.as_source.0.iter().zip(&to.as_destination.0).map(|(ours, theirs)| ours & theirs))
    }

    pub fn is_source_of(&self, rule: usize) -> bool {
        self.as_source.0[rule / 64] >> (rule % 64) & 1 != 0
    }

    pub fn is_destination_of(&self, rule: usize) -> bool {
        self.as_destination.0[rule / 64] >> (rule % 64) & 1 != 0
    }
}

/// What the rules ask of one value of the traffic, for each word of a [`RuleSet`].
struct Condition {
    /// The rules that ask for anything.
    asking: RuleSet,
    /// The values that at least one of the word's rules accepts.
    accepted: Vec<Ranges>,
}

impl Condition {
    fn new(policy: &QosPolicy, ranges_of: impl Fn(&QosRule) -> &Ranges) -> Condition {
        let union = |rules: &[QosRule]| rules.iter().flat_map(|rule| ranges_of(rule).as_slice()).cloned().collect();
        let asking = RuleSet::of(policy, |rule| !ranges_of(rule).is_empty());
        Condition { asking, accepted: policy.rules.chunks(64).map(union).collect() }
    }

    /// The rules of one word that traffic with this value is sure to fail: all that ask for anything, if none of them
    /// accepts the value.
    fn failed(&self, word: usize, value: Option<u64>) -> u64 {
        if value.is_some_and(|value| self.accepted[word].contains(value)) { 0 } else { self.asking.0[word] }
    }
}

/// A QoS policy, with its names looked up in one fabric and one set of partitions. Get each end's rules from
/// [`QosMatcher::rules_of`], and pass them to [`QosMatcher::level`].
pub struct QosMatcher {
    policy: Arc<QosPolicy>,
    /// For each group, the port GUIDs and the P_Keys that its names stand for.
    named: Vec<(Ranges, Ranges)>,
    /// For the service ID, the QoS class and the P_Key.
    conditions: [Condition; 3],
}

impl QosMatcher {
    pub fn new(policy: Arc<QosPolicy>, fabric: &Fabric, partitions: &Policy) -> QosMatcher {
        // Of several with one name, OpenSM takes the first in its tables, which are sorted with the low byte first.
        let mut nodes = FxHashMap::<&str, Guid>::default();
        if policy.groups.iter().any(|group| !group.port_names.is_empty()) {
            for node in fabric.nodes() {
                let first = nodes.entry(&node.name).or_insert(node.guid());
                *first = std::cmp::min_by_key(*first, node.guid(), |guid| guid.0.swap_bytes());
            }
        }
        let mut pkeys = FxHashMap::<&str, PKey>::default();
        for partition in &partitions.partitions {
            let first = pkeys.entry(&partition.name).or_insert(partition.pkey);
            *first = std::cmp::min_by_key(*first, partition.pkey, |pkey| pkey.0.swap_bytes());
        }
        let guid_of = |(name, port): &(String, PortNum)| {
            let guid = fabric.port(PortId::new(*nodes.get(name.as_str())?, *port))?.guid;
            Some(guid.0..=guid.0)
        };
        let pkey_of = |name: &String| pkeys.get(name.as_str()).map(|pkey| pkey.0.into()..=pkey.0.into());
        let mut named = Vec::new();
        for group in &policy.groups {
            let guids = group.port_names.iter().filter_map(guid_of).collect();
            named.push((guids, group.partitions.iter().filter_map(pkey_of).collect()));
        }
        let conditions = [
            Condition::new(&policy, |rule| &rule.service_ids),
            Condition::new(&policy, |rule| &rule.classes),
            Condition::new(&policy, |rule| &rule.pkeys),
        ];
        QosMatcher { policy, named, conditions }
    }

    pub fn policy(&self) -> &QosPolicy {
        &self.policy
    }

    /// `keys` are the P_Keys that the partitions give this end port.
    pub fn rules_of(&self, fabric: &Fabric, id: PortId, keys: &[PKey]) -> PortRules {
        let guid = fabric.port(id).map_or(0, |port| port.guid.0);
        let node_type = fabric.node(id.node).map(|node| node.info.node_type);
        let has_key_in = |pkeys: &Ranges| {
            !pkeys.is_empty() && keys.iter().any(|key| key.is_valid() && pkeys.contains(key.base().0.into()))
        };
        let takes_in = |(group, (named_guids, named_pkeys)): (&PortGroup, &(Ranges, Ranges))| {
            let by_type = match node_type {
                Some(NodeType::Switch) => group.has_switches,
                Some(NodeType::Router) => group.has_routers,
                _ => group.has_cas,
            };
            by_type
                || group.has_manager && id == fabric.local
                || group.guids.contains(guid)
                || named_guids.contains(guid)
                || has_key_in(&group.pkeys)
                || has_key_in(named_pkeys)
        };
        let is_member: Vec<bool> = self.policy.groups.iter().zip(&self.named).map(takes_in).collect();
        let is_among = |groups: &[usize]| groups.is_empty() || groups.iter().any(|&group| is_member[group]);
        PortRules {
            as_source: RuleSet::of(&self.policy, |rule| is_among(&rule.sources)),
            as_destination: RuleSet::of(&self.policy, |rule| is_among(&rule.destinations)),
        }
    }

    /// The first rule that matches, if any does.
    pub fn rule(&self, from: &PortRules, to: &PortRules, traffic: &Traffic) -> Option<&QosRule> {
        let values =
            [traffic.service_id, traffic.qos_class.map(u64::from), traffic.pkey.map(|key| key.base().0.into())];
        let candidates = (0..from.as_source.0.len()).map(|index| {
            let mut word = from.as_source.0[index] & to.as_destination.0[index];
            for (condition, value) in self.conditions.iter().zip(values) {
                word &= !condition.failed(index, value);
            }
            word
        });
        positions(candidates).map(|position| &self.policy.rules[position]).find(|rule| traffic.meets(rule))
    }

    pub fn level(&self, from: &PortRules, to: &PortRules, traffic: &Traffic) -> &QosLevel {
        self.rule(from, to, traffic).map_or(&self.policy.default, |rule| &rule.level)
    }
}
