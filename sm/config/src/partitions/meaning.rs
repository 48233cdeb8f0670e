//! What a policy gives each port, whatever the order and spelling of its entries.

use std::collections::BTreeMap;

use mad_wire::Guid;

use crate::{Enforcement, Member, Membership, Partition, Policy};

/// A membership, and whether it claims index 0.
type Grant = Option<(Membership, bool)>;

/// For an adapter, a switch and a router, and then for each of them as the manager's own port.
type Grants = [Grant; 6];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Named<'a> {
    Cable(&'a str, u8),
    Port(Guid),
}

struct Meaning<'a> {
    named: BTreeMap<Named<'a>, Grants>,
    others: Grants,
}

impl<'a> Meaning<'a> {
    fn of(partition: &'a Partition, allow_both: bool) -> Meaning<'a> {
        let mut meaning = Meaning { named: BTreeMap::new(), others: [None; 6] };
        // Backwards, so the first entry to reach a port decides.
        for (position, (member, membership)) in partition.members.iter().enumerate().rev() {
            let membership =
                if *membership == Membership::Both && !allow_both { Membership::Full } else { *membership };
            let grant = (membership, partition.index0 && partition.index0_exempt.binary_search(&position).is_err());
            let others = meaning.others;
            let mut name = |named| _ = meaning.named.entry(named).or_insert(others.map(|other| other.or(Some(grant))));
            let classes: &[usize] = match member {
                Member::All => &[0, 1, 2, 3, 4, 5],
                Member::Cas => &[0, 3],
                Member::Switches => &[1, 4],
                Member::Routers => &[2, 5],
                Member::Manager => &[3, 4, 5],
                Member::Port(guid) => {
                    name(Named::Port(*guid));
                    continue;
                }
                Member::SwitchPorts { switch, ports } => {
                    ports.clone().for_each(|port| name(Named::Cable(switch, port)));
                    continue;
                }
            };
            classes.iter().for_each(|&class| _ = meaning.others[class].get_or_insert(grant));
        }
        // A GUID that repeats what the keywords say still matters if it may override a switch port.
        let others = meaning.others;
        meaning.named.retain(|named, grants| matches!(named, Named::Port(_)) || *grants != others);
        if !matches!(meaning.named.first_key_value(), Some((Named::Cable(..), _))) {
            meaning.named.retain(|_, grants| *grants != others);
        }
        meaning
    }
}

fn claims(grant: &Grant) -> bool {
    matches!(grant, Some((_, true)))
}

/// Whether the manager, on an adapter, is a limited member.
pub(super) fn manager_is_limited(partition: &Partition) -> bool {
    let meaning = Meaning::of(partition, false);
    let limited = |grants: &Grants| matches!(grants[3], Some((Membership::Limited, _)));
    // A full member by GUID may be the manager.
    limited(&meaning.others) && meaning.named.values().all(limited)
}

/// A port whose index 0 two partitions claim on any fabric, and their positions. Other clashes depend on the cabling.
pub(super) fn index0_clash(policy: &Policy) -> Option<(String, usize, usize)> {
    let claimants = policy.partitions.iter().enumerate().filter(|(_, partition)| partition.index0);
    let claimants: Vec<_> = claimants.map(|(at, partition)| (at, Meaning::of(partition, false))).collect();
    let mut by_class = [None; 6];
    for (at, meaning) in &claimants {
        for class in (0..6).filter(|&class| claims(&meaning.others[class])) {
            if let Some((first, _)) = by_class[class].replace((*at, meaning)) {
                let port = ["the adapters' ports", "the switches", "the routers' ports"].get(class);
                return Some(((*port.unwrap_or(&"the manager's port")).into(), first, *at));
            }
        }
    }
    let surely = |grants: &Grants| grants[..3].iter().all(claims);
    let mut by_name = BTreeMap::new();
    for (at, meaning) in &claimants {
        for (named, _) in meaning.named.iter().filter(|(_, grants)| surely(grants)) {
            let by_keyword =
                by_class[0].filter(|(other, all)| other != at && surely(all.named.get(named).unwrap_or(&all.others)));
            if let Some(other) = by_name.insert(named, *at).or(by_keyword.map(|(other, _)| other)) {
                let port = match named {
                    Named::Cable(switch, port) => format!("the port on {switch}/{port}"),
                    Named::Port(guid) => format!("port {guid}"),
                };
                return Some((port, other.min(*at), other.max(*at)));
            }
        }
    }
    None
}

/// FNV-1a, which is the same in every release and on every machine.
struct Digest(u64);

impl Digest {
    fn bytes(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    }

    fn number(&mut self, number: u64) {
        self.bytes(&number.to_be_bytes());
    }

    fn grants(&mut self, grants: &Grants) {
        self.bytes(&grants.map(|grant| match grant {
            None => 0,
            Some((Membership::Limited, index0)) => 2 + u8::from(index0),
            Some((Membership::Full, index0)) => 4 + u8::from(index0),
            Some((Membership::Both, index0)) => 6 + u8::from(index0),
        }));
    }
}

impl Policy {
    /// What managers compare to learn whether they would program the same. Names, order and spelling do not count.
    /// A GUID is taken to decide over a switch port, as in rsm.toml, the one format that has both.
    pub fn digest(&self) -> u64 {
        let mut digest = Digest(0xcbf2_9ce4_8422_2325);
        digest.number(match self.enforcement {
            Enforcement::Off => 0,
            Enforcement::Inbound => 1,
            Enforcement::Outbound => 2,
            Enforcement::Both => 3,
        });
        let mut partitions: Vec<_> = self.partitions.iter().collect();
        partitions.sort_by_key(|partition| partition.pkey);
        for partition in partitions {
            let meaning = Meaning::of(partition, self.allow_both);
            digest.bytes(&partition.pkey.0.to_be_bytes());
            digest.bytes(&[partition.sl]);
            digest.grants(&meaning.others);
            digest.number(meaning.named.len() as u64);
            for (named, grants) in &meaning.named {
                let (number, switch, port) = match *named {
                    Named::Cable(switch, port) => (switch.len() as u64, switch, port),
                    Named::Port(guid) => (guid.0, "", 0),
                };
                digest.bytes(&[port]);
                digest.number(number);
                digest.bytes(switch.as_bytes());
                digest.grants(grants);
            }
            let mut groups = partition.groups.clone();
            groups.sort_by_key(|group| group.mgid);
            digest.number(groups.len() as u64);
            for group in groups {
                digest.bytes(&group.mgid.0.to_be_bytes());
                digest.bytes(&[group.mtu.0, group.rate.0, group.sl, group.traffic_class]);
                digest.number(u64::from(group.qkey) << 32 | u64::from(group.flow_label));
            }
        }
        digest.0
    }
}
