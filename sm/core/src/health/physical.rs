//! The rules for bit errors, optical power, temperatures and fans, which come from the devices' vendor registers. They
//! also say what could not be checked.

use rsm_text::count;

use super::diagnosis::Diagnosis;
use super::errors::RESEAT;
use super::finding::{some_of, span};
use super::registers::Unknown;
use super::{Evidence, Finding, Kind, Severity};
use crate::cables::auto_drain::{FailingLink, Outcome};
use crate::cables::{Alarm, CableView, Fan, FanState, Measured};
use crate::fabric::PortId;

/// The findings that lay a fault on one cable.
const ABOUT_A_CABLE: [Kind; 8] = [
    Kind::Flapping,
    Kind::LinkErrors,
    Kind::BitErrors,
    Kind::MissingCable,
    Kind::SlowLink,
    Kind::CableTemperature,
    Kind::OpticalPower,
    Kind::AutoDrain,
];

pub(super) fn cable_view<'a>(evidence: &'a Evidence) -> CableView<'a> {
    CableView {
        snapshot: evidence.snapshot,
        cables: &evidence.cables,
        counter_table: &evidence.counter_table,
        now: evidence.now,
    }
}

fn describe_rate(kind: &str, measured: Measured) -> String {
    let errors = count(measured.errors as usize, "error");
    let time = span(measured.time);
    format!("{kind} BER of {:.1e} ({errors} in {time}), where the limit is {:e}", measured.rate, measured.limit)
}

fn describe_light(verb: &str, lane: usize, dbm: f64, limit: f64) -> String {
    let side = if dbm < limit { "below" } else { "above" };
    format!("{verb} {dbm:.1} dBm on lane {lane}, which is {side} its module's limit of {limit:.1}")
}

/// Bit errors, heat and light.
pub(super) fn alarms(diagnosis: &mut Diagnosis) {
    const CLEAN: &str = "Clean the fibre and both connectors, and look for a tight bend. If that does not help, replace \
                         the module or the cable.";
    const WORN: &str = "No packet is lost by that yet. Clean and reseat both ends at the next chance.";
    const LASER: &str = "Its laser is failing. Replace the module or the cable.";
    const AIR: &str = "Check the switch's fans, and the air that reaches the cage.";
    let mut found = Vec::new();
    for &(id, ref alarms) in &diagnosis.registers.alarms {
        let mut has_bit_errors = false;
        for &alarm in alarms {
            let (kind, severity, what, action) = match alarm {
                // The worst of the three rates stands for the others.
                Alarm::EffectiveBer(_) | Alarm::RawBer(_) if has_bit_errors => continue,
                Alarm::SymbolBer(it) => (Kind::BitErrors, Severity::Error, describe_rate("has a symbol", it), RESEAT),
                Alarm::EffectiveBer(it) => {
                    (Kind::BitErrors, Severity::Warning, describe_rate("has an effective", it), WORN)
                }
                Alarm::RawBer(it) => (Kind::BitErrors, Severity::Warning, describe_rate("has a raw", it), WORN),
                Alarm::Temperature { celsius, limit } => {
                    let what = format!("has a module at {celsius:.1} C, where the limit is {limit:.0}");
                    (Kind::CableTemperature, Severity::Warning, what, AIR)
                }
                Alarm::RxPower { lane, dbm, limit } => {
                    (Kind::OpticalPower, Severity::Warning, describe_light("receives", lane, dbm, limit), CLEAN)
                }
                Alarm::TxPower { lane, dbm, limit } => {
                    let what = describe_light("sends", lane, dbm, limit);
                    (Kind::OpticalPower, Severity::Warning, what, LASER)
                }
            };
            has_bit_errors |= kind == Kind::BitErrors;
            found.push((severity, kind, id, what, action));
        }
    }
    // A cable has one finding, which its worst fault opens.
    found.sort_by_key(|&(severity, kind, id, ..)| (severity, kind, id));
    for (severity, kind, id, what, action) in found {
        // The counters' own finding says as much.
        if kind == Kind::BitErrors && diagnosis.cause(id).is_some_and(|cause| cause.kind == Kind::LinkErrors) {
            continue;
        }
        let evidence = format!("{} {what}", diagnosis.fabric.label(id));
        if !diagnosis.add_effect(id, &evidence) {
            let does = match kind {
                Kind::BitErrors => "has bit errors",
                Kind::CableTemperature => "is too hot",
                _ => "has optical power out of range",
            };
            diagnosis.blame(kind, severity, id, &format!("{does}: {evidence}"), action);
        }
    }
}

