//! Cables and switches that were here and are not.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mad_wire::smp::PhysState;
use mad_wire::{Guid, PortNum};
use rsm_text::{count, hostlist, printable};

use super::case::Case;
use super::finding::{some_of, span};
use super::losses::{Absence, Outage};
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

/// What it does to the servers when these ports of their adapters are out of reach, safe to print. It follows `cuts off`.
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
    if let nameless @ 1.. = names.iter().filter(|name| name.is_none()).count() {
        parts.push(format!("{} with no server's name", count(nameless, "adapter")));
    }
    if parts.is_empty() { "no server".into() } else { parts.join(" and ") }
}

fn is_disabled(fabric: &Fabric, id: PortId) -> bool {
    fabric.port(id).is_some_and(|port| port.info.phys_state == PhysState::Disabled)
}

fn age(case: &Case, cable: &Absence) -> Duration {
    Duration::from_secs(case.evidence.time.saturating_sub(cable.since).max(0) as u64)
}

fn when(case: &Case, cable: &Absence) -> String {
    let what = if cable.is_undated { "was found missing" } else { "went down" };
    format!("it {what} {} ago", span(age(case, cable)))
}

fn lost_switch(case: &mut Case, outage: &Outage, is_in_maintenance: bool) {
    let fabric = case.fabric;
    let losses = &case.evidence.losses;
    let ends = || outage.cables.iter().flat_map(|cable| cable.ends);
    let neighbours: Vec<PortId> = ends().filter(|&end| fabric.port(end).is_some()).collect();
    // A link that is up leads to a switch that is there and does not answer, which has a finding of its own.
    if neighbours.iter().any(|&id| case.is_blamed(id) && fabric.port(id).is_some_and(|it| it.info.state.is_up())) {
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
        message += ", which cuts off no other server than the missing switches beside it do";
    } else {
        message += &format!(", which cuts off {}", describe_cut_off(fabric, &adapters));
    }
    if let Some(last) = outage.cables.iter().max_by_key(|cable| cable.since) {
        message += &format!("; {}", when(case, last));
    }
    let (severity, action) = if is_in_maintenance {
        message += "; it is in maintenance";
        (Severity::Note, "When it is back, or another is in its place, run `rsmctl port release` on it.")
    } else if neighbours.iter().all(|&id| is_disabled(fabric, id)) {
        message += "; every port that leads to it is disabled";
        (Severity::Note, "`rsmctl port enable` puts a link back in service.")
    } else {
        let action = "Check its power, then its cables. `rsmctl port drain` ends the alarm while it is mended, and \
                      `rsmctl port forget` if it is gone for good.";
        (Severity::Error, action)
    };
    let ports = std::iter::once(switch).chain(ends().map(|end| losses.end(end))).collect();
    case.push_cause(Finding { kind: Kind::MissingCable, severity, message, action: action.into(), ports });
}

pub(super) fn lost(case: &mut Case) {
    let fabric = case.fabric;
    let losses = &case.evidence.losses;
    let drains = &case.evidence.drains;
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
        lost_switch(case, &outage, is_in_maintenance(outage.switch));
    }

    // A person drains a cable in order to pull it. One that rsm has drained may have failed altogether.
    let by_hand = drains.iter().filter(|drain| drain.by != Drainer::Rsm && drain.switch.is_none());
    let drained: BTreeSet<PortId> = by_hand.flat_map(Drain::ends).collect();
    for cable in losses.cables() {
        let [a, b] = cable.ends;
        let (near, far) =
            if fabric.switch(b.node).is_some() && fabric.switch(a.node).is_none() { (b, a) } else { (a, b) };
        let (near, far) = if fabric.port(near).is_some() { (near, far) } else { (far, near) };
        let is_explained =
            |id: PortId| case.is_blamed(id) || is_disabled(fabric, id) || losses.is_lost_switch(fabric, id.node);
        if is_explained(near) || is_explained(far) {
            continue;
        }
        let gap = Gap { near: losses.end(near), far: losses.end(far), far_is_switch: losses.is_switch(far.node) };
        for mut finding in missing(vec![gap], |guid| fabric.node(guid).is_some()) {
            finding.also(&when(case, cable));
            if drained.contains(&near) || drained.contains(&far) {
                finding.also("it is drained");
                finding.severity = Severity::Note;
            } else if age(case, cable) > HOST_WARNING && !(losses.is_switch(a.node) && losses.is_switch(b.node)) {
                finding.severity = Severity::Note;
            } else if age(case, cable) > HOST_WARNING {
                finding.action += " If it is gone for good, run `rsmctl port forget` on either end.";
            }
            case.push_cause(finding);
        }
    }
}
