//! Making one policy of two that were changed apart.
//!
//! What only one side has changed is kept. Where both have changed one port or one partition, neither knew of the
//! other, so the port gets only what both give it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use mad_wire::{Guid, PKey};
use rsm_text::{Diagnostic, Source};

use super::{ParsedFile, splice};
use crate::partitions::is_within;
use crate::{Difference, Member, Membership, Partition, PolicyText};

/// What one side has changed since the two last agreed.
#[derive(Clone, Debug, Default)]
pub struct Touched {
    /// Those that have gained or lost a partition by their GUID.
    pub ports: HashSet<Guid>,
    /// Those in which anything has changed.
    pub partitions: HashSet<PKey>,
    /// Those that were added or removed, or whose settings, keywords or switch ports have changed.
    pub redefined: HashSet<PKey>,
}

impl Touched {
    pub fn by(differences: &[Difference]) -> Touched {
        Touched {
            ports: differences.iter().flat_map(|difference| &difference.ports).map(|port| port.0).collect(),
            partitions: differences.iter().map(|difference| difference.pkey).collect(),
            redefined: differences.iter().filter(|it| it.is_redefined).map(|difference| difference.pkey).collect(),
        }
    }
}

/// How to tell whose version of a port or a partition counts.
#[derive(Clone, Copy)]
pub enum Precedence<'a> {
    /// Neither side knew of the other's changes. What neither is known to have touched counts as touched by both.
    Equal { ours: &'a Touched, theirs: &'a Touched },
    /// These changes of ours are the latest. In all else theirs is.
    Ours(&'a Touched),
}

/// A change of one side that the merged policy does not have in full.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Conflict {
    /// The port does not get this partition as one side gave it.
    Port { guid: Guid, partition: String },
    /// One side changed it, and the other removed it or never had it. It is left out.
    Removed { partition: String },
    /// Its P_Key or its name belongs to another partition on the other side. It is left out.
    Taken { partition: String },
    /// Both sides changed its definition. It has the narrower one, or no keywords and switch ports at all.
    Redefined { partition: String },
    /// Its rules cannot be written into the other side's file. It is left out.
    NotCarried { partition: String },
}

/// The result of [`merge`].
pub struct Merged {
    pub text: PolicyText,
    pub conflicts: Vec<Conflict>,
}

/// Whose rules a partition gets.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rules {
    Ours,
    /// Ours, with only the ports that they name by GUID.
    OursByGuid,
    Theirs,
    None,
}

/// The result has the format, comments and layout of `ours`. It fails only if one of the two is not valid.
pub fn merge(ours: &PolicyText, theirs: &PolicyText, precedence: Precedence) -> Result<Merged, Diagnostic> {
    let merger = Merger { names: theirs.comments(), ours: pinned(ours)?, theirs: pinned(theirs)? };
    // Changes that are valid apart can clash together, as over index 0 or an exclusive partition.
    let unknown = Touched::default();
    let all_in_conflict = Precedence::Equal { ours: &unknown, theirs: &unknown };
    merger.run(precedence).or_else(|_| merger.run(all_in_conflict)).or_else(|_| merger.only_what_is_alike())
}

/// Writes out the generated P_Keys, so that they stay when rules come and go.
fn pinned(text: &PolicyText) -> Result<ParsedFile, Diagnostic> {
    let file = ParsedFile::read_keeping(text.source(), &text.generated)?;
    ParsedFile::open(&Source { name: file.source.name.clone(), text: file.text_with_every_pkey() })
}

fn name_of(difference: &Difference) -> String {
    difference.before.or(difference.after).map(|partition| partition.name.clone()).unwrap_or_default()
}

