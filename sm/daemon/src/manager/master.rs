//! A term as master: what it knows, and what it waits for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use mad_wire::smp::SmState;
use mad_wire::{Guid, Lid};
use rsm_text::count;
use sm_config::Config;
use sm_core::Snapshot;
use sm_core::damping::Damper;
use sm_core::election::Peer;
use sm_core::fabric::PortId;
use sm_core::plan::{Avoid, LidBook, Plan};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::patrol::{self, Errand};
use super::routes::{self, Basis};
use super::troubles::Troubles;
use super::{Finding, Inbox, lease, set_state};
use crate::courier::Site;
use crate::discovery::{Depth, Looks, deepen};
use crate::observe::{Start, conclude};
use crate::saved::{SavedLids, SavedRouting};
use crate::{Exit, Hub, Mode, Sweep};

/// Why a term ends.
pub(super) enum End {
    /// The state has been set to what follows.
    Role,
    Exit(Exit),
}

/// What has to be brought in line with the plan.
#[derive(Default)]
pub(super) struct Work {
    /// Nodes to read first.
    pub looks: Looks,
    pub nodes: BTreeSet<Guid>,
    pub all_nodes: bool,
    pub routes: bool,
}

impl Work {
    pub fn has_programming(&self) -> bool {
        self.all_nodes || self.routes || !self.nodes.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.looks.is_empty() && !self.has_programming()
    }
}

pub(super) struct Master {
    pub hub: Arc<Hub>,
    pub config: Arc<Config>,
    pub site: Site,
    pub plan: Plan,
    /// Whether the SA has been given a snapshot with a plan.
    pub is_serving: bool,
    pub basis: Basis,
    pub routing_error: Option<String>,
    pub avoid: Avoid,
    pub book: LidBook,
    pub reassign_lids: bool,
    pub damper: Damper,
    pub troubles: Troubles,
    pub peers: Vec<Peer>,
    /// End ports that are still to be told to register with the SA again.
    pub reregister: BTreeSet<PortId>,
    pub work: Work,
    /// For each node, how many of its traps in a row meant nothing, and when the last of them was looked into.
    pub false_alarms: BTreeMap<Guid, (u8, Instant)>,
    /// Looks that wait, because their nodes send traps for nothing.
    pub postponed: Looks,
    /// When each kind of error trap was last logged.
    pub logged: BTreeMap<(Lid, u16), Instant>,
    pub errands: JoinSet<Errand>,
    pub timers: Timers,
    patrols: usize,
    was_up: Option<bool>,
}

/// A timer is `None` while its errand runs, or is not wanted.
#[derive(Default)]
pub(super) struct Timers {
    pub patrol: Option<Instant>,
    pub is_patrolling: bool,
    pub survey: Option<Instant>,
    pub is_surveying: bool,
    pub postponed: Option<Instant>,
}

pub(super) async fn reign(hub: &Arc<Hub>, inbox: &mut Inbox, finding: Finding) -> Result<(), Exit> {
    let why =
        if finding.peers.iter().any(|peer| peer.claim.is_some()) { "elected" } else { "no other manager answers" };
    set_state(hub, SmState::Master, why);
    lease::grant(hub);
    let start = finding.start;
    let mut master = Master::new(hub, finding);
    let Err(end) = master.serve(inbox, start).await;
    hub.client.allow_sets_until(None);
    if let End::Exit(exit) = end { Err(exit) } else { Ok(()) }
}

