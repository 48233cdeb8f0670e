//! The doctor's `--topology` and `--csv`.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use rsm_text::{Access, count, save_file};
use sm_api::{Note, Refusal};
use sm_cabling::{Comparison, Coverage, Plan, PunchList};
use sm_core::Snapshot;
use sm_core::health::{Report, compare_with_plan};

use crate::ctl::session::Direct;

/// The cabling as it should be.
pub enum Intended {
    Spreadsheet(Plan),
    Topology(Arc<Snapshot>),
}

impl Intended {
    pub fn read(file: &str) -> Result<Intended, Refusal> {
        if Plan::is_spreadsheet(Path::new(file)) {
            Plan::read(Path::new(file)).map(Intended::Spreadsheet).map_err(Refusal::bad_file)
        } else {
            Direct::topology(file)?.cabling().map(Intended::Topology)
        }
    }

    /// What was left out of the file.
    pub fn notes(&self) -> Vec<Note> {
        match self {
            Intended::Spreadsheet(plan) => Note::list(&plan.notes),
            Intended::Topology(_) => Vec::new(),
        }
    }

    /// Adds what differs to the report.
    pub fn compare(&self, report: &mut Report) -> Result<Option<Comparison<'_>>, Refusal> {
        match self {
            Intended::Spreadsheet(plan) => sm_cabling::compare(report, plan).map(Some).map_err(Refusal::bad_file),
            Intended::Topology(snapshot) => {
                compare_with_plan(report, &snapshot.fabric);
                Ok(None)
            }
        }
    }
}

/// What follows the report where there is a plan or a punch list.
#[derive(serde::Serialize)]
pub struct Cabling {
    pub plan: Option<Coverage>,
    pub punch_list: PunchList,
    pub notes: Vec<Note>,
}

impl Cabling {
    pub fn text(&self) -> String {
        let Some(Coverage { cables, in_place, unconfirmed, out_of_reach, rows_left_out, .. }) = self.plan else {
            return String::new();
        };
        let mut text =
            format!("\n{}In place: {in_place} of the plan's {}", self.punch_list.text(), count(cables, "cable"));
        if unconfirmed > 0 {
            text += &format!(", and {unconfirmed} more whose nodes do not confirm their names");
        }
        if out_of_reach > 0 {
            text += &format!(". Out of reach: {}", count(out_of_reach, "cable"));
        }
        if rows_left_out > 0 {
            text += &format!(". Not checked: {} without two nodes", count(rows_left_out, "row"));
        }
        text + ".\n"
    }

    pub fn write_csv(&self, path: &Path) -> Result<(), Refusal> {
        let written =
            self.punch_list.csv().and_then(|bytes| save_file(path, Access::Umask, |out| out.write_all(&bytes)));
        written.map_err(|error| Refusal::refused(format!("cannot write {}: {error}", path.display())))
    }
}

/// Refuses a `--csv` that is the same file as the plan, which the punch list would destroy.
pub fn refuse_to_overwrite(plan: Option<&str>, csv: Option<&Path>) -> Result<(), Refusal> {
    let real = |path: Option<&Path>| path?.canonicalize().ok();
    if real(csv).is_some() && real(csv) == real(plan.map(Path::new)) {
        return Err(Refusal::usage("--csv names the plan itself, which would be overwritten. Name another file"));
    }
    Ok(())
}
