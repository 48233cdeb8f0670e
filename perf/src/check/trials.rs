//! Measuring pairs of ports and judging each result.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::thread;

use serde::{Deserialize, Serialize};

use super::endpoint::Endpoint;
use super::expect::{self, Framing, Limits, Metric};
use crate::error::Result;
use crate::progress::Progress;
use crate::{Hop, Manager};

const PAIRS_AT_ONCE: usize = 16;

/// From one endpoint to another, by index.
pub type Pair = (usize, usize);

/// What makes the measurements: the hosts, or a model of them.
pub trait Bench: Sync {
    fn measure(&self, metric: Metric, ends: [&Endpoint; 2]) -> Result<(f64, Framing)>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    /// Measured, with no limit to hold it to.
    Unjudged,
    Slow,
    Failed,
}

/// A cable of a pair's path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cable {
    pub from: String,
    pub to: String,
    pub data_mbps: Option<u32>,
    /// By how much its counters rose during the run.
    pub rose: BTreeMap<String, u64>,
}

/// One measurement of one pair, with its verdict.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    #[serde(skip)]
    pub pair: Pair,
    pub metric: Metric,
    pub from: String,
    pub to: String,
    pub measured: Option<f64>,
    pub expected: Option<f64>,
    pub limit: Option<f64>,
    pub verdict: Verdict,
    pub error: Option<String>,
    /// Whether it was made only to find a fault.
    pub retest: bool,
    pub path: Vec<Cable>,
}

impl Trial {
    pub fn is_bad(&self) -> bool {
        matches!(self.verdict, Verdict::Slow | Verdict::Failed)
    }
}

/// Measures pairs of endpoints and judges each against its path, which it asks the manager for and remembers.
/// [`PairTester::cover`] makes the first pass over all pairs, and the search for faults calls [`PairTester::run`] for
/// its retests.
pub struct PairTester<'a> {
    pub endpoints: &'a [Endpoint],
    pub progress: &'a Progress,
    bench: &'a dyn Bench,
    manager: Option<&'a dyn Manager>,
    limits: Limits,
    routes: HashMap<Pair, Rc<[Hop]>>,
}

