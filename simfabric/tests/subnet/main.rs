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

/// The folder of third-party topologies, which are not part of this repository.
fn real_topologies() -> PathBuf {
    let beside = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../shared");
    std::env::var_os("RSM_SHARED").map_or_else(beside, PathBuf::from).join("data/topologies")
}
