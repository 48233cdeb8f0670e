//! Requests that come from another machine, by way of the HTTP server.

use std::sync::Arc;

use mad_wire::smp::SmState;
use sm_api::{Refusal, RefusalKind, Request, TokenHolder, TokenRole};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::audit::{Attempt, Audit};
use super::queues::Queues;
use super::{Answer, Caller, Control, Handles, Identity, Simulation};
use crate::access::Endpoint;
use crate::published::Mode;

/// All that the HTTP server can reach of a manager. Clones share their queues, which are not the control socket's.
///
/// It may be called from any runtime. The handlers run on the manager's, so that a change is never held up at a low
/// priority while it has a turn that others wait for. Their listings and previews run on the server's own threads.
#[derive(Clone)]
pub struct RemoteControl {
    control: Arc<Control>,
    audit: Arc<Audit>,
    manager_runtime: Handle,
}

/// The master, as a manager that is not the master knows it.
pub struct Master {
    /// Of its port. Safe to print.
    pub name: String,
    /// `None` if it serves no HTTP, or has not said where.
    pub endpoint: Option<Endpoint>,
}

/// Who makes the changes to the fabric.
pub enum Authority {
    /// This manager does, or else can say itself why not.
    Here,
    Master(Master),
    Nobody,
}

fn stopping() -> Refusal {
    Refusal::unreachable("the manager is stopping")
}

/// rayon starts its global pool on first use, and the threads inherit that caller's priority. It must not be a query's,
/// which is low. The pool may be running already, which is as good.
fn start_routing_threads() {
    let _ = rayon::ThreadPoolBuilder::new().build_global();
}

impl RemoteControl {
    pub(crate) fn new(
        handles: Handles,
        simulation: Option<Arc<dyn Simulation>>,
        server_runtime: Handle,
    ) -> RemoteControl {
        start_routing_threads();
        let audit = Arc::new(Audit::new(handles.events.clone()));
        let control = Control { queues: Queues::on(Some(server_runtime)), ..Control::new(handles, simulation) };
        RemoteControl { control: control.into(), audit, manager_runtime: Handle::current() }
    }

    pub fn is_simulated(&self) -> bool {
        self.control.simulation.is_some()
    }

    /// Who holds the token with this secret, if it is one in force. It is an error if this manager cannot tell.
    pub fn authenticate(&self, secret: &str) -> Result<Option<TokenHolder>, Refusal> {
        let Some(found) = self.control.handles.access.tokens.find(secret) else { return Ok(None) };
        match self.doubt() {
            Some(doubt) if !found.is_of_this_run => Err(Refusal::new(RefusalKind::Busy, doubt)),
            _ => Ok(Some(found.holder)),
        }
    }

    /// Why a token may have been revoked while this manager was down.
    fn doubt(&self) -> Option<String> {
        let handles = &self.control.handles;
        if handles.published.mode() != Mode::Manage {
            return None;
        }
        if handles.access.is_catching_up() {
            return Some("this manager has not yet asked the others which tokens are revoked. Try again".into());
        }
        handles.access.doubt(handles.settings.shared()).map(|(cause, fix)| format!("{cause}. {fix}"))
    }

    pub fn authority(&self) -> Authority {
        let handles = &self.control.handles;
        let is_passive = matches!(handles.published.state(), SmState::Standby | SmState::NotActive);
        if !is_passive || handles.published.mode() == Mode::Watch {
            return Authority::Here;
        }
        let snapshot = handles.published.snapshot();
        let Some(master) = snapshot.peers.iter().find(|peer| peer.is(SmState::Master)) else {
            return Authority::Nobody;
        };
        let endpoint = handles.access.endpoints.lock().get(&master.guid).and_then(|(_, endpoint)| endpoint.clone());
        Authority::Master(Master { name: snapshot.fabric.label(master.port), endpoint })
    }

    /// Refuses, and records that, unless the holder's role allows the request.
    pub fn permit(&self, request: &Request, holder: &TokenHolder) -> Result<(), Refusal> {
        let verdict = match request.role() {
            Some(role) => holder.require(role),
            None => Err(Refusal::new(RefusalKind::Denied, "no token may do this. Run it on a manager's own host")),
        };
        if let (Err(refusal), Some(attempt)) = (&verdict, Attempt::of(request, &holder.name)) {
            self.audit.record(attempt, Some(refusal));
        }
        verdict
    }

    /// Records a change that a route has denied before it had a request to ask.
    pub fn record_denial(&self, holder: &TokenHolder, route: &str, refusal: &Refusal) {
        self.audit.record(Attempt::of_route(route, &holder.name), Some(refusal));
    }

    /// Answers the request if the holder's role allows it. Dropping the future ends a query, and never a change.
    pub async fn answer(&self, request: Request, holder: &TokenHolder) -> Answer {
        self.permit(&request, holder)?;
        request.check_length()?;
        let caller = if holder.role == TokenRole::Viewer { Caller::Guest } else { Caller::Owner };
        let attempt = Attempt::of(&request, &holder.name);
        let identity = Identity::Token(holder.name.clone());
        let control = self.control.clone();
        let work = async move { control.answer(request, caller, identity).await };

        let Some(attempt) = attempt else {
            // Unlike a bare task, one in a JoinSet is aborted when this future is dropped.
            let mut query = JoinSet::new();
            query.spawn_on(work, &self.manager_runtime);
            return match query.join_next().await {
                Some(Ok(answer)) => answer,
                _ => Err(stopping()),
            };
        };
        let audit = self.audit.clone();
        let change = self.manager_runtime.spawn(async move {
            let answer = work.await;
            audit.record(attempt, answer.as_ref().err());
            answer
        });
        change.await.map_err(|_| stopping())?
    }
}
