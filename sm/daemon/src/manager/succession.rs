//! The master among the other managers: keeping its place, checking it, and giving it up.

use std::time::Duration;

use mad_io::Failure;
use mad_wire::Guid;
use mad_wire::smp::{SmControl, SmState};
use sm_core::election::{self, Claim, Peer, Preemption, RoleEvent, Verdict};
use sm_core::sweep::{self, Progress, Step};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::driver::ReconcilerHandle;
use super::policy_sync::Gathered;
use super::{Exit, Handles, peers, policy_sync};
use crate::command::{Answer, Command, CommandError, Done, PendingCommand};
use crate::events::{Event, ManagerEvent};
use crate::state::Replica;

/// The least time between two polls of the managers. It lets one that has just spoken finish its change of state, and
/// keeps one that speaks all the time from filling the wire.
const POLL_PAUSE: Duration = Duration::from_millis(20);
/// How often to ask a manager whose state is about to change.
const UNSETTLED_POLL: Duration = Duration::from_millis(250);
/// How long to wait for a second master to hand over, before reading the fabric again.
const RIVAL_TIMEOUT: Duration = Duration::from_secs(10);
const HANDOVER_RETRY: Duration = Duration::from_secs(2);
/// How long a handover waits for its standby to catch up. Clients register again in any case.
const CATCH_UP: Duration = Duration::from_millis(700);
/// How long a manager of higher rank is kept waiting for its first copy. Its own files may lack a drain or a LID.
const FIRST_COPY: Duration = Duration::from_secs(30);

/// Whether it stands by as rsm, and holds no copy of this master's state.
fn lacks_copy(standby: &Peer) -> bool {
    copy_of(standby) == Some(Replica::NONE)
}

/// The version of the state that an rsm standby holds.
fn copy_of(standby: &Peer) -> Option<u64> {
    let hello = standby.claim?.hello?;
    standby.is(SmState::Standby).then_some(hello.replica)
}

#[derive(PartialEq, Eq)]
enum HandoverCause {
    /// Another manager has the higher rank.
    Outranked,
    /// This manager was told to hand over or to stop, so it must not be handed back to, whatever its rank.
    Command,
}

/// Why [`Succession::run`] returns.
enum End {
    RoleChanged,
    Stopped,
}

/// Asks the other managers and acts on what they say, for one term. It runs beside the driver.
pub(super) struct Succession<'a> {
    handles: &'a Handles,
    reconciler: &'a ReconcilerHandle,
    peers: Vec<Peer>,
    poll_at: Option<Instant>,
    last_poll: Instant,
    /// Since when a manager of higher rank has stood by without a copy of the state.
    successor_waits_since: Option<Instant>,
}

