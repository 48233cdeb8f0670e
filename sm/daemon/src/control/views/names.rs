//! The ports and cables that the names in a request stand for.

use std::collections::BTreeSet;

use mad_wire::PortNum;
use rsm_text::{hostlist, printable};
use sm_api::{NamedPort, NamedPorts, Refusal};
use sm_core::fabric::{Fabric, Node, PortId, server_name};

use crate::tenancy::Inventory;

/// Each takes a pass over every node.
const MOST_NAMES: usize = 1024;
/// Each pair of two servers' ports is a question of its own.
const MOST_SERVER_PORTS: usize = 64;

/// The names in a list such as `node[01-16]`. A description may hold commas and brackets of its own.
pub fn expand(fabric: &Fabric, list: &str) -> Result<Vec<String>, Refusal> {
    let node = list.rsplit_once('/').filter(|(_, ports)| !ports.contains([',', '['])).map(|(node, _)| node);
    if std::iter::once(list).chain(node).any(|name| !fabric.matching(name).is_empty()) {
        return Ok(vec![list.into()]);
    }
    let names = hostlist::expand(list).map_err(Refusal::usage)?;
    if names.is_empty() { Err(Refusal::usage("a list of names is empty")) } else { Ok(names) }
}

fn expand_few(fabric: &Fabric, lists: &[String]) -> Result<Vec<String>, Refusal> {
    let mut names = Vec::new();
    for list in lists {
        names.extend(expand(fabric, list)?);
        if names.len() > MOST_NAMES {
            return Err(Refusal::usage(format!("a query may have at most {MOST_NAMES} names")));
        }
    }
    Ok(names)
}

/// The end ports that two names mean. A switch's port means the switch.
pub fn ends(fabric: &Fabric, [from, to]: [String; 2]) -> Result<[PortId; 2], Refusal> {
    let end = |name| {
        let id = fabric.find_port(name).map_err(Refusal::usage)?;
        Ok(if fabric.switch(id.node).is_some() { PortId::new(id.node, PortNum::MANAGEMENT) } else { id })
    };
    Ok([end(&from)?, end(&to)?])
}

/// The end ports that two names mean, where either may be that of a server or of an adapter with several ports.
pub fn named_ports(fabric: &Fabric, inventory: &Inventory, names: [String; 2]) -> Result<NamedPorts, Refusal> {
    let from = ports_named(fabric, &names[0])?;
    let to = ports_named(fabric, &names[1])?;
    let mut absent = BTreeSet::new();
    for (guid, adapter) in names.iter().flat_map(|name| inventory.of_server(name.trim())) {
        if !adapter.is_replaced && from.iter().chain(&to).all(|found| found.port_guid != guid) {
            absent.insert(adapter.label());
        }
    }
    Ok(NamedPorts { from, to, absent: absent.into_iter().collect() })
}

fn ports_named(fabric: &Fabric, name: &str) -> Result<Vec<NamedPort>, Refusal> {
    let ids: Vec<PortId> = match fabric.find_port(name) {
        Ok(id) if fabric.switch(id.node).is_some() => vec![PortId::new(id.node, PortNum::MANAGEMENT)],
        Ok(id) => vec![id],
        Err(error) => {
            let nodes = fabric.matching(name);
            // A server's adapters have names that differ. Equal ones are two hosts that claim one name.
            let names: BTreeSet<&str> = nodes.iter().map(|node| node.name.trim()).collect();
            let servers: BTreeSet<_> = nodes.iter().map(|node| server_name(&node.name)).collect();
            let is_server = names.len() == nodes.len() && servers.len() == 1 && !servers.contains(&None);
            if !(is_server || nodes.len() == 1) || !nodes.iter().all(|node| node.is_host()) {
                return Err(Refusal::usage(error));
            }
            nodes.iter().flat_map(|node| node.ports()).map(|(id, _)| id).collect()
        }
    };
    if ids.len() > MOST_SERVER_PORTS {
        let name = printable(name);
        let ports = ids.len();
        return Err(Refusal::usage(format!(
            "`{name}` has {ports} ports, and {MOST_SERVER_PORTS} is the most. Name one"
        )));
    }
    let named = |id| Some(NamedPort { port: super::port(fabric, id), port_guid: fabric.port(id)?.guid });
    let mut ports: Vec<NamedPort> = ids.into_iter().filter_map(named).collect();
    ports.sort_by(|a, b| a.port.cmp(&b.port));
    Ok(ports)
}

/// All of a node's cables, or the one in a port.
pub fn cables(fabric: &Fabric, lists: &[String]) -> Result<BTreeSet<PortId>, Refusal> {
    let mut cables = BTreeSet::new();
    for name in &expand_few(fabric, lists)? {
        let ports: Vec<PortId> = if fabric.matching(name).is_empty() {
            vec![fabric.find_port(name).map_err(Refusal::usage)?]
        } else {
            fabric.find_node(name).map_err(Refusal::usage)?.ports().map(|(id, _)| id).collect()
        };
        if let [id] = ports[..]
            && fabric.peer(id).is_none()
        {
            return Err(Refusal::usage(format!("{} has no link. `rsmctl links` lists them", fabric.label(id))));
        }
        cables.extend(ports.into_iter().filter(|&id| fabric.peer(id).is_some()).map(|id| fabric.cable(id)));
    }
    Ok(cables)
}

/// The ports whose counters are asked for.
#[derive(Default)]
pub struct Selection {
    pub ports: BTreeSet<PortId>,
    /// Those that were named by their number, which are shown even if they are not in use.
    pub by_number: BTreeSet<PortId>,
}

/// A host name means all the adapters of that host.
pub fn select(fabric: &Fabric, list: String) -> Result<Selection, Refusal> {
    let mut selection = Selection::default();
    for name in &expand_few(fabric, &[list])? {
        let nodes = fabric.matching(name);
        if nodes.is_empty() {
            selection.by_number.insert(fabric.find_port(name).map_err(Refusal::usage)?);
        }
        selection.ports.extend(nodes.into_iter().flat_map(Node::ports).map(|(id, _)| id));
    }
    selection.ports.extend(&selection.by_number);
    Ok(selection)
}
