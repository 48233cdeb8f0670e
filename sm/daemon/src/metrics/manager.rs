//! The metrics of the manager itself.

use std::fmt::Display;

use jiff::Timestamp;
use mad_wire::smp::SmState;
use sm_core::health::AgentFailure;

use super::exposition::{heading, sample};
use crate::metrics::Handles;

#[derive(Default)]
struct Text(String);

impl Text {
    /// Adds a metric with a single series.
    fn one(&mut self, name: &str, help: &str, value: impl Display) {
        heading(&mut self.0, name, help);
        sample(&mut self.0, name, &[], value);
    }

    /// Adds a metric with one series for each value of `label`.
    fn by<V: Display>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: impl IntoIterator<Item = (&'static str, V)>,
    ) {
        heading(&mut self.0, name, help);
        for (key, value) in values {
            sample(&mut self.0, name, &[(label, &key)], value);
        }
    }
}

fn seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1e3
}

pub(super) fn render(handles: &Handles) -> String {
    let mut text = Text::default();
    role(&mut text, handles);
    sweeps(&mut text, handles);
    routes(&mut text, handles);
    requests(&mut text, handles);
    polling(&mut text, handles);
    text.0
}

fn role(text: &mut Text, handles: &Handles) {
    let states = [
        ("not_active", SmState::NotActive),
        ("discovering", SmState::Discovering),
        ("standby", SmState::Standby),
        ("master", SmState::Master),
    ];
    let peers = handles.published.snapshot().peers.clone();
    let others = |state| peers.iter().filter(|peer| peer.claim.is_some_and(|claim| claim.info.state == state)).count();
    text.by("rsm_build_info", "The version of rsm.", "version", [(env!("CARGO_PKG_VERSION"), 1)]);
    text.one("rsm_start_time_seconds", "When this process started.", seconds(handles.published.started()));
    text.by(
        "rsm_state",
        "1 for this manager's state.",
        "state",
        states.map(|(key, s)| (key, u8::from(handles.published.state() == s))),
    );
    text.by("rsm_other_managers", "The other managers that answer.", "state", states.map(|(key, s)| (key, others(s))));
    let refused = u8::from(!handles.settings.refused().is_empty());
    text.one("rsm_configuration_refused", "1 if the configuration on disk is not the one in force.", refused);
    text.one(
        "rsm_state_unsaved",
        "1 if the state cannot be written to disk.",
        u8::from(handles.findings.sources.records.store().save_error().is_some()),
    );
}

fn sweeps(text: &mut Text, handles: &Handles) {
    let snapshot = handles.published.snapshot();
    let sweep = handles.published.last_sweep();
    let up = u8::from(sweep.as_ref().is_some_and(|sweep| sweep.subnet_up));
    text.one("rsm_subnet_up", "1 if every port that can be is Active and routed.", up);
    text.one("rsm_sweeps_total", "Sweeps that have ended.", sweep.as_ref().map_or(0, |sweep| sweep.number));
    let Some(sweep) = sweep else { return };
    text.one("rsm_last_sweep_time_seconds", "When the last sweep ended.", seconds(sweep.ended));
    text.one("rsm_last_sweep_duration_seconds", "How long the last sweep took.", sweep.took.as_secs_f64());
    text.one("rsm_problems", "The problems that the last sweep left open.", sweep.problems.len());
    let fabric = &snapshot.fabric;
    let avoid = &snapshot.avoid;
    let nodes =
        [("switch", fabric.switches().count()), ("host", fabric.host_count()), ("router", fabric.router_count())];
    text.by("rsm_nodes", "The nodes of the subnet.", "kind", nodes);
    let is_active = |id| fabric.port(id).is_some_and(|port| port.is_active());
    let active = fabric.links().filter(|&(a, b)| is_active(a) && is_active(b)).count();
    text.by(
        "rsm_links",
        "The links that are up.",
        "state",
        [("active", active), ("not_active", fabric.links().count() - active)],
    );
    // A switch in maintenance has its empty ports drained too, which are no links.
    let examination = handles.findings.latest();
    let is_empty =
        |id| fabric.peer(id).is_none() && examination.as_ref().is_some_and(|it| it.in_maintenance.contains(&id));
    let drained = avoid.drained.iter().filter(|&&id| !is_empty(id));
    let drained = drained.filter(|&&id| fabric.cable(id) == id || !avoid.drained.contains(&fabric.cable(id)));
    let avoided = [("drained", drained.count()), ("flapping", avoid.held.len())];
    text.by("rsm_links_avoided", "The links that routes keep away from.", "reason", avoided);
}

