//! The partitions, the changes to them and the answers of `why`, as text.

use std::collections::BTreeMap;

use rsm_text::{Table, count, printable};
use sm_api::{
    Member, Membership, Partition, PartitionChange, Partitions, Port, Preview, Why, host_list, partition_label,
};

use crate::ctl::formatting::{self, or_dash};

/// What a change of membership is called.
pub(super) fn membership_change(before: Option<Membership>, after: Option<Membership>) -> String {
    match (before, after) {
        (None, Some(after)) => format!("+ gains as {after}"),
        (Some(before), Some(after)) => format!("~ from {before} to {after}"),
        (_, None) => "- loses".into(),
    }
}

/// Names the hosts, and only counts the switch ports. Each member comes with whether it is such a port.
pub(super) fn member_list<'a>(members: impl Iterator<Item = (&'a Port, bool)>) -> Option<String> {
    let (switch_ports, hosts): (Vec<_>, Vec<_>) = members.partition(|&(_, is_infrastructure)| is_infrastructure);
    let mut parts = Vec::new();
    if !hosts.is_empty() {
        parts.push(host_list(hosts.iter().map(|&(port, _)| port)));
    }
    if !switch_ports.is_empty() {
        parts.push(count(switch_ports.len(), "switch port"));
    }
    let text = parts.join(" and ");
    if text.is_empty() { None } else { Some(text) }
}

fn flags(partition: &Partition) -> String {
    let sl = format!("sl={}", partition.sl);
    let all = [
        (partition.exclusive, "exclusive"),
        (partition.ipoib, "ipoib"),
        (partition.index0, "index0"),
        (partition.sl != 0, &sl),
    ];
    let set: Vec<&str> = all.into_iter().filter(|&(is_set, _)| is_set).map(|(_, name)| name).collect();
    if set.is_empty() { "-".into() } else { set.join(",") }
}

/// The members as in `full: node[01-04]; limited: node05`.
fn members_by_kind(partition: &Partition) -> String {
    let mut kinds = Vec::new();
    for kind in [Membership::Full, Membership::Both, Membership::Limited] {
        let members = partition.members.iter().filter(|member| member.membership == kind);
        if let Some(list) = member_list(members.map(|member| (&member.port, member.infrastructure))) {
            kinds.push(format!("{kind}: {list}"));
        }
    }
    kinds.join("; ")
}

/// A partition is programmed if its members hold its key, and no other port does or may.
fn programmed(partition: &Partition, reply: &Partitions) -> String {
    let &Partition { pkey, member_count, held_count, unconfirmed_count, .. } = partition;
    if unconfirmed_count > 0 {
        format!("{held_count}, and {unconfirmed_count} not confirmed")
    } else if held_count < member_count {
        format!("only {held_count}")
    } else if reply.strays.iter().any(|stray| stray.pkey.base() == pkey) {
        "on other ports too".into()
    } else if !reply.unconfirmed.is_empty() {
        "on its members".into()
    } else {
        "yes".into()
    }
}

pub(super) fn listing(reply: &Partitions) -> String {
    let mut table = Table::new(&["NAME", "P_KEY", "FULL KEY", "MTU", "FLAGS", "PORTS", "PROGRAMMED", "MEMBERS"]);
    let mut below = String::new();
    for partition in &reply.partitions {
        let Partition { name, pkey, member_count, members, .. } = partition;
        let programmed = programmed(partition, reply);
        let mtu = or_dash(partition.mtu);
        let kinds = members_by_kind(partition);
        table.row(&[name, pkey, &pkey.full(), &mtu, &flags(partition), member_count, &programmed, &kinds]);

        let label = partition_label(Some(name), *pkey);
        let is_missing = |member: &&Member| !member.held && !member.unconfirmed;
        if members.iter().any(|member| is_missing(&member)) {
            let lacking = members.iter().filter(is_missing).map(|member| &member.port);
            below += &format!("{label} is MISSING from the P_Key tables of {}\n", formatting::hosts(lacking));
        }
        let absent = partition.absent.join(", ");
        if !absent.is_empty() {
            below += &format!("{label} also names, absent from the fabric: {}\n", printable(&absent));
        }
    }
    for stray in &reply.strays {
        let ports = formatting::hosts(stray.ports.iter());
        below += &format!("{} should not be in the P_Key tables of {ports}\n", stray.pkey);
    }
    if !reply.unconfirmed.is_empty() {
        below += &format!("NOT CONFIRMED: the P_Key tables of {}\n", formatting::ports(&reply.unconfirmed));
        below += "They may lack a key, or still hold one that was taken away. See `rsmctl status`.\n";
    }
    format!("{table}{}{below}{}", if below.is_empty() { "" } else { "\n" }, omitted(reply.members_omitted))
}

fn omitted(members: usize) -> String {
    if members == 0 { String::new() } else { format!("{} not listed.\n", count(members, "more member")) }
}

pub(super) fn changes(preview: &Preview) -> String {
    let partition = |change: &PartitionChange| {
        let name = Some(change.name.as_str()).filter(|name| !name.is_empty());
        let mut text = format!("{}: {}\n", partition_label(name, change.pkey), change.change);
        text.extend(change.details.iter().map(|detail| format!("  {}\n", printable(detail))));
        let mut moves = BTreeMap::<_, Vec<_>>::new();
        for member in &change.members {
            moves.entry((member.before, member.after)).or_default().push(member);
        }
        for ((before, after), members) in moves {
            let whole = members.iter().filter(|member| member.adapter.is_none());
            let mut names = Vec::from_iter(member_list(whole.map(|member| (&member.port, member.infrastructure))));
            names.extend(members.iter().filter_map(|member| member.adapter.clone()));
            text += &format!("  {}: {}\n", membership_change(before, after), names.join(", "));
        }
        text
    };
    preview.partitions.iter().map(partition).collect::<String>()
        + &omitted(preview.members_omitted)
        + &formatting::problems(&preview.problems)
}

pub(super) fn explanation(why: &Why) -> String {
    let verdict = match (why.can_talk, why.ipoib_blocked) {
        (false, _) => "cannot talk",
        (true, true) => "cannot talk over IPoIB, only by RDMA that does without it",
        (true, false) => "can talk",
    };
    let reasons: String = why.reasons.iter().map(|reason| format!("  {}\n", printable(reason))).collect();
    format!("{} and {} {verdict}:\n{reasons}", why.from, why.to)
}
