//! The requests about events and the history.

use std::time::Duration;

use sm_api::{EventFilter, Refusal, Scope};
use tokio::time::timeout;

use super::doctor::trace;
use crate::blocking::blocking;
use crate::control::queues::Caller;
use crate::control::views::{job_ports, port};
use crate::control::{Answer, Control, discovered, json};
use crate::history::JobPorts;

/// Shorter than the timeout of the client that follows the events.
const EVENT_TIMEOUT: Duration = Duration::from_secs(5);

impl Control {
    pub async fn recent_events(&self, after: u64, wait: bool) -> Answer {
        if wait {
            let _ = timeout(EVENT_TIMEOUT, self.handles.events.wait_past(after)).await;
        }
        let history = self.handles.history.clone();
        blocking(move || json(history.recent_events(after, port))).await
    }

    pub async fn find_events(&self, caller: Caller, filter: EventFilter) -> Answer {
        if let Some(after) = filter.after {
            let _ = timeout(EVENT_TIMEOUT, self.handles.events.wait_past(after)).await;
        }
        let _turn = self.queues.history(caller).await;
        let events = self.handles.history.events(filter, port).await?;
        blocking(move || json(events)).await
    }

    /// The ports that a job's traffic may have crossed. They hardly depend on its present routes, so no LFT is read
    /// again.
    async fn job_ports(&self, caller: Caller, hosts: String) -> Result<JobPorts, Refusal> {
        let handles = self.handles.clone();
        let snapshot = discovered(&handles)?;
        let find = move || Ok(job_ports::find(&snapshot.fabric, &*trace(&handles, &snapshot, &hosts)?));
        self.queues.costly.run(caller, find).await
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
