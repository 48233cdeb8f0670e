//! Links that run below what they should.

use std::collections::BTreeMap;

use mad_wire::{LinkSpeed, LinkWidth, Mtu};
use rsm_text::count;

use super::case::Case;
use super::finding::some_of;
use super::{Kind, Severity};
use crate::fabric::{Fabric, Node, PortId};

/// The cables between devices, without the links inside switches.
pub(super) fn cables(fabric: &Fabric) -> impl Iterator<Item = (PortId, PortId)> + Clone {
    let outside = |id: PortId| fabric.node(id.node).is_some_and(|node| !node.is_aggregation());
    fabric.links().filter(move |&(a, b)| outside(a) && outside(b))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Grade {
    width: LinkWidth,
    speed: LinkSpeed,
    pub mbps: u32,
}

impl Grade {
    fn new(width: LinkWidth, speed: LinkSpeed) -> Option<Grade> {
        Some(Grade { width: LinkWidth::from_lanes(width.lanes()?)?, speed, mbps: speed.mbps(width)? })
    }

    /// `None` for a code that is not known, which is no reason to call a link slow.
    pub fn active(fabric: &Fabric, id: PortId) -> Option<Grade> {
        Grade::new(fabric.port(id)?.info.link_width_active, fabric.speed(id)?)
    }

    /// The best that both ends have enabled.
    fn enabled(fabric: &Fabric, a: PortId, b: PortId) -> Option<Grade> {
        let end = |id: PortId| {
            let info = &fabric.port(id)?.info;
            let owner = &fabric.node(id.node)?.end_port(id.port)?.info;
            Some((info.link_width_enabled, info.enabled_speeds(owner).collect::<Vec<_>>()))
        };
        let a = end(a)?;
        let b = end(b)?;
        Grade::new(LinkWidth(a.0.0 & b.0.0), a.1.into_iter().rfind(|speed| b.1.contains(speed))?)
    }

    /// Half of a port that was split in two.
    fn is_split(self) -> bool {
        self.width.lanes() == Some(2) && self.speed >= LinkSpeed::Hdr
    }
}

impl std::fmt::Display for Grade {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} ({} Gb/s)", self.width, self.speed, f64::from(self.mbps) / 1000.0)
    }
}

pub(super) fn model(node: &Node) -> (bool, u32, u16) {
    (node.is_switch(), node.info.vendor_id, node.info.device_id)
}

/// What most of a cable's siblings run at, and how many do. They join the same two models, at one of its switches.
fn usual(fabric: &Fabric, a: PortId, b: PortId) -> Option<(Grade, usize, usize)> {
    let mut grades = Vec::new();
    for (near, far) in [(a, b), (b, a)] {
        let wanted = fabric.node(far.node).map(model);
        let siblings = fabric.node(near.node)?.ports().filter(|(id, port)| {
            let peer = port.peer.and_then(|peer| fabric.node(peer.node)).filter(|peer| !peer.is_aggregation());
            *id != near && peer.map(model) == wanted && (near == a || peer.map(Node::guid) != Some(far.node))
        });
        grades.extend(siblings.filter_map(|(id, _)| Grade::active(fabric, id)));
    }
    grades.sort_by_key(|grade| std::cmp::Reverse(grade.mbps));
    let middle = *grades.get(grades.len() / 2)?;
    Some((middle, grades.iter().filter(|grade| grade.mbps >= middle.mbps).count(), grades.len()))
}

pub(super) fn slow(case: &mut Case) {
    let fabric = case.fabric;
    let fastest = cables(fabric).filter_map(|(a, _)| Some(Grade::active(fabric, a)?.mbps)).max();
    for (a, b) in cables(fabric) {
        let Some(active) = Grade::active(fabric, a) else { continue };
        if let Some(enabled) = Grade::enabled(fabric, a, b).filter(|enabled| enabled.mbps > active.mbps) {
            let action = "Reseat both ends and run `rsmctl port reset`. If it trains low again, the cable is damaged or \
                          not rated for that speed: replace it.";
            let does = format!("runs at {active}, though both ends have {enabled} enabled");
            case.blame(Kind::SlowLink, Severity::Warning, a, &does, action);
        } else if Some(active.mbps) < fastest
            && a.node != b.node
            && let Some((usual, faster, all)) = usual(fabric, a, b)
            && usual.mbps > active.mbps
            && !(active.is_split() && active.speed >= usual.speed)
        {
            let does = format!("runs at {active}, and {faster} of {} beside it at {usual}", count(all, "like link"));
            let action = "Compare the enabled widths and speeds of both ends with their neighbours' (`rsmctl smquery \
                          portinfo`), and check the cable's rating.";
            case.blame(Kind::SlowLink, Severity::Warning, a, &does, action);
        }
    }
}

pub(super) fn mtus(case: &mut Case) {
    let fabric = case.fabric;
    let mut by_mtu = BTreeMap::<Mtu, Vec<PortId>>::new();
    let in_use = |id| fabric.port(id).filter(|port| port.is_active()).map(|port| port.info.neighbor_mtu);
    for (a, b) in cables(fabric) {
        if let Some(mtu) = in_use(a).min(in_use(b)).filter(|mtu| mtu.bytes().is_some()) {
            let smaller_first = fabric.port(a).map(|p| p.info.mtu_cap) <= fabric.port(b).map(|p| p.info.mtu_cap);
            by_mtu.entry(mtu).or_default().push(if smaller_first { a } else { b });
        }
    }
    let Some((largest, most)) = by_mtu.pop_last() else { return };
    for (mtu, mut ports) in by_mtu {
        ports.retain(|&id| case.cause(id).is_none_or(|cause| cause.kind != Kind::RefusedJoin));
        if !ports.is_empty() {
            let names = some_of(ports.iter().map(|&id| case.cable_label(id)));
            let others = count(most.len(), "link");
            let message = format!("the MTU is {mtu} on {names}, and {largest} on {others}");
            let action = "Paths over these links get the smaller MTU, and their hosts cannot join groups that need more. \
                          Raise it in the devices' firmware settings, or cap the whole subnet's MTU.";
            case.add(Kind::MixedMtu, Severity::Warning, &ports, message, action);
        }
    }
}
