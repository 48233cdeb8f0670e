//! The sections of a QoS policy, with the meaning that OpenSM gives them in `osm_qos_parser_y.y`.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use rsm_text::{Diagnostic, Severity, Source, count};

use super::tokens::{Cursor, Kind, Token, tokenize};
use super::ulps::{self, Traffic};
use super::values::{Numbers, Value};
use super::{ParseError, ParseResult, PortGroup, QosLevel, QosPolicy, QosRule, Ranges};
use crate::report::{Report, nearest, quoted, suggest};
use crate::{Group, Partition, Policy, Qos};

/// Of rules, of port groups and of levels, each.
const MOST: usize = 10_000;
/// Of the group names in all rules together.
const MOST_REFERENCES: usize = 100_000;
/// In an SL-to-VL table: drop the packet.
const DROP: u8 = 15;

const SECTIONS: [&str; 5] = ["port-groups", "qos-levels", "qos-match-rules", "qos-ulps", "qos-setup"];
const GROUP_KEYS: [&str; 7] = ["name", "use", "port-guid", "port-name", "pkey", "partition", "node-type"];
const LEVEL_KEYS: [&str; 8] = ["name", "use", "sl", "mtu-limit", "rate-limit", "packet-life", "path-bits", "pkey"];
const RULE_KEYS: [&str; 7] = ["qos-level-name", "use", "source", "destination", "service-id", "qos-class", "pkey"];
const NODE_TYPES: [&str; 5] = ["CA", "SWITCH", "ROUTER", "ALL", "SELF"];

/// A match rule before its names are looked up, since what they name may stand further down.
struct NamedRule<'a> {
    rule: QosRule,
    level: Value<'a>,
    sources: Vec<Value<'a>>,
    destinations: Vec<Value<'a>>,
}

/// Reads the tokens once, block by block, and collects groups, levels and rules. It stops at the first error.
struct Parser<'a, 'b> {
    source: &'a Source,
    cursor: Cursor<'a>,
    tables: Option<&'b Qos>,
    partitions: BTreeMap<u64, &'b Partition>,
    partition_names: BTreeSet<&'b str>,
    report: &'b mut Report,
    groups: Vec<PortGroup>,
    /// The names here and in `levels` are in small letters, since OpenSM compares them without regard to case.
    group_names: HashMap<String, usize>,
    levels: HashMap<String, Arc<QosLevel>>,
    rules: Vec<NamedRule<'a>>,
    references: usize,
    ulp_rules: Vec<QosRule>,
    ulp_default: Option<(Token<'a>, u8)>,
}

pub(super) fn parse<'a>(
    source: &'a Source,
    policy: &Policy,
    tables: Option<&Qos>,
    report: &mut Report,
) -> ParseResult<'a, Option<QosPolicy>> {
    let tokens = tokenize(source)?;
    let Some(first) = tokens.first() else { return Ok(None) };
    let parser = Parser {
        source,
        cursor: Cursor { rest: &tokens },
        tables,
        partitions: policy.partitions.iter().map(|partition| (partition.pkey.0.into(), partition)).collect(),
        partition_names: policy.partitions.iter().map(|partition| partition.name.as_str()).collect(),
        report,
        groups: Vec::new(),
        group_names: HashMap::new(),
        levels: HashMap::new(),
        rules: Vec::new(),
        references: 0,
        ulp_rules: Vec::new(),
        ulp_default: None,
    };
    // The parser's errors borrow from the tokens, which end here.
    let reborrow = |it: ParseError| ParseError::new(&source.text[source.span_of(it.place)], it.message, it.help);
    parser.policy(*first).map(Some).map_err(reborrow)
}

