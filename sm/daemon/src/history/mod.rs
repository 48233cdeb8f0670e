//! The history: events, findings, errors, traffic and cables over time, in SQLite.
//!
//! No task waits for the disk. Records queue in memory, within a limit, until the history's own thread has written
//! them. A time in which rsm could not see or save something is recorded too, as a *lapse*, so that an answer never
//! passes a gap off as a quiet time.
//!
//! | Part | Job |
//! |---|---|
//! | `links`, `errors` | Find events by comparing each snapshot and each reading of the counters with the one before |
//! | `lapses` | Finds what the manager is failing to see |
//! | `pending` | What waits to be written |
//! | `worker`, `recorder` | The thread, and what it does when the disk or the file fails |
//! | `archive` | The tables |
//! | `names`, `query`, `series`, `coverage` | The answers |

mod archive;
mod coverage;
mod errors;
mod lapses;
mod links;
mod names;
mod pending;
mod query;
mod recorder;
mod records;
mod series;
#[cfg(test)]
mod tests;
mod worker;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rsm_text::{Severity, printable};
use sm_api::{EventFilter, HistoryStatus, Lapse, Problem, Refusal, Scope, Timeline};
use sm_core::fabric::{Fabric, PortId};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

pub use self::archive::{Archive, SHARDS, shard_of};
use self::errors::ErrorWatch;
use self::lapses::LapseWatch;
pub(crate) use self::names::{Describe, JobPorts};
use self::pending::Pending;
use self::query::Query;
use self::recorder::{Occasion, Recorder};
pub use self::records::{
    Batch, CableSample, ErrorRecord, EventRecord, FindingRecord, Millis, NodeRecord, OpenFinding, Period, Totals,
};
use self::records::{now, rfc3339};
use self::worker::Worker;
use crate::blocking::blocking;
use crate::counters::Counters;
use crate::events::Events;
use crate::published::Published;
use crate::settings::Settings;

/// How often the counters are looked at for new errors, and what waits is written.
const TICK: Duration = Duration::from_secs(2);
/// An event is written after this long. Most events begin a repair, which should have the processors to itself.
const WRITE_DELAY: Duration = Duration::from_millis(250);
/// A database that takes longer than this is reported, and answers are made without it.
const SLOW: Duration = Duration::from_secs(10);
const FILE_NAME: &str = "history.sqlite";
const MOST_IN_MEMORY: u64 = 64 << 20;

/// Where a history is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    File(PathBuf),
    Memory,
}

impl Place {
    /// The usual file in a state folder.
    pub fn in_folder(folder: &Path) -> Place {
        Place::File(folder.join(FILE_NAME))
    }

    fn path(&self) -> Option<&Path> {
        match self {
            Place::File(path) => Some(path),
            Place::Memory => None,
        }
    }

    /// Safe to print.
    fn name(&self) -> String {
        self.path().map_or("memory".into(), |path| printable(&path.to_string_lossy()).into_owned())
    }

    /// In bytes.
    fn limit(&self, config: &sm_config::History) -> u64 {
        if *self == Place::Memory { config.size.min(MOST_IN_MEMORY) } else { config.size }
    }
}

/// How the database fared when it was last written.
#[derive(Clone, Default)]
struct Health {
    /// Why it is behind. Safe to print.
    trouble: Option<String>,
    /// When it last held everything.
    saved: Millis,
    /// A damaged one that lies beside it.
    damaged: Option<PathBuf>,
    bytes: u64,
    since: Option<Millis>,
}

/// What the tasks and the thread share. No lock is held while the disk is waited for.
struct Shared {
    /// When the daemon started, which tells its events from those of other runs.
    run: Millis,
    published: Published,
    settings: Arc<Settings>,
    events: Events,
    counters: Arc<Counters>,
    pending: Mutex<Pending>,
    errors: Mutex<ErrorWatch>,
    lapses: Mutex<LapseWatch>,
    health: Mutex<Health>,
}

