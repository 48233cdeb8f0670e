//! `rsmctl dump`.

use std::path::Path;

use rsm_text::printable;
use serde::Serialize;
use sm_api::{Dump, DumpFile, Refusal, Request};

use crate::ctl::formatting::Summary;
use crate::ctl::{Outcome, Session};

#[derive(Serialize)]
struct Dumped {
    /// The paths that were written.
    files: Vec<String>,
    /// The names of the files that do not apply. Any such file in the folder is left as it was.
    skipped: Vec<&'static str>,
    /// What the files lack.
    gaps: Vec<String>,
}

pub(super) fn run(session: &Session, folder: &Path) -> Outcome {
    let dump: Dump = session.ask(&Request::Dump)?;
    let paths = sm_daemon::write_dump(&dump, folder, &std::process::id().to_string()).map_err(Refusal::refused)?;
    let dumped = Dumped {
        files: paths.iter().map(|path| path.to_string_lossy().into()).collect(),
        skipped: DumpFile::ALL.into_iter().filter(|file| !dump.files.contains(file)).map(DumpFile::name).collect(),
        gaps: dump.gaps,
    };
    session.show(&dumped, render)?;
    Ok(dumped.gaps.is_empty())
}

fn render(dumped: &Dumped) -> String {
    let why_skipped = |name: &&str| {
        if *name == DumpFile::SlToVl.name() {
            format!("{name}, since QoS is off")
        } else {
            format!("{name}, since it needs a master that routes a fat tree with ftree or auto")
        }
    };
    let mut summary = Summary::default();
    summary.lines("Wrote", dumped.files.iter().map(|path| printable(path).into_owned()));
    summary.lines("Skipped", dumped.skipped.iter().map(why_skipped));
    summary.lines("Incomplete", dumped.gaps.iter().cloned());
    summary.text()
}
