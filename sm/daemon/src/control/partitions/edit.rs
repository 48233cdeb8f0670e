//! Changing the partition file and putting it in force, both or neither.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mad_wire::Guid;
use mad_wire::smp::SmState;
use parking_lot::Mutex;
use rsm_text::{Diagnostic, Source, count};
use rustc_hash::FxHashSet;
use sm_api::{Edit, Edited, Membership, Note, PartitionChange, Preview, Refusal, partition_label};
use sm_config::edit::{self, NewPartition};
use sm_config::{Config, Policy};
use sm_core::Snapshot;
use sm_core::problems::Kind;

use super::{members, preview::preview};

use crate::control::{Answer, Control, discovered, json};
use crate::hub::blocking;
use crate::{Command, Hub, Mode};

const FILE_LIMIT: u64 = 64 << 20;
const UNCHANGED: &str = "nothing was changed";

/// The partitions of a simulation that has no file which it may write, with the policy that they gave.
#[derive(Clone, Default)]
pub(in crate::control) struct Rehearsal(Arc<Mutex<Option<(Source, Policy)>>>);

/// The file that holds the partitions, or is to.
#[derive(Clone)]
struct Home {
    path: PathBuf,
    /// It is the rsm.toml, so it holds more.
    is_settings: bool,
}

/// A new text that was found sound.
struct Draft {
    text: String,
    policy: Policy,
    preview: Preview,
}

/// What it takes to undo a write.
struct Undo {
    /// `None` if there was no file.
    old: Option<String>,
    written: String,
}

fn refused(errors: &[Diagnostic]) -> Refusal {
    Refusal::refused(UNCHANGED).because(errors)
}

/// A site's first partitions go in the rsm.toml that -F names, or else in the first place that rsm looks for them.
fn home(hub: &Hub, edit: &Edit) -> Result<Option<Home>, Refusal> {
    let mut sources = hub.settings.sources();
    if sources.policy_path().is_none() {
        // A file that has appeared since the last reload must not be hidden behind a new one.
        sources = hub.settings.on_disk().map_err(|errors| refused(&errors))?;
    }
    let toml = sources.toml_path();
    let fits_toml = |path: &PathBuf| match edit {
        Edit::Apply(file) => Source::read(path, FILE_LIMIT)
            .is_ok_and(|settings| edit::replace(Some(&settings), &Source::new("", &file.text)).is_ok()),
        _ => true,
    };
    let named = || toml.clone().filter(|path| hub.settings.is_named() && fits_toml(path));
    let usual = || hub.settings.system().map(|system| system.join("rsm/partitions.conf"));
    let path = sources.policy_path().map(Path::to_owned).or_else(named).or_else(usual);
    Ok(path.map(|path| Home { is_settings: Some(&path) == toml.as_ref(), path }))
}

fn draft(snapshot: &Snapshot, edit: &Edit, current: &Source, is_settings: bool) -> Result<Draft, Refusal> {
    let resolve = |names| members::resolve(&snapshot.fabric, names);
    let parse = |source: &Source| sm_config::parse_policy(source, &snapshot.config.policy).map_err(|e| refused(&e));
    let mut own_notes = None;
    let text = match edit {
        Edit::Apply(file) => {
            let new = Source::new(file.name.as_str(), &file.text);
            // Messages point into the file as its author knows it.
            own_notes = Some(parse(&new)?.1);
            edit::replace(Some(current).filter(|_| is_settings), &new)
        }
        &Edit::Add { ref name, ref members, membership, pkey, mtu, ipoib } => {
            let membership = match membership {
                Membership::Full => sm_config::Membership::Full,
                Membership::Both => sm_config::Membership::Both,
                Membership::Limited => sm_config::Membership::Limited,
            };
            edit::add(current, name, &resolve(members)?, membership, &NewPartition { pkey, mtu, ipoib })
        }
        Edit::Remove { name, members } => {
            let guids: Vec<_> = resolve(members)?.into_iter().map(|(guid, _)| guid).collect();
            edit::remove(current, name, Some(&guids[..]).filter(|_| !members.is_empty()))
        }
    };
    let new = Source { name: current.name.clone(), text: text.map_err(|error| refused(&[error]))? };
    let (policy, notes) = match parse(&new) {
        // An rsm.toml that has no partitions, and is given none.
        Err(_) if is_settings && new.text == current.text && !matches!(edit, Edit::Apply(_)) => {
            (snapshot.config.policy.clone(), Vec::new())
        }
        parsed => parsed?,
    };
    let preview = Preview { notes: Note::list(&own_notes.unwrap_or(notes)), ..preview(snapshot, &policy) };
    let errors = preview.problems.iter().filter(|problem| problem.severity == "error");
    let errors: Vec<_> = errors.map(|problem| Diagnostic::error(&problem.message).help(&problem.action)).collect();
    if errors.is_empty() { Ok(Draft { text: new.text, policy, preview }) } else { Err(refused(&errors)) }
}

