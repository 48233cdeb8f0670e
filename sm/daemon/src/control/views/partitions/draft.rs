//! The text of a partition file after an edit, checked against the fabric.

use std::collections::{BTreeMap, BTreeSet};

use mad_wire::{Guid, PKey};
use rsm_text::{Diagnostic, Source, count, printable};
use sm_api::{Edit, Membership, Refusal};
use sm_config::edit::{self, NewPartition};
use sm_config::{Member, Partition, Policy};
use sm_core::Snapshot;
use sm_core::fabric::{Node, PortId};
use sm_core::plan::Members;

use super::members::{self, NamedMember, Purpose, Trust};
use super::provision::settings_of;
use crate::tenancy::Inventory;

/// What one edit makes of a text.
#[derive(Default)]
pub struct EditedText {
    pub text: String,
    /// The ports that it is about, whether or not they had to change.
    pub ports: Vec<NamedMember>,
    pub notes: Vec<Diagnostic>,
    /// Whether they only leave a partition.
    pub is_removal: bool,
}

/// Turns an [`Edit`] into a new text for the partition file, with [`Editor::step`]. It looks names up on the fabric and
/// in the inventory, and writes nothing.
#[derive(Clone, Copy)]
pub struct Editor<'a> {
    pub snapshot: &'a Snapshot,
    pub inventory: &'a Inventory,
    /// Whether the text is the rsm.toml, which holds more than partitions.
    pub is_settings: bool,
}

pub fn unchanged(errors: &[Diagnostic]) -> Refusal {
    Refusal::refused("nothing was changed").because(errors)
}

pub(super) fn refuse(error: Diagnostic) -> Refusal {
    unchanged(&[error])
}

pub(super) fn config_membership(membership: Membership) -> sm_config::Membership {
    match membership {
        Membership::Full => sm_config::Membership::Full,
        Membership::Both => sm_config::Membership::Both,
        Membership::Limited => sm_config::Membership::Limited,
    }
}

pub(super) fn with_text(source: &Source, text: String) -> Source {
    Source { name: source.name.clone(), text }
}

pub(super) fn existing(source: &Source, name: &str) -> Result<Partition, Refusal> {
    edit::find(source, name).map_err(refuse)?.ok_or_else(|| {
        Refusal::usage(format!(
            "there is no partition `{}`, so nothing was changed. `rsmctl partitions` lists them",
            printable(name)
        ))
    })
}

fn entries<'a>(ports: impl IntoIterator<Item = &'a NamedMember>) -> Vec<(Guid, String)> {
    ports.into_iter().map(|port| (port.guid, port.label.clone())).collect()
}

/// The first few, and how many more there are.
fn some_of(names: &[String]) -> String {
    const LISTED: usize = 8;
    if names.len() <= LISTED {
        return names.join(", ");
    }
    format!("{} and {}", names[..LISTED].join(", "), count(names.len() - LISTED, "other"))
}

/// Says why a port that goes by a server's name is not given `partition` with the rest of it.
fn left_out(port: &NamedMember, partition: &str) -> Diagnostic {
    let why = match port.trust {
        Trust::Foreign => "it was admitted under another name",
        Trust::New => "it is new to that server",
        _ => "it is not known to be in that server now",
    };
    let warning = Diagnostic::warning(format!("{} ({}) is left out: {why}", port.label, port.guid));
    warning.help(format!("if it belongs there, run `rsmctl partitions add {} {}`", printable(partition), port.guid))
}

