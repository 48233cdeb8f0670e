//! The port GUIDs that an administrator's names stand for.

use std::collections::BTreeSet;

use mad_wire::{Guid, PortNum};
use rsm_text::printable;
use sm_api::Refusal;
use sm_core::fabric::{Fabric, NameError, Node, PortId, server_name};

use crate::control::views::names;
use crate::tenancy::{Adapter, Inventory};

/// How a port has come to be meant. A host chooses its own description, so a name is trusted only so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// By its own GUID.
    Guid,
    /// By its LID or its cable, or as a known part of a server.
    Sure,
    /// As a part of a server that is gone: it was replaced, or only a comment tells of it.
    Former,
    /// It has appeared under a server's name, and nobody has admitted it.
    New,
    /// It calls itself by a server's name, and was admitted as part of another.
    Foreign,
}

#[derive(Clone, Debug)]
pub struct Meant {
    pub guid: Guid,
    /// Safe to print. It is empty for a GUID that was never seen.
    pub label: String,
    pub trust: Trust,
}

/// For each name in the lists, the ports that it may mean.
pub fn resolve(fabric: &Fabric, inventory: &Inventory, lists: &[String]) -> Result<Vec<(String, Vec<Meant>)>, Refusal> {
    let mut members = Vec::new();
    for list in lists {
        for name in names::expand(fabric, list)? {
            let meant =
                resolve_one(fabric, inventory, name.trim()).map_err(|error| Refusal::usage(explain(&name, &error)))?;
            if meant.is_empty() {
                return Err(Refusal::usage(format!("no host is cabled to {}", printable(&name))));
            }
            members.push((name, meant));
        }
    }
    Ok(members)
}

fn explain(name: &str, error: &NameError) -> String {
    match error {
        NameError::Unknown(_) if name.starts_with("ALL") || name == "SELF" => {
            format!("`{}` is a keyword, not a host. Write it in the partition file, and reload", printable(name))
        }
        NameError::Unknown(_) => format!("{error}. For a host that rsm has not seen, give its port GUID"),
        _ => error.to_string(),
    }
}

fn resolve_one(fabric: &Fabric, inventory: &Inventory, name: &str) -> Result<Vec<Meant>, NameError> {
    let nodes = fabric.matching(name);
    let on_fabric = |ports: Vec<PortId>, trust| {
        let meant = |id| Some(Meant { guid: fabric.port(id)?.guid, label: fabric.label(id), trust });
        ports.into_iter().filter_map(meant).collect()
    };
    let is_called_so = |node: &&Node| node.host_name().eq_ignore_ascii_case(name) || node.description.trim() == name;
    if let Ok(guid) = name.parse::<Guid>() {
        // A host that describes itself by the GUID of a port that is down does not stand for that port.
        let has_guid = |node: &&Node| node.guid() == guid || node.end_ports().any(|(_, port)| port.guid == guid);
        if nodes.iter().any(has_guid) {
            return Ok(on_fabric(ports(fabric, name)?, Trust::Guid));
        }
        if nodes.iter().all(is_called_so) {
            let label = inventory.0.get(&guid).map(Adapter::label).unwrap_or_default();
            return Ok(vec![Meant { guid, label, trust: Trust::Guid }]);
        }
    }
    let (mut remembered, mut claimants) = (inventory.of_server(name), inventory.claimants_of(name));
    if remembered.is_empty() {
        // A server that has been renamed.
        std::mem::swap(&mut remembered, &mut claimants);
    }
    let is_server =
        |node: &&Node| node.is_host() && server_name(&node.name).is_some_and(|it| it.eq_ignore_ascii_case(name));
    if !remembered.is_empty() && nodes.iter().all(is_server) {
        return server(name, &remembered, &claimants);
    }
    match ports(fabric, name) {
        Ok(ports) => Ok(on_fabric(ports, Trust::Sure)),
        Err(NameError::Unknown(unknown)) => {
            let is_it = |adapter: &Adapter| adapter.name.trim() == name || adapter.label() == name;
            let away: Vec<Meant> =
                inventory.0.iter().filter(|(_, it)| is_it(it)).map(|(guid, it)| meant(*guid, it)).collect();
            if away.is_empty() { Err(NameError::Unknown(unknown)) } else { Ok(away) }
        }
        Err(error) => Err(error),
    }
}

