//! Answers requests for PathRecords and MultiPathRecords from the routes that the switches hold.

use mad_wire::sa::{MultiPathRecord, PathRecord, Selector};
use mad_wire::smp::{Capabilities2, NodeType};
use mad_wire::{Gid, Lid, Mad, Method, Mtu, PKey, Rate, Status};
use sm_config::{Qos, QosLevel, QosTables};

use super::link::{Capacity, mtus, with_allowed_code, within_limit};
use super::qos::Traffic;
use super::record_set::{Constraint, RecordSet, given};
use super::requester::EndPort;
use super::{Answer, Registry, Requester, RouteIndex, Work, limits, mgid};

/// In an SL-to-VL table: drop the packet.
const DROP: u8 = 15;
/// 28 and 50 Gb/s. They came with 2x links, and older adapters do not know their codes.
const RATES_OF_2X: [Rate; 2] = [Rate(19), Rate(20)];

pub(super) fn is_to_group(request: &Mad) -> bool {
    request.components().has(PathRecord::DGID) && request.attribute::<PathRecord>().dgid.is_multicast()
}

/// How costly a request for PathRecords is. That depends on how many pairs of LIDs it may have to try.
pub(super) fn work(request: &Mad, requester: &Requester) -> Work {
    let has = |either| request.components().has_any(either);
    if is_to_group(request) {
        Work::Lookup
    } else if !has(PathRecord::SGID | PathRecord::SLID) || !has(PathRecord::DGID | PathRecord::DLID) {
        Work::Scan
    } else if requester.snapshot.config.subnet.lmc <= 2 || request.components().has(PathRecord::SLID | PathRecord::DLID)
    {
        Work::Immediate
    } else if request.method() == Method::Get {
        Work::Lookup
    } else {
        Work::Scan
    }
}

/// A request for paths, decoded. [`Query::path`] answers it for one pair of LIDs.
struct Query<'a> {
    request: &'a Mad,
    requester: &'a Requester<'a>,
    routes: &'a RouteIndex,
    asked: PathRecord,
    traffic: Traffic,
    /// The router that stands for the destination, if that is in another subnet.
    router: Option<EndPort<'a>>,
    mtu: Constraint<Mtu>,
    rate: Constraint<Rate>,
    life: Constraint<u8>,
}

/// What one direction of a path is given.
struct PathParameters {
    pkey: PKey,
    sl: u8,
    mtu: Mtu,
    rate: Rate,
    life: u8,
}

impl<'a> Query<'a> {
    fn new(request: &'a Mad, requester: &'a Requester, routes: &'a RouteIndex) -> Result<Self, Status> {
        use PathRecord as P;
        let asked = request.attribute::<P>();
        let service_id = P::SERVICE_ID_HIGH | P::SERVICE_ID_LOW;
        let mtu = Constraint::of(request, P::MTU_SELECTOR | P::MTU, asked.mtu_selector, asked.mtu);
        let rate = Constraint::of(request, P::RATE_SELECTOR | P::RATE, asked.rate_selector, asked.rate);
        let life = Constraint::of(request, P::LIFE_SELECTOR | P::LIFE, asked.life_selector, asked.life);
        let mtu = mtu.checked(|mtu| mtu.bytes().is_some())?;
        let rate = rate.checked(|rate| rate.mbps().is_some())?;
        if request.components().has_any(service_id) != request.components().has(service_id) {
            return Err(Status::INSUFFICIENT_COMPONENTS);
        }
        let traffic = Traffic::of(request, &asked);
        let dgid = given(request, P::DGID, asked.dgid).filter(|dgid| !dgid.is_multicast());
        let router = dgid.and_then(|dgid| routes.policies.router(requester.snapshot, dgid));
        Ok(Query { request, requester, routes, asked, traffic, router, mtu, rate, life })
    }

