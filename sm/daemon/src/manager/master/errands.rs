//! The master's errands. They wait on nodes that may be silent, so they run beside it and never hold up healing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use mad_wire::smp::{NodeInfo, PortInfo, PortState, SmControl, SwitchInfo};
use mad_wire::{Class, Guid, Mad};
use sm_core::election::Peer;
use sm_core::fabric::{Fabric, Obstacle, PortId};
use sm_core::plan::PortSettings;
use tokio::time::Instant;

use crate::manager::Handles;
use crate::manager::discovery::{Depth, Looks};
use crate::manager::{peers, survey};
use crate::sender::{FabricView, Sender, Target};

/// Leaves most of the wire to healing and the SA.
const WINDOW: usize = 16;
/// The end ports that each periodic sweep reads, in turn.
const SAMPLE: usize = 64;

pub(super) enum Errand {
    Patrolled(Looks),
    /// A port has another manager's LID for its master.
    Overruled(PortId),
    /// The troubled nodes that answer, and the ports with an obstacle beyond which something does.
    Knocked(Vec<Guid>, Vec<PortId>),
    Surveyed(Vec<Peer>),
    Acknowledged,
}

/// When an errand is next due. It never runs twice at once.
#[derive(Default)]
pub(super) struct Recurring {
    at: Option<Instant>,
    is_running: bool,
    runs: usize,
}

impl Recurring {
    /// Makes it due in `time`, unless it is due sooner.
    pub fn within(&mut self, time: Duration) {
        let soon = Instant::now() + time;
        self.at = Some(self.at.map_or(soon, |at| at.min(soon)));
    }

    pub fn reset(&mut self, time: Option<Duration>) {
        self.at = time.map(|time| Instant::now() + time);
    }

    pub fn due(&self) -> Option<Instant> {
        self.at.filter(|_| !self.is_running)
    }

    /// If it is due, it counts as running from now on, and this gives the number of the run.
    pub fn begin(&mut self, now: Instant) -> Option<usize> {
        self.due().filter(|at| *at <= now)?;
        *self = Recurring { at: None, is_running: true, runs: self.runs + 1 };
        Some(self.runs)
    }

    pub fn end(&mut self) {
        self.is_running = false;
    }
}

fn gentle_sender<Tag>(handles: &Handles) -> Sender<'_, Tag> {
    handles.smps.sender_with_window(WINDOW.min(handles.config().manager.smps_in_flight))
}

/// The periodic sweep, which finds the changes whose traps were lost. `round` counts these sweeps.
pub(super) async fn patrol(
    handles: Arc<Handles>,
    mut site: FabricView,
    silent: BTreeSet<Guid>,
    round: usize,
) -> Errand {
    let local = site.fabric.local;
    let essence = |info: &PortInfo| (info.state, PortSettings::of(info));
    let now = peers::port_info(&handles, &mut site, local).await;
    if local.port.0 != 0 && now.as_ref().map(essence) != site.fabric.port(local).map(|port| essence(&port.info)) {
        return Errand::Patrolled(Looks::from([(local.node, Depth::Ports)]));
    }
    let mut looks = changed_switches(&handles, &mut site, &silent).await;
    if let Some(id) = sample_end_ports(&handles, &mut site, &silent, round, &mut looks).await {
        return Errand::Overruled(id);
    }
    if handles.config().keys.m_key_lease > 0 {
        renew_m_key_leases(&handles, &mut site).await;
    }
    Errand::Patrolled(looks)
}

/// One SMP to each switch.
async fn changed_switches(handles: &Handles, site: &mut FabricView, silent: &BTreeSet<Guid>) -> Looks {
    let switches: Vec<Guid> =
        site.fabric.switches().map(|(node, _)| node.guid()).filter(|guid| !silent.contains(guid)).collect();
    let build = |_: &Fabric, &guid: &Guid| Some((Target::switch(guid), Mad::get::<SwitchInfo>(Class::SubnDirected, 0)));
    let mut looks = Looks::new();
    let judge = |fabric: &mut Fabric, guid, reply: Result<Mad, _>| {
        let top = fabric.switch(guid).map(|switch| switch.info.linear_fdb_top);
        let info = reply.ok().map(|reply| reply.attribute::<SwitchInfo>());
        if info.is_none_or(|info| info.port_state_change || Some(info.linear_fdb_top) != top) {
            looks.insert(guid, Depth::Ports);
        }
    };
    gentle_sender(handles).impatient().run(site, switches, build, judge).await;
    looks
}

