//! The check on a model of a two-level fat tree, with slow parts planted.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use mad_wire::{Gid, Guid};
use parking_lot::Mutex;

use super::endpoint::{self, Endpoint};
use super::expect::{self, Framing, Limits, Metric};
use super::report::{self, Report};
use super::trials::{Bench, PairTester, Trial, Verdict};
use super::verdict::examine;
use crate::error::{Error, Result};
use crate::finding::{Finding, Severity};
use crate::fixture::Tree;
use crate::host_info::HostInfo;
use crate::inventory::{self, PcieLink};
use crate::progress::Progress;
use crate::{Hop, Manager};

const LIMITS: Limits = Limits { min_percent: 90, min_gbps: None, max_latency: None };
const FRAMING: Framing = Framing { mtu: 4096, grh: false };

fn hosts(count: usize) -> Vec<Endpoint> {
    let port = inventory::ports(Tree::new().infiniband("mlx5_0").root()).unwrap().remove(0);
    let host = |number: usize| {
        let mut port = port.clone();
        port.gids[0].gid = Gid::new(Gid::DEFAULT_PREFIX, Guid(number as u64));
        Endpoint { host: format!("n{number}"), port }
    };
    (0..count).map(host).collect()
}

/// Host `n` is on leaf `n / width`, and is reached through spine `n % width`. A fault is planted by the name of the
/// port that a cable leaves, and acts in that direction.
#[derive(Default)]
struct Fabric {
    width: u64,
    lossy: Vec<String>,
    laggy: Vec<String>,
    dead: Vec<String>,
    narrow: Vec<String>,
    /// How many runs, from the first, are slow whatever their path.
    hiccups: usize,
    runs: Mutex<usize>,
    errors: Mutex<BTreeMap<String, u64>>,
}

impl Manager for Fabric {
    fn path(&self, Guid(from): Guid, Guid(to): Guid) -> Option<Vec<Hop>> {
        let up = from / self.width;
        let down = to / self.width;
        let spine = to % self.width;
        let leaf = |leaf, port| format!("leaf{leaf}/{port}");
        let mut cables = vec![(format!("n{from}/1"), leaf(up, from % self.width))];
        if up != down {
            cables.push((leaf(up, 20 + spine), format!("spine{spine}/{up}")));
            cables.push((format!("spine{spine}/{down}"), leaf(down, 20 + spine)));
        }
        cables.push((leaf(down, to % self.width), format!("n{to}/1")));
        let hop = |(from, to): (String, String)| Hop {
            data_mbps: Some(if self.narrow.contains(&from) { 50_000 } else { 200_000 }),
            counters: [("symbol_errors".into(), 1000 + self.errors.lock().get(&from).unwrap_or(&0))].into(),
            from,
            to,
        };
        Some(cables.into_iter().map(hop).collect())
    }
}

impl Bench for Fabric {
    fn measure(&self, metric: Metric, ends: [&Endpoint; 2]) -> Result<(f64, Framing)> {
        let [from, to] = ends.map(|end| end.guid().unwrap());
        let there = self.path(from, to).unwrap();
        let back = self.path(to, from).unwrap();
        let crosses = |faults: &[String], path: &[Hop]| path.iter().any(|hop| faults.contains(&hop.from));
        let either_way = |faults| crosses(faults, &there) || crosses(faults, &back);
        let mut runs = self.runs.lock();
        *runs += 1;
        for hop in there.iter().filter(|hop| self.lossy.contains(&hop.from)) {
            *self.errors.lock().entry(hop.from.clone()).or_default() += 17;
        }
        let figure = match metric {
            _ if either_way(&self.dead) => return Err(Error::Unreachable("nothing came back".into())),
            Metric::Bandwidth if crosses(&self.lossy, &there) || *runs <= self.hiccups => 40.0,
            Metric::Bandwidth if crosses(&self.narrow, &there) => 49.0,
            Metric::Bandwidth => ends.iter().filter_map(|end| end.port.data_gbps()).fold(f64::MAX, f64::min) * 0.98,
            Metric::Latency if either_way(&self.laggy) => 9.0,
            Metric::Latency => 1.0 + 0.15 * there.len() as f64,
        };
        Ok((figure, FRAMING))
    }
}