/// The handle of a daemon's history. Clones share it.
///
/// It has a database only after [`History::keep_in`]. The methods that add to it neither block nor fail.
#[derive(Clone)]
pub struct History {
    shared: Arc<Shared>,
    database: Arc<OnceLock<(Place, Worker)>>,
}

impl History {
    pub(crate) fn new(
        published: Published,
        settings: Arc<Settings>,
        events: Events,
        counters: Arc<Counters>,
    ) -> History {
        let run = published.started().as_millisecond();
        let health = Mutex::new(Health { saved: run, ..Health::default() });
        let shared = Arc::new(Shared {
            run,
            published,
            settings,
            events,
            counters,
            pending: Mutex::default(),
            errors: Mutex::default(),
            lapses: Mutex::default(),
            health,
        });
        History { shared, database: Arc::default() }
    }

    /// Call it before the daemon runs. The database is opened in the background.
    pub fn keep_in(&self, place: Place) {
        self.database.get_or_init(|| (place.clone(), Worker::start(Recorder::new(self.shared.clone(), place))));
        self.shared.pending.lock().set_wanted(self.kept().is_some());
    }

    /// `None` if there is no database, or it is turned off.
    fn kept(&self) -> Option<&(Place, Worker)> {
        let database = self.database.get()?;
        self.shared.settings.config().history.enabled.then_some(database)
    }

    pub(crate) fn start(&self, tasks: &mut JoinSet<()>) {
        tasks.spawn(links::follow(self.shared.clone()));
        tasks.spawn(self.clone().tick_for_ever());
        tasks.spawn(self.clone().write_for_ever());
    }

    async fn tick_for_ever(self) {
        let mut roles = self.shared.published.watch_role();
        let _ = self.shared.published.watch_sweeps().wait_for(Option::is_some).await;
        loop {
            self.tick();
            let _ = timeout(TICK, roles.changed()).await;
        }
    }

    /// Takes in the errors that have been counted, and notes what this manager cannot see at present.
    fn tick(&self) {
        let Shared { published, pending, errors, lapses, .. } = &*self.shared;
        pending.lock().set_wanted(self.kept().is_some());
        if published.last_sweep().is_some() {
            errors.lock().look(&self.shared);
            // The lock keeps two ticks from passing each other, which would look like a clock that was set back.
            let mut watch = lapses.lock();
            let now = now();
            let lapses = watch.look(&self.shared, now);
            pending.lock().tick(now, &lapses);
        }
    }

    async fn write_for_ever(self) {
        let Some((_, worker)) = self.database.get() else { return };
        loop {
            let seen = self.shared.events.last_number();
            if worker.run(|recorder| recorder.save(Occasion::Timer)).await.is_none() {
                self.shared.health.lock().trouble = Some("cannot save the history: its thread has ended".into());
                return;
            }
            if timeout(TICK, self.shared.events.wait_past(seen)).await.is_ok() {
                sleep(WRITE_DELAY).await;
            }
        }
    }

    /// Writes what is left and closes the database, unless that takes longer than `limit`.
    pub async fn close(&self, limit: Duration) {
        let Some((place, worker)) = self.kept() else { return };
        self.tick();
        let close = worker.run(|recorder| {
            recorder.save(Occasion::Stop);
            recorder.close();
        });
        if timeout(limit, close).await.is_err() {
            tracing::warn!("cannot save the history in {}: the disk has not answered for {limit:?}", place.name());
        }
    }

    /// Takes all that an examination has found. What is no longer among them has ended.
    pub fn set_findings(&self, findings: Vec<OpenFinding>) {
        self.shared.pending.lock().set_findings(now(), findings);
    }

    /// Says that nobody looks for findings any more, so that it is not known when the open ones end.
    pub fn suspend_findings(&self) {
        self.shared.pending.lock().suspend_findings();
    }

