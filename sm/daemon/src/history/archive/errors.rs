//! The table of errors. Few ports have any, so each gets a row of exact counts for each step of time in which it did.
//!
//! The same counts are also added up by day as they are written, so that the totals of a week take few rows.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::LazyLock;

use mad_wire::Guid;
use rusqlite::{Row, Rows, params_from_iter};
use sm_core::counters::{Counter, Counts};

use super::{Archive, Result, columns};
use crate::history::records::{DAY, ErrorRecord, HOUR, Millis, Period};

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

const NEXT_SUMMED_DAY: &str = "SELECT min(day) FROM errors_by_day WHERE day >= ?";

static ADD_TO_STEP: LazyLock<String> = LazyLock::new(|| add_to("errors"));
static ADD_TO_DAY: LazyLock<String> = LazyLock::new(|| add_to("errors_by_day"));

fn add_to(table: &str) -> String {
    let sums = COUNTERS.map(|counter| format!("{0} = min({0} + excluded.{0}, {MOST})", counter.name())).join(", ");
    let times = "began = min(began, excluded.began), ended = max(ended, excluded.ended)";
    format!("INSERT INTO {table} VALUES (?{}) ON CONFLICT DO UPDATE SET {times}, {sums}", ", ?".repeat(17))
}

/// No step before this one reaches into the period. A row's step begins less than an hour before its end, and merging
/// moves that back by less than another.
fn first_step(period: Period) -> Millis {
    period.from - 2 * HOUR
}

fn visit_all(mut rows: Rows, visit: &mut impl FnMut(ErrorRecord)) -> Result<()> {
    while let Some(row) = rows.next()? {
        visit(read(row)?);
    }
    Ok(())
}

fn read(row: &Row) -> Result<ErrorRecord> {
    let mut errors = Counts::default();
    for (counter, column) in COUNTERS.into_iter().zip(5..) {
        errors[counter] = row.get::<_, i64>(column)?.max(0) as u64;
    }
    let period = Period { from: columns::time(row, 3)?, to: columns::time(row, 4)? };
    Ok(ErrorRecord { port: columns::port(row, 1)?, period, errors: errors.into() })
}

impl Archive {
    pub(super) fn add_errors(&self, records: &[ErrorRecord], step: Millis) -> Result<()> {
        let step = step.clamp(1, HOUR);
        let mut is_summed = BTreeMap::new();
        for record in records {
            let time = record.period.to / step * step;
            let day = time / DAY * DAY;
            if let Entry::Vacant(entry) = is_summed.entry(day) {
                entry.insert(self.keeps_sums_of(day)?);
            }
            self.add_errors_at(&ADD_TO_STEP, time, record)?;
            if is_summed[&day] {
                self.add_errors_at(&ADD_TO_DAY, day, record)?;
            }
        }
        Ok(())
    }

    /// A day that has errors and no sums gets none, since they would be too low. Version 1 has written it, or a part of
    /// it has been deleted.
    fn keeps_sums_of(&self, day: Millis) -> Result<bool> {
        let has_sums = columns::one_time(&self.db, NEXT_SUMMED_DAY, day)? == Some(day);
        Ok(has_sums || columns::one_time(&self.db, NEXT_STEP, day)?.is_none_or(|step| step >= day + DAY))
    }

    fn add_errors_at(&self, sql: &str, time: Millis, ErrorRecord { port, period, errors }: &ErrorRecord) -> Result<()> {
        let heading = [time, port.node.0 as i64, port.port.0.into(), period.from, period.to];
        let counts = COUNTERS.map(|counter| errors.get(counter).min(MOST) as i64);
        self.db.prepare_cached(sql)?.execute(params_from_iter(heading.into_iter().chain(counts)))?;
        Ok(())
    }

    /// Leaves one row for each port in the hour that begins then.
    pub(super) fn merge_errors(&self, hour: Millis) -> Result<()> {
        let mut select = self.db.prepare("SELECT * FROM errors WHERE step > ? AND step < ?")?;
        let mut rows = select.query((hour, hour + HOUR))?;
        while let Some(row) = rows.next()? {
            self.add_errors_at(&ADD_TO_STEP, hour, &read(row)?)?;
        }
        self.db.execute("DELETE FROM errors WHERE step > ? AND step < ?", (hour, hour + HOUR))?;
        Ok(())
    }

    /// Rows that add up, for each port, to all of its steps that reach into `period`. They come in no order.
    pub fn each_error_sum(&self, period: Period, mut visit: impl FnMut(ErrorRecord)) -> Result<()> {
        // All the steps of these days lie within the period. A day's last step may end up to an hour after it.
        let whole_days = match self.version {
            1 => Vec::new(),
            _ => columns::distinct_times(&self.db, NEXT_SUMMED_DAY, period.from + 1, period.to - DAY - HOUR)?,
        };
        let mut steps =
            self.db.prepare("SELECT * FROM errors WHERE step >= ? AND step < ? AND ended > ? AND began < ?")?;
        let mut first = first_step(period);
        for day in whole_days {
            visit_all(steps.query((first, day, period.from, period.to))?, &mut visit)?;
            let mut sums = self.db.prepare_cached("SELECT * FROM errors_by_day WHERE day = ?")?;
            visit_all(sums.query([day])?, &mut visit)?;
            first = day + DAY;
        }
        visit_all(steps.query((first, Millis::MAX, period.from, period.to))?, &mut visit)
    }

    /// The steps of these nodes that reach into `period`. Each port's come oldest first.
    pub fn each_error(&self, period: Period, nodes: &[Guid], mut visit: impl FnMut(ErrorRecord)) -> Result<()> {
        let mut select =
            self.db.prepare("SELECT * FROM errors WHERE step = ? AND guid = ? AND ended > ? AND began < ?")?;
        for step in columns::distinct_times(&self.db, NEXT_STEP, first_step(period), Millis::MAX)? {
            for node in nodes {
                visit_all(select.query((step, node.0 as i64, period.from, period.to))?, &mut visit)?;
            }
        }
        Ok(())
    }
}
