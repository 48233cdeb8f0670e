//! What a burn-in prints: the verdict on each cable, or with `--dry-run` the pairs.

use mad_wire::Guid;
use rsm_text::{Table, count};
use serde::Serialize;
use sm_api::{BurnInPairs, CrossedCable};

use super::judge::{Cable, Reason, Verdict};
use crate::check::trials::Pair;
use crate::finding::{Finding, faults, print_findings};
use crate::output::{print, print_json, print_line};

const VERSION: u64 = 1;

#[derive(Debug, Serialize)]
pub struct Report {
    version: u64,
    /// When it ended. RFC 3339, in UTC.
    time: String,
    /// For how long traffic ran.
    pub seconds: u32,
    rounds: usize,
    passed: usize,
    failed: usize,
    not_covered: usize,
    pub cables: Vec<Cable>,
    pub findings: Vec<Finding>,
}

fn amount(bytes: u64) -> String {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB")];
    let (scale, unit) = units.into_iter().find(|&(scale, _)| bytes as f64 >= scale).unwrap_or((1e3, "kB"));
    format!("{:.1} {unit}", bytes as f64 / scale)
}

impl Report {
    pub fn new(seconds: u32, rounds: usize, mut cables: Vec<Cable>, mut findings: Vec<Finding>) -> Report {
        // What needs work comes last, where it stays on the screen.
        cables.sort_by(|a, b| (a.verdict, a.reason, &a.from).cmp(&(b.verdict, b.reason, &b.from)));
        findings.sort_by_key(|finding| finding.severity);
        let number = |verdict| cables.iter().filter(|cable| cable.verdict == verdict).count();
        let [passed, failed, not_covered] = [Verdict::Passed, Verdict::Failed, Verdict::NotCovered].map(number);
        let time = format!("{:.0}", jiff::Timestamp::now());
        Report { version: VERSION, time, seconds, rounds, passed, failed, not_covered, cables, findings }
    }

    /// Whether every cable has passed that these hosts can load.
    pub fn is_fine(&self) -> bool {
        let is_fine = |cable: &Cable| cable.reason.is_none_or(Reason::is_expected);
        self.passed > 0 && faults(&self.findings) == 0 && self.cables.iter().all(is_fine)
    }

    pub fn last_line(&self) -> String {
        let word = match (self.failed, self.not_covered) {
            (1.., _) => "FAIL",
            _ if !self.is_fine() => "INCOMPLETE",
            (_, 0) => "PASS",
            _ => "PARTIAL",
        };
        let Report { passed, failed, not_covered, seconds, .. } = self;
        let cables = count(self.cables.len(), "cable");
        let rounds = count(self.rounds, "round");
        format!(
            "{word}: of {cables}, {passed} passed, {failed} failed and {not_covered} not covered, after {seconds} s in {rounds}"
        )
    }

    pub fn show(&self) {
        let mut table = Table::new(&["FROM", "TO", "THERE", "BACK", "VERDICT", "WHY"]);
        for cable in &self.cables {
            let [there, back] = cable.bytes.map_or(["-".into(), "-".into()], |bytes| bytes.map(amount));
            let verdict = match cable.verdict {
                Verdict::Passed => "passed",
                Verdict::NotCovered => "not covered",
                Verdict::Failed => "FAILED",
            };
            // The counters that rose say more than the word "errors".
            let reason = cable.reason.filter(|&reason| reason != Reason::Errors).map(|reason| reason.text().to_owned());
            let rises = cable.errors.iter().map(|rise| format!("{} {} +{}", rise.end, rise.counter, rise.by));
            let why = reason.into_iter().chain(rises).collect::<Vec<_>>().join("; ");
            table.row(&[&cable.from, &cable.to.as_deref().unwrap_or("-"), &there, &back, &verdict, &why]);
        }
        print(format_args!("\n{table}\n"));
        print_findings(&self.findings);
        print_line(&self.last_line());
    }
}

#[derive(Serialize)]
struct Flow<'a> {
    from: &'a str,
    to: &'a str,
    /// Those of the ports, on InfiniBand.
    from_guid: Option<Guid>,
    to_guid: Option<Guid>,
}

/// The pairs that a burn-in would run.
#[derive(Serialize)]
pub struct DryRun<'a> {
    simulated: bool,
    rounds: Vec<Vec<Flow<'a>>>,
    /// Those of the InfiniBand subnet.
    cables: &'a [CrossedCable],
    findings: &'a [Finding],
}

impl<'a> DryRun<'a> {
    /// `rounds` has indexes into `ports`, which has each port's name and GUID.
    pub fn new(
        ports: &'a [(String, Option<Guid>)],
        rounds: &[Vec<Pair>],
        fabric: Option<&'a BurnInPairs>,
        simulated: bool,
        findings: &'a [Finding],
    ) -> DryRun<'a> {
        let flow = |&(from, to): &Pair| {
            let from = ports.get(from)?;
            let to = ports.get(to)?;
            Some(Flow { from: &from.0, to: &to.0, from_guid: from.1, to_guid: to.1 })
        };
        let rounds = rounds.iter().map(|round| round.iter().filter_map(flow).collect()).collect();
        DryRun { simulated, rounds, cables: fabric.map_or(&[], |fabric| &fabric.cables), findings }
    }

    pub fn show(&self, json: bool) {
        if json {
            print_json(self);
            return;
        }
        let mut table = Table::new(&["ROUND", "FROM", "TO"]);
        for (round, number) in self.rounds.iter().zip(1..) {
            for flow in round {
                table.row(&[&number, &flow.from, &flow.to]);
            }
        }
        print(format_args!("{table}\n"));
        let mut covered = 0;
        for CrossedCable { ports: [a, b], crossed, condition } in self.cables {
            let reason = match (condition, crossed) {
                (Some(condition), _) => Reason::of(*condition),
                (None, [false, false]) => Reason::NoRoute,
                (None, [true, true]) => {
                    covered += 1;
                    continue;
                }
                (None, _) => Reason::OneWay,
            };
            print_line(&format!("{a} <-> {b}: {}", reason.text()));
        }
        print_findings(self.findings);
        let pairs = count(self.rounds.iter().map(Vec::len).sum(), "pair");
        let reach = match self.cables.len() {
            0 => "would load the hosts' own cables".into(),
            all => format!("would load {covered} of {} in both directions", count(all, "cable")),
        };
        print_line(&format!("{pairs} in {} {reach}. No traffic was sent.", count(self.rounds.len(), "round")));
    }
}
