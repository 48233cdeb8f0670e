//! How two policies differ, whatever is on the fabric.

use std::collections::{BTreeSet, HashMap};

use mad_wire::{Guid, PKey};

use crate::{Group, Member, Membership, Partition, Policy};

/// One partition that is not the same in both.
#[derive(Clone, Debug)]
pub struct Difference<'a> {
    pub pkey: PKey,
    pub before: Option<&'a Partition>,
    pub after: Option<&'a Partition>,
    /// The ports that either names by GUID and that have another membership, with that before and after.
    pub ports: Vec<(Guid, Option<Membership>, Option<Membership>)>,
    /// The same for keywords and switch ports.
    pub entries: Vec<(&'a Member, Option<Membership>, Option<Membership>)>,
    /// Whether it differs in more than [`Partition::named_ports`].
    pub is_redefined: bool,
}

impl Membership {
    /// What both allow. A port that holds both forms of a key has the most, and one that holds none the least.
    pub(crate) fn least(a: Option<Membership>, b: Option<Membership>) -> Option<Membership> {
        std::cmp::min_by_key(a, b, |membership| match membership {
            None => 0,
            Some(Membership::Limited) => 1,
            Some(Membership::Full) => 2,
            Some(Membership::Both) => 3,
        })
    }
}

impl Partition {
    /// Where the entries begin that no later `ALL` or `ALL_CAS` overrides.
    fn decisive_from(&self) -> usize {
        self.members.iter().rposition(|(member, _)| matches!(member, Member::All | Member::Cas)).map_or(0, |at| at + 1)
    }

    /// The membership of each port that its own GUID decides.
    pub fn named_ports(&self) -> HashMap<Guid, Membership> {
        let mut ports = HashMap::new();
        for (member, membership) in &self.members[self.decisive_from()..] {
            if let Member::Port(guid) = member {
                ports.insert(*guid, *membership);
            }
        }
        ports
    }

    /// The [named ports](Partition::named_ports) that claim index 0 for this partition.
    pub fn index0_ports(&self) -> BTreeSet<Guid> {
        let mut ports = BTreeSet::new();
        if !self.index0 {
            return ports;
        }
        for (position, (member, _)) in self.members.iter().enumerate().skip(self.decisive_from()) {
            let Member::Port(guid) = member else { continue };
            if self.index0_exempt.binary_search(&position).is_err() {
                ports.insert(*guid);
            } else {
                ports.remove(guid);
            }
        }
        ports
    }

    /// The ports that both name, and that claim index 0 here and not in `other`.
    fn claims_beyond(&self, other: &Partition) -> Vec<Guid> {
        if !self.index0 {
            return Vec::new();
        }
        let named = other.named_ports();
        self.index0_ports().difference(&other.index0_ports()).copied().filter(|guid| named.contains_key(guid)).collect()
    }

    /// What `ALL` or `ALL_CAS` gives an adapter that no other entry names.
    pub fn membership_of_any_adapter(&self) -> Option<Membership> {
        Some(self.members[self.decisive_from().checked_sub(1)?].1)
    }

    /// The settings that differ from `before`, in words. For a new partition, those that it has.
    pub fn settings_since(&self, before: Option<&Partition>) -> Vec<String> {
        let Some(before) = before else {
            let settings = self.settings().into_iter().skip(1);
            return settings.filter_map(|(name, value, _)| Some(format!("{name}: {}", value?))).collect();
        };
        let mut details = Vec::new();
        for ((name, old, unset), (_, new, _)) in before.settings().into_iter().zip(self.settings()) {
            if old != new {
                let [old, new] = [old, new].map(|value| value.unwrap_or_else(|| unset.into()));
                details.push(format!("{name}: {old} -> {new}"));
            }
        }
        if details.is_empty() && before.groups != self.groups {
            details.push("its multicast groups change".into());
        }
        let old = before.written;
        let new = self.written;
        if old.sl != new.sl && self.sl != new.sl {
            details.push(format!("SL, once QoS is on: {} -> {}", old.sl, new.sl));
        }
        if (old.mtu, old.rate) != (new.mtu, new.rate) && self.groups.is_empty() {
            details.push(format!("MTU and rate, once it has a group: {} and {}", new.mtu, new.rate));
        }
        if before.index0 && self.index0 {
            for (verb, ports) in [("claimed", self.claims_beyond(before)), ("given up", before.claims_beyond(self))] {
                if !ports.is_empty() {
                    details.push(format!("index 0 is {verb} by {}", some_ports(&ports)));
                }
            }
        }
        details
    }

