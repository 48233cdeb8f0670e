//! The values that a file and the flags give, each with its place, and the configuration that they add up to.

use std::time::Duration;

use mad_wire::Key;
use rsm_text::{Diagnostic, Source};
use sm_routing::Options;

use crate::options::{Draft, ENGINES};
use crate::report::{Report, Span};
use crate::{Config, Congestion, qos};

const SECOND: Duration = Duration::from_secs(1);

/// Where an assignment was written.
#[derive(Clone, Debug)]
pub(crate) enum Origin {
    RsmToml(Span),
    OpensmConf(Span),
    Flag,
}

/// One value for one setting.
#[derive(Clone)]
pub(crate) struct Assignment {
    pub key: String,
    pub value: String,
    /// The key or flag as its author wrote it.
    pub written: String,
    pub origin: Origin,
}

impl Assignment {
    /// Reports at the place where this was written, which is in `source` unless it is a flag.
    pub fn report(&self, source: Option<&Source>, diagnostic: Diagnostic, report: &mut Report) {
        match (&self.origin, source) {
            (Origin::RsmToml(span) | Origin::OpensmConf(span), Some(source)) => {
                report.at(source, span.clone(), diagnostic);
            }
            _ => report.add(diagnostic),
        }
    }
}

/// `options` with the engines of a list as `-R` takes it, and the warnings about that list.
pub fn with_engines(options: &Options, list: &str) -> Result<(Options, Vec<Diagnostic>), Vec<Diagnostic>> {
    let flag = Assignment { key: ENGINES.into(), value: list.into(), written: "-R".into(), origin: Origin::Flag };
    let mut report = Report::default();
    let Options { engines, no_fallback, .. } =
        Assignments { list: vec![flag], source: None }.apply(&mut report).routing;
    report.finish(Options { engines, no_fallback, ..options.clone() })
}

/// All the assignments of a configuration. Where several have one key, the last decides.
pub(crate) struct Assignments<'a> {
    pub list: Vec<Assignment>,
    /// The file that those which are not flags come from.
    pub source: Option<&'a Source>,
}

impl Assignments<'_> {
    pub fn get(&self, key: &str) -> Option<&Assignment> {
        self.list.iter().rfind(|assignment| assignment.key == key)
    }

    /// Reports at the assignment that decides `key`.
    pub fn report(&self, key: &str, diagnostic: Diagnostic, report: &mut Report) {
        match self.get(key) {
            Some(assignment) => assignment.report(self.source, diagnostic, report),
            None => report.add(diagnostic),
        }
    }

    /// The configuration, without the contents of the files that it names.
    pub fn apply(&self, report: &mut Report) -> Config {
        let mut draft = Draft::default();
        for assignment in &self.list {
            if let Err(help) = draft.set(&assignment.key, &assignment.value) {
                let error = Diagnostic::error(format!("bad value for `{}`", assignment.written)).help(help);
                assignment.report(self.source, error, report);
            }
        }
        let Draft { mut config, qos, congestion, foreign_engines } = draft;
        if !foreign_engines.is_empty() {
            let message = format!("rsm has no routing engine {}: it routes with `auto`", foreign_engines.join(" or "));
            let help = "routes will differ and will be static, with no adaptive routing. `rsmctl plan` shows them";
            self.report(ENGINES, Diagnostic::warning(message).help(help), report);
            report.note_lost(&format!("routing_engine {}", foreign_engines.join(",").replace('`', "")));
        }
        config.qos = config.policy.qos.then(|| qos.finish());
        let is_table = |assignment: &&Assignment| qos::keys().any(|key| key == assignment.key);
        if config.qos.is_none()
            && let Some(table) = self.list.iter().find(is_table)
        {
            let warning = Diagnostic::warning("the QoS tables have no effect, because QoS is off");
            let help = "turn it on with -Q, `qos TRUE` in opensm.conf, or `enabled = true` under [qos]";
            table.report(self.source, warning.help(help), report);
        }
        self.apply_congestion(congestion, &mut config, report);
        self.fit_m_key_lease_to_sweeps(&mut config, report);
        config
    }

    /// Warns of each value that devices will not act on.
    fn apply_congestion(&self, congestion: Congestion, config: &mut Config, report: &mut Report) {
        if config.congestion.is_none() {
            let first = self.list.iter().find(|assignment| assignment.key.starts_with("congestion."));
            if let Some(first) = first
                && congestion != Congestion::default()
            {
                let warning =
                    Diagnostic::warning("the settings of congestion control have no effect, because it is off");
                let help =
                    "turn it on with `congestion_control TRUE` in opensm.conf, or `enabled = true` under [congestion]";
                first.report(self.source, warning.help(help), report);
            }
            return;
        }
        for (key, bits) in congestion.left_out() {
            let written = self.get(key).map_or(key, |assignment| &assignment.written);
            let warning =
                Diagnostic::warning(format!("`{written}` has no effect, because the control map leaves it out"));
            self.report(key, warning.help(format!("add the bits {bits:#x} to that map")), report);
        }
        config.congestion = Some(congestion);
    }

    /// A port drops its protection when a wrong key is not followed by the right one within the lease.
    fn fit_m_key_lease_to_sweeps(&self, config: &mut Config, report: &mut Report) {
        let keys = &mut config.keys;
        let interval = &mut config.manager.sweep_interval;
        if keys.m_key == Key(0) || keys.m_key_protection == 0 || keys.m_key_lease == 0 {
            return;
        }
        let lease = SECOND * keys.m_key_lease.into();
        let change = match *interval {
            Some(every) if every < lease => return,
            Some(every) if every.as_secs() < 0xffff => {
                keys.m_key_lease = every.as_secs() as u16 + 1;
                format!("the lease is raised to {} s", keys.m_key_lease)
            }
            _ => {
                let every = (lease - SECOND).max(SECOND / 2);
                *interval = Some(every);
                format!("rsm sweeps every {every:?}")
            }
        };
        let warning = Diagnostic::warning(format!("the M_Key lease would run out between sweeps, so {change}"));
        self.report("keys.m_key_lease", warning.help("make the lease longer than the sweep interval"), report);
    }
}
