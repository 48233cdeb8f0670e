//! Changing the partition file and putting it in force, both or neither.

mod file;

use std::sync::Arc;

use mad_wire::Guid;
use mad_wire::smp::SmState;
use parking_lot::Mutex;
use rsm_text::{Diagnostic, Source};
use rustc_hash::FxHashSet;
use sm_api::{Edit, Edited, PartitionChange, Preview, Refusal};
use sm_config::{Config, FILE_LIMIT, Policy};
use sm_core::Snapshot;
use sm_core::problems::Kind;

use self::file::{Home, home, is_under, open_default, undo, write};
use crate::blocking::blocking;
use crate::command::Command;
use crate::control::Handles;
use crate::control::views::partitions::{Draft, draft, unchanged};
use crate::control::{Answer, Control, discovered, json};
use crate::events::{EditedPartition, Event};
use crate::published::Mode;
use crate::reload::ConfigLock;

const NOTHING_TO_DO: &str = "Nothing had to change";
/// The most partitions that the event of one edit names.
const LISTED: usize = 3;

struct Outcome {
    preview: Preview,
    /// What was written, if anything was.
    file: Option<String>,
    /// A sentence on that.
    done: String,
}

/// The partitions of a simulation that has no file which it may write, with the policy that they gave.
#[derive(Clone, Default)]
pub struct Rehearsal(Arc<Mutex<Option<(Source, Policy)>>>);

fn edited(preview: &Preview) -> Event {
    let mut listed = Vec::new();
    for PartitionChange { name, pkey, change, members, .. } in preview.partitions.iter().take(LISTED) {
        listed.push(EditedPartition { name: name.clone(), pkey: *pkey, change: change.clone(), ports: members.len() });
    }
    Event::PartitionsEdited { listed, total: preview.partitions.len() }
}

/// What the ports hold now, in words, and whether those that the edit changed hold it.
fn verdict(handles: &Handles, preview: &Preview) -> (&'static str, bool) {
    let (snapshot, sweep) = (handles.published.snapshot(), handles.published.last_sweep());
    let Some(sweep) = sweep.filter(|_| handles.published.state() == SmState::Master && snapshot.plan.is_some()) else {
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
    pub async fn edit(&self, edit: Edit) -> Answer {
        let handles = &self.handles;
        if handles.published.mode() == Mode::Watch {
            return Err(Refusal::refused("`rsm --watch` changes nothing. `rsmctl partitions diff` previews a file"));
        }
        let lock = handles.reloader.lock().await;
        let (snapshot, edit) = (discovered(&self.handles)?, Arc::new(edit));
        let home = blocking({
            let (handles, edit) = (handles.clone(), edit.clone());
            move || home(&handles, &edit)
        });
        let Outcome { preview, file, done } = match home.await? {
            Some(home) if !(self.simulation.is_some() && is_under(&home.path, "/etc")) => {
                self.on_disk(&lock, snapshot, edit, home).await?
            }
            home => self.in_memory(snapshot, edit, home).await?,
        };
        if !preview.partitions.is_empty() {
            handles.events.record(edited(&preview));
        }
        let (outcome, held) = verdict(handles, &preview);
        json(Edited { file, message: format!("{done}. {outcome}"), held, preview })
    }

    async fn on_disk(
        &self,
        lock: &ConfigLock<'_>,
        snapshot: Arc<Snapshot>,
        edit: Arc<Edit>,
        home: Home,
    ) -> Result<Outcome, Refusal> {
        let (handles, path) = (self.handles.clone(), home.path.clone());
        let (draft, written) = blocking(move || write(&handles, &snapshot, &edit, &home)).await?;
        let (handles, name, Draft { policy, preview, .. }) = (self.handles.clone(), path.display().to_string(), draft);
        let in_force = policy == handles.settings.config().policy && handles.settings.refused().is_empty();
        if written.is_none() && (in_force || !path.exists()) {
            return Ok(Outcome { preview, file: None, done: NOTHING_TO_DO.into() });
        }
        let reloaded = lock.reload().await.and_then(|_| match handles.settings.sources().policy_path() {
            Some(used) if used == path => Ok(()),
            _ => Err(vec![
                Diagnostic::error(format!("the configuration does not take its partitions from {name}"))
                    .help("name the partition file with -P or `file` under [policy], and reload"),
            ]),
        });
        let Err(mut errors) = reloaded else {
            let done = format!("{} {name}", if written.is_some() { "Wrote" } else { "Read" });
            return Ok(Outcome { preview, file: written.map(|_| name), done });
        };
        let undone = blocking(move || {
            written.map_or(Ok(()), |written| undo(&path, written)).map(|()| handles.settings.recheck())
        });
        let Err(error) = undone.await else { return Err(unchanged(&errors)) };
        errors.push(error);
        Err(Refusal::refused(format!("{name} was changed, but is not in force")).because(&errors))
    }

    async fn in_memory(
        &self,
        snapshot: Arc<Snapshot>,
        edit: Arc<Edit>,
        home: Option<Home>,
    ) -> Result<Outcome, Refusal> {
        let (handles, Rehearsal(kept)) = (self.handles.clone(), self.rehearsal.clone());
        let outcome = blocking(move || {
            let (mut kept, config) = (kept.lock(), handles.settings.config());
            // A reload has gone back to the files if the policy is no longer the one that was kept.
            let current = match (kept.as_ref().filter(|(_, policy)| *policy == config.policy), &home) {
                (Some((source, _)), _) => source.clone(),
                (None, Some(home)) if home.path.exists() => {
                    Source::read(&home.path, FILE_LIMIT).map_err(|error| unchanged(&[error.into()]))?
                }
                (None, _) => open_default("the simulation"),
            };
            let Draft { text, policy, preview } =
                draft(&snapshot, &edit, &current, home.is_some_and(|h| h.is_settings))?;
            if text == current.text && policy == config.policy {
                return Ok(Outcome { preview, file: None, done: NOTHING_TO_DO.into() });
            }
            *kept = Some((Source { text, ..current }, policy.clone()));
            handles.settings.replace(Config { policy, ..Config::clone(&config) });
            let done = "Kept in memory until the next reload, and written to no file".into();
            Ok::<_, Refusal>(Outcome { preview, file: None, done })
        });
        let outcome = outcome.await?;
        // A subnet that is not complete is no reason to refuse, and the verdict says what the ports hold.
        let _ = self.handles.commands.send(Command::Apply).await;
        Ok(outcome)
    }
}
