//! The standing findings: the doctor's rules, applied again whenever what they go by has changed.
//!
//! An examination waits until the manager is idle, runs on one thread of its own, and is followed by a rest. It keeps
//! its findings and nothing of the snapshot.

mod evidence;
mod firmware;
mod records;
mod service;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mad_wire::smp::SmState;
use parking_lot::Mutex;
use rayon::ThreadPoolBuilder;
use sm_api::Outdated;
use sm_core::fabric::PortId;
use sm_core::health::{self, Evidence, Finding, Kind, Severity};
use sm_core::sweep::Step;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

pub(crate) use self::evidence::{Answers, Sources};
pub(crate) use self::firmware::firmware;
pub(crate) use self::records::Records;
pub(crate) use self::service::{OtherSubnets, other_subnets, sa_failure};
use crate::blocking::{blocking, is_simulation};
use crate::counters::Pace;
use crate::history::{History, OpenFinding};
use crate::published::Mode;

/// How often the task looks whether anything has changed. Looking costs nothing.
const TICK: Duration = Duration::from_secs(1);
/// Lets the commands that waited for a sweep be answered, and the sweeps that follow one fault come and go.
const SETTLE: Duration = Duration::from_millis(200);
/// Some findings end by the clock alone, so the fabric is examined this often even if nothing has changed.
const PERIOD: Duration = Duration::from_secs(30);
/// Findings that are older than this count as outdated.
const OVERDUE: Duration = Duration::from_secs(180);
/// After an examination the task rests this many times as long as it took, so that it uses a twentieth of a core at
/// most.
const REST: u32 = 20;
/// This much of an examination's time needs no rest.
const FREE: Duration = Duration::from_millis(100);
/// The longest that `status` waits for an examination.
const EXAMINATION_WAIT: Duration = Duration::from_secs(1);
/// Firmware changes only with a reboot, and reading it takes a request to every node.
const FIRMWARE_PERIOD: Duration = Duration::from_secs(1800);
/// A note may list every port of the fabric. So many of them are kept.
const MOST_PORTS_OF_A_NOTE: usize = 256;

#[derive(Clone, Debug)]
pub struct StandingFinding {
    /// See [`health::keys`].
    pub key: String,
    /// When this process first found it.
    pub since: Timestamp,
    pub finding: Finding,
}

/// The versions of an examination's inputs. If any of them changes, a new examination could find something else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct InputVersions {
    sweep: u64,
    records: u64,
    counters: Option<Timestamp>,
    is_configuration_refused: bool,
    answers: u64,
}

/// The doctor's findings at one time, worst first.
#[derive(Debug)]
pub struct Examination {
    pub time: Timestamp,
    pub took: Duration,
    pub findings: Vec<StandingFinding>,
    /// How many there are. A kind that has been found before stays, with 0.
    pub counts: BTreeMap<(Kind, Severity), usize>,
    /// Both ends of the cables of the switches in maintenance.
    pub in_maintenance: BTreeSet<PortId>,
    began: Instant,
    inputs: InputVersions,
}

impl Examination {
    /// How long the task rests after it.
    fn rest(&self) -> Duration {
        self.took.saturating_sub(FREE) * REST
    }
}

#[derive(Default)]
struct LatestAnswers {
    answers: Answers,
    /// How often they have been replaced.
    version: u64,
}

/// Owns the standing findings. After [`Findings::start`] it keeps them current.
pub struct Findings {
    pub(crate) sources: Sources,
    asked: Mutex<LatestAnswers>,
    latest: watch::Sender<Option<Arc<Examination>>>,
    /// Someone waits for the next examination.
    wanted: Notify,
    history: History,
    /// Keeps an older reading of the drains from overtaking a newer one.
    marking: Mutex<()>,
}

impl Findings {
    pub(crate) fn new(sources: Sources, history: History) -> Arc<Findings> {
        Arc::new(Findings {
            sources,
            asked: Mutex::default(),
            latest: watch::Sender::default(),
            wanted: Notify::new(),
            history,
            marking: Mutex::default(),
        })
    }

    pub(crate) fn start(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        tasks.spawn(self.clone().remember_cables());
        tasks.spawn(self.clone().keep_examining());
        tasks.spawn(self.clone().keep_asking());
    }

