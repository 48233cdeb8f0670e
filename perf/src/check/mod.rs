//! `rsmctl perf`: the acceptance check.
//!
//! `endpoint` pairs the hosts' ports, `trials` measures each pair against what `expect` says its path should give,
//! `search` retests to find the port or cable at fault, and `verdict` drives those steps and words the findings.

mod burn_in;
mod endpoint;
mod expect;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod report;
mod search;
#[cfg(test)]
mod tests;
mod trials;
mod verdict;

use std::path::PathBuf;

use mad_wire::PKey;
use rsm_text::{count, hostlist};

use self::endpoint::Endpoint;
use self::expect::{Framing, Limits, Metric};
use self::report::Report;
use self::trials::{Bench, PairTester};
use crate::Context;
use crate::error::{Error, Result};
use crate::finding::{Severity, faults};
use crate::fleet::{self, Fleet, Hosts};
use crate::host;
use crate::host_info::HostInfos;
use crate::measure::{Length, Spec, Test};
use crate::output::{print_json, print_line, remark};
use crate::progress::Progress;

#[derive(clap::Parser, Debug, PartialEq)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    hosts: Hosts,
    /// Check only these adapters or ports, such as mlx5_0,mlx5_1:1
    #[arg(short = 'd', long, value_name = "LIST", value_delimiter = ',')]
    ib_dev: Vec<String>,
    /// How long each bandwidth run lasts
    #[arg(short = 'D', long, value_name = "SECONDS", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=600))]
    duration: u32,
    /// The partition, by its P_Key's value
    #[arg(long)]
    pkey: Option<PKey>,
    /// The service level
    #[arg(short = 'S', long)]
    sl: Option<u8>,
    /// The traffic class: the DSCP times four, plus the ECN bits
    #[arg(short = 'T', long, alias = "tclass", value_name = "CLASS")]
    tos: Option<u8>,
    #[command(flatten)]
    limits: Limits,
    /// Save the results
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Compare with saved results
    #[arg(long, value_name = "FILE")]
    since: Option<PathBuf>,
    /// Do not measure speed, but load every cable for this long, such as 30m, and judge each by its counters
    #[arg(long, value_name = "DURATION", value_parser = burn_in::duration)]
    #[arg(conflicts_with_all = ["duration", "since", "min_percent", "min_gbps", "max_latency"])]
    burn_in: Option<u32>,
    /// The symbol and packet errors that a cable may count in a burn-in
    #[arg(long, value_name = "N", default_value_t = 0, requires = "burn_in")]
    max_errors: u64,
    /// Only show the burn-in's pairs, and send no traffic. With no hosts, those of the whole fabric
    #[arg(long, requires = "burn_in", conflicts_with = "save")]
    dry_run: bool,
}

impl Args {
    pub fn are_defaults(&self) -> bool {
        <Args as clap::Parser>::try_parse_from(["perf"]).is_ok_and(|plain| plain == *self)
    }

    fn spec(&self, metric: Metric) -> Spec {
        let plain = match metric {
            // Two queue pairs fill an NDR link, and the buffers fit under a memlock limit of 8 MiB.
            Metric::Bandwidth => Spec {
                sizes: vec![256 << 10],
                queues: 2,
                depth: 16,
                length: Length::Seconds(self.duration),
                ..Spec::new(Test::WriteBw)
            },
            // A time and not a count, so that a path with a dreadful latency does not hold up the check.
            Metric::Latency => Spec { length: Length::Seconds(1), ..Spec::new(Test::WriteLat) },
        };
        Spec { pkey: self.pkey, sl: self.sl, traffic_class: self.tos, ..plain }
    }

    /// The first line, which says what is checked and why those.
    fn scope(&self, hosts: Option<&[String]>) -> String {
        let Some(hosts) = hosts else {
            return "Checking this host's adapters, since no hosts are configured or given with --hosts".into();
        };
        let source = if self.hosts.hosts.is_some() { "" } else { " from the configuration" };
        let names = hostlist::compress(hosts.iter().map(String::as_str));
        format!("Checking {}{source}: {names}", count(hosts.len(), "host"))
    }

