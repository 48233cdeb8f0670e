//! Replies as pure functions of a snapshot: no I/O, no clock and no task.

pub mod attributes;
pub mod burn_in;
pub mod cables;
pub mod findings;
pub mod isolation;
pub mod job_ports;
pub mod listings;
pub mod names;
pub mod partitions;
pub mod plan;
pub mod port_states;
pub mod port_table;
pub mod quality;
pub mod servers;
pub mod targets;

use sm_core::fabric::{Fabric, PortId};

/// A port as every reply names it.
pub fn port(fabric: &Fabric, id: PortId) -> sm_api::Port {
    let node = fabric.node(id.node);
    sm_api::Port {
        node: node.map(|node| node.description.to_string()).unwrap_or_default(),
        guid: id.node,
        port: id.port,
        name: node.filter(|node| node.name != node.description).map(|node| node.name.to_string()),
        ambiguous: fabric.is_ambiguous(id.node),
    }
}

/// The same for a port of a finding, whose node may have gone.
pub fn port_of_end(end: &sm_core::health::End) -> sm_api::Port {
    let sm_core::health::End { node, guid, port, name, ambiguous } = end.clone();
    sm_api::Port { node, guid, port, name, ambiguous }
}

/// The port, and the far end of its cable if it has one.
pub fn cable(fabric: &Fabric, id: PortId) -> Vec<sm_api::Port> {
    std::iter::once(id).chain(fabric.peer(id)).map(|id| port(fabric, id)).collect()
}

pub fn gbps(mbps: u32) -> f64 {
    f64::from(mbps) / 1000.0
}
