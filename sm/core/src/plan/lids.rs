//! Giving each end port its LIDs.

use std::collections::BTreeMap;
use std::sync::Arc;

use mad_wire::{Guid, Lid, PortNum};
use rustc_hash::{FxHashMap, FxHashSet};
use sm_config::Subnet;

use crate::fabric::{Fabric, Located, PortId};

/// The GUID-to-LID map: the base LID that each port GUID had last, whether or not the port is here now.
pub type LidMap = BTreeMap<Guid, Lid>;

/// The LIDs of one plan, as [`Lids::assign`] has given them out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lids {
    assigned: FxHashMap<PortId, (Lid, u8)>,
    /// The same by base LID, in order.
    holders: Vec<(Lid, PortId)>,
    /// The highest LID that every switch can route.
    pub limit: Lid,
    /// The LIDs that the end ports need between them.
    pub needed: usize,
    /// Ports for which no LID was left.
    pub unserved: Vec<PortId>,
    /// Ports that get none because the second port of the pair has the same port GUID.
    pub duplicates: Vec<(PortId, PortId)>,
    /// The LIDs that another manager gave to virtual functions and to planes, each with the port that it is delivered
    /// to. They are kept while that port is away.
    pub virtual_lids: Vec<(Lid, PortId)>,
    /// The LIDs of hosts that are Active and have never answered, each with the switch port that leads to the host.
    pub silent_hosts: Vec<(Lid, PortId)>,
}

/// What counts besides the LIDs that are live or saved.
#[derive(Clone, Copy)]
pub enum Earlier<'a> {
    Nothing,
    /// Those of the plan in force stand, whether or not their ports have taken them yet.
    Planned(&'a Lids),
    /// Not even live and saved LIDs count, as with OpenSM's `--reassign_lids`.
    Disregarded,
}

/// One end port that needs LIDs, with each LID that it might keep.
struct LidRequest {
    id: PortId,
    lmc: u8,
    /// What `guid2lid` has for it, if that file is honoured.
    prescribed: Option<Lid>,
    planned: Option<Lid>,
    live: Lid,
    saved: Lid,
    active: bool,
    /// The switch port that it is cabled to.
    place: PortId,
}

/// Which LIDs are taken, indexed by LID.
struct Pool {
    taken: Vec<bool>,
}

impl Pool {
    /// Whether `lid` is a valid base LID for this LMC, and its whole range is free.
    fn fits(&self, lid: Lid, lmc: u8) -> bool {
        let range = self.taken.get(lid.index()..lid.index() + (1 << lmc));
        lid.is_unicast() && lid.0.is_multiple_of(1 << lmc) && range.is_some_and(|range| !range.contains(&true))
    }

    fn mark(&mut self, lid: Lid, lmc: u8) {
        for taken in self.taken.iter_mut().skip(lid.index()).take(1 << lmc) {
            *taken = true;
        }
    }
}

/// The LIDs that ports behind silent devices may hold: those that are routed to one, or whose route is unknown.
fn hidden(fabric: &Fabric) -> impl Iterator<Item = Lid> {
    fabric.switches().flat_map(|(node, switch)| {
        let silent_ports: Vec<u8> =
            node.ports().filter(|(id, port)| id.port.0 > 0 && port.may_hide_ports()).map(|(id, _)| id.port.0).collect();
        let top = if silent_ports.is_empty() { 0 } else { switch.info.linear_fdb_top.0 };
        (1..=top).map(Lid).filter(move |lid| switch.lft.get(lid.index()).is_none_or(|port| silent_ports.contains(port)))
    })
}

