//! The doctor: from what is known of a fabric to findings, one for each cause.

mod cabling;
mod case;
mod compare;
mod congestion;
mod devices;
mod errors;
mod finding;
mod identity;
mod job;
mod links;
mod losses;
mod maintenance;
mod management;
mod namesakes;
mod physical;
mod rails;
mod registers;
mod report;
mod routes;
mod service;
mod uplinks;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mad_wire::{Guid, Lid};
use sm_routing::{Author, Gain};

pub use cabling::describe_cut_off;
pub use compare::{compare_with_first, compare_with_plan, compare_with_saved, merge};
pub use congestion::load;
pub use errors::is_bad_signal;
pub use finding::{End, Finding, Kind, some_of};
pub use identity::keys;
pub use job::{CrowdedLink, Job, Members, Scope};
pub use losses::{Cabling, Losses};
pub use report::{Cable, CableEnd, NodeKind, Report, ReportNode, Summary};
pub use rsm_text::Severity;
pub use service::{Neglect, OtherSubnet, SaFailure};
pub use uplinks::tiers;

use crate::Snapshot;
use crate::cables::Cables;
use crate::counters::Ledger;
use crate::drains::Drains;
use crate::election::Claim;
use crate::fabric::PortId;
use case::Case;

/// Why an end port gives no counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mute {
    /// It refuses, or has never answered.
    NoAgent,
    Stopped,
}

/// A multicast join that the SA refused.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub port: PortId,
    /// Safe to print.
    pub message: String,
    pub action: &'static str,
}

/// Something that the manager has found by what it remembers, and that a snapshot does not show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    pub kind: Kind,
    /// Safe to print, as is the action.
    pub message: String,
    pub action: String,
    pub ports: Vec<PortId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Firmware {
    /// Names the board, each of which has its own builds. Untrusted.
    pub psid: String,
    pub version: [u32; 3],
}

/// Whether routing from scratch would gain much over the master's routes.
#[derive(Clone, Debug)]
pub enum Reroute {
    NotAdvised,
    NotGradedYet,
    Advised { gain: Gain, author: Author },
}

/// What the master knows of the multicast trees.
#[derive(Clone, Debug)]
pub struct MulticastTrees {
    /// The MLIDs for which no tree was found that is sure to close no credit loop with the unicast routes.
    pub may_deadlock: BTreeSet<Lid>,
    /// Some switch does not let its multicast table be read or written.
    pub has_failing_switch: bool,
}

/// All that the doctor goes by. Times are those of the ledger.
#[derive(Clone, Debug)]
pub struct Evidence<'a> {
    pub snapshot: &'a Snapshot,
    /// This manager, if it takes part in the election.
    pub me: Option<Claim>,
    pub ledger: Ledger,
    pub cables: Cables,
    pub now: Duration,
    /// For how long the ledger keeps errors as recent.
    pub memory: Duration,
    pub mute: BTreeMap<PortId, Mute>,
    pub losses: Losses,
    pub drains: Drains,
    /// In seconds since 1970, as are the times of `losses` and `drains`, which outlast the process.
    pub time: i64,
    /// Tables that equal the master's plan are not verified a second time, which takes a pass over every route.
    pub trusts_plan: bool,
    pub refusals: Vec<Refusal>,
    /// The ports that do not take the alias GUIDs which the SA has granted them.
    pub without_aliases: Vec<PortId>,
    pub firmware: BTreeMap<Guid, Firmware>,
    pub other_subnets: Vec<OtherSubnet>,
    pub sa_failure: Option<SaFailure>,
    pub reroute: Reroute,
    /// `None` if the multicast tables have not been read.
    pub multicast: Option<MulticastTrees>,
    /// Why the configuration on disk is not the one in force. Safe to print.
    pub refused_configuration: Option<String>,
    /// What the manager has found among the tenants' servers and the managers' policies.
    pub tenancy: Vec<Remark>,
    /// The settings that OpenSM would act on and rsm runs without.
    pub lost_settings: Vec<String>,
    /// Why the dump files are behind.
    pub dump_files: Option<Finding>,
}

/// Worst first.
pub fn examine(evidence: &Evidence) -> Vec<Finding> {
    let mut findings = investigate(evidence).findings;
    finding::sort(&mut findings);
    findings
}

/// Causes are looked for before their effects, which then join the cause's finding.
fn investigate<'a>(evidence: &'a Evidence<'a>) -> Case<'a> {
    let mut case = Case::new(evidence);
    errors::bad_cables(&mut case);
    management::problems(&mut case);
    service::check(&mut case);
    cabling::lost(&mut case);
    links::slow(&mut case);
    physical::alarms(&mut case);
    physical::switches(&mut case);
    physical::auto_drains(&mut case);
    physical::name_cables(&mut case);
    rails::check(&mut case);
    management::refusals(&mut case);
    management::tenancy(&mut case);
    management::aliases(&mut case);
    links::mtus(&mut case);
    let congested = congestion::trace(&mut case);
    errors::dropped_packets(&mut case, &congested);
    uplinks::uneven(&mut case);
    devices::duplicate_lids(&mut case);
    routes::check(&mut case);
    routes::crowding(&mut case);
    devices::names(&mut case);
    devices::firmware(&mut case);
    devices::mute(&mut case);
    errors::quiet(&mut case);
    physical::earlier_errors(&mut case);
    physical::unknown(&mut case);
    maintenance::silence(&mut case);
    maintenance::set_aside(&mut case);
    case
}
