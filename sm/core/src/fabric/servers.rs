//! Which adapters make up a server.
//!
//! Nothing on the wire says so. `rdma-ndd` describes each adapter as `HOST DEVICE`, and that is all there is to go by.
//! A host chooses its own description, so this grouping is a claim, and must never by itself give a port a partition.

use std::collections::BTreeMap;

use super::{Fabric, Node, PortId};

/// What the firmware calls an adapter until its host names it, as in `MT4123 ConnectX6 Mellanox Technologies`.
const FACTORY_WORDS: [&str; 4] = ["mellanox technologies", "nvidia ", "qlogic ", "intel "];
/// The names of a host that has not been given one, as while it is being installed.
const PLACEHOLDERS: [&str; 3] = ["localhost", "localhost.localdomain", "(none)"];

/// The adapters on the fabric that say that they are in one host.
#[derive(Clone, Debug)]
pub struct Server<'a> {
    /// `None` for an adapter that names no host, which is a server of its own. Untrusted.
    pub name: Option<&'a str>,
    /// By name, and then by GUID.
    pub adapters: Vec<&'a Node>,
}

impl Server<'_> {
    /// The ports of its adapters that are cabled into this subnet.
    pub fn ports(&self) -> impl Iterator<Item = PortId> {
        self.adapters.iter().flat_map(|adapter| adapter.ports()).map(|(id, _)| id)
    }
}

/// The host in an adapter's name: `gpu07` of `gpu07 mlx5_1`. `None` for a name that many hosts share.
pub fn server_name(adapter_name: &str) -> Option<&str> {
    let host = adapter_name.split_whitespace().next()?;
    let lower = adapter_name.to_ascii_lowercase();
    let is_from_factory = FACTORY_WORDS.iter().any(|words| lower.contains(words));
    let is_placeholder = PLACEHOLDERS.iter().any(|name| name.eq_ignore_ascii_case(host));
    if is_from_factory || is_placeholder { None } else { Some(host) }
}

/// What follows the host in an adapter's name: `mlx5_1` of `gpu07 mlx5_1`.
pub fn device_name(adapter_name: &str) -> &str {
    adapter_name.trim().split_once(char::is_whitespace).map_or("", |(_, device)| device.trim())
}

impl Fabric {
    /// Every host adapter and router, grouped by [`server_name`]. Named servers come first, in the order of their
    /// names.
    pub fn servers(&self) -> Vec<Server<'_>> {
        let mut named = BTreeMap::<&str, Vec<&Node>>::new();
        let mut nameless = Vec::new();
        for node in self.nodes().filter(|node| node.is_host()) {
            match server_name(&node.name) {
                Some(name) => named.entry(name).or_default().push(node),
                None => nameless.push(Server { name: None, adapters: vec![node] }),
            }
        }
        let mut servers = Vec::new();
        for (name, mut adapters) in named {
            adapters.sort_by_key(|adapter| (&adapter.name, adapter.guid()));
            servers.push(Server { name: Some(name), adapters });
        }
        servers.extend(nameless);
        servers
    }
}

#[cfg(test)]
mod tests {
    use mad_wire::smp::{NodeInfo, NodeType};
    use mad_wire::{Guid, PortNum};

    use super::*;

    #[test]
    fn adapters_are_grouped_by_host_and_those_without_one_stand_alone() {
        let factory = "MT4123 ConnectX6 Mellanox Technologies";
        let names = ["gpu07 mlx5_1", factory, "gpu07 mlx5_0", factory, "localhost mlx5_0", "db HCA-1", ""];
        let mut fabric = Fabric::default();
        for (name, guid) in names.into_iter().zip(1..) {
            let info = NodeInfo { node_type: NodeType::Ca, local_port: PortNum(1), ..NodeInfo::default() };
            let mut node = Node::new(NodeInfo { node_guid: Guid(guid), ..info });
            node.name = name.into();
            fabric.insert(node);
        }
        let servers = fabric.servers();
        let found: Vec<_> = servers.iter().map(|it| (it.name, it.ports().map(|id| id.node.0).collect())).collect();
        let alone = [2, 4, 5, 7].map(|guid| (None, vec![guid]));
        assert_eq!(found, [&[(Some("db"), vec![6]), (Some("gpu07"), vec![3, 1])][..], &alone].concat());
    }
}
