//! Each fault gives one finding, on the right cable, and a healthy fabric gives none.

mod counters;
mod healthy;
mod inventory;
mod programming;

use simfabric::{Blueprint, NodeSpec, PortRef, Sim};
use sm_api::Request;
use sm_config::Config;
use sm_core::health::{Kind, Report, Severity};
use sm_daemon::{Mode, Store};

use crate::counters::{ask, poll};
use crate::lab::{Lab, Manager, wait};

pub async fn doctor(manager: &Manager) -> Report {
    poll(manager).await;
    wait(2.0).await;
    poll(manager).await;
    ask(manager, Request::Doctor { cabling: true }).await
}

pub async fn watcher(sim: &Sim) -> Manager {
    let watcher = Manager::start(sim, Some("node00001"), Mode::Watch, Config::default(), Store::default());
    wait(0.5).await;
    watcher
}

pub fn spec<'a>(blueprint: &'a mut Blueprint, name: &str) -> &'a mut NodeSpec {
    blueprint.nodes.iter_mut().find(|node| node.description.starts_with(name)).unwrap()
}

fn cable(lab: &Lab, port: PortRef) -> Vec<PortRef> {
    vec![port, lab.sim.peer(port).unwrap()]
}

/// The faults are these and no others. Gives their messages.
#[track_caller]
pub fn expect(report: &Report, faults: &[(Kind, Vec<PortRef>)]) -> String {
    let alarms = || report.findings.iter().filter(|finding| finding.severity != Severity::Note);
    let sorted = |(kind, mut ports): (Kind, Vec<PortRef>)| {
        ports.sort();
        (kind, ports)
    };
    let found =
        alarms().map(|f| (f.kind, f.ports.iter().map(|end| PortRef { node: end.guid, port: end.port }).collect()));
    let messages = alarms().map(|finding| finding.message.as_str()).collect::<Vec<_>>().join("\n");
    assert_eq!(
        found.map(sorted).collect::<Vec<_>>(),
        faults.iter().cloned().map(sorted).collect::<Vec<_>>(),
        "{messages}"
    );
    messages
}

fn notes(report: &Report) -> Vec<Kind> {
    report.findings.iter().filter(|finding| finding.severity == Severity::Note).map(|finding| finding.kind).collect()
}
