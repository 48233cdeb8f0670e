//! A term as master: what it knows, and what it waits for.

mod actions;
mod announce;
mod converge;
mod errands;
mod news;
mod reload;
mod routes;
mod storms;
mod succession;
mod troubles;
mod work;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use mad_wire::Guid;
use mad_wire::smp::SmState;
use sm_config::Config;
use sm_core::Snapshot;
use sm_core::damping::Damper;
use sm_core::election::Peer;
use sm_core::fabric::{Obstacle, PortId};
use sm_core::plan::{Avoid, LidBook, Plan};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use self::errands::{Errand, Recurring};
use self::routes::Basis;
use self::storms::Storms;
use self::troubles::Troubles;
use self::work::Work;
use super::{Finding, Inbox, lease, set_state};
use crate::manager::discovery::Depth;
use crate::manager::observe::{Start, conclude};
use crate::manager::{Exit, Handles};
use crate::published::{Mode, Sweep};
use crate::sender::FabricView;
use crate::state::{SavedLids, SavedRouting};

/// Why a term ends.
enum End {
    /// The state has been set to what follows.
    Role,
    Exit(Exit),
}

struct Master {
    handles: Arc<Handles>,
    config: Arc<Config>,
    site: FabricView,
    plan: Plan,
    /// Whether the SA has been given a snapshot with a plan.
    is_serving: bool,
    basis: Basis,
    routing_error: Option<String>,
    avoid: Avoid,
    /// Which ends in `avoid.drained` belong together, which the fabric forgets while their link is down.
    drained_cables: BTreeSet<[PortId; 2]>,
    book: LidBook,
    reassign_lids: bool,
    damper: Damper,
    troubles: Troubles,
    peers: Vec<Peer>,
    /// Since when a manager of higher rank has stood by without a copy of the state.
    heir_waits_since: Option<Instant>,
    /// End ports that are still to be told to register with the SA again.
    reregister: BTreeSet<PortId>,
    work: Work,
    /// The sweeps in a row that ran out of rounds.
    unsettled: u8,
    storms: Storms,
    errands: JoinSet<Errand>,
    /// The periodic sweep.
    patrol: Recurring,
    /// Asking the other managers.
    survey: Recurring,
    was_up: Option<bool>,
}

pub(super) async fn reign(handles: &Arc<Handles>, inbox: &mut Inbox, finding: Finding) -> Result<(), Exit> {
    let why =
        if finding.peers.iter().any(|peer| peer.claim.is_some()) { "elected" } else { "no other manager answers" };
    set_state(handles, SmState::Master, why);
    lease::grant(handles);
    let start = finding.start;
    let mut master = Master::new(handles, finding);
    let Err(end) = master.serve(inbox, start).await;
    handles.client.allow_sets_until(None);
    if let End::Exit(exit) = end { Err(exit) } else { Ok(()) }
}

impl Master {
    fn new(handles: &Arc<Handles>, Finding { site, failures, peers, start }: Finding) -> Master {
        let (config, saved) = (handles.config(), handles.store.load::<SavedRouting>().unwrap_or_default());
        let reassign_lids = config.subnet.reassign_lids && start.cause == "start";
        let is_same_engine = saved.engines == routes::engines(&config.routing) && config.routing.file.is_empty();
        let mut troubles = Troubles::default();
        troubles.enter(&failures, true);
        let looks = site.fabric.switches().map(|(node, _)| (node.guid(), Depth::CatchUp)).collect();
        Master {
            handles: handles.clone(),
            plan: Plan::default(),
            is_serving: false,
            basis: if is_same_engine && !reassign_lids { Basis::LiveTables } else { Basis::Nothing },
            routing_error: None,
            avoid: Avoid { drained: saved.drained, ..Avoid::default() },
            drained_cables: saved.drained_cables,
            book: handles.store.load::<SavedLids>().unwrap_or_default().0,
            reassign_lids,
            damper: Damper::default(),
            reregister: site.fabric.end_ports().map(|(id, ..)| id).collect(),
            work: Work { looks, all_nodes: true, ..Work::default() },
            unsettled: 0,
            storms: Storms::default(),
            errands: JoinSet::new(),
            patrol: Recurring::default(),
            survey: Recurring::default(),
            was_up: None,
            heir_waits_since: None,
            config,
            site,
            troubles,
            peers,
        }
    }

    async fn serve(&mut self, inbox: &mut Inbox, start: Start) -> Result<Infallible, End> {
        self.secure_m_key().await;
        self.hold_election().await?;
        let sweep = self.sweep(start).await?;
        if self.handles.mode == Mode::Once {
            return Err(End::Exit(Exit::Once { subnet_up: sweep.subnet_up }));
        }
        // Until the tables were written, no trap could have got here.
        self.patrol.within(Duration::ZERO);
        let mut configs = self.handles.settings.changes();
        configs.mark_changed();
        loop {
            let (cause, wake_at) = (self.read_hints().await?, self.next_timer());
            let cause = tokio::select! {
                biased;
                order = inbox.next() => {
                    self.obey(order).await?;
                    continue;
                }
                Some(Ok(errand)) = self.errands.join_next() => self.on_errand(errand).await?,
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => self.on_timers(),
                () = std::future::ready(()), if !self.work.is_empty() => cause,
                _ = configs.changed() => {
                    self.adopt_config().await;
                    "reload"
                }
                () = self.handles.hints.posted() => continue,
            };
            if !self.work.is_empty() {
                self.sweep(Start::now(&self.handles, cause)).await?;
            }
        }
    }

