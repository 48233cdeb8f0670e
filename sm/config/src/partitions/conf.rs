//! The syntax of OpenSM's partitions.conf.

use mad_wire::{Mtu, PKey, Rate};
use rsm_text::{Diagnostic, Source};

use super::{Entry, GroupFlags, GroupRule, ItemCount, KEYWORDS, Rule, Setting, keyword};
use crate::report::{Report, nearest, quoted, suggest};
use crate::value::{self, trim, without_comment};
use crate::{Member, Membership};

/// In the order in which OpenSM tries abbreviations, so `s` is `scope`. The first seven are a group's too.
/// The last is rsm's own, and OpenSM passes over it.
const FLAGS: [&str; 11] =
    ["mtu", "rate", "scope", "Q_Key", "TClass", "sl", "FlowLabel", "ipoib", "defmember", "indx0", "exclusive"];
/// The names of those seven in rsm.toml.
const GROUP_FLAGS: [&str; 7] = ["mtu", "rate", "scope", "qkey", "traffic_class", "sl", "flow_label"];

/// OpenSM reads a longer line in pieces.
const OPENSM_LINE: usize = 4093;

/// Reads one rule after another. [`read`] calls `begin` with the text that opens a rule, and `body` with each further
/// line of it, up to its `;`.
struct Parser<'a> {
    source: &'a Source,
    report: &'a mut Report,
    rule: Rule,
    default_membership: Membership,
    /// The rule cannot be made sense of, so the rest of it is passed over.
    broken: bool,
    warned: Vec<&'static str>,
    counted: ItemCount,
}

pub(super) fn read(source: &Source, report: &mut Report) -> Vec<Rule> {
    let mut parser = Parser {
        source,
        report,
        rule: Rule::default(),
        default_membership: Membership::Limited,
        broken: false,
        warned: Vec::new(),
        counted: ItemCount::default(),
    };
    let mut rules = Vec::new();
    let mut is_in_rule = false;
    for (_, line) in source.lines() {
        if line.len() > OPENSM_LINE {
            parser.warn_opensm_differs(&line[..0], "a line this long", "break it after a comma");
        }
        for piece in without_comment(line).split_inclusive(';') {
            let text = trim(piece.strip_suffix(';').unwrap_or(piece));
            match (is_in_rule, text.is_empty()) {
                (false, true) => continue,
                (false, false) => parser.begin(text),
                (true, false) => parser.body(text),
                (true, true) if piece.ends_with(';') => {
                    parser.warn_opensm_differs(
                        piece,
                        "a `;` on a line of its own",
                        "put it right after the last member",
                    );
                }
                (true, true) => {}
            }
            is_in_rule = !piece.ends_with(';');
            if !is_in_rule {
                parser.rule.extent.end = source.span_of(piece).end;
                rules.push(std::mem::take(&mut parser.rule));
            }
            if parser.must_stop() {
                parser.counted.refuse_if_over(source, parser.report);
                return rules;
            }
        }
    }
    if is_in_rule {
        parser.end_without_semicolon();
        rules.push(parser.rule);
    }
    rules
}

fn name_and_value(item: &str) -> (&str, Option<&str>) {
    item.split_once('=').map_or((trim(item), None), |(name, value)| (trim(name), Some(trim(value))))
}

fn abbreviates(word: &str, name: &str) -> bool {
    !word.is_empty() && name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
}

/// Whether `text` has a colon that is no part of a GUID or an MGID.
fn holds_a_header(text: &str) -> bool {
    text.split(',').map(name_and_value).any(|(name, value)| {
        let odd_name = name.contains(':') && !name.chars().all(|c| c == ':' || c.is_ascii_hexdigit());
        odd_name || value.is_some_and(|value| value.contains(':')) && nearest(name, ["mgid"]).is_none()
    })
}

