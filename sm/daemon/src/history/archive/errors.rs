//! The table of errors. Few ports have any, so each gets a row of exact counts for each step of time in which it did.

use std::sync::LazyLock;

use mad_wire::Guid;
use rusqlite::{Row, Rows, params_from_iter};
use sm_core::counters::{Counter, Counts};

use super::{Archive, Result, columns};
use crate::history::records::{ErrorRecord, HOUR, Millis, Period};

/// The columns after the first five.
const COUNTERS: [Counter; 13] = [
    Counter::SymbolErrors,
    Counter::LinkErrorRecovery,
    Counter::LinkDowned,
    Counter::RcvErrors,
    Counter::RcvRemotePhysicalErrors,
    Counter::RcvSwitchRelayErrors,
    Counter::XmitDiscards,
    Counter::XmitConstraintErrors,
    Counter::RcvConstraintErrors,
    Counter::LocalLinkIntegrityErrors,
    Counter::ExcessiveBufferOverruns,
    Counter::Vl15Dropped,
    Counter::Qp1Dropped,
];
/// A device may claim any count. Two of these still have a sum that SQLite can hold.
const MOST: u64 = 1 << 53;

pub(super) const NEXT_STEP: &str = "SELECT min(step) FROM errors WHERE step >= ?";

static ADD: LazyLock<String> = LazyLock::new(|| {
    let sums = COUNTERS.map(|counter| format!("{0} = min({0} + excluded.{0}, {MOST})", counter.name())).join(", ");
    let times = "began = min(began, excluded.began), ended = max(ended, excluded.ended)";
    format!("INSERT INTO errors VALUES (?{}) ON CONFLICT DO UPDATE SET {times}, {sums}", ", ?".repeat(17))
});

fn read(row: &Row) -> Result<ErrorRecord> {
    let mut errors = Counts::default();
    for (counter, column) in COUNTERS.into_iter().zip(5..) {
        errors[counter] = row.get::<_, i64>(column)?.max(0) as u64;
    }
    let period = Period { from: columns::time(row, 3)?, to: columns::time(row, 4)? };
    Ok(ErrorRecord { port: columns::port(row, 1)?, period, errors: errors.into() })
}

impl Archive {
    pub(super) fn add_errors(&self, record: &ErrorRecord, step: Millis) -> Result<()> {
        let step = step.clamp(1, HOUR);
        self.add_errors_at(record.period.to / step * step, record)
    }

    fn add_errors_at(&self, step: Millis, ErrorRecord { port, period, errors }: &ErrorRecord) -> Result<()> {
        let heading = [step, port.node.0 as i64, port.port.0.into(), period.from, period.to];
        let counts = COUNTERS.map(|counter| errors.get(counter).min(MOST) as i64);
        self.db.prepare_cached(&ADD)?.execute(params_from_iter(heading.into_iter().chain(counts)))?;
        Ok(())
    }

    /// Leaves one row for each port in the hour that begins then.
    pub(super) fn merge_errors(&self, hour: Millis) -> Result<()> {
        let mut select = self.db.prepare("SELECT * FROM errors WHERE step > ? AND step < ?")?;
        let mut rows = select.query((hour, hour + HOUR))?;
        while let Some(row) = rows.next()? {
            self.add_errors_at(hour, &read(row)?)?;
        }
        self.db.execute("DELETE FROM errors WHERE step > ? AND step < ?", (hour, hour + HOUR))?;
        Ok(())
    }

    /// The rows that reach into `period`, of these nodes or else of all. Each port's come oldest first.
    pub fn each_error(&self, period: Period, nodes: Option<&[Guid]>, mut visit: impl FnMut(ErrorRecord)) -> Result<()> {
        let mut visit_all = |mut rows: Rows| -> Result<()> {
            while let Some(row) = rows.next()? {
                visit(read(row)?);
            }
            Ok(())
        };
        // A row's step begins less than an hour before its end, and merging moves that back by less than another.
        let first = period.from - 2 * HOUR;
        let Some(nodes) = nodes else {
            let mut select = self.db.prepare("SELECT * FROM errors WHERE step >= ? AND ended > ? AND began < ?")?;
            return visit_all(select.query((first, period.from, period.to))?);
        };
        let mut select =
            self.db.prepare("SELECT * FROM errors WHERE step = ? AND guid = ? AND ended > ? AND began < ?")?;
        for step in columns::distinct_times(&self.db, NEXT_STEP, first, Millis::MAX)? {
            for node in nodes {
                visit_all(select.query((step, node.0 as i64, period.from, period.to))?)?;
            }
        }
        Ok(())
    }
}
