//! What is wrong with a port, and which ports differ from their like.

use std::collections::BTreeSet;

use rsm_text::{count, hostlist};

use crate::error::{Error, Result};
use crate::finding::{Finding, Severity};
use crate::group::group;
use crate::inventory::{LinkLayer, Port};
use crate::nccl::gid_index_fault;
use crate::output::{or_unknown, size};
use crate::survey::{Memlock, Survey, Surveys};

/// MPI and NCCL register far more than the 8 MiB that many systems allow by default.
const ENOUGH_MEMLOCK: u64 = 1 << 30;

/// The data rate of 4x QDR. Adapters since 2008 reach it, and a bad cable often trains to less on every host alike.
const LEAST_GBPS: f64 = 32.0;

/// A port, with the host that it is in.
#[derive(Clone, Copy)]
pub(super) struct Seat<'a> {
    pub host: &'a str,
    pub survey: &'a Survey,
    pub port: &'a Port,
}

pub(super) fn seats(surveys: &Surveys) -> Vec<Seat<'_>> {
    let reached = surveys.iter().filter_map(|(host, survey)| Some((host, survey.as_ref().ok()?)));
    reached.flat_map(|(host, survey)| survey.ports.iter().map(move |port| Seat { host, survey, port })).collect()
}

/// `node[01-03] mlx5_0:1, node07 mlx5_1:1`.
fn name_all(seats: &[Seat]) -> String {
    let by_port = group(seats.iter().map(|seat| (seat.port.name(), seat.host)));
    by_port
        .into_iter()
        .map(|(port, hosts)| format!("{} {port}", hostlist::compress(hosts)))
        .collect::<Vec<_>>()
        .join(", ")
}

fn finding(severity: Severity, kind: &str, seats: &[Seat], what: &str, action: &str) -> Finding {
    Finding::new(severity, kind, format!("{}: {what}", name_all(seats)), action)
        .about(seats.iter().map(|seat| format!("{} {}", seat.host, seat.port.name())))
}

/// What is wrong with a port taken alone. `cabled` says whether it is evidently meant to be up.
fn port_faults(port: &Port, cabled: bool) -> Vec<(Severity, &'static str, String, &'static str)> {
    let mut found = Vec::new();
    let state = format!("the port is {} ({})", port.state, or_unknown(port.physical_state.as_ref()));
    match port.state.as_str() {
        "ACTIVE" => {}
        "INIT" | "ARMED" => {
            found.push((
                Severity::Error,
                "no_manager",
                state,
                "The link is up but not configured: start rsm on this subnet.",
            ));
        }
        _ if cabled => found.push((Severity::Error, "port_down", state, "Check the cable and the switch's port.")),
        _ => found.push((Severity::Note, "port_down", state, "No host uses this port, so it may have no cable.")),
    }
    if let Some(error) = port.verbs_error.as_ref().filter(|_| port.is_active()) {
        found.push((Severity::Error, "no_verbs", error.clone(), ""));
    }
    if port.is_active()
        && port.link_layer == LinkLayer::InfiniBand
        && port.data_gbps().is_some_and(|gbps| gbps < LEAST_GBPS)
    {
        // Only PCIe 3 and later shows that the adapter is younger than QDR.
        let is_recent = port.pcie_capable.is_some_and(|capable| capable.gigatransfers >= 8.0);
        found.push((
            if is_recent { Severity::Warning } else { Severity::Note },
            "low_rate",
            format!("the rate is only {}", or_unknown(port.rate.as_ref())),
            "Reseat or replace the cable; `rsmctl doctor` shows what both of its ends can do.",
        ));
    }
    if let Some(pcie) = port.pcie {
        let limits = port.is_active() && port.data_gbps().is_some_and(|link| pcie.data_gbps() < 0.95 * link);
        let effect =
            if limits { format!(", which limits the port to {:.0} Gb/s", pcie.data_gbps()) } else { String::new() };
        match port.pcie_capable.filter(|capable| capable.data_gbps() > pcie.data_gbps()) {
            Some(capable) => found.push((
                if limits { Severity::Warning } else { Severity::Note },
                "pcie_degraded",
                format!("PCIe runs at {pcie} of the adapter's {capable}{effect}"),
                "Reseat the adapter or move it to a faster slot, and check the slot's settings in the BIOS.",
            )),
            None if limits => found.push((Severity::Note, "pcie_limit", format!("PCIe is {pcie}{effect}"), "")),
            None => {}
        }
    }
    found
}

/// A property that like ports should share.
struct Trait {
    kind: &'static str,
    name: &'static str,
    /// Which ports are alike.
    class: fn(&Seat) -> Option<String>,
    /// The value, and its merit where more is better.
    value: fn(&Seat) -> Option<(String, f64)>,
    action: &'static str,
}

/// Hosts of one model cable the same port to the same network.
fn position(seat: &Seat) -> Option<String> {
    Some(format!("{:?} {:?} {}", seat.port.board, seat.port.link_layer, seat.port.name()))
}

const TRAITS: [Trait; 4] = [
    Trait {
        kind: "odd_rate",
        name: "the rate",
        class: position,
        value: |seat| Some((seat.port.rate.clone().filter(|_| seat.port.is_active())?, seat.port.data_gbps()?)),
        action: "Reseat or replace the cable; `rsmctl doctor` shows both of its ends.",
    },
    Trait {
        kind: "odd_pcie",
        name: "PCIe",
        class: position,
        value: |seat| seat.port.pcie.map(|pcie| (pcie.to_string(), pcie.data_gbps())),
        action: "Compare the slot and the BIOS settings with the other hosts'.",
    },
    Trait {
        kind: "odd_firmware",
        name: "the firmware",
        class: |seat| seat.port.board.clone(),
        value: |seat| Some((seat.port.firmware.clone()?, 0.0)),
        action: "Put the same firmware on every adapter of this model.",
    },
    Trait {
        kind: "odd_driver",
        name: "the driver",
        class: |seat| seat.port.driver.clone(),
        value: |seat| Some((seat.survey.driver(seat.port)?, 0.0)),
        action: "Install the same driver on every host.",
    },
];

