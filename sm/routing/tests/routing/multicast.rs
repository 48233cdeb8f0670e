//! The routes leave room for a multicast tree, before and after faults.

use mad_wire::PortNum;
use sm_routing::{Routing, verify_with_multicast};

use crate::checker::{distances, has_cycle, leaves, tree_waits, unicast_waits};
use crate::fabrics::Fabric;
use crate::{after, routed};

#[track_caller]
pub fn assert_room_for_multicast(routing: &Routing) {
    let tree = routing.spanning_tree().unwrap();
    let topology = routing.topology();
    let mut only_tree = topology.clone();
    for (at, switch) in (0..).zip(&mut only_tree.switches) {
        switch.links.retain(|link| tree.contains(&(at, link.port)));
    }
    let leaves = leaves(topology);
    for &leaf in &leaves {
        let by_cable = distances(topology, leaf);
        let by_tree = distances(&only_tree, leaf);
        assert!(leaves.iter().all(|other| by_cable.contains_key(other) == by_tree.contains_key(other)));
    }
    let mut waits = unicast_waits(topology, routing.tables(), routing.tables());
    waits.extend(tree_waits(topology, &tree));
    assert!(!has_cycle(waits), "{routing:?}");
    assert!(routing.channel_dependency_graph().admit_tree(&tree));
    assert!(verify_with_multicast(topology, routing.tables(), &[tree]).is_sound());
}

#[test]
fn a_tree_through_all_hosts_fits_the_routes_before_and_after_cuts() {
    for shape in ["fat3 8 --cut 20", "dragonfly+ 4 3 --cut 5", "dragonfly 4 2 2", "torus 4 4 3 1", "random 32 4 2"] {
        for seed in 1..4 {
            let mut fabric = Fabric::shape(shape, seed);
            let mut routing = routed(&fabric);
            for _ in 0..4 {
                assert_room_for_multicast(&routing);
                let tree = routing.spanning_tree().unwrap();
                let (switch, port) = tree[fabric.rng.usize(..tree.len())];
                let end = (routing.topology().switches[switch as usize].guid, port.0);
                let cable = (0..fabric.cables.len()).find(|&cable| fabric.ends_of(cable).contains(&end)).unwrap();
                routing = after(&routing, &mut fabric, |fabric| fabric.cables[cable].present = false);
            }
            assert_room_for_multicast(&routing);
        }
    }
}

#[test]
fn two_trees_that_change_spines_at_different_leaves_are_a_credit_loop_together() {
    let fabric = Fabric::shape("fat2 4", 1);
    let routing = routed(&fabric);
    let topology = routing.topology();
    let through = |leaf: &str| -> Vec<(u32, PortNum)> {
        let ends = ["spine0", "spine1"].into_iter().flat_map(|spine| fabric.ends_of(fabric.between(leaf, spine)));
        let index = |guid| topology.switches.iter().position(|switch| switch.guid == guid).unwrap() as u32;
        ends.map(|(guid, port)| (index(guid), PortNum(port))).collect()
    };
    let trees = [through("leaf0"), through("leaf1")];
    assert!(verify_with_multicast(topology, routing.tables(), &trees[..1]).is_sound());
    assert_eq!(verify_with_multicast(topology, routing.tables(), &trees).credit_loop.unwrap().len(), 4);

    let mut dependencies = routing.channel_dependency_graph();
    assert_eq!(trees.map(|tree| dependencies.admit_tree(&tree)), [true, false]);
    assert!(dependencies.admit_tree(&[(0, PortNum(200)), (99, PortNum(1))]), "ports with no cable take no turn");
}
