//! Work that computes, or waits for a disk.

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::{JoinError, JoinHandle};

/// Whether the runtime has one thread, as a simulation's does.
pub(crate) fn is_simulation() -> bool {
    Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::CurrentThread)
}

/// Has the calling thread run only when the manager's threads leave a core free, or nearly so. Linux keeps a nice value
/// for each thread, and a process without privileges cannot take it back, so this is only for a thread of one's own.
pub fn lower_thread_priority() {
    const NICEST: i32 = 19;
    // Where this is refused, the work is still done.
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICEST);
}

/// Runs work that would hold up the other tasks on a thread of its own. It starts at once, not when it is first
/// awaited. A runtime of one thread is a simulation's, which has to replay exactly, so there it runs in place.
pub(crate) fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> impl Future<Output = T> {
    enum Started<T> {
        InPlace(T),
        OnThread(JoinHandle<T>),
    }
    let started =
        if is_simulation() { Started::InPlace(work()) } else { Started::OnThread(tokio::task::spawn_blocking(work)) };
    async {
        match started {
            Started::InPlace(result) => result,
            Started::OnThread(task) => joined(task).await,
        }
    }
}

/// [`blocking`] on the threads of another runtime.
pub(crate) async fn blocking_on<T: Send + 'static>(runtime: &Handle, work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(runtime.spawn_blocking(work)).await
}

async fn joined<T>(task: JoinHandle<T>) -> T {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}