/// The LIDs that a leaf delivers to a port which is in use and has virtualization, and that are no known port's.
/// NVIDIA's manager gives virtual functions LIDs of their own, which show nowhere else without vendor attributes.
fn virtual_lids(fabric: &Fabric, pool: &Pool, saved: &LidMap, earlier: Earlier) -> Vec<(Lid, PortId)> {
    let mut found = Vec::new();
    for (node, switch) in fabric.switches() {
        let mut hosts = [None; 256];
        for (id, port) in node.ports().filter(|(_, port)| port.is_active()) {
            let is_virtualized = |&peer: &PortId| {
                fabric.locate(peer).is_some_and(|(_, far_node, far)| far_node.is_host() && far.has_virtualization())
            };
            hosts[id.port.index()] = port.peer.filter(is_virtualized);
        }
        if hosts.iter().any(Option::is_some) {
            for lid in (1..=switch.info.linear_fdb_top.0).map(Lid).filter(|&lid| pool.fits(lid, 0)) {
                found.extend(switch.route(lid).and_then(|port| hosts[port.index()]).map(|host| (lid, host)));
            }
        }
    }
    if !found.is_empty() {
        // The entries of a port that has left stay in the tables for its return.
        let promised: FxHashSet<Lid> = saved.values().copied().collect();
        found.retain(|(lid, _)| !promised.contains(lid));
    }
    let planes = fabric.end_ports().filter(|(_, node, port)| node.has_planes() && port.is_active());
    found.extend(planes.map(|(id, _, port)| (port.info.lid, id)));
    // The tables no longer show the LIDs of a port whose link has been down, or whose leaf has been reset.
    if let Earlier::Planned(planned) = earlier {
        found.extend(&planned.virtual_lids);
    }
    found.retain(|&(lid, _)| pool.fits(lid, 0));
    found.sort_by_key(|(lid, _)| *lid);
    found.dedup_by_key(|(lid, _)| *lid);
    found
}

/// The LIDs that the tables deliver to hosts whose agents hang. Their jobs may run on, and need repairs as others do.
///
/// A silent device is taken for a host if it gets no more LIDs than a host has, none of them a known port's, and no
/// other silent port gets them. A route into a silent switch could come back as a loop.
fn silent_hosts(fabric: &Fabric, pool: &Pool, lmc: u8) -> Vec<(Lid, PortId)> {
    let mut silent_ports_of = BTreeMap::<Lid, usize>::new();
    let mut found = Vec::new();
    for (node, switch) in fabric.switches() {
        for (id, _) in node.ports().skip(1).filter(|(_, port)| port.is_active() && port.may_hide_ports()) {
            let is_delivered = |lid: &Lid| switch.lft.get(lid.index()) == Some(&id.port.0);
            let lids: Vec<Lid> = (1..=switch.info.linear_fdb_top.0).map(Lid).filter(is_delivered).collect();
            for &lid in &lids {
                *silent_ports_of.entry(lid).or_default() += 1;
            }
            if lids.len() <= 1 << (lmc & 7) && lids.iter().all(|&lid| pool.fits(lid, 0)) {
                found.extend(lids.into_iter().map(|lid| (lid, id)));
            }
        }
    }
    found.retain(|(lid, _)| silent_ports_of[lid] == 1);
    found.sort_unstable();
    found
}

/// The highest LID that every switch can route.
///
/// A switch that is too small for the LIDs which this manager has given out already does not count. It fails alone, and
/// takes nobody's LID away.
fn lid_limit(fabric: &Fabric, saved: &LidMap, earlier: Earlier) -> Lid {
    let mut highest_given = 0;
    if !matches!(earlier, Earlier::Disregarded) {
        let given = fabric.end_ports().filter(|(_, _, port)| saved.get(&port.guid) == Some(&port.info.lid));
        highest_given = given.map(|(_, _, port)| port.info.lid.0).max().unwrap_or(0);
    }
    let caps = fabric.switches().map(|(_, switch)| switch.info.linear_fdb_cap).filter(|&cap| cap > highest_given);
    caps.min().map_or(Lid::MAX_UNICAST, |cap| Lid(cap - 1).min(Lid::MAX_UNICAST))
}

