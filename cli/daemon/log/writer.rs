//! The thread that does all the writing. A terminal that is paused, a pipe that nobody reads, or a disk or journal that
//! hangs holds up only this one.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

/// The most jobs that may wait. Any more are dropped.
const BACKLOG: usize = 4096;

type Job = Box<dyn FnOnce() + Send>;

static JOBS: OnceLock<SyncSender<Job>> = OnceLock::new();
static LOST: AtomicUsize = AtomicUsize::new(0);

pub fn start() -> std::io::Result<()> {
    let (jobs, queue) = sync_channel::<Job>(BACKLOG);
    std::thread::Builder::new().name("log".into()).spawn(move || {
        for job in queue {
            job();
        }
    })?;
    let _ = JOBS.set(jobs);
    Ok(())
}

/// Runs `job` after those that came before it, and never waits. Before [`start`] it runs at once. Gives `false` if the
/// queue was full and the job was dropped.
pub fn later(job: impl FnOnce() + Send + 'static) -> bool {
    match JOBS.get() {
        Some(jobs) => jobs.try_send(Box::new(job)).is_ok(),
        None => {
            job();
            true
        }
    }
}

/// Waits until what is queued is written, but no longer than `limit`.
pub fn flush(limit: Duration) {
    let (done, is_done) = sync_channel(1);
    later(move || {
        let _ = done.send(());
    });
    let _ = is_done.recv_timeout(limit);
}

pub fn count_lost(lines: usize) {
    LOST.fetch_add(lines, Ordering::Relaxed);
}

/// The lines that were lost since the last call.
pub fn take_lost() -> usize {
    LOST.swap(0, Ordering::Relaxed)
}
