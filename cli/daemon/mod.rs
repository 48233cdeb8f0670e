//! The `rsm` command: everything between the process and [`sm_daemon::Daemon::run`].
//!
//! `main` parses the flags and starts the log. Then `hardware` opens a real port, or `simulate` a simulated one, and
//! `session` runs the manager on it with its servers. `supervisor` passes on signals and reports to systemd.

mod allocator;
mod args;
mod create;
mod failure;
mod faults;
mod files;
mod hardware;
mod http;
mod launcher;
mod log;
mod manuals;
mod physical_faults;
mod process;
mod session;
mod simulate;
mod simulated_nodes;
mod spelling;
mod status;
mod supervisor;
mod tcp_port;
mod twin;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

use self::args::Args;
use self::failure::Failure;
use self::supervisor::Supervisor;

/// The definition of the command line, from which the help, the manual page and the completions are made too.
pub fn command() -> clap::Command {
    crate::examples::add_to(Args::command())
}

pub fn main() -> ExitCode {
    allocator::tune();
    let words = spelling::normalise(command(), std::env::args_os()).unwrap_or_else(|error| error.exit());
    let args = Args::from_arg_matches(&command().get_matches_from(words)).unwrap_or_else(|error| error.exit());
    let status = start(&args).unwrap_or_else(|failure| {
        log::tell_all(&failure.errors);
        ExitCode::from(failure.status)
    });
    log::flush();
    status
}

fn start(args: &Args) -> Result<ExitCode, Failure> {
    if let Some(path) = &args.create_config {
        create::create(args, path)?;
    } else if let Some(folder) = &args.write_manuals {
        manuals::write(folder).map_err(|error| Failure::refused(format!("{}: {error}", folder.display())))?;
    } else if args.check {
        log::print(&files::check(args)?);
    } else if args.daemon && !process::is_in_background() {
        return process::start_in_background()
            .map_err(|error| Failure::refused(format!("cannot go into the background: {error}")));
    } else {
        manage(args)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn manage(args: &Args) -> Result<(), Failure> {
    let settings = files::startup_settings(args)?;
    log::start(args, &settings)?;
    let runtime = process::runtime().map_err(|error| Failure::refused(format!("cannot start threads: {error}")))?;
    let outcome = runtime.block_on(async {
        let supervisor = &mut Supervisor::new(args)?;
        let work = async {
            match &args.simulate {
                Some(fabric) => simulate::manage(args, supervisor, fabric).await,
                None => hardware::manage(args, supervisor, settings.port).await,
            }
        };
        tokio::select! {
            biased;
            never = supervisor::feed_watchdog() => match never {},
            outcome = work => outcome,
        }
    });
    // Routing that is under way is of no use now.
    runtime.shutdown_background();
    outcome
}
