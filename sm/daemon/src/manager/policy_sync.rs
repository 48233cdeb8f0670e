//! Keeping the managers' policies the same: the master gathers what the others have, and the standbys follow it.

use std::convert::Infallible;
use std::time::Duration;

use mad_wire::smp::SmState;
use mad_wire::{Guid, PortNum};
use sm_api::Standby;
use sm_core::election::{self, Claim, Hello, Peer};
use sm_core::fabric::{Fabric, FabricView, PortId};
use tokio::time::{Instant, sleep, timeout};

use super::{Handles, peers, policy_transfer};
use crate::blocking::blocking;
use crate::events::{Event, ManagerEvent};
use crate::policy::{Awaited, Managers, Offer};
use crate::settings::Settings;

/// How long a manager waits for its own disk, before it goes on without another's policy.
const DISK_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an edit waits for the standbys.
const STANDBY_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const FAILURES_TO_WARN: u32 = 3;

/// What a trusted rsm manager has said.
fn hello_of(handles: &Handles, claim: Option<Claim>) -> Option<Hello> {
    claim.filter(|claim| handles.claim().trusts(claim))?.hello
}

/// Notes what a master has said to this standby.
pub(super) fn hear(handles: &Handles, claim: &Claim) {
    if claim.info.state == SmState::Master
        && let Some(hello) = hello_of(handles, Some(*claim))
    {
        handles.settings.shared().hear_master(claim.info.guid, hello, handles.settings.policy_digest());
    }
}

/// Records a trusted rsm manager among those that share the policy.
pub(super) fn meet(handles: &Handles, fabric: &Fabric, peer: &Peer) {
    if let Some(hello) = hello_of(handles, peer.claim) {
        handles.settings.shared().meet(peer.guid, fabric.label(peer.port), &hello);
    }
}

/// Fetches a manager's policy and passes it to `take`, which may wait for the disk.
async fn take_in<T: Send + 'static>(
    handles: &Handles,
    view: FabricView,
    (peer, hello): (&Peer, Hello),
    take: fn(&Settings, Offer) -> Result<T, String>,
) -> Result<T, String> {
    let offer = policy_transfer::fetch(handles, view, peer, hello.policy_digest).await?;
    let settings = handles.settings.clone();
    let taken = timeout(DISK_TIMEOUT, blocking(move || take(&settings, offer))).await;
    taken.map_err(|_| "this manager's disk does not answer")?
}

/// What has come of asking the other managers for their policies.
#[derive(Default)]
pub(super) struct Gathered {
    /// Whether they have changed the partitions in force.
    pub is_change: bool,
    /// Those whose policy may be later, and could not be read.
    pub unread: Vec<(Awaited, String)>,
}

/// Takes in the changes that other managers have and this master lacks. Of two masters, only the one that stays does
/// that, once the other has handed over. Two merges of the same changes could be in conflict with each other.
pub(super) async fn gather(handles: &Handles, view: &FabricView, peers: &[Peer]) -> Gathered {
    let shared = handles.settings.shared();
    let mut gathered = Gathered::default();
    if !shared.is_shared() || !election::is_undisputed(&handles.claim(), peers) {
        return gathered;
    }
    for peer in peers {
        meet(handles, &view.fabric, peer);
        let Some(hello) = hello_of(handles, peer.claim) else { continue };
        let is_awaited = shared.awaited().is_some_and(|awaited| awaited.manager == peer.guid);
        if !hello.shares_policy() {
            if is_awaited && hello.policy_digest == handles.settings.policy_digest() {
                handles.settings.end_doubt();
            }
        } else if shared.local_policy().history.has_had_stamp(hello.policy_stamp) {
            if is_awaited {
                handles.settings.end_doubt();
            }
        } else if !shared.has_judged(hello.policy_stamp) {
            match take_in(handles, view.clone(), (peer, hello), Settings::join).await {
                Ok(is_change) => gathered.is_change |= is_change,
                Err(cause) => {
                    gathered.unread.push((Awaited { manager: peer.guid, digest: hello.policy_digest }, cause))
                }
            }
        }
    }
    gathered
}

