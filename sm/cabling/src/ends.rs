//! Which port of the fabric each end of a planned cable means.
//!
//! Names come first. An end whose name is not on the fabric is then taken to be whatever is cabled in its place, if the
//! plan has no other use for that. So an unmanaged switch, a server that has not booted and a misspelt name each give
//! one remark, and no false swap.

use std::collections::{BTreeMap, BTreeSet};

use mad_wire::{Guid, PortNum};
use rsm_text::Diagnostic;
use rustc_hash::{FxHashMap, FxHashSet};
use sm_core::fabric::{PortId, device_name};
use sm_core::health::{NodeKind, ReportNode};

use crate::live::{Live, key};
use crate::plan::{Plan, PlannedCable, PlannedEnd};
use crate::sheet::DATE;
use crate::spelling::{adapter_number, device_and_port, port_number, switch_port};

const MOST_ERRORS: usize = 20;
/// Each round finds the switches one cable further from a known node.
const MOST_ROUNDS: usize = 16;
/// More adapters than this with one server's name cannot be one real server.
const MOST_ADAPTERS: usize = 64;

/// What one end of a planned cable turns out to mean on the fabric.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// The port that the plan names.
    Named(PortId),
    /// The port that is in its place, although its node has another name or none.
    InItsPlace(PortId),
    /// Any of these ports, since the plan names a server and no adapter.
    AnyOf(Vec<PortId>),
    /// Several nodes have this name.
    Ambiguous,
    /// The server is on the fabric, without this adapter.
    NoAdapter,
    NoNode,
}

impl Meaning {
    pub fn port(&self) -> Option<PortId> {
        match self {
            Meaning::Named(id) | Meaning::InItsPlace(id) => Some(*id),
            _ => None,
        }
    }
}

/// A row of the plan, with what each of its ends means.
pub struct Resolved<'p> {
    pub cable: &'p PlannedCable,
    /// The node and the port of each end, as keys.
    pub words: [(String, String); 2],
    pub ends: [Meaning; 2],
}

/// Takes a port out of the node's cell, as in `leaf01/7`, and a server's name out of the port's.
fn words(live: &Live, end: &PlannedEnd) -> (String, String) {
    let mut node = key(&end.node);
    let mut port = key(&end.port);
    if port.is_empty()
        && live.named(&node).is_empty()
        && let Some((owner, number)) = end.node.rsplit_once(['/', ':'])
    {
        node = key(owner);
        port = key(number);
    }
    // `gpu07 mlx5_1` with `1` is `gpu07` with `mlx5_1/1`, so that a server is one name even if it is absent.
    if live.named(&node).is_empty()
        && let Some((server, device)) = node.split_once(' ')
        && (!live.adapters_of(server).is_empty() || adapter_number(device).is_some())
    {
        return (server.into(), if port.is_empty() { device.into() } else { format!("{device}/{port}") });
    }
    if let Some(device) = port.strip_prefix(&node).and_then(|rest| rest.strip_prefix(' ')) {
        port = device.into();
    }
    (node, port)
}

fn adapter_port(live: &Live, adapter: &ReportNode, number: Option<u32>) -> Result<Meaning, String> {
    let Some(number) = number else { return Ok(Meaning::AnyOf(live.cabled_ports(adapter))) };
    match u8::try_from(number) {
        Ok(number @ 1..) if number <= adapter.num_ports || adapter.num_ports == 0 => {
            Ok(Meaning::Named(PortId::new(adapter.guid, PortNum(number))))
        }
        _ => Err("is not among that adapter's ports, which count from 1".into()),
    }
}

fn has_device(adapter: &ReportNode, is_it: impl Fn(&str) -> bool) -> bool {
    std::iter::once(&adapter.name).chain(&adapter.description).any(|name| is_it(&key(device_name(name))))
}

/// What a bare number counts in the port column of a server.
#[derive(Clone, Copy, PartialEq)]
enum Numbers {
    Adapters,
    Ports,
}