    /// The ports that one end of the path may be: the one that `gid` or `lid` names, or with neither, all that the
    /// requester may see.
    fn ends(&self, gid: Option<Gid>, lid: Option<Lid>) -> Result<Vec<EndPort<'a>>, Status> {
        let snapshot = self.requester.snapshot;
        let seen = |end: &EndPort| self.requester.sees(end);
        let by_gid = gid.map(|gid| self.requester.port_by_gid(gid).filter(seen));
        match (by_gid, lid.map(|lid| EndPort::by_lid(snapshot, lid).filter(seen))) {
            (None, None) => Ok(EndPort::all(snapshot).filter(seen).collect()),
            (Some(Some(a)), Some(Some(b))) if a.id != b.id => Err(Status::REQUEST_INVALID),
            (Some(None), _) | (_, Some(None)) => Ok(Vec::new()),
            (Some(Some(end)), _) | (_, Some(Some(end))) => Ok(vec![end]),
        }
    }

    fn most_per_pair(&self) -> usize {
        let asked = given(self.request, PathRecord::NUMB_PATH, self.asked.numb_path.into());
        if self.request.method() == Method::Get { 1 } else { asked.unwrap_or(usize::MAX) }
    }

    fn is_raw(&self) -> bool {
        given(self.request, PathRecord::RAW_TRAFFIC, self.asked.raw_traffic) == Some(true)
    }

    /// The P_Key of the path. Unless the request names one, it is the one that OpenSM would choose, because sites have
    /// come to rely on its order.
    fn pkey(&self, from: &EndPort, to: &EndPort, level: Option<&QosLevel>) -> Option<PKey> {
        let asked = self.traffic.pkey;
        let usable = from.keys.iter().copied().filter(|key| {
            asked.is_none_or(|asked| asked.base() == key.base())
                && to.keys.iter().any(|other| key.reaches(*other))
                && self.requester.sees_partition(*key)
        });
        let chosen = match level {
            Some(level) if !level.pkeys.is_empty() && !self.is_raw() => {
                usable.map(PKey::base).filter(|key| level.pkeys.contains(key.0.into())).min()
            }
            _ => usable.min_by_key(|key| (key.base().0.swap_bytes(), !key.is_full())),
        };
        chosen.map(|key| asked.unwrap_or(key))
    }

    /// The level's SL, which a request cannot override. With no level it is the request's, or else the partition's.
    fn sl(&self, from: &EndPort, to: &EndPort, pkey: PKey, level: Option<&QosLevel>) -> Option<u8> {
        let config = &self.requester.snapshot.config;
        let sl = match (level, given(self.request, PathRecord::SL, self.asked.sl)) {
            (Some(level), Some(asked)) if asked != level.sl => return None,
            (Some(level), _) => level.sl,
            (None, Some(asked)) => asked,
            (None, None) => config.policy.partitions.iter().find(|it| it.pkey == pkey.base()).map_or(0, |it| it.sl),
        };
        if config.qos.as_ref().is_some_and(|qos| is_dropped(qos, from, to, sl)) { None } else { Some(sl) }
    }

    /// `None` if the request, the level and what the route can carry do not agree.
    fn parameters(
        &self,
        from: &EndPort,
        to: &EndPort,
        capacity: Capacity,
        level: Option<&QosLevel>,
    ) -> Option<PathParameters> {
        let config = &self.requester.snapshot.config;
        let knows_2x = |end: &EndPort| end.port.info.capabilities2.contains(Capabilities2::WIDTH_2X);
        let is_known = |rate: &Rate| !RATES_OF_2X.contains(rate) || knows_2x(from) && knows_2x(to);
        let mut rate = within_limit(capacity.rate(), level.and_then(|level| level.rate_limit));
        if !is_known(&rate) {
            rate = Rate::all().filter(|slower| *slower < rate && is_known(slower)).max()?;
        }
        let mtu = level.and_then(|level| level.mtu_limit).map_or(capacity.mtu, |limit| limit.min(capacity.mtu));
        let life = level.and_then(|level| level.packet_life).unwrap_or(config.subnet.subnet_timeout);
        let life = if from.id == to.id { 0 } else { life };
        let pkey = self.pkey(from, to, level)?;
        Some(PathParameters {
            pkey,
            sl: self.sl(from, to, pkey, level)?,
            mtu: self.mtu.fit(mtu, mtus())?,
            rate: with_allowed_code(self.rate.fit(rate, Rate::all().filter(is_known))?, config),
            life: self.life.fit(life, 0..life)?,
        })
    }

    /// The path from `slid` to `dlid`, or `None` if there is no route, or none that meets the request.
    fn path(&self, from: &EndPort, slid: Lid, to: &EndPort, dlid: Lid) -> Option<PathRecord> {
        use PathRecord as P;
        let snapshot = self.requester.snapshot;
        let request = self.request;
        let asked = &self.asked;
        let ends = Capacity::of(snapshot, from.id).min(Capacity::of_port(to.node, to.id.port));
        let mut capacity = ends.min(self.routes.capacity(from, to, dlid)?);
        // A connection uses one record for both directions, so the way back limits it too.
        let way_back = self.routes.capacity(to, from, slid);
        if let Some(way_back) = way_back {
            capacity = capacity.min(way_back);
        }
        let mut reversible = way_back.is_some();
        let mut level = None;
        if let Some((matcher, [ours, theirs])) = self.routes.policies.qos(snapshot, [from.id, to.id]) {
            level = Some(matcher.level(ours, theirs, &self.traffic));
            // As in OpenSM, the way back may have another level, but the request has to agree with that too.
            if reversible && ours != theirs {
                reversible =
                    self.parameters(to, from, capacity, Some(matcher.level(theirs, ours, &self.traffic))).is_some();
            }
        }
        if !reversible && given(request, P::REVERSIBLE, asked.reversible) == Some(true) {
            return None;
        }
        let PathParameters { pkey, sl, mtu, rate, life } = self.parameters(from, to, capacity, level)?;
        let local_hop_limit = given(request, P::HOP_LIMIT, asked.hop_limit).unwrap_or(0);
        Some(PathRecord {
            service_id: given(request, P::SERVICE_ID_LOW, asked.service_id).unwrap_or(0),
            dgid: given(request, P::DGID, asked.dgid).unwrap_or(to.gid(snapshot)),
            sgid: given(request, P::SGID, asked.sgid).unwrap_or(from.gid(snapshot)),
            dlid,
            slid,
            raw_traffic: self.is_raw(),
            flow_label: given(request, P::FLOW_LABEL, asked.flow_label).unwrap_or(0),
            hop_limit: if self.router.is_some() { u8::MAX } else { local_hop_limit },
            traffic_class: given(request, P::TRAFFIC_CLASS, asked.traffic_class).unwrap_or(0),
            reversible,
            pkey: if self.is_raw() { PKey::EMPTY } else { pkey },
            sl,
            mtu,
            rate,
            life,
            ..with_exact_selectors()
        })
    }
}

