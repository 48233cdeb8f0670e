//! The SMPs that failed in one round of work.

use std::collections::BTreeMap;
use std::fmt::Display;

use mad_io::Failure;
use mad_wire::Guid;
use sm_core::fabric::PortId;

#[derive(Debug, Default)]
pub(crate) struct Failures {
    /// Nodes that are silent, or refuse what concerns the whole node, each with the first thing that failed.
    pub nodes: BTreeMap<Guid, String>,
    /// Ports that refuse something. The rest of their nodes is not affected.
    pub ports: BTreeMap<PortId, String>,
    /// The lease on Sets ran out, which is no node's fault.
    pub forbidden: bool,
}

impl Failures {
    /// `what` reads like "Set of its forwarding table".
    pub fn on_node(&mut self, node: Guid, what: impl Display, failure: &Failure) {
        match failure {
            Failure::Forbidden => self.forbidden = true,
            _ => self.blame_node(node, format_args!("{what}: {failure}")),
        }
    }

    pub fn on_port(&mut self, id: PortId, what: &str, failure: &Failure) {
        match failure {
            Failure::Refused(_) => self.blame_port(id, format_args!("{what}: {failure}")),
            _ => self.on_node(id.node, what, failure),
        }
    }

    pub fn blame_node(&mut self, node: Guid, why: impl Display) {
        self.nodes.entry(node).or_insert_with(|| why.to_string());
    }

    pub fn blame_port(&mut self, id: PortId, why: impl Display) {
        self.ports.entry(id).or_insert_with(|| format!("port {}: {why}", id.port));
    }

    pub fn has(&self, node: Guid) -> bool {
        self.nodes.contains_key(&node)
    }

    /// One line for each node on which anything failed.
    pub fn by_node(&self) -> BTreeMap<Guid, String> {
        let ports = self.ports.iter().rev().map(|(id, why)| (id.node, why.clone()));
        ports.chain(self.nodes.clone()).collect()
    }
}
