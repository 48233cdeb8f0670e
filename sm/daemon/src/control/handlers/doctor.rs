//! Asking the devices what only they know, and then applying the doctor's rules.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mad_wire::smp::NodeInfo;
use mad_wire::{Class, Mad};
use sm_api::{Bandwidth, Refusal};
use sm_core::Snapshot;
use sm_core::fabric::PortId;
use sm_core::health::{AgentFailure, Detail, Evidence, Finding, Job, Report, Reroute};
use sm_core::smp::{Failure, Target};
use sm_routing::{Gain, Grade};
use tokio::time::timeout;

use super::with_lfts;
use crate::control::Handles;
use crate::control::queues::Caller;
use crate::control::views::servers;
use crate::control::{Answer, Control, discovered, json};
use crate::counters::Pace;
use crate::findings::{Answers, firmware, other_subnets, sa_failure};

/// In the middle of a sweep, ports are in Init that will be Active in a moment.
const SWEEP_TIMEOUT: Duration = Duration::from_secs(20);
const GRADE_TIMEOUT: Duration = Duration::from_secs(5);
const CABLES_TIMEOUT: Duration = Duration::from_secs(10);

impl Control {
    pub async fn doctor(&self, caller: Caller, cabling: bool, hosts: Option<String>) -> Answer {
        let handles = self.handles.clone();
        let _ = timeout(SWEEP_TIMEOUT, handles.published.idle()).await;
        let turn = self.queues.devices(caller).await;
        let snapshot = with_lfts(&handles, discovered(&handles)?).await?;
        let (hung, firmware, other_subnets, sa_failure, ()) = tokio::join!(
            hung_agents(&handles, &snapshot),
            firmware(&handles.client, snapshot.clone(), Pace::Foreground),
            other_subnets(&handles.client, &snapshot),
            sa_failure(&handles.client, &snapshot),
            read_cables(&handles)
        );
        drop(turn);
        let reroute = reroute(&handles, &snapshot).await;
        let examine = move || {
            let job = hosts.map(|hosts| trace(&handles, &snapshot, &hosts)).transpose()?;
            let asked = Answers { firmware, other_subnets, sa_failure };
            let mut evidence = Evidence { reroute, ..handles.findings.sources.evidence(&snapshot, asked.clone()) };
            evidence.failed_agents.extend(hung.into_iter().map(|id| (id, AgentFailure::Stopped)));
            let started = unix_seconds(handles.published.started());
            let now = unix_seconds(Timestamp::now());
            let share = |found: &[Finding]| handles.findings.agree_with_doctor(asked, found);
            let detail = if cabling { Detail::WithCabling } else { Detail::FindingsOnly };
            json(Report::new(&evidence, started, now, detail, job.map(Arc::unwrap_or_clone), share))
        };
        self.queues.costly.run(caller, examine).await
    }

    pub async fn servers(&self, caller: Caller, list: Option<String>) -> Answer {
        let handles = self.handles.clone();
        self.list(caller, move |snapshot| servers::list(snapshot, || remembered(&handles, snapshot), list.as_deref()))
            .await
    }

    pub async fn job(&self, caller: Caller, hosts: String) -> Answer {
        let handles = self.handles.clone();
        let snapshot = {
            let _turn = self.queues.devices(caller).await;
            with_lfts(&handles, discovered(&handles)?).await?
        };
        self.queues.costly.run(caller, move || json(&*trace(&handles, &snapshot, &hosts)?)).await
    }
}

/// The routes between the servers of a host list. It blocks.
pub(super) fn trace(handles: &Handles, snapshot: &Arc<Snapshot>, hosts: &str) -> Result<Arc<Job>, Refusal> {
    let members = servers::members(&snapshot.fabric, || remembered(handles, snapshot), hosts)?;
    Ok(handles.jobs.trace(snapshot, members))
}

pub(super) fn remembered(handles: &Handles, snapshot: &Snapshot) -> servers::Remembered {
    servers::Remembered {
        inventory: handles.tenancy.inventory(&handles.published.snapshot()),
        losses: handles.findings.sources.records.losses(snapshot),
    }
}

/// Of the devices that have never given counters, those that answer no SMP either. They have hung, and do not just lack
/// a performance agent.
async fn hung_agents(handles: &Handles, snapshot: &Snapshot) -> Vec<PortId> {
    let known = snapshot.nodes_out_of_reach();
    let mut view = snapshot.view();
    let mut sender = handles.smps.sender();
    for (&id, &failure) in handles.counters.failed_agents().iter() {
        if failure == AgentFailure::NoAgent && !known.contains(&id.node) && snapshot.fabric.port(id).is_some() {
            sender.send(&view, id, Target::Port(id), Mad::get::<NodeInfo>(Class::SubnDirected, 0));
        }
    }
    let mut hung = Vec::new();
    while let Some((id, result)) = sender.next(&mut view).await {
        if matches!(result, Err(Failure::Silent)) {
            hung.push(id);
        }
    }
    hung
}

async fn read_cables(handles: &Handles) {
    if handles.settings.config().cables.enabled {
        handles.cables.catch_up(CABLES_TIMEOUT).await;
    }
}

fn unix_seconds(time: Timestamp) -> f64 {
    time.as_microsecond() as f64 / 1e6
}

/// What routing from scratch would gain. Only the master has routes to compare.
async fn reroute(handles: &Handles, snapshot: &Snapshot) -> Reroute {
    let Some(routing) = snapshot.plan.as_ref().and_then(|plan| plan.routing.as_ref()) else {
        return Reroute::NotAdvised;
    };
    let grade =
        |Bandwidth { random_bw, shift_bw, shift_worst }| Grade { random_bw, shift_bw, shift_worst, busiest: None };
    match handles.grader.quality(routing, &snapshot.config, GRADE_TIMEOUT).await {
        None => Reroute::NotGradedYet,
        Some(quality) if !quality.reroute_advised => Reroute::NotAdvised,
        Some(quality) => Reroute::Advised {
            gain: Gain { now: grade(quality.now), from_scratch: grade(quality.rerouted) },
            author: routing.author(),
        },
    }
}
