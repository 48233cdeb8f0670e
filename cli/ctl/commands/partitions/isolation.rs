//! `rsmctl partitions isolation`.

use rsm_text::{Severity, count, printable};
use sm_api::{EnforcementCounts, Isolation, MKeyCounts, Request, host_list};

use crate::ctl::formatting::{self, Summary};
use crate::ctl::{Outcome, Session};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The tenants' partitions, by name or P_Key. One is compared with every other, and several with each other
    /// [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Also exit with 1 for a warning, such as a port with no M_Key or no enforcement
    #[arg(long)]
    strict: bool,
}

pub(super) fn run(session: &Session, Args { names, strict }: Args) -> Outcome {
    let isolation: Isolation = session.ask(&Request::Isolation { names })?;
    session.show(&isolation, render)?;
    Ok(isolation.isolated && !(strict && count_findings(&isolation, Severity::Warning) > 0))
}

fn count_findings(isolation: &Isolation, severity: Severity) -> usize {
    isolation.findings.iter().filter(|finding| finding.severity == severity).count()
}

/// The counts that are not zero, each with its words.
fn shares(counts: &[(usize, &str)], noun: &str) -> String {
    let present = counts.iter().filter(|(number, _)| *number > 0);
    let shares: Vec<String> = present.map(|&(number, words)| format!("{words} on {}", count(number, noun))).collect();
    if shares.is_empty() { format!("no {noun} was read") } else { shares.join("; ") }
}

fn render(isolation: &Isolation) -> String {
    let Isolation { tenants, default_partition: default, .. } = isolation;
    let mut summary = Summary::default();
    summary.line("Read at", &isolation.read_at);
    summary.line("Policy", isolation.file.as_deref().unwrap_or("the policy in force"));
    let members = tenants.iter().map(|tenant| tenant.ports_read).sum();
    summary.line("Compared", format!("{} with {}", count(tenants.len(), "tenant"), count(members, "member")));
    let full = if default.full.is_empty() { "none".into() } else { host_list(&default.full) };
    summary.line("Default", format!("full: {full}; limited: {}", count(default.limited_count, "port")));
    let EnforcementCounts { both_ways, one_way, off } = isolation.enforcement;
    summary.line("Enforcement", shares(&[(both_ways, "both ways"), (one_way, "one way"), (off, "off")], "host link"));
    let MKeyCounts { protected, readable, other, none } = isolation.m_key;
    let m_keys = [(protected, "protected"), (readable, "readable"), (other, "another"), (none, "none")];
    summary.line("M_Key", shares(&m_keys, "port"));
    let away = tenants.iter().filter(|tenant| !tenant.absent.is_empty());
    summary.lines("Absent", away.map(|tenant| format!("{}: {}", printable(&tenant.name), tenant.absent.join(", "))));
    summary.lines("Not read", isolation.unread.iter().map(|unread| format!("{}: {}", unread.port, unread.reason)));
    let findings = formatting::problems(&isolation.findings);
    format!("{}\n{findings}{}{}\n", summary.text(), if findings.is_empty() { "" } else { "\n" }, verdict(isolation))
}

fn verdict(isolation: &Isolation) -> String {
    let compared = format!("{} of tenants compared", count(isolation.pair_count as usize, "pair"));
    let mut verdict = match (isolation.open_pair_count, count_findings(isolation, Severity::Error)) {
        (open @ 1.., _) => {
            format!(
                "NOT ISOLATED: members of different tenants can talk to each other ({compared}, {open} not isolated)."
            )
        }
        (0, errors @ 1..) => format!("NOT ISOLATED: {} above.", count(errors, "error")),
        (0, 0) if isolation.findings.iter().any(|finding| finding.kind == "no_pairs") => {
            "CANNOT TELL: no pair of tenants was compared.".into()
        }
        (0, 0) if !isolation.isolated => {
            format!("CANNOT TELL: of the ports that were read, none can talk to another tenant ({compared}).")
        }
        (0, 0) => format!("Isolated: no member of one tenant can talk to a member of another ({compared})."),
    };
    if !isolation.unread.is_empty() {
        verdict += &format!(" {} could not be read.", count(isolation.unread.len(), "port"));
    }
    if let warnings @ 1.. = count_findings(isolation, Severity::Warning)
        && isolation.isolated
    {
        verdict += &format!(" A host could undo that: see {} above.", count(warnings, "warning"));
    }
    verdict
}
