//! The rules for devices that clash with each other, differ from others of their model, or give no counters.

use std::collections::{BTreeMap, BTreeSet};

use mad_wire::Guid;
use rsm_text::{count, printable};

use super::diagnosis::Diagnosis;
use super::finding::some_of;
use super::links::model;
use super::{AgentFailure, Kind, Severity};
use crate::fabric::{Node, PortId};

/// Words of the descriptions that devices have until someone names them.
const FACTORY_NAMES: [&str; 6] = ["mellanox technologies", "nvidia", "infiniscale", "qlogic", "voltaire", "intel "];

fn end_ports(nodes: &[&Node]) -> Vec<PortId> {
    nodes.iter().flat_map(|node| node.end_ports()).map(|(id, _)| id).collect()
}

pub(super) fn duplicate_lids(diagnosis: &mut Diagnosis) {
    let mut by_lid = BTreeMap::<_, Vec<PortId>>::new();
    for (id, node, port) in diagnosis.fabric.end_ports() {
        if port.info.lid.is_unicast() && (port.is_active() || node.is_switch()) && !diagnosis.is_blamed(id) {
            for lid in port.info.lid.range(port.info.lmc) {
                by_lid.entry(lid).or_default().push(id);
            }
        }
    }
    let mut clashes: Vec<_> = by_lid.into_iter().filter(|(_, ports)| ports.len() > 1).collect();
    // With LMC, two ports clash in a run of LIDs.
    clashes.dedup_by(|later, earlier| later.1 == earlier.1);
    for (lid, ports) in clashes {
        let message = format!("LID {lid} is held by {}", some_of(ports.iter().map(|&id| diagnosis.fabric.label(id))));
        diagnosis.add(Kind::DuplicateLid, Severity::Error, &ports, message, "Have the master sweep the fabric.");
    }
}

pub(super) fn names(diagnosis: &mut Diagnosis) {
    let mut by_name = BTreeMap::<_, Vec<&Node>>::new();
    for node in diagnosis.fabric.nodes() {
        by_name.entry(node.name.trim()).or_default().push(node);
    }
    for (name, nodes) in by_name.into_iter().filter(|(name, nodes)| nodes.len() > 1 && !name.is_empty()) {
        let lower = name.to_lowercase();
        let chassis: BTreeSet<Guid> = nodes.iter().map(|node| node.info.system_image_guid).collect();
        let one_chassis = chassis.len() == 1 && !chassis.contains(&Guid(0));
        if one_chassis || FACTORY_NAMES.iter().any(|words| lower.contains(words)) {
            continue;
        }
        let guids = some_of(nodes.iter().map(|node| node.guid().to_string()));
        let message = format!("{} are called `{}`: {guids}", count(nodes.len(), "node"), printable(name));
        let action = "Give each host its own name and run rdma-ndd there, or name them in the node name map.";
        diagnosis.add(Kind::DuplicateName, Severity::Warning, &end_ports(&nodes), message, action);
    }
}

pub(super) fn firmware(diagnosis: &mut Diagnosis) {
    let mut boards = BTreeMap::<_, BTreeMap<[u32; 3], Vec<&Node>>>::new();
    for (node, firmware) in
        diagnosis.fabric.nodes().filter_map(|n| Some((n, diagnosis.evidence.firmware.get(&n.guid())?)))
    {
        boards.entry((model(node), &firmware.psid)).or_default().entry(firmware.version).or_default().push(node);
    }
    let dotted = |[major, minor, patch]: [u32; 3]| format!("{major}.{minor}.{patch}");
    for (((_, _, device), psid), mut versions) in boards.into_iter().filter(|(_, versions)| versions.len() > 1) {
        let usual = versions.iter().max_by_key(|(_, nodes)| nodes.len()).map(|(version, _)| *version);
        let Some((usual, most)) = usual.and_then(|usual| versions.remove_entry(&usual)) else { continue };
        let describe = |(version, nodes): (&[u32; 3], &Vec<&Node>)| {
            format!(
                "{} on {}",
                dotted(*version),
                some_of(nodes.iter().map(|node| diagnosis.fabric.node_label(node.guid())))
            )
        };
        let others = versions.iter().map(describe).collect::<Vec<_>>().join("; ");
        let most = count(most.len(), "node");
        let psid = printable(psid);
        let usual = dotted(usual);
        let message = format!("devices of model {device:#06x} ({psid}) have firmware {usual} on {most}, but {others}");
        let ports = end_ports(&versions.into_values().flatten().collect::<Vec<_>>());
        diagnosis.add(Kind::MixedFirmware, Severity::Warning, &ports, message, "Bring them to one version.");
    }
}

