//! What is cabled, and what each device is known to hold.

mod block_set;
mod directed_routes;
mod extras;
mod names;
mod node;
mod servers;
mod settings;
mod view;

use std::sync::{Arc, OnceLock};

use mad_wire::smp::{NodeType, PortInfo, PortState};
use mad_wire::{Address, Guid, Lid, LinkSpeed, Mtu, PKey, PortNum};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

pub use block_set::BlockSet;
pub use directed_routes::DirectedRoutes;
pub use extras::{CongestionState, Extras, PortExtras};
pub use names::NameError;
pub use node::{Node, Obstacle, Port, Switch};
pub use servers::{Server, device_name, server_name};
pub use settings::{OptionalSetting, OptionalSettings, PortSettings, SetStyle};
pub use view::FabricView;

/// A port by its node's GUID, which outlasts any sweep, restart or failover.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PortId {
    pub node: Guid,
    pub port: PortNum,
}

impl PortId {
    pub fn new(node: Guid, port: PortNum) -> PortId {
        PortId { node, port }
    }

    /// Port 0, which in events and in the history stands for its node as a whole.
    pub fn whole(node: Guid) -> PortId {
        PortId::new(node, PortNum::MANAGEMENT)
    }
}

/// A moment in the history of one [`Fabric`]'s cabling. Later ones are greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stamp(u64);

impl Stamp {
    /// Later than any plan, for a link that no plan may cover yet.
    pub const NEVER: Stamp = Stamp(u64::MAX);
}

/// A port with its ID and its node.
pub type Located<'a> = (PortId, &'a Node, &'a Port);

/// The manager's model of the subnet: its nodes, their cables, and what each device has reported or acknowledged.
///
/// Discovery and programming write to it, and everything else reads a clone. A clone shares every node until one of the
/// two changes it, so snapshots are cheap.
#[derive(Clone, Debug, Default)]
pub struct Fabric {
    /// By GUID, after [`Fabric::sort`].
    nodes: Vec<Arc<Node>>,
    index: Arc<FxHashMap<Guid, u32>>,
    /// The nodes whose labels need their GUIDs. It is worked out when a label is first wanted.
    ambiguous: Arc<OnceLock<FxHashSet<Guid>>>,
    /// The manager's own port.
    pub local: PortId,
    /// The latest stamp that a port has been given.
    clock: Stamp,
    cuts: u64,
}

impl Fabric {
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> + Clone {
        self.nodes.iter().map(Arc::as_ref)
    }

    pub fn switches(&self) -> impl Iterator<Item = (&Node, &Switch)> + Clone {
        self.nodes().filter_map(|node| Some((node, node.switch.as_deref()?)))
    }

    /// The adapters, as users count them: without routers and aggregation nodes.
    pub fn host_count(&self) -> usize {
        self.nodes().filter(|node| node.is_host()).count() - self.router_count()
    }

    pub fn router_count(&self) -> usize {
        self.nodes().filter(|node| node.info.node_type == NodeType::Router).count()
    }

