//! Finding the port or cable that makes pairs slow.
//!
//! Every part that a bad trial used is a suspect until a good trial uses it too. Each suspect gets a few trials with
//! other partners, chosen to involve no other suspect. What is left is blamed, and parts that no trial could tell
//! apart are blamed together.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::expect::Metric;
use super::trials::{Lab, Pair, Trial, Verdict};

/// The other partners that a suspect is tried with.
const CHANCES: usize = 3;
/// With this many retests and no good trial at all, the cause is common to all pairs.
const DESPAIR: usize = 12;
const NEIGHBOURS: usize = 8;
const STRANGERS: usize = 96;

/// A port stands also for its host and its own cable.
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

pub struct Search<'l, 'a> {
    lab: &'l mut Lab<'a>,
    metric: Metric,
    pub trials: Vec<Trial>,
    parts: Vec<BTreeSet<Part>>,
    /// The best figure of the good trials that used a part.
    proven: HashMap<Part, f64>,
    tried: HashSet<Pair>,
}

impl<'l, 'a> Search<'l, 'a> {
    pub fn new(lab: &'l mut Lab<'a>, metric: Metric, trials: Vec<Trial>) -> Self {
        let mut search = Search {
            lab,
            metric,
            trials: Vec::new(),
            parts: Vec::new(),
            proven: HashMap::new(),
            tried: HashSet::new(),
        };
        trials.into_iter().for_each(|trial| search.record(trial));
        search
    }

    fn parts_of(&mut self, (from, to): Pair) -> BTreeSet<Part> {
        let mut cables = |pair| {
            let route = self.lab.route(pair);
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
        if let Some(figure) = trial.measured.filter(|_| !trial.is_bad()) {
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

    /// Keeping up with a slower partner does not show that a part can do what this trial asked.
    fn suspects(&self, index: usize) -> Vec<Part> {
        let trial = &self.trials[index];
        let needed = trial.limit.filter(|_| self.metric == Metric::Bandwidth && trial.verdict == Verdict::Slow);
        let cleared = |part: &Part| self.proven.get(part).is_some_and(|&best| best >= needed.unwrap_or(0.0));
        self.parts[index].iter().filter(|part| trial.is_bad() && !cleared(part)).cloned().collect()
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
        let mut strangers = rail.to_vec();
        fastrand::Rng::with_seed(from as u64).shuffle(&mut strangers);
        strangers.truncate(STRANGERS);
        let beside = senders.iter().map(|&other| (from, other)).chain(receivers.iter().map(|&other| (other, to)));
        // The nearest neighbours on both sides, then far partners in case a whole neighbourhood is bad.
        let mut pairs: Vec<Pair> = beside.collect();
        pairs.extend(strangers.iter().flat_map(|&other| [(from, other), (other, to)]));
        pairs.extend(senders.iter().flat_map(|&sender| receivers.iter().map(move |&receiver| (sender, receiver))));
        pairs.retain(|pair| pair.0 != pair.1 && !self.tried.contains(pair));
        pairs
    }

    /// The untried pair that uses `part` and the fewest other suspects, and is quick enough to clear it.
    fn next_pair(&mut self, part: &Part, index: usize, rail: &[usize]) -> Option<Pair> {
        let suspects: HashSet<_> = (0..self.trials.len()).flat_map(|index| self.suspects(index)).collect();
        let rate = |(a, b): Pair| {
            [a, b].map(|end| self.lab.endpoints[end].port.data_gbps().unwrap_or(0.0) as u64).into_iter().min()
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
            let parts = if possible { self.parts_of(pair) } else { continue };
            let others = parts.iter().filter(|&other| other != part && suspects.contains(other)).count();
            if parts.contains(part) && best.is_none_or(|best| others < best.0) {
                best = Some((others, pair));
                if others == 0 {
                    break;
                }
            }
        }
        best.map(|best| best.1)
    }

    /// Retests the suspects of every bad trial.
    pub fn investigate(&mut self, rails: &[Vec<usize>]) {
        let bad: Vec<_> = (0..self.trials.len()).filter(|&index| self.trials[index].is_bad()).collect();
        if !bad.is_empty() {
            self.lab.progress.stage("Retesting with other partners", bad.len());
        }
        let covered = self.trials.len();
        let mut chances = HashMap::<Part, usize>::new();
        for index in bad {
            let Some(rail) = rails.iter().find(|rail| rail.contains(&self.trials[index].pair.0)) else { continue };
            // In rounds, since clearing one suspect opens cleaner trials for the others.
            for _ in 0..CHANCES {
                for part in self.suspects(index) {
                    if self.proven.is_empty() && self.trials.len() >= covered + DESPAIR {
                        return;
                    }
                    let used = chances.entry(part.clone()).or_default();
                    if *used < CHANCES
                        && self.suspects(index).contains(&part)
                        && let Some(pair) = self.next_pair(&part, index, rail)
                    {
                        *used += 1;
                        let trial = self.lab.run(self.metric, &[pair]).remove(0);
                        self.record(Trial { retest: true, ..trial });
                    }
                }
            }
            self.lab.progress.advance(1);
        }
    }

    /// Whether several pairs were tried and none was good.
    pub fn all_bad(&self) -> bool {
        self.proven.is_empty() && self.tried.len() > 2
    }

    /// The fewest parts that explain every bad trial.
    pub fn blame(&self) -> Vec<Blame> {
        let bad = (0..self.trials.len()).filter(|&index| self.trials[index].is_bad());
        let (mut open, mysteries): (Vec<_>, Vec<_>) =
            bad.map(|i| (i, self.suspects(i))).partition(|case| !case.1.is_empty());
        let mut blames: Vec<Blame> = Vec::new();
        loop {
            // For each suspect: whether it is a trial's only one, and the trials that it would explain.
            let mut evidence = BTreeMap::<Part, (bool, Vec<usize>)>::new();
            for (index, suspects) in &open {
                for part in suspects {
                    let entry = evidence.entry(part.clone()).or_default();
                    entry.0 |= suspects.len() == 1;
                    entry.1.push(*index);
                }
            }
            let Some(best) = evidence.values().max_by_key(|case| (case.0, case.1.len())).cloned() else { break };
            open.retain(|case| !best.1.contains(&case.0));
            let parts: Vec<_> = evidence.into_iter().filter(|case| case.1 == best).map(|case| case.0).collect();
            // The two directions of one port or cable are one fault.
            let things = |parts: &[Part]| Vec::from_iter(parts.iter().map(Part::either_way).collect::<BTreeSet<_>>());
            let whole = things(&parts);
            match blames.iter_mut().find(|blame| things(&blame.parts) == whole) {
                Some(same) => {
                    same.parts = whole;
                    same.trials.extend(best.1);
                }
                None => {
                    blames.push(Blame { parts: if whole.len() < parts.len() { whole } else { parts }, trials: best.1 })
                }
            }
        }
        blames.sort_by_key(|blame| blame.trials[0]);
        blames.extend(mysteries.into_iter().map(|(index, _)| Blame { parts: Vec::new(), trials: vec![index] }));
        blames
    }
}