/// Finds the port that the text `port` means among the adapters of one server.
fn in_server(live: &Live, adapters: &[&ReportNode], port: &str, numbers: Numbers) -> Result<Meaning, String> {
    if adapters.len() > MOST_ADAPTERS {
        return Ok(Meaning::Ambiguous);
    }
    // Gives `None` if no adapter has such a device name.
    let one = |is_it: &dyn Fn(&str) -> bool, number: Option<u32>| {
        let matching: Vec<_> = adapters.iter().filter(|adapter| has_device(adapter, is_it)).collect();
        match matching[..] {
            [] => None,
            [adapter] => Some(adapter_port(live, adapter, number)),
            _ => Some(Ok(Meaning::Ambiguous)),
        }
    };
    match (port_number(port), adapters) {
        (Some(number), [adapter]) if numbers == Numbers::Ports => return adapter_port(live, adapter, Some(number)),
        (Some(0), _) => {
            return Err("is not an adapter's number, since those count from 1. Name it, as in mlx5_0".into());
        }
        (Some(number), _) if numbers == Numbers::Adapters => {
            return one(&|device| adapter_number(device) == Some(number), None).unwrap_or(Ok(Meaning::NoAdapter));
        }
        (number, _) if number.is_some() || port.is_empty() => {
            let ports = adapters.iter().flat_map(|adapter| live.cabled_ports(adapter));
            return Ok(Meaning::AnyOf(ports.filter(|id| number.is_none_or(|it| it == u32::from(id.port.0))).collect()));
        }
        _ => {}
    }
    for (wanted, number) in std::iter::once((port, None)).chain(device_and_port(port).map(|(it, n)| (it, Some(n)))) {
        let is_alias =
            |device: &str| adapter_number(wanted).is_some() && adapter_number(device) == adapter_number(wanted);
        if let Some(found) = one(&|device| device == wanted, number).or_else(|| one(&is_alias, number)) {
            return found;
        }
    }
    Ok(Meaning::NoAdapter)
}

fn by_name(live: &Live, (node, port): &(String, String), numbers: Numbers) -> Result<Meaning, String> {
    if port == DATE {
        return Err("has been turned into a date by the spreadsheet".into());
    }
    let nodes = live.named(node);
    let adapters = live.adapters_of(node);
    match nodes {
        [switch] if switch.kind == NodeKind::Switch => {
            Ok(Meaning::Named(PortId::new(switch.guid, PortNum(switch_port(port, switch.num_ports)?))))
        }
        _ if !adapters.is_empty() => in_server(live, adapters, port, numbers),
        [adapter] => match port_number(port).or(device_and_port(port).map(|(_, number)| number)) {
            None if !port.is_empty()
                && !has_device(adapter, |device| device == port)
                && adapter_number(port).is_none() =>
            {
                Err("is not a port number".into())
            }
            number => adapter_port(live, adapter, number),
        },
        [] => Ok(Meaning::NoNode),
        _ => Ok(Meaning::Ambiguous),
    }
}

/// The servers whose bare numbers count adapters. They do unless one number comes twice, or one adapter has them all.
fn numbered_servers(live: &Live, rows: &[Resolved]) -> FxHashSet<String> {
    let mut numbers = FxHashMap::<&str, BTreeMap<u32, FxHashSet<&(String, String)>>>::default();
    for row in rows {
        for (side, (node, port)) in row.words.iter().enumerate() {
            if let Some(number) = port_number(port)
                && !live.adapters_of(node).is_empty()
            {
                numbers.entry(node).or_default().entry(number).or_default().insert(&row.words[1 - side]);
            }
        }
    }
    numbers.retain(|server, numbers| {
        let highest = numbers.keys().last().copied().unwrap_or(0);
        let adapters = live.adapters_of(server);
        let are_ports =
            matches!(adapters, [adapter] if highest <= u32::from(adapter.num_ports) || adapter.num_ports == 0);
        let have_numbers =
            adapters.iter().take(MOST_ADAPTERS).any(|it| has_device(it, |name| adapter_number(name).is_some()));
        !are_ports && have_numbers && numbers.values().all(|far_ends| far_ends.len() == 1)
    });
    numbers.into_keys().map(String::from).collect()
}

/// Where a plan numbers N adapters from 1 to N, and whole servers have N with gaps in their own numbers, as in HCA-1,
/// 2, 5 and 6, the plan counts them in order. This puts the adapters' own numbers in its place.
fn count_in_order(live: &Live, rows: &mut [Resolved], numbered: &FxHashSet<String>) {
    let mut planned = BTreeMap::<String, BTreeSet<u32>>::new();
    for (node, port) in rows.iter().flat_map(|row| &row.words).filter(|(node, _)| numbered.contains(node)) {
        planned.entry(node.clone()).or_default().extend(port_number(port));
    }
    planned.retain(|_, numbers| numbers.iter().copied().eq(1..=numbers.len() as u32));
    let own_numbers = |server: &str| -> BTreeSet<u32> {
        live.adapters_of(server).iter().filter_map(|it| adapter_number(&key(device_name(&it.name)))).collect()
    };
    let whole = planned.iter().map(|(server, numbers)| (own_numbers(server), numbers.len()));
    let layouts: BTreeSet<BTreeSet<u32>> = whole.filter(|(own, all)| own.len() == *all).map(|(own, _)| own).collect();
    for (node, port) in rows.iter_mut().flat_map(|row| &mut row.words) {
        let (Some(numbers), Some(nth)) = (planned.get(node.as_str()), port_number(port)) else { continue };
        let own = own_numbers(node);
        let fits = |layout: &&BTreeSet<u32>| layout.len() == numbers.len() && layout.is_superset(&own);
        if let Some(number) =
            layouts.iter().take(MOST_ADAPTERS).find(fits).and_then(|it| it.iter().nth(nth as usize - 1))
        {
            *port = number.to_string();
        }
    }
}

