//! TOML with the place of every key and value.

use rsm_text::{Diagnostic, Source};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::report::{Report, Span, line_around};
use crate::value::{integer, trim, without_comment};

const VERSION: u64 = 1;
/// The parser takes up to fifty bytes of memory for each byte of text.
const TOML_LIMIT: usize = 16 << 20;

pub(crate) type Value<'a> = Spanned<DeValue<'a>>;

/// Tells rsm.toml from OpenSM's two formats, which have no `[section]` and do not begin with `key = value`.
pub(crate) fn is_toml(source: &Source) -> bool {
    let mut lines =
        source.lines().map(|(_, line)| trim(without_comment(line))).filter(|line| !line.is_empty()).peekable();
    // A partition's rule also begins with `name=`, but goes on to a colon outside quotes.
    let assigns = |line: &&str| {
        line.split_once('=').is_some_and(|(key, value)| {
            let key = trim(key);
            let value = trim(value);
            let one_word = key.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
            let plain = (key == "version" || key.contains('.')) && !value.contains([':', ',']);
            one_word && (plain || value.starts_with(['"', '\'', '[', '{']))
        })
    };
    lines.peek().is_some_and(assigns) || lines.any(|line| line.starts_with('['))
}

/// The whole file, if its syntax is valid and its version is one that this release reads.
pub(crate) fn parse<'a>(source: &'a Source, report: &mut Report) -> Option<DeTable<'a>> {
    if source.text.len() > TOML_LIMIT {
        let message = format!("{} is larger than the limit of {} MiB for TOML", source.name, TOML_LIMIT >> 20);
        report.add(Diagnostic::error(message).help("keep this many partitions in a partitions.conf"));
        return None;
    }
    let table = match DeTable::parse(&source.text) {
        Ok(table) => table.into_inner(),
        Err(error) => {
            report_syntax(source, &error, report);
            return None;
        }
    };
    let Some(version) = table.get("version") else { return Some(table) };
    let error = match scalar(version).as_deref().and_then(integer) {
        Some(VERSION) => return Some(table),
        Some(newer) if newer > VERSION => {
            Diagnostic::error(format!("this file has version {newer}, and this rsm reads version {VERSION}"))
                .help("upgrade rsm, or use the file that was written for this release")
        }
        _ => Diagnostic::error("bad value for `version`").help(format!("write version = {VERSION}")),
    };
    report.at(source, version.span(), error);
    None
}

fn report_syntax(source: &Source, error: &toml::de::Error, report: &mut Report) {
    let span = error.span().unwrap_or(0..0);
    let help = match &source.text[line_around(&source.text, span.start)] {
        line if line.contains(['\u{a0}', '\u{200b}']) => "retype this line: it has a no-break or invisible space",
        line if line.starts_with("```") => "take out this Markdown fence",
        _ => "write `key = value`, with text and times in straight double quotes and each key once",
    };
    let error = Diagnostic::error(format!("this is not valid TOML: {}", error.message())).help(help);
    let before = &source.text[..source.text.floor_char_boundary(span.start)];
    let section = before.lines().rev().map(trim).find(|line| line.starts_with('['));
    // A line outside any section, or in one such as `[keys]`, may hold a secret.
    if section.is_some_and(|section| !section.to_ascii_lowercase().contains("key")) {
        report.at(source, span, error);
    } else {
        report.at_unquoted(source, span, error);
    }
}

/// A single value as text. Integers may use all 64 bits, as GUIDs and keys do.
pub(crate) fn scalar(value: &Value) -> Option<String> {
    match value.get_ref() {
        DeValue::String(text) => Some(trim(text).into()),
        DeValue::Integer(number) => {
            Some(match (number.radix(), u64::from_str_radix(number.as_str(), number.radix())) {
                (16, _) => format!("0x{}", number.as_str()),
                (_, Ok(value)) => value.to_string(),
                (_, Err(_)) => "out of range".into(),
            })
        }
        DeValue::Float(number) => Some(number.as_str().into()),
        DeValue::Boolean(truth) => Some(truth.to_string()),
        _ => None,
    }
}

/// The text of a `[[partition]]` from its header to its last group, split into its own lines and those of any other
/// section, such as `[keys]`, that stands between them.
pub(crate) fn split_table(text: &str) -> (String, String) {
    let mut own = String::new();
    let mut other = String::new();
    let mut is_own = true;
    for line in text.split_inclusive('\n') {
        if trim(line).starts_with('[') {
            is_own = trim(line).starts_with("[[");
        }
        if is_own { own += line } else { other += line }
    }
    (own, other)
}

/// Each key, its place and its value, in the file's order.
pub(crate) fn fields<'t, 'a>(table: &'t DeTable<'a>) -> Vec<(&'t str, Span, &'t Value<'a>)> {
    let mut fields: Vec<_> = table.iter().map(|(key, value)| (key.get_ref().as_ref(), key.span(), value)).collect();
    fields.sort_by_key(|field| field.1.start);
    fields
}