impl Lids {
    /// Follows `guid2lid` if that is honoured. Otherwise it keeps a valid live LID, then a saved one. Of two ports with
    /// one LID, the one that the saved map names keeps it, and else one that is Active.
    pub fn assign(fabric: &Fabric, subnet: &Subnet, saved: &LidMap, earlier: Earlier) -> Lids {
        let from_scratch = matches!(earlier, Earlier::Disregarded);
        let limit = lid_limit(fabric, saved, earlier);
        let mut lids = Lids { limit, duplicates: fabric.duplicate_ports(), ..Lids::default() };
        let mut requests = lids.requests(fabric, subnet, saved, earlier);
        lids.needed = requests.iter().map(|request| 1 << request.lmc).sum();
        lids.assigned.reserve(requests.len());

        let mut pool = Pool { taken: vec![false; limit.index() + 1] };
        if !from_scratch {
            lids.grant_existing(&mut pool, &mut requests);
            lids.virtual_lids = virtual_lids(fabric, &pool, saved, earlier);
            for &(lid, _) in &lids.virtual_lids {
                pool.mark(lid, 0);
            }
        }

        // Neighbours get neighbouring LIDs, so that a change near them touches few blocks of each table.
        // If some port has to go without, it is not the manager's, and not a switch, which needs one to send traps.
        let can_wait = |request: &LidRequest| {
            lids.needed > limit.index() && request.place.node != request.id.node && request.id != fabric.local
        };
        requests.sort_by_key(|request| (can_wait(request), request.place, request.id));
        let mut without_absent = Pool { taken: pool.taken.clone() };
        let mut without_hidden = Pool { taken: pool.taken.clone() };
        if !from_scratch && !requests.is_empty() {
            for (_, &lid) in saved.iter().chain(&subnet.guid2lid) {
                if pool.fits(lid, 0) {
                    without_absent.mark(lid, subnet.lmc.min(lid.0.trailing_zeros() as u8));
                }
            }
            for lid in hidden(fabric) {
                without_hidden.mark(lid, 0);
            }
        }
        // The LIDs of ports that may be hidden go only when no others are left, and those of the saved map last of all.
        lids.grant_lowest_free(&mut pool, &mut requests, &[&without_absent, &without_hidden]);
        lids.grant_lowest_free(&mut pool, &mut requests, &[&without_absent]);
        lids.grant_lowest_free(&mut pool, &mut requests, &[]);
        if !from_scratch {
            lids.silent_hosts = silent_hosts(fabric, &pool, subnet.lmc);
        }
        lids.holders = lids.assigned.iter().map(|(&id, &(lid, _))| (lid, id)).collect();
        lids.holders.sort_unstable();
        lids.unserved = requests.into_iter().map(|request| request.id).collect();
        lids
    }

    fn requests(&self, fabric: &Fabric, subnet: &Subnet, saved: &LidMap, earlier: Earlier) -> Vec<LidRequest> {
        let is_original = |id: &PortId| self.duplicates.binary_search_by_key(id, |pair| pair.0).is_err();
        // Planes are left as they are, so only the first of them gets a LID. Other LIDs that they hold are virtual.
        let is_spare_plane = |&(id, node, port): &Located| {
            let is_first = || node.ports().all(|(other_id, other)| other_id >= id || other.guid != port.guid);
            node.has_planes() && !(is_first() && port.info.lid.is_unicast())
        };
        let ports =
            fabric.end_ports().filter(|end @ (id, _, port)| port.is_read() && is_original(id) && !is_spare_plane(end));
        let requests = ports.map(|(id, node, port)| {
            let with_lmc = !node.is_switch() || (subnet.lmc_on_switches && !node.is_base_port0(id.port));
            LidRequest {
                id,
                lmc: if with_lmc { subnet.lmc & 7 } else { 0 },
                prescribed: subnet.guid2lid.get(&port.guid).copied(),
                planned: match earlier {
                    Earlier::Planned(lids) => {
                        lids.of(id).map(|(lid, _)| lid).filter(|lid| saved.get(&port.guid) == Some(lid))
                    }
                    Earlier::Nothing | Earlier::Disregarded => None,
                },
                live: port.info.lid,
                saved: saved.get(&port.guid).copied().unwrap_or_default(),
                active: port.peer.and_then(|peer| fabric.port(peer)).unwrap_or(port).is_active(),
                place: port.peer.unwrap_or(PortId::new(id.node, PortNum::MANAGEMENT)),
            }
        });
        requests.collect()
    }

