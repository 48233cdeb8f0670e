//! `rsmctl capture`.

use std::io::{self, Write};
use std::path::PathBuf;

use mad_wire::Status;
use rsm_text::{Access, count};
use serde::Serialize;
use sm_api::{CaptureException, CaptureOutcome, CaptureSummary, Captured, Refusal, Request};

use crate::ctl::formatting::Summary;
use crate::ctl::{Outcome, Session};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The file to write
    file: PathBuf,
    /// Replace names, GUIDs and serial numbers, so that the file can be shared
    #[arg(long, alias = "anonymise")]
    anonymize: bool,
    /// Also read every SL-to-VL and multicast table, the tables of ports that are down, and congestion control
    #[arg(long)]
    full: bool,
}

#[derive(Serialize)]
struct Saved {
    file: String,
    bytes: usize,
    #[serde(flatten)]
    summary: CaptureSummary,
}

pub(super) fn run(session: &Session, Args { file: path, anonymize, full }: Args) -> Outcome {
    let unwritable = |error: io::Error| Refusal::refused(format!("cannot write {}: {error}", path.display()));
    rsm_text::can_save(&path).map_err(unwritable)?;
    let Captured { summary, file } = session.ask(&Request::Capture { full, anonymize })?;
    rsm_text::save_file(&path, Access::Umask, |out| out.write_all(&file)).map_err(unwritable)?;
    let saved = Saved { file: path.to_string_lossy().into(), bytes: file.len(), summary };
    session.show(&saved, render)?;
    Ok(saved.summary.complete)
}

fn describe(exception: &CaptureException) -> String {
    let CaptureException { attribute, status, requests, nodes, example, .. } = exception;
    let status = status.map(|status| format!(" with {}", Status(status))).unwrap_or_default();
    let others = if *nodes > 1 { format!(" and {}", count(nodes - 1, "other node")) } else { String::new() };
    format!("{attribute}{status}: {} to {}{others}", count(*requests, "Get"), example.node_label())
}

fn render(Saved { file, summary: captured, .. }: &Saved) -> String {
    let mut summary = Summary::default();
    let names = if captured.anonymized { "replaced" } else { "real; --anonymize replaces them" };
    summary.line("Wrote", file);
    let counts = [(captured.adapters, "adapter"), (captured.switches, "switch"), (captured.links, "link")];
    summary.line("Holds", format!("{}; no keys", counts.map(|(number, noun)| count(number, noun)).join(", ")));
    summary.line("Names", names);
    for (heading, outcome) in [
        ("Silent", CaptureOutcome::Silent),
        ("Refused", CaptureOutcome::Refused),
        ("Slow", CaptureOutcome::Slow),
        ("Not sent", CaptureOutcome::NotSent),
    ] {
        summary.lines(heading, captured.exceptions.iter().filter(|it| it.outcome == outcome).map(describe));
    }
    summary.lines("Unreached", captured.unreached.iter().map(|port| format!("whatever is cabled to {port}")));
    summary.lines("Left out", captured.left_out.iter().cloned());
    summary.text()
}
