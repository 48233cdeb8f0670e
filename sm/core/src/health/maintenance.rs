//! The rules for what has been taken out of service on purpose. It gets a note, so that it is not forgotten, and raises
//! no alarm.

use std::time::Duration;

use mad_wire::PortNum;
use mad_wire::smp::PhysState;
use rsm_text::printable;

use super::diagnosis::Diagnosis;
use super::finding::{some_of, span};
use super::{End, Finding, Kind, Severity};
use crate::drains::{Drain, Drainer};
use crate::fabric::PortId;

/// Whether work on a switch and its cables brings this about.
fn is_about_hardware(kind: Kind) -> bool {
    use Kind::*;
    matches!(
        kind,
        FailingNode | SilentPort | NotActive | Flapping | LinkErrors | MissingCable | SlowLink | Discards | NoCounters
    ) || matches!(kind, BitErrors | AutoDrain | SwitchTemperature | CableTemperature | OpticalPower | Fan)
}

/// Turns the findings on switches in maintenance and on their cables into notes. They stay, since whoever does the work
/// wants to see a slow link before releasing the switch.
pub(super) fn lower_to_notes(diagnosis: &mut Diagnosis) {
    let fabric = diagnosis.fabric;
    let drains = &diagnosis.evidence.drains;
    let in_maintenance = drains.in_maintenance();
    let is_covered = |end: &End| {
        let far = fabric.peer(end.id()).or(diagnosis.evidence.losses.far_port(end.id()));
        in_maintenance.contains(&end.id()) || far.is_some_and(|far| in_maintenance.contains(&far))
    };
    for (at, finding) in diagnosis.findings.iter_mut().enumerate().filter(|(_, it)| it.severity != Severity::Note) {
        if is_about_hardware(finding.kind) && !finding.ports.is_empty() && finding.ports.iter().all(is_covered) {
            diagnosis.silenced.push((at, finding.severity));
            finding.severity = Severity::Note;
            finding.also("that raises no alarm during the switch's maintenance");
        }
    }
}

/// Who made a drain, when and why, as in `, by alice, 5 minutes ago: a fan has failed`.
fn signature(drain: &Drain, now: i64) -> String {
    let mut text = String::new();
    if drain.by != Drainer::Unknown {
        let age = Duration::from_secs(now.saturating_sub(drain.time).max(0) as u64);
        text = format!(", by {}, {} ago", drain.by, span(age));
    }
    if let Some(reason) = &drain.reason {
        text += &format!(": {}", printable(reason));
    }
    text
}

/// Notes on what is out of service.
pub(super) fn out_of_service(diagnosis: &mut Diagnosis) {
    let fabric = diagnosis.fabric;
    let evidence = diagnosis.evidence;
    let disabled = fabric.ports().filter(|(_, _, port)| port.info.phys_state == PhysState::Disabled);
    let disabled: Vec<PortId> = disabled.map(|(id, ..)| id).collect();
    if !disabled.is_empty() {
        let message = format!("disabled: {}", some_of(disabled.iter().map(|&id| diagnosis.cable_label(id))));
        let action = "`rsmctl port enable` puts a link back in service.";
        diagnosis.add(Kind::OutOfService, Severity::Note, &disabled, message, action);
    }
    for drain in evidence.drains.iter() {
        let name = drain.name(fabric);
        let signature = signature(drain, evidence.time);
        if let Some(switch) = drain.switch {
            let id = PortId::new(switch, PortNum::MANAGEMENT);
            let end =
                if fabric.node(switch).is_some() { End::of(fabric, id) } else { End::new(id, &name, &name, false) };
            diagnosis.findings.push(Finding {
                kind: Kind::OutOfService,
                severity: Severity::Note,
                message: format!("in maintenance: {name}{signature}"),
                action: "`rsmctl port release` puts the switch back in service.".into(),
                ports: vec![end],
            });
        } else {
            let ports: Vec<PortId> = drain.cables.iter().map(|cable| cable.near).collect();
            let action = "`rsmctl port release` puts a link back in service.";
            diagnosis.add(Kind::OutOfService, Severity::Note, &ports, format!("drained: {name}{signature}"), action);
        }
    }
}
