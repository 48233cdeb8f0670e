//! Talking to other managers.

use mad_io::{Failure, Priority, Recipient, Timing};
use mad_wire::smp::{Notice, PortInfo, SmControl, SmInfo, SmState, trap};
use mad_wire::{Address, Attribute, Class, Field, Guid, Key, Mad, Method, Packet};
use sm_core::election::{Claim, Peer};
use sm_core::fabric::{Fabric, FabricView, PortId};
use sm_core::smp::Target;

use super::{Handles, m_keys};
use crate::published::Mode;
use crate::settings::timing;
use crate::state::SavedKeys;

/// The routes to try before a manager counts as silent.
pub(super) const ROUTES: usize = 3;

/// The other ports that have IsSM set, not yet asked.
fn candidates(handles: &Handles, fabric: &Fabric) -> Vec<Peer> {
    let is_other = |id: PortId| id != fabric.local || handles.mode == Mode::Watch;
    let managers = fabric.end_ports().filter(|(id, _, port)| port.is_manager() && is_other(*id));
    managers
        .map(|(port, _, held)| Peer { port, guid: held.guid, lid: held.info.lid, claim: None, lacks_m_key: false })
        .collect()
}

/// Addresses an SMP to a port by its directed route. `None` if there is no route.
pub(super) fn packet(view: &FabricView, id: PortId, key: Key, mad: Mad) -> Option<Packet> {
    let path = view.directed_routes.to(&view.fabric, id)?;
    Some(Packet { address: Address::DIRECTED, mad: mad.along(&path).with_m_key(key) })
}

/// One SMP with a chosen M_Key, by one route. It goes ahead of sweeps, since the role may depend on it.
pub(super) async fn request(
    handles: &Handles,
    view: &FabricView,
    id: PortId,
    key: Key,
    mad: Mad,
    own_timing: Option<Timing>,
) -> Result<Mad, Failure> {
    let packet = packet(view, id, key, mad).ok_or(Failure::Silent)?;
    let mut batch = handles.client.batch_with(1, own_timing.unwrap_or(timing(&handles.config())));
    batch.push_at(Priority::Repair, (), Recipient::Node(id.node.0), packet);
    batch.next().await.map_or(Err(Failure::Silent), |((), result)| result)
}

/// What this manager tells another of itself.
fn claim_for(handles: &Handles, to: &Peer) -> Claim {
    let mut me = handles.claim();
    // Any host can set IsSM, so the key is shown only to one that has shown it first.
    if !to.claim.is_some_and(|claim| me.trusts(&claim)) {
        me.info.sm_key = Key(0);
    }
    me
}

/// A Get of SMInfo. A manager's own claim goes with it, so that an rsm master hears of it at once.
pub(super) fn question(handles: &Handles, to: &Peer) -> Mad {
    let mad = Mad::get::<SmInfo>(Class::SubnDirected, 0);
    if handles.mode == Mode::Watch { mad } else { claim_for(handles, to).write(mad) }
}

/// An answer counts only from the port that was asked.
pub(super) fn claim_in(reply: Result<Mad, Failure>, peer: &Peer) -> Option<Claim> {
    reply.ok().map(|reply| Claim::read(&reply)).filter(|claim| claim.info.guid == peer.guid)
}

