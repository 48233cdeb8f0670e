//! Changing the partitions in a file of either format, and nothing else in it.
//!
//! Each edit returns the whole new text, which has been read again and found to mean what was asked. An edit that is
//! already made returns the text as it is.

#[cfg(feature = "write")]
mod file;
mod fold;
mod merge;
mod provision;
mod settings;
mod splice;

use std::collections::{BTreeMap, HashMap, HashSet};

use mad_wire::{Guid, Mtu, PKey};
use rsm_text::{Diagnostic, Source};

#[cfg(feature = "write")]
pub use self::file::{Rewrite, Written, check_update, create, update, write_atomically, write_copy};
pub use self::fold::Folded;
pub use self::merge::{Conflict, Merged, Precedence, Touched, merge};
pub use self::provision::{Grant, Lifetime, create_partition, grant, is_due_for_removal, pin_pkeys};
pub use self::settings::{Settings, configure};
use crate::partitions::{self, Built, Rule};
use crate::report::{Report, Span, quoted};
use crate::{Group, Member, Membership, Partition, Policy, PolicyText, document, value};

/// The longest name that OpenSM keeps whole.
const LONGEST_NAME: usize = 31;

/// For a partition that does not exist yet. One that does must agree with it.
#[derive(Clone, Copy, Debug, Default)]
pub struct NewPartition {
    /// By default the one after the highest in the file.
    pub pkey: Option<PKey>,
    pub mtu: Option<Mtu>,
    pub ipoib: bool,
    pub exclusive: bool,
}

/// A valid file of partitions: its text, its rules with their places, and the policy that they make.
///
/// An edit opens one, changes its text with [`splice`], parses the result with `with_text`, and ends with `finish`,
/// which checks that no other partition has changed.
struct ParsedFile {
    source: Source,
    is_toml: bool,
    rules: Vec<Rule>,
    built: Built,
}

impl ParsedFile {
    fn read(source: Source) -> Result<ParsedFile, Diagnostic> {
        ParsedFile::read_keeping(source, &BTreeMap::new())
    }

    fn rules_in(source: &Source) -> Result<Vec<Rule>, Diagnostic> {
        let mut report = Report::default();
        let rules = partitions::read(source, &mut report);
        report.first_error()?;
        Ok(rules)
    }

    /// `generated` has the P_Keys of the partitions that name none.
    fn read_keeping(source: Source, generated: &BTreeMap<String, PKey>) -> Result<ParsedFile, Diagnostic> {
        let rules = ParsedFile::rules_in(&source)?;
        let mut report = Report::default();
        let base = Policy { qos: true, allow_both: true, ..Policy::default() };
        let built = partitions::build(&source, &rules, &base, generated, &mut report);
        report.first_error()?;
        Ok(ParsedFile { is_toml: document::is_toml(&source), source, rules, built })
    }

    /// Spells out what the file implies: a last `;`, or the open default of an rsm.toml without partitions.
    fn open(source: &Source) -> Result<ParsedFile, Diagnostic> {
        let file = ParsedFile::read(source.clone())?;
        if let Some(last) = file.rules.last() {
            let (rules, rest) = source.text.split_at(last.extent.end);
            return if file.is_toml || rules.ends_with(';') {
                Ok(file)
            } else {
                file.with_text(format!("{rules} ;{rest}"))
            };
        }
        let mut report = Report::default();
        let table = document::parse(source, &mut report);
        if table.is_some_and(|table| table.get("policy").is_some_and(|policy| policy.get_ref().get("file").is_some())) {
            let error = Diagnostic::error(format!("{} keeps its partitions in another file", source.name));
            return Err(error.help("edit the one that `file` names under [policy]"));
        }
        file.with_text(splice::append(&source.text, splice::OPEN_TOML))
    }

    /// The same file with another text.
    fn with_text(&self, text: String) -> Result<ParsedFile, Diagnostic> {
        ParsedFile::read(Source { name: self.source.name.clone(), text })
    }

    fn text(&self) -> PolicyText {
        PolicyText::of(&self.source, &self.rules, &self.built.pkeys)
    }

    fn text_with_every_pkey(&self) -> String {
        let unkeyed = self.rules.iter().zip(&self.built.pkeys).filter(|(rule, _)| rule.pkey.is_none());
        let keys = unkeyed.map(|(rule, pkey)| (rule.head.end..rule.head.end, format!("={pkey}"))).collect();
        splice::replace(&self.source.text, keys)
    }

    fn partition(&self, pkey: PKey) -> Option<&Partition> {
        self.built.policy.partitions.iter().find(|partition| partition.pkey == pkey)
    }

