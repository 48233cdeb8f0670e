//! The doctor's whole answer. Saved as JSON, it is what a later run is compared with.

use std::collections::BTreeMap;

use mad_wire::smp::NodeType;
use mad_wire::{Guid, PortNum};
use rsm_text::{Diagnostic, Source};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Evidence, Finding, Job, Severity, congestion, uplinks};
use crate::counters::{Counter, CounterTable, Counts};
use crate::fabric::{Fabric, PortId};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Report {
    pub version: u32,
    /// In seconds since 1970.
    pub time: f64,
    /// When the program that read the counters started. Reports that share it have totals that can be subtracted.
    pub reader_started: Option<f64>,
    pub summary: Summary,
    pub findings: Vec<Finding>,
    pub nodes: Vec<ReportNode>,
    pub cables: Vec<Cable>,
    /// The job that the findings were narrowed to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Job>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = ReportSummary)]
pub struct Summary {
    pub switches: usize,
    pub hosts: usize,
    #[serde(default)]
    pub routers: usize,
    pub cables: usize,
    /// How many of the nodes above do not answer, or lie behind a switch that does not. They are as last seen.
    #[serde(default)]
    pub nodes_out_of_reach: usize,
    /// The ports whose counters were read, and the nodes whose firmware was.
    pub counters_read: usize,
    pub firmware_read: usize,
    /// Over how long the counters of most ports were judged.
    pub watched_seconds: f64,
    /// A report of release 0.1.0 lacks it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bit_errors: Option<BitErrorsRead>,
}

/// The ports whose bit errors were read from their registers, and for how long most of them have been watched.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct BitErrorsRead {
    pub ports: usize,
    pub watched_seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ReportNodeKind)]
pub enum NodeKind {
    Switch,
    Host,
    Router,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReportNode {
    /// Its entry in the node name map, or else its description. Untrusted.
    pub name: String,
    /// Its description, where that differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The name would not find this node alone, so its label has the GUID too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ambiguous: bool,
    pub guid: Guid,
    pub kind: NodeKind,
    /// It does not answer, or lies behind a switch that does not, so it is given as it was last seen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub out_of_reach: bool,
    /// 0 for hosts, 1 for their switches, and so on up.
    pub tier: u8,
    /// 0 in the report of an earlier release.
    #[serde(default)]
    pub num_ports: u8,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = ReportCable)]
pub struct Cable {
    pub ends: [CableEnd; 2],
    pub state: String,
    /// Such as `4x EDR`.
    pub link: String,
    pub mbps: Option<u32>,
    pub mtu: Option<u16>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CableEnd {
    pub guid: Guid,
    pub port: PortNum,
    /// The share of the link's rate that this end sends. It is missing where it is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<f32>,
    /// The totals that are not zero. They are missing where the counters were not read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errors: Option<BTreeMap<String, u64>>,
    /// What the device itself holds, where a clear has made that differ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<BTreeMap<String, u64>>,
}

impl CableEnd {
    fn of(fabric: &Fabric, counter_table: &CounterTable, id: PortId) -> CableEnd {
        let record = counter_table.get(id);
        let errors = record.map(|record| record.totals().named_errors());
        let held = record.map(|record| record.held().named_errors()).filter(|held| Some(held) != errors.as_ref());
        let load = record.and_then(|record| congestion::load(fabric, id, record));
        CableEnd {
            guid: id.node,
            port: id.port,
            load: load.map(|load| (load * 1e3).round() as f32 / 1e3),
            errors,
            held,
        }
    }

    pub fn id(&self) -> PortId {
        PortId::new(self.guid, self.port)
    }

    /// The errors that this end has counted since it was as `earlier`.
    pub(super) fn errors_since(&self, earlier: &CableEnd, same_reader: bool) -> Option<Counts> {
        let mut counts = Counts::default();
        let totals = self.errors.as_ref()?;
        let old_totals = earlier.errors.as_ref()?;
        let held = self.held.as_ref().unwrap_or(totals);
        let old_held = earlier.held.as_ref().unwrap_or(old_totals);
        for counter in Counter::ALL {
            let [total, old_total, held, old_held] =
                [totals, old_totals, held, old_held].map(|named| named.get(counter.name()).copied().unwrap_or(0));
            // The totals of two readers differ by what was cleared, so they are compared only where the device's own
            // count shows a clear.
            let by_device = if same_reader { None } else { held.checked_sub(old_held) };
            counts[counter] = by_device.or(total.checked_sub(old_total)).unwrap_or(held);
        }
        Some(counts)
    }
}

/// How much a report holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    FindingsOnly,
    /// It has every node and cable too, so that it can be compared with a plan or a later report.
    WithCabling,
}