/// The keys that another manager may accept: the one in force, the configured one, and then the earlier ones.
pub(super) fn keys_to_try(handles: &Handles, view: &FabricView) -> Vec<Key> {
    let keyring = handles.smps.keyring().read();
    let mut keys = vec![keyring.key(Target::Port(view.fabric.local))];
    for &key in [handles.config().keys.m_key].iter().chain(&keyring.keys) {
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    keys
}

/// A manager that does not accept the M_Key of a Get may still answer, without its SM_Key and its `Hello`.
pub(super) fn is_withheld(claim: &Claim) -> bool {
    claim.info.sm_key == Key(0) && claim.hello.is_none()
}

/// Asks every other manager for its SMInfo. `suspect` has just failed its polls, and gets only one more chance.
pub(super) async fn ask_all(handles: &Handles, mut view: FabricView, suspect: Option<Guid>) -> Vec<Peer> {
    let mut peers = candidates(handles, &view.fabric);
    let keys = keys_to_try(handles, &view);
    let mut accepted: Vec<Option<Key>> = vec![None; peers.len()];
    let mut open: Vec<usize> = (0..peers.len()).collect();
    for round in 0..ROUTES.max(keys.len()) {
        let key = keys[round % keys.len()];
        let mut batch = handles.client.batch(peers.len());
        for &at in &open {
            if let Some(packet) = packet(&view, peers[at].port, key, question(handles, &peers[at])) {
                batch.push_at(Priority::Normal, at, Recipient::Node(peers[at].port.node.0), packet);
            }
        }
        while let Some((at, reply)) = batch.next().await {
            let Some(claim) = claim_in(reply, &peers[at]) else { continue };
            peers[at].claim = Some(claim);
            accepted[at] = (!is_withheld(&claim)).then_some(key);
        }
        let has_other_key = round + 1 < keys.len();
        open.retain(|&at| match peers[at].claim {
            Some(_) => accepted[at].is_none() && has_other_key,
            None => Some(peers[at].guid) != suspect,
        });
        if open.is_empty() {
            break;
        }
        view.detour(open.iter().filter(|&&at| peers[at].claim.is_none()).map(|&at| peers[at].port));
    }
    for (peer, accepted) in peers.iter_mut().zip(accepted) {
        // The first key may have been lost on the way, or the manager may have only just started.
        let is_in_doubt = accepted.is_some_and(|key| key != keys[0]) && handles.state() == SmState::Master;
        let accepts_key_in_force =
            accepted == Some(keys[0]) || is_in_doubt && accepts(handles, &view, peer, keys[0]).await;
        peer.lacks_m_key = lacks_m_key(handles, peer, keys[0], accepts_key_in_force);
        exchange_earlier_keys(handles, &view, peer).await;
    }
    peers
}

async fn accepts(handles: &Handles, view: &FabricView, peer: &Peer, key: Key) -> bool {
    let reply = request(handles, view, peer.port, key, question(handles, peer), None).await;
    claim_in(reply, peer).is_some_and(|claim| !is_withheld(&claim))
}

/// Only the master knows for sure which key is in force.
fn lacks_m_key(handles: &Handles, peer: &Peer, in_force: Key, accepts_it: bool) -> bool {
    if peer.claim.and_then(|claim| claim.hello).is_some_and(|hello| hello.is_locked_out) {
        return true;
    }
    // From level 1 a manager withholds its SM_Key from an SMP with the wrong M_Key, and from level 2 it drops that SMP.
    let least_level = if peer.claim.is_some() { 1 } else { 2 };
    let is_protected = in_force != Key(0) && handles.config().keys.m_key_protection >= least_level;
    handles.state() == SmState::Master && is_protected && !accepts_it
}

/// Tells a trusted rsm manager this one's earlier M_Keys, and learns its own, once it has accepted the configured key.
/// Below protection level 1 there is no need, since any port shows its key.
async fn exchange_earlier_keys(handles: &Handles, view: &FabricView, peer: &Peer) {
    let keys = handles.config().keys.clone();
    let is_trusted = peer.claim.is_some_and(|claim| claim.hello.is_some() && handles.claim().trusts(&claim));
    let is_needed = keys.m_key != Key(0) && keys.m_key_protection > 0 && handles.mode != Mode::Watch;
    if !is_trusted || !is_needed || !accepts(handles, view, peer, keys.m_key).await {
        return;
    }
    let mut offers = m_keys::earlier(handles).into_iter();
    for number in 1..=SavedKeys::KEPT {
        let offer = offers.next();
        let mut me = claim_for(handles, peer);
        if let Some(hello) = &mut me.hello {
            hello.earlier_key_wanted = number as u8;
            hello.earlier_key = offer.unwrap_or(Key(0));
        }
        let mad = me.write(Mad::get::<SmInfo>(Class::SubnDirected, 0));
        let reply = request(handles, view, peer.port, keys.m_key, mad, None).await;
        let Some(hello) = claim_in(reply, peer).and_then(|claim| claim.hello) else { return };
        m_keys::learn(handles, hello.earlier_key);
        if offer.is_none() && hello.earlier_key == Key(0) {
            return;
        }
    }
}

/// Asks one manager again, by one route.
pub(super) async fn ask(handles: &Handles, view: &FabricView, peer: &mut Peer) {
    for key in keys_to_try(handles, view).into_iter().take(2) {
        peer.claim = claim_in(request(handles, view, peer.port, key, question(handles, peer), None).await, peer);
        if peer.claim.is_some_and(|claim| !is_withheld(&claim)) {
            return;
        }
    }
}

/// Whether the manager that this port was last told of answers, although discovery has not found it.
pub(super) async fn is_master_unseen(handles: &Handles, view: &FabricView) -> bool {
    let fabric = &view.fabric;
    let Some(lid) = fabric.port(fabric.local).filter(|port| port.is_active()).map(|port| port.info.master_sm_lid)
    else {
        return false;
    };
    if !lid.is_unicast() || fabric.end_ports().any(|(_, _, port)| port.info.lid == lid) {
        return false;
    }
    let key = handles.smps.keyring().read().key(Target::Port(fabric.local));
    let mut batch = handles.client.batch(1);
    let packet = Packet { address: Address::smp(lid), mad: Mad::get::<SmInfo>(Class::SubnLid, 0).with_m_key(key) };
    batch.push_at(Priority::Repair, (), Recipient::Node(0), packet);
    batch.next().await.is_some_and(|((), reply)| reply.is_ok())
}

/// A port's PortInfo as it is now, by one route.
pub(super) async fn port_info(handles: &Handles, view: &mut FabricView, id: PortId) -> Option<PortInfo> {
    let modifier = view.fabric.node(id.node)?.port_info_modifier(id.port);
    let mut sender = handles.smps.sender().single_route();
    sender.send(view, (), Target::Port(id), Mad::get::<PortInfo>(Class::SubnDirected, modifier));
    Some(sender.next(view).await?.1.ok()?.attribute())
}

/// Sends a Set of SMInfo, in the state that the specification wants its sender to be in.
pub(super) async fn control(
    handles: &Handles,
    view: &FabricView,
    peer: &Peer,
    control: SmControl,
) -> Result<(), Failure> {
    let mut me = handles.claim();
    me.info.state = if control == SmControl::Acknowledge { SmState::Standby } else { SmState::Master };
    let mad = me.write(Mad::new(Class::SubnDirected, Method::Set, SmInfo::ID, control.code().into()));
    let mut result = Err(Failure::Silent);
    for key in keys_to_try(handles, view).into_iter().take(2) {
        result = request(handles, view, peer.port, key, mad.clone(), None).await.map(drop);
        if result != Err(Failure::Silent) {
            break;
        }
    }
    result
}

/// Has OpenSM look at this manager again, by the trap that reports a change of priority. Otherwise it would notice a
/// manager that outranks it only at its next periodic sweep, if it has any.
pub(super) fn send_priority_trap(handles: &Handles, fabric: &Fabric, peer: &Peer) {
    const INFORMATIONAL: u8 = 4;
    const OTHER_LOCAL_CHANGES: u8 = 1;
    const PRIORITY_CHANGED: u16 = 8;
    let (Some(node), Some(port)) = (fabric.node(fabric.local.node), fabric.port(fabric.local)) else { return };
    let mut notice = Notice {
        is_generic: true,
        severity: INFORMATIONAL,
        producer_type: node.info.node_type.code().into(),
        trap_number: trap::LOCAL_CHANGE,
        issuer_lid: port.info.lid,
        ..Notice::default()
    };
    port.info.lid.put(&mut notice.details, 16, 16);
    OTHER_LOCAL_CHANGES.put(&mut notice.details, 40, 8);
    port.info.capabilities.put(&mut notice.details, 48, 32);
    PRIORITY_CHANGED.put(&mut notice.details, 80, 16);
    if port.info.lid.is_unicast() && peer.lid.is_unicast() {
        let mad = Mad::new(Class::SubnLid, Method::Trap, Notice::ID, 0).with(&notice);
        handles.client.respond(&Packet { address: Address::smp(peer.lid), mad });
    }
}
