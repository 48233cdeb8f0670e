//! What would go wrong under another policy.

use std::collections::BTreeMap;

use mad_wire::PKey;
use rsm_text::{Severity, count};
use rustc_hash::FxHashMap;
use sm_api::{Preview, Problem, host_list};
use sm_config::{Group, Partition, Policy};
use sm_core::Snapshot;
use sm_core::fabric::PortId;
use sm_core::plan::{Members, pkey_table};

use super::{MOST_MEMBERS, Shortfall, keys_of, shortfalls};
use crate::control::views::port;

/// One kind of problem, which any number of ports can share.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Issue {
    ExclusiveClash(PKey, PKey),
    Index0Clash(PKey, PKey),
    /// Index 0 of a host's P_Key table would change from the first key to the second.
    Index0(PKey, PKey),
    TableFull {
        capacity: usize,
        first: PKey,
        left_out: usize,
    },
    /// A link is too small or too slow for the partition's multicast groups.
    Group(PKey, Shortfall),
}

/// `members` are those of `policy`. Tables and links are looked at only for the ports that `among` picks.
pub fn list(
    snapshot: &Snapshot,
    policy: &Policy,
    members: &Members,
    among: impl Fn(PortId) -> bool,
    label: impl Fn(PKey) -> String,
) -> Vec<Problem> {
    // Each lists its ports, so their number bounds the reply.
    let mut room = MOST_MEMBERS;
    let mut problems = Vec::new();
    for (issue, ports) in find(snapshot, policy, members, among) {
        if ports.len() > room {
            break;
        }
        room -= ports.len();
        problems.push(problem(snapshot, issue, ports, &label));
    }
    problems.extend(members.ambiguous.iter().map(|name| ambiguous(name)));
    problems
}

/// A group that asks as much of a link as any of the partition's.
fn hardest_group(partition: &Partition) -> Option<Group> {
    partition.groups.iter().copied().reduce(|a, b| Group { mtu: a.mtu.max(b.mtu), rate: a.rate.max(b.rate), ..a })
}

fn find(
    snapshot: &Snapshot,
    policy: &Policy,
    members: &Members,
    among: impl Fn(PortId) -> bool,
) -> BTreeMap<Issue, Vec<PortId>> {
    let fabric = &snapshot.fabric;
    let config = &snapshot.config;
    let demands: FxHashMap<PKey, Group> =
        policy.partitions.iter().filter_map(|partition| Some((partition.pkey, hardest_group(partition)?))).collect();
    let mut issues = BTreeMap::<Issue, Vec<PortId>>::new();
    let mut note = |issue, id| issues.entry(issue).or_default().push(id);
    for (id, node, end) in fabric.end_ports().filter(|(id, ..)| among(*id)) {
        let wanted = keys_of(members, id);
        let switch_port = end.peer.and_then(|peer| fabric.locate(peer)).filter(|(_, far, _)| far.is_switch());
        for holder @ (holder_id, holder_node, _) in std::iter::once((id, node, end)).chain(switch_port) {
            let Some(table) = pkey_table(fabric, members, policy, holder) else { continue };
            let mut missing = wanted.iter().filter(|key| !table.contains(key) && !table.contains(&key.full()));
            if let Some(&first) = missing.next() {
                let capacity = holder_node.pkey_capacity(holder_id.port);
                note(Issue::TableFull { capacity, first, left_out: missing.count() + 1 }, holder_id);
            }
            if holder_id == id
                && node.is_host()
                && let Some(&held) = end.pkeys.as_deref().and_then(|keys| keys.first())
                && let Some(&next) = table.first()
                && held != next
            {
                let [held, next] = if held.base() == next.base() { [held, next] } else { [held.base(), next.base()] };
                note(Issue::Index0(held, next), id);
            }
        }
        for (pkey, group) in wanted.iter().filter_map(|key| demands.get_key_value(&key.base())) {
            for shortfall in shortfalls(fabric, config, id, group) {
                note(Issue::Group(*pkey, shortfall), id);
            }
        }
    }
    for &(id, first, second) in &members.exclusive_clashes {
        note(Issue::ExclusiveClash(first, second), id);
    }
    for &(id, holder, other) in &members.index0_clashes {
        note(Issue::Index0Clash(holder, other), id);
    }
    issues
}

