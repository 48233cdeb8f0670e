//! The command line. The flags that change the configuration are `sm_config`'s.

use std::path::PathBuf;

use clap::{ArgAction, Parser, ValueEnum, ValueHint};
use sm_config::Flags;
use sm_daemon::history::Place;
use sm_daemon::{Daemon, Mode};

const AFTER_HELP: &str = "\
Signals: SIGHUP reloads the configuration, SIGHUP and SIGUSR1 reopen the log file, and SIGTERM and SIGINT hand over to \
a standby and exit.

Exit status: 0 stopped as asked; 1 a refused configuration, a port that is already managed, or with -o a subnet that \
is not up; 2 wrong usage; 3 no usable port.

Other flags of OpenSM are accepted with a note, or with a warning if rsm runs without them. rsmctl talks to the \
running manager.";

/// An InfiniBand subnet manager. It takes OpenSM's flags and files.
#[derive(Parser)]
#[command(name = "rsm", version, disable_version_flag = true, args_override_self = true, after_help = AFTER_HELP)]
pub struct Args {
    /// Manage a simulated fabric: a file of `rsmctl capture` or of ibnetdiscover, fat-tree:K, leaf-spine:K,
    /// rails:UNITS:SERVERS:RAILS, ring:N or random:N[:SEED]. Needs no root, touches no device, reads nothing under /etc
    /// and keeps no state. Edits of partitions are written to a file that you name with -F or -P [default: fat-tree:8]
    #[arg(long, value_name = "FABRIC", num_args = 0..=1, default_missing_value = "fat-tree:8")]
    pub simulate: Option<String>,

    /// Let other InfiniBand tools use the simulated fabric, as `IBSIM_SOCKNAME=NAME ibsim-run TOOL`
    #[arg(long, value_name = "NAME", requires = "simulate")]
    pub ibsim_socket: Option<String>,

    /// Only observe, while another manager runs the subnet: discover it, poll counters and answer rsmctl
    #[arg(long, conflicts_with = "once")]
    pub watch: bool,

    /// Check the configuration and every file that it names, then exit
    #[arg(long)]
    pub check: bool,

    /// Write a configuration to a new file, then exit
    #[arg(short = 'c', long, value_name = "FILE", conflicts_with = "check")]
    pub create_config: Option<PathBuf>,

    /// The format of -c [default: opensm if the file, its folder or this program is named after OpenSM, or else toml]
    #[arg(long, value_name = "FORMAT", requires = "create_config")]
    pub config_format: Option<Format>,

    /// Configure the subnet once, then exit, with status 0 only if it is up
    #[arg(short, long)]
    pub once: bool,

    /// Go into the background once started. Without -f, the log is /var/log/rsm.log
    #[arg(short = 'B', long)]
    pub daemon: bool,

    /// Keep the process ID in this file
    #[arg(short = 'J', long, value_name = "FILE")]
    pub pidfile: Option<PathBuf>,

    /// Keep saved state here, in a folder for each port
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    #[arg(env = "RSM_STATE_DIR", default_value = "/var/lib/rsm")]
    pub state_dir: PathBuf,

    /// Keep the history in this file [default: history.sqlite in the port's state folder, or with --simulate in memory]
    #[arg(long, value_name = "FILE")]
    pub history_file: Option<PathBuf>,

    /// The control socket [default: one for each port under /run/rsm]
    #[arg(long, value_name = "PATH", env = "RSM_SOCKET")]
    pub socket: Option<PathBuf>,

    /// Log more; twice for everything
    #[arg(short, long, action = ArgAction::Count)]
    pub verbose: u8,

    /// Write the manual pages and shell completions under this folder, laid out as under /usr/share
    #[arg(long, value_name = "DIR", hide = true)]
    pub write_manuals: Option<PathBuf>,

    /// Print the version
    #[arg(long, action = ArgAction::Version)]
    version: (),

    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Toml,
    Opensm,
}

impl Args {
    pub fn mode(&self) -> Mode {
        match self {
            Args { watch: true, .. } => Mode::Watch,
            Args { once: true, .. } => Mode::Once,
            _ => Mode::Manage,
        }
    }

    /// Tells the daemon where to keep its history: in `--history-file`, or else in `usual`. With `--once` it keeps
    /// none.
    pub fn keep_history(&self, daemon: &Daemon, usual: Place) {
        if !self.once {
            let named = self.history_file.as_ref().map(|file| std::path::absolute(file).unwrap_or(file.clone()));
            daemon.history.keep_in(named.map_or(usual, Place::File));
        }
    }

    /// The folder in which to look for configuration files that no flag names. A simulation has none.
    pub fn system(&self) -> Option<PathBuf> {
        self.simulate.is_none().then(|| "/etc".into())
    }

    /// Such an rsm may run beside the real manager, so it must not use the saved state or the log file of that one.
    pub fn is_watcher_or_simulation(&self) -> bool {
        self.watch || self.simulate.is_some()
    }
}
