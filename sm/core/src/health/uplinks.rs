//! The rule for switches that have fewer uplinks than similar switches.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mad_wire::Guid;
use rsm_text::count;
use rustc_hash::FxHashMap;

use super::diagnosis::Diagnosis;
use super::finding::some_of;
use super::{Kind, Severity};
use crate::fabric::{Fabric, Node, PortId};

/// Each node's distance in cables from the nearest host. A switch with a stray host or two, such as a spine with the
/// manager on it, counts as having none if it can be reached from the others.
pub fn tiers(fabric: &Fabric) -> FxHashMap<Guid, u8> {
    let neighbours =
        |node: &Node| node.ports().filter_map(|(_, port)| fabric.node(port.peer?.node)).collect::<Vec<_>>();
    let hosts_on = |node: &Node| neighbours(node).iter().filter(|far| far.is_host()).count();
    let hosts: FxHashMap<Guid, usize> = fabric.switches().map(|(node, _)| (node.guid(), hosts_on(node))).collect();
    let is_leaf = |node: &&Node| {
        let own = hosts[&node.guid()];
        own > 0 && !neighbours(node).iter().any(|far| hosts.get(&far.guid()).is_some_and(|&theirs| theirs >= 4 * own))
    };
    let mut tiers: FxHashMap<Guid, u8> = fabric.nodes().filter(|n| !n.is_switch()).map(|n| (n.guid(), 0)).collect();
    let mut queue: VecDeque<_> = fabric.switches().map(|(node, _)| node).filter(is_leaf).map(|n| (n, 1u8)).collect();
    while let Some((node, tier)) = queue.pop_front() {
        if let std::collections::hash_map::Entry::Vacant(entry) = tiers.entry(node.guid()) {
            entry.insert(tier);
            queue.extend(neighbours(node).into_iter().map(|far| (far, tier.saturating_add(1))));
        }
    }
    tiers
}

/// How one switch is cabled to the tiers above and below it.
#[derive(Default)]
struct Wiring {
    /// The cables to each switch of the tier above.
    up: BTreeMap<Guid, usize>,
    below: Vec<Guid>,
    downlinks: usize,
}

impl Wiring {
    fn uplinks(&self) -> usize {
        self.up.values().sum()
    }
}

fn wirings(fabric: &Fabric) -> BTreeMap<Guid, Wiring> {
    let tiers = tiers(fabric);
    let wiring = |node: &Node| {
        let mut wiring = Wiring::default();
        for far in node.ports().filter_map(|(_, port)| fabric.node(port.peer?.node)).filter(|n| !n.is_aggregation()) {
            let order = tiers.get(&far.guid()).cmp(&tiers.get(&node.guid()));
            if order.is_gt() {
                *wiring.up.entry(far.guid()).or_default() += 1;
            } else if order.is_lt() {
                wiring.downlinks += 1;
                if far.is_switch() && !wiring.below.contains(&far.guid()) {
                    wiring.below.push(far.guid());
                }
            }
        }
        wiring
    };
    fabric.switches().map(|(node, _)| (node.guid(), wiring(node))).collect()
}

fn median(values: impl Iterator<Item = usize>) -> usize {
    let mut values: Vec<usize> = values.collect();
    values.sort_unstable();
    values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or(0)
}

/// The switches that share at least half of their parents with this one.
fn siblings(wirings: &BTreeMap<Guid, Wiring>, guid: Guid) -> Vec<&Wiring> {
    let own = &wirings[&guid];
    let mut shared = FxHashMap::<Guid, usize>::default();
    for other in own.up.keys().flat_map(|parent| &wirings[parent].below).filter(|&&other| other != guid) {
        *shared.entry(*other).or_default() += 1;
    }
    let alike = shared.iter().map(|(other, shared)| (&wirings[other], shared));
    alike.filter(|(other, shared)| 2 * **shared >= other.up.len().max(own.up.len())).map(|(other, _)| other).collect()
}

/// The parents to which a switch has fewer cables than most of its siblings, each with the number that it lacks.
fn missing_cables(own: &Wiring, siblings: &[&Wiring]) -> Vec<(Guid, usize)> {
    let parents: BTreeSet<Guid> = siblings.iter().flat_map(|other| other.up.keys().copied()).collect();
    let mut missing = Vec::new();
    for parent in parents {
        let cables = |wiring: &Wiring| wiring.up.get(&parent).copied().unwrap_or(0);
        let usual = median(siblings.iter().map(|other| cables(other)));
        if usual > cables(own) {
            missing.push((parent, usual - cables(own)));
        }
    }
    missing
}

pub(super) fn uneven(diagnosis: &mut Diagnosis) {
    let fabric = diagnosis.fabric;
    let wirings = wirings(diagnosis.fabric);
    let ports = |guid| fabric.node(guid).into_iter().flat_map(Node::ports).filter(|(id, _)| id.port.0 > 0);
    let empty = |guid| ports(guid).filter(|(_, port)| port.peer.is_none()).map(|(id, _)| id).collect::<Vec<PortId>>();
    for (&guid, own) in &wirings {
        let siblings = siblings(&wirings, guid);
        let usual = median(siblings.iter().map(|other| other.uplinks()));
        let usual_down = median(siblings.iter().map(|other| other.downlinks));
        let is_known = |&id: &PortId| diagnosis.is_blamed(id) || diagnosis.evidence.losses.far_port(id).is_some();
        let accounted_for = empty(guid).into_iter().filter(is_known).count();
        // One with fewer hosts needs fewer uplinks.
        if own.uplinks() + accounted_for >= usual || own.downlinks * usual <= usual_down * own.uplinks() {
            continue;
        }
        let short = missing_cables(own, &siblings);

        // A switch's empty ports can be named as those of the missing cables only if it has no other empty ones.
        let mut ends = Vec::new();
        for (switch, missing) in std::iter::once((guid, usual - own.uplinks())).chain(short.iter().copied()) {
            let ports = empty(switch);
            if ports.len() == missing {
                ends.extend(ports);
            }
        }
        let others = match siblings.len() {
            1 => "the one similar switch has".into(),
            several => format!("most of the {several} similar switches have"),
        };
        let uplinks = count(own.uplinks(), "uplink");
        let mut message = format!("{} has {uplinks}, where {others} {usual}", fabric.node_label(guid));
        if !short.is_empty() {
            message += &format!("; it lacks cables to {}", some_of(short.iter().map(|(at, _)| fabric.node_label(*at))));
        }
        if !ends.is_empty() {
            message += &format!("; no link is up on {}", some_of(ends.iter().map(|&id| fabric.label(id))));
        }
        // Where similar switches use every port, a gap is a fault. With ports to spare it may be the design.
        let is_sure = ends.first().is_some_and(|end| end.node == guid);
        if !is_sure {
            ends.insert(0, PortId::new(guid, mad_wire::PortNum::MANAGEMENT));
        }
        let severity = if is_sure && !short.is_empty() { Severity::Warning } else { Severity::Note };
        let action = "Its servers share less bandwidth than the others. Look for a loose or missing cable; `rsmctl doctor \
                      --topology` names it from a cabling plan.";
        diagnosis.add(Kind::UnevenUplinks, severity, &ends, message, action);
    }
}
