//! Changes to the text alone, which keep its comments and layout.

use mad_wire::{Guid, PKey};
use rsm_text::printable;

use super::NewPartition;
use crate::partitions::Rule;
use crate::report::{Span, line_around};
use crate::value::{trim, without_comment};
use crate::{Membership, document};

// The default partition in each format: open to all, or closed, so that hosts reach only the manager through it.
pub(super) const CLOSED_CONF: &str = "Default=0x7fff : ALL=limited, SELF=full ;\n";
pub(super) const OPEN_TOML: &str =
    "\n[[partition]]\nname = \"Default\"\npkey = 0x7fff\nipoib = true\nfull = [\"ALL\"]\n";
pub(super) const CLOSED_TOML: &str = "\n[[partition]]\nname = \"Default\"\npkey = 0x7fff\nlimited = [\"ALL\"]\n";

const INDENT: &str = "    ";

/// Replaces each span by its text. Spans may overlap.
pub(super) fn replace(text: &str, mut changes: Vec<(Span, String)>) -> String {
    changes.sort_by_key(|(span, _)| span.start);
    let mut result = String::with_capacity(text.len());
    let mut kept = 0;
    for (span, new) in changes {
        result += &text[kept..span.start.max(kept)];
        result += &new;
        kept = kept.max(span.end);
    }
    result + &text[kept..]
}

pub(super) fn insert(at: usize, new: impl Into<String>) -> (Span, String) {
    (at..at, new.into())
}

pub(super) fn delete(span: Span) -> (Span, String) {
    (span, String::new())
}

/// Where the blanks begin that come right before `at` on its line.
fn blanks_before(text: &str, at: usize) -> usize {
    text[..at].trim_end_matches(|c: char| c.is_whitespace() && c != '\n').len()
}

/// Where the blanks end that begin at `at`, within its line.
fn blanks_after(text: &str, at: usize) -> usize {
    text.len() - text[at..].trim_start_matches(|c: char| c.is_whitespace() && c != '\n').len()
}

/// The whole lines of `span`, with the comment at their end, if nothing else stands on them.
pub(super) fn own_lines(text: &str, span: &Span) -> Option<Span> {
    let start = blanks_before(text, span.start);
    let after = blanks_after(text, span.end);
    let ends = after == text.len() || text[after..].starts_with(['\n', '#']);
    let alone = ends && (start == 0 || text[..start].ends_with('\n'));
    alone.then(|| start..(line_around(text, after).end + 1).min(text.len()))
}

/// The first character from `at` that is neither blank nor in a comment.
fn next_code(text: &str, mut at: usize) -> usize {
    loop {
        at = text.len() - text[at..].trim_start().len();
        if !text[at..].starts_with('#') {
            return at;
        }
        at = line_around(text, at).end;
    }
}

/// A node chooses its own name, so it must not be able to end the comment or outgrow OpenSM's line.
fn comment(name: &str) -> String {
    let name: String = printable(trim(name)).chars().take(100).collect();
    if name.is_empty() { name } else { format!("  # {}", name.trim_end()) }
}

pub(super) fn append(text: &str, new: &str) -> String {
    format!("{text}{}{new}", if text.is_empty() || text.ends_with('\n') { "" } else { "\n" })
}

/// A rule without members.
pub(super) fn rule(name: &str, pkey: PKey, new: &NewPartition, is_toml: bool) -> String {
    if is_toml {
        let mtu = new.mtu.map(|mtu| format!("mtu = {mtu}\n")).unwrap_or_default();
        let ipoib = if new.ipoib { "ipoib = true\n" } else { "" };
        let exclusive = if new.exclusive { "exclusive = true\n" } else { "" };
        format!("\n[[partition]]\nname = \"{name}\"\npkey = {pkey}\n{exclusive}{ipoib}{mtu}")
    } else {
        let mtu = new.mtu.map(|mtu| format!(", mtu={}", mtu.0)).unwrap_or_default();
        let exclusive = if new.exclusive { ", exclusive" } else { "" };
        format!("{name}={pkey}{exclusive}{}{mtu} : ;\n", if new.ipoib { ", ipoib" } else { "" })
    }
}

/// Marks the partition of these rules as exclusive, or takes every such mark away.
pub(super) fn set_exclusive(text: &str, rules: &[&Rule], exclusive: bool, is_toml: bool) -> String {
    let mut changes = Vec::new();
    for (_, flag) in rules.iter().filter_map(|rule| rule.exclusive.clone()) {
        changes.push(if is_toml {
            (flag, exclusive.to_string())
        } else {
            delete(text[..flag.start].rfind(',').unwrap_or(flag.start)..flag.end)
        });
    }
    match rules.first() {
        Some(rule) if exclusive && !is_toml => changes.push(insert(rule.head.end, ", exclusive")),
        Some(rule) if exclusive && changes.is_empty() => {
            changes.push(insert(line_around(text, rule.tail).end, "\nexclusive = true"));
        }
        _ => {}
    }
    replace(text, changes)
}

