//! Chooses a tree for each MLID that closes no credit loop with the unicast routes, or with the other trees.

use mad_wire::PortNum;
use sm_routing::{ChannelDependencyGraph, Routing};

use super::PortSet;
use super::mesh::Mesh;
use super::tree::{Group, Preference, Seat, grow};

/// The members from which a new tree is tried, before the routing's spanning tree has to do.
const ROOTS: usize = 4;

/// What the unicast routes leave to multicast. The lists are in the order of the mesh's switches.
pub(super) struct Room {
    dependencies: ChannelDependencyGraph,
    /// Each switch's index in the routing's topology.
    indexes: Vec<Option<u32>>,
    /// Each switch's ports in the spanning tree, if the routing has one.
    spanning: Option<Vec<PortSet>>,
}

impl Room {
    pub fn new(mesh: &Mesh, routing: &Routing) -> Room {
        let switches = &routing.topology().switches;
        let index = |guid| switches.binary_search_by_key(&guid, |switch| switch.guid).ok().map(|at| at as u32);
        let indexes: Vec<Option<u32>> = mesh.switches.iter().map(|switch| index(switch.guid)).collect();
        let spanning = routing.spanning_tree().map(|tree| {
            let mut ports = vec![PortSet::default(); switches.len()];
            for (switch, port) in tree {
                ports[switch as usize].insert(port);
            }
            indexes.iter().map(|index| index.map_or(PortSet::default(), |at| ports[at as usize])).collect()
        });
        Room { dependencies: routing.channel_dependency_graph(), indexes, spanning }
    }

    /// Adds a tree's links to each seat's `wanted`, and gives whether the tree is free of credit loops. If none is
    /// found that is, it is the one that changes least, because reach comes first.
    pub fn grow(&mut self, mesh: &Mesh, group: Group, seats: &mut Vec<Seat>) -> bool {
        let mut preferences = vec![Preference::Held];
        preferences.extend((0..ROOTS).map(|root| Preference::FromScratch { root, of: ROOTS }));
        if let Some(spanning) = &self.spanning {
            // A tree that has had to keep to the spanning tree stays there, so that a join does not move it.
            let place = if is_held_within(mesh, seats, spanning) { 1 } else { preferences.len() };
            preferences.insert(place, Preference::Within(spanning));
        }
        for preference in preferences {
            let mut grown = seats.clone();
            grow(mesh, group, preference, &mut grown);
            if self.dependencies.admit_tree(&ports(mesh, &self.indexes, &grown)) {
                *seats = grown;
                return true;
            }
        }
        grow(mesh, group, Preference::Held, seats);
        false
    }
}

/// The ports of a tree that lead to other switches, as routing names them.
fn ports(mesh: &Mesh, indexes: &[Option<u32>], seats: &[Seat]) -> Vec<(u32, PortNum)> {
    let mut ports = Vec::new();
    for ((switch, index), seat) in mesh.switches.iter().zip(indexes).zip(seats) {
        if let Some(index) = *index {
            ports.extend(switch.links.iter().filter(|link| seat.wanted.has(link.port)).map(|link| (index, link.port)));
        }
    }
    ports
}

/// Whether the switches hold some links of a tree, and only such as `spanning` has.
fn is_held_within(mesh: &Mesh, seats: &[Seat], spanning: &[PortSet]) -> bool {
    let mut holds_a_link = false;
    for ((switch, seat), allowed) in mesh.switches.iter().zip(seats).zip(spanning) {
        for link in &switch.links {
            if seat.held.is_some_and(|held| held.has(link.port)) {
                if !allowed.has(link.port) {
                    return false;
                }
                holds_a_link = true;
            }
        }
    }
    holds_a_link
}
