//! The `[[partition]]` tables of rsm.toml.

use std::collections::{HashMap, HashSet};

use mad_wire::{Guid, PKey};
use rsm_text::{Diagnostic, Source};
use toml::de::DeTable;

use super::{Entry, GroupFlags, GroupRule, ItemCount, Rule, Setting, keyword};
use crate::document::{Value, fields, scalar};
use crate::report::{Report, Span, quoted, suggest};
use crate::value::{self, Parsed};
use crate::{Member, Membership};

const SHARED_KEYS: [&str; 6] = ["mtu", "rate", "sl", "qkey", "traffic_class", "flow_label"];
const PARTITION_KEYS: [&str; 9] = ["name", "pkey", "ipoib", "index0", "exclusive", "full", "limited", "both", "group"];

/// Begins a line of a `[[partition]]` that names one member which claims index 0, where not all of them do. It is a
/// comment, because release 0.1.0 refuses a file with a key that it does not know.
pub(crate) const INDEX0_MARK: &str = "#index0 ";

const LAST_PORT: u8 = 254;
/// A description has 64 bytes, and a node name map may give a longer name.
const LONGEST_SWITCH_NAME: usize = 255;

struct Reader<'a> {
    source: &'a Source,
    report: &'a mut Report,
    counted: ItemCount,
}

pub(crate) fn read(source: &Source, document: &DeTable, report: &mut Report) -> Vec<Rule> {
    let mut reader = Reader { source, report, counted: ItemCount::default() };
    let mut rules = Vec::new();
    let mut names = HashSet::new();
    let mut pkeys = HashSet::new();
    for (span, table) in document.get("partition").map(|list| reader.tables(list, "partition")).unwrap_or_default() {
        if reader.must_stop() {
            break;
        }
        let rule = reader.partition(span, table);
        if let Some(name) = &rule.name
            && !names.insert(name.to_lowercase())
        {
            reader.error(rule.head.clone(), format!("a second partition named {}", quoted(name)), "rename one");
        } else if let Some(pkey) = rule.pkey
            && !pkeys.insert(pkey)
        {
            let help = "give each its own. The top bit, 0x8000, does not tell two P_Keys apart";
            reader.error(rule.head.clone(), format!("a second partition with P_Key {pkey}"), help);
        }
        rules.push(rule);
    }
    reader.counted.refuse_if_over(source, reader.report);
    rules
}

/// The more exactly an entry names a port, the later it comes, so that it decides. Among equals, a limited one decides.
fn precedence(entry: &Entry) -> (u8, bool) {
    let exactness = match entry.member {
        Member::All => 0,
        Member::Cas | Member::Switches | Member::Routers => 1,
        Member::SwitchPorts { .. } => 2,
        Member::Port(_) => 3,
        Member::Manager => 4,
    };
    (exactness, entry.membership == Membership::Limited)
}

fn members(text: &str) -> Parsed<Vec<Member>> {
    let Some((switch, ranges)) = text.rsplit_once('/').filter(|(switch, _)| !value::trim(switch).is_empty()) else {
        let member = keyword(text).or_else(|| text.parse().ok().filter(|guid| *guid != Guid(0)).map(Member::Port));
        let help = "write a port's GUID, switch ports such as \"leaf01/1-16\", ALL, ALL_CAS, ALL_SWITCHES, ALL_ROUTERS \
                    or SELF. `rsmctl partitions add` turns host names into GUIDs";
        return member.map(|member| vec![member]).ok_or_else(|| help.into());
    };
    let switch = value::trim(switch);
    if switch.len() > LONGEST_SWITCH_NAME {
        return Err(format!("write a switch's name of up to {LONGEST_SWITCH_NAME} bytes, or its GUID"));
    }
    let switch = switch.parse::<Guid>().map_or_else(|_| switch.to_owned(), |guid| guid.to_string());
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first = value::trim(first).parse::<u8>().ok()?;
        let last = value::trim(last).parse().ok()?;
        (1 <= first && first <= last && last <= LAST_PORT)
            .then(|| Member::SwitchPorts { switch: switch.clone(), ports: first..=last })
    };
    let ranges = ranges.trim_start_matches('[').trim_end_matches(']').split(',').map(range);
    let ranges = ranges.take(usize::from(LAST_PORT) + 1).collect::<Option<Vec<_>>>();
    let ranges = ranges.filter(|ranges| ranges.len() <= LAST_PORT.into());
    ranges.ok_or_else(|| format!("write rising port numbers from 1 to {LAST_PORT}: \"leaf01/1-16,19\""))
}

fn ports_named(member: &Member) -> usize {
    if let Member::SwitchPorts { ports, .. } = member { ports.len() } else { 1 }
}

