//! The punch list: the work that is left for the installer, one task in each row.

use std::io;

use rsm_text::{Severity, Table, count, printable};
use rustc_hash::FxHashSet;
use serde::Serialize;
use sm_core::fabric::PortId;
use sm_core::health::{End, Kind, Report};
use utoipa::ToSchema;

use crate::compare::Comparison;
use crate::plan::PlannedCable;
use crate::task::{Task, server_of};

/// The text has this many rows, and the CSV file all.
const SHOWN: usize = 200;

/// Whether a finding of this kind is fixed at the rack.
fn is_fixed_at_the_rack(kind: Kind) -> bool {
    use Kind::*;
    let of_a_cable =
        matches!(kind, LinkErrors | Flapping | SlowLink | SilentPort | MissingCable | SwappedCable | NewCable);
    let is_worn = matches!(kind, BitErrors | AutoDrain | CableTemperature | OpticalPower);
    of_a_cable || is_worn || matches!(kind, CrossedRails | MissingRail | UnevenUplinks | UnknownName)
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct PunchList(pub Vec<Task>);

impl PunchList {
    /// The tasks of the report's warnings and errors, in the order of the plan's rows.
    pub fn new(report: &Report, plan: Option<&Comparison>) -> PunchList {
        let faults =
            || report.findings.iter().filter(|it| it.severity != Severity::Note && is_fixed_at_the_rack(it.kind));
        let swapped = faults().filter(|finding| finding.kind == Kind::SwappedCable);
        let swapped: FxHashSet<PortId> = swapped.flat_map(|finding| &finding.ports).map(End::id).collect();
        let absent = faults().filter(|finding| finding.kind == Kind::MissingCable).flat_map(|finding| &finding.ports);
        let lack_cables: FxHashSet<String> = absent.filter_map(server_of).collect();
        let mut tasks = Vec::new();
        for finding in faults() {
            // Two sets of instructions for one cable would undo each other.
            if finding.kind == Kind::CrossedRails && finding.ports.iter().any(|end| swapped.contains(&end.id())) {
                continue;
            }
            let has_task = |end: &End| server_of(end).is_some_and(|server| lack_cables.contains(&server));
            if finding.kind == Kind::MissingRail && finding.ports.iter().all(has_task) {
                continue;
            }
            if let Some(own) = plan.and_then(|plan| plan.tasks.get(&finding.message)).filter(|own| !own.is_empty()) {
                tasks.extend(own.iter().cloned());
                continue;
            }
            // The ports of a missing rail are those of the server's sound cables.
            let ports = if finding.kind == Kind::MissingRail { &[][..] } else { &finding.ports };
            let mut cables: Vec<&PlannedCable> =
                ports.iter().filter_map(|end| plan?.cables.get(&end.id()).copied()).collect();
            cables.dedup_by(|a, b| std::ptr::eq(*a, *b));
            match cables[..] {
                [cable] => tasks.push(Task::planned(finding.kind, cable, &finding.message, &finding.action)),
                _ => {
                    let labels = cables.iter().map(|cable| cable.label.as_str()).filter(|label| !label.is_empty());
                    tasks.push(Task { label: labels.collect::<Vec<_>>().join(" "), ..Task::unplanned(finding) });
                }
            }
        }
        tasks.sort_by(|a, b| (a.row.is_none(), &a.sheet, a.row).cmp(&(b.row.is_none(), &b.sheet, b.row)));
        PunchList(tasks)
    }

    /// A table without the columns that no task has. It is empty if there is nothing to do.
    pub fn text(&self) -> String {
        let end = |node: &str, port: &str| match port.strip_prefix(node) {
            Some(rest) if rest.starts_with(' ') => port.to_owned(),
            _ => format!("{node} {port}").trim().to_owned(),
        };
        let cells = |task: &Task| {
            let row =
                [task.sheet.clone(), task.row.map(|row| row.to_string())].into_iter().flatten().collect::<Vec<_>>();
            let from = end(&task.from, &task.from_port);
            let to = end(&task.to, &task.to_port);
            [row.join(" "), task.label.clone(), task.rack.clone(), from, to, task.action.clone()]
        };
        let rows: Vec<[String; 6]> = self.0.iter().take(SHOWN).map(cells).collect();
        let used: Vec<usize> = (0..6).filter(|&column| rows.iter().any(|row| !row[column].is_empty())).collect();
        let headings = ["ROW", "LABEL", "RACK", "FROM", "TO", "WHAT TO DO"];
        let mut table = Table::new(&used.iter().map(|&column| headings[column]).collect::<Vec<_>>());
        for row in &rows {
            let shown: Vec<&str> =
                used.iter().map(|&column| if row[column].is_empty() { "-" } else { &row[column] }).collect();
            table.row(&shown.iter().map(|cell| cell as &dyn std::fmt::Display).collect::<Vec<_>>());
        }
        match self.0.len() {
            0 => String::new(),
            1..=SHOWN => format!("Punch list\n{table}\n"),
            all => format!("Punch list\n{table}... and {}, which --csv lists\n\n", count(all - SHOWN, "more task")),
        }
    }

    /// With a header even if there is nothing to do.
    pub fn csv(&self) -> io::Result<Vec<u8>> {
        let mut builder = csv::WriterBuilder::new();
        let mut writer = builder.terminator(csv::Terminator::CRLF).from_writer(Vec::new());
        let headings =
            ["label", "rack", "from", "from_port", "to", "to_port", "kind", "found", "action", "sheet", "row"];
        writer.write_record(headings)?;
        for task in &self.0 {
            for text in [&task.label, &task.rack, &task.from, &task.from_port, &task.to, &task.to_port] {
                writer.write_field(inert(text))?;
            }
            writer.write_field(serde_json::to_value(task.kind)?.as_str().unwrap_or_default())?;
            let sheet = task.sheet.as_deref().unwrap_or_default();
            let row = task.row.map(|row| row.to_string());
            writer.write_record([inert(&task.found), inert(&task.action), inert(sheet), row.unwrap_or_default()])?;
        }
        let bytes = writer.into_inner().map_err(|error| error.into_error())?;
        // Excel reads UTF-8 only after a byte-order mark.
        Ok(if bytes.is_ascii() { bytes } else { ["\u{feff}".as_bytes(), &bytes].concat() })
    }
}

/// Text that a spreadsheet shows as it is. An apostrophe goes before what it would take for a formula, also after a
/// semicolon, where it splits cells in many countries, and before what it would change into a number or a date.
fn inert(text: &str) -> String {
    let text = printable(text);
    let is_plain_number = text.len() <= 11 && !text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_numeric =
        text.starts_with(|c: char| c.is_ascii_digit()) && text.chars().all(|c| "0123456789./-:,eE+".contains(c));
    let mut safe = String::from(if is_numeric && !is_plain_number { "'" } else { "" });
    let mut starts_cell = true;
    for c in text.chars() {
        if starts_cell && "=+-@\u{ff1d}\u{ff0b}\u{ff0d}\u{ff20}".contains(c) {
            safe.push('\'');
        }
        starts_cell = matches!(c, ';' | ',') || starts_cell && (c.is_whitespace() || c == '"');
        safe.push(c);
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::inert;

    #[test]
    fn a_name_stays_text_in_a_spreadsheet() {
        for (name, cell) in [
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", " '@SUM(A1)"),
            ("a;\"-2+3", "a;\"'-2+3"),
            ("\t=1", "\\t=1"),
            ("007", "'007"),
            ("1e5", "'1e5"),
            ("1/2", "'1/2"),
            ("21", "21"),
            ("leaf-01", "leaf-01"),
        ] {
            assert_eq!(inert(name), cell);
        }
    }
}
