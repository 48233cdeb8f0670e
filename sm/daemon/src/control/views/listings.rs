//! Nodes, links and multicast groups.

use mad_wire::smp::{NodeType, PhysState, PortState};
use mad_wire::{LinkSpeed, Mtu};
use sm_api::{EndPort, Group, GroupMember, Groups, Link, Links, LoosePort, NodeKind, Nodes, Topology};
use sm_core::Snapshot;
use sm_core::fabric::{Node, Obstacle, Port, PortId};

use super::partitions::name_of;
use super::{gbps, port};
use crate::sa::MulticastGroup;

pub fn kind(node: &Node) -> NodeKind {
    match node.info.node_type {
        NodeType::Switch => NodeKind::Switch,
        NodeType::Router => NodeKind::Router,
        _ if node.is_aggregation() => NodeKind::Aggregation,
        _ => NodeKind::Host,
    }
}

/// Switches come first, and then nodes go by name.
fn sort_key(node: &Node) -> impl Ord {
    (kind(node), &node.name, node.guid())
}

pub fn in_order(snapshot: &Snapshot) -> Vec<&Node> {
    let mut nodes: Vec<&Node> = snapshot.fabric.nodes().collect();
    nodes.sort_by_key(|&node| sort_key(node));
    nodes
}

pub fn nodes(snapshot: &Snapshot) -> Nodes {
    let out_of_reach = snapshot.nodes_out_of_reach();
    let describe = |node: &Node| {
        let named = port(&snapshot.fabric, PortId::whole(node.guid()));
        let ports = node.end_ports().map(|(id, port)| EndPort {
            port: id.port,
            port_guid: port.guid,
            lid: port.info.lid,
            lmc: port.info.lmc,
            state: state(port.info.state),
        });
        sm_api::Node {
            node: named.node,
            guid: named.guid,
            name: named.name,
            ambiguous: named.ambiguous,
            kind: kind(node),
            system_image_guid: node.info.system_image_guid,
            vendor_id: node.info.vendor_id,
            device_id: node.info.device_id,
            num_ports: node.info.num_ports,
            enhanced_port0: node.switch.as_ref().is_some_and(|switch| switch.info.enhanced_port0),
            out_of_reach: out_of_reach.contains(&node.guid()),
            ports: ports.collect(),
        }
    };
    Nodes { nodes: in_order(snapshot).into_iter().map(describe).collect() }
}

pub fn state(state: PortState) -> String {
    if state == PortState::NoChange { "Unknown".into() } else { state.to_string() }
}

/// Why routes keep off the cable with these ends.
pub(super) fn avoided(snapshot: &Snapshot, ends: [PortId; 2]) -> Option<String> {
    let avoid = &snapshot.avoid;
    let reasons = [(&avoid.dead, "failed"), (&avoid.drained, "drained"), (&avoid.held, "flapping")];
    reasons.iter().find(|(set, _)| ends.iter().any(|id| set.contains(id))).map(|(_, why)| (*why).into())
}

pub fn link(snapshot: &Snapshot, ends: [PortId; 2]) -> Link {
    let fabric = &snapshot.fabric;
    let known = ends.into_iter().filter_map(|id| Some((id, *fabric.port(id).filter(|port| port.is_read())?.info)));
    // Only an adapter's end, or only a switch's, may show an extended speed.
    let speed = known.clone().filter_map(|(id, _)| fabric.speed(id)).max().unwrap_or(LinkSpeed::Unknown(0));
    let width = known.clone().next().map(|(_, info)| info.link_width_active).unwrap_or_default();
    let states = ends.map(|id| fabric.port(id).map_or(PortState::NoChange, |port| port.info.state));
    Link {
        ports: ends.map(|id| port(fabric, id)),
        state: state(std::cmp::min_by_key(states[0], states[1], |state| state.code())),
        lanes: width.lanes(),
        speed: speed.to_string(),
        rate_gbps: speed.mbps(width).map(gbps),
        data_gbps: speed.data_mbps(width).map(gbps),
        mtu: known.map(|(_, info)| info.neighbor_mtu).min().and_then(Mtu::bytes),
        avoided: avoided(snapshot, ends),
        out_of_reach: false,
    }
}

/// Why a port has no far end, unless it simply has no link.
pub fn loose_state(port: &Port) -> Option<&'static str> {
    match port.obstacle.as_deref() {
        Some(Obstacle::Silent) => Some("silent"),
        Some(Obstacle::Duplicate { .. }) => Some("duplicate_guid"),
        Some(Obstacle::Unusable) => Some("unusable"),
        None if port.info.phys_state == PhysState::Disabled => Some("disabled"),
        None => None,
    }
}

pub fn links(snapshot: &Snapshot) -> Links {
    let fabric = &snapshot.fabric;
    let mut links = Vec::new();
    let mut loose_ports = Vec::new();
    let unreached = snapshot.nodes_out_of_reach();
    for node in in_order(snapshot) {
        for (id, near) in node.ports() {
            if let Some(peer) = near.peer {
                // Each cable is listed once, from the end that sorts first.
                if fabric.node(peer.node).is_some_and(|far| (sort_key(node), id) <= (sort_key(far), peer)) {
                    let out_of_reach = unreached.contains(&id.node) && unreached.contains(&peer.node);
                    links.push(Link { out_of_reach, ..link(snapshot, [id, peer]) });
                }
            } else if let Some(state) = loose_state(near) {
                loose_ports.push(LoosePort { port: port(fabric, id), state: state.into() });
            }
        }
    }
    Links { links, loose_ports }
}

pub fn topology(snapshot: &Snapshot) -> Topology {
    let from = port(&snapshot.fabric, snapshot.fabric.local);
    Topology { from, nodes: nodes(snapshot).nodes, links: links(snapshot).links }
}

pub fn groups(snapshot: &Snapshot, groups: Vec<MulticastGroup>) -> Groups {
    let groups = groups.into_iter().map(|group| {
        let members = group.members.iter().map(|member| GroupMember {
            port: port(&snapshot.fabric, member.port),
            port_guid: member.port_guid,
            join_states: member.states.iter().map(|&state| state.into()).collect(),
        });
        Group {
            mgid: group.mgid,
            mlid: group.mlid,
            pkey: group.pkey.base(),
            partition: name_of(&snapshot.config.policy, group.pkey),
            qkey: group.qkey,
            mtu: group.mtu.bytes(),
            rate_gbps: group.rate.mbps().map(gbps),
            sl: group.sl,
            members: members.collect(),
        }
    });
    Groups { groups: groups.collect() }
}
