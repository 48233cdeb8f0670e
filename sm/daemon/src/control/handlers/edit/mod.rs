//! Edits of the partitions. Those that arrive while others are being made are then made together.
//!
//! [`batch`] works out the new text and checks it, [`commit`] writes the file and puts it in force, and [`receipt`]
//! says how far the change has reached the ports and the standbys.

mod batch;
mod commit;
mod file;
mod receipt;

use std::sync::Arc;
use std::time::Duration;

use mad_wire::smp::SmState;
use parking_lot::Mutex;
use sm_api::{Edit, Edited, File, PartitionChange, Preview, Refusal, RefusalKind, Way};
use tokio::sync::oneshot;

use self::batch::partitions_of;
use self::commit::{CommitMode, Committed, commit};
use self::receipt::{PortsState, Propagation};
use crate::blocking::blocking;
use crate::command::{Command, CommandError};
use crate::control::{Answer, Control, Handles, Identity, discovered, json};
use crate::events::{EditedPartition, Event};
use crate::policy::Author;
use crate::published::Mode;
use crate::state::POLICY_FILE;

/// The most partitions that the event of one edit names.
const LISTED: usize = 3;
/// How long an edit waits for its record to reach the disk.
const DISK_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a [`sm_api::Provision`] waits for the ports. Its senders give up after 10 s, and one that has hung takes
/// longer than that to be given up on.
const PROVISION_TIMEOUT: Duration = Duration::from_secs(3);

/// An edit that waits to be made, and who has sent it.
pub struct QueuedEdit {
    edit: Edit,
    author: Author,
}

impl QueuedEdit {
    /// Such an edit is sent by a program that reads no message, and takes any reply to mean that the master has it.
    fn is_provision(&self) -> bool {
        matches!(self.edit, Edit::Provision(_))
    }
}

type Reply = oneshot::Sender<Result<Edited, Refusal>>;

/// The edits that wait. The request that gets `turn` makes all of them, and sends each its reply.
#[derive(Default)]
pub struct EditQueue {
    waiting: Mutex<Vec<(QueuedEdit, Reply)>>,
    turn: tokio::sync::Mutex<()>,
}

fn event_of(preview: &Preview) -> Event {
    let mut listed = Vec::new();
    for PartitionChange { name, pkey, change, members, .. } in preview.partitions.iter().take(LISTED) {
        listed.push(EditedPartition { name: name.clone(), pkey: *pkey, change: change.clone(), ports: members.len() });
    }
    Event::PartitionsEdited { listed, total: preview.partitions.len() }
}

/// It blocks, since it looks the user up and may have to rebuild an earlier policy.
fn job(handles: &Handles, edit: Edit, identity: Identity) -> Result<QueuedEdit, Refusal> {
    let author = Author { way: Way::Command, user: Some(identity.user()), command: Some(edit.to_string()) };
    let Edit::Restore { number } = edit else { return Ok(QueuedEdit { edit, author }) };
    let Some(text) = handles.settings.shared().local_policy().history.text_after(number) else {
        let message =
            format!("no policy is kept for change {number}. `rsmctl partitions history` marks those that are");
        return Err(Refusal::usage(message));
    };
    Ok(QueuedEdit { edit: Edit::Apply(File { name: format!("the policy after change {number}"), text }), author })
}

/// Where an edit has to be made.
#[derive(PartialEq, Eq)]
enum EditSite {
    /// On this manager, which is the master or cannot take the master's policy.
    Here,
    /// On the master with this name. `has_same_policy` says whether this standby has the master's policy.
    Master { name: String, has_same_policy: bool },
    /// There is an election.
    Unknown,
}

fn where_to_edit(handles: &Handles) -> EditSite {
    let snapshot = handles.published.snapshot();
    let shared = handles.settings.shared();
    match (handles.published.state(), snapshot.peers.iter().find(|peer| peer.is(SmState::Master))) {
        (SmState::Master, _) if snapshot.plan.is_some() => EditSite::Here,
        (SmState::NotActive, _) => EditSite::Here,
        (SmState::Standby, Some(master)) => {
            let hello = master.claim.and_then(|claim| claim.hello);
            if !shared.is_shared() || !hello.is_some_and(|hello| hello.shares_policy()) {
                return EditSite::Here;
            }
            let has_same_policy =
                shared.heard().is_some_and(|it| it.master == master.guid && it.hello.policy_stamp == shared.stamp());
            EditSite::Master { name: snapshot.fabric.label(master.port), has_same_policy }
        }
        _ => EditSite::Unknown,
    }
}

