//! Alias GUIDs: the further GUIDs of a port, one for each virtual function of an adapter such as ConnectX-3.
//!
//! The port's driver asks for them with a Set of GUIDInfoRecord, and asks again whenever its link comes up or it is
//! told to register again (`mlx4/alias_GUID.c` in Linux). The statuses and replies are those of
//! `osm_sa_guidinfo_record.c`.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use mad_wire::sa::{Components, GuidInfoRecord};
use mad_wire::smp::GuidInfo;
use mad_wire::{Guid, Mad, Method, PKey, Status};
use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use super::groups::Groups;
use super::requester::{EndPort, can_talk};
use super::{Answer, Changes, Requester, limits};

/// The OUI of the GUIDs that the SA chooses, as in OpenSM.
const OPENIB: u64 = 0x00_1405;
/// The component of the first of a record's eight GUIDs.
const FIRST_GUID: u8 = 4;
const PER_BLOCK: u8 = 8;

/// The port GUID behind each alias that is in use. Clones share it, so that a path needs no lock on the registry.
#[derive(Clone, Default)]
pub struct AliasIndex(Arc<RwLock<FxHashMap<Guid, Guid>>>);

impl AliasIndex {
    pub(super) fn port_of(&self, alias: Guid) -> Option<Guid> {
        self.0.read().get(&alias).copied()
    }
}

/// Eight entries of one port's GUID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GuidBlock {
    pub port: Guid,
    pub number: u8,
}

impl GuidBlock {
    pub(super) fn holding(port: Guid, index: u8) -> GuidBlock {
        GuidBlock { port, number: index / PER_BLOCK }
    }

    fn indexes(self) -> RangeInclusive<u8> {
        self.number * PER_BLOCK..=self.number * PER_BLOCK + (PER_BLOCK - 1)
    }
}

/// Why a port does not have an alias that it asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AliasRefusal {
    /// It is a device's own GUID, or an alias that is in use.
    InUse(Guid),
    /// It is kept for the tenant that had it last.
    Reserved(Guid),
    Limit,
    /// The SA granted it, and the port does not take it into its table.
    NotTaken,
}

impl std::fmt::Display for AliasRefusal {
    /// It follows the port's name.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::InUse(guid) => write!(f, "may not have the alias GUID {guid}, which is taken"),
            Self::Reserved(guid) => write!(f, "may not have the alias GUID {guid}, which is kept for another tenant"),
            Self::Limit => write!(f, "may have no more alias GUIDs, since the subnet has {}", limits::ALIASES),
            Self::NotTaken => f.write_str("did not take its alias GUIDs into its GUID table"),
        }
    }
}

/// Whether an alias is in its port's table, or only kept for the tenant that had it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AliasState {
    InUse,
    /// It was deleted, or its port went down. The end is a time since 1970, which [`Aliases::expire`] fills in.
    Reserved {
        until: Option<Duration>,
    },
}

/// What is left to do about one block of a port's GUID table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pending {
    /// The block has to be written.
    Write,
    /// An earlier master wrote it. Another manager may have been master since, so the port's table decides.
    Check,
    /// The port did not take it. It is written again when the port next asks for anything in it.
    Refused,
}

#[derive(Default)]
pub(super) struct PortAliases {
    /// The port's P_Keys when it last had an alias in use. They say whose its reserved aliases are.
    pub keys: Arc<[PKey]>,
    pub by_index: BTreeMap<u8, (Guid, AliasState)>,
    /// By block number. The port is known to hold the blocks that are not here.
    pub pending: BTreeMap<u8, Pending>,
}

impl PortAliases {
    pub fn in_use(&self) -> impl Iterator<Item = (u8, Guid)> {
        let in_use = self.by_index.iter().filter(|(_, (_, state))| *state == AliasState::InUse);
        in_use.map(|(index, (alias, _))| (*index, *alias))
    }

    /// Whether `port` may take over an alias that is reserved here. A virtual machine takes its GUID along to another
    /// host of its tenant, so the two ports must share a partition. The default partition does not count, because every
    /// port is in it.
    fn may_pass_to(&self, port: &EndPort) -> bool {
        let is_tenants = |key: &PKey| key.is_valid() && key.base() != PKey::DEFAULT;
        let tenants: Vec<PKey> = self.keys.iter().copied().filter(is_tenants).collect();
        tenants.is_empty() || can_talk(&tenants, port.keys)
    }
}

/// Every port's alias GUIDs. Requests change them through [`Aliases::change`], and `guid_tables` writes them to the
/// ports.
#[derive(Default)]
pub(super) struct Aliases {
    pub ports: BTreeMap<Guid, PortAliases>,
    /// The port and the index of each alias, in use or reserved.
    places: FxHashMap<Guid, (Guid, u8)>,
    pub index: AliasIndex,
    /// The serial number in the last GUID that the SA chose.
    serial: u32,
    /// The aliases that have just gone out of use. The registry drops what was registered under them.
    pub retired: Vec<Guid>,
}

impl Aliases {
    pub fn new(index: AliasIndex) -> Aliases {
        index.0.write().clear();
        Aliases { index, ..Aliases::default() }
    }

