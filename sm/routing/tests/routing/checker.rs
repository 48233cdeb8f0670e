//! A slow and plain judge of tables, which shares no code with `verify`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mad_wire::{Guid, Lid, PortNum};
use sm_routing::{Endpoint, EndpointKind, Lft, Routing, Topology, verify, write_order};

/// A switch and an output port.
pub type Port = (Guid, u8);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lost {
    Dropped,
    Looping,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub unreachable: usize,
    pub loops: usize,
    pub credit_loop: bool,
}

pub fn path(topology: &Topology, tables: &[Lft], mut at: usize, to: &Endpoint, lid: Lid) -> Result<Vec<Port>, Lost> {
    let mut hops = Vec::new();
    loop {
        let switch = &topology.switches[at];
        let port = *tables[at].get(lid.index()).ok_or(Lost::Dropped)?;
        if (at as u32, port) == (to.switch, to.port.0) {
            return Ok(hops);
        }
        if hops.contains(&(switch.guid, port)) {
            return Err(Lost::Looping);
        }
        hops.push((switch.guid, port));
        at = switch.links.iter().find(|link| link.port.0 == port).ok_or(Lost::Dropped)?.peer as usize;
    }
}

pub fn distances(topology: &Topology, from: usize) -> BTreeMap<usize, usize> {
    let mut seen = BTreeMap::new();
    let mut queue = VecDeque::from([(from, 0)]);
    while let Some((at, distance)) = queue.pop_front() {
        seen.entry(at).or_insert_with(|| {
            queue.extend(topology.switches[at].links.iter().map(|link| (link.peer as usize, distance + 1)));
            distance
        });
    }
    seen
}

pub fn hosts(topology: &Topology) -> impl Iterator<Item = &Endpoint> {
    topology.endpoints.iter().filter(|endpoint| endpoint.kind == EndpointKind::Host)
}

pub fn leaves(topology: &Topology) -> BTreeSet<usize> {
    hosts(topology).map(|host| host.switch as usize).collect()
}

pub fn judge(topology: &Topology, tables: &[Lft]) -> Verdict {
    let mut verdict = Verdict::default();
    let leaves = leaves(topology);
    let mut waits = BTreeSet::new();
    for from in 0..topology.switches.len() {
        let connected = distances(topology, from);
        for to in topology.endpoints.iter().filter(|to| connected.contains_key(&(to.switch as usize))) {
            for lid in to.lid.range(to.lmc) {
                match path(topology, tables, from, to, lid) {
                    Ok(hops) if to.kind == EndpointKind::Host && leaves.contains(&from) => {
                        waits.extend(hops.windows(2).map(|pair| (pair[0], pair[1])));
                    }
                    Ok(_) => {}
                    Err(lost) => {
                        verdict.unreachable += 1;
                        verdict.loops += usize::from(lost == Lost::Looping);
                    }
                }
            }
        }
    }
    Verdict { credit_loop: has_cycle(waits), ..verdict }
}

/// Pairs of ports, of which the first waits for the second.
pub type Waits = BTreeSet<(Port, Port)>;

pub fn has_cycle(mut waits: Waits) -> bool {
    // A port that waits for nothing drains, and so in turn do those that wait only for such ports.
    loop {
        let before = waits.len();
        let waiting = waits.iter().map(|wait| wait.0).collect::<BTreeSet<_>>();
        waits.retain(|wait| waiting.contains(&wait.1));
        if waits.len() == before {
            return before > 0;
        }
    }
}

/// Those of host traffic, if each switch may follow either its `old` or its `new` table.
pub fn unicast_waits(topology: &Topology, old: &[Lft], new: &[Lft]) -> Waits {
    let mut waits = Waits::new();
    for lid in hosts(topology).flat_map(|host| host.lid.range(host.lmc)) {
        let exits = |at: usize| {
            let ports = [old[at][lid.index()], new[at][lid.index()]];
            topology.switches[at].links.iter().filter(move |link| ports.contains(&link.port.0))
        };
        let home = hosts(topology).find(|host| host.lid.range(host.lmc).any(|own| own == lid)).unwrap().switch;
        let connected = distances(topology, home as usize);
        let mut met: BTreeSet<usize> = leaves(topology).into_iter().filter(|at| connected.contains_key(at)).collect();
        let mut open = Vec::from_iter(met.clone());
        while let Some(at) = open.pop() {
            for link in exits(at) {
                let peer = link.peer as usize;
                let port = (topology.switches[at].guid, link.port.0);
                waits.extend(exits(peer).map(|next| (port, (topology.switches[peer].guid, next.port.0))));
                if met.insert(peer) {
                    open.push(peer);
                }
            }
        }
    }
    waits
}

