//! `rsmctl plan`, and the `--dry-run` of `reload` and `port drain`.

use std::collections::BTreeMap;

use rsm_text::count;
use sm_api::{
    BusiestLink, Change, Changes, Grade, NotCompared, Plan, Port, Request, SettingChange, Subject, host_list,
};

use crate::ctl::formatting::{self, Summary, joined};
use crate::ctl::session::Direct;
use crate::ctl::{Outcome, Session};

const MOST_PORTS_NAMED: usize = 3;
/// In bytes. JSON has every port.
const LONGEST_NODE_LIST: usize = 120;

/// The subjects besides the routes, each with its heading.
const SUBJECTS: [(Subject, &str); 11] = [
    (Subject::Lids, "LIDs"),
    (Subject::Lmc, "LMC"),
    (Subject::Pkeys, "P_Keys"),
    (Subject::Prefix, "Prefix"),
    (Subject::Sls, "Port SLs"),
    (Subject::PathSls, "Path SLs"),
    (Subject::Mtus, "MTUs"),
    (Subject::Vls, "VLs"),
    (Subject::MKey, "M_Key"),
    (Subject::Groups, "Groups"),
    (Subject::Other, "Other"),
];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Plan for this ibnetdiscover file, or a shape such as fat-tree:24, with no daemon
    #[arg(long, value_name = "FILE")]
    topology: Option<String>,
    /// Plan as if this node, or the cable in this port, were gone. Repeat it, or write leaf[01-04], for several
    #[arg(long, value_name = "NODE[/PORT]")]
    without: Vec<String>,
    /// Route from scratch with the first of these engines that works: auto, minhop, updn, dnup, ftree, file,
    /// no_fallback
    #[arg(short = 'R', long = "routing_engine", value_name = "ENGINE")]
    engines: Option<String>,
}

pub(super) fn run(session: &Session, Args { topology, without, engines }: Args) -> Outcome {
    let request = Request::Plan { without, engines };
    let plan: Plan = match topology {
        Some(file) => Direct::topology(&file)?.ask(&request)?,
        None => session.ask(&request)?,
    };
    show(session, &plan)
}

pub(super) fn dry_run(session: &Session, request: &Request) -> Outcome {
    show(session, &session.ask(request)?)
}

fn show(session: &Session, plan: &Plan) -> Outcome {
    session.warn(&plan.notes);
    session.show(plan, render)?;
    let is_repair_in_doubt = !plan.without.is_empty() && !plan.failing_switches.is_empty();
    Ok(plan.cut_off.is_empty() && plan.credit_loops.is_empty() && !is_repair_in_doubt)
}

fn busiest(grade: &Grade) -> String {
    let link = |BusiestLink { ports, routes }: &_| {
        format!("{}, with {}", joined(ports, " -> "), count(*routes as usize, "route"))
    };
    grade.busiest_link.as_ref().map_or_else(|| "none: no route crosses a cable between switches".into(), link)
}

fn render(plan: &Plan) -> String {
    let mut summary = Summary::default();
    add_fabric(&mut summary, plan);
    add_manager_settings(&mut summary, plan);
    add_routes(&mut summary, plan);
    add_settings(&mut summary, plan);
    summary.text()
}

/// Adds what the plan was made for.
fn add_fabric(summary: &mut Summary, plan: &Plan) {
    summary.line(
        "Fabric",
        format!("{}, {}", count(plan.switches, "switch"), rsm_text::hosts_and_routers(plan.hosts, plan.routers)),
    );
    match &plan.without[..] {
        many if many.len() > 4 => summary.line("Without", count(many.len(), "cable")),
        few => summary.lines("Without", few.iter().map(|ends| joined(ends, " <-> "))),
    }
    if let Some(drain) = &plan.drain {
        match drain.ports.len() / 2 {
            0 | 1 if !drain.ports.is_empty() => summary.line("Drained", joined(&drain.ports, " <-> ")),
            cables => summary.line("Drained", format!("{}, with {}", drain.name, count(cables, "cable"))),
        }
        if drain.still_used {
            summary.line("", "it would still carry what has no other way");
        }
    }
}

/// Adds the manager's own settings that a reload would change.
fn add_manager_settings(summary: &mut Summary, plan: &Plan) {
    let names = &plan.manager_settings;
    if names.is_empty() {
        return;
    }
    summary.line("Manager", format!("these settings would change: {}", names.join(", ")));
    let has = |name: &str| names.iter().any(|it| it == name);
    if has("manager.priority") || has("manager.keep_master") || has("manager.master_priority") {
        summary.line("", "that can make another manager the master, which this preview does not cover");
    }
    if has("subnet.reassign_lids") {
        summary.line("", "subnet.reassign_lids acts only when rsm starts");
    }
}

fn add_hosts_cut_off(summary: &mut Summary, plan: &Plan) {
    let hosts = if !plan.cut_off.is_empty() {
        formatting::hosts(plan.cut_off.iter())
    } else if plan.failing_switches.is_empty() {
        "none".into()
    } else {
        "not known: all keep a way by cable, but the switches below may lose their traffic".into()
    };
    summary.line("Hosts cut off", hosts);
    if plan.manager_cut_off {
        summary.line("", "the manager too, so only a standby could route the rest");
    }
    let failing =
        |switch: &Port| format!("{} needs a new table, and does not answer or refuses Sets", switch.node_label());
    summary.lines("Failing", plan.failing_switches.iter().map(failing));
}

