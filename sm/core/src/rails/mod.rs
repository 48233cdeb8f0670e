//! Which leaf each adapter of a server belongs on, inferred from how the servers beside it are cabled.
//!
//! In a rail-optimised tree the servers of one *unit* share a set of leaves, and each has its first adapter on the
//! first leaf, its second on the second, and so on. The adapters in one place of every server are a *rail*. No plan
//! says so here, and so the servers vote. Where too few agree, the fabric has no rails, and nothing is inferred.

mod groups;
mod similar;

use std::fmt::{self, Display};

use mad_wire::{Guid, PortNum};
use rsm_text::printable;
use rustc_hash::FxHashMap;
use sm_routing::natural_order;

use crate::fabric::{Fabric, PortId, Server, device_name};
use similar::{Family, LayoutCounts, ServerKind};

/// A port's place in its server, by which it is compared with other servers' ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot<'a> {
    /// Such as `mlx5_1`. Untrusted.
    pub device: &'a str,
    pub port: PortNum,
}

/// `mlx5_1`, or `mlx5_1/2` for a port that is not the first. Safe to print.
impl Display for Slot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.device, self.port) {
            ("", port) => write!(f, "port {port}"),
            (device, PortNum(1)) => f.write_str(&printable(device)),
            (device, port) => write!(f, "{}/{port}", printable(device)),
        }
    }
}

/// A server's port, and the switch port that it is cabled to.
#[derive(Clone, Copy, Debug)]
pub struct Plug<'a> {
    pub slot: Slot<'a>,
    pub id: PortId,
    pub far: PortId,
}

/// A named server whose ports can be told apart.
#[derive(Clone, Debug)]
pub struct CabledServer<'a> {
    /// Untrusted.
    pub name: &'a str,
    /// In the natural order of their slots.
    pub plugs: Vec<Plug<'a>>,
    kind: ServerKind,
}

impl<'a> CabledServer<'a> {
    fn new(fabric: &Fabric, server: &Server<'a>) -> Option<CabledServer<'a>> {
        let name = server.name?;
        let mut plugs = Vec::new();
        for &adapter in &server.adapters {
            for (id, port) in adapter.ports() {
                if let Some(far) = port.peer
                    && fabric.switch(far.node).is_some()
                {
                    plugs.push(Plug { slot: Slot { device: device_name(&adapter.name), port: id.port }, id, far });
                }
            }
        }
        plugs.sort_by(|a, b| natural_order(a.slot.device, b.slot.device).then(a.slot.port.cmp(&b.slot.port)));
        // Two ports in one slot are those of two servers with one name.
        if plugs.is_empty() || plugs.len() > MOST_RAILS || plugs.windows(2).any(|pair| pair[0].slot == pair[1].slot) {
            return None;
        }
        Some(CabledServer { name, plugs, kind: ServerKind::new(name, server.adapters[0].info.device_id) })
    }

    pub fn plug(&self, slot: Slot) -> Option<&Plug<'a>> {
        self.plugs.iter().find(|plug| plug.slot == slot)
    }

    fn slots(&self) -> Vec<Slot<'a>> {
        self.plugs.iter().map(|plug| plug.slot).collect()
    }

    /// Each once, in the order of their GUIDs.
    fn leaves(&self) -> Vec<Guid> {
        let mut leaves: Vec<Guid> = self.plugs.iter().map(|plug| plug.far.node).collect();
        leaves.sort_unstable();
        leaves.dedup();
        leaves
    }
}

/// Any number of adapters can claim one server, and a server's ports are compared in pairs.
const MOST_RAILS: usize = 64;

/// Where the servers of a unit have the port in one slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// More of them have it on this leaf than on any other.
    Leaf { guid: Guid, servers: usize },
    /// As many have it on one leaf as on another.
    Disputed,
    /// None has it on the fabric, although similar servers of other units do.
    Absent,
}