impl Parser<'_> {
    fn must_stop(&self) -> bool {
        self.counted.must_stop(self.report)
    }

    fn error(&mut self, part: &str, message: impl Into<String>, help: impl Into<String>) {
        self.report.at(self.source, self.source.span_of(part), Diagnostic::error(message).help(help));
    }

    /// Warns, once for each kind, of a spelling that would do harm on going back to OpenSM.
    fn warn_opensm_differs(&mut self, part: &str, what: &'static str, help: &str) {
        if !self.warned.contains(&what) {
            self.warned.push(what);
            let warning = Diagnostic::warning(format!("OpenSM would misread {what}")).help(help);
            self.report.at(self.source, self.source.span_of(part), warning);
        }
    }

    fn check_case(&mut self, word: &str, name: &str) {
        if !name.starts_with(word) {
            self.warn_opensm_differs(word, "a word in this letter case", &format!("write `{name}`"));
        }
    }

    fn begin(&mut self, text: &str) {
        self.default_membership = Membership::Limited;
        self.broken = false;
        self.counted.rules += 1;
        let Some((header, body)) = text.split_once(':') else {
            self.broken = true;
            let help = "write a rule as `name=P_Key, flags : members ;`, and start a comment with `#`";
            return self.error(text, "this rule has no `:` before its members", help);
        };
        let span = self.source.span_of(header);
        let mut items = header.split(',');
        let first = trim(items.next().unwrap_or(header));
        self.rule = Rule { head: self.source.span_of(first), tail: span.end + 1, extent: span, ..Rule::default() };
        let (name, pkey) = match name_and_value(first) {
            (number, None) if number.starts_with(|c: char| c.is_ascii_digit()) => ("", Some(number)),
            pair => pair,
        };
        if name.starts_with('[') {
            self.error(name, "a name cannot start with `[`", "at the start of a line that marks an rsm.toml");
        }
        // Such a rule gets its P_Key by its name, and names that differ only in undecoded bytes would count as one.
        if pkey.is_none() && name.contains(char::REPLACEMENT_CHARACTER) {
            let help = "save the file as UTF-8, or write the partition's P_Key after its name";
            self.error(name, "this name is not UTF-8, and the rule has no P_Key", help);
        }
        self.rule.name = Some(name.to_owned()).filter(|name| !name.is_empty());
        self.rule.pkey = pkey.and_then(|text| self.pkey(text));
        for item in items.map(trim).filter(|item| !item.is_empty()) {
            if self.must_stop() {
                return;
            }
            self.partition_flag(item);
        }
        self.body(body);
    }

    fn pkey(&mut self, text: &str) -> Option<PKey> {
        let pkey = match value::pkey(text) {
            Ok(pkey) => pkey,
            Err(help) => {
                self.error(text, format!("{} is not a P_Key", quoted(text)), help);
                return None;
            }
        };
        if value::is_octal(text) && pkey.0 > 7 {
            let warning = Diagnostic::warning(format!("a leading 0 means octal, so this P_Key is {pkey}"));
            self.report.at(self.source, self.source.span_of(text), warning.help("write it with `0x`"));
        }
        Some(pkey)
    }

    fn flag_index(&mut self, word: &str, known: &[&str]) -> Option<usize> {
        let fits = |name: &&str| {
            abbreviates(word, name) && (!matches!(*name, "indx0" | "exclusive") || word.len() == name.len())
        };
        let index = known.iter().position(fits);
        match index {
            Some(index) => self.check_case(word, known[index]),
            None if keyword(word).is_some() || value::guid(word).is_some() => {
                let help = "members come after the `:`, and not on the line of an `mgid`";
                self.error(word, format!("{} is a member, not a flag", quoted(word)), help);
            }
            None => self.error(word, format!("unknown flag {}", quoted(word)), suggest(word, known)),
        }
        index
    }

    fn partition_flag(&mut self, item: &str) {
        let (word, text) = name_and_value(item);
        let Some(index) = self.flag_index(word, &FLAGS) else { return };
        if let Some(setting) = Setting::ALL.into_iter().find(|setting| setting.flag() == FLAGS[index]) {
            self.rule.settings.push((setting, self.source.span_of(item)));
        }
        match (FLAGS[index], text) {
            ("ipoib", None) => self.rule.ipoib = true,
            ("indx0", None) => self.rule.index0 = true,
            ("exclusive", None) => self.rule.exclusive = Some((true, self.source.span_of(item))),
            (name @ ("ipoib" | "indx0" | "exclusive"), Some(_)) => {
                self.error(item, format!("`{name}` takes no value"), "write it alone, or leave it out");
            }
            ("defmember", text) => {
                self.default_membership = self.membership(text.unwrap_or(&item[item.len()..]));
            }
            _ => self.rule.flags = self.group_flag(self.rule.flags, index, item),
        }
    }

    fn group_flag(&mut self, mut flags: GroupFlags, index: usize, item: &str) -> GroupFlags {
        let name = FLAGS[index];
        let text = name_and_value(item).1.unwrap_or_default();
        match (name, value::number::<u8>(text, 0..=255)) {
            ("mtu", Ok(code)) if Mtu(code).bytes().is_some() => return GroupFlags { mtu: Some(Mtu(code)), ..flags },
            ("rate", Ok(code)) if Rate(code).mbps().is_some() => return GroupFlags { rate: Some(Rate(code)), ..flags },
            _ => {}
        }
        if let Some(Err(help)) = flags.set(GROUP_FLAGS[index], text) {
            let codes = match name {
                "mtu" => "; or a code, 4 for 2048 and 5 for 4096",
                "rate" => "; or a code from 2 to 24",
                _ => "",
            };
            self.error(item, format!("bad value in {}", quoted(item)), help + codes);
        } else if let ("mtu", Some(Mtu(code))) = (name, flags.mtu) {
            self.warn_opensm_differs(item, "an MTU in bytes", &format!("write mtu={code}"));
        } else if let ("rate", Some(Rate(code))) = (name, flags.rate) {
            self.warn_opensm_differs(item, "a rate in Gb/s", &format!("write rate={code}"));
        }
        flags
    }

    fn membership(&mut self, word: &str) -> Membership {
        let found = Membership::ALL.into_iter().find(|membership| abbreviates(word, membership.name()));
        let help = "write full, limited or both";
        match found {
            Some(membership) => self.check_case(word, membership.name()),
            None if word.is_empty() => self.error(word, "the membership is missing", help),
            None if word.contains(char::is_whitespace) => {
                self.error(word, format!("unknown membership {}", quoted(word)), "put a comma between members");
            }
            None => self.error(word, format!("unknown membership {}", quoted(word)), help),
        }
        found.unwrap_or(Membership::Limited)
    }

    /// The members and groups on one line.
    fn body(&mut self, text: &str) {
        if self.broken {
            return;
        }
        if text.contains(':') && holds_a_header(text) {
            self.broken = true;
            let tail = self.rule.tail;
            let help = "end it with `;`. The next `:` belongs to another rule";
            return self.error(&self.source.text[tail..tail], "this rule has no end", help);
        }
        let mut items = text.split(',').map(trim).filter(|item| !item.is_empty());
        while !self.must_stop()
            && let Some(item) = items.next()
        {
            self.counted.items += 1;
            self.rule.tail = self.source.span_of(item).end;
            match name_and_value(item) {
                (word, mgid) if word.eq_ignore_ascii_case("mgid") => {
                    self.check_case(word, "mgid");
                    self.group(item, mgid.unwrap_or_default(), &mut items);
                }
                (word, membership) => {
                    let Some(member) = self.member(word) else { continue };
                    let membership = membership.map_or(self.default_membership, |word| self.membership(word));
                    let span = self.source.span_of(item);
                    self.rule.entries.push(Entry { member, membership, span });
                }
            }
        }
    }

    /// A group takes the rest of its line as flags.
    fn group<'t>(&mut self, first: &str, mgid: &str, rest: &mut impl Iterator<Item = &'t str>) {
        let mut flags = GroupFlags::default();
        while !self.must_stop()
            && let Some(item) = rest.next()
        {
            self.rule.tail = self.source.span_of(item).end;
            if let Some(index) = self.flag_index(name_and_value(item).0, &FLAGS[..GROUP_FLAGS.len()]) {
                flags = self.group_flag(flags, index, item);
            }
        }
        let span = self.source.span_of(first).start..self.rule.tail;
        match value::mgid(mgid) {
            Ok(mgid) => self.rule.groups.push(GroupRule { mgid, flags, span }),
            Err(help) => self.error(first, format!("bad value in {}", quoted(first)), help),
        }
    }

    fn member(&mut self, word: &str) -> Option<Member> {
        if let Some(guid) = value::guid(word) {
            if value::hex_digits(word).is_none() && value::integer(word) != Some(guid.0) {
                self.warn_opensm_differs(word, "a GUID in this form", &format!("write {guid}"));
            }
            return Some(Member::Port(guid));
        }
        // Only capitals abbreviate, so that a host named `a` is not taken for every port.
        let fits = |name: &str| !word.is_empty() && name.starts_with(word) || name.eq_ignore_ascii_case(word);
        if let Some((name, member)) = KEYWORDS.into_iter().find(|(name, _)| fits(name)) {
            self.check_case(word, name);
            return Some(member);
        }
        if word == "ALL_VCAS" {
            let warning = Diagnostic::warning("`ALL_VCAS` adds no member: rsm does not manage virtual ports");
            self.report.at(self.source, self.source.span_of(word), warning);
        } else if !fits("NONE") {
            let help = match nearest(word, KEYWORDS.iter().map(|(name, _)| *name).chain(["mgid"])) {
                Some(name) => format!("did you mean `{name}`?"),
                None if word.contains(char::is_whitespace) => "put a comma between members".into(),
                None if word.contains('/') => "only rsm.toml takes switch ports; write the port's GUID".into(),
                None if value::hex_digits(word).is_some() => "a GUID has up to 16 hex digits and is not zero".into(),
                None => "write 0x and a port's GUID, or ALL, ALL_CAS, ALL_SWITCHES, ALL_ROUTERS or SELF".into(),
            };
            self.error(word, format!("{} is not a port GUID", quoted(word)), help);
        }
        None
    }

    /// A last rule may lack its `;`, unless it plainly stops in the middle.
    fn end_without_semicolon(&mut self) {
        if self.broken {
            return;
        }
        let text = &self.source.text;
        let tail = self.rule.tail;
        self.rule.extent.end = tail;
        let unfinished =
            text[..tail].ends_with(':') || text[tail..].lines().any(|line| without_comment(line).contains(','));
        let diagnostic = if unfinished {
            Diagnostic::error("the file ends in the middle of a rule")
                .help("restore the rest, or end the rule with `;`")
        } else {
            Diagnostic::warning("the last rule has no `;`").help("check that the file was not cut short, and add it")
        };
        self.report.at(self.source, tail..tail, diagnostic);
    }
}