/// Finds out, before a new master's first Set, which policy is the latest or that it cannot know.
pub(super) async fn begin_term(handles: &Handles, view: &FabricView, peers: &[Peer]) {
    let shared = handles.settings.shared();
    let is_absent = |guid: &Guid| !peers.iter().any(|peer| peer.guid == *guid && peer.claim.is_some());
    shared.begin_term(last_master(handles, &view.fabric).filter(is_absent));
    for (awaited, cause) in gather(handles, view, peers).await.unread {
        warn(handles, awaited.manager, cause);
        shared.update_managers(|managers| managers.awaited = Some(awaited));
    }
    handles.settings.refresh_doubt();
}

pub(super) fn warn(handles: &Handles, manager: Guid, cause: String) {
    let name = handles.settings.shared().managers().name_of(manager);
    handles.events.record(Event::Manager(ManagerEvent::CannotCopyPolicy { name, cause }));
}

/// The other manager that this one's switch takes for the master.
fn last_master(handles: &Handles, fabric: &Fabric) -> Option<Guid> {
    let known = handles.settings.shared().managers().known;
    if known.is_empty() {
        return None;
    }
    // The manager's own port may have been reset with its host.
    let switch = fabric.peer(fabric.local).filter(|peer| fabric.switch(peer.node).is_some());
    let witness = switch.map_or(fabric.local, |switch| PortId::new(switch.node, PortNum::MANAGEMENT));
    let lid = fabric.port(witness)?.info.master_sm_lid;
    let lids = handles.store.saved().lid_map;
    if let Some(guid) = known.into_keys().find(|guid| lids.get(guid) == Some(&lid)) {
        return Some(guid);
    }
    let own = fabric.port(fabric.local)?;
    if !lid.is_unicast() || own.info.lid == lid || lids.get(&own.guid) == Some(&lid) {
        return None;
    }
    let holder = fabric.end_ports().find(|(.., port)| port.info.lid == lid).map(|(.., port)| port.guid);
    let last_holder = || lids.iter().find(|(_, held)| **held == lid).map(|(guid, _)| *guid);
    Some(holder.or_else(last_holder).unwrap_or(Managers::UNKNOWN))
}

/// Copies the policy of `leader` whenever that shows another one, or knows of other managers.
pub(super) async fn follow(handles: &Handles, leader: Peer) -> Infallible {
    let shared = handles.settings.shared();
    let mut failures = 0;
    // Beside a master that shares nothing, this manager's file is all that it has to go by.
    let is_sharing = hello_of(handles, leader.claim).is_some_and(|hello| hello.shares_policy());

    shared.update_managers(|managers| managers.was_standby = is_sharing);
    let mut copied_roster = None;
    loop {
        shared.master_heard.notified().await;
        let Some(hello) = shared.heard().filter(|heard| heard.master == leader.guid).map(|heard| heard.hello) else {
            continue;
        };
        let knows_all = hello.roster == shared.roster() || copied_roster == Some(hello.roster);
        let is_same = knows_all
            && hello.policy_stamp == shared.shown_stamp()
            && hello.doubts_policy == shared.awaited().is_some();
        let is_ahead =
            hello.policy_stamp != shared.stamp() && shared.local_policy().history.has_had_stamp(hello.policy_stamp);
        if hello.shares_policy() && !is_same && !is_ahead {
            let began = Instant::now();
            match take_in(handles, handles.snapshot().view(), (&leader, hello), Settings::follow).await {
                Ok(true) => {
                    failures = 0;
                    copied_roster = Some(hello.roster);
                }
                // This manager has changes of its own, which the master is about to fetch.
                Ok(false) => sleep(began.elapsed() * 4).await,
                Err(cause) => {
                    failures += 1;
                    if failures == FAILURES_TO_WARN {
                        warn(handles, leader.guid, cause);
                    }
                    // A restart must not forget that the master has a later policy.
                    shared.save_managers();
                    sleep(RETRY_AFTER).await;
                }
            }
        }
        // Hearing a master begins or ends a doubt, whether or not anything was copied. It counts only now, so that an
        // edit which is copied at once does not make the policy provisional for a moment.
        handles.settings.refresh_doubt();
        if !hello.shares_policy() {
            shared.save_managers();
        }
    }
}

