//! What another policy would change.

use std::collections::{BTreeMap, BTreeSet};

use mad_wire::PKey;
use rustc_hash::{FxHashMap, FxHashSet};
use sm_api::{MemberChange, Membership, PartitionChange, Preview, Problem};
use sm_config::{Member, Partition, Policy};
use sm_core::Snapshot;
use sm_core::fabric::{Fabric, PortId};
use sm_core::plan::Members;

use super::{MOST_MEMBERS, keys_of, members_in_force, problems};
use crate::control::views::port;

type ByKey<'a> = FxHashMap<PKey, &'a Partition>;

fn by_key(policy: &Policy) -> ByKey<'_> {
    policy.partitions.iter().map(|partition| (partition.pkey, partition)).collect()
}

pub fn preview(snapshot: &Snapshot, policy: &Policy) -> Preview {
    let old = members_in_force(snapshot);
    let new = Members::resolve(&snapshot.fabric, policy);
    let preview = compare(snapshot, &snapshot.fabric, [(&snapshot.config.policy, &old), (policy, &new)]);
    let mut problems = problems_among(snapshot, policy, &new, |_| true);
    if snapshot.plan.is_none() {
        problems.extend(problems::not_compared(snapshot));
    }
    Preview { problems, ..preview }
}

/// What changes from one policy to another. It leaves out the problems.
pub fn preview_between(snapshot: &Snapshot, was: &Policy, is: &Policy) -> Preview {
    let concerned = nodes_concerned(snapshot, was, is);
    let fabric = concerned.as_ref().unwrap_or(&snapshot.fabric);
    compare(snapshot, fabric, [(was, &Members::resolve(fabric, was)), (is, &Members::resolve(fabric, is))])
}

/// The members of the partitions that differ, which spares a pass over the fabric. `None` unless they all go by GUID.
fn nodes_concerned(snapshot: &Snapshot, was: &Policy, is: &Policy) -> Option<Fabric> {
    let mut concerned = Fabric::default();
    for partition in was.differences(is).iter().flat_map(|difference| [difference.before, difference.after]).flatten() {
        for (member, _) in &partition.members {
            let Member::Port(guid) = member else { return None };
            if let Some(node) = snapshot.by_guid(*guid).and_then(|id| snapshot.fabric.node(id.node))
                && concerned.node(node.guid()).is_none()
            {
                concerned.insert(node.clone());
            }
        }
    }
    Some(concerned)
}

/// `fabric` is the snapshot's, or the part of it that can differ.
fn compare(snapshot: &Snapshot, fabric: &Fabric, [(was, old), (is, new)]: [(&Policy, &Members); 2]) -> Preview {
    let (moves, members_omitted) = moves(snapshot, fabric, [old, new]);
    let was = by_key(was);
    let is = by_key(is);
    let mut partitions = changes([&was, &is], [old, new], moves);
    if let Some(qos) = &snapshot.config.qos_policy {
        for change in &mut partitions {
            let mut forms = [&was, &is].into_iter().filter_map(|partitions| partitions.get(&change.pkey));
            if forms.any(|partition| qos.has_group_of(&partition.name, partition.pkey)) {
                change.details.push("a port group of the QoS policy names it, so its members' SLs may change".into());
            }
        }
    }
    Preview { partitions, members_omitted, ..Preview::default() }
}

/// What would go wrong under `policy` on these ports and on the members of any partition whose settings it changes, and
/// any clash between its partitions.
pub fn problems_under(snapshot: &Snapshot, policy: &Policy, ports: &FxHashSet<PortId>) -> Vec<Problem> {
    let mut reconfigured = FxHashSet::default();
    for difference in snapshot.config.policy.differences(policy) {
        if let (Some(before), Some(after)) = (difference.before, difference.after)
            && (before.groups != after.groups || before.index0 != after.index0)
        {
            reconfigured.insert(after.pkey);
        }
    }
    let members = Members::resolve(&snapshot.fabric, policy);
    let is_reconfigured = |id| keys_of(&members, id).iter().any(|key| reconfigured.contains(&key.base()));
    problems_among(snapshot, policy, &members, |id| {
        ports.contains(&id) || (!reconfigured.is_empty() && is_reconfigured(id))
    })
}

