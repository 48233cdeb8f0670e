//! Throughput and signs of congestion, from two readings of the counters.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::inventory::Port;
use crate::port_counters;

/// Each is a second's worth, and unknown where the driver does not count it or the counter was reset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Rates {
    pub tx_gbps: Option<f64>,
    pub rx_gbps: Option<f64>,
    pub pauses_sent: Option<f64>,
    pub pauses_received: Option<f64>,
    pub cnps_sent: Option<f64>,
    pub cnps_handled: Option<f64>,
    pub ecn_marks: Option<f64>,
    pub retransmits: Option<f64>,
}

/// Totals, in the order of the fields of [`Rates`].
pub struct Reading {
    pub time: Instant,
    totals: [Option<u64>; 8],
}

/// mlx5 refreshes its pause counts only for ethtool. Those in a DCB reply are as old as the last such call.
pub fn ethtool(netdev: &str) -> Option<String> {
    let run = |program| Command::new(program).args(["-S", netdev]).stdin(Stdio::null()).output().ok();
    String::from_utf8(run("ethtool").or_else(|| run("/usr/sbin/ethtool"))?.stdout).ok()
}

fn sum(counts: impl Iterator<Item = u64>) -> Option<u64> {
    counts.reduce(u64::saturating_add)
}

/// The frames of `rx_prio3_pause`, its siblings and `rx_global_pause`.
fn pauses(statistics: &str, way: &str) -> Option<u64> {
    sum(statistics.lines().filter_map(|line| {
        let (name, count) = line.trim().split_once(": ")?;
        let scope = name.strip_prefix(way)?.strip_suffix("_pause")?;
        if scope == "_global" || scope.starts_with("_prio") { count.parse().ok() } else { None }
    }))
}

impl Reading {
    pub fn take(sysfs: &Path, port: &Port, netdev: Option<&str>, statistics: Option<&str>) -> Reading {
        let hardware = |names: &[&str]| port_counters::of_driver(sysfs, port, names);
        let [sent, received] = port_counters::bytes(sysfs, port, netdev);
        let totals = [
            sent,
            received,
            statistics.and_then(|text| pauses(text, "tx")),
            statistics.and_then(|text| pauses(text, "rx")),
            hardware(&["np_cnp_sent"]),
            hardware(&["rp_cnp_handled"]),
            hardware(&["np_ecn_marked_roce_packets"]),
            // The last is Soft-RoCE's.
            hardware(&["local_ack_timeout_err", "packet_seq_err", "roce_adp_retrans", "completer_retry_err"]),
        ];
        Reading { time: Instant::now(), totals }
    }

    pub fn since(&self, earlier: &Reading, interval: Duration) -> Rates {
        let rate = |at: usize| Some(self.totals[at]?.checked_sub(earlier.totals[at]?)? as f64 / interval.as_secs_f64());
        let gbps = |at| rate(at).map(|bytes| bytes * 8.0 / 1e9);
        Rates {
            tx_gbps: gbps(0),
            rx_gbps: gbps(1),
            pauses_sent: rate(2),
            pauses_received: rate(3),
            cnps_sent: rate(4),
            cnps_handled: rate(5),
            ecn_marks: rate(6),
            retransmits: rate(7),
        }
    }
}