/// By its name, or by where its links lead.
fn is_under(path: &Path, folder: impl AsRef<Path>) -> bool {
    path.starts_with(&folder) || path.canonicalize().is_ok_and(|real| real.starts_with(&folder))
}

fn open_default(name: impl Into<String>) -> Source {
    Source::new(name, edit::open_default())
}

/// Gives no [`Undo`] if the file is as it was.
fn write(hub: &Hub, snapshot: &Snapshot, edit: &Edit, home: &Home) -> Result<(Draft, Option<Undo>), Refusal> {
    let (path, failed) = (&home.path, |error| refused(&[error]));
    let exists = path.symlink_metadata().is_ok();
    let is_new = !exists && hub.settings.sources().policy_path().is_none();
    // A file that is lost, or too damaged to read, is no reason to refuse the one that replaces it.
    let replaces = matches!(edit, Edit::Apply(_)) && !home.is_settings && Source::read(path, FILE_LIMIT).is_err();
    if is_new {
        let first = draft(snapshot, edit, &open_default(path.display().to_string()), false)?;
        if first.text == edit::open_default() {
            return Ok((first, None));
        }
        let cure = "give rsm a partition file that it may write, with -P or `file` under [policy]";
        edit::create(path).map_err(|error| failed(error.help(cure)))?;
    } else if replaces {
        let draft = draft(snapshot, edit, &open_default(path.display().to_string()), false)?;
        edit::write_atomically(path, &draft.text).map_err(failed)?;
        let written = draft.text.clone();
        return Ok((draft, Some(Undo { old: None, written })));
    }
    let (mut outcome, mut old) = (Err(Refusal::refused(UNCHANGED)), None);
    let changed = edit::update(path, |current| {
        // As it is on disk, with its own line ends.
        old = (!is_new).then(|| fs::read_to_string(path).unwrap_or_else(|_| current.text.clone()));
        outcome = draft(snapshot, edit, current, home.is_settings);
        Ok(outcome.as_ref().map_or(&current.text, |draft| &draft.text).clone())
    });
    if is_new && changed != Ok(true) && fs::read_to_string(path).is_ok_and(|text| text == edit::open_default()) {
        let _ = fs::remove_file(path);
    }
    let (changed, draft) = (changed.map_err(failed)?, outcome?);
    let undo = changed.then(|| Undo { old, written: draft.text.clone() });
    Ok((draft, undo))
}

/// Leaves alone a file that someone else has changed meanwhile.
fn undo(path: &Path, Undo { old, written }: Undo) -> Result<(), Diagnostic> {
    match old {
        Some(old) => edit::update(path, |now| Ok(if now.text == written { old } else { now.text.clone() })).map(drop),
        None => fs::remove_file(path).map_err(|e| Diagnostic::error(format!("cannot remove {}: {e}", path.display()))),
    }
}

/// For the log.
fn summary(preview: &Preview) -> String {
    let each = preview.partitions.iter().take(3).map(|PartitionChange { name, pkey, change, members, .. }| {
        format!("{} {change}, on {}", partition_label(Some(name), *pkey), count(members.len(), "port"))
    });
    let more =
        (preview.partitions.len() > 3).then(|| format!("{} in all", count(preview.partitions.len(), "partition")));
    each.chain(more).collect::<Vec<_>>().join("; ")
}

/// What the ports hold now, in words, and whether those that the edit changed hold it.
fn verdict(hub: &Hub, preview: &Preview) -> (&'static str, bool) {
    let (snapshot, sweep) = (hub.snapshot(), hub.sweep.borrow().clone());
    let Some(sweep) = sweep.filter(|_| hub.state() == SmState::Master && snapshot.plan.is_some()) else {
        return ("This manager is not the master, so the ports hold the master's partitions", true);
    };
    let in_doubt = |kind| matches!(kind, Kind::PkeysNotHeld | Kind::PkeyTableFull | Kind::FailingNode);
    let doubts = sweep.problems.iter().filter(|problem| in_doubt(problem.kind));
    let doubtful: FxHashSet<Guid> = doubts.flat_map(|problem| &problem.ports).map(|id| id.node).collect();
    let mut changed = preview.partitions.iter().flat_map(|partition| &partition.members);
    let words = match (doubtful.is_empty(), snapshot.peers.is_empty()) {
        (false, _) => "Not every port is known to hold its partitions: `rsmctl status` says why",
        (true, true) => "Every port holds its partitions",
        (true, false) => "Every port holds its partitions. Make the same change on each standby",
    };
    (words, !changed.any(|member| doubtful.contains(&member.port.guid)))
}

