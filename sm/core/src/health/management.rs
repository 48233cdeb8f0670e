//! The rules for the managers themselves, and for what the manager and its SA already know to be wrong.

use std::collections::BTreeMap;

use mad_wire::smp::SmState;
use rsm_text::count;

use super::diagnosis::Diagnosis;
use super::{Finding, Kind, Refusal, Severity};
use crate::problems::{self, Kind as ProblemKind, Problem};

pub(super) fn problems(diagnosis: &mut Diagnosis) {
    let evidence = diagnosis.evidence;
    let mut found = problems::find(evidence.snapshot, evidence.me.as_ref());
    managers(diagnosis, &mut found);
    configuration(diagnosis);
    for problem in found {
        add_problem(diagnosis, problem);
    }
}

/// Reports a missing master or standby. With no master, it takes the links that wait in Init out of `found`.
fn managers(diagnosis: &mut Diagnosis, found: &mut Vec<Problem>) {
    let evidence = diagnosis.evidence;
    let claims = || evidence.snapshot.peers.iter().filter_map(|peer| peer.claim).chain(evidence.me);
    let any_in = |state| claims().any(|claim| claim.info.state == state);
    if !any_in(SmState::Master) {
        let waiting: Vec<_> = found.extract_if(.., |problem| problem.kind == ProblemKind::NotActive).collect();
        let (severity, effect) = match waiting.len() {
            0 => (Severity::Warning, "nothing would repair a fault or answer a host that starts".into()),
            links => (Severity::Error, format!("nothing brings up the {} in Init", count(links, "link"))),
        };
        let ports: Vec<_> = waiting.into_iter().flat_map(|problem| problem.ports).collect();
        let message = format!("no subnet manager answers as master, so {effect}");
        diagnosis.add(Kind::NoManager, severity, &ports, message, "Start `rsm` on a host of this subnet.");
    } else if !any_in(SmState::Standby) && !found.iter().any(|problem| problem.kind == ProblemKind::TwoMasters) {
        let message = "no standby manager would take over if the master stopped".into();
        diagnosis.add(Kind::NoStandby, Severity::Note, &[], message, "Run a manager on a second host.");
    }
}

fn configuration(diagnosis: &mut Diagnosis) {
    let evidence = diagnosis.evidence;
    if let Some(why) = &evidence.refused_configuration {
        let message = format!("the configuration on disk was refused, and the one before it is in force: {why}");
        let action = "Correct it and run `rsmctl reload`. `rsm --check` shows each error.";
        diagnosis.add(Kind::RefusedConfiguration, Severity::Warning, &[], message, action);
    }
    if !evidence.lost_settings.is_empty() {
        let message = sm_config::describe_lost(&evidence.lost_settings);
        let action = "`rsm --check` says what rsm does in place of each. Take out those that you can do without.";
        diagnosis.add(Kind::LostSetting, Severity::Warning, &[], message, action);
    }
    diagnosis.findings.extend(evidence.dump_files.clone());
}

fn finding_kind(problem: ProblemKind) -> Kind {
    match problem {
        ProblemKind::OutOfLids => Kind::OutOfLids,
        ProblemKind::DuplicateGuid => Kind::DuplicateGuid,
        ProblemKind::SilentPort => Kind::SilentPort,
        ProblemKind::FailingNode => Kind::FailingNode,
        ProblemKind::NotActive => Kind::NotActive,
        ProblemKind::Flapping => Kind::Flapping,
        ProblemKind::Unrouted => Kind::Unrouted,
        ProblemKind::TwoMasters => Kind::TwoMasters,
        ProblemKind::ForeignManager => Kind::ForeignManager,
        ProblemKind::LinkSettings => Kind::LinkSettings,
        ProblemKind::Virtualization => Kind::Virtualization,
        ProblemKind::RefusedSetting => Kind::RefusedSetting,
        ProblemKind::QosPolicyDiffers => Kind::QosPolicyDiffers,
        ProblemKind::Planes => Kind::Planes,
        ProblemKind::LacksMKey => Kind::LacksMKey,
        ProblemKind::LidNotHonored => Kind::LidNotHonored,
        ProblemKind::AdaptiveRouting => Kind::AdaptiveRouting,
        ProblemKind::Unenforced
        | ProblemKind::PkeysNotHeld
        | ProblemKind::PkeyTableFull
        | ProblemKind::PartitionPolicy
        | ProblemKind::PolicyDiffers => Kind::Partition,
    }
}

