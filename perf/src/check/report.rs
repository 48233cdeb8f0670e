//! The result of a check: shown, saved and compared.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};
use std::path::Path;

use rsm_text::{Access, Source, Table, count, save_file};
use serde::{Deserialize, Serialize};

use super::expect::Metric;
use super::trials::{Trial, Verdict};
use crate::error::{Error, Result};
use crate::finding::{Finding, Severity, faults, print_findings};
use crate::output::{or_unknown, print, print_line};

const VERSION: u64 = 1;
const LARGEST_FILE: u64 = 256 << 20;
/// The shares of its earlier figures at which a pair counts as worse.
const WORSE_BANDWIDTH: f64 = 0.9;
const WORSE_LATENCY: f64 = 1.2;

/// The result of a check. `--save` writes it as JSON, and `--since` reads it back, so its fields are a stored format.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    version: u64,
    /// RFC 3339, in UTC.
    time: String,
    pub results: Vec<Trial>,
    pub findings: Vec<Finding>,
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    let hint = if error.kind() == io::ErrorKind::InvalidInput { "; --json prints the same" } else { "" };
    Error::Failed(format!("cannot save to {}: {error}{hint}", path.display()))
}

/// Tried before the check starts, so that a wrong path costs no measurements.
pub fn can_save(path: &Path) -> Result<()> {
    rsm_text::can_save(path).map_err(|error| unwritable(path, &error))
}

/// Replaces the file whole or not at all.
pub fn save_json(path: &Path, results: &impl Serialize) -> Result<()> {
    let saved = save_file(path, Access::Umask, |out| {
        serde_json::to_writer_pretty(&mut *out, results)?;
        out.write_all(b"\n")
    });
    saved.map_err(|error| unwritable(path, &error))
}

impl Report {
    pub fn new(results: Vec<Trial>, findings: Vec<Finding>) -> Report {
        Report { version: VERSION, time: format!("{:.0}", jiff::Timestamp::now()), results, findings }
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        save_json(path, self)
    }

    pub fn load(path: &Path) -> Result<Report> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let source = Source::read(path, LARGEST_FILE).map_err(|error| Error::Failed(error.to_string()))?;
        let foreign =
            |error| Error::Failed(format!("{} is not what `rsmctl perf --save` writes: {error}", source.name));
        match serde_json::from_str::<Versioned>(&source.text).map_err(foreign)?.version {
            VERSION => serde_json::from_str(&source.text).map_err(foreign),
            other => Err(Error::Failed(format!("{} has format {other}, and this rsmctl reads {VERSION}", source.name))),
        }
    }

    /// Adds findings for the pairs that have become worse, and the ports that are gone.
    pub fn compare(&mut self, earlier: &Report) {
        let key = |trial: &Trial| (trial.metric, trial.from.clone(), trial.to.clone());
        let before: HashMap<_, _> =
            earlier.results.iter().filter_map(|trial| Some((key(trial), trial.measured?))).collect();
        let mut compared = 0;
        for trial in &self.results {
            let (Some(now), Some(&then)) = (trial.measured, before.get(&key(trial))) else { continue };
            compared += 1;
            let share = if trial.metric == Metric::Bandwidth { WORSE_BANDWIDTH } else { WORSE_LATENCY };
            if !trial.metric.meets(now, then * share) {
                let [now, then] = [now, then].map(|figure| trial.metric.show(figure));
                let message =
                    format!("{} to {} gives {now}, and gave {then} at {}", trial.from, trial.to, earlier.time);
                let action = "Look for what has changed since: firmware, drivers, cables or routes.";
                self.findings
                    .push(Finding::new(Severity::Warning, "worse", message, action).about([&trial.from, &trial.to]));
            }
        }
        let gone: Vec<_> = earlier.ports().difference(&self.ports()).map(|&name| name.clone()).collect();
        if let Some(first) = gone.first() {
            let message =
                format!("{} measured at {} and not now, such as {first}", count(gone.len(), "port"), earlier.time);
            self.findings.push(Finding::new(Severity::Warning, "gone", message, "Check the same hosts.").about(gone));
        }
        // With nothing in common, silence would pass for "no worse".
        let severity = if compared == 0 { Severity::Warning } else { Severity::Note };
        let message =
            format!("{compared} of {} have a counterpart from {}", count(self.results.len(), "result"), earlier.time);
        self.findings.push(Finding::new(severity, "compared", message, ""));
    }

    fn ports(&self) -> BTreeSet<&String> {
        self.results.iter().flat_map(|trial| [&trial.from, &trial.to]).collect()
    }

    pub fn show(&self) {
        let mut table = Table::new(&["FROM", "TO", "MEASURED", "EXPECTED", "LIMIT", "VERDICT"]);
        for trial in &self.results {
            let show = |figure: Option<f64>| figure.map_or("-".into(), |figure| trial.metric.show(figure));
            let verdict = match trial.verdict {
                Verdict::Ok => "ok",
                Verdict::Unjudged => "not judged",
                Verdict::Slow => "SLOW",
                Verdict::Failed => "FAILED",
            };
            let verdict = format!("{verdict}{}", if trial.retest { " (retest)" } else { "" });
            table.row(&[
                &trial.from,
                &trial.to,
                &show(trial.measured),
                &show(trial.expected),
                &show(trial.limit),
                &verdict,
            ]);
        }
        print(format_args!("\n{table}\n"));
        for trial in self.results.iter().filter(|trial| trial.is_bad() && !trial.retest && !trial.path.is_empty()) {
            let mut path = Table::new(&["  FROM", "TO", "Gb/s", "COUNTERS THAT ROSE"]);
            for cable in &trial.path {
                let rose: Vec<_> = cable.rose.iter().map(|(name, rise)| format!("{name} +{rise}")).collect();
                let rate = or_unknown(cable.data_mbps.map(|mbps| mbps / 1000));
                path.row(&[&format!("  {}", cable.from), &cable.to, &rate, &rose.join(", ")]);
            }
            print_line(&format!("The path from {} to {}:", trial.from, trial.to));
            print(format_args!("{path}\n"));
        }
        print_findings(&self.findings);
        let ports = count(self.ports().len(), "port");
        let problems = faults(&self.findings);
        let unjudged = self.results.iter().filter(|trial| trial.verdict == Verdict::Unjudged).count();
        print_line(&match (problems, unjudged) {
            (0, 0) => format!("PASS: {ports} within the limits"),
            (0, _) => format!("MEASURED: {ports} carried data; {} had no limit", count(unjudged, "figure")),
            _ => format!("FAIL: {} among {ports}", count(problems, "problem")),
        });
    }
}
