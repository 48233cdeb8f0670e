//! Edits of the partitions. Those that arrive while others are being made are then made together.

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
use self::commit::{Committed, Manner, commit};
use self::receipt::{Fabric, Reach};
use crate::blocking::blocking;
use crate::command::{Command, CommandError};
use crate::control::{Answer, Control, Handles, Sender, discovered, json};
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

pub struct Job {
    edit: Edit,
    author: Author,
}

impl Job {
    /// Such an edit is sent by a program that reads no message, and takes any reply to mean that the master has it.
    fn is_provision(&self) -> bool {
        matches!(self.edit, Edit::Provision(_))
    }
}

type Reply = oneshot::Sender<Result<Edited, Refusal>>;

/// The edits that wait. Whoever gets the turn makes all of them.
#[derive(Default)]
pub struct EditQueue {
    waiting: Mutex<Vec<(Job, Reply)>>,
    turn: tokio::sync::Mutex<()>,
}

fn edited(preview: &Preview) -> Event {
    let mut listed = Vec::new();
    for PartitionChange { name, pkey, change, members, .. } in preview.partitions.iter().take(LISTED) {
        listed.push(EditedPartition { name: name.clone(), pkey: *pkey, change: change.clone(), ports: members.len() });
    }
    Event::PartitionsEdited { listed, total: preview.partitions.len() }
}

/// It blocks, since it looks the user up and may have to rebuild an earlier policy.
fn job(handles: &Handles, edit: Edit, sender: Sender) -> Result<Job, Refusal> {
    let author = Author { way: Way::Command, user: Some(sender.user()), command: Some(edit.to_string()) };
    let Edit::Restore { number } = edit else { return Ok(Job { edit, author }) };
    let Some(text) = handles.settings.shared().standing().history.text_after(number) else {
        let message =
            format!("no policy is kept for change {number}. `rsmctl partitions history` marks those that are");
        return Err(Refusal::usage(message));
    };
    Ok(Job { edit: Edit::Apply(File { name: format!("the policy after change {number}"), text }), author })
}

/// Where an edit has to be made.
#[derive(PartialEq, Eq)]
enum Place {
    /// On this manager, which is the master or cannot take the master's policy.
    Here,
    /// On the master with this name. `is_alike` says whether this standby has its policy.
    Master { name: String, is_alike: bool },
    /// There is an election.
    Unknown,
}

fn place(handles: &Handles) -> Place {
    let snapshot = handles.published.snapshot();
    let shared = handles.settings.shared();
    match (handles.published.state(), snapshot.peers.iter().find(|peer| peer.is(SmState::Master))) {
        (SmState::Master, _) if snapshot.plan.is_some() => Place::Here,
        (SmState::NotActive, _) => Place::Here,
        (SmState::Standby, Some(master)) => {
            if !shared.is_shared() || !master.claim.and_then(|it| it.hello).is_some_and(|it| it.shares_policy()) {
                return Place::Here;
            }
            let is_alike =
                shared.heard().is_some_and(|it| it.master == master.guid && it.hello.policy_stamp == shared.stamp());
            Place::Master { name: snapshot.fabric.label(master.port), is_alike }
        }
        _ => Place::Unknown,
    }
}

impl Control {
    async fn prepare(&self, edit: Edit, sender: Sender) -> Result<Job, Refusal> {
        let handles = self.handles.clone();
        blocking(move || job(&handles, edit, sender)).await
    }

    async fn commit(&self, jobs: Vec<Job>, manner: Manner) -> (Vec<Job>, Result<Committed, Refusal>) {
        let handles = self.handles.clone();
        let is_simulation = self.simulation.is_some();
        blocking(move || {
            let committed =
                discovered(&handles).and_then(|snapshot| commit(&handles, &snapshot, &jobs, manner, is_simulation));
            (jobs, committed)
        })
        .await
    }

    async fn work_out(&self, job: Job) -> Result<batch::Made, Refusal> {
        let verdict = self.commit(vec![job], Manner::DryRun).await.1?.verdicts.pop().flatten();
        verdict.unwrap_or_else(|| Err(Refusal::refused("the edit could not be worked out")))
    }

    /// A standby refuses an edit unless the master has made it. A script may make each on every manager in turn.
    async fn made_by_master(&self, job: Job, master: &str, is_alike: bool) -> Result<batch::Made, Refusal> {
        let Some(mut made) = self.work_out(job).await.ok().filter(|made| is_alike && made.change.is_none()) else {
            let message =
                format!("this manager is a standby, so nothing was changed. Run this on the master, {master}");
            return Err(Refusal::refused(message));
        };
        // The rest compares with the keys that the ports held when this manager began to stand by.
        made.preview = Preview { notes: made.preview.notes, ..Preview::default() };
        Ok(made)
    }