/// Those of a multicast tree, which is given as switches and their ports.
pub fn tree_waits(topology: &Topology, tree: &[(u32, PortNum)]) -> Waits {
    let mut waits = Waits::new();
    for &(at, port) in tree {
        let switch = &topology.switches[at as usize];
        let link = switch.links.iter().find(|link| link.port == port).unwrap();
        for &(peer, onward) in tree {
            if peer == link.peer && onward != link.peer_port {
                waits.insert(((switch.guid, port.0), (topology.switches[peer as usize].guid, onward.0)));
            }
        }
    }
    waits
}

/// Whichever of the writes between two routings of one topology have landed.
#[track_caller]
pub fn assert_no_credit_loop_on_the_way(before: &Routing, after: &Routing) {
    assert!(!has_cycle(unicast_waits(after.topology(), before.tables(), after.tables())));
}

#[track_caller]
pub fn assert_sound(routing: &Routing) {
    assert_eq!(judge(routing.topology(), routing.tables()), Verdict::default(), "{routing:?}");
    assert!(verify(routing.topology(), routing.tables()).is_sound());
}

/// The path from each switch with hosts to each host's base LID, by their GUIDs.
pub fn host_routes(routing: &Routing) -> BTreeMap<(Guid, Guid), Vec<Port>> {
    let topology = routing.topology();
    let pairs = leaves(topology).into_iter().flat_map(|leaf| hosts(topology).map(move |host| (leaf, host)));
    let route = |(leaf, host): (usize, &Endpoint)| {
        Some(((topology.switches[leaf].guid, host.guid), path(topology, routing.tables(), leaf, host, host.lid).ok()?))
    };
    pairs.filter_map(route).collect()
}

/// The routes between hosts that are longer than the cabling demands.
pub fn detours(routing: &Routing) -> usize {
    let topology = routing.topology();
    let from = |leaf: usize| {
        let distance = distances(topology, leaf);
        let hops = |host: &Endpoint| path(topology, routing.tables(), leaf, host, host.lid).map(|hops| hops.len()).ok();
        hosts(topology).filter(|host| hops(host) != distance.get(&(host.switch as usize)).copied()).count()
    };
    leaves(topology).into_iter().map(from).sum()
}

/// What the switches of `topology` hold once `before` is sent. A new switch holds nothing.
pub fn held(before: &Routing, topology: &Topology) -> Vec<Lft> {
    let old = |guid| before.topology().switches.iter().position(|switch| switch.guid == guid);
    topology.switches.iter().map(|s| old(s.guid).map_or(Lft::default(), |at| before.tables()[at].clone())).collect()
}

/// Sends the writes of each wave in a random order. After each, no route loops and none has stopped working, unless
/// it did so from the start. Gives the number of writes.
#[track_caller]
pub fn assert_safe_transition(mut tables: Vec<Lft>, after: &Routing, rng: &mut fastrand::Rng) -> usize {
    let topology = after.topology();
    let waves = write_order(after, &tables.iter().cloned().map(Some).collect::<Vec<_>>());
    let owners: BTreeMap<_, _> =
        topology.endpoints.iter().flat_map(|e| e.lid.range(e.lmc).map(move |l| (l, e))).collect();
    let start = tables.clone();
    let mut writes = 0;
    for mut wave in waves {
        rng.shuffle(&mut wave);
        for write in wave {
            let at = write.switch as usize;
            let first = usize::from(write.block) * 64;
            let mut table = tables[at].to_vec();
            table.resize(table.len().max(first + 64), 255);
            let changed: Vec<Lid> =
                (0..64).filter(|&i| table[first + i] != write.ports[i]).map(|i| Lid((first + i) as u16)).collect();
            assert!(!changed.is_empty(), "a write that changes nothing");
            table[first..first + 64].copy_from_slice(&write.ports);
            tables[at] = table.into();
            writes += 1;
            for (lid, to) in changed.iter().filter_map(|lid| owners.get_key_value(lid)) {
                let was = path(topology, &start, at, to, *lid);
                let now = path(topology, &tables, at, to, *lid);
                assert!(now != Err(Lost::Looping) || had_loop(topology, &start, to, *lid), "LID {lid} loops");
                assert!(now.is_ok() || was.is_err(), "LID {lid} is lost on the way");
            }
        }
    }
    for (table, wanted) in tables.iter().zip(after.tables()) {
        assert!(table.iter().chain(std::iter::repeat(&255)).take(wanted.len()).eq(wanted.iter()));
    }
    writes
}

fn had_loop(topology: &Topology, tables: &[Lft], to: &Endpoint, lid: Lid) -> bool {
    (0..tables.len()).any(|at| path(topology, tables, at, to, lid) == Err(Lost::Looping))
}
