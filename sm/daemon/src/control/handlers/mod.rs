//! What each request takes of the running daemon: its manager, its devices, its files and its threads.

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
mod jobs;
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
pub use jobs::Jobs;
pub use sim::Flows;

use crate::control::Handles;

fn partition_file(handles: &Handles) -> Option<String> {
    handles.settings.policy_path().map(|path| path.display().to_string())
}