impl Reader<'_> {
    fn must_stop(&self) -> bool {
        self.counted.must_stop(self.report)
    }

    fn error(&mut self, span: Span, message: impl Into<String>, help: impl Into<String>) {
        self.report.at(self.source, span, Diagnostic::error(message).help(help));
    }

    fn tables<'t, 'd>(&mut self, value: &'t Value<'d>, name: &str) -> Vec<(Span, &'t DeTable<'d>)> {
        let table = |item: &'t Value<'d>| Some((item.span(), item.get_ref().as_table()?));
        let tables = value.get_ref().as_array().and_then(|list| list.iter().map(table).collect());
        tables.unwrap_or_else(|| {
            let help = format!("begin each with [[{name}]], in double brackets");
            self.error(value.span(), format!("`{name}` is not a list of tables"), help);
            Vec::new()
        })
    }

    fn value<T>(&mut self, key: &str, value: &Value, parse: impl FnOnce(&str) -> Parsed<T>) -> Option<T> {
        let parsed = scalar(value).ok_or_else(|| "write a single value".into()).and_then(|text| parse(&text));
        parsed.map_err(|help| self.error(value.span(), format!("bad value for `{key}`"), help)).ok()
    }

    /// A key that partitions and groups share, or else an unknown one. `own` has the table's other keys.
    fn flag(&mut self, flags: &mut GroupFlags, (key, span, value): (&str, Span, &Value), own: &[&str]) {
        let known = [own, &SHARED_KEYS].concat();
        if known.contains(&key) {
            self.value(key, value, |text| flags.set(key, text).unwrap_or(Ok(())));
        } else if !self.must_stop() {
            let error = Diagnostic::error(format!("unknown key {}", quoted(key))).help(suggest(key, &known));
            self.report.at(self.source, span, error);
        }
    }

    fn partition(&mut self, span: Span, table: &DeTable) -> Rule {
        let mut rule = Rule { head: span.clone(), tail: span.end, extent: span, ..Rule::default() };
        self.counted.rules += 1;
        for field in fields(table) {
            let (key, _, value) = field;
            if key != "group" {
                rule.tail = rule.tail.max(value.span().end);
            }
            rule.extent.end = rule.extent.end.max(value.span().end);
            if let Some(setting) = Setting::ALL.into_iter().find(|setting| setting.key() == key) {
                rule.settings.push((setting, value.span()));
            }
            match (key, Membership::ALL.into_iter().find(|membership| membership.name() == key)) {
                (_, Some(membership)) => self.list(&mut rule, membership, value),
                ("name", _) => {
                    let name = |text: &str| if text.is_empty() { Err("write a name".into()) } else { Ok(text.into()) };
                    rule.name = self.value(key, value, name);
                }
                ("pkey", _) => rule.pkey = self.value(key, value, value::pkey),
                ("ipoib", _) => rule.ipoib = self.value(key, value, value::boolean) == Some(true),
                ("index0", _) => rule.index0 = self.value(key, value, value::boolean) == Some(true),
                ("exclusive", _) => rule.exclusive = self.value(key, value, value::boolean).zip(Some(value.span())),
                ("group", _) => {
                    for (span, group) in self.tables(value, "partition.group") {
                        self.group(&mut rule, span, group);
                    }
                }
                _ => self.flag(&mut rule.flags, field, &PARTITION_KEYS),
            }
        }
        if rule.name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case("default")) {
            rule.pkey.get_or_insert(PKey::DEFAULT);
        }
        if !self.report.failed() && (rule.name.is_none() || rule.pkey.is_none()) {
            let help = "give it both, as in name = \"compute\" and pkey = 0x8001";
            self.error(rule.head.clone(), "this partition lacks a `name` or a `pkey`", help);
        }
        for group in &mut rule.groups {
            group.flags.traffic_class = group.flags.traffic_class.or(rule.flags.traffic_class);
        }
        self.order(&mut rule);
        self.index0_marks(&mut rule);
        rule
    }

    fn index0_marks(&mut self, rule: &mut Rule) {
        let source = self.source;
        for line in source.text[rule.extent.clone()].lines() {
            let Some(guid) = line.strip_prefix(INDEX0_MARK) else { continue };
            // Any other text is the comment that it has always been.
            rule.index0_ports.extend(value::trim(guid).parse::<Guid>());
        }
    }

    fn list(&mut self, rule: &mut Rule, membership: Membership, value: &Value) {
        let Some(list) = value.get_ref().as_array() else {
            let name = membership.name();
            return self.error(value.span(), format!("`{name}` is not a list"), format!("write {name} = [\"...\"]"));
        };
        rule.lists.push((membership, value.span()));
        for item in list.iter() {
            if self.must_stop() {
                return;
            }
            let members = self.value(membership.name(), item, members).unwrap_or_default();
            self.counted.items += members.iter().map(ports_named).sum::<usize>();
            rule.entries.extend(members.into_iter().map(|member| Entry { member, membership, span: item.span() }));
        }
    }

    /// Puts the entries in the order of [`precedence`], since a [`crate::Partition`] lets the last match decide.
    fn order(&mut self, rule: &mut Rule) {
        let mut seen = HashMap::new();
        for entry in &rule.entries {
            let earlier = seen.insert(&entry.member, entry.membership);
            if let Some(other) = earlier
                && other != entry.membership
            {
                let message = format!("this member is also listed under `{}`", other.name());
                self.error(entry.span.clone(), message, "keep it in one list");
            }
        }
        // A limited manager could not answer limited hosts.
        if rule.pkey == Some(PKey::DEFAULT) && !seen.contains_key(&Member::Manager) {
            rule.entries.push(Entry { member: Member::Manager, membership: Membership::Full, span: rule.head.clone() });
        }
        rule.entries.sort_by_key(|entry| (precedence(entry), entry.membership == Membership::Full));
    }

    fn group(&mut self, rule: &mut Rule, span: Span, table: &DeTable) {
        let mut flags = GroupFlags::default();
        rule.extent.end = rule.extent.end.max(span.end);
        for field in fields(table) {
            rule.extent.end = rule.extent.end.max(field.2.span().end);
            if field.0 != "mgid" {
                self.flag(&mut flags, field, &["mgid", "scope"]);
            }
        }
        let Some(mgid) = table.get("mgid") else {
            return self.error(span, "this group has no `mgid`", "add one, such as mgid = \"ff12:401b::1\"");
        };
        if let Some(mgid) = self.value("mgid", mgid, value::mgid) {
            rule.groups.push(GroupRule { mgid, flags, span });
        }
    }
}
