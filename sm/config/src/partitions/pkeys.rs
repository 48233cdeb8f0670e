//! The P_Key of each rule.
//!
//! A rule without one continues the partition of its name, or gets the next free key. OpenSM looks only at the rules
//! above, and so may give it the key of an unrelated partition further down. Here such a key is not free.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use mad_wire::PKey;
use rsm_text::{Diagnostic, Source};

use super::Rule;
use crate::report::Report;

/// Finds P_Keys for the rules that name none.
struct Generator<'a> {
    /// The keys that the file spells out, each with the name in its first rule.
    written: HashMap<PKey, Option<&'a str>>,
    /// The keys of the last policy, by name and as a set.
    kept: &'a BTreeMap<String, PKey>,
    reserved: HashSet<PKey>,
    /// By the rules so far.
    used: HashSet<PKey>,
    untried: Range<u16>,
}

impl Generator<'_> {
    /// The key that the partition had before if that is free, or else one that no partition had.
    fn generate(&mut self, name: Option<&str>) -> Option<PKey> {
        let is_free = |pkey: &PKey| {
            !self.used.contains(pkey) && self.written.get(pkey).is_none_or(|owner| name.is_some() && *owner == name)
        };
        // The saved copy may have been edited.
        let before = name.and_then(|name| self.kept.get(name)).map(|pkey| pkey.base());
        let before = before.filter(|pkey| pkey.is_valid() && is_free(pkey));
        before.or_else(|| self.untried.by_ref().map(PKey).find(|pkey| is_free(pkey) && !self.reserved.contains(pkey)))
    }
}

fn announce(generated: Option<PKey>) -> Diagnostic {
    match generated {
        Some(pkey) => Diagnostic::note(format!("this partition names no P_Key, and gets {pkey}"))
            .help(format!("write `={pkey}` after its name, so that every manager gives it the same one")),
        None => Diagnostic::error("no P_Key is left for this partition").help("a subnet has 32,767"),
    }
}

/// `kept` has the P_Keys that partitions had before, by name.
pub(super) fn assign(source: &Source, rules: &[Rule], kept: &BTreeMap<String, PKey>, report: &mut Report) -> Vec<PKey> {
    let mut generator = Generator {
        written: rules.iter().rev().filter_map(|rule| Some((rule.pkey?, rule.name.as_deref()))).collect(),
        kept,
        reserved: kept.values().copied().collect(),
        used: HashSet::from([PKey::DEFAULT]),
        untried: 1..PKey::DEFAULT.0,
    };
    let mut lowest_by_name = HashMap::from([("Default", PKey::DEFAULT)]);
    let mut pkeys = Vec::with_capacity(rules.len());
    for rule in rules {
        let name = rule.name.as_deref();
        let pkey = rule.pkey.or_else(|| lowest_by_name.get(name?).copied()).unwrap_or_else(|| {
            let generated = generator.generate(name);
            report.at(source, rule.head.clone(), announce(generated));
            generated.unwrap_or(PKey::EMPTY)
        });
        let is_first_rule = generator.used.insert(pkey);
        if is_first_rule && let Some(name) = name {
            lowest_by_name.entry(name).and_modify(|lowest| *lowest = pkey.min(*lowest)).or_insert(pkey);
        }
        pkeys.push(pkey);
    }
    pkeys
}