fn choose_rules(difference: &Difference, precedence: Precedence, conflicts: &mut BTreeSet<Conflict>) -> Rules {
    let pkey = &difference.pkey;
    let (ours, theirs) = match precedence {
        _ if !difference.is_redefined => return Rules::Ours,
        Precedence::Ours(ours) if ours.redefined.contains(pkey) => return Rules::Ours,
        Precedence::Ours(_) => return Rules::Theirs,
        Precedence::Equal { ours, theirs } => (ours, theirs),
    };
    let by_us = ours.redefined.contains(pkey);
    let by_them = theirs.redefined.contains(pkey);
    if by_us && !theirs.partitions.contains(pkey) {
        return Rules::Ours;
    }
    if by_them && !ours.partitions.contains(pkey) {
        return Rules::Theirs;
    }
    let partition = name_of(difference);
    let (Some(our), Some(their)) = (difference.before, difference.after) else {
        conflicts.insert(Conflict::Removed { partition });
        return Rules::None;
    };
    let our = our.definition();
    let their = their.definition();
    let redefiner = if by_them && !by_us { Rules::Theirs } else { Rules::Ours };
    let rules = match (is_within(&our, &their), is_within(&their, &our)) {
        (true, true) => redefiner,
        (true, false) => Rules::Ours,
        (false, true) => Rules::Theirs,
        (false, false) => Rules::OursByGuid,
    };
    if our.name != their.name {
        conflicts.insert(Conflict::Taken { partition: if rules == Rules::Theirs { our.name } else { their.name } });
    } else if rules != redefiner || by_us == by_them {
        conflicts.insert(Conflict::Redefined { partition });
    }
    rules
}

/// For each partition, the membership that each of these ports is to have.
type Memberships = BTreeMap<PKey, BTreeMap<Guid, Option<Membership>>>;

fn choose_memberships(
    difference: &Difference,
    rules: Rules,
    precedence: Precedence,
    conflicts: &mut BTreeSet<Conflict>,
) -> BTreeMap<Guid, Option<Membership>> {
    // Under another name it may be another tenant, which the other side's new members must not join.
    let is_renamed = difference.before.zip(difference.after).is_some_and(|(our, their)| our.name != their.name);
    let mut memberships = BTreeMap::new();
    for &(guid, our, their) in &difference.ports {
        let chosen = match precedence {
            Precedence::Ours(ours) if ours.ports.contains(&guid) => our,
            Precedence::Ours(_) => their,
            Precedence::Equal { ours, theirs } => match (ours.ports.contains(&guid), theirs.ports.contains(&guid)) {
                (true, false) => our,
                (false, true) => their,
                _ => {
                    conflicts.insert(Conflict::Port { guid, partition: name_of(difference) });
                    Membership::least(our, their)
                }
            },
        };
        let most = if rules == Rules::Theirs { their } else { our };
        memberships.insert(guid, if is_renamed { Membership::least(chosen, most) } else { chosen });
    }
    memberships
}

/// The two files. `run` decides for each partition whose rules it gets and which ports it has, and then edits `ours`.
struct Merger<'a> {
    ours: ParsedFile,
    theirs: ParsedFile,
    /// What their text calls each port.
    names: HashMap<Guid, &'a str>,
}

