//! Keeps the history within its age and its size. The *horizon* is the time before which all has been deleted.

use sm_api::Lapse;

use super::{Archive, PAGE, Result, cables, columns, errors};
use crate::history::records::{DAY, HOUR, Millis};

/// Each loop here does so much at a go. The rest waits for the next call.
const MOST_ROUNDS: usize = 2000;

/// The part of `size` that is left for the write-ahead log.
fn log_bytes(size: u64) -> u64 {
    (size / 4).min(16 << 20)
}

impl Archive {
    /// The `size` for [`Archive::tidy`] under which the database may grow by so many bytes. It is never less than the
    /// least that can be configured, so that a disk which something else has filled does not empty a young history.
    pub(in crate::history) fn size_with(&self, more: u64) -> Result<u64> {
        let bytes = self.bytes()?.saturating_add(more);
        Ok(bytes.saturating_add(log_bytes(bytes.div_ceil(3).saturating_mul(4))).max(16 << 20))
    }

    /// Merges old steps of time into hours, and deletes what is older than `keep` or does not fit in `size` bytes.
    pub fn tidy(&mut self, now: Millis, keep: Millis, size: u64) -> Result<()> {
        // A clock that was once far ahead must not hide all that is written from now on.
        if self.horizon()?.0 > now {
            self.db.execute("UPDATE horizon SET time = ?1, merged_until = min(merged_until, ?1)", [now])?;
        }
        let cutoff = now - keep;
        if self.horizon()?.0 < cutoff - (keep / 100).min(HOUR) {
            for _ in 0..MOST_ROUNDS {
                let until = self.oldest()?.map_or(cutoff, |oldest| cutoff.min(oldest + HOUR));
                self.forget(until, Lapse::AgedOut)?;
                if until == cutoff {
                    break;
                }
            }
        }
        self.merge(now, size)?;

        // A tenth stays free for what is written before the next call.
        let most_pages = ((size - log_bytes(size)) / PAGE) as i64;
        for _ in 0..MOST_ROUNDS {
            if self.number("PRAGMA page_count")? - self.number("PRAGMA freelist_count")? <= most_pages / 10 * 9 {
                break;
            }
            let Some(oldest) = self.oldest()?.filter(|&oldest| oldest < now) else { break };
            self.forget(now.min(oldest + ((now - oldest) / 20).clamp(1000, HOUR)), Lapse::SizeLimit)?;
        }
        if self.size != Some(size) {
            self.set_limits(most_pages, log_bytes(size))?;
            // SQLite takes no limit that the file is still over.
            let fits = self.bytes().is_ok_and(|bytes| bytes / PAGE <= most_pages as u64);
            self.size = fits.then_some(size);
        }
        Ok(())
    }

    /// Gives back the room that a larger limit has left, and has SQLite refuse to go past this one.
    fn set_limits(&self, most_pages: i64, log_bytes: u64) -> Result<()> {
        let checkpoint_pages = (log_bytes / 8 / PAGE).max(1);
        self.db.execute_batch(&format!(
            "PRAGMA wal_autocheckpoint = {checkpoint_pages}; PRAGMA journal_size_limit = {}",
            log_bytes / 2
        ))?;
        let excess = (self.number("PRAGMA page_count")? - most_pages).min(self.number("PRAGMA freelist_count")?);
        if excess > 0 {
            let mut vacuum = self.db.prepare(&format!("PRAGMA incremental_vacuum({checkpoint_pages})"))?;
            for _ in 0..=excess as u64 / checkpoint_pages {
                // It frees a page for each row that is fetched.
                let mut rows = vacuum.query([])?;
                while rows.next()?.is_some() {}
            }
            self.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
        }
        Ok(self.db.execute_batch(&format!("PRAGMA max_page_count = {most_pages}"))?)
    }

    /// Merges old steps into hours. Steps keep their length for a day, or until they take a third of the room.
    fn merge(&self, now: Millis, size: u64) -> Result<()> {
        for _ in 0..MOST_ROUNDS {
            let merged_until = self.number("SELECT merged_until FROM horizon")?;
            let traffic = columns::one_time(&self.db, "SELECT min(began) FROM steps WHERE is_hour = ?", 0)?;
            let errors = columns::one_time(&self.db, errors::NEXT_STEP, merged_until)?;
            let Some(first) = traffic.into_iter().chain(errors).min() else { break };
            let hour = first / HOUR * HOUR;
            let is_crowded =
                self.number("SELECT coalesce(sum(bytes), 0) FROM steps WHERE NOT is_hour")? as u64 > size / 3;
            let least_age = if is_crowded { HOUR } else { DAY };
            if hour + HOUR + least_age > now {
                break;
            }
            let transaction = self.db.unchecked_transaction()?;
            self.merge_traffic(hour)?;
            self.merge_errors(hour)?;
            self.db.execute("UPDATE horizon SET merged_until = max(merged_until, ?)", [hour + HOUR])?;
            transaction.commit()?;
        }
        Ok(())
    }

    /// How far back there is anything to delete, if there is.
    fn oldest(&self) -> Result<Option<Millis>> {
        let firsts = [
            "SELECT min(time) FROM events WHERE time >= ?",
            "SELECT min(ended) FROM findings WHERE ended >= ?",
            "SELECT min(began) FROM steps WHERE began >= ?",
            errors::NEXT_STEP,
            cables::NEXT_DAY,
        ];
        let mut times = Vec::new();
        for sql in firsts {
            times.extend(columns::one_time(&self.db, sql, 0)?);
        }
        let horizon = self.horizon()?.0;
        Ok(times.into_iter().min().map(|oldest| oldest.max(horizon)))
    }

    /// Deletes what had ended by then, and moves the horizon there.
    fn forget(&self, until: Millis, reason: Lapse) -> Result<()> {
        let transaction = self.db.unchecked_transaction()?;
        self.forget_traffic(until)?;
        for sql in [
            "DELETE FROM events WHERE time < ?1",
            "DELETE FROM findings WHERE ended < ?1",
            "DELETE FROM spans WHERE ended < ?1",
            "DELETE FROM errors WHERE step < ?1 AND ended < ?1",
            "DELETE FROM errors_by_day WHERE day < ?1",
        ] {
            self.db.execute(sql, [until])?;
        }
        // These are written once a day while they are on the fabric.
        let day = until / DAY * DAY;
        if self.horizon()?.0 < day {
            self.db.execute("DELETE FROM cable_readings WHERE day < ?", [day])?;
            self.db.execute("DELETE FROM cables WHERE last_seen < ?", [day - DAY])?;
            self.db.execute("DELETE FROM nodes WHERE seen < ?", [day - DAY])?;
        }
        self.db.execute(
            "UPDATE horizon SET time = ?1, reason = ?2 WHERE time < ?1",
            (until, columns::variant_name(reason)),
        )?;
        Ok(transaction.commit()?)
    }
}
