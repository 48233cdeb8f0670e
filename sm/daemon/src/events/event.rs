//! The things that can happen, and how each is put in words.

use std::fmt;

use mad_wire::{Gid, Guid, PKey};
use rsm_text::{Severity, count, printable};
use sm_api::{PolicyChange, RecordedPartition, Way, partition_label};
use sm_core::fabric::PortId;
use sm_core::health::Remark;
use sm_core::sa::{AliasRefusal, Objection, is_broadcast};
use sm_core::smp::Failure;
use sm_core::sweep::FabricEvent;

use super::{AccessEvent, CableEvent, LinkEvent, ManagerEvent};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Info,
    Warning,
    Error,
}

impl Level {
    pub fn severity(self) -> Severity {
        match self {
            Level::Info => Severity::Note,
            Level::Warning => Severity::Warning,
            Level::Error => Severity::Error,
        }
    }
}

/// Something that an operator may want to know of. A task passes it to `Events::record`.
///
/// A `name` is what the node or port was called at the time, since it may be gone when the event is read. Scripts
/// match on [`Event::kind`], so those strings do not change. `Display` gives the message, which is safe to print.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    ConfigurationReloaded,
    /// An edit changed `total` partitions, of which `listed` are the first few.
    PartitionsEdited {
        listed: Vec<EditedPartition>,
        total: usize,
    },
    /// The partitions have changed other than by an edit on this manager. `manager` is the other one that made it.
    PolicyChanged {
        number: u64,
        way: Way,
        manager: Option<Guid>,
        listed: Vec<EditedPartition>,
        total: usize,
    },
    /// This manager had only its file's partitions, and has taken another manager's in their place.
    PolicyTaken,
    Tenancy(Remark),
    /// The SA refused a port's join of a multicast group.
    JoinRefused {
        port: PortId,
        name: String,
        mgid: Gid,
        objection: Objection,
    },
    /// A port does not get an alias GUID that it asked for.
    AliasRefused {
        port: PortId,
        name: String,
        refusal: AliasRefusal,
    },
    /// The switches' multicast tables have no room for this many groups of the partition policy.
    NoMlid {
        groups: usize,
        first: Gid,
    },
    /// A switch's multicast forwarding table could not be read or written.
    MftFailed {
        switch: Guid,
        name: String,
        cause: MftFailure,
    },
    /// A node's performance management agent has never answered.
    CountersUnavailable {
        node: Guid,
        name: String,
    },
    /// A node's performance management agent has stopped answering.
    CountersStopped {
        node: Guid,
        name: String,
    },
    CountersResumed {
        node: Guid,
        name: String,
    },
    /// The dump files could not be written whole, or with `None`, they now have been. The text is safe to print.
    Dumps {
        trouble: Option<String>,
    },
    /// The history could not be written, or with `None`, it now has been. The text is safe to print.
    History {
        trouble: Option<String>,
    },
    /// A new history was begun. `set_aside` is the old one's file.
    HistoryDamaged {
        cause: String,
        set_aside: Option<String>,
    },
    Access(AccessEvent),
    Cable(CableEvent),
    Fabric(FabricEvent),
    Link(LinkEvent),
    Manager(ManagerEvent),
}

/// One partition of [`Event::PartitionsEdited`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EditedPartition {
    pub name: String,
    pub pkey: PKey,
    /// `added`, `removed` or `changed`, as in [`sm_api::PartitionChange`].
    pub change: String,
    /// The ports whose membership changed.
    pub ports: usize,
}

/// The cause of [`Event::MftFailed`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MftFailure {
    /// The reply to a Set shows another block than was sent.
    Mismatch,
    Smp(Failure),
}

impl Event {
    pub(crate) fn policy_changed(change: &PolicyChange, is_from_another: bool) -> Event {
        const LISTED: usize = 3;
        let mut listed = Vec::new();
        for RecordedPartition { name, pkey, change, members, .. } in change.partitions.iter().take(LISTED) {
            let change = printable(change).into();
            listed.push(EditedPartition { name: name.clone(), pkey: *pkey, change, ports: members.len() });
        }
        let manager = is_from_another.then_some(change.manager_guid);
        Event::PolicyChanged { number: change.number, way: change.way, manager, listed, total: change.partitions.len() }
    }

