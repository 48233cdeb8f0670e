//! The simulator's own tests, in one binary so that they link once.

mod agents;
mod counters;
mod delivery;
mod faults;
mod oracle;
mod probe;
mod quirks;
mod stock_tools;
mod topology;
mod transit;
mod traps;

use std::path::PathBuf;

/// The third-party topologies, or `None` where they are absent.
fn real_topologies() -> Option<PathBuf> {
    let beside = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../shared");
    let folder = std::env::var_os("RSM_SHARED").map_or_else(beside, PathBuf::from).join("data/topologies");
    if !folder.is_dir() {
        eprintln!("skipped: {} is absent; set RSM_SHARED", folder.display());
    }
    folder.is_dir().then_some(folder)
}
