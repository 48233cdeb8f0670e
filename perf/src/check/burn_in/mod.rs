//! `rsmctl perf --burn-in`: loading every cable for a time, and judging each by its own counters.
//!
//! On InfiniBand the pairs follow from the forwarding tables, and both ends of each cable are read through the fabric.
//! Ethernet shows neither its routes nor its switches' counters, so there only the hosts' own cables are judged.

mod judge;
mod report;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::thread;
use std::time::{Duration, Instant};

use rsm_text::count;
use sm_api::{BrokenRoutes, BurnInPairs, CableCounters, EndCounters};

use self::judge::{Cable, Rules, Verdict};
use self::report::{DryRun, Report};
use super::RealHosts;
use super::endpoint::{self, Endpoint};
use super::report::save_json;
use super::trials::Pair;
use crate::error::{Error, Result};
use crate::finding::{Finding, Severity, faults};
use crate::group::group;
use crate::inventory::LinkLayer;
use crate::measure::{Length, Spec, Test};
use crate::output::print_json;
use crate::progress::Progress;
use crate::{Cabling, Context};

/// The rounds take turns at least this often, in seconds, so that each cable is loaded all through the burn-in.
const LONGEST_TURN: u32 = 60;
const LONGEST_BURN_IN: i64 = 7 * 24 * 3600;
/// The last reading is tried so often, and so far apart, since a daemon that is restarting should not cost the report.
const LAST_TRIES: u32 = 12;
const BETWEEN_TRIES: Duration = Duration::from_secs(10);
/// Each pair has a thread here, which only passes messages on.
const STACK: usize = 256 << 10;

/// Parses a time such as `30m` into seconds.
pub fn duration(text: &str) -> std::result::Result<u32, &'static str> {
    let with_unit = || {
        let span: jiff::Span = text.parse().ok()?;
        Some(span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.as_secs())
    };
    let seconds = text.parse().ok().or_else(with_unit).filter(|seconds| (1..=LONGEST_BURN_IN).contains(seconds));
    seconds.map(|seconds| seconds as u32).ok_or("write a time from 1s to 7d, such as 90s, 30m or 12h")
}

/// What sends the traffic: the hosts, or a model of them.
pub(super) trait Load: Sync {
    fn send(&self, ends: [&Endpoint; 2], seconds: u32) -> Result<()>;
    /// A port's counters, as its own host reads them.
    fn count(&self, end: &Endpoint) -> Result<EndCounters>;
}

impl Load for RealHosts<'_> {
    fn send(&self, ends: [&Endpoint; 2], seconds: u32) -> Result<()> {
        // A server of eight adapters takes part in 16 runs at once, whose buffers fit under a memlock limit of 8 MiB.
        let plain = Spec { queues: 2, depth: 16, length: Length::Seconds(seconds), ..Spec::new(Test::WriteBw) };
        let spec = Spec { pkey: self.args.pkey, sl: self.args.sl, traffic_class: self.args.tos, ..plain };
        self.fleet.measure(ends.map(Endpoint::selection), &spec).map(drop)
    }

    fn count(&self, end: &Endpoint) -> Result<EndCounters> {
        self.fleet.count(&end.host, end.port.name())
    }
}

/// Who sends to whom. The pairs of one round send at the same time, and the rounds take turns.
struct Plan {
    /// By index into the endpoints.
    rounds: Vec<Vec<Pair>>,
    /// What the fabric has said, if any endpoint is on InfiniBand.
    fabric: Option<BurnInPairs>,
    /// The Ethernet endpoints, each with whether it has a partner.
    ethernet: Vec<(usize, bool)>,
    findings: Vec<Finding>,
}

/// Warns of routes that cannot be followed. Without it, the cables that they should cross would look merely unused by
/// these hosts.
fn broken_routes(pairs: &BurnInPairs) -> Option<Finding> {
    let BrokenRoutes { count: routes, example: [from, to] } = pairs.broken_routes.as_ref()?;
    let routes = count(*routes, "route");
    let message = format!("{routes} between these hosts cannot be followed, such as from {from} to {to}");
    let action = "`rsmctl path` shows where one ends. Cables beyond that may get no load.";
    Some(Finding::new(Severity::Warning, "broken_routes", message, action))
}