/// Whether a problem of this kind explains whatever else is wrong on its ports.
fn is_cause(kind: Kind) -> bool {
    use Kind::*;
    matches!(kind, OutOfLids | DuplicateGuid | SilentPort | FailingNode | NotActive | Flapping)
}

fn add_problem(diagnosis: &mut Diagnosis, problem: Problem) {
    let kind = finding_kind(problem.kind);
    let severity = if problem.kind.keeps_subnet_down() || kind == Kind::Flapping {
        Severity::Error
    } else if problem.kind == ProblemKind::Unenforced {
        // That is how those switches are built, and nothing has gone wrong.
        Severity::Note
    } else {
        Severity::Warning
    };
    let ports = diagnosis.ends(&problem.ports);
    // A bad cable loses the manager's packets as well, so the problem may be an effect of a cable that is blamed
    // already.
    let may_be_effect = ports.len() <= 2 && is_cause(kind) && kind != Kind::DuplicateGuid;
    let effect = if kind == Kind::Flapping { "it is held out of routing" } else { &problem.message };
    if may_be_effect && let Some(end) = ports.iter().find(|end| diagnosis.is_blamed(end.id())) {
        diagnosis.add_effect(end.id(), effect);
        return;
    }
    let finding = Finding { kind, severity, message: problem.message, action: problem.action.into(), ports };
    if is_cause(kind) {
        diagnosis.push_cause(finding);
    } else {
        diagnosis.findings.push(finding);
    }
}

pub(super) fn tenancy(diagnosis: &mut Diagnosis) {
    for remark in &diagnosis.evidence.tenancy {
        diagnosis.add(remark.kind, Severity::Warning, &remark.ports, remark.message.clone(), &remark.action);
    }
}

pub(super) fn aliases(diagnosis: &mut Diagnosis) {
    let ports = &diagnosis.evidence.without_aliases;
    if let Some(&first) = ports.first() {
        let number = count(ports.len(), "port");
        let example = diagnosis.fabric.label(first);
        let message = format!("{number} did not take alias GUIDs, such as {example}");
        let action =
            "Their virtual functions stay down. Check the firmware; `rsmctl port reset` has the driver ask again.";
        diagnosis.add(Kind::RefusedSetting, Severity::Warning, ports, message, action);
    }
}

pub(super) fn refusals(diagnosis: &mut Diagnosis) {
    let mut by_port = BTreeMap::<_, Vec<&Refusal>>::new();
    for refusal in &diagnosis.evidence.refusals {
        by_port.entry(refusal.port).or_default().push(refusal);
    }
    for (id, refusals) in by_port {
        let mut message = refusals[0].message.trim_end_matches('.').to_owned();
        if refusals.len() > 1 {
            message += &format!("; it was also refused by {}", count(refusals.len() - 1, "other group"));
        }
        // A link that came up slow is too slow for its groups, so the refusal is an effect of that.
        if let Some(cause) = diagnosis.cause(id)
            && cause.kind == Kind::SlowLink
        {
            cause.also(&message);
        } else {
            let ports = diagnosis.ends(&[id]);
            let action = refusals[0].action.into();
            diagnosis.push_cause(Finding {
                kind: Kind::RefusedJoin,
                severity: Severity::Warning,
                message,
                action,
                ports,
            });
        }
    }
}