fn tree() -> Fabric {
    Fabric { width: 4, ..Fabric::default() }
}

fn names(list: &[&str]) -> Vec<String> {
    list.iter().map(|&name| name.into()).collect()
}

fn check(fabric: &Fabric, endpoints: &[Endpoint], managed: bool) -> (Vec<Trial>, Vec<Finding>) {
    let manager = managed.then_some(fabric as &dyn Manager);
    examine(&mut PairTester::new(endpoints, fabric, manager, LIMITS, &Progress::hidden()))
}

/// Each problem's kind and subjects.
fn problems(fabric: &Fabric, endpoints: &[Endpoint], managed: bool) -> BTreeSet<String> {
    let found = check(fabric, endpoints, managed).1.into_iter().filter(|finding| finding.severity != Severity::Note);
    found.map(|finding| format!("{}: {}", finding.kind, finding.subjects.join(", ").replace(" mlx5_0:1", ""))).collect()
}

#[track_caller]
fn assert_blames(fabric: Fabric, count: usize, managed: bool, expected: &[&str]) {
    assert_eq!(problems(&fabric, &hosts(count), managed), names(expected).into_iter().collect());
}

#[test]
fn every_host_sends_and_receives_across_the_spines_whatever_the_lists_order() {
    let mut endpoints = hosts(15);
    fastrand::Rng::with_seed(3).shuffle(&mut endpoints);
    let (trials, findings) = check(&tree(), &endpoints, true);
    assert_eq!(findings, []);
    assert!(trials.iter().all(|trial| trial.verdict == Verdict::Ok && trial.path.len() == 4));
    let bandwidth = || trials.iter().filter(|trial| trial.metric == Metric::Bandwidth);
    let distinct = |name: fn(&Trial) -> &String| bandwidth().map(name).collect::<BTreeSet<_>>().len();
    assert_eq!((distinct(|t| &t.from), distinct(|t| &t.to), trials.len()), (15, 15, 24));
}

#[test]
fn a_fast_port_meets_an_equal_or_the_report_says_that_it_did_not() {
    for fast in [1, 2, 4, 7] {
        let mut endpoints = hosts(8);
        for end in &mut endpoints[fast..] {
            end.port.rate = Some("100 Gb/sec (4X EDR)".into());
        }
        let (trials, findings) = check(&tree(), &endpoints, true);
        let at_full_rate = trials.iter().filter(|trial| trial.measured > Some(150.0));
        let senders: BTreeSet<_> = at_full_rate.map(|trial| trial.pair.0).collect();
        let kinds: Vec<_> = findings.iter().map(|finding| finding.kind.as_str()).collect();
        let expected = if fast == 1 { (0, vec!["slower_partner"]) } else { (fast, vec![]) };
        assert_eq!((senders.len(), kinds), expected);
    }
}

#[test]
fn a_slow_host_is_blamed_and_its_partner_cleared() {
    for managed in [true, false] {
        assert_blames(Fabric { lossy: names(&["n5/1"]), ..tree() }, 16, managed, &["port: n5"]);
        assert_blames(Fabric { lossy: names(&["leaf1/1"]), ..tree() }, 16, managed, &["port: n5"]);
        assert_blames(Fabric { laggy: names(&["n5/1"]), ..tree() }, 16, managed, &["port: n5"]);
        assert_blames(Fabric { dead: names(&["n5/1"]), ..tree() }, 16, managed, &["port: n5"]);
        assert_blames(Fabric { lossy: names(&["n1/1"]), ..tree() }, 3, managed, &["port: n1"]);
    }
}

#[test]
fn a_host_that_is_slow_both_ways_is_one_fault() {
    let findings = check(&Fabric { lossy: names(&["n5/1", "leaf1/1"]), ..tree() }, &hosts(16), true).1;
    assert_eq!(findings.len(), 1);
    assert!(findings[0].message.starts_with("the fault is in n5 mlx5_0:1: n"), "{findings:?}");
}