    /// `None` until the fabric has been examined once.
    pub fn latest(&self) -> Option<Arc<Examination>> {
        self.latest.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Option<Arc<Examination>>> {
        self.latest.subscribe()
    }

    /// Why `examination` may not say how things stand now. `None` if it does.
    pub fn outdated(&self, examination: Option<&Examination>) -> Option<Outdated> {
        let published = &self.sources.published;
        let sweep = published.last_sweep();
        if sweep.as_ref().is_some_and(|sweep| sweep.is_blind) {
            return Some(Outdated::Blind);
        }
        let (Some(examination), Some(sweep)) = (examination, sweep) else { return Some(Outdated::NotYet) };
        // Only a master hears of a change by a trap.
        let is_read =
            published.state() == SmState::Master || self.sources.settings.config().manager.sweep_interval.is_some();
        let is_changed =
            |now: InputVersions| (now.sweep, now.records) != (examination.inputs.sweep, examination.inputs.records);
        if !is_read && Timestamp::now().duration_since(sweep.ended).unsigned_abs() > OVERDUE {
            Some(Outdated::NotRead)
        } else if examination.began.elapsed() > OVERDUE {
            Some(Outdated::Overdue)
        } else if self.inputs().is_none_or(is_changed) || published.has_unread_change() {
            Some(Outdated::Changed)
        } else {
            None
        }
    }

    /// Waits for an examination of things as they are now, if there will soon be one.
    pub(crate) async fn catch_up(&self) {
        let is_soon = |last: Arc<Examination>| {
            let rest_left = (last.took + last.rest()).saturating_sub(last.began.elapsed());
            last.took < EXAMINATION_WAIT / 4 && rest_left + last.took < EXAMINATION_WAIT
        };
        let is_quick = self.latest().is_none_or(is_soon);
        if self.sources.published.progress().step != Step::Idle || !is_quick || self.is_up_to_date() {
            return;
        }
        let mut examinations = self.watch();
        let caught_up = async {
            while !self.is_up_to_date() {
                self.wanted.notify_one();
                let _ = examinations.changed().await;
            }
        };
        let _ = timeout(EXAMINATION_WAIT, caught_up).await;
    }

    /// What was last seen of this host's other subnets.
    pub(crate) fn other_subnets(&self) -> Vec<health::OtherSubnet> {
        self.asked.lock().answers.other_subnets.clone()
    }

    /// Takes over the answers that `rsmctl doctor` has just got, so that `status` agrees with it. That starts another
    /// examination only if those answers, or what the doctor has `found`, differ from the last ones.
    pub(crate) fn agree_with_doctor(&self, asked: Answers, found: &[Finding]) {
        let has_same_findings = self.latest().is_some_and(|last| {
            outline(last.findings.iter().map(|standing| &standing.finding)) == outline(found.iter())
        });
        let has_same_answers = self.asked.lock().answers == asked;
        if !has_same_findings || !has_same_answers {
            self.set_answers(asked);
        }
    }

    /// Replaces the answers, which brings on an examination.
    fn set_answers(&self, asked: Answers) {
        let mut latest = self.asked.lock();
        latest.answers = asked;
        latest.version += 1;
    }

    /// Tells the events which switches are in maintenance now. It blocks.
    ///
    /// A switch may be off a moment after its drain, or fail a moment after its release, so those do not leave this to
    /// the next examination.
    pub(crate) fn mark_maintenance(&self) {
        let _turn = self.marking.lock();
        let ports = self.sources.records.drains().in_maintenance();
        self.history.set_maintenance(&ports, &self.sources.published.snapshot().fabric);
    }

    /// `None` while there is nothing to examine.
    fn inputs(&self) -> Option<InputVersions> {
        let Sources { published, records, counters, settings, .. } = &self.sources;
        let sweep = published.last_sweep().filter(|sweep| !sweep.is_blind)?;
        Some(InputVersions {
            sweep: sweep.number,
            records: records.revision(),
            counters: counters.round().map(|round| round.ended),
            is_configuration_refused: !settings.refused().is_empty(),
            answers: self.asked.lock().version,
        })
    }

    fn is_up_to_date(&self) -> bool {
        let Some(inputs) = self.inputs() else { return true };
        self.latest().is_some_and(|last| last.inputs == inputs && last.began.elapsed() < PERIOD)
    }

    /// A cable has to be known before it can be missed, so this does not wait for an examination.
    async fn remember_cables(self: Arc<Self>) {
        let mut sweeps = self.sources.published.watch_sweeps();
        loop {
            let _ = timeout(PERIOD, sweeps.changed()).await;
            if self.inputs().is_some() {
                let findings = self.clone();
                let began = Instant::now();
                blocking(move || findings.sources.records.update()).await;
                sleep(began.elapsed() * REST / 4).await;
            }
        }
    }

    async fn keep_examining(self: Arc<Self>) {
        let mut sweeps = self.sources.published.watch_sweeps();
        loop {
            tokio::select! {
                biased;
                () = self.wanted.notified() => {}
                _ = sweeps.changed() => {
                    let _ = timeout(SETTLE, self.wanted.notified()).await;
                }
                () = sleep(TICK) => {}
            }
            if self.inputs().is_none() && self.latest().is_some() {
                self.history.suspend_findings();
            }
            if self.is_up_to_date() {
                continue;
            }
            // Repairs come first, but a manager that is never idle has the most to report.
            let _ = timeout(PERIOD, self.sources.published.idle()).await;
            sweeps.mark_unchanged();
            let findings = self.clone();
            if let Some(examination) = blocking(move || findings.examine()).await {
                let rest = examination.rest();
                self.latest.send_replace(Some(Arc::new(examination)));
                if self.sources.published.mode() == Mode::Watch {
                    // A watcher's sweeps are paced already, so it examines the result of the next one at once.
                    let _ = timeout(rest, sweeps.clone().changed()).await;
                } else {
                    sleep(rest).await;
                }
            }
        }
    }

    fn examine(&self) -> Option<Examination> {
        let began = Instant::now();
        let inputs = self.inputs()?;
        let snapshot = self.sources.published.snapshot();
        let mut asked = self.asked.lock().answers.clone();
        // What a master did says nothing of its successor.
        asked.sa_failure.take_if(|failure| {
            !snapshot.peers.iter().any(|peer| peer.port == failure.master && peer.is(SmState::Master))
        });
        let evidence = Evidence { trusts_plan: true, ..self.sources.evidence(&snapshot, asked) };
        let found = on_one_thread(|| health::examine(&evidence));

        let before = self.latest();
        let time = Timestamp::now();
        let earlier = before.iter().flat_map(|before| &before.findings);
        let since: BTreeMap<&str, Timestamp> = earlier.map(|it| (it.key.as_str(), it.since)).collect();
        let mut counts: BTreeMap<_, _> = before.iter().flat_map(|it| it.counts.keys()).map(|&key| (key, 0)).collect();
        let mut findings = Vec::new();
        let keys = health::keys(&found);
        self.history.set_findings(keys.iter().zip(&found).map(|(key, it)| OpenFinding::new(key.clone(), it)).collect());
        for (key, mut finding) in keys.into_iter().zip(found) {
            *counts.entry((finding.kind, finding.severity)).or_default() += 1;
            if finding.severity == Severity::Note {
                finding.ports.truncate(MOST_PORTS_OF_A_NOTE);
            }
            finding.ports.shrink_to_fit();
            findings.push(StandingFinding { since: since.get(key.as_str()).copied().unwrap_or(time), key, finding });
        }
        let in_maintenance = evidence.drains.in_maintenance();
        self.mark_maintenance();
        Some(Examination { time, took: began.elapsed(), findings, counts, in_maintenance, began, inputs })
    }

    /// Asks for firmware versions and checks the other managers at intervals, on a manager that polls the counters too.
    async fn keep_asking(self: Arc<Self>) {
        let Sources { client, published, settings, .. } = &self.sources;
        let mut firmware_read: Option<Instant> = None;
        loop {
            sleep(PERIOD).await;
            let is_asker = published.mode() == Mode::Watch || published.state() == SmState::Master;
            if !is_asker || !settings.config().counters.enabled || self.inputs().is_none() {
                // Nothing would end a finding that an earlier answer has made.
                self.set_answers(Answers::default());
                continue;
            }
            let _ = timeout(PERIOD, published.idle()).await;
            let (other_subnets, sa_failure) = {
                let snapshot = published.snapshot();
                tokio::join!(other_subnets(client, &snapshot), sa_failure(client, &snapshot))
            };
            let firmware = if firmware_read.is_none_or(|time| time.elapsed() >= FIRMWARE_PERIOD) {
                firmware_read = Some(Instant::now());
                firmware(client, published.snapshot(), Pace::Background).await
            } else {
                self.asked.lock().answers.firmware.clone()
            };
            self.set_answers(Answers { firmware, other_subnets, sa_failure });
        }
    }
}

/// What tells whether two examinations agree. Most messages have ages and counts that change all the time, but one
/// about what was not checked has nothing else to go by. Only the doctor looks for crowded routes.
fn outline<'a>(findings: impl Iterator<Item = &'a Finding>) -> Vec<(Kind, Severity, Vec<PortId>, &'a str)> {
    let mut outline = Vec::new();
    for finding in findings.filter(|finding| finding.kind != Kind::CrowdedRoutes) {
        let ports = finding.ports.iter().take(MOST_PORTS_OF_A_NOTE).map(|end| end.id()).collect();
        let message = if finding.kind == Kind::NotChecked { finding.message.as_str() } else { "" };
        outline.push((finding.kind, finding.severity, ports, message));
    }
    outline.sort_unstable();
    outline
}

/// Verifying routes spreads over rayon's threads, and those of the global pool are for repairing them.
fn on_one_thread<T: Send>(job: impl FnOnce() -> T + Send) -> T {
    if is_simulation() {
        return job();
    }
    match ThreadPoolBuilder::new().num_threads(1).thread_name(|_| "findings".into()).build() {
        Ok(pool) => pool.install(job),
        Err(_) => job(),
    }
}
