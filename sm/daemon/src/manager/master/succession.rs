//! The master among the other managers: keeping its place, checking it, and giving it up.

use std::collections::BTreeSet;
use std::time::Duration;

use mad_io::Failure;
use mad_wire::Guid;
use mad_wire::smp::{SmControl, SmState};
use sm_core::election::{self, Peer, Verdict};
use tokio::time::{Instant, sleep};

use super::{End, Master};
use crate::manager::discovery::Depth;
use crate::manager::observe::{Start, conclude};
use crate::manager::{lease, peers, set_state, survey};
use crate::sender::Target;

/// How often to ask a manager whose state is about to change.
const UNSETTLED_POLL: Duration = Duration::from_millis(250);
/// How long to wait for a second master to hand over, before reading the fabric again.
const RIVAL_PATIENCE: Duration = Duration::from_secs(10);
const HANDOVER_RETRY: Duration = Duration::from_secs(2);
/// How long a handover waits for its standby to catch up. Clients register again in any case.
const CATCH_UP: Duration = Duration::from_millis(700);
/// How long a manager of higher rank is kept waiting for its first copy. Its own files may lack a drain or a LID.
const FIRST_COPY: Duration = Duration::from_secs(30);

/// Whether it stands by as rsm, and holds no copy of this master's state.
fn lacks_copy(heir: &Peer) -> bool {
    copy_of(heir) == Some(crate::state::Replica::NONE)
}

/// The version of the state that an rsm standby holds.
fn copy_of(heir: &Peer) -> Option<u64> {
    Some(heir.claim?.hello.filter(|_| heir.is(SmState::Standby))?.replica)
}

impl Master {
    pub(super) fn survey_within(&mut self, time: Duration) {
        if !self.peers.is_empty() {
            self.survey.within(time);
        }
    }

    /// A manager that was not there before may be the master of a fabric that has just been joined to this one, so it
    /// is asked before anything is written.
    pub(super) async fn meet_new_peers(&mut self, touched: &BTreeSet<Guid>) -> Result<(), End> {
        let fabric = &self.site.fabric;
        self.peers.retain(|peer| fabric.port(peer.port).is_some_and(|port| port.is_manager()));
        let ports = touched.iter().filter_map(|&guid| fabric.node(guid)).flat_map(|node| node.end_ports());
        let mut managers = ports.filter(|(id, port)| port.is_manager() && *id != fabric.local);
        if managers.all(|(id, _)| self.peers.iter().any(|peer| peer.port == id)) {
            return Ok(());
        }
        drop(managers);
        self.peers = survey(&self.handles, &mut self.site, None).await;
        self.hold_election().await
    }

    pub(super) async fn on_survey(&mut self, heard: Vec<Peer>) -> Result<(), End> {
        let mut peers = peers::candidates(&self.handles, &self.site.fabric);
        for peer in &mut peers {
            peer.claim =
                heard.iter().chain(&self.peers).find(|other| other.port == peer.port).and_then(|other| other.claim);
        }
        let is_like = |(a, b): (&Peer, &Peer)| a.claim.zip(b.claim).map_or(a.claim == b.claim, |(a, b)| a.is_like(&b));
        let is_news = peers.len() != self.peers.len() || !peers.iter().zip(&self.peers).all(is_like);
        self.peers = peers;
        if is_news {
            self.publish();
            conclude(&self.handles, Start::now(&self.handles, "election"));
            // Silence may mean that it has died, and then its port shows that.
            let silent = self.peers.iter().filter(|peer| peer.claim.is_none());
            self.work.look_at_all(silent.map(|peer| (peer.port.node, Depth::Ports)));
        }
        self.hold_election().await
    }

    pub(super) async fn hold_election(&mut self) -> Result<(), End> {
        if self.peers.iter().any(|peer| peer.is(SmState::Discovering)) {
            self.survey_within(UNSETTLED_POLL);
        }
        // A standby that has to wait for its first routes is no better off as master, and has nothing to copy yet.
        let keep_master = self.config.manager.keep_master || !self.is_serving;
        let waiting_since = self.heir_waits_since.take().unwrap_or_else(Instant::now);
        match election::decide(&self.handles.claim(), keep_master, &self.peers) {
            Verdict::Lead | Verdict::Follow(_) => Ok(()),
            Verdict::HandOver(peer) if lacks_copy(&peer) && waiting_since.elapsed() < FIRST_COPY => {
                self.heir_waits_since = Some(waiting_since);
                self.survey_within(UNSETTLED_POLL);
                Ok(())
            }
            Verdict::HandOver(peer) => match self.hand_over(peer, false).await {
                Ok(_) => Err(End::Role),
                Err(_) if self.handles.state() != SmState::Master => Err(End::Role),
                Err(why) => {
                    self.handles.events.warning("role", why);
                    self.survey_within(HANDOVER_RETRY);
                    Ok(())
                }
            },
            Verdict::Await(peer) => self.await_handover(peer).await,
        }
    }