impl Control {
    pub(in crate::control) async fn edit(&self, edit: Edit) -> Answer {
        let hub = &self.hub;
        if hub.mode == Mode::Watch {
            return Err(Refusal::refused("`rsm --watch` changes nothing. `rsmctl partitions diff` previews a file"));
        }
        let _configuring = hub.configuring.lock().await;
        let (snapshot, edit) = (discovered(&self.hub)?, Arc::new(edit));
        let home = blocking({
            let (hub, edit) = (hub.clone(), edit.clone());
            move || home(&hub, &edit)
        });
        let (preview, file, done) = match home.await? {
            Some(home) if !(self.simulation.is_some() && is_under(&home.path, "/etc")) => {
                self.on_disk(snapshot, edit, home).await?
            }
            home => self.in_memory(snapshot, edit, home).await?,
        };
        if !preview.partitions.is_empty() {
            hub.events.info("partitions", summary(&preview));
        }
        let (outcome, held) = verdict(hub, &preview);
        json(Edited { file, message: format!("{done}. {outcome}"), held, preview })
    }

    async fn on_disk(&self, snapshot: Arc<Snapshot>, edit: Arc<Edit>, home: Home) -> Result<Outcome, Refusal> {
        let (hub, path) = (self.hub.clone(), home.path.clone());
        let (draft, written) = blocking(move || write(&hub, &snapshot, &edit, &home)).await?;
        let (hub, name) = (self.hub.clone(), path.display().to_string());
        let in_force = draft.policy == hub.config().policy && hub.settings.refused().is_empty();
        if written.is_none() && (in_force || !path.exists()) {
            return Ok((draft.preview, None, "Nothing had to change".into()));
        }
        let reloaded = hub.reload_locked().await.and_then(|_| match hub.settings.sources().policy_path() {
            Some(used) if used == path => Ok(()),
            _ => Err(vec![
                Diagnostic::error(format!("the configuration does not take its partitions from {name}"))
                    .help("name the partition file with -P or `file` under [policy], and reload"),
            ]),
        });
        let (file, Err(mut errors)) = (written.as_ref().map(|_| name.clone()), reloaded) else {
            let done = format!("{} {name}", if written.is_some() { "Wrote" } else { "Read" });
            return Ok((draft.preview, written.map(|_| name), done));
        };
        let undone =
            blocking(move || written.map_or(Ok(()), |written| undo(&path, written)).map(|()| hub.settings.recheck()));
        let Err(error) = undone.await else { return Err(refused(&errors)) };
        errors.push(error);
        let message = format!("{} was changed, but is not in force", file.unwrap_or_default());
        Err(Refusal::refused(message).because(&errors))
    }

    async fn in_memory(
        &self,
        snapshot: Arc<Snapshot>,
        edit: Arc<Edit>,
        home: Option<Home>,
    ) -> Result<Outcome, Refusal> {
        let (hub, Rehearsal(kept)) = (self.hub.clone(), self.rehearsal.clone());
        let preview = blocking(move || {
            let (mut kept, config) = (kept.lock(), hub.config());
            // A reload has gone back to the files if the policy is no longer the one that was kept.
            let current = match (kept.as_ref().filter(|(_, policy)| *policy == config.policy), &home) {
                (Some((source, _)), _) => source.clone(),
                (None, Some(home)) if home.path.exists() => {
                    Source::read(&home.path, FILE_LIMIT).map_err(|error| refused(&[error.into()]))?
                }
                (None, _) => open_default("the partitions in memory"),
            };
            let Draft { text, policy, preview } =
                draft(&snapshot, &edit, &current, home.is_some_and(|h| h.is_settings))?;
            *kept = Some((Source { text, ..current }, policy.clone()));
            hub.settings.replace(Config { policy, ..Config::clone(&config) });
            Ok::<_, Refusal>(preview)
        });
        let preview = preview.await?;
        // A subnet that is not complete is no reason to refuse, and the verdict says what the ports hold.
        let _ = self.hub.command(Command::Apply).await;
        Ok((preview, None, "Kept in memory until the next reload, and written to no file".into()))
    }
}

/// What changed, the file that was written, and a sentence on that.
type Outcome = (Preview, Option<String>, String);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_does_not_lead_a_rehearsal_into_the_systems_files() {
        let root = tempfile::tempdir().unwrap();
        let [system, real, link, own] = ["etc", "etc/p.conf", "link", "own"].map(|name| root.path().join(name));
        fs::create_dir(&system).unwrap();
        [&real, &own].into_iter().for_each(|file| fs::write(file, "").unwrap());
        std::os::unix::fs::symlink(&real, &link).unwrap();
        let system = system.canonicalize().unwrap();
        assert_eq!([real, link, own].map(|path| is_under(&path, &system)), [true, true, false]);
    }
}
