//! What is wrong with a port, and which ports differ from those of similar hosts.

use std::collections::BTreeSet;

use rsm_text::{count, hostlist};

use crate::error::{Error, Result};
use crate::finding::{Finding, Severity};
use crate::group::group;
use crate::host_info::{HostInfo, HostInfos, Memlock};
use crate::inventory::{LinkLayer, Port};
use crate::nccl::gid_index_fault;
use crate::output::{or_unknown, size};

/// MPI and NCCL register far more than the 8 MiB that many systems allow by default.
const ENOUGH_MEMLOCK: u64 = 1 << 30;

/// The data rate of 4x QDR. Adapters since 2008 reach it, and a bad cable often trains to less on every host alike.
const LEAST_GBPS: f64 = 32.0;

/// A port, with the host that it is in.
#[derive(Clone, Copy)]
pub(super) struct HostPort<'a> {
    pub host: &'a str,
    pub info: &'a HostInfo,
    pub port: &'a Port,
}

pub(super) fn host_ports(host_infos: &HostInfos) -> Vec<HostPort<'_>> {
    let reached = host_infos.iter().filter_map(|(host, info)| Some((host, info.as_ref().ok()?)));
    reached.flat_map(|(host, info)| info.ports.iter().map(move |port| HostPort { host, info, port })).collect()
}

/// `node[01-03] mlx5_0:1, node07 mlx5_1:1`.
fn name_all(host_ports: &[HostPort]) -> String {
    let by_port = group(host_ports.iter().map(|at| (at.port.name(), at.host)));
    by_port
        .into_iter()
        .map(|(port, hosts)| format!("{} {port}", hostlist::compress(hosts)))
        .collect::<Vec<_>>()
        .join(", ")
}

fn finding(severity: Severity, kind: &str, host_ports: &[HostPort], what: &str, action: &str) -> Finding {
    Finding::new(severity, kind, format!("{}: {what}", name_all(host_ports)), action)
        .about(host_ports.iter().map(|at| format!("{} {}", at.host, at.port.name())))
}

/// What is wrong with one port. Ports with equal faults share a finding.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PortFault {
    severity: Severity,
    kind: &'static str,
    what: String,
    action: &'static str,
}

/// `is_cabled` says whether the port is evidently meant to be up.
fn state_fault(port: &Port, is_cabled: bool) -> Option<PortFault> {
    let (severity, kind, action) = match port.state.as_str() {
        "ACTIVE" => return None,
        "INIT" | "ARMED" => {
            (Severity::Error, "no_manager", "The link is up but not configured: start rsm on this subnet.")
        }
        _ if is_cabled => (Severity::Error, "port_down", "Check the cable and the switch's port."),
        _ => (Severity::Note, "port_down", "No host uses this port, so it may have no cable."),
    };
    let what = format!("the port is {} ({})", port.state, or_unknown(port.physical_state.as_ref()));
    Some(PortFault { severity, kind, what, action })
}

fn verbs_fault(port: &Port) -> Option<PortFault> {
    if !port.is_active() {
        return None;
    }
    Some(PortFault { severity: Severity::Error, kind: "no_verbs", what: port.verbs_error.clone()?, action: "" })
}

fn rate_fault(port: &Port) -> Option<PortFault> {
    let is_slow = port.data_gbps().is_some_and(|gbps| gbps < LEAST_GBPS);
    if !(port.is_active() && port.link_layer == LinkLayer::InfiniBand && is_slow) {
        return None;
    }
    // Only PCIe 3 and later shows that the adapter is younger than QDR.
    let is_recent = port.pcie_capable.is_some_and(|capable| capable.gigatransfers >= 8.0);
    Some(PortFault {
        severity: if is_recent { Severity::Warning } else { Severity::Note },
        kind: "low_rate",
        what: format!("the rate is only {}", or_unknown(port.rate.as_ref())),
        action: "Reseat or replace the cable; `rsmctl doctor` shows what both of its ends can do.",
    })
}

