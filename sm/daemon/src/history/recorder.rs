//! Keeping the database open and up to date, through whatever its disk does. This runs on the history's thread.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rsm_text::printable;
use rusqlite::ErrorCode;
use sm_api::Lapse;

use super::archive::{Archive, Error, Result, shard_of};
use super::records::{Batch, DAY, EventRecord, Millis, NodeRecord, Totals, millis, now};
use super::{FILE_NAME, Place, Shared};
use crate::events::Event;

const RETRY_AFTER: Millis = 10_000;
/// With nothing else to write, this often the database is told that rsm still runs.
const HEARTBEAT: Millis = 10_000;
/// The history leaves this much of a disk to the state files, which matter more.
const RESERVE_MIB: u64 = 16;

/// Why a save is asked for. One by the timer is skipped if there is nothing to write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    Timer,
    Query,
    Stop,
}

/// Owns the database on the history's thread. [`Recorder::save`] is called on a timer, before each query and at the
/// stop.
///
/// It opens the database again after a failure, and moves a damaged one aside.
pub(super) struct Recorder {
    pub shared: Arc<Shared>,
    place: Place,
    archive: Option<Archive>,
    /// Why a database that has to be made begins only now.
    beginning: Lapse,
    /// The number and the time of the last event that is in the database.
    last_event: (u64, Millis),
    /// When every node's name and every open finding was last written.
    refreshed: Option<Millis>,
    last_try: Millis,
}

/// Where a damaged database is kept.
fn aside(path: &Path) -> PathBuf {
    path.with_added_extension("damaged")
}

fn log_of(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push("-wal");
    name.into()
}

impl Recorder {
    pub fn new(shared: Arc<Shared>, place: Place) -> Recorder {
        let last_event = (0, shared.run);
        Recorder { shared, place, archive: None, beginning: Lapse::NotBegun, last_event, refreshed: None, last_try: 0 }
    }

    pub fn close(&mut self) {
        self.archive = None;
    }

    /// Writes all that waits. What cannot be written waits on, and the reason is shown.
    pub fn save(&mut self, occasion: Occasion) {
        let shared = self.shared.clone();
        let now = now();
        if !shared.settings.config().history.enabled {
            self.close();
            return;
        }
        let since_last_try = (now - self.last_try).abs();
        let is_due = match shared.health.lock().trouble {
            Some(_) => since_last_try >= RETRY_AFTER,
            None => since_last_try >= HEARTBEAT || self.has_news(now),
        };
        if occasion == Occasion::Timer && !is_due {
            return;
        }
        self.last_try = now;
        let mut outcome = self.write(now, occasion);
        if let Err(error) = &outcome
            && error.is_damage()
        {
            outcome = self.set_aside(error).and_then(|()| self.write(now, occasion));
        }
        self.report(now, outcome);
    }

    fn has_news(&self, now: Millis) -> bool {
        self.shared.events.last_number() > self.last_event.0
            || self.shared.pending.lock().has_news()
            || self.archive.as_ref().is_some_and(|archive| self.shared.is_sample_due(archive.sampled(), now))
    }

    fn write(&mut self, now: Millis, occasion: Occasion) -> Result<()> {
        let shared = self.shared.clone();
        let free = self.place.path().and_then(free_bytes).unwrap_or(u64::MAX);
        let is_low = free >> 20 < RESERVE_MIB;
        // SQLite would go on writing to a file that has been deleted.
        if self.place.path().is_some_and(|path| !path.exists()) {
            self.archive = None;
            if is_low {
                return Err(Error::LowSpace(RESERVE_MIB));
            }
        }
        let mut archive = match self.archive.take() {
            Some(archive) => archive,
            None => self.open(now)?,
        };
        // On a disk that is smaller than the limit, the history drops its oldest part well before the reserve.
        let config = shared.settings.config();
        let room = archive.size_with(free.saturating_sub((2 * RESERVE_MIB) << 20));
        let size = room.unwrap_or(u64::MAX).min(self.place.limit(&config.history));
        let mut outcome = archive.tidy(now, millis(config.history.keep), size);
        if is_low {
            self.archive = Some(archive);
            return Err(Error::LowSpace(RESERVE_MIB));
        }
        if outcome.is_ok() {
            outcome = self.write_batch(&archive, now);
        }
        let is_last_step = occasion == Occasion::Stop && archive.sampled().is_some();
        if outcome.is_ok() && (is_last_step || shared.is_sample_due(archive.sampled(), now)) {
            outcome = archive.sample(now, &|shard| shared.totals(shard));
        }
        // The next try opens it again, since the file or its disk may have been repaired meanwhile. One in memory would
        // be lost by that.
        if outcome.is_ok() || self.place == Place::Memory {
            self.archive = Some(archive);
        }
        outcome
    }

    fn open(&mut self, now: Millis) -> Result<Archive> {
        // What has waited since the start goes into the first database.
        let is_first = self.last_event.0 == 0 && self.beginning == Lapse::NotBegun;
        let archive =
            Archive::open(self.place.path(), if is_first { self.shared.run.min(now) } else { now }, self.beginning)?;
        if archive.is_new {
            self.last_event = (0, self.shared.run);
        }
        self.beginning = Lapse::NotBegun;
        self.refreshed = None;
        Ok(archive)
    }

