//! What the manager says of itself.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Events {
    /// When the daemon started. Events are numbered afresh from then.
    pub started: String,
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub number: u64,
    /// RFC 3339, in UTC, as all times are.
    pub time: String,
    pub severity: String,
    pub kind: String,
    pub message: String,
}