impl<'a> Parser<'a, '_> {
    fn remark(&mut self, place: &str, diagnostic: Diagnostic) {
        self.report.at(self.source, self.source.span_of(place), diagnostic);
    }

    fn policy(mut self, first: Token<'a>) -> ParseResult<'a, QosPolicy> {
        while let Some(section) = self.cursor.next() {
            match SECTIONS.iter().find(|name| section.is(name)) {
                Some(&name @ "port-groups") => self.list(section, name, "port-group", Self::port_group)?,
                Some(&name @ "qos-levels") => self.list(section, name, "qos-level", Self::level)?,
                Some(&name @ "qos-match-rules") => self.list(section, name, "qos-match-rule", Self::match_rule)?,
                Some(&name @ "qos-ulps") => {
                    while let Some(protocol) = self.inside(section, name, None)? {
                        self.ulp(protocol)?;
                    }
                }
                Some(_) => self.setup(section)?,
                None => {
                    let help = format!("{}. A comment starts with `#`", suggest(section.text, &SECTIONS));
                    let message = format!("{} opens no section of a QoS policy", quoted(section.text));
                    return Err(ParseError::new(section.text, message, help.replace("?.", "?")));
                }
            }
        }
        let default = self.default_level(first)?;
        let mut rules = Vec::new();
        for named in std::mem::take(&mut self.rules) {
            rules.push(self.resolve(named)?);
        }
        rules.append(&mut self.ulp_rules);
        Ok(QosPolicy { groups: self.groups, rules, default })
    }

    /// The next token in the block that `opener` began, or `None` at its end. Only `child` may begin in it.
    fn inside(&mut self, opener: Token<'a>, block: &str, child: Option<&str>) -> ParseResult<'a, Option<Token<'a>>> {
        match self.cursor.next() {
            Some(token) if token.closes(block) => Ok(None),
            Some(token) if !token.is_bracket() || child.is_some_and(|child| token.is(child)) => Ok(Some(token)),
            Some(token) => {
                let message = format!("{} stands inside the `{block}` of line {}", quoted(token.text), opener.line);
                Err(ParseError::new(token.text, message, format!("close that first, with `end-{block}`")))
            }
            None => {
                let help = format!("add `end-{block}`. If the file was cut short, restore it");
                Err(ParseError::new(opener.text, format!("this `{block}` never ends"), help))
            }
        }
    }

    /// A section that holds blocks of one kind.
    fn list(
        &mut self,
        opener: Token<'a>,
        section: &str,
        child: &str,
        read: fn(&mut Self, Token<'a>) -> ParseResult<'a, ()>,
    ) -> ParseResult<'a, ()> {
        while let Some(token) = self.inside(opener, section, Some(child))? {
            if !token.is(child) {
                let help = format!("begin each entry with `{child}`, and end the section with `end-{section}`");
                return Err(ParseError::new(token.text, format!("unexpected {}", quoted(token.text)), help));
            }
            read(self, token)?;
            self.check_limits(token)?;
        }
        Ok(())
    }

    fn check_limits(&self, place: Token<'a>) -> ParseResult<'a, ()> {
        for (number, most, noun) in [
            (self.rules.len() + self.ulp_rules.len(), MOST, "rule"),
            (self.groups.len(), MOST, "port group"),
            (self.levels.len(), MOST, "level"),
            (self.references, MOST_REFERENCES, "source and destination name"),
        ] {
            if number > most {
                let message = format!("the policy has more than {}", count(most, noun));
                return Err(ParseError::new(place.text, message, "merge those that lead to the same level"));
            }
        }
        Ok(())
    }

    /// The next `key: value` of a block, or `None` at its end. It passes over `use`, which is a remark.
    fn entry(
        &mut self,
        opener: Token<'a>,
        block: &str,
        keys: &[&'static str],
    ) -> ParseResult<'a, Option<(&'static str, Value<'a>)>> {
        while let Some(token) = self.inside(opener, block, None)? {
            let Some(&key) = keys.iter().find(|key| token.is(key)) else {
                let end = format!("end-{block}");
                let help = suggest(token.text, &[keys, &[&end]].concat());
                return Err(ParseError::new(token.text, format!("a `{block}` has no {}", quoted(token.text)), help));
            };
            if self.cursor.accept(Kind::Colon).is_none() {
                return Err(ParseError::new(
                    token.text,
                    format!("`{key}` lacks its colon"),
                    format!("write `{key}: VALUE`"),
                ));
            }
            if key != "use" {
                return Ok(Some((key, Value::new(self.source, token, self.cursor.value(keys))?)));
            }
            self.cursor.skip_line(token.line);
        }
        Ok(None)
    }

    fn port_group(&mut self, opener: Token<'a>) -> ParseResult<'a, ()> {
        let mut group = PortGroup::default();
        let mut name = None;
        let mut guids = Vec::new();
        let mut pkeys = Vec::new();
        while let Some((key, value)) = self.entry(opener, "port-group", &GROUP_KEYS)? {
            match key {
                "name" => set_once(&mut name, value, value)?,
                "port-guid" => guids.extend(value.ranges(Numbers::Guids)?),
                "pkey" => pkeys.extend(value.ranges(Numbers::PKeys)?),
                "port-name" => self.add_port_names(&mut group, value)?,
                "partition" => group.partitions.extend(value.items().map(|item| self.partition_name(item))),
                _ => add_node_types(&mut group, value)?,
            }
        }
        let name = name.ok_or_else(|| lacks(opener, "name", "NAME"))?;
        match self.group_names.entry(name.name().to_ascii_lowercase()) {
            Entry::Vacant(free) => {
                free.insert(self.groups.len());
            }
            Entry::Occupied(_) => self.warn_of_duplicate_name(name, "port group"),
        }
        self.groups.push(PortGroup { guids: Ranges::from_iter(guids), pkeys: Ranges::from_iter(pkeys), ..group });
        Ok(())
    }

    fn add_port_names(&mut self, group: &mut PortGroup, value: Value<'a>) -> ParseResult<'a, ()> {
        for item in value.items() {
            let (node, port) = item.port_name()?;
            // To match the name as it is written would change SLs in the move from OpenSM.
            if item.has_bare_blank() {
                let message = format!("this names the node {}: as in OpenSM, its blanks are dropped", quoted(&node));
                self.remark(item.written(), Diagnostic::warning(message).help("put the port's name in quotes"));
            }
            group.port_names.insert((node, port));
        }
        Ok(())
    }

    fn partition_name(&mut self, item: Value<'a>) -> String {
        let name = item.name();
        if self.report.has_room(Severity::Warning) && !self.partition_names.contains(name.as_str()) {
            let help = match nearest(&name, self.partition_names.iter().copied()) {
                Some(similar) => format!("did you mean {}?", quoted(similar)),
                None => "name a partition of the partition file, or give its `pkey`".into(),
            };
            let warning = Diagnostic::warning(format!("there is no partition {}, so it adds no port", quoted(&name)));
            self.remark(item.written(), warning.help(help));
        }
        name
    }

    fn warn_of_duplicate_name(&mut self, name: Value<'a>, noun: &str) {
        let message = format!("an earlier {noun} is called {} too, so this one is never used", quoted(&name.name()));
        self.remark(name.written(), Diagnostic::warning(message).help("give it a name of its own"));
    }

    fn level(&mut self, opener: Token<'a>) -> ParseResult<'a, ()> {
        let mut level = QosLevel::default();
        let mut name = None;
        let mut sl = None;
        let mut pkeys = Vec::new();
        while let Some((key, value)) = self.entry(opener, "qos-level", &LEVEL_KEYS)? {
            match key {
                "name" => set_once(&mut name, value, value)?,
                "sl" => set_once(&mut sl, self.sl(value)?, value)?,
                "mtu-limit" => set_once(&mut level.mtu_limit, value.mtu()?, value)?,
                "rate-limit" => set_once(&mut level.rate_limit, value.rate()?, value)?,
                "packet-life" => set_once(&mut level.packet_life, value.packet_life()?, value)?,
                "pkey" => pkeys.extend(value.ranges(Numbers::PKeys)?),
                _ => {
                    value.ranges(Numbers::PathBits)?;
                    self.remark(value.key.text, Diagnostic::note("`path-bits` has no effect, here as in OpenSM"));
                }
            }
        }
        let name = name.ok_or_else(|| lacks(opener, "name", "NAME"))?;
        let sl = sl.ok_or_else(|| lacks(opener, "sl", "0"))?;
        let level = QosLevel { name: Some(name.name()), sl, pkeys: Ranges::from_iter(pkeys), ..level };
        match self.levels.entry(name.name().to_ascii_lowercase()) {
            Entry::Vacant(free) => {
                free.insert(Arc::new(level));
            }
            Entry::Occupied(_) => self.warn_of_duplicate_name(name, "level"),
        }
        Ok(())
    }

    fn sl(&mut self, value: Value<'a>) -> ParseResult<'a, u8> {
        let sl = value.sl()?;
        if let Some(qos) = self.tables
            && [&qos.ca, &qos.switch_external].iter().any(|tables| tables.sl_to_vl[usize::from(sl)] == DROP)
        {
            let warning =
                Diagnostic::warning(format!("the SL-to-VL tables drop SL {sl}, so this traffic gets no path"));
            self.remark(value.written(), warning.help("choose another SL, or map this one to a VL below 15"));
        }
        Ok(sl)
    }

    fn match_rule(&mut self, opener: Token<'a>) -> ParseResult<'a, ()> {
        let mut level = None;
        let mut sources = Vec::new();
        let mut destinations = Vec::new();
        let mut service_ids = Vec::new();
        let mut classes = Vec::new();
        let mut pkeys = Vec::new();
        while let Some((key, value)) = self.entry(opener, "qos-match-rule", &RULE_KEYS)? {
            match key {
                "qos-level-name" => set_once(&mut level, value, value)?,
                "source" => sources.extend(value.items()),
                "destination" => destinations.extend(value.items()),
                "service-id" => service_ids.extend(value.ranges(Numbers::ServiceIds)?),
                "qos-class" => classes.extend(value.ranges(Numbers::Classes)?),
                _ => pkeys.extend(value.ranges(Numbers::PKeys)?),
            }
        }
        let level = level.ok_or_else(|| lacks(opener, "qos-level-name", "NAME"))?;
        let [service_ids, classes, pkeys] = [service_ids, classes, pkeys].map(Ranges::from_iter);
        let rule = QosRule { line: opener.line, service_ids, classes, pkeys, ..QosRule::default() };
        self.references += sources.len() + destinations.len();
        self.rules.push(NamedRule { rule, level, sources, destinations });
        Ok(())
    }

    fn ulp(&mut self, protocol: Token<'a>) -> ParseResult<'a, ()> {
        let (traffic, sl) = ulps::read(self.source, protocol, &mut self.cursor)?;
        let sl = self.sl(sl)?;
        let level = Arc::new(QosLevel { sl, ..QosLevel::default() });
        let mut rule = QosRule { line: protocol.line, level, ..QosRule::default() };
        match traffic {
            Traffic::Default => {
                self.ulp_default = Some((protocol, sl));
                return Ok(());
            }
            Traffic::ServiceIds(ids) => rule.service_ids = ids,
            Traffic::PKeys(pkeys) => rule.pkeys = pkeys,
            Traffic::Ipoib(pkeys) => {
                self.check_ipoib(protocol, &pkeys, sl);
                rule.pkeys = pkeys;
            }
            Traffic::From(guids) => rule.sources = self.own_group(guids),
            Traffic::To(guids) => rule.destinations = self.own_group(guids),
            Traffic::Between(guids) => {
                rule.sources = self.own_group(guids);
                rule.destinations = rule.sources.clone();
            }
        }
        self.ulp_rules.push(rule);
        self.check_limits(protocol)
    }

    fn own_group(&mut self, guids: Ranges) -> Vec<usize> {
        self.groups.push(PortGroup { guids, ..PortGroup::default() });
        vec![self.groups.len() - 1]
    }

    fn check_ipoib(&mut self, protocol: Token<'a>, pkeys: &Ranges, sl: u8) {
        let ranges = pkeys.as_slice().iter().cloned();
        let named: Vec<&Partition> = ranges.flat_map(|range| self.partitions.range(range)).map(|(_, it)| *it).collect();
        let wanted: u64 = pkeys.as_slice().iter().map(|range| range.end() - range.start() + 1).sum();
        if (named.len() as u64) < wanted {
            let message = "this names a P_Key that no partition has. OpenSM would ignore the whole policy for that";
            self.remark(protocol.text, Diagnostic::warning(message).help("correct the P_Key, or take the line out"));
        }
        let differs = |partition: &Partition| {
            let broadcast = Group::ipoib_broadcast(partition.pkey).mgid;
            partition.groups.iter().any(|group| group.mgid == broadcast && group.sl != sl)
        };
        if let Some(partition) = named.into_iter().find(|partition| differs(partition)) {
            let name = quoted(&partition.name);
            let note = format!("as in OpenSM, this moves IPoIB's paths to SL {sl}, but not the multicast of {name}");
            let help = format!("to move that too, give the partition `sl={sl}`");
            self.remark(protocol.text, Diagnostic::note(note).help(help));
        }
    }

    /// OpenSM reads this section, and then uses nothing of it.
    fn setup(&mut self, opener: Token<'a>) -> ParseResult<'a, ()> {
        let mut is_empty = true;
        while let Some(token) = self.cursor.rest.first() {
            if token.closes("qos-setup") || SECTIONS.iter().any(|section| token.is(section)) {
                break;
            }
            is_empty = false;
            self.cursor.next();
        }
        self.inside(opener, "qos-setup", None)?;
        if !is_empty {
            let help = "set the tables with `qos_sl2vl` and `qos_vlarb_low` in opensm.conf, or under [qos] in rsm.toml";
            self.remark(opener.text, Diagnostic::warning("`qos-setup` has no effect, here as in OpenSM").help(help));
        }
        Ok(())
    }

    fn default_level(&mut self, first: Token<'a>) -> ParseResult<'a, Arc<QosLevel>> {
        match (self.levels.get("default").cloned(), self.ulp_default) {
            (Some(level), Some((place, sl))) if level.sl != sl => {
                let message = format!("the level DEFAULT decides, so the default is SL {} and not {sl}", level.sl);
                self.remark(place.text, Diagnostic::warning(message).help("keep one of the two"));
                Ok(level)
            }
            (Some(level), _) => Ok(level),
            (None, Some((_, sl))) => Ok(Arc::new(QosLevel { sl, ..QosLevel::default() })),
            (None, None) => {
                let help = "add `default : 0` to `qos-ulps`, or a `qos-level` with `name: DEFAULT`";
                Err(ParseError::new(first.text, "the policy has no default for what no rule matches", help))
            }
        }
    }

    fn resolve(&self, named: NamedRule<'a>) -> ParseResult<'a, QosRule> {
        let groups = |names: Vec<Value<'a>>| -> ParseResult<'a, Vec<usize>> {
            names.into_iter().map(|name| look_up(&self.group_names, name, "port-group")).collect()
        };
        Ok(QosRule {
            level: look_up(&self.levels, named.level, "qos-level")?,
            sources: groups(named.sources)?,
            destinations: groups(named.destinations)?,
            ..named.rule
        })
    }
}

fn add_node_types<'a>(group: &mut PortGroup, value: Value<'a>) -> ParseResult<'a, ()> {
    for item in value.items() {
        match item.name().to_ascii_uppercase().as_str() {
            "CA" => group.has_cas = true,
            "SWITCH" => group.has_switches = true,
            "ROUTER" => group.has_routers = true,
            "ALL" => [group.has_cas, group.has_switches, group.has_routers] = [true; 3],
            "SELF" => group.has_manager = true,
            _ => {
                let message = format!("unknown node type {}", quoted(item.written()));
                return Err(ParseError::new(item.written(), message, suggest(item.written(), &NODE_TYPES)));
            }
        }
    }
    Ok(())
}

fn set_once<'a, T>(field: &mut Option<T>, parsed: T, value: Value<'a>) -> ParseResult<'a, ()> {
    if field.replace(parsed).is_some() {
        let message = format!("a second {} in one block", quoted(value.key.text));
        return Err(ParseError::new(value.key.text, message, "keep one, or end the block before it"));
    }
    Ok(())
}

fn lacks<'a>(opener: Token<'a>, key: &str, example: &str) -> ParseError<'a> {
    let message = format!("this {} has no `{key}`", quoted(opener.text));
    ParseError::new(opener.text, message, format!("add `{key}: {example}` to it"))
}

fn look_up<'a, T: Clone>(known: &HashMap<String, T>, name: Value<'a>, block: &str) -> ParseResult<'a, T> {
    let wanted = name.name();
    if let Some(found) = known.get(&wanted.to_ascii_lowercase()) {
        return Ok(found.clone());
    }
    let mut names: Vec<&str> = known.keys().map(String::as_str).collect();
    names.sort_unstable();
    let help = match nearest(&wanted, names) {
        Some(similar) => format!("did you mean {}?", quoted(similar)),
        None => format!("define it in `{block}s`"),
    };
    Err(ParseError::new(name.written(), format!("no `{block}` is called {}", quoted(&wanted)), help))
}
