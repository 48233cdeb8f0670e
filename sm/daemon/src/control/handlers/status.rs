//! The manager and its subnet on one screen.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rsm_text::Severity;
use serde::Serialize;
use sm_api::{MadStats, Problem, Quality, Routing, SaStats, Status, Sweep};
use sm_core::Snapshot;
use sm_core::fabric::{Node, PortId};
use sm_core::health::{Finding, Kind, OtherSubnet};
use sm_core::sweep::{Progress, Step};

use super::grader::SHORT_WAIT;
use super::{managers, partition_file};
use crate::control::Handles;
use crate::control::queues::Caller;
use crate::control::views::{self, cable, port};
use crate::control::{Answer, Control, json};
use crate::published::Mode;

impl Control {
    pub async fn status(&self, caller: Caller) -> Answer {
        self.handles.findings.catch_up().await;
        let handles = self.handles.clone();
        let snapshot = self.handles.published.snapshot();
        let quality = match snapshot.plan.as_ref().and_then(|plan| plan.routing.as_ref()) {
            Some(routing) => handles.grader.quality(routing, &snapshot.config, SHORT_WAIT).await,
            None => None,
        };
        // Until the first sweep has ended, ports of this subnet would pass for those of another.
        let other_subnets = match handles.published.last_sweep() {
            Some(_) => self.other_subnets.get(&handles.client, &snapshot).await,
            None => Vec::new(),
        };
        let describe = move || json(status(&handles, &snapshot, quality, &other_subnets));
        self.queues.listing.run(caller, describe).await
    }
}

pub(super) fn status(
    handles: &Handles,
    snapshot: &Snapshot,
    quality: Option<Quality>,
    other_subnets: &[OtherSubnet],
) -> Status {
    let fabric = &snapshot.fabric;
    let config = handles.settings.config();
    let sweep = handles.published.last_sweep();
    let age = |time| Timestamp::now().duration_since(time).as_secs_f64().max(0.0);
    let is_active = |id| fabric.port(id).is_some_and(|port| port.is_active());
    let is_inside = |id: PortId| fabric.node(id.node).is_some_and(Node::is_aggregation);
    let cables = fabric.links().filter(|&(a, b)| !is_inside(a) && !is_inside(b));
    let out_of_reach = snapshot.nodes_out_of_reach();
    let is_known_active = |id: PortId| is_active(id) && !out_of_reach.contains(&id.node);
    let records = &handles.findings.sources.records;
    let drains = records.drains();
    // A switch in maintenance has its empty ports drained too, which are no links.
    let in_maintenance = drains.in_maintenance();
    let drained =
        snapshot.avoid.drained.iter().filter(|&&id| fabric.peer(id).is_some() || !in_maintenance.contains(&id));
    let drained: BTreeSet<_> = drained.map(|&id| fabric.cable(id)).collect();
    let examination = handles.findings.latest();
    let mut problems = problems(handles, snapshot, sweep.as_ref().map_or(&[], |sweep| &sweep.problems));
    for it in examination.iter().flat_map(|examination| &examination.findings) {
        if (it.finding.kind, it.finding.severity) == (Kind::MissingCable, Severity::Error) {
            problems.push(views::findings::problem(&it.finding));
        }
    }
    problems.sort_by_key(|problem| problem.severity);
    problems.extend(other_subnets.iter().filter_map(unmanaged));
    problems.extend(handles.history.problems());
    let outdated = handles.findings.outdated(examination.as_deref());
    let routing = snapshot.plan.as_ref().and_then(|plan| plan.routing.as_ref());
    let last_light_sweep = if snapshot.plan.is_some() { handles.published.last_light_sweep() } else { None };
    let mads = handles.client.stats();
    Status {
        version: env!("CARGO_PKG_VERSION").into(),
        state: role(handles),
        device: handles.client.local_port().to_string(),
        priority: config.manager.priority,
        uptime_seconds: age(handles.published.started()) as u64,
        activity: activity(handles.published.progress()),
        subnet_up: sweep.as_ref().is_some_and(|sweep| sweep.subnet_up),
        switches: fabric.switches().count(),
        hosts: fabric.host_count(),
        routers: fabric.router_count(),
        links: fabric.links().count(),
        active_links: fabric.links().filter(|&(a, b)| is_active(a) && is_active(b)).count(),
        cables: cables.clone().count(),
        active_cables: cables.filter(|&(a, b)| is_known_active(a) && is_known_active(b)).count(),
        drained: drained.into_iter().map(|id| cable(fabric, id)).collect(),
        routing: routing.map(|made| Routing { engine: made.source().into(), reason: made.history(), quality }),
        partitions: config.policy.partitions.len(),
        partition_file: partition_file(handles),
        config_file: handles.settings.sources().settings_path().map(|path| path.display().to_string()),
        last_sweep: sweep.as_ref().map(|sweep| Sweep {
            number: sweep.number,
            cause: sweep.cause.to_string(),
            age_seconds: age(sweep.ended),
            duration_seconds: sweep.took.as_secs_f64(),
            smps: sweep.smps,
        }),
        last_light_sweep_age_seconds: last_light_sweep.map(age),
        managers: managers::describe(handles, snapshot, managers::heard(snapshot)),
        sa: sa(handles.sa.stats()),
        history: handles.history.status(),
        mads: MadStats {
            sent: mads.sent,
            retries: mads.retries,
            timeouts: mads.timeouts,
            malformed: mads.malformed,
            unexpected: mads.unexpected,
        },
        problems,
        findings: Some(views::findings::findings(
            examination.as_deref(),
            outdated,
            Timestamp::now(),
            views::findings::MOST_LISTED,
        )),
        drains: views::findings::drains(fabric, &drains, crate::clock::now().as_second()),
        http: handles.access.endpoint().map(|endpoint| endpoint.http),
    }
}