    /// Sends no Set while there are two masters. The other one may have changed anything, so a new term follows.
    async fn await_handover(&mut self, mut rival: Peer) -> Result<(), End> {
        let name = self.site.fabric.label(rival.port);
        self.handles.events.warning("role", format!("{name} is master too; waiting for it to hand over"));
        self.handles.client.allow_sets_until(None);
        self.handles.report("waiting for another master to hand over", 0, 0);
        let began = Instant::now();
        while rival.is(SmState::Master) && began.elapsed() < RIVAL_PATIENCE {
            if !rival.is_rsm() {
                peers::nudge(&self.handles, &self.site.fabric, &rival);
            }
            sleep(UNSETTLED_POLL).await;
            self.ask(&mut rival).await;
        }
        Err(End::Role)
    }

    async fn ask(&mut self, peer: &mut Peer) {
        let mut sender = self.handles.smps.sender().impatient();
        sender.send(&self.site, (), Target::Port(peer.port), peers::question(&self.handles, peer));
        peer.claim = sender.next(&mut self.site).await.and_then(|((), reply)| peers::claim_in(reply, peer));
    }

    /// After a refusal this manager is still master. After silence it does not know, and is discovering.
    pub(super) async fn hand_over(&mut self, mut heir: Peer, yielding: bool) -> Result<String, String> {
        let (name, began) = (self.site.fabric.label(heir.port), Instant::now());
        self.save_everything();
        while copy_of(&heir).is_some_and(|copy| copy != self.handles.replica.version(self.handles.state()))
            && began.elapsed() < CATCH_UP
        {
            sleep(Duration::from_millis(10)).await;
            self.ask(&mut heir).await;
        }
        if lacks_copy(&heir) {
            let loss = "Drain again what was drained; hosts that are away may get new LIDs";
            self.handles.events.warning("standby", format!("{name} has no copy of this master's state. {loss}"));
        }
        self.handles.publisher.set_yielding(yielding);
        set_state(&self.handles, SmState::Standby, &format!("handing over to {name}"));
        match peers::control(&self.handles, &mut self.site, &heir, SmControl::Handover).await {
            Ok(()) => Ok(format!("{name} is master now")),
            Err(failure @ Failure::Refused(_)) => {
                set_state(&self.handles, SmState::Master, "the handover was refused");
                lease::grant(&self.handles);
                Err(format!("the handover to {name} was {failure}"))
            }
            Err(failure) => {
                set_state(&self.handles, SmState::Discovering, "the handover was not answered");
                Err(format!("the handover to {name} got {failure}"))
            }
        }
    }

    pub(super) fn save_everything(&self) {
        self.save_routing();
        self.handles.sa.save_now();
    }

    /// The best standby that answers now.
    pub(super) async fn find_heir(&mut self) -> Option<Peer> {
        let mut known = self.peers.clone();
        known.retain(|peer| peer.claim.is_some());
        for peer in &mut known {
            self.ask(peer).await;
        }
        election::successor(&self.handles.claim(), &known)
    }

    /// The process did not run for a while, and a standby may have taken over. One that has would have put its own LID
    /// into this port, or would at least no longer say that it stands by.
    pub(super) async fn check_role(&mut self) -> Result<(), End> {
        self.handles.client.allow_sets_until(None);
        let local = self.site.fabric.local;
        let master_lid = peers::port_info(&self.handles, &mut self.site, local).await.map(|info| info.master_sm_lid);
        let peers = survey(&self.handles, &mut self.site, None).await;
        let me = self.handles.claim();
        let is_rising = |claim: election::Claim| {
            me.trusts(&claim) && matches!(claim.info.state, SmState::Master | SmState::Discovering)
        };
        if master_lid != self.site.fabric.port(local).map(|port| port.info.master_sm_lid)
            || peers.iter().filter_map(|peer| peer.claim).any(is_rising)
        {
            set_state(&self.handles, SmState::Discovering, "it was stalled, and another manager may have taken over");
            return Err(End::Role);
        }
        tracing::warn!("the manager was stalled for over a second, and is still master");
        lease::grant(&self.handles);
        Ok(())
    }
}
