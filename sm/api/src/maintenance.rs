//! The standing findings, and what has been taken out of service.

use std::fmt::{self, Display};

use mad_wire::Guid;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Note, Port, Problem};

/// What the doctor's rules found when the daemon last applied them.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Findings {
    /// Unless this is true, an empty list does not mean that there is no fault.
    pub current: bool,
    pub outdated: Option<Outdated>,
    /// `None` until the fabric has been examined once.
    pub age_seconds: Option<f64>,
    pub errors: usize,
    pub warnings: usize,
    pub notes: usize,
    /// The worst thousand, worst first.
    pub list: Vec<StandingFinding>,
}

/// Why the standing findings may not say how things stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outdated {
    NotYet,
    Changed,
    Blind,
    NotRead,
    Overdue,
    /// A later release has another reason.
    #[serde(other)]
    Unknown,
}

impl Display for Outdated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Outdated::NotYet => "the fabric has not been examined yet",
            Outdated::Changed => "the fabric has changed or been swept since, and is about to be examined again",
            Outdated::Blind => "this manager cannot see the fabric",
            Outdated::NotRead => "with a sweep interval of 0, this manager does not read the fabric again",
            Outdated::Overdue => "the next examination is overdue",
            Outdated::Unknown => "this rsmctl is too old to say why",
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StandingFinding {
    /// It stays the same for as long as the fault does, also across restarts.
    pub key: String,
    /// When this process first found it. RFC 3339, in UTC.
    pub since: String,
    #[serde(flatten)]
    pub finding: Problem,
}

/// What one `port drain` has taken out of service.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DrainRecord {
    /// The switch, the cable or the range of ports. Safe to print.
    pub name: String,
    /// Set if a whole switch is in maintenance.
    pub switch: Option<Guid>,
    /// That switch is not in the fabric now.
    pub away: bool,
    /// Both ends of each that has a link.
    pub cables: Vec<Vec<Port>>,
    /// Release 0.1.0 saves neither who it was nor when.
    pub by: Option<String>,
    /// rsm has drained it by itself.
    pub automatic: bool,
    /// Untrusted.
    pub reason: Option<String>,
    /// RFC 3339, in UTC.
    pub time: Option<String>,
    pub age_seconds: Option<u64>,
}

/// The result of a drain, a release or a `port forget`. It has the fields of [`crate::Done`].
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Serviced {
    /// Safe to print.
    pub message: String,
    pub notes: Vec<Note>,
    /// Both ends of each that has a link, or that was forgotten.
    #[serde(default)]
    pub cables: Vec<Vec<Port>>,
    /// False if nothing has changed, or only rsm's own records.
    #[serde(default = "yes")]
    pub moved_routes: bool,
    /// The reply is from `rsm --watch`, which cannot move a route.
    #[serde(default)]
    pub watching: bool,
}

fn yes() -> bool {
    true
}
