//! Trees for many groups, on a two-level fat tree whose switches take every Set.

use std::collections::BTreeMap;
use std::sync::Arc;

use mad_wire::smp::MftBlock;
use mad_wire::{Guid, Lid, Mtu, PortNum};
use sm_routing::{Endpoint, EndpointKind, Options, Routing, Switch, Topology, repair, route, verify_with_multicast};

use super::graph::{GraphSwitch, Link, SwitchGraph};
use super::{BlockId, Forwarding, MlidMembers, PortSet};

const LEAVES: usize = 12;
const SPINES: usize = 6;
const HOST_PORT: PortNum = PortNum(15);

fn host(leaf: usize) -> Guid {
    Guid(100 + leaf as u64)
}

/// Each leaf has one host. The cables between the leaves and the spines in `cut` are missing.
fn fabric(cut: &[(usize, usize)]) -> (SwitchGraph, Topology) {
    let mut graph = SwitchGraph::default();
    let mut topology = Topology::default();
    for at in 0..LEAVES + SPINES {
        let guid = Guid(at as u64);
        graph.switches.push(GraphSwitch {
            guid,
            epoch: 0,
            capacity: 1024,
            positions: 1,
            links: Vec::new(),
            exits: PortSet::default(),
        });
        topology.switches.push(Switch { guid, links: Vec::new(), transit: true });
    }
    for leaf in 0..LEAVES {
        graph.switches[leaf].exits.insert(HOST_PORT);
        graph.attachments.insert(host(leaf), (leaf, HOST_PORT));
        std::sync::Arc::make_mut(&mut topology.endpoints).push(Endpoint {
            guid: host(leaf),
            node: host(leaf),
            name: "host".into(),
            kind: EndpointKind::Host,
            lid: Lid(1 + leaf as u16),
            lmc: 0,
            switch: leaf as u32,
            port: HOST_PORT,
        });
        for spine in (0..SPINES).filter(|&spine| !cut.contains(&(leaf, spine))) {
            let ends = [(leaf, PortNum(1 + spine as u8)), (LEAVES + spine, PortNum(1 + leaf as u8))];
            for [(at, port), (far, far_port)] in [ends, [ends[1], ends[0]]] {
                graph.switches[at].links.push(Link { port, far, far_port, mtu: Mtu::default(), is_last_resort: false });
                topology.switches[at].links.push(sm_routing::Link {
                    port,
                    peer: far as u32,
                    peer_port: far_port,
                    mbps: 1,
                });
            }
        }
    }
    (graph, topology)
}

/// Plans the groups, lets the switches take the Sets, and gives each group's ports between switches.
fn program(
    forwarding: &mut Forwarding,
    held: &mut BTreeMap<BlockId, MftBlock>,
    groups: &[(Lid, MlidMembers)],
) -> Vec<Vec<(u32, PortNum)>> {
    for (mlid, _) in groups {
        forwarding.cover(*mlid);
    }
    forwarding.take_unread();
    let steps = forwarding.plan(groups);
    for (block_id, block) in steps.removals.into_iter().chain(steps.additions) {
        forwarding.note_written(block_id, block);
        held.insert(block_id, block);
    }
    let mut trees = vec![Vec::new(); groups.len()];
    for (block_id, block) in held.iter() {
        for (tree, mask) in trees.iter_mut().skip(usize::from(block_id.block) * MftBlock::LEN).zip(block.masks) {
            let ports = (1..HOST_PORT.0).filter(|port| mask >> port & 1 == 1);
            tree.extend(ports.map(|port| (block_id.switch.0 as u32, PortNum(port))));
        }
    }
    trees
}

/// After each cut the trees have no credit loop. Gives the most groups on one cable at the end.
fn busiest_cable_after(cuts: &[(usize, usize)], members: impl Fn(u16) -> Vec<usize>) -> usize {
    let members_of = |group| MlidMembers {
        ports: members(group).into_iter().map(|leaf| (host(leaf), true)).collect(),
        mtu: Mtu::default(),
    };
    let groups: Vec<_> = (0..1000).map(|group| (Lid(Lid::FIRST_MULTICAST.0 + group), members_of(group))).collect();
    let mut forwarding = Forwarding::default();
    let mut held = BTreeMap::new();
    let mut routing: Arc<Routing> = Arc::new(route(fabric(&[]).1, &Options::default()).unwrap());
    let mut on_cable = BTreeMap::new();
    for count in 0..=cuts.len() {
        let (graph, topology) = fabric(&cuts[..count]);
        routing = Arc::new(repair(&routing, topology, &Options::default()).unwrap());
        forwarding.follow_graph(graph, Some(&routing));
        let trees = program(&mut forwarding, &mut held, &groups);
        assert!(verify_with_multicast(routing.topology(), routing.tables(), &trees).is_sound());
        assert!(forwarding.mlids_that_may_deadlock().is_empty());
        on_cable.clear();
        for (tree, (_, members)) in trees.iter().zip(&groups) {
            assert!(tree.len() >= 2 * members.ports.len());
            for &end in tree {
                *on_cable.entry(end).or_insert(0) += 1;
            }
        }
    }
    on_cable.into_values().max().unwrap()
}

#[test]
fn a_thousand_groups_stay_spread_over_the_cables_after_cuts() {
    let everyone = |_| (0..LEAVES).collect();
    assert_eq!(busiest_cable_after(&[], everyone), 167);
    // A leaf with four uplinks left has 250 groups on each at best.
    for cuts in [[(3, 0), (3, 1)], [(0, 2), (0, 3)], [(3, 0), (7, 1)], [(0, 5), (4, 5)]] {
        let busiest = busiest_cable_after(&cuts, everyone);
        assert!(busiest <= 275, "{busiest} after {cuts:?}");
    }
}

#[test]
fn groups_with_different_members_close_no_credit_loop_round_cuts() {
    let some = |group: u16| (usize::from(group) % 7..LEAVES).collect();
    let busiest = busiest_cable_after(&[(8, 0), (9, 1), (10, 2), (11, 3)], some);
    // Only two spines still reach every leaf.
    assert!(busiest <= 500, "{busiest}");
}
