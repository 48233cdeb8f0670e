//! `rsmctl path` and `rsmctl partitions why` for whole servers, as one question for each pair of their ports.

use rsm_text::{count, printable};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sm_api::{NamedPort, NamedPorts, Path, Refusal, RefusalKind, Request, Why};

use super::path::Ends;
use crate::ctl::session::remark;
use crate::ctl::{Outcome, Session};

/// The reply for two ports, or those for the pairs of two servers' ports.
pub(super) enum Replies<T> {
    OfPorts(T),
    OfServers(ForServers<T>),
}

pub(super) struct ForServers<T> {
    replies: Vec<T>,
    /// The servers' ports that are in no pair.
    absent: Vec<String>,
}

fn left_out(absent: &[String]) -> String {
    if absent.is_empty() {
        return String::new();
    }
    format!("Left out, as down or renamed: {}\n", printable(&absent.join(", ")))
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
    let find_ports = || session.ask::<NamedPorts>(&Request::NamedPorts { from: from.clone(), to: to.clone() });
    match session.ask(&request(from.clone(), to.clone())) {
        Err(Refusal { kind: RefusalKind::Usage, .. }) => {}
        Err(refusal) => return Err(refusal),
        Ok(reply) => {
            // A server with one port that is up may have more. A daemon of 0.1.0 does not know.
            if let Ok(named) = find_ports() {
                remark(&left_out(&named.absent));
            }
            return Ok(Replies::OfPorts(reply));
        }
    }
    let named = find_ports()?;
    let mut replies = Vec::new();
    for [from, to] in pairs(&named, pairing) {
        replies.push(session.ask(&request(from.port_guid.to_string(), to.port_guid.to_string()))?);
    }
    Ok(Replies::OfServers(ForServers { replies, absent: named.absent }))
}

/// `mlx5_1` and port 1 of `gpu07 mlx5_1`.
fn rail(named: &NamedPort) -> (&str, u8) {
    let name = named.port.name.as_ref().unwrap_or(&named.port.node).trim();
    (name.split_once(char::is_whitespace).map_or("", |(_, adapter)| adapter), named.port.port.0)
}

fn pairs(NamedPorts { from, to, .. }: &NamedPorts, pairing: Pairing) -> Vec<[&NamedPort; 2]> {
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
pub(super) fn show_why(session: &Session, ends: &Ends, found: ForServers<Why>, explain: fn(&Why) -> String) -> Outcome {
    #[derive(Serialize)]
    struct Servers {
        can_talk: bool,
        pairs: Vec<Why>,
        absent: Vec<String>,
    }
    let ForServers { replies: pairs, absent } = found;
    let servers = Servers { can_talk: pairs.iter().any(|pair| pair.can_talk), pairs, absent };
    session.show(&servers, |Servers { pairs, absent, .. }| {
        let verdict = match pairs.iter().filter(|pair| pair.can_talk).count() {
            0 => "cannot talk by any".into(),
            talking if talking == pairs.len() => "can talk by all".into(),
            talking => format!("can talk by only {talking}"),
        };
        let (from, to, all) = (printable(&ends.from), printable(&ends.to), count(pairs.len(), "pair"));
        let (each, absent) = (digest(pairs, explain), left_out(absent));
        format!("{each}{absent}{from} and {to} {verdict} of the {all} of their ports on the fabric.\n")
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
    ForServers { replies: paths, absent }: ForServers<Path>,
    render: fn(&Path) -> String,
    works: fn(&Path) -> bool,
) -> Outcome {
    #[derive(Serialize)]
    struct Servers {
        paths: Vec<Path>,
        absent: Vec<String>,
    }
    let working = paths.iter().filter(|path| works(path)).count();
    let servers = Servers { paths, absent };
    session.show(&servers, |Servers { paths, absent }| {
        let each: String =
            paths.iter().map(|path| format!("{} to {}\n{}\n", path.from, path.to, render(path))).collect();
        let (absent, all) = (left_out(absent), count(paths.len(), "path"));
        format!("{each}{absent}Usable: {working} of {all} between their ports on the fabric.\n")
    })?;
    Ok(working == servers.paths.len() && servers.absent.is_empty())
}
