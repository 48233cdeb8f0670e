//! `rsmctl path`.

use mad_wire::PKey;
use rsm_text::Table;
use sm_api::{Hop, Path, PathReply, Service, Traffic};

use super::arguments::Ends;
use super::between_servers;
use crate::ctl::formatting::{self, Summary, or_dash};
use crate::ctl::{Outcome, Session};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    ends: Ends,
    /// Show the SL for this service ID, such as 0x10603db for Lustre
    #[arg(long, value_name = "ID", value_parser = service_id)]
    service_id: Option<u64>,
    /// Show the SL for this QoS class, which is rdma_cm's type of service
    #[arg(long, value_name = "CLASS", value_parser = clap::value_parser!(u16).range(..4096))]
    qos_class: Option<u16>,
    /// Show the SL for a query that names this P_Key, as those of IPoIB and rdma_cm do
    #[arg(long, value_name = "P_KEY")]
    pkey: Option<PKey>,
}

fn service_id(text: &str) -> Result<u64, &'static str> {
    let (digits, radix) = text.strip_prefix("0x").map_or((text, 10), |digits| (digits, 16));
    u64::from_str_radix(digits, radix).map_err(|_| "write a number of up to 64 bits, such as 0x10603db")
}

pub(super) fn run(session: &Session, Args { ends, service_id, qos_class, pkey }: Args) -> Outcome {
    let traffic = Traffic { service_id, qos_class, pkey };
    match sm_api::paths_between(session, &ends.from, &ends.to, traffic)? {
        PathReply::OfPorts(path) => session.show(&*path, render).map(|()| works(&path)),
        PathReply::OfServers(paths) => between_servers::show_paths(session, paths, render, works),
    }
}

fn works(path: &Path) -> bool {
    path.obstacle.is_none() && !path.partitions.is_empty() && !matches!(path.sa, Service::Refused { .. })
}

fn errors(hop: &Hop) -> String {
    if hop.counters == [None, None] {
        return "not read".into();
    }
    let mut ends = Vec::new();
    for (port, totals) in hop.link.ports.iter().zip(&hop.counters) {
        let Some(totals) = totals else {
            ends.push(format!("{port} not read"));
            continue;
        };
        let counted: Vec<_> = totals.errors.iter().map(|(name, total)| format!("{name} {total}")).collect();
        if !counted.is_empty() {
            ends.push(format!("{port}: {}", counted.join(", ")));
        }
    }
    if ends.is_empty() { "0".into() } else { ends.join("; ") }
}

fn service_level(path: &Path) -> String {
    let because = |level: &Option<String>, line: &Option<usize>| match (level, line) {
        (Some(level), Some(line)) => format!(", by line {line} of the QoS policy (level {level})"),
        (None, Some(line)) => format!(", by line {line} of the QoS policy"),
        (Some(level), None) => format!(", by level {level} of the QoS policy"),
        (None, None) => String::new(),
    };
    match &path.sa {
        Service::Granted { sl, mtu, rate_gbps, qos_level, qos_rule_line, .. } => {
            let mut text = format!("{sl}{}", because(qos_level, qos_rule_line));
            if path.rate_gbps.is_some() && (*mtu, *rate_gbps) != (path.mtu, path.rate_gbps) {
                text += &format!(". The SA gives {} Gb/s, MTU {}", or_dash(*rate_gbps), or_dash(*mtu));
            }
            text
        }
        Service::Refused { qos_level, qos_rule_line } => {
            format!("none: the SA gives this traffic no path{}", because(qos_level, qos_rule_line))
        }
        Service::Unknown => "not known: no master shows this path here".into(),
    }
}

fn render(path: &Path) -> String {
    let mut table = Table::new(&["HOP", "FROM", "TO", "LINK", "Gb/s", "MTU", "VL", "ERRORS"]);
    for (hop, number) in path.hops.iter().zip(1..) {
        let link = &hop.link;
        let [from, to] = &hop.link.ports;
        table.row(&[
            &number,
            from,
            to,
            &formatting::width_and_speed(link),
            &or_dash(link.rate_gbps),
            &or_dash(link.mtu),
            &or_dash(hop.vl),
            &errors(hop),
        ]);
    }
    let mut summary = Summary::default();
    match &path.obstacle {
        Some(obstacle) if path.unknown => summary.line("Path", format!("not known: {obstacle}")),
        Some(obstacle) => summary.line("No path", format!("{} does not reach {}: {obstacle}", path.from, path.to)),
        None if path.hops.is_empty() => summary.line("Path", format!("both are {}", path.from)),
        None => summary.line("Path", format!("{} Gb/s, MTU {}", or_dash(path.rate_gbps), or_dash(path.mtu))),
    }
    if path.obstacle.is_none() && !path.partitions.is_empty() || path.sl.is_some() {
        summary.line("SL", service_level(path));
    }
    summary.lines("Partitions", path.partitions.iter().map(ToString::to_string));
    if let Some(why) = &path.unread_pkeys {
        summary.line("Partitions", format!("not known: {why}"));
    } else if path.partitions.is_empty() {
        summary.line("Partitions", "none in which they can talk. `rsmctl partitions why` explains");
    }
    if path.hops.is_empty() { summary.text() } else { format!("{table}\n{}", summary.text()) }
}