    /// Gives ports the LIDs that they have or had, best reason first. Those that get none stay in `requests`.
    fn grant_existing(&mut self, pool: &mut Pool, requests: &mut Vec<LidRequest>) {
        let rules: [fn(&LidRequest) -> Option<Lid>; 6] = [
            |request| request.prescribed,
            |request| request.planned,
            |request| (request.live == request.saved).then_some(request.live),
            |request| request.active.then_some(request.live),
            |request| Some(request.live),
            |request| Some(request.saved),
        ];
        for rule in rules {
            requests.retain(|request| match rule(request) {
                Some(lid) => !self.grant(pool, request, lid),
                None => true,
            });
        }
    }

    /// Gives each port in turn the lowest LID that is free in `pool` and in all of `also_free_in`. Those that get none
    /// stay in `requests`.
    fn grant_lowest_free(&mut self, pool: &mut Pool, requests: &mut Vec<LidRequest>, also_free_in: &[&Pool]) {
        // For each LMC, the search goes on where it last ended.
        let mut next_by_lmc = [1; 8];
        requests.retain(|request| {
            let is_free = |&lid: &u16| {
                pool.fits(Lid(lid), request.lmc) && also_free_in.iter().all(|other| other.fits(Lid(lid), request.lmc))
            };
            let next = &mut next_by_lmc[usize::from(request.lmc)];
            *next = (*next..=self.limit.0).find(is_free).unwrap_or(Lid::FIRST_MULTICAST.0);
            !self.grant(pool, request, Lid(*next))
        });
    }

    /// Gives a port this base LID, unless that is invalid or taken. True if it got it.
    fn grant(&mut self, pool: &mut Pool, request: &LidRequest, lid: Lid) -> bool {
        if !pool.fits(lid, request.lmc) {
            return false;
        }
        pool.mark(lid, request.lmc);
        self.assigned.insert(request.id, (lid, request.lmc));
        true
    }

    /// An end port's base LID and LMC.
    pub fn of(&self, id: PortId) -> Option<(Lid, u8)> {
        self.assigned.get(&id).copied()
    }

    /// The end port whose base LID this is.
    pub fn holder(&self, lid: Lid) -> Option<PortId> {
        self.holders.binary_search_by_key(&lid, |&(lid, _)| lid).ok().map(|at| self.holders[at].1)
    }

    /// Enters these LIDs in the saved map, and strikes out the absent ports whose LIDs they took. True if it changed.
    pub fn record(&self, fabric: &Fabric, saved: &mut Arc<LidMap>) -> bool {
        let present = || fabric.end_ports().filter_map(|(id, _, port)| Some((port.guid, self.of(id)?)));
        if present().all(|(guid, (lid, _))| saved.get(&guid) == Some(&lid)) {
            return false;
        }
        let saved = Arc::make_mut(saved);
        let mut pool = Pool { taken: vec![false; Lid::FIRST_MULTICAST.index()] };
        for (_, (lid, lmc)) in present() {
            pool.mark(lid, lmc);
        }
        saved.retain(|_, lid| pool.fits(*lid, 0));
        saved.extend(present().map(|(guid, (lid, _))| (guid, lid)));
        true
    }
}

#[cfg(test)]
mod tests {
    use mad_wire::smp::PortState::{self, Active, Init};
    use mad_wire::smp::{NodeInfo, NodeType};

    use super::*;
    use crate::fabric::Node;