/// A scrape does not wait for the grade, so the first one after a change of routes lacks these.
fn routes(text: &mut Text, handles: &Handles) {
    let snapshot = handles.published.snapshot();
    let Some(routing) = snapshot.plan.as_ref().and_then(|plan| plan.routing.as_ref()) else { return };
    let Some(quality) = handles.grader.known_quality(routing, &snapshot.config) else { return };
    text.by(
        "rsm_shift_worst",
        "The flows on the busiest link in a phase of an all-to-all exchange. The ideal is 1.",
        "routes",
        [("now", quality.now.shift_worst), ("rerouted", quality.rerouted.shift_worst)],
    );
    text.one("rsm_reroute_advised", "1 if routing from scratch would gain much.", u8::from(quality.reroute_advised));
}

fn requests(text: &mut Text, handles: &Handles) {
    let mads = handles.client.stats();
    let sa = handles.sa.stats();
    text.one("rsm_mads_sent_total", "Requests sent to devices, with their retries.", mads.sent);
    text.one("rsm_mad_retries_total", "Requests that were sent again.", mads.retries);
    text.one("rsm_mad_timeouts_total", "Requests that got no reply to any try.", mads.timeouts);
    text.by("rsm_sa_requests_total", "Requests to the SA.", "attribute", sa.by_attribute);
    text.one("rsm_sa_errors_total", "Requests that the SA refused.", sa.errors);
    text.one("rsm_sa_busy_total", "Requests that the SA was too busy for, and dropped.", sa.busy);
    text.one(
        "rsm_sa_latency_p99_seconds",
        "The SA's recent time to reply, 99th percentile.",
        sa.latency_p99.as_secs_f64(),
    );
    text.one("rsm_multicast_groups", "The multicast groups.", sa.groups);
    text.one(
        "rsm_refused_joins",
        "Multicast joins that were lately refused and have not succeeded since.",
        handles.sa.refused_joins().len(),
    );
}

/// The exporter's own health, which its alert rules watch.
fn polling(text: &mut Text, handles: &Handles) {
    let Some(round) = handles.counters.round() else { return };
    let snapshot = handles.published.snapshot();
    let failed_agents = handles.counters.failed_agents();
    let count = |failure: AgentFailure| {
        let agents = || failed_agents.iter().filter(move |(_, how)| **how == failure);
        let switches = agents().filter(|(id, _)| snapshot.fabric.switch(id.node).is_some()).count();
        [switches as f64, (agents().count() - switches) as f64]
    };
    let busy = round.busy.as_secs_f64();
    for (name, help, [of_switches, of_adapters]) in [
        ("collect_errors", "Devices that have never given counters.", count(AgentFailure::NoAgent)),
        ("collect_timeouts", "Devices that have stopped giving counters.", count(AgentFailure::Stopped)),
        ("collector_duration_seconds", "The time that the last reading of all ports took.", [busy; 2]),
        ("last_execution", "When the last reading of all ports ended.", [seconds(round.ended); 2]),
    ] {
        let values = [("switch", of_switches), ("hca", of_adapters)];
        text.by(&format!("infiniband_exporter_{name}"), help, "collector", values);
    }
}
