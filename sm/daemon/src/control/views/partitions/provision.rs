//! The text of a partition file after an orchestrator's edit.

use std::collections::HashSet;

use mad_wire::{Guid, PKey};
use rsm_text::{Diagnostic, Source, hostlist, printable};
use sm_api::{PartitionSettings, Provision, ProvisionMembers, ProvisionStep, Refusal};
use sm_config::Partition;
use sm_config::edit::{self, Grant, Lifetime, Settings};

use super::draft::{EditedText, Editor, config_membership, existing, refuse, with_text};
use super::members::{NamedMember, Purpose, Trust};
use crate::tenancy::Adapter;

pub(super) fn settings_of(settings: &PartitionSettings) -> Settings {
    let PartitionSettings { ipoib, index0, mtu, rate, sl } = *settings;
    Settings { ipoib, index0, mtu, rate, sl }
}

/// The text on its way through one [`Provision`].
struct Work<'a> {
    source: Source,
    provision: &'a Provision,
    pkey: PKey,
    /// The P_Key, as the edits take it.
    key: String,
}

impl Work<'_> {
    fn change(&mut self, edit: impl FnOnce(&Source, &str) -> Result<String, Diagnostic>) -> Result<(), Refusal> {
        self.source.text = edit(&self.source, &self.key).map_err(refuse)?;
        Ok(())
    }

    fn partition(&self) -> Result<Option<Partition>, Refusal> {
        match edit::find(&self.source, &self.key).map_err(refuse)? {
            Some(other) if other.pkey != self.pkey => {
                let error = Diagnostic::error(format!("partition {} is named like the P_Key {}", other.pkey, self.key));
                Err(refuse(error.help("rename it")))
            }
            found => Ok(found),
        }
    }

    fn create(&mut self, lifetime: Lifetime, index0: Option<bool>) -> Result<(), Refusal> {
        let Provision { settings: given, new_settings: usual, new_name, .. } = self.provision;
        let pkey = self.pkey;
        let settings = Settings {
            ipoib: given.ipoib.or(usual.ipoib),
            index0,
            mtu: given.mtu.or(usual.mtu),
            rate: given.rate.or(usual.rate),
            sl: given.sl.or(usual.sl),
        };
        self.change(|source, _| edit::create_partition(source, new_name, pkey, lifetime))?;
        self.change(|source, key| edit::configure(source, key, &settings))
    }

    /// A claim on index 0 is of the members that are named, so it is no part of this.
    fn configure(&mut self, partition: &Partition) -> Result<(), Refusal> {
        let settings = Settings { index0: None, ..settings_of(&self.provision.settings) };
        if settings.hold_for(partition) {
            return Ok(());
        }
        if settings.ipoib == Some(false) && partition.has_ipoib() {
            self.refuse_if_handwritten(partition, "turn its IPoIB off")?;
        }
        self.change(|source, key| edit::configure(source, key, &settings))
    }

    /// Refuses to do `what` to a partition that has a keyword or a switch's ports among its members. An administrator
    /// has written that one, an orchestrator could not put it back, and the P_Keys most likely clash by chance.
    fn refuse_if_handwritten(&self, partition: &Partition, what: &str) -> Result<(), Refusal> {
        if !partition.has_broad_members() {
            return Ok(());
        }
        let label = sm_api::partition_label(Some(&partition.name), partition.pkey);
        let error = Diagnostic::error(format!("{label} has a keyword or a switch's ports among its members"));
        Err(refuse(error.help(format!("to {what}, use rsmctl or change {}", printable(&self.source.name)))))
    }
}

