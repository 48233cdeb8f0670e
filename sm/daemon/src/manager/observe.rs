//! Reading a fabric that this process does not manage, and telling the other tasks what was found.

use std::sync::Arc;

use jiff::Timestamp;
use mad_wire::Guid;
use rsm_text::count;
use sm_core::Snapshot;
use sm_core::election::Peer;
use sm_core::fabric::PortId;
use sm_core::problems::{self, Problem};
use tokio::time::Instant;

use crate::manager::Handles;
use crate::manager::discovery::{discover, tables};
use crate::manager::survey;
use crate::published::{Mode, Sweep};
use crate::sender::{FabricView, Failures};

/// The most problems that one sweep puts in the log.
const LOGGED: usize = 20;

/// When a sweep began, and why.
#[derive(Clone, Copy)]
pub(crate) struct Start {
    pub cause: &'static str,
    at: Instant,
    sent: u64,
}

impl Start {
    pub fn now(handles: &Handles, cause: &'static str) -> Start {
        Start { cause, at: Instant::now(), sent: handles.client.stats().sent }
    }
}

/// Discovers the fabric without a Set, and publishes it. With `tables`, it reads the forwarding and P_Key tables too.
pub async fn observe(handles: &Handles, tables: bool) -> Result<(), String> {
    let start = Start::now(handles, "read");
    handles.publisher.set_snapshot(Arc::new(look(handles, tables).await?));
    conclude(handles, start);
    Ok(())
}

/// [`observe`] without the publishing. The caller ends the progress that it reports.
pub(crate) async fn look(handles: &Handles, tables: bool) -> Result<Snapshot, String> {
    let (mut site, mut failures) = discover(handles).await?;
    if tables {
        let switches: Vec<Guid> = site.fabric.switches().map(|(node, _)| node.guid()).collect();
        tables::read_lfts(handles, &mut site, &switches, &mut failures).await;
        let is_end = |id: PortId| site.fabric.node(id.node).is_some_and(|node| node.is_end_port(id.port));
        let with_keys = site.fabric.ports().filter(|(id, _, port)| is_end(*id) || port.peer.is_some_and(is_end));
        let ports: Vec<PortId> = with_keys.map(|(id, ..)| id).filter(|id| !failures.has(id.node)).collect();
        tables::read_pkeys(handles, &mut site, &ports, &mut failures).await;
    }
    let peers = survey(handles, &mut site, None).await;
    Ok(unplanned(handles, &site, &failures, peers))
}

fn unplanned(handles: &Handles, site: &FabricView, failures: &Failures, peers: Vec<Peer>) -> Snapshot {
    let mut snapshot = Snapshot::new(site.fabric.clone(), site.paths.clone(), handles.config());
    (snapshot.peers, snapshot.failures) = (peers, failures.by_node());
    snapshot
}

pub(crate) fn publish_unplanned(
    handles: &Handles,
    site: &FabricView,
    failures: &Failures,
    peers: Vec<Peer>,
    start: Start,
) {
    handles.publisher.set_snapshot(Arc::new(unplanned(handles, site, failures, peers)));
    conclude(handles, start);
}

/// The fabric cannot be seen at all, so what was last known of it no longer counts as up.
pub(crate) fn report_blind(handles: &Handles, why: &str) {
    let before = handles.published.last_sweep();
    if before.as_ref().is_some_and(|sweep| sweep.problems.iter().any(|problem| problem.message == why)) {
        return;
    }
    handles.events.error("local_link", why.into());
    let ports = [handles.snapshot().fabric.local]
        .into_iter()
        .filter(|&id| handles.snapshot().fabric.port(id).is_some())
        .collect();
    let problem =
        Problem { kind: problems::Kind::NotActive, message: why.into(), action: "rsm goes on when it is back.", ports };
    handles.publisher.set_last_sweep(Arc::new(Sweep {
        number: before.map_or(1, |sweep| sweep.number + 1),
        cause: "read",
        ended: Timestamp::now(),
        took: std::time::Duration::ZERO,
        smps: 0,
        subnet_up: false,
        problems: vec![problem],
    }));
}

/// Ends a sweep: judges the published snapshot, and logs what has changed in that judgement.
pub(crate) fn conclude(handles: &Handles, start: Start) -> Arc<Sweep> {
    let (took, snapshot, before) = (start.at.elapsed(), handles.snapshot(), handles.published.last_sweep());
    let problems = problems::find(&snapshot, Some(&handles.claim()).filter(|_| handles.mode != Mode::Watch));
    let sweep = Arc::new(Sweep {
        number: before.as_ref().map_or(1, |sweep| sweep.number + 1),
        cause: start.cause,
        ended: Timestamp::now(),
        took,
        smps: handles.client.stats().sent - start.sent,
        subnet_up: !problems.iter().any(|problem| problem.kind.keeps_subnet_down()),
        problems,
    });
    let known: &[Problem] = before.as_ref().map_or(&[], |sweep| &sweep.problems);
    let is_master = snapshot.plan.is_some();
    // Ports that wait in Init are the master's business, and no news to a manager that has only just looked.
    let is_news = |problem: &&Problem| {
        known.binary_search(problem).is_err() && (is_master || problem.kind != problems::Kind::NotActive)
    };
    let news: Vec<&Problem> = sweep.problems.iter().filter(is_news).collect();
    for problem in news.iter().take(LOGGED) {
        handles.events.warning("problem", format!("{}. {}", problem.message, problem.action));
    }
    if news.len() > LOGGED {
        handles
            .events
            .warning("problem", format!("and {}; see `rsmctl doctor`", count(news.len() - LOGGED, "more problem")));
    }
    handles.report("", 0, 0);
    handles.publisher.set_last_sweep(sweep.clone());
    sweep
}
