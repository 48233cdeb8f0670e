//! Asking the devices what only they know, and then applying the doctor's rules.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use sm_api::{Bandwidth, Refusal};
use sm_core::Snapshot;
use sm_core::health::{Evidence, Finding, Job, Report, Reroute};
use sm_routing::{Gain, Grade};
use tokio::time::timeout;

use crate::control::Handles;
use crate::control::queues::Caller;
use crate::control::views::servers;
use crate::control::{Answer, Control, discovered, json};
use crate::findings::{Asked, Pace, firmware, other_subnets, sa_failure};

/// In the middle of a sweep, ports are in Init that will be Active in a moment.
const FOR_A_SWEEP: Duration = Duration::from_secs(20);
const FOR_THE_GRADE: Duration = Duration::from_secs(5);
const FOR_THE_CABLES: Duration = Duration::from_secs(10);

impl Control {
    pub async fn doctor(&self, caller: Caller, cabling: bool, hosts: Option<String>) -> Answer {
        let handles = self.handles.clone();
        let _ = timeout(FOR_A_SWEEP, handles.published.idle()).await;
        let (snapshot, (firmware, other_subnets, sa_failure, ())) = {
            let _turn = self.queues.devices(caller).await;
            let snapshot = with_tables(&handles).await?;
            let asked = tokio::join!(
                firmware(&handles.client, snapshot.clone(), Pace::Eager),
                other_subnets(&handles.client, &snapshot),
                sa_failure(&handles.client, &snapshot),
                read_cables(&handles)
            );
            (snapshot, asked)
        };
        let reroute = reroute(&handles, &snapshot).await;
        let examine = move || {
            let job = hosts.map(|hosts| trace(&handles, &snapshot, &hosts)).transpose()?;
            let asked = Asked { firmware, other_subnets, sa_failure };
            let evidence = Evidence { reroute, ..handles.findings.sources.evidence(&snapshot, asked.clone()) };
            let [started, now] =
                [handles.published.started(), Timestamp::now()].map(|time| time.as_microsecond() as f64 / 1e6);
            let share = |found: &[Finding]| handles.findings.agree_with_doctor(asked, found);
            json(Report::new(&evidence, started, now, cabling, job.map(Arc::unwrap_or_clone), share))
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
            with_tables(&handles).await?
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

async fn read_cables(handles: &Handles) {
    if handles.settings.config().cables.enabled {
        handles.cables.catch_up(FOR_THE_CABLES).await;
    }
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
