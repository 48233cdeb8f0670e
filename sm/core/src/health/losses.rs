//! Keeps track of the cables that have gone missing. It needs no cabling plan: a cable that has once been seen is
//! expected.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use mad_wire::{Guid, PortNum};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::End;
use crate::fabric::{Fabric, Node, PortId, server_name};

/// In seconds. Servers come and go, so the cable of one is forgotten after a day. One between switches never is.
const HOST_REMEMBERED: i64 = 24 * 3600;
/// In seconds. Cables that go within this time of each other have gone together.
const ONE_OUTAGE: i64 = 60;

/// What is kept of a node, to name it when it is away. Its names are untrusted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct KnownNode {
    guid: Guid,
    description: Arc<str>,
    /// Its entry in the node name map.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    switch: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    ambiguous: bool,
}

impl KnownNode {
    fn of(fabric: &Fabric, node: &Node) -> KnownNode {
        KnownNode {
            guid: node.guid(),
            description: node.description.clone(),
            name: (node.name != node.description).then(|| node.name.clone()),
            switch: node.is_switch(),
            ambiguous: fabric.is_ambiguous(node.guid()),
        }
    }

    fn name(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.description)
    }
}

/// The nodes and cables of a fabric at one time. It takes a small part of the memory that a snapshot does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cabling {
    nodes: Vec<KnownNode>,
    /// Each end is a place in `nodes` and a port.
    cables: Vec<[(u32, PortNum); 2]>,
}

impl Cabling {
    pub fn of(fabric: &Fabric) -> Cabling {
        let mut nodes = Vec::with_capacity(fabric.nodes().len());
        nodes.extend(fabric.nodes().filter(|node| !node.is_aggregation()).map(|node| KnownNode::of(fabric, node)));
        let places: FxHashMap<Guid, u32> = nodes.iter().map(|node| node.guid).zip(0..).collect();
        let end = |id: PortId| Some((*places.get(&id.node)?, id.port));
        let mut cables: Vec<_> = fabric.links().filter_map(|(a, b)| Some([end(a)?, end(b)?])).collect();
        cables.shrink_to_fit();
        Cabling { nodes, cables }
    }

    pub fn cable_count(&self) -> usize {
        self.cables.len()
    }
}

/// When a [`Cabling`] was seen. A cable that went between two runs of rsm has no known time of loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    InThisRun,
    InEarlierRun,
}

/// A cable that is not there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct LostCable {
    pub ends: [PortId; 2],
    /// In seconds since 1970.
    pub since: i64,
    /// It went while no manager was looking, so `since` is only when that was found.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_undated: bool,
    /// Neither end can be reached, so the cable itself may be sound.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_hidden: bool,
}

/// A switch that has gone, with all that went with it.
pub(super) struct Outage {
    pub switch: Guid,
    /// The switches that could be reached only through missing ones.
    pub behind: Vec<Guid>,
    pub cables: Vec<LostCable>,
}

/// The cables that have been seen and are not there now, and the nodes that they joined.
///
/// After each sweep the daemon calls [`Losses::after`] with the [`Cabling`] of the sweep before, and saves the result.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Losses {
    cables: Vec<LostCable>,
    /// By GUID.
    nodes: Vec<KnownNode>,
    /// The far end of each end of `cables`.
    #[serde(skip)]
    far_ends: BTreeMap<PortId, PortId>,
}

