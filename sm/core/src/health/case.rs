//! The findings so far, and the cables that they explain.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::registers::Registers;
use super::{End, Evidence, Finding, Kind, Severity, physical};
use crate::counters::Record;
use crate::fabric::{Fabric, PortId};
use crate::snapshot::NoRoute;

pub(super) struct Case<'a> {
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

impl<'a> Case<'a> {
    pub fn new(evidence: &'a Evidence) -> Case<'a> {
        Case {
            evidence,
            fabric: &evidence.snapshot.fabric,
            registers: Registers::gather(&physical::judge(evidence)),
            findings: Vec::new(),
            silenced: Vec::new(),
            rails_out_of_service: Vec::new(),
            blamed: FxHashMap::default(),
        }
    }

    /// The ports that have counters and are in use.
    pub fn records(&self) -> impl Iterator<Item = (PortId, &'a Record)> + use<'a> {
        let fabric = self.fabric;
        let ledger = &self.evidence.ledger;
        fabric.nodes().flat_map(move |node| ledger.in_use(fabric, node.guid()))
    }

    /// [`Case::records`] by cable.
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

    /// False if the port's cable has no finding to add it to.
    pub fn add_effect(&mut self, id: PortId, effect: &str) -> bool {
        self.cause(id).map(|finding| finding.also(effect)).is_some()
    }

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