/// Why a manager that has said `claim` would not program this one's policy. `None` if it would.
fn why_policy_differs(handles: &Handles, claim: Option<Claim>) -> Option<&'static str> {
    let Some(claim) = claim else { return Some("it does not answer") };
    let is_same = |hello: Hello| hello.policy_digest == handles.settings.policy_digest();
    let stamp = handles.settings.shared().stamp();
    let has_exclusive = || handles.config().policy.partitions.iter().any(|partition| partition.exclusive);
    match claim.hello {
        _ if !handles.claim().trusts(&claim) => Some("it has another SM_Key or M_Key"),
        None => Some("it is not rsm, and reads only its own file"),
        Some(hello) if !hello.shares_policy() && has_exclusive() => {
            Some("it runs an earlier rsm, which refuses a file that marks a partition as exclusive")
        }
        Some(hello) if !hello.shares_policy() && is_same(hello) => None,
        Some(hello) if !hello.shares_policy() => Some("it runs an earlier rsm, and its own file has other partitions"),
        Some(hello) if hello.policy_stamp != stamp => Some("it has not copied and saved the policy yet"),
        Some(_) => None,
    }
}

/// Why a manager cannot take the policy in force when it takes over. One that shares its policy asks for it then.
pub(super) fn why_unfit(handles: &Handles, successor: &Peer) -> Option<&'static str> {
    let can_ask = hello_of(handles, successor.claim).is_some_and(|hello| hello.shares_policy());
    if can_ask || !handles.settings.shared().is_shared() {
        return None;
    }
    why_policy_differs(handles, successor.claim)
        .or(Some("it runs an earlier rsm, although its own file has the same ones now"))
}

pub(crate) async fn successor(handles: &Handles) -> Option<(String, Option<&'static str>)> {
    let snapshot = handles.snapshot();
    if handles.state() != SmState::Master {
        return None;
    }
    let mut peers = snapshot.peers.clone();
    for peer in peers.iter_mut().filter(|peer| peer.claim.is_some()) {
        peers::ask(handles, &snapshot.view(), peer).await;
    }
    let successor = election::successor(&handles.claim(), &peers)?;
    Some((snapshot.fabric.label(successor.port), why_unfit(handles, &successor)))
}

/// Tells each standby of the policy in force, and waits until it has that on its disk. It lists every manager that is
/// known, also those that are away.
pub(crate) async fn await_standbys(handles: &Handles) -> Vec<Standby> {
    let snapshot = handles.snapshot();
    let began = Instant::now();
    let view = snapshot.view();
    let mut peers = snapshot.peers.clone();
    let mut waiting: Vec<usize> = (0..peers.len()).collect();
    while !waiting.is_empty() && began.elapsed() < STANDBY_TIMEOUT {
        for &at in &waiting {
            peers::ask(handles, &view, &mut peers[at]).await;
        }
        waiting.retain(|&at| {
            let is_copying = hello_of(handles, peers[at].claim).is_some_and(|hello| hello.shares_policy());
            is_copying && !peers[at].is(SmState::NotActive) && why_policy_differs(handles, peers[at].claim).is_some()
        });
        if !waiting.is_empty() {
            sleep((began.elapsed() / 16).max(Duration::from_millis(1))).await;
        }
    }
    let standby = |name, port_guid, obstacle: Option<&str>| Standby {
        name,
        port_guid,
        has_policy: obstacle.is_none(),
        reason: obstacle.map(String::from),
    };
    let mut standbys = Vec::new();
    for peer in &peers {
        standbys.push(standby(snapshot.fabric.label(peer.port), peer.guid, why_policy_differs(handles, peer.claim)));
    }
    let managers = handles.settings.shared().managers();
    for &guid in managers.known.keys().filter(|&&guid| peers.iter().all(|peer| peer.guid != guid)) {
        standbys.push(standby(managers.name_of(guid), guid, Some("it is not running, or out of reach")));
    }
    standbys
}
