//! The control socket, and the answer to each of its requests.
//!
//! A request comes from [`server`], or over HTTP from [`remote`]. [`Control`] passes it to one of the [`handlers`],
//! which may ask the manager, the devices or the disk. They build their replies with [`views`], which are pure
//! functions of a snapshot, and wait in [`queues`] so that no client can starve the manager or another client.

mod audit;
mod handlers;
mod identity;
mod moment;
mod queues;
mod remote;
mod server;
mod socket;
mod views;
mod waiting;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mad_io::Client;
use mad_wire::smp::SmState;
use serde::Serialize;
use serde_json::value::RawValue;
use sm_api::{PortAction, Refusal, Request};
use sm_core::Snapshot;
use sm_core::fabric::Fabric;

pub(crate) use handlers::{EditQueue, Grader, JobCache};
pub use handlers::{Flows, Simulation};
use handlers::{actions, maintenance, sim};
use identity::Identity;
pub use moment::moment;
use queues::{Caller, Queues};
pub use remote::{Authority, Master, RemoteControl};
pub(crate) use server::serve;
pub use socket::{Socket, bind};
use views::listings;
pub use waiting::refuse_all;

use crate::access::Access;
use crate::cables::CableMonitor;
use crate::command::{Command, Commands};
use crate::counters::Counters;
use crate::dump::DumpStatus;
use crate::events::Events;
use crate::findings::{Findings, OtherSubnets};
use crate::history::History;
use crate::manager::FabricReader;
use crate::published::Published;
use crate::reload::Reloader;
use crate::sa::SaStatus;
use crate::sender::Smps;
use crate::settings::Settings;
use crate::state::Store;
use crate::tenancy::Tenancy;

/// How long a reading of the fabric serves queries, at the least.
const FRESH_FOR: Duration = Duration::from_millis(500);
/// On a large fabric it serves for this many times as long as it took, so that queries cannot keep a standby sweeping.
const FRESH_FOR_SWEEP_TIMES: u32 = 20;

/// A reply as JSON.
pub type Answer = Result<Box<RawValue>, Refusal>;

/// All that the handlers can reach.
pub(crate) struct Handles {
    pub client: Client,
    pub smps: Smps,
    pub published: Published,
    pub settings: Arc<Settings>,
    pub store: Store,
    pub events: Events,
    pub history: History,
    pub commands: Commands,
    pub reloader: Reloader,
    pub fabric_reader: FabricReader,
    pub sa: SaStatus,
    pub counters: Arc<Counters>,
    pub cables: Arc<CableMonitor>,
    pub grader: Grader,
    pub jobs: JobCache,
    pub tenancy: Arc<Tenancy>,
    pub findings: Arc<Findings>,
    pub edits: Arc<EditQueue>,
    pub dumps: DumpStatus,
    pub access: Arc<Access>,
}

/// Answers the requests of all connections. [`Control::answer`] checks the caller's rights and picks the handler.
struct Control {
    handles: Arc<Handles>,
    simulation: Option<Arc<dyn Simulation>>,
    queues: Queues,
    /// Held during [`Control::catch_up`], so that requests which arrive together share one sweep.
    catching_up: tokio::sync::Mutex<()>,
    other_subnets: OtherSubnets,
}

/// Answers with no socket, for a command that has read the fabric itself.
pub(crate) async fn answer(handles: Handles, request: Request) -> Answer {
    Control::new(handles, None).dispatch(request, Caller::Owner, Identity::this_process()).await
}

impl Control {
    fn new(handles: Handles, simulation: Option<Arc<dyn Simulation>>) -> Control {
        Control {
            handles: Arc::new(handles),
            simulation,
            queues: Queues::on(None),
            catching_up: tokio::sync::Mutex::default(),
            other_subnets: OtherSubnets::default(),
        }
    }

