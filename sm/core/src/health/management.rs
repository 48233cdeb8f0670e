//! What the manager already knows to be wrong, and whether there is a manager at all.

use std::collections::BTreeMap;

use mad_wire::smp::SmState;
use rsm_text::count;

use super::case::Case;
use super::{Finding, Kind, Refusal, Severity};
use crate::problems::{self, Kind as Problem};

pub(super) fn problems(case: &mut Case) {
    let evidence = case.evidence;
    let mut found = problems::find(evidence.snapshot, evidence.me.as_ref());
    let claims = || evidence.snapshot.peers.iter().filter_map(|peer| peer.claim).chain(evidence.me);
    let any_in = |state| claims().any(|claim| claim.info.state == state);
    if !any_in(SmState::Master) {
        let waiting: Vec<_> = found.extract_if(.., |problem| problem.kind == Problem::NotActive).collect();
        let (severity, effect) = match waiting.len() {
            0 => (Severity::Warning, "nothing would mend a fault or answer a host that starts".into()),
            links => (Severity::Error, format!("nothing brings up the {} in Init", count(links, "link"))),
        };
        let ports: Vec<_> = waiting.into_iter().flat_map(|problem| problem.ports).collect();
        let message = format!("no subnet manager answers as master, so {effect}");
        case.add(Kind::NoManager, severity, &ports, message, "Start `rsm` on a host of this subnet.");
    } else if !any_in(SmState::Standby) && !found.iter().any(|problem| problem.kind == Problem::TwoMasters) {
        let message = "no standby manager would take over if the master stopped".into();
        case.add(Kind::NoStandby, Severity::Note, &[], message, "Run a manager on a second host.");
    }
    if let Some(why) = &evidence.refused_configuration {
        let message = format!("the configuration on disk was refused, and the one before it is in force: {why}");
        let action = "Correct it and run `rsmctl reload`. `rsm --check` shows each error.";
        case.add(Kind::RefusedConfiguration, Severity::Warning, &[], message, action);
    }
    if !evidence.lost_settings.is_empty() {
        let message = sm_config::describe_lost(&evidence.lost_settings);
        let action = "`rsm --check` says what rsm does in place of each. Take out those that you can do without.";
        case.add(Kind::LostSetting, Severity::Warning, &[], message, action);
    }
    case.findings.extend(evidence.dump_files.clone());

    for problem in found {
        let (kind, is_cause) = match problem.kind {
            Problem::OutOfLids => (Kind::OutOfLids, true),
            Problem::DuplicateGuid => (Kind::DuplicateGuid, true),
            Problem::SilentPort => (Kind::SilentPort, true),
            Problem::FailingNode => (Kind::FailingNode, true),
            Problem::NotActive => (Kind::NotActive, true),
            Problem::Flapping => (Kind::Flapping, true),
            Problem::Unrouted => (Kind::Unrouted, false),
            Problem::TwoMasters => (Kind::TwoMasters, false),
            Problem::ForeignManager => (Kind::ForeignManager, false),
            Problem::LinkSettings => (Kind::LinkSettings, false),
            Problem::Virtualization => (Kind::Virtualization, false),
            Problem::RefusedSetting => (Kind::RefusedSetting, false),
            Problem::QosPolicyDiffers => (Kind::QosPolicyDiffers, false),
            Problem::Planes => (Kind::Planes, false),
            Problem::LacksMKey => (Kind::LacksMKey, false),
            Problem::LidNotHonored => (Kind::LidNotHonored, false),
            Problem::AdaptiveRouting => (Kind::AdaptiveRouting, false),
            Problem::Unenforced
            | Problem::PkeysNotHeld
            | Problem::PkeyTableFull
            | Problem::PartitionPolicy
            | Problem::PolicyDiffers => (Kind::Partition, false),
        };
        let is_grave = problem.kind.keeps_subnet_down() || kind == Kind::Flapping;
        let severity = match problem.kind {
            _ if is_grave => Severity::Error,
            // That is how those switches are built, and nothing has gone wrong.
            Problem::Unenforced => Severity::Note,
            _ => Severity::Warning,
        };
        let ports = case.ends(&problem.ports);
        // A bad cable loses the manager's packets as well.
        let one_cable = ports.len() <= 2 && is_cause && kind != Kind::DuplicateGuid;
        let effect = if kind == Kind::Flapping { "it is held out of routing" } else { &problem.message };
        if one_cable && ports.iter().any(|end| case.add_effect(end.id(), effect)) {
            continue;
        }
        let finding = Finding { kind, severity, message: problem.message, action: problem.action.into(), ports };
        if is_cause { case.push_cause(finding) } else { case.findings.push(finding) }
    }
}

pub(super) fn tenancy(case: &mut Case) {
    for remark in &case.evidence.tenancy {
        case.add(remark.kind, Severity::Warning, &remark.ports, remark.message.clone(), &remark.action);
    }
}

pub(super) fn aliases(case: &mut Case) {
    let ports = &case.evidence.without_aliases;
    if let Some(&first) = ports.first() {
        let number = count(ports.len(), "port");
        let example = case.fabric.label(first);
        let message = format!("{number} did not take alias GUIDs, such as {example}");
        let action =
            "Their virtual functions stay down. Check the firmware; `rsmctl port reset` has the driver ask again.";
        case.add(Kind::RefusedSetting, Severity::Warning, ports, message, action);
    }
}

pub(super) fn refusals(case: &mut Case) {
    let mut by_port = BTreeMap::<_, Vec<&Refusal>>::new();
    case.evidence.refusals.iter().for_each(|refusal| by_port.entry(refusal.port).or_default().push(refusal));
    for (id, refusals) in by_port {
        let mut message = refusals[0].message.trim_end_matches('.').to_owned();
        if refusals.len() > 1 {
            message += &format!("; it was also refused by {}", count(refusals.len() - 1, "other group"));
        }
        // A link that trained low is too slow for its groups.
        if !(case.cause(id).is_some_and(|cause| cause.kind == Kind::SlowLink) && case.add_effect(id, &message)) {
            let ports = case.ends(&[id]);
            let action = refusals[0].action.into();
            case.push_cause(Finding { kind: Kind::RefusedJoin, severity: Severity::Warning, message, action, ports });
        }
    }
}