impl Control {
    async fn prepare(&self, edit: Edit, identity: Identity) -> Result<QueuedEdit, Refusal> {
        let handles = self.handles.clone();
        blocking(move || job(&handles, edit, identity)).await
    }

    async fn commit(&self, jobs: Vec<QueuedEdit>, mode: CommitMode) -> (Vec<QueuedEdit>, Result<Committed, Refusal>) {
        let handles = self.handles.clone();
        let is_simulation = self.simulation.is_some();
        blocking(move || {
            let committed =
                discovered(&handles).and_then(|snapshot| commit(&handles, &snapshot, &jobs, mode, is_simulation));
            (jobs, committed)
        })
        .await
    }

    /// What an edit would change. Nothing is written.
    async fn work_out(&self, job: QueuedEdit) -> Result<batch::CheckedEdit, Refusal> {
        let (_, committed) = self.commit(vec![job], CommitMode::DryRun).await;
        let verdict = committed?.verdicts.pop().flatten();
        verdict.unwrap_or_else(|| Err(Refusal::refused("the edit could not be worked out")))
    }

    /// A standby refuses an edit unless the master has made it. A script may make each on every manager in turn.
    async fn made_by_master(
        &self,
        job: QueuedEdit,
        master: &str,
        has_same_policy: bool,
    ) -> Result<batch::CheckedEdit, Refusal> {
        let mut made = match self.work_out(job).await {
            Ok(made) if has_same_policy && made.change.is_none() => made,
            _ => {
                let message =
                    format!("this manager is a standby, so nothing was changed. Run this on the master, {master}");
                return Err(Refusal::refused(message));
            }
        };
        // The rest compares with the keys that the ports held when this manager began to stand by.
        made.preview = Preview { notes: made.preview.notes, ..Preview::default() };
        Ok(made)
    }

    pub async fn dry_run(&self, edit: Edit, identity: Identity) -> Answer {
        let job = self.prepare(edit, identity).await?;
        let preview = match where_to_edit(&self.handles) {
            EditSite::Master { name, has_same_policy } => {
                self.made_by_master(job, &name, has_same_policy).await?.preview
            }
            EditSite::Here | EditSite::Unknown => self.work_out(job).await?.preview,
        };
        let message = if preview.changes_nothing() {
            "Nothing would change"
        } else {
            "This was a dry run, so nothing was changed"
        };
        json(Edited { message: message.into(), dry_run: true, preview, ..Edited::default() })
    }

