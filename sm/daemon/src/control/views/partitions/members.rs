//! The port GUIDs that an administrator's names stand for.

use std::collections::BTreeSet;

use mad_wire::{Guid, PortNum};
use rsm_text::printable;
use sm_api::Refusal;
use sm_core::fabric::{Fabric, NameError, Node, PortId};

use crate::control::views::names;
use crate::tenancy::{Adapter, Inventory};

/// How a port has come to be meant. A host chooses its own description, so a name is trusted only so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// By its own GUID.
    Guid,
    /// By its LID or its cable.
    Place,
    /// As a known part of a server.
    Sure,
    /// As a part of a server that is gone: it was replaced, or only a comment tells of it.
    Former,
    /// It has appeared under a server's name, and nobody has admitted it.
    New,
    /// It calls itself by a server's name, and was admitted as part of another.
    Foreign,
}

/// A port that a name in an edit stands for.
#[derive(Clone, Debug)]
pub struct NamedMember {
    pub guid: Guid,
    /// Safe to print. It is empty for a GUID that was never seen.
    pub label: String,
    pub trust: Trust,
}

impl Trust {
    /// Whether that is enough to give the port a partition.
    pub fn admits(self) -> bool {
        matches!(self, Trust::Guid | Trust::Place | Trust::Sure)
    }
}

/// What is to become of the ports that a list names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Join,
    /// A switch's ports then also mean the adapters that were last cabled there, and are away now.
    Leave,
}

/// For each name in the lists, the ports that it may mean.
pub fn resolve(
    fabric: &Fabric,
    inventory: &Inventory,
    lists: &[String],
    purpose: Purpose,
) -> Result<Vec<(String, Vec<NamedMember>)>, Refusal> {
    let mut members = Vec::new();
    for list in lists {
        for name in names::expand(fabric, list)? {
            let mut found =
                resolve_one(fabric, inventory, name.trim()).map_err(|error| Refusal::usage(explain(&name, &error)))?;
            if purpose == Purpose::Leave
                && let Some((switch, numbers)) = switch_ports(fabric, name.trim())
            {
                let is_there = |cable: PortId| cable.node == switch.guid() && numbers.contains(&cable.port.0);
                include(&mut found, inventory, Trust::Place, |adapter| adapter.cabled_to.is_some_and(is_there));
            }
            if found.is_empty() {
                return Err(Refusal::usage(format!("no host is cabled to {}", printable(&name))));
            }
            members.push((name, found));
        }
    }
    Ok(members)
}

