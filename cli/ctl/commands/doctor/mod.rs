//! `rsmctl doctor`: watches the counters, asks for the daemon's report, and compares that with a plan or an older
//! report.

mod html;
mod map_input;
mod plan;
mod since;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rsm_text::{Source, count};
use sm_api::{DOCTORS_WATCH, Poller, Ports, Refusal, Request};
use sm_cabling::PunchList;
use sm_core::health::{Job, Report, Severity, compare_with_first, compare_with_saved};

use self::plan::{Cabling, Intended};
use super::arguments::seconds;
use crate::ctl::session::remark;
use crate::ctl::{Outcome, Session, formatting};

const REPORT_LIMIT: u64 = 256 << 20;
/// Of one kind, this many findings are printed.
const SHOWN: usize = 50;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Also write the findings and a map of the fabric as one web page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also show what has happened since a time, such as 12h. Or compare the cables and errors with a report that
    /// `rsmctl doctor --json` saved
    #[arg(long, value_name = "TIME|SAVED.json")]
    since: Option<PathBuf>,
    /// Compare the cables with the intended ones: a CSV or xlsx plan, or a file in ibnetdiscover's format
    #[arg(long, value_name = "FILE")]
    topology: Option<String>,
    /// Also write a punch list: the cables that the installer has to fix, as a spreadsheet
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Only what concerns these servers and the routes between them, as gpu[01-16]
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
    /// Watch the counters for this long [default: 2, unless the daemon has been watching them and no errors are new]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    interval: Option<Duration>,
}

#[derive(serde::Serialize)]
struct Shown<'a> {
    #[serde(flatten)]
    report: &'a Report,
    #[serde(flatten)]
    cabling: Option<&'a Cabling>,
}

fn read_saved_report(path: &Path) -> Result<Report, Refusal> {
    let source = Source::read(path, REPORT_LIMIT).map_err(Refusal::refused)?;
    Report::parse(&source).map_err(|error| Refusal::refused("the saved report is refused").because(&[error]))
}

/// What was found, and what was checked.
fn verdict(report: &Report) -> [String; 2] {
    let mut found = Vec::new();
    if report.is_healthy() {
        found.push(if report.job.is_some() { "No faults for this job" } else { "No faults" }.to_owned());
    }
    for severity in [Severity::Error, Severity::Warning, Severity::Note] {
        let number = report.findings.iter().filter(|finding| finding.severity == severity).count();
        if number > 0 {
            found.push(count(number, &severity.to_string()));
        }
    }
    let summary = &report.summary;
    let bit_errors = match summary.bit_errors {
        Some(read) if read.ports > 0 => {
            format!("the bit errors of {} over {:.0} s; ", count(read.ports, "port"), read.watched_seconds)
        }
        _ => String::new(),
    };
    let mut checked = format!(
        "Checked {}, {} and {}; the counters of {} over {:.0} s; {bit_errors}the firmware of {}.",
        count(summary.switches, "switch"),
        rsm_text::hosts_and_routers(summary.hosts, summary.routers),
        count(summary.cables, "cable"),
        count(summary.counters_read, "port"),
        summary.watched_seconds,
        count(summary.firmware_read, "node"),
    );
    if summary.nodes_out_of_reach > 0 {
        let nodes = count(summary.nodes_out_of_reach, "node");
        checked += &format!(" Out of reach, and counted as last seen: {nodes}.");
    }
    if let Some(job) = &report.job {
        checked += &format!("\n{}", formatting::job(job));
        if job.findings_elsewhere > 0 {
            checked +=
                &format!(" Left out: {} about the rest of the fabric.", count(job.findings_elsewhere, "finding"));
        }
    }
    [found.join(", "), checked]
}

