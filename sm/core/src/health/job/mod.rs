//! One job's view: the routes between some servers, and the findings that concern them.

mod notes;
mod routes;

use std::collections::BTreeSet;

use mad_wire::{Guid, PortNum};
use rsm_text::count;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::diagnosis::Diagnosis;
use super::finding::{self, servers, some_of};
use super::{End, Finding, Kind, Severity, congestion};
use crate::Snapshot;
use crate::fabric::{Fabric, PortId, device_name, server_name};

/// A link is crowded from this many times the routes, for its rate, of the busiest link to a server.
const CROWDED: f64 = 1.25;
/// This many of the most crowded links are listed.
const LISTED: usize = 20;

/// The servers that a host list names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Members {
    /// The ports of each one that is on the fabric.
    pub present: Vec<Vec<PortId>>,
    /// Those that the manager remembers, and that are away now. Untrusted.
    pub absent: Vec<String>,
}

/// The routes between the servers of a job. A route leads from a port to a LID of another server.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub servers: usize,
    pub adapters: usize,
    /// The servers of the list that are not on the fabric. Untrusted.
    pub absent: Vec<String>,
    /// Those that its routes cross.
    pub switches: usize,
    pub cables: usize,
    pub routes: u64,
    /// The routes that could not be followed to their end, and those that are known not to arrive.
    pub unread_routes: u64,
    pub broken_routes: u64,
    /// How many links are crowded, and the worst of them.
    pub crowded_links: usize,
    pub crowded: Vec<CrowdedLink>,
    /// What is amiss with the routes themselves. A doctor's report has these among its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// How many findings of the whole fabric do not concern the job.
    pub findings_elsewhere: usize,
    /// For the program that asked, which takes it out before it prints the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(ignore, value_type = Object)]
    pub scope: Option<Scope>,
}

/// One direction of a cable between switches.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CrowdedLink {
    pub from: End,
    pub to: End,
    pub routes: u64,
    /// How many times longer an all-to-all takes on this link than on the busiest link to a server.
    pub crowding: f64,
}

/// What a finding has to touch to concern a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scope {
    /// The ports by which its routes leave.
    pub sending: BTreeSet<PortId>,
    /// Both ends of those cables, port 0 of those switches, and the ports elsewhere that slow its traffic.
    ports: BTreeSet<PortId>,
    adapters: BTreeSet<Guid>,
    leaves: BTreeSet<Guid>,
    servers: BTreeSet<String>,
}

fn server_of(end: &End) -> Option<&str> {
    server_name(end.name.as_ref().unwrap_or(&end.node))
}

impl Scope {
    /// The scope of the servers themselves, before their routes are added.
    fn of_members(fabric: &Fabric, members: &Members) -> Scope {
        let sending: BTreeSet<PortId> = members.present.iter().flatten().copied().collect();
        let adapters: BTreeSet<Guid> = sending.iter().map(|id| id.node).collect();
        let mut leaves: BTreeSet<Guid> = sending.iter().filter_map(|&id| Some(fabric.peer(id)?.node)).collect();
        if leaves.len() == 1 {
            // A job on one leaf does not use that leaf's uplinks.
            leaves.clear();
        }
        let names = adapters.iter().filter_map(|&guid| server_name(&fabric.node(guid)?.name));
        let servers = names.map(String::from).chain(members.absent.iter().cloned()).collect();
        Scope { sending, ports: BTreeSet::new(), adapters, leaves, servers }
    }

    fn is_member(&self, end: &End) -> bool {
        self.adapters.contains(&end.guid) || server_of(end).is_some_and(|name| self.servers.contains(name))
    }

    fn concerns(&self, finding: &Finding) -> bool {
        let is_member = |end: &End| self.is_member(end);
        let is_absent_adapter = |end: &End| end.guid == Guid(0) && !device_name(&end.node).is_empty();
        match finding.kind {
            // A deadlock spreads, and every job needs a manager.
            Kind::CreditLoop | Kind::NoManager | Kind::TwoMasters | Kind::SaNotServing => true,
            Kind::DumpFiles | Kind::LostSetting | Kind::RefusedConfiguration | Kind::NoStandby => false,
            Kind::UnevenUplinks => {
                let is_crossed = |end: &End| self.ports.contains(&PortId::new(end.guid, PortNum::MANAGEMENT));
                !self.leaves.is_empty() && finding.ports.first().is_some_and(is_crossed)
            }
            // A plan's cable to an absent server is that server's, although its port on the leaf looks like an
            // uplink's.
            Kind::MissingCable if finding.ports.chunks(2).all(|ends| ends.iter().any(is_absent_adapter)) => {
                finding.ports.iter().any(is_member)
            }
            _ if finding.ports.is_empty() => true,
            _ => finding.ports.iter().any(|end| self.ports.contains(&end.id()) || is_member(end)),
        }
    }
}