    pub async fn edit(&self, edit: Edit, identity: Identity) -> Answer {
        let handles = &self.handles;
        if handles.published.mode() == Mode::Watch {
            return Err(Refusal::refused("`rsm --watch` changes nothing. `--dry-run` previews an edit"));
        }
        discovered(handles)?;
        let job = self.prepare(edit, identity).await?;
        // The first plan of a large fabric takes longer than rsmctl keeps trying.
        while handles.published.state() == SmState::Master && where_to_edit(handles) == EditSite::Unknown {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        if let EditSite::Master { name: master, has_same_policy } = where_to_edit(handles) {
            let edit = job.edit.clone();
            let made = self.made_by_master(job, &master, has_same_policy).await?;
            let propagation = Propagation { ports: PortsState::AsTheMasterHasIt, standbys: Vec::new(), unsaved: None };
            let edited = Edited { message: commit::NOTHING_TO_DO.into(), ..Edited::default() };
            return json(receipt::complete(edited, &edit, made, &propagation));
        }
        if job.is_provision() && handles.published.state() != SmState::Master {
            let message = "this manager is not the master, and cannot pass the change on, so nothing was changed";
            return Err(Refusal::new(RefusalKind::Busy, message));
        }
        let (reply, mut replied) = oneshot::channel();
        handles.edits.waiting.lock().push((job, reply));
        // Either the holder of the turn makes this edit too, or this request gets the turn and makes it.
        tokio::select! {
            biased;
            edited = &mut replied => return json(edited.map_err(Refusal::refused)??),
            _turn = handles.edits.turn.lock() => self.make_waiting_edits().await,
        }
        json(replied.await.map_err(Refusal::refused)??)
    }

    async fn make_waiting_edits(&self) {
        let waiting = std::mem::take(&mut *self.handles.edits.waiting.lock());
        let (together, alone): (Vec<_>, Vec<_>) =
            waiting.into_iter().partition(|(job, _)| partitions_of(&job.edit).is_some());
        let deferred = if together.is_empty() { Vec::new() } else { self.make(together, CommitMode::Together).await };
        for job in deferred.into_iter().chain(alone) {
            self.make(vec![job], CommitMode::Alone).await;
        }
    }

    /// Answers the jobs, but for those that it gives back to be made alone.
    async fn make(&self, waiting: Vec<(QueuedEdit, Reply)>, mode: CommitMode) -> Vec<(QueuedEdit, Reply)> {
        let handles = &self.handles;
        let (jobs, replies): (Vec<QueuedEdit>, Vec<Reply>) = waiting.into_iter().unzip();
        let state = handles.published.state();

        let (jobs, committed) = if where_to_edit(handles) != EditSite::Here {
            let message = "this manager is in the middle of an election, so nothing was changed. Try again";
            (jobs, Err(Refusal::new(RefusalKind::Busy, message)))
        } else {
            self.commit(jobs, mode).await
        };
        let Committed { verdicts, file, done, first_number } = match committed {
            Ok(committed) => committed,
            Err(refusal) => {
                for reply in replies {
                    let _ = reply.send(Err(refusal.clone()));
                }
                return Vec::new();
            }
        };
        let is_any_made = verdicts.iter().flatten().any(Result::is_ok);
        let limit = if jobs.iter().all(QueuedEdit::is_provision) { PROVISION_TIMEOUT } else { Duration::MAX };
        let propagation = if is_any_made { Some(self.await_propagation(state, limit).await) } else { None };
        let mut left = Vec::new();
        for ((job, reply), verdict) in jobs.into_iter().zip(replies).zip(verdicts) {
            match (verdict, &propagation) {
                (
                    Some(Ok(_)),
                    Some(Propagation { ports: PortsState::Interrupted | PortsState::UnderAnotherMaster, .. }),
                ) if job.is_provision() => {
                    let message = "this manager stopped being the master, so the change may not last. Send it again";
                    let _ = reply.send(Err(Refusal::unreachable(message)));
                }
                (Some(Ok(made)), Some(propagation)) => {
                    if !made.preview.partitions.is_empty() {
                        handles.events.record(event_of(&made.preview));
                    }
                    let number = made.change.map(|position| first_number.saturating_add(position as u64));
                    // The file was written for the whole batch, which this edit may have had no part in.
                    let edited = if mode == CommitMode::Together && number.is_none() {
                        Edited { message: commit::NOTHING_TO_DO.into(), ..Edited::default() }
                    } else {
                        Edited { file: file.clone(), message: done.clone(), number, ..Edited::default() }
                    };
                    let _ = reply.send(Ok(receipt::complete(edited, &job.edit, made, propagation)));
                }
                (Some(Err(refusal)), _) => {
                    let _ = reply.send(Err(refusal));
                }
                _ => left.push((job, reply)),
            }
        }
        left
    }

    /// Waits until the policy in force is on the ports, on the standbys and on disk. `state` is what it was before.
    /// The ports are waited for no longer than `limit`.
    async fn await_propagation(&self, state: SmState, limit: Duration) -> Propagation {
        let handles = &self.handles;
        let standbys =
            async { if state == SmState::Master { handles.fabric_reader.await_standbys().await } else { Vec::new() } };
        let saved = handles.store.flush_file_within(POLICY_FILE, DISK_TIMEOUT);
        let applied = tokio::time::timeout(limit, handles.commands.send(Command::Apply));
        let (applied, standbys, saved) = tokio::join!(applied, standbys, saved);
        let snapshot = handles.published.snapshot();
        let sweep = handles.published.last_sweep();
        // A subnet that is not complete is no reason to refuse, and the reply says what the ports hold.
        let is_applied = matches!(applied, Ok(Ok(_) | Err(CommandError::Incomplete(_))));
        let is_master = handles.published.role().may_set && snapshot.plan.is_some();
        let is_current = Arc::ptr_eq(&snapshot.config, &handles.settings.config())
            || snapshot.config.policy == handles.settings.config().policy;
        let ports = match sweep {
            Some(sweep) if is_applied && is_master && is_current => PortsState::Programmed(snapshot, sweep),
            _ if is_master && state == SmState::Master => PortsState::Underway,
            _ if state == SmState::Master => PortsState::Interrupted,
            _ => PortsState::UnderAnotherMaster,
        };
        Propagation { ports, standbys, unsaved: saved.err() }
    }
}
