//! One handler for each request. A handler does the I/O: it asks the manager, reads devices or files, and waits its
//! turn.

pub mod actions;
mod attributes;
mod burn_in;
mod cables;
mod capture;
mod counters;
mod devices;
mod doctor;
mod dump;
mod edit;
mod grader;
mod history;
mod isolation;
mod job_cache;
mod known;
mod live_multicast;
pub mod maintenance;
mod managers;
mod master_sa;
mod path;
mod plan;
mod qos;
mod queries;
pub mod sim;
mod status;
mod timeline;
mod tokens;
mod why;

pub use actions::Simulation;
pub use edit::EditQueue;
pub use grader::Grader;
pub use job_cache::JobCache;
pub use sim::Flows;

use std::sync::Arc;

use sm_api::Refusal;
use sm_core::Snapshot;

use crate::control::Handles;

/// `snapshot` if it is a master's. Only a master keeps track of the switches' LFTs, so any other manager reads the
/// fabric again.
async fn with_lfts(handles: &Handles, snapshot: Arc<Snapshot>) -> Result<Arc<Snapshot>, Refusal> {
    if snapshot.plan.is_some() {
        return Ok(snapshot);
    }
    handles.fabric_reader.read().await.map(Arc::new).map_err(Refusal::unreachable)
}

fn partition_file(handles: &Handles) -> Option<String> {
    handles.settings.policy_path().map(|path| path.display().to_string())
}