fn problems_among(
    snapshot: &Snapshot,
    policy: &Policy,
    members: &Members,
    among: impl Fn(PortId) -> bool,
) -> Vec<Problem> {
    let was = by_key(&snapshot.config.policy);
    let is = by_key(policy);
    let label = |pkey: PKey| {
        let partition = is.get(&pkey.base()).or(was.get(&pkey.base()));
        sm_api::partition_label(partition.map(|partition| partition.name.as_str()), pkey)
    };
    problems::list(snapshot, policy, members, among, label)
}

/// For each partition the ports that would gain or lose, and how many more there are than a reply lists.
fn moves(snapshot: &Snapshot, part: &Fabric, members: [&Members; 2]) -> (BTreeMap<PKey, Vec<MemberChange>>, usize) {
    let fabric = &snapshot.fabric;
    let mut moves = BTreeMap::<PKey, Vec<_>>::new();
    let mut listed = 0;
    for (id, node, end) in part.end_ports() {
        let [given, wanted] = members.map(|members| keys_of(members, id));
        // Beside another manager, or in doubt of another's policy, the ports need not hold this one's.
        let is_programmed = snapshot.plan.is_some() && !snapshot.config.policy.is_provisional;
        let before = if is_programmed { given } else { end.pkeys.as_deref().unwrap_or(given) };
        if before == wanted {
            continue;
        }
        let [before, after] = [before, wanted].map(|keys| keys.iter().copied().collect::<BTreeSet<_>>());
        let differing = before.symmetric_difference(&after).filter(|key| key.is_valid()).map(|key| key.base());
        for pkey in differing.collect::<BTreeSet<_>>() {
            let held =
                |keys: &BTreeSet<PKey>| [pkey, pkey.full()].map(|key| keys.get(&key).copied().unwrap_or_default());
            let [before, after] = [&before, &after].map(|keys| Membership::of(&held(keys), pkey));
            let changes = moves.entry(pkey).or_default();
            listed += 1;
            if listed <= MOST_MEMBERS {
                let infrastructure = !node.is_host();
                changes.push(MemberChange { port: port(fabric, id), infrastructure, before, after, adapter: None });
            }
        }
    }
    (moves, listed.saturating_sub(MOST_MEMBERS))
}

/// One entry for each partition that is added, removed or changed. `moves` has the members that come and go.
fn changes(
    [was, is]: [&ByKey; 2],
    members: [&Members; 2],
    mut moves: BTreeMap<PKey, Vec<MemberChange>>,
) -> Vec<PartitionChange> {
    let [absent_before, absent_after] = members.map(|members| {
        members.absent.iter().map(|(pkey, member)| (*pkey, member.to_string())).collect::<BTreeSet<_>>()
    });
    let pkeys: BTreeSet<PKey> = was.keys().chain(is.keys()).chain(moves.keys()).copied().collect();
    let change = |pkey: PKey| {
        let before = was.get(&pkey).copied();
        let after = is.get(&pkey).copied();
        let mut members = moves.remove(&pkey).unwrap_or_default();
        members.sort_by(|a, b| a.port.cmp(&b.port));
        let mut details = after.map(|after| after.settings_since(before)).unwrap_or_default();
        let span = (pkey, String::new())..(PKey(pkey.0 + 1), String::new());
        for (verb, these, others) in
            [("gains", &absent_after, &absent_before), ("loses", &absent_before, &absent_after)]
        {
            let only = these.range(span.clone()).filter(|entry| !others.contains(entry));
            let names: Vec<&str> = only.map(|(_, name)| name.as_str()).collect();
            if !names.is_empty() {
                details.push(format!("{verb}, though absent: {}", names.join(", ")));
            }
        }
        let rules = |partition: &Partition| -> BTreeSet<_> {
            partition.members.iter().map(|(member, membership)| (member.to_string(), membership.name())).collect()
        };
        if members.is_empty()
            && details.is_empty()
            && let (Some(before), Some(after)) = (before, after)
            && before != after
            && rules(before) != rules(after)
        {
            details.push("its rules change, but for no port that is on the fabric".into());
        }
        let change = match (before, after) {
            (None, Some(_)) => "added",
            (_, None) => "removed",
            _ if members.is_empty() && details.is_empty() => return None,
            _ => "changed",
        };
        let name = after.or(before).map(|partition| partition.name.clone()).unwrap_or_default();
        Some(PartitionChange { name, pkey, change: change.into(), details, members })
    };
    pkeys.into_iter().filter_map(change).collect()
}
