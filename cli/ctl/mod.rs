//! `rsmctl`: each command makes its requests through a [`Session`], and prints the replies as text or JSON.

mod commands;
mod formatting;
mod session;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use sm_api::{Refusal, RefusalKind};

use commands::Command;
use session::Session;

/// How a command ends. `Ok(true)` is exit status 0. `Ok(false)` is status 1: the command ran, and found a fault or a
/// difference.
type Outcome = Result<bool, Refusal>;

const AFTER_HELP: &str = "\
Name a NODE by its description, host name, GUID or LID, a port as NODE/PORT, and many hosts as node[01-16].

Exit status: 0 success; 1 a check failed or the request was refused; 2 wrong usage; 3 no daemon, device or peer \
could be reached.";

/// Query and control the InfiniBand subnet manager rsm
#[derive(Debug, Parser)]
#[command(name = "rsmctl", version, after_help = AFTER_HELP)]
struct Arguments {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Options of every command")]
struct Options {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// The daemon's control socket [default: the only one in /run/rsm, or else the simulation's]
    #[arg(long, global = true, env = "RSM_SOCKET", hide_env_values = true, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// The local port, by GUID or as mlx5_0:1. rsmctl asks the daemon on it, or reads the fabric through it if no
    /// daemon runs
    #[arg(short = 'g', long = "guid", global = true, value_name = "GUID")]
    local_port: Option<String>,
    /// Ask the manager at this URL instead of a local one. Needs a token in RSM_TOKEN
    #[arg(long, global = true, env = "RSM_SERVER", hide_env_values = true, value_name = "URL")]
    server: Option<String>,
    /// For --server, trust the certificates in this PEM file [default: the system's]
    #[arg(long, global = true, env = "RSM_CA_FILE", hide_env_values = true, value_name = "FILE")]
    ca_file: Option<String>,
    /// For --server, trust only the certificate with this SHA-256, which `rsmctl status` shows on the manager's host
    #[arg(long, global = true, env = "RSM_FINGERPRINT", hide_env_values = true, value_name = "SHA256")]
    fingerprint: Option<String>,
}

/// The definition of the command line, from which the help, the manual pages and the completions are made too.
pub fn command() -> clap::Command {
    crate::examples::add_to(Arguments::command())
}

/// Prints a usage error, or the text of `--help` or `--version`, and exits. A script that asked for JSON gets a usage
/// error as JSON too, like any other failure.
fn exit_with_usage(error: &clap::Error) -> ! {
    if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") {
        let text = error.to_string();
        let cause = text.strip_prefix("error: ").and_then(|text| text.split("\n\n").next());
        let refusal = Refusal::usage(cause.unwrap_or("a command is missing"));
        Session::new(Options { json: true, ..Options::default() }).print_error_as_json(&refusal);
    }
    error.exit()
}

pub fn main() -> ExitCode {
    let parsed = command().try_get_matches().and_then(|matches| Arguments::from_arg_matches(&matches));
    let Arguments { options, command } = parsed.unwrap_or_else(|error| exit_with_usage(&error));
    let session = Session::new(options);
    match commands::run(&session, command) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(refusal) => {
            session.print_error(&refusal);
            ExitCode::from(match refusal.kind {
                RefusalKind::Refused | RefusalKind::Denied => 1,
                RefusalKind::Usage => 2,
                RefusalKind::Unreachable | RefusalKind::Busy => 3,
            })
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_two_options_clash() {
        super::command().debug_assert();
    }
}