fn meant(guid: Guid, adapter: &Adapter) -> Meant {
    let trust = match adapter {
        Adapter { is_new: true, .. } => Trust::New,
        Adapter { is_replaced: true, .. } | Adapter { cabled_to: None, .. } => Trust::Former,
        _ => Trust::Sure,
    };
    Meant { guid, label: adapter.label(), trust }
}

/// All that is or was part of a server, and what says that it is. `claimants` only have its name.
fn server(
    name: &str,
    remembered: &[(Guid, &Adapter)],
    claimants: &[(Guid, &Adapter)],
) -> Result<Vec<Meant>, NameError> {
    // A host's adapters have descriptions that differ. Equal ones are two hosts that claim one name.
    let is_established = |adapter: &Adapter| adapter.absent_since.is_none() && !adapter.is_new;
    let established: Vec<_> = remembered.iter().filter(|(_, adapter)| is_established(adapter)).collect();
    let labels: BTreeSet<_> =
        established.iter().map(|(_, it)| (it.alias.as_ref().unwrap_or(&it.name).trim(), it.port)).collect();
    if labels.len() < established.len() {
        let examples: Vec<_> =
            established.iter().take(3).map(|(guid, it)| format!("{} is {guid}", it.label())).collect();
        return Err(NameError::Ambiguous {
            name: printable(name).into(),
            count: established.len(),
            examples: examples.join(", "),
        });
    }
    let mut ports: Vec<Meant> = remembered.iter().map(|(guid, adapter)| meant(*guid, adapter)).collect();
    ports.extend(claimants.iter().map(|(guid, adapter)| Meant { trust: Trust::Foreign, ..meant(*guid, adapter) }));
    ports.sort_by(|a, b| a.label.cmp(&b.label));
    Ok(ports)
}

/// A host's name means every port of each of its adapters. A switch's ports mean what is cabled to them.
fn ports(fabric: &Fabric, name: &str) -> Result<Vec<PortId>, NameError> {
    let nodes = fabric.matching(name);
    let end_ports = nodes.iter().flat_map(|node| node.end_ports());
    if nodes.is_empty() {
        let Some((switch, numbers)) = switch_ports(fabric, name) else {
            return fabric.find_port(name).map(|id| vec![id]);
        };
        let peers = numbers.filter_map(|number| switch.port(PortNum(number))?.peer);
        return Ok(peers.filter(|peer| fabric.switch(peer.node).is_none()).collect());
    }
    // A host's adapters have descriptions that differ. Equal ones are two hosts that claim one name.
    let descriptions: BTreeSet<&str> = nodes.iter().map(|node| node.name.trim()).collect();
    if descriptions.len() < nodes.len() {
        fabric.find_node(name)?;
    }
    let (guid, lid) = (name.parse().ok(), name.parse().ok());
    let named = end_ports.clone().find(|(_, port)| Some(port.guid) == guid || Some(port.info.lid.0) == lid);
    Ok(named.map_or_else(|| end_ports.map(|(id, _)| id).collect(), |(id, _)| vec![id]))
}

/// `leaf01/1-16` or `leaf01/7`.
fn switch_ports<'a>(fabric: &'a Fabric, name: &str) -> Option<(&'a Node, std::ops::RangeInclusive<u8>)> {
    let (switch, range) = name.rsplit_once('/')?;
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let numbers = first.parse().ok().filter(|&first| first > 0)?..=last.parse().ok()?;
    Some((fabric.find_node(switch).ok().filter(|node| node.is_switch())?, numbers))
}
