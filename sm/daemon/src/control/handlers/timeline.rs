//! The requests about events and the history.

use std::time::Duration;

use sm_api::{EventFilter, Refusal, Scope};
use sm_core::health::Job;
use tokio::time::timeout;

use crate::blocking::blocking;
use crate::control::queues::Caller;
use crate::control::views::{port, ways};
use crate::control::{Answer, Control, json};
use crate::history::JobPorts;

/// Shorter than the timeout of the client that follows the events.
const FOR_AN_EVENT: Duration = Duration::from_secs(5);

impl Control {
    pub async fn recent_events(&self, after: u64, wait: bool) -> Answer {
        if wait {
            let _ = timeout(FOR_AN_EVENT, self.handles.events.wait_past(after)).await;
        }
        let history = self.handles.history.clone();
        blocking(move || json(history.recent_events(after, port))).await
    }

    pub async fn find_events(&self, caller: Caller, filter: EventFilter) -> Answer {
        if let Some(after) = filter.after {
            let _ = timeout(FOR_AN_EVENT, self.handles.events.wait_past(after)).await;
        }
        let _turn = self.queues.history(caller).await;
        let events = self.handles.history.events(filter, port).await?;
        blocking(move || json(events)).await
    }

    async fn job_ports(&self, caller: Caller, hosts: String) -> Result<JobPorts, Refusal> {
        let job: Job = serde_json::from_str(self.job(caller, hosts).await?.get()).map_err(Refusal::refused)?;
        let (snapshot, sending) = (self.handles.published.snapshot(), job.scope.unwrap_or_default().sending);
        let _turn = self.queues.history(caller).await;
        Ok(blocking(move || ways::job_ports(&snapshot.fabric, &sending, job.absent)).await)
    }

    pub async fn timeline(&self, caller: Caller, scope: Scope) -> Answer {
        self.handles.findings.catch_up().await;
        let job = match scope.hosts.clone() {
            Some(hosts) => Some(self.job_ports(caller, hosts).await?),
            None => None,
        };
        let _turn = self.queues.history(caller).await;
        let timeline = self.handles.history.timeline(scope, job, port).await?;
        blocking(move || json(timeline)).await
    }
}
