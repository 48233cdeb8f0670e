//! Answers from memory alone. However often they are asked for, they cause no MAD, sweep, examination or grading.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mad_wire::smp::SmState;
use rustc_hash::FxBuildHasher;
use serde::Serialize;
use sm_api::{AsOf, Dated, Known, Refusal, Revisions};
use sm_core::Snapshot;
use sm_core::sweep::Step;
use tokio::time::timeout;

use super::doctor::{remembered, trace};
use super::{partition_file, status};
use crate::control::queues::Caller;
use crate::control::views::port_table::{self, Sources};
use crate::control::views::{self, listings, partitions, servers};
use crate::control::{Answer, Control, Handles, discovered, json};

/// A repair takes less than this, and a reply that is made in the middle of one would take a core from it.
const REPAIR_TIMEOUT: Duration = Duration::from_millis(500);

impl Control {
    pub fn revisions(&self) -> Revisions {
        let Handles { published, findings, settings, counters, events, .. } = &*self.handles;
        let examination = findings.latest();
        let is_current = findings.outdated(examination.as_deref()).is_none();
        let policy = (settings.shared().stamp(), settings.policy_digest());
        Revisions {
            started: format!("{:.3}", published.started()),
            role: status::role(&self.handles),
            fabric: published.snapshot_number() + published.last_sweep().map_or(0, |sweep| sweep.number),
            findings: revision_of((examination.map(|examination| examination.time), is_current)),
            drains: findings.sources.records.revision() % REVISION_LIMIT,
            partitions: revision_of(policy),
            counters: revision_of(counters.round().map(|round| round.ended)),
            events: events.last_number(),
            busy: published.progress().step != Step::Idle,
        }
    }

    pub async fn known(&self, caller: Caller, what: Known) -> Answer {
        let handles = self.handles.clone();
        let _ = timeout(REPAIR_TIMEOUT, handles.published.idle()).await;
        let queue = if matches!(what, Known::Job { .. }) { &self.queues.costly } else { &self.queues.listing };
        queue.run(caller, move || answer_from_memory(&handles, what)).await
    }
}

/// The console compares the revisions, and JavaScript's numbers hold no larger integers.
const REVISION_LIMIT: u64 = 1 << 53;

fn revision_of(value: impl std::hash::Hash) -> u64 {
    FxBuildHasher.hash_one(value) % REVISION_LIMIT
}

fn dated(as_of: AsOf, reply: impl Serialize) -> Answer {
    json(Dated { as_of, reply })
}

fn answer_from_memory(handles: &Handles, what: Known) -> Answer {
    // The dates are taken first, so that the reply is no older than it says.
    let as_of = as_of(handles);
    let examination = handles.findings.latest();
    let outdated = handles.findings.outdated(examination.as_deref());
    match what {
        Known::Dates => dated(as_of, ()),
        Known::Status => {
            let snapshot = handles.published.snapshot();
            let routing = snapshot.plan.as_ref().and_then(|plan| plan.routing.as_ref());
            let quality = routing.and_then(|routing| handles.grader.graded(routing));
            let mut status = status::status(handles, &snapshot, quality, &handles.findings.other_subnets());
            if let Some(findings) = &mut status.findings {
                findings.list.clear();
            }
            dated(as_of, status)
        }
        Known::Findings => {
            dated(as_of, views::findings::findings(examination.as_deref(), outdated, Timestamp::now(), usize::MAX))
        }
        Known::Nodes => dated(as_of, listings::nodes(&*discovered(handles)?)),
        Known::Links => dated(as_of, listings::links(&*discovered(handles)?)),
        Known::Servers { list } => {
            let snapshot = discovered(handles)?;
            dated(as_of, servers::list(&snapshot, || remembered(handles, &snapshot), list.as_deref())?)
        }
        Known::Partitions => dated(as_of, partitions::list(&*as_last_read(handles)?, partition_file(handles))),
        Known::Job { hosts } => {
            let snapshot = discovered(handles)?;
            let job = trace(handles, &snapshot, &hosts)?;
            if snapshot.plan.is_none() {
                let message =
                    "only the master knows the routes. Ask it, or add fresh=true to read the switches' tables";
                return Err(Refusal::refused(message));
            }
            dated(as_of, &*job)
        }
        Known::Ports | Known::Map => {
            discovered(handles)?;
            let readings = handles.cables.readings();
            let snapshot = &readings.snapshot;
            let records = &handles.findings.sources.records;
            let sources = Sources {
                cable_view: &readings.cable_view(),
                losses: &records.losses(snapshot),
                drains: &records.drains(),
                examination: examination.as_deref(),
            };
            if what == Known::Ports {
                return dated(as_of, port_table::table(&sources));
            }
            let servers = servers::list(snapshot, || remembered(handles, snapshot), None)?;
            dated(as_of, port_table::map(&sources, servers, outdated.is_none()))
        }
    }
}

/// The subnet with `SELF` as the master, and on a standby with the policy that it has now.
fn as_last_read(handles: &Handles) -> Result<Arc<Snapshot>, Refusal> {
    let snapshot = discovered(handles)?;
    let state = handles.published.state();
    if state == SmState::Master {
        return Ok(snapshot);
    }
    let mut fabric = snapshot.fabric.clone();
    partitions::take_master_for_self(&mut fabric, &snapshot);
    let config = if state == SmState::Standby { handles.settings.config() } else { snapshot.config.clone() };
    Ok(Arc::new(Snapshot::new(fabric, Arc::default(), config)))
}

/// How old the manager's knowledge of the fabric and of the counters is.
fn as_of(handles: &Handles) -> AsOf {
    let Handles { published, counters, .. } = handles;
    let now = Timestamp::now();
    let sweep = published.last_sweep().filter(|sweep| !sweep.is_blind);
    let live = published.state() == SmState::Master && sweep.is_some();
    let light_sweep = if live { published.last_light_sweep() } else { None };

    let snapshot = published.snapshot();
    let counter_table = counters.table();
    let fabric = &snapshot.fabric;
    let is_cabled = |id| fabric.peer(id).and_then(|far| fabric.node(far.node)).is_some_and(|far| !far.is_aggregation());
    let mut oldest = Duration::MAX;
    let mut ports_unread = 0;
    for node in fabric.nodes().filter(|node| !node.is_aggregation()) {
        for (id, _) in node.ports().filter(|&(id, port)| port.is_active() && is_cabled(id)) {
            match counter_table.get(id).and_then(|record| record.read_at()) {
                Some(read_at) => oldest = oldest.min(read_at),
                None => ports_unread += 1,
            }
        }
    }
    let text = |time: Timestamp| format!("{time:.3}");
    let oldest = counters.now().checked_sub(oldest).and_then(|age| now.checked_sub(age).ok());
    AsOf {
        time: text(now),
        live,
        fabric_read_at: sweep.map(|sweep| sweep.ended).max(light_sweep).map(text),
        counters_read_at: oldest.map(text),
        ports_unread,
    }
}