/// Whether a port that the path leaves by maps this SL to VL 15.
fn is_dropped(qos: &Qos, from: &EndPort, to: &EndPort, sl: u8) -> bool {
    let drops = |tables: &QosTables| tables.sl_to_vl[usize::from(sl & 15)] == DROP;
    let at_source = match from.node.info.node_type {
        NodeType::Switch => false,
        NodeType::Router => drops(&qos.router),
        _ => drops(&qos.ca),
    };
    let is_neighbor = from.port.peer.is_some_and(|peer| peer.node == to.id.node);
    let leaves_a_switch = from.id != to.id && !is_neighbor;
    let ends_at_enhanced_port0 = to.node.is_switch() && !to.node.is_base_port0(to.id.port);
    at_source || leaves_a_switch && drops(&qos.switch_external) || ends_at_enhanced_port0 && drops(&qos.switch_port0)
}

/// A record with the selectors that every response has.
fn with_exact_selectors() -> PathRecord {
    let exactly = Selector::Exactly;
    PathRecord { mtu_selector: exactly, rate_selector: exactly, life_selector: exactly, ..PathRecord::default() }
}

/// The first and the number of the LIDs that an end may have.
fn lids(end: &EndPort, asked: Option<Lid>) -> (Lid, u16) {
    asked.map_or((end.lid(), 1 << (end.port.info.lmc & 7)), |lid| (lid, 1))
}

/// Each SLID and DLID, with the Preference of their path. With LMC, the pairs of equal offset come first and are
/// preferred, since no two of them share a LID.
fn lid_pairs(sources: (Lid, u16), destinations: (Lid, u16)) -> impl Iterator<Item = (Lid, Lid, u8)> {
    let (first_slid, slids) = sources;
    let (first_dlid, dlids) = destinations;
    let equal = (0..slids.min(dlids)).map(|offset| (offset, offset, 0));
    let mixed = (0..slids).flat_map(move |s| (0..dlids).filter(move |&d| d != s).map(move |d| (s, d, 2)));
    equal.chain(mixed).map(move |(s, d, preference)| (Lid(first_slid.0 + s), Lid(first_dlid.0 + d), preference))
}

/// Answers a request for the paths between ports.
pub(super) fn unicast(request: &Mad, requester: &Requester, routes: &RouteIndex) -> Answer {
    use PathRecord as P;
    let query = Query::new(request, requester, routes)?;
    let slid = given(request, P::SLID, query.asked.slid);
    let dlid = given(request, P::DLID, query.asked.dlid);
    let sources = query.ends(given(request, P::SGID, query.asked.sgid), slid)?;
    let dgid = query.router.map(|router| router.gid(requester.snapshot)).or(given(request, P::DGID, query.asked.dgid));
    let destinations = query.ends(dgid, dlid)?;
    if sources.len().saturating_mul(destinations.len()) > limits::PATHS {
        return Err(Status::NO_RESOURCES);
    }
    let mut table = RecordSet::unfiltered::<P>(request);
    let mut tries = 0;
    let most = query.most_per_pair();
    for to in &destinations {
        for from in &sources {
            let mut found = 0;
            let mut pairs = lid_pairs(lids(from, slid), lids(to, dlid));
            while found < most
                && let Some((slid, dlid, preference)) = pairs.next()
            {
                tries += 1;
                if let Some(path) = query.path(from, slid, to, dlid) {
                    table.offer(&P { preference, ..path })?;
                    found += 1;
                }
            }
            if tries > limits::PATHS {
                return Err(Status::NO_RESOURCES);
            }
            if request.method() == Method::Get && !table.is_empty() {
                return table.finish();
            }
        }
    }
    table.finish()
}