/// Adds the remembered ports that `is_meant` picks. `trust` is for those that have not been replaced.
fn include(ports: &mut Vec<NamedMember>, inventory: &Inventory, trust: Trust, is_meant: impl Fn(&Adapter) -> bool) {
    for (&guid, adapter) in inventory.0.iter().filter(|(_, adapter)| is_meant(adapter)) {
        if ports.iter().all(|port| port.guid != guid) {
            let trust = match trust {
                Trust::Sure => from_inventory(guid, adapter).trust,
                Trust::Place if adapter.is_replaced => Trust::Former,
                _ => trust,
            };
            ports.push(NamedMember { guid, label: adapter.label(), trust });
        }
    }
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

/// Ports that are on the fabric. A name that the inventory doubts lowers `trust`.
fn on_fabric(fabric: &Fabric, inventory: &Inventory, ports: Vec<PortId>, trust: Trust) -> Vec<NamedMember> {
    let mut found = Vec::new();
    for id in ports {
        let Some(guid) = fabric.port(id).map(|port| port.guid) else { continue };
        let Some(adapter) = inventory.0.get(&guid) else {
            found.push(NamedMember { guid, label: fabric.label(id), trust });
            continue;
        };
        let trust = match trust {
            Trust::Sure if adapter.alias.is_some() => Trust::Foreign,
            Trust::Sure if adapter.is_new => Trust::New,
            _ => trust,
        };
        // The label goes into a comment, which is believed, so it must not be a name that is in doubt.
        let label = if adapter.alias.is_some() { adapter.label() } else { fabric.label(id) };
        found.push(NamedMember { guid, label, trust });
    }
    found
}

/// Tries `name` as a GUID, as a server, as a LID or a switch's ports, and last as an adapter's description.
fn resolve_one(fabric: &Fabric, inventory: &Inventory, name: &str) -> Result<Vec<NamedMember>, NameError> {
    let nodes = fabric.matching(name);
    let present = |ports, trust| on_fabric(fabric, inventory, ports, trust);
    let is_called_so = |node: &&Node| node.host_name().eq_ignore_ascii_case(name) || node.description.trim() == name;
    if let Ok(guid) = name.parse::<Guid>() {
        // A host that describes itself by the GUID of a port that is down does not stand for that port.
        let has_guid = |node: &&Node| node.guid() == guid || node.end_ports().any(|(_, port)| port.guid == guid);
        let is_on_fabric = nodes.iter().any(has_guid);
        if is_on_fabric || nodes.iter().all(is_called_so) {
            let mut found = if is_on_fabric { present(ports(fabric, name)?, Trust::Guid) } else { Vec::new() };
            if !inventory.0.contains_key(&guid) {
                include(&mut found, inventory, Trust::Guid, |adapter| adapter.node == Some(guid));
            }
            if found.is_empty() {
                let label = inventory.0.get(&guid).map(Adapter::label).unwrap_or_default();
                found.push(NamedMember { guid, label, trust: Trust::Guid });
            }
            return Ok(found);
        }
    }
    let mut remembered = inventory.of_server(name);
    let mut claimants = inventory.claimants_of(name);
    let origins: BTreeSet<_> = claimants.iter().map(|(_, adapter)| adapter.server()).collect();
    if remembered.is_empty() && origins.len() == 1 && !origins.contains(&None) {
        // A server that has been renamed.
        std::mem::swap(&mut remembered, &mut claimants);
    }
    let is_server = |node: &&Node| node.is_host() && node.host_name().eq_ignore_ascii_case(name);
    if remembered.len() + claimants.len() > 0 && nodes.iter().all(is_server) {
        return server(name, &remembered, &claimants);
    }
    let is_lid = name.parse::<u16>().is_ok() && !nodes.iter().any(is_called_so);
    if is_lid || (nodes.is_empty() && switch_ports(fabric, name).is_some()) {
        return Ok(present(ports(fabric, name)?, Trust::Place));
    }
    let (mut found, unknown) = match ports(fabric, name) {
        Ok(ports) => (present(ports, Trust::Sure), None),
        Err(error @ NameError::Unknown(_)) => (Vec::new(), Some(error)),
        Err(error) => return Err(error),
    };
    include(&mut found, inventory, Trust::Sure, |adapter| {
        (adapter.server().is_some() && adapter.name.trim() == name) || adapter.label() == name
    });
    match unknown {
        Some(error) if found.is_empty() => Err(error),
        _ => Ok(found),
    }
}

fn from_inventory(guid: Guid, adapter: &Adapter) -> NamedMember {
    let trust = match adapter {
        Adapter { is_new: true, .. } => Trust::New,
        Adapter { is_replaced: true, .. } | Adapter { cabled_to: None, .. } => Trust::Former,
        _ => Trust::Sure,
    };
    NamedMember { guid, label: adapter.label(), trust }
}

/// All that is or was part of a server, and what says that it is. `claimants` only have its name.
fn server(
    name: &str,
    remembered: &[(Guid, &Adapter)],
    claimants: &[(Guid, &Adapter)],
) -> Result<Vec<NamedMember>, NameError> {
    // A host's adapters have descriptions that differ. Equal ones are two hosts that claim one name.
    let is_established = |adapter: &Adapter| adapter.absent_since.is_none() && !adapter.is_new && !adapter.is_guess;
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
    let mut ports: Vec<NamedMember> = remembered.iter().map(|(guid, adapter)| from_inventory(*guid, adapter)).collect();
    ports.extend(
        claimants.iter().map(|(guid, adapter)| NamedMember { trust: Trust::Foreign, ..from_inventory(*guid, adapter) }),
    );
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
        // This gives the error that lists them.
        fabric.find_node(name)?;
    }
    let guid = name.parse().ok();
    let lid = name.parse().ok();
    let named = end_ports.clone().find(|(_, port)| Some(port.guid) == guid || Some(port.info.lid.0) == lid);
    match named {
        Some((id, _)) => Ok(vec![id]),
        None => Ok(end_ports.map(|(id, _)| id).collect()),
    }
}

/// `leaf01/1-16` or `leaf01/7`.
fn switch_ports<'a>(fabric: &'a Fabric, name: &str) -> Option<(&'a Node, std::ops::RangeInclusive<u8>)> {
    let (switch, range) = name.rsplit_once('/')?;
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let numbers = first.parse().ok().filter(|&first| first > 0)?..=last.parse().ok()?;
    Some((fabric.find_node(switch).ok().filter(|node| node.is_switch())?, numbers))
}
