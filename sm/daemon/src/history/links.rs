//! Finding what has happened to links and nodes, by comparing the snapshots of two sweeps.
//!
//! A master's reconciler tells of links and nodes that come and go. A standby or a watcher has none, so there the same
//! events come from here. Changes of rate and of name are found here for all.

use std::collections::BTreeMap;
use std::sync::Arc;

use sm_core::fabric::{Fabric, Node, PortId};
use sm_core::sweep::{BulkEvents, FabricEvent};

use super::Shared;
use super::records::{NodeRecord, Period, now};
use crate::events::{Event, LinkEvent, LinkRate};

/// The most links that one sweep lists as slower, and as faster.
const LISTED: usize = 40;
/// More than a subnet has cables. Only nodes that keep changing their GUIDs can get there.
const MOST_REMEMBERED: usize = 200_000;

/// The far end and the rate that each link had which is down now.
type FormerRates = BTreeMap<PortId, (PortId, LinkRate)>;

pub(super) async fn follow(shared: Arc<Shared>) {
    let mut sweeps = shared.published.watch_sweeps();
    let mut before = shared.published.snapshot();
    let mut former_rates = FormerRates::new();
    while sweeps.changed().await.is_ok() {
        let after = shared.published.snapshot();
        let old = &before.fabric;
        let new = &after.fabric;
        let mut events = Vec::new();
        if old.nodes().len() > 0 && (before.plan.is_none() || after.plan.is_none()) {
            events.extend(comings_and_goings(old, new).into_iter().map(Event::Fabric));
        }
        events.extend(retrained(old, new, &mut former_rates).into_iter().map(Event::Link));
        for event in events {
            shared.events.record(event);
        }
        let is_renamed = |node: &&Node| old.node(node.guid()).is_none_or(|it| it.name != node.name);
        let gone = old.nodes().filter(|node| new.node(node.guid()).is_none());
        let names = changed(new, old).filter(is_renamed).chain(gone).map(NodeRecord::of);
        shared.pending.lock().add(Period { from: now(), to: now() }, |batch| batch.nodes.extend(names));
        before = after;
    }
}

/// The nodes of `fabric` that may differ in `other`, or be missing from it. A master's snapshots share the rest.
fn changed<'a>(fabric: &'a Fabric, other: &'a Fabric) -> impl Iterator<Item = &'a Node> {
    fabric.nodes().filter(|node| other.node(node.guid()).is_none_or(|same| !std::ptr::eq(*node, same)))
}

fn comings_and_goings(before: &Fabric, after: &Fabric) -> Vec<FabricEvent> {
    let mut events = Vec::new();
    for (near, far) in before.links() {
        // A far end that has only fallen silent has not lost its link, and nothing is known of one out of sight.
        let shows_loss = |end: PortId, other: PortId| {
            after.port(end).is_some_and(|port| match port.peer {
                Some(peer) => peer != other,
                None => port.is_read() && !port.info.state.is_up(),
            })
        };
        if shows_loss(near, far) || shows_loss(far, near) {
            events.push(FabricEvent::LinkDown { ends: [near, far], label: before.cable_label(near) });
        }
    }
    for guid in before.nodes().map(Node::guid).filter(|&guid| after.node(guid).is_none()) {
        events.push(FabricEvent::NodeGone { guid, name: before.node_label(guid) });
    }
    for guid in after.nodes().map(Node::guid).filter(|&guid| before.node(guid).is_none()) {
        events.push(FabricEvent::NodeFound { guid, name: after.node_label(guid) });
    }
    for (near, far) in after.links().filter(|&(near, far)| before.peer(near) != Some(far)) {
        events.push(FabricEvent::LinkUp { ends: [near, far], label: after.cable_label(near) });
    }
    let mut crowds = BulkEvents::default();
    events.retain(|event| crowds.admit(event));
    events.extend(crowds.unlisted());
    events
}

/// The far end and the rate of the link in a port. Each link is given at one end only: at its switch, which is read
/// more often than an adapter, or else at the lower.
fn link_at(fabric: &Fabric, node: &Node, id: PortId) -> Option<(PortId, LinkRate)> {
    let port = node.port(id.port)?;
    let far = port.peer?;
    let far_is_switch = fabric.switch(far.node).is_some();
    let is_this_end = if node.is_switch() == far_is_switch { id < far } else { node.is_switch() };
    let rate = LinkRate { width: port.info.link_width_active, speed: node.speed(id.port)?, mbps: node.mbps(id.port)? };
    (is_this_end && port.info.state.is_up()).then_some((far, rate))
}

/// [`changed`] without the nodes whose links and rates are the same, as when only a forwarding table has changed.
fn with_other_links<'a>(fabric: &'a Fabric, other: &'a Fabric) -> impl Iterator<Item = &'a Node> {
    let link = |node: &Node, id: PortId| {
        let port = node.port(id.port)?;
        Some((port.peer, port.info.state.is_up(), port.info.link_width_active, node.speed(id.port)))
    };
    let differ = move |a: &Node, b: &Node| a.ports().chain(b.ports()).any(|(id, _)| link(a, id) != link(b, id));
    changed(fabric, other).filter(move |node| other.node(node.guid()).is_none_or(|same| differ(node, same)))
}

fn retrained(before: &Fabric, after: &Fabric, former_rates: &mut FormerRates) -> Vec<LinkEvent> {
    if former_rates.len() > MOST_REMEMBERED {
        former_rates.clear();
    }
    for node in with_other_links(before, after) {
        former_rates.extend(node.ports().filter_map(|(id, _)| Some((id, link_at(before, node, id)?))));
    }
    let mut slower = Vec::new();
    let mut faster = Vec::new();
    for node in with_other_links(after, before) {
        for (id, _) in node.ports() {
            let Some((far, rate)) = link_at(after, node, id) else { continue };
            // A link to another device is a new one, whatever its rate.
            match former_rates.remove(&id) {
                Some((former_far, former)) if former_far == far && rate.mbps != former.mbps => {
                    let links = if rate.mbps < former.mbps { &mut slower } else { &mut faster };
                    links.push(([id, far], former, rate));
                }
                _ => {}
            }
        }
    }
    let mut events = Vec::new();
    for (links, is_slower) in [(slower, true), (faster, false)] {
        let (listed, others) = links.split_at(links.len().min(LISTED));
        for &(ends, former, rate) in listed {
            events.push(LinkEvent::Retrained { ends, label: after.cable_label(ends[0]), before: former, after: rate });
        }
        if !others.is_empty() {
            let ports = others.iter().flat_map(|(ends, ..)| *ends).collect();
            events.push(LinkEvent::MoreRetrained { is_slower, count: others.len(), ports });
        }
    }
    events
}
