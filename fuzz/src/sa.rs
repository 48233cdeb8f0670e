//! SA requests, answered one after another from a subnet that is up.

use std::time::Duration;

use mad_wire::sa::{
    Components, GuidInfoRecord, InformInfo, JoinState, McMemberRecord, MultiPathRecord, PathRecord, ServiceRecord,
};
use mad_wire::smp::SmInfo;
use mad_wire::{Class, Gid, Key, Lid, Mad, Method, PKey, Packet, Status};
use sm_config::Group;
use sm_core::Snapshot;
use sm_core::sa::{self, AliasIndex, Answer, Changes, DeviceQuery, Registry, Requester, RouteIndex, Saved, Work};

use crate::lab::SUBNET;
use crate::{Inputs, Used, packet_list};

const NOW: Duration = Duration::from_secs(1_800_000_000);

fn answer(
    request: &Mad,
    requester: &Requester,
    routes: &RouteIndex,
    registry: &mut Registry,
    changes: &mut Changes,
) -> Answer {
    match Work::of(request, requester)? {
        Work::Immediate => sa::answer_immediately(request, requester, routes),
        Work::Change => registry.change(request, requester, NOW, changes),
        Work::Lookup | Work::Scan => sa::query(request, requester, routes, || Some(&*registry), SmInfo::default, NOW),
        Work::DeviceQuery => {
            let query = DeviceQuery::new(request, requester, registry)?;
            let replies: Vec<_> = query.smps().map(|(_, smp)| Some(smp.response(Status::OK))).collect();
            query.finish(&replies)
        }
    }
}

pub fn requests(input: &[u8]) -> Used {
    let snapshot = &**SUBNET;
    let mut changes = Changes::default();
    let mut used = None;
    let aliases = AliasIndex::default();
    let mut registry = Registry::new(None, snapshot, aliases.clone(), NOW, &mut changes);
    let routes = RouteIndex::new(SUBNET.clone());
    let is_request = |packet: &Packet| packet.mad.class() == Class::SubnAdm && !packet.mad.method().is_response();
    for packet in packet_list::decode(input).into_iter().filter(is_request) {
        let Some(requester) = Requester::of(snapshot, &aliases, &packet) else { continue };
        if let Ok(reply) = answer(&packet.mad, &requester, &routes, &mut registry, &mut changes) {
            assert!(reply.method().is_response() && (reply.tid(), reply.sa_key()) == (packet.mad.tid(), Key(0)));
            used = Some(());
        }
    }
    for subscriber in registry.subscribers() {
        registry.next_report(snapshot, subscriber, changes.notices.iter());
    }
    if !changes.guid_blocks.is_empty()
        || registry.membership_count() + registry.service_count() + registry.subscription_count() > 0
    {
        let stored = |registry: &Registry| serde_json::to_string(&Saved::of(registry)).unwrap();
        let saved = serde_json::from_str(&stored(&registry)).unwrap();
        let restored = Registry::new(Some(&saved), snapshot, AliasIndex::default(), NOW, &mut changes);
        assert_eq!(stored(&restored), stored(&registry), "a restart changes what hosts were granted");
    }
    used
}

pub fn seeds() -> Inputs {
    let (host, stories) = stories(&SUBNET);
    stories.iter().map(|mads| packet_list::encode(host, mads)).collect()
}

