//! Finding the port or cable that makes pairs slow.
//!
//! Every part that a bad trial used is a suspect until a good trial uses it too. Each suspect gets a few trials with
//! other partners, chosen to involve no other suspect. What is left is blamed, and parts that no trial could tell
//! apart are blamed together.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::expect::Metric;
use super::trials::{Pair, PairTester, Trial, Verdict};

/// The other partners that a suspect is tried with.
const RETESTS_PER_SUSPECT: usize = 3;
/// With this many retests and no good trial at all, the cause is common to all pairs.
const MOST_FRUITLESS_RETESTS: usize = 12;
const NEIGHBOURS: usize = 8;
const DISTANT_PARTNERS: usize = 96;

/// Something that can make a pair slow. A port is named by the index of its endpoint, and stands also for its host and
/// its own cable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    Sender(usize),
    Receiver(usize),
    Port(usize),
    /// Between two switches, in one direction.
    Cable(String, String),
}

impl Part {
    fn either_way(&self) -> Part {
        match self {
            Part::Sender(end) | Part::Receiver(end) | Part::Port(end) => Part::Port(*end),
            Part::Cable(from, to) => Part::Cable(from.min(to).clone(), from.max(to).clone()),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Blame {
    /// One of these is at fault. If there is none, each known part of the path did well in another trial.
    pub parts: Vec<Part>,
    /// The bad trials that this explains, by index.
    pub trials: Vec<usize>,
}

/// What speaks against one suspect.
#[derive(Clone, Default, PartialEq)]
struct Evidence {
    /// Whether some bad trial has no other suspect.
    is_only_suspect: bool,
    /// The bad trials that it would explain.
    trials: Vec<usize>,
}

/// The search for one metric. It starts from the trials of the first pass. [`Search::investigate`] adds retests, and
/// then [`Search::blame`] names the parts at fault.
pub struct Search<'l, 'a> {
    tester: &'l mut PairTester<'a>,
    metric: Metric,
    pub trials: Vec<Trial>,
    /// The parts that each of `trials` used.
    parts: Vec<BTreeSet<Part>>,
    /// The best figure of the good trials that used a part.
    proven: HashMap<Part, f64>,
    tried: HashSet<Pair>,
}

impl<'l, 'a> Search<'l, 'a> {
    pub fn new(tester: &'l mut PairTester<'a>, metric: Metric, trials: Vec<Trial>) -> Self {
        let mut search = Search {
            tester,
            metric,
            trials: Vec::new(),
            parts: Vec::new(),
            proven: HashMap::new(),
            tried: HashSet::new(),
        };
        for trial in trials {
            search.record(trial);
        }
        search
    }

    fn parts_of(&mut self, (from, to): Pair) -> BTreeSet<Part> {
        let mut cables = |pair| {
            let route = self.tester.route(pair);
            let between = route.get(1..route.len().saturating_sub(1)).unwrap_or_default();
            between.iter().map(|hop| (hop.from.clone(), hop.to.clone())).collect::<Vec<_>>()
        };
        let forward = cables((from, to)).into_iter();
        if self.metric == Metric::Bandwidth {
            return forward.map(|(a, b)| Part::Cable(a, b)).chain([Part::Sender(from), Part::Receiver(to)]).collect();
        }
        let both = forward.chain(cables((to, from))).map(|(a, b)| Part::Cable(a, b));
        both.chain([Part::Port(from), Part::Port(to)]).collect()
    }

    fn record(&mut self, trial: Trial) {
        let parts = self.parts_of(trial.pair);
        if let Some(figure) = trial.measured
            && !trial.is_bad()
        {
            for part in &parts {
                self.proven.entry(part.clone()).and_modify(|best| *best = best.max(figure)).or_insert(figure);
            }
        }
        self.tried.insert(trial.pair);
        if self.metric == Metric::Latency {
            self.tried.insert((trial.pair.1, trial.pair.0));
        }
        self.parts.push(parts);
        self.trials.push(trial);
    }

    /// The parts of a bad trial that no good trial has cleared.
    fn suspects(&self, index: usize) -> Vec<Part> {
        let trial = &self.trials[index];
        if !trial.is_bad() {
            return Vec::new();
        }
        // Keeping up with a slower partner does not show that a part can do what this trial asked.
        let was_too_slow = self.metric == Metric::Bandwidth && trial.verdict == Verdict::Slow;
        let needed = if was_too_slow { trial.limit.unwrap_or(0.0) } else { 0.0 };
        let is_cleared = |part: &Part| self.proven.get(part).is_some_and(|&best| best >= needed);
        self.parts[index].iter().filter(|part| !is_cleared(part)).cloned().collect()
    }

    /// Pairs that share something with `pair`. Neighbours come first: they are reached without the spines.
    fn candidates(&self, (from, to): Pair, rail: &[usize]) -> Vec<Pair> {
        let near = |centre| {
            let place = rail.iter().position(|&index| index == centre).unwrap_or(0);
            let mut places: Vec<_> =
                (place.saturating_sub(NEIGHBOURS)..rail.len().min(place + NEIGHBOURS + 1)).collect();
            places.sort_by_key(|other| other.abs_diff(place));
            places.into_iter().map(|place| rail[place]).collect::<Vec<_>>()
        };
        let senders = near(from);
        let receivers = near(to);
        let mut distant = rail.to_vec();
        fastrand::Rng::with_seed(from as u64).shuffle(&mut distant);
        distant.truncate(DISTANT_PARTNERS);
        let beside = senders.iter().map(|&other| (from, other)).chain(receivers.iter().map(|&other| (other, to)));
        // The nearest neighbours on both sides, then far partners in case a whole neighbourhood is bad.
        let mut pairs: Vec<Pair> = beside.collect();
        pairs.extend(distant.iter().flat_map(|&other| [(from, other), (other, to)]));
        pairs.extend(senders.iter().flat_map(|&sender| receivers.iter().map(move |&receiver| (sender, receiver))));
        pairs.retain(|pair| pair.0 != pair.1 && !self.tried.contains(pair));
        pairs
    }

    /// The untried pair that uses `part` and the fewest other suspects, and is quick enough to clear it.
    fn next_pair(&mut self, part: &Part, index: usize, rail: &[usize]) -> Option<Pair> {
        let suspects: HashSet<_> = (0..self.trials.len()).flat_map(|index| self.suspects(index)).collect();
        let rate = |(a, b): Pair| {
            [a, b].map(|end| self.tester.endpoints[end].port.data_gbps().unwrap_or(0.0) as u64).into_iter().min()
        };
        let original = self.trials[index].pair;
        let mut candidates = self.candidates(original, rail);
        candidates.retain(|&pair| self.metric == Metric::Latency || rate(pair) >= rate(original));
        let mut best: Option<(usize, Pair)> = None;
        for pair in candidates {
            let possible = match *part {
                Part::Sender(end) => pair.0 == end,
                Part::Receiver(end) => pair.1 == end,
                Part::Port(end) => pair.0 == end || pair.1 == end,
                Part::Cable(..) => true,
            };
            if !possible {
                continue;
            }
            let parts = self.parts_of(pair);
            let others = parts.iter().filter(|&other| other != part && suspects.contains(other)).count();
            if parts.contains(part) && best.is_none_or(|(fewest, _)| others < fewest) {
                best = Some((others, pair));
                if others == 0 {
                    break;
                }
            }
        }
        best.map(|(_, pair)| pair)
    }

    /// Retests the suspects of every bad trial.
    pub fn investigate(&mut self, rails: &[Vec<usize>]) {
        let bad: Vec<_> = (0..self.trials.len()).filter(|&index| self.trials[index].is_bad()).collect();
        if !bad.is_empty() {
            self.tester.progress.stage("Retesting with other partners", bad.len());
        }
        let covered = self.trials.len();
        let mut retests = HashMap::<Part, usize>::new();
        for index in bad {
            let Some(rail) = rails.iter().find(|rail| rail.contains(&self.trials[index].pair.0)) else { continue };
            // In rounds, since clearing one suspect opens cleaner trials for the others.
            for _ in 0..RETESTS_PER_SUSPECT {
                for part in self.suspects(index) {
                    if self.proven.is_empty() && self.trials.len() >= covered + MOST_FRUITLESS_RETESTS {
                        return;
                    }
                    let used = retests.entry(part.clone()).or_default();
                    if *used < RETESTS_PER_SUSPECT
                        && self.suspects(index).contains(&part)
                        && let Some(pair) = self.next_pair(&part, index, rail)
                    {
                        *used += 1;
                        let trial = self.tester.run(self.metric, &[pair]).remove(0);
                        self.record(Trial { retest: true, ..trial });
                    }
                }
            }
            self.tester.progress.advance(1);
        }
    }

    /// Whether several pairs were tried and none was good.
    pub fn all_bad(&self) -> bool {
        self.proven.is_empty() && self.tried.len() > 2
    }

    /// The fewest parts that explain every bad trial.
    pub fn blame(&self) -> Vec<Blame> {
        let bad = (0..self.trials.len()).filter(|&index| self.trials[index].is_bad());
        let (mut open, unexplained): (Vec<_>, Vec<_>) =
            bad.map(|index| (index, self.suspects(index))).partition(|(_, suspects)| !suspects.is_empty());
        let mut blames: Vec<Blame> = Vec::new();
        loop {
            let mut evidence = BTreeMap::<Part, Evidence>::new();
            for (index, suspects) in &open {
                for part in suspects {
                    let against = evidence.entry(part.clone()).or_default();
                    against.is_only_suspect |= suspects.len() == 1;
                    against.trials.push(*index);
                }
            }
            let strongest = evidence.values().max_by_key(|against| (against.is_only_suspect, against.trials.len()));
            let Some(strongest) = strongest.cloned() else { break };
            open.retain(|(index, _)| !strongest.trials.contains(index));
            evidence.retain(|_, against| *against == strongest);
            let parts: Vec<Part> = evidence.into_keys().collect();
            // The two directions of one port or cable are one fault.
            let undirected =
                |parts: &[Part]| Vec::from_iter(parts.iter().map(Part::either_way).collect::<BTreeSet<_>>());
            let whole = undirected(&parts);
            match blames.iter_mut().find(|blame| undirected(&blame.parts) == whole) {
                Some(same) => {
                    same.parts = whole;
                    same.trials.extend(strongest.trials);
                }
                None => {
                    let parts = if whole.len() < parts.len() { whole } else { parts };
                    blames.push(Blame { parts, trials: strongest.trials });
                }
            }
        }
        blames.sort_by_key(|blame| blame.trials[0]);
        blames.extend(unexplained.into_iter().map(|(index, _)| Blame { parts: Vec::new(), trials: vec![index] }));
        blames
    }
}
