//! Reading partitions. Both formats become [`Rule`]s, and those a [`Policy`].

mod build;
mod conf;
mod difference;
mod digest;
mod meaning;
mod pkeys;
mod tables;

use std::collections::{BTreeMap, HashSet};

use mad_wire::{Gid, Guid, Mtu, PKey, Rate};
use rsm_text::{Diagnostic, Source, count};

pub(crate) use self::build::{Built, build};
pub use self::difference::Difference;
pub use self::digest::checksum;
pub(crate) use self::meaning::is_within;
pub(crate) use self::tables::{INDEX0_MARK, read as read_tables};
use crate::report::{Report, Span};
use crate::{Group, Member, Membership, Policy, document, value};

/// The partitions.conf that means the same as having none.
pub(crate) const OPEN_CONF: &str = "Default=0x7fff, ipoib : ALL=full ;\n";

/// What one file may hold. A rule or a member can be two bytes of text, and takes a hundred in memory.
const MOST_RULES: usize = 100_000;
const MOST_ITEMS: usize = 4_000_000;

/// Counts what has been read of a file, so that a parser stops at the limits above.
#[derive(Default)]
struct ItemCount {
    rules: usize,
    /// Members and groups.
    items: usize,
}

impl ItemCount {
    fn is_over(&self) -> bool {
        self.rules > MOST_RULES || self.items > MOST_ITEMS
    }

    fn must_stop(&self, report: &Report) -> bool {
        self.is_over() || report.has_too_many_errors()
    }

    fn refuse_if_over(&self, source: &Source, report: &mut Report) {
        if self.is_over() {
            let rules = count(MOST_RULES, "rule");
            let items = count(MOST_ITEMS, "member");
            let error = Diagnostic::error(format!("{} has more than {rules} or {items}", source.name));
            report.add(error.help("name many ports at once, as with ALL_CAS"));
        }
    }
}

/// One rule of partitions.conf, or one `[[partition]]`.
#[derive(Default)]
pub(crate) struct Rule {
    pub name: Option<String>,
    pub pkey: Option<PKey>,
    /// Its flag or key, if it has that.
    pub exclusive: Option<(bool, Span)>,
    pub index0: bool,
    /// The members of a `[[partition]]` that claim index 0 by an [`INDEX0_MARK`].
    pub index0_ports: HashSet<Guid>,
    pub ipoib: bool,
    /// Where each [`Setting`] is written: a whole flag of partitions.conf, or a value in rsm.toml.
    pub settings: Vec<(Setting, Span)>,
    pub flags: GroupFlags,
    pub entries: Vec<Entry>,
    pub groups: Vec<GroupRule>,
    /// What messages point at.
    pub head: Span,
    /// All of its text, with the closing `;`.
    pub extent: Span,
    /// The end of its last item or key: more can be written here.
    pub tail: usize,
    /// The arrays of a `[[partition]]`, with their brackets.
    pub lists: Vec<(Membership, Span)>,
}

/// A flag or key of a rule that an edit may have to find.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Setting {
    Pkey,
    Ipoib,
    Index0,
    Mtu,
    Rate,
    Sl,
}

impl Setting {
    const ALL: [Setting; 6] =
        [Setting::Pkey, Setting::Ipoib, Setting::Index0, Setting::Mtu, Setting::Rate, Setting::Sl];

    /// Its key in rsm.toml.
    pub fn key(self) -> &'static str {
        match self {
            Setting::Pkey => "pkey",
            Setting::Ipoib => "ipoib",
            Setting::Index0 => "index0",
            Setting::Mtu => "mtu",
            Setting::Rate => "rate",
            Setting::Sl => "sl",
        }
    }

    /// Its flag in partitions.conf.
    pub fn flag(self) -> &'static str {
        if self == Setting::Index0 { "indx0" } else { self.key() }
    }
}

impl Rule {
    pub fn claims_index0(&self, member: &Member) -> bool {
        self.index0 || matches!(member, Member::Port(guid) if self.index0_ports.contains(guid))
    }
}

/// One member as a rule lists it.
pub(crate) struct Entry {
    pub member: Member,
    pub membership: Membership,
    pub span: Span,
}

/// One multicast group that a rule defines.
pub(crate) struct GroupRule {
    pub mgid: Gid,
    pub flags: GroupFlags,
    pub span: Span,
}

