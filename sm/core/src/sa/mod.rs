//! Subnet administration (SA): the answer to each request, from a snapshot and the registry. It does no I/O.
//!
//! The caller finds the [`Requester`], whose partitions decide what it may see, and [`Work::of`] then says which
//! function answers. `paths`, `records` and `device_query` answer from the fabric. The [`Registry`] holds what hosts
//! have registered: `aliases`, `groups`, `services` and `subscriptions`.

mod aliases;
mod device_query;
mod groups;
mod guid_tables;
mod join;
mod limits;
mod link;
mod mgid;
mod notice;
mod paths;
mod policy_index;
mod qos;
mod record_set;
mod records;
mod refusal;
mod registry;
mod requester;
mod route_index;
mod saved;
mod services;
mod subscriptions;

use std::time::Duration;

use mad_wire::pma::ClassPortInfo;
use mad_wire::sa::{
    GuidInfoRecord, InformInfo, InformInfoRecord, LftRecord, LinkRecord, McMemberRecord, MftRecord, MultiPathRecord,
    NodeRecord, PKeyTableRecord, PathRecord, PortInfoRecord, ServiceRecord, SlToVlRecord, SmInfoRecord,
    SwitchInfoRecord, VlArbRecord,
};
use mad_wire::smp::SmInfo;
use mad_wire::{Attribute, Class, Mad, Method, Status};

pub use aliases::{AliasIndex, AliasRefusal, GuidBlock};
pub use device_query::DeviceQuery;
pub use groups::{Group, policy_groups};
pub use mgid::is_broadcast;
pub use notice::Notice;
pub use qos::{PortRules, QosMatcher, Traffic};
pub use refusal::{Cause, JoinOutcome, Objection};
pub use registry::{Changes, Registry};
pub use requester::Requester;
pub use route_index::RouteIndex;
pub use saved::Saved;
pub use subscriptions::Subscriber;

/// A response, or the status to refuse with.
pub type Answer = Result<Mad, Status>;

/// The attributes that the SA serves, by their names in the specification.
pub const ATTRIBUTES: [(u16, &str); 18] = [
    (PathRecord::ID, "PathRecord"),
    (MultiPathRecord::ID, "MultiPathRecord"),
    (McMemberRecord::ID, "MCMemberRecord"),
    (ClassPortInfo::ID, "ClassPortInfo"),
    (NodeRecord::ID, "NodeRecord"),
    (PortInfoRecord::ID, "PortInfoRecord"),
    (LinkRecord::ID, "LinkRecord"),
    (SwitchInfoRecord::ID, "SwitchInfoRecord"),
    (SmInfoRecord::ID, "SMInfoRecord"),
    (LftRecord::ID, "LinearForwardingTableRecord"),
    (MftRecord::ID, "MulticastForwardingTableRecord"),
    (PKeyTableRecord::ID, "P_KeyTableRecord"),
    (SlToVlRecord::ID, "SLtoVLMappingTableRecord"),
    (VlArbRecord::ID, "VLArbitrationTableRecord"),
    (GuidInfoRecord::ID, "GUIDInfoRecord"),
    (ServiceRecord::ID, "ServiceRecord"),
    (InformInfo::ID, "InformInfo"),
    (InformInfoRecord::ID, "InformInfoRecord"),
];

/// What it takes to answer a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// It takes microseconds and needs only the snapshot. [`answer_immediately`] answers it.
    Immediate,
    /// It changes the registry. [`Registry::change`] answers it.
    Change,
    /// It is about one port or group. [`query`] answers it.
    Lookup,
    /// It may go through the whole fabric. [`query`] answers it.
    Scan,
    /// Its records have to be read from the devices. A [`DeviceQuery`] answers it.
    DeviceQuery,
}

