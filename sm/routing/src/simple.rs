//! Up-then-down routes from one root, computed afresh for every change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mad_wire::{Lid, PortNum};

use crate::{Endpoint, EndpointKind, Engine, Options, Table, Topology};

type Channel = (u32, PortNum);

/// Verified forwarding tables for one topology.
#[derive(Clone, Debug)]
pub struct Routing {
    topology: Arc<Topology>,
    tables: Vec<Table>,
    report: Report,
}

/// Every engine gave up, and `no_fallback` forbids another.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Error {
    reason: String,
    rejected: Vec<(Engine, Report)>,
}

impl Error {
    /// The engines whose tables failed verification, each with its verdict.
    pub fn rejected(&self) -> &[(Engine, Report)] {
        &self.rejected
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Pairs of a switch and a LID that are connected, yet not delivered.
    pub unreachable: usize,
    pub loops: usize,
    pub example: Option<(u32, Lid)>,
    pub credit_loop: Option<Vec<(u32, PortNum)>>,
}

impl Report {
    pub fn is_sound(&self) -> bool {
        self.unreachable == 0 && self.loops == 0 && self.credit_loop.is_none()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grade {
    pub random_bw: f64,
    pub shift_bw: f64,
    pub busiest: Option<(u32, PortNum, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlockWrite {
    pub switch: u32,
    pub block: u16,
    pub ports: [u8; 64],
}

impl Routing {
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    pub fn tables(&self) -> &[Table] {
        &self.tables
    }

    pub fn engine(&self) -> Engine {
        Engine::Auto
    }

    pub fn reason(&self) -> &str {
        "up-then-down paths from one root"
    }

    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The engines whose tables failed verification, each with its verdict.
    pub fn rejected(&self) -> &[(Engine, Report)] {
        &[]
    }
}

/// Each switch's root and its distance from it.
fn ranks(topology: &Topology) -> Vec<(usize, u32)> {
    let mut rank = vec![None; topology.switches.len()];
    for root in 0..rank.len() {
        let mut queue = std::collections::VecDeque::from([(root, 0)]);
        while let Some((at, depth)) = queue.pop_front() {
            if rank[at].is_none() {
                rank[at] = Some((root, depth));
                queue.extend(topology.switches[at].links.iter().map(|link| (link.peer as usize, depth + 1)));
            }
        }
    }
    rank.into_iter().flatten().collect()
}

fn length(topology: &Topology) -> usize {
    topology.endpoints.iter().map(|e| e.lid.index() + (1 << e.lmc)).max().unwrap_or(1).next_multiple_of(64)
}

pub fn route(topology: Topology, _: &Options) -> Result<Routing, Error> {
    let rank = ranks(&topology);
    let mut order: Vec<usize> = (0..rank.len()).collect();
    order.sort_by_key(|&s| (rank[s], s));
    let mut tables = vec![vec![255; length(&topology)]; rank.len()];
    for home in 0..rank.len() {
        let mut distance: Vec<Option<u32>> = vec![None; rank.len()];
        let mut ports = vec![Vec::new(); rank.len()];
        distance[home] = Some(0);
        for (s, down) in order.iter().rev().map(|&s| (s, true)).chain(order.iter().map(|&s| (s, false))) {
            if distance[s].is_none() {
                let links = topology.switches[s].links.iter();
                let allowed = links.filter(|l| ((rank[l.peer as usize], l.peer as usize) > (rank[s], s)) == down);
                let best = allowed.clone().filter_map(|l| distance[l.peer as usize]).min();
                ports[s] = allowed.filter(|l| best.is_some() && distance[l.peer as usize] == best).collect();
                distance[s] = best.map(|best| best + 1);
            }
        }
        for endpoint in topology.endpoints.iter().filter(|e| e.switch as usize == home) {
            for lid in endpoint.lid.range(endpoint.lmc).map(Lid::index) {
                for (table, ports) in tables.iter_mut().zip(&ports).filter(|(_, ports)| !ports.is_empty()) {
                    table[lid] = ports[lid % ports.len()].port.0;
                }
                tables[home][lid] = endpoint.port.0;
            }
        }
    }
    let tables: Vec<Table> = tables.into_iter().map(Table::from).collect();
    Ok(Routing { report: verify(&topology, &tables), topology: Arc::new(topology), tables })
}

pub fn repair(_: &Routing, topology: Topology, options: &Options) -> Result<Routing, Error> {
    route(topology, options)
}

pub fn adopt(topology: Topology, tables: Vec<Table>, _: &Options) -> Result<Routing, Report> {
    let report = verify(&topology, &tables);
    let length = length(&topology);
    let tables = tables.iter().map(|t| t.iter().copied().chain(std::iter::repeat(255)).take(length).collect());
    if report.is_sound() {
        Ok(Routing { topology: Arc::new(topology), tables: tables.collect(), report })
    } else {
        Err(report)
    }
}

/// `Err(true)` for a loop.
fn path(topology: &Topology, tables: &[Table], mut at: u32, to: &Endpoint, lid: Lid) -> Result<Vec<Channel>, bool> {
    let mut hops = Vec::new();
    while hops.len() <= tables.len() {
        let port = PortNum(*tables.get(at as usize).and_then(|table| table.get(lid.index())).ok_or(false)?);
        if (at, port) == (to.switch, to.port) {
            return Ok(hops);
        }
        hops.push((at, port));
        at = topology.switches[at as usize].links.iter().find(|link| link.port == port).ok_or(false)?.peer;
    }
    Err(true)
}

fn hosts(topology: &Topology) -> impl Iterator<Item = &Endpoint> {
    topology.endpoints.iter().filter(|endpoint| endpoint.kind == EndpointKind::Host)
}

pub fn verify(topology: &Topology, tables: &[Table]) -> Report {
    let (rank, mut report) = (ranks(topology), Report::default());
    let leaves: BTreeSet<u32> = hosts(topology).map(|host| host.switch).collect();
    let mut waits: BTreeMap<Channel, BTreeSet<Channel>> = BTreeMap::new();
    for to in &topology.endpoints {
        for at in (0..rank.len() as u32).filter(|&at| rank[at as usize].0 == rank[to.switch as usize].0) {
            for lid in to.lid.range(to.lmc) {
                match path(topology, tables, at, to, lid) {
                    Ok(hops) if to.kind == EndpointKind::Host && leaves.contains(&at) => {
                        hops.windows(2).for_each(|turn| _ = waits.entry(turn[0]).or_default().insert(turn[1]));
                    }
                    Ok(_) => {}
                    Err(looped) => {
                        *(if looped { &mut report.loops } else { &mut report.unreachable }) += 1;
                        report.example.get_or_insert((at, lid));
                    }
                }
            }
        }
    }
    while let free @ [_, ..] =
        &waits.iter().filter(|w| !w.1.iter().any(|c| waits.contains_key(c))).map(|w| *w.0).collect::<Vec<_>>()[..]
    {
        free.iter().for_each(|channel| _ = waits.remove(channel));
    }
    let (mut walk, mut next) = (Vec::new(), waits.keys().next());
    while let Some(at) = next {
        if let Some(start) = walk.iter().position(|channel| channel == at) {
            report.credit_loop = Some(walk.split_off(start));
            break;
        }
        walk.push(*at);
        next = waits[at].iter().find(|channel| waits.contains_key(channel));
    }
    report
}

pub fn grade(topology: &Topology, tables: &[Table]) -> Grade {
    let mut hosts: Vec<&Endpoint> = hosts(topology).collect();
    hosts.sort_by_key(|host| (&host.name, host.switch, host.port));
    if hosts.len() < 2 {
        return Grade::default();
    }
    let mut total: BTreeMap<Channel, u64> = BTreeMap::new();
    let mut bandwidth = |targets: &[&Endpoint]| {
        let pairs = hosts.iter().zip(targets);
        let paths: Vec<_> = pairs.filter_map(|(a, b)| path(topology, tables, a.switch, b, b.lid).ok()).collect();
        let mut load: BTreeMap<Channel, u32> = BTreeMap::new();
        for &channel in paths.iter().flatten() {
            *load.entry(channel).or_default() += 1;
            *total.entry(channel).or_default() += 1;
        }
        let share = |path: &Vec<Channel>| 1.0 / f64::from(path.iter().map(|c| load[c]).max().unwrap_or(1));
        paths.iter().map(share).sum::<f64>() / hosts.len() as f64 / 40.0
    };
    let (mut rng, mut grade) = (fastrand::Rng::with_seed(1), Grade::default());
    for _ in 0..40 {
        let mut targets = hosts.clone();
        targets.rotate_left(rng.usize(1..hosts.len()));
        grade.shift_bw += bandwidth(&targets);
        rng.shuffle(&mut targets);
        grade.random_bw += bandwidth(&targets);
    }
    let busiest = total.into_iter().max_by_key(|&(_, flows)| flows);
    grade.busiest = busiest.map(|((switch, port), flows)| (switch, port, flows * hosts.len() as u64 / 80));
    grade
}

pub fn moved(before: &Routing, after: &Routing) -> usize {
    let cables = |routing: &Routing, from, to| {
        let switches = &routing.topology.switches;
        let to = hosts(&routing.topology).find(|host| host.guid == to)?;
        let from = switches.binary_search_by_key(&from, |switch| switch.guid).ok()?;
        let hops = path(&routing.topology, &routing.tables, from as u32, to, to.lid).ok()?;
        Some(hops.iter().map(|&(at, port)| (switches[at as usize].guid, port)).collect::<Vec<_>>())
    };
    let leaves: BTreeSet<_> = hosts(&after.topology).map(|h| after.topology.switches[h.switch as usize].guid).collect();
    let pairs = hosts(&after.topology).flat_map(|host| leaves.iter().map(|&leaf| (leaf, host.guid)));
    pairs.filter(|&(from, to)| cables(before, from, to) != cables(after, from, to)).count()
}

/// Clears the entries that change, and then sets them, so that old and new routes never mix.
pub fn write_order(after: &Routing, held: &[Option<Table>]) -> Vec<Vec<BlockWrite>> {
    let mut waves = vec![Vec::new(), Vec::new()];
    for (switch, (table, held)) in (0..).zip(after.tables.iter().zip(held)) {
        let Some(held) = held else { continue };
        for (block, &ports) in (0..).zip(table.as_chunks::<64>().0) {
            let old: [u8; 64] = std::array::from_fn(|i| held.get(usize::from(block) * 64 + i).copied().unwrap_or(255));
            let interim = std::array::from_fn(|i| if old[i] == ports[i] { old[i] } else { 255 });
            for (wave, from, ports) in [(0, old, interim), (1, interim, ports)] {
                if from != ports {
                    waves[wave].push(BlockWrite { switch, block, ports });
                }
            }
        }
    }
    waves.retain(|wave| !wave.is_empty());
    waves
}
