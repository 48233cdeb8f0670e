//! A report in the form that the map takes, which `sm/http/console/map/graph.js` describes.

use std::collections::{BTreeMap, BTreeSet};

use mad_wire::{Guid, PortNum};
use rsm_text::node_label;
use serde::Serialize;
use sm_core::fabric::{PortId, server_name};
use sm_core::health::{End, Kind, NodeKind, Report, Severity};

use crate::ctl::formatting;

#[derive(Serialize)]
pub struct MapInput<'a> {
    nodes: Vec<Node<'a>>,
    cables: Vec<Cable<'a>>,
    findings: Vec<Finding<'a>>,
    job: Option<Job>,
    examined: Examined,
}

/// What the findings cover.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Examined {
    Fabric,
    Job,
}

#[derive(Serialize)]
struct Node<'a> {
    guid: String,
    name: String,
    kind: NodeKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    server: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    away: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Cable<'a> {
    ends: [Port<'a>; 2],
    state: &'a str,
    link: String,
    is_read: bool,
}

#[derive(Serialize)]
struct Port<'a> {
    guid: String,
    port: PortNum,
    #[serde(skip_serializing_if = "Option::is_none")]
    load: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    errors: Option<&'a BTreeMap<String, u64>>,
}

#[derive(Serialize)]
struct Finding<'a> {
    kind: Kind,
    severity: Severity,
    message: &'a str,
    action: &'a str,
    ports: Vec<Port<'a>>,
}

#[derive(Serialize)]
struct Job {
    summary: String,
    sending: BTreeMap<String, Vec<PortNum>>,
}

/// A node's GUID. One that only a cabling plan knows has none, and goes by its name.
fn node_key(end: &End) -> String {
    if end.guid == Guid(0) { format!("planned {}", end.node) } else { end.guid.to_string() }
}

impl Port<'_> {
    fn named(end: &End) -> Self {
        Port { guid: node_key(end), port: end.port, load: None, errors: None }
    }
}

impl<'a> MapInput<'a> {
    pub fn new(report: &'a Report, job_ports: &BTreeSet<PortId>) -> MapInput<'a> {
        let nodes = report.nodes.iter().map(|node| Node {
            guid: node.guid.to_string(),
            name: node_label(&node.name, node.guid, node.ambiguous),
            kind: node.kind,
            server: if node.kind == NodeKind::Host { server_name(&node.name) } else { None },
            description: node.description.as_deref(),
            away: false,
        });
        let cables = report.cables.iter().map(|cable| {
            let rate = cable.mbps.map(|mbps| format!(" ({} Gb/s)", f64::from(mbps) / 1e3)).unwrap_or_default();
            let mtu = cable.mtu.map(|mtu| format!(", MTU {mtu}")).unwrap_or_default();
            Cable {
                ends: cable.ends.each_ref().map(|end| Port {
                    guid: end.guid.to_string(),
                    port: end.port,
                    load: end.load,
                    errors: end.errors.as_ref(),
                }),
                state: &cable.state,
                link: format!("{}{rate}{mtu}", cable.link),
                is_read: cable.ends.iter().all(|end| end.errors.is_some()),
            }
        });
        let findings = report.findings.iter().map(|finding| Finding {
            kind: finding.kind,
            severity: finding.severity,
            message: &finding.message,
            action: &finding.action,
            ports: finding.ports.iter().map(Port::named).collect(),
        });
        let mut sending = BTreeMap::<String, Vec<PortNum>>::new();
        for id in job_ports {
            sending.entry(id.node.to_string()).or_default().push(id.port);
        }
        let mut input = MapInput {
            nodes: nodes.collect(),
            cables: cables.collect(),
            findings: findings.collect(),
            job: report.job.as_ref().map(|job| Job { summary: formatting::job(job), sending }),
            examined: if report.job.is_some() { Examined::Job } else { Examined::Fabric },
        };
        input.add_missing(report);
        input
    }

    /// Adds the cables that the findings miss, and the nodes that only those lead to.
    fn add_missing(&mut self, report: &'a Report) {
        let present: BTreeSet<Guid> = report.nodes.iter().map(|node| node.guid).collect();
        let mut taken: BTreeSet<(String, PortNum)> =
            self.cables.iter().flat_map(|cable| &cable.ends).map(|end| (end.guid.clone(), end.port)).collect();
        let mut away = BTreeMap::<String, (&End, NodeKind)>::new();
        for finding in report.findings.iter().filter(|finding| finding.kind == Kind::MissingCable) {
            for end in finding.ports.iter().filter(|end| !present.contains(&end.guid)) {
                let (_, kind) = away.entry(node_key(end)).or_insert((end, NodeKind::Host));
                // A finding does not say what a node was, but no adapter has a port 0 or more than two others.
                if end.port == PortNum::MANAGEMENT || end.port > PortNum(2) {
                    *kind = NodeKind::Switch;
                }
            }
            // Port 0 names a missing switch. The other ports are the two ends of each cable.
            let ends: Vec<&End> = finding.ports.iter().filter(|end| end.port != PortNum::MANAGEMENT).collect();
            for pair in ends.as_chunks::<2>().0 {
                let keys = pair.map(|end| (node_key(end), end.port));
                if keys.iter().all(|key| !taken.contains(key)) {
                    taken.extend(keys);
                    let ends = pair.map(Port::named);
                    self.cables.push(Cable { ends, state: "missing", link: String::new(), is_read: false });
                }
            }
        }
        for (guid, (end, kind)) in away {
            let server =
                if kind == NodeKind::Host { server_name(end.name.as_ref().unwrap_or(&end.node)) } else { None };
            self.nodes.push(Node { guid, name: end.name(), kind, server, description: None, away: true });
        }
    }
}
