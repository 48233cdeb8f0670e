//! What a change would do.

use mad_wire::{Lid, PKey};
use serde::{Deserialize, Serialize};

use crate::{Bandwidth, Note, Port};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub switches: usize,
    pub hosts: usize,
    /// Both ends of each cable that is taken away.
    pub without: Vec<Vec<Port>>,
    pub engine: String,
    pub reason: String,
    /// The hosts' ports that would be outside the largest part of the fabric.
    pub cut_off: Vec<Port>,
    pub manager_cut_off: bool,
    /// From a switch with hosts to a host. `None` where there are no sound routes to compare with.
    pub routes_moved: Option<usize>,
    pub routes: usize,
    /// Blocks of forwarding tables that would be written.
    pub blocks_written: usize,
    pub switches_written: usize,
    /// `None` where there are no routes yet.
    pub before: Option<Grade>,
    pub after: Grade,
    /// The engines that were named, and whose routes could deadlock.
    pub credit_loops: Vec<CreditLoop>,
    /// Only where another manager has set the fabric up.
    pub takeover: Option<Takeover>,
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grade {
    #[serde(flatten)]
    pub bandwidth: Bandwidth,
    pub busiest_link: Option<BusiestLink>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BusiestLink {
    /// In the order of travel.
    pub ports: Vec<Port>,
    /// From host to host.
    pub routes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreditLoop {
    pub engine: String,
    /// The ports that packets leave by, each waiting for the next.
    pub ports: Vec<Port>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Takeover {
    /// Why the live tables would not be kept.
    pub tables_refused: Option<String>,
    pub lids: Vec<Change<Lid>>,
    /// Whole tables, by index.
    pub pkeys: Vec<Change<Vec<PKey>>>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change<T> {
    #[serde(flatten)]
    pub port: Port,
    pub before: T,
    pub after: T,
}