impl Home {
    pub fn leaf(self) -> Option<Guid> {
        match self {
            Home::Leaf { guid, .. } => Some(guid),
            Home::Disputed | Home::Absent => None,
        }
    }
}

/// One slot of a unit's servers, and the leaf that it belongs on.
#[derive(Clone, Copy, Debug)]
pub struct Rail<'a> {
    pub slot: Slot<'a>,
    pub home: Home,
}

/// Similar servers that share their leaves, such as one scalable unit of a GPU cluster. [`units`] finds them, and
/// [`Unit::deviation`] says how one server differs from the rest.
#[derive(Clone, Debug)]
pub struct Unit<'a> {
    /// In the natural order of their slots. A rail's number is its index.
    pub rails: Vec<Rail<'a>>,
    pub servers: Vec<CabledServer<'a>>,
    /// Units with the same number have the same kind of server.
    pub design: usize,
    /// It seems to lack a leaf, but its servers differ from those of that design in their names or their model.
    pub may_be_whole: bool,
}

/// How one server differs from its unit. Rails are given by their numbers.
#[derive(Clone, Debug, Default)]
pub struct Deviation<'a> {
    /// Each port that is on the wrong leaf, with its rail.
    pub misplaced: Vec<(Plug<'a>, usize)>,
    /// Rails that have a leaf in the unit, and no port of this server.
    pub missing: Vec<usize>,
    /// The rail of each of its ports.
    pub rails: Vec<usize>,
}

