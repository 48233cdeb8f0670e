//! `rsmctl roce`: whether the local RoCE ports are set up to lose nothing. It only reads.

mod audit;
mod dcb;
mod rates;
mod settings;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use rsm_text::Table;
use serde::Serialize;
use serde_json::json;

use self::audit::{Audit, Bypass, Intent, Verdict, ranges};
use self::rates::{Rates, Reading};
use self::settings::{Settings, Trust};
use crate::error::{Error, Result};
use crate::finding::print_findings;
use crate::group::group;
use crate::inventory::{self, LinkLayer, Port, SYSFS};
use crate::nccl::Nccl;
use crate::output::{or_unknown, print, print_json, print_line};

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The priority that RoCE is meant to have [default: the one that its traffic class maps to]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(0..8))]
    priority: Option<u8>,
    /// The application's traffic class [default: NCCL_IB_TC, or else the driver's or rdma_cm's]
    #[arg(short = 'T', long, alias = "tclass", value_name = "CLASS")]
    tos: Option<u8>,
    /// Audit only this adapter or port
    #[arg(short = 'd', long, value_name = "DEVICE")]
    ib_dev: Option<String>,
    /// Go on printing the rates, once a second
    #[arg(short, long)]
    follow: bool,
    /// Read this copy of /sys, and do not ask the kernel
    #[arg(long, value_name = "DIR")]
    sysfs: Option<PathBuf>,
}

#[derive(Serialize)]
struct Examined {
    #[serde(flatten)]
    settings: Settings,
    #[serde(flatten)]
    audit: Audit,
    rates: Rates,
}

fn roce_ports(sysfs: &Path, device: Option<&str>) -> Result<Vec<Port>> {
    let mut ports = inventory::ports(sysfs)?;
    ports.retain(|port| port.link_layer == LinkLayer::Ethernet && device.is_none_or(|name| port.is_called(name)));
    // A spare port with no cable is no fault.
    if device.is_none() && ports.iter().any(Port::is_active) {
        ports.retain(Port::is_active);
    }
    match device {
        _ if !ports.is_empty() => Ok(ports),
        Some(name) => Err(Error::Unreachable(format!("no RoCE port is called {name}; `rsmctl host` lists the ports"))),
        None => Err(Error::Unreachable("no RoCE port: every RDMA port here is InfiniBand".into())),
    }
}

fn describe(Examined { settings, audit, .. }: &Examined) -> String {
    let on =
        |priorities: &Option<Vec<u8>>| or_unknown(priorities.as_ref().map(|list| format!("on for {}", ranges(list))));
    let map = group(settings.dscp_to_priority.iter().map(|(&dscp, &priority)| (priority, dscp)));
    let map: Vec<_> = map.iter().map(|(priority, dscps)| format!("{} -> {priority}", ranges(dscps))).collect();
    let (trust, map) = match settings.trust {
        Some(Trust::Dscp) => ("dscp", map.join("; ")),
        Some(Trust::Pcp) => ("pcp", "not used".into()),
        None => ("unknown", "unknown".into()),
    };
    let [class, dscp, priority] = [audit.traffic_class, audit.dscp, audit.priority].map(or_unknown);
    let mut rows = vec![
        ("traffic", format!("class {class} -> DSCP {dscp} -> priority {priority}")),
        ("trust", trust.into()),
        ("DSCP to priority", map),
        ("PFC", on(&settings.pfc)),
        ("ECN roce_np", on(&settings.roce_np)),
        ("ECN roce_rp", on(&settings.roce_rp)),
        ("CNP's DSCP", or_unknown(settings.cnp_dscp)),
        ("MTU", format!("{}, from the interface's {}", or_unknown(settings.mtu), or_unknown(settings.netdev_mtu))),
    ];
    if let Some(Bypass { traffic_class, dscp, priority }) = audit.bypass {
        let chain = format!("class {traffic_class} -> DSCP {dscp} -> priority {}", or_unknown(priority));
        rows.insert(1, ("bypassing the driver", chain));
    }
    rows.extend(settings.gids.iter().map(|gid| ("address", format!("{gid} on {}", or_unknown(gid.netdev.as_ref())))));
    rows.extend(audit.switch.iter().map(|line| ("the switch must", line.clone())));
    let mut table = Table::new(&[]);
    for (name, value) in &rows {
        table.row(&[&format!("  {name}"), value]);
    }
    let title = format!("{} on {}, {}", settings.name(), or_unknown(settings.netdev.as_ref()), settings.state);
    format!("{}{table}\n", rsm_text::printable(&title))
}