impl Report {
    /// Examines the fabric. With a `job`, which must have been traced on the same snapshot, the report has only the
    /// findings that concern that job. `on_examined` is shown those of the whole fabric first.
    pub fn new(
        evidence: &Evidence,
        reader_started: f64,
        time: f64,
        detail: Detail,
        mut job: Option<Job>,
        on_examined: impl FnOnce(&[Finding]),
    ) -> Report {
        let fabric = &evidence.snapshot.fabric;
        let counter_table = &evidence.counter_table;
        let records = fabric.nodes().flat_map(|node| counter_table.in_use(fabric, node.guid()));
        // The record of a port that has stopped answering is an old one. Port 0 answers for all of a switch.
        let agent = |id: PortId| if fabric.switch(id.node).is_some() { PortId::whole(id.node) } else { id };
        let answers = |id: PortId| !evidence.failed_agents.contains_key(&agent(id));
        let answering = records.filter(|&(id, _)| answers(id));
        let mut watched: Vec<_> = answering.map(|(_, record)| record.watched().min(evidence.memory)).collect();
        watched.sort_unstable();
        let mut diagnosis = super::investigate(evidence);
        on_examined(&diagnosis.findings);
        let out_of_reach = evidence.snapshot.nodes_out_of_reach();
        let summary = Summary {
            switches: fabric.switches().count(),
            hosts: fabric.host_count(),
            routers: fabric.router_count(),
            cables: super::links::cables(fabric).count(),
            nodes_out_of_reach: out_of_reach.len(),
            counters_read: watched.len(),
            firmware_read: evidence.firmware.len(),
            bit_errors: Some(diagnosis.registers.bit_errors_read(answers)),
            watched_seconds: watched.get(watched.len() / 2).map_or(0.0, |time| time.as_secs_f64()),
        };
        let (nodes, cables) = match detail {
            Detail::FindingsOnly => (Vec::new(), Vec::new()),
            Detail::WithCabling => nodes_and_cables(fabric, counter_table, &out_of_reach),
        };
        if let Some(job) = &mut job {
            job.raise_notes(&mut diagnosis);
            job.widen(&diagnosis);
            job.narrow(&mut diagnosis.findings);
        }
        let mut findings = diagnosis.findings;
        super::finding::sort(&mut findings);
        Report { version: VERSION, time, reader_started: Some(reader_started), summary, findings, nodes, cables, job }
    }

    /// Reads what `rsmctl doctor --json` printed.
    pub fn parse(source: &Source) -> Result<Report, Diagnostic> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let refuse = |why: String, help| Diagnostic::error(format!("cannot use {}: {why}", source.name)).help(help);
        match serde_json::from_str(&source.text) {
            Ok(Versioned { version }) if version != VERSION => Err(refuse(
                format!("it has format version {version}, and this rsmctl reads version {VERSION}"),
                "use the rsmctl that saved it",
            )),
            _ => serde_json::from_str(&source.text).map_err(|error| {
                let why: String = rsm_text::printable(&error.to_string()).chars().take(200).collect();
                refuse(format!("it is not a doctor's report ({why})"), "save one with `rsmctl doctor --json > FILE`")
            }),
        }
    }

    /// Whether there is nothing worse than a note.
    pub fn is_healthy(&self) -> bool {
        self.findings.iter().all(|finding| finding.severity == Severity::Note)
    }
}

pub(super) fn nodes_and_cables(
    fabric: &Fabric,
    counter_table: &CounterTable,
    out_of_reach: &FxHashSet<Guid>,
) -> (Vec<ReportNode>, Vec<Cable>) {
    let tiers = uplinks::tiers(fabric);
    let nodes = fabric.nodes().filter(|node| !node.is_aggregation()).map(|node| ReportNode {
        name: node.name.to_string(),
        description: (node.name != node.description).then(|| node.description.to_string()),
        guid: node.guid(),
        ambiguous: fabric.is_ambiguous(node.guid()),
        kind: match node.info.node_type {
            NodeType::Switch => NodeKind::Switch,
            NodeType::Router => NodeKind::Router,
            _ => NodeKind::Host,
        },
        out_of_reach: out_of_reach.contains(&node.guid()),
        tier: tiers.get(&node.guid()).copied().unwrap_or(1),
        num_ports: node.info.num_ports,
    });
    let cables = super::links::cables(fabric).filter_map(|(a, b)| {
        let near = &fabric.port(a)?.info;
        let far = &fabric.port(b)?.info;
        let lower_state = if near.state.code() < far.state.code() { near.state } else { far.state };
        Some(Cable {
            ends: [a, b].map(|id| CableEnd::of(fabric, counter_table, id)),
            state: lower_state.to_string(),
            link: format!("{} {}", near.link_width_active, fabric.speed(a)?),
            mbps: fabric.node(a.node)?.mbps(a.port),
            mtu: near.neighbor_mtu.min(far.neighbor_mtu).bytes(),
        })
    });
    (nodes.collect(), cables.collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::health::{Kind, compare_with_saved};

    const VERSION_1: &str = include_str!("report-v1.json");

    fn parse(text: &str) -> Result<Report, Diagnostic> {
        Report::parse(&Source::new("saved.json", text))
    }

    #[test]
    fn version_1_is_still_compared_with_and_a_clear_in_between_is_no_alarm() {
        for (errors, kinds) in [("5000", vec![Kind::LinkErrors]), ("42", vec![]), ("3", vec![])] {
            let later = VERSION_1.replace(r#"Counter": 40"#, &format!(r#"Counter": {errors}"#));
            let mut report = Report { findings: Vec::new(), ..parse(&later).unwrap() };
            report.time += 300.0;
            compare_with_saved(&mut report, &parse(VERSION_1).unwrap());
            assert_eq!(report.findings.iter().map(|finding| finding.kind).collect::<Vec<_>>(), kinds);
        }
    }

    #[test]
    fn other_files_are_refused_with_the_cause() {
        let refusal = |text: &str| parse(text).unwrap_err().brief();
        assert!(refusal(&VERSION_1.replace(r#""version": 1"#, r#""version": 2"#)).contains("format version 2"));
        for text in ["", "{}", "error: leaf01/1 has errors", &VERSION_1[..300]] {
            assert!(refusal(text).contains("not a doctor's report"), "{text}");
        }
    }
}
