//! The settings of rsm.toml.

use std::path::Path;

use rsm_text::{Diagnostic, Source};
use toml::de::DeTable;

use crate::assignments::{Assignment, Origin};
use crate::document::{Value, fields, scalar};
use crate::options::{ENGINES, KEYS, PATHS, is_terminal, names_under, suggest_key};
use crate::report::{Report, quoted};
use crate::{congestion, opensm};

pub(crate) fn read(source: &Source, document: &DeTable, report: &mut Report) -> Vec<Assignment> {
    let mut assignments = Vec::new();
    read_section(source, "", document, &mut assignments, report);
    assignments
}

fn read_section(
    source: &Source,
    prefix: &str,
    table: &DeTable,
    assignments: &mut Vec<Assignment>,
    report: &mut Report,
) {
    let known = names_under(prefix);
    for (name, span, value) in fields(table) {
        let key = format!("{prefix}{name}");
        if report.has_too_many_errors() {
            return;
        } else if !known.contains(&name) {
            // A misspelt name gives no sign of whether its value is a key.
            let error =
                Diagnostic::error(format!("unknown key {}", quoted(&key))).help(help_for_unknown_key(name, &known));
            report.at_unquoted(source, span, error);
        } else if KEYS.contains(&key) {
            match value_as_text(source, &key, value) {
                Some(text) => {
                    let origin = Origin::RsmToml(value.span());
                    assignments.push(Assignment { written: key.clone(), key, value: text, origin });
                }
                None => {
                    let error = Diagnostic::error(format!("bad value for `{key}`")).help("write a single value");
                    report.at(source, span, error);
                }
            }
        } else if name != "partition"
            && let Some(table) = value.get_ref().as_table()
        {
            read_section(source, &format!("{key}."), table, assignments, report);
        } else if !matches!(key.as_str(), "version" | "partition") {
            let help = format!("write [{key}] on a line of its own, and its keys below");
            report.at(source, span, Diagnostic::error(format!("`{key}` is a section")).help(help));
        }
    }
}

fn help_for_unknown_key(name: &str, known: &[&str]) -> String {
    let is_own_name = KEYS.iter().any(|key| key.rsplit('.').next() == Some(name));
    if !is_own_name && let Some((section, key)) = opensm::own_name(name).and_then(|key| key.rsplit_once('.')) {
        return format!("write `{key}` under [{section}]");
    }
    suggest_key(name, known).unwrap_or_else(|| format!("write one of {}", known.join(", ")))
}

/// A list becomes its items with commas between them, and a path starts from the file's own folder.
fn value_as_text(source: &Source, key: &str, value: &Value) -> Option<String> {
    let is_list = matches!(key, ENGINES | "perf.hosts") || key.contains(".vlarb_") || key.ends_with(".sl_to_vl");
    let is_list = is_list || key.starts_with("ports.link_") || congestion::LISTS.contains(&key);
    if is_list && let Some(list) = value.get_ref().as_array() {
        return Some(list.iter().map(scalar).collect::<Option<Vec<_>>>()?.join(","));
    }
    let text = scalar(value)?;
    let is_path = PATHS.contains(&key) && !text.is_empty() && !is_terminal(&text);
    if is_path && let Some(folder) = Path::new(&source.name).parent() {
        return Some(folder.join(&text).display().to_string());
    }
    Some(text)
}