impl Plan {
    fn new(endpoints: &[Endpoint], cabling: &dyn Cabling) -> Result<Plan> {
        let mut plan = Plan { rounds: Vec::new(), fabric: None, ethernet: Vec::new(), findings: Vec::new() };
        let by_guid: HashMap<_, usize> =
            endpoints.iter().zip(0..).filter_map(|(end, at)| Some((end.guid()?, at))).collect();
        if !by_guid.is_empty() {
            let pairs = cabling.pairs(Some(by_guid.keys().copied().collect()))?;
            let endpoint = |port: usize| by_guid.get(&pairs.ports.get(port)?.port_guid).copied();
            for round in &pairs.rounds {
                plan.rounds.push(round.iter().filter_map(|&[from, to]| endpoint(from).zip(endpoint(to))).collect());
            }
            plan.findings.extend(broken_routes(&pairs));
            plan.fabric = Some(pairs);
        }
        let mut sends = vec![false; endpoints.len()];
        for &(from, _) in plan.rounds.iter().flatten() {
            sends[from] = true;
        }
        // One host may have been listed under two names, and then only one of them is known by its GUID.
        let is_idle = |end: &&Endpoint| end.guid().is_none_or(|guid| !sends[by_guid[&guid]]);
        let infiniband = endpoints.iter().filter(|end| end.port.link_layer == LinkLayer::InfiniBand);
        let idle: Vec<String> = infiniband.filter(is_idle).map(Endpoint::name).collect();
        if let Some(first) = idle.first() {
            let message = format!("{} in the subnet that was read, such as {first}", count(idle.len(), "port"));
            let action =
                "Check them with `rsmctl path`. For another subnet, name its adapters with -d and its port with -g.";
            let finding =
                Finding::new(Severity::Warning, "no_partner", format!("no route leads from {message}"), action);
            plan.findings.push(finding.about(idle));
        }
        plan.add_ethernet(endpoints);
        if plan.rounds.is_empty() {
            return Err(Error::Unreachable(
                "no two of the ports have a route between them, so no cable can be loaded".into(),
            ));
        }
        Ok(plan)
    }

    fn add_ethernet(&mut self, endpoints: &[Endpoint]) {
        let mut rails = endpoint::rails(endpoints);
        rails.retain(|rail| endpoints[rail[0]].port.link_layer == LinkLayer::Ethernet);
        for rail in rails {
            let mut pairs = endpoint::pairs(&rail);
            pairs.retain(|&(a, b)| !endpoints[a].is_same_port(&endpoints[b]));
            self.ethernet.extend(rail.iter().map(|&end| (end, pairs.iter().any(|&(a, b)| a == end || b == end))));
            if !pairs.is_empty() {
                self.rounds.resize(self.rounds.len().max(1), Vec::new());
                // Ethernet's pairs are the same in each round.
                for round in &mut self.rounds {
                    round.extend(pairs.iter().flat_map(|&(a, b)| [(a, b), (b, a)]));
                }
            }
        }
    }
}

/// Divides the time into turns of at most a minute, and gives the round and the seconds of each. All rounds get the
/// same number of turns, and at least one.
fn turns(rounds: usize, seconds: u32) -> Vec<(usize, u32)> {
    let all = (rounds * (seconds as usize).div_ceil(rounds * LONGEST_TURN as usize)) as u64;
    let start = |turn: u64| u64::from(seconds) * turn / all;
    (0..all).map(|turn| (turn as usize % rounds, (start(turn + 1) - start(turn)).max(1) as u32)).collect()
}

/// Runs the pairs at the same time, and gives those that failed.
fn run_round(load: &dyn Load, endpoints: &[Endpoint], pairs: &[Pair], seconds: u32) -> Vec<(Pair, Error)> {
    thread::scope(|scope| {
        let mut runs = Vec::new();
        for &(from, to) in pairs {
            let send = move || load.send([&endpoints[from], &endpoints[to]], seconds);
            runs.push(((from, to), thread::Builder::new().stack_size(STACK).spawn_scoped(scope, send)));
        }
        let mut failed = Vec::new();
        for (pair, run) in runs {
            let result = match run {
                Ok(run) => run.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                Err(error) => Err(Error::Failed(format!("cannot start a thread for it: {error}. See `ulimit -u`"))),
            };
            if let Err(error) = result {
                failed.push((pair, error));
            }
        }
        failed
    })
}

/// One finding for each cause.
fn failed_runs(endpoints: &[Endpoint], failed: BTreeMap<Pair, Error>) -> impl Iterator<Item = Finding> {
    group(failed.into_iter().map(|(pair, error)| (error.to_string(), pair))).into_iter().map(|(error, pairs)| {
        let names: Vec<_> =
            pairs.iter().map(|&(a, b)| format!("{} to {}", endpoints[a].name(), endpoints[b].name())).collect();
        let message = format!("the traffic of {} failed, such as {}: {error}", count(names.len(), "pair"), names[0]);
        let action = "`rsmctl path` shows a pair's cables and partitions, and --pkey chooses another partition.";
        Finding::new(Severity::Error, "run_failed", message, action).about(names)
    })
}

fn counters_only(cables: &[Cable]) -> Option<Finding> {
    let unjudged = cables.iter().filter(|cable| cable.verdict == Verdict::Passed && !cable.bit_errors_judged).count();
    let message = format!("{} passed by the ports' counters alone, with no bit error rates", count(unjudged, "cable"));
    let action = "A device at one end does not offer them, or did not answer. `rsmctl cables` shows which.";
    (unjudged > 0).then(|| Finding::new(Severity::Note, "counters_only", message, action))
}

/// One burn-in: it reads the counters, runs the rounds of a [`Plan`], reads them again and judges each cable.
struct BurnIn<'a> {
    endpoints: &'a [Endpoint],
    load: &'a dyn Load,
    cabling: &'a dyn Cabling,
    progress: &'a Progress,
    between_tries: Duration,
}