    pub async fn dry_run(&self, edit: Edit, sender: Sender) -> Answer {
        let job = self.prepare(edit, sender).await?;
        let preview = match place(&self.handles) {
            Place::Master { name, is_alike } => self.made_by_master(job, &name, is_alike).await?.preview,
            Place::Here | Place::Unknown => self.work_out(job).await?.preview,
        };
        let message = if preview.partitions.is_empty() {
            "Nothing would change"
        } else {
            "This was a dry run, so nothing was changed"
        };
        json(Edited { message: message.into(), dry_run: true, preview, ..Edited::default() })
    }

    pub async fn edit(&self, edit: Edit, sender: Sender) -> Answer {
        let handles = &self.handles;
        if handles.published.mode() == Mode::Watch {
            return Err(Refusal::refused("`rsm --watch` changes nothing. `--dry-run` previews an edit"));
        }
        discovered(handles)?;
        let job = self.prepare(edit, sender).await?;
        // The first plan of a large fabric takes longer than rsmctl keeps trying.
        while handles.published.state() == SmState::Master && place(handles) == Place::Unknown {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        if let Place::Master { name: master, is_alike } = place(handles) {
            let made = self.made_by_master(job, &master, is_alike).await?;
            let reach = Reach { fabric: Fabric::AsTheMasterHasIt, standbys: Vec::new(), unsaved: None };
            return json(receipt::complete(
                Edited { message: commit::NOTHING_TO_DO.into(), ..Edited::default() },
                made,
                &reach,
            ));
        }
        if job.is_provision() && handles.published.state() != SmState::Master {
            let message = "this manager is not the master, and cannot pass the change on, so nothing was changed";
            return Err(Refusal::new(RefusalKind::Busy, message));
        }
        let (reply, mut replied) = oneshot::channel();
        handles.edits.waiting.lock().push((job, reply));
        tokio::select! {
            biased;
            edited = &mut replied => return json(edited.map_err(Refusal::refused)??),
            _turn = handles.edits.turn.lock() => self.make_waiting_edits().await,
        }
        json(replied.await.map_err(Refusal::refused)??)
    }

    async fn make_waiting_edits(&self) {
        let waiting = std::mem::take(&mut *self.handles.edits.waiting.lock());
        let (together, mut alone): (Vec<_>, Vec<_>) =
            waiting.into_iter().partition(|(job, _)| partitions_of(&job.edit).is_some());
        if !together.is_empty() {
            alone.splice(..0, self.make(together, Manner::Together).await);
        }
        for job in alone {
            self.make(vec![job], Manner::Alone).await;
        }
    }

    /// Answers the jobs, but for those that it gives back to be made alone.
    async fn make(&self, waiting: Vec<(Job, Reply)>, manner: Manner) -> Vec<(Job, Reply)> {
        let handles = &self.handles;
        let (jobs, replies): (Vec<Job>, Vec<Reply>) = waiting.into_iter().unzip();
        let state = handles.published.state();

        let (jobs, committed) = if place(handles) != Place::Here {
            let message = "this manager is in the middle of an election, so nothing was changed. Try again";
            (jobs, Err(Refusal::new(RefusalKind::Busy, message)))
        } else {
            self.commit(jobs, manner).await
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
        let limit = if jobs.iter().all(Job::is_provision) { PROVISION_TIMEOUT } else { Duration::MAX };
        let reach = if is_any_made { Some(self.spread(state, limit).await) } else { None };
        let mut left = Vec::new();
        for ((job, reply), verdict) in jobs.into_iter().zip(replies).zip(verdicts) {
            match (verdict, &reach) {
                (Some(Ok(_)), Some(Reach { fabric: Fabric::Interrupted | Fabric::OfAnother, .. }))
                    if job.is_provision() =>
                {
                    let message = "this manager stopped being the master, so the change may not last. Send it again";
                    let _ = reply.send(Err(Refusal::unreachable(message)));
                }
                (Some(Ok(made)), Some(reach)) => {
                    if !made.preview.partitions.is_empty() {
                        handles.events.record(edited(&made.preview));
                    }
                    let number = made.change.map(|position| first_number.saturating_add(position as u64));
                    let is_idle = manner == Manner::Together && number.is_none();
                    let (file, message) =
                        if is_idle { (None, commit::NOTHING_TO_DO.into()) } else { (file.clone(), done.clone()) };
                    let _ = reply.send(Ok(receipt::complete(
                        Edited { file, message, number, ..Edited::default() },
                        made,
                        reach,
                    )));
                }
                (Some(Err(refusal)), _) => drop(reply.send(Err(refusal))),
                _ => left.push((job, reply)),
            }
        }
        left
    }

    /// Waits until the policy in force is on the ports, on the standbys and on disk. `state` is what it was before.
    /// The ports are waited for no longer than `limit`.
    async fn spread(&self, state: SmState, limit: Duration) -> Reach {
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
        let fabric = match sweep {
            Some(sweep) if is_applied && is_master && is_current => Fabric::Programmed(snapshot, sweep),
            _ if is_master && state == SmState::Master => Fabric::Underway,
            _ if state == SmState::Master => Fabric::Interrupted,
            _ => Fabric::OfAnother,
        };
        Reach { fabric, standbys, unsaved: saved.err() }
    }
}