impl Master {
    fn new(hub: &Arc<Hub>, Finding { site, failures, peers, start }: Finding) -> Master {
        let (config, saved) = (hub.config(), hub.store.load::<SavedRouting>().unwrap_or_default());
        let reassign_lids = config.subnet.reassign_lids && start.cause == "start";
        let is_same_engine = saved.engines == routes::engines(&config.routing) && config.routing.file.is_empty();
        let mut troubles = Troubles::default();
        troubles.enter(&failures, true);
        let looks = site.fabric.switches().map(|(node, _)| (node.guid(), Depth::CatchUp)).collect();
        Master {
            hub: hub.clone(),
            plan: Plan::default(),
            is_serving: false,
            basis: if is_same_engine && !reassign_lids { Basis::LiveTables } else { Basis::Nothing },
            routing_error: None,
            avoid: Avoid { drained: saved.drained, ..Avoid::default() },
            book: hub.store.load::<SavedLids>().unwrap_or_default().0,
            reassign_lids,
            damper: Damper::default(),
            reregister: site.fabric.end_ports().map(|(id, ..)| id).collect(),
            work: Work { looks, all_nodes: true, ..Work::default() },
            false_alarms: BTreeMap::new(),
            postponed: Looks::new(),
            logged: BTreeMap::new(),
            errands: JoinSet::new(),
            timers: Timers::default(),
            patrols: 0,
            was_up: None,
            config,
            site,
            troubles,
            peers,
        }
    }

