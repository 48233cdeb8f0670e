//! The rules for whether hosts are served: a manager that calls itself master may answer nobody, and this host's other
//! subnets may have no manager at all.

use mad_wire::Lid;
use mad_wire::smp::SmState;
use rsm_text::{count, printable};

use super::diagnosis::Diagnosis;
use super::{Finding, Kind, Severity};
use crate::fabric::PortId;

/// A port of this host that leads to another subnet, whose manager was not found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OtherSubnet {
    /// Such as `mlx5_1:1`.
    pub port: String,
    pub fault: SubnetFault,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SubnetFault {
    /// The port is not Active, or has no SM LID.
    NotBroughtUp,
    /// The port is Active, and nothing answers at the SM LID that it holds.
    ManagerGone(Lid),
    /// Why the port could not be opened.
    NotChecked(String),
}

/// The master's SA has not answered a query as it should.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SaFailure {
    pub master: PortId,
    /// It follows "its SA".
    pub cause: String,
}

impl OtherSubnet {
    pub fn finding(&self) -> Finding {
        let port = printable(&self.port);
        let start = format!("Run one rsm for each subnet: `systemctl enable --now rsm@{port}.service`.");
        let (kind, severity, what, action) = match &self.fault {
            SubnetFault::NotBroughtUp => (Kind::NoManager, Severity::Warning, "that has no manager".into(), start),
            SubnetFault::ManagerGone(lid) => {
                let what = format!("whose manager, at LID {lid}, no longer answers");
                (Kind::NoManager, Severity::Warning, what, start)
            }
            SubnetFault::NotChecked(why) => {
                let what = format!("that could not be checked: {}", printable(why));
                (Kind::NotChecked, Severity::Note, what, format!("Run `rsmctl doctor -g {port}` as root."))
            }
        };
        let message = format!("this host's port {port} is cabled into a subnet {what}");
        Finding { kind, severity, message, action, ports: Vec::new() }
    }
}

pub(super) fn check(diagnosis: &mut Diagnosis) {
    let evidence = diagnosis.evidence;
    let fabric = diagnosis.fabric;
    diagnosis.findings.extend(evidence.other_subnets.iter().map(OtherSubnet::finding));
    if let Some(SaFailure { master, cause }) = &evidence.sa_failure {
        let name = fabric.label(*master);
        let message = format!("the manager on {name} is master, but its SA {cause}, so new connections may fail");
        let action = "Read that manager's log. Unless it is only busy, stop it, so that a standby takes over.";
        diagnosis.add(Kind::SaNotServing, Severity::Error, &[*master], message, action);
    }
    sm_lids(diagnosis);
}

/// A port sends its SA queries and its traps to its SM LID. An rsm master watches that itself.
fn sm_lids(diagnosis: &mut Diagnosis) {
    let snapshot = diagnosis.evidence.snapshot;
    let fabric = diagnosis.fabric;
    let Some(master) = snapshot.peers.iter().find(|peer| peer.is(SmState::Master)) else { return };
    if diagnosis.has(Kind::TwoMasters) {
        return;
    }
    let mut misled = Vec::new();
    for (id, _, port) in fabric.end_ports().filter(|(_, _, port)| port.is_active() && port.info.lid.is_unicast()) {
        let sm_lid = port.info.master_sm_lid;
        if sm_lid != master.lid && snapshot.by_lid(sm_lid) != Some(master.port) {
            misled.push((id, sm_lid));
        }
    }
    if let Some(&(first, sm_lid)) = misled.first() {
        let name = fabric.label(master.port);
        let ports = count(misled.len(), "port");
        let example = fabric.label(first);
        let message = format!(
            "the master is on {name}, at LID {}, but the SM LID differs on {ports}: {example} has {sm_lid}",
            master.lid
        );
        let ports: Vec<PortId> = misled.iter().map(|port| port.0).collect();
        let action = "Their queries and traps go astray. If that outlasts the master's sweep, restart or stop it.";
        diagnosis.add(Kind::WrongSmLid, Severity::Error, &ports, message, action);
    }
}