fn describe_fan(fan: &Fan) -> String {
    let how = if fan.state == Some(FanState::TooFast) { "too fast" } else { "too slow" };
    match fan.rpm {
        Some(0) => format!("fan {} stands still", fan.number),
        Some(rpm) => format!("fan {} is {how} at {rpm} rpm", fan.number),
        None => format!("fan {} is {how}", fan.number),
    }
}

pub(super) fn switches(diagnosis: &mut Diagnosis) {
    let cable_view = cable_view(diagnosis.evidence);
    for (node, _) in diagnosis.fabric.switches() {
        let port = PortId::new(node.guid(), mad_wire::PortNum::MANAGEMENT);
        let name = || cable_view.snapshot.fabric.node_label(node.guid());
        if let Some(heat) = cable_view.switch_temperature(node.guid()).filter(|heat| heat.is_too_hot()) {
            let limit = heat.limit.unwrap_or_default();
            let message =
                format!("{} is too hot: its ASIC is at {:.1} C, and its limit is {limit:.0}", name(), heat.celsius);
            let action = "Check its fans and the air that reaches it. A switch that gets hotter shuts down.";
            diagnosis.add(Kind::SwitchTemperature, Severity::Error, &[port], message, action);
        }
        let fans = cable_view.fans(node.guid()).unwrap_or_default();
        let failed: Vec<String> = fans.iter().filter(|fan| fan.has_failed()).map(describe_fan).collect();
        if !failed.is_empty() {
            let message = format!("on {}, {}", name(), some_of(failed.into_iter()));
            diagnosis.add(Kind::Fan, Severity::Warning, &[port], message, "Reseat that fan, or replace it.");
        }
    }
}

/// What the master has done about each link that keeps failing, or why it has done nothing.
pub(super) fn auto_drains(diagnosis: &mut Diagnosis) {
    let is_on = diagnosis.evidence.snapshot.config.auto_drain.mode == sm_config::AutoDrainMode::On;
    for (&id, FailingLink { outcome, is_failing, why }) in diagnosis.evidence.cables.failing_links.iter() {
        let what = match outcome {
            Outcome::Drained(hold) if is_on => {
                format!("rsm has drained it until it has been healthy for {}", span(*hold))
            }
            Outcome::Drained(_) => "rsm has drained it, and releases nothing while `auto_drain.mode` is not on".into(),
            Outcome::WouldDrain => "rsm would drain it, but `auto_drain.mode` is dry-run".into(),
            Outcome::ReleasedByOperator => "rsm does not drain it, because an operator has released it".into(),
            Outcome::Kept(guard) => format!("rsm does not drain it, because {}", guard.explain(diagnosis.fabric)),
        };
        if !diagnosis.add_effect(id, &what) {
            let is_fault = *is_failing || matches!(outcome, Outcome::Drained(_));
            let severity = if is_fault { Severity::Warning } else { Severity::Note };
            let message = format!("{} has kept failing ({why}); {what}", diagnosis.cable_label(id));
            let action = "Reseat and clean both ends, or replace the cable.";
            diagnosis.add(Kind::AutoDrain, severity, &[id], message, action);
        }
    }
}

/// Adds to each finding about one cable why its link last went down, and what is printed on it.
pub(super) fn name_cables(diagnosis: &mut Diagnosis) {
    let cable_view = cable_view(diagnosis.evidence);
    let is_about_one = |finding: &&mut Finding| ABOUT_A_CABLE.contains(&finding.kind) && finding.ports.len() <= 2;
    for finding in diagnosis.findings.iter_mut().filter(is_about_one) {
        let ends: Vec<PortId> = finding.ports.iter().map(|end| end.id()).collect();
        if matches!(finding.kind, Kind::Flapping | Kind::MissingCable) {
            let mut downs = ends.iter().filter_map(|&end| cable_view.link_down(end)).filter(|down| down.is_explained());
            if let Some(reason) = downs.next().and_then(|down| down.reason()) {
                finding.also(&format!("it last went down because of {reason}"));
            }
        }
        let mut serials: Vec<&str> = ends.iter().filter_map(|&end| cable_view.cables.serial(end)).collect();
        serials.dedup();
        match serials[..] {
            [serial] => finding.also(&format!("its serial number is {serial}")),
            [near, far] => finding.also(&format!("its modules have the serial numbers {near} and {far}")),
            _ => {}
        }
    }
}