    fn write_batch(&mut self, archive: &Archive, now: Millis) -> Result<()> {
        let shared = &*self.shared;
        let must_refresh = self.refreshed.is_none_or(|then| (now - then).abs() >= DAY);
        let mut batch = Batch::default();
        {
            let mut pending = shared.pending.lock();
            if must_refresh {
                for record in pending.open_findings() {
                    batch.findings.insert((record.finding.key.clone(), record.began), record.clone());
                }
            }
            batch.append(pending.take());
        }
        let waiting_nodes = batch.nodes.len();
        if must_refresh {
            batch.nodes.extend(shared.published.snapshot().fabric.nodes().map(NodeRecord::of));
        }
        // The log of recent events is their queue.
        batch.events =
            shared.events.after(self.last_event.0).iter().map(|it| EventRecord::new(shared.run, it)).collect();
        if let Some(first) = batch.events.first().filter(|first| first.number > self.last_event.0 + 1) {
            batch.spans.insert((Some(Lapse::Overflow), self.last_event.1), first.time);
        }
        if let Err(error) = archive.write(&batch, now, shared.step()) {
            batch.events.clear();
            batch.nodes.truncate(waiting_nodes);
            // The disk had room just now, so this is more than the database takes at once, and always would be.
            if error.is_full() {
                batch.drop_readings();
            }
            shared.pending.lock().put_back(batch);
            return Err(error);
        }
        if let Some(last) = batch.events.last() {
            self.last_event = (last.number, last.time);
        }
        if must_refresh {
            self.refreshed = Some(now);
        }
        Ok(())
    }

    /// Makes way for a new database. Only the last damaged one is kept, so that they cannot fill the disk.
    fn set_aside(&mut self, error: &Error) -> Result<()> {
        self.archive = None;
        // A file that the user named and that is no database at all may be anything, such as a configuration.
        let is_named = self.place.path().is_some_and(|path| !path.ends_with(FILE_NAME));
        if is_named && matches!(error, Error::Sqlite(it) if it.sqlite_error_code() == Some(ErrorCode::NotADatabase)) {
            return Err(Error::Foreign);
        }
        let mut set_aside = None;
        if let Place::File(path) = &self.place {
            let aside = aside(path);
            let _ = fs::remove_file(log_of(&aside));
            let _ = fs::rename(log_of(path), log_of(&aside));
            fs::rename(path, &aside)?;
            set_aside = Some(printable(&aside.to_string_lossy()).into_owned());
        }
        self.beginning = Lapse::Damaged;
        self.shared.events.record(Event::HistoryDamaged { cause: self.cause(error), set_aside });
        Ok(())
    }

    /// Safe to print. SQLite's message may quote the file.
    fn cause(&self, error: &Error) -> String {
        let cause = match error {
            Error::Sqlite(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
                "another process has it open".into()
            }
            _ if error.is_full() => "its disk is full, or `history.size_mib` is too small for this fabric".into(),
            _ => error.to_string(),
        };
        printable(&cause).chars().take(200).collect()
    }

    fn report(&self, now: Millis, outcome: Result<()>) {
        let place = self.place.name();
        let trouble = outcome.err().map(|error| format!("cannot save the history in {place}: {}", self.cause(&error)));
        let log_bytes = self.place.path().and_then(|path| fs::metadata(log_of(path)).ok()).map_or(0, |log| log.len());
        let bytes = self.archive.as_ref().and_then(|archive| archive.bytes().ok());
        let horizon = self.archive.as_ref().and_then(|archive| archive.horizon().ok());
        let damaged = self.place.path().map(aside).filter(|aside| aside.exists());

        let mut health = self.shared.health.lock();
        health.bytes = bytes.map_or(health.bytes, |bytes| bytes + log_bytes);
        health.since = horizon.map(|(time, _)| time).or(health.since);
        health.damaged = damaged;
        if trouble.is_none() {
            health.saved = now;
        }
        let before = std::mem::replace(&mut health.trouble, trouble.clone());
        drop(health);
        if before.is_some() != trouble.is_some() {
            self.shared.events.record(Event::History { trouble });
        }
    }

    /// Answers from the database, and with `None` if it cannot be read.
    pub fn read<T>(&mut self, answer: impl Fn(&Archive) -> Result<T>) -> Option<T> {
        let Some(archive) = &self.archive else {
            return Archive::open_to_read(self.place.path()?).and_then(|archive| answer(&archive)).ok();
        };
        match answer(archive) {
            Err(error) if error.is_damage() && self.set_aside(&error).is_ok() => {
                self.save(Occasion::Query);
                answer(self.archive.as_ref()?).ok()
            }
            answered => answered.ok(),
        }
    }
}

/// `None` if the file system does not tell.
fn free_bytes(path: &Path) -> Option<u64> {
    // The file and its folder may be still to make.
    let disk = path.ancestors().find_map(|place| nix::sys::statvfs::statvfs(place).ok())?;
    if disk.blocks() == 0 {
        return None;
    }
    let free = u128::from(disk.blocks_available()) * u128::from(disk.fragment_size());
    u64::try_from(free).ok()
}

impl Shared {
    /// The length of a step of time. Each has to span two readings of every port.
    pub fn step(&self) -> Millis {
        let config = self.settings.config();
        millis(config.history.step.max(config.counters.interval * 2)).max(1)
    }

    /// Steps end at whole multiples of their length, and the first begins when every port has been read.
    fn is_sample_due(&self, sampled: Option<Millis>, now: Millis) -> bool {
        match sampled {
            Some(then) => then / self.step() != now / self.step(),
            None => self.counters.round().is_some(),
        }
    }

    /// The traffic totals of the ports in one shard. It takes its own copy of the counter table each time, since one
    /// that was held while the disk is waited for would cost memory as the counters change.
    pub fn totals(&self, shard: u8) -> Vec<Totals> {
        let counter_table = self.counters.table();
        let records =
            counter_table.nodes().filter(|&node| shard_of(node) == shard).flat_map(|node| counter_table.records(node));
        records.map(|(port, record)| Totals::of(port, record)).collect()
    }
}
