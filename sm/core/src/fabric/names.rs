//! Nodes and ports as people name them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use mad_wire::{Guid, Lid, PortNum};
use rsm_text::{guid_part, node_label, printable, short_name};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Fabric, Node, PortId};

/// Why a name that a user has typed does not lead to one node or port.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error(
        "no node is called `{0}`. Give a description, a host name, a GUID or a LID, as `rsmctl nodes` lists them. \
         For one that has gone down, see `rsmctl history`"
    )]
    Unknown(String),
    #[error("`{name}` names {count} nodes ({examples}). Give the whole description or the GUID")]
    Ambiguous { name: String, count: usize, examples: String },
    #[error("{node} has no port {port} in this subnet")]
    NoSuchPort { node: String, port: PortNum },
    #[error("{0} has several ports. Name one as NODE/PORT")]
    NeedsPort(String),
}

fn as_printed(name: &str) -> Cow<'_, str> {
    match short_name(name) {
        Cow::Borrowed(short) => printable(short),
        Cow::Owned(short) => printable(&short).into_owned().into(),
    }
}

/// The nodes whose names would not find them alone.
///
/// Unmanaged switches all carry the maker's description, and a host can call itself anything, even another node's GUID.
fn ambiguous_names(fabric: &Fabric) -> FxHashSet<Guid> {
    let mut nodes_called = FxHashMap::<Cow<str>, usize>::default();
    for Node { name, description, .. } in fabric.nodes() {
        *nodes_called.entry(as_printed(name)).or_default() += 1;
        if description != name && as_printed(description) != as_printed(name) {
            *nodes_called.entry(as_printed(description)).or_default() += 1;
        }
    }
    let mut ambiguous = FxHashSet::default();
    for node in fabric.nodes() {
        let name = as_printed(&node.name);
        let is_a_port =
            split_port(&name).is_some_and(|(node, _)| nodes_called.contains_key(node) || parse_guid(node).is_some());
        if !name.is_empty() && (nodes_called[&name] > 1 || is_a_port || parse_guid(&name).is_some()) {
            ambiguous.insert(node.guid());
        }
    }
    ambiguous
}

impl Fabric {
    /// Whether a node's label needs its GUID. The first call after a change of names takes a pass over every node.
    pub fn is_ambiguous(&self, guid: Guid) -> bool {
        self.ambiguous.get_or_init(|| ambiguous_names(self)).contains(&guid)
    }

    /// Works out which names are ambiguous now, so that the next label does not have to.
    pub(crate) fn prepare_labels(&self) {
        self.ambiguous.get_or_init(|| ambiguous_names(self));
    }

    /// Gives a node its description, and its entry in the node name map if it has one.
    pub fn rename(&mut self, guid: Guid, description: Arc<str>, mapped: Option<&str>) {
        if let Some(node) = self.node_mut(guid) {
            node.name = mapped.map_or_else(|| description.clone(), Arc::from);
            node.description = description;
            self.forget_ambiguous_names();
        }
    }

    /// Takes up a new node name map.
    pub fn follow_name_map(&mut self, old: &BTreeMap<Guid, String>, new: &BTreeMap<Guid, String>) {
        for &guid in old.keys().chain(new.keys()) {
            if let Some(description) = self.node(guid).map(|node| node.description.clone()) {
                self.rename(guid, description, new.get(&guid).map(String::as_str));
            }
        }
    }

    pub(super) fn forget_ambiguous_names(&mut self) {
        self.ambiguous = Arc::default();
    }

    /// What to call a node. It is safe to print, and [`Fabric::find_node`] takes it.
    pub fn node_label(&self, guid: Guid) -> String {
        node_label(self.node(guid).map_or("", |node| &node.name), guid, self.is_ambiguous(guid))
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
        // `leaf01/7` is a port of leaf01, whatever some host calls itself.
        if let Some((owner, _)) = split_port(text.trim()) {
            let guid = parse_guid(owner);
            if self.nodes().any(|node| Some(node.guid()) == guid || is_called(node, owner)) {
                return Vec::new();
            }
        }
        self.matching_among(text, |_| true)
    }

