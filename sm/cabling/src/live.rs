//! The fabric of a doctor's report, indexed by every name that a plan may use.

use mad_wire::{Guid, PortNum};
use rsm_text::{guid_part, short_name};
use rustc_hash::FxHashMap;
use sm_core::fabric::{PortId, server_name};
use sm_core::health::{Cable, End, NodeKind, Report, ReportNode};

/// A name without what people do not mean by it: letter case, runs of spaces, and a word processor's dashes.
pub fn key(name: &str) -> String {
    let plain = short_name(name).replace(['\u{2010}', '\u{2011}', '\u{2013}', '\u{2014}', '\u{2212}'], "-");
    plain.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
}

/// `gpu07 mlx5_0` of `gpu07.cluster.example mlx5_0`.
fn without_domain(key: &str) -> String {
    let (host, device) = key.split_at(key.find(' ').unwrap_or(key.len()));
    match host.split_once('.') {
        Some((host, _)) if host.parse::<u8>().is_err() => format!("{host}{device}"),
        _ => key.into(),
    }
}

/// Nodes by name. A plan may give a host's name with its domain or without it.
#[derive(Default)]
struct NameIndex<'a> {
    whole: FxHashMap<String, Vec<&'a ReportNode>>,
    without_domain: FxHashMap<String, Vec<&'a ReportNode>>,
}

impl<'a> NameIndex<'a> {
    fn enter(&mut self, name: &str, node: &'a ReportNode) {
        let whole = key(name);
        let bare = without_domain(&whole);
        for nodes in [self.whole.entry(whole).or_default(), self.without_domain.entry(bare).or_default()] {
            if nodes.last().is_none_or(|last| last.guid != node.guid) {
                nodes.push(node);
            }
        }
    }

    fn get(&self, key: &str) -> &[&'a ReportNode] {
        if let Some(nodes) = self.whole.get(key) {
            return nodes;
        }
        // A name with a domain matches only a node that has none, since two different domains are two hosts.
        let bare = without_domain(key);
        let index = if bare == key { &self.without_domain } else { &self.whole };
        index.get(&bare).map_or(&[], Vec::as_slice)
    }
}

/// The nodes and cables of a report, with indexes for the lookups that a plan needs. Names are looked up by their
/// [`key`].
pub struct Live<'a> {
    pub nodes: FxHashMap<Guid, &'a ReportNode>,
    cables: FxHashMap<PortId, (PortId, &'a Cable)>,
    by_name: NameIndex<'a>,
    by_server: NameIndex<'a>,
}

impl<'a> Live<'a> {
    pub fn new(report: &'a Report) -> Live<'a> {
        let mut by_name = NameIndex::default();
        let mut by_server = NameIndex::default();
        for node in &report.nodes {
            for name in std::iter::once(&node.name).chain(&node.description) {
                by_name.enter(name, node);
                if node.kind != NodeKind::Switch
                    && let Some(server) = server_name(name)
                {
                    by_server.enter(server, node);
                }
            }
        }
        let mut cables = FxHashMap::default();
        for cable in &report.cables {
            let [a, b] = cable.ends.each_ref().map(|end| end.id());
            cables.extend([(a, (b, cable)), (b, (a, cable))]);
        }
        Live { nodes: report.nodes.iter().map(|node| (node.guid, node)).collect(), cables, by_name, by_server }
    }

    /// The nodes with this GUID, or else with this whole name.
    pub fn named(&self, key: &str) -> &[&'a ReportNode] {
        match guid_part(key).parse().ok().and_then(|guid| self.nodes.get(&guid)) {
            Some(node) => std::slice::from_ref(node),
            None => self.by_name.get(key),
        }
    }

    pub fn adapters_of(&self, server: &str) -> &[&'a ReportNode] {
        self.by_server.get(server)
    }

    /// Whether `name`, a key, is that of this node or of its server.
    pub fn is_called(&self, guid: Guid, name: &str) -> bool {
        let names =
            self.nodes.get(&guid).into_iter().flat_map(|node| std::iter::once(&node.name).chain(&node.description));
        let mut names = names.flat_map(|own| [Some(own.as_str()), server_name(own)]).flatten();
        names.any(|own| without_domain(&key(own)) == without_domain(name))
    }

    /// Every name of a node or a server, in lower case.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.whole.keys().chain(self.by_server.whole.keys()).map(String::as_str)
    }

    pub fn peer(&self, id: PortId) -> Option<PortId> {
        Some(self.cables.get(&id)?.0)
    }

    pub fn cable(&self, id: PortId) -> Option<&'a Cable> {
        Some(self.cables.get(&id)?.1)
    }

    /// The ports of a node that have cables.
    pub fn cabled_ports(&self, node: &ReportNode) -> Vec<PortId> {
        let last = if node.num_ports == 0 { u8::MAX } else { node.num_ports };
        (1..=last)
            .map(|number| PortId::new(node.guid, PortNum(number)))
            .filter(|id| self.cables.contains_key(id))
            .collect()
    }

    pub fn is_switch(&self, guid: Guid) -> bool {
        self.nodes.get(&guid).is_some_and(|node| node.kind == NodeKind::Switch)
    }

    /// Whether the node has only its maker's description or a placeholder, so that no plan could have its name.
    pub fn is_unnamed(&self, guid: Guid) -> bool {
        self.nodes
            .get(&guid)
            .is_none_or(|node| server_name(&node.name).is_none() || node.ambiguous && self.is_switch(guid))
    }

    /// Whether two ports are on one switch or in one server.
    pub fn are_together(&self, a: PortId, b: PortId) -> bool {
        let server = |id: PortId| server_name(&self.nodes.get(&id.node).filter(|it| it.kind != NodeKind::Switch)?.name);
        a.node == b.node || server(a).is_some() && server(a) == server(b)
    }

    pub fn end(&self, id: PortId) -> End {
        let node = self.nodes.get(&id.node);
        let name = node.map_or("", |node| &node.name);
        let description = node.and_then(|node| node.description.as_deref()).unwrap_or(name);
        End::new(id, description, name, node.is_some_and(|node| node.ambiguous))
    }
}
