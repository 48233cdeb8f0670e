//! What differs between a plan and the fabric, as findings and as tasks for the installer.

use std::collections::{BTreeMap, BTreeSet};

use mad_wire::{Guid, PortNum};
use rsm_text::{Diagnostic, Severity, count, nearest, printable};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use sm_core::fabric::PortId;
use sm_core::health::{self, End, Finding, Kind, Report, some_of};
use utoipa::ToSchema;

use crate::ends::{Meaning, Resolved, resolve};
use crate::live::Live;
use crate::plan::{Plan, PlannedCable};
use crate::spelling::port_number;
use crate::task::{Task, server_of};

/// Each search for a near name takes a pass over all names.
const MOST_SUGGESTIONS: usize = 50;

/// How much of the plan holds, and how much of the fabric it speaks of.
#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
pub struct Coverage {
    pub cables: usize,
    /// Those that join the planned ports of the nodes that the plan names.
    pub in_place: usize,
    /// Those that lead from the planned port to a node that has no name, or another.
    pub unconfirmed: usize,
    /// Those that were as planned when last seen, and neither of whose nodes can be asked now.
    pub out_of_reach: usize,
    /// The cables of the fabric that the plan says nothing about.
    pub not_in_plan: usize,
    /// The rows of the plan that do not name two nodes.
    pub rows_left_out: usize,
}

/// What a punch list needs besides the report.
pub struct Comparison<'p> {
    pub coverage: Coverage,
    /// The tasks of each finding, by its message.
    pub(crate) tasks: FxHashMap<String, Vec<Task>>,
    /// The cable that the plan has for each port.
    pub(crate) cables: FxHashMap<PortId, &'p PlannedCable>,
}

/// `cable C017 (row 19)`.
fn title(cable: &PlannedCable) -> String {
    match &*cable.label {
        "" => format!("the cable of {}", cable.place),
        label => format!("cable {label} ({})", cable.place),
    }
}

fn ports_of(row: &Resolved) -> impl Iterator<Item = PortId> + use<> {
    row.ends.each_ref().map(Meaning::port).into_iter().flatten()
}

/// Compares each row of a plan with the fabric, and collects the findings with their tasks.
struct Checker<'a> {
    live: &'a Live<'a>,
    rows: &'a [Resolved<'a>],
    /// The row that has each port.
    row_of: FxHashMap<PortId, usize>,
    found: Vec<(Finding, Vec<Task>)>,
    coverage: Coverage,
}