/// A rival that was master for a moment may have come and gone unseen, and no trap tells of what it wrote. This gives a
/// port that has its LID for the master's, and adds to `looks` the nodes whose own LID has changed.
async fn sample_end_ports(
    handles: &Handles,
    site: &mut FabricView,
    silent: &BTreeSet<Guid>,
    round: usize,
    looks: &mut Looks,
) -> Option<PortId> {
    let ends = site.fabric.end_ports().filter(|(id, _, port)| port.is_active() && !silent.contains(&id.node));
    let stride = ends.clone().count().div_ceil(SAMPLE).max(1);
    let sample: Vec<PortId> = ends.skip(round % stride).step_by(stride).map(|(id, ..)| id).collect();
    let build = |fabric: &Fabric, &id: &PortId| {
        let modifier = fabric.node(id.node)?.port_info_modifier(id.port);
        Some((Target::Port(id), Mad::get::<PortInfo>(Class::SubnDirected, modifier)))
    };
    let mut overruled = None;
    let judge = |fabric: &mut Fabric, id: PortId, reply: Result<Mad, _>| {
        let Some((now, held)) = reply.ok().map(|reply| reply.attribute::<PortInfo>()).zip(fabric.port(id)) else {
            return;
        };
        let has_other_master = now.master_sm_lid != held.info.master_sm_lid && now.master_sm_lid.is_unicast();
        if has_other_master && now.state == PortState::Active {
            overruled = Some(id);
        } else if now.lid != held.info.lid {
            looks.insert(id.node, Depth::Ports);
        }
    };
    gentle_sender(handles).impatient().run(site, sample, build, judge).await;
    overruled
}

/// Any SMP with the right M_Key renews a port's lease, and the switches have just had theirs.
async fn renew_m_key_leases(handles: &Handles, site: &mut FabricView) {
    let hosts = site.fabric.end_ports().filter(|(_, node, _)| !node.is_switch());
    let hosts: Vec<PortId> = hosts.map(|(id, ..)| id).collect();
    let build = |_: &Fabric, &id: &PortId| Some((Target::Port(id), Mad::get::<NodeInfo>(Class::SubnDirected, 0)));
    gentle_sender(handles).impatient().run(site, hosts, build, |_, _, _| {}).await;
}

/// Finds out which of the troubled nodes, and of the ports with an obstacle, answer at all.
pub(super) async fn knock(handles: Arc<Handles>, mut site: FabricView, troubled: Vec<Guid>) -> Errand {
    let first_port = |guid: &Guid| site.fabric.node(*guid)?.end_ports().next().map(|(id, _)| Target::Port(id));
    let can_change = |obstacle: &Obstacle| *obstacle != Obstacle::Unusable;
    let blocked = site.fabric.ports().filter(|(_, _, port)| port.obstacle.as_deref().is_some_and(can_change));
    let targets: Vec<Target> =
        troubled.iter().filter_map(first_port).chain(blocked.map(|(id, ..)| Target::Beyond(id))).collect();
    let (mut awake, mut open) = (Vec::new(), Vec::new());
    let build = |_: &Fabric, &target: &Target| Some((target, Mad::get::<NodeInfo>(Class::SubnDirected, 0)));
    let note = |_: &mut Fabric, target, reply: Result<Mad, _>| match target {
        _ if reply.is_err() => {}
        Target::Port(PortId { node, .. }) => awake.push(node),
        Target::Beyond(id) => open.push(id),
    };
    gentle_sender(&handles).run(&mut site, targets, build, note).await;
    Errand::Knocked(awake, open)
}

pub(super) async fn ask_peers(handles: Arc<Handles>, mut site: FabricView) -> Errand {
    Errand::Surveyed(survey(&handles, &mut site, None).await)
}

pub(super) async fn acknowledge(handles: Arc<Handles>, mut site: FabricView, predecessor: Peer) -> Errand {
    // A manager that handed over because it was stopping is gone by now.
    let _ = peers::control(&handles, &mut site, &predecessor, SmControl::Acknowledge).await;
    Errand::Acknowledged
}
