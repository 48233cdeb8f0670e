//! `rsmctl status`.

use rsm_text::{Severity, count};
use sm_api::{DrainRecord, Findings, MadStats, Manager, Problem, Request, SaStats, Status};

use crate::ctl::formatting::{self, Summary, duration};
use crate::ctl::session::SIMULATED;
use crate::ctl::{Outcome, Session};

pub(super) fn run(session: &Session) -> Outcome {
    let status: Status = session.ask(&Request::Status)?;
    let banner = if session.claim_simulated() { format!("{SIMULATED}\n") } else { String::new() };
    session.show(&status, |status| banner + &render(status))?;
    Ok(true)
}

fn render(status: &Status) -> String {
    let mut summary = Summary::default();
    add_manager(&mut summary, status);
    add_subnet(&mut summary, status);
    add_activity(&mut summary, status);
    let faults = faults(status);
    add_verdict(&mut summary, status.findings.as_ref(), &faults);
    summary.text() + &formatting::problems(&faults.listed)
}

fn add_manager(summary: &mut Summary, status: &Status) {
    let local = status.managers.iter().find(|manager| manager.local && status.state != "WATCHING");
    let place = local.map(|local| format!(" ({}, LID {}, priority {})", local.port, local.lid, status.priority));
    summary.line("State", &status.state);
    let version = &status.version;
    let uptime = duration(status.uptime_seconds.max(1) as f64);
    summary.line("Manager", format!("rsm {version} on {}{}, for {uptime}", status.device, place.unwrap_or_default()));
    summary.lines("Config", status.config_file.clone());
    if let Some(http) = &status.http {
        summary.line("HTTP", &http.url);
        summary.lines("Fingerprint", http.fingerprint.clone());
    }
    let others = status.managers.iter().filter(|manager| local.is_none() || !manager.local);
    summary.lines("Others", others.map(|Manager { port, state, .. }| format!("{state} on {port}")));
    summary.lines("Busy", status.activity.clone());
}

fn add_subnet(summary: &mut Summary, status: &Status) {
    let health = match status.last_sweep {
        None => "not swept yet",
        Some(_) if status.subnet_up => "UP",
        Some(_) => "INCOMPLETE",
    };
    let sizes = [
        count(status.switches, "switch"),
        rsm_text::hosts_and_routers(status.hosts, status.routers),
        count(status.links, "link"),
    ]
    .join(", ");
    let inactive = match status.links.saturating_sub(status.active_links) {
        0 => String::new(),
        inactive => format!(" ({inactive} not Active)"),
    };
    summary.line("Subnet", format!("{health}: {sizes}{inactive}"));
    // A daemon of release 0.1.0 has no findings, and lists its drains only in this older form.
    if status.findings.is_none() {
        summary.lines("Drained", status.drained.iter().map(|ends| formatting::joined(ends, " <-> ")));
    }
    summary.lines("Maintenance", status.drains.iter().filter(|it| it.switch.is_some()).map(drain));
    summary.lines("Drained", status.drains.iter().filter(|it| it.switch.is_none()).map(drain));
    if let Some(routing) = &status.routing {
        summary.line("Routing", formatting::engine(&routing.engine, &routing.reason));
        match routing.quality {
            None => summary.line("Bandwidth", "being worked out; ask again"),
            Some(quality) => summary.line("Bandwidth", formatting::bandwidth(quality.now)),
        }
        if let Some(quality) = routing.quality
            && quality.reroute_advised
        {
            summary
                .line("", format!("`rsmctl sweep --reroute` would give {}", formatting::bandwidth(quality.rerouted)));
        }
    }
    let file = status.partition_file.as_ref().map(|file| format!(", from {file}")).unwrap_or_default();
    summary.line("Partitions", format!("{}{file}", status.partitions));
}