fn pcie_fault(port: &Port) -> Option<PortFault> {
    let pcie = port.pcie?;
    let is_bottleneck = port.is_active() && port.data_gbps().is_some_and(|link| pcie.data_gbps() < 0.95 * link);
    let effect =
        if is_bottleneck { format!(", which limits the port to {:.0} Gb/s", pcie.data_gbps()) } else { String::new() };
    match port.pcie_capable {
        Some(capable) if capable.data_gbps() > pcie.data_gbps() => Some(PortFault {
            severity: if is_bottleneck { Severity::Warning } else { Severity::Note },
            kind: "pcie_degraded",
            what: format!("PCIe runs at {pcie} of the adapter's {capable}{effect}"),
            action: "Reseat the adapter or move it to a faster slot, and check the slot's settings in the BIOS.",
        }),
        _ if is_bottleneck => {
            let what = format!("PCIe is {pcie}{effect}");
            Some(PortFault { severity: Severity::Note, kind: "pcie_limit", what, action: "" })
        }
        _ => None,
    }
}

/// Judges each port by itself. Only whether a port that is down should be up is taken from the other hosts.
fn port_faults(host_ports: &[HostPort], findings: &mut Vec<Finding>) {
    // An adapter that was replaced, or is in the wrong mode, still has its place in the server.
    let places = |at: &HostPort| {
        let in_server = at.info.model.as_ref().map(|model| format!("{model} {}", at.port.name()));
        position(at).into_iter().chain(in_server)
    };
    let up: BTreeSet<_> = host_ports.iter().filter(|at| at.port.is_active()).flat_map(places).collect();
    let mut faults = Vec::new();
    for at in host_ports {
        let is_cabled = places(at).any(|place| up.contains(&place)) || !at.info.ports.iter().any(Port::is_active);
        let found = [state_fault(at.port, is_cabled), verbs_fault(at.port), rate_fault(at.port), pcie_fault(at.port)];
        faults.extend(found.into_iter().flatten().map(|fault| (fault, *at)));
    }
    for (PortFault { severity, kind, what, action }, host_ports) in group(faults) {
        findings.push(finding(severity, kind, &host_ports, &what, action));
    }
}

/// A property that similar ports should share.
struct Property {
    kind: &'static str,
    name: &'static str,
    /// Which ports are alike.
    class: fn(&HostPort) -> Option<String>,
    /// The value, and its merit where more is better.
    value: fn(&HostPort) -> Option<(String, f64)>,
    action: &'static str,
}

/// Hosts of one model cable the same port to the same network.
fn position(at: &HostPort) -> Option<String> {
    Some(format!("{:?} {:?} {}", at.port.board, at.port.link_layer, at.port.name()))
}

const PROPERTIES: [Property; 4] = [
    Property {
        kind: "odd_rate",
        name: "the rate",
        class: position,
        value: |at| if at.port.is_active() { at.port.rate.clone().zip(at.port.data_gbps()) } else { None },
        action: "Reseat or replace the cable; `rsmctl doctor` shows both of its ends.",
    },
    Property {
        kind: "odd_pcie",
        name: "PCIe",
        class: position,
        value: |at| at.port.pcie.map(|pcie| (pcie.to_string(), pcie.data_gbps())),
        action: "Compare the slot and the BIOS settings with the other hosts'.",
    },
    Property {
        kind: "odd_firmware",
        name: "the firmware",
        class: |at| at.port.board.clone(),
        value: |at| Some((at.port.firmware.clone()?, 0.0)),
        action: "Put the same firmware on every adapter of this model.",
    },
    Property {
        kind: "odd_driver",
        name: "the driver",
        class: |at| at.port.driver.clone(),
        value: |at| Some((at.info.driver(at.port)?, 0.0)),
        action: "Install the same driver on every host.",
    },
];

/// Reports the ports whose value differs from the commonest one among similar ports. Of equally common values, the best
/// counts as normal.
fn find_outliers(host_ports: &[HostPort], property: &Property, findings: &mut Vec<Finding>) {
    for alike in group(host_ports.iter().filter_map(|at| Some(((property.class)(at)?, *at)))).into_values() {
        let valued =
            alike.into_iter().filter_map(|at| (property.value)(&at).map(|(value, merit)| ((merit as u64, value), at)));
        let mut values: Vec<_> = group(valued).into_iter().collect();
        values.sort_by_key(|((merit, _), host_ports)| (host_ports.len(), *merit));
        let Some(((_, norm), normal)) = values.pop() else { continue };
        for ((_, value), odd) in values {
            let what = format!("{} is {value}, and {norm} on {}", property.name, count(normal.len(), "similar port"));
            findings.push(finding(Severity::Warning, property.kind, &odd, &what, property.action));
        }
    }
}