fn rate_table(examined: &[Examined]) -> Table {
    let mut table = Table::new(&[
        "PORT",
        "TX Gb/s",
        "RX Gb/s",
        "PAUSE TX/s",
        "PAUSE RX/s",
        "CNP TX/s",
        "CNP RX/s",
        "ECN MARKS/s",
        "RETRANSMITS/s",
    ]);
    for Examined { settings, rates: r, .. } in examined {
        let [tx, rx] = [r.tx_gbps, r.rx_gbps].map(|rate| or_unknown(rate.map(|rate| format!("{rate:.2}"))));
        let counts = [r.pauses_sent, r.pauses_received, r.cnps_sent, r.cnps_handled, r.ecn_marks, r.retransmits];
        let [a, b, c, d, e, f] = counts.map(|rate| or_unknown(rate.map(f64::ceil)));
        table.row(&[&settings.name(), &tx, &rx, &a, &b, &c, &d, &e, &f]);
    }
    table
}

/// Says whether no fault was found.
pub fn run(args: &Args, json: bool) -> Result<bool> {
    let sysfs = args.sysfs.as_deref().unwrap_or(Path::new(SYSFS));
    // A copy may be another host's, and this kernel's interface of the same name has nothing to do with it.
    let live = sysfs == Path::new(SYSFS);
    let dcb = |netdev: &str| if live { dcb::query(netdev) } else { Err(io::Error::other("sysfs does not hold them")) };
    let ports = roce_ports(sysfs, args.ib_dev.as_deref())?;
    let nccl = Nccl::read();
    let examine = |port| {
        let settings = Settings::read(sysfs, port, &dcb);
        let (class, gid_index) = if nccl.uses(port) { (nccl.traffic_class, nccl.gid_index) } else { (None, None) };
        let audit = audit::audit(&settings, Intent { class: args.tos.or(class), priority: args.priority, gid_index });
        Examined { settings, audit, rates: Rates::default() }
    };
    let mut examined: Vec<_> = ports.iter().map(examine).collect();

    let read = |(port, examined): (&Port, &Examined)| {
        let netdev = examined.settings.netdev.as_deref();
        let statistics = if live { netdev.and_then(rates::ethtool) } else { None };
        Reading::take(sysfs, port, netdev, statistics.as_deref())
    };
    let mut readings: Vec<_> = ports.iter().zip(&examined).map(read).collect();
    let mut sample = |examined: &mut [Examined]| {
        thread::sleep(INTERVAL);
        for ((port, examined), earlier) in ports.iter().zip(examined).zip(&mut readings) {
            let now = read((port, examined));
            examined.rates = now.since(earlier, now.time - earlier.time);
            *earlier = now;
        }
    };
    sample(&mut examined);

    let mut findings: Vec<_> = examined.iter().flat_map(|port| port.audit.findings.clone()).collect();
    findings.sort_by_key(|finding| finding.severity);
    let any = |verdict| examined.iter().any(|port| port.audit.verdict == verdict);
    let faulty = any(Verdict::Faulty);
    let unknown = any(Verdict::Unknown);
    if !json {
        print(examined.iter().map(describe).collect::<String>());
        print(format_args!("{}\n", rate_table(&examined)));
        print_findings(&findings);
        print_line(match (faulty, unknown) {
            (true, _) => "FAULTY: fix the settings above",
            (_, true) => "UNKNOWN: no fault found, but not everything could be checked",
            _ => "LOSSLESS on this host's side; the switch has to match",
        });
    }
    let report = |examined: &[Examined]| json!({ "ports": examined, "findings": findings });
    if json && !args.follow {
        print_json(&report(&examined));
    }
    if args.follow {
        loop {
            let is_being_read = if json { print_json(&report(&examined)) } else { print("\n") };
            if !is_being_read {
                break;
            }
            sample(&mut examined);
            if !json {
                print(rate_table(&examined));
            }
        }
    }
    Ok(!faulty)
}
