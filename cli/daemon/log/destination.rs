//! Where the log goes: a terminal, a file or the journal. Every write here can block.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use parking_lot::Mutex;
use rsm_text::{Diagnostic, printable};
use sm_config::Manager;
use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Level};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::layer::SubscriberExt;

use super::progress;

pub(super) struct Line {
    pub time: Timestamp,
    pub level: Level,
    /// The kind of event, for the journal's filters.
    pub event: Option<String>,
    pub text: String,
}

impl std::fmt::Display for Line {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let level = match self.level {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            Level::INFO => "",
            _ => "debug: ",
        };
        writeln!(f, "{:.3} {level}{}", self.time, printable(&self.text))
    }
}

pub(super) enum Destination {
    Stderr,
    Stdout,
    File {
        path: PathBuf,
        file: Mutex<File>,
        /// In bytes.
        limit: Option<u64>,
    },
    Journal(Dispatch),
}

impl Destination {
    pub fn named(path: &Path, settings: &Manager) -> Result<Destination, Diagnostic> {
        if matches!(path.to_str(), Some("stdout" | "-")) {
            return Ok(Destination::Stdout);
        }
        let failed = |error| {
            Diagnostic::error(format!("cannot open the log file {}: {error}", path.display()))
                .help("name another with -f")
        };
        let file = open(path).map_err(failed)?;
        if !settings.log_append {
            empty_if_reached(&file, 0).map_err(failed)?;
        }
        Ok(Destination::File { path: path.into(), file: Mutex::new(file), limit: settings.log_limit })
    }

    /// Standard error, or the journal if that is where it leads.
    pub fn inherited(level: LevelFilter) -> Destination {
        if !stderr_is_the_journal() {
            return Destination::Stderr;
        }
        let Ok(layer) = tracing_journald::layer() else { return Destination::Stderr };
        let priorities =
            PriorityMappings { info: Priority::Informational, debug: Priority::Debug, ..Default::default() };
        let layer = layer.with_field_prefix(Some("RSM".into())).with_priority_mappings(priorities);
        Destination::Journal(Dispatch::new(tracing_subscriber::registry().with(level).with(layer)))
    }

    pub fn write(&self, line: &Line) -> io::Result<()> {
        match self {
            Destination::Stderr => progress::around(|| io::stderr().write_all(line.to_string().as_bytes())),
            Destination::Stdout => progress::around(|| io::stdout().write_all(line.to_string().as_bytes())),
            Destination::File { file, limit, .. } => {
                let mut file = file.lock();
                if let Some(limit) = limit {
                    empty_if_reached(&file, *limit)?;
                }
                file.write_all(line.to_string().as_bytes())
            }
            Destination::Journal(journal) => {
                let event = line.event.as_deref();
                let text = printable(&line.text);
                tracing::dispatcher::with_default(journal, || match line.level {
                    Level::ERROR => tracing::error!(event, "{text}"),
                    Level::WARN => tracing::warn!(event, "{text}"),
                    Level::INFO => tracing::info!(event, "{text}"),
                    _ => tracing::debug!(event, "{text}"),
                });
                Ok(())
            }
        }
    }

    pub fn reopen(&self) {
        if let Destination::File { path, file, .. } = self {
            match open(path) {
                Ok(new) => *file.lock() = new,
                Err(error) => tracing::warn!("cannot reopen the log file {}: {error}", path.display()),
            }
        }
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o640).open(path)
}

/// A log may go to a device or a pipe, which has no size.
fn empty_if_reached(file: &File, size: u64) -> io::Result<()> {
    let found = file.metadata()?;
    if found.is_file() && found.len() >= size { file.set_len(0) } else { Ok(()) }
}

/// The variable is inherited, so it counts only while it names this process's own standard error.
fn stderr_is_the_journal() -> bool {
    let stderr = std::fs::metadata("/proc/self/fd/2").map(|stream| format!("{}:{}", stream.dev(), stream.ino()));
    stderr.is_ok_and(|stderr| std::env::var("JOURNAL_STREAM") == Ok(stderr))
}
