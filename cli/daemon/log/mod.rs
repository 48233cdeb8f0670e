//! The log, and all else that the daemon writes for people. Writing never holds up the manager.

mod destination;
mod progress;
mod writer;

use std::fmt::{self, Write as _};
use std::io::{self, Write};
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use jiff::Timestamp;
use rsm_text::{Diagnostic, Severity, count};
use sm_config::Manager;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use self::destination::{Destination, Line};
pub use self::progress::Bar;
use super::args::Args;
use super::failure::Failure;
use super::files;

const BACKGROUND_LOG: &str = "/var/log/rsm.log";
const FLUSH_LIMIT: Duration = Duration::from_secs(5);

static DESTINATION: OnceLock<Destination> = OnceLock::new();

pub fn start(args: &Args, settings: &Manager) -> Result<(), Failure> {
    let file = settings.log_file.as_deref();
    let file = match (file, file.and_then(Path::to_str)) {
        // In the background the streams lead nowhere.
        (None, _) | (_, Some("stdout" | "-" | "stderr")) if args.daemon => Some(Path::new(BACKGROUND_LOG)),
        // Under systemd that is the journal.
        (_, Some("stderr")) => None,
        _ => file,
    };
    let named = match file.map(|path| Destination::named(path, settings)).transpose() {
        // A line in a file that was written for OpenSM is no reason to leave the fabric unmanaged.
        Err(error) if !args.daemon && files::settings_of_flags(args).log_file.is_none() => {
            tell(&Diagnostic::warning(format!("{}, so the log goes here", error.message)));
            None
        }
        named => named?,
    };
    let level = [LevelFilter::INFO, LevelFilter::DEBUG, LevelFilter::TRACE][usize::from(args.verbose.min(2))];
    let lines = LogLayer(DESTINATION.get_or_init(|| named.unwrap_or_else(|| Destination::inherited(level))));
    writer::start().map_err(|error| Failure::refused(format!("cannot start threads: {error}")))?;
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(level).with(lines))
        .map_err(Failure::refused)
}

/// Opens the log file again, after logrotate has renamed it.
pub fn reopen() {
    writer::later(|| {
        if let Some(destination) = DESTINATION.get() {
            destination.reopen();
        }
    });
}

/// Waits for the queued lines to be written. Call it before the process ends or leaves its terminal.
pub fn flush() {
    writer::flush(FLUSH_LIMIT);
}

/// Tells both the log and whoever started rsm, once each.
pub fn tell(diagnostic: &Diagnostic) {
    if !matches!(DESTINATION.get(), Some(Destination::Stderr | Destination::Journal(_))) {
        let text = diagnostic.to_string();
        writer::later(move || {
            let _ = progress::around(|| writeln!(io::stderr(), "{text}"));
        });
    }
    match diagnostic.severity {
        Severity::Error => tracing::error!("{}", diagnostic.brief()),
        Severity::Warning => tracing::warn!("{}", diagnostic.brief()),
        Severity::Note => tracing::info!("{}", diagnostic.brief()),
    }
}

pub fn tell_all(diagnostics: &[Diagnostic]) {
    for diagnostic in diagnostics {
        tell(diagnostic);
    }
}

/// Prints on standard output, which may have been closed.
pub fn print(text: &str) {
    let text = text.to_owned();
    writer::later(move || {
        let _ = progress::around(|| writeln!(io::stdout(), "{text}"));
    });
}

/// Turns each event of `tracing` into a line, and queues that for the log writer.
struct LogLayer(&'static Destination);

impl<S: Subscriber> Layer<S> for LogLayer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line =
            Line { time: Timestamp::now(), level: *event.metadata().level(), event: None, text: String::new() };
        event.record(&mut line);
        let destination = self.0;
        if !writer::later(move || write(destination, &line)) {
            writer::count_lost(1);
        }
    }
}

fn write(destination: &Destination, line: &Line) {
    let lost = writer::take_lost();
    if lost > 0 {
        let text = format!("the log was full or too slow, and has lost {}", count(lost, "line"));
        if destination.write(&Line { time: line.time, level: Level::WARN, event: None, text }).is_err() {
            writer::count_lost(lost);
        }
    }
    if destination.write(line).is_err() {
        writer::count_lost(1);
    }
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "event" { self.event = Some(value.into()) } else { self.record_debug(field, &value) }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let _ = match field.name() {
            "message" => write!(self.text, "{value:?}"),
            name => write!(self.text, " {name}={value:?}"),
        };
    }
}