fn add_activity(summary: &mut Summary, status: &Status) {
    if let Some(sweep) = &status.last_sweep {
        let took = duration(sweep.duration_seconds);
        let smps = count(sweep.smps as usize, "SMP");
        let mut lines = vec![format!("{} ago ({}), {took}, {smps}", duration(sweep.age_seconds), sweep.cause)];
        if let Some(age) = status.last_light_sweep_age_seconds.filter(|&age| age < sweep.age_seconds) {
            lines =
                vec![format!("{} ago (light)", duration(age)), format!("the last that was not light: {}", lines[0])];
        }
        summary.lines("Last sweep", lines);
    }
    if status.state == "MASTER" {
        summary.lines("SA", sa(&status.sa));
    }
    let MadStats { sent, retries, timeouts, malformed, unexpected } = status.mads;
    let lost = format!("{retries} retried, {timeouts} unanswered");
    summary.line("MADs", format!("{sent} sent, {lost}; {malformed} malformed and {unexpected} unexpected dropped"));
    summary.lines("History", super::history::summary(status.history.as_ref()));
}

/// `spine01, by alice, 5 min ago: a fan has failed`.
fn drain(drain: &DrainRecord) -> String {
    let mut line = drain.name.clone() + if drain.away { " (away)" } else { "" };
    if let Some((by, age)) = drain.by.as_ref().zip(drain.age_seconds) {
        line += &format!(", by {by}, {} ago", duration(age.max(1) as f64));
    }
    line + &drain.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default()
}

struct Faults {
    listed: Vec<Problem>,
    /// Those that the daemon has only counted.
    unlisted: usize,
}

/// The manager's problems, and the errors and warnings that the doctor's rules find besides.
fn faults(status: &Status) -> Faults {
    let mut faults = Faults { listed: status.problems.clone(), unlisted: 0 };
    let Some(findings) = &status.findings else { return faults };
    let alarms: Vec<_> =
        findings.list.iter().map(|it| &it.finding).filter(|it| it.severity != Severity::Note).collect();
    faults.unlisted = (findings.errors + findings.warnings).saturating_sub(alarms.len());
    // The doctor repeats each of the manager's problems, and may add what follows from it.
    let is_new = |finding: &&Problem| !status.problems.iter().any(|problem| finding.message.contains(&problem.message));
    faults.listed.extend(alarms.into_iter().filter(is_new).cloned());
    faults.listed.sort_by_key(|fault| fault.severity);
    faults
}

/// Adds the number of problems. It says "none" only if the fabric has been examined since it last changed.
fn add_verdict(summary: &mut Summary, findings: Option<&Findings>, faults: &Faults) {
    match findings {
        None => summary.line("Examined", "never: the daemon is of an earlier release. Run `rsmctl doctor`"),
        Some(Findings { age_seconds, outdated, list, .. }) => {
            match (age_seconds.map(duration), outdated) {
                (None, _) => summary.line("Examined", "not yet"),
                (Some(age), None) => summary.line("Examined", format!("{age} ago")),
                (Some(age), Some(why)) => summary.line("Examined", format!("{age} ago, which is not current: {why}")),
            }
            let gaps = list.iter().filter(|it| it.finding.kind == "not_checked");
            summary.lines("Unchecked", gaps.map(|it| it.finding.message.clone()));
        }
    }
    match faults.listed.len() + faults.unlisted {
        0 if findings.is_some_and(|findings| findings.current) => summary.line("Problems", "none"),
        0 => summary.line("Problems", "not known"),
        number => summary.line("Problems", number),
    }
}

fn sa(stats: &SaStats) -> [String; 2] {
    let mut load = count(stats.requests as usize, "request");
    if stats.requests > 0 {
        let [median, p99] = [stats.latency_p50_us, stats.latency_p99_us].map(|us| duration(us as f64 / 1e6));
        load +=
            &format!(", now {:.1} a second; {} refused, {} busy", stats.requests_per_second, stats.errors, stats.busy);
        load += &format!("; latency {median}, 99% within {p99}");
    }
    let held = [
        count(stats.groups, "group"),
        count(stats.memberships, "membership"),
        count(stats.services, "service"),
        count(stats.subscriptions, "subscription"),
    ];
    [load, held.join(", ")]
}
