//! Talking to other managers.

use mad_io::Failure;
use mad_wire::smp::{Notice, PortInfo, SmControl, SmInfo, SmState, trap};
use mad_wire::{Address, Attribute, Class, Field, Guid, Key, Mad, Method, Packet};
use sm_core::election::{Claim, Peer};
use sm_core::fabric::{Fabric, PortId};

use crate::manager::Handles;
use crate::published::Mode;
use crate::sender::{FabricView, Target};

/// The other ports that have IsSM set, not yet asked.
pub(super) fn candidates(handles: &Handles, fabric: &Fabric) -> Vec<Peer> {
    let managers = fabric
        .end_ports()
        .filter(|(id, _, port)| port.is_manager() && (*id != fabric.local || handles.mode == Mode::Watch));
    managers.map(|(port, _, held)| Peer { port, guid: held.guid, lid: held.info.lid, claim: None }).collect()
}

/// A Get of SMInfo. A manager's own claim goes with it, so that an rsm master hears of it at once.
pub(super) fn question(handles: &Handles, to: &Peer) -> Mad {
    let (mad, mut me) = (Mad::get::<SmInfo>(Class::SubnDirected, 0), handles.claim());
    if handles.mode == Mode::Watch {
        return mad;
    }
    // Any host can set IsSM, so the key is shown only to one that has shown it first.
    if !to.claim.is_some_and(|claim| me.trusts(&claim)) {
        me.info.sm_key = Key(0);
    }
    me.write(mad)
}

/// An answer counts only from the port that was asked.
pub(super) fn claim_in(reply: Result<Mad, Failure>, peer: &Peer) -> Option<Claim> {
    reply.ok().map(|reply| Claim::read(&reply)).filter(|claim| claim.info.guid == peer.guid)
}

/// Asks every other manager for its SMInfo. `suspect` has just failed its polls, and gets only one more chance.
pub(crate) async fn survey(handles: &Handles, site: &mut FabricView, suspect: Option<Guid>) -> Vec<Peer> {
    let mut peers = candidates(handles, &site.fabric);
    for is_suspect in [true, false] {
        let sender = if is_suspect { handles.smps.sender().impatient() } else { handles.smps.sender() };
        let asked: Vec<(usize, Peer)> =
            peers.iter().copied().enumerate().filter(|(_, peer)| (Some(peer.guid) == suspect) == is_suspect).collect();
        let build = |_: &Fabric, (_, peer): &(usize, Peer)| Some((Target::Port(peer.port), question(handles, peer)));
        sender.run(site, asked, build, |_, (at, peer), reply| peers[at].claim = claim_in(reply, &peer)).await;
    }
    peers
}

/// A port's PortInfo as it is now, by one route.
pub(super) async fn port_info(handles: &Handles, site: &mut FabricView, id: PortId) -> Option<PortInfo> {
    let (mut sender, modifier) =
        (handles.smps.sender().impatient(), site.fabric.node(id.node)?.port_info_modifier(id.port));
    sender.send(site, (), Target::Port(id), Mad::get::<PortInfo>(Class::SubnDirected, modifier));
    Some(sender.next(site).await?.1.ok()?.attribute())
}

/// Sends a Set of SMInfo, in the state that the specification wants its sender to be in.
pub(super) async fn control(
    handles: &Handles,
    site: &mut FabricView,
    peer: &Peer,
    control: SmControl,
) -> Result<(), Failure> {
    let mut me = handles.claim();
    me.info.state = if control == SmControl::Acknowledge { SmState::Standby } else { SmState::Master };
    let mad = me.write(Mad::new(Class::SubnDirected, Method::Set, SmInfo::ID, control.code().into()));
    let mut sender = handles.smps.sender().impatient();
    sender.send(site, (), Target::Port(peer.port), mad);
    sender.next(site).await.map_or(Err(Failure::Silent), |((), result)| result.map(drop))
}

/// Has OpenSM look at this manager again, by the trap that reports a change of priority. Otherwise it would notice a
/// manager that outranks it only at its next periodic sweep, if it has any.
pub(super) fn nudge(handles: &Handles, fabric: &Fabric, peer: &Peer) {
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
