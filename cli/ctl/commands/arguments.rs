//! The arguments that several commands share.

use std::time::Duration;

use sm_api::{Moment, Scope};
use sm_daemon::control::moment;

#[derive(Debug, clap::Args)]
pub struct OnePort {
    /// Such as leaf01/7. While the link is up, either end will do
    #[arg(value_name = "NODE/PORT")]
    pub port: String,
}

#[derive(Debug, clap::Args)]
pub struct Ends {
    /// A server, a node, or NODE/PORT
    #[arg(value_name = "A")]
    pub from: String,
    /// The other end, named in the same way
    #[arg(value_name = "B")]
    pub to: String,
}

#[derive(Debug, clap::Args)]
pub(super) struct PeriodArgs {
    /// From this long ago, such as 12h or 7d, or from a time such as 2026-03-01T22:00Z [default: all that is kept]
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Moment>,
    /// Up to this long ago, or up to a time [default: now]
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Moment>,
}

impl PeriodArgs {
    pub fn scope(&self, node: Option<String>) -> Scope {
        Scope { since: self.since, until: self.until, node, hosts: None }
    }
}

/// Parses an `--interval`.
pub(super) fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.25..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| "give a number of seconds from 0.25 to 86400".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_is_a_sane_number_of_seconds() {
        assert_eq!(seconds("0.5"), Ok(Duration::from_millis(500)));
        assert!(["0", "-1", "NaN", "inf", "1e30", "5m", ""].iter().all(|text| seconds(text).is_err()));
    }
}