/// Settles the ends that their names alone do not, by what is cabled in their place.
struct Resolver<'l, 'p> {
    live: &'l Live<'l>,
    rows: Vec<Resolved<'p>>,
    /// The ports that the plan is known to have a use for.
    taken: FxHashSet<PortId>,
}

impl Resolver<'_, '_> {
    /// The port that is cabled where this end should be.
    fn in_place_of(&self, row: usize, side: usize) -> Option<PortId> {
        self.live.peer(self.rows[row].ends[1 - side].port()?)
    }

    fn settle(&mut self, row: usize, side: usize, meaning: Meaning) {
        self.taken.extend(meaning.port());
        self.rows[row].ends[side] = meaning;
    }

    fn open_ends(&self) -> Vec<(usize, usize)> {
        let ends = (0..self.rows.len()).flat_map(|row| [(row, 0), (row, 1)]);
        ends.filter(|&(row, side)| self.rows[row].ends[side].port().is_none()).collect()
    }

    /// Settles the ends that have one of their choices in place. True if there was one.
    fn choose_in_place(&mut self) -> bool {
        let before = self.taken.len();
        for (row, side) in self.open_ends() {
            let Some(found) = self.in_place_of(row, side) else { continue };
            let (node, port) = &self.rows[row].words[side];
            let fits = match &self.rows[row].ends[side] {
                Meaning::AnyOf(ports) => ports.contains(&found),
                Meaning::Ambiguous => {
                    let has_name = self.live.is_called(found.node, node);
                    has_name && (!self.live.is_switch(found.node) || self.switch_port(found.node, port) == Some(found))
                }
                _ => false,
            };
            if fits {
                self.settle(row, side, Meaning::Named(found));
            }
        }
        self.taken.len() > before
    }

    fn switch_port(&self, switch: Guid, port: &str) -> Option<PortId> {
        Some(PortId::new(switch, PortNum(switch_port(port, self.live.nodes.get(&switch)?.num_ports).ok()?)))
    }

    /// Takes an unknown name for the switch that most of its cables reach at the planned ports. True if there was one.
    fn find_switches(&mut self) -> bool {
        let before = self.taken.len();
        let mut by_name = BTreeMap::<String, Vec<(usize, usize)>>::new();
        for (row, side) in
            self.open_ends().into_iter().filter(|&(row, side)| self.rows[row].ends[side] == Meaning::NoNode)
        {
            by_name.entry(self.rows[row].words[side].0.clone()).or_default().push((row, side));
        }
        for ends in by_name.into_values() {
            let mut votes = BTreeMap::<Guid, usize>::new();
            let mut voters = 0;
            for &(row, side) in &ends {
                let Some(found) = self.in_place_of(row, side) else { continue };
                voters += 1;
                let planned = self.switch_port(found.node, &self.rows[row].words[side].1);
                if self.live.is_switch(found.node) && planned == Some(found) && !self.taken.contains(&found) {
                    *votes.entry(found.node).or_default() += 1;
                }
            }
            let Some((switch, _)) = votes.into_iter().find(|(_, votes)| 2 * votes > voters) else { continue };
            let ports: Vec<_> =
                ends.iter().map(|&(row, side)| self.switch_port(switch, &self.rows[row].words[side].1)).collect();
            // If the plan has other cables for these ports, the name is that of another switch, which is absent.
            if ports.iter().flatten().any(|id| self.taken.contains(id)) {
                continue;
            }
            for ((row, side), port) in ends.into_iter().zip(ports) {
                if let Some(port) = port {
                    self.settle(row, side, Meaning::InItsPlace(port));
                }
            }
        }
        self.taken.len() > before
    }

    fn find_adapters(&mut self) {
        for (row, side) in self.open_ends() {
            if let Meaning::AnyOf(ports) = &self.rows[row].ends[side] {
                // One of its ports is cabled elsewhere, or else it has too few.
                let free = ports.iter().find(|id| !self.taken.contains(id));
                self.settle(row, side, free.map_or(Meaning::NoAdapter, |&id| Meaning::Named(id)));
            }
        }
        for (row, side) in self.open_ends() {
            if let Some(found) = self.in_place_of(row, side)
                && self.rows[row].ends[side] != Meaning::Ambiguous
                && !self.live.is_switch(found.node)
                && !self.taken.contains(&found)
            {
                self.settle(row, side, Meaning::InItsPlace(found));
            }
        }
    }
}