/// Symbol errors from before the ports were watched, which only the devices remember.
pub(super) fn earlier_errors(diagnosis: &mut Diagnosis) {
    let cable_view = cable_view(diagnosis.evidence);
    let mut earlier = diagnosis.registers.earlier_errors.clone();
    earlier.retain(|&(id, _)| !diagnosis.is_blamed(id));
    // A cable that has a note on its past errors gets this added to it. The others share a new note.
    let is_about = |note: &Finding, id: PortId| note.ports.len() <= 2 && note.ports.iter().any(|end| end.id() == id);
    let mut notes: Vec<&mut Finding> = diagnosis.findings.iter_mut().filter(|it| it.kind == Kind::PastErrors).collect();
    let mut without_note = Vec::new();
    for (id, measured) in earlier {
        let Some(note) = notes.iter_mut().find(|note| is_about(note, id)) else {
            without_note.push((id, measured));
            continue;
        };
        let port = cable_view.snapshot.fabric.label(id);
        let Measured { rate, limit, .. } = measured;
        note.also(&format!("since its last clear, {port} has a symbol BER of {rate:e}, where the limit is {limit:e}"));
    }
    if without_note.is_empty() {
        return;
    }
    without_note.sort_by(|a, b| b.1.rate.total_cmp(&a.1.rate));
    let examples =
        some_of(without_note.iter().map(|(id, it)| format!("{} ({:e})", diagnosis.fabric.label(*id), it.rate)));
    let message = format!(
        "it is too early to say whether these still have bit errors, but since their counts were last cleared the symbol \
         BER is over the limit on {examples}"
    );
    let ports: Vec<PortId> = without_note.iter().map(|(id, _)| *id).collect();
    let action = "`rsmctl doctor --interval 1800` watches them for half an hour.";
    diagnosis.add(Kind::NotChecked, Severity::Note, &ports, message, action);
}

/// Says what the devices do not offer, so that no one takes silence for health.
pub(super) fn unknown(diagnosis: &mut Diagnosis) {
    let cable_view = cable_view(diagnosis.evidence);
    let Unknown { bits, modules, heat, light } = diagnosis.registers.unknown;
    let mut switches = 0;
    let mut asics = 0;
    let mut fans = 0;
    for (node, _) in diagnosis.fabric.switches() {
        switches += 1;
        asics += usize::from(cable_view.switch_temperature(node.guid()).is_none_or(|heat| heat.limit.is_none()));
        fans += usize::from(cable_view.fans(node.guid()).is_none_or(|fans| fans.iter().any(|fan| fan.state.is_none())));
    }
    let ports = count(diagnosis.registers.cable_ends, "port");
    let switches = count(switches, "switch");
    let parts = [
        ("the raw and effective BER", bits, &ports),
        ("the cables", modules, &ports),
        ("the modules' temperatures", heat, &ports),
        ("the optical power", light, &ports),
        ("the temperature", asics, &switches),
        ("the fans", fans, &switches),
    ];
    let missing = parts.into_iter().filter(|&(_, number, _)| number > 0);
    let missing: Vec<String> = missing.map(|(what, number, of)| format!("{what} on {number} of {of}")).collect();
    if !missing.is_empty() {
        let message = format!("rsm has no reading of {}", missing.join("; "));
        let action = if diagnosis.evidence.snapshot.config.cables.enabled {
            "This is not checked, because those devices do not offer it or have not answered yet. \
             `rsmctl cables` shows which."
        } else {
            "This is not checked, because `cables.enabled` is false. `rsmctl cables` reads them once."
        };
        diagnosis.add(Kind::NotChecked, Severity::Note, &[], message, action);
    }
}
