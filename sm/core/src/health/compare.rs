//! Compares the fabric with an earlier report, or with the cabling that was intended.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mad_wire::Guid;
use rsm_text::count;

use super::cabling::{Gap, missing};
use super::errors::{DOWNS_IN_A_BOOT, FLAPS, RESEAT, describe_signal, is_bad_signal};
use super::finding::{self, some_of, span};
use super::matching;
use super::{Cable, End, Finding, Kind, NodeKind, Report, ReportNode, Severity};
use crate::counters::{Counter, CounterTable};
use crate::fabric::{Fabric, PortId};

/// Nodes and cables, with the cable of each port.
struct Wiring<'a> {
    nodes: BTreeMap<Guid, &'a ReportNode>,
    cables: BTreeMap<PortId, (PortId, &'a Cable)>,
}

impl<'a> Wiring<'a> {
    /// `live_guids` has the nodes that go by another GUID on the fabric.
    fn new(nodes: &'a [ReportNode], cables: &'a [Cable], live_guids: &BTreeMap<Guid, Guid>) -> Wiring<'a> {
        let identity = |guid| live_guids.get(&guid).copied().unwrap_or(guid);
        let ends = |cable: &'a Cable| {
            let [a, b] = cable.ends.each_ref().map(|end| PortId::new(identity(end.guid), end.port));
            [(a, (b, cable)), (b, (a, cable))]
        };
        Wiring {
            nodes: nodes.iter().map(|node| (identity(node.guid), node)).collect(),
            cables: cables.iter().flat_map(ends).collect(),
        }
    }

    fn peer(&self, id: PortId) -> Option<PortId> {
        Some(self.cables.get(&id)?.0)
    }

    /// Each cable once.
    fn links(&self) -> impl Iterator<Item = (PortId, PortId, &'a Cable)> {
        self.cables.iter().map(|(&a, &(b, cable))| (a, b, cable)).filter(|(a, b, _)| a <= b)
    }
}

/// Whether a host's link may go down a few times, as it does in a reboot, without a finding.
#[derive(Clone, Copy, PartialEq)]
enum Reboots {
    Reported,
    Excused,
}

/// Collects the differences between the live cabling and the expected one.
struct Comparison<'a> {
    live: Wiring<'a>,
    expected: Wiring<'a>,
    /// What the messages call the expected cabling, such as `the saved report`.
    against: &'static str,
    findings: Vec<Finding>,
}

