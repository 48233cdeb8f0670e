//! What a takeover would do to the multicast groups and their trees.
//!
//! A new master knows the groups of its configuration and of its saved registry, and has hosts join again. Meanwhile it
//! keeps delivering to the ports that the switches served, along trees that fit its own routes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mad_wire::sa::McMemberRecord;
use mad_wire::{Gid, Guid, Lid, PortNum};
use sm_api::{Changes, NotCompared, Port, SettingChange, Subject};
use sm_core::Snapshot;
use sm_core::fabric::{Fabric, PortId};
use sm_core::multicast::Forwarding;
use sm_core::sa::{self, AliasIndex, Registry};

use super::sa::{compare_group, note};
use crate::control::views::port;

/// What the new master would start with, and what has been read of the present state.
pub struct Multicast {
    registry: Registry,
    /// The caller reads the switches' tables into it.
    pub tables: Forwarding,
    /// The switches whose tables could not be read.
    pub unread: BTreeSet<Guid>,
    /// The groups that the running master shows. `None` if no SA answers.
    pub shown: Option<BTreeMap<Gid, McMemberRecord>>,
}

impl Multicast {
    /// `snapshot` has the new master's plan.
    pub(super) fn new(snapshot: &Snapshot, saved: Option<&sa::Saved>) -> Multicast {
        let registry =
            Registry::new(saved, snapshot, AliasIndex::default(), Duration::ZERO, &mut sa::Changes::default());
        let mut tables = Forwarding::new(true);
        tables.cover(registry.busy_mlids().next_back().unwrap_or(Lid::FIRST_MULTICAST));
        tables.follow(snapshot);
        Multicast { registry, tables, unread: BTreeSet::new(), shown: None }
    }

    /// The groups that would exist at once.
    pub fn mgids(&self) -> Vec<Gid> {
        self.registry.groups().map(|group| group.record.mgid).collect()
    }

    pub(super) fn compare(mut self, fabric: &Fabric, changes: &mut Changes) {
        let switches = |guids: &BTreeSet<Guid>| -> Vec<Port> {
            guids.iter().map(|&guid| port(fabric, PortId::new(guid, PortNum::MANAGEMENT))).collect()
        };
        self.compare_groups(changes);

        let held = self.tables.held_mlids();
        let claimed = BTreeSet::from_iter(self.registry.busy_mlids());
        let by_mlid: Vec<_> = held.union(&claimed).map(|&mlid| (mlid, self.registry.members_of(mlid))).collect();
        let steps = self.tables.plan(&by_mlid);
        let written = steps.removals.iter().chain(&steps.additions).map(|(block_id, _)| block_id.switch).collect();
        let ports = switches(&written);
        if !ports.is_empty() {
            let setting = "the multicast trees".into();
            changes.settings.push(SettingChange {
                subject: Subject::Groups,
                setting,
                before: None,
                after: None,
                ports,
            });
        }
        for mlid in held.difference(&claimed) {
            let values = ["in use", "cleared, but for the hosts that join again"];
            note(changes, Subject::Groups, format!("the tree of MLID {:#06x}", mlid.0), values);
        }
        if !self.unread.is_empty() {
            gap(changes, "multicast tables that could not be read".into(), switches(&self.unread));
        }
    }

    fn compare_groups(&self, changes: &mut Changes) {
        let mut shown = self.shown.clone().unwrap_or_default();
        let reason = match self.shown {
            Some(_) => "multicast groups of partitions that this port is not in",
            None => "the multicast groups that exist now, since no SA answers",
        };
        gap(changes, reason.into(), Vec::new());
        for group in self.registry.groups().map(|group| &group.record) {
            let McMemberRecord { mgid, mlid, sl, mtu, .. } = *group;
            let Some(held) = shown.remove(&mgid) else {
                let reason = format!("group {mgid}, which no master shows. It would have SL {sl} and MTU {mtu}");
                gap(changes, reason, Vec::new());
                continue;
            };
            compare_group(&held, group, changes);
            let mlids = [held.mlid, mlid].map(|mlid| format!("{:#06x}", mlid.0));
            note(changes, Subject::Groups, format!("the MLID of group {mgid}"), mlids);
        }
        for mgid in shown.keys() {
            note(
                changes,
                Subject::Groups,
                format!("group {mgid}"),
                ["present", "deleted, until a host creates it again"],
            );
        }
    }
}

fn gap(changes: &mut Changes, reason: String, ports: Vec<Port>) {
    changes.not_compared.push(NotCompared { subjects: vec![Subject::Groups], reason, ports });
}
