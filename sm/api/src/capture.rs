//! A capture, and what it lacks.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Port;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Captured {
    pub summary: CaptureSummary,
    /// The client writes it, so the daemon opens no path that it is told.
    #[serde(with = "hex")]
    #[schema(value_type = String)]
    pub file: Vec<u8>,
}

/// Its ports have their real names, also where the file has others.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CaptureSummary {
    pub switches: usize,
    pub adapters: usize,
    pub links: usize,
    /// The Gets that the file holds.
    pub requests: usize,
    pub anonymized: bool,
    /// Every link's far end is known, no Get went unanswered, and none that a twin needs was refused.
    pub complete: bool,
    pub exceptions: Vec<CaptureException>,
    /// Ports whose link is or may be up, and whose far end is silent, unusable or has another node's GUID.
    pub unreached: Vec<Port>,
    /// What was not asked for, in words.
    pub left_out: Vec<String>,
}

/// The Gets for one attribute that had the same outcome, other than a prompt answer.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CaptureException {
    pub attribute: String,
    pub outcome: CaptureOutcome,
    /// That of a refusal.
    pub status: Option<u16>,
    pub requests: usize,
    pub nodes: usize,
    /// One of the end ports that were asked.
    pub example: Port,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CaptureOutcome {
    Silent,
    Refused,
    Slow,
    /// The port has no LID to be asked at, or the transport does not carry the request.
    NotSent,
}
