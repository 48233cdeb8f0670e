//! Gathering what the doctor goes by.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mad_io::Timing;
use mad_wire::mellanox::{self, GeneralInfo};
use mad_wire::{Class, Guid, Mad, Packet};
use sm_api::{Bandwidth, Refusal};
use sm_core::Snapshot;
use sm_core::fabric::Node;
use sm_core::health::{self, Evidence, Firmware, Job, Members, Report, Reroute};
use sm_routing::{Gain, Grade};
use tokio::time::{Instant, timeout, timeout_at};

use super::service::{other_subnets, sa_failure};
use crate::control::Handles;
use crate::control::queues::Caller;
use crate::control::views::servers;
use crate::control::{Answer, Control, discovered, json};
use crate::published::Mode;

/// In the middle of a sweep, ports are in Init that will be Active in a moment.
const FOR_A_SWEEP: Duration = Duration::from_secs(20);
const FOR_THE_GRADE: Duration = Duration::from_secs(5);
const FOR_FIRMWARE: Duration = Duration::from_secs(5);
/// Of each model, this many devices are asked first, and the others only if one of those answers.
const SCOUTS: usize = 3;

impl Control {
    pub async fn doctor(&self, caller: Caller, cabling: bool, hosts: Option<String>) -> Answer {
        let handles = self.handles.clone();
        let _ = timeout(FOR_A_SWEEP, handles.published.idle()).await;
        let (snapshot, (firmware, other_subnets, sa_failure)) = {
            let _turn = self.queues.devices(caller).await;
            let snapshot = with_tables(&handles).await?;
            let asked = tokio::join!(
                firmware(&handles, &snapshot),
                other_subnets(&handles, &snapshot),
                sa_failure(&handles, &snapshot)
            );
            (snapshot, asked)
        };
        let reroute = reroute(&handles, &snapshot).await;
        let examine = move || {
            let job = hosts.map(|hosts| members(&handles, &snapshot, &hosts)).transpose()?;
            // Senders probe for groups that do not exist all the time.
            let refusals =
                handles.sa.refused_joins().into_iter().filter(|join| join.is_broadcast || join.kind != "no_group");
            let evidence = Evidence {
                snapshot: &snapshot,
                me: Some(handles.published.claim()).filter(|_| handles.published.mode() != Mode::Watch),
                ledger: handles.counters.ledger(),
                now: handles.counters.now(),
                memory: handles.counters.memory(Duration::ZERO),
                mute: handles.counters.mute(),
                losses: handles.counters.losses(),
                refusals: refusals
                    .map(|j| health::Refusal { port: j.port, message: j.message, action: j.action })
                    .collect(),
                without_aliases: handles.sa.ports_without_their_aliases(),
                firmware,
                other_subnets,
                sa_failure,
                reroute,
                multicast: if snapshot.plan.is_some() { handles.multicast.trees() } else { None },
                tenancy: handles.tenancy.findings(),
                dump_files: handles.dumps.finding(&snapshot),
                lost_settings: handles.settings.lost(),
                refused_configuration: handles.settings.refused().first().map(|error| error.brief()),
            };
            let [started, now] =
                [handles.published.started(), Timestamp::now()].map(|time| time.as_microsecond() as f64 / 1e6);
            json(Report::new(&evidence, started, now, cabling, job.as_ref()))
        };
        self.queues.costly.run(caller, examine).await
    }

    pub async fn job(&self, caller: Caller, hosts: String) -> Answer {
        let handles = self.handles.clone();
        let snapshot = {
            let _turn = self.queues.devices(caller).await;
            with_tables(&handles).await?
        };
        let trace = move || json(Job::trace(&snapshot, &members(&handles, &snapshot, &hosts)?));
        self.queues.costly.run(caller, trace).await
    }
}

fn members(handles: &Handles, snapshot: &Snapshot, hosts: &str) -> Result<Members, Refusal> {
    servers::members(&snapshot.fabric, &handles.tenancy.inventory(&handles.published.snapshot()), hosts)
}

/// Only a master knows what the switches' tables hold now, so the others read them again.
async fn with_tables(handles: &Handles) -> Result<Arc<Snapshot>, Refusal> {
    let snapshot = discovered(handles)?;
    if snapshot.plan.is_some() {
        return Ok(snapshot);
    }
    handles.fabric_reader.read().await.map(Arc::new).map_err(Refusal::unreachable)
}

/// What routing from scratch would gain. Only the master has routes to compare.
async fn reroute(handles: &Handles, snapshot: &Snapshot) -> Reroute {
    let Some(routing) = snapshot.plan.as_ref().and_then(|plan| plan.routing.as_ref()) else {
        return Reroute::NotAdvised;
    };
    let grade =
        |Bandwidth { random_bw, shift_bw, shift_worst }| Grade { random_bw, shift_bw, shift_worst, busiest: None };
    match handles.grader.quality(routing, &snapshot.config, FOR_THE_GRADE).await {
        None => Reroute::NotGradedYet,
        Some(quality) if !quality.reroute_advised => Reroute::NotAdvised,
        Some(quality) => Reroute::Advised {
            gain: Gain { now: grade(quality.now), from_scratch: grade(quality.rerouted) },
            author: routing.author(),
        },
    }
}

async fn firmware(handles: &Handles, snapshot: &Snapshot) -> BTreeMap<Guid, Firmware> {
    let mut models = BTreeMap::<u16, Vec<&Node>>::new();
    for node in
        snapshot.fabric.nodes().filter(|node| node.info.vendor_id == mellanox::VENDOR_ID && !node.is_aggregation())
    {
        models.entry(node.info.device_id).or_default().push(node);
    }
    let (deadline, mut found) = (Instant::now() + FOR_FIRMWARE, BTreeMap::new());
    for scouting in [true, false] {
        let nodes = models.values().map(|nodes| nodes.split_at(nodes.len().min(SCOUTS))).flat_map(|(scouts, rest)| {
            match scouting {
                true => scouts,
                false if scouts.iter().any(|node| found.contains_key(&node.guid())) => rest,
                false => &[],
            }
        });
        let mut requests = nodes.collect::<Vec<_>>().into_iter().filter_map(|node| {
            let (id, _) = node.end_ports().find(|(_, port)| port.is_active() || node.is_switch())?;
            let (address, mad) = (snapshot.gsi_address(snapshot.lid(id)?), Mad::get::<GeneralInfo>(Class::Mellanox, 0));
            Some((node.guid(), node.guid().0, Packet { address, mad }))
        });
        let mut batch =
            handles.client.batch_with(32, Timing { retries: 1, ..crate::settings::timing(&snapshot.config) });
        while let Ok(Some((guid, reply))) = timeout_at(deadline, batch.next_from(&mut requests)).await {
            let info = reply.map(|reply| reply.attribute::<GeneralInfo>()).unwrap_or_default();
            let psid = String::from_utf8_lossy(&info.psid).trim_end_matches('\0').to_owned();
            if info.firmware_version() != [0; 3] {
                found.insert(guid, Firmware { psid, version: info.firmware_version() });
            }
        }
    }
    found
}