    /// The time since the manager started, as the damper counts it.
    fn clock(&self) -> Duration {
        self.handles.published.start_instant().elapsed()
    }

    fn next_timer(&self) -> Option<Instant> {
        let holds = self.damper.next_expiry().map(|time| self.handles.published.start_instant() + time);
        let timers = [self.patrol.due(), self.survey.due(), self.storms.due, self.troubles.retry_at, holds];
        timers.into_iter().flatten().min()
    }

    fn on_timers(&mut self) -> &'static str {
        let (now, handles, site) = (Instant::now(), &self.handles, &self.site);
        if let Some(round) = self.patrol.begin(now) {
            self.errands.spawn(errands::patrol(handles.clone(), site.clone(), self.troubles.silent(), round));
        }
        if self.survey.begin(now).is_some() {
            self.errands.spawn(errands::ask_peers(handles.clone(), site.clone()));
        }
        if self.troubles.retry_at.take_if(|at| *at <= now).is_some() {
            let troubled = self.troubles.messages().into_keys().collect();
            self.errands.spawn(errands::knock(handles.clone(), site.clone(), troubled));
        }
        self.work.look_at_all(self.storms.release(now));
        for cable in self.damper.expire(self.clock()) {
            let label = site.fabric.cable_label(cable);
            handles.events.info("link_released", format!("{label} has been steady, and is used again"));
            self.work.routes = true;
        }
        "timer"
    }

    async fn on_errand(&mut self, errand: Errand) -> Result<&'static str, End> {
        match errand {
            Errand::Patrolled(looks) => {
                self.patrol.end();
                self.config.manager.sweep_interval.inspect(|&interval| self.patrol.within(interval));
                self.survey_within(Duration::ZERO);
                self.work.look_at_all(looks);
                Ok("periodic")
            }
            Errand::Overruled(id) => Err(self.overruled(id)),
            Errand::Knocked(awake, open) => {
                awake.into_iter().for_each(|guid| self.retry(guid));
                self.schedule_retries();
                open.into_iter().for_each(|id| self.probe_again(id));
                Ok("retry")
            }
            Errand::Surveyed(peers) => {
                self.survey.end();
                self.on_survey(peers).await?;
                Ok("election")
            }
            Errand::Acknowledged => Ok("election"),
        }
    }

    /// Whoever wrote to this port may have changed anything, so a new term has to read it all again.
    fn overruled(&self, id: PortId) -> End {
        set_state(
            &self.handles,
            SmState::Discovering,
            &format!("another manager has programmed {}", self.site.fabric.label(id)),
        );
        End::Role
    }

    fn retry(&mut self, guid: Guid) {
        if self.troubles.wake(guid) {
            self.work.look_at(guid, Depth::Thorough);
            self.work.nodes.insert(guid);
        }
    }

    /// A thorough look would also wait for each neighbour that is still silent.
    fn probe_again(&mut self, id: PortId) {
        if let Some(port) = self.site.fabric.port_mut(id) {
            port.obstacle.take_if(|obstacle| **obstacle == Obstacle::Silent);
        }
        self.work.look_at(id.node, Depth::Ports);
    }

    fn schedule_retries(&mut self) {
        let has_obstacle = self.site.fabric.ports().any(|(_, _, port)| port.obstacle.is_some());
        self.troubles.schedule(has_obstacle);
    }

    /// Works until the fabric is as planned, or as near as it will come, and reports on it.
    async fn sweep(&mut self, start: Start) -> Result<Arc<Sweep>, End> {
        let changed = self.converge().await?;
        let is_news = changed || start.cause == "command" || self.was_up.is_none();
        if !is_news && let Some(last) = self.handles.published.last_sweep() {
            return Ok(last);
        }
        self.publish();
        self.schedule_retries();
        let sweep = conclude(&self.handles, start);
        for id in self.handles.sa.take_ports_to_reregister() {
            self.reregister.insert(id);
            self.work.nodes.insert(id.node);
        }
        announce::outcome(&self.handles.events, &self.site.fabric, &sweep, self.was_up.replace(sweep.subnet_up));
        Ok(sweep)
    }

    fn publish(&mut self) {
        let mut snapshot = Snapshot::new(self.site.fabric.clone(), self.site.paths.clone(), self.config.clone());
        snapshot.plan = Some(self.plan.clone());
        (snapshot.avoid, snapshot.peers) = (self.avoid.clone(), self.peers.clone());
        snapshot.failures = self.troubles.messages();
        snapshot.routing_error = self.routing_error.clone();
        self.handles.publisher.set_snapshot(Arc::new(snapshot));
        self.is_serving = true;
    }

    fn save_routing(&self) {
        let engines = routes::engines(&self.config.routing);
        let (drained, drained_cables) = (self.avoid.drained.clone(), self.drained_cables.clone());
        self.handles.store.save(&SavedRouting { engines, drained, drained_cables });
    }
}