/// The manager's host, and what it might ask. The first story leaves one of everything in the registry.
pub fn stories(snapshot: &Snapshot) -> (Lid, Vec<Vec<Mad>>) {
    let local = snapshot.fabric.local;
    let gid = |id| Gid::new(Gid::DEFAULT_PREFIX, snapshot.fabric.port(id).unwrap().guid);
    let far = snapshot.fabric.end_ports().find(|(id, node, _)| node.is_host() && *id != local).unwrap().0;
    let slid = snapshot.lid(local).unwrap();
    let dlid = snapshot.lid(far).unwrap();

    let Group { mgid, qkey, .. } = Group::ipoib_broadcast(PKey::DEFAULT);
    let port_gid = gid(local);
    let pkey = PKey::DEFAULT.full();
    let member = McMemberRecord { mgid, port_gid, qkey, pkey, join_state: JoinState::FULL, ..Default::default() };
    let founder = McMemberRecord { mgid: Gid(mgid.0 - 1), ..member };
    // The component masks of the kernel's joins.
    let to_join = Components(0x1_0083);
    let to_create = Components(0x1_30c7);
    let service = ServiceRecord { id: 1, gid: port_gid, pkey, lease: 600, ..Default::default() };
    let of_service = ServiceRecord::SERVICE_ID | ServiceRecord::GID | ServiceRecord::LEASE;
    let first_lid = Lid::PERMISSIVE;
    let severity = u16::MAX;
    let trap_number = u16::MAX;
    let producer_type = 0xff_ffff;
    let any_trap = InformInfo { first_lid, severity, trap_number, producer_type, ..Default::default() };
    let subscribe =
        Mad::sa_request(Method::Set, Components::NONE, &InformInfo { is_generic: 1, subscribe: 1, ..any_trap });
    let join = Mad::sa_request(Method::Set, to_join, &member);
    let create = Mad::sa_request(Method::Set, to_create, &founder);
    let register = Mad::sa_request(Method::Set, of_service, &service);

    let path = PathRecord { sgid: port_gid, dgid: gid(far), slid, dlid, numb_path: 4, ..Default::default() };
    let pair = MultiPathRecord { sources: 1, targets: 1, ..Default::default() };
    let mut paths = Mad::sa_request(Method::GetMulti, MultiPathRecord::COUNTS, &pair);
    paths.data_mut()[24..56].copy_from_slice(&[path.sgid.0.to_be_bytes(), path.dgid.0.to_be_bytes()].concat());
    let by_gid = PathRecord::SGID | PathRecord::DGID;

    let mut aliases = GuidInfoRecord { lid: slid, ..Default::default() };
    aliases.table.guids[1] = mad_wire::Guid(0xa11a5);
    // The first two entries after the port's own, of which the SA chooses the second.
    let of_aliases = GuidInfoRecord::LID | GuidInfoRecord::BLOCK | Components(0x60);
    let ask_for_aliases = Mad::sa_request(Method::Set, of_aliases, &aliases);
    let port_gid = Gid::new(Gid::DEFAULT_PREFIX, aliases.table.guids[1]);
    let join_as_alias = Mad::sa_request(Method::Set, to_join, &McMemberRecord { port_gid, ..member });

    let table = |attribute| Mad::new(Class::SubnAdm, Method::GetTable, attribute, 0);
    let mut stories = vec![
        vec![subscribe.clone(), join.clone(), create.clone(), register.clone()],
        vec![create.clone(), Mad::sa_request(Method::Delete, to_join, &founder)],
        vec![register.clone(), Mad::sa_request(Method::Delete, of_service, &service)],
        vec![register, Mad::sa_request(Method::Get, of_service, &service)],
        vec![Mad::sa_request(Method::Get, by_gid, &path)],
        vec![join, Mad::sa_request(Method::Get, by_gid, &PathRecord { dgid: mgid, ..path })],
        vec![Mad::sa_request(Method::GetTable, PathRecord::SLID | PathRecord::DLID | PathRecord::NUMB_PATH, &path)],
        vec![paths],
        vec![ask_for_aliases.clone(), join_as_alias],
        vec![ask_for_aliases, Mad::sa_request(Method::Delete, of_aliases, &aliases)],
    ];
    let trusted = |(attribute, _)| table(attribute).with_sa_key(snapshot.config.keys.sa_key);
    stories.extend(sa::ATTRIBUTES.map(|attribute| vec![subscribe.clone(), trusted(attribute)]));
    // The SA takes a second request with one TID for a retry.
    for (mad, tid) in stories.iter_mut().flatten().zip(1..) {
        mad.set_tid(tid);
    }
    (slid, stories)
}