#[test]
fn two_slow_hosts_that_were_paired_are_both_found() {
    assert_blames(Fabric { laggy: names(&["n1/1", "n9/1"]), ..tree() }, 16, false, &["port: n1", "port: n9"]);
    assert_blames(Fabric { lossy: names(&["n1/1", "leaf2/1"]), ..tree() }, 16, true, &["port: n1", "port: n9"]);
}

#[test]
fn a_bad_cable_between_switches_is_named_with_the_counters_that_rose() {
    let fabric = || Fabric { lossy: names(&["spine2/3"]), ..tree() };
    assert_blames(fabric(), 16, true, &["cable: leaf3/22, spine2/3"]);
    let trials = check(&fabric(), &hosts(16), true).0;
    let slow = trials.iter().find(|trial| trial.is_bad()).unwrap();
    let rose: Vec<_> = slow.path.iter().map(|cable| cable.rose.get("symbol_errors")).collect();
    assert_eq!(rose, [None, None, Some(&17), None]);
    assert_blames(Fabric { laggy: names(&["leaf0/21"]), ..tree() }, 16, true, &["cable: leaf0/21, spine1/0"]);
}

#[test]
fn without_a_manager_a_bad_cable_is_not_blamed_on_a_host() {
    assert_blames(Fabric { lossy: names(&["spine2/3"]), ..tree() }, 16, false, &["path: n6, n14"]);
}

#[test]
fn a_cable_that_trained_slow_is_reported_though_its_pair_gets_all_it_can() {
    assert_blames(Fabric { narrow: names(&["leaf0/21"]), ..tree() }, 16, true, &["narrow_cable: leaf0/21, spine1/0"]);
}

#[test]
fn two_hosts_cannot_say_which_is_slow() {
    assert_blames(Fabric { lossy: names(&["n0/1"]), ..tree() }, 2, true, &["unresolved: n0, n1"]);
}

#[test]
fn a_pair_that_the_others_slowed_down_passes_alone() {
    assert_blames(Fabric { hiccups: 3, ..tree() }, 16, false, &[]);
    assert_blames(Fabric { hiccups: 1, ..tree() }, 2, false, &["unsteady: n0, n1"]);
}

#[test]
fn when_every_pair_is_slow_no_host_is_blamed_and_the_search_is_short() {
    let fabric = Fabric { hiccups: usize::MAX, ..tree() };
    assert_eq!(problems(&fabric, &hosts(200), true), ["all_pairs: ".into()].into());
    assert!(*fabric.runs.lock() < 350);
}

#[test]
fn keeping_up_with_a_slower_partner_clears_nobody() {
    let mut endpoints = hosts(8);
    for slower in [0, 2, 4, 6] {
        endpoints[slower].port.rate = Some("40 Gb/sec (4X QDR)".into());
    }
    assert_eq!(problems(&Fabric { lossy: names(&["n1/1"]), ..tree() }, &endpoints, false), ["port: n1".into()].into());
}

#[test]
fn any_two_faults_in_any_tree_are_found_and_nothing_else() {
    let mut random = fastrand::Rng::with_seed(2024);
    let endpoints = hosts(64);
    for _ in 0..60 {
        let width = random.u64(3..=8);
        let leaves = random.u64(4..=8);
        let host = random.u64(..width * leaves);
        let leaf = random.u64(..leaves);
        let spine = random.u64(..width);
        let cable = [format!("leaf{leaf}/{}", 20 + spine), format!("spine{spine}/{leaf}")];
        let fabric = Fabric { width, lossy: vec![format!("n{host}/1"), cable[random.usize(..2)].clone()], ..tree() };
        let expected = [format!("port: n{host}"), format!("cable: {}", cable.join(", "))].into();
        assert_eq!(
            problems(&fabric, &endpoints[..(width * leaves) as usize], true),
            expected,
            "{width} {leaves} {:?}",
            fabric.lossy
        );
    }
}

