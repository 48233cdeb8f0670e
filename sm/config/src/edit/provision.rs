//! The edits of an orchestrator, which names a partition by its P_Key and says of each port whether it claims index 0.
//!
//! A port has one index 0, so the latest claim takes it from the partition that had it. In partitions.conf the members
//! that claim it and those that do not get a rule each, as OpenSM has it. rsm.toml has one table for a partition, and
//! marks the claims in comments.

use std::collections::{BTreeSet, HashMap, HashSet};

use mad_wire::{Guid, PKey};
use rsm_text::{Diagnostic, Source};

use super::settings::FlagEdits;
use super::splice::{self, delete, insert};
use super::{NewPartition, ParsedFile, check_name};
use crate::partitions::{INDEX0_MARK, Rule, Setting};
use crate::report::{Span, line_around, quoted};
use crate::value::trim;
use crate::{Member, Membership, Partition, Policy};

/// UFM gives its clients' partitions such names, so these are theirs in a file that was taken over from it.
const UFM_PREFIX: &str = "api_pkey_";

/// Whether a partition outlasts its members. A comment on its first line says so, which every reader passes over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    UntilEmpty,
    UntilDeleted,
}

impl Lifetime {
    fn comment(self) -> &'static str {
        match self {
            Lifetime::UntilEmpty => "# goes with its last member",
            Lifetime::UntilDeleted => "# stays when empty",
        }
    }
}

/// What one port is to have.
#[derive(Clone, Debug)]
pub struct Grant {
    pub guid: Guid,
    /// For its comment.
    pub name: String,
    pub membership: Membership,
    /// With `None` a member keeps what it has, and a new one claims index 0 if the whole partition does.
    pub index0: Option<bool>,
}

/// What one port is to have, with every default of its [`Grant`] filled in.
struct MemberChange {
    /// Its GUID, and the name for its comment.
    port: (Guid, String),
    membership: Membership,
    /// Whether it claims index 0.
    claims: bool,
}

/// Writes out the P_Keys that were generated for the policy in force, so that an edit by P_Key finds the partition that
/// has it on the fabric, and a new partition moves no other.
pub fn pin_pkeys(source: &Source, in_force: &Policy) -> Result<String, Diagnostic> {
    if ParsedFile::rules_in(source)?.iter().all(|rule| rule.pkey.is_some()) {
        return Ok(source.text.clone());
    }
    Ok(ParsedFile::read_keeping(source.clone(), &in_force.pkeys())?.text_with_every_pkey())
}

/// Adds a partition without members.
pub fn create_partition(source: &Source, name: &str, pkey: PKey, lifetime: Lifetime) -> Result<String, Diagnostic> {
    let before = ParsedFile::open(source)?;
    check_name(name)?;
    if let Some(owner) = before.find(name)? {
        let error = Diagnostic::error(format!("partition {} is named {} already", owner.pkey, quoted(name)));
        return Err(error.help("choose another name"));
    }
    let pkey = before.free_pkey(Some(pkey))?;
    let mut rule = splice::rule(name, pkey, &NewPartition::default(), before.is_toml);
    let first_line = line_around(&rule, rule.len() - rule.trim_start().len());
    rule.insert_str(first_line.end, &format!("  {}", lifetime.comment()));
    let file = before.with_text(splice::append(&before.source.text, &rule))?;
    let done = file.partition(pkey).is_some();
    file.finish(&before, pkey, done)
}

/// Whether the partition has no member, and was made to go with its last. One that an administrator wrote never is.
pub fn is_due_for_removal(source: &Source, pkey: PKey) -> Result<bool, Diagnostic> {
    let file = ParsedFile::open(source)?;
    let (Some(partition), Some(rule)) = (file.partition(pkey), file.rules_of(pkey).next()) else { return Ok(false) };
    let first_line = &file.source.text[line_around(&file.source.text, rule.extent.start)];
    let says = |lifetime: Lifetime| first_line.contains(lifetime.comment());
    let is_transient =
        says(Lifetime::UntilEmpty) || partition.name.starts_with(UFM_PREFIX) && !says(Lifetime::UntilDeleted);
    Ok(is_transient && partition.members.is_empty())
}

