//! Tuning the C library's allocator for a program that works on many threads.
#![allow(unsafe_code)]

use std::sync::Arc;

use sm_daemon::Daemon;

/// Keeps freed memory from piling up in glibc's arenas (see mallopt(3)).
///
/// Left alone, glibc raises M_MMAP_THRESHOLD to the size of the largest block that was freed. Routing's scratch space
/// then comes from the arena of whichever thread asked for it, and stays there. It also gives up to eight threads for
/// each core an arena of their own, so that one which has just started cannot use what another has freed.
#[cfg(target_env = "gnu")]
pub fn tune() {
    const LARGE: libc::c_int = 64 << 10;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let arenas = libc::c_int::try_from(cores + 2).unwrap_or(libc::c_int::MAX);
    for (setting, value) in [(libc::M_MMAP_THRESHOLD, LARGE), (libc::M_ARENA_MAX, arenas)] {
        // SAFETY: mallopt takes two integers, and only changes the allocator's settings.
        unsafe { libc::mallopt(setting, value) };
    }
}

/// musl needs no such help.
#[cfg(not(target_env = "gnu"))]
pub fn tune() {}

/// Gives back the pages that the first sweep has freed. They lie in the arena of the thread that drove it, where the
/// threads that examine and record the fabric next cannot use them. It locks each arena for a moment, so it is not
/// done after every sweep.
pub async fn trim_after_first_sweep(daemon: Arc<Daemon>) {
    let _ = daemon.published.watch_sweeps().wait_for(Option::is_some).await;
    // SAFETY: malloc_trim takes an integer, and only gives up pages that hold no allocation.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