impl Checker<'_> {
    fn add(&mut self, kind: Kind, severity: Severity, ports: Vec<End>, message: &str, action: &str, tasks: Vec<Task>) {
        let message = printable(message).into_owned();
        let action = printable(action).into_owned();
        self.found.push((Finding { kind, severity, message, action, ports }, tasks));
    }

    /// An end that is not on the fabric has the plan's words for it, and the GUID 0.
    fn ends(&self, row: &Resolved) -> [End; 2] {
        [0, 1].map(|side| match row.ends[side].port() {
            Some(id) => self.live.end(id),
            None => {
                let planned = &row.cable.ends[side];
                let number = port_number(&planned.port.to_lowercase()).and_then(|number| u8::try_from(number).ok());
                let name = if number.is_some() { planned.node.clone() } else { planned.to_string() };
                End::new(PortId::new(Guid(0), PortNum(number.unwrap_or(1))), &name, &name, false)
            }
        })
    }

    fn label(&self, id: PortId) -> String {
        self.live.end(id).to_string()
    }

    fn is_in_place(&self, row: &Resolved) -> bool {
        matches!(row.ends.each_ref().map(Meaning::port), [Some(a), Some(b)] if self.live.peer(a) == Some(b))
    }

    /// What the planned ports of a row are cabled to now.
    fn what_is_there(&self, row: &Resolved) -> String {
        let describe = |id| match self.live.peer(id) {
            Some(peer) => format!("{} leads to {}", self.label(id), self.label(peer)),
            None => format!("{} has no link", self.label(id)),
        };
        ports_of(row).map(describe).collect::<Vec<_>>().join("; ")
    }

    fn slow(&mut self, row: &Resolved) {
        let Some(cable) = ports_of(row).find_map(|id| self.live.cable(id)) else { return };
        if let Some((text, planned)) = &row.cable.speed
            && cable.mbps.is_some_and(|mbps| mbps < *planned)
        {
            let ends = self.ends(row);
            let found = format!("runs at {}, where the plan has {text}", cable.link);
            let message = format!("{}, {} <-> {}, {found}", title(row.cable), ends[0], ends[1]);
            let action = "Reseat both ends. If it stays slow, replace it with one that is rated for that speed.";
            let task = Task::planned(Kind::SlowLink, row.cable, &format!("it {found}"), action);
            self.add(Kind::SlowLink, Severity::Warning, ends.into(), &message, action, vec![task]);
        }
    }

    /// Which plug to move, as the port that it is in and the one where it belongs. `None` if the row needs a cable of
    /// its own. `moved` has the cables that are already meant for other rows.
    fn plug_to_move(&self, row: &Resolved, moved: &mut FxHashSet<PortId>) -> Option<[PortId; 2]> {
        let [Some(a), Some(b)] = row.ends.each_ref().map(Meaning::port) else { return None };
        let mut ways: Vec<_> =
            [(a, b), (b, a)].into_iter().filter_map(|(fixed, to)| Some((fixed, self.live.peer(fixed)?, to))).collect();
        // A move within one switch or server is the shortest, and so the likeliest mistake.
        let tier = |id: PortId| self.live.nodes.get(&id.node).map(|node| node.tier);
        ways.sort_by_key(|&(fixed, from, to)| (!self.live.are_together(from, to), tier(fixed)));
        let (_, from, to) = ways.into_iter().find(|&(fixed, from, _)| moved.insert(fixed.min(from)))?;
        Some([from, to])
    }

    /// A task for each row, but one for two rows whose plugs are in each other's ports.
    fn tasks_for_swaps(&self, chain: &[&Resolved], moved: &mut FxHashSet<PortId>) -> Vec<Task> {
        let moves: Vec<Option<[PortId; 2]>> = chain.iter().map(|row| self.plug_to_move(row, moved)).collect();
        let row_of_move: FxHashMap<[PortId; 2], usize> =
            moves.iter().enumerate().filter_map(|(at, &ports)| Some((ports?, at))).collect();
        let mut tasks = Vec::new();
        for (at, row) in chain.iter().enumerate() {
            let task = |action: String| Task::planned(Kind::SwappedCable, row.cable, &self.what_is_there(row), &action);
            let Some([from, to]) = moves[at] else {
                let [a, b] = self.ends(row);
                tasks.push(task(format!("Run it from {a} to {b}.")));
                continue;
            };
            let opposite = row_of_move.get(&[to, from]).copied();
            let [from, to] = [from, to].map(|id| self.label(id));
            match opposite {
                None => tasks.push(task(format!("Move the plug in {from} to {to}."))),
                Some(other) if other > at => {
                    let other = chain[other].cable;
                    let mut task =
                        task(format!("Exchange the plugs in {to} and {from}, which also fixes {}.", other.place));
                    task.label = format!("{} {}", task.label, other.label).trim().into();
                    tasks.push(task);
                }
                Some(_) => {}
            }
        }
        tasks
    }

    /// Rows whose ports are cabled to each other's are one mistake.
    fn swapped(&mut self, wrong: &BTreeSet<usize>) {
        let mut seen = BTreeSet::new();
        let mut moved = FxHashSet::default();
        for &start in wrong {
            let mut chain = Vec::new();
            let mut open = vec![start];
            while let Some(at) = open.pop() {
                if wrong.contains(&at) && seen.insert(at) {
                    chain.push(&self.rows[at]);
                    open.extend(ports_of(&self.rows[at]).filter_map(|id| self.row_of.get(&self.live.peer(id)?)));
                }
            }
            if chain.is_empty() {
                continue;
            }
            let tasks = self.tasks_for_swaps(&chain, &mut moved);
            let mut ports = Vec::new();
            let mut details = Vec::new();
            for row in &chain {
                let [from, to] = self.ends(row);
                details.push(format!("{} should join {from} and {to}", title(row.cable)));
                ports.extend([from, to]);
            }
            let peers = chain.iter().flat_map(|row| ports_of(row)).filter_map(|id| self.live.peer(id));
            ports.extend(peers.filter(|id| !self.row_of.contains_key(id)).map(|id| self.live.end(id)));
            let message = format!("{}, but {}", some_of(details.into_iter()), tasks[0].found);
            let step = |task: &Task| match &*task.label {
                "" => format!("For {}: {}", task.place, task.action),
                label => format!("{label}: {}", task.action),
            };
            let mut action: Vec<String> = tasks.iter().take(4).map(step).collect();
            if tasks.len() > action.len() {
                action.push("The punch list has the rest.".into());
            }
            let action = action.join(" ");
            self.add(Kind::SwappedCable, Severity::Warning, ports, &message, &action, tasks);
        }
    }

    /// The cables of a node that is absent as a whole are one finding.
    fn missing(&mut self, missing: &[usize]) {
        let rows = self.rows;
        let absent = |at: usize| (0..2).filter(move |&side| rows[at].ends[side] == Meaning::NoNode);
        let mut sizes = FxHashMap::<&str, usize>::default();
        for &at in missing {
            for side in absent(at) {
                *sizes.entry(&rows[at].words[side].0).or_default() += 1;
            }
        }
        let mut nodes = BTreeMap::<&str, Vec<(&Resolved, usize)>>::new();
        for &at in missing {
            let row = &rows[at];
            match absent(at).max_by_key(|&side| sizes[&*row.words[side].0]) {
                Some(side) => nodes.entry(&row.words[side].0).or_default().push((row, side)),
                None => self.missing_cable(row),
            }
        }
        for (number, (name, cables)) in nodes.into_iter().enumerate() {
            // A name that differs only in its digits is that of another node, and not a typo.
            let letters = |name: &str| name.replace(|c: char| !c.is_alphabetic(), "");
            let is_usual = || self.live.names().any(|other| letters(other) == letters(name));
            let mut near = if number < MOST_SUGGESTIONS { nearest(name, self.live.names()) } else { None };
            if near.is_some() && is_usual() {
                near = None;
            }
            self.missing_node(&cables, near);
        }
    }

    fn missing_cable(&mut self, row: &Resolved) {
        let [from, to] = row.cable.ends.each_ref();
        let mut found = vec![self.what_is_there(row)];
        let mut action = "Plug it in at both ends, or replace it.".to_owned();
        for (meaning, end) in row.ends.iter().zip(&row.cable.ends).filter(|(meaning, _)| meaning.port().is_none()) {
            found.push(format!("{end} is not on the fabric"));
            if *meaning == Meaning::NoAdapter {
                action += " If it is in, check that `ibstat` on the server lists that adapter.";
            }
        }
        found.retain(|part| !part.is_empty());
        let found = found.join("; ");
        let message = format!("{}, {from} <-> {to}, is missing: {found}", title(row.cable));
        let task = Task::planned(Kind::MissingCable, row.cable, &found, &action);
        self.add(Kind::MissingCable, Severity::Warning, self.ends(row).into(), &message, &action, vec![task]);
    }

    fn missing_node(&mut self, cables: &[(&Resolved, usize)], near: Option<&str>) {
        let name = &cables[0].0.cable.ends[cables[0].1].node;
        let mut action = format!("Check that {name} is on, and then plug in its cables.");
        if let Some(near) = near {
            action += &format!(" Or did you mean `{near}`?");
        }
        let found = format!("{name} is not on the fabric");
        let titles = some_of(cables.iter().map(|(row, _)| title(row.cable)));
        let message = format!("{found}, so it lacks {}: {titles}", count(cables.len(), "cable"));
        let tasks =
            cables.iter().map(|(row, _)| Task::planned(Kind::MissingCable, row.cable, &found, &action)).collect();
        let ports = cables.iter().flat_map(|(row, _)| self.ends(row)).collect();
        self.add(Kind::MissingCable, Severity::Warning, ports, &message, &action, tasks);
    }

    fn ambiguous(&mut self, row: &Resolved) {
        let side = if row.ends[0] == Meaning::Ambiguous { 0 } else { 1 };
        let name = &row.cable.ends[side].node;
        let found = format!("several nodes are called `{name}`, and none is cabled as planned");
        let action = "Give the node's GUID in the plan, as `rsmctl nodes` lists it.";
        let message = format!("{} could not be checked: {found}", title(row.cable));
        let task = Task::planned(Kind::UnknownName, row.cable, &found, action);
        self.add(Kind::UnknownName, Severity::Warning, self.ends(row).into(), &message, action, vec![task]);
    }

    /// Reports the names that were taken to mean whatever is in their place.
    fn assumed_nodes(&mut self) {
        let mut misnamed = BTreeMap::<&str, Vec<(&PlannedCable, usize, PortId)>>::new();
        let mut unnamed = Vec::new();
        for row in self.rows {
            for (side, meaning) in row.ends.iter().enumerate() {
                match *meaning {
                    Meaning::InItsPlace(id) if self.live.is_unnamed(id.node) => {
                        unnamed.push((&row.cable.ends[side].node, id))
                    }
                    Meaning::InItsPlace(id) => {
                        misnamed.entry(&row.words[side].0).or_default().push((row.cable, side, id))
                    }
                    _ => {}
                }
            }
        }
        for (name, ends) in misnamed {
            let (cable, side, id) = ends[0];
            let planned = &cable.ends[side];
            let there = self.live.end(id);
            let is_known = !self.live.adapters_of(name).is_empty();
            let written = if is_known { planned.to_string() } else { planned.node.clone() };
            let found = format!("nothing is called `{written}`, and {there} is in its place");
            let more = if ends.len() > 1 { format!(" and {} more", ends.len() - 1) } else { String::new() };
            let message = format!("{}{more} of the plan: {found}", cable.place);
            let action = format!("Did you mean `{}`? Correct the plan, or else the node's name.", there.name());
            let task = Task::planned(Kind::UnknownName, cable, &found, &action);
            let ports = ends.iter().map(|&(.., id)| self.live.end(id)).collect();
            self.add(Kind::UnknownName, Severity::Warning, ports, &message, &action, vec![task]);
        }
        if !unnamed.is_empty() {
            let nodes = unnamed.iter().map(|(_, id)| id.node).collect::<BTreeSet<Guid>>().len();
            let names: BTreeSet<&String> = unnamed.iter().map(|(name, _)| *name).collect();
            let message = format!(
                "{} with no name of its own was assumed to be the node that the plan has in its place, so a swap among \
                 these would not show: {}",
                if nodes == 1 { "a node".into() } else { format!("each of {}", count(nodes, "node")) },
                some_of(names.into_iter().cloned()),
            );
            let action =
                "Boot the servers and run rdma-ndd there. Name switches in the node name map, or by GUID in the plan.";
            let ports = unnamed.iter().map(|&(_, id)| self.live.end(id)).collect();
            self.add(Kind::NotChecked, Severity::Note, ports, &message, action, Vec::new());
        }
    }

    /// A plan may cover one hall, or only the cables to servers. What lies outside it is no fault.
    fn unplanned(&mut self, report: &Report) {
        let is_trunk = |ports: &[PortId]| ports.iter().all(|id| self.live.is_switch(id.node));
        let planned = self.rows.iter().map(|row| ports_of(row).collect::<Vec<_>>()).filter(|ports| ports.len() == 2);
        // The plan may have cables between switches, cables to servers, or both.
        let sorts: FxHashSet<bool> = planned.map(|ports| is_trunk(&ports)).collect();
        let nodes: FxHashSet<Guid> = self.row_of.keys().map(|id| id.node).collect();
        let mut new = Vec::new();
        let mut outside = Vec::new();
        for ends in report.cables.iter().map(|cable| cable.ends.each_ref().map(|end| end.id())) {
            if ends.iter().any(|id| self.row_of.contains_key(id)) {
                continue;
            }
            let is_covered = sorts.contains(&is_trunk(&ends)) && ends.iter().any(|id| nodes.contains(&id.node));
            if is_covered { new.push(ends) } else { outside.push(ends) }
        }
        self.coverage.not_in_plan = new.len() + outside.len();
        for ends in new {
            let message =
                format!("{} <-> {} is new: the plan does not have it", self.label(ends[0]), self.label(ends[1]));
            let ports = ends.map(|id| self.live.end(id)).into();
            let action = "Remove it, or add it to the plan.";
            self.add(Kind::NewCable, Severity::Warning, ports, &message, action, Vec::new());
        }
        if !outside.is_empty() {
            let cables = some_of(outside.iter().map(|&[a, b]| format!("{} <-> {}", self.label(a), self.label(b))));
            let message = format!("the plan does not cover {} of the fabric: {cables}", count(outside.len(), "cable"));
            self.add(Kind::NotChecked, Severity::Note, Vec::new(), &message, "Add them to the plan.", Vec::new());
        }
    }

    fn check(&mut self) {
        let mut wrong = BTreeSet::new();
        let mut missing = Vec::new();
        for (at, row) in self.rows.iter().enumerate() {
            let has_link = ports_of(row).any(|id| self.live.peer(id).is_some());
            if self.is_in_place(row) {
                let is_named = row.ends.iter().all(|end| matches!(end, Meaning::Named(_)));
                let is_out_of_reach = |id: PortId| self.live.nodes.get(&id.node).is_some_and(|node| node.out_of_reach);
                if ports_of(row).all(|id| is_out_of_reach(id) && self.live.peer(id).is_some_and(is_out_of_reach)) {
                    self.coverage.out_of_reach += 1;
                } else if is_named {
                    self.coverage.in_place += 1;
                } else {
                    self.coverage.unconfirmed += 1;
                }
                self.slow(row);
            } else if ports_of(row).count() == 2 && has_link {
                wrong.insert(at);
            } else if row.ends.contains(&Meaning::Ambiguous) && (has_link || ports_of(row).count() == 0) {
                self.ambiguous(row);
            } else {
                missing.push(at);
            }
        }
        self.missing(&missing);
        self.swapped(&wrong);
        self.assumed_nodes();
    }

    /// The indexes of the report's findings on rails whose cables are just as the plan has them. Such findings are only
    /// inferred from similar servers, so they give way to the plan.
    fn rail_findings_as_planned(&self, report: &Report) -> Vec<usize> {
        let faults = self.found.iter().filter(|(it, _)| it.severity != Severity::Note);
        let faulty_servers: FxHashSet<String> = faults.flat_map(|(it, _)| &it.ports).filter_map(server_of).collect();
        let is_as_planned = |end: &End| self.row_of.get(&end.id()).is_some_and(|&at| self.is_in_place(&self.rows[at]));
        let has_no_fault = |end: &End| server_of(end).is_none_or(|server| !faulty_servers.contains(&server));
        let is_meant = |finding: &Finding| match finding.kind {
            Kind::CrossedRails => finding.ports.iter().all(is_as_planned),
            Kind::MissingRail => finding.ports.iter().all(|end| is_as_planned(end) && has_no_fault(end)),
            _ => false,
        };
        (0..report.findings.len()).filter(|&at| is_meant(&report.findings[at])).collect()
    }
}

