//! `rsmctl`: each command makes a request through a [`Session`], and renders the reply.

mod commands;
mod session;
mod words;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use sm_api::{Refusal, RefusalKind};

use commands::Command;
use session::Session;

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

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Options of every command")]
struct Options {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// The daemon's control socket [default: the only one in /run/rsm, or else the simulation's]
    #[arg(long, global = true, env = "RSM_SOCKET", hide_env_values = true, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// The local port, by GUID or as mlx5_0:1: ask the daemon on it, or with none read the fabric through it
    #[arg(short = 'g', long = "guid", global = true, value_name = "GUID")]
    local_port: Option<String>,
    /// Ask the manager at this URL, with the token in RSM_TOKEN, and nothing on this machine
    #[arg(long, global = true, env = "RSM_SERVER", hide_env_values = true, value_name = "URL")]
    server: Option<String>,
    /// For --server, trust the certificates in this PEM file [default: the system's]
    #[arg(long, global = true, env = "RSM_CA_FILE", hide_env_values = true, value_name = "FILE")]
    ca_file: Option<String>,
    /// For --server, trust only the certificate with this SHA-256, which `rsmctl status` shows on the manager's host
    #[arg(long, global = true, env = "RSM_FINGERPRINT", hide_env_values = true, value_name = "SHA256")]
    fingerprint: Option<String>,
}

/// The command line, for man pages and completions.
pub fn command() -> clap::Command {
    Arguments::command()
}

/// Also ends `--help` and `--version`. A script that asked for JSON gets this failure as it gets any other.
fn wrong_usage(error: &clap::Error) -> ! {
    if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") {
        let text = error.to_string();
        let cause = text.strip_prefix("error: ").and_then(|text| text.split("\n\n").next());
        let refusal = Refusal::usage(cause.unwrap_or("a command is missing"));
        Session::new(Options { json: true, ..Options::default() }).show_refusal(&refusal);
    }
    error.exit()
}

pub fn main() -> ExitCode {
    let Arguments { options, command } = Arguments::try_parse().unwrap_or_else(|error| wrong_usage(&error));
    let session = Session::new(options);
    let outcome = commands::run(&session, command);
    ExitCode::from(match outcome.inspect_err(|refusal| session.complain(refusal)).map_err(|refusal| refusal.kind) {
        Ok(true) => 0,
        Ok(false) | Err(RefusalKind::Refused | RefusalKind::Denied) => 1,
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