/// The commonest value is the norm, and of equally common ones the best.
fn odd_ones(seats: &[Seat], of: &Trait, findings: &mut Vec<Finding>) {
    for alike in group(seats.iter().filter_map(|seat| Some(((of.class)(seat)?, *seat)))).into_values() {
        let valued =
            alike.into_iter().filter_map(|seat| (of.value)(&seat).map(|(value, merit)| ((merit as u64, value), seat)));
        let mut values: Vec<_> = group(valued).into_iter().collect();
        values.sort_by_key(|((merit, _), seats)| (seats.len(), *merit));
        let Some(((_, norm), normal)) = values.pop() else { continue };
        for ((_, value), odd) in values {
            let what = format!("{} is {value}, and {norm} on {}", of.name, count(normal.len(), "like port"));
            findings.push(finding(Severity::Warning, of.kind, &odd, &what, of.action));
        }
    }
}

/// An adapter that has fallen off the bus leaves no trace but the count. It also renumbers the ones after it.
fn missing_ports(surveys: &Surveys, findings: &mut Vec<Finding>) {
    let reached = surveys.iter().filter_map(|(host, survey)| Some((host.as_str(), survey.as_ref().ok()?)));
    // Ethernet ports beside InfiniBand ones are mostly for management, and vary.
    let layer = seats(surveys).iter().map(|seat| seat.port.link_layer).min();
    let ports = |survey: &Survey| survey.ports.iter().filter(|port| Some(port.link_layer) == layer).count();
    for (model, alike) in group(reached.map(|(host, survey)| (&survey.model, (ports(survey), host)))) {
        let by_count = group(alike);
        let Some((&norm, normal)) = by_count.iter().max_by_key(|(ports, hosts)| (hosts.len(), **ports)) else {
            continue;
        };
        for (&ports, hosts) in by_count.range(..norm) {
            let names = hostlist::compress(hosts.iter().copied());
            let like = count(normal.len(), "like host");
            let message = format!("{names}: {} against {norm} on {like}", count(ports, "port"));
            let action =
                "Look for the missing adapter with lspci and dmesg. If hosts differ by design, check each kind apart.";
            // With no model or no majority to go by, the hosts may not be meant to be alike.
            let severity =
                if model.is_some() && normal.len() > hosts.len() { Severity::Warning } else { Severity::Note };
            findings.push(Finding::new(severity, "missing_port", message, action).about(hosts.iter().copied()));
        }
    }
}

fn gid_indexes(seats: &[Seat], findings: &mut Vec<Finding>) {
    let used = seats.iter().filter(|seat| seat.survey.nccl.uses(seat.port));
    let faults = used.filter_map(|seat| Some((gid_index_fault(seat.survey.nccl.gid_index?, &seat.port.gids)?, *seat)));
    for ((what, action), seats) in group(faults) {
        findings.push(finding(Severity::Error, "gid_index", &seats, &what, &action));
    }
}

/// Worst first.
pub fn audit(surveys: &Surveys) -> Vec<Finding> {
    let mut findings = Vec::new();
    let lost = surveys.iter().filter_map(|(host, survey)| Some((survey.as_ref().err()?.to_string(), host.as_str())));
    for (reason, hosts) in group(lost) {
        let message = format!("{}: {reason}", hostlist::compress(hosts.iter().copied()));
        let action = "Each host needs an adapter, a login with no password, and rsmctl (see --remote-program).";
        findings.push(Finding::new(Severity::Error, "host_unchecked", message, action).about(hosts));
    }
    let seats = seats(surveys);
    // An adapter that was replaced, or is in the wrong mode, still has its place in the server.
    let places = |seat: &Seat| {
        let in_server = seat.survey.model.as_ref().map(|model| format!("{model} {}", seat.port.name()));
        position(seat).into_iter().chain(in_server)
    };
    let up: BTreeSet<_> = seats.iter().filter(|seat| seat.port.is_active()).flat_map(places).collect();
    let faults = seats.iter().flat_map(|seat| {
        let cabled = places(seat).any(|place| up.contains(&place)) || !seat.survey.ports.iter().any(Port::is_active);
        port_faults(seat.port, cabled).into_iter().map(|fault| (fault, *seat))
    });
    for ((severity, kind, what, action), seats) in group(faults) {
        findings.push(finding(severity, kind, &seats, &what, action));
    }
    gid_indexes(&seats, &mut findings);
    TRAITS.iter().for_each(|of| odd_ones(&seats, of, &mut findings));
    missing_ports(surveys, &mut findings);
    let limits = surveys.iter().filter_map(|(host, survey)| match survey.as_ref().ok()?.memlock? {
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

/// An error if no host could be surveyed.
pub fn require_one(surveys: &Surveys) -> Result<()> {
    if surveys.iter().any(|(_, survey)| survey.is_ok()) {
        return Ok(());
    }
    let reasons: Vec<_> = audit(surveys).into_iter().take(3).map(|finding| finding.message).collect();
    Err(Error::Unreachable(format!("no host could be checked. {}", reasons.join("; "))))
}
