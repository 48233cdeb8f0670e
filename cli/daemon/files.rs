//! The configuration before there is a port: `--check`, and learning which port to open.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use mad_io::umad;
use rsm_text::{Diagnostic, count, printable};
use sm_config::{Loaded, Manager, Search, Sources};
use sm_daemon::Settings;

use super::args::Args;
use super::failure::Failure;
use super::{launcher, twin};

fn load(args: &Args, previous: Option<Sources>) -> Result<Loaded, Vec<Diagnostic>> {
    let in_use = previous.as_ref().map(Sources::paths).unwrap_or_default();
    sm_config::load(&args.flags, &Search { system: args.system(), in_use, previous })
}

/// The manager's settings as the flags alone give them, without any file.
pub fn settings_of_flags(args: &Args) -> Manager {
    sm_config::load_saved(&args.flags, &Sources::default()).map(|loaded| loaded.config.manager).unwrap_or_default()
}

/// What this command line last ran with. State is kept by port, and the port may be named only in a file that is now
/// broken or gone, so every port's folder is looked at.
fn last_good(args: &Args) -> Option<Loaded> {
    if args.is_watcher_or_simulation() {
        return None;
    }
    let folders = fs::read_dir(&args.state_dir).ok()?.flatten();
    let named_port = settings_of_flags(args).port;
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
pub fn startup_settings(args: &Args) -> Result<Manager, Failure> {
    let is_missing_a_file = |saved: &Loaded| saved.sources.paths().iter().any(|path| !path.exists());
    let loaded = match load(args, None) {
        Ok(fresh) if fresh.config.manager.port.is_some() => fresh,
        Ok(fresh) => last_good(args).filter(is_missing_a_file).unwrap_or(fresh),
        Err(errors) => last_good(args).ok_or(errors)?,
    };
    let mut manager = loaded.config.manager;
    if args.is_watcher_or_simulation() {
        let Manager { log_file, log_limit, log_append, .. } = settings_of_flags(args);
        manager = Manager { log_file, log_limit, log_append, ..manager };
    }
    Ok(manager)
}

/// The last good configuration that a start on this port would find. With no port named, it is the only one there is,
/// or else the one that this command line last ran with.
fn saved_for(args: &Args, port: Option<&str>) -> io::Result<Option<Sources>> {
    let folders = match port {
        Some(name) => {
            let is_named = |local: &String| local == name || *local == format!("{name}:1");
            let local = umad::ports().into_iter().find(|local| is_named(&local.to_string()));
            vec![args.state_dir.join(local.map_or_else(|| name.to_owned(), |local| local.guid.to_string()))]
        }
        None => fs::read_dir(&args.state_dir)?.flatten().map(|folder| folder.path()).collect(),
    };
    let mut copies = Vec::new();
    for folder in folders {
        match fs::read_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error),
            _ => copies.extend(Settings::saved_in(&folder)),
        }
    }
    if copies.len() <= 1 {
        return Ok(copies.pop());
    }
    let ours = last_good(args).ok_or_else(|| io::Error::other("several ports have one, so name the port with -g"))?;
    Ok(Some(ours.sources))
}

/// Loads as a start would, which refuses to lose the partitions or a file that was in use. It writes nothing.
fn load_as_at_a_start(args: &Args) -> Result<Loaded, Vec<Diagnostic>> {
    let mut fresh = load(args, None)?;
    if args.simulate.is_some() {
        return Ok(fresh);
    }
    let folder = args.state_dir.display();
    match saved_for(args, fresh.config.manager.port.as_deref()) {
        Ok(Some(saved)) => {
            return load(args, Some(saved)).map_err(|mut errors| {
                errors.push(Diagnostic::note(format!("this is judged by the last good configuration in {folder}")));
                errors
            });
        }
        Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            let note = format!("this is not compared with the last good configuration in {folder}: {error}");
            fresh.notes.push(Diagnostic::note(note));
        }
        Ok(None) | Err(_) => {}
    }
    Ok(fresh)
}

/// Gives the report of `--check`.
pub fn check(args: &Args) -> Result<String, Failure> {
    let mut loaded = load_as_at_a_start(args)?;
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
    sm_http::check_certificate(&loaded.config.http)?;
    if let Some(fabric) = &args.simulate {
        twin::check(fabric)?;
    }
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

/// The last line of `--check`. It says "good" only if nothing is lost, and OpenSM would read each line as it is meant.
fn verdict(loaded: &Loaded) -> String {
    const OPEN: &str = "It has no partitions, so every port can reach every other.";
    let partitions = count(loaded.config.policy.partitions.len(), "partition");
    let mut flaws = Vec::new();
    if !loaded.lost.is_empty() {
        flaws.push(sm_config::describe_lost(&loaded.lost));
    }
    if !loaded.misread.is_empty() {
        let keys = count(loaded.misread.len(), "key");
        flaws.push(format!("OpenSM would not obey {keys} as written: {}", loaded.misread.join(", ")));
    }
    let flaws = flaws.join("; and ");
    match (flaws.is_empty(), loaded.sources.policy_path()) {
        (true, Some(_)) => format!("The configuration is good: {partitions}."),
        (true, None) => format!("The configuration is good. {OPEN}"),
        (false, Some(_)) => format!("The configuration can be used, but {flaws}. It has {partitions}."),
        (false, None) => format!("The configuration can be used, but {flaws}. {OPEN}"),
    }
}
