//! The state that the doctor's rules share during one examination.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::registers::Registers;
use super::{End, Evidence, Finding, Kind, Severity, physical};
use crate::counters::Record;
use crate::fabric::{Fabric, PortId};
use crate::snapshot::NoRoute;

/// The findings so far, and which ports they explain.
///
/// One bad cable has many effects, and should get one finding. So a rule that finds a cause *blames* its ports, with
/// [`Diagnosis::blame`] or [`Diagnosis::push_cause`]. A later rule that sees an effect on a blamed port adds it to that
/// finding, with [`Diagnosis::add_effect`]. [`Diagnosis::add`] is for a finding that explains nothing else.
pub(super) struct Diagnosis<'a> {
    pub evidence: &'a Evidence<'a>,
    pub fabric: &'a Fabric,
    pub registers: Registers,
    pub findings: Vec<Finding>,
    /// The places in `findings` of those that a switch's maintenance has made notes, and the severities that they had.
    pub silenced: Vec<(usize, Severity)>,
    /// Rails that servers lack on purpose. They are no finding for the fabric, but each is one for a job on its server.
    pub rails_out_of_service: Vec<Finding>,
    /// For each port that is known to be at fault, the finding that says so.
    blamed: FxHashMap<PortId, usize>,
}

impl<'a> Diagnosis<'a> {
    pub fn new(evidence: &'a Evidence) -> Diagnosis<'a> {
        Diagnosis {
            evidence,
            fabric: &evidence.snapshot.fabric,
            registers: Registers::gather(&physical::cable_view(evidence)),
            findings: Vec::new(),
            silenced: Vec::new(),
            rails_out_of_service: Vec::new(),
            blamed: FxHashMap::default(),
        }
    }

    /// The ports that have counters and are in use.
    pub fn records(&self) -> impl Iterator<Item = (PortId, &'a Record)> + use<'a> {
        let fabric = self.fabric;
        let counter_table = &self.evidence.counter_table;
        fabric.nodes().flat_map(move |node| counter_table.in_use(fabric, node.guid()))
    }

    /// Those of [`Diagnosis::records`] that are `wanted`, grouped by the lower end of their cable.
    pub fn cables_where(&self, wanted: impl Fn(&Record) -> bool) -> BTreeMap<PortId, Vec<(PortId, &'a Record)>> {
        let mut cables = BTreeMap::<_, Vec<_>>::new();
        for (id, record) in self.records().filter(|(_, record)| wanted(record)) {
            cables.entry(self.fabric.cable(id)).or_default().push((id, record));
        }
        cables
    }

    /// Both ends of the cable in each port. For a cable that was lost, that is the end that it had.
    pub fn ends(&self, ports: &[PortId]) -> Vec<End> {
        let far = |id| match self.fabric.peer(id) {
            Some(peer) => Some(End::of(self.fabric, peer)),
            None => self.evidence.losses.far_end(id),
        };
        let mut seen = rustc_hash::FxHashSet::default();
        let ends = ports.iter().flat_map(|&id| [Some(End::of(self.fabric, id)), far(id)]).flatten();
        ends.filter(|end| seen.insert(end.id())).collect()
    }

    /// `a/1 <-> b/2`.
    pub fn cable_label(&self, id: PortId) -> String {
        self.ends(&[id]).iter().map(End::to_string).collect::<Vec<_>>().join(" <-> ")
    }

    /// Adds a finding that does not lay the fault on its ports' cables.
    pub fn add(&mut self, kind: Kind, severity: Severity, ports: &[PortId], message: String, action: &str) {
        self.findings.push(Finding { kind, severity, message, action: action.into(), ports: self.ends(ports) });
    }

    /// Adds a finding that explains whatever else is amiss on its ports.
    pub fn push_cause(&mut self, finding: Finding) {
        for end in &finding.ports {
            self.blamed.entry(end.id()).or_insert(self.findings.len());
        }
        self.findings.push(finding);
    }

    /// Says that the cable in a port `does` something, in the finding that the cable already has, if any.
    pub fn blame(&mut self, kind: Kind, severity: Severity, id: PortId, does: &str, action: &str) {
        if !self.add_effect(id, &format!("it also {does}")) {
            let message = format!("{} {does}", self.cable_label(id));
            self.push_cause(Finding { kind, severity, message, action: action.into(), ports: self.ends(&[id]) });
        }
    }

    /// Adds `effect` to the finding that blames this port. Returns false if there is none.
    pub fn add_effect(&mut self, id: PortId, effect: &str) -> bool {
        let Some(finding) = self.cause(id) else { return false };
        finding.also(effect);
        true
    }

    /// The finding that blames this port.
    pub fn cause(&mut self, id: PortId) -> Option<&mut Finding> {
        self.findings.get_mut(*self.blamed.get(&id)?)
    }

    pub fn is_blamed(&self, id: PortId) -> bool {
        self.blamed.contains_key(&id)
    }

    pub fn loses_packets(&self, id: PortId) -> bool {
        let kind = self.blamed.get(&id).map(|&at| self.findings[at].kind);
        matches!(kind, Some(Kind::LinkErrors | Kind::Flapping | Kind::NotActive))
    }

    /// Whether a route ends only as far as is known, in a link whose far end does not answer.
    pub fn leads_out_of_sight(&self, why: NoRoute) -> bool {
        matches!(why, NoRoute::NoCable(out) if self.fabric.port(out).is_some_and(|port| port.may_hide_ports()))
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.findings.iter().any(|finding| finding.kind == kind)
    }
}
