//! The M_Keys that ports may hold. Forgetting one would lock the manager out of those ports until they are reset.
//!
//! A manager that was down while the key changed twice has missed one. So managers tell each other their earlier keys.
//! The configured key is never sent that way: it is what each side has to show first.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use mad_wire::smp::{PortInfo, SmState};
use mad_wire::{Class, Key, Mad};
use sm_config::Config;
use sm_core::election::{Hello, Peer, RoleEvent};
use sm_core::fabric::{Fabric, FabricView, Port, PortId};
use sm_core::smp::Target;

use super::{Handles, peers};
use crate::events::{Event, ManagerEvent};
use crate::published::Blindness;
use crate::sender::Keyring;
use crate::state::SavedKeys;

/// How long a change of the M_Key waits for the disk.
pub(super) const DISK_TIMEOUT: Duration = Duration::from_secs(2);

/// Starts the keyring from the saved keys. Until the configured key is safe on disk, the one to give out is the last
/// that was.
pub(super) fn recall(handles: &Handles) {
    if let Some(last) = saved(handles).first() {
        *handles.smps.keyring().write() = Keyring::new(*last);
    }
}

fn saved(handles: &Handles) -> Vec<Key> {
    handles.store.load::<SavedKeys>().unwrap_or_default().keys().collect()
}

/// Notes every key that is configured, in any role. The master may have given a key out, and be gone, by the time that
/// a standby is restarted with the next one.
pub(super) async fn note_each_change(handles: &Handles) -> Infallible {
    let mut changes = handles.settings.changes();
    loop {
        let key = changes.borrow_and_update().keys.m_key;
        note(handles, key);
        if changes.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}

/// Adds `key` to those that are saved, and all of these to those that are tried.
fn note(handles: &Handles, key: Key) {
    let earlier = saved(handles).into_iter().filter(|&other| other != key);
    let keys = SavedKeys::of(std::iter::once(key).chain(earlier));
    handles.smps.keyring().write().remember(std::iter::once(key).chain(keys.keys()));
    if keys.keys().next().is_some() {
        handles.store.save(&keys);
    }
}

/// The key that this manager's own port is taken to hold.
pub(super) fn in_force(handles: &Handles) -> Key {
    handles.smps.keyring().read().key(Target::Port(handles.snapshot().fabric.local))
}

/// The saved keys but for the configured one, latest first.
pub(super) fn earlier(handles: &Handles) -> Vec<Key> {
    let configured = handles.config().keys.m_key;
    saved(handles).into_iter().filter(|&key| key != configured).collect()
}

/// Keeps a key that another manager has had, if there is room for it.
pub(super) fn learn(handles: &Handles, key: Key) {
    let known = saved(handles);
    if key == Key(0) || known.contains(&key) {
        return;
    }
    let keys = SavedKeys::of(known.into_iter().chain([key]));
    if keys.keys().any(|kept| kept == key) {
        handles.store.save(&keys);
        handles.smps.keyring().write().remember([key]);
    }
}

/// Takes the earlier key that a trusted manager offers, and gives the one that it asks for. `shown` is its SMP's M_Key.
pub(super) fn exchange(handles: &Handles, shown: Key, hello: &Hello) -> Key {
    let configured = handles.config().keys.m_key;
    if configured == Key(0) || shown != configured || hello.earlier_key_wanted == 0 {
        return Key(0);
    }
    let wanted = earlier(handles).get(usize::from(hello.earlier_key_wanted) - 1).copied();
    learn(handles, hello.earlier_key);
    wanted.unwrap_or(Key(0))
}

/// Gives the configuration to program. No port is moved to another M_Key before that key, and those that ports may
/// still hold, are safe on disk. A manager that is killed half-way then still finds its way into every port.
pub(super) async fn secure(handles: &Handles, mut config: Arc<Config>, fabric: &Fabric) -> Arc<Config> {
    let key = config.keys.m_key;
    note(handles, key);
    let before = handles.smps.keyring().read().keys.first().copied().unwrap_or(key);
    // A port with no key takes any.
    let saved = if key == Key(0) { Ok(()) } else { handles.store.flush_within(DISK_TIMEOUT).await };
    match saved {
        Err(cause) if before != key => {
            handles.events.record(Event::Manager(ManagerEvent::MKeyNotChanged { cause }));
            Arc::make_mut(&mut config).keys.m_key = before;
        }
        saved => {
            // Ports may hold this key already, so going without it could open them to anyone.
            if let Err(cause) = saved {
                handles.events.record(Event::Manager(ManagerEvent::MKeyNotSaved { cause }));
            }
            handles.smps.keyring().write().change_to(key, fabric);
        }
    }
    config
}

/// At protection level 1 a port answers any Get, but shows its M_Key only to whoever has it.
fn hides_key(port: &Port) -> bool {
    port.info.m_key_protect_bits > 0 && port.info.m_key == Key(0)
}

/// Finds out whether the devices that could be read would take this manager's Sets.
///
/// A port whose M_Key is 0 looks the same as one that hides it. So this gives an error only where there is more to go
/// by: another manager is master, or this one has been master and found its Sets dropped.
pub(super) async fn check_access(handles: &Handles, view: &FabricView, peers: &[Peer]) -> Result<(), Blindness> {
    let fabric = &view.fabric;
    let hiding: Vec<PortId> =
        fabric.end_ports().filter(|(_, node, port)| node.is_switch() && hides_key(port)).map(|(id, ..)| id).collect();
    let own = fabric.port(fabric.local).is_some_and(hides_key).then_some(fabric.local);
    let are_most_hiding = hiding.len() * 2 > view.directed_routes.switch_count();
    let example_switch = if are_most_hiding { hiding.first().copied() } else { None };
    let is_refused_by = |peer: &Peer| {
        peer.is(SmState::Master) && !peer.is_rsm() && peer.claim.is_some_and(|it| it.info.sm_key == Key(0))
    };
    if handles.published.role().is_locked_out || peers.iter().any(is_refused_by) {
        for id in own.into_iter().chain(example_switch) {
            if !has_key_of(handles, view, id).await {
                return Err(Blindness::LockedOut { example: fabric.label(id) });
            }
        }
    }
    handles.change_role(RoleEvent::AccessRegained);
    Ok(())
}

async fn has_key_of(handles: &Handles, view: &FabricView, id: PortId) -> bool {
    let keys = handles.smps.keyring().read().keys.clone();
    for key in keys {
        let mad = Mad::get::<PortInfo>(Class::SubnDirected, id.port.0.into());
        let reply = peers::request(handles, view, id, key, mad, None).await;
        if reply.is_ok_and(|reply| reply.attribute::<PortInfo>().m_key != Key(0)) {
            return true;
        }
    }
    false
}