impl<'a> Comparison<'a> {
    fn with_report(report: &'a Report, earlier: &'a Report, against: &'static str) -> Comparison<'a> {
        let live_guids = matching::by_description(&report.nodes, &earlier.nodes);
        Comparison::new(report, Wiring::new(&earlier.nodes, &earlier.cables, &live_guids), against)
    }

    fn new(report: &'a Report, expected: Wiring<'a>, against: &'static str) -> Comparison<'a> {
        let live = Wiring::new(&report.nodes, &report.cables, &BTreeMap::new());
        Comparison { live, expected, against, findings: Vec::new() }
    }

    /// Finds the cables that are swapped, missing, new or slower.
    fn cabling(&mut self) {
        let moved = self.swapped();
        self.missing(&moved);
        self.added(&moved);
        self.slower();
    }

    fn end(&self, id: PortId) -> End {
        let node = self.live.nodes.get(&id.node).or(self.expected.nodes.get(&id.node));
        let name = node.map_or("", |node| &node.name);
        let description = node.and_then(|node| node.description.as_deref()).unwrap_or(name);
        End::new(id, description, name, node.is_some_and(|node| node.ambiguous))
    }

    fn label(&self, a: PortId, b: PortId) -> String {
        format!("{} <-> {}", self.end(a), self.end(b))
    }

    fn add(&mut self, kind: Kind, severity: Severity, ports: &[PortId], message: String, action: &str) {
        let ports = ports.iter().map(|&id| self.end(id)).collect();
        self.findings.push(Finding { kind, severity, message, action: action.into(), ports });
    }

    /// A port that leads elsewhere than it should ties an expected cable to a live one, and their other ends may tie
    /// in more. Each such chain is one mistake. Gives the ports of them all.
    fn swapped(&mut self) -> BTreeSet<PortId> {
        let differs = |id: &PortId| self.live.peer(*id).is_some_and(|peer| Some(peer) != self.expected.peer(*id));
        let starts: Vec<PortId> = self.expected.cables.keys().copied().filter(differs).collect();
        let mut seen = BTreeSet::new();
        for start in starts {
            let mut chain = Vec::new();
            let mut open = vec![start];
            while let Some(id) = open.pop() {
                if seen.insert(id) {
                    chain.push(id);
                    open.extend([self.expected.peer(id), self.live.peer(id)].into_iter().flatten());
                }
            }
            let list = |wiring: &Wiring| {
                let cables = chain.iter().filter_map(|&a| wiring.peer(a).filter(|&b| a <= b).map(|b| self.label(a, b)));
                some_of(cables.collect::<Vec<_>>().into_iter())
            };
            if !chain.is_empty() {
                let live = list(&self.live);
                let expected = list(&self.expected);
                let message = format!("the cabling is {live}, where {} has {expected}", self.against);
                let action = "Move the cables to the expected ports.";
                self.add(Kind::SwappedCable, Severity::Warning, &chain, message, action);
            }
        }
        seen
    }

    fn missing(&mut self, moved: &BTreeSet<PortId>) {
        let is_here = |guid| self.live.nodes.contains_key(&guid);
        let absent = self.expected.cables.iter().map(|(&near, &(far, _))| (near, far));
        let absent =
            absent.filter(|(near, _)| is_here(near.node) && !moved.contains(near) && self.live.peer(*near).is_none());
        let gaps = absent.map(|(near, far)| Gap {
            near: self.end(near),
            far: self.end(far),
            far_is_switch: self.expected.nodes.get(&far.node).is_some_and(|node| node.kind == NodeKind::Switch),
        });
        for mut finding in missing(gaps.collect(), is_here) {
            finding.also(&format!("{} has it", self.against));
            self.findings.push(finding);
        }
    }

    /// The cables of a new switch are one finding.
    fn added(&mut self, moved: &BTreeSet<PortId>) {
        let is_new_switch = |id: &PortId| {
            let is_switch = self.live.nodes.get(&id.node).is_some_and(|node| node.kind == NodeKind::Switch);
            is_switch && !self.expected.nodes.contains_key(&id.node)
        };
        let mut causes = BTreeMap::<PortId, Vec<[PortId; 2]>>::new();
        for (a, b, _) in self.live.links().filter(|(a, ..)| !moved.contains(a) && self.expected.peer(*a).is_none()) {
            let switch = [a, b].into_iter().find(is_new_switch).map(|id| PortId::new(id.node, Default::default()));
            causes.entry(switch.unwrap_or(a)).or_default().push([a, b]);
        }
        for (cause, cables) in causes {
            let what = match cables[..] {
                [[a, b]] => self.label(a, b),
                _ => format!("the switch {} with {}", self.end(cause).name(), count(cables.len(), "cable")),
            };
            let message = format!("{what} is new: {} does not have it", self.against);
            let action = "Remove it, or save the cabling again if it is meant to be there.";
            self.add(Kind::NewCable, Severity::Warning, cables.as_flattened(), message, action);
        }
    }

    /// The cables that are where they should be, as they are and as expected.
    fn unmoved(&self) -> Vec<(PortId, PortId, &'a Cable, &'a Cable)> {
        let mut unmoved = Vec::new();
        for (a, b, live) in self.live.links() {
            if let Some(&(far, expected)) = self.expected.cables.get(&a)
                && far == b
            {
                unmoved.push((a, b, live, expected));
            }
        }
        unmoved
    }

    fn slower(&mut self) {
        for (a, b, live, expected) in self.unmoved() {
            if live.mbps.zip(expected.mbps).is_some_and(|(live, expected)| live < expected) {
                let label = self.label(a, b);
                let was = rsm_text::printable(&expected.link);
                let message = format!("{label} runs at {}, where {} has {was}", live.link, self.against);
                self.add(Kind::SlowLink, Severity::Warning, &[a, b], message, "Reseat or replace the cable.");
            }
        }
    }

    fn errors(&mut self, report: &Report, earlier: &Report, reboots: Reboots) {
        let time = Duration::try_from_secs_f64(report.time - earlier.time).unwrap_or_default();
        let same_reader = report.reader_started.is_some() && report.reader_started == earlier.reader_started;
        for (a, b, live, saved) in self.unmoved() {
            let gained = live.ends.iter().filter_map(|end| {
                let earlier = saved.ends.iter().find(|earlier| earlier.id() == end.id())?;
                Some((self.end(end.id()).to_string(), end.errors_since(earlier, same_reader)?))
            });
            let gained: Vec<_> = gained.collect();
            let label = self.label(a, b);
            let downs = gained.iter().map(|(_, errors)| errors[Counter::LinkDowned]).max().unwrap_or(0);
            let is_host = |id: PortId| self.live.nodes.get(&id.node).is_some_and(|node| node.kind == NodeKind::Host);
            if reboots == Reboots::Excused && (1..=DOWNS_IN_A_BOOT).contains(&downs) && (is_host(a) || is_host(b)) {
                continue;
            }
            let bad = gained.iter().filter(|(_, errors)| is_bad_signal(errors, time, live.mbps));
            let bad: Vec<_> = bad.map(|(port, errors)| describe_signal(port, errors, time, live.mbps)).collect();
            if !bad.is_empty() {
                let message = format!("{label} has had errors since {}: {}", self.against, bad.join("; "));
                self.add(Kind::LinkErrors, Severity::Error, &[a, b], message, RESEAT);
            } else if downs >= FLAPS * (1 + time.as_secs() / 3600) {
                let times = count(downs as usize, "time");
                let message = format!("{label} went down {times} in the {} since {}", span(time), self.against);
                self.add(Kind::Flapping, Severity::Warning, &[a, b], message, RESEAT);
            }
        }
    }
}

/// Adds the findings of a comparison to a report, so that no fault is reported twice.
///
/// A new finding is dropped if the report already explains its ports. It replaces a note or a guess about the same
/// ports.
pub fn merge(report: &mut Report, mut new: Vec<Finding>) {
    let ports = |findings: &[Finding], wanted: &dyn Fn(&Finding) -> bool| -> BTreeSet<PortId> {
        findings.iter().filter(|finding| wanted(finding)).flat_map(|finding| &finding.ports).map(End::id).collect()
    };
    let on_one_cable = |finding: &Finding| {
        use Kind::*;
        matches!(finding.kind, LinkErrors | Flapping | SlowLink | SilentPort | DuplicateGuid)
    };
    let explained = ports(&report.findings, &on_one_cable);
    new.retain(|finding| {
        let is_rewiring =
            matches!(finding.kind, Kind::SwappedCable | Kind::NewCable | Kind::UnknownName | Kind::NotChecked);
        is_rewiring || finding.ports.len() > 2 || !finding.ports.iter().any(|end| explained.contains(&end.id()))
    });
    // The manager knows which servers a lost switch has cut off, and whether it is in maintenance.
    let lost = ports(&report.findings, &|old| old.kind == Kind::MissingCable && old.ports.len() > 2);
    new.retain(|new| new.kind != Kind::MissingCable || !new.ports.iter().all(|end| lost.contains(&end.id())));
    let named = ports(&new, &|_| true);
    let rewired = ports(&new, &|finding| matches!(finding.kind, Kind::MissingCable | Kind::SwappedCable));
    let rewired: BTreeSet<Guid> = rewired.into_iter().map(|id| id.node).collect();
    report.findings.retain(|old| match old.kind {
        Kind::UnevenUplinks => old.ports.first().is_none_or(|end| !rewired.contains(&end.guid)),
        Kind::MissingCable | Kind::PastErrors => !old.ports.iter().all(|end| named.contains(&end.id())),
        _ => true,
    });
    report.findings.extend(new);
    finding::sort(&mut report.findings);
}

/// Adds the cables that differ from an earlier report's, and the errors since.
pub fn compare_with_saved(report: &mut Report, saved: &Report) {
    let mut comparison = Comparison::with_report(report, saved, "the saved report");
    comparison.cabling();
    comparison.errors(report, saved, Reboots::Reported);
    let findings = comparison.findings;
    merge(report, findings);
}

/// Adds the errors since the start of a watch, which may be longer than the counter table remembers. Cables may come
/// and hosts reboot meanwhile.
pub fn compare_with_first(report: &mut Report, first: &Report) {
    let mut comparison = Comparison::with_report(report, first, "the first reading");
    comparison.errors(report, first, Reboots::Excused);
    let findings = comparison.findings;
    merge(report, findings);
    report.summary.watched_seconds = report.summary.watched_seconds.max(report.time - first.time);
}

/// Adds the cables that differ from those of `plan`.
pub fn compare_with_plan(report: &mut Report, plan: &Fabric) {
    let (nodes, cables) = super::report::nodes_and_cables(plan, &CounterTable::default(), &Default::default());
    let expected = Wiring::new(&nodes, &cables, &matching::in_plan(report, &nodes, &cables));
    let mut comparison = Comparison::new(report, expected, "the plan");
    comparison.cabling();
    let findings = comparison.findings;
    merge(report, findings);
}
