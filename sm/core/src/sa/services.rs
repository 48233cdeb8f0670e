//! ServiceRecords and their leases.

use std::collections::BTreeMap;
use std::time::Duration;

use mad_wire::sa::ServiceRecord as R;
use mad_wire::{Gid, Guid, Key, Mad, PKey, Status};

use super::record_set::{RecordSet, given};
use super::requester::EndPort;
use super::{Answer, Requester, limits};

const NO_KEY: [Key; 2] = [Key(0); 2];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Service {
    pub record: R,
    /// The port that registered it.
    pub registrar: Guid,
    /// When its lease ends, as a time since 1970. `None` if it never does.
    pub expires: Option<Duration>,
}

impl Service {
    /// The port or the alias that it lives and dies with.
    pub fn host(&self) -> Guid {
        if self.record.gid.is_multicast() { self.registrar } else { self.record.gid.guid() }
    }

    fn is_alive(&self, now: Duration) -> bool {
        self.expires.is_none_or(|expires| now < expires)
    }

    /// Limited members of one partition cannot talk, and so do not learn of each other from their services.
    fn is_seen_by(&self, requester: &Requester) -> bool {
        let sees_host = || requester.port_by_guid(self.host()).is_some_and(|host| requester.sees(&host));
        match self.record.pkey {
            pkey if pkey.is_valid() => {
                requester.sees_partition(pkey) && (self.record.gid.is_multicast() || sees_host())
            }
            _ => sees_host(),
        }
    }

    /// Its registrar and its host may change it. So may anyone with its ServiceKey, which lets another host take a
    /// service over in a failover.
    fn may_be_changed_by(&self, requester: &Requester, asked: &R) -> bool {
        let has_key = self.record.key != NO_KEY && self.record.key == asked.key;
        let is_host = requester.port_by_guid(self.host()).is_some_and(|host| host.id == requester.end.id);
        requester.is_trusted || self.registrar == requester.guid() || is_host || has_key
    }
}

#[derive(Default)]
pub(super) struct Services(BTreeMap<(u64, Gid, PKey), Service>);

/// What identifies a service: its ID, GID and P_Key.
fn identity(record: &R) -> (u64, Gid, PKey) {
    (record.id, record.gid, record.pkey)
}

impl Services {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Service> {
        self.0.values()
    }

    pub fn insert(&mut self, service: Service) {
        self.0.insert(identity(&service.record), service);
    }

    /// Keeps the services for which `stays` holds, and gives whether any went.
    pub fn retain(&mut self, stays: impl Fn(&Service) -> bool) -> bool {
        self.0.extract_if(.., |_, service| !stays(service)).count() > 0
    }

    pub fn expire(&mut self, now: Duration) -> bool {
        self.retain(|service| service.is_alive(now))
    }

    pub fn register(&mut self, request: &Mad, requester: &Requester, now: Duration) -> Answer {
        let mut record: R = request.attribute();
        record.lease = given(request, R::LEASE, record.lease).unwrap_or(R::FOR_EVER);
        let expires = (record.lease != R::FOR_EVER).then(|| now + Duration::from_secs(record.lease.into()));
        let service = Service { record, registrar: requester.guid(), expires };
        // The GID's prefix is not looked at, because osmtest sends it with its bytes reversed.
        let host = requester.port_by_guid(service.host());
        let may_host = |host: EndPort| requester.sees(&host) && (!record.pkey.is_valid() || host.holds(record.pkey));
        if !request.components().has(R::SERVICE_ID | R::GID)
            || !host.is_some_and(may_host)
            || !service.is_seen_by(requester)
        {
            return Err(Status::REQUEST_INVALID);
        }
        let held = self.0.get(&identity(&record)).filter(|held| held.is_alive(now));
        if held.is_some_and(|held| !held.may_be_changed_by(requester, &record)) {
            return Err(Status::DENIED);
        }
        let own = || self.iter().filter(|other| other.registrar == service.registrar && other.is_alive(now)).count();
        if held.is_none() && self.0.len() >= limits::SERVICES
            || held.is_none_or(|held| held.registrar != service.registrar) && own() >= limits::SERVICES_PER_PORT
        {
            return Err(Status::NO_RESOURCES);
        }
        self.insert(service);
        let pkey = given(request, R::PKEY, record.pkey).unwrap_or(PKey::DEFAULT.full());
        Ok(request.sa_record(&R { pkey, key: NO_KEY, ..record }))
    }

    pub fn delete(&mut self, request: &Mad, requester: &Requester, now: Duration) -> Answer {
        let asked: R = request.attribute();
        let held = self.0.get(&identity(&asked)).filter(|held| held.is_alive(now) && held.is_seen_by(requester));
        let held = *held.ok_or(Status::NO_RECORDS)?;
        if !held.may_be_changed_by(requester, &asked) {
            return Err(Status::DENIED);
        }
        self.0.remove(&identity(&asked));
        Ok(request.sa_record(&R { key: NO_KEY, ..held.record }))
    }

    pub fn query(&self, request: &Mad, requester: &Requester, now: Duration) -> Answer {
        let key = given(request, R::KEY, request.attribute::<R>().key);
        let found = self.iter().filter(|it| key.is_none_or(|key| key == it.record.key) && it.is_alive(now));
        let records = found.filter(|service| service.is_seen_by(requester)).map(|it| R { key: NO_KEY, ..it.record });
        RecordSet::of(request, R::KEY | R::LEASE, records)
    }
}