    fn rules_of(&self, pkey: PKey) -> impl Iterator<Item = &Rule> {
        self.rules.iter().zip(&self.built.pkeys).filter(move |(_, own)| **own == pkey).map(|(rule, _)| rule)
    }

    /// By name, then by name in any letter case, then by P_Key.
    fn find(&self, name: &str) -> Result<Option<&Partition>, Diagnostic> {
        let of_rules =
            self.rules.iter().zip(&self.built.pkeys).filter_map(|(rule, pkey)| Some((rule.name.as_ref()?, *pkey)));
        let names: Vec<_> = self.built.policy.partitions.iter().map(|p| (&p.name, p.pkey)).chain(of_rules).collect();
        for same in [str::eq, str::eq_ignore_ascii_case] {
            let mut found = names.iter().filter(|(known, _)| same(known, name)).map(|(_, pkey)| *pkey);
            let Some(first) = found.next() else { continue };
            return match found.find(|pkey| *pkey != first) {
                Some(second) => Err(Diagnostic::error(format!("more than one partition is named {}", quoted(name)))
                    .help(format!("name it by its P_Key, such as {first} or {second}"))),
                None => Ok(self.partition(first)),
            };
        }
        Ok(value::pkey(name).ok().and_then(|pkey| self.partition(pkey)))
    }

    /// `None` if the partition names none of these ports.
    fn without(&self, pkey: PKey, guids: &HashSet<Guid>) -> Result<Option<ParsedFile>, Diagnostic> {
        self.without_entries(|own, member| own == pkey && matches!(member, Member::Port(guid) if guids.contains(guid)))
    }

    /// `None` if `is_removed` picks no entry of any partition.
    fn without_entries(&self, is_removed: impl Fn(PKey, &Member) -> bool) -> Result<Option<ParsedFile>, Diagnostic> {
        let mut spans = Vec::<Span>::new();
        let mut pkeys = HashSet::new();
        for (rule, &pkey) in self.rules.iter().zip(&self.built.pkeys) {
            for entry in rule.entries.iter().filter(|entry| is_removed(pkey, &entry.member)) {
                spans.push(entry.span.clone());
                pkeys.insert(pkey);
            }
        }
        if spans.is_empty() {
            return Ok(None);
        }
        let file = self.with_text(splice::remove_items(&self.source.text, spans, self.is_toml))?;
        if self.is_toml {
            return Ok(Some(file));
        }
        let shortened = file.rules.iter().zip(&file.built.pkeys).filter(|(_, pkey)| pkeys.contains(pkey));
        file.with_text(splice::move_semicolons_up(&file.source.text, shortened.map(|(rule, _)| rule))).map(Some)
    }

    fn with_rule(&self, name: &str, pkey: PKey, new: &NewPartition) -> Result<ParsedFile, Diagnostic> {
        self.with_text(splice::append(&self.source.text, &splice::rule(name, pkey, new, self.is_toml)))
    }

    /// The `wanted` P_Key if it is free. By default it is the one after the highest, or else the lowest free one.
    fn free_pkey(&self, wanted: Option<PKey>) -> Result<PKey, Diagnostic> {
        let used: HashSet<u16> = self.built.policy.partitions.iter().map(|partition| partition.pkey.0).collect();
        let highest = used.iter().copied().filter(|pkey| *pkey != PKey::DEFAULT.0).max().unwrap_or(0);
        let next = || (highest + 1..PKey::DEFAULT.0).chain(1..highest).find(|pkey| !used.contains(pkey)).map(PKey);
        let Some(pkey) = wanted.map(PKey::base).or_else(next).filter(|pkey| pkey.is_valid()) else {
            return Err(Diagnostic::error("that P_Key cannot be used").help("choose a free one from 0x0001 to 0x7ffe"));
        };
        match self.partition(pkey) {
            None => Ok(pkey),
            Some(owner) => Err(Diagnostic::error(format!("P_Key {pkey} belongs to {}", quoted(&owner.name)))
                .help("choose another, or add to that partition")),
        }
    }

    fn finish(self, before: &ParsedFile, pkey: PKey, done: bool) -> Result<String, Diagnostic> {
        self.check(before, pkey, done)?;
        Ok(self.source.text)
    }

