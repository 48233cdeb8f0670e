//! The queues that requests wait in. They keep queries out of the manager's way, and other users out of root's.

use std::sync::Arc;

use rayon::ThreadPoolBuilder;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::blocking::{blocking, blocking_on};

/// How far a client is trusted. Each class waits in queues of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Caller {
    /// Root or the daemon's user, or over HTTP a token that may change something.
    Owner,
    /// Any other user, or a viewer's token.
    Guest,
}

/// Runs one job at a time, off the runtime. Guests queue among themselves first, so an owner waits for one at most.
pub(super) struct JobQueue {
    guests: Arc<Semaphore>,
    turn: Arc<Semaphore>,
    /// Whose threads run the jobs, if not the manager's.
    runtime: Option<Handle>,
}

impl JobQueue {
    fn on(runtime: Option<Handle>) -> JobQueue {
        JobQueue { guests: Arc::new(Semaphore::new(1)), turn: Arc::new(Semaphore::new(1)), runtime }
    }

    pub async fn run<T: Send + 'static>(&self, caller: Caller, job: impl FnOnce() -> T + Send + 'static) -> T {
        let guest = match caller {
            Caller::Guest => self.guests.clone().acquire_owned().await.ok(),
            Caller::Owner => None,
        };
        let turn = self.turn.clone().acquire_owned().await;
        let work = move || {
            // The job outlives a client that hangs up, and so must its turn.
            let _held = (guest, turn);
            job()
        };
        match &self.runtime {
            Some(runtime) => blocking_on(runtime, work).await,
            None => blocking(work).await,
        }
    }
}

/// Runs a job that routes, on a rayon pool of its own. The global pool is kept free for the manager's repairs.
pub(super) fn on_query_threads<T: Send>(job: impl FnOnce() -> T + Send) -> T {
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2).min(8));
    let pool = ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "query".into()).build();
    match pool {
        Ok(pool) => pool.install(job),
        Err(_) => job(),
    }
}

/// One queue for each kind of costly work. A handler runs a job in a [`JobQueue`], or holds a permit while it works.
pub(super) struct Queues {
    /// For work that grows as the fabric does.
    pub listing: JobQueue,
    /// For routing, which runs [`on_query_threads`], and for files that a client sent.
    pub costly: JobQueue,
    /// For packing a capture, which takes so long that it would hold up the doctor in `costly`.
    pub packing: JobQueue,
    /// A capture holds every table of the fabric, so there is one at a time.
    pub captures: Semaphore,
    /// For SMPs sent on a client's behalf, by [`Caller`].
    devices: [Semaphore; 2],
    /// For receiving a request of more than [`sm_api::SMALL_REQUEST`] bytes.
    long_requests: [Semaphore; 2],
    /// A reading of all cables may take minutes, and must hold up nothing else.
    cables: [Semaphore; 2],
    /// A preview holds a whole plan while it reads the devices, so each [`Caller`] has one at a time.
    previews: [Semaphore; 2],
    /// The thread that answers from the history also writes it, so few questions may wait for it.
    history: [Semaphore; 2],
}

impl Queues {
    /// `runtime` runs the jobs, in place of the manager's.
    pub fn on(runtime: Option<Handle>) -> Queues {
        let pair = || [Semaphore::new(1), Semaphore::new(1)];
        Queues {
            listing: JobQueue::on(runtime.clone()),
            costly: JobQueue::on(runtime.clone()),
            packing: JobQueue::on(runtime),
            captures: Semaphore::new(1),
            devices: pair(),
            long_requests: pair(),
            cables: pair(),
            previews: pair(),
            history: pair(),
        }
    }

    pub async fn devices(&self, caller: Caller) -> Option<SemaphorePermit<'_>> {
        self.devices[caller as usize].acquire().await.ok()
    }

    pub async fn cables(&self, caller: Caller) -> Option<SemaphorePermit<'_>> {
        self.cables[caller as usize].acquire().await.ok()
    }

    pub async fn preview(&self, caller: Caller) -> Option<SemaphorePermit<'_>> {
        self.previews[caller as usize].acquire().await.ok()
    }

    pub async fn history(&self, caller: Caller) -> Option<SemaphorePermit<'_>> {
        self.history[caller as usize].acquire().await.ok()
    }

    pub async fn long_request(&self, caller: Caller) -> Option<SemaphorePermit<'_>> {
        self.long_requests[caller as usize].acquire().await.ok()
    }
}
