//! The settings of rsm.toml.

use std::path::Path;

use rsm_text::{Diagnostic, Source};
use toml::de::DeTable;

use crate::assignments::{Assignment, Origin};
use crate::document::{Value, fields, scalar};
use crate::options::{ENGINES, KEYS, PATHS, is_terminal};
use crate::report::{Report, nearest, quoted};
use crate::{congestion, opensm};

pub(crate) fn read(source: &Source, document: &DeTable, report: &mut Report) -> Vec<Assignment> {
    let mut assignments = Vec::new();
    section(source, "", document, &mut assignments, report);
    assignments
}

/// The keys and sections directly under `prefix`, which is empty or ends in a dot.
fn children(prefix: &str) -> Vec<&'static str> {
    let mut names: Vec<_> = KEYS.iter().filter_map(|key| key.strip_prefix(prefix)?.split('.').next()).collect();
    names.dedup();
    names.extend(["version", "partition"].iter().filter(|_| prefix.is_empty()));
    names
}

fn section(source: &Source, prefix: &str, table: &DeTable, assignments: &mut Vec<Assignment>, report: &mut Report) {
    let known = children(prefix);
    for (name, span, value) in fields(table) {
        let key = format!("{prefix}{name}");
        if report.is_hopeless() {
            return;
        } else if !known.contains(&name) {
            // A misspelt name gives no sign of whether its value is a key.
            let error = Diagnostic::error(format!("unknown key {}", quoted(&key))).help(cure(name, &known));
            report.at_unquoted(source, span, error);
        } else if KEYS.contains(&key) {
            match text(source, &key, value) {
                Some(text) => {
                    let origin = Origin::RsmToml(value.span());
                    assignments.push(Assignment { written: key.clone(), key, value: text, origin });
                }
                None => {
                    let error = Diagnostic::error(format!("bad value for `{key}`")).help("write a single value");
                    report.at(source, span, error);
                }
            }
        } else if let Some(table) = value.get_ref().as_table().filter(|_| name != "partition") {
            section(source, &format!("{key}."), table, assignments, report);
        } else if !matches!(key.as_str(), "version" | "partition") {
            let help = format!("write [{key}] on a line of its own, and its keys below");
            report.at(source, span, Diagnostic::error(format!("`{key}` is a section")).help(help));
        }
    }
}

fn cure(name: &str, known: &[&str]) -> String {
    let elsewhere = KEYS.iter().map(String::as_str).find(|key| key.rsplit('.').next() == Some(name));
    let elsewhere = elsewhere.or_else(|| opensm::own_name(name)).and_then(|key| key.rsplit_once('.'));
    match (elsewhere, nearest(name, known.iter().copied())) {
        (Some((section, key)), _) => format!("write `{key}` under [{section}]"),
        (_, Some(key)) => format!("did you mean `{key}`?"),
        _ => format!("write one of {}", known.join(", ")),
    }
}

/// A list becomes its items with commas between them, and a path starts from the file's own folder.
fn text(source: &Source, key: &str, value: &Value) -> Option<String> {
    let is_list = matches!(key, ENGINES | "perf.hosts") || key.contains(".vlarb_") || key.ends_with(".sl_to_vl");
    let is_list = is_list || key.starts_with("ports.link_") || congestion::LISTS.contains(&key);
    if let Some(list) = value.get_ref().as_array().filter(|_| is_list) {
        return Some(list.iter().map(scalar).collect::<Option<Vec<_>>>()?.join(","));
    }
    let text = scalar(value)?;
    let is_path = PATHS.contains(&key) && !text.is_empty() && !is_terminal(&text);
    let folder = Path::new(&source.name).parent().filter(|_| is_path);
    Some(folder.map(|folder| folder.join(&text).display().to_string()).unwrap_or(text))
}