/// Makes these ports members of a partition that exists. Of two grants for one port, the first counts.
pub fn grant(source: &Source, pkey: PKey, grants: &[Grant]) -> Result<String, Diagnostic> {
    let before = ParsedFile::open(source)?;
    let partition = before.partition(pkey).ok_or_else(|| Diagnostic::error(format!("there is no partition {pkey}")))?;
    let named = partition.named_ports();
    let claiming = partition.index0_ports();
    let all_claim = partition.index0 && before.rules_of(pkey).last().is_some_and(|rule| rule.index0);
    let mut changes = Vec::new();
    let mut seen = HashSet::new();
    for Grant { guid, name, membership, index0 } in grants.iter().filter(|grant| seen.insert(grant.guid)) {
        let has_claim = claiming.contains(guid);
        let claims = index0.unwrap_or(if named.contains_key(guid) { has_claim } else { all_claim });
        if named.get(guid) != Some(membership) || claims != has_claim {
            changes.push(MemberChange { port: (*guid, name.clone()), membership: *membership, claims });
        }
    }
    if changes.is_empty() {
        return Ok(source.text.clone());
    }
    let claimants: BTreeSet<Guid> = changes.iter().filter(|change| change.claims).map(|change| change.port.0).collect();
    let mut released: Option<ParsedFile> = None;
    for other in before.built.policy.partitions.iter().filter(|other| other.index0 && other.pkey != pkey) {
        let losing = giving_up_index0(other, &claimants);
        if !losing.is_empty() {
            released = Some(apply_changes(released.as_ref().unwrap_or(&before), other.pkey, losing)?);
        }
    }
    Ok(apply_changes(released.as_ref().unwrap_or(&before), pkey, changes)?.source.text)
}

/// Those of `ports` that claim index 0 for `partition` by their GUID, as they are without that claim.
fn giving_up_index0(partition: &Partition, ports: &BTreeSet<Guid>) -> Vec<MemberChange> {
    let claiming = partition.index0_ports();
    if claiming.is_disjoint(ports) {
        return Vec::new();
    }
    let named = partition.named_ports();
    let unclaimed =
        |guid: &Guid| Some(MemberChange { port: (*guid, String::new()), membership: *named.get(guid)?, claims: false });
    claiming.intersection(ports).filter_map(unclaimed).collect()
}

/// Changes one partition, and checks that nothing else has changed.
fn apply_changes(before: &ParsedFile, pkey: PKey, mut changes: Vec<MemberChange>) -> Result<ParsedFile, Diagnostic> {
    let comments = comments_in(before, pkey);
    for change in &mut changes {
        if let Some(comment) = comments.get(&change.port.0) {
            change.port.1 = (*comment).to_owned();
        }
    }
    // These two become what the partition must have in the end.
    let mut named = before.partition(pkey).map(Partition::named_ports).unwrap_or_default();
    let mut claiming = before.partition(pkey).map(Partition::index0_ports).unwrap_or_default();
    // A table has no rule to move a member to, so there it stays where it is unless its membership changes.
    let moves = |change: &&MemberChange| !before.is_toml || named.get(&change.port.0) != Some(&change.membership);
    let moving: Vec<&MemberChange> = changes.iter().filter(moves).collect();
    for MemberChange { port: (guid, _), membership, claims } in &changes {
        named.insert(*guid, *membership);
        if *claims {
            claiming.insert(*guid);
        } else {
            claiming.remove(guid);
        }
    }

    let mut file = match before.without(pkey, &moving.iter().map(|change| change.port.0).collect())? {
        Some(file) => file,
        None => before.with_text(before.source.text.clone())?,
    };
    if file.is_toml {
        file = with_claims(&file, pkey, &claiming, named.len())?;
    }
    for claims in [true, false] {
        for membership in Membership::ALL {
            let alike = moving.iter().filter(|change| (change.claims, change.membership) == (claims, membership));
            let ports: Vec<&(Guid, String)> = alike.map(|change| &change.port).collect();
            if !ports.is_empty() {
                file = with_members(file, pkey, &ports, membership, claims)?;
            }
        }
    }
    let done = file.partition(pkey).zip(before.partition(pkey)).is_some_and(|(new, old)| {
        (new.written, &new.groups) == (old.written, &old.groups)
            && new.named_ports() == named
            && new.index0_ports() == claiming
    });
    file.check(before, pkey, done)?;
    Ok(file)
}

/// The comment of each port that has a line to itself in this partition.
fn comments_in(file: &ParsedFile, pkey: PKey) -> HashMap<Guid, &str> {
    let text = &file.source.text;
    let mut comments = HashMap::new();
    for entry in file.rules_of(pkey).flat_map(|rule| &rule.entries) {
        if let Member::Port(guid) = entry.member
            && let Some((code, comment)) = text[line_around(text, entry.span.start)].split_once('#')
            && trim(code).trim_end_matches([',', ';', ' ']) == &text[entry.span.clone()]
        {
            comments.insert(guid, trim(comment));
        }
    }
    comments
}

