//! Reading the fabric by directed routes: all of it, or only where something has changed.
//!
//! A cable is forgotten only on evidence: one of its ends is down, or something else answers behind it. A node goes
//! when no cable leads to it. Silence removes nothing.

mod adaptive;
mod cables;
mod replies;
pub(crate) mod tables;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use mad_wire::smp::{MlnxExtPortInfo, NodeDescription, NodeInfo, PortInfo, SwitchInfo};
use mad_wire::{Class, Guid, Mad, PortNum};
use rustc_hash::{FxHashMap, FxHashSet};
use sm_config::Config;
use sm_core::fabric::{Node, Paths, PortId};

pub(crate) use self::adaptive::read_adaptive_routing;
pub(crate) use self::replies::{next_epoch, record_port_info};
use crate::manager::Handles;
use crate::sender::{BACKLOG, FabricView, Failures, Target};

/// A switch that keeps changing while it is read is left for the next round after this many looks.
const MOST_LOOKS: u8 = 4;

/// How closely to look at a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Depth {
    /// Clear PortStateChange on a switch that was found with it set, and catch what it may have stood for since. Ports
    /// in Init with a peer are left out, because they are about to be set, and the reply gives their state.
    CatchUp,
    /// Read its ports, and find out what is behind those that are not Active.
    Ports,
    /// Also read its description, and what is behind every port.
    Thorough,
}

pub(crate) type Looks = BTreeMap<Guid, Depth>;

pub(crate) fn deepen(looks: &mut Looks, node: Guid, depth: Depth) {
    looks.entry(node).and_modify(|known| *known = depth.max(*known)).or_insert(depth);
}

#[derive(Debug, Default)]
pub(crate) struct Changes {
    /// The nodes on which something differs from what was known.
    pub touched: BTreeSet<Guid>,
    /// Cables that lost their link, with their labels. One that came back is in `up` too.
    pub down: Vec<(PortId, PortId, String)>,
    /// New cables of nodes that were known.
    pub up: Vec<PortId>,
    pub added: FxHashSet<Guid>,
    pub removed: Vec<Arc<Node>>,
    /// Switches that had lost what was programmed.
    pub reset: Vec<Guid>,
    pub unfinished: Looks,
    pub failures: Failures,
}

#[derive(Clone, Copy, Debug)]
enum Ask {
    /// NodeInfo of whatever is behind this port.
    Probe(PortId),
    Description(PortId),
    SwitchInfo(Guid, Depth),
    ClearChange(Guid, Depth),
    /// The reply for a switch's port 0 leads on to its other ports.
    Port(PortId, Depth),
    Fdr10(PortId),
}

struct Explorer<'a> {
    handles: &'a Handles,
    config: Arc<Config>,
    site: &'a mut FabricView,
    may_set: bool,
    /// Nodes that are known not to answer.
    skip: &'a (dyn Fn(Guid) -> bool + Sync),
    asks: VecDeque<Ask>,
    /// Once a new switch turns out to be in use: probes of links that are not Active. They wait until the rest is known, so
    /// that of two devices with one GUID the one in use is found first.
    late_probes: Option<Vec<Ask>>,
    pending: Looks,
    looks: FxHashMap<Guid, u8>,
    /// The ports of known nodes that were read in this round.
    read: FxHashSet<PortId>,
    /// The ports of known nodes whose cable was confirmed in this round.
    confirmed: FxHashSet<PortId>,
    /// Known nodes that answered behind a new port, which is either a new cable or a duplicate GUID.
    claims: BTreeMap<PortId, NodeInfo>,
    /// The vendor and device IDs that have extended speeds, which saves asking their ports twice.
    extended_models: FxHashSet<(u32, u16)>,
    changes: Changes,
}

/// Reads the whole fabric, and sends no Set.
pub(crate) async fn discover(handles: &Handles) -> Result<(FabricView, Failures), String> {
    let mut site = FabricView::default();
    handles.smps.keyring().write().forget_ports();
    let mut sender = handles.smps.sender();
    sender.send(&site, (), Target::Port(site.fabric.local), Mad::get::<NodeInfo>(Class::SubnDirected, 0));
    let info: NodeInfo = match sender.next(&mut site).await {
        Some((_, Ok(reply))) => reply.attribute(),
        _ => return Err(format!("{} does not answer. Check its driver, and the M_Key", handles.client.local_port())),
    };
    let node = Node::new(info);
    let local = PortId::new(node.guid(), if node.is_switch() { PortNum::MANAGEMENT } else { info.local_port });
    site.fabric.local = local;
    site.fabric.insert(node);
    site.paths = Arc::new(Paths::new(&site.fabric));

    let mut explorer = Explorer::new(handles, &mut site, false, &|_| false);
    explorer.welcome(local);
    let failures = explorer.run().await.failures;
    match site.fabric.port(local) {
        Some(port) if local.port == PortNum::MANAGEMENT || port.info.state.is_up() => Ok((site, failures)),
        _ => Err(format!("the link of {} is down. Check the cable and the switch", handles.client.local_port())),
    }
}