fn problem(snapshot: &Snapshot, issue: Issue, mut ports: Vec<PortId>, label: impl Fn(PKey) -> String) -> Problem {
    ports.dedup();
    let ports: Vec<_> = ports.into_iter().map(|id| port(&snapshot.fabric, id)).collect();
    let who = match &ports[..] {
        few if few.len() <= 4 => few.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
        many => format!("{} ({})", count(many.len(), "port"), host_list(many)),
    };
    let severity = if matches!(issue, Issue::ExclusiveClash(..) | Issue::Index0Clash(..)) {
        Severity::Error
    } else {
        Severity::Warning
    };
    let (kind, message, action) = match issue {
        Issue::ExclusiveClash(first, second) => (
            "exclusive_clash",
            format!("{who} would be in both {} and {}, which are exclusive", label(first), label(second)),
            "Leave each port in only one exclusive partition.",
        ),
        Issue::Index0Clash(holder, other) => (
            "index0_clash",
            format!("{} and {} both claim index 0 of {who}", label(holder), label(other)),
            "Leave each port in only one partition that has indx0.",
        ),
        Issue::Index0(held, next) if held.base() == next.base() => (
            "index0",
            format!("index 0 changes from {held} to {next} on {who}"),
            if next.is_full() {
                "What uses index 0, such as ib0, then reaches every member."
            } else {
                "What uses index 0, such as ib0, then reaches only full members."
            },
        ),
        Issue::Index0(held, next) => (
            "index0",
            format!("index 0 changes from {} to {} on {who}", label(held), label(next)),
            "What uses index 0, such as ib0, moves to the other partition. Restart it.",
        ),
        Issue::TableFull { capacity, first, left_out } => (
            "pkey_table_full",
            format!(
                "the P_Key table of {who} holds {capacity}, which leaves out {}, from {}",
                count(left_out, "partition"),
                label(first)
            ),
            "Put these ports in fewer partitions.",
        ),
        Issue::Group(pkey, Shortfall { kind, needs, has }) => (
            kind,
            format!("{who} cannot join the groups of {}: they need {needs}, and the link has {has}", label(pkey)),
            "Lower the partition's setting, or give these ports a better link.",
        ),
    };
    Problem { kind: kind.into(), severity, message, action: action.into(), ports }
}

/// A manager that is not the master compares a policy with what the ports hold. This names those that it could not read.
pub fn not_compared(snapshot: &Snapshot) -> Option<Problem> {
    let mut ports = Vec::new();
    for (id, node, state) in snapshot.fabric.ports() {
        let is_unread = node.is_end_port(id.port) && state.info.state.takes_data() && state.pkeys.is_none();
        if is_unread || state.faces_unidentified_node() {
            ports.push(port(&snapshot.fabric, id));
        }
    }
    let example = ports.first()?;
    let links = count(ports.len(), "link");
    Some(Problem {
        kind: Preview::NOT_COMPARED.into(),
        severity: Severity::Warning,
        message: format!("the P_Keys on {links}, such as that of {example}, were not read, so they may change too"),
        action: "Try again when those devices answer. `rsmctl plan` shows what a takeover would do to their links."
            .into(),
        ports,
    })
}

fn ambiguous(name: &str) -> Problem {
    Problem {
        kind: "ambiguous_switch".into(),
        severity: Severity::Warning,
        message: format!(
            "several switches are called `{}`, so no port joins a partition by it",
            rsm_text::printable(name)
        ),
        action: "Name the switch by its GUID.".into(),
        ports: Vec::new(),
    }
}