fn with_members(
    file: ParsedFile,
    pkey: PKey,
    ports: &[&(Guid, String)],
    membership: Membership,
    claims: bool,
) -> Result<ParsedFile, Diagnostic> {
    let file = if file.is_toml { file } else { with_rule_for(file, pkey, claims)? };
    let Some(rule) = deciding_rules(&file, pkey).into_iter().find(|rule| file.is_toml || rule.index0 == claims) else {
        return Ok(file);
    };
    let add = if file.is_toml { splice::add_to_table } else { splice::add_to_rule };
    file.with_text(add(&file.source.text, rule, ports, membership))
}

/// The rules, last first, in which a GUID is not overridden by a keyword of a later rule.
fn deciding_rules(file: &ParsedFile, pkey: PKey) -> Vec<&Rule> {
    let mut rules: Vec<&Rule> = file.rules_of(pkey).collect();
    let has_keyword = |rule: &&Rule| rule.entries.iter().any(|entry| !matches!(entry.member, Member::Port(_)));
    rules.drain(..rules.iter().rposition(has_keyword).unwrap_or(0));
    rules.reverse();
    rules
}

/// Makes sure that one of the [`deciding_rules`] has `indx0`, or that one lacks it.
fn with_rule_for(file: ParsedFile, pkey: PKey, claims: bool) -> Result<ParsedFile, Diagnostic> {
    let rules = deciding_rules(&file, pkey);
    if rules.iter().any(|rule| rule.index0 == claims) {
        return Ok(file);
    }
    let Some(last) = rules.first() else { return Ok(file) };
    let mut edits = FlagEdits::new(&file);
    if let Some(empty) = rules.iter().find(|rule| rule.entries.is_empty()) {
        edits.set_boolean(empty, Setting::Index0, claims);
        return edits.apply();
    }
    // The last rule decides the SL, so the new one repeats it.
    let name = last.name.as_ref().map(|name| format!("{name}=")).unwrap_or_default();
    let sl = last.flags.sl.map(|sl| format!(", sl={sl}")).unwrap_or_default();
    let rule = format!("{name}{pkey}{}{sl} : ;\n", if claims { ", indx0" } else { "" });
    match splice::own_lines(&file.source.text, &last.extent).filter(|lines| lines.end < file.source.text.len()) {
        Some(lines) => edits.changes.push(insert(lines.end, rule)),
        None => return file.with_text(splice::append(&file.source.text, &rule)),
    }
    edits.apply()
}

/// The lines of a table that are an [`INDEX0_MARK`].
pub(super) fn marks_of(file: &ParsedFile, rule: &Rule) -> Vec<Span> {
    let is_mark = |line: &&str| line.strip_prefix(INDEX0_MARK).is_some_and(|guid| trim(guid).parse::<Guid>().is_ok());
    let lines = file.source.text[rule.extent.clone()].split_inclusive('\n');
    lines.filter(|line| file.is_toml && is_mark(line)).map(|line| file.source.span_of(line)).collect()
}

/// Has just these ports claim index 0 in a table that is to name `named` ports in all.
fn with_claims(
    file: &ParsedFile,
    pkey: PKey,
    claiming: &BTreeSet<Guid>,
    named: usize,
) -> Result<ParsedFile, Diagnostic> {
    let mut edits = FlagEdits::new(file);
    let (Some(partition), Some(rule)) = (file.partition(pkey), file.rules_of(pkey).next()) else {
        return edits.apply();
    };
    let all_claim = claiming.len() == named;
    if partition.has_broad_members() && rule.index0 && !all_claim {
        let message = format!("{} claims index 0 for all of its members", quoted(&partition.name));
        return Err(Diagnostic::error(message).help(format!("change its `index0` in {}, and reload", file.source.name)));
    }
    let by_key = all_claim && (rule.index0 || !partition.has_broad_members());
    edits.set_boolean(rule, Setting::Index0, by_key);
    edits.changes.extend(marks_of(file, rule).into_iter().map(delete));
    if !by_key {
        let marks: String = claiming.iter().map(|guid| format!("\n{INDEX0_MARK}{guid}")).collect();
        edits.changes.push(insert(line_around(&file.source.text, rule.extent.start).end, marks));
    }
    edits.apply()
}

/// A mark that outlived its member would claim index 0 for it when it is next added.
pub(super) fn without_stale_marks(file: ParsedFile, pkey: PKey) -> Result<ParsedFile, Diagnostic> {
    let (Some(partition), Some(rule)) = (file.partition(pkey), file.rules_of(pkey).next()) else { return Ok(file) };
    if rule.index0_ports.is_empty() || rule.index0 {
        return Ok(file);
    }
    let named = partition.named_ports().len();
    // With no member left, nothing says that the next one is to claim it.
    with_claims(&file, pkey, &partition.index0_ports(), named.max(1))
}
