//! What another policy would change, and what would go wrong under it.

use std::collections::{BTreeMap, BTreeSet};

use mad_wire::PKey;
use rsm_text::{Source, count};
use rustc_hash::FxHashMap;
use sm_api::{File, MemberChange, Membership, Note, PartitionChange, Preview, Problem, Refusal, host_list};
use sm_config::{Group, Member, Partition, Policy};
use sm_core::Snapshot;
use sm_core::fabric::PortId;
use sm_core::plan::{Members, pkey_table};

use super::{MOST_MEMBERS, Shortfall, ipoib_group, listing, shortfalls, spell};
use crate::control::lanes::Caller;
use crate::control::{Answer, Control, discovered, json, port};

/// Each message repeats the file's name.
const LONGEST_NAME: usize = 4096;
/// The most memberships that a guest's file may make the daemon work out.
const GUEST_WORK: usize = 5_000_000;

/// The entries that each take a pass over the whole fabric.
fn sweeping_entries(policy: &Policy) -> usize {
    let entries = policy.partitions.iter().flat_map(|partition| &partition.members);
    entries.filter(|(member, _)| !matches!(member, Member::Port(_) | Member::Manager)).count()
}

impl Control {
    pub(in crate::control) async fn diff(&self, caller: Caller, file: File) -> Answer {
        let snapshot = discovered(&self.hub)?;
        let job = move || {
            let source = Source::new(file.name.chars().take(LONGEST_NAME).collect::<String>(), &file.text);
            let (policy, notes) =
                sm_config::parse_policy(&source, &snapshot.config.policy).map_err(Refusal::bad_file)?;
            if caller == Caller::Guest && sweeping_entries(&policy) * snapshot.fabric.nodes().len() > GUEST_WORK {
                return Err(Refusal::refused("only root or the daemon's user may preview so many partitions of ALL"));
            }
            json(Preview { notes: Note::list(&notes), ..preview(&snapshot, &policy) })
        };
        self.lanes.costly.run(caller, job).await
    }
}

/// One kind of trouble, which any number of ports can share.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Trouble {
    Index0Clash(PKey, PKey),
    Index0(PKey, PKey),
    TableFull { capacity: usize, first: PKey, left_out: usize },
    Group(PKey, Shortfall),
}

type ByKey<'a> = FxHashMap<PKey, &'a Partition>;

fn by_key(policy: &Policy) -> ByKey<'_> {
    policy.partitions.iter().map(|partition| (partition.pkey, partition)).collect()
}

/// A group that asks as much of a link as any of the partition's.
fn hardest_group(partition: &Partition) -> Option<Group> {
    partition.groups.iter().copied().reduce(|a, b| Group { mtu: a.mtu.max(b.mtu), rate: a.rate.max(b.rate), ..a })
}