impl<'a> PairTester<'a> {
    pub fn new(
        endpoints: &'a [Endpoint],
        bench: &'a dyn Bench,
        manager: Option<&'a dyn Manager>,
        limits: Limits,
        progress: &'a Progress,
    ) -> PairTester<'a> {
        PairTester { endpoints, progress, bench, manager, limits, routes: HashMap::new() }
    }

    fn ends(&self, pair: Pair) -> [&'a Endpoint; 2] {
        [&self.endpoints[pair.0], &self.endpoints[pair.1]]
    }

    /// Asks the manager for a pair's cables and their present counters. The list is empty if no manager knows the path.
    fn read_route(&mut self, pair: Pair) -> Rc<[Hop]> {
        let [from, to] = self.ends(pair);
        let path = match (self.manager, from.guid(), to.guid()) {
            (Some(manager), Some(from_guid), Some(to_guid)) if !from.is_same_port(to) => {
                manager.path(from_guid, to_guid)
            }
            _ => None,
        };
        let route: Rc<[Hop]> = path.unwrap_or_default().into();
        self.routes.insert(pair, route.clone());
        route
    }

    pub fn route(&mut self, pair: Pair) -> Rc<[Hop]> {
        self.routes.get(&pair).cloned().unwrap_or_else(|| self.read_route(pair))
    }

    /// Puts the hosts of each leaf switch together, or leaves the list's order where the leaves are unknown.
    pub fn sort_by_leaf(&mut self, rail: &mut [usize]) {
        let anchors = [rail[0], rail[rail.len() - 1]];
        rail.sort_by_cached_key(|&index| {
            let route = self.route((index, anchors[usize::from(index == anchors[0])]));
            route.first().and_then(|hop| hop.to.rsplit_once('/')).map(|(leaf, _)| leaf.to_owned())
        });
    }

    /// Runs the pairs at the same time.
    pub fn run(&mut self, metric: Metric, pairs: &[Pair]) -> Vec<Trial> {
        let before: Vec<_> = pairs.iter().map(|&pair| self.read_route(pair)).collect();
        let results: Vec<_> = thread::scope(|scope| {
            let start = |&pair| {
                let bench = self.bench;
                let ends = self.ends(pair);
                scope.spawn(move || bench.measure(metric, ends))
            };
            let runs: Vec<_> = pairs.iter().map(start).collect();
            runs.into_iter().map(|run| run.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
        });
        pairs
            .iter()
            .zip(before)
            .zip(results)
            .map(|((&pair, path), result)| self.judge(metric, pair, &path, result))
            .collect()
    }

    fn judge(&mut self, metric: Metric, pair: Pair, path: &[Hop], result: Result<(f64, Framing)>) -> Trial {
        let ends = self.ends(pair);
        let expected = match (&result, metric) {
            (Ok((_, framing)), Metric::Bandwidth) => expect::bandwidth(ends, path, *framing),
            _ => None,
        };
        let limit = match metric {
            Metric::Bandwidth => self.limits.bandwidth(expected),
            Metric::Latency => self.limits.latency(ends, path),
        };
        let measured = result.as_ref().ok().map(|&(figure, _)| figure);
        let verdict = match (measured, limit) {
            (None, _) => Verdict::Failed,
            (_, None) => Verdict::Unjudged,
            (Some(figure), Some(limit)) if metric.meets(figure, limit) => Verdict::Ok,
            _ => Verdict::Slow,
        };
        let after = self.read_route(pair);
        let cable = |hop: &Hop| {
            let later = after.iter().filter(|later| later.from == hop.from).flat_map(|later| &later.counters);
            let rises =
                later.filter_map(|(name, total)| Some((name.clone(), total.checked_sub(*hop.counters.get(name)?)?)));
            let rose = rises.filter(|rise| rise.1 > 0).collect();
            Cable { from: hop.from.clone(), to: hop.to.clone(), data_mbps: hop.data_mbps, rose }
        };
        let [from, to] = ends.map(Endpoint::name);
        let error = result.err().map(|error| error.to_string());
        let path = path.iter().map(cable).collect();
        Trial { pair, metric, from, to, measured, expected, limit, verdict, error, retest: false, path }
    }

    /// Takes pairs out of `waiting` that share no host and no known cable, and so can run at the same time.
    fn next_batch(&mut self, waiting: &mut Vec<Pair>) -> Vec<Pair> {
        let mut batch = Vec::new();
        let mut busy = HashSet::new();
        for pair in std::mem::take(waiting) {
            if batch.len() == PAIRS_AT_ONCE {
                waiting.push(pair);
                continue;
            }
            let route = self.route(pair);
            let hosts = self.ends(pair).map(|end| end.host.clone());
            let uses: Vec<_> = route.iter().map(|hop| hop.from.clone()).chain(hosts).collect();
            if uses.iter().any(|part| busy.contains(part)) {
                waiting.push(pair);
            } else {
                busy.extend(uses);
                batch.push(pair);
            }
        }
        batch
    }

    /// Measures every pair, in batches. One that falls short is tried again alone, since the others may have been in
    /// its way. The second list has the first tries that went badly for no such reason, although the second went well.
    pub fn cover(&mut self, metric: Metric, pairs: &[Pair]) -> (Vec<Trial>, Vec<Trial>) {
        let mut waiting = pairs.to_vec();
        let mut trials = Vec::new();
        let mut unsteady = Vec::new();
        let mut bad_trials = 0;
        while !waiting.is_empty() {
            let batch = self.next_batch(&mut waiting);
            for first in self.run(metric, &batch) {
                // When nothing at all passes, a second try of each of thousands of pairs would only waste time.
                let hopeless = bad_trials >= PAIRS_AT_ONCE && bad_trials == trials.len();
                let trial =
                    if first.is_bad() && !hopeless { self.run(metric, &[first.pair]).remove(0) } else { first.clone() };
                bad_trials += usize::from(trial.is_bad());
                if first.is_bad() && !trial.is_bad() && (batch.len() == 1 || first.verdict == Verdict::Failed) {
                    unsteady.push(first);
                }
                trials.push(trial);
                self.progress.advance(1);
            }
        }
        trials.sort_by_key(|trial| (trial.pair.0.min(trial.pair.1), trial.pair));
        (trials, unsteady)
    }
}