fn render(report: &Report) -> String {
    let mut text = String::new();
    for alike in report.findings.chunk_by(|a, b| (a.kind, a.severity) == (b.kind, b.severity)) {
        for finding in alike.iter().take(SHOWN) {
            let _ = writeln!(text, "{}", formatting::finding(finding.severity, &finding.message, &finding.action));
        }
        if alike.len() > SHOWN {
            let _ = writeln!(text, "... and {} more of this kind, which --json and --html list\n", alike.len() - SHOWN);
        }
    }
    let [found, checked] = verdict(report);
    format!("{text}{found}. {checked}\n")
}

/// Has the counters read twice, so that rising errors can be told from old ones. With `--interval`, it gives the report
/// from the start of that time.
fn watch_counters(session: &Session, args: &Args, has_since_time: bool) -> Result<Option<Report>, Refusal> {
    if let Some(hosts) = &args.hosts
        && args.interval.is_some_and(|interval| interval > DOCTORS_WATCH)
    {
        // This refuses a wrong name before a long wait.
        session.ask::<Job>(&Request::Job { hosts: hosts.clone() })?;
    }
    let is_narrow = args.interval.is_none() && (args.hosts.is_some() || has_since_time);
    let ports = if is_narrow { Ports::Sparingly(args.hosts.clone()) } else { Ports::Named(None) };
    let mut poller = Poller::new(session, ports);
    let polled = poller.poll()?;
    if let Some(age) = polled.age_of_others {
        let which = if args.hosts.is_some() { "the counters away from the job's switches" } else { "the counters" };
        let seconds = age.as_secs() + 1;
        remark(&format!(
            "note: {which} are those of the daemon's polls, up to {seconds} s old. --interval reads them now"
        ));
    }
    let first = match args.interval {
        Some(_) => Some(session.ask(&Request::Doctor { cabling: true })?),
        None => None,
    };
    poller.finish_doctors_watch(polled, args.interval)?;
    Ok(first)
}

pub(super) fn run(session: &Session, args: Args) -> Outcome {
    // A wrong file is refused before the wait.
    let (since, file) = since::time_or_file(args.since.as_deref())?;
    let past = sm_api::Scope { since, hosts: args.hosts.clone(), ..Default::default() };
    let saved = file.map(read_saved_report).transpose()?;
    plan::refuse_to_overwrite(args.topology.as_deref(), args.csv.as_deref())?;
    let plan = args.topology.as_deref().map(Intended::read).transpose()?;
    let notes = plan.as_ref().map(Intended::notes).unwrap_or_default();
    session.warn(&notes);
    let first = watch_counters(session, &args, since.is_some())?;
    let cabling = session.json() || args.html.is_some() || saved.is_some() || plan.is_some() || first.is_some();
    let mut report: Report = session.ask(&match args.hosts {
        Some(hosts) => Request::JobDoctor { hosts, cabling },
        None => Request::Doctor { cabling },
    })?;
    let comparison = match &plan {
        Some(plan) => plan.compare(&mut report)?,
        None => None,
    };
    if let Some(saved) = saved {
        compare_with_saved(&mut report, &saved);
    }
    if let Some(first) = first {
        compare_with_first(&mut report, &first);
    }
    let mut job_ports = BTreeSet::new();
    if let Some(job) = &mut report.job {
        job.narrow(&mut report.findings);
        job_ports = job.scope.take().unwrap_or_default().sending;
    }
    let cabling = (plan.is_some() || args.csv.is_some()).then(|| Cabling {
        plan: comparison.as_ref().map(|comparison| comparison.coverage),
        punch_list: PunchList::new(&report, comparison.as_ref()),
        notes,
    });
    let shown = Shown { report: &report, cabling: cabling.as_ref() };
    let text = |shown: &Shown| render(shown.report) + &shown.cabling.map(Cabling::text).unwrap_or_default();
    let had_faults = since::show(session, &shown, text, past)?;
    if let (Some(cabling), Some(path)) = (&cabling, &args.csv) {
        cabling.write_csv(path)?;
    }
    if let Some(path) = args.html {
        html::save(&path, &report, &job_ports, session.claim_simulated())?;
    }
    Ok(report.is_healthy() && !had_faults)
}