impl<'a> Unit<'a> {
    pub fn deviation(&self, server: &CabledServer<'a>) -> Deviation<'a> {
        let by_slot = |plug: &Plug| self.rails.iter().position(|rail| rail.slot == plug.slot);
        let mut rails: Vec<usize> = server.plugs.iter().filter_map(by_slot).collect();
        let is_astray = |plug: &Plug, rail: usize| self.rails[rail].home.leaf().is_some_and(|it| it != plug.far.node);
        if server.plugs.iter().zip(&rails).any(|(plug, &rail)| is_astray(plug, rail))
            && let Some(shifted) = self.renumbered(server, &rails)
        {
            rails = shifted;
        }
        let mut deviation = Deviation::default();
        for (plug, &rail) in server.plugs.iter().zip(&rails) {
            if is_astray(plug, rail) {
                deviation.misplaced.push((*plug, rail));
            }
        }
        let is_missing = |number: &usize| self.rails[*number].home != Home::Absent && !rails.contains(number);
        deviation.missing = (0..self.rails.len()).filter(is_missing).collect();
        Deviation { rails, ..deviation }
    }

    /// Linux numbers the adapters that it finds, so when one drops off the PCIe bus each later one takes the name of
    /// the one before it. This gives the true rails of a server that looks so: it has the first slots, on leaves in
    /// order.
    fn renumbered(&self, server: &CabledServer, by_slot: &[usize]) -> Option<Vec<usize>> {
        let by_leaf = |plug: &Plug| self.rails.iter().position(|rail| rail.home.leaf() == Some(plug.far.node));
        let rails: Vec<usize> = server.plugs.iter().map(by_leaf).collect::<Option<_>>()?;
        let has_first_slots = by_slot.len() < self.rails.len() && by_slot.iter().copied().eq(0..by_slot.len());
        (has_first_slots && rails.is_sorted_by(|a, b| a < b)).then_some(rails)
    }

    /// Whether its servers are of the other unit's kind, and have only some of those rails.
    pub fn is_part_of(&self, other: &Unit) -> bool {
        let is_shared =
            |rail: &Rail| other.rails.iter().any(|it| it.slot == rail.slot && it.home.leaf() == rail.home.leaf());
        self.rails.len() < other.rails.len()
            && self.servers[0].kind == other.servers[0].kind
            && self.rails.iter().all(is_shared)
    }

    /// Each once, in the order of the rails.
    pub fn leaves(&self) -> Vec<Guid> {
        let mut leaves = Vec::new();
        for leaf in self.rails.iter().filter_map(|rail| rail.home.leaf()) {
            if !leaves.contains(&leaf) {
                leaves.push(leaf);
            }
        }
        leaves
    }

    /// Whether the server has each port, and each on its rail's leaf where there is one.
    fn is_exact(&self, server: &CabledServer) -> bool {
        let is_at_home = |(plug, rail): (&Plug, &Rail)| rail.home.leaf().is_none_or(|leaf| leaf == plug.far.node);
        server.plugs.len() == self.rails.len() && server.plugs.iter().zip(&self.rails).all(is_at_home)
    }

    /// Whether its servers spread over several leaves. Where each has one leaf, a few may still straddle two.
    fn is_spread(&self) -> bool {
        let whole = || self.servers.iter().filter(|server| server.plugs.len() == self.rails.len());
        let is_disputed = self.rails.iter().any(|rail| rail.home == Home::Disputed);
        let spread = whole().filter(|server| server.leaves().len() > 1).count();
        (is_disputed || self.leaves().len() > 1) && 2 * spread >= whole().count()
    }
}

/// Finds the leaf on which most of these servers have this slot.
fn vote<'a>(slot: Slot<'a>, servers: &[CabledServer<'a>]) -> Rail<'a> {
    let mut votes = FxHashMap::<Guid, usize>::default();
    for plug in servers.iter().filter_map(|server| server.plug(slot)) {
        *votes.entry(plug.far.node).or_default() += 1;
    }
    let most = votes.values().copied().max().unwrap_or(0);
    votes.retain(|_, count| *count == most);
    let home = match votes.keys().next() {
        None => Home::Absent,
        Some(&guid) if votes.len() == 1 => Home::Leaf { guid, servers: most },
        Some(_) => Home::Disputed,
    };
    Rail { slot, home }
}

/// What speaks for rails among all the servers of one design.
#[derive(Clone, Copy, Default)]
struct Support {
    servers: usize,
    units: usize,
    ports: usize,
    /// The ports that are on their rail's leaf, together with another server's.
    agreeing_ports: usize,
    has_exact_server: bool,
}

impl Support {
    fn add(&mut self, unit: &Unit) {
        self.servers += unit.servers.len();
        self.ports += unit.servers.iter().map(|server| server.plugs.len()).sum::<usize>();
        if unit.servers.len() < 2 || !unit.is_spread() {
            return;
        }
        self.units += 1;
        let has_two_leaves = unit.leaves().len() > 1;
        self.has_exact_server |= has_two_leaves && unit.servers.iter().any(|server| unit.is_exact(server));
        for rail in &unit.rails {
            match rail.home {
                Home::Leaf { servers: servers @ 2.., .. } => self.agreeing_ports += servers,
                // Beside rails on which the servers agree, a tie is a fault and no sign of another design.
                Home::Disputed if has_two_leaves => self.agreeing_ports += unit.servers.len() / 2,
                _ => {}
            }
        }
    }

    /// Servers that take two leaves in any order agree in half of their ports by chance.
    fn shows_rails(self) -> bool {
        self.has_exact_server && 3 * self.agreeing_ports >= 2 * self.ports
    }
}

/// A kind of server with one layout of slots. Its number is [`Unit::design`].
type Design<'a> = (Vec<Slot<'a>>, Option<ServerKind>);

/// Similar servers on the same leaves. They are a unit if the other servers of their design show rails too.
struct Candidate<'a> {
    unit: Unit<'a>,
    kind: Option<ServerKind>,
    /// No other servers on these leaves have more slots.
    is_fullest: bool,
}

/// All the candidates of a fabric, with the evidence for rails in each design.
#[derive(Default)]
struct Candidates<'a> {
    list: Vec<Candidate<'a>>,
    designs: FxHashMap<Design<'a>, usize>,
    /// By the design's number.
    support: Vec<Support>,
}