/// Writes one member on each line after the rule's last item, and moves the `;` behind them.
pub(super) fn add_to_rule(text: &str, rule: &Rule, members: &[&(Guid, String)], membership: Membership) -> String {
    let mut lines = String::new();
    for (position, (guid, name)) in members.iter().enumerate() {
        let end = if position + 1 == members.len() { " ;" } else { "," };
        lines += &format!("\n{INDENT}{guid}={}{end}{}", membership.name(), comment(name));
    }
    let mut changes = Vec::new();
    let after_member = rule.entries.last().is_some_and(|entry| entry.span.end == rule.tail);
    if after_member && !text[next_code(text, rule.tail)..].starts_with(',') {
        changes.push(insert(rule.tail, ","));
    }
    let end = rule.extent.end;
    let semicolon = blanks_before(text, end - 1)..end;
    let line = line_around(text, end);
    if semicolon.start == line.start {
        lines.remove(0);
    }
    if trim(without_comment(&text[end..line.end])).is_empty() && semicolon.start != line.start {
        changes.extend([delete(semicolon), insert(line.end, lines)]);
    } else {
        changes.push((semicolon.start..blanks_after(text, end), lines + if end == line.end { "" } else { "\n" }));
    }
    append(&replace(text, changes), "")
}

/// Writes one member on each line at the end of the list for `membership`, which is added if need be.
pub(super) fn add_to_table(text: &str, rule: &Rule, members: &[&(Guid, String)], membership: Membership) -> String {
    let lines: String = members.iter().map(|(guid, name)| format!("{INDENT}\"{guid}\",{}\n", comment(name))).collect();
    let Some((_, list)) = rule.lists.iter().find(|(own, _)| *own == membership) else {
        let list = format!("\n{} = [\n{lines}]", membership.name());
        return replace(text, vec![insert(line_around(text, rule.tail).end, list)]);
    };
    let last = rule.entries.iter().map(|entry| entry.span.end).filter(|end| list.contains(end)).max();
    let comma = last.filter(|&end| !text[next_code(text, end)..].starts_with(',')).map(|end| insert(end, ","));
    let close = blanks_before(text, list.end - 1);
    let newline = if text[..close].ends_with('\n') { "" } else { "\n" };
    replace(text, comma.into_iter().chain([insert(close, format!("{newline}{lines}"))]).collect())
}

/// Takes each item out with its comma. One that has a line to itself takes the line and its comment along.
pub(super) fn remove_items(text: &str, items: Vec<Span>, is_toml: bool) -> String {
    let mut changes = Vec::new();
    for item in items {
        let next = if is_toml { next_code(text, item.end) } else { blanks_after(text, item.end) };
        let on_its_line = next == blanks_after(text, item.end);
        let has_comma = text[next..].starts_with(',');
        let span = item.start..if has_comma && on_its_line { next + 1 } else { item.end };
        if has_comma && !on_its_line {
            changes.push(delete(next..next + 1));
        }
        let ends_rule = text[next..].starts_with(';');
        let with_semicolon = if ends_rule { own_lines(text, &(item.start..next + 1)) } else { None };
        changes.push(match (own_lines(text, &span), with_semicolon) {
            (Some(lines), _) => delete(lines),
            (_, Some(lines)) => (lines, ";\n".into()),
            _ if has_comma && !text[blanks_after(text, span.end)..].starts_with(['\n', '#']) => {
                delete(span.start..blanks_after(text, span.end))
            }
            _ => delete(blanks_before(text, span.start)..span.end),
        });
    }
    replace(text, changes)
}

/// Moves each rule's `;` up to its last item. OpenSM takes a `;` that starts a line for an error, and opens the subnet.
pub(super) fn move_semicolons_up<'a>(text: &str, rules: impl Iterator<Item = &'a Rule>) -> String {
    let mut changes = Vec::new();
    for rule in rules {
        let semicolon = rule.extent.end - 1..rule.extent.end;
        let gap = &text[rule.tail..semicolon.start];
        let Some((first_line, _)) = gap.split_once('\n') else {
            if gap.contains(',') {
                changes.push((rule.tail..semicolon.start, " ".into()));
            }
            continue;
        };
        changes.push((rule.tail..rule.tail + without_comment(first_line).trim_end().len(), " ;".into()));
        let mut start = rule.tail + first_line.len() + 1;
        for line in text[start..semicolon.end].split_inclusive('\n') {
            changes.push(delete(start..start + without_comment(line).trim_end().len()));
            start += line.len();
        }
        let line = line_around(text, semicolon.start);
        if !text[line].contains('#')
            && let Some(lines) = own_lines(text, &semicolon)
        {
            changes.push(delete(lines));
        }
    }
    replace(text, changes)
}

/// Deletes these rules. Comments above a rule stay: they may speak of more than the rule.
pub(super) fn remove_rules<'a>(text: &str, rules: impl Iterator<Item = &'a Rule>) -> String {
    let span = |rule: &Rule| match own_lines(text, &rule.extent) {
        Some(lines) if text[..lines.start].ends_with("\n\n") && !text[lines.end..].starts_with(|c| c != '\n') => {
            lines.start - 1..lines.end
        }
        Some(lines) => lines,
        None => rule.extent.start..blanks_after(text, rule.extent.end),
    };
    replace(text, rules.map(|rule| (span(rule), document::split_table(&text[rule.extent.clone()]).1)).collect())
}