    /// Drops the ports that -d does not name. A host left with none has failed.
    fn narrow(&self, host_infos: &mut HostInfos) {
        if self.ib_dev.is_empty() {
            return;
        }
        for (_, info) in host_infos.iter_mut() {
            let Ok(found) = info else { continue };
            found.ports.retain(|port| self.ib_dev.iter().any(|name| port.is_called(name)));
            if found.ports.is_empty() {
                *info = Err(Error::Unreachable(format!("it has no {}", self.ib_dev.join(" or "))));
            }
        }
    }
}

/// Measures on the hosts' own adapters. The tests have a model in its place.
struct RealHosts<'a> {
    fleet: &'a Fleet,
    args: &'a Args,
}

impl Bench for RealHosts<'_> {
    fn measure(&self, metric: Metric, ends: [&Endpoint; 2]) -> Result<(f64, Framing)> {
        let measurement = self.fleet.measure(ends.map(Endpoint::selection), &self.args.spec(metric))?;
        let row = measurement.rows.first().ok_or_else(|| Error::Failed("the run gave no figure".into()))?;
        Ok((row.headline(), Framing { mtu: measurement.route.mtu, grh: measurement.route.grh }))
    }
}

/// Says whether the fabric passed.
pub fn run(args: &Args, context: &Context) -> Result<bool> {
    args.spec(Metric::Bandwidth).validate()?;
    let list = args.hosts.hosts.as_ref().or(context.configured_hosts.as_ref());
    let hosts = list.map(|list| fleet::names(list)).transpose()?;
    let earlier = args.since.as_deref().map(Report::load).transpose()?;
    if let Some(path) = &args.save {
        report::can_save(path)?;
    }
    if args.dry_run && hosts.is_none() {
        return burn_in::show_for_fabric(context);
    }

    let scope = args.scope(hosts.as_deref());
    if context.json {
        remark(&scope);
    } else {
        print_line(&scope);
    }
    let progress = if context.json { Progress::hidden() } else { Progress::shown() };
    let (fleet, mut host_infos) = match &hosts {
        Some(hosts) => Fleet::start(hosts, args.hosts.commands()?, &progress),
        None => Fleet::local()?,
    };
    args.narrow(&mut host_infos);
    host::require_one(&host_infos)?;
    progress.stage("Checking the links", host_infos.len());
    let mut findings = host::audit(&host_infos);
    let (endpoints, left_out) = endpoint::usable(&host_infos, !args.ib_dev.is_empty());
    if endpoints.is_empty() {
        let reasons: Vec<_> = findings.iter().take(3).map(|finding| finding.message.as_str()).collect();
        return Err(Error::Unreachable(format!("no port can carry traffic. {}", reasons.join("; "))));
    }
    let bench = RealHosts { fleet: &fleet, args };
    if let Some(seconds) = args.burn_in {
        // The rest of the audit is about speed, which a burn-in does not judge.
        findings.retain(|finding| finding.severity == Severity::Error);
        findings.extend(left_out);
        return burn_in::run(seconds, context, &bench, &endpoints, findings, progress);
    }
    let (trials, more) =
        verdict::examine(&mut PairTester::new(&endpoints, &bench, context.manager, args.limits, &progress));
    drop(progress);
    drop(fleet);

    findings.extend(more.into_iter().chain(left_out));
    let mut report = Report::new(trials, findings);
    if let Some(earlier) = &earlier {
        report.compare(earlier);
    }
    report.findings.sort_by_key(|finding| finding.severity);
    if context.json {
        print_json(&report);
    } else {
        report.show();
    }
    if let Some(path) = &args.save {
        report.save(path)?;
    }
    Ok(faults(&report.findings) == 0)
}
