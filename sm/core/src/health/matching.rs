//! Which node of the fabric a node of a saved report or of a topology file is, where their GUIDs differ.

use std::collections::{BTreeMap, BTreeSet};

use mad_wire::Guid;
use rsm_text::short_name;

use super::{Cable, Report, ReportNode};
use crate::fabric::{PortId, server_name};

/// Each round finds the switches one cable further from a known node.
const MOST_ROUNDS: usize = 16;

/// The live GUID of each expected node that is not here under its own, yet has a name that one live node has too. A
/// plan has made-up GUIDs, and a replaced adapter has a new one.
pub(super) fn by_description(live: &[ReportNode], expected: &[ReportNode]) -> BTreeMap<Guid, Guid> {
    let named = |nodes: &[ReportNode]| {
        nodes
            .iter()
            .map(|node| (node.guid, node.description.as_ref().unwrap_or(&node.name).clone()))
            .collect::<BTreeMap<_, _>>()
    };
    let live = named(live);
    let expected = named(expected);
    let mut by_name = BTreeMap::<&str, [Vec<Guid>; 2]>::new();
    for (side, (nodes, others)) in [(&expected, &live), (&live, &expected)].into_iter().enumerate() {
        for (guid, name) in nodes.iter().filter(|(guid, name)| others.get(guid) != Some(name)) {
            by_name.entry(name.trim()).or_default()[side].push(*guid);
        }
    }
    let mut pairs: BTreeMap<Guid, Guid> = by_name
        .into_values()
        .filter(|[old, new]| old.len() == 1 && new.len() == 1)
        .map(|[a, b]| (a[0], b[0]))
        .collect();
    // A node that kept its GUID under a new name must not lose it to another node that has its old name.
    let moved: BTreeSet<Guid> = pairs.keys().copied().collect();
    pairs.retain(|_, new| !expected.contains_key(new) || moved.contains(new));
    pairs
}

/// The same for a plan, whose names a person may have written, and whose nodes may not have theirs yet.
pub(super) fn in_plan(report: &Report, planned: &[ReportNode], cables: &[Cable]) -> BTreeMap<Guid, Guid> {
    let mut matching = Matching::new(report, planned);
    for spelling in [Spelling::Name, Spelling::Description, Spelling::Server] {
        matching.match_by(spelling);
    }
    matching.match_by_cables(&report.cables, cables);
    matching.pairs
}

/// The ways to compare two nodes' names, whatever their letter case.
#[derive(Clone, Copy, PartialEq)]
enum Spelling {
    Name,
    Description,
    Server,
}

impl Spelling {
    fn of(self, node: &ReportNode) -> Option<String> {
        match self {
            Spelling::Name => Some(short_name(&node.name).to_lowercase()),
            Spelling::Description => Some(short_name(node.description.as_ref().unwrap_or(&node.name)).to_lowercase()),
            Spelling::Server => server_name(&node.name).map(str::to_lowercase),
        }
    }
}

/// Pairs the nodes of a plan with those of the fabric, by one test after another.
struct Matching<'a> {
    /// The live GUID for each planned one.
    pairs: BTreeMap<Guid, Guid>,
    /// The planned nodes that have no partner yet.
    open: BTreeMap<Guid, &'a ReportNode>,
    /// The live nodes that have no partner yet.
    free: BTreeMap<Guid, &'a ReportNode>,
}

impl<'a> Matching<'a> {
    /// Starts with the nodes whose descriptions or GUIDs are equal.
    fn new(report: &'a Report, planned: &'a [ReportNode]) -> Matching<'a> {
        let pairs = by_description(&report.nodes, planned);
        let mut free: BTreeMap<Guid, &ReportNode> = report.nodes.iter().map(|node| (node.guid, node)).collect();
        for taken in pairs.values() {
            free.remove(taken);
        }
        let mut open = BTreeMap::new();
        for node in planned.iter().filter(|node| !pairs.contains_key(&node.guid)) {
            if free.remove(&node.guid).is_none() {
                open.insert(node.guid, node);
            }
        }
        Matching { pairs, open, free }
    }

    fn pair(&mut self, planned: Guid, live: Guid) {
        self.pairs.insert(planned, live);
        self.open.remove(&planned);
        self.free.remove(&live);
    }

    /// Pairs the nodes of each name that exactly one planned node and one live node have.
    fn match_by(&mut self, spelling: Spelling) {
        let mut by_name = BTreeMap::<String, (Vec<Guid>, Vec<Guid>)>::new();
        for node in self.open.values() {
            // The server's name is enough only where the plan names no adapter.
            if spelling == Spelling::Server && node.name.trim().contains(' ') {
                continue;
            }
            if let Some(name) = spelling.of(node) {
                by_name.entry(name).or_default().0.push(node.guid);
            }
        }
        for node in self.free.values() {
            if let Some(name) = spelling.of(node) {
                by_name.entry(name).or_default().1.push(node.guid);
            }
        }
        for (planned, live) in by_name.into_values() {
            if let (&[planned], &[live]) = (&planned[..], &live[..]) {
                self.pair(planned, live);
            }
        }
    }

    /// Pairs a planned node with the live node that has no name of its own, and that most of its planned cables reach.
    fn match_by_cables(&mut self, live: &[Cable], planned: &[Cable]) {
        let peers: BTreeMap<PortId, PortId> = live.iter().flat_map(both_ways).collect();
        for _ in 0..MOST_ROUNDS {
            let before = self.open.len();
            for (node, mut votes) in self.votes(&peers, planned) {
                votes.sort_unstable();
                let middle = votes[votes.len() / 2];
                if let Some(winner) = middle
                    && 2 * votes.iter().filter(|vote| **vote == middle).count() > votes.len()
                    && self.free.contains_key(&winner)
                {
                    self.pair(node, winner);
                }
            }
            if self.open.len() == before {
                break;
            }
        }
    }

    /// For each open node, what its cables from paired nodes lead to. A vote is `None` if that cannot be this node.
    fn votes(&self, peers: &BTreeMap<PortId, PortId>, planned: &[Cable]) -> BTreeMap<Guid, Vec<Option<Guid>>> {
        let mut votes = BTreeMap::<Guid, Vec<Option<Guid>>>::new();
        for (near, far) in planned.iter().flat_map(both_ways) {
            if self.open.contains_key(&near.node) {
                continue;
            }
            let near = PortId::new(self.pairs.get(&near.node).copied().unwrap_or(near.node), near.port);
            let (Some(wanted), Some(peer)) = (self.open.get(&far.node), peers.get(&near)) else { continue };
            let fits = self.free.get(&peer.node).is_some_and(|node| {
                let is_unnamed = node.ambiguous || server_name(&node.name).is_none();
                is_unnamed && node.kind == wanted.kind && peer.port == far.port
            });
            votes.entry(far.node).or_default().push(fits.then_some(peer.node));
        }
        votes
    }
}

fn both_ways(cable: &Cable) -> [(PortId, PortId); 2] {
    let [a, b] = cable.ends.each_ref().map(|end| end.id());
    [(a, b), (b, a)]
}
