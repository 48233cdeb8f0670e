//! The multicast groups, their members and their MLIDs.

use std::collections::{BTreeMap, BTreeSet};

use mad_wire::sa::{JoinState, McMemberRecord, Selector};
use mad_wire::smp::trap;
use mad_wire::{Gid, Guid, Lid};
use rustc_hash::FxHashMap;
use sm_config::Config;

use super::link::with_allowed_code;
use super::{Changes, Notice, mgid};
use crate::multicast::MlidMembers;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    /// The port's own GUID, also where it is a member under an alias.
    pub port: Guid,
    pub state: JoinState,
    /// Another port made the join.
    pub is_proxy: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// Its parameters. The fields that describe a member are zero.
    pub record: McMemberRecord,
    /// The port that created it, or `None` for a group of the policy, which needs no members.
    pub founder: Option<Guid>,
    /// By the GUID or the alias that joined.
    pub members: BTreeMap<Guid, Member>,
}

/// All multicast groups, indexed by MGID and by MLID. `join.rs` adds the methods that answer requests.
#[derive(Default)]
pub(super) struct Groups {
    by_mgid: BTreeMap<Gid, Group>,
    by_mlid: BTreeMap<Lid, BTreeSet<Gid>>,
    /// The number of memberships, by port and by whether they were made by proxy.
    joined: FxHashMap<(Guid, bool), usize>,
    pub memberships: usize,
    /// Those of `memberships` that are by proxy.
    pub proxy_memberships: usize,
    /// The entries of the smallest multicast table among the switches.
    pub mlid_capacity: u16,
}

/// A record with the selectors that every response has.
pub(super) fn with_exact_selectors() -> McMemberRecord {
    let exactly = Selector::Exactly;
    McMemberRecord { mtu_selector: exactly, rate_selector: exactly, life_selector: exactly, ..Default::default() }
}

