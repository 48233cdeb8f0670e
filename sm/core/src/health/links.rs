//! The rules for links that run at a lower rate or a smaller MTU than they should.

use std::collections::BTreeMap;

use mad_wire::{LinkSpeed, LinkWidth, Mtu};
use rsm_text::count;

use super::diagnosis::Diagnosis;
use super::finding::some_of;
use super::{Kind, Severity};
use crate::fabric::{Fabric, Node, PortId};

/// The cables between devices, without the links inside switches.
pub(super) fn cables(fabric: &Fabric) -> impl Iterator<Item = (PortId, PortId)> + Clone {
    let outside = |id: PortId| fabric.node(id.node).is_some_and(|node| !node.is_aggregation());
    fabric.links().filter(move |&(a, b)| outside(a) && outside(b))
}

/// A link's width and speed, and the rate that they give.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Rate {
    width: LinkWidth,
    speed: LinkSpeed,
    pub mbps: u32,
}

impl Rate {
    fn new(width: LinkWidth, speed: LinkSpeed) -> Option<Rate> {
        Some(Rate { width: LinkWidth::from_lanes(width.lanes()?)?, speed, mbps: speed.mbps(width)? })
    }

    /// `None` for a code that is not known, which is no reason to call a link slow.
    pub fn active(fabric: &Fabric, id: PortId) -> Option<Rate> {
        Rate::new(fabric.port(id)?.info.link_width_active, fabric.speed(id)?)
    }

    /// The best that both ends have enabled.
    fn enabled(fabric: &Fabric, a: PortId, b: PortId) -> Option<Rate> {
        let end = |id: PortId| {
            let info = &fabric.port(id)?.info;
            let owner = &fabric.node(id.node)?.end_port(id.port)?.info;
            Some((info.link_width_enabled, info.enabled_speeds(owner).collect::<Vec<_>>()))
        };
        let (widths_a, speeds_a) = end(a)?;
        let (widths_b, speeds_b) = end(b)?;
        let fastest = speeds_a.into_iter().rfind(|speed| speeds_b.contains(speed))?;
        Rate::new(LinkWidth(widths_a.0 & widths_b.0), fastest)
    }

    /// Half of a port that was split in two.
    fn is_split(self) -> bool {
        self.width.lanes() == Some(2) && self.speed >= LinkSpeed::Hdr
    }
}

impl std::fmt::Display for Rate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} ({} Gb/s)", self.width, self.speed, f64::from(self.mbps) / 1000.0)
    }
}

pub(super) fn model(node: &Node) -> (bool, u32, u16) {
    (node.is_switch(), node.info.vendor_id, node.info.device_id)
}

/// The median rate of the links that are similar to this one, how many of them are at least that fast, and how many
/// there are. A similar link joins the same two models of device, at one of this link's nodes.
fn usual(fabric: &Fabric, a: PortId, b: PortId) -> Option<(Rate, usize, usize)> {
    let mut rates = Vec::new();
    for (near, far) in [(a, b), (b, a)] {
        let wanted = fabric.node(far.node).map(model);
        let siblings = fabric.node(near.node)?.ports().filter(|(id, port)| {
            let peer = port.peer.and_then(|peer| fabric.node(peer.node)).filter(|peer| !peer.is_aggregation());
            *id != near && peer.map(model) == wanted && (near == a || peer.map(Node::guid) != Some(far.node))
        });
        rates.extend(siblings.filter_map(|(id, _)| Rate::active(fabric, id)));
    }
    rates.sort_by_key(|rate| std::cmp::Reverse(rate.mbps));
    let middle = *rates.get(rates.len() / 2)?;
    Some((middle, rates.iter().filter(|rate| rate.mbps >= middle.mbps).count(), rates.len()))
}

pub(super) fn slow(diagnosis: &mut Diagnosis) {
    let fabric = diagnosis.fabric;
    let fastest = cables(fabric).filter_map(|(a, _)| Some(Rate::active(fabric, a)?.mbps)).max();
    for (a, b) in cables(fabric) {
        let Some(active) = Rate::active(fabric, a) else { continue };
        if let Some(enabled) = Rate::enabled(fabric, a, b).filter(|enabled| enabled.mbps > active.mbps) {
            let action = "Reseat both ends and run `rsmctl port reset`. If it comes up slow again, the cable is damaged or \
                          not rated for that speed: replace it.";
            let does = format!("runs at {active}, though both ends have {enabled} enabled");
            diagnosis.blame(Kind::SlowLink, Severity::Warning, a, &does, action);
        } else if Some(active.mbps) < fastest
            && a.node != b.node
            && let Some((usual, faster, all)) = usual(fabric, a, b)
            && usual.mbps > active.mbps
            && !(active.is_split() && active.speed >= usual.speed)
        {
            let similar = count(all, "similar link");
            let does = format!("runs at {active}, but the rate is {usual} on {faster} of {similar} beside it");
            let action = "Compare the enabled widths and speeds of both ends with their neighbours' (`rsmctl smquery \
                          portinfo`), and check the cable's rating.";
            diagnosis.blame(Kind::SlowLink, Severity::Warning, a, &does, action);
        }
    }
}

pub(super) fn mtus(diagnosis: &mut Diagnosis) {
    let fabric = diagnosis.fabric;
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
        ports.retain(|&id| diagnosis.cause(id).is_none_or(|cause| cause.kind != Kind::RefusedJoin));
        if !ports.is_empty() {
            let names = some_of(ports.iter().map(|&id| diagnosis.cable_label(id)));
            let others = count(most.len(), "link");
            let message = format!("the MTU is {mtu} on {names}, and {largest} on {others}");
            let action = "Paths over these links get the smaller MTU, and their hosts cannot join groups that need more. \
                          Raise it in the devices' firmware settings, or cap the whole subnet's MTU.";
            diagnosis.add(Kind::MixedMtu, Severity::Warning, &ports, message, action);
        }
    }
}
