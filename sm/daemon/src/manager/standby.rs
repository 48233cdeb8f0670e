//! Role by: polling the master, and keeping a copy of its state.

use std::sync::Arc;
use std::time::Duration;

use mad_io::Timing;
use mad_wire::smp::{Capabilities, SmState};
use mad_wire::{Address, Guid, Key, Packet};
use sm_core::election::{Claim, Peer};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::{lease, peers, set_state};
use crate::manager::Handles;
use crate::manager::observe::{Start, conclude};
use crate::sender::{FabricView, Target};

/// OpenSM answers SMInfo under the lock that its sweeps hold, so its silence says less than rsm's.
const FOREIGN_PATIENCE: Duration = Duration::from_secs(8);
/// How long to wait for a manager of higher rank to become master, before looking at the whole fabric again.
const INTERREGNUM: Duration = Duration::from_secs(1);
const NUDGE_INTERVAL: Duration = Duration::from_secs(2);

/// Follows `leader` until it is time for a new election. It gives the leader's GUID if that went silent.
pub(super) async fn follow(handles: &Handles, site: FabricView, leader: Peer) -> Option<Guid> {
    let (offer, offers) = watch::channel(None);
    tokio::select! {
        biased;
        lost = poll(handles, site, leader, offer) => lost,
        () = keep_copy(handles, offers) => None,
    }
}

async fn poll(
    handles: &Handles,
    mut site: FabricView,
    mut leader: Peer,
    offer: watch::Sender<Option<u64>>,
) -> Option<Guid> {
    let began = Instant::now();
    let (mut heard, mut misses, mut nudge_at) = (began, 0u32, began);
    loop {
        let (settings, asked) = (handles.config().manager.clone(), Instant::now());
        match ask(handles, &site, &leader, settings.poll_interval).await {
            Some(claim) => {
                let (me, was_master) = (handles.claim(), leader.is(SmState::Master));
                leader.claim = Some(claim);
                (heard, misses) = (asked, 0);
                // A leader that withholds its key has a new M_Key, and is still the leader.
                let is_foreign = !me.trusts(&claim) && claim.info.sm_key != Key(0);
                let is_master = leader.is(SmState::Master);
                if is_foreign || !is_master && (was_master || began.elapsed() > INTERREGNUM) {
                    return None;
                }
                refresh_view(handles, &leader);
                match claim.hello {
                    _ if !is_master => {}
                    Some(hello) => drop(offer.send_replace(Some(hello.replica))),
                    None if me.outranks(&claim) && asked >= nudge_at => {
                        peers::nudge(handles, &handles.snapshot().fabric, &leader);
                        nudge_at = asked + NUDGE_INTERVAL;
                    }
                    None => {}
                }
            }
            None => {
                misses += 1;
                site.detour(leader.port);

                if misses >= settings.poll_retries.into()
                    && heard.elapsed() > lease::LEASE + lease::RENEWAL
                    && (leader.is_rsm()
                        || heard.elapsed() >= FOREIGN_PATIENCE
                        || !still_holds_port(handles, &mut site, &leader).await)
                {
                    set_state(
                        handles,
                        SmState::Discovering,
                        &format!("{} does not answer", site.fabric.label(leader.port)),
                    );
                    return Some(leader.guid);
                }
            }
        }
        sleep_until(asked + settings.poll_interval).await;
    }
}

/// Two tries within one interval, so that a little loss is not even a missed poll.
async fn ask(handles: &Handles, site: &FabricView, leader: &Peer, interval: Duration) -> Option<Claim> {
    let path = site.paths.to(&site.fabric, leader.port)?;
    let target = Target::Port(leader.port);
    let key = handles.smps.keyring().read().key(target);
    let mad = peers::question(handles, leader).along(&path).with_m_key(key);
    let mut batch = handles.client.batch_with(1, Timing { timeout: interval / 2, retries: 1 });
    batch.push((), 0, Packet { address: Address::DIRECTED, mad });
    let claim = peers::claim_in(batch.next().await?.1, leader);
    // The M_Key may be in the middle of a change, with only one of the two managers reloaded.
    if claim.is_none_or(|claim| claim.info.sm_key == Key(0)) {
        let mut keyring = handles.smps.keyring().write();
        keyring.remember([handles.config().keys.m_key]);
        keyring.try_after(target, key);
    }
    claim
}

/// The kernel clears IsSM when a manager dies, and that needs no more waiting.
async fn still_holds_port(handles: &Handles, site: &mut FabricView, leader: &Peer) -> bool {
    peers::port_info(handles, site, leader.port)
        .await
        .is_some_and(|info| info.capabilities.contains(Capabilities::IS_SM))
}

/// Shows a change in the leader's state or policy in `status` and the log at once.
fn refresh_view(handles: &Handles, leader: &Peer) {
    let is_like = |peer: &Peer| peer.claim.zip(leader.claim).is_some_and(|(known, now)| known.is_like(&now));
    let (snapshot, config) = (handles.snapshot(), handles.config());
    if !snapshot.peers.iter().any(is_like) || !Arc::ptr_eq(&snapshot.config, &config) {
        let (start, mut snapshot) = (Start::now(handles, "election"), Arc::unwrap_or_clone(snapshot));
        snapshot.config = config;
        snapshot.peers.retain(|peer| peer.port != leader.port);
        snapshot.peers.push(*leader);
        handles.publisher.set_snapshot(Arc::new(snapshot));
        conclude(handles, start);
    }
}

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
        let lid = peers::port_info(handles, &mut FabricView::of(&handles.snapshot()), local)
            .await
            .map(|info| info.master_sm_lid);
        match handles
            .replica
            .copy(handles.snapshot().gsi_address(lid.unwrap_or_default()), handles.config().keys.sm_key)
            .await
        {
            // Copying a state that changes all the time takes at most a fifth of the time.
            Ok(()) => {
                failures = 0;
                sleep(began.elapsed() * 4).await;
            }
            Err(why) => {
                failures += 1;
                if failures == FAILURES_TO_WARN {
                    handles.events.warning(
                        "standby",
                        format!("cannot copy the master's state: {why}. A takeover would lose its groups"),
                    );
                }
            }
        }
    }
}