pub(super) fn preview(snapshot: &Snapshot, policy: &Policy) -> Preview {
    let (fabric, config) = (&snapshot.fabric, &snapshot.config);
    let (old, new) = (listing::members(snapshot), Members::resolve(fabric, policy));
    let (was, is) = (by_key(&config.policy), by_key(policy));
    let demands: FxHashMap<PKey, Group> =
        is.iter().filter_map(|(&pkey, one)| Some((pkey, hardest_group(one)?))).collect();
    let (mut moves, mut listed) = (BTreeMap::<PKey, Vec<_>>::new(), 0);
    let mut troubles = BTreeMap::<Trouble, Vec<PortId>>::new();
    let mut note = |trouble, id| troubles.entry(trouble).or_default().push(id);

    for (id, node, end) in fabric.end_ports() {
        let [given, wanted] = [&*old, &new].map(|members| members.of(id).map_or(&[][..], |keys| &keys.keys));
        // Beside another manager, the ports need not hold this one's policy.
        let before = end.pkeys.as_deref().filter(|_| snapshot.plan.is_none()).unwrap_or(given);
        if before != wanted {
            let [before, after] = [before, wanted].map(|keys| keys.iter().copied().collect::<BTreeSet<_>>());
            let differing = before.symmetric_difference(&after).filter(|key| key.is_valid()).map(|key| key.base());
            for pkey in differing.collect::<BTreeSet<_>>() {
                let held =
                    |keys: &BTreeSet<PKey>| [pkey, pkey.full()].map(|key| keys.get(&key).copied().unwrap_or_default());
                let [before, after] = [&before, &after].map(|keys| Membership::of(&held(keys), pkey));
                listed += 1;
                let change = (listed <= MOST_MEMBERS).then(|| MemberChange {
                    port: port(fabric, id),
                    infrastructure: !node.is_host(),
                    before,
                    after,
                });
                moves.entry(pkey).or_default().extend(change);
            }
        }
        let gate = end
            .peer
            .and_then(|peer| Some((peer, fabric.node(peer.node).filter(|far| far.is_switch())?, fabric.port(peer)?)));
        for holder in std::iter::once((id, node, end)).chain(gate) {
            let Some(table) = pkey_table(fabric, &new, policy, holder) else { continue };
            let mut missing = wanted.iter().filter(|key| !table.contains(key) && !table.contains(&key.full()));
            if let Some(&first) = missing.next() {
                let capacity = holder.1.pkey_capacity(holder.0.port);
                note(Trouble::TableFull { capacity, first, left_out: missing.count() + 1 }, holder.0);
            }
            if let Some((&held, &next)) = end.pkeys.as_deref().and_then(<[_]>::first).zip(table.first())
                && (holder.0 == id && node.is_host() && held != next)
            {
                let [held, next] = if held.base() == next.base() { [held, next] } else { [held.base(), next.base()] };
                note(Trouble::Index0(held, next), id);
            }
        }
        for (pkey, group) in wanted.iter().filter_map(|key| demands.get_key_value(&key.base())) {
            shortfalls(fabric, config, id, group).into_iter().for_each(|found| note(Trouble::Group(*pkey, found), id));
        }
    }
    new.index0_clashes.iter().for_each(|&(id, holder, other)| note(Trouble::Index0Clash(holder, other), id));

    let label = |pkey: PKey| {
        let partition = is.get(&pkey.base()).or(was.get(&pkey.base()));
        sm_api::partition_label(partition.map(|partition| partition.name.as_str()), pkey)
    };
    // Each lists its ports, so their number bounds the reply.
    let mut room = MOST_MEMBERS;
    let troubles =
        troubles.into_iter().take_while(|(_, ports)| room.checked_sub(ports.len()).map(|left| room = left).is_some());
    let problems = troubles.map(|(trouble, ports)| problem(snapshot, trouble, ports, label));
    let problems = problems.chain(new.ambiguous.iter().map(|name| ambiguous(name))).collect();
    let partitions = changes([&was, &is], [&old, &new], moves);
    Preview { partitions, problems, members_omitted: listed.saturating_sub(MOST_MEMBERS), notes: Vec::new() }
}

