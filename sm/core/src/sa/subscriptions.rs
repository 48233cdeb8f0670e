//! InformInfo: who wants to hear of ports and groups that come, go or change.

use std::collections::{BTreeMap, BTreeSet};

use mad_wire::sa::{Components, InformInfo, InformInfoRecord, Report};
use mad_wire::smp::trap;
use mad_wire::{Address, Gid, Guid, Lid, Mad, Method, PKey, Packet, Status};

use super::record_set::RecordSet;
use super::requester::{EndPort, can_talk, own_keys};
use super::{Answer, Notice, Requester, limits};
use crate::Snapshot;

/// A queue pair that takes reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subscriber {
    pub port: Guid,
    qpn: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Subscription {
    /// With the QP that subscribed, which is where reports go.
    pub info: InformInfo,
    /// The partition that it came in. A QP other than 1 takes packets of that one alone.
    pub pkey: Option<PKey>,
    pub is_trusted: bool,
}

impl Subscription {
    fn address(&self, snapshot: &Snapshot, lid: Lid) -> Address {
        let usual = Address { qpn: self.info.qpn, ..snapshot.gsi_address(lid) };
        let index_of = |key| own_keys(snapshot).iter().position(|own| *own == key);
        let index = self.pkey.and_then(|key| index_of(key.full()).or_else(|| index_of(key.base())));
        index.map_or(usual, |index| Address { pkey_index: index as u16, ..usual })
    }
}

fn names_lid(info: &InformInfo, lid: Lid) -> bool {
    info.first_lid == Lid::PERMISSIVE || (info.first_lid..=info.last_lid.max(info.first_lid)).contains(&lid)
}

/// A subscription may name the port that the trap is about, or the manager that issues it.
fn wants(info: &InformInfo, notice: &Notice, report: &Report) -> bool {
    let trap = &report.notice;
    let names = |(gid, lid): (Gid, Lid)| match info.gid {
        Gid(0) => names_lid(info, lid),
        named => named == gid || !named.is_multicast() && !gid.is_multicast() && named.guid() == gid.guid(),
    };
    info.is_generic != 0
        && [u16::MAX, trap.trap_number].contains(&info.trap_number)
        && [u16::MAX, trap.severity.into()].contains(&info.severity)
        && [0xff_ffff, trap.producer_type].contains(&info.producer_type)
        && (names((notice.gid, notice.lid)) || names((report.issuer, trap.issuer_lid)))
}

fn may_subscribe(info: &InformInfo, requester: &Requester) -> bool {
    let is_about_keys =
        info.is_generic != 0 && (trap::BAD_M_KEY..=trap::BAD_P_KEY_AT_SWITCH).contains(&info.trap_number);
    let sees_subjects = match info.gid {
        Gid(0) if info.first_lid == Lid::PERMISSIVE => true,
        Gid(0) => EndPort::all(requester.snapshot).all(|end| !names_lid(info, end.lid()) || requester.sees(&end)),
        gid => gid.is_multicast() || requester.port_by_gid(gid).is_some_and(|end| requester.sees(&end)),
    };
    sees_subjects && (requester.is_trusted || !is_about_keys)
}

/// A program that was killed leaves its subscriptions behind, and has another QP when it starts again. So a port that
/// has its share gives up the oldest of another QP.
fn add_subscription(held: &mut Vec<Subscription>, new: Subscription) -> Result<(), Status> {
    if held.len() >= limits::SUBSCRIPTIONS_PER_PORT {
        let oldest = held.iter().position(|other| other.info.qpn != new.info.qpn).ok_or(Status::NO_RESOURCES)?;
        held.remove(oldest);
    }
    held.push(new);
    Ok(())
}

/// By the subscriber's port, oldest first.
#[derive(Default)]
pub(super) struct Subscriptions(pub BTreeMap<Guid, Vec<Subscription>>);

impl Subscriptions {
    pub fn iter(&self) -> impl Iterator<Item = (Guid, &Subscription)> {
        self.0.iter().flat_map(|(port, held)| held.iter().map(move |subscription| (*port, subscription)))
    }

    pub fn subscribers(&self) -> BTreeSet<Subscriber> {
        self.iter().map(|(port, subscription)| Subscriber { port, qpn: subscription.info.qpn }).collect()
    }

    /// Answers a Set of InformInfo, which subscribes or unsubscribes.
    pub fn set(&mut self, request: &Mad, requester: &Requester) -> Answer {
        let asked: InformInfo = request.attribute();
        let info = InformInfo { subscribe: 1, qpn: requester.address.qpn & 0xff_ffff, ..asked };
        let pkey = own_keys(requester.snapshot).get(usize::from(requester.address.pkey_index)).copied();
        let subscription =
            Subscription { info, pkey: pkey.filter(|key| key.is_valid()), is_trusted: requester.is_trusted };
        let held = self.0.entry(requester.guid()).or_default();
        let same = held.iter().position(|it| InformInfo { resp_time_value: info.resp_time_value, ..it.info } == info);
        let outcome = match (asked.subscribe, same) {
            (0, Some(at)) => {
                held.remove(at);
                Ok(())
            }
            (1, _) if !may_subscribe(&info, requester) => Err(Status::REQUEST_INVALID),
            (1, Some(at)) => {
                held[at] = subscription;
                Ok(())
            }
            (1, None) => add_subscription(held, subscription),
            _ => Err(Status::REQUEST_INVALID),
        };
        if held.is_empty() {
            self.0.remove(&requester.guid());
        }
        outcome.map(|()| request.sa_record(&asked))
    }

    pub fn query(&self, request: &Mad, requester: &Requester) -> Answer {
        let records = self.iter().filter_map(|(port, Subscription { info, .. })| {
            let end = EndPort::by_guid(requester.snapshot, port).filter(|end| requester.sees(end))?;
            let info = InformInfo { qpn: if requester.is_trusted { info.qpn } else { 0 }, ..*info };
            Some(InformInfoRecord { subscriber: end.gid(requester.snapshot), number: 0, info })
        });
        RecordSet::of(request, Components::NONE, records)
    }

    pub fn next_report<'a>(
        &self,
        snapshot: &Snapshot,
        subscriber: Subscriber,
        notices: impl Iterator<Item = &'a Notice>,
    ) -> Option<(usize, Packet)> {
        let end = EndPort::by_guid(snapshot, subscriber.port)?;
        let held = self.0.get(&subscriber.port)?;
        let manager = EndPort::of(snapshot, snapshot.fabric.local).map(|end| (end.gid(snapshot), end.lid()))?;
        notices.enumerate().find_map(|(place, notice)| {
            let report = notice.report(manager);
            let may_hear = |it: &Subscription| it.is_trusted || can_talk(end.keys, &notice.keys);
            let mut own = held.iter().filter(|it| it.info.qpn == subscriber.qpn);
            let address = own.find(|it| wants(&it.info, notice, &report) && may_hear(it))?.address(snapshot, end.lid());
            Some((place, Packet { address, mad: Mad::sa_request(Method::Report, Components::NONE, &report) }))
        })
    }
}