/// Drops a cable that is listed again, as from its other end, and refuses a port that has two cables.
fn check_ports(plan: &Plan, rows: &mut Vec<Resolved>, errors: &mut Vec<Diagnostic>) {
    let mut seen = FxHashSet::default();
    rows.retain(|row| {
        let [a, b] = [0, 1].map(|side| row.ends[side].port().ok_or_else(|| row.words[side].clone()));
        let is_vague = row.ends.iter().all(|end| end.port().is_none()) && row.ends.contains(&Meaning::Ambiguous);
        let is_first = seen.insert(if a <= b { (a, b) } else { (b, a) });
        is_first || is_vague
    });
    let mut users = FxHashMap::<PortId, &PlannedCable>::default();
    for row in rows.iter() {
        for (meaning, end) in row.ends.iter().zip(&row.cable.ends) {
            if let Some(other) = meaning.port().and_then(|id| users.insert(id, row.cable))
                && errors.len() < MOST_ERRORS
            {
                let message =
                    format!("{}, {}: {end} has a cable in {} already", plan.file, row.cable.place, other.place);
                errors.push(Diagnostic::error(message).help("a port takes one cable: correct one of the two rows"));
            }
        }
    }
}

/// Gives each end the meaning that its name has. `numbered` are the servers whose bare numbers count adapters.
fn match_names(
    live: &Live,
    plan: &Plan,
    rows: &mut [Resolved],
    numbered: &FxHashSet<String>,
) -> Result<(), Vec<Diagnostic>> {
    let mut errors = Vec::new();
    for row in rows {
        for side in 0..2 {
            let numbers = if numbered.contains(&row.words[side].0) { Numbers::Adapters } else { Numbers::Ports };
            match by_name(live, &row.words[side], numbers) {
                Ok(Meaning::AnyOf(ports)) if ports.len() == 1 && !live.named(&row.words[side].0).is_empty() => {
                    row.ends[side] = Meaning::Named(ports[0]);
                }
                Ok(meaning) => row.ends[side] = meaning,
                Err(why) if errors.len() < MOST_ERRORS => {
                    let PlannedEnd { node, port, .. } = &row.cable.ends[side];
                    let port = if port.is_empty() { &row.words[side].1 } else { port };
                    let message = format!("{}, {}: the port `{port}` of {node} {why}", plan.file, row.cable.place);
                    errors.push(Diagnostic::error(message).help("give the port's number, as `rsmctl links` prints it"));
                }
                Err(_) => {}
            }
        }
    }
    if errors.is_empty() { Ok(()) } else { Err(errors) }
}

/// Finds the ports that each row of the plan means. It fails if a port cannot exist, or has two cables.
pub fn resolve<'p>(live: &Live, plan: &'p Plan) -> Result<Vec<Resolved<'p>>, Vec<Diagnostic>> {
    let unresolved = |cable: &'p PlannedCable| Resolved {
        cable,
        words: cable.ends.each_ref().map(|end| words(live, end)),
        ends: [Meaning::NoNode, Meaning::NoNode],
    };
    let mut rows: Vec<Resolved> = plan.cables.iter().map(unresolved).collect();
    // A cable may be listed from both ends. Between nodes that share their names, equal rows may be different cables.
    let mut seen = FxHashSet::default();
    rows.retain(|row| {
        let mut words = row.words.clone();
        words.sort();
        words.iter().all(|(node, _)| live.named(node).len() > 1) || seen.insert(words)
    });
    let numbered = numbered_servers(live, &rows);
    count_in_order(live, &mut rows, &numbered);
    match_names(live, plan, &mut rows, &numbered)?;
    let taken = rows.iter().flat_map(|row| &row.ends).filter_map(Meaning::port).collect();
    let mut resolver = Resolver { live, rows, taken };
    for _ in 0..MOST_ROUNDS {
        let has_chosen = resolver.choose_in_place();
        if !resolver.find_switches() && !has_chosen {
            break;
        }
    }
    resolver.find_adapters();
    let mut rows = resolver.rows;
    let mut errors = Vec::new();
    check_ports(plan, &mut rows, &mut errors);
    if rows.iter().flat_map(|row| &row.ends).all(|end| end.port().is_none()) {
        let first = &plan.cables[0];
        let message = format!("{} names no node of this fabric: {} has {}", plan.file, first.place, first.ends[0]);
        errors.push(
            Diagnostic::error(message).help("check that it is this subnet's plan. `rsmctl nodes` lists the names"),
        );
    }
    if errors.is_empty() { Ok(rows) } else { Err(errors) }
}
