//! Gathering what the doctor goes by, for `rsmctl doctor` and for the standing findings alike.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use mad_io::Client;
use mad_wire::Guid;
use sm_core::Snapshot;
use sm_core::health::{self, Evidence, Firmware, OtherSubnet, Reroute, SaFailure};

use super::Records;
use crate::cables::CableMonitor;
use crate::counters::Counters;
use crate::dump::DumpStatus;
use crate::multicast::MulticastStatus;
use crate::published::{Mode, Published};
use crate::sa::SaStatus;
use crate::settings::Settings;
use crate::tenancy::Tenancy;

/// The part of the evidence that takes requests to devices or to other managers.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Answers {
    pub firmware: BTreeMap<Guid, Firmware>,
    pub other_subnets: Vec<OtherSubnet>,
    pub sa_failure: Option<SaFailure>,
}

/// The tasks that know something of the fabric's health.
pub(crate) struct Sources {
    pub client: Client,
    pub published: Published,
    pub settings: Arc<Settings>,
    pub records: Records,
    pub counters: Arc<Counters>,
    pub cables: Arc<CableMonitor>,
    pub sa: SaStatus,
    pub multicast: MulticastStatus,
    pub tenancy: Arc<Tenancy>,
    pub dumps: DumpStatus,
}

impl Sources {
    /// Gathers what the tasks know now. It sends no MAD, but it may block on the disk.
    pub fn evidence<'a>(&self, snapshot: &'a Snapshot, asked: Answers) -> Evidence<'a> {
        // Senders probe for groups that do not exist all the time.
        let refusals = self.sa.refused_joins().into_iter().filter(|join| join.is_broadcast || join.kind != "no_group");
        // This comes before the table is copied, or a round that ends in between would seem to have read nothing.
        let has_asked_for_counters = self.counters.round().is_some();
        Evidence {
            snapshot,
            me: if self.published.mode() == Mode::Watch { None } else { Some(self.published.claim()) },
            counter_table: self.counters.table(),
            has_asked_for_counters,
            cables: self.cables.readings().cables,
            now: self.counters.now(),
            memory: self.counters.memory(Duration::ZERO),
            failed_agents: self.counters.failed_agents(),
            losses: self.records.losses(snapshot),
            drains: self.records.drains(),
            time: crate::clock::now().as_second(),
            trusts_plan: false,
            refusals: refusals
                .map(|join| health::Refusal { port: join.port, message: join.message, action: join.action })
                .collect(),
            without_aliases: self.sa.ports_without_their_aliases(),
            firmware: asked.firmware,
            other_subnets: asked.other_subnets,
            sa_failure: asked.sa_failure,
            reroute: Reroute::NotAdvised,
            multicast: if snapshot.plan.is_some() { self.multicast.trees() } else { None },
            tenancy: self.tenancy.findings(),
            dump_files: self.dumps.finding(snapshot),
            lost_settings: self.settings.lost(),
            refused_configuration: self.settings.refused().first().map(|error| error.brief()),
        }
    }
}
