//! Where the log goes: a terminal, a file or the journal.

use std::fmt::{self, Write as _};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use indicatif::MultiProgress;
use jiff::Timestamp;
use parking_lot::Mutex;
use rsm_text::{Diagnostic, Severity, printable};
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::args::Args;
use super::failure::Failure;
use super::files;

const BACKGROUND_LOG: &str = "/var/log/rsm.log";

enum Target {
    Stderr,
    Stdout,
    File(PathBuf, Mutex<File>),
    Journal,
}

impl Target {
    fn named(path: &Path) -> Result<Target, Diagnostic> {
        match path.to_str() {
            Some("stdout" | "-") => Ok(Target::Stdout),
            Some("stderr") => Ok(Target::Stderr),
            _ => open(path).map(|file| Target::File(path.into(), Mutex::new(file))).map_err(|error| {
                Diagnostic::error(format!("cannot open the log file {}: {error}", path.display()))
                    .help("name another with -f")
            }),
        }
    }
}

static TARGET: OnceLock<Target> = OnceLock::new();
/// Whatever is written to the terminal goes through this, so that it does not tear a progress bar.
pub static TERMINAL: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

fn open(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o640).open(path)
}

/// The variable is inherited, so it counts only while it names this process's own standard error.
fn stderr_is_the_journal() -> bool {
    let stderr = std::fs::metadata("/proc/self/fd/2").map(|stream| format!("{}:{}", stream.dev(), stream.ino()));
    stderr.is_ok_and(|stderr| std::env::var("JOURNAL_STREAM") == Ok(stderr))
}

fn journal() -> Option<tracing_journald::Layer> {
    let priorities = PriorityMappings { info: Priority::Informational, debug: Priority::Debug, ..Default::default() };
    let layer = tracing_journald::layer().ok().filter(|_| stderr_is_the_journal())?;
    Some(layer.with_field_prefix(Some("RSM".into())).with_priority_mappings(priorities))
}

pub fn start(args: &Args, file: Option<&Path>) -> Result<(), Failure> {
    let file = file.or(args.daemon.then_some(Path::new(BACKGROUND_LOG)));
    let named = match file.map(Target::named).transpose() {
        // A line in a file that was written for OpenSM is no reason to leave the fabric unmanaged.
        Err(error) if !args.daemon && files::flags_alone(args).log_file.is_none() => {
            tell(&Diagnostic::warning(format!("{}, so the log goes here", error.message)));
            None
        }
        named => named?,
    };
    let journal = named.is_none().then(journal).flatten();
    let target = named.unwrap_or(if journal.is_some() { Target::Journal } else { Target::Stderr });
    let level = [LevelFilter::INFO, LevelFilter::DEBUG, LevelFilter::TRACE][usize::from(args.verbose.min(2))];
    let lines = Lines(TARGET.get_or_init(|| target));
    let subscriber = tracing_subscriber::registry().with(level).with(journal).with(lines);
    tracing::subscriber::set_global_default(subscriber).map_err(Failure::refused)
}

/// For logrotate, which has renamed the file.
pub fn reopen() {
    if let Some(Target::File(path, file)) = TARGET.get() {
        match open(path) {
            Ok(new) => *file.lock() = new,
            Err(error) => tracing::warn!("cannot reopen the log file {}: {error}", path.display()),
        }
    }
}

/// Whether someone who looks at standard error sees the log.
fn is_on_stderr() -> bool {
    matches!(TARGET.get(), Some(Target::Stderr | Target::Journal))
}

/// Tells both the log and whoever started rsm, once each.
pub fn tell(diagnostic: &Diagnostic) {
    if !is_on_stderr() {
        let _ = TERMINAL.suspend(|| writeln!(io::stderr(), "{diagnostic}"));
    }
    match diagnostic.severity {
        Severity::Error => tracing::error!("{}", diagnostic.brief()),
        Severity::Warning => tracing::warn!("{}", diagnostic.brief()),
        Severity::Note => tracing::info!("{}", diagnostic.brief()),
    }
}

/// Prints on standard output, which may have been closed.
pub fn print(text: &str) {
    let _ = TERMINAL.suspend(|| writeln!(io::stdout(), "{text}"));
}

struct Lines(&'static Target);

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        // A full disk or a closed pipe must not stop the manager.
        let _ = match self.0 {
            Target::Stderr => TERMINAL.suspend(|| io::stderr().write_all(line(event).as_bytes())),
            Target::Stdout => TERMINAL.suspend(|| io::stdout().write_all(line(event).as_bytes())),
            Target::File(_, file) => file.lock().write_all(line(event).as_bytes()),
            Target::Journal => Ok(()),
        };
    }
}

fn line(event: &Event<'_>) -> String {
    let mut text = String::new();
    event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
        let _ = match field.name() {
            "message" => write!(text, "{value:?}"),
            // The kind of an event is there for the journal's filters.
            "event" => Ok(()),
            name => write!(text, " {name}={value:?}"),
        };
    });
    let level = match *event.metadata().level() {
        Level::ERROR => "error: ",
        Level::WARN => "warning: ",
        Level::INFO => "",
        _ => "debug: ",
    };
    format!("{:.3} {level}{}\n", Timestamp::now(), printable(&text))
}