impl<'a> Candidates<'a> {
    fn among(servers: &[CabledServer<'a>]) -> Candidates<'a> {
        let layout_counts = LayoutCounts::new(servers);
        let mut candidates = Candidates::default();
        for group in groups::by_leaves(servers) {
            let families = layout_counts.families(&group);
            let most_slots = families.iter().filter(|it| it.servers.len() > 1).map(|it| it.slots.len()).max();
            for family in families {
                candidates.add(family, most_slots);
            }
        }
        candidates
    }

    fn add(&mut self, Family { slots, kind, mut servers }: Family<'a>, most_slots: Option<usize>) {
        let next = self.designs.len();
        let design = *self.designs.entry((slots.clone(), kind.clone())).or_insert(next);
        self.support.resize(self.designs.len(), Support::default());
        // A server that is on none of the others' leaves belongs elsewhere, and is not miscabled.
        let homes: Vec<Option<Guid>> = slots.iter().map(|&slot| vote(slot, &servers).home.leaf()).collect();
        if homes.iter().all(Option::is_some) {
            servers.retain(|server| server.plugs.iter().any(|plug| homes.contains(&Some(plug.far.node))));
        }
        let rails = slots.iter().map(|&slot| vote(slot, &servers)).collect();
        let unit = Unit { rails, servers, design, may_be_whole: false };
        self.support[design].add(&unit);
        if unit.servers.len() > 1 {
            self.list.push(Candidate { unit, kind, is_fullest: most_slots == Some(slots.len()) });
        }
    }

    /// Keeps the candidates whose design shows rails, and those that look like such a design with leaves missing.
    fn into_units(self) -> Vec<Unit<'a>> {
        let Candidates { list, designs, support } = self;
        let mut with_rails: Vec<_> = designs.iter().filter(|(_, design)| support[**design].shows_rails()).collect();
        with_rails.sort_by_key(|(_, design)| (std::cmp::Reverse(support[**design].servers), **design));
        with_rails.truncate(similar::MOST_LAYOUTS);
        let mut units_of_design = vec![0; designs.len()];
        for candidate in &list {
            units_of_design[candidate.unit.design] += 1;
        }
        let mut units = Vec::new();
        for Candidate { mut unit, kind, is_fullest } in list {
            let own = support[unit.design];
            let has = unit.rails.len();
            let is_alone = units_of_design[unit.design] == 1;
            // A unit has lost leaves if it is a rare part of a usual design. Many such units are a design of their own.
            let whole = with_rails.iter().find(|((slots, their_kind), design)| {
                let theirs = support[**design];
                let is_part = has < slots.len() && unit.rails.iter().all(|rail| slots.contains(&rail.slot));
                let is_similar = kind.is_some() && kind == *their_kind || has >= 3 && has + 1 == slots.len();
                let is_rare = is_alone || 2 * units_of_design[unit.design] <= theirs.units;
                is_part && is_similar && is_rare && 2 * theirs.servers >= own.servers
            });
            match whole {
                Some(((slots, their_kind), design)) if is_fullest && (has == 1 || unit.is_spread()) => {
                    unit.rails = slots.iter().map(|&slot| vote(slot, &unit.servers)).collect();
                    unit.design = **design;
                    unit.may_be_whole = kind != *their_kind;
                    units.push(unit);
                }
                _ if own.shows_rails() && unit.is_spread() => units.push(unit),
                _ => {}
            }
        }
        units
    }
}

/// The units of a fabric. A server that is in none has no rails, or too few similar servers to be compared with.
pub fn units(fabric: &Fabric) -> Vec<Unit<'_>> {
    let servers = fabric.servers();
    if servers.iter().all(|server| server.ports().nth(1).is_none()) {
        return Vec::new();
    }
    let servers: Vec<CabledServer> = servers.iter().filter_map(|server| CabledServer::new(fabric, server)).collect();
    let mut units = Candidates::among(&servers).into_units();
    units.sort_by(|a, b| natural_order(a.servers[0].name, b.servers[0].name));
    units
}