    /// Every port that has been read.
    pub fn ports(&self) -> impl Iterator<Item = Located<'_>> + Clone {
        self.nodes().flat_map(|node| node.ports().map(move |(id, port)| (id, node, port)))
    }

    /// The ports that have LIDs: those of adapters and routers, and port 0 of each switch.
    pub fn end_ports(&self) -> impl Iterator<Item = Located<'_>> + Clone {
        self.nodes().flat_map(|node| node.end_ports().map(move |(id, port)| (id, node, port)))
    }

    /// End ports whose port GUID another node has too, each with the port that keeps it: the one whose switch has it
    /// in use. A host's word for its own state counts for nothing. The [planes](Node::has_planes) of one node are no
    /// duplicates of each other.
    pub(crate) fn duplicate_ports(&self) -> Vec<(PortId, PortId)> {
        let in_use = |id: PortId| self.peer(id).and_then(|peer| self.port(peer)).is_none_or(Port::is_active);
        let mut holders = FxHashMap::with_capacity_and_hasher(self.nodes.len(), Default::default());
        let mut duplicates = Vec::new();
        for (mut id, _, port) in self.end_ports() {
            let holder = holders.entry(port.guid).or_insert(id);
            if holder.node != id.node {
                let has_better_right = *holder != self.local && in_use(id) && !in_use(*holder);
                if id == self.local || has_better_right {
                    std::mem::swap(holder, &mut id);
                }
                duplicates.push((id, port.guid));
            }
        }
        duplicates.sort_unstable();
        duplicates.into_iter().map(|(id, guid)| (id, holders[&guid])).collect()
    }

    /// Each cable once, from its lower end.
    pub fn links(&self) -> impl Iterator<Item = (PortId, PortId)> + Clone {
        self.ports().filter_map(|(id, _, port)| Some((id, port.peer?))).filter(|(id, peer)| id <= peer)
    }

    pub fn node(&self, guid: Guid) -> Option<&Node> {
        self.nodes.get(*self.index.get(&guid)? as usize).map(Arc::as_ref)
    }

    pub fn switch(&self, guid: Guid) -> Option<&Switch> {
        self.node(guid)?.switch.as_deref()
    }

    pub fn port(&self, id: PortId) -> Option<&Port> {
        self.node(id.node)?.port(id.port)
    }

    pub fn locate(&self, id: PortId) -> Option<Located<'_>> {
        let node = self.node(id.node)?;
        Some((id, node, node.port(id.port)?))
    }

    pub fn peer(&self, id: PortId) -> Option<PortId> {
        self.port(id)?.peer
    }

    /// Whether the link of this switch port is in use, and leads to an unidentified node that may be a host.
    ///
    /// It does not if the manager before has treated the link as one between switches: the port checks no P_Keys, and
    /// forwards more LIDs than one host has. To check P_Keys there would cut off all that lies beyond a silent switch.
    pub(crate) fn may_face_unidentified_host(&self, id: PortId) -> bool {
        let (Some(switch), Some(port)) = (self.switch(id.node), self.port(id)) else { return false };
        if !port.is_open_to_unidentified_node() {
            return port.faces_unidentified_node();
        }
        let lids_of_a_host = self.port(self.local).map_or(1, |own| 1 << own.info.lmc);
        let entries = switch.lft.iter().take(switch.info.linear_fdb_top.index() + 1);
        entries.filter(|&&out| out == id.port.0).count() <= lids_of_a_host
    }

    /// The lower end of the cable in this port, which names the cable.
    pub fn cable(&self, id: PortId) -> PortId {
        self.peer(id).map_or(id, |peer| peer.min(id))
    }

    pub fn speed(&self, id: PortId) -> Option<LinkSpeed> {
        self.node(id.node)?.speed(id.port)
    }

    /// The largest MTU that both ends of the port's cable can do, within the subnet's cap.
    pub fn link_mtu(&self, id: PortId, cap: Option<Mtu>) -> Option<Mtu> {
        let port = self.port(id)?;
        let far = port.peer.and_then(|peer| self.port(peer)).unwrap_or(port);
        Some(port.mtu_with(far, cap))
    }

    /// How the manager reaches the QP1 of a port, in the default partition.
    pub fn gsi_address(&self, lid: Lid) -> Address {
        let Some(own) = self.port(self.local) else { return Address::gsi(lid) };
        let index = |key| own.pkeys.as_deref()?.iter().position(|held| *held == key);
        let pkey_index = index(PKey::DEFAULT.full()).or(index(PKey::DEFAULT)).unwrap_or(0) as u16;
        Address { pkey_index, sl: own.info.master_sm_sl, ..Address::gsi(lid) }
    }

    pub fn node_mut(&mut self, guid: Guid) -> Option<&mut Node> {
        self.nodes.get_mut(*self.index.get(&guid)? as usize).map(Arc::make_mut)
    }

    pub fn switch_mut(&mut self, guid: Guid) -> Option<&mut Switch> {
        self.node_mut(guid)?.switch.as_deref_mut()
    }

    pub fn port_mut(&mut self, id: PortId) -> Option<&mut Port> {
        self.node_mut(id.node)?.port_mut(id.port)
    }

    /// Adds a node whose GUID is new.
    pub fn insert(&mut self, node: Node) {
        Arc::make_mut(&mut self.index).insert(node.guid(), self.nodes.len() as u32);
        self.nodes.push(Arc::new(node));
        self.forget_ambiguous_names();
    }

    /// Records a cable, in place of any that either port had.
    pub fn link(&mut self, a: PortId, b: PortId) {
        for (near, far) in [(a, b), (b, a)] {
            if self.peer(near) != Some(far) {
                self.unlink(near);
            }
        }
        for (near, far) in [(a, b), (b, a)] {
            if let Some(port) = self.port_mut(near) {
                port.peer = Some(far);
                port.obstacle = None;
            }
            self.stamp(near);
        }
    }

    /// Forgets a cable, and gives the far end.
    pub fn unlink(&mut self, id: PortId) -> Option<PortId> {
        let peer = self.peer(id)?;
        self.cuts += 1;
        for end in [id, peer] {
            if let Some(port) = self.port_mut(end) {
                port.peer = None;
            }
            self.stamp(end);
        }
        Some(peer)
    }

    /// How many cables have been forgotten so far.
    pub fn cuts(&self) -> u64 {
        self.cuts
    }

    /// The latest [`Port::linked_at`].
    pub fn now(&self) -> Stamp {
        self.clock
    }

    /// Notes that what is cabled to a port has changed.
    pub fn stamp(&mut self, id: PortId) {
        self.clock.0 += 1;
        let now = self.clock;
        if let Some(port) = self.port_mut(id) {
            port.linked_at = now;
        }
    }

    /// Whether this port's cable joins two switches.
    pub fn is_trunk(&self, id: PortId) -> bool {
        self.switch(id.node).is_some() && self.peer(id).is_some_and(|peer| self.switch(peer.node).is_some())
    }

    /// Whether this port has a cable, of which one end or both are not Active.
    pub fn is_inactive_link(&self, id: PortId) -> bool {
        let is_active = |end| self.port(end).is_some_and(Port::is_active);
        self.peer(id).is_some_and(|peer| !is_active(id) || !is_active(peer))
    }

    /// Enters a port's PortInfo. True if it differs in anything that a plan depends on.
    pub(crate) fn record_port_info(&mut self, id: PortId, mut info: PortInfo) -> bool {
        let Some((_, node, port)) = self.locate(id) else { return false };
        let old = *port.info;
        if node.is_base_port0(id.port) {
            info.state = PortState::Active;
        } else if info.state == PortState::NoChange {
            info.state = PortState::Down;
        }
        // The reply to a Set repeats this bit, which is a request and no state.
        info.client_reregister = false;
        let settings_differ = PortSettings::of(&old) != PortSettings::of(&info);
        let differs = PortInfo { local_port: old.local_port, ..info } != old;
        if differs {
            let shared = node.share(info, |port| Some(&port.info));
            if let Some(port) = self.port_mut(id) {
                port.info = shared;
                port.revision = port.revision.wrapping_add(1);
                if settings_differ {
                    port.settings = None;
                }
            }
        }
        let planned_for =
            |info: &PortInfo| (info.state, info.capabilities, info.link_width_active, info.active_speed(info));
        settings_differ || planned_for(&old) != planned_for(&info)
    }

    /// This fabric as if these nodes had not been found.
    pub fn without(&self, nodes: &FxHashSet<Guid>) -> Fabric {
        let mut rest = self.clone();
        if nodes.is_empty() {
            return rest;
        }
        for node in nodes.iter().filter_map(|&guid| self.node(guid)) {
            for peer in node.ports().filter_map(|(_, port)| port.peer) {
                if !nodes.contains(&peer.node)
                    && let Some(port) = rest.port_mut(peer)
                {
                    port.peer = None;
                }
            }
        }
        rest.nodes.retain(|node| !nodes.contains(&node.guid()));
        rest.forget_ambiguous_names();
        rest.reindex();
        rest
    }

    /// Puts the nodes in the order of their GUIDs, which plans rely on.
    pub fn sort(&mut self) {
        if !self.nodes.is_sorted_by_key(|node| node.guid()) {
            self.reindex();
        }
    }

    fn reindex(&mut self) {
        self.nodes.sort_by_key(|node| node.guid());
        self.index = Arc::new(self.nodes.iter().zip(0..).map(|(node, at)| (node.guid(), at)).collect());
    }

    /// Drops what no cable leads to any more, and gives the nodes that were dropped.
    pub fn drop_unreachable(&mut self, directed_routes: &DirectedRoutes) -> Vec<Arc<Node>> {
        let cut_off = |id: PortId| !directed_routes.reaches(self, id);
        let lost: Vec<PortId> = self.end_ports().map(|(id, ..)| id).filter(|&id| cut_off(id)).collect();
        let is_gone = |guid| self.node(guid).is_some_and(|node| node.end_ports().all(|(id, _)| cut_off(id)));
        let gone: FxHashSet<Guid> = lost.iter().map(|id| id.node).filter(|&guid| is_gone(guid)).collect();
        for id in lost.into_iter().filter(|id| !gone.contains(&id.node)) {
            if let Some(node) = self.node_mut(id.node) {
                node.remove_port(id.port);
            }
        }
        let dropped: Vec<_> = self.nodes.extract_if(.., |node| gone.contains(&node.guid())).collect();
        if !dropped.is_empty() {
            self.forget_ambiguous_names();
            self.reindex();
        }
        dropped
    }
}