impl<'a> Succession<'a> {
    pub fn new(handles: &'a Handles, reconciler: &'a ReconcilerHandle, peers: Vec<Peer>) -> Succession<'a> {
        let last_poll = Instant::now() - POLL_PAUSE;
        Succession { handles, reconciler, peers, poll_at: None, last_poll, successor_waits_since: None }
    }

    /// Returns when this manager is no longer the master, or has to read the fabric again. `commands` has those to
    /// hand over and to stop.
    pub async fn run(mut self, mut commands: mpsc::UnboundedReceiver<PendingCommand>) -> Result<(), Exit> {
        let mut step = self.hold_election().await;
        loop {
            match step {
                Ok(()) => step = self.next_step(&mut commands).await,
                Err(End::RoleChanged) => return Ok(()),
                Err(End::Stopped) => return Err(Exit::Stopped),
            }
        }
    }

    async fn next_step(&mut self, commands: &mut mpsc::UnboundedReceiver<PendingCommand>) -> Result<(), End> {
        let notices = self.handles.traps.take_role_notices();
        if notices.has_lease_lapsed {
            self.check_role().await?;
        }
        // The other master may have written anything, and has taken the traps and cleared PortStateChange.
        if notices.has_shared_fabric {
            drop(self.reconciler.command(sweep::Command::HeavySweep { reroute: false }));
        }
        let poll_at = self.poll_at;
        tokio::select! {
            biased;
            () = std::future::ready(()), if notices.predecessor.is_some() => self.acknowledge(notices.predecessor).await,
            Some(pending) = commands.recv() => return self.hand_over_or_stop(pending).await,
            () = self.handles.traps.role_notices_posted() => {}
            () = self.reconciler.poll_wanted.notified() => self.poll_by(self.last_poll + POLL_PAUSE),
            () = due(poll_at) => return self.poll_managers().await,
        }
        Ok(())
    }

    fn poll_by(&mut self, time: Instant) {
        self.poll_at = Some(self.poll_at.map_or(time, |at| at.min(time)));
    }

    async fn poll_managers(&mut self) -> Result<(), End> {
        self.poll_at = None;
        let view = self.reconciler.view().await;
        self.peers = peers::ask_all(self.handles, view.clone(), None).await;
        self.last_poll = Instant::now();
        // The lease goes before the reconciler hears of a second master, because it then goes on to that one's nodes.
        if !election::is_undisputed(&self.handles.claim(), &self.peers) {
            self.handles.change_role(RoleEvent::RivalFound);
        }
        let Gathered { is_change, unread } = policy_sync::gather(self.handles, &view, &self.peers).await;
        // That manager may have been master of the switches that came with it, and the plan in force would undo its
        // changes.
        let admitted = &self.handles.snapshot().fabric;
        let has_new_switches = view.fabric.switches().any(|(switch, _)| admitted.node(switch.guid()).is_none());
        if has_new_switches && (is_change || !unread.is_empty()) {
            return Err(End::RoleChanged);
        }
        if !unread.is_empty() {
            self.poll_by(Instant::now() + HANDOVER_RETRY);
        }
        self.reconciler.tell_of_managers(self.peers.clone());
        self.hold_election().await
    }

    async fn acknowledge(&mut self, predecessor: Option<Guid>) {
        if let Some(peer) = self.peers.iter().find(|peer| Some(peer.guid) == predecessor && peer.claim.is_some()) {
            // A manager that handed over because it was stopping is gone by now.
            let _ = peers::control(self.handles, &self.reconciler.view().await, peer, SmControl::Acknowledge).await;
        }
        self.poll_by(Instant::now());
    }

    /// Acts on what the other managers last said: it stays master, hands over, or waits for a second master to do so.
    async fn hold_election(&mut self) -> Result<(), End> {
        let is_serving = self.handles.snapshot().plan.is_some();
        let is_unsettled = |peer: &Peer| peer.is(SmState::Discovering) && !peer.lacks_m_key;
        if self.peers.iter().any(is_unsettled) || (!is_serving && !self.peers.is_empty()) {
            self.poll_by(Instant::now() + UNSETTLED_POLL);
        }
        // A standby that has to wait for its first routes is no better off as master, and has nothing to copy yet.
        let config = self.handles.config();
        let keep_master = config.manager.keep_master || !is_serving;
        let preemption = if keep_master { Preemption::Refused } else { Preemption::Allowed };
        let waiting_since = self.successor_waits_since.take().unwrap_or_else(Instant::now);
        match election::decide(&self.handles.claim(), preemption, &self.peers) {
            Verdict::Lead | Verdict::Follow(_) => Ok(()),
            Verdict::HandOver(peer) if peer.stands_by_within(config.manager.master_priority) => Ok(()),
            Verdict::HandOver(peer) if lacks_copy(&peer) && waiting_since.elapsed() < FIRST_COPY => {
                self.successor_waits_since = Some(waiting_since);
                self.poll_by(Instant::now() + UNSETTLED_POLL);
                Ok(())
            }
            Verdict::HandOver(peer) => match self.hand_over(peer, HandoverCause::Outranked).await {
                Err(CommandError::Handover { name, failure }) if self.handles.state() == SmState::Master => {
                    self.handles.events.record(Event::Manager(ManagerEvent::HandoverRefused { name, failure }));
                    self.poll_by(Instant::now() + HANDOVER_RETRY);
                    Ok(())
                }
                _ => Err(End::RoleChanged),
            },
            Verdict::Await(peer) => {
                self.await_handover(peer).await;
                Err(End::RoleChanged)
            }
        }
    }

    /// Sends no Set while there are two masters. The other one may have changed anything, so a new term follows.
    async fn await_handover(&mut self, mut rival: Peer) {
        let view = self.reconciler.view().await;
        self.handles.change_role(RoleEvent::RivalFound);
        self.handles.events.record(Event::Manager(ManagerEvent::SecondMaster { name: view.fabric.label(rival.port) }));
        self.handles.publisher.set_progress(Progress::at(Step::WaitingForHandover));
        let began = Instant::now();
        while rival.is(SmState::Master) && began.elapsed() < RIVAL_TIMEOUT {
            if !rival.is_rsm() {
                peers::send_priority_trap(self.handles, &view.fabric, &rival);
            }
            sleep(UNSETTLED_POLL).await;
            peers::ask(self.handles, &view, &mut rival).await;
        }
    }

    async fn hand_over_or_stop(&mut self, (command, answer): PendingCommand) -> Result<(), End> {
        self.handles.sa.save_now();
        let result = match (self.find_successor().await, &command) {
            (Some(successor), _) => self.hand_over(successor, HandoverCause::Command).await,
            (None, Command::Stop) => Ok(Done::StoppedWithoutStandby),
            (None, _) => Err(CommandError::NoStandby),
        };
        if command == Command::Stop {
            let outcome = match &result {
                Ok(done) => done.to_string(),
                Err(error) => error.to_string(),
            };
            self.handles.change_role(RoleEvent::Stopped { outcome });
        }
        let _ = answer.send(result);
        match command {
            Command::Stop => Err(End::Stopped),
            _ if self.handles.state() == SmState::Master => Ok(()),
            _ => Err(End::RoleChanged),
        }
    }

    /// The best standby that answers now.
    async fn find_successor(&mut self) -> Option<Peer> {
        let view = self.reconciler.view().await;
        let mut known = self.peers.clone();
        known.retain(|peer| peer.claim.is_some() && view.fabric.port(peer.port).is_some_and(|port| port.is_manager()));
        for peer in &mut known {
            peers::ask(self.handles, &view, peer).await;
        }
        election::successor(&self.handles.claim(), &known)
    }

    /// After a refusal this manager is still master. After silence it does not know, and is discovering.
    async fn hand_over(&mut self, mut successor: Peer, cause: HandoverCause) -> Answer {
        let handles = self.handles;
        let view = self.reconciler.view().await;
        let name = view.fabric.label(successor.port);
        let began = Instant::now();
        handles.sa.save_now();
        let is_behind = |peer: &Peer| {
            let hello = peer.claim.and_then(|claim| claim.hello).filter(|hello| hello.shares_policy());
            let lacks_policy = hello.is_some_and(|hello| hello.policy_stamp != handles.settings.shared().stamp());
            copy_of(peer).is_some_and(|copy| lacks_policy || copy != handles.replica.version(SmState::Master))
        };
        while is_behind(&successor) && began.elapsed() < CATCH_UP {
            sleep(Duration::from_millis(10)).await;
            peers::ask(handles, &view, &mut successor).await;
        }
        if lacks_copy(&successor) {
            handles.events.record(Event::Manager(ManagerEvent::SuccessorLacksState { name: name.clone() }));
        }
        if let Some(why) = policy_sync::why_unfit(handles, &successor) {
            handles.events.record(Event::Manager(ManagerEvent::SuccessorLacksPolicy { name: name.clone(), why }));
        }
        handles.change_role(RoleEvent::HandingOver { name: name.clone(), yielding: cause == HandoverCause::Command });
        let Err(failure) = peers::control(handles, &view, &successor, SmControl::Handover).await else {
            return Ok(Done::HandedOver { name });
        };
        let is_refused = matches!(failure, Failure::Refused(_));
        handles.change_role(if is_refused { RoleEvent::HandoverRefused } else { RoleEvent::HandoverUnanswered });
        Err(CommandError::Handover { name, failure })
    }

    /// The process did not run for a while, and a standby may have taken over. One that has would have put its own LID
    /// into this port, or would at least no longer say that it stands by.
    async fn check_role(&mut self) -> Result<(), End> {
        let handles = self.handles;
        let mut view = self.reconciler.view().await;
        let local = view.fabric.local;
        let known = view.fabric.port(local).map(|port| port.info.master_sm_lid);
        let master_lid = peers::port_info(handles, &mut view, local).await.map(|info| info.master_sm_lid);
        let peers = peers::ask_all(handles, view, None).await;
        let me = handles.claim();
        let may_have_taken_over =
            |claim: Claim| me.trusts(&claim) && matches!(claim.info.state, SmState::Master | SmState::Discovering);
        if master_lid != known
            || peers.iter().filter(|peer| !peer.lacks_m_key).filter_map(|peer| peer.claim).any(may_have_taken_over)
        {
            handles.change_role(RoleEvent::RoleInDoubt);
            return Err(End::RoleChanged);
        }
        tracing::warn!("the manager was stalled for over a second, and is still master");
        handles.change_role(RoleEvent::RoleConfirmed);
        Ok(())
    }
}

async fn due(time: Option<Instant>) {
    match time {
        Some(time) if time <= Instant::now() => {}
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}