/// Whether what is known to be wrong would keep this port's replies from the manager.
fn is_behind_a_fault(diagnosis: &Diagnosis, id: PortId) -> bool {
    let snapshot = diagnosis.evidence.snapshot;
    let mut faulty = diagnosis.is_blamed(id);
    for (from, to) in [(diagnosis.fabric.local, id), (id, diagnosis.fabric.local)] {
        let Some(lid) = snapshot.lid(to) else { continue };
        let _ = snapshot.walk(from, lid, |hop| faulty |= diagnosis.loses_packets(hop.from));
    }
    faulty
}

/// Whether the way to this port or back leads through a switch that does not answer, and so may lose packets.
fn is_behind_silence(diagnosis: &Diagnosis, id: PortId) -> bool {
    let snapshot = diagnosis.evidence.snapshot;
    [(diagnosis.fabric.local, id), (id, diagnosis.fabric.local)].into_iter().any(|(from, to)| {
        let mut crosses = false;
        let end = snapshot
            .lid(to)
            .map(|lid| snapshot.walk(from, lid, |hop| crosses |= snapshot.is_silent_switch(hop.to.node)));
        crosses || matches!(end, Some(Err(why)) if diagnosis.leads_out_of_sight(why))
    })
}

/// Reports the ports whose counters could not be read, unless a known fault explains that.
pub(super) fn unread_counters(diagnosis: &mut Diagnosis) {
    let mut unreached = Vec::new();
    for failure in [AgentFailure::Stopped, AgentFailure::NoAgent] {
        let mut ports = Vec::new();
        for (&id, &how) in &diagnosis.evidence.failed_agents {
            if how != failure || diagnosis.fabric.port(id).is_none() || is_behind_a_fault(diagnosis, id) {
                continue;
            }
            if is_behind_silence(diagnosis, id) {
                unreached.push(id);
            } else {
                ports.push(id);
            }
        }
        if ports.is_empty() {
            continue;
        }
        let (severity, says, action) = match failure {
            AgentFailure::Stopped => {
                (Severity::Warning, "counters can no longer be read from", "Check whether it has hung.")
            }
            AgentFailure::NoAgent => {
                (Severity::Note, "no counters can be read from", "Only the far ends of its cables are checked.")
            }
        };
        let message = format!("{says} {}", some_of(ports.iter().map(|id| diagnosis.fabric.node_label(id.node))));
        diagnosis.add(Kind::NoCounters, severity, &ports, message, action);
    }
    if !unreached.is_empty() {
        let ports = count(unreached.len(), "port");
        let message = format!("the counters of {ports} could not be read by routes that cross a silent switch");
        diagnosis.add(Kind::NotChecked, Severity::Note, &[], message, "Run the doctor again when that switch answers.");
    }
    if diagnosis.records().next().is_none() && !diagnosis.has(Kind::NoCounters) {
        let (cause, action) = if diagnosis.evidence.has_asked_for_counters {
            ("no counters could be read", "Counters travel only between ports that a manager has brought up.")
        } else {
            ("the counters have not been read yet", "`rsmctl doctor` reads them now.")
        };
        let message = format!("{cause}, so errors and congestion were not checked");
        diagnosis.add(Kind::NotChecked, Severity::Note, &[], message, action);
    }
}