impl Losses {
    /// These losses, with the cables of `before` that `fabric` lacks, and without those that are back. `now` is in
    /// seconds since 1970.
    pub fn after(&self, before: &Cabling, seen: Seen, fabric: &Fabric, now: i64) -> Losses {
        let is_undated = seen == Seen::InEarlierRun;
        let mut nodes: BTreeMap<Guid, KnownNode> = self.nodes.iter().map(|node| (node.guid, node.clone())).collect();
        let mut cables = self.cables.clone();
        for ends in &before.cables {
            let [Some(a), Some(b)] = ends.map(|(place, _)| before.nodes.get(place as usize)) else { continue };
            let ends = [PortId::new(a.guid, ends[0].1), PortId::new(b.guid, ends[1].1)];
            if fabric.peer(ends[0]) != Some(ends[1]) {
                cables.push(LostCable { ends, since: now, is_undated, is_hidden: false });
                nodes.extend([a, b].map(|node| (node.guid, node.clone())));
            }
        }
        follow_replacements(&mut cables, &nodes, before, fabric);

        let mut taken = BTreeSet::new();
        cables.retain(|cable| cable.ends.iter().all(|&end| fabric.peer(end).is_none() && taken.insert(end)));
        for node in cables.iter().flat_map(|cable| cable.ends).filter_map(|end| fabric.node(end.node)) {
            nodes.insert(node.guid(), KnownNode::of(fabric, node));
        }
        let mut losses = Losses { nodes: nodes.into_values().collect(), ..Losses::default() };
        for mut cable in cables {
            let is_hidden = cable.ends.iter().all(|&end| fabric.port(end).is_none());
            let is_trunk = cable.ends.iter().all(|end| losses.is_switch(end.node));
            let is_of_lost_switch = cable.ends.iter().any(|end| losses.is_lost_switch(fabric, end.node));
            // A switch has come back without this cable, so only now is the cable itself known to be missing.
            if cable.is_hidden && !is_hidden && !is_of_lost_switch {
                cable.since = now;
                cable.is_undated = true;
            }
            let age = now.saturating_sub(cable.since);
            let has_expired = !is_of_lost_switch && age > HOST_REMEMBERED;
            // A server that was away already is not among those that the loss of its switch cuts off.
            let went_first = is_hidden && !cable.is_hidden && age > ONE_OUTAGE;
            if is_trunk || !(has_expired || went_first) {
                losses.cables.push(LostCable { is_hidden, ..cable });
            }
        }
        losses.drop_unconnected(fabric);
        losses
    }

    /// Stops expecting the cables in these ports, and anything that lay only behind them. Returns the cables that were
    /// forgotten.
    pub fn forget(&mut self, ports: &BTreeSet<PortId>, fabric: &Fabric) -> Vec<[End; 2]> {
        let before = self.clone();
        self.cables.retain(|cable| !cable.ends.iter().any(|end| ports.contains(end)));
        self.drop_unconnected(fabric);
        let gone = before.cables.iter().filter(|cable| self.far_port(cable.ends[0]).is_none());
        gone.map(|cable| cable.ends.map(|end| before.end(end))).collect()
    }

    /// Drops what is tied to no port of this fabric, as when the manager has been moved to another.
    fn drop_unconnected(&mut self, fabric: &Fabric) {
        let outages = self.outages(fabric, |_| false);
        let tied: BTreeSet<PortId> = outages.iter().flat_map(|it| &it.cables).map(|cable| cable.ends[0]).collect();
        self.cables.retain(|cable| !cable.is_hidden || tied.contains(&cable.ends[0]));
        self.far_ends = self.cables.iter().flat_map(|&LostCable { ends: [a, b], .. }| [(a, b), (b, a)]).collect();
        let named: BTreeSet<Guid> = self.far_ends.keys().map(|end| end.node).collect();
        self.nodes.retain(|node| named.contains(&node.guid));
    }

    fn known(&self, guid: Guid) -> Option<&KnownNode> {
        self.nodes.get(self.nodes.binary_search_by_key(&guid, |node| node.guid).ok()?)
    }

    pub fn is_switch(&self, guid: Guid) -> bool {
        self.known(guid).is_some_and(|node| node.switch)
    }

    pub(super) fn is_lost_switch(&self, fabric: &Fabric, guid: Guid) -> bool {
        self.is_switch(guid) && fabric.node(guid).is_none()
    }

    pub(super) fn cables(&self) -> &[LostCable] {
        &self.cables
    }

    /// Each missing cable, from its lower end.
    pub fn missing(&self) -> impl Iterator<Item = [PortId; 2]> {
        self.far_ends.iter().filter(|(near, far)| near < far).map(|(&near, &far)| [near, far])
    }

    /// An end of a missing cable, with the names that its node last had.
    pub fn end(&self, id: PortId) -> End {
        match self.known(id.node) {
            Some(node) => End::new(id, &node.description, node.name(), node.ambiguous),
            None => End::new(id, "", "", false),
        }
    }

    /// Where the missing cable of this port led.
    pub fn far_port(&self, id: PortId) -> Option<PortId> {
        self.far_ends.get(&id).copied()
    }

    pub(super) fn far_end(&self, id: PortId) -> Option<End> {
        self.far_port(id).map(|far| self.end(far))
    }