    fn at(&self, port: Guid, index: u8) -> Option<(Guid, AliasState)> {
        self.ports.get(&port)?.by_index.get(&index).copied()
    }

    fn in_use_at(&self, port: Guid, index: u8) -> Option<Guid> {
        let (alias, state) = self.at(port, index)?;
        (state == AliasState::InUse).then_some(alias)
    }

    pub fn contains(&self, alias: Guid) -> bool {
        self.places.contains_key(&alias)
    }

    /// What the port should hold in this block of its GUID table.
    pub fn block(&self, block: GuidBlock) -> GuidInfo {
        let mut table = GuidInfo::default();
        for (entry, index) in table.guids.iter_mut().zip(block.indexes()) {
            *entry = if index == 0 { block.port } else { self.in_use_at(block.port, index).unwrap_or_default() };
        }
        table
    }

    /// Puts an alias at an index of a port. It leaves the place where it was, and replaces any alias that was at the
    /// index.
    pub fn insert(&mut self, port: Guid, index: u8, alias: Guid, state: AliasState) {
        self.remove(alias);
        if let Some((replaced, _)) = self.at(port, index) {
            self.remove(replaced);
        }
        self.ports.entry(port).or_default().by_index.insert(index, (alias, state));
        self.places.insert(alias, (port, index));
        if state == AliasState::InUse {
            self.index.0.write().insert(alias, port);
        }
    }

    fn remove(&mut self, alias: Guid) {
        let Some((port, index)) = self.places.remove(&alias) else { return };
        self.reserve(port, index);
        if let Some(held) = self.ports.get_mut(&port) {
            held.by_index.remove(&index);
        }
    }

    /// Takes the alias at this index out of use, if there is one.
    pub fn reserve(&mut self, port: Guid, index: u8) {
        let entry = self.ports.get_mut(&port).and_then(|held| held.by_index.get_mut(&index));
        if let Some((alias, state @ AliasState::InUse)) = entry {
            *state = AliasState::Reserved { until: None };
            self.index.0.write().remove(alias);
            self.retired.push(*alias);
        }
    }

    pub fn set_pending(&mut self, block: GuidBlock, pending: Pending, changes: &mut Changes) {
        self.ports.entry(block.port).or_default().pending.insert(block.number, pending);
        changes.guid_blocks.insert(block);
        changes.unsaved = true;
    }

    /// Answers a Set or a Delete with the whole block as it then is. An entry that was declined shows what it had.
    pub fn change(&mut self, request: &Mad, requester: &Requester, groups: &Groups, changes: &mut Changes) -> Answer {
        let asked = request.attribute::<GuidInfoRecord>();
        let components = request.components();
        if !components.has(GuidInfoRecord::LID | GuidInfoRecord::BLOCK) {
            return Err(Status::INSUFFICIENT_COMPONENTS);
        }
        let end = EndPort::by_lid(requester.snapshot, asked.lid).filter(|end| requester.sees(end));
        let end = end.ok_or(Status::NO_RECORDS)?;
        if end.id != requester.end.id && !requester.is_trusted {
            return Err(Status::DENIED);
        }
        let capacity = end.port.info.guid_cap;
        if asked.block >= capacity.div_ceil(PER_BLOCK) {
            return Err(Status::NO_RECORDS);
        }
        let block = GuidBlock { port: end.port.guid, number: asked.block };
        let mut entries: Vec<(u8, Guid)> = block.indexes().zip(asked.table.guids).collect();
        entries
            .retain(|&(index, _)| index < capacity && components.has(Components::bit(FIRST_GUID + index % PER_BLOCK)));
        // The first entry of all is the port's own GUID.
        if entries.first().is_some_and(|&(index, _)| index == 0) {
            return Err(Status::REQUEST_INVALID);
        }

        if request.method() == Method::Delete {
            let mut leaving = entries.iter().filter_map(|&(index, _)| self.in_use_at(block.port, index));
            if leaving.any(|alias| groups.has_joined_itself(alias)) {
                return Err(Status::DENIED);
            }
        }
        for &(index, wanted) in &entries {
            if request.method() == Method::Delete {
                self.reserve(block.port, index);
            } else if let Err(refusal) = self.grant(&end, index, wanted, requester) {
                changes.alias_refusals.push((block.port, refusal));
            }
        }
        // It is written even if nothing has changed, since the driver may have started again unseen.
        if !entries.is_empty() {
            self.set_pending(block, Pending::Write, changes);
        }
        Ok(request.sa_record(&GuidInfoRecord { table: self.block(block), ..asked }))
    }

