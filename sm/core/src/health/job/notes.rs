//! Raises notes to warnings for a job that they affect. For the fabric they are only notes, since they were done on
//! purpose or long ago.

use std::collections::BTreeSet;

use super::{Job, Scope, server_of};
use crate::fabric::PortId;
use crate::health::diagnosis::Diagnosis;
use crate::health::finding::some_of;
use crate::health::{End, Kind, Severity};

impl Job {
    /// It comes before [`Job::widen`], while the scope has only what the job's traffic crosses.
    pub(in crate::health) fn raise_notes(&self, diagnosis: &mut Diagnosis) {
        if let Some(scope) = &self.scope {
            lost_adapters(scope, diagnosis);
            faults_in_use(scope, diagnosis);
        }
    }
}

/// A server of the job is slower without one of its adapters, whatever the reason is for which that has no link.
fn lost_adapters(scope: &Scope, diagnosis: &mut Diagnosis) {
    let fabric = diagnosis.fabric;
    let losses = &diagnosis.evidence.losses;
    let is_lost_adapter = |end: &&End| {
        let is_switch = fabric.switch(end.guid).is_some() || losses.is_switch(end.guid);
        !is_switch && scope.is_member(end) && fabric.peer(end.id()).is_none()
    };
    let mut reported_ports = BTreeSet::<PortId>::new();
    let mut reported_servers = BTreeSet::<String>::new();
    for finding in &mut diagnosis.findings {
        if !matches!(finding.kind, Kind::MissingCable | Kind::OutOfService) {
            continue;
        }
        let mut lost = Vec::new();
        for end in finding.ports.iter().filter(is_lost_adapter) {
            if reported_ports.insert(end.id()) {
                reported_servers.extend(server_of(end).map(String::from));
                lost.push(end.name());
            }
        }
        if finding.severity == Severity::Note && !lost.is_empty() {
            finding.severity = Severity::Warning;
            finding.also(&format!("but the job lacks {}", some_of(lost.into_iter())));
        }
    }

    // These cables were never seen, or have been forgotten, and only the similar servers show that they belong there.
    for finding in std::mem::take(&mut diagnosis.rails_out_of_service) {
        let is_unreported =
            |end: &End| scope.is_member(end) && server_of(end).is_none_or(|it| !reported_servers.contains(it));
        if finding.ports.iter().any(is_unreported) {
            diagnosis.findings.push(finding);
        }
    }
}

/// A switch in maintenance still carries what has no other way, and under another manager it may carry anything.
fn faults_in_use(scope: &Scope, diagnosis: &mut Diagnosis) {
    for &(at, severity) in &diagnosis.silenced {
        let finding = &mut diagnosis.findings[at];
        if finding.severity == Severity::Note && finding.ports.iter().any(|end| scope.ports.contains(&end.id())) {
            finding.severity = severity;
            finding.also("but the job's traffic goes that way");
        }
    }
}
