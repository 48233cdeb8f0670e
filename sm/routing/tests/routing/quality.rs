//! The bandwidth of `auto`. The floors are the best that any engine of OpenSM 3.3.23 reaches on the same fabric.

use std::path::PathBuf;

use sm_routing::{Routing, grade, repair};

use crate::checker::{assert_sound, detours, host_routes};
use crate::fabrics::Fabric;
use crate::routed;

#[track_caller]
fn assert_at_least(routing: &Routing, random: f64, shift: f64) {
    let grade = grade(routing.topology(), routing.tables());
    assert!(grade.random_bw >= random && grade.shift_bw >= shift, "{grade:?} by {}", routing.reason());
}

#[test]
fn trees_whole_and_damaged_have_shortest_paths_and_beat_ftree_and_dfsssp() {
    for (shape, random, shift) in [
        ("fat3 12", 0.551, 1.0),
        ("fat3 12 --cut 3", 0.468, 0.558),
        ("fat2 36", 0.66, 1.0),
        ("fat2 36 --cut 3", 0.59, 0.819),
    ] {
        let routing = routed(&Fabric::shape(shape, 7));
        assert_at_least(&routing, random, shift);
        assert_eq!(detours(&routing), 0, "{shape}");
    }
}

#[test]
fn fabrics_that_are_no_tree_beat_nue() {
    for (shape, random, shift) in
        [("dragonfly 8 4 2", 0.314, 0.155), ("torus 4 4 4 4", 0.298, 0.177), ("random 64 6 6", 0.245, 0.139)]
    {
        let routing = routed(&Fabric::shape(shape, 7));
        assert_sound(&routing);
        assert_at_least(&routing, random, shift);
    }
}

#[test]
fn a_fabric_that_is_no_tree_keeps_its_shortest_paths_where_they_are_safe() {
    for shape in ["torus 4 1 1 2", "torus 3 3 1 1", "torus 2 2 2 2", "dragonfly 6 2 0"] {
        assert_eq!(detours(&routed(&Fabric::shape(shape, 1))), 0, "{shape}");
    }
}

#[test]
fn a_stray_cable_between_two_spines_does_not_hide_the_tree() {
    let mut fabric = Fabric::shape("fat3 8", 1);
    fabric.cable(fabric.named("spine0-0"), fabric.named("spine1-1"));
    let routing = routed(&fabric);
    assert_sound(&routing);
    assert_at_least(&routing, 0.58, 0.95);
}

#[test]
#[ignore = "needs shared/data/topologies"]
fn real_clusters_beat_dfsssp() {
    let beside = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../../shared");
    let folder = std::env::var_os("RSM_SHARED").map_or_else(beside, PathBuf::from).join("data/topologies");
    for (name, random, shift) in [("selene-compute.topo", 0.464, 0.558), ("ndr-topograph.topo", 0.602, 0.662)] {
        let text = std::fs::read_to_string(folder.join(name)).expect(name);
        assert_at_least(&routed(&Fabric::parse(&text)), random, shift);
    }
}

#[test]
fn rails_parallel_cables_dragonfly_plus_and_chains_get_shortest_paths() {
    for shape in ["rails 3 4 8", "tree 6 3 12 4", "dragonfly+ 5 4", "chain 63 1", "tree 2 1 127 127"] {
        let routing = routed(&Fabric::shape(shape, 1));
        assert_sound(&routing);
        assert_eq!(detours(&routing), 0, "{shape}");
    }
}

#[test]
fn the_order_of_the_cables_in_a_switch_does_not_matter() {
    let mut fabric = Fabric::shape("fat3 8", 1);
    let shuffled = |_| {
        let mut ports: Vec<u8> = (1..=8).collect();
        fabric.rng.shuffle(&mut ports);
        ports
    };
    let ports: Vec<Vec<u8>> = (0..80).map(shuffled).collect();
    let ends =
        fabric.cables.iter_mut().flat_map(|cable| &mut cable.ends).chain(fabric.hosts.iter_mut().map(|h| &mut h.at));
    for (switch, port) in ends {
        *port = ports[*switch][usize::from(*port) - 1];
    }
    assert_at_least(&routed(&fabric), 0.58, 1.0);
}

#[test]
fn parallel_cables_all_carry_their_share() {
    let mut fabric = Fabric::shape("fat3 4", 1);
    for cable in fabric.cables.clone() {
        fabric.cable(cable.ends[0].0, cable.ends[1].0);
    }
    for host in fabric.hosts.clone() {
        let twin = fabric.host(host.at.0);
        fabric.hosts[twin].name = format!("{}b", host.name);
    }
    assert_at_least(&routed(&fabric), 0.6, 1.0);
}

#[test]
fn hosts_on_spines_and_idle_racks_do_not_hide_the_tree() {
    let mut fabric = Fabric::shape("fat3 12 6", 1);
    for switch in ["spine0-0", "spine4-3", "core2-1", "core5-5"] {
        fabric.host(fabric.named(switch));
    }
    for host in &mut fabric.hosts[60..108] {
        host.present = false;
    }
    let routing = routed(&fabric);
    assert_sound(&routing);
    assert_at_least(&routing, 0.56, 0.9);
}

#[test]
fn a_cable_that_trained_slow_is_spared() {
    let mut fabric = Fabric::shape("fat2 12", 1);
    let cable = fabric.between("leaf3", "spine2");
    fabric.cables[cable].mbps = 10_000;
    let ends = fabric.ends_of(cable);
    let crossing =
        host_routes(&routed(&fabric)).values().filter(|path| path.iter().any(|hop| ends.contains(hop))).count();
    assert!(crossing <= 5, "{crossing} of the usual 22");
}

#[test]
fn hosts_whose_numbers_are_not_padded_get_the_same_routes() {
    let mut fabric = Fabric::shape("fat2 8", 1);
    let padded = routed(&fabric);
    for (number, host) in fabric.hosts.iter_mut().enumerate() {
        host.name = format!("node{number}");
    }
    let plain = routed(&fabric);
    assert!(plain.tables() == padded.tables());
    assert_eq!(grade(plain.topology(), plain.tables()).shift_worst, 1.0);
}

#[test]
fn displaced_routes_do_not_crowd_the_same_spares() {
    for seed in 0..6 {
        let mut fabric = Fabric::shape("fat2 36 --cut 3", seed);
        let from_scratch = routed(&fabric);
        let cut: Vec<usize> = (0..fabric.cables.len()).filter(|&cable| !fabric.cables[cable].present).collect();
        for &cable in &cut {
            fabric.cables[cable].present = true;
        }
        let mut repaired = routed(&fabric);
        for cable in cut {
            fabric.cables[cable].present = false;
            repaired = repair(&repaired, fabric.topology(), &Default::default()).unwrap();
        }
        for routing in [from_scratch, repaired] {
            let grade = grade(routing.topology(), routing.tables());
            assert!(grade.shift_worst <= 2.5 && grade.shift_bw >= 0.9, "seed {seed}: {grade:?}");
        }
    }
}
