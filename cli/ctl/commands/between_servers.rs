//! `rsmctl path` and `rsmctl partitions why` for whole servers, as text.

use rsm_text::{count, printable};
use sm_api::{Path, ServerPaths, ServersWhy, Why, left_out};

use super::arguments::Ends;
use crate::ctl::{Outcome, Session};

pub(super) fn show_why(session: &Session, ends: &Ends, servers: ServersWhy, explain: fn(&Why) -> String) -> Outcome {
    session.show(&servers, |ServersWhy { pairs, absent, .. }| {
        let verdict = match pairs.iter().filter(|pair| pair.can_talk).count() {
            0 => "cannot talk by any".into(),
            talking if talking == pairs.len() => "can talk by all".into(),
            talking => format!("can talk by only {talking}"),
        };
        let from = printable(&ends.from);
        let to = printable(&ends.to);
        let all = count(pairs.len(), "pair");
        let each = explain_distinct(pairs, explain);
        let absent = left_out(absent);
        format!("{each}{absent}{from} and {to} {verdict} of the {all} of their ports on the fabric.\n")
    })?;
    Ok(servers.pairs.iter().any(|pair| pair.can_talk && !pair.ipoib_blocked))
}

/// Explains one pair of each kind. Two servers of eight adapters have 64 pairs, which mostly differ only in their
/// names.
fn explain_distinct(pairs: &[Why], explain: fn(&Why) -> String) -> String {
    let mut kinds: Vec<(String, Vec<&Why>)> = Vec::new();
    for pair in pairs {
        let nameless = explain(pair).replace(&pair.from.to_string(), "A").replace(&pair.to.to_string(), "B");
        match kinds.iter_mut().find(|(kind, _)| *kind == nameless) {
            Some((_, alike)) => alike.push(pair),
            None => kinds.push((nameless, vec![pair])),
        }
    }
    let mut text = String::new();
    for (_, alike) in kinds {
        text += &explain(alike[0]);
        if alike.len() > 1 {
            text += &format!("  the same holds for {}, which --json lists\n", count(alike.len() - 1, "more pair"));
        }
    }
    text
}

/// Prints the path on each rail. It succeeds only if all of them work, since a job uses every rail.
pub(super) fn show_paths(
    session: &Session,
    servers: ServerPaths,
    render: fn(&Path) -> String,
    works: fn(&Path) -> bool,
) -> Outcome {
    let working = servers.paths.iter().filter(|path| works(path)).count();
    session.show(&servers, |ServerPaths { paths, absent }| {
        let each: String =
            paths.iter().map(|path| format!("{} to {}\n{}\n", path.from, path.to, render(path))).collect();
        let absent = left_out(absent);
        let all = count(paths.len(), "path");
        format!("{each}{absent}Usable: {working} of {all} between their ports on the fabric.\n")
    })?;
    Ok(working == servers.paths.len() && servers.absent.is_empty())
}
