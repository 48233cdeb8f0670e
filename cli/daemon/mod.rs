//! The `rsm` command: everything between the process and [`sm_daemon::Daemon::run`].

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

use clap::{CommandFactory, Parser};

use self::args::Args;
use self::failure::Failure;
use self::supervisor::Supervisor;

/// The command line, for man pages and completions.
pub fn command() -> clap::Command {
    Args::command()
}

pub fn main() -> ExitCode {
    allocator::tune();
    let words = spelling::normalise(command(), std::env::args_os()).unwrap_or_else(|error| error.exit());
    let status = start(&Args::parse_from(words)).unwrap_or_else(|failure| {
        failure.errors.iter().for_each(log::tell);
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
    let first = files::first_look(args)?;
    log::start(args, &first)?;
    let runtime = process::runtime().map_err(|error| Failure::refused(format!("cannot start threads: {error}")))?;
    let outcome = runtime.block_on(async {
        let supervisor = &mut Supervisor::new(args)?;
        let work = async {
            match &args.simulate {
                Some(fabric) => simulate::manage(args, supervisor, fabric).await,
                None => hardware::manage(args, supervisor, first.port).await,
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