fn changes(
    [was, is]: [&ByKey; 2],
    members: [&Members; 2],
    mut moves: BTreeMap<PKey, Vec<MemberChange>>,
) -> Vec<PartitionChange> {
    let [absent_before, absent_after] = members
        .map(|members| members.absent.iter().map(|(pkey, member)| (*pkey, spell(member))).collect::<BTreeSet<_>>());
    let pkeys: BTreeSet<PKey> = was.keys().chain(is.keys()).chain(moves.keys()).copied().collect();
    let change = |pkey: PKey| {
        let (before, after) = (was.get(&pkey).copied(), is.get(&pkey).copied());
        let mut members = moves.remove(&pkey).unwrap_or_default();
        members.sort_by(|a, b| a.port.cmp(&b.port));
        let mut details = after.map(|after| details(before, after)).unwrap_or_default();
        let span = (pkey, String::new())..(PKey(pkey.0 + 1), String::new());
        for (verb, these, others) in
            [("gains", &absent_after, &absent_before), ("loses", &absent_before, &absent_after)]
        {
            let only = these.range(span.clone()).filter(|entry| !others.contains(entry));
            let names: Vec<&str> = only.map(|(_, name)| name.as_str()).collect();
            details.extend((!names.is_empty()).then(|| format!("{verb}, though absent: {}", names.join(", "))));
        }
        let rules = |partition: &Partition| -> BTreeSet<_> {
            partition.members.iter().map(|(member, membership)| (spell(member), membership.name())).collect()
        };
        if members.is_empty() && details.is_empty() && before != after && before.map(rules) != after.map(rules) {
            details.extend(before.and(after).map(|_| "its rules change, but for no port that is on the fabric".into()));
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

/// The settings that differ. For a new partition, those that it has.
fn details(before: Option<&Partition>, after: &Partition) -> Vec<String> {
    let settings = |partition: &Partition| {
        let group = ipoib_group(partition).or(partition.groups.first());
        [
            ("name", Some(partition.name.clone())),
            ("IPoIB", ipoib_group(partition).map(|_| "on".into())),
            ("MTU", group.map(|group| group.mtu.to_string())),
            ("rate", group.map(|group| group.rate.to_string())),
            ("SL", (partition.sl != 0).then(|| partition.sl.to_string())),
            ("index 0", partition.index0.then(|| "claimed".into())),
        ]
    };
    let Some(before) = before else {
        return settings(after)
            .into_iter()
            .skip(1)
            .filter_map(|(name, value)| Some(format!("{name}: {}", value?)))
            .collect();
    };
    let shown = |value: Option<String>| value.unwrap_or_else(|| "none".into());
    let differing = settings(before).into_iter().zip(settings(after)).filter(|(old, new)| old != new);
    let mut details: Vec<_> =
        differing.map(|((name, old), (_, new))| format!("{name}: {} -> {}", shown(old), shown(new))).collect();
    if details.is_empty() && before.groups != after.groups {
        details.push("its multicast groups change".into());
    }
    details
}

fn problem(snapshot: &Snapshot, trouble: Trouble, mut ports: Vec<PortId>, label: impl Fn(PKey) -> String) -> Problem {
    ports.dedup();
    let ports: Vec<_> = ports.into_iter().map(|id| port(&snapshot.fabric, id)).collect();
    let who = match &ports[..] {
        few if few.len() <= 4 => few.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
        many => format!("{} ({})", count(many.len(), "port"), host_list(many)),
    };
    let (kind, message, action) = match trouble {
        Trouble::Index0Clash(holder, other) => (
            "index0_clash",
            format!("{} and {} both claim index 0 of {who}", label(holder), label(other)),
            "Leave each port in only one partition that has indx0.",
        ),
        Trouble::Index0(held, next) if held.base() == next.base() => (
            "index0",
            format!("index 0 changes from {held} to {next} on {who}"),
            if next.is_full() {
                "What uses index 0, such as ib0, then reaches every member."
            } else {
                "What uses index 0, such as ib0, then reaches only full members."
            },
        ),
        Trouble::Index0(held, next) => (
            "index0",
            format!("index 0 changes from {} to {} on {who}", label(held), label(next)),
            "What uses index 0, such as ib0, moves to the other partition. Restart it.",
        ),
        Trouble::TableFull { capacity, first, left_out } => (
            "pkey_table_full",
            format!(
                "the P_Key table of {who} holds {capacity}, which leaves out {}, from {}",
                count(left_out, "partition"),
                label(first)
            ),
            "Put these ports in fewer partitions.",
        ),
        Trouble::Group(pkey, Shortfall { kind, needs, has }) => (
            kind,
            format!("{who} cannot join the groups of {}: they need {needs}, and the link has {has}", label(pkey)),
            "Lower the partition's setting, or give these ports a better link.",
        ),
    };
    let severity = if kind == "index0_clash" { "error" } else { "warning" };
    Problem { kind: kind.into(), severity: severity.into(), message, action: action.into(), ports }
}

fn ambiguous(name: &str) -> Problem {
    Problem {
        kind: "ambiguous_switch".into(),
        severity: "warning".into(),
        message: format!("several switches are called `{}`, so its ports join no partition", rsm_text::printable(name)),
        action: "Name the switch by its GUID.".into(),
        ports: Vec::new(),
    }
}