/// Looks at these nodes, and follows whatever is new. It clears PortStateChange, which only the master may.
pub(crate) async fn explore(
    handles: &Handles,
    site: &mut FabricView,
    looks: Looks,
    skip: &(dyn Fn(Guid) -> bool + Sync),
) -> Changes {
    let mut explorer = Explorer::new(handles, site, true, skip);
    explorer.pending = looks;
    explorer.run().await
}

impl<'a> Explorer<'a> {
    fn new(
        handles: &'a Handles,
        site: &'a mut FabricView,
        may_set: bool,
        skip: &'a (dyn Fn(Guid) -> bool + Sync),
    ) -> Self {
        let (asks, late_probes, pending, looks, read, confirmed, claims, extended_models, changes) = Default::default();
        let config = handles.config();
        Explorer {
            handles,
            config,
            site,
            may_set,
            skip,
            asks,
            late_probes,
            pending,
            looks,
            read,
            confirmed,
            claims,
            extended_models,
            changes,
        }
    }

    async fn run(mut self) -> Changes {
        let mut sender = self.handles.smps.sender();
        loop {
            while sender.outstanding() < BACKLOG
                && let Some(ask) = self.asks.pop_front()
            {
                if let Some((target, mad)) = self.request(ask) {
                    sender.send(self.site, ask, target, mad);
                }
            }
            match sender.next(self.site).await {
                Some((ask, Ok(reply))) => self.on_reply(ask, &reply),
                Some((ask, Err(failure))) => self.on_failure(ask, &failure),
                None if self.late_probes.as_ref().is_some_and(|late| !late.is_empty()) => {
                    self.asks.extend(self.late_probes.take().into_iter().flatten())
                }
                None if self.look_at_nearest() || self.settle_claims() => {}
                None => break,
            }
        }
        // Only a switch that is new to this manager can hold what another one has programmed.
        let added = self.changes.added.iter().copied().chain((!self.may_set).then_some(self.site.fabric.local.node));
        let answering = added.filter(|&guid| !self.changes.failures.has(guid)).collect();
        read_adaptive_routing(self.handles, self.site, answering).await;
        self.finish()
    }

    /// Looks at the pending nodes that are nearest. The last cable of each one's route is checked from its near end
    /// first: it may be the one that was cut, and an SMP sent into it would only time out.
    fn look_at_nearest(&mut self) -> bool {
        let (fabric, paths) = (&self.site.fabric, &self.site.paths);
        let hops =
            |guid| fabric.node(guid)?.end_ports().find_map(|(id, _)| paths.to(fabric, id)).map(|path| path.hops());
        let Some(nearest) = self.pending.keys().filter_map(|&guid| hops(guid)).min() else { return false };
        let level: Vec<_> =
            self.pending.iter().filter(|(guid, _)| hops(**guid) == Some(nearest)).map(|(g, d)| (*g, *d)).collect();
        for (guid, depth) in level {
            let fabric = &self.site.fabric;
            let parents: Vec<PortId> = match fabric.node(guid) {
                Some(node) if !node.is_switch() => {
                    node.ports().filter(|(id, _)| *id != fabric.local).filter_map(|(_, p)| p.peer).collect()
                }
                _ => self.site.paths.parent(guid).into_iter().collect(),
            };
            let is_unchecked = |id: &PortId| {
                depth > Depth::CatchUp && !self.changes.added.contains(&id.node) && !self.read.contains(id)
            };
            let unchecked: Vec<PortId> = parents.into_iter().filter(is_unchecked).collect();
            if unchecked.is_empty() {
                self.pending.remove(&guid);
                self.look_at(guid, depth);
            }
            self.read.extend(&unchecked);
            self.asks.extend(unchecked.into_iter().map(|id| Ask::Port(id, Depth::Ports)));
        }
        true
    }

