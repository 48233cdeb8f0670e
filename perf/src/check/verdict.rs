//! The stages of a check, and its findings in words.

use std::collections::{BTreeMap, BTreeSet};

use rsm_text::count;

use super::endpoint::{self, Endpoint};
use super::expect::{Metric, USUAL_SWITCHES};
use super::search::{Blame, Part, Search};
use super::trials::{PairTester, Trial, Verdict};
use crate::finding::{Finding, Severity};
use crate::group::group;

/// Measures bandwidth, then latency, and finds what is at fault.
pub fn examine(tester: &mut PairTester) -> (Vec<Trial>, Vec<Finding>) {
    let endpoints = tester.endpoints;
    let mut rails = endpoint::rails(endpoints);
    for rail in &mut rails {
        tester.sort_by_leaf(rail);
    }
    let pairs: Vec<_> = rails.iter().flat_map(|rail| endpoint::pairs_at_full_rate(rail, endpoints)).collect();
    // The way back is another route.
    let mut both_ways = pairs.clone();
    both_ways.extend(pairs.iter().filter(|pair| pair.0 != pair.1).map(|&(a, b)| (b, a)));

    tester.progress.stage("Measuring bandwidth", both_ways.len());
    let (mut trials, mut findings) = stage(tester, Metric::Bandwidth, &both_ways, &rails);
    // A port that never connected is explained already, and its partner needs another.
    let reached: BTreeSet<_> =
        trials.iter().filter(|t| t.measured.is_some()).flat_map(|t| [t.pair.0, t.pair.1]).collect();
    for rail in &mut rails {
        rail.retain(|index| reached.contains(index));
    }
    let pairs: Vec<_> = rails.iter().flat_map(|rail| endpoint::pairs(rail)).collect();
    tester.progress.stage("Measuring latency", pairs.len());
    let (latencies, more) = stage(tester, Metric::Latency, &pairs, &rails);
    trials.extend(latencies);
    findings.extend(more);
    findings.extend(narrow_cables(&trials));
    findings.extend(caveats(&trials, endpoints));
    findings.extend(only_slower_partners(&trials, endpoints));
    (trials, findings)
}

fn stage(
    tester: &mut PairTester,
    metric: Metric,
    pairs: &[(usize, usize)],
    rails: &[Vec<usize>],
) -> (Vec<Trial>, Vec<Finding>) {
    let endpoints = tester.endpoints;
    let (trials, unsteady) = tester.cover(metric, pairs);
    let mut search = Search::new(tester, metric, trials);
    search.investigate(rails);
    let mut findings: Vec<_> = if search.all_bad() {
        let message = format!("every pair falls short, such as {}", outcome(&search.trials[0]));
        let action = "Look for a common cause: the limits, the partition, other traffic, CPU power saving, the IOMMU.";
        vec![Finding::new(Severity::Error, "all_pairs", message, action)]
    } else {
        search.blame().iter().map(|blame| blame_finding(blame, &search.trials, endpoints)).collect()
    };
    findings.extend(unsteady.iter().map(|first| {
        let message = format!("a pair passed only at the second try; at the first, {}", outcome(first));
        Finding::new(Severity::Warning, "unsteady", message, "Run the check again with a longer -D.")
            .about([&first.from, &first.to])
    }));
    (search.trials, findings)
}

fn outcome(trial: &Trial) -> String {
    let result = match (trial.measured, trial.limit) {
        (Some(figure), Some(limit)) => {
            format!("gave {} against a limit of {}", trial.metric.show(figure), trial.metric.show(limit))
        }
        _ => format!("failed: {}", trial.error.as_deref().unwrap_or_default()),
    };
    format!("{} to {} {result}", trial.from, trial.to)
}

fn blame_finding(blame: &Blame, trials: &[Trial], endpoints: &[Endpoint]) -> Finding {
    let first = &trials[blame.trials[0]];
    let describe = |part: &Part| match part {
        Part::Sender(end) => format!("{} when sending", endpoints[*end].name()),
        Part::Receiver(end) => format!("{} when receiving", endpoints[*end].name()),
        Part::Port(end) => endpoints[*end].name(),
        Part::Cable(from, to) => format!("the cable from {from} to {to}"),
    };
    let subjects = blame.parts.iter().flat_map(|part| match part {
        Part::Sender(end) | Part::Receiver(end) | Part::Port(end) => vec![endpoints[*end].name()],
        Part::Cable(from, to) => vec![from.clone(), to.clone()],
    });
    let names: Vec<_> = blame.parts.iter().map(describe).collect();
    let (kind, culprit, action) = match &blame.parts[..] {
        [] => (
            "path",
            "the path between two ports that do well with others".into(),
            if first.path.is_empty() {
                "With rsm running, or `rsm --watch` beside another manager, the check finds an InfiniBand cable itself."
            } else {
                "Each cable of it did well in another run: look for other traffic, and see `rsmctl doctor`."
            },
        ),
        [Part::Cable(..)] => {
            ("cable", names.concat(), "Take it out of use with `rsmctl port drain`, and reseat or replace it.")
        }
        [_] => {
            ("port", names.concat(), "Check its cable and PCIe slot, and the host's load, power settings and IOMMU.")
        }
        _ => (
            "unresolved",
            format!("one of {}", names.join("; ")),
            "No pair of these hosts tells them apart: add more hosts.",
        ),
    };
    let others = match blame.trials.len() - 1 {
        0 => String::new(),
        more => format!(" ({} with it also fell short)", count(more, "other pair")),
    };
    let finding =
        Finding::new(Severity::Error, kind, format!("the fault is in {culprit}: {}{others}", outcome(first)), action);
    if blame.parts.is_empty() {
        finding.about([&first.from, &first.to])
    } else {
        finding.about(subjects.collect::<BTreeSet<_>>())
    }
}