    /// Hosts with GUIDs from 1 and these live LIDs, and a switch whose table holds `cap` LIDs but is not read yet.
    fn fabric(cap: u16, hosts: &[(u16, PortState)]) -> Fabric {
        let mut fabric = Fabric::default();
        for (&(lid, state), guid) in hosts.iter().zip((1..).map(Guid)) {
            let info = NodeInfo { node_guid: guid, port_guid: guid, local_port: PortNum(1), ..NodeInfo::default() };
            fabric.insert(Node::new(info));
            let port = fabric.port_mut(PortId::new(guid, PortNum(1))).unwrap();
            port.info_mut().lid = Lid(lid);
            port.info_mut().state = state;
        }
        fabric.insert(Node::new(NodeInfo { node_type: NodeType::Switch, node_guid: Guid(99), ..NodeInfo::default() }));
        fabric.switch_mut(Guid(99)).unwrap().info.linear_fdb_cap = cap;
        fabric
    }

    fn assign(fabric: &Fabric, lmc: u8, saved: &[(u64, u16)]) -> Vec<u16> {
        let saved = saved.iter().map(|&(guid, lid)| (Guid(guid), Lid(lid))).collect();
        let lids = Lids::assign(fabric, &Subnet { lmc, ..Subnet::default() }, &saved, Earlier::Nothing);
        fabric
            .end_ports()
            .filter(|(_, node, _)| node.is_host())
            .map(|(id, ..)| lids.of(id).map_or(0, |l| l.0.0))
            .collect()
    }

    #[test]
    fn a_live_lid_beats_a_stale_saved_map_and_the_saved_map_beats_a_new_lid() {
        assert_eq!(assign(&fabric(64, &[(7, Active), (0, Init), (0, Init)]), 0, &[(1, 3), (2, 7), (3, 9)]), [7, 1, 9]);
    }

    #[test]
    fn a_clash_goes_to_the_saved_map_and_then_to_the_port_in_use() {
        let fabric = fabric(64, &[(5, Init), (5, Active), (6, Active), (6, Active)]);
        assert_eq!(assign(&fabric, 0, &[(4, 6)]), [1, 5, 2, 6]);
    }

    #[test]
    fn lids_are_aligned_to_the_lmc_and_within_every_table() {
        assert_eq!(
            assign(&fabric(32, &[(5, Active), (8, Active), (32, Active), (0xffff, Init)]), 2, &[]),
            [4, 8, 12, 16]
        );
    }

    #[test]
    fn a_small_new_switch_takes_no_lid_away() {
        assert_eq!(assign(&fabric(32, &[(700, Active)]), 0, &[(1, 700)]), [700]);
    }

    #[test]
    fn an_absent_port_keeps_its_lid_until_none_are_left() {
        assert_eq!(assign(&fabric(4, &[(0, Init); 4]), 0, &[(50, 1)]), [2, 3, 1, 0]);
    }

    #[test]
    fn lids_that_a_silent_device_may_hide_go_late_and_those_of_the_saved_map_last() {
        for (top, expected) in [(9, 10), (63, 2)] {
            let mut fabric = fabric(64, &[(0, Init)]);
            let guid = Guid(98);
            let info = NodeInfo { node_type: NodeType::Switch, node_guid: guid, num_ports: 1, ..NodeInfo::default() };
            fabric.insert(Node::new(info));
            let info = &mut fabric.switch_mut(guid).unwrap().info;
            info.linear_fdb_cap = 64;
            info.linear_fdb_top = Lid(top);
            let silent_port = fabric.port_mut(PortId::new(guid, PortNum(1))).unwrap();
            silent_port.info_mut().state = Active;
            silent_port.obstacle = Some(Box::new(crate::fabric::Obstacle::Silent));
            assert_eq!(assign(&fabric, 0, &[(50, 1)])[0], expected);
        }
    }

    #[test]
    fn the_saved_map_never_names_one_lid_twice() {
        let fabric = fabric(64, &[(7, Active)]);
        let mut saved = Arc::new(LidMap::from([(Guid(50), Lid(7)), (Guid(51), Lid(8))]));
        let lids = Lids::assign(&fabric, &Subnet::default(), &saved, Earlier::Nothing);
        assert!(lids.record(&fabric, &mut saved) && !lids.record(&fabric, &mut saved));
        assert_eq!(*saved, LidMap::from([(Guid(1), Lid(7)), (Guid(51), Lid(8))]));
    }
}
