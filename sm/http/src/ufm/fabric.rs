//! The fabric in UFM's terms: a *system* is a switch, a router or a host with all of its adapters.

use std::collections::{HashMap, HashSet};

use mad_wire::{Guid, PortNum};
use rsm_text::short_name;
use sm_api::{NodeKind, NodePorts, PortStates, PortStatus, Request};
use sm_core::fabric::server_name;

use super::bare_guid;
use super::input::{bad, quoted};
use crate::Client;
use crate::blocking::blocking;
use crate::error::Error;

/// The manager's list of ports, grouped into systems and indexed. Each route makes its own with [`UfmFabric::read`].
///
/// SHARP's adapters and the switch ports that face them are left out.
pub struct UfmFabric {
    pub systems: Vec<System>,
    /// By node GUID, the positions of its system and of the node in that.
    places: HashMap<Guid, (usize, usize)>,
    /// The node of each port GUID.
    owners: HashMap<Guid, Guid>,
}

pub struct System {
    /// The lowest GUID among its nodes.
    pub guid: Guid,
    /// It comes from a NodeDescription, so it is untrusted.
    pub name: String,
    pub kind: NodeKind,
    pub nodes: Vec<NodePorts>,
}

/// A port, with the node and the system that it belongs to.
#[derive(Clone, Copy)]
pub struct UfmPort<'a> {
    pub system: &'a System,
    pub node: &'a NodePorts,
    /// The position of its node in its system, counted from 1.
    adapter: usize,
    pub status: &'a PortStatus,
}

impl UfmFabric {
    pub async fn read(client: &Client) -> Result<UfmFabric, Error> {
        let states: PortStates = client.ask(Request::PortStates).await?;
        blocking(move || Ok(UfmFabric::of(states.nodes))).await
    }

    fn of(nodes: Vec<NodePorts>) -> UfmFabric {
        let (sharp, nodes): (Vec<_>, Vec<_>) = nodes.into_iter().partition(|node| node.kind == NodeKind::Aggregation);
        let sharp: HashSet<Guid> = sharp.iter().map(|node| node.guid).collect();
        let mut systems: Vec<System> = Vec::new();
        let mut servers = HashMap::new();
        for mut node in nodes {
            node.ports.retain(|port| port.peer.is_none_or(|(peer, _)| !sharp.contains(&peer)));
            let server = if node.kind == NodeKind::Host { server_name(&node.name) } else { None };
            // The adapters of one server share a system. Any other node begins a new one.
            let position = match server {
                Some(name) => *servers.entry(name.to_owned()).or_insert(systems.len()),
                None => systems.len(),
            };
            if position == systems.len() {
                let name = match server {
                    Some(name) => name.to_owned(),
                    None if node.kind == NodeKind::Host || node.name.trim().is_empty() => bare_guid(node.guid),
                    None => short_name(node.name.trim()).into_owned(),
                };
                systems.push(System { guid: node.guid, name, kind: node.kind, nodes: Vec::new() });
            }
            systems[position].guid = systems[position].guid.min(node.guid);
            systems[position].nodes.push(node);
        }
        let mut places = HashMap::new();
        let mut owners = HashMap::new();
        for (position, system) in systems.iter_mut().enumerate() {
            system.nodes.sort_by(|a, b| (&a.name, a.guid).cmp(&(&b.name, b.guid)));
            for (adapter, node) in system.nodes.iter().enumerate() {
                places.insert(node.guid, (position, adapter));
                owners.extend(node.ports.iter().map(|port| (port.port_guid, node.guid)));
            }
        }
        UfmFabric { systems, places, owners }
    }

    pub fn ports(&self) -> impl Iterator<Item = UfmPort<'_>> {
        self.systems.iter().flat_map(System::ports)
    }

    pub fn system_of(&self, node: Guid) -> Option<&System> {
        Some(&self.systems[self.places.get(&node)?.0])
    }

    pub fn port(&self, node: Guid, number: PortNum) -> Option<UfmPort<'_>> {
        let &(system, adapter) = self.places.get(&node)?;
        let system = &self.systems[system];
        let node = &system.nodes[adapter];
        let status = node.ports.iter().find(|port| port.port == number)?;
        Some(UfmPort { system, node, adapter: adapter + 1, status })
    }

    pub fn peer(&self, port: UfmPort) -> Option<UfmPort<'_>> {
        port.status.peer.and_then(|(node, number)| self.port(node, number))
    }

    /// The port with a name such as `0002c90300bb0000_7`. The GUID may also be its node's.
    pub fn named(&self, field: &str, name: &str) -> Result<Option<UfmPort<'_>>, Error> {
        let parts =
            name.trim().rsplit_once('_').and_then(|(guid, port)| Some((guid.parse().ok()?, port.parse().ok()?)));
        let Some((guid, number)) = parts else {
            return Err(bad(field, format!("has {}, which is no port's name. Write GUID_PORT", quoted(name))));
        };
        Ok(self.port(self.owners.get(&guid).copied().unwrap_or(guid), PortNum(number)))
    }

    /// The same, for a port that has to exist.
    pub fn required(&self, field: &str, name: &str) -> Result<UfmPort<'_>, Error> {
        self.named(field, name)?.ok_or_else(|| bad(field, format!("has {}, and there is no such port", quoted(name))))
    }

    /// UFM's name and path for a port of an event or a finding, which may be gone. Port 0 stands for its system.
    pub fn object(&self, port: &sm_api::Port) -> (String, String) {
        match (self.port(port.guid, port.port), self.system_of(port.guid)) {
            (Some(found), _) => (found.name(), found.system.name.clone()),
            (None, Some(system)) if port.port == PortNum::MANAGEMENT => (bare_guid(system.guid), system.name.clone()),
            (None, None) if port.port == PortNum::MANAGEMENT => (bare_guid(port.guid), port.node_label()),
            (None, _) => (format!("{}_{}", bare_guid(port.guid), port.port), port.node_label()),
        }
    }
}

impl System {
    pub fn ports(&self) -> impl Iterator<Item = UfmPort<'_>> {
        self.nodes.iter().zip(1..).flat_map(move |(node, adapter)| {
            node.ports.iter().map(move |status| UfmPort { system: self, node, adapter, status })
        })
    }
}

impl UfmPort<'_> {
    pub fn name(&self) -> String {
        format!("{}_{}", bare_guid(self.status.port_guid), self.status.port)
    }

    pub fn is_on_switch(&self) -> bool {
        self.node.kind == NodeKind::Switch
    }

    /// UFM's field `dname`: a switch port's number, or such as `HCA-2/1` for an adapter's port.
    pub fn dname(&self) -> String {
        if self.is_on_switch() {
            self.status.port.to_string()
        } else {
            format!("HCA-{}/{}", self.adapter, self.status.port)
        }
    }

    /// A switch port's has exactly one colon, on which scripts split it.
    pub fn description(&self) -> String {
        if self.is_on_switch() {
            format!("{}:{}", self.system.name.replace(':', " "), self.status.port)
        } else {
            self.node.name.trim().to_owned()
        }
    }

    /// As rsm's own requests name it.
    pub fn target(&self) -> String {
        format!("{}/{}", self.node.guid, self.status.port)
    }

    pub fn id(&self) -> (Guid, PortNum) {
        (self.node.guid, self.status.port)
    }
}
