//! All that hosts have registered with the SA, kept in step with the fabric and the policy.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use mad_wire::sa::{GuidInfoRecord, McMemberRecord, ServiceRecord};
use mad_wire::smp::{Capabilities, Capabilities2, NodeType, trap};
use mad_wire::{Attribute, Gid, Guid, Lid, Mad, Method, Mtu, PKey, Packet};
use rustc_hash::{FxHashMap, FxHashSet};
use sm_config::Config;

use super::aliases::Aliases;
use super::groups::{Groups, Member};
use super::link::Capacity;
use super::notice::NoticeKind;
use super::requester::EndPort;
use super::services::Services;
use super::subscriptions::Subscriptions;
use super::{AliasIndex, AliasRefusal, Answer, Group, GuidBlock, JoinOutcome, Notice, Requester, Saved, Subscriber};
use crate::Snapshot;
use crate::multicast::MlidMembers;

/// What the caller has to do after a call that changed the registry. Each such call adds to it.
#[derive(Debug, Default)]
pub struct Changes {
    /// The registry has to be saved.
    pub unsaved: bool,
    /// The MLIDs whose members changed, so that their trees have to follow.
    pub mlids: BTreeSet<Lid>,
    pub notices: Vec<Notice>,
    pub join_outcomes: Vec<JoinOutcome>,
    /// Ports whose groups changed under them. They have to be told to register again.
    pub to_reregister: BTreeSet<Guid>,
    /// Groups of the policy that the switches have no room for.
    pub without_mlid: Vec<Gid>,
    /// The blocks of GUID tables that need [`Registry::guid_smp`].
    pub guid_blocks: BTreeSet<GuidBlock>,
    /// The aliases that were refused, each with the GUID of its port.
    pub alias_refusals: Vec<(Guid, AliasRefusal)>,
}

/// What the registry has to know of an end port to tell what changed.
#[derive(PartialEq, Eq)]
struct KnownPort {
    lid: Lid,
    is_active: bool,
    mtu: Mtu,
    keys: Arc<[PKey]>,
    node_type: NodeType,
    capabilities: (Capabilities, Capabilities2),
}

impl KnownPort {
    fn all(snapshot: &Snapshot) -> FxHashMap<Guid, KnownPort> {
        let known = |end: &EndPort| KnownPort {
            lid: end.lid(),
            is_active: end.port.is_active() || end.node.is_base_port0(end.id.port),
            mtu: Capacity::of(snapshot, end.id).mtu,
            keys: snapshot.pkeys_in_force(end.id).cloned().unwrap_or_else(|| end.keys.into()),
            node_type: end.node.info.node_type,
            capabilities: (end.port.info.capabilities, end.port.info.capabilities2),
        };
        EndPort::all(snapshot).map(|end| (end.port.guid, known(&end))).collect()
    }

    fn holds(&self, pkey: PKey) -> bool {
        self.keys.iter().any(|key| key.base() == pkey.base())
    }
}

/// The SA's own state: multicast groups, services, subscriptions and alias GUIDs.
///
/// A master makes one when its term begins. It calls [`Registry::follow`] for each new snapshot, [`Registry::change`]
/// for each Set or Delete, and [`Registry::expire`] now and then, and acts on the [`Changes`] that these fill in.
#[derive(Default)]
pub struct Registry {
    pub(super) aliases: Aliases,
    pub(super) groups: Groups,
    pub(super) services: Services,
    pub(super) subscriptions: Subscriptions,
    ports: FxHashMap<Guid, KnownPort>,
    config: Option<Arc<Config>>,
}

impl Registry {
    /// The registry of a manager that has just become master. A port that is not Active has lost its link since
    /// `saved` was written, and what it had registered with that. The registry keeps `index` up to date from now on.
    pub fn new(
        saved: Option<&Saved>,
        snapshot: &Snapshot,
        index: AliasIndex,
        now: Duration,
        changes: &mut Changes,
    ) -> Registry {
        let mut registry =
            Registry { aliases: Aliases::new(index), ports: KnownPort::all(snapshot), ..Registry::default() };
        if let Some(saved) = saved {
            saved.restore(&mut registry, now, changes);
        }
        changes.notices.clear();
        changes.unsaved = true;
        registry.follow_policy(snapshot, changes);
        registry.evict(|_, known| !known.is_active, changes);
        registry
    }

    /// Catches up with a new snapshot. It makes the notices of ports that came, went or changed, and drops what they
    /// may no longer have.
    pub fn follow(&mut self, snapshot: &Snapshot, changes: &mut Changes) {
        let before = std::mem::replace(&mut self.ports, KnownPort::all(snapshot));
        let policy_changed = self.follow_policy(snapshot, changes);
        if !policy_changed && before == self.ports {
            return;
        }
        let mut tell = |kind, port: &Guid, it: &KnownPort| {
            let gid = Gid::new(snapshot.prefix(), *port);
            changes.notices.push(Notice { kind, gid, lid: it.lid, keys: it.keys.clone() });
        };
        let mut restarted = FxHashSet::default();
        for (port, old) in before.iter().filter(|(_, old)| old.is_active) {
            match self.ports.get(port).filter(|new| new.is_active) {
                None => {
                    restarted.insert(*port);
                    tell(NoticeKind::Existence(trap::GID_OUT_OF_SERVICE), port, old);
                }
                Some(new) if new.capabilities != old.capabilities => {
                    tell(NoticeKind::Capabilities(new.node_type, new.capabilities.0, new.capabilities.1), port, new);
                }
                Some(_) => {}
            }
        }
        for (port, new) in &self.ports {
            if new.is_active && !before.get(port).is_some_and(|old| old.is_active) {
                tell(NoticeKind::Existence(trap::GID_IN_SERVICE), port, new);
            }
        }
        self.evict(|port, _| restarted.contains(&port), changes);
    }