impl Groups {
    pub fn get(&self, mgid: Gid) -> Option<&Group> {
        self.by_mgid.get(&mgid)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Group> {
        self.by_mgid.values()
    }

    fn at(&self, mlid: Lid) -> impl Iterator<Item = &Group> {
        self.by_mlid.get(&mlid).into_iter().flatten().filter_map(|mgid| self.get(*mgid))
    }

    pub fn joined_by(&self, port: Guid, is_proxy: bool) -> usize {
        self.joined.get(&(port, is_proxy)).copied().unwrap_or(0)
    }

    /// The MLIDs that are in use for a group that `port` created. A shared one goes with its first group.
    pub fn mlids_taken_by(&self, port: Guid) -> usize {
        let firsts = self.by_mlid.values().filter_map(BTreeSet::first);
        firsts.filter(|mgid| self.get(**mgid).is_some_and(|group| group.founder == Some(port))).count()
    }

    pub fn free_mlids(&self) -> usize {
        usize::from(self.mlid_capacity).saturating_sub(self.by_mlid.len())
    }

    /// The MLIDs that have members.
    pub fn busy_mlids(&self) -> impl DoubleEndedIterator<Item = Lid> {
        self.by_mlid.keys().copied().filter(|&mlid| self.at(mlid).any(|group| !group.members.is_empty()))
    }

    pub fn members_of(&self, mlid: Lid) -> MlidMembers {
        let members = self.at(mlid).flat_map(|group| &group.members);
        MlidMembers {
            ports: members.map(|(_, member)| (member.port, member.state.receives())).collect(),
            mtu: self.at(mlid).map(|group| group.record.mtu).max().unwrap_or_default(),
        }
    }

    /// The MLID that a new group with this MGID shares with others.
    pub fn shared_mlid(&self, mgid: Gid, config: &Config) -> Option<Lid> {
        if !config.subnet.share_solicited_node_mlid {
            return None;
        }
        let range = mgid::solicited_node_range(mgid)?;
        self.by_mgid.range(range).next().map(|(_, sibling)| sibling.record.mlid)
    }

    /// The lowest MLID that is free, so that the tables in the switches stay short.
    pub fn free_mlid(&self) -> Option<Lid> {
        // Both lists rise, so the first place where they differ is a gap.
        let mut used = self.by_mlid.keys();
        let all = (Lid::FIRST_MULTICAST.0..=Lid::MAX_MULTICAST.0).take(self.mlid_capacity.into());
        all.map(Lid).find(|mlid| used.next() != Some(mlid))
    }

    /// Adds a group whose MGID is new.
    pub fn create(&mut self, record: McMemberRecord, founder: Option<Guid>, changes: &mut Changes) {
        self.by_mlid.entry(record.mlid).or_default().insert(record.mgid);
        self.by_mgid.insert(record.mgid, Group { record, founder, members: BTreeMap::new() });
        changes.notices.push(Notice::to_group(trap::GROUP_CREATED, &record));
        changes.unsaved = true;
    }

    /// Gives a port or an alias this membership, or none if its state is empty.
    pub fn set_member(&mut self, mgid: Gid, guid: Guid, member: Member, changes: &mut Changes) {
        let Some(group) = self.by_mgid.get_mut(&mgid) else { return };
        let now = if member.state.is_empty() { None } else { Some(member) };
        let before = if now.is_some() { group.members.insert(guid, member) } else { group.members.remove(&guid) };
        if before == now {
            return;
        }
        changes.mlids.insert(group.record.mlid);
        changes.unsaved = true;
        if let Some(old) = before {
            self.count_membership(old.port, old.is_proxy, -1);
        }
        if let Some(new) = now {
            self.count_membership(new.port, new.is_proxy, 1);
        }
    }

    fn count_membership(&mut self, port: Guid, is_proxy: bool, change: isize) {
        self.memberships = self.memberships.saturating_add_signed(change);
        if is_proxy {
            self.proxy_memberships = self.proxy_memberships.saturating_add_signed(change);
        }
        match self.joined_by(port, is_proxy).saturating_add_signed(change) {
            0 => self.joined.remove(&(port, is_proxy)),
            count => self.joined.insert((port, is_proxy), count),
        };
    }

    fn remove_members(&mut self, mgid: Gid, must_leave: impl Fn(&Group, Guid, &Member) -> bool, changes: &mut Changes) {
        let Some(group) = self.get(mgid) else { return };
        let leaving = group.members.iter().filter(|(guid, member)| must_leave(group, **guid, member));
        for (guid, member) in leaving.map(|(guid, member)| (*guid, *member)).collect::<Vec<_>>() {
            self.set_member(mgid, guid, Member { state: JoinState::empty(), ..member }, changes);
        }
    }

    /// Whether this alias is in some group that its own port joined, and not a proxy.
    pub fn has_joined_itself(&self, alias: Guid) -> bool {
        self.iter().any(|group| group.members.get(&alias).is_some_and(|member| !member.is_proxy))
    }

    pub fn remove_alias(&mut self, alias: Guid, changes: &mut Changes) {
        let joined = self.iter().filter_map(|group| Some((group.record.mgid, *group.members.get(&alias)?)));
        for (mgid, member) in joined.collect::<Vec<_>>() {
            self.set_member(mgid, alias, Member { state: JoinState::empty(), ..member }, changes);
            self.delete_if_abandoned(mgid, changes);
        }
    }

    fn delete(&mut self, mgid: Gid, changes: &mut Changes) {
        self.remove_members(mgid, |_, _, _| true, changes);
        let Some(Group { record, .. }) = self.by_mgid.remove(&mgid) else { return };
        if let Some(mgids) = self.by_mlid.get_mut(&record.mlid) {
            mgids.remove(&mgid);
            if mgids.is_empty() {
                self.by_mlid.remove(&record.mlid);
            }
        }
        changes.notices.push(Notice::to_group(trap::GROUP_DELETED, &record));
        changes.unsaved = true;
    }

    /// A group that a host created ends with its last full member.
    pub fn delete_if_abandoned(&mut self, mgid: Gid, changes: &mut Changes) {
        let is_needed = |group: &Group| group.founder.is_none() || group.members.values().any(|it| it.state.sustains());
        if !self.get(mgid).is_none_or(is_needed) {
            self.delete(mgid, changes);
        }
    }

    /// Ends each membership for which `must_leave` holds, and deletes the groups that this leaves abandoned.
    pub fn remove_members_where(&mut self, must_leave: impl Fn(&Group, Guid, &Member) -> bool, changes: &mut Changes) {
        for mgid in self.by_mgid.keys().copied().collect::<Vec<_>>() {
            self.remove_members(mgid, &must_leave, changes);
            self.delete_if_abandoned(mgid, changes);
        }
    }

    /// Gives a group and the IPoIB groups that took their parameters from it, and has their members told to register
    /// again. A member learns of changed parameters only by joining again.
    fn reregister_family(&self, mgid: Gid, changes: &mut Changes) -> Vec<Gid> {
        let mut family = Vec::new();
        for group in self.iter() {
            let is_derived = group.founder.is_some() && mgid::broadcast_of(group.record.mgid) == Some(mgid);
            if group.record.mgid == mgid || is_derived {
                changes.to_reregister.extend(group.members.values().map(|member| member.port));
                family.push(group.record.mgid);
            }
        }
        family
    }

    /// Makes the groups of the policy what it says. One that stays keeps its MLID and its members.
    pub fn follow_policy(&mut self, config: &Config, changes: &mut Changes) {
        let wanted = policy_groups(config);
        let named: BTreeSet<Gid> = wanted.iter().map(|record| record.mgid).collect();
        let dropped = self.iter().filter(|group| group.founder.is_none() && !named.contains(&group.record.mgid));
        for mgid in dropped.map(|group| group.record.mgid).collect::<Vec<_>>() {
            for mgid in self.reregister_family(mgid, changes) {
                self.delete(mgid, changes);
            }
        }
        for record in wanted {
            let Some(group) = self.by_mgid.get_mut(&record.mgid) else {
                match self.free_mlid() {
                    Some(mlid) => self.create(McMemberRecord { mlid, ..record }, None, changes),
                    None => changes.without_mlid.push(record.mgid),
                }
                continue;
            };
            changes.unsaved |= group.founder.take().is_some();
            if group.record != (McMemberRecord { mlid: group.record.mlid, ..record }) {
                for mgid in self.reregister_family(record.mgid, changes) {
                    let Some(group) = self.by_mgid.get_mut(&mgid) else { continue };
                    group.record = McMemberRecord { mgid, mlid: group.record.mlid, ..record };
                    if !group.members.is_empty() {
                        changes.mlids.insert(group.record.mlid);
                    }
                }
                changes.unsaved = true;
            }
        }
    }
}

/// The groups that the policy names, without MLIDs. The default partition's come first, so that its broadcast group has
/// MLID 0xc000 as under other managers.
pub fn policy_groups(config: &Config) -> Vec<McMemberRecord> {
    let mut partitions: Vec<_> = config.policy.partitions.iter().collect();
    partitions.sort_by_key(|partition| partition.pkey != mad_wire::PKey::DEFAULT);
    let groups = partitions.into_iter().flat_map(|partition| partition.groups.iter().map(|it| (partition.pkey, it)));
    let mut seen = BTreeSet::new();
    let records = groups.filter(|(_, group)| seen.insert(group.mgid)).map(|(pkey, group)| McMemberRecord {
        mgid: group.mgid,
        qkey: group.qkey,
        mtu: config.subnet.max_mtu.map_or(group.mtu, |most| group.mtu.min(most)),
        traffic_class: group.traffic_class,
        pkey: pkey.full(),
        rate: with_allowed_code(group.rate, config),
        life: config.subnet.subnet_timeout,
        sl: group.sl,
        flow_label: group.flow_label,
        hop_limit: if mgid::scope(group.mgid) == mgid::LINK_LOCAL { 0 } else { u8::MAX },
        scope: mgid::scope(group.mgid),
        ..with_exact_selectors()
    });
    records.collect()
}