    async fn answer(&self, request: Request, caller: Caller, identity: Identity) -> Answer {
        if request.is_for_owner() && caller != Caller::Owner {
            return Err(Refusal::refused("only root or the daemon's user may change anything. Try sudo"));
        }
        if request.is_about_the_fabric() {
            self.catch_up().await;
        }
        self.dispatch(request, caller, identity).await
    }

    async fn dispatch(&self, request: Request, caller: Caller, identity: Identity) -> Answer {
        let handles = &self.handles;
        match request {
            Request::Status => self.status(caller).await,
            Request::Managers => self.managers(caller).await,
            Request::Attribute { attribute, name } => self.attribute(caller, attribute, name).await,
            Request::Nodes => self.list(caller, |snapshot| Ok(listings::nodes(snapshot))).await,
            Request::Links => self.list(caller, |snapshot| Ok(listings::links(snapshot))).await,
            Request::Topology => self.list(caller, |snapshot| Ok(listings::topology(snapshot))).await,
            Request::Servers { list } => self.servers(caller, list).await,
            Request::Job { hosts } => self.job(caller, hosts).await,
            Request::JobDoctor { hosts, cabling } => self.doctor(caller, cabling, Some(hosts)).await,
            Request::TopAmong { ports, rows } => self.top(caller, rows, Some(ports)).await,
            Request::Dump => self.dump(caller).await,
            Request::Capture { full, anonymize } => self.capture(caller, full, anonymize).await,
            Request::BurnInPairs { ports } => self.burn_in_pairs(caller, ports).await,
            Request::CableCounters => self.cable_counters(caller).await,
            Request::Groups => self.groups(caller).await,
            Request::Path { from, to, traffic } => self.path(caller, from, to, traffic).await,
            Request::NamedPorts { from, to } => self.named_ports(caller, from, to).await,
            Request::Plan { without, engines } => self.plan(caller, without, engines).await,
            Request::PlanReload => self.plan_reload(caller).await,
            Request::PlanDrain { port, force } => self.plan_drain(caller, port, force).await,
            Request::Partitions => self.partitions(caller).await,
            Request::PartitionsDiff(file) => self.diff(caller, file).await,
            Request::PartitionsEdit(edit) => self.edit(edit, identity).await,
            Request::PartitionsDryRun(edit) => self.dry_run(edit, identity).await,
            Request::PartitionsHistory { last, about } => self.history(caller, last, about).await,
            Request::Memberships { pkey, with_ports } => self.memberships(caller, pkey, with_ports).await,
            Request::PortStates => self.port_states(caller).await,
            Request::KeyStatus => json(views::port_states::key_status(&handles.published.snapshot())),
            Request::Why { from, to } => self.why(caller, from, to).await,
            Request::Isolation { names } => self.isolation(caller, names).await,
            Request::Poll { name, since } => self.poll(caller, name, since).await,
            Request::PollSparingly { hosts, since } => self.poll_sparingly(caller, hosts, since).await,
            Request::Counters { name, errors_only, from } => self.counters(caller, name, errors_only, from).await,
            Request::ReadCables { name } => self.read_cables(caller, name).await,
            Request::Cables { name, from } => self.cables(caller, name, from).await,
            Request::Top { rows } => self.top(caller, rows, None).await,
            Request::Doctor { cabling } => self.doctor(caller, cabling, None).await,
            Request::LocalPort => {
                let port = handles.client.local_port();
                json((&port.device, port.number, port.guid))
            }
            Request::PerfHosts => json(&handles.settings.config().perf_hosts),
            Request::Events { after, wait } => self.recent_events(after, wait).await,
            Request::FindEvents(filter) => self.find_events(caller, filter).await,
            Request::Timeline(scope) => self.timeline(caller, scope).await,
            Request::Revisions => json(self.revisions()),
            Request::Known(what) => self.known(caller, what).await,
            Request::Sweep { reroute } => json(actions::command(handles, Command::Sweep { reroute }).await?),
            Request::Reload => json(actions::reload(handles, identity).await?),
            Request::Tokens => self.list_tokens().await,
            Request::TokenCreate { name, role } => self.create_token(name, role, identity).await,
            Request::TokenConfirm => self.confirm_tokens(identity).await,
            Request::TokenRevoke { name } => self.revoke_token(name, identity).await,
            Request::Handover => json(actions::handover(handles).await?),
            Request::HandoverRisks => json(actions::handover_risks(handles).await),
            Request::Port { port, action: PortAction::Drain, force } => {
                json(maintenance::drain(handles, identity, port, None, force).await?)
            }
            Request::Port { port, action: PortAction::Release, .. } => {
                json(maintenance::release(handles, identity, port, None).await?)
            }
            Request::Drain { target, reason, force } => {
                json(maintenance::drain(handles, identity, target, reason, force).await?)
            }
            Request::Release { target, reason } => json(maintenance::release(handles, identity, target, reason).await?),
            Request::Forget { target, reason } => json(maintenance::forget(handles, identity, target, reason).await?),
            Request::SimNodes { nodes, action } => {
                json(sim::act(handles, self.simulation.clone(), nodes, action).await?)
            }
            Request::SimTraffic(traffic) => json(sim::traffic(handles, self.simulation.clone(), traffic).await?),
            Request::Port { port, action, force } => json(actions::port(handles, &port, action, force).await?),
            Request::Sim { port, fault } => {
                json(actions::sim(handles, self.simulation.as_deref(), &port, fault).await?)
            }
        }
    }