    fn look_at(&mut self, guid: Guid, depth: Depth) {
        let Some(node) = self.site.fabric.node(guid) else { return };
        let looks = self.looks.entry(guid).or_default();
        *looks = looks.saturating_add(1);
        if *looks > MOST_LOOKS {
            return deepen(&mut self.changes.unfinished, guid, depth);
        }
        match (&node.switch, depth) {
            (Some(switch), Depth::CatchUp) if switch.info.port_state_change => {
                self.asks.push_back(Ask::ClearChange(guid, depth))
            }
            (_, Depth::CatchUp) => {}
            (Some(_), _) => self.asks.push_back(Ask::SwitchInfo(guid, depth)),
            (None, _) => self.asks.extend(node.ports().map(|(id, _)| Ask::Port(id, depth))),
        }
        let reachable = node.end_ports().map(|(id, _)| id).find(|&id| self.site.paths.reaches(&self.site.fabric, id));
        self.asks.extend(reachable.filter(|_| depth == Depth::Thorough).map(Ask::Description));
    }

    /// Reads a node that was just found, or an adapter's port that is back.
    fn welcome(&mut self, id: PortId) {
        self.changes.touched.insert(id.node);
        self.asks.push_back(Ask::Description(id));
        match self.site.fabric.switch_mut(id.node) {
            Some(switch) => {
                switch.epoch = next_epoch();
                self.asks.push_back(Ask::SwitchInfo(id.node, Depth::Ports));
            }
            None => self.asks.push_back(Ask::Port(id, Depth::Ports)),
        }
    }

    /// `None` for what no longer needs asking, or cannot be asked.
    fn request(&self, ask: Ask) -> Option<(Target, Mad)> {
        const CLASS: Class = Class::SubnDirected;
        let (fabric, paths) = (&self.site.fabric, &self.site.paths);
        let (id, mad) = match ask {
            Ask::Probe(id) => {
                let far = fabric.peer(id);
                let known = far.is_some_and(|far| self.is_confirmed(id) || (self.skip)(far.node));
                return (!known && paths.reaches(fabric, id))
                    .then(|| (Target::Beyond(id), Mad::get::<NodeInfo>(CLASS, 0)));
            }
            Ask::Description(id) => (id, Mad::get::<NodeDescription>(CLASS, 0)),
            Ask::SwitchInfo(guid, _) => (PortId::new(guid, PortNum::MANAGEMENT), Mad::get::<SwitchInfo>(CLASS, 0)),
            Ask::ClearChange(guid, _) => {
                (PortId::new(guid, PortNum::MANAGEMENT), Mad::set(CLASS, 0, &fabric.switch(guid)?.info))
            }
            Ask::Port(id, _) => {
                let node = fabric.node(id.node)?;
                let guess = !node.end_port(id.port)?.is_read() && self.extended_models.contains(&replies::model(node));
                let modifier = node.port_info_modifier(id.port) | if guess { PortInfo::EXTENDED_SPEEDS } else { 0 };
                (id, Mad::get::<PortInfo>(CLASS, modifier))
            }
            Ask::Fdr10(id) => (id, Mad::get::<MlnxExtPortInfo>(CLASS, id.port.0.into())),
        };
        let worth_asking = !(self.skip)(id.node) && !self.changes.failures.has(id.node) && paths.reaches(fabric, id);
        worth_asking.then_some((Target::Port(id), mad))
    }

    fn finish(mut self) -> Changes {
        // With no port left Active, nothing shows whether the switch kept its tables.
        let is_idle = |node: &Node| node.ports().skip(1).all(|(_, port)| !port.is_active());
        let looked = self.looks.keys().filter_map(|&guid| self.site.fabric.node(guid));
        let idle =
            looked.filter(|node| node.switch.as_ref().is_some_and(|switch| !switch.lft.is_empty()) && is_idle(node));
        for guid in idle.map(Node::guid).collect::<BTreeSet<_>>() {
            self.reset_switch(guid);
        }
        if !self.changes.down.is_empty() || !self.changes.added.is_empty() {
            self.changes.removed = self.site.fabric.settle(&self.site.paths);
        }
        // A node may have been out of reach just when it was to be read, and its cable then found to be back.
        let is_unread = |node: &&Node| node.ports().any(|(_, port)| port.peer.is_some() && !port.info.state.is_up());
        let unread = self.changes.touched.iter().filter_map(|&guid| self.site.fabric.node(guid)).filter(is_unread);
        for guid in unread.map(Node::guid).filter(|&guid| !(self.skip)(guid) && !self.changes.failures.has(guid)) {
            deepen(&mut self.changes.unfinished, guid, Depth::Thorough);
        }
        self.changes
    }
}
