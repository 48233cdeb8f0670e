//! The commands that start an agent on another host.

use std::path::PathBuf;
use std::process::Command;

use rsm_text::hostlist;

use crate::error::{Error, Result};
use crate::output::shell_word;

const MOST_HOSTS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Launcher {
    Ssh,
    Srun,
}

#[derive(clap::Args, Debug, PartialEq)]
pub struct Hosts {
    /// The hosts, such as node[01-16]
    #[arg(long, value_name = "LIST")]
    pub hosts: Option<String>,
    /// How to start rsmctl on the hosts [default: srun inside a Slurm job, else ssh]
    #[arg(long)]
    launcher: Option<Launcher>,
    /// Where rsmctl is on the hosts [default: where this one is]
    #[arg(long, value_name = "PATH")]
    remote_program: Option<String>,
}

/// The names in a host list, each once. None of them can be taken for an option, or means anything to a shell.
pub fn names(list: &str) -> Result<Vec<String>> {
    let mut names = hostlist::expand(list).map_err(|error| Error::Usage(error.to_string()))?;
    let mut seen = std::collections::HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
    let plain = |c: char| c.is_ascii_alphanumeric() || "._-:@".contains(c);
    if let Some(name) =
        names.iter().find(|name| name.starts_with('-') || name.contains("@-") || !name.chars().all(plain))
    {
        return Err(Error::Usage(format!("`{name}` is not a host name. Write a list as node[01-16],login1")));
    }
    if !(1..=MOST_HOSTS).contains(&names.len()) {
        return Err(Error::Usage(format!("the list has {} hosts; give 1 to {MOST_HOSTS}", names.len())));
    }
    Ok(names)
}

impl Hosts {
    /// Gives a function from a host's name to the command for it.
    pub fn commands(&self) -> Result<impl Fn(&str) -> Command + Sync + use<>> {
        let in_job = std::env::var_os("SLURM_JOB_ID").is_some();
        let launcher = self.launcher.unwrap_or(if in_job { Launcher::Srun } else { Launcher::Ssh });
        let own = || std::env::current_exe().ok().map(PathBuf::into_os_string)?.into_string().ok();
        let program = self.remote_program.clone().or_else(own);
        let program =
            program.ok_or_else(|| Error::Usage("cannot tell where rsmctl is; give --remote-program".into()))?;
        Ok(move |host: &str| command(launcher, &program, host))
    }
}

fn command(launcher: Launcher, program: &str, host: &str) -> Command {
    let mut command;
    match launcher {
        Launcher::Ssh => {
            command = Command::new("ssh");
            // ssh hands its command to the remote shell, so the path is quoted.
            command.args(["-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10", "--", host, &shell_word(program)]);
        }
        Launcher::Srun => {
            command = Command::new("srun");
            command.args([
                "--nodes=1",
                "--ntasks=1",
                "--overlap",
                "--mpi=none",
                &format!("--nodelist={host}"),
                "--",
                program,
            ]);
        }
    }
    command.args(["perf", "agent"]);
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_name_cannot_be_an_option_or_reach_a_shell() {
        assert_eq!(names("n[1-2],n1,root@login.example").unwrap(), ["n1", "n2", "root@login.example"]);
        assert_eq!(names("a\r\nb\n").unwrap(), ["a", "b"]);
        for list in ["-V", "a;b", "a b", "$(id)", "a`b`", "a\rb", "a\n-V", "a/b", "u@-V", "", "n[1-", "n[1-5000]"] {
            assert!(matches!(names(list), Err(Error::Usage(_))), "{list}");
        }
    }

    #[test]
    fn the_program_is_quoted_for_ssh_and_left_alone_for_srun() {
        let tail = |launcher| {
            let command = command(launcher, "/opt/it's here/rsmctl", "n1");
            let words: Vec<_> = command.get_args().map(|word| word.to_str().unwrap()).collect();
            words[words.len() - 5..].join("|")
        };
        assert_eq!(tail(Launcher::Ssh), r#"--|n1|"/opt/it's here/rsmctl"|perf|agent"#);
        assert_eq!(tail(Launcher::Srun), "--nodelist=n1|--|/opt/it's here/rsmctl|perf|agent");
    }
}