impl Merger<'_> {
    fn run(&self, precedence: Precedence) -> Result<Merged, Diagnostic> {
        let differences = self.ours.built.policy.differences(&self.theirs.built.policy);
        let mut conflicts = BTreeSet::new();
        let mut choices = HashMap::new();
        let mut memberships = Memberships::new();
        for difference in &differences {
            let rules = choose_rules(difference, precedence, &mut conflicts);
            memberships.insert(difference.pkey, choose_memberships(difference, rules, precedence, &mut conflicts));
            choices.insert(difference.pkey, rules);
        }
        self.leave_out_what_cannot_be_carried(&mut choices, &mut conflicts);
        let file = self.with_memberships(self.with_rules(&choices)?, &memberships)?;
        Ok(Merged { text: file.text(), conflicts: conflicts.into_iter().collect() })
    }

    /// The last resort, which leaves out every partition that differs.
    fn only_what_is_alike(&self) -> Result<Merged, Diagnostic> {
        let differences = self.ours.built.policy.differences(&self.theirs.built.policy);
        let file = self.with_rules(&differences.iter().map(|difference| (difference.pkey, Rules::None)).collect())?;
        let conflicts = differences.iter().map(|it| Conflict::NotCarried { partition: name_of(it) }).collect();
        Ok(Merged { text: file.text(), conflicts })
    }

    fn leave_out_what_cannot_be_carried(&self, choices: &mut HashMap<PKey, Rules>, conflicts: &mut BTreeSet<Conflict>) {
        let stays = |partition: &&Partition| !matches!(choices.get(&partition.pkey), Some(Rules::Theirs | Rules::None));
        let taken: HashSet<String> =
            self.ours.built.policy.partitions.iter().filter(stays).map(|it| it.name.to_lowercase()).collect();
        for their in &self.theirs.built.policy.partitions {
            let Some(rules @ Rules::Theirs) = choices.get_mut(&their.pkey) else { continue };
            if taken.contains(&their.name.to_lowercase()) {
                conflicts.insert(Conflict::Taken { partition: their.name.clone() });
                *rules = Rules::None;
            } else if self.ours.is_toml != self.theirs.is_toml {
                conflicts.insert(Conflict::NotCarried { partition: their.name.clone() });
                *rules = Rules::None;
            }
        }
    }

    fn with_rules(&self, choices: &HashMap<PKey, Rules>) -> Result<ParsedFile, Diagnostic> {
        let ours = &self.ours;
        let theirs = &self.theirs;
        let choice = |pkey: &PKey| choices.get(pkey).copied().unwrap_or(Rules::Ours);
        let is_dropped = |pkey: &PKey| matches!(choice(pkey), Rules::Theirs | Rules::None);
        let dropped = ours.rules.iter().zip(&ours.built.pkeys).filter(|(_, pkey)| is_dropped(pkey));
        let mut text = splice::remove_rules(&ours.source.text, dropped.map(|(rule, _)| rule));
        let mut has_default = ours.built.pkeys.contains(&PKey::DEFAULT) && !is_dropped(&PKey::DEFAULT);
        let mut carried = String::new();
        for (rule, pkey) in theirs.rules.iter().zip(&theirs.built.pkeys) {
            if choice(pkey) == Rules::Theirs {
                let span = splice::own_lines(&theirs.source.text, &rule.extent).unwrap_or(rule.extent.clone());
                let gap = if ours.is_toml { "\n" } else { "" };
                carried += &format!("{gap}{}\n", theirs.source.text[span].trim_end());
                has_default |= *pkey == PKey::DEFAULT;
            }
        }
        // The rule that is implied is spelled out, so that it can take members and the file is never empty.
        if !has_default {
            let rule = if ours.is_toml { splice::CLOSED_TOML } else { splice::CLOSED_CONF };
            let mut partitions = ours.built.policy.partitions.iter().chain(&theirs.built.policy.partitions);
            let is_name_taken =
                partitions.any(|it| it.pkey != PKey::DEFAULT && it.name.eq_ignore_ascii_case("Default"));
            carried += &rule.replace("Default", if is_name_taken { "Management" } else { "Default" });
        }
        text = splice::append(&text, &carried);
        let is_broad = |pkey, member: &Member| {
            choice(&pkey) == Rules::OursByGuid && !matches!(member, Member::Port(_) | Member::Manager)
        };
        let file = ours.with_text(text)?;
        Ok(file.without_entries(is_broad)?.unwrap_or(file))
    }

    fn with_memberships(&self, file: ParsedFile, memberships: &Memberships) -> Result<ParsedFile, Diagnostic> {
        let mut to_write = HashMap::<PKey, HashMap<Guid, Option<Membership>>>::new();
        for partition in &file.built.policy.partitions {
            let Some(wanted) = memberships.get(&partition.pkey) else { continue };
            let named = partition.named_ports();
            let any = partition.membership_of_any_adapter();
            for (guid, &membership) in wanted {
                // A port that a keyword takes in can be limited, but not left out.
                let membership = membership.or(any.and(Some(Membership::Limited)));
                if named.get(guid).copied().or(any) != membership {
                    to_write.entry(partition.pkey).or_default().insert(*guid, membership);
                }
            }
        }
        let is_rewritten = |pkey, member: &Member| match member {
            Member::Port(guid) => to_write.get(&pkey).is_some_and(|ports| ports.contains_key(guid)),
            _ => false,
        };
        let mut file = file.without_entries(is_rewritten)?.unwrap_or(file);
        for membership in Membership::ALL {
            let insert = if file.is_toml { splice::add_to_table } else { splice::add_to_rule };
            let mut text = file.source.text.clone();
            let mut done = HashSet::new();
            // From the end, so that the places of the rules before stay right, and each partition's last rule is taken.
            for (rule, pkey) in file.rules.iter().zip(&file.built.pkeys).rev() {
                let ports = to_write.get(pkey).into_iter().flatten().filter(|(_, it)| **it == Some(membership));
                let name = |guid| self.names.get(guid).copied().unwrap_or_default().to_owned();
                let ports: BTreeSet<(Guid, String)> = ports.map(|(guid, _)| (*guid, name(guid))).collect();
                if !ports.is_empty() && done.insert(*pkey) {
                    text = insert(&text, rule, &ports.iter().collect::<Vec<_>>(), membership);
                }
            }
            file = file.with_text(text)?;
        }
        Ok(file)
    }
}