#[test]
fn a_path_should_give_its_rate_less_encoding_and_headers_or_what_pcie_allows() {
    let expected = |rate: &str, pcie| {
        let mut ends = hosts(2);
        ends[1].port.rate = Some(rate.into());
        ends[1].port.pcie = pcie;
        expect::bandwidth([&ends[0], &ends[1]], &[], FRAMING).map(|gbps| (gbps * 10.0).round() / 10.0)
    };
    assert_eq!(expected("40 Gb/sec (4X QDR)", None), Some(31.8));
    assert_eq!(expected("56 Gb/sec (4X FDR)", None), Some(54.2));
    assert_eq!(expected("100 Gb/sec (2X HDR)", None), Some(99.3));
    assert_eq!(expected("10 Gb/sec (4X)", None), Some(7.9));
    assert_eq!(expected("200 Gb/sec (4X HDR)", Some(PcieLink { gigatransfers: 8.0, lanes: 16 })), Some(107.1));
    assert_eq!(expected("1600 Gb/sec (4X GDR)", None), None);
}

#[test]
fn the_latency_limit_grows_with_the_switches_crossed() {
    let ends = hosts(2);
    let limit = |to| LIMITS.latency([&ends[0], &ends[1]], &tree().path(Guid(0), Guid(to)).unwrap());
    assert_eq!([limit(1), limit(4)], [Some(3.0), Some(4.0)]);
}

#[test]
fn rails_are_kept_apart_and_management_ports_left_out() {
    let info =
        || HostInfo::read(Tree::new().infiniband("mlx5_0").infiniband("mlx5_1").roce("mlx5_2", "eth0", 1).root());
    let host_infos = vec![("a".into(), info()), ("b".into(), info())];
    let (endpoints, note) = endpoint::usable(&host_infos, false);
    assert_eq!(endpoint::rails(&endpoints), [[0, 2], [1, 3]]);
    assert_eq!(note.unwrap().subjects, ["a mlx5_2:1", "b mlx5_2:1"]);
    assert_eq!(endpoint::rails(&endpoints[..2]), [[0, 1]], "one host's ports are paired with each other");
}

fn sample() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/samples/results-v1.json"))
}

#[test]
fn results_saved_in_format_1_are_compared() {
    let earlier = Report::load(sample()).unwrap();
    let findings = |fabric: Fabric, count| {
        let mut report = Report::new(check(&fabric, &hosts(count), true).0, Vec::new());
        report.compare(&earlier);
        report.findings.into_iter().filter(|f| f.severity != Severity::Note).map(|f| f.message).collect::<Vec<_>>()
    };
    assert_eq!(findings(tree(), 2), [""; 0]);
    let worse = findings(Fabric { lossy: names(&["n1/1"]), ..tree() }, 2);
    assert_eq!(worse, ["n1 mlx5_0:1 to n0 mlx5_0:1 gives 40.00 Gb/s, and gave 196.00 Gb/s at 2026-01-05T09:30:00Z"]);
    assert!(findings(tree(), 1)[0].contains("and not now, such as n1 mlx5_0:1"));
}

#[test]
fn a_saved_file_reads_back_and_a_wrong_one_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("saved.json");
    let report = Report::load(sample()).unwrap();
    report.save(&path).unwrap();
    let text = std::fs::read_to_string(&path).unwrap();
    assert_eq!(text, std::fs::read_to_string(sample()).unwrap());
    let load = |text: String| std::fs::write(&path, text).map(|()| Report::load(&path)).unwrap();
    assert_eq!(load(format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap(), report);
    assert!(load(text.replace("\"version\": 1", "\"version\": 2")).unwrap_err().to_string().contains("has format 2"));
    assert!(
        load("{\"findings\": []}".into()).unwrap_err().to_string().contains("is not what `rsmctl perf --save` writes")
    );
    assert!(
        report::can_save(&folder.path().join("absent/saved.json")).is_err() && report::can_save(folder.path()).is_err()
    );
}