/// Adds to the report what differs from the plan. The report must have its nodes and cables.
pub fn compare<'p>(report: &mut Report, plan: &'p Plan) -> Result<Comparison<'p>, Vec<Diagnostic>> {
    let live = Live::new(report);
    let rows = resolve(&live, plan)?;
    let row_of = rows.iter().enumerate().flat_map(|(at, row)| ports_of(row).map(move |id| (id, at))).collect();
    let coverage = Coverage { cables: rows.len(), rows_left_out: plan.left_out, ..Coverage::default() };
    let mut checker = Checker { live: &live, rows: &rows, row_of, found: Vec::new(), coverage };
    checker.check();
    checker.unplanned(report);
    let cables = checker.row_of.iter().map(|(&id, &at)| (id, rows[at].cable)).collect();
    let mut comparison = Comparison { coverage: checker.coverage, tasks: FxHashMap::default(), cables };
    let as_planned = checker.rail_findings_as_planned(report);
    let findings = attach_tasks(report, checker.found, &mut comparison.tasks);
    for at in as_planned {
        let finding = &mut report.findings[at];
        finding.severity = Severity::Note;
        finding.message += "; the plan has it this way";
        finding.action = format!("Nothing, unless the plan is wrong too. In that case: {}", finding.action);
    }
    health::merge(report, findings);
    Ok(comparison)
}