    /// Gives a port the alias `wanted` at `index`. A `wanted` of zero leaves the choice to the SA.
    fn grant(&mut self, end: &EndPort, index: u8, wanted: Guid, requester: &Requester) -> Result<(), AliasRefusal> {
        let port = end.port.guid;
        let held = self.at(port, index);
        let alias = if wanted != Guid(0) {
            wanted
        } else if let Some((alias, state)) = held
            && (state == AliasState::InUse || alias.0 >> 40 == OPENIB)
        {
            // A port that asks again keeps its alias, and gets back one that the SA chose for it earlier.
            alias
        } else {
            self.unused(requester).ok_or(AliasRefusal::Limit)?
        };
        if held == Some((alias, AliasState::InUse)) {
            return Ok(());
        }
        if belongs_to_a_device(alias, requester) || self.index.port_of(alias).is_some() {
            return Err(AliasRefusal::InUse(alias));
        }
        let last_holder = self.places.get(&alias).filter(|(holder, _)| *holder != port);
        if last_holder.is_some_and(|(holder, _)| !self.ports[holder].may_pass_to(end)) && !requester.is_trusted {
            return Err(AliasRefusal::Reserved(alias));
        }
        let own = self.ports.get(&port).map_or(0, |held| held.by_index.len());
        if held.is_none() && self.places.len() >= limits::ALIASES && own >= limits::RESERVED_ALIASES {
            return Err(AliasRefusal::Limit);
        }
        self.insert(port, index, alias, AliasState::InUse);
        self.ports.entry(port).or_default().keys = end.keys.into();
        Ok(())
    }

    /// The next of the SA's own GUIDs that nobody has.
    fn unused(&mut self, requester: &Requester) -> Option<Guid> {
        let start = OPENIB << 40 | u64::from(requester.snapshot.config.subnet.assigned_guid_byte) << 32;
        loop {
            self.serial = self.serial.checked_add(1)?;
            let guid = Guid(start | u64::from(self.serial));
            if !self.contains(guid) && !belongs_to_a_device(guid, requester) {
                return Some(guid);
            }
        }
    }

    /// Follows the fabric. `keys_of` gives the P_Keys of a port that has stayed up, and `is_port` whether a GUID is now
    /// that of a port, which no alias may hide.
    pub fn follow(
        &mut self,
        keys_of: impl Fn(Guid) -> Option<Arc<[PKey]>>,
        is_port: impl Fn(Guid) -> bool,
        changes: &mut Changes,
    ) {
        let mut ended = Vec::new();
        for (&port, held) in &mut self.ports {
            match keys_of(port) {
                Some(keys) if keys != held.keys && held.in_use().next().is_some() => {
                    held.keys = keys;
                    changes.unsaved = true;
                }
                Some(_) => {}
                None => {
                    held.pending.clear();
                    ended.extend(held.in_use().map(|(index, _)| (port, index)));
                }
            }
        }
        changes.unsaved |= !ended.is_empty();
        for (port, index) in ended {
            self.reserve(port, index);
        }
        let clashes = self.places.iter().filter(|(alias, _)| is_port(**alias));
        for (alias, (port, index)) in clashes.map(|(alias, place)| (*alias, *place)).collect::<Vec<_>>() {
            if self.in_use_at(port, index).is_some() {
                changes.alias_refusals.push((port, AliasRefusal::InUse(alias)));
                self.set_pending(GuidBlock::holding(port, index), Pending::Write, changes);
            }
            self.remove(alias);
        }
    }

    /// Gives new reservations their end, and drops those that have ended. Gives whether that changed anything.
    pub fn expire(&mut self, now: Duration) -> bool {
        let latest = now + limits::ALIAS_RESERVATION;
        let mut has_changed = false;
        let mut over = Vec::new();
        for (alias, state) in self.ports.values_mut().flat_map(|held| held.by_index.values_mut()) {
            let AliasState::Reserved { until } = state else { continue };
            // The clock of the manager that saved it may have been ahead.
            if until.is_none_or(|until| until > latest) {
                *until = Some(latest);
                has_changed = true;
            } else if *until <= Some(now) {
                over.push(*alias);
                has_changed = true;
            }
        }
        for alias in over {
            self.remove(alias);
        }
        self.ports.retain(|_, held| !held.by_index.is_empty() || !held.pending.is_empty());
        has_changed
    }
}

/// Whether the GUID is a node's or a port's. That includes ports which are away, and still have a LID kept for them.
fn belongs_to_a_device(guid: Guid, requester: &Requester) -> bool {
    let snapshot = requester.snapshot;
    snapshot.by_guid(guid).is_some()
        || snapshot.fabric.node(guid).is_some()
        || snapshot.plan.as_ref().is_some_and(|plan| plan.lid_map.contains_key(&guid))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reservation_ends_after_its_time_and_an_alias_in_use_never() {
        let mut aliases = Aliases::default();
        let start = Duration::from_secs(1000);
        aliases.insert(Guid(1), 1, Guid(0xa), AliasState::InUse);
        aliases.insert(Guid(2), 1, Guid(0xb), AliasState::InUse);
        aliases.reserve(Guid(2), 1);
        assert!(aliases.expire(start));
        assert!(!aliases.expire(start + limits::ALIAS_RESERVATION / 2) && aliases.contains(Guid(0xb)));
        assert!(aliases.expire(start + limits::ALIAS_RESERVATION));
        assert_eq!((aliases.contains(Guid(0xa)), aliases.contains(Guid(0xb)), aliases.ports.len()), (true, false, 1));
    }
}
