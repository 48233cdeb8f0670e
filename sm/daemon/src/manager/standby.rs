//! Standing by: polling the master, and keeping a copy of its state.

use std::sync::Arc;
use std::time::Duration;

use mad_io::Timing;
use mad_wire::smp::{Capabilities, SmState};
use mad_wire::{Guid, Key};
use sm_core::election::{Claim, Peer, RoleEvent};
use sm_core::fabric::FabricView;
use sm_core::sweep::Cause;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::report::{self, Start};
use super::{Handles, peers, policy_sync, role};
use crate::events::{Event, ManagerEvent};

/// OpenSM answers SMInfo under the lock that it holds while it routes, so its silence says less than rsm's. This is how
/// long one of its own standbys waits by default: 4 polls, 10 s apart (`osm_base.h`).
const FOREIGN_TIMEOUT: Duration = Duration::from_secs(40);
/// How long to wait for a manager of higher rank to become master, before looking at the whole fabric again.
const ELECTION_WAIT: Duration = Duration::from_secs(1);
const PRIORITY_TRAP_INTERVAL: Duration = Duration::from_secs(2);

/// Polls `leader`, which is the master or the manager that should become it, until it is time for a new election. It
/// gives the leader's GUID if that went silent.
pub(super) async fn follow(handles: &Handles, view: FabricView, leader: Peer) -> Option<Guid> {
    let (offer, offers) = watch::channel(None);
    let poller = Poller { handles, view, leader, accepted_key: None, refusals: 0 };
    tokio::select! {
        biased;
        lost = poller.run(offer) => lost,
        never = policy_sync::follow(handles, leader) => match never {},
        () = keep_copy(handles, offers) => None,
    }
}

/// Asks the leader for its SMInfo, again and again.
struct Poller<'a> {
    handles: &'a Handles,
    view: FabricView,
    leader: Peer,
    /// The M_Key that the leader last accepted.
    accepted_key: Option<Key>,
    /// The polls since then.
    refusals: usize,
}

impl Poller<'_> {
    /// `offer` gets the version of the state that an rsm master has to share.
    async fn run(mut self, offer: watch::Sender<Option<u64>>) -> Option<Guid> {
        let handles = self.handles;
        let began = Instant::now();
        let mut heard = began;
        let mut next_trap_at = began;
        let mut misses = 0u32;
        loop {
            let settings = handles.config().manager.clone();
            let asked = Instant::now();
            if let Some(claim) = self.ask(settings.poll_interval).await {
                let me = handles.claim();
                let was_master = self.leader.is(SmState::Master);
                self.leader.claim = Some(claim);
                heard = asked;
                misses = 0;
                // A leader that withholds its key has a new M_Key, and is still the leader.
                let is_foreign = !me.trusts(&claim) && claim.info.sm_key != Key(0);
                let is_master = self.leader.is(SmState::Master);
                if is_foreign || (!is_master && (was_master || began.elapsed() > ELECTION_WAIT)) {
                    return None;
                }
                policy_sync::hear(handles, &claim);
                policy_sync::meet(handles, &self.view.fabric, &self.leader);
                refresh_view(handles, &self.leader);
                match claim.hello {
                    _ if !is_master => {}
                    Some(hello) => {
                        offer.send_replace(Some(hello.replica));
                    }
                    None if me.outranks(&claim) && asked >= next_trap_at => {
                        peers::send_priority_trap(handles, &handles.snapshot().fabric, &self.leader);
                        next_trap_at = asked + PRIORITY_TRAP_INTERVAL;
                    }
                    None => {}
                }
            } else {
                misses += 1;
                self.view.detour([self.leader.port]);
                if misses >= settings.poll_retries.into() && self.is_lost(heard.elapsed()).await {
                    handles.change_role(RoleEvent::MasterLost { name: self.view.fabric.label(self.leader.port) });
                    return Some(self.leader.guid);
                }
            }
            sleep_until(asked + settings.poll_interval).await;
        }
    }

    /// The M_Key may be in the middle of a change, with only one of the two managers reloaded. So every other poll that
    /// follows a refusal has another key.
    fn next_key(&self) -> Key {
        let mut keys = peers::keys_to_try(self.handles, &self.view);
        let usual = self.accepted_key.unwrap_or(keys[0]);
        keys.retain(|&key| key != usual);
        if keys.is_empty() || self.refusals.is_multiple_of(2) { usual } else { keys[self.refusals / 2 % keys.len()] }
    }

    /// Two tries within one interval, so that a little loss is not even a missed poll.
    async fn ask(&mut self, interval: Duration) -> Option<Claim> {
        let key = self.next_key();
        let question = peers::question(self.handles, &self.leader);
        let timing = Timing { timeout: interval / 2, retries: 1 };
        let reply = peers::request(self.handles, &self.view, self.leader.port, key, question, Some(timing)).await;
        let claim = peers::claim_in(reply, &self.leader);
        if claim.is_some_and(|claim| !peers::is_withheld(&claim)) {
            self.accepted_key = Some(key);
            self.refusals = 0;
        } else {
            self.refusals += 1;
        }
        claim
    }

    /// Whether a leader that has missed its polls for this long is to be given up on. By then it has lost its lease.
    async fn is_lost(&mut self, silence: Duration) -> bool {
        if silence <= role::LEASE + role::RENEWAL {
            return false;
        }
        if self.leader.is_rsm() || silence >= FOREIGN_TIMEOUT {
            return true;
        }
        // The kernel clears IsSM when a manager dies, and that needs no more waiting. Silence by one route may only be
        // a cut cable, which a busy master has not told anyone of.
        for _ in 0..peers::ROUTES {
            if let Some(info) = peers::port_info(self.handles, &mut self.view, self.leader.port).await {
                return !info.capabilities.contains(Capabilities::IS_SM);
            }
            self.view.detour([self.leader.port]);
        }
        true
    }
}

