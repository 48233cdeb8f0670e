//! The standing findings as metrics.

use std::collections::BTreeMap;
use std::fmt::Display;

use mad_wire::PortNum;
use sm_api::Outdated;
use sm_core::health::{Kind, Severity};

use super::Handles;
use super::exposition::{Escaped, heading, sample};
use crate::findings::Examination;

/// So many findings of one kind and severity get a series of their own, and with that an alert.
const MOST_NAMED: usize = 50;
/// These are there from the start, with 0, so that a graph or a rule finds them.
const ALWAYS_COUNTED: [(Kind, Severity); 8] = [
    (Kind::MissingCable, Severity::Error),
    (Kind::MissingCable, Severity::Warning),
    (Kind::SlowLink, Severity::Warning),
    (Kind::LinkErrors, Severity::Error),
    (Kind::NewAdapter, Severity::Warning),
    (Kind::LeftBehind, Severity::Warning),
    (Kind::PolicyConflict, Severity::Warning),
    (Kind::NoStandby, Severity::Note),
];

pub(super) fn render(handles: &Handles) -> String {
    let mut text = String::new();
    let examination = handles.findings.latest();
    // On a busy fabric some sweep has always just ended, and that is no reason for an alarm.
    let is_current = matches!(handles.findings.outdated(examination.as_deref()), None | Some(Outdated::Changed));
    heading(&mut text, "rsm_findings_current", "1 if the findings say how the fabric stands.");
    sample(&mut text, "rsm_findings_current", &[], u8::from(is_current));
    // A count of 0 would say that the fabric has been examined.
    let Some(examination) = examination else { return text };
    heading(&mut text, "rsm_findings_time_seconds", "When the fabric was last examined.");
    sample(&mut text, "rsm_findings_time_seconds", &[], examination.time.as_millisecond() as f64 / 1e3);
    heading(&mut text, "rsm_findings_duration_seconds", "How long that took.");
    sample(&mut text, "rsm_findings_duration_seconds", &[], examination.took.as_secs_f64());

    let mut counts = BTreeMap::from(ALWAYS_COUNTED.map(|key| (key, 0)));
    counts.extend(&examination.counts);
    heading(&mut text, "rsm_findings", "The doctor's findings.");
    for ((kind, severity), count) in counts {
        sample(&mut text, "rsm_findings", &[("kind", &kind.name()), ("severity", &severity)], count);
    }

    heading(&mut text, "rsm_finding_since_seconds", "When this process first found each finding.");
    let findings = &examination.findings;
    for alike in findings.chunk_by(|a, b| (a.finding.kind, a.finding.severity) == (b.finding.kind, b.finding.severity))
    {
        for it in alike.iter().take(MOST_NAMED) {
            let kind = it.finding.kind.name();
            let subject = it.finding.subject();
            let labels: [(&str, &dyn Display); 4] = [
                ("kind", &kind),
                ("severity", &it.finding.severity),
                ("key", &it.key),
                ("subject", &Escaped(&subject)),
            ];
            sample(&mut text, "rsm_finding_since_seconds", &labels, it.since.as_second());
        }
    }

    maintenance(&mut text, handles, &examination);
    text
}

fn maintenance(text: &mut String, handles: &Handles, examination: &Examination) {
    let is_a_switch = |port: PortNum| port == PortNum::MANAGEMENT;
    heading(text, "rsm_switches_in_maintenance", "The switches that are drained as a whole.");
    let switches = examination.in_maintenance.iter().filter(|id| is_a_switch(id.port)).count();
    sample(text, "rsm_switches_in_maintenance", &[], switches);
    heading(text, "rsm_port_in_maintenance", "Each end of a cable of such a switch.");
    let snapshot = handles.published.snapshot();
    let mut ports = examination.in_maintenance.clone();
    // A switch that was put in the place of one in maintenance is at the far end of its neighbours' ports.
    ports.extend(examination.in_maintenance.iter().filter_map(|&id| snapshot.fabric.peer(id)));
    ports.retain(|id| !is_a_switch(id.port));
    for (id, node, _) in ports.into_iter().filter_map(|id| snapshot.fabric.locate(id)) {
        let guid = super::fabric::guid(node, id);
        sample(text, "rsm_port_in_maintenance", &[("guid", &guid), ("port", &id.port)], 1);
    }
}