    async fn serve(&mut self, inbox: &mut Inbox, start: Start) -> Result<std::convert::Infallible, End> {
        self.secure_m_key().await;
        self.hold_election().await?;
        let sweep = self.sweep(start).await?;
        if self.hub.mode == Mode::Once {
            return Err(End::Exit(Exit::Once { subnet_up: sweep.subnet_up }));
        }
        // Until the tables were written, no trap could have got here.
        self.timers.patrol = Some(Instant::now());
        let mut configs = self.hub.settings.changes();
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
                () = sleep_until(wake_at) => self.on_timers(),
                () = std::future::ready(()), if !self.work.is_empty() => cause,
                _ = configs.changed() => self.adopt_config().await,
                () = self.hub.hints.posted() => continue,
            };
            if !self.work.is_empty() {
                self.sweep(Start::now(&self.hub, cause)).await?;
            }
        }
    }

    /// The time since the manager started, as the damper counts it.
    pub fn clock(&self) -> Duration {
        self.hub.born.elapsed()
    }

    fn next_timer(&self) -> Instant {
        let Timers { patrol, is_patrolling, survey, is_surveying, postponed } = self.timers;
        let holds = self.damper.next_expiry().map(|time| self.hub.born + time);
        let timers = [
            patrol.filter(|_| !is_patrolling),
            survey.filter(|_| !is_surveying),
            postponed,
            self.troubles.retry_at,
            holds,
        ];
        timers.into_iter().flatten().min().unwrap_or_else(|| Instant::now() + Duration::from_secs(3600))
    }

    fn on_timers(&mut self) -> &'static str {
        let (now, hub) = (Instant::now(), &self.hub);
        let is_due = |timer: &mut Option<Instant>| timer.take_if(|at| *at <= now).is_some();
        if !self.timers.is_patrolling && is_due(&mut self.timers.patrol) {
            let silent = self.troubles.resting().into_iter().filter(|&guid| self.troubles.is_silent(guid)).collect();
            self.patrols += 1;
            self.errands.spawn(patrol::patrol(hub.clone(), self.site.clone(), silent, self.patrols));
            self.timers.is_patrolling = true;
        }
        if !self.timers.is_surveying && is_due(&mut self.timers.survey) {
            self.errands.spawn(patrol::ask_peers(hub.clone(), self.site.clone()));
            self.timers.is_surveying = true;
        }
        if is_due(&mut self.troubles.retry_at) {
            self.errands.spawn(patrol::knock(
                hub.clone(),
                self.site.clone(),
                self.troubles.messages().into_keys().collect(),
            ));
        }
        if is_due(&mut self.timers.postponed) {
            std::mem::take(&mut self.postponed)
                .into_iter()
                .for_each(|(guid, depth)| deepen(&mut self.work.looks, guid, depth));
        }
        for cable in self.damper.expire(self.clock()) {
            hub.events.info(
                "link_released",
                format!("{} has been steady, and is used again", self.site.fabric.cable_label(cable)),
            );
            self.work.routes = true;
        }
        "timer"
    }

    async fn on_errand(&mut self, errand: Errand) -> Result<&'static str, End> {
        let (looks, cause) = match errand {
            Errand::Patrolled(looks) => {
                self.timers.is_patrolling = false;
                let next = self.config.manager.sweep_interval.map(|interval| Instant::now() + interval);
                self.timers.patrol = self.timers.patrol.or(next);
                self.survey_within(Duration::ZERO);
                (looks, "periodic")
            }
            Errand::Overruled(id) => return Err(self.overruled(id)),
            Errand::Knocked(awake, looks) => {
                awake.into_iter().for_each(|guid| self.retry(guid));
                self.schedule_retries();
                (looks, "retry")
            }
            Errand::Surveyed(peers) => {
                self.timers.is_surveying = false;
                self.on_survey(peers).await?;
                (Looks::new(), "election")
            }
            Errand::Acknowledged => (Looks::new(), "election"),
        };
        looks.into_iter().for_each(|(guid, depth)| deepen(&mut self.work.looks, guid, depth));
        Ok(cause)
    }

    /// Whoever wrote to this port may have changed anything, so a new term has to read it all again.
    pub fn overruled(&self, id: PortId) -> End {
        set_state(
            &self.hub,
            SmState::Discovering,
            &format!("another manager has programmed {}", self.site.fabric.label(id)),
        );
        End::Role
    }

    pub fn retry(&mut self, guid: Guid) {
        if self.troubles.wake(guid) {
            deepen(&mut self.work.looks, guid, Depth::Thorough);
            self.work.nodes.insert(guid);
        }
    }

    pub fn schedule_retries(&mut self) {
        let has_obstacle = self.site.fabric.ports().any(|(_, _, port)| port.obstacle.is_some());
        self.troubles.schedule(has_obstacle);
    }

    /// Works until the fabric is as planned, or as near as it will come, and reports on it.
    pub async fn sweep(&mut self, start: Start) -> Result<Arc<Sweep>, End> {
        let changed = self.converge().await?;
        let known =
            self.hub.sweep.borrow().clone().filter(|_| !changed && start.cause != "command" && self.was_up.is_some());
        if let Some(sweep) = known {
            return Ok(sweep);
        }
        self.publish();
        self.schedule_retries();
        let sweep = conclude(&self.hub, start);
        for id in crate::sa::take_misinformed(&self.hub) {
            self.reregister.insert(id);
            self.work.nodes.insert(id.node);
        }
        let fabric = &self.site.fabric;
        let cost = format!("{:.1?} and {}", sweep.took, count(sweep.smps as usize, "SMP"));
        match (self.was_up.replace(sweep.subnet_up), sweep.problems.first().filter(|_| !sweep.subnet_up)) {
            (Some(false), Some(_)) => {}
            (_, Some(worst)) => {
                self.hub.events.error("subnet_incomplete", format!("the subnet is not complete: {}", worst.message))
            }
            (Some(true), None) => tracing::info!("SUBNET UP, after a sweep of {cost} ({})", start.cause),
            (_, None) => {
                let (hosts, switches) =
                    (fabric.nodes().filter(|node| node.is_host()).count(), fabric.switches().count());
                let size = format!("{} and {}", count(hosts, "host"), count(switches, "switch"));
                self.hub.events.info("subnet_up", format!("SUBNET UP: {size}, in {cost}"));
            }
        }
        Ok(sweep)
    }

    pub fn publish(&mut self) {
        let mut snapshot = Snapshot::new(self.site.fabric.clone(), self.site.paths.clone(), self.config.clone());
        snapshot.plan = Some(self.plan.clone());
        (snapshot.avoid, snapshot.peers) = (self.avoid.clone(), self.peers.clone());
        snapshot.failures = self.troubles.messages();
        snapshot.routing_error = self.routing_error.clone();
        self.hub.snapshot.send_replace(Arc::new(snapshot));
        self.is_serving = true;
    }

    pub fn save_routing(&self) {
        let engines = routes::engines(&self.config.routing);
        self.hub.store.save(&SavedRouting { engines, drained: self.avoid.drained.clone() });
    }
}
