//! Tuning the C library's allocator for a program that plans on many threads.
#![allow(unsafe_code)]

/// Has large blocks go back to the system when they are freed.
///
/// Left alone, glibc raises M_MMAP_THRESHOLD to the size of the largest block that was freed (see mallopt(3)). Routing's
/// scratch space then comes from the arena of whichever thread asked for it, and stays there.
#[cfg(target_env = "gnu")]
pub fn return_large_blocks() {
    const LARGE: libc::c_int = 64 << 10;
    // SAFETY: mallopt takes two integers, and only changes the allocator's settings.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, LARGE) };
}

/// musl does so by itself.
#[cfg(not(target_env = "gnu"))]
pub fn return_large_blocks() {}
