//! Which managers there are, and in what state.

use std::collections::BTreeMap;
use std::time::Duration;

use mad_wire::smp::{SmInfo, SmState};
use mad_wire::{Class, Mad};
use sm_api::{Manager, Managers};
use sm_core::Snapshot;
use sm_core::fabric::PortId;
use sm_core::smp::Target;
use tokio::time::timeout;

use crate::control::Handles;
use crate::control::queues::Caller;
use crate::control::views::port;
use crate::control::{Answer, Control, discovered, json};
use crate::published::Mode;

/// Scripts poll the state during a failover, so a dead peer must not slow the answer.
const FRESH_WITHIN: Duration = Duration::from_millis(50);
/// A watcher takes no part in elections, so all that it knows of the managers comes from asking them now.
const WATCHER_TIMEOUT: Duration = Duration::from_secs(10);

/// What each manager last said, if it answered.
type Heard = BTreeMap<PortId, Option<SmInfo>>;

pub fn state_name(state: SmState) -> String {
    match state {
        SmState::NotActive => "NOT_ACTIVE".into(),
        state => state.to_string().to_uppercase(),
    }
}

pub fn heard(snapshot: &Snapshot) -> Heard {
    snapshot.peers.iter().map(|peer| (peer.port, peer.claim.map(|claim| claim.info))).collect()
}

/// The local one first.
pub fn describe(handles: &Handles, snapshot: &Snapshot, mut heard: Heard) -> Vec<Manager> {
    let fabric = &snapshot.fabric;
    if handles.published.mode() != Mode::Watch {
        heard.insert(fabric.local, Some(handles.published.claim().info));
    }
    let manager = |(id, info): (PortId, Option<SmInfo>)| {
        let known = fabric.port(id)?;
        Some(Manager {
            port: port(fabric, id),
            port_guid: known.guid,
            lid: known.info.lid,
            local: id == fabric.local,
            state: info.map_or_else(|| "SILENT".into(), |info| state_name(info.state)),
            priority: info.map(|info| info.priority),
            activity_count: info.map(|info| info.act_count),
        })
    };
    let mut managers: Vec<Manager> = heard.into_iter().filter_map(manager).collect();
    managers.sort_by_key(|manager| !manager.local);
    managers
}

impl Control {
    pub async fn managers(&self, caller: Caller) -> Answer {
        let watching = self.handles.published.mode() == Mode::Watch;
        let snapshot = if watching { discovered(&self.handles)? } else { self.handles.published.snapshot() };
        let fabric = &snapshot.fabric;
        let mut heard = heard(&snapshot);
        if watching && fabric.port(fabric.local).is_some_and(|port| port.is_manager()) {
            heard.entry(fabric.local).or_default();
        }
        let ask_again = async {
            let _turn = self.queues.devices(caller).await;
            let ports: Vec<PortId> = heard.keys().copied().collect();
            let get = |_: &_, &id: &PortId| Some((Target::Port(id), Mad::get::<SmInfo>(Class::SubnDirected, 0)));
            let sender = self.handles.smps.sender().single_route();
            let note = |_: &mut _, id, reply: Result<Mad, _>| {
                heard.insert(id, reply.ok().map(|mad| mad.attribute()));
            };
            sender.run(&mut snapshot.view(), ports, get, note).await;
        };
        let _ = timeout(if watching { WATCHER_TIMEOUT } else { FRESH_WITHIN }, ask_again).await;
        let managers = describe(&self.handles, &snapshot, heard);
        let state = match managers.first().filter(|manager| manager.local) {
            Some(local) => local.state.clone(),
            None if watching => "NONE".into(),
            None => state_name(self.handles.published.state()),
        };
        json(Managers { state, managers })
    }
}