impl BurnIn<'_> {
    fn last_reading(&self) -> Result<CableCounters> {
        for _ in 1..LAST_TRIES {
            match self.cabling.counters() {
                Ok(counters) => return Ok(counters),
                Err(_) => thread::sleep(self.between_tries),
            }
        }
        self.cabling.counters().map_err(|error| error.at("the load has ended, but no cable can be judged"))
    }

    fn run(&self, mut plan: Plan, seconds: u32, max_errors: u64) -> Result<Report> {
        let BurnIn { endpoints, load, cabling, progress, .. } = *self;
        let read_fabric = || plan.fabric.as_ref().map(|_| cabling.counters()).transpose();
        let read_hosts = || plan.ethernet.iter().map(|&(end, _)| load.count(&endpoints[end]).ok()).collect::<Vec<_>>();
        let fabric_before = read_fabric()?;
        let hosts_before = read_hosts();
        let began = Instant::now();

        let turns = turns(plan.rounds.len(), seconds);
        let planned: u32 = turns.iter().map(|&(_, seconds)| seconds).sum();
        progress.stage("Seconds of load", planned as usize);
        let mut failed = BTreeMap::new();
        let mut loaded = 0;
        for (round, seconds) in turns {
            // Each reading adds to the daemon's totals, so these errors count even if another tool clears the
            // counters later. Nothing else is needed from it.
            if loaded > 0 {
                let _ = read_fabric();
            }
            let failures = run_round(load, endpoints, &plan.rounds[round], seconds);
            let is_hopeless = failures.len() == plan.rounds[round].len();
            for (pair, error) in failures {
                failed.entry(pair).or_insert(error);
            }
            if is_hopeless {
                break;
            }
            loaded += seconds;
            progress.advance(seconds as usize);
        }

        let seconds_apart = began.elapsed().as_secs().max(loaded.into());
        let hosts_after = read_hosts();
        let fabric_after = plan.fabric.as_ref().map(|_| self.last_reading()).transpose()?;
        let rules = Rules { round_seconds: f64::from(planned) / plan.rounds.len() as f64, max_errors, seconds_apart };
        let mut cables: Vec<Cable> = Vec::new();
        if let (Some(pairs), Some(before), Some(after)) = (&plan.fabric, fabric_before, fabric_after) {
            cables = rules.judge_fabric(&pairs.cables, before, after);
            plan.findings.extend(counters_only(&cables));
        }
        for ((&(end, has_partner), before), after) in plan.ethernet.iter().zip(hosts_before).zip(hosts_after) {
            cables.push(rules.judge_host_cable(&endpoints[end], has_partner, before.zip(after)));
        }
        if !plan.ethernet.is_empty() {
            let message = "on Ethernet only the hosts' own cables are judged, by what the hosts count";
            plan.findings.push(Finding::new(Severity::Note, "hosts_only", message, "Read the switches' counters too."));
        }
        plan.findings.extend(failed_runs(endpoints, failed));
        Ok(Report::new(loaded, plan.rounds.len(), cables, plan.findings))
    }
}

/// `--dry-run` with no hosts: the pairs that all the fabric's adapters would form.
pub(super) fn show_for_fabric(context: &Context) -> Result<bool> {
    let pairs = context.cabling.pairs(None)?;
    let rounds =
        pairs.rounds.iter().map(|round| round.iter().map(|&[from, to]| (from, to)).collect()).collect::<Vec<_>>();
    let ports: Vec<_> = pairs.ports.iter().map(|named| (named.port.to_string(), Some(named.port_guid))).collect();
    let findings = Vec::from_iter(broken_routes(&pairs));
    DryRun::new(&ports, &rounds, Some(&pairs), context.cabling.is_simulated(), &findings).show(context.json);
    Ok(!rounds.is_empty() && faults(&findings) == 0)
}

/// Says whether all that was to be loaded has passed. `findings` are those about the hosts.
pub(super) fn run(
    seconds: u32,
    context: &Context,
    hosts: &RealHosts,
    endpoints: &[Endpoint],
    findings: Vec<Finding>,
    progress: Progress,
) -> Result<bool> {
    let args = hosts.args;
    let mut plan = Plan::new(endpoints, context.cabling)?;
    let is_simulated = plan.fabric.is_some() && context.cabling.is_simulated();
    if args.dry_run {
        drop(progress);
        let ports: Vec<_> = endpoints.iter().map(|end| (end.name(), end.guid())).collect();
        DryRun::new(&ports, &plan.rounds, plan.fabric.as_ref(), is_simulated, &plan.findings).show(context.json);
        return Ok(faults(&plan.findings) == 0);
    }
    if is_simulated {
        return Err(Error::Usage(
            "the daemon is a simulation, whose counters say nothing of real traffic. Stop it".into(),
        ));
    }
    plan.findings.extend(findings);
    let burn_in =
        BurnIn { endpoints, load: hosts, cabling: context.cabling, progress: &progress, between_tries: BETWEEN_TRIES };
    let report = burn_in.run(plan, seconds, args.max_errors)?;
    drop(progress);
    if context.json {
        print_json(&report);
    } else {
        report.show();
    }
    if let Some(path) = &args.save {
        save_json(path, &report)?;
    }
    Ok(report.is_fine())
}
