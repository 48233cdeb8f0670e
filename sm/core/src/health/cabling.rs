//! Cables that were here and are not.

use std::collections::BTreeMap;
use std::time::Duration;

use mad_wire::Guid;
use mad_wire::smp::PhysState;
use rsm_text::count;

use super::case::Case;
use super::finding::{some_of, span};
use super::{End, Finding, Kind, Severity};
use crate::fabric::{Fabric, PortId};

/// Hosts are switched off on purpose, so the loss of one is a warning only at first.
const HOST_WARNING: Duration = Duration::from_secs(3600);
const REMEMBERED: Duration = Duration::from_secs(24 * 3600);

/// A cable that is not where it should be, from an end whose node is still here.
#[derive(Clone, Debug)]
pub(super) struct Gap {
    pub near: End,
    pub far: End,
    pub far_is_switch: bool,
}

/// The cables that a running manager has seen go in the last day, and when.
#[derive(Clone, Debug, Default)]
pub struct Losses(BTreeMap<PortId, (Gap, Duration)>);

impl Losses {
    pub fn update(&mut self, before: &Fabric, after: &Fabric, now: Duration) {
        // Snapshots share the nodes that did not change.
        let changed = before.nodes().filter(|old| after.node(old.guid()).is_some_and(|new| !std::ptr::eq(*old, new)));
        for (id, peer) in changed.flat_map(|node| node.ports()).filter_map(|(id, port)| Some((id, port.peer?))) {
            if after.peer(id).is_none() && before.node(peer.node).is_some_and(|far| !far.is_aggregation()) {
                let far_is_switch = before.switch(peer.node).is_some();
                self.0.insert(id, (Gap { near: End::of(before, id), far: End::of(before, peer), far_is_switch }, now));
            }
        }
        let is_cabled = |id| after.peer(id).is_some();
        self.0.retain(|&id, (gap, since)| !is_cabled(id) && !is_cabled(gap.far.id()) && *since + REMEMBERED > now);
    }

    pub(super) fn led_to_adapter(&self, id: PortId) -> bool {
        self.0.get(&id).is_some_and(|(gap, _)| !gap.far_is_switch)
    }

    pub(super) fn far_end(&self, id: PortId) -> Option<&End> {
        Some(&self.0.get(&id)?.0.far)
    }
}

/// One finding for each cable, or for all the cables of a switch that has gone as a whole.
pub(super) fn missing(gaps: Vec<Gap>, is_here: impl Fn(Guid) -> bool) -> Vec<Finding> {
    let mut causes = BTreeMap::<_, Vec<Gap>>::new();
    for gap in gaps {
        let whole = gap.far_is_switch && !is_here(gap.far.guid);
        let cause = if whole { (gap.far.guid, None) } else { (Guid(0), Some(gap.near.id().min(gap.far.id()))) };
        let gaps = causes.entry(cause).or_default();
        if whole || gaps.is_empty() {
            gaps.push(gap);
        }
    }
    let finding = |gaps: Vec<Gap>| {
        let Gap { near, far, .. } = &gaps[0];
        let (message, action) = if gaps.len() > 1 {
            let (cables, ends) = (count(gaps.len(), "cable"), some_of(gaps.iter().map(|gap| gap.near.to_string())));
            let message =
                format!("the switch {} is missing, with all behind it and its {cables} to {ends}", far.name());
            (message, "Check that switch's power.")
        } else if is_here(far.guid) {
            (format!("{near} <-> {far} is missing"), "Plug the cable in at both ends, or replace it.")
        } else {
            let message = format!("{near} <-> {far} is missing, so {} is cut off", far.name());
            (message, "Check that the device is on and its driver loaded, then the cable.")
        };
        let ports = gaps.into_iter().flat_map(|gap| [gap.near, gap.far]).collect();
        Finding { kind: Kind::MissingCable, severity: Severity::Warning, message, action: action.into(), ports }
    };
    causes.into_values().map(finding).collect()
}

pub(super) fn lost(case: &mut Case) {
    let (fabric, losses) = (case.fabric, &case.evidence.losses.0);
    let is_disabled = |id| fabric.port(id).is_some_and(|port| port.info.phys_state == PhysState::Disabled);
    let is_explained = |id| case.is_blamed(id) || is_disabled(id);
    let gaps = losses.values().map(|(gap, _)| gap).filter(|gap| fabric.node(gap.near.guid).is_some());
    let gaps = gaps.filter(|gap| !is_explained(gap.near.id()) && !is_explained(gap.far.id())).cloned().collect();
    for mut finding in missing(gaps, |guid| fabric.node(guid).is_some()) {
        if let Some((gap, since)) = losses.get(&finding.ports[0].id()) {
            let age = case.evidence.now.saturating_sub(*since);
            finding.also(&format!("it went down {} ago", span(age)));
            if age > HOST_WARNING && !(gap.far_is_switch && fabric.switch(gap.near.guid).is_some()) {
                finding.severity = Severity::Note;
            }
        }
        case.push_cause(finding);
    }
}