/// Files the tasks of each new finding under its message, and returns the findings that are to be added to the report.
///
/// The daemon's finding for a cable that it saw go says more than the plan's, so it stays and gets the plan's tasks.
fn attach_tasks(
    report: &Report,
    found: Vec<(Finding, Vec<Task>)>,
    tasks_by_message: &mut FxHashMap<String, Vec<Task>>,
) -> Vec<Finding> {
    let seen = report.findings.iter().filter(|it| it.kind == Kind::MissingCable && it.severity != Severity::Note);
    let seen: FxHashMap<PortId, &String> =
        seen.flat_map(|it| it.ports.iter().map(|end| (end.id(), &it.message))).collect();
    let mut findings = Vec::new();
    for (finding, tasks) in found {
        let present = finding.ports.iter().filter(|end| end.guid != Guid(0));
        let messages: Vec<Option<&&String>> = present.map(|end| seen.get(&end.id())).collect();
        match messages.first() {
            Some(Some(message)) if finding.kind == Kind::MissingCable && messages.iter().all(Option::is_some) => {
                tasks_by_message.entry(message.to_string()).or_default().extend(tasks);
            }
            _ => {
                tasks_by_message.entry(finding.message.clone()).or_default().extend(tasks);
                findings.push(finding);
            }
        }
    }
    findings
}
