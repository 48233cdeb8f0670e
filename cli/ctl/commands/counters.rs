//! `rsmctl counters`.

use std::collections::BTreeMap;
use std::time::Duration;

use rsm_text::Table;
use sm_api::{CounterPage, PortCounters, Refusal, Restart};

use super::arguments::seconds;
use crate::ctl::Outcome;
use crate::ctl::session::{Session, remark};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A node, many as node[01-16], or one port as NODE/PORT [default: every port]
    node: Option<String>,
    /// Only the ports that have counted errors
    #[arg(long)]
    errors: bool,
    /// Take two readings this far apart, so that there are rates
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    interval: Option<Duration>,
}

/// A value with three digits and an SI prefix, as in `12.5 GB` or `300 k`.
fn scaled(value: f64, unit: &str) -> String {
    let power = (1..=6).take_while(|&power| value >= 999.5 * 1000f64.powi(power - 1)).last().unwrap_or(0);
    let value = value / 1000f64.powi(power);
    let prefix = ["", "k", "M", "G", "T", "P", "E"][power as usize];
    let decimals = if power == 0 || value >= 99.95 { 0 } else { 1 };
    format!("{value:.decimals$} {prefix}{unit}").trim_end().into()
}

/// A counter that is saturated cannot rise, so it is shown as that and not as a rate of zero.
fn rate(port: &PortCounters, counter: &str, per_second: Option<f64>, unit: &str) -> String {
    match per_second {
        _ if port.saturated.iter().any(|name| name == counter) => "saturated".into(),
        Some(rate) => format!("{}/s", scaled(rate, unit)),
        None => "-".into(),
    }
}

/// The rates of sending, of receiving and of PortXmitWait.
pub(super) fn rates(port: &PortCounters) -> [String; 3] {
    [
        rate(port, "PortXmitData", port.xmit_bytes_per_second.map(|bytes| bytes * 8.0), "b"),
        rate(port, "PortRcvData", port.rcv_bytes_per_second.map(|bytes| bytes * 8.0), "b"),
        rate(port, "PortXmitWait", port.xmit_wait_per_second, ""),
    ]
}

pub(super) fn peer(port: &PortCounters) -> String {
    port.peer.as_ref().map_or_else(|| "-".into(), ToString::to_string)
}

/// `SymbolErrorCounter=120(+7)`, with the part that is recent.
pub(super) fn errors(port: &PortCounters) -> String {
    let describe = |(name, total): (&String, &u64)| {
        let recent = port.recent_errors.get(name).map(|recent| format!("(+{recent})")).unwrap_or_default();
        format!("{name}={total}{recent}{}", if port.saturated.contains(name) { "(saturated)" } else { "" })
    };
    let restart = port.restart.map(|restart| match restart {
        Restart::Cleared => "[cleared by another tool]".into(),
        Restart::Rebooted => "[rebooted]".into(),
    });
    port.errors.iter().map(describe).chain(restart).collect::<Vec<String>>().join(" ")
}

fn render(all: &CounterPage, exact: bool) -> String {
    let mut table =
        Table::new(&["PORT", "PEER", "SENT", "RECEIVED", "SENDING", "RECEIVING", "WAIT", "WAITING", "ERRORS"]);
    for port in &all.ports {
        let bytes = |bytes: u64| if exact { format!("{bytes} B") } else { scaled(bytes as f64, "B") };
        let [sending, receiving, waiting] = rates(port);
        let wait = port.xmit_wait.map_or_else(|| "-".into(), |ticks| ticks.to_string());
        let sent = bytes(port.xmit_bytes);
        let received = bytes(port.rcv_bytes);
        table.row(&[&port.port, &peer(port), &sent, &received, &sending, &receiving, &wait, &waiting, &errors(port)]);
    }
    table.to_string()
}

pub(super) fn run(session: &Session, args: Args) -> Outcome {
    let polled = sm_api::read_counters(session, args.node.clone(), args.interval)?;
    let mut all = sm_api::all_counters(session, args.node.clone(), args.errors)?;
    let silent: BTreeMap<_, _> = all.silent.iter().map(|port| (port.guid, port.node_label())).collect();
    let examples = silent.values().take(5).cloned().collect::<Vec<_>>().join(", ");
    if polled.ports == 0 {
        let why = if silent.is_empty() {
            "only cabled ports that a manager has brought up have them".into()
        } else {
            format!("no answer from {examples}")
        };
        return Err(Refusal::unreachable(format!("no counters could be read: {why}")));
    } else if !silent.is_empty() {
        let nodes = rsm_text::count(silent.len(), "node");
        remark(&format!("note: no counters came from {nodes} ({examples}), so any that are shown for them are old"));
    }
    all.ports.sort_by_cached_key(|row| (row.port.node_label(), row.port.guid, row.port.port));
    session.show(&all, |all| render(all, args.node.is_some()))?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_keep_three_digits() {
        let sizes = [0.0, 999.0, 999.6, 12.5e9, 99.96e6, u64::MAX as f64].map(|size| scaled(size, "B"));
        assert_eq!(sizes, ["0 B", "999 B", "1.0 kB", "12.5 GB", "100 MB", "18.4 EB"]);
    }
}