/// A slow cable between switches lowers what its path should give, so its pair may pass all the same.
fn narrow_cables(trials: &[Trial]) -> Vec<Finding> {
    // For each such cable and its rate, the rate of the hosts of the first pair that used it.
    let mut narrow = BTreeMap::new();
    for trial in trials {
        let (Some(first), Some(last)) = (trial.path.first(), trial.path.last()) else { continue };
        let Some(hosts_mbps) = first.data_mbps.min(last.data_mbps) else { continue };
        for cable in &trial.path {
            if let Some(mbps) = cable.data_mbps
                && mbps < hosts_mbps
            {
                let mut ends = [&cable.from, &cable.to];
                ends.sort();
                narrow.entry((ends, mbps)).or_insert(hosts_mbps);
            }
        }
    }
    let mut findings = Vec::new();
    for (([a, b], mbps), hosts_mbps) in narrow {
        let own = mbps / 1000;
        let hosts = hosts_mbps / 1000;
        let message = format!("the cable from {a} to {b} carries {own} Gb/s, and hosts that use it {hosts} Gb/s");
        let action = "See `rsmctl doctor` for what its ends can do.";
        findings.push(Finding::new(Severity::Warning, "narrow_cable", message, action).about([a, b]));
    }
    findings
}

/// Ports whose every partner was slower.
fn only_slower_partners(trials: &[Trial], endpoints: &[Endpoint]) -> Option<Finding> {
    let measured = trials.iter().filter(|trial| trial.metric == Metric::Bandwidth && trial.measured.is_some());
    let partners = group(measured.flat_map(|trial| [trial.pair, (trial.pair.1, trial.pair.0)]));
    let fastest = partners.iter().filter(|(own, others)| {
        others.iter().all(|&other| (1..endpoints[**own].rate()).contains(&endpoints[other].rate()))
    });
    let names: Vec<_> = fastest.map(|(&own, _)| endpoints[own].name()).collect();
    let message = format!("{} had only slower partners, so the full rate is unproven", names.join(", "));
    let action = "Add a host with a port as fast.";
    (!names.is_empty()).then(|| Finding::new(Severity::Note, "slower_partner", message, action).about(names))
}

/// What the figures do not prove.
fn caveats(trials: &[Trial], endpoints: &[Endpoint]) -> Vec<Finding> {
    let ends = |trial: &Trial| [&endpoints[trial.pair.0], &endpoints[trial.pair.1]];
    let looped = |trial: &Trial| ends(trial)[0].is_same_port(ends(trial)[1]);
    let software = |trial: &Trial| ends(trial).iter().any(|end| end.port.software);
    let unjudged = |trial: &Trial| trial.verdict == Verdict::Unjudged && !looped(trial);
    let has_no_path = |trial: &Trial| trial.path.is_empty() && !looped(trial) && !software(trial);
    let mut notes = Vec::new();
    let mut note = |applies: &dyn Fn(&Trial) -> bool, kind, message: &str, action| {
        if trials.iter().any(applies) {
            notes.push(Finding::new(Severity::Note, kind, message, action));
        }
    };
    let limits = "Set limits with --min-gbps and --max-latency.";
    let guess = format!(
        "no manager gave the paths, so pairs follow the list's order and {USUAL_SWITCHES} switches are assumed"
    );
    note(
        &looped,
        "loopback",
        "a port was measured against itself, which uses no cable",
        "Name more hosts with --hosts.",
    );
    note(&|t| unjudged(t) && software(t), "unjudged", "Soft-RoCE runs at the CPU's speed, so it is not judged", limits);
    note(&|t| unjudged(t) && !software(t), "unjudged", "a port's rate is unknown, so it is not judged", limits);
    note(&has_no_path, "no_path", &guess, "");
    notes
}