impl Job {
    /// Follows the routes between the job's servers. [`super::Report::new`] then narrows the findings to them.
    pub fn trace(snapshot: &Snapshot, members: &Members) -> Job {
        let fabric = &snapshot.fabric;
        let traces = routes::trace(snapshot, &members.present);
        let mut scope = Scope::of_members(fabric, members);
        scope.sending.extend(traces.by_port.keys());
        let cables: BTreeSet<PortId> = scope.sending.iter().map(|&id| fabric.cable(id)).collect();
        scope.ports = cables.iter().flat_map(|&id| [Some(id), fabric.peer(id)]).flatten().collect();
        let switches: BTreeSet<Guid> =
            scope.ports.iter().map(|id| id.node).filter(|&guid| fabric.switch(guid).is_some()).collect();
        scope.ports.extend(switches.iter().map(|&guid| PortId::new(guid, PortNum::MANAGEMENT)));

        let mut crowded = crowded(fabric, &traces, &scope);
        let crowded_links = crowded.len();
        crowded.truncate(LISTED);
        let link = |&(id, routes, crowding): &(PortId, u64, f64)| {
            let from = End::of(fabric, id);
            let to = End::of(fabric, fabric.peer(id)?);
            Some(CrowdedLink { from, to, routes, crowding: (crowding * 100.0).round() / 100.0 })
        };
        let mut job = Job {
            servers: members.present.len(),
            adapters: scope.adapters.len(),
            absent: members.absent.clone(),
            switches: switches.len(),
            cables: cables.len(),
            routes: traces.total,
            unread_routes: traces.unread,
            broken_routes: traces.broken,
            crowded_links,
            crowded: crowded.iter().filter_map(link).collect(),
            scope: Some(scope),
            ..Job::default()
        };
        job.add_findings(fabric, &traces, &switches);
        job.add_unreached(snapshot, members, &switches);
        job
    }

    fn add(&mut self, kind: Kind, severity: Severity, ports: Vec<End>, message: String, action: &str) {
        self.findings.push(Finding { kind, severity, message, action: action.into(), ports });
    }

    fn add_findings(&mut self, fabric: &Fabric, traces: &routes::Traces, switches: &BTreeSet<Guid>) {
        if !self.absent.is_empty() {
            let message = format!(
                "{} can no longer be found on the fabric: down, unplugged or renamed",
                servers(self.absent.iter().map(String::as_str))
            );
            let action = "Check the server's power and driver, then its cables.";
            self.add(Kind::MissingServer, Severity::Error, Vec::new(), message, action);
        }
        let all = count(self.routes as usize, "route");
        let example = |(at, target): (PortId, PortId)| match at {
            _ if at == target => format!("{} is not Active on a switch, or has no LID", fabric.label(target)),
            PortId { node, port: PortNum::MANAGEMENT } => {
                format!("one to {} ends in {}", fabric.label(target), fabric.node_label(node))
            }
            _ => format!("one to {} ends at {}", fabric.label(target), fabric.label(at)),
        };
        if let Some(first) = traces.first_broken {
            let message = format!("{} of the job's {all} do not arrive: {}", self.broken_routes, example(first));
            let action = "`rsmctl path` shows the way. Have the master sweep the fabric, and see its log.";
            self.add(Kind::Unrouted, Severity::Error, vec![End::of(fabric, first.1)], message, action);
        }
        if let Some(first) = traces.first_unread {
            let message = format!(
                "{} of the job's {all} could not be read to their end, so faults on them may be left out: {}",
                self.unread_routes,
                example(first)
            );
            let action =
                "A switch does not answer, or does not show its table. Run `rsmctl doctor` for the whole fabric.";
            self.add(Kind::NotChecked, Severity::Warning, Vec::new(), message, action);
        }
        if switches.iter().any(|&guid| fabric.switch(guid).is_some_and(|switch| switch.routes_adaptively)) {
            let message =
                "switches route adaptively, so the job's packets may leave the routes that were checked".into();
            let action = "Run `rsmctl doctor` for the whole fabric.";
            self.add(Kind::NotChecked, Severity::Note, Vec::new(), message, action);
        }
        if let Some(worst) = self.crowded.first() {
            let message = format!(
                "the job's routes crowd {}, and would make an all-to-all up to {:.1} times slower than its adapters allow: {}",
                count(self.crowded_links, "link"),
                worst.crowding,
                some_of(self.crowded.iter().map(|it| format!("{} -> {} has {}", it.from, it.to, it.routes)).take(3)),
            );
            let ports = self.crowded.iter().flat_map(|link| [link.from.clone(), link.to.clone()]).collect();
            let action = "Repair any slow or missing uplink there, or give the job servers that fill whole leaves. \
                          `rsmctl top --hosts` shows whether these links are full.";
            self.add(Kind::CrowdedRoutes, Severity::Note, ports, message, action);
        }
    }

