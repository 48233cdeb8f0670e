//! Every port with its state, and what may be told of the keys.

use std::collections::BTreeMap;

use mad_wire::{Guid, Key, LinkWidth, PortNum};
use sm_api::{DeviceIdentity, KeyStatus, NodeKind, NodePorts, PortStates, PortStatus};
use sm_core::Snapshot;
use sm_core::fabric::{Node, Port, PortId};

use super::listings::{avoided, in_order, kind, link, state};
use crate::tenancy::Inventory;

pub fn list(snapshot: &Snapshot, inventory: &Inventory) -> PortStates {
    let mut absent = BTreeMap::<Guid, NodePorts>::new();
    for (&port_guid, adapter) in &inventory.0 {
        let Some(guid) = adapter.node else { continue };
        if !adapter.is_replaced && snapshot.fabric.port(PortId::new(guid, adapter.port)).is_none() {
            let name = adapter.name.to_string();
            let node =
                NodePorts { guid, name, kind: NodeKind::Host, device: None, is_out_of_reach: false, ports: Vec::new() };
            absent.entry(guid).or_insert(node).ports.push(PortStatus {
                port: adapter.port,
                port_guid,
                ..PortStatus::default()
            });
        }
    }
    let out_of_reach = snapshot.nodes_out_of_reach();
    let mut nodes = Vec::new();
    for node in in_order(snapshot) {
        let cabled = node.ports().filter(|(id, _)| id.port != PortNum::MANAGEMENT);
        let mut ports: Vec<PortStatus> = cabled.map(|(id, port)| status(snapshot, node, id, port)).collect();
        ports.extend(absent.remove(&node.guid()).into_iter().flat_map(|node| node.ports));
        let info = &node.info;
        nodes.push(NodePorts {
            guid: node.guid(),
            name: node.name.to_string(),
            kind: kind(node),
            device: Some(DeviceIdentity {
                system_image_guid: info.system_image_guid,
                vendor_id: info.vendor_id,
                device_id: info.device_id,
            }),
            is_out_of_reach: out_of_reach.contains(&node.guid()),
            ports,
        });
    }
    nodes.extend(absent.into_values());
    PortStates { nodes }
}

fn lanes_in(widths: LinkWidth) -> Vec<u8> {
    let is_among = |lanes: &u8| LinkWidth::from_lanes(*lanes).is_some_and(|width| width.0 & widths.0 != 0);
    [1, 2, 4, 8, 12].into_iter().filter(is_among).collect()
}

fn status(snapshot: &Snapshot, node: &Node, id: PortId, port: &Port) -> PortStatus {
    let end_port = node.end_port(id.port).unwrap_or(port);
    let cable = port.peer.map(|peer| link(snapshot, [id, peer]));
    // What a silent node last said of itself is not its state now.
    let is_known = port.is_read() && !snapshot.failures.get(&id.node).is_some_and(|it| it.fault.is_silence());
    PortStatus {
        port: id.port,
        port_guid: port.guid,
        lid: end_port.info.lid,
        state: is_known.then(|| state(port.info.state)),
        physical_state: is_known.then(|| port.info.phys_state.to_string()),
        lanes: cable.as_ref().and_then(|cable| cable.lanes),
        mtu: cable.as_ref().and_then(|cable| cable.mtu),
        speed: cable.map(|cable| cable.speed),
        enabled_lanes: lanes_in(port.info.link_width_enabled),
        supported_lanes: lanes_in(port.info.link_width_supported),
        enabled_speeds: port.info.enabled_speeds(&end_port.info).map(|speed| speed.to_string()).collect(),
        peer: port.peer.map(|peer| (peer.node, peer.port)),
        avoided: avoided(snapshot, [id, port.peer.unwrap_or(id)]),
        runs_manager: end_port.is_manager(),
    }
}

pub fn key_status(snapshot: &Snapshot) -> KeyStatus {
    let keys = &snapshot.config.keys;
    let unless_secret = |key: Key| u8::try_from(key.0).ok().filter(|value| *value <= 1);
    KeyStatus {
        subnet_prefix: snapshot.prefix(),
        m_key: unless_secret(keys.m_key),
        sm_key: unless_secret(keys.sm_key),
        sa_key: unless_secret(keys.sa_key),
    }
}