pub(super) fn role(handles: &Handles) -> String {
    if handles.published.mode() == Mode::Watch {
        "WATCHING".into()
    } else {
        managers::state_name(handles.published.state())
    }
}

fn unmanaged(subnet: &OtherSubnet) -> Option<Problem> {
    let Finding { kind: Kind::NoManager, severity, message, action, .. } = subnet.finding() else { return None };
    Some(Problem { kind: "no_manager".into(), severity, message, action, ports: Vec::new() })
}

fn activity(Progress { step, done, total }: Progress) -> Option<String> {
    match (step, total) {
        (Step::Idle, _) => None,
        (_, 0) => Some(step.to_string()),
        _ => Some(format!("{step}, {done} of {total}")),
    }
}

fn sa(stats: crate::sa::SaStats) -> SaStats {
    SaStats {
        requests: stats.requests,
        requests_per_second: stats.per_second,
        errors: stats.errors,
        busy: stats.busy,
        latency_p50_us: stats.latency_p50.as_micros() as u64,
        latency_p99_us: stats.latency_p99.as_micros() as u64,
        groups: stats.groups,
        memberships: stats.memberships,
        services: stats.services,
        subscriptions: stats.subscriptions,
    }
}

fn problem(kind: &str, severity: Severity, message: String, action: &str) -> Problem {
    Problem { kind: kind.into(), severity, message, action: action.into(), ports: Vec::new() }
}

/// The name that a kind has in JSON.
fn kind_name(kind: impl Serialize) -> String {
    serde_json::to_value(kind).unwrap_or_default().as_str().unwrap_or_default().into()
}

/// The manager's own problems. `of_sweep` are those that the last sweep left.
fn problems(handles: &Handles, snapshot: &Snapshot, of_sweep: &[sm_core::problems::Problem]) -> Vec<Problem> {
    let ports = |ids: &[PortId]| -> Vec<_> { ids.iter().map(|&id| port(&snapshot.fabric, id)).collect() };
    let mut problems = Vec::new();
    for error in handles.settings.refused().iter().filter(|error| error.severity == Severity::Error) {
        let fix = "The last good configuration stays in force. Correct the file, and run `rsmctl reload`.";
        problems.push(problem("refused_configuration", Severity::Error, error.brief(), fix));
    }
    for found in of_sweep {
        let severity = if found.kind.keeps_subnet_down() { Severity::Error } else { Severity::Warning };
        let described = problem(&kind_name(found.kind), severity, found.message.clone(), found.action);
        problems.push(Problem { ports: ports(&found.ports), ..described });
    }
    for remark in handles.tenancy.findings() {
        let described = problem(&kind_name(remark.kind), Severity::Warning, remark.message, &remark.action);
        problems.push(Problem { ports: ports(&remark.ports), ..described });
    }
    if let Some(cause) = handles.findings.sources.records.store().save_error() {
        let fix = "Free some space or correct the folder's permissions, or a restart will forget what is not saved.";
        problems.push(problem("state_not_saved", Severity::Warning, cause, fix));
    }
    if let Some(finding) = handles.dumps.finding(snapshot) {
        problems.push(problem("dump_files", finding.severity, finding.message, &finding.action));
    }
    problems.extend(http_problems(handles));
    problems
}

fn http_problems(handles: &Handles) -> Vec<Problem> {
    let mut problems = Vec::new();
    let Some(server) = handles.access.server.get() else { return problems };
    if let Some(cause) = server.trouble() {
        let fix = "Correct the files that [http] names, and run `rsmctl reload`.";
        problems.push(problem("certificate", Severity::Warning, cause, fix));
    }
    if handles.published.mode() == Mode::Manage
        && let Some((cause, fix)) = handles.access.doubt(handles.settings.shared())
    {
        let message = format!("tokens from before this start are refused: {cause}");
        problems.push(problem("tokens_in_doubt", Severity::Warning, message, fix));
    }
    problems
}
