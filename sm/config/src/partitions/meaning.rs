//! What a policy gives each port, whatever the order and spelling of its entries.

use std::collections::BTreeMap;

use mad_wire::Guid;

use crate::{Member, Membership, Partition, Policy};

/// A membership, and whether it claims index 0.
type Grant = Option<(Membership, bool)>;

/// For an adapter, a switch and a router, and then for each of them as the manager's own port.
pub(super) type Grants = [Grant; 6];

/// Places in [`Grants`].
const ADAPTER: usize = 0;
const SWITCH: usize = 1;
const ROUTER: usize = 2;
const AS_MANAGER: usize = 3;

/// A port that an entry names: by the switch port that it is cabled to, or by its GUID.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Named<'a> {
    SwitchPort(&'a str, u8),
    Port(Guid),
}

/// One partition's members in a normal form, so that two partitions that would be programmed alike compare equal.
pub(super) struct Meaning<'a> {
    pub named: BTreeMap<Named<'a>, Grants>,
    /// What the keywords give a port that no entry names.
    pub others: Grants,
}

impl<'a> Meaning<'a> {
    pub fn of(partition: &'a Partition, allow_both: bool) -> Meaning<'a> {
        let mut meaning = Meaning { named: BTreeMap::new(), others: [None; 6] };
        // Backwards, so the first entry to reach a port decides.
        for (position, (member, membership)) in partition.members.iter().enumerate().rev() {
            let membership =
                if *membership == Membership::Both && !allow_both { Membership::Full } else { *membership };
            let grant = (membership, partition.index0 && partition.index0_exempt.binary_search(&position).is_err());
            // A port that is named here keeps what the keywords after this entry have given it.
            let if_named = meaning.others.map(|later| later.or(Some(grant)));
            let classes: &[usize] = match member {
                Member::All => &[0, 1, 2, 3, 4, 5],
                Member::Cas => &[ADAPTER, AS_MANAGER + ADAPTER],
                Member::Switches => &[SWITCH, AS_MANAGER + SWITCH],
                Member::Routers => &[ROUTER, AS_MANAGER + ROUTER],
                Member::Manager => &[AS_MANAGER + ADAPTER, AS_MANAGER + SWITCH, AS_MANAGER + ROUTER],
                Member::Port(guid) => {
                    meaning.named.entry(Named::Port(*guid)).or_insert(if_named);
                    continue;
                }
                Member::SwitchPorts { switch, ports } => {
                    for port in ports.clone() {
                        meaning.named.entry(Named::SwitchPort(switch, port)).or_insert(if_named);
                    }
                    continue;
                }
            };
            for &class in classes {
                meaning.others[class].get_or_insert(grant);
            }
        }
        // A GUID that repeats what the keywords say still matters if it may override a switch port.
        let others = meaning.others;
        meaning.named.retain(|named, grants| matches!(named, Named::Port(_)) || *grants != others);
        if !matches!(meaning.named.first_key_value(), Some((Named::SwitchPort(..), _))) {
            meaning.named.retain(|_, grants| *grants != others);
        }
        meaning
    }
}

/// Whether `inner` gives no port more than `outer` does.
pub(crate) fn is_within(inner: &Partition, outer: &Partition) -> bool {
    let [inner, outer] = [inner, outer].map(|partition| Meaning::of(partition, true));
    let fits = |inner: &Grants, outer: &Grants| {
        let [inner, outer] = [inner, outer].map(|grants| grants.map(|grant| grant.map(|(membership, _)| membership)));
        inner.into_iter().zip(outer).all(|(inner, outer)| Membership::least(inner, outer) == inner)
    };
    let mut named = inner.named.keys().chain(outer.named.keys());
    fits(&inner.others, &outer.others)
        && named
            .all(|it| fits(inner.named.get(it).unwrap_or(&inner.others), outer.named.get(it).unwrap_or(&outer.others)))
}

/// Whether the manager, on an adapter, is a limited member.
pub(super) fn manager_is_limited(partition: &Partition) -> bool {
    let meaning = Meaning::of(partition, false);
    let limited = |grants: &Grants| matches!(grants[AS_MANAGER + ADAPTER], Some((Membership::Limited, _)));
    // A full member by GUID may be the manager.
    limited(&meaning.others) && meaning.named.values().all(limited)
}

/// A port whose index 0 two partitions claim on any fabric, and their positions. Other clashes depend on the cabling.
pub(super) fn index0_clash(policy: &Policy) -> Option<(String, usize, usize)> {
    clash(policy, |partition| partition.index0, |grant| matches!(grant, Some((_, true))))
}

/// The same for a port that is in two exclusive partitions.
pub(super) fn exclusive_clash(policy: &Policy) -> Option<(String, usize, usize)> {
    clash(policy, |partition| partition.exclusive, Option::is_some)
}

/// Looks for a port that two of the partitions that `competes` picks both claim.
fn clash(
    policy: &Policy,
    competes: fn(&Partition) -> bool,
    claims: fn(&Grant) -> bool,
) -> Option<(String, usize, usize)> {
    let claimants = policy.partitions.iter().enumerate().filter(|(_, partition)| competes(partition));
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
    // A named port may be of any type, so a claim counts only if it holds for each.
    let surely = |grants: &Grants| grants[..AS_MANAGER].iter().all(claims);
    let mut by_name = BTreeMap::new();
    for (at, meaning) in &claimants {
        for (named, _) in meaning.named.iter().filter(|(_, grants)| surely(grants)) {
            let by_keyword = by_class[ADAPTER]
                .filter(|(other, all)| other != at && surely(all.named.get(named).unwrap_or(&all.others)));
            if let Some(other) = by_name.insert(named, *at).or(by_keyword.map(|(other, _)| other)) {
                let port = match named {
                    Named::SwitchPort(switch, port) => format!("the port on {switch}/{port}"),
                    Named::Port(guid) => format!("port {guid}"),
                };
                return Some((port, other.min(*at), other.max(*at)));
            }
        }
    }
    None
}