    pub(super) fn led_to_adapter(&self, id: PortId) -> bool {
        self.far_port(id).is_some_and(|far| !self.is_switch(far.node))
    }

    /// For each server, how many of its ports were cabled to a switch that is missing.
    pub(super) fn ports_cut_off(&self, fabric: &Fabric) -> BTreeMap<&str, usize> {
        let mut servers = BTreeMap::new();
        for (near, far) in &self.far_ends {
            if let Some(adapter) = self.known(near.node).filter(|node| !node.switch)
                && let Some(server) = server_name(adapter.name())
                && self.is_lost_switch(fabric, far.node)
            {
                *servers.entry(server).or_default() += 1;
            }
        }
        servers
    }

    /// The ports of a node whose cables are missing.
    pub fn ports_of(&self, guid: Guid) -> impl Iterator<Item = PortId> {
        self.far_ends.range(PortId::new(guid, PortNum(0))..=PortId::new(guid, PortNum(u8::MAX))).map(|(&id, _)| id)
    }

    /// Port 0 of each node that has gone.
    pub fn absent_nodes(&self, fabric: &Fabric) -> impl Iterator<Item = End> {
        let absent = self.nodes.iter().filter(|node| fabric.node(node.guid).is_none());
        absent.map(|node| self.end(PortId::new(node.guid, PortNum::MANAGEMENT)))
    }

    /// One for each missing switch that was cabled to what is still here, and for each missing one in maintenance.
    ///
    /// What lies behind several of them goes to one that is not in maintenance, so that no fault hides behind that.
    pub(super) fn outages(&self, fabric: &Fabric, is_in_maintenance: impl Fn(Guid) -> bool) -> Vec<Outage> {
        let mut cables_of = BTreeMap::<Guid, Vec<&LostCable>>::new();
        for cable in &self.cables {
            for end in cable.ends.iter().filter(|end| self.is_lost_switch(fabric, end.node)) {
                cables_of.entry(end.node).or_default().push(cable);
            }
        }
        let is_at_edge = |guid: &Guid| cables_of[guid].iter().any(|cable| !cable.is_hidden);
        let (planned, others): (Vec<Guid>, Vec<Guid>) = cables_of.keys().partition(|&&guid| is_in_maintenance(guid));
        let faulty: Vec<Guid> = others.into_iter().filter(is_at_edge).collect();
        let mut claimed: BTreeSet<Guid> = faulty.iter().chain(&planned).copied().collect();
        let mut listed = BTreeSet::new();
        let mut outages = Vec::new();
        for switch in faulty.into_iter().chain(planned) {
            let mut outage = Outage { switch, behind: Vec::new(), cables: Vec::new() };
            let mut queue = VecDeque::from([switch]);
            while let Some(at) = queue.pop_front() {
                for &cable in &cables_of[&at] {
                    if listed.insert(cable.ends[0]) {
                        outage.cables.push(*cable);
                    }
                    for far in cable.ends.map(|end| end.node) {
                        if cables_of.contains_key(&far) && claimed.insert(far) {
                            outage.behind.push(far);
                            queue.push_back(far);
                        }
                    }
                }
            }
            outages.push(outage);
        }
        outages
    }
}

/// A switch that is new, and has a cable in the same port as a missing one had it, has taken that one's place. It is
/// expected to get all the other cables too.
fn follow_replacements(cables: &mut [LostCable], nodes: &BTreeMap<Guid, KnownNode>, before: &Cabling, fabric: &Fabric) {
    let mut successors = BTreeMap::<Guid, Guid>::new();
    for (near, old) in cables.iter().flat_map(|&LostCable { ends: [a, b], .. }| [(a, b), (b, a)]) {
        let Some(new) = fabric.peer(near).filter(|new| new.port == old.port) else { continue };
        let has_gone = nodes.get(&old.node).is_some_and(|node| node.switch) && fabric.node(old.node).is_none();
        if has_gone && fabric.switch(new.node).is_some() && !successors.contains_key(&old.node) {
            let is_known = nodes.contains_key(&new.node) || before.nodes.iter().any(|node| node.guid == new.node);
            if !is_known {
                successors.insert(old.node, new.node);
            }
        }
    }
    for end in cables.iter_mut().flat_map(|cable| &mut cable.ends) {
        end.node = successors.get(&end.node).copied().unwrap_or(end.node);
    }
}
