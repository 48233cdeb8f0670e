//! Values in opensm.conf that rsm cannot use. OpenSM runs with any value, so rsm does too, unless the key protects
//! tenants or keys.

use std::collections::BTreeMap;

use rsm_text::{Diagnostic, Source};

use super::Settings;
use crate::assignments::Assignment;
use crate::report::Report;
use crate::sources::Role;
use crate::{Sources, document};

/// A line that is passed over.
pub(crate) struct BadValue {
    pub assignment: Assignment,
    pub help: String,
}

/// Whether going on without this key of rsm.toml could open a partition, drop a key, or manage the wrong subnet.
pub(super) fn is_protective(key: &str) -> bool {
    key.starts_with("keys.") || key.starts_with("policy.") || key == "manager.port"
}

/// The values that an earlier opensm.conf put in force, by rsm.toml's key.
fn values_in_force(previous: &Sources) -> BTreeMap<String, String> {
    let mut values = previous.kept_values.clone();
    if let Some((_, source)) = previous.get(Role::Settings)
        && !document::is_toml(&source)
    {
        let assignments = super::read(&source, &mut Report::default()).assignments;
        values.extend(assignments.into_iter().map(|assignment| (assignment.key, assignment.value)));
    }
    values
}

impl Settings {
    /// Warns of each bad value. The value that was in force stays, so that a typo in `lmc` renumbers no port. It gives
    /// the values that stay.
    pub fn pass_over_bad_values(
        &mut self,
        source: &Source,
        previous: Option<&Sources>,
        report: &mut Report,
    ) -> BTreeMap<String, String> {
        let mut kept = BTreeMap::new();
        if self.bad_values.is_empty() {
            return kept;
        }
        let in_force = previous.map(values_in_force).unwrap_or_default();
        for BadValue { assignment, help } in std::mem::take(&mut self.bad_values) {
            let earlier = in_force.get(&assignment.key);
            let instead = if earlier.is_some() { "the last good one stays" } else { "the default applies" };
            let warning = Diagnostic::warning(format!("bad value for `{}`, so {instead}", assignment.written));
            assignment.report(Some(source), warning.help(help), report);
            report.note_lost(&assignment.written);
            if let Some(value) = earlier {
                kept.insert(assignment.key.clone(), value.clone());
                self.assignments.push(Assignment { value: value.clone(), ..assignment });
            }
        }
        kept
    }
}
