//! The SQLite database. Each call may block for as long as the disk likes.

mod cables;
mod columns;
mod errors;
mod log;
mod tidy;
mod traffic;

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use rusqlite::types::FromSqlError;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use sm_api::Lapse;

pub(super) use self::cables::CableRecord;
pub(super) use self::log::EventHeading;
pub(super) use self::traffic::Mean;
pub use self::traffic::{SHARDS, Source, shard_of};
use super::records::{Batch, Millis};

/// Raise it only together with a migration in [`Archive::open`], and keep a sample of each in the tests.
const VERSION: i64 = 2;
/// `rsmH`, which tells this database from any other.
const APPLICATION_ID: i64 = 0x7273_6d48;
const PAGE: u64 = 4096;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it holds {0}")]
    Damaged(&'static str),
    #[error("it has format version {0}, and this rsm knows the versions up to {VERSION}")]
    OtherVersion(i64),
    #[error("it is not a history of rsm's, and is left alone")]
    Foreign,
    #[error("its disk has less than {0} MiB free")]
    LowSpace(u64),
}

impl From<FromSqlError> for Error {
    fn from(_: FromSqlError) -> Error {
        Error::Damaged("a value of the wrong type")
    }
}

impl Error {
    /// Whether the disk or the database has no more room.
    pub(super) fn is_full(&self) -> bool {
        matches!(self, Error::Sqlite(error) if error.sqlite_error_code() == Some(ErrorCode::DiskFull))
    }

    /// Whether the fault is in the file's contents, so that no second try can help.
    pub(super) fn is_damage(&self) -> bool {
        match self {
            Error::Damaged(_) => true,
            // The statements are fixed, so one that is not understood or breaks a constraint shows a damaged schema.
            Error::Sqlite(error) => matches!(
                error.sqlite_error_code(),
                None | Some(
                    ErrorCode::DatabaseCorrupt
                        | ErrorCode::NotADatabase
                        | ErrorCode::Unknown
                        | ErrorCode::ConstraintViolation
                        | ErrorCode::TooBig
                )
            ),
            Error::Io(_) | Error::OtherVersion(_) | Error::Foreign | Error::LowSpace(_) => false,
        }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// An open history.
///
/// [`Archive::write`] and [`Archive::sample`] add to it, each in one transaction. [`Archive::tidy`] comes before them,
/// and keeps it within its age and size.
pub struct Archive {
    db: Connection,
    /// Of the format. Only a file that cannot be written stays at an earlier one.
    version: i64,
    /// When `last_totals` was written, if that was since the database was opened. Older totals are of another counter
    /// table.
    sampled: Option<Millis>,
    /// The size for which SQLite's own limits are set.
    size: Option<u64>,
    /// It was made when it was opened.
    pub is_new: bool,
}

impl Archive {
    /// With no path it is in memory. A new one begins at `now`, for that reason.
    pub fn open(path: Option<&Path>, now: Millis, reason: Lapse) -> Result<Archive> {
        if let Some(folder) = path.and_then(Path::parent) {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut archive =
            Archive::on_connection(Connection::open_with_flags(path.unwrap_or(":memory:".as_ref()), flags)?)?;
        let db = &archive.db;
        if archive.is_new {
            db.execute_batch(&format!("PRAGMA page_size = {PAGE}; PRAGMA auto_vacuum = INCREMENTAL"))?;
        }
        // With these a kill loses no transaction, and a power failure only the last ones.
        db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")?;
        let transaction = db.unchecked_transaction()?;
        if archive.is_new {
            db.execute_batch(include_str!("schema.sql"))?;
            db.execute_batch(&format!("PRAGMA application_id = {APPLICATION_ID}"))?;
            db.execute("INSERT INTO horizon VALUES (?1, ?2, 0)", (now, columns::variant_name(reason)))?;
        }
        if archive.version < 2 {
            db.execute_batch(include_str!("days.sql"))?;
            db.execute_batch(&format!("PRAGMA user_version = {VERSION}"))?;
        }
        archive.close_open_findings()?;
        transaction.commit()?;
        archive.version = VERSION;
        Ok(archive)
    }

    /// For a file that cannot be written. It lacks what a process that was killed left in the write-ahead log.
    pub(super) fn open_to_read(path: &Path) -> Result<Archive> {
        let path =
            fs::canonicalize(path)?.to_string_lossy().replace('%', "%25").replace('?', "%3f").replace('#', "%23");
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        Archive::on_connection(Connection::open_with_flags(format!("file:{path}?immutable=1"), flags)?)
    }

    fn on_connection(db: Connection) -> Result<Archive> {
        db.busy_timeout(Duration::ZERO)?;
        db.set_prepared_statement_cache_capacity(28);
        // The exclusive lock keeps a second rsm out. It also spares the write-ahead log its mapped index, in which a
        // fault of the disk would be a SIGBUS for the whole manager.
        db.execute_batch(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON;
             PRAGMA temp_store = MEMORY; PRAGMA cache_size = -256",
        )?;
        let mut archive = Archive { db, version: 0, sampled: None, size: None, is_new: false };
        archive.is_new = archive.number("SELECT count(*) FROM sqlite_schema")? == 0;
        match (archive.number("PRAGMA application_id")?, archive.number("PRAGMA user_version")?) {
            _ if archive.is_new => Ok(archive),
            (APPLICATION_ID, version @ 1..=VERSION) => Ok(Archive { version, ..archive }),
            (APPLICATION_ID, version) => Err(Error::OtherVersion(version)),
            _ => Err(Error::Foreign),
        }
    }

    /// The one number that a statement gives.
    fn number(&self, sql: &str) -> Result<i64> {
        Ok(self.db.query_row(sql, [], |row| row.get(0))?)
    }

    /// Errors are added up by `step`s of time.
    pub fn write(&self, batch: &Batch, now: Millis, step: Millis) -> Result<()> {
        let transaction = self.db.unchecked_transaction()?;
        self.write_log(batch, now)?;
        self.add_errors(&batch.errors, step)?;
        for (time, sample) in &batch.cables {
            self.add_cable_sample(*time, sample)?;
        }
        Ok(transaction.commit()?)
    }

    /// Without the write-ahead log.
    pub(super) fn bytes(&self) -> Result<u64> {
        Ok(self.number("PRAGMA page_count")? as u64 * PAGE)
    }
}
