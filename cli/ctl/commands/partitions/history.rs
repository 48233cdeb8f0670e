//! `rsmctl partitions history`.

use std::collections::BTreeMap;

use rsm_text::{count, printable};
use sm_api::{History, PolicyChange, RecordedPartition, Request, Way, partition_label};

use super::render::membership_change;
use crate::ctl::{Outcome, Session};

/// The most members on one line. JSON has them all.
const SHOWN: usize = 16;

pub(super) fn run(session: &Session, about: Option<String>, last: usize) -> Outcome {
    let history: History = session.ask(&Request::PartitionsHistory { last, about })?;
    session.show(&history, |history| {
        let mut text = String::new();
        if history.omitted > 0 {
            text += &format!("{} not listed; -n lists more.\n", count(history.omitted, "earlier change"));
        } else if history.changes.is_empty() {
            text += "No change on record concerns that name.\n";
        }
        text + &history.changes.iter().map(change).collect::<String>()
    })?;
    Ok(true)
}

fn change(change: &PolicyChange) -> String {
    let manager = change.manager.clone().unwrap_or_else(|| change.manager_guid.to_string());
    let user = change.user.as_ref().map(|user| format!("{user} ")).unwrap_or_default();
    let how = match &change.command {
        Some(command) if change.way == Way::Command => format!("rsmctl {command}"),
        _ => change.way.to_string(),
    };
    let kept = if change.can_restore { "" } else { " (put in force together with the next)" };
    let mut lines = vec![format!("{}  {}  {user}on {manager}: {how}{kept}", change.number, change.time)];
    lines.extend(change.partitions.iter().flat_map(partition));
    if change.members_omitted > 0 {
        lines.push(format!("  {} not on record", count(change.members_omitted, "more member")));
    }
    lines.extend(change.conflicts.iter().map(|conflict| format!("  conflict: {conflict}")));
    lines.iter().map(|line| printable(line).into_owned() + "\n").collect()
}

fn partition(partition: &RecordedPartition) -> Vec<String> {
    let mut lines = vec![format!("  {}: {}", partition_label(Some(&partition.name), partition.pkey), partition.change)];
    lines.extend(partition.details.iter().map(|detail| format!("    {detail}")));
    let mut moves = BTreeMap::<_, Vec<&str>>::new();
    for member in &partition.members {
        moves.entry((member.before, member.after)).or_default().push(member.name.as_ref().unwrap_or(&member.member));
    }
    for ((before, after), mut names) in moves {
        names.sort_unstable();
        let more = if names.len() > SHOWN { format!(" and {} more", names.len() - SHOWN) } else { String::new() };
        names.truncate(SHOWN);
        lines.push(format!("    {}: {}{more}", membership_change(before, after), names.join(", ")));
    }
    lines
}
