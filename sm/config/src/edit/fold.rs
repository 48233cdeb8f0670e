//! Hiding the rules that some edits do not concern, so that each edit costs what its own partitions do.

use std::collections::HashSet;

use mad_wire::PKey;
use rsm_text::{Diagnostic, Source};

use super::{ParsedFile, splice};
use crate::partitions::Rule;
use crate::report::Span;
use crate::{Policy, value};

/// Begins the comment that stands for a run of hidden rules. Their number follows.
const MARK: &str = "#\u{2026}folded ";

/// A partition file in which comments stand for most of the rules.
///
/// Edit [`Folded::short`] as any other file, check each result with [`Folded::collides_with`], and then
/// [`Folded::unfold`] it. Only the whole text shows whether the edits clash with a hidden partition in other ways.
pub struct Folded<'a> {
    pub short: Source,
    runs: Vec<&'a str>,
    hidden: HashSet<PKey>,
}

impl<'a> Folded<'a> {
    /// Hides nothing.
    fn whole(source: &'a Source) -> Folded<'a> {
        Folded { short: source.clone(), runs: Vec::new(), hidden: HashSet::new() }
    }

    /// Keeps the partitions with these names or P_Keys visible, and those that an edit may need besides.
    pub fn around(source: &'a Source, partitions: &[&str]) -> Result<Folded<'a>, Diagnostic> {
        let rules = ParsedFile::rules_in(source)?;
        // A generated P_Key depends on every other rule.
        if rules.iter().any(|rule| rule.pkey.is_none()) || source.text.contains(MARK) {
            return Ok(Folded::whole(source));
        }
        let hidden = hideable(&source.text, &rules, partitions);
        let mut spans: Vec<Span> = Vec::new();
        let mut is_in_run = false;
        for rule in &rules {
            let is_hidden = rule.pkey.is_some_and(|pkey| hidden.contains(&pkey));
            if is_hidden && let Some(lines) = splice::own_lines(&source.text, &rule.extent) {
                match spans.last_mut() {
                    Some(run) if is_in_run => run.end = lines.end,
                    _ => spans.push(lines),
                }
            }
            is_in_run = is_hidden;
        }
        let runs = spans.iter().map(|span| &source.text[span.clone()]).collect();
        let marks = spans.into_iter().zip(0..).map(|(span, number)| (span, format!("{MARK}{number}\n"))).collect();
        Ok(Folded {
            short: Source { name: source.name.clone(), text: splice::replace(&source.text, marks) },
            runs,
            hidden,
        })
    }

    /// Whether an edit has given a new partition the P_Key of a hidden one.
    pub fn collides_with(&self, edited: &Policy) -> bool {
        edited.partitions.iter().any(|partition| self.hidden.contains(&partition.pkey))
    }

    /// Puts the hidden rules back into an edited text.
    pub fn unfold(&self, short: &str) -> String {
        let mut whole = String::with_capacity(short.len() + self.runs.iter().map(|run| run.len()).sum::<usize>());
        for line in short.split_inclusive('\n') {
            let number = line.trim_start().strip_prefix(MARK).and_then(|number| number.trim().parse::<usize>().ok());
            whole += number.and_then(|number| self.runs.get(number)).unwrap_or(&line);
        }
        whole
    }
}

/// The P_Keys of the partitions whose rules no edit of `partitions` can need.
fn hideable(text: &str, rules: &[Rule], partitions: &[&str]) -> HashSet<PKey> {
    let names: HashSet<String> = partitions.iter().map(|name| name.to_ascii_lowercase()).collect();
    let mut visible: HashSet<PKey> = partitions.iter().filter_map(|name| value::pkey(name).ok()).collect();
    visible.insert(PKey::DEFAULT);
    // A new partition gets the key after the highest, and its rule follows the last.
    visible.extend(rules.iter().filter_map(|rule| rule.pkey).filter(|pkey| *pkey != PKey::DEFAULT).max());
    visible.extend(rules.last().and_then(|rule| rule.pkey));
    for rule in rules {
        let may_be_meant = rule.name.as_ref().is_none_or(|name| names.contains(&name.to_ascii_lowercase()));
        let is_inline = text[rule.extent.clone()].starts_with('{');
        if may_be_meant || is_inline || splice::own_lines(text, &rule.extent).is_none() {
            visible.extend(rule.pkey);
        }
    }
    // With one to spare, removing the others never looks like removing the last partition.
    let spare = rules.iter().filter_map(|rule| rule.pkey).find(|pkey| !visible.contains(pkey));
    visible.extend(spare);
    rules.iter().filter_map(|rule| rule.pkey).filter(|pkey| !visible.contains(pkey)).collect()
}