/// Answers a request for a MultiPathRecord. Each pair of ports gets its first path before any gets a second, and pairs
/// that share no port come first.
pub(super) fn multi_path(request: &Mad, requester: &Requester, routes: &RouteIndex) -> Answer {
    const MOST: usize = 127;
    let asked = request.attribute::<MultiPathRecord>();
    let as_path = MultiPathRecord::as_path_request(request);
    let query = Query::new(&as_path, requester, routes)?;
    let count = usize::from(asked.sources) + usize::from(asked.targets);
    if !request.components().has(MultiPathRecord::COUNTS) || asked.sources == 0 || asked.targets == 0 {
        return Err(Status::INSUFFICIENT_COMPONENTS);
    }
    let end = |gid| requester.port_by_gid(gid).filter(|end| requester.sees(end));
    let ends: Option<Vec<_>> = MultiPathRecord::gids(request).take(count).map(end).collect();
    let ends = ends.filter(|ends| ends.len() == count).ok_or(Status::INVALID_GID)?;
    let (sources, destinations) = ends.split_at(asked.sources.into());
    let rotated = |by| sources.iter().zip(destinations.iter().cycle().skip(by));
    let mut pairs: std::collections::VecDeque<_> = (0..destinations.len())
        .flat_map(rotated)
        .map(|(from, to)| (from, to, lid_pairs(lids(from, None), lids(to, None))))
        .collect();
    let mut table = RecordSet::unfiltered::<PathRecord>(request);
    let most = query.most_per_pair().min(MOST);
    let mut found = 0;
    let mut tries = 0;
    while found < most
        && tries < limits::PATHS
        && let Some((from, to, mut rest)) = pairs.pop_front()
    {
        tries += 1;
        let Some((slid, dlid, preference)) = rest.next() else { continue };
        pairs.push_back((from, to, rest));
        if let Some(path) = query.path(from, slid, to, dlid) {
            table.offer(&PathRecord { preference, ..path })?;
            found += 1;
        }
    }
    table.finish()
}

/// Answers a request for the path to a multicast group. A source that it names must be a member.
pub(super) fn multicast(request: &Mad, requester: &Requester, routes: &RouteIndex, registry: &Registry) -> Answer {
    use PathRecord as P;
    let query = Query::new(request, requester, routes)?;
    let sgid = given(request, P::SGID, query.asked.sgid);
    let slid = given(request, P::SLID, query.asked.slid);
    let sources = if sgid.is_some() || slid.is_some() { Some(query.ends(sgid, slid)?) } else { None };
    let group = registry.groups.get(query.asked.dgid).filter(|group| {
        let is_member = |end: &EndPort| group.members.contains_key(&end.guid);
        requester.sees_partition(group.record.pkey)
            && sources.is_none_or(|sources| sources.iter().any(is_member))
            && given(request, P::PKEY, query.asked.pkey).is_none_or(|pkey| pkey.base() == group.record.pkey.base())
            && query.mtu.admits(group.record.mtu)
            && query.rate.admits(group.record.rate)
            && query.most_per_pair() > 0
    });
    let path = group.map(|group| group.record).map(|group| PathRecord {
        service_id: query.asked.service_id,
        dgid: group.mgid,
        sgid: query.asked.sgid,
        dlid: group.mlid,
        slid: query.asked.slid,
        flow_label: group.flow_label,
        hop_limit: if mgid::scope(group.mgid) == mgid::LINK_LOCAL { group.hop_limit } else { u8::MAX },
        traffic_class: group.traffic_class,
        numb_path: 1,
        pkey: group.pkey,
        sl: group.sl,
        mtu: group.mtu,
        rate: group.rate,
        life: group.life,
        ..with_exact_selectors()
    });
    let compared = P::DLID | P::FLOW_LABEL | P::HOP_LIMIT | P::TRAFFIC_CLASS | P::SL;
    RecordSet::of(request, request.components().without(compared), path)
}
