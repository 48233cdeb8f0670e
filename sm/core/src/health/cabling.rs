//! The rules for cables and switches that have gone missing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mad_wire::smp::PhysState;
use mad_wire::{Guid, PortNum};
use rsm_text::{count, hostlist, printable};

use super::diagnosis::Diagnosis;
use super::finding::{some_of, span};
use super::losses::{LostCable, Outage};
use super::{End, Finding, Kind, Severity};
use crate::drains::{Drain, Drainer};
use crate::fabric::{Fabric, PortId, server_name};

/// Hosts are switched off on purpose, so the loss of one is a warning only at first.
const HOST_WARNING: Duration = Duration::from_secs(3600);
/// In bytes, of a list of servers in a message. The finding's ports have them all.
const LONGEST_LIST: usize = 1000;

/// A cable that is not where it should be, from an end whose node is still here.
#[derive(Clone, Debug)]
pub(super) struct Gap {
    pub near: End,
    pub far: End,
    pub far_is_switch: bool,
}

/// One finding for each cable, or for all the cables of a switch that has gone as a whole.
pub(super) fn missing(gaps: Vec<Gap>, is_here: impl Fn(Guid) -> bool) -> Vec<Finding> {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Cause {
        /// With its lower end.
        Cable(PortId),
        Switch(Guid),
    }
    let mut causes = BTreeMap::<Cause, Vec<Gap>>::new();
    for gap in gaps {
        if gap.far_is_switch && !is_here(gap.far.guid) {
            causes.entry(Cause::Switch(gap.far.guid)).or_default().push(gap);
        } else {
            // A cable may be given from both of its ends.
            causes.entry(Cause::Cable(gap.near.id().min(gap.far.id()))).or_insert_with(|| vec![gap]);
        }
    }
    let finding = |gaps: Vec<Gap>| {
        let Gap { near, far, .. } = &gaps[0];
        let (message, action) = if gaps.len() > 1 {
            let cables = count(gaps.len(), "cable");
            let ends = some_of(gaps.iter().map(|gap| gap.near.to_string()));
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

/// `2 servers (node[01-02])`, safe to print.
fn server_list(names: &BTreeSet<&str>) -> String {
    let names: Vec<_> = names.iter().map(|name| printable(name)).collect();
    let mut list = hostlist::compress(names.iter().map(|name| &**name));
    if list.len() > LONGEST_LIST {
        list = some_of(names.iter().map(|name| name.to_string()));
    }
    format!("{} ({list})", count(names.len(), "server"))
}

/// Says which servers are wholly or partly lost when these adapter ports are out of reach. The text follows "cuts off",
/// and is safe to print.
pub fn describe_cut_off(fabric: &Fabric, adapters: &[End]) -> String {
    let lost: BTreeSet<PortId> = adapters.iter().map(End::id).collect();
    let names: Vec<_> = adapters.iter().map(|end| server_name(end.name.as_ref().unwrap_or(&end.node))).collect();
    let mut whole: BTreeSet<&str> = names.iter().flatten().copied().collect();
    let mut partly = BTreeSet::new();
    for node in fabric.nodes().filter(|node| node.is_host() && node.ports().any(|(id, _)| !lost.contains(&id))) {
        partly.extend(server_name(&node.name).and_then(|name| whole.take(name)));
    }
    let mut parts = Vec::new();
    if !whole.is_empty() {
        parts.push(server_list(&whole));
    }
    if !partly.is_empty() {
        parts.push(format!("some adapters of {}", server_list(&partly)));
    }
    let nameless = names.iter().filter(|name| name.is_none()).count();
    if nameless > 0 {
        parts.push(format!("{} with no host name", count(nameless, "adapter")));
    }
    if parts.is_empty() { "no server".into() } else { parts.join(" and ") }
}

fn is_disabled(fabric: &Fabric, id: PortId) -> bool {
    fabric.port(id).is_some_and(|port| port.info.phys_state == PhysState::Disabled)
}

fn age(diagnosis: &Diagnosis, cable: &LostCable) -> Duration {
    Duration::from_secs(diagnosis.evidence.time.saturating_sub(cable.since).max(0) as u64)
}

fn when(diagnosis: &Diagnosis, cable: &LostCable) -> String {
    let what = if cable.is_undated { "was found missing" } else { "went down" };
    format!("it {what} {} ago", span(age(diagnosis, cable)))
}

fn lost_switch(diagnosis: &mut Diagnosis, outage: &Outage, is_in_maintenance: bool) {
    let fabric = diagnosis.fabric;
    let losses = &diagnosis.evidence.losses;
    let ends = || outage.cables.iter().flat_map(|cable| cable.ends);
    let neighbours: Vec<PortId> = ends().filter(|&end| fabric.port(end).is_some()).collect();
    // A link that is up leads to a switch that is there and does not answer, which has a finding of its own.
    if neighbours.iter().any(|&id| diagnosis.is_blamed(id) && fabric.port(id).is_some_and(|it| it.info.state.is_up())) {
        return;
    }
    let switch = losses.end(PortId::new(outage.switch, PortNum::MANAGEMENT));
    let adapters: Vec<End> = ends().filter(|end| !losses.is_switch(end.node)).map(|end| losses.end(end)).collect();
    let mut message = format!("the switch {} is missing", switch.name());
    if !outage.behind.is_empty() {
        let names = outage.behind.iter().map(|&guid| losses.end(PortId::new(guid, PortNum::MANAGEMENT)).name());
        message += &format!(", with {} behind it ({})", count(outage.behind.len(), "switch"), some_of(names));
    }
    // What lies behind this switch and another is listed with one of the two.
    let shares_its_loss = |end: PortId| {
        losses.is_lost_switch(fabric, end.node) && end.node != outage.switch && !outage.behind.contains(&end.node)
    };
    if adapters.is_empty() && losses.ports_of(outage.switch).filter_map(|id| losses.far_port(id)).any(shares_its_loss) {
        message += ", which cuts off only servers that are listed for other missing switches";
    } else {
        message += &format!(", which cuts off {}", describe_cut_off(fabric, &adapters));
    }
    if let Some(last) = outage.cables.iter().max_by_key(|cable| cable.since) {
        message += &format!("; {}", when(diagnosis, last));
    }
    let (severity, action) = if is_in_maintenance {
        message += "; it is in maintenance";
        (Severity::Note, "When it is back, or another is in its place, run `rsmctl port release` on it.")
    } else if neighbours.iter().all(|&id| is_disabled(fabric, id)) {
        message += "; every port that leads to it is disabled";
        (Severity::Note, "`rsmctl port enable` puts a link back in service.")
    } else {
        let action = "Check its power, then its cables. `rsmctl port drain` ends the alarm while it is repaired, and \
                      `rsmctl port forget` if it is gone for good.";
        (Severity::Error, action)
    };
    let ports = std::iter::once(switch).chain(ends().map(|end| losses.end(end))).collect();
    diagnosis.push_cause(Finding { kind: Kind::MissingCable, severity, message, action: action.into(), ports });
}

/// Reports the switches and cables that this manager has seen, and that are not there now.
pub(super) fn lost(diagnosis: &mut Diagnosis) {
    let fabric = diagnosis.fabric;
    let losses = &diagnosis.evidence.losses;
    let drains = &diagnosis.evidence.drains;
    let is_in_maintenance = |guid| {
        // One that was put in the place of a switch in maintenance has only cables that the old one had.
        let has_its_place = |drain: &Drain| {
            let had = |far: Option<PortId>| drain.cables.iter().any(|cable| cable.far == far);
            drain.switch.is_some_and(|old| fabric.node(old).is_none() && !losses.is_switch(old))
                && losses.ports_of(guid).all(|id| had(losses.far_port(id)))
        };
        drains.iter().any(|drain| drain.switch == Some(guid) || has_its_place(drain))
    };
    for outage in losses.outages(fabric, is_in_maintenance) {
        lost_switch(diagnosis, &outage, is_in_maintenance(outage.switch));
    }
    lost_cables(diagnosis);
}

/// The ends of a missing cable, starting with one that is still on the fabric, and with a switch if there is a choice.
fn near_and_far(fabric: &Fabric, [a, b]: [PortId; 2]) -> [PortId; 2] {
    let only_b_is_switch = fabric.switch(b.node).is_some() && fabric.switch(a.node).is_none();
    let [near, far] = if only_b_is_switch { [b, a] } else { [a, b] };
    if fabric.port(near).is_some() { [near, far] } else { [far, near] }
}

/// Reports the missing cables that no missing switch or other finding explains.
fn lost_cables(diagnosis: &mut Diagnosis) {
    let fabric = diagnosis.fabric;
    let losses = &diagnosis.evidence.losses;
    let drains = &diagnosis.evidence.drains;
    // A person drains a cable in order to pull it. One that rsm has drained may have failed altogether.
    let by_hand = drains.iter().filter(|drain| drain.by != Drainer::Rsm && drain.switch.is_none());
    let drained: BTreeSet<PortId> = by_hand.flat_map(Drain::ends).collect();
    let out_of_reach = diagnosis.evidence.snapshot.nodes_out_of_reach();
    for cable in losses.cables() {
        let [near, far] = near_and_far(fabric, cable.ends);
        let is_trunk = losses.is_switch(near.node) && losses.is_switch(far.node);
        let is_explained =
            |id: PortId| diagnosis.is_blamed(id) || is_disabled(fabric, id) || losses.is_lost_switch(fabric, id.node);
        if is_explained(near) || is_explained(far) {
            continue;
        }
        let gap = Gap { near: losses.end(near), far: losses.end(far), far_is_switch: losses.is_switch(far.node) };
        for mut finding in missing(vec![gap], |guid| fabric.node(guid).is_some()) {
            finding.also(&when(diagnosis, cable));
            // A switch that loses its power stays in the model while it has a cable to a silent one, which cannot tell.
            if let Some(end) = [near, far].into_iter().find(|end| is_trunk && out_of_reach.contains(&end.node)) {
                let switch = fabric.node_label(end.node);
                finding.also(&format!("{switch} is out of reach, so it may be that switch that has failed"));
                finding.action = format!("Check the power of {switch} first. {}", finding.action);
            }
            if drained.contains(&near) || drained.contains(&far) {
                finding.also("it is drained");
                finding.severity = Severity::Note;
            } else if age(diagnosis, cable) > HOST_WARNING && !is_trunk {
                finding.severity = Severity::Note;
            } else if age(diagnosis, cable) > HOST_WARNING {
                finding.action += " If it is gone for good, run `rsmctl port forget` on either end.";
            }
            diagnosis.push_cause(finding);
        }
    }
}