    /// [`Fabric::matching`], as if there were only the nodes that `among` accepts.
    pub fn matching_among(&self, text: &str, among: fn(&Node) -> bool) -> Vec<&Node> {
        let text = text.trim();
        let guid = parse_guid(text);
        let lid = parse_lid(text);
        let has_lid = |node: &Node| node.end_ports().any(|(_, p)| p.info.lid.range(p.info.lmc).any(|l| Some(l) == lid));
        let rules: [&dyn Fn(&Node) -> bool; 5] = [
            &|node| Some(node.guid()) == guid || node.end_ports().any(|(_, port)| Some(port.guid) == guid),
            &|node| is_called(node, text),
            &|node| node.host_name() == text || managed_switch_name(&node.description) == Some(text),
            &has_lid,
            &|node| {
                let names = [node.name.trim(), node.host_name(), &short_name(&node.name)];
                names.iter().any(|name| name.eq_ignore_ascii_case(text))
            },
        ];
        if text.is_empty() {
            return Vec::new();
        }
        for rule in rules {
            let found: Vec<&Node> = self.nodes().filter(|node| among(node) && rule(node)).collect();
            if !found.is_empty() {
                return found;
            }
        }
        Vec::new()
    }

    pub fn find_node(&self, text: &str) -> Result<&Node, NameError> {
        match self.matching(text)[..] {
            [] => Err(NameError::Unknown(printable(text).into())),
            [node] => Ok(node),
            ref nodes => {
                let example = |node: &&Node| node_label(&node.name, node.guid(), true);
                let examples = nodes.iter().take(3).map(example).collect::<Vec<_>>().join(", ");
                Err(NameError::Ambiguous { name: printable(text).into(), count: nodes.len(), examples })
            }
        }
    }

    /// `NODE/PORT`, or a name that means one end port: a switch means its port 0.
    pub fn find_port(&self, text: &str) -> Result<PortId, NameError> {
        if let Some((node, port)) = split_port(text)
            && self.matching(text).is_empty()
        {
            let id = PortId::new(self.find_node(node)?.guid(), port);
            return self.port(id).map(|_| id).ok_or(NameError::NoSuchPort { node: self.node_label(id.node), port });
        }
        let node = self.find_node(text)?;
        let guid = text.trim().parse().ok();
        let lid = parse_lid(text.trim());
        let named = node.end_ports().find(|(_, port)| Some(port.guid) == guid || Some(port.info.lid) == lid);
        let only = if node.end_ports().count() == 1 { node.end_ports().next() } else { None };
        named.or(only).map(|(id, _)| id).ok_or_else(|| NameError::NeedsPort(self.node_label(node.guid())))
    }
}

/// By its name or description, whole as it is or as it is printed.
fn is_called(node: &Node, text: &str) -> bool {
    let is = |name: &str| {
        name.trim() == text || short_name(name) == text || (text.contains('\\') && as_printed(name) == text)
    };
    is(&node.name) || is(&node.description)
}

fn split_port(text: &str) -> Option<(&str, PortNum)> {
    let (node, port) = text.rsplit_once('/')?;
    Some((node, PortNum(port.trim().parse().ok()?)))
}

fn parse_guid(text: &str) -> Option<Guid> {
    guid_part(text).parse().ok()
}

fn parse_lid(text: &str) -> Option<Lid> {
    let number = text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u16::from_str_radix(digits, 16));
    number.ok().map(Lid).filter(|lid| lid.is_unicast())
}

/// `core` of `MF0;core:CS7500/L01/U1`, which names every chip of that chassis.
fn managed_switch_name(description: &str) -> Option<&str> {
    Some(description.strip_prefix("MF0;")?.split_once(':')?.0)
}
