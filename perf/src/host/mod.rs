//! `rsmctl host`: lists each host's adapters, and names those that are faulty or differ from the rest.

mod audit;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use rsm_text::{Table, count, hostlist};
use serde_json::json;

use self::audit::{HostPort, host_ports};
pub use self::audit::{audit, require_one};
use crate::error::Result;
use crate::finding::{Finding, faults, print_findings};
use crate::fleet::{self, Fleet, Hosts};
use crate::group::group;
use crate::host_info::{HostInfo, HostInfos, Memlock, own_name};
use crate::inventory::{LinkLayer, SYSFS};
use crate::output::{or_unknown, print, print_json, print_line, size};
use crate::progress::Progress;

#[derive(clap::Args, Debug)]
pub struct Args {
    #[command(flatten)]
    hosts: Hosts,
    /// Read this copy of /sys
    #[arg(long, value_name = "DIR", conflicts_with = "hosts")]
    sysfs: Option<PathBuf>,
}

/// Hosts that are alike share a row.
fn table(host_infos: &HostInfos) -> Table {
    let rows = host_ports(host_infos).into_iter().map(|HostPort { host, info, port }| {
        let memlock = info.memlock.map(|limit| match limit {
            Memlock::Unlimited => "unlimited".into(),
            Memlock::Bytes(bytes) => size(bytes),
        });
        let layer = if port.link_layer == LinkLayer::Ethernet { "Ethernet" } else { "InfiniBand" };
        let rate = if port.is_active() { or_unknown(port.rate.as_ref()) } else { "-".into() };
        let known = [port.firmware.clone(), info.driver(port), port.pcie.map(|pcie| pcie.to_string()), memlock];
        ((port.name(), layer, &port.state, rate, known.map(or_unknown)), host)
    });
    let mut table = Table::new(&["HOST", "PORT", "LINK", "STATE", "RATE", "FIRMWARE", "DRIVER", "PCIE", "MEMLOCK"]);
    for ((port, layer, state, rate, [firmware, driver, pcie, memlock]), hosts) in group(rows) {
        table.row(&[&hostlist::compress(hosts), &port, &layer, state, &rate, &firmware, &driver, &pcie, &memlock]);
    }
    table
}

fn to_json(host_infos: &HostInfos, findings: &[Finding]) -> serde_json::Value {
    let ports = host_ports(host_infos).into_iter().map(|HostPort { host, info, port }| {
        json!({
            "host": host, "device": port.device, "port": port.port, "link_layer": port.link_layer,
            "state": port.state, "rate": port.rate, "data_gbps": port.data_gbps(), "board": port.board,
            "firmware": port.firmware, "driver": port.driver, "driver_version": port.driver_version,
            "kernel": info.kernel, "pcie": port.pcie, "pcie_capable": port.pcie_capable, "memlock": info.memlock,
        })
    });
    json!({ "ports": ports.collect::<Vec<_>>(), "findings": findings })
}

/// Says whether all is well.
pub fn run(args: &Args, json: bool) -> Result<bool> {
    let host_infos = match &args.hosts.hosts {
        Some(list) => {
            let progress = if json { Progress::hidden() } else { Progress::shown() };
            Fleet::start(&fleet::names(list)?, args.hosts.commands()?, &progress).1
        }
        None => vec![(own_name(), Ok(HostInfo::read(args.sysfs.as_deref().unwrap_or(Path::new(SYSFS)))?))],
    };
    require_one(&host_infos)?;
    let findings = audit(&host_infos);
    if json {
        print_json(&to_json(&host_infos, &findings));
    } else {
        print(format_args!("{}\n", table(&host_infos)));
        print_findings(&findings);
        print_line(&format!("{} on {}", count(faults(&findings), "problem"), count(host_infos.len(), "host")));
    }
    Ok(faults(&findings) == 0)
}
