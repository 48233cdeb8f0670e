//! The files that shape the SA's answers: the QoS policy and the prefix routes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rsm_text::{Diagnostic, Source};

use super::{Loader, NOT_IN_THE_COPY, Store, is_chosen};
use crate::assignments::Assignments;
use crate::options::{PREFIX_ROUTES_FILE, QOS_POLICY_FILE};
use crate::report::Report;
use crate::sources::Role;
use crate::{Config, QosPolicy, Search, prefix_routes, qos_policy};

/// A policy and its warnings, or its error. There is no policy in a file that has only comments. `config` has the
/// partitions and the tables that the policy is checked against.
pub fn parse_qos_policy(
    source: &Source,
    config: &Config,
) -> Result<(Option<QosPolicy>, Vec<Diagnostic>), Vec<Diagnostic>> {
    let mut report = Report::default();
    let policy = qos_policy::read(source, &config.policy, config.qos.as_ref(), &mut report);
    report.finish(policy)
}

impl Loader<'_> {
    pub(super) fn qos_policy(&mut self, config: &mut Config, assignments: &Assignments) {
        if config.qos.is_none() {
            if assignments.get(QOS_POLICY_FILE).is_some_and(is_chosen) {
                let warning = Diagnostic::warning("the QoS policy has no effect, because QoS is off");
                let help = "turn it on with -Q, `qos TRUE` in opensm.conf, or `enabled = true` under [qos]";
                assignments.report(QOS_POLICY_FILE, warning.help(help), &mut self.report);
            }
            return;
        }
        let Some(source) = self.open_optional(Role::QosPolicy, QOS_POLICY_FILE, "qos-policy.conf", assignments) else {
            return;
        };
        config.qos_policy =
            qos_policy::read(&source, &config.policy, config.qos.as_ref(), &mut self.report).map(Arc::new);
        if config.qos_policy.is_none() {
            self.drop_empty_file(Role::QosPolicy, &source);
        }
    }

    pub(super) fn prefix_routes(&mut self, config: &mut Config, assignments: &Assignments) {
        let opened = self.open_optional(Role::PrefixRoutes, PREFIX_ROUTES_FILE, "prefix-routes.conf", assignments);
        let Some(source) = opened else { return };
        config.sa.prefix_routes = prefix_routes::read(&source, &mut self.report);
        if config.sa.prefix_routes.is_empty() {
            self.drop_empty_file(Role::PrefixRoutes, &source);
        }
    }

    /// A file that says nothing is not in use, so it may be deleted. One that was in use must not be emptied by
    /// accident: a comment in it shows that its author means it.
    fn drop_empty_file(&mut self, role: Role, source: &Source) {
        if self.previous().is_some_and(|previous| previous.get(role).is_some()) {
            self.report.refuse_empty(source);
        }
        if source.text.trim().is_empty() {
            let warning = Diagnostic::warning(format!("{} is empty, so rsm runs without it", source.name));
            self.report.add(warning.help("restore it, or write a comment in it if it is meant to say nothing"));
        }
        self.sources.discard(role);
    }

    /// A file that OpenSM runs without. It is the one that `key` names, or else the first with the usual name. Its
    /// absence is an error only if it was in use.
    fn open_optional(&mut self, role: Role, key: &str, usual: &str, assignments: &Assignments) -> Option<Source> {
        let named = assignments.get(key);
        if let Some(named) = named.filter(|named| is_chosen(named)) {
            let problem = match self.store {
                Store::Disk(search) if !search.expects(Path::new(&named.value)) => {
                    Some(("does not exist", "create the file, or correct its path"))
                }
                Store::Saved(saved) if saved.get(role).is_none() => Some(("is not read", NOT_IN_THE_COPY)),
                _ => None,
            };
            if let Some((problem, help)) = problem {
                let warning = Diagnostic::warning(format!("{} {problem}, so rsm runs without it", named.value));
                named.report(assignments.source, warning.help(help), &mut self.report);
                self.report.note_lost(&named.written);
                return None;
            }
        }
        let chosen = named.filter(|named| is_chosen(named)).map(|named| PathBuf::from(&named.value));
        let find = |search: &Search| {
            let stock = named.and_then(|named| search.locate(Path::new(&named.value)));
            chosen.or_else(|| stock.into_iter().chain(search.usual(usual, usual)).find(|path| search.expects(path)))
        };
        self.open(role, find).unwrap_or_else(|error| {
            assignments.report(key, error, &mut self.report);
            None
        })
    }
}
