//! `rsmctl path` and `rsmctl partitions why` for whole servers, as one question for each pair of their ports.

use rsm_text::{count, printable};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sm_api::{NamedPort, NamedPorts, Path, Refusal, RefusalKind, Request, Why};

use super::path::Ends;
use crate::ctl::{Outcome, Session};

/// The reply for two ports, or those for the pairs of two servers' ports.
pub(super) enum Replies<T> {
    OfPorts(T),
    OfServers(Vec<T>),
}

/// Which pairs of two servers' ports are asked about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pairing {
    All,
    /// Each adapter with its namesake, which is the one on the same rail. One that has none is paired with all.
    ByRail,
}

/// `request` makes the question for two names that each mean one port.
pub(super) fn ask<T: DeserializeOwned>(
    session: &Session,
    Ends { from, to }: &Ends,
    pairing: Pairing,
    request: impl Fn(String, String) -> Request,
) -> Result<Replies<T>, Refusal> {
    match session.ask(&request(from.clone(), to.clone())) {
        Err(Refusal { kind: RefusalKind::Usage, .. }) => {}
        reply => return reply.map(Replies::OfPorts),
    }
    let named: NamedPorts = session.ask(&Request::NamedPorts { from: from.clone(), to: to.clone() })?;
    let mut replies = Vec::new();
    for [from, to] in pairs(&named, pairing) {
        replies.push(session.ask(&request(from.port_guid.to_string(), to.port_guid.to_string()))?);
    }
    Ok(Replies::OfServers(replies))
}

/// `mlx5_1` and port 1 of `gpu07 mlx5_1`.
fn rail(named: &NamedPort) -> (&str, u8) {
    let name = named.port.name.as_ref().unwrap_or(&named.port.node).trim();
    (name.split_once(char::is_whitespace).map_or("", |(_, adapter)| adapter), named.port.port.0)
}

fn pairs(NamedPorts { from, to }: &NamedPorts, pairing: Pairing) -> Vec<[&NamedPort; 2]> {
    let has_namesake = |port: &NamedPort, others: &[NamedPort]| others.iter().any(|other| rail(other) == rail(port));
    // Within one server, a port's namesake is the port itself.
    let is_by_rail = pairing == Pairing::ByRail && from.iter().all(|port| !to.contains(port));
    let mut pairs = Vec::new();
    for a in from {
        for b in to {
            let is_on_another_rail = rail(a) != rail(b) && has_namesake(a, to) && has_namesake(b, from);
            let is_the_same_port = a == b && from.len() + to.len() > 2;
            if !(is_the_same_port || is_by_rail && is_on_another_rail) {
                pairs.push([a, b]);
            }
        }
    }
    pairs
}

/// Two servers can talk if any of their ports can, so that a no is a no for all of them.
pub(super) fn show_why(session: &Session, ends: &Ends, pairs: Vec<Why>, explain: fn(&Why) -> String) -> Outcome {
    #[derive(Serialize)]
    struct Servers {
        can_talk: bool,
        pairs: Vec<Why>,
    }
    let servers = Servers { can_talk: pairs.iter().any(|pair| pair.can_talk), pairs };
    session.show(&servers, |Servers { pairs, .. }| {
        let verdict = match pairs.iter().filter(|pair| pair.can_talk).count() {
            0 => "cannot talk by any".into(),
            talking if talking == pairs.len() => "can talk by all".into(),
            talking => format!("can talk by only {talking}"),
        };
        let (from, to, all) = (printable(&ends.from), printable(&ends.to), count(pairs.len(), "pair"));
        format!("{}{from} and {to} {verdict} of the {all} of their ports on the fabric.\n", digest(pairs, explain))
    })?;
    Ok(servers.pairs.iter().any(|pair| pair.can_talk && !pair.ipoib_blocked))
}

/// Explains one pair of each kind. Two servers of eight adapters have 64 pairs, which mostly differ only in their names.
fn digest(pairs: &[Why], explain: fn(&Why) -> String) -> String {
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

/// A job uses every rail, so each has to work.
pub(super) fn show_paths(
    session: &Session,
    paths: Vec<Path>,
    render: fn(&Path) -> String,
    works: fn(&Path) -> bool,
) -> Outcome {
    #[derive(Serialize)]
    struct Servers {
        paths: Vec<Path>,
    }
    let working = paths.iter().filter(|path| works(path)).count();
    let servers = Servers { paths };
    session.show(&servers, |Servers { paths }| {
        let each: String =
            paths.iter().map(|path| format!("{} to {}\n{}\n", path.from, path.to, render(path))).collect();
        format!("{each}Usable: {working} of {} between their ports on the fabric.\n", count(paths.len(), "path"))
    })?;
    Ok(working == servers.paths.len())
}
