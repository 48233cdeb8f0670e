//! `rsmctl`: each command makes a request through a [`Session`], and renders the reply.

mod actions;
mod direct;
mod session;
mod simulation;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use sm_api::{Refusal, RefusalKind, Request};

use session::Session;
pub use simulation::simulation;

/// Whether the answer is yes.
type Outcome = Result<bool, Refusal>;

const AFTER_HELP: &str = "\
A NODE is a description, a host name, a GUID or a LID. A port is NODE/PORT. Many hosts are node[01-16].

Exit status: 0 fine; 1 the answer is no; 2 wrong usage; 3 no daemon, device or peer could be reached.";

/// Query and control the InfiniBand subnet manager rsm
#[derive(Debug, Parser)]
#[command(name = "rsmctl", version, after_help = AFTER_HELP)]
struct Arguments {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Options of every command")]
struct Options {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// The daemon's control socket [default: the only one in /run/rsm, or else the simulation's]
    #[arg(long, global = true, env = "RSM_SOCKET", hide_env_values = true, value_name = "PATH")]
    socket: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// List what has happened lately
    Events {
        /// Keep printing events as they happen
        #[arg(short, long)]
        follow: bool,
    },
    /// Act on a link
    #[command(subcommand)]
    Port(actions::PortCommand),
    /// Read the whole fabric again, mend what differs, and wait for the result
    Sweep {
        /// Route afresh, where a sweep moves only the routes that have to move
        #[arg(long)]
        reroute: bool,
    },
    /// Read the configuration again, all or nothing, and wait until the fabric has it
    Reload,
    /// Make a standby the master
    Handover,
    /// Break the fabric of `rsm --simulate`
    #[command(subcommand)]
    Sim(simulation::SimCommand),
}

/// The command line, for man pages and completions.
pub fn command() -> clap::Command {
    Arguments::command()
}

pub fn main() -> ExitCode {
    let Arguments { options, command } = Arguments::parse();
    let session = Session::new(options);
    let outcome = match command {
        Command::Events { follow } => actions::events(&session, follow),
        Command::Port(command) => actions::change(&session, &command.request()),
        Command::Sweep { reroute } => actions::change(&session, &Request::Sweep { reroute }),
        Command::Reload => actions::change(&session, &Request::Reload),
        Command::Handover => actions::change(&session, &Request::Handover),
        Command::Sim(command) => actions::change(&session, &command.request()),
    };
    ExitCode::from(match outcome.inspect_err(|refusal| session.complain(refusal)).map_err(|refusal| refusal.kind) {
        Ok(true) => 0,
        Ok(false) | Err(RefusalKind::Refused) => 1,
        Err(RefusalKind::Usage) => 2,
        Err(RefusalKind::Unreachable | RefusalKind::Busy) => 3,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_two_options_clash() {
        super::command().debug_assert();
    }
}