    /// See [`Events::set_maintenance`].
    pub(crate) fn set_maintenance(&self, ports: &BTreeSet<PortId>, fabric: &Fabric) {
        self.shared.events.set_maintenance(ports, fabric);
    }

    pub fn record_cable(&self, sample: CableSample) {
        let now = now();
        self.shared.pending.lock().add(Period { from: now, to: now }, |batch| batch.cables.push((now, sample)));
    }

    /// `None` if no history is kept.
    pub(crate) fn status(&self) -> Option<HistoryStatus> {
        let (place, _) = self.kept()?;
        let config = self.shared.settings.config();
        let health = self.shared.health.lock().clone();
        Some(HistoryStatus {
            file: place.path().map(|path| path.display().to_string()),
            bytes: health.bytes,
            limit_bytes: place.limit(&config.history),
            keep_seconds: config.history.keep.as_secs(),
            since: health.since.map(rfc3339),
        })
    }

    pub(crate) fn problems(&self) -> Vec<Problem> {
        let Some((place, worker)) = self.kept() else { return Vec::new() };
        let problem = |kind: &str, message, action: &str| Problem {
            kind: kind.into(),
            severity: Severity::Warning,
            message,
            action: action.into(),
            ports: Vec::new(),
        };
        let Health { trouble, damaged, .. } = self.shared.health.lock().clone();
        let trouble = if is_stuck(worker) {
            Some(format!("cannot save the history in {}: it has not answered for over {SLOW:?}", place.name()))
        } else {
            trouble
        };
        let mut problems = Vec::new();
        if let Some(message) = trouble {
            let action = "Free some space, correct the permissions or move the file away. rsm keeps trying, and holds \
                          the latest records in memory meanwhile.";
            problems.push(problem("history_not_saved", message, action));
        }
        if let Some(file) = damaged {
            let message = format!("a damaged history was set aside as {}", printable(&file.to_string_lossy()));
            let action = "Check the disk, and then delete that file or move it away.";
            problems.push(problem("history_damaged", message, action));
        }
        problems
    }

    /// The events of this run past a number, from memory.
    pub(crate) fn recent_events(&self, after: u64, describe: Describe) -> sm_api::Events {
        Query::new(self.shared.clone(), describe).recent_events(after)
    }

    pub(crate) async fn events(&self, filter: EventFilter, describe: Describe) -> Result<sm_api::Events, Refusal> {
        self.ask(describe, move |query, archive| query.events(archive, &filter)).await
    }

    pub(crate) async fn timeline(
        &self,
        scope: Scope,
        job: Option<JobPorts>,
        describe: Describe,
    ) -> Result<Timeline, Refusal> {
        self.ask(describe, move |query, archive| query.timeline(archive, &scope, job.as_ref())).await
    }

    /// Answers with the database once that is up to date, or else from memory alone.
    async fn ask<T: Send + 'static>(
        &self,
        describe: Describe,
        answer: impl Fn(&Query, Result<&Archive, Lapse>) -> query::Answer<T> + Send + Sync + 'static,
    ) -> Result<T, Refusal> {
        let query = Arc::new(Query::new(self.shared.clone(), describe));
        let answer = Arc::new(answer);
        self.tick();
        let mut lapse = Lapse::Off;
        if let Some((_, worker)) = self.kept() {
            let query = query.clone();
            let answer = answer.clone();
            let job = worker.run(move |recorder| {
                recorder.save(Occasion::Query);
                recorder.read(|archive| answer(&query, Ok(archive)))
            });
            if !is_stuck(worker)
                && let Ok(Some(Some(reply))) = timeout(SLOW, job).await
            {
                return reply;
            }
            lapse = Lapse::Unreadable;
        }
        blocking(move || answer(&query, Err(lapse)).map_err(Refusal::refused)?).await
    }
}

fn is_stuck(worker: &Worker) -> bool {
    worker.busy_since().is_some_and(|since| since.elapsed() >= SLOW)
}