/// Shows a change in the leader's state or policy in `status` and the log at once.
fn refresh_view(handles: &Handles, leader: &Peer) {
    let snapshot = handles.snapshot();
    let config = handles.config();
    let is_like = |peer: &Peer| peer.claim.zip(leader.claim).is_some_and(|(known, now)| known.is_like(&now));
    if !snapshot.peers.iter().any(is_like) || !Arc::ptr_eq(&snapshot.config, &config) {
        let start = Start::now(handles);
        let mut snapshot = Arc::unwrap_or_clone(snapshot);
        snapshot.config = config;
        snapshot.peers.retain(|peer| peer.port != leader.port);
        snapshot.peers.push(*leader);
        let snapshot = Arc::new(snapshot);
        handles.publisher.set_snapshot(snapshot.clone());
        report::conclude_now(handles, &snapshot, Cause::Election, start);
    }
}

/// Copies the master's saved state whenever that offers a version which this standby does not have.
async fn keep_copy(handles: &Handles, mut offers: watch::Receiver<Option<u64>>) {
    /// A master that is bringing the fabric up cannot be reached by LID yet, and that is not worth a warning.
    const FAILURES_TO_WARN: u32 = 10;
    let mut failures = 0;
    while offers.changed().await.is_ok() {
        let Some(version) = *offers.borrow_and_update() else { continue };
        if version == handles.replica.version(handles.state()) {
            continue;
        }
        let began = Instant::now();
        // The master may have given out LIDs since the fabric was read, and it tells every port its own.
        let local = handles.snapshot().fabric.local;
        let lid = peers::port_info(handles, &mut handles.snapshot().view(), local).await.map(|info| info.master_sm_lid);
        let master = handles.snapshot().gsi_address(lid.unwrap_or_default());
        match handles.replica.copy(master, handles.config().keys.sm_key).await {
            // Copying a state that changes all the time takes at most a fifth of the time.
            Ok(()) => {
                failures = 0;
                sleep(began.elapsed() * 4).await;
            }
            Err(cause) => {
                failures += 1;
                if failures == FAILURES_TO_WARN {
                    handles.events.record(Event::Manager(ManagerEvent::CannotCopyState { cause }));
                }
            }
        }
    }
}