fn add_routes(summary: &mut Summary, plan: &Plan) {
    for cycle in &plan.credit_loops {
        let ports: Vec<_> = cycle.ports.iter().chain(cycle.ports.first()).collect();
        summary.line(
            "Credit loop",
            format!("{} would deadlock, so it is not used: {}", cycle.engine, joined(&ports, " -> ")),
        );
    }
    summary.line("Engine", formatting::engine(&plan.engine, &plan.reason));
    add_hosts_cut_off(summary, plan);
    if let Some(moved) = plan.routes_moved {
        summary.line("Routes moved", format!("{moved} of {}", plan.routes));
    }
    if plan.changes.as_ref().is_some_and(|changes| !is_compared(changes, Subject::Routes)) {
        summary.line("", "as far as is known: see \"Not compared\"");
    }
    if plan.routes_improved_later {
        summary.line("", "more would move once the fabric is quiet, as rsm improves its routes");
    }
    let blocks = count(plan.blocks_written, "forwarding block");
    let switches = count(plan.switches_written, "switch");
    summary.line(
        "To write",
        if plan.blocks_written == 0 { "no forwarding block".into() } else { format!("{blocks} on {switches}") },
    );
    let compare = |show: fn(&Grade) -> String| {
        let after = show(&plan.after);
        let before = plan.before.as_ref().map(show).filter(|before| *before != after);
        std::iter::once(after).chain(before.map(|before| format!("before: {before}")))
    };
    summary.lines("Busiest link", compare(busiest));
    summary.lines("Bandwidth", compare(|grade| formatting::bandwidth(grade.bandwidth)));
}

/// Adds what would change besides the routes.
fn add_settings(summary: &mut Summary, plan: &Plan) {
    if let Some(takeover) = &plan.takeover {
        summary.line("Takeover", "this is what rsm would do if it became the master");
        if let Some(why) = &takeover.tables_refused {
            summary.line("", format!("rsm would replace the live tables, as {why}"));
        }
    }
    if let Some(changes) = &plan.changes {
        for (subject, name) in SUBJECTS {
            summary.lines(name, subject_lines(changes, subject));
        }
        summary.lines("Not compared", changes.not_compared.iter().map(not_compared));
    }
    if let Some(takeover) = &plan.takeover {
        summary.lines("Warning", takeover.warnings.iter().cloned());
    }
    if !plan.lost_settings.is_empty() {
        summary.line("Lost", sm_config::describe_lost(&plan.lost_settings));
        summary.line("", "`rsm --check` says what rsm does in place of each");
    }
}

fn is_compared(changes: &Changes, subject: Subject) -> bool {
    !changes.not_compared.iter().any(|gap| gap.subjects.contains(&subject))
}

fn subject_lines(changes: &Changes, subject: Subject) -> Vec<String> {
    let mut lines = match subject {
        Subject::Lids => port_lines(&changes.lids, ToString::to_string),
        Subject::Pkeys => port_lines(&changes.pkeys, |keys| format!("[{}]", joined(keys, " "))),
        _ => changes.settings.iter().filter(|change| change.subject == subject).map(setting).collect(),
    };
    match (lines.is_empty(), is_compared(changes, subject)) {
        (true, true) => lines.push("none would change".into()),
        (true, false) => lines.push("not known: see \"Not compared\"".into()),
        (false, true) => {}
        (false, false) => lines.insert(0, "these, and perhaps more: see \"Not compared\"".into()),
    }
    lines
}

/// A total, and then one line for all the ports that change in the same way.
fn port_lines<T>(changes: &[Change<T>], show: impl Fn(&T) -> String) -> Vec<String> {
    if changes.is_empty() {
        return Vec::new();
    }
    let mut alike: BTreeMap<String, Vec<Port>> = BTreeMap::new();
    for change in changes {
        let values = format!("{} -> {}", show(&change.before), show(&change.after));
        alike.entry(values).or_default().push(change.port.clone());
    }
    let mut alike: Vec<_> = alike.into_iter().collect();
    alike.sort_by(|(_, a), (_, b)| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
    let mut lines = vec![format!("those of {} would change", count(changes.len(), "port"))];
    for (values, ports) in alike {
        lines.push(format!("{values} on {}", port_list(&ports)));
    }
    lines
}

fn setting(change: &SettingChange) -> String {
    let mut line = match (&change.before, &change.after) {
        (Some(before), Some(after)) => format!("{}: {before} -> {after}", change.setting),
        _ => format!("{} would change", change.setting),
    };
    if !change.ports.is_empty() {
        line += &format!(" on {}", port_list(&change.ports));
    }
    line
}

fn not_compared(gap: &NotCompared) -> String {
    if gap.ports.is_empty() { gap.reason.clone() } else { format!("{}: {}", gap.reason, port_list(&gap.ports)) }
}

/// A few ports by name, or many by their nodes.
fn port_list(ports: &[Port]) -> String {
    if ports.len() <= MOST_PORTS_NAMED {
        return joined(ports, ", ");
    }
    let total = count(ports.len(), "port");
    let nodes = host_list(ports);
    if nodes.len() <= LONGEST_NODE_LIST {
        format!("{total} of {nodes}")
    } else {
        format!("{total}, such as {}", ports[0])
    }
}