impl Editor<'_> {
    /// A restore has to be turned into an [`Edit::Apply`] first.
    pub fn step(&self, edit: &Edit, current: &Source) -> Result<EditedText, Refusal> {
        match edit {
            Edit::Apply(file) => {
                let new = Source::new(file.name.as_str(), &file.text);
                // Messages point into the file as its author knows it.
                let (_, notes) =
                    sm_config::parse_policy(&new, &self.snapshot.config.policy).map_err(|it| unchanged(&it))?;
                let settings = if self.is_settings { Some(current) } else { None };
                let text = edit::replace(settings, &new).map_err(refuse)?;
                Ok(EditedText { text, notes, ..EditedText::default() })
            }
            &Edit::Add { ref name, ref members, membership, pkey, mtu, ipoib, exclusive } => self.add(
                current,
                name,
                members,
                config_membership(membership),
                &NewPartition { pkey, mtu, ipoib, exclusive },
            ),
            Edit::Remove { name, members } if members.is_empty() => {
                let text = edit::remove(current, name, None).map_err(refuse)?;
                let mut notes = Vec::new();
                if text == current.text {
                    notes.push(Diagnostic::warning(format!("there is no partition `{}`", printable(name))));
                }
                Ok(EditedText { text, notes, ..EditedText::default() })
            }
            Edit::Remove { name, members } => self.remove(current, name, members),
            Edit::Move { from, to, members, membership } => {
                self.move_members(current, [from, to], members, membership.map(config_membership))
            }
            Edit::Exclusive { name, exclusive } => {
                existing(current, name)?;
                Ok(EditedText {
                    text: edit::set_exclusive(current, name, *exclusive).map_err(refuse)?,
                    ..EditedText::default()
                })
            }
            Edit::Set { name, settings } => {
                existing(current, name)?;
                let text = edit::configure(current, name, &settings_of(settings)).map_err(refuse)?;
                Ok(EditedText { text, ..EditedText::default() })
            }
            Edit::Provision(provision) => self.provision(current, provision),
            Edit::Restore { number } => Err(Refusal::usage(format!("the policy after change {number} is not kept"))),
        }
    }

    pub(super) fn resolve(
        &self,
        lists: &[String],
        purpose: Purpose,
    ) -> Result<Vec<(String, Vec<NamedMember>)>, Refusal> {
        members::resolve(&self.snapshot.fabric, self.inventory, lists, purpose)
    }

    fn remove(&self, current: &Source, partition: &str, lists: &[String]) -> Result<EditedText, Refusal> {
        let resolved = self.resolve(lists, Purpose::Leave)?;
        let before = existing(current, partition)?;
        let listed = before.named_ports();
        let mut step = EditedText { is_removal: true, ..EditedText::default() };
        let mut idle = Vec::new();
        for (name, mut ports) in resolved {
            // The file may list a node's GUID in place of its ports'.
            if let Ok(guid) = name.trim().parse::<Guid>()
                && listed.contains_key(&guid)
                && ports.iter().all(|port| port.guid != guid)
            {
                ports.push(NamedMember { guid, label: String::new(), trust: Trust::Guid });
            }
            if !ports.iter().any(|port| listed.contains_key(&port.guid)) {
                idle.push(printable(&name).into_owned());
                // A GUID that was never seen is no port to wait for.
                ports.retain(|port| !port.label.is_empty());
            }
            step.ports.extend(ports);
        }
        step.text = self.take_out(current, partition, &step.ports)?;
        if !idle.is_empty() {
            let message =
                format!("nothing was removed for {}: not listed in `{}`", some_of(&idle), printable(partition));
            step.notes.push(Diagnostic::warning(message).help("`rsmctl partitions` lists the members"));
        }
        step.notes.extend(self.warn_of_unknown_members(&before, &step.ports));
        Ok(step)
    }

    /// Warns of the members that stay in a tenant, and that a name or a cable may have meant as well.
    pub(super) fn warn_of_unknown_members(&self, partition: &Partition, leaving: &[NamedMember]) -> Option<Diagnostic> {
        let by_name = leaving.iter().any(|port| !matches!(port.trust, Trust::Guid | Trust::Place));
        let by_cable = leaving.iter().any(|port| port.trust == Trust::Place);
        let may_be_meant = |guid: &Guid| match self.inventory.0.get(guid) {
            Some(adapter) => {
                let has_no_server = adapter.server().is_none() || adapter.is_guess;
                (by_name && has_no_server) || (by_cable && adapter.cabled_to.is_none())
            }
            None => (by_name || by_cable) && self.snapshot.by_guid(*guid).is_none(),
        };
        let mut staying: BTreeSet<Guid> = partition.named_ports().into_keys().filter(may_be_meant).collect();
        for port in leaving {
            staying.remove(&port.guid);
        }
        if staying.is_empty() || partition.pkey == PKey::DEFAULT {
            return None;
        }
        let guids: Vec<String> = staying.iter().map(Guid::to_string).collect();
        let name = printable(&partition.name);
        let unknown = if by_name { "server" } else { "cable" };
        let warning = Diagnostic::warning(format!("`{name}` still has {}, of no known {unknown}", some_of(&guids)));
        Some(warning.help("if any of these is to leave too, give its GUID"))
    }

    fn add(
        &self,
        current: &Source,
        partition: &str,
        lists: &[String],
        membership: sm_config::Membership,
        new: &NewPartition,
    ) -> Result<EditedText, Refusal> {
        let step = self.admitted(partition, lists)?;
        let text = edit::add(current, partition, &entries(&step.ports), membership, new).map_err(refuse)?;
        Ok(EditedText { text, ..step })
    }

    /// The ports that these names are trusted to stand for, with a note on each other one. It has no text yet.
    pub(super) fn admitted(&self, partition: &str, lists: &[String]) -> Result<EditedText, Refusal> {
        let mut step = EditedText::default();
        for (name, ports) in self.resolve(lists, Purpose::Join)? {
            let (sure, unsure): (Vec<_>, Vec<_>) = ports.into_iter().partition(|port| port.trust.admits());
            if sure.is_empty() {
                let message =
                    format!("no adapter is known to be in `{}` now, so nothing was changed", printable(&name));
                return Err(Refusal::refused(message)
                    .because(&unsure.iter().map(|it| left_out(it, partition)).collect::<Vec<_>>()));
            }
            step.notes.extend(unsure.iter().filter(|it| it.trust != Trust::Former).map(|it| left_out(it, partition)));
            step.ports.extend(sure);
        }
        Ok(step)
    }

    /// The text without these ports in `partition`. It refuses if one of them would stay a member all the same.
    pub(super) fn take_out(&self, current: &Source, partition: &str, ports: &[NamedMember]) -> Result<String, Refusal> {
        let guids: Vec<Guid> = ports.iter().map(|port| port.guid).collect();
        let edited = with_text(current, edit::remove(current, partition, Some(&guids)).map_err(refuse)?);
        let Some(port) = self.still_in(existing(&edited, partition)?, ports) else { return Ok(edited.text) };
        let message = format!("`{partition}` would still hold {}, through a switch's ports or a keyword", port.label);
        Err(refuse(Diagnostic::error(message).help(format!("change that entry in {}, and reload", edited.name))))
    }

    /// The first of `ports` that `partition` still takes in, by a keyword or by a switch's ports.
    ///
    /// In the default partition only a full member counts, since no port can be less than a limited one. The manager
    /// does not count there, since it has to stay a full one.
    fn still_in<'a>(&self, partition: Partition, ports: &'a [NamedMember]) -> Option<&'a NamedMember> {
        if partition.members.iter().all(|(member, _)| matches!(member, Member::Port(_))) {
            return None;
        }
        let fabric = &self.snapshot.fabric;
        let is_default = partition.pkey == PKey::DEFAULT;
        let policy = Policy { partitions: vec![partition], ..Policy::default() };
        let members = Members::resolve(fabric, &policy);
        let would_get_it = |cable: PortId| {
            let covers = |(member, _): &&(Member, _)| match member {
                Member::SwitchPorts { switch, ports } if ports.contains(&cable.port.0) => {
                    fabric.matching_among(switch, Node::is_switch).iter().any(|switch| switch.guid() == cable.node)
                }
                _ => false,
            };
            let entry = policy.partitions.iter().flat_map(|partition| &partition.members).rfind(covers);
            entry.is_some_and(|(_, membership)| !is_default || *membership != sm_config::Membership::Limited)
        };
        ports.iter().find(|port| match self.snapshot.by_guid(port.guid) {
            Some(id) => {
                let key = members.of(id).and_then(|held| held.keys.first());
                key.is_some_and(|key| !is_default || (key.is_full() && id != fabric.local))
            }
            // It would be a member again when its link returns.
            None => {
                let adapter = self.inventory.0.get(&port.guid).filter(|adapter| !adapter.is_replaced);
                adapter.and_then(|adapter| adapter.cabled_to).is_some_and(would_get_it)
            }
        })
    }

    /// Moves ports from one partition to another. Only a port that was in the first enters the second, so a host gains
    /// nothing by taking a member's name.
    fn move_members(
        &self,
        current: &Source,
        [from, to]: [&str; 2],
        lists: &[String],
        membership: Option<sm_config::Membership>,
    ) -> Result<EditedText, Refusal> {
        let source = existing(current, from)?;
        let target = existing(current, to)?;
        if source.pkey == target.pkey {
            return Err(Refusal::usage(format!("`{}` and `{}` are one partition", printable(from), printable(to))));
        }
        // Every port is in the default partition already, and a full member of it would reach all tenants.
        if target.pkey == PKey::DEFAULT && membership.is_none() {
            return self.remove(current, from, lists);
        }
        let leaving = source.named_ports();
        let arrived = target.named_ports();
        // Every port is in the default partition, and comes from there as it would come from nowhere.
        let had = |port: &NamedMember| match port.trust {
            trust if trust.admits() && source.pkey == PKey::DEFAULT => Some(sm_config::Membership::Full),
            _ => leaving.get(&port.guid).copied(),
        };
        let mut step = EditedText::default();
        let mut moved = BTreeMap::<&str, (sm_config::Membership, Vec<(Guid, String)>)>::new();
        let mut in_neither = Vec::new();
        for (name, ports) in self.resolve(lists, Purpose::Leave)? {
            let mut is_found = false;
            for port in &ports {
                match (had(port), port.trust) {
                    (Some(_), Trust::Foreign | Trust::New) => return Err(disputed(&name, port)),
                    // A GUID that was left behind leaves with its server, and gains nothing.
                    (Some(_), Trust::Former) if self.inventory.0.get(&port.guid).is_some_and(|it| it.is_replaced) => {}
                    (Some(had), _) => {
                        let membership = membership.unwrap_or(had);
                        let (_, alike) = moved.entry(membership.name()).or_insert((membership, Vec::new()));
                        alike.push((port.guid, port.label.clone()));
                    }
                    (None, _) if arrived.contains_key(&port.guid) => {}
                    (None, Trust::New | Trust::Foreign) => {
                        step.notes.push(left_out(port, to));
                        continue;
                    }
                    (None, _) => continue,
                }
                is_found = true;
            }
            if !is_found {
                in_neither.push(name);
            }
            step.ports.extend(ports);
        }
        let mut edited = with_text(current, self.take_out(current, from, &step.ports)?);
        if let Some(name) = in_neither.first() {
            let error = Diagnostic::error(format!("`{}` is in neither `{from}` nor `{to}`", printable(name)));
            return Err(refuse(error.help("`rsmctl partitions` lists the members, and `add` admits a new one")));
        }
        for (membership, ports) in moved.into_values() {
            edited.text = edit::add(&edited, to, &ports, membership, &NewPartition::default()).map_err(refuse)?;
        }
        step.notes.extend(self.warn_of_unknown_members(&source, &step.ports));
        Ok(EditedText { text: edited.text, ..step })
    }
}

fn disputed(name: &str, port: &NamedMember) -> Refusal {
    Refusal::usage(format!(
        "`{}` names two servers, so nothing was changed: {} ({}) was admitted under another name. Give the port GUIDs",
        printable(name),
        port.label,
        port.guid
    ))
}
