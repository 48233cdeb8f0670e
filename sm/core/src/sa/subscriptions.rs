//! InformInfo: who wants to hear of ports and groups that come and go.

use std::collections::BTreeMap;
use std::sync::Arc;

use mad_wire::sa::{Components, InformInfo, InformInfoRecord, McMemberRecord, Report};
use mad_wire::smp::{Notice, trap};
use mad_wire::{Address, Gid, Guid, Lid, Mad, Method, PKey, Packet, Status};

use super::asker::{EndPort, can_talk};
use super::table::Table;
use super::{Answer, Asker, limits};
use crate::Snapshot;

/// The type of a notice, and that of its producer.
const SUBNET_MANAGEMENT: u8 = 3;
const CLASS_MANAGER: u32 = 4;

/// One of traps 64 to 67.
#[derive(Clone, Debug)]
pub struct Happening {
    pub(super) trap: u16,
    pub(super) gid: Gid,
    pub(super) lid: Lid,
    /// Only a port that can talk to these keys may hear of it.
    pub(super) keys: Arc<[PKey]>,
}

impl Happening {
    pub(super) fn to_group(trap: u16, group: &McMemberRecord) -> Happening {
        Happening { trap, gid: group.mgid, lid: group.mlid, keys: [group.pkey.full()].into() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Subscription {
    /// With the QP that subscribed, which is where reports go.
    pub info: InformInfo,
    pub is_trusted: bool,
}

fn names_lid(info: &InformInfo, lid: Lid) -> bool {
    info.first_lid == Lid::PERMISSIVE || (info.first_lid..=info.last_lid.max(info.first_lid)).contains(&lid)
}

/// A subscription may name the port that the trap is about, or the manager that issues it.
fn wants(info: &InformInfo, happening: &Happening, issuer: (Gid, Lid)) -> bool {
    let names = |(gid, lid): (Gid, Lid)| match info.gid {
        Gid(0) => names_lid(info, lid),
        named => named == gid || !named.is_multicast() && !gid.is_multicast() && named.guid() == gid.guid(),
    };
    info.is_generic != 0
        && [u16::MAX, happening.trap].contains(&info.trap_number)
        && [u16::MAX, SUBNET_MANAGEMENT.into()].contains(&info.severity)
        && [0xff_ffff, CLASS_MANAGER].contains(&info.producer_type)
        && (names((happening.gid, happening.lid)) || names(issuer))
}

fn may_subscribe(info: &InformInfo, asker: &Asker) -> bool {
    let is_about_keys =
        info.is_generic != 0 && (trap::BAD_M_KEY..=trap::BAD_P_KEY_AT_SWITCH).contains(&info.trap_number);
    let sees_subjects = match info.gid {
        Gid(0) if info.first_lid == Lid::PERMISSIVE => true,
        Gid(0) => EndPort::all(asker.snapshot).all(|end| !names_lid(info, end.lid()) || asker.sees(&end)),
        gid => gid.is_multicast() || EndPort::by_gid(asker.snapshot, gid).is_some_and(|end| asker.sees(&end)),
    };
    sees_subjects && (asker.is_trusted || !is_about_keys)
}

/// By subscriber.
#[derive(Default)]
pub(super) struct Subscriptions(pub BTreeMap<Guid, Vec<Subscription>>);

impl Subscriptions {
    pub fn iter(&self) -> impl Iterator<Item = (Guid, &Subscription)> {
        self.0.iter().flat_map(|(port, held)| held.iter().map(move |subscription| (*port, subscription)))
    }

    pub fn set(&mut self, request: &Mad, asker: &Asker) -> Answer {
        let asked: InformInfo = request.attribute();
        let info = InformInfo { subscribe: 1, qpn: asker.qpn & 0xff_ffff, ..asked };
        let held = self.0.entry(asker.guid()).or_default();
        let same = held.iter().position(|it| InformInfo { resp_time_value: info.resp_time_value, ..it.info } == info);
        let subscription = Subscription { info, is_trusted: asker.is_trusted };
        match (asked.subscribe, same) {
            (0, Some(at)) => drop(held.remove(at)),
            (1, _) if !may_subscribe(&info, asker) => return Err(Status::REQUEST_INVALID),
            (1, Some(at)) => held[at] = subscription,
            (1, None) if held.len() >= limits::SUBSCRIPTIONS_PER_PORT => return Err(Status::NO_RESOURCES),
            (1, None) => held.push(subscription),
            _ => return Err(Status::REQUEST_INVALID),
        }
        Ok(request.sa_record(&asked))
    }

    pub fn query(&self, request: &Mad, asker: &Asker) -> Answer {
        let records = self.iter().filter_map(|(port, Subscription { info, .. })| {
            let end = EndPort::by_guid(asker.snapshot, port).filter(|end| asker.sees(end))?;
            let info = InformInfo { qpn: if asker.is_trusted { info.qpn } else { 0 }, ..*info };
            Some(InformInfoRecord { subscriber: end.gid(asker.snapshot), number: 0, info })
        });
        Table::of(request, Components::NONE, records)
    }

    /// One for each QP that wants it, however many of its subscriptions match.
    pub fn reports<'a>(&'a self, snapshot: &'a Snapshot, happening: &'a Happening) -> impl Iterator<Item = Packet> {
        let local = EndPort::of(snapshot, snapshot.fabric.local);
        let issuer = local.map(|end| (end.gid(snapshot), end.lid())).unwrap_or_default();
        let notice = Notice {
            is_generic: true,
            severity: SUBNET_MANAGEMENT,
            producer_type: CLASS_MANAGER,
            trap_number: happening.trap,
            issuer_lid: issuer.1,
            ..Notice::default()
        };
        let report = Report { notice, subject: happening.gid, issuer: issuer.0 };
        let subscribers = self.0.iter().filter_map(|(port, held)| Some((EndPort::by_guid(snapshot, *port)?, held)));
        subscribers.flat_map(move |(end, held)| {
            let may_hear = |it: &Subscription| it.is_trusted || can_talk(end.keys, &happening.keys);
            let wanted = held.iter().filter(|it| wants(&it.info, happening, issuer) && may_hear(it));
            let qpns: std::collections::BTreeSet<u32> = wanted.map(|it| it.info.qpn).collect();
            qpns.into_iter().map(move |qpn| Packet {
                address: Address { qpn, ..snapshot.gsi_address(end.lid()) },
                mad: Mad::sa_request(Method::Report, Components::NONE, &report),
            })
        })
    }
}