impl Work {
    /// Refuses what the SA does not serve.
    pub fn of(request: &Mad, requester: &Requester) -> Result<Work, Status> {
        let lookup_with = |component| if request.components().has_any(component) { Work::Lookup } else { Work::Scan };
        if request.class_version() != Class::SubnAdm.version() {
            return Err(Status::BAD_VERSION);
        }
        Ok(match (request.method(), request.attribute_id()) {
            (Method::Get, ClassPortInfo::ID) => Work::Immediate,
            (Method::GetMulti, MultiPathRecord::ID) => Work::Scan,
            (Method::Get | Method::GetTable, id) => match id {
                PathRecord::ID => paths::work(request, requester),
                McMemberRecord::ID if requester.is_trusted => Work::Scan,
                McMemberRecord::ID => lookup_with(McMemberRecord::MGID),
                NodeRecord::ID => lookup_with(NodeRecord::LID | NodeRecord::PORT_GUID),
                PortInfoRecord::ID => lookup_with(PortInfoRecord::LID),
                LinkRecord::ID => lookup_with(LinkRecord::FROM_LID),
                SwitchInfoRecord::ID => lookup_with(SwitchInfoRecord::LID),
                SmInfoRecord::ID => Work::Lookup,
                LftRecord::ID | ServiceRecord::ID | InformInfoRecord::ID => Work::Scan,
                MftRecord::ID | PKeyTableRecord::ID | SlToVlRecord::ID | VlArbRecord::ID | GuidInfoRecord::ID => {
                    Work::DeviceQuery
                }
                _ => return Err(Status::UNSUPPORTED_ATTRIBUTE),
            },
            (Method::Set | Method::Delete, McMemberRecord::ID | ServiceRecord::ID | GuidInfoRecord::ID)
            | (Method::Set, InformInfo::ID) => Work::Change,
            (Method::Set | Method::Delete | Method::GetMulti, _) => return Err(Status::UNSUPPORTED_ATTRIBUTE),
            _ => return Err(Status::UNSUPPORTED_METHOD),
        })
    }
}

/// Answers [`Work::Immediate`]. `routes` is the index of the snapshot that `requester` was found in.
pub fn answer_immediately(request: &Mad, requester: &Requester, routes: &RouteIndex) -> Answer {
    match request.attribute_id() {
        ClassPortInfo::ID => Ok(request.sa_record(&class_port_info(&requester.snapshot.config))),
        _ => paths::unicast(request, requester, routes),
    }
}

/// Answers a Get, GetTable or GetMulti. `me` is this manager, and `now` the time since 1970. The registry is asked for
/// only where it is needed, so that a long table of the fabric holds up no join.
pub fn query<R: std::ops::Deref<Target = Registry>>(
    request: &Mad,
    requester: &Requester,
    routes: &RouteIndex,
    registry: impl FnOnce() -> Option<R>,
    me: impl FnOnce() -> SmInfo,
    now: Duration,
) -> Answer {
    let registry = || registry().ok_or(Status::BUSY);
    match request.attribute_id() {
        PathRecord::ID if paths::is_to_group(request) => paths::multicast(request, requester, routes, &*registry()?),
        McMemberRecord::ID => registry()?.groups.query(request, requester),
        ServiceRecord::ID => registry()?.services.query(request, requester, now),
        InformInfoRecord::ID => registry()?.subscriptions.query(request, requester),
        MultiPathRecord::ID => paths::multi_path(request, requester, routes),
        NodeRecord::ID => records::nodes(request, requester),
        PortInfoRecord::ID => records::ports(request, requester),
        LinkRecord::ID => records::links(request, requester),
        SwitchInfoRecord::ID => records::switches(request, requester),
        SmInfoRecord::ID => records::managers(request, requester, me()),
        LftRecord::ID => records::forwarding(request, requester),
        _ => answer_immediately(request, requester, routes),
    }
}

fn class_port_info(config: &sm_config::Config) -> ClassPortInfo {
    const UD_MULTICAST: u16 = 1 << 9;
    const MULTI_PATH: u16 = 1 << 10;
    const CAPABILITY_MATCH: u16 = 1 << 13;
    const QOS: u32 = 1 << 1;
    const MULTICAST_FDB_TOP: u32 = 1 << 3;
    const ALIAS_GUIDS: u32 = 1 << 5;
    const FULL_PORT_INFO: u32 = 1 << 6;
    const EXTENDED_SPEEDS: u32 = 1 << 7;
    const MULTICAST_SERVICES: u32 = 1 << 8;
    const CAPABILITY2_MATCH: u32 = 1 << 10;
    const SEND_ONLY_FULL_MEMBER: u32 = 1 << 12;
    const WIDTH_2X: u32 = 1 << 13;
    const HDR: u32 = 1 << 15;
    const NDR: u32 = 1 << 17;
    const QP1_QKEY: u32 = 0x8001_0000;
    let links = FULL_PORT_INFO | EXTENDED_SPEEDS | CAPABILITY2_MATCH | WIDTH_2X | HDR | NDR;
    let qos = if config.qos.is_some() { QOS } else { 0 };
    ClassPortInfo {
        base_version: 1,
        class_version: Class::SubnAdm.version(),
        capabilities: UD_MULTICAST | MULTI_PATH | CAPABILITY_MATCH,
        capabilities2: qos | links | ALIAS_GUIDS | MULTICAST_FDB_TOP | MULTICAST_SERVICES | SEND_ONLY_FULL_MEMBER,
        // About a quarter of a second.
        resp_time_value: 16,
        redirect_qp: 1,
        redirect_qkey: QP1_QKEY,
        trap_qkey: QP1_QKEY,
        ..ClassPortInfo::default()
    }
}
