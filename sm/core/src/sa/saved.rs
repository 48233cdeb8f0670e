//! The registry as it is stored. Records are kept as the hex digits of their wire formats, which never change.

use std::time::Duration;

use mad_wire::sa::{InformInfo, JoinState, McMemberRecord, ServiceRecord};
use mad_wire::{Guid, Layout, PKey};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::aliases::{AliasState, GuidBlock, Pending, PortAliases};
use super::groups::Member;
use super::services::Service;
use super::subscriptions::Subscription;
use super::{Changes, Group, Registry};

struct Hex<T>(T);

impl<T: Layout> Serialize for Hex<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = vec![0; T::SIZE];
        self.0.encode(&mut bytes);
        serializer.serialize_str(&hex::encode(bytes))
    }
}

impl<'de, T: Layout> Deserialize<'de> for Hex<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match hex::decode(String::deserialize(deserializer)?) {
            Ok(bytes) if bytes.len() == T::SIZE => Ok(Hex(T::decode(&bytes))),
            _ => Err(serde::de::Error::custom("not a whole record in hex")),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct SavedGroup {
    record: Hex<McMemberRecord>,
    founder: Option<Guid>,
    /// Each port, its join state, and whether it joined by proxy.
    members: Vec<(Guid, u8, bool)>,
    /// The same for each alias, with its port last. Release 0.1.0 knows no aliases, and passes over them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    alias_members: Vec<(Guid, u8, bool, Guid)>,
}

impl SavedGroup {
    fn of(group: &Group) -> SavedGroup {
        let mut members = Vec::new();
        let mut alias_members = Vec::new();
        for (&guid, &Member { port, state, is_proxy }) in &group.members {
            if guid == port {
                members.push((port, state.bits(), is_proxy));
            } else {
                alias_members.push((guid, state.bits(), is_proxy, port));
            }
        }
        SavedGroup { record: Hex(group.record), founder: group.founder, members, alias_members }
    }
}

#[derive(Serialize, Deserialize)]
struct SavedAliases {
    port: Guid,
    pkeys: Vec<PKey>,
    /// Whether the port had acknowledged all of `in_use`.
    written: bool,
    /// Each with its index.
    in_use: Vec<(u8, Guid)>,
    /// The same, with the end of the reservation in seconds since 1970.
    reserved: Vec<(u8, Guid, Option<u64>)>,
}

impl SavedAliases {
    fn of((&port, held): (&Guid, &PortAliases)) -> SavedAliases {
        let mut reserved = Vec::new();
        for (&index, &(alias, state)) in &held.by_index {
            if let AliasState::Reserved { until } = state {
                reserved.push((index, alias, until.map(|time| time.as_secs())));
            }
        }
        let written = held.pending.values().all(|pending| *pending == Pending::Check) && held.in_use().next().is_some();
        SavedAliases { port, pkeys: held.keys.to_vec(), written, in_use: held.in_use().collect(), reserved }
    }

    fn restore(&self, registry: &mut Registry, changes: &mut Changes) {
        let in_use = self.in_use.iter().map(|&(index, alias)| (index, alias, AliasState::InUse));
        let reserved = self.reserved.iter().map(|&(index, alias, until)| {
            (index, alias, AliasState::Reserved { until: until.map(Duration::from_secs) })
        });
        let aliases = &mut registry.aliases;
        aliases.ports.entry(self.port).or_default().keys = self.pkeys[..].into();
        for (index, alias, state) in in_use.chain(reserved) {
            if index == 0 || alias == Guid(0) || aliases.contains(alias) {
                continue;
            }
            aliases.insert(self.port, index, alias, state);
            if state == AliasState::InUse {
                let pending = if self.written { Pending::Check } else { Pending::Write };
                aliases.set_pending(GuidBlock::holding(self.port, index), pending, changes);
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
struct SavedService {
    record: Hex<ServiceRecord>,
    registrar: Guid,
    /// Since 1970.
    expires_ms: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct SavedSubscription {
    port: Guid,
    record: Hex<InformInfo>,
    trusted: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pkey: Option<PKey>,
}

/// The whole registry, in the form that is written to the state folder and copied to standbys. The field names are part
/// of that format.
#[derive(Serialize, Deserialize)]
pub struct Saved {
    groups: Vec<SavedGroup>,
    services: Vec<SavedService>,
    subscriptions: Vec<SavedSubscription>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    aliases: Vec<SavedAliases>,
}

impl Saved {
    pub fn of(registry: &Registry) -> Saved {
        let groups = registry.groups.iter().map(SavedGroup::of);
        let aliases = registry.aliases.ports.iter().map(SavedAliases::of).collect();
        let services = registry.services.iter().map(|service| SavedService {
            record: Hex(service.record),
            registrar: service.registrar,
            expires_ms: service.expires.map(|time| time.as_millis() as u64),
        });
        let subscriptions = registry.subscriptions.iter();
        let subscriptions = subscriptions.map(|(port, it)| SavedSubscription {
            port,
            record: Hex(it.info),
            trusted: it.is_trusted,
            pkey: it.pkey,
        });
        Saved {
            groups: groups.collect(),
            services: services.collect(),
            subscriptions: subscriptions.collect(),
            aliases,
        }
    }

    pub(super) fn restore(&self, registry: &mut Registry, now: Duration, changes: &mut Changes) {
        for aliases in &self.aliases {
            aliases.restore(registry, changes);
        }
        for SavedGroup { record: Hex(record), founder, members, alias_members } in &self.groups {
            if record.mlid.is_multicast() && record.mgid.is_multicast() && registry.groups.get(record.mgid).is_none() {
                registry.groups.create(*record, *founder, changes);
                let ports = members.iter().map(|&(port, state, is_proxy)| (port, state, is_proxy, port));
                for (guid, state, is_proxy, port) in ports.chain(alias_members.iter().copied()) {
                    let member = Member { port, state: JoinState::from_bits_truncate(state), is_proxy };
                    registry.groups.set_member(record.mgid, guid, member, changes);
                }
            }
        }
        for &SavedService { record: Hex(record), registrar, expires_ms } in &self.services {
            // The clock of the manager that saved it may have been ahead.
            let latest = now + Duration::from_secs(record.lease.into());
            let expires = expires_ms.map(|ms| Duration::from_millis(ms).min(latest));
            registry.services.insert(Service { record, registrar, expires });
        }
        for &SavedSubscription { port, record: Hex(info), trusted, pkey } in &self.subscriptions {
            registry.subscriptions.0.entry(port).or_default().push(Subscription { info, pkey, is_trusted: trusted });
        }
    }
}
