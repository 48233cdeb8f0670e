//! `rsmctl status`.

use rsm_text::count;
use sm_api::{MadStats, Manager, Request, SaStats, Status};

use crate::ctl::session::SIMULATED;
use crate::ctl::words::{self, Summary, duration};
use crate::ctl::{Outcome, Session};

pub(super) fn run(session: &Session) -> Outcome {
    let status: Status = session.ask(&Request::Status)?;
    let banner = if session.claim_simulated() { format!("{SIMULATED}\n") } else { String::new() };
    session.show(&status, |status| banner + &render(status))?;
    Ok(true)
}

fn render(status: &Status) -> String {
    let mut summary = Summary::default();
    let local = status.managers.iter().find(|manager| manager.local && status.state != "WATCHING");
    let place = local.map(|local| format!(" ({}, LID {}, priority {})", local.port, local.lid, status.priority));
    summary.line("State", &status.state);
    let (version, uptime) = (&status.version, duration(status.uptime_seconds.max(1) as f64));
    summary.line("Manager", format!("rsm {version} on {}{}, for {uptime}", status.device, place.unwrap_or_default()));
    summary.lines("Config", status.config_file.clone());
    let others = status.managers.iter().filter(|manager| local.is_none() || !manager.local);
    summary.lines("Others", others.map(|Manager { port, state, .. }| format!("{state} on {port}")));
    summary.lines("Busy", status.activity.clone());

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
    summary.lines("Drained", status.drained.iter().map(|ends| words::joined(ends, " <-> ")));
    if let Some(routing) = &status.routing {
        summary.line("Routing", words::engine(&routing.engine, &routing.reason));
        match routing.quality {
            None => summary.line("Bandwidth", "being worked out; ask again"),
            Some(quality) => summary.line("Bandwidth", words::bandwidth(quality.now)),
        }
        let advice = routing.quality.filter(|quality| quality.reroute_advised);
        summary.lines(
            "",
            advice.map(|gain| format!("`rsmctl sweep --reroute` would give {}", words::bandwidth(gain.rerouted))),
        );
    }
    let file = status.partition_file.as_ref().map(|file| format!(", from {file}")).unwrap_or_default();
    summary.line("Partitions", format!("{}{file}", status.partitions));
    if let Some(sweep) = &status.last_sweep {
        let (took, smps) = (duration(sweep.duration_seconds), count(sweep.smps as usize, "SMP"));
        let mut lines = vec![format!("{} ago ({}), {took}, {smps}", duration(sweep.age_seconds), sweep.cause)];
        if let Some(age) = status.last_light_sweep_age_seconds.filter(|&age| age < sweep.age_seconds) {
            lines = vec![format!("{} ago (light)", duration(age)), format!("the last with work to do: {}", lines[0])];
        }
        summary.lines("Last sweep", lines);
    }
    if status.state == "MASTER" {
        summary.lines("SA", sa(&status.sa));
    }
    let MadStats { sent, retries, timeouts, malformed, unexpected } = status.mads;
    let lost = format!("{retries} retried, {timeouts} unanswered");
    summary.line("MADs", format!("{sent} sent, {lost}; {malformed} malformed and {unexpected} unexpected dropped"));
    summary.lines("History", super::timeline::summary(status.history.as_ref()));
    summary
        .line("Problems", if status.problems.is_empty() { "none".into() } else { status.problems.len().to_string() });
    summary.text() + &words::problems(&status.problems)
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
