//! The doctor's rules, which turn what is known of a fabric into findings, one for each cause.
//!
//! The daemon gathers the [`Evidence`], and calls [`examine`] for the findings or [`Report::new`] for a whole report.
//! The rules do no I/O. Each is a function that adds to a shared `Diagnosis`, and `investigate` calls them in order. To
//! add one, write such a function, call it there, and give it a [`Kind`].

mod cabling;
mod compare;
mod congestion;
mod devices;
mod diagnosis;
mod errors;
mod finding;
mod identity;
mod job;
mod links;
mod losses;
mod maintenance;
mod management;
mod matching;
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
pub use errors::{has_few_new_errors, is_bad_signal};
pub use finding::{End, Finding, Kind, some_of};
pub use identity::keys;
pub use job::{CrowdedLink, Job, Members, Scope};
pub use losses::{Cabling, Losses, Seen};
pub use report::{Cable, CableEnd, Detail, NodeKind, Report, ReportNode, Summary};
pub use rsm_text::Severity;
pub use service::{OtherSubnet, SaFailure, SubnetFault};
pub use uplinks::tiers;

use crate::Snapshot;
use crate::cables::Cables;
use crate::counters::CounterTable;
use crate::drains::Drains;
use crate::election::Claim;
use crate::fabric::PortId;
use diagnosis::Diagnosis;

/// Why an end port gives no counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentFailure {
    /// Its performance agent refuses, or has never answered.
    NoAgent,
    /// Its performance agent used to answer.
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

/// A finding that another task has made from what it remembers, and that a snapshot does not show.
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

/// All that the doctor goes by. `now` and `memory` are on the time scale of the counter table.
#[derive(Clone, Debug)]
pub struct Evidence<'a> {
    pub snapshot: &'a Snapshot,
    /// This manager, if it takes part in the election.
    pub me: Option<Claim>,
    pub counter_table: CounterTable,
    /// Whether every port has been asked for its counters at least once.
    pub has_asked_for_counters: bool,
    pub cables: Cables,
    pub now: Duration,
    /// For how long the counter table keeps errors as recent.
    pub memory: Duration,
    pub failed_agents: BTreeMap<PortId, AgentFailure>,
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

/// Applies every rule, and returns the findings, worst first.
pub fn examine(evidence: &Evidence) -> Vec<Finding> {
    let mut findings = investigate(evidence).findings;
    finding::sort(&mut findings);
    findings
}

/// Applies every rule. The order matters: causes are looked for before their effects, which then join the cause's
/// finding.
fn investigate<'a>(evidence: &'a Evidence<'a>) -> Diagnosis<'a> {
    let mut diagnosis = Diagnosis::new(evidence);
    errors::bad_cables(&mut diagnosis);
    management::problems(&mut diagnosis);
    service::check(&mut diagnosis);
    cabling::lost(&mut diagnosis);
    links::slow(&mut diagnosis);
    physical::alarms(&mut diagnosis);
    physical::switches(&mut diagnosis);
    physical::auto_drains(&mut diagnosis);
    physical::name_cables(&mut diagnosis);
    rails::check(&mut diagnosis);
    management::refusals(&mut diagnosis);
    management::tenancy(&mut diagnosis);
    management::aliases(&mut diagnosis);
    links::mtus(&mut diagnosis);
    let congested = congestion::trace(&mut diagnosis);
    errors::dropped_packets(&mut diagnosis, &congested);
    uplinks::uneven(&mut diagnosis);
    devices::duplicate_lids(&mut diagnosis);
    routes::check(&mut diagnosis);
    routes::crowding(&mut diagnosis);
    devices::names(&mut diagnosis);
    devices::firmware(&mut diagnosis);
    devices::unread_counters(&mut diagnosis);
    errors::notes(&mut diagnosis);
    physical::earlier_errors(&mut diagnosis);
    physical::unknown(&mut diagnosis);
    maintenance::lower_to_notes(&mut diagnosis);
    maintenance::out_of_service(&mut diagnosis);
    diagnosis
}