impl Editor<'_> {
    pub(super) fn provision(&self, current: &Source, provision: &Provision) -> Result<EditedText, Refusal> {
        let pkey = provision.pkey.base();
        if pkey == PKey::DEFAULT || !pkey.is_valid() {
            return Err(Refusal::usage("only the partitions from 0x0001 to 0x7ffe can be provisioned"));
        }
        let pinned = edit::pin_pkeys(current, &self.snapshot.config.policy).map_err(refuse)?;
        let mut work = Work { source: with_text(current, pinned.clone()), provision, pkey, key: pkey.to_string() };
        let mut step = EditedText::default();
        match (&provision.step, work.partition()?) {
            (ProvisionStep::Create, None) => work.create(Lifetime::UntilDeleted, provision.settings.index0)?,
            (ProvisionStep::Create, Some(partition)) => {
                // A repeat is harmless. Any other partition is somebody's, and must not pass for a new one.
                let is_repeat = partition.members.is_empty()
                    && settings_of(&provision.settings).hold_for(&partition)
                    && !edit::is_due_for_removal(&work.source, pkey).map_err(refuse)?;
                if !is_repeat {
                    return Err(Refusal::refused(format!("partition {pkey} exists already, so nothing was changed")));
                }
            }
            (ProvisionStep::Add(members) | ProvisionStep::Replace(members), found) => {
                step = self.add_members(&mut work, found, members)?;
            }
            (ProvisionStep::Remove(members), Some(partition)) => {
                step = self.remove_members(&mut work, &partition, members)?
            }
            (ProvisionStep::Configure, _) => work.configure(&existing(&work.source, &work.key)?)?,
            (ProvisionStep::Delete, Some(partition)) => {
                work.refuse_if_handwritten(&partition, "delete it")?;
                work.change(|source, key| edit::remove(source, key, None))?;
            }
            (ProvisionStep::Remove(_) | ProvisionStep::Delete, None) => {}
        }
        step.text = if work.source.text == pinned { current.text.clone() } else { work.source.text };
        Ok(step)
    }

    fn by_guid(&self, guid: Guid) -> NamedMember {
        NamedMember {
            guid,
            label: self.inventory.0.get(&guid).map(Adapter::label).unwrap_or_default(),
            trust: Trust::Guid,
        }
    }

    /// The names in a host list that are servers', and those that are not. A scheduler never means a LID or a switch.
    fn split_servers(&self, list: &str) -> Result<(Vec<String>, Vec<String>), Refusal> {
        let is_server =
            |name: &String| !self.inventory.of_server(name).is_empty() || !self.inventory.claimants_of(name).is_empty();
        Ok(hostlist::expand(list).map_err(Refusal::usage)?.into_iter().partition(is_server))
    }

    fn add_members(
        &self,
        work: &mut Work,
        found: Option<Partition>,
        members: &ProvisionMembers,
    ) -> Result<EditedText, Refusal> {
        let (step, memberships) = match members {
            ProvisionMembers::Ports(ports) => {
                let step = EditedText {
                    ports: ports.iter().map(|(guid, _)| self.by_guid(*guid)).collect(),
                    ..EditedText::default()
                };
                (step, ports.iter().map(|(_, membership)| *membership).collect())
            }
            ProvisionMembers::Servers { list, membership } => {
                let (known, unknown) = self.split_servers(list)?;
                if !unknown.is_empty() {
                    return Err(Refusal::usage(no_such_servers(&unknown)));
                }
                let step = self.admitted(&work.key, &known)?;
                let memberships = vec![*membership; step.ports.len()];
                (step, memberships)
            }
        };
        match &found {
            Some(partition) => work.configure(partition)?,
            None => work.create(Lifetime::UntilEmpty, None)?,
        }
        if let (ProvisionStep::Replace(_), Some(partition)) = (&work.provision.step, &found) {
            work.refuse_if_handwritten(partition, "replace its members")?;
            let staying: HashSet<Guid> = step.ports.iter().map(|port| port.guid).collect();
            let leaving: Vec<Guid> = partition.named_ports().into_keys().filter(|it| !staying.contains(it)).collect();
            work.change(|source, key| edit::remove(source, key, Some(&leaving)))?;
        }
        let pkey = work.pkey;
        let index0 = work.provision.settings.index0;
        let mut grants = Vec::new();
        for (port, membership) in step.ports.iter().zip(memberships) {
            grants.push(Grant {
                guid: port.guid,
                name: port.label.clone(),
                membership: config_membership(membership),
                index0,
            });
        }
        work.change(|source, _| edit::grant(source, pkey, &grants))?;
        Ok(step)
    }

    fn remove_members(
        &self,
        work: &mut Work,
        partition: &Partition,
        members: &ProvisionMembers,
    ) -> Result<EditedText, Refusal> {
        let mut notes = Vec::new();
        let ports: Vec<NamedMember> = match members {
            ProvisionMembers::Ports(ports) => ports.iter().map(|(guid, _)| self.by_guid(*guid)).collect(),
            ProvisionMembers::Servers { list, .. } => {
                // An epilog only logs a refusal, so one stale name must not leave the other servers in the job's partition.
                let (known, unknown) = self.split_servers(list)?;
                if known.is_empty() {
                    return Err(Refusal::usage(no_such_servers(&unknown)));
                }
                if !unknown.is_empty() {
                    notes.push(Diagnostic::warning(format!("{}. The others were removed", no_such_servers(&unknown))));
                }
                let resolved = self.resolve(&known, Purpose::Leave)?;
                resolved.into_iter().flat_map(|(_, ports)| ports).collect()
            }
        };
        work.source.text = self.take_out(&work.source, &work.key, &ports)?;
        if edit::is_due_for_removal(&work.source, work.pkey).map_err(refuse)? {
            work.change(|source, key| edit::remove(source, key, None))?;
        }
        notes.extend(self.warn_of_unknown_members(partition, &ports));
        Ok(EditedText { ports, notes, is_removal: true, ..EditedText::default() })
    }
}

fn no_such_servers(names: &[String]) -> String {
    let first = printable(names.first().map_or("", String::as_str));
    match names.len() {
        0 | 1 => format!("rsm knows no server `{first}`"),
        count => format!("rsm knows no server `{first}`, nor {} more of the list", count - 1),
    }
}
