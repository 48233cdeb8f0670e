//! The history's thread, which alone touches the database.

use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::Instant;

use super::recorder::Recorder;
use crate::blocking::{is_simulation, lower_thread_priority};

type Job = Box<dyn FnOnce(&mut Recorder) + Send>;

enum Runner {
    Thread(mpsc::Sender<Job>),
    /// A simulation has to replay exactly, so it has no threads.
    InPlace(Box<Mutex<Recorder>>),
}

pub(super) struct Worker {
    runner: Runner,
    /// One job at a time, so that none pile up behind a disk that hangs.
    turn: Arc<Semaphore>,
    began: Mutex<Instant>,
}

impl Worker {
    /// If the thread cannot be started, no job is ever done.
    pub fn start(mut recorder: Recorder) -> Worker {
        let runner = if is_simulation() {
            Runner::InPlace(Box::new(Mutex::new(recorder)))
        } else {
            let (sender, jobs) = mpsc::channel::<Job>();
            let work = move || {
                lower_thread_priority();
                for job in jobs {
                    job(&mut recorder);
                }
            };
            if let Err(error) = std::thread::Builder::new().name("history".into()).spawn(work) {
                tracing::error!("cannot start the history's thread: {error}");
            }
            Runner::Thread(sender)
        };
        Worker { runner, turn: Arc::new(Semaphore::new(1)), began: Mutex::new(Instant::now()) }
    }

    /// `None` if the thread is gone. A job that has begun goes on to its end, whatever becomes of the caller.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce(&mut Recorder) -> T + Send + 'static) -> Option<T> {
        let turn = self.turn.clone().acquire_owned().await.ok()?;
        *self.began.lock() = Instant::now();
        let (sender, result) = oneshot::channel();
        let job = move |recorder: &mut Recorder| {
            let _ = sender.send(job(recorder));
            drop(turn);
        };
        match &self.runner {
            Runner::Thread(jobs) => jobs.send(Box::new(job)).ok()?,
            Runner::InPlace(recorder) => job(&mut recorder.lock()),
        }
        result.await.ok()
    }

    /// When the job in hand began.
    pub fn busy_since(&self) -> Option<Instant> {
        (self.turn.available_permits() == 0).then(|| *self.began.lock())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use sm_api::{EventFilter, Lapse};
    use tokio::time::timeout;

    use crate::history::{Place, SLOW};
    use crate::{Mode, Settings};

    #[test]
    fn questions_do_not_pile_up_behind_a_database_that_hangs() {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.block_on(async {
            let sim = simfabric::Sim::new(&simfabric::Blueprint::load("ring:3").unwrap(), 1);
            let settings = Settings::fixed(Default::default());
            let daemon =
                crate::Daemon::new(sim.attach(None, None).unwrap(), Mode::Manage, settings, Default::default());
            daemon.history.keep_in(Place::Memory);
            let history = daemon.history.clone();
            let (release, released) = std::sync::mpsc::channel::<()>();
            let (_, worker) = history.kept().unwrap();
            assert!(timeout(Duration::from_millis(10), worker.run(move |_| released.recv())).await.is_err());
            *worker.began.lock() -= SLOW;

            tokio::spawn(daemon.clone().run());
            daemon
                .published
                .watch_sweeps()
                .wait_for(|sweep| sweep.as_ref().is_some_and(|it| it.subnet_up))
                .await
                .unwrap();
            assert!(history.problems()[0].message.contains("has not answered"));
            let ask = || history.events(EventFilter { last: 100, ..Default::default() }, |_, _| Default::default());
            let found = ask().await.unwrap();
            assert_eq!((&*found.events[0].kind, found.unrecorded[0].reason), ("role", Lapse::Unreadable));

            drop(release);
            worker.run(|_| ()).await;
            assert_eq!(ask().await.unwrap().unrecorded[0].reason, Lapse::NotBegun);
            assert!(history.problems().is_empty());
        });
    }
}