    /// Makes the groups of the policy, if the configuration or the switches' room for MLIDs has changed. Gives whether
    /// one has.
    fn follow_policy(&mut self, snapshot: &Snapshot, changes: &mut Changes) -> bool {
        let capacities = snapshot.fabric.switches().map(|(_, switch)| switch.info.multicast_fdb_cap);
        let capacity = capacities.filter(|&entries| entries > 0).min().unwrap_or(u16::MAX);
        let is_same_config = self.config.as_ref().is_some_and(|config| Arc::ptr_eq(config, &snapshot.config));
        let is_new = !is_same_config || self.groups.mlid_capacity != capacity;
        if is_new {
            self.groups.mlid_capacity = capacity;
            self.config = Some(snapshot.config.clone());
            self.groups.follow_policy(&snapshot.config, changes);
        }
        is_new
    }

    /// Drops everything that a port registered, if it is gone or `has_restarted`. Other ports lose what their
    /// partitions or their MTU no longer allow.
    fn evict(&mut self, has_restarted: impl Fn(Guid, &KnownPort) -> bool, changes: &mut Changes) {
        let present = |port| self.ports.get(&port).filter(|known| !has_restarted(port, known));
        let fits = |group: &McMemberRecord, known: &KnownPort| known.holds(group.pkey) && known.mtu >= group.mtu;
        let keys_of = |port| present(port).map(|known| known.keys.clone());
        self.aliases.follow(keys_of, |guid| self.ports.contains_key(&guid), changes);
        let retired: FxHashSet<Guid> = self.aliases.retired.drain(..).collect();
        let port_of = |guid| self.aliases.index.port_of(guid).unwrap_or(guid);
        // Nothing else tells a port that its link has become too small for a group.
        for group in self.groups.iter() {
            let is_outgrown = |port: &Guid| present(*port).is_some_and(|it| it.mtu < group.record.mtu);
            changes.to_reregister.extend(group.members.values().map(|member| member.port).filter(is_outgrown));
        }
        let is_out = |group: &Group, guid, member: &Member| {
            let has_lost_alias = guid != member.port && port_of(guid) != member.port;
            has_lost_alias || !present(member.port).is_some_and(|it| fits(&group.record, it))
        };
        self.groups.remove_members_where(is_out, changes);
        changes.unsaved |= self.services.retain(|service| {
            let may_host = |it: &KnownPort| !service.record.pkey.is_valid() || it.holds(service.record.pkey);
            !retired.contains(&service.host()) && present(port_of(service.host())).is_some_and(may_host)
        });
        changes.unsaved |= self.subscriptions.0.extract_if(.., |port, _| present(*port).is_none()).count() > 0;
    }

    /// Drops the memberships and services of the aliases that have just gone out of use.
    pub(super) fn forget_retired_aliases(&mut self, changes: &mut Changes) {
        for alias in std::mem::take(&mut self.aliases.retired) {
            self.groups.remove_alias(alias, changes);
            self.services.retain(|service| service.host() != alias);
        }
    }

    /// Answers a Set or a Delete. `now` is the time since 1970.
    pub fn change(&mut self, request: &Mad, requester: &Requester, now: Duration, changes: &mut Changes) -> Answer {
        let answer = match (request.attribute_id(), request.method()) {
            (McMemberRecord::ID, Method::Set) => return self.groups.join(request, requester, changes),
            (McMemberRecord::ID, _) => return self.groups.leave(request, requester, changes),
            (ServiceRecord::ID, Method::Set) => self.services.register(request, requester, now),
            (ServiceRecord::ID, _) => self.services.delete(request, requester, now),
            (GuidInfoRecord::ID, _) => {
                let answer = self.aliases.change(request, requester, &self.groups, changes);
                self.forget_retired_aliases(changes);
                answer
            }
            _ => self.subscriptions.set(request, requester),
        };
        changes.unsaved |= answer.is_ok();
        answer
    }

    /// Forgets the services whose leases have ended, which no answer shows in any case, and aliases long out of use.
    pub fn expire(&mut self, now: Duration, changes: &mut Changes) {
        changes.unsaved |= self.services.expire(now);
        changes.unsaved |= self.aliases.expire(now);
    }

    pub fn subscribers(&self) -> BTreeSet<Subscriber> {
        self.subscriptions.subscribers()
    }

    /// The first of `notices` that the subscriber wants and may hear of: its place among them, and its report.
    pub fn next_report<'a>(
        &self,
        snapshot: &Snapshot,
        subscriber: Subscriber,
        notices: impl Iterator<Item = &'a Notice>,
    ) -> Option<(usize, Packet)> {
        self.subscriptions.next_report(snapshot, subscriber, notices)
    }

    /// By MGID.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = &Group> {
        self.groups.iter()
    }

    /// The MLIDs that have members, rising.
    pub fn busy_mlids(&self) -> impl DoubleEndedIterator<Item = Lid> {
        self.groups.busy_mlids()
    }

    pub fn members_of(&self, mlid: Lid) -> MlidMembers {
        self.groups.members_of(mlid)
    }

    pub fn membership_count(&self) -> usize {
        self.groups.memberships
    }

    pub fn service_count(&self) -> usize {
        self.services.iter().len()
    }

    pub fn subscription_count(&self) -> usize {
        self.subscriptions.0.values().map(Vec::len).sum()
    }

    pub fn has_subscribers(&self) -> bool {
        !self.subscriptions.0.is_empty()
    }
}