    /// The silent switch that hides a part of the job need not lie on its routes, and then has no finding here.
    fn add_unreached(&mut self, snapshot: &Snapshot, members: &Members, switches: &BTreeSet<Guid>) {
        let behind = snapshot.behind_silent_switches();
        let adapters = members.present.iter().flatten().map(|id| id.node);
        let hidden: BTreeSet<Guid> =
            switches.iter().copied().chain(adapters).filter(|guid| behind.contains_key(guid)).collect();
        if !hidden.is_empty() {
            let names = some_of(hidden.iter().map(|&guid| snapshot.fabric.node_label(guid)));
            let message =
                format!("a switch that does not answer is the only way to {names}, so the job's state is not known");
            let action = "Run `rsmctl doctor` for the whole fabric.";
            self.add(Kind::NotChecked, Severity::Warning, Vec::new(), message, action);
        }
    }

    /// Leaves in `findings` only those that concern the job. It may be called again after more have been added.
    pub fn narrow(&mut self, findings: &mut Vec<Finding>) {
        if let Some(scope) = &self.scope {
            self.findings_elsewhere += findings.extract_if(.., |finding| !scope.concerns(finding)).count();
        }
        findings.append(&mut self.findings);
        finding::sort(findings);
    }

    /// Adds to the scope what slows the job without lying on its routes.
    pub(super) fn widen(&mut self, diagnosis: &Diagnosis) {
        let Some(scope) = &mut self.scope else { return };
        // Congestion spreads backwards from a link that the job may not use at all.
        scope.ports.extend(scope.sending.iter().filter_map(|&id| congestion::source_of(diagnosis, id)));
        // An adapter with no name may be the one that a server of the job seems to lack.
        for finding in diagnosis.findings.iter().filter(|finding| finding.kind == Kind::MissingRail) {
            if finding.ports.first().is_some_and(|end| scope.adapters.contains(&end.guid)) {
                let unnamed = finding.ports.iter().filter(|end| server_of(end).is_none());
                scope.ports.extend(unnamed.map(End::id));
            }
        }
        // The routes have left an uplink that is down or drained, and crowd the others.
        let fabric = diagnosis.fabric;
        let avoid = &diagnosis.evidence.snapshot.avoid;
        for (id, port) in scope.leaves.iter().filter_map(|&leaf| fabric.node(leaf)).flat_map(|leaf| leaf.ports()) {
            let is_avoided =
                |end: PortId| [&avoid.dead, &avoid.drained, &avoid.held].iter().any(|set| set.contains(&end));
            let is_lost_uplink = match port.peer {
                Some(peer) => {
                    fabric.is_trunk(id) && (is_avoided(id) || is_avoided(peer) || fabric.is_inactive_link(id))
                }
                None => !diagnosis.evidence.losses.led_to_adapter(id),
            };
            if is_lost_uplink {
                scope.ports.insert(id);
            }
        }
    }
}

/// The links between switches that would hold up an all-to-all, worst first, with their routes and their crowding.
fn crowded(fabric: &Fabric, traces: &routes::Traces, scope: &Scope) -> Vec<(PortId, u64, f64)> {
    let time = |id: PortId, routes: u64| Some(routes as f64 / f64::from(fabric.node(id.node)?.mbps(id.port)?));
    let at_servers = traces.by_port.iter().filter(|(id, _)| scope.adapters.contains(&id.node));
    let Some(least) = at_servers.filter_map(|(&id, &routes)| time(id, routes)).reduce(f64::max) else {
        return Vec::new();
    };
    let mut links = Vec::new();
    for (&id, &routes) in traces.by_port.iter().filter(|(id, _)| fabric.is_trunk(**id)) {
        if let Some(time) = time(id, routes)
            && time >= CROWDED * least
        {
            links.push((id, routes, time / least));
        }
    }
    links.sort_by(|a, b| b.2.total_cmp(&a.2).then(a.0.cmp(&b.0)));
    links
}