    /// Such as `join_refused`.
    pub fn kind(&self) -> &'static str {
        match self {
            Event::ConfigurationReloaded => "reload",
            Event::PartitionsEdited { .. } | Event::PolicyChanged { .. } | Event::PolicyTaken => "partitions",
            Event::Tenancy(_) => "problem",
            Event::JoinRefused { .. } => "join_refused",
            Event::AliasRefused { .. } => "alias_refused",
            Event::NoMlid { .. } => "no_mlid",
            Event::MftFailed { .. } => "multicast_failed",
            Event::CountersUnavailable { .. } | Event::CountersStopped { .. } | Event::CountersResumed { .. } => {
                "counters"
            }
            Event::Dumps { .. } => "dump_files",
            Event::History { .. } | Event::HistoryDamaged { .. } => "history",
            Event::Access(event) => event.kind_and_level().0,
            Event::Cable(event) => event.kind(),
            Event::Fabric(event) => event.kind(),
            Event::Link(event) => event.kind_and_level().0,
            Event::Manager(event) => event.kind_and_level().0,
        }
    }

    pub fn level(&self) -> Level {
        match self {
            Event::ConfigurationReloaded
            | Event::PartitionsEdited { .. }
            | Event::PolicyChanged { .. }
            | Event::PolicyTaken
            | Event::CountersUnavailable { .. }
            | Event::CountersResumed { .. } => Level::Info,
            Event::JoinRefused { .. } | Event::MftFailed { .. } | Event::CountersStopped { .. } => Level::Warning,
            Event::Tenancy(_) | Event::AliasRefused { .. } => Level::Warning,
            Event::Dumps { trouble: None } => Level::Info,
            Event::Dumps { trouble: Some(_) } => Level::Warning,
            Event::History { trouble: None } => Level::Info,
            Event::History { trouble: Some(_) } | Event::HistoryDamaged { .. } => Level::Warning,
            Event::Link(event) => event.kind_and_level().1,
            Event::NoMlid { .. } => Level::Error,
            Event::Access(event) => event.kind_and_level().1,
            Event::Cable(event) => event.level(),
            Event::Fabric(event) => match event.severity() {
                Severity::Note => Level::Info,
                Severity::Warning => Level::Warning,
                Severity::Error => Level::Error,
            },
            Event::Manager(event) => event.kind_and_level().1,
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Event::ConfigurationReloaded => f.write_str("the configuration was read again"),
            Event::PartitionsEdited { listed, total } => f.write_str(&summary(listed, *total)),
            Event::PolicyChanged { number, way, manager, listed, total } => {
                let place = manager.map(|guid| format!(" on the manager {guid}")).unwrap_or_default();
                let what = if *total == 0 { "no partition changed here".into() } else { summary(listed, *total) };
                write!(f, "change {number}, {way}{place}: {what}")
            }
            Event::PolicyTaken => {
                f.write_str("this manager has taken the partitions of the other managers in place of its own")
            }
            Event::Tenancy(remark) => write!(f, "{}. {}", remark.message, remark.action),
            Event::JoinRefused { name, mgid, objection, .. } => {
                let group = if is_broadcast(*mgid) { "the IPoIB broadcast group" } else { "the group" };
                write!(f, "{name} may not join {group} {mgid}: {}", objection.explanation())
            }
            Event::AliasRefused { name, refusal, .. } => write!(f, "{name} {refusal}"),
            Event::NoMlid { groups, first } => {
                let groups = count(*groups, "group");
                write!(f, "the switches have no MLID left for {groups} of the partition policy, {first} first")
            }
            Event::MftFailed { name, cause, .. } => {
                write!(f, "cannot program the multicast table of {name}: {cause}. rsm keeps trying")
            }
            Event::CountersUnavailable { name, .. } => write!(f, "{name} gives no counters"),
            Event::CountersStopped { name, .. } => write!(f, "{name} no longer gives its counters"),
            Event::CountersResumed { name, .. } => write!(f, "{name} gives its counters again"),
            Event::Dumps { trouble: Some(trouble) } => write!(f, "the dump files are not up to date: {trouble}"),
            Event::Dumps { trouble: None } => f.write_str("the dump files are up to date again"),
            Event::History { trouble: Some(trouble) } => write!(f, "{trouble}. rsm goes on, and keeps trying"),
            Event::History { trouble: None } => f.write_str("the history is saved again"),
            Event::HistoryDamaged { cause, set_aside } => {
                let place = set_aside.as_ref().map(|file| format!(". The old one is {file}")).unwrap_or_default();
                write!(f, "the history is damaged, so rsm starts a new one: {cause}{place}")
            }
            Event::Access(event) => event.fmt(f),
            Event::Cable(event) => event.fmt(f),
            Event::Fabric(event) => event.fmt(f),
            Event::Link(event) => event.fmt(f),
            Event::Manager(event) => event.fmt(f),
        }
    }
}

fn summary(listed: &[EditedPartition], total: usize) -> String {
    let mut parts: Vec<String> = listed.iter().map(EditedPartition::to_string).collect();
    if total > listed.len() {
        parts.push(format!("{} in all", count(total, "partition")));
    }
    parts.join("; ")
}

impl fmt::Display for EditedPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let EditedPartition { name, pkey, change, ports } = self;
        write!(f, "{} {change}, on {}", partition_label(Some(name), *pkey), count(*ports, "port"))
    }
}

impl fmt::Display for MftFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            MftFailure::Mismatch => f.write_str("it does not hold what was sent"),
            MftFailure::Smp(failure) => failure.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_of_more_partitions_than_are_listed_gives_their_number() {
        let partition = EditedPartition { name: "blue".into(), pkey: PKey(0x10), change: "added".into(), ports: 2 };
        let message = |total| Event::PartitionsEdited { listed: vec![partition.clone()], total }.to_string();
        assert_eq!(message(1), "blue (0x0010) added, on 2 ports");
        assert_eq!(message(5), "blue (0x0010) added, on 2 ports; 5 partitions in all");
    }
}