    /// A standby or a watcher hears no traps, so it looks again before it answers, unless it has only just looked.
    async fn catch_up(&self) {
        let _turn = self.catching_up.lock().await;
        let handles = &self.handles;
        let sweep = self.handles.published.last_sweep();
        if !matches!(handles.published.state(), SmState::Standby | SmState::NotActive) {
            return;
        }
        // A takeover would read it again, so its preview has to.
        handles.settings.read_guid2lid_again().await;
        let is_stale = sweep.is_some_and(|sweep| {
            let age = Timestamp::now().duration_since(sweep.ended).unsigned_abs();
            let is_old = age > FRESH_FOR.max(sweep.took * FRESH_FOR_SWEEP_TIMES);
            is_old || !Arc::ptr_eq(&handles.published.snapshot().config, &handles.settings.config())
        });
        if is_stale {
            let _ = handles.commands.send(Command::Sweep { reroute: false }).await;
        }
    }

    /// Answers from the latest snapshot, off the runtime.
    async fn list<T: Serialize>(
        &self,
        caller: Caller,
        job: impl FnOnce(&Snapshot) -> Result<T, Refusal> + Send + 'static,
    ) -> Answer {
        let handles = self.handles.clone();
        self.queues.listing.run(caller, move || json(job(&*discovered(&handles)?)?)).await
    }

    /// Looks a name up in the latest snapshot, off the runtime, since that takes a pass over every node.
    async fn find<T: Send + 'static>(
        &self,
        caller: Caller,
        find: impl FnOnce(&Fabric) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<(Arc<Snapshot>, T), Refusal> {
        let snapshot = discovered(&self.handles)?;
        let job = move || find(&snapshot.fabric).map(|found| (snapshot, found));
        self.queues.listing.run(caller, job).await
    }
}

fn json(reply: impl Serialize) -> Answer {
    serde_json::value::to_raw_value(&reply).map_err(Refusal::refused)
}

/// The latest snapshot. Before the first discovery it refuses, since an empty list would read as an empty fabric.
fn discovered(handles: &Handles) -> Result<Arc<Snapshot>, Refusal> {
    let snapshot = handles.published.snapshot();
    if snapshot.fabric.nodes().len() == 0 {
        let message = "the daemon has not discovered the fabric yet. `rsmctl status` shows how far it is";
        return Err(Refusal::unreachable(message));
    }
    Ok(snapshot)
}
