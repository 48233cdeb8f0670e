//! What is not known of the devices. A preview lists it, since it cannot promise that it stays as it is.

use mad_wire::{Key, PortNum};
use sm_api::{NotCompared, Subject};
use sm_core::fabric::{Fabric, Node, PortId, Switch};
use sm_core::smp::NodeFault;

use crate::control::views::port;

pub(super) fn list(fabric: &Fabric, faults: &[&NodeFault], unread_files: &[String]) -> Vec<NotCompared> {
    let mut silent = Vec::new();
    let mut hiding_nodes = Vec::new();
    let mut hiding_keys = Vec::new();
    for (id, node, port) in fabric.ports() {
        if !port.is_read() {
            silent.push(id);
        } else if id.port != PortNum::MANAGEMENT && port.info.state.is_up() && port.peer.is_none() {
            hiding_nodes.push(id);
        }
        // A protected port shows its M_Key only to whoever has it.
        if node.is_end_port(id.port)
            && port.settings.is_none()
            && port.info.m_key_protect_bits > 0
            && port.info.m_key == Key(0)
        {
            hiding_keys.push(id);
        }
    }
    for fault in faults.iter().filter(|fault| fault.fault.is_silence()) {
        if let Some(node) = fabric.node(fault.node) {
            silent.extend(node.end_ports().map(|(id, _)| id));
        }
    }
    silent.sort_unstable();
    silent.dedup();
    let unread_tables = fabric.switches().filter(|(node, switch)| is_table_unknown(node, switch));
    let unread_tables = unread_tables.map(|(node, _)| PortId::new(node.guid(), PortNum::MANAGEMENT)).collect();

    let kinds = [
        (&Subject::OF_DEVICES[..], "ports that do not answer", silent),
        (&Subject::OF_DEVICES, "whatever is behind ports whose far end is silent or unusable", hiding_nodes),
        (&[Subject::Routes], "forwarding tables that are not known, whose routes count as moved", unread_tables),
        (&[Subject::MKey], "M_Keys that ports may be hiding", hiding_keys),
    ];
    let mut list = Vec::new();
    for (subjects, reason, ports) in kinds {
        if !ports.is_empty() {
            let ports = ports.into_iter().map(|id| port(fabric, id)).collect();
            list.push(NotCompared { subjects: subjects.into(), reason: reason.into(), ports });
        }
    }
    for why in unread_files {
        let reason = format!("saved LIDs and drains, which a master would follow: {why}");
        list.push(NotCompared { subjects: vec![Subject::Routes, Subject::Lids], reason, ports: Vec::new() });
    }
    list
}

/// Whether the switch may be forwarding by entries that were not read.
fn is_table_unknown(node: &Node, switch: &Switch) -> bool {
    let is_in_use = node.ports().skip(1).any(|(_, port)| port.is_active());
    let is_unread = switch.lft.is_empty() && switch.info.linear_fdb_top.is_unicast();
    is_in_use && (is_unread || switch.routes_adaptively || !switch.unsure_blocks.is_empty())
}