    /// The last guard: the edit is `done`, and every partition but this one is as it was.
    fn check(&self, before: &ParsedFile, pkey: PKey, done: bool) -> Result<(), Diagnostic> {
        fn others(file: &ParsedFile, pkey: PKey) -> HashMap<PKey, &Partition> {
            file.built.policy.partitions.iter().filter(|other| other.pkey != pkey).map(|p| (p.pkey, p)).collect()
        }
        if done && others(self, pkey) == others(before, pkey) {
            return Ok(());
        }
        Err(Diagnostic::error(format!("{} cannot be changed safely, and is left as it is", self.source.name))
            .help("make this change in an editor, and give every partition a P_Key of its own"))
    }
}

/// Whether a new partition may have this name.
pub fn check_name(name: &str) -> Result<(), Diagnostic> {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    if plain && name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.len() <= LONGEST_NAME {
        return Ok(());
    }
    Err(Diagnostic::error(format!("there is no partition {}, and a new one cannot have that name", quoted(name)))
        .help(format!("start with a letter, and use up to {LONGEST_NAME} letters, digits, `_`, `-` and `.`")))
}

/// Refuses options for a new partition that contradict the one that exists.
fn check_agreement(file: &ParsedFile, partition: &Partition, new: &NewPartition) -> Result<(), Diagnostic> {
    let default = Group::ipoib_broadcast(partition.pkey);
    let broadcast = partition.groups.iter().find(|group| group.mgid == default.mgid);
    let written = file.rules_of(partition.pkey).find_map(|rule| rule.flags.mtu);
    let mtu = broadcast.map(|group| group.mtu).or(written).unwrap_or(default.mtu);
    let difference = match *new {
        NewPartition { pkey: Some(pkey), .. } if pkey.base() != partition.pkey => format!("P_Key {}", partition.pkey),
        NewPartition { mtu: Some(wanted), .. } if wanted != mtu => format!("MTU {mtu}"),
        NewPartition { ipoib: true, .. } if broadcast.is_none() => "no IPoIB".into(),
        NewPartition { exclusive: true, .. } if !partition.exclusive => {
            let message = format!("partition {} exists already, with no mark as exclusive", quoted(&partition.name));
            let help = format!("leave that option out, or first run `rsmctl partitions exclusive {}`", partition.pkey);
            return Err(Diagnostic::error(message).help(help));
        }
        _ => return Ok(()),
    };
    Err(Diagnostic::error(format!("partition {} exists already, with {difference}", quoted(&partition.name)))
        .help(format!("leave that option out, or change the partition in {}", file.source.name)))
}

/// Gives each port this membership of the partition with this name or P_Key, which is created if need be. Each port's
/// name goes into a comment.
pub fn add(
    source: &Source,
    partition: &str,
    members: &[(Guid, String)],
    membership: Membership,
    new: &NewPartition,
) -> Result<String, Diagnostic> {
    let before = ParsedFile::open(source)?;
    let existing = before.find(partition)?;
    let (name, pkey) = match existing {
        Some(found) => {
            check_agreement(&before, found, new)?;
            (found.name.as_str(), found.pkey)
        }
        None => {
            check_name(partition)?;
            (partition, before.free_pkey(new.pkey)?)
        }
    };
    let held = existing.map(Partition::named_ports).unwrap_or_default();
    let mut guids = HashSet::new();
    let mut missing = Vec::new();
    for member @ (guid, _) in members {
        if held.get(guid) != Some(&membership) && guids.insert(*guid) {
            missing.push(member);
        }
    }
    if existing.is_some() && missing.is_empty() {
        return Ok(source.text.clone());
    }
    let mut edited = before.without(pkey, &guids)?;
    if before.rules_of(pkey).next().is_none() {
        edited = Some(before.with_rule(name, pkey, new)?);
    }
    let file = edited.as_ref().unwrap_or(&before);
    // A rule of its own would reset the partition's SL, so the members join the last one.
    if !missing.is_empty()
        && let Some(rule) = file.rules_of(pkey).last()
    {
        let insert = if file.is_toml { splice::add_to_table } else { splice::add_to_rule };
        edited = Some(file.with_text(insert(&file.source.text, rule, &missing, membership))?);
    }
    let Some(file) = edited else { return Ok(source.text.clone()) };
    let held = file.partition(pkey).map(Partition::named_ports).unwrap_or_default();
    file.finish(&before, pkey, members.iter().all(|(guid, _)| held.get(guid) == Some(&membership)))
}

