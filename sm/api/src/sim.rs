//! What can be done to the nodes of `rsm --simulate`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeAction {
    /// Start again, whether it was on, off or hung.
    Boot,
    /// Keep the links up, and answer nothing.
    Hang,
    PowerOff,
    PowerOn,
    /// Put a switch with another GUID in its place.
    Replace,
}

/// Who sends to whom.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pattern {
    /// Each server to the next in the list.
    Ring,
    AllToAll,
    /// Each server to all of this list.
    To(String),
}

/// It takes the place of what these servers sent before.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SimTraffic {
    /// A list such as `node[01-16]`. Without one, every server.
    pub servers: Option<String>,
    pub pattern: Pattern,
    /// What each adapter tries to send, in percent of its link's rate.
    pub load: u8,
}