/// An adapter that has fallen off the bus leaves no trace but the count. It also renumbers the ones after it.
fn missing_ports(host_infos: &HostInfos, findings: &mut Vec<Finding>) {
    let reached = host_infos.iter().filter_map(|(host, info)| Some((host.as_str(), info.as_ref().ok()?)));
    // Ethernet ports beside InfiniBand ones are mostly for management, and vary.
    let layer = host_ports(host_infos).iter().map(|at| at.port.link_layer).min();
    let ports = |info: &HostInfo| info.ports.iter().filter(|port| Some(port.link_layer) == layer).count();
    for (model, alike) in group(reached.map(|(host, info)| (&info.model, (ports(info), host)))) {
        let by_count = group(alike);
        let Some((&norm, normal)) = by_count.iter().max_by_key(|(ports, hosts)| (hosts.len(), **ports)) else {
            continue;
        };
        for (&ports, hosts) in by_count.range(..norm) {
            let names = hostlist::compress(hosts.iter().copied());
            let similar = count(normal.len(), "similar host");
            let message = format!("{names}: {}, but {norm} on {similar}", count(ports, "port"));
            let action =
                "Look for the missing adapter with lspci and dmesg. If hosts differ by design, check each kind apart.";
            // With no model or no majority to go by, the hosts may not be meant to be alike.
            let severity =
                if model.is_some() && normal.len() > hosts.len() { Severity::Warning } else { Severity::Note };
            findings.push(Finding::new(severity, "missing_port", message, action).about(hosts.iter().copied()));
        }
    }
}

fn gid_indexes(host_ports: &[HostPort], findings: &mut Vec<Finding>) {
    let used = host_ports.iter().filter(|at| at.info.nccl.uses(at.port));
    let faults = used.filter_map(|at| Some((gid_index_fault(at.info.nccl.gid_index?, &at.port.gids)?, *at)));
    for ((what, action), host_ports) in group(faults) {
        findings.push(finding(Severity::Error, "gid_index", &host_ports, &what, &action));
    }
}

/// Gives all findings about these hosts, the worst first.
pub fn audit(host_infos: &HostInfos) -> Vec<Finding> {
    let mut findings = Vec::new();
    let lost = host_infos.iter().filter_map(|(host, info)| Some((info.as_ref().err()?.to_string(), host.as_str())));
    for (reason, hosts) in group(lost) {
        let message = format!("{}: {reason}", hostlist::compress(hosts.iter().copied()));
        let action = "Each host needs an adapter, a login with no password, and rsmctl (see --remote-program).";
        findings.push(Finding::new(Severity::Error, "host_unchecked", message, action).about(hosts));
    }
    let host_ports = host_ports(host_infos);
    port_faults(&host_ports, &mut findings);
    gid_indexes(&host_ports, &mut findings);
    for property in &PROPERTIES {
        find_outliers(&host_ports, property, &mut findings);
    }
    missing_ports(host_infos, &mut findings);
    let limits = host_infos.iter().filter_map(|(host, info)| match info.as_ref().ok()?.memlock? {
        Memlock::Bytes(bytes) if bytes < ENOUGH_MEMLOCK => Some((bytes, host.as_str())),
        _ => None,
    });
    for (bytes, hosts) in group(limits) {
        let message = format!("{}: the memlock limit is {}", hostlist::compress(hosts.iter().copied()), size(bytes));
        let action =
            "Put `* - memlock unlimited` in /etc/security/limits.conf, and LimitMEMLOCK=infinity in slurmd's unit.";
        findings.push(Finding::new(Severity::Warning, "low_memlock", message, action).about(hosts));
    }
    findings.sort_by_key(|finding| finding.severity);
    findings
}

/// An error if no host could be read.
pub fn require_one(host_infos: &HostInfos) -> Result<()> {
    if host_infos.iter().any(|(_, info)| info.is_ok()) {
        return Ok(());
    }
    let reasons: Vec<_> = audit(host_infos).into_iter().take(3).map(|finding| finding.message).collect();
    Err(Error::Unreachable(format!("no host could be checked. {}", reasons.join("; "))))
}