/// Takes these ports out of the partition with this name or P_Key, or with `None` removes the partition.
pub fn remove(source: &Source, partition: &str, members: Option<&[Guid]>) -> Result<String, Diagnostic> {
    let before = ParsedFile::open(source)?;
    let Some(found) = before.find(partition)? else { return Ok(source.text.clone()) };
    let Some(members) = members else { return remove_partition(&before, found.pkey) };
    let keyword = found.members.iter().rev().find(|(member, _)| matches!(member, Member::All | Member::Cas));
    // No port can leave the default partition; a limited member is as far out as it gets.
    if let Some((member, _)) = keyword.filter(|(_, given)| found.pkey != PKey::DEFAULT || *given != Membership::Limited)
    {
        let keyword = if *member == Member::All { "ALL" } else { "ALL_CAS" };
        let error =
            Diagnostic::error(format!("{} would still hold these ports, through {keyword}", quoted(&found.name)));
        return Err(error.help(format!("replace {keyword} in {} by the ports that stay", source.name)));
    }
    let guids: HashSet<Guid> = members.iter().copied().collect();
    let Some(file) = before.without(found.pkey, &guids)? else { return Ok(source.text.clone()) };
    let file = provision::without_stale_marks(file, found.pkey)?;
    let is_named = |(member, _): &(Member, Membership)| matches!(member, Member::Port(guid) if guids.contains(guid));
    let done = file.partition(found.pkey).is_some_and(|partition| !partition.members.iter().any(is_named));
    file.finish(&before, found.pkey, done)
}

/// Marks the partition with this name or P_Key as exclusive, or as not.
pub fn set_exclusive(source: &Source, partition: &str, exclusive: bool) -> Result<String, Diagnostic> {
    let before = ParsedFile::open(source)?;
    let Some(found) = before.find(partition)?.filter(|found| found.exclusive != exclusive) else {
        return Ok(source.text.clone());
    };
    let rules: Vec<&Rule> = before.rules_of(found.pkey).collect();
    let file = before.with_text(splice::set_exclusive(&before.source.text, &rules, exclusive, before.is_toml))?;
    let done = file.partition(found.pkey) == Some(&Partition { exclusive, ..found.clone() });
    file.finish(&before, found.pkey, done)
}

/// The partition that an edit with this name or P_Key would change.
pub fn find(source: &Source, partition: &str) -> Result<Option<Partition>, Diagnostic> {
    Ok(ParsedFile::open(source)?.find(partition)?.cloned())
}

/// The partitions.conf that means the same as having none.
pub fn open_default() -> &'static str {
    partitions::OPEN_CONF
}

/// The text that puts the partitions of `new` in force. `settings` is the rsm.toml that holds them now, if one does,
/// and keeps all else that it has. Of an rsm.toml only the partitions are taken, so that its keys are never copied.
pub fn replace(settings: Option<&Source>, new: &Source) -> Result<String, Diagnostic> {
    let new = ParsedFile::read(new.clone())?;
    let table = |rule: &Rule| format!("\n{}\n", document::split_table(&new.source.text[rule.extent.clone()]).0);
    let tables = || new.rules.iter().map(table).collect::<String>();
    let text = match settings {
        Some(settings) if settings.text == new.source.text => return Ok(new.source.text),
        Some(settings) if !new.is_toml => {
            let error = Diagnostic::error(format!("the partitions are kept in {}, which is TOML", settings.name));
            return Err(error.help("give [[partition]] tables, or name this file with `file` under [policy] there"));
        }
        Some(settings) => {
            let rest = splice::remove_rules(&settings.text, ParsedFile::read(settings.clone())?.rules.iter());
            splice::append(&rest, &tables())
        }
        None if new.is_toml => splice::append("version = 1", &tables()),
        None => return Ok(new.source.text),
    };
    match new.with_text(text) {
        Ok(file) if file.built.policy == new.built.policy => Ok(file.source.text),
        _ => Err(Diagnostic::error(format!("the partitions of {} cannot be carried over safely", new.source.name))
            .help("write each as a [[partition]] table, or copy them in an editor and reload")),
    }
}

fn remove_partition(before: &ParsedFile, pkey: PKey) -> Result<String, Diagnostic> {
    if pkey == PKey::DEFAULT {
        let error = Diagnostic::error("the default partition cannot be removed");
        return Err(error.help("the manager reaches hosts through it. Make them limited members instead"));
    }
    let mut text = splice::remove_rules(&before.source.text, before.rules_of(pkey));
    // A file without rules would be refused, or would mean the open default.
    if before.built.pkeys.iter().all(|other| *other == pkey) {
        text = splice::append(&text, if before.is_toml { splice::CLOSED_TOML } else { splice::CLOSED_CONF });
    }
    let file = before.with_text(text)?;
    let done = file.partition(pkey).is_none();
    file.finish(before, pkey, done)
}
