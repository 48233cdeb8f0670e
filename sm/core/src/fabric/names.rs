//! Nodes and ports as people name them.

use mad_wire::{Guid, Lid, PortNum};
use rsm_text::printable;

use super::{Fabric, Node, PortId};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("no node is called `{0}`. Give a description, a host name, a GUID or a LID, as `rsmctl nodes` lists them")]
    Unknown(String),
    #[error("`{name}` names {count} nodes ({examples}). Give the whole description or the GUID")]
    Ambiguous { name: String, count: usize, examples: String },
    #[error("{node} has no port {port} in this subnet")]
    NoSuchPort { node: String, port: PortNum },
    #[error("{0} has several ports. Name one as NODE/PORT")]
    NeedsPort(String),
}

impl Fabric {
    /// A node's name, safe to print, or its GUID if it has none.
    pub fn node_label(&self, guid: Guid) -> String {
        let name = self.node(guid).map(|node| node.name.trim()).filter(|name| !name.is_empty());
        name.map_or_else(|| guid.to_string(), |name| printable(name).into_owned())
    }

    /// `leaf01/7`, safe to print.
    pub fn label(&self, id: PortId) -> String {
        format!("{}/{}", self.node_label(id.node), id.port)
    }

    /// Both ends of the cable in a port, safe to print.
    pub fn cable_label(&self, id: PortId) -> String {
        self.peer(id).map_or_else(|| self.label(id), |peer| format!("{} <-> {}", self.label(id), self.label(peer)))
    }

    /// The nodes that `text` names, by the first rule that any matches: GUID, whole name or description, host name,
    /// LID, and the names again in any letter case. A GUID comes first because a host chooses its own description.
    pub fn matching(&self, text: &str) -> Vec<&Node> {
        self.matching_among(text, |_| true)
    }

    /// [`Fabric::matching`], as if there were only the nodes that `among` accepts.
    pub fn matching_among(&self, text: &str, among: fn(&Node) -> bool) -> Vec<&Node> {
        let text = text.trim();
        let (guid, lid) = (text.parse::<Guid>().ok(), parse_lid(text));
        let has_lid = |node: &Node| node.end_ports().any(|(_, p)| p.info.lid.range(p.info.lmc).any(|l| Some(l) == lid));
        let rules: [&dyn Fn(&Node) -> bool; 5] = [
            &|node| Some(node.guid()) == guid || node.end_ports().any(|(_, port)| Some(port.guid) == guid),
            &|node| node.name.trim() == text || node.description.trim() == text,
            &|node| node.host_name() == text || managed_switch_name(&node.description) == Some(text),
            &has_lid,
            &|node| node.name.trim().eq_ignore_ascii_case(text) || node.host_name().eq_ignore_ascii_case(text),
        ];
        let mut found =
            rules.iter().map(|rule| self.nodes().filter(|node| among(node) && rule(node)).collect::<Vec<_>>());
        found.find(|nodes| !nodes.is_empty() && !text.is_empty()).unwrap_or_default()
    }

    pub fn find_node(&self, text: &str) -> Result<&Node, NameError> {
        match self.matching(text)[..] {
            [] => Err(NameError::Unknown(printable(text).into())),
            [node] => Ok(node),
            ref nodes => {
                let example = |node: &&Node| format!("{} is {}", self.node_label(node.guid()), node.guid());
                let examples = nodes.iter().take(3).map(example).collect::<Vec<_>>().join(", ");
                Err(NameError::Ambiguous { name: printable(text).into(), count: nodes.len(), examples })
            }
        }
    }

    /// `NODE/PORT`, or a name that means one end port: a switch means its port 0.
    pub fn find_port(&self, text: &str) -> Result<PortId, NameError> {
        let split = text.rsplit_once('/').and_then(|(node, port)| Some((node, PortNum(port.trim().parse().ok()?))));
        if let Some((node, port)) = split.filter(|_| self.matching(text).is_empty()) {
            let id = PortId::new(self.find_node(node)?.guid(), port);
            return self.port(id).map(|_| id).ok_or(NameError::NoSuchPort { node: self.node_label(id.node), port });
        }
        let node = self.find_node(text)?;
        let (guid, lid) = (text.trim().parse().ok(), parse_lid(text.trim()));
        let named = node.end_ports().find(|(_, port)| Some(port.guid) == guid || Some(port.info.lid) == lid);
        let only = node.end_ports().next().filter(|_| node.end_ports().count() == 1);
        named.or(only).map(|(id, _)| id).ok_or_else(|| NameError::NeedsPort(self.node_label(node.guid())))
    }
}

fn parse_lid(text: &str) -> Option<Lid> {
    let number = text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u16::from_str_radix(digits, 16));
    number.ok().map(Lid).filter(|lid| lid.is_unicast())
}

/// `leaf01` of `MF0;leaf01:MQM8700/U1`, as NVIDIA's managed switches describe themselves.
fn managed_switch_name(description: &str) -> Option<&str> {
    Some(description.strip_prefix("MF0;")?.split_once(':')?.0)
}
