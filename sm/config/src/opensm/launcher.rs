//! The files by which distributions start OpenSM. They can have it serve several subnets, and give it flags that its
//! own configuration does not show.
//!
//! Debian's `opensm.service` starts one OpenSM for each of the `PORTS` in `/etc/default/opensm`. Red Hat's launcher
//! starts one for each of the `GUIDS` in `/etc/sysconfig/opensm`, or else for each `opensm.conf.N`, with `PRIORITY`.

use std::path::{Path, PathBuf};

use mad_wire::{Gid, Guid};
use rsm_text::{Diagnostic, Source};

use super::Settings;
use crate::assignments::{Assignment, Origin};
use crate::report::{Report, quoted};
use crate::sources::opensm_paths;
use crate::value::{self, trim, without_comment};

const FILE_LIMIT: u64 = 1 << 20;

/// The ports on which the launcher starts an OpenSM.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum LauncherPorts {
    /// One OpenSM runs, on the port of its own choice.
    #[default]
    Unnamed,
    All,
    Listed(Vec<Guid>),
}

/// What the files of the distribution say about starting OpenSM.
#[derive(Clone, Debug, Default)]
pub struct Launcher {
    pub ports: LauncherPorts,
    /// The file that names the ports.
    pub file: PathBuf,
    /// The numbered copies of opensm.conf, each of which has an OpenSM of its own.
    pub configs: Vec<PathBuf>,
    pub priority: Option<u8>,
    /// The files that were read.
    pub read: Vec<PathBuf>,
    pub warnings: Vec<Diagnostic>,
    /// Red Hat's launcher numbers the subnets' prefixes in the order of the ports.
    numbers_prefixes: bool,
}

/// What the launcher gave the OpenSM on one port.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Launch {
    pub priority: Option<u8>,
    pub prefix: Option<u64>,
}

impl Launch {
    /// They were flags, so they win over opensm.conf.
    pub fn add_to(self, settings: &mut Settings) {
        if let Some(priority) = self.priority {
            let key = "manager.priority".into();
            let written = "PRIORITY".into();
            settings.assignments.push(Assignment { key, value: priority.to_string(), written, origin: Origin::Flag });
        }
        if self.prefix.is_some() {
            settings.assignments.retain(|assignment| assignment.key != "subnet.prefix");
        }
    }
}

/// Each `NAME=value` of a shell script, with the value out of its quotes. A quoted value may go on over several lines.
fn variables(source: &Source) -> Vec<(&str, &str)> {
    let mut found = Vec::new();
    let mut end = 0;
    for (start, line) in source.lines() {
        let line = trim(line);
        let Some((name, rest)) = line.strip_prefix("export ").unwrap_or(line).split_once('=') else { continue };
        let name = trim(name);
        let rest = trim(rest);
        if start < end || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            continue;
        }
        let in_quotes = ['"', '\''].into_iter().find(|&quote| rest.starts_with(quote)).and_then(|quote| {
            let (inside, _) = source.text[source.span_of(rest).start + 1..].split_once(quote)?;
            Some(inside)
        });
        let text = in_quotes.unwrap_or(trim(without_comment(rest)));
        end = source.span_of(text).end;
        found.push((name, trim(text)));
    }
    found
}

/// The launchers pass each on with `-g`, which is hexadecimal with or without `0x`.
fn guid(word: &str) -> Option<Guid> {
    u64::from_str_radix(value::hex_digits(word).unwrap_or(word), 16).ok().filter(|&guid| guid != 0).map(Guid)
}

fn numbered_configs(system: &Path) -> Vec<PathBuf> {
    let mut configs = Vec::new();
    for folder in opensm_paths(system, "") {
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let number = name.to_str().and_then(|name| name.strip_prefix("opensm.conf."));
            if number.is_some_and(|number| number.starts_with(|c: char| c.is_ascii_digit())) {
                configs.push(entry.path());
            }
        }
    }
    configs.sort();
    configs
}

impl Launcher {
    /// Reads the launchers' files under `system`, which is `/etc`. Nothing in them is an error.
    pub fn read(system: &Path) -> Launcher {
        let mut launcher = Launcher::default();
        let mut report = Report::default();
        let red_hat = system.join("sysconfig/opensm");
        for path in [system.join("default/opensm"), red_hat.clone()] {
            match Source::read(&path, FILE_LIMIT) {
                Ok(source) => launcher.take_file(&source, path, &mut report),
                Err(error) if error.is_not_found() => {}
                Err(error) => report.add(Diagnostic::warning(error.to_string())),
            }
        }
        if launcher.read.contains(&red_hat) && !launcher.numbers_prefixes {
            launcher.configs = numbered_configs(system);
        }
        launcher.warnings = report.into_list();
        launcher
    }

    fn take_file(&mut self, source: &Source, path: PathBuf, report: &mut Report) {
        for (name, text) in variables(source) {
            match (name, text) {
                (_, "") | ("PORTS", "NONE") => {}
                ("PORTS" | "GUIDS", _) => {
                    self.ports = ports(source, text, report);
                    self.file = path.clone();
                    self.numbers_prefixes = name == "GUIDS";
                }
                ("PRIORITY", _) => match value::number(text, 0..=15) {
                    Ok(priority) => self.priority = Some(priority),
                    Err(help) => {
                        let warning = Diagnostic::warning("bad value for `PRIORITY`, which is ignored").help(help);
                        report.at(source, source.span_of(text), warning);
                    }
                },
                // The flags may include a key.
                ("OPTIONS", _) => {
                    let warning = Diagnostic::warning("rsm does not take the flags in `OPTIONS` from this file")
                        .help("copy them to RSM_OPTIONS in /etc/default/rsm, and take this line out");
                    report.at_unquoted(source, source.span_of(name), warning);
                }
                _ => {}
            }
        }
        self.read.push(path);
    }

    pub(crate) fn launch(&self, port: Option<Guid>) -> Launch {
        let position = match &self.ports {
            LauncherPorts::Listed(guids) if self.numbers_prefixes => guids.iter().position(|&it| Some(it) == port),
            _ => None,
        };
        // The launcher writes the position as two decimal digits at the end of a hexadecimal number.
        let prefix = position.map(|at| Gid::DEFAULT_PREFIX | (at as u64 / 10) << 4 | (at as u64 % 10));
        Launch { priority: self.priority, prefix }
    }
}

fn ports(source: &Source, list: &str, report: &mut Report) -> LauncherPorts {
    if list.eq_ignore_ascii_case("ALL") {
        return LauncherPorts::All;
    }
    let mut guids = Vec::new();
    for word in value::items(list).filter(|&word| word != "\\") {
        let Some(guid) = guid(word) else {
            let warning = Diagnostic::warning(format!("{} is not a GUID, so any port may be meant", quoted(word)));
            report.at(source, source.span_of(word), warning.help("list port GUIDs as `ibstat -p` prints them"));
            return LauncherPorts::All;
        };
        guids.push(guid);
    }
    LauncherPorts::Listed(guids)
}