    /// Each setting's name, its value if it is set, and what to call it if it is not.
    fn settings(&self) -> [(&'static str, Option<String>, &'static str); 7] {
        let broadcast = self.groups.iter().find(|group| group.mgid == Group::ipoib_broadcast(self.pkey).mgid);
        let group = broadcast.or(self.groups.first());
        [
            ("name", Some(self.name.clone()), "none"),
            ("exclusive", self.exclusive.then(|| "yes".into()), "no"),
            ("IPoIB", broadcast.map(|_| "on".into()), "off"),
            ("MTU", group.map(|group| group.mtu.to_string()), "none"),
            ("rate", group.map(|group| group.rate.to_string()), "none"),
            ("SL", (self.sl != 0).then(|| self.sl.to_string()), "0"),
            ("index 0", self.index0.then(|| "claimed".into()), "not claimed"),
        ]
    }

    /// This partition without its [named ports](Partition::named_ports).
    pub(crate) fn definition(&self) -> Partition {
        let from = self.decisive_from();
        let mut definition = Partition { members: Vec::new(), index0_exempt: Vec::new(), ..self.clone() };
        for (position, entry) in self.members.iter().enumerate() {
            if position < from || !matches!(entry.0, Member::Port(_)) {
                if self.index0_exempt.binary_search(&position).is_ok() {
                    definition.index0_exempt.push(definition.members.len());
                }
                definition.members.push(entry.clone());
            }
        }
        definition
    }
}

fn some_ports(ports: &[Guid]) -> String {
    const LISTED: usize = 8;
    let listed: Vec<String> = ports.iter().take(LISTED).map(Guid::to_string).collect();
    let rest = if ports.len() > LISTED { format!(" and {} more", ports.len() - LISTED) } else { String::new() };
    listed.join(", ") + &rest
}

impl<'a> Difference<'a> {
    fn between(pkey: PKey, before: Option<&'a Partition>, after: Option<&'a Partition>) -> Difference<'a> {
        let [named_before, named_after] = [before, after].map(|it| it.map(Partition::named_ports).unwrap_or_default());
        let [any_before, any_after] = [before, after].map(|it| it.and_then(Partition::membership_of_any_adapter));
        let mut ports = Vec::new();
        for guid in named_before.keys().chain(named_after.keys()).collect::<BTreeSet<_>>() {
            let had = named_before.get(guid).copied().or(any_before);
            let has = named_after.get(guid).copied().or(any_after);
            if had != has {
                ports.push((*guid, had, has));
            }
        }
        let broad = |partition: Option<&'a Partition>| {
            let entries = partition.into_iter().flat_map(|partition| &partition.members);
            entries.filter(|(member, _)| !matches!(member, Member::Port(_))).map(|(member, given)| (member, *given))
        };
        let [mut old, mut new] = [before, after].map(|partition| broad(partition).collect::<HashMap<_, _>>());
        let mut entries = Vec::new();
        for (member, _) in broad(before).chain(broad(after)) {
            let had = old.remove(member);
            let has = new.remove(member);
            if had != has {
                entries.push((member, had, has));
            }
        }
        let claims_differ = before
            .zip(after)
            .is_some_and(|(old, new)| !old.claims_beyond(new).is_empty() || !new.claims_beyond(old).is_empty());
        let is_redefined = claims_differ || before.map(Partition::definition) != after.map(Partition::definition);
        Difference { pkey, before, after, ports, entries, is_redefined }
    }
}

impl Policy {
    /// The partitions that `newer` has otherwise, by P_Key.
    pub fn differences<'a>(&'a self, newer: &'a Policy) -> Vec<Difference<'a>> {
        let mut older: HashMap<PKey, &Partition> = self.partitions.iter().map(|it| (it.pkey, it)).collect();
        let mut differences = Vec::new();
        for after in &newer.partitions {
            let before = older.remove(&after.pkey);
            if before != Some(after) {
                differences.push(Difference::between(after.pkey, before, Some(after)));
            }
        }
        differences.extend(older.into_iter().map(|(pkey, before)| Difference::between(pkey, Some(before), None)));
        differences.retain(|difference| difference.is_redefined || !difference.ports.is_empty());
        differences.sort_by_key(|difference| difference.pkey);
        differences
    }
}
