//! `rsmctl path`.

use rsm_text::Table;
use sm_api::{Hop, Path, Request};

use super::between_servers::{self, Pairing, Replies};
use crate::ctl::words::{self, Summary, or_dash};
use crate::ctl::{Outcome, Session};

#[derive(Debug, clap::Args)]
pub struct Ends {
    /// A server, a node, or NODE/PORT
    #[arg(value_name = "A")]
    pub from: String,
    /// Another
    #[arg(value_name = "B")]
    pub to: String,
}

pub(super) fn run(session: &Session, ends: Ends) -> Outcome {
    match between_servers::ask(session, &ends, Pairing::ByRail, |from, to| Request::Path { from, to })? {
        Replies::OfPorts(path) => session.show(&path, render).map(|()| works(&path)),
        Replies::OfServers(paths) => between_servers::show_paths(session, paths, render, works),
    }
}

fn works(path: &Path) -> bool {
    path.obstacle.is_none() && !path.partitions.is_empty()
}

fn errors(hop: &Hop) -> String {
    let ends = hop.link.ports.iter().zip(&hop.counters).filter_map(|(port, totals)| {
        let Some(totals) = totals else { return Some(format!("{port} not read")) };
        let counted: Vec<_> = totals.errors.iter().map(|(name, total)| format!("{name} {total}")).collect();
        (!counted.is_empty()).then(|| format!("{port}: {}", counted.join(", ")))
    });
    match ends.collect::<Vec<_>>() {
        _ if hop.counters == [None, None] => "not read".into(),
        ends if ends.is_empty() => "0".into(),
        ends => ends.join("; "),
    }
}

fn render(path: &Path) -> String {
    let mut table = Table::new(&["HOP", "FROM", "TO", "LINK", "Gb/s", "MTU", "ERRORS"]);
    for (hop, number) in path.hops.iter().zip(1..) {
        let (link, [from, to]) = (&hop.link, &hop.link.ports);
        table.row(&[
            &number,
            from,
            to,
            &words::grade(link),
            &or_dash(link.rate_gbps),
            &or_dash(link.mtu),
            &errors(hop),
        ]);
    }
    let mut summary = Summary::default();
    match &path.obstacle {
        Some(obstacle) => summary.line("No path", format!("{} does not reach {}: {obstacle}", path.from, path.to)),
        None if path.hops.is_empty() => summary.line("Path", format!("both are {}", path.from)),
        None => summary.line("Path", format!("{} Gb/s, MTU {}", or_dash(path.rate_gbps), or_dash(path.mtu))),
    }
    summary.lines("Partitions", path.partitions.iter().map(ToString::to_string));
    if path.partitions.is_empty() {
        summary.line("Partitions", "none in which they can talk. `rsmctl partitions why` explains");
    }
    if path.hops.is_empty() { summary.text() } else { format!("{table}\n{}", summary.text()) }
}