/// The multicast parameters that a rule or a group gives. What is `None` is inherited.
#[derive(Clone, Copy, Default)]
pub(crate) struct GroupFlags {
    pub mtu: Option<Mtu>,
    pub rate: Option<Rate>,
    pub sl: Option<u8>,
    pub qkey: Option<u32>,
    pub traffic_class: Option<u8>,
    pub flow_label: Option<u32>,
    /// One bit for each scope.
    pub scopes: u16,
}

impl GroupFlags {
    /// Sets a flag by its name in rsm.toml.
    fn set(&mut self, name: &str, text: &str) -> Option<value::Parsed<()>> {
        Some(match name {
            "mtu" => value::mtu(text).map(|mtu| self.mtu = Some(mtu)),
            "rate" => value::rate(text).map(|rate| self.rate = Some(rate)),
            "sl" => value::number(text, 0..=15).map(|sl| self.sl = Some(sl)),
            "qkey" => value::number(text, 0..=0xffff_ffff).map(|qkey| self.qkey = Some(qkey)),
            "traffic_class" => value::number(text, 0..=255).map(|class| self.traffic_class = Some(class)),
            "flow_label" => value::number(text, 0..=0xf_ffff).map(|label| self.flow_label = Some(label)),
            "scope" => value::number::<u8>(text, 1..=15).map(|scope| self.scopes |= 1 << scope),
            _ => return None,
        })
    }

    /// `group` with these flags applied. As in OpenSM, the traffic class is not inherited here.
    fn over(&self, group: Group) -> Group {
        Group {
            mgid: group.mgid,
            qkey: self.qkey.unwrap_or(group.qkey),
            mtu: self.mtu.unwrap_or(group.mtu),
            rate: self.rate.unwrap_or(group.rate),
            sl: self.sl.unwrap_or(group.sl),
            traffic_class: self.traffic_class.unwrap_or(0),
            flow_label: self.flow_label.unwrap_or(group.flow_label),
        }
    }
}

/// In the order in which OpenSM tries abbreviations.
const KEYWORDS: [(&str, Member); 5] = [
    ("ALL", Member::All),
    ("ALL_CAS", Member::Cas),
    ("ALL_SWITCHES", Member::Switches),
    ("ALL_ROUTERS", Member::Routers),
    ("SELF", Member::Manager),
];

fn keyword(word: &str) -> Option<Member> {
    KEYWORDS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|(_, member)| member)
}

impl Member {
    fn is_keyword(&self) -> bool {
        !matches!(self, Member::Port(_) | Member::SwitchPorts { .. })
    }
}

impl Membership {
    pub(crate) const ALL: [Membership; 3] = [Membership::Full, Membership::Both, Membership::Limited];

    /// As both formats spell it.
    pub fn name(self) -> &'static str {
        match self {
            Membership::Limited => "limited",
            Membership::Full => "full",
            Membership::Both => "both",
        }
    }
}

impl Policy {
    /// Each partition's P_Key by its name, so that a generated one can stay as it is.
    pub(crate) fn pkeys(&self) -> BTreeMap<String, PKey> {
        self.partitions.iter().rev().map(|partition| (partition.name.clone(), partition.pkey)).collect()
    }
}

/// The rules of a file in either format. An rsm.toml may have none.
pub(crate) fn read(source: &Source, report: &mut Report) -> Vec<Rule> {
    if document::is_toml(source) {
        let Some(table) = document::parse(source, report) else { return Vec::new() };
        // A misspelt `[[partition]]` must not pass for a file without that partition.
        crate::rsm_toml::read(source, &table, report);
        return tables::read(source, &table, report);
    }
    let rules = conf::read(source, report);
    require_rules(source, &rules, report);
    rules
}

pub(crate) fn require_rules(source: &Source, rules: &[Rule], report: &mut Report) {
    if rules.is_empty() && !report.failed() {
        let help = if document::is_toml(source) {
            "add a [[partition]], or name the partitions.conf that this file uses"
        } else {
            "restore the file. To put every port in one partition, write `Default=0x7fff, ipoib : ALL=full ;`"
        };
        let state = if value::trim(&source.text).is_empty() { "is empty" } else { "defines no partition" };
        report.add(Diagnostic::error(format!("{} {state}", source.name)).help(help));
    }
}
