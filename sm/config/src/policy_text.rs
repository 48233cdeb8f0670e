//! A policy as text that any manager reads alike, and that holds nothing but partitions.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use mad_wire::{Guid, PKey};
use rsm_text::{Diagnostic, Source};
use serde::{Deserialize, Serialize};

use crate::partitions::{self, Rule};
use crate::report::Report;
use crate::value::{self, trim};
use crate::{Policy, document};

/// A whole partitions.conf, or the `[[partition]]` tables of an rsm.toml without its settings and keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyText {
    pub text: Arc<str>,
    /// The P_Keys of the partitions that name none, since those depend on what came before.
    pub generated: BTreeMap<String, PKey>,
}

/// The open default.
impl Default for PolicyText {
    fn default() -> Self {
        PolicyText { text: partitions::OPEN_CONF.into(), generated: BTreeMap::new() }
    }
}

impl PolicyText {
    /// `pkeys` has the partition of each rule.
    pub(crate) fn of(source: &Source, rules: &[Rule], pkeys: &[PKey]) -> PolicyText {
        let mut generated = BTreeMap::new();
        for (rule, &pkey) in rules.iter().zip(pkeys) {
            if let (Some(name), None) = (&rule.name, rule.pkey) {
                generated.insert(name.clone(), pkey);
            }
        }
        let text = if document::is_toml(source) { tables_alone(source, rules).into() } else { source.text[..].into() };
        PolicyText { text, generated }
    }

    /// Like [`crate::parse_policy`], and also gives the text to keep.
    pub fn read(source: &Source, base: &Policy) -> Result<(PolicyText, Policy, Vec<Diagnostic>), Vec<Diagnostic>> {
        let mut report = Report::default();
        let rules = partitions::read(source, &mut report);
        partitions::require_rules(source, &rules, &mut report);
        let built = partitions::build(source, &rules, base, &base.pkeys(), &mut report);
        let (built, notes) = report.finish(built)?;
        Ok((PolicyText::of(source, &rules, &built.pkeys), built.policy, notes))
    }

    pub fn source(&self) -> Source {
        Source { name: "the shared policy".into(), text: self.text.to_string() }
    }

    pub fn is_toml(&self) -> bool {
        document::is_toml(&self.source())
    }

    /// `base` gives everything but the partitions.
    pub fn parse(&self, base: &Policy) -> Result<Policy, Diagnostic> {
        let source = self.source();
        let mut report = Report::default();
        let rules = partitions::read(&source, &mut report);
        partitions::require_rules(&source, &rules, &mut report);
        let built = partitions::build(&source, &rules, base, &self.generated, &mut report);
        report.first_error()?;
        Ok(built.policy)
    }

    /// The comment of each port that has a line to itself. `rsmctl partitions add` puts the port's name there.
    pub fn comments(&self) -> HashMap<Guid, &str> {
        let mut comments = HashMap::new();
        for (code, comment) in self.text.lines().filter_map(|line| line.split_once('#')) {
            let item = trim(code).trim_end_matches([',', ';', ' ']);
            let word = item.split_once('=').map_or(item, |(word, _)| word).trim_matches(['"', '\'', ' ']);
            if let Some(guid) = value::guid(word)
                && !item.contains([',', ':'])
            {
                comments.insert(guid, trim(comment));
            }
        }
        comments
    }
}

/// Reads a partitions.conf, or the partitions of an rsm.toml. `base` gives everything but the partitions, and a
/// partition that names no P_Key keeps the one that it has there.
pub fn parse_policy(source: &Source, base: &Policy) -> Result<(Policy, Vec<Diagnostic>), Vec<Diagnostic>> {
    PolicyText::read(source, base).map(|(_, policy, notes)| (policy, notes))
}

/// The `[[partition]]` tables of an rsm.toml, as a file of their own.
fn tables_alone(source: &Source, rules: &[Rule]) -> String {
    let mut tables = rules.iter().map(|rule| &source.text[rule.extent.clone()]).peekable();
    if tables.peek().is_some_and(|first| first.starts_with('{')) {
        return format!("version = 1\npartition = [\n{}\n]\n", tables.collect::<Vec<_>>().join(",\n"));
    }
    let mut text = String::from("version = 1\n");
    for table in tables {
        text.push('\n');
        text += document::split_table(table).0.trim_end();
        text.push('\n');
    }
    text
}
