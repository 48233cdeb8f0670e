//! The configuration before there is a port: `--check`, and learning which port to open.

use std::fs;
use std::path::Path;

use mad_io::umad;
use rsm_text::{Diagnostic, count, printable};
use simfabric::Blueprint;
use sm_config::{Loaded, Manager, Search, Sources};
use sm_daemon::Settings;

use super::args::Args;
use super::failure::Failure;
use super::launcher;

fn load(args: &Args, previous: Option<Sources>) -> Result<Loaded, Vec<Diagnostic>> {
    let in_use = previous.as_ref().map(Sources::paths).unwrap_or_default();
    sm_config::load(&args.flags, &Search { system: args.system(), in_use, previous })
}

pub fn flags_alone(args: &Args) -> Manager {
    sm_config::load_saved(&args.flags, &Sources::default()).map(|loaded| loaded.config.manager).unwrap_or_default()
}

/// What this command line last ran with. State is kept by port, and the port may be named only in a file that is now
/// broken or gone, so every port's folder is looked at.
fn last_good(args: &Args) -> Option<Loaded> {
    let folders = fs::read_dir(&args.state_dir).ok().filter(|_| !args.is_rehearsal())?.flatten();
    let named_port = flags_alone(args).port;
    let is_ours = |loaded: &Loaded| match (&args.flags.config, loaded.sources.paths().first()) {
        (Some(named), saved) if named != Path::new("/dev/null") => std::path::absolute(named).ok().as_ref() == saved,
        (_, saved) => loaded.config.manager.port == named_port || saved.is_some_and(|path| path.starts_with("/etc")),
    };
    let copies = folders.filter_map(|folder| {
        let loaded = sm_config::load_saved(&args.flags, &Settings::saved_in(&folder.path())?).ok().filter(is_ours)?;
        Some((folder.metadata().and_then(|folder| folder.modified()).ok(), loaded))
    });
    copies.max_by_key(|(modified, _)| *modified).map(|(_, loaded)| loaded)
}

/// The settings that are needed before the port, and with it the saved state, is known.
pub fn first_look(args: &Args) -> Result<Manager, Failure> {
    let is_missing_a_file = |saved: &Loaded| saved.sources.paths().iter().any(|path| !path.exists());
    let loaded = match load(args, None) {
        Ok(fresh) if fresh.config.manager.port.is_some() => fresh,
        Ok(fresh) => last_good(args).filter(is_missing_a_file).unwrap_or(fresh),
        Err(errors) => last_good(args).ok_or(errors)?,
    };
    let mut manager = loaded.config.manager;
    if args.is_rehearsal() {
        let Manager { log_file, log_limit, log_append, .. } = flags_alone(args);
        manager = Manager { log_file, log_limit, log_append, ..manager };
    }
    Ok(manager)
}

/// Gives the report of `--check`.
pub fn check(args: &Args) -> Result<String, Failure> {
    let mut loaded = load(args, None)?;
    let launcher = launcher::read(args);
    if let Some(system) = args.system() {
        let warnings = launcher::warnings(&launcher, &system, &umad::linked_ports());
        if !warnings.is_empty() {
            loaded.lost.push("what OpenSM's launcher sets".into());
        }
        loaded.notes.extend(warnings);
    }
    if let (Some(priority), None) = (launcher.priority, loaded.sources.toml_path()) {
        loaded.notes.push(Diagnostic::note(format!("OpenSM's launcher has PRIORITY={priority}, which rsm takes too")));
    }
    args.simulate.as_deref().map(Blueprint::load).transpose()?;
    let mut lines: Vec<String> = loaded.notes.iter().map(|note| format!("{note}\n")).collect();
    if !loaded.unset.is_empty() {
        lines.push("These keys have OpenSM's default, so they count as unset and rsm uses its own:".into());
        lines.extend(loaded.unset.iter().map(|key| format!("  {}", printable(key))));
    }
    let paths = loaded.sources.paths();
    lines.extend(paths.iter().map(|path| format!("Read {}", printable(&path.to_string_lossy()))));
    if paths.is_empty() {
        lines.push("No file was found, so the defaults apply.".into());
    }
    lines.extend(launcher.read.iter().map(|path| format!("Read {}", path.display())));
    if let Some(policy) = &loaded.config.qos_policy {
        let rules = count(policy.rules.len(), "rule");
        lines.push(format!("The QoS policy has {rules}, and gives other paths SL {}.", policy.default.sl));
    }
    lines.push(verdict(&loaded));
    Ok(lines.join("\n"))
}

/// The last line of `--check`. It says "good" only if nothing is lost.
fn verdict(loaded: &Loaded) -> String {
    const OPEN: &str = "It has no partitions, so every port can reach every other.";
    let partitions = count(loaded.config.policy.partitions.len(), "partition");
    let lost = sm_config::describe_lost(&loaded.lost);
    match (loaded.lost.is_empty(), loaded.sources.policy_path()) {
        (true, Some(_)) => format!("The configuration is good: {partitions}."),
        (true, None) => format!("The configuration is good. {OPEN}"),
        (false, Some(_)) => format!("The configuration can be used, but {lost}. It has {partitions}."),
        (false, None) => format!("The configuration can be used, but {lost}. {OPEN}"),
    }
}
