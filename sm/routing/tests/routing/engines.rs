//! The engines by name, and the list that they fall back along.

use std::collections::BTreeSet;

use mad_wire::Guid;
use sm_routing::{Engine, Options, Topology, grade, route};

use crate::checker::{assert_sound, detours, host_routes, hosts, leaves, path};
use crate::fabrics::Fabric;
use crate::{only, routed};

const COMPUTING: [Engine; 5] = [Engine::Auto, Engine::MinHop, Engine::UpDown, Engine::DownUp, Engine::FatTree];

#[test]
fn every_engine_routes_a_fat_tree_at_full_rate() {
    for engine in COMPUTING {
        let routing = route(Fabric::shape("fat3 6", 1).topology(), &only(engine)).unwrap();
        assert_sound(&routing);
        assert_eq!((routing.engine(), grade(routing.topology(), routing.tables()).shift_bw), (engine, 1.0));
        assert_eq!(Engine::from_name(&engine.name().to_uppercase()), Some(engine));
    }
}

#[test]
fn a_ring_whose_routes_all_arrive_yet_deadlock_is_refused_with_its_cycle() {
    let ring = Fabric::shape("torus 5 1 1 1", 1).topology();
    let error = route(ring.clone(), &only(Engine::MinHop)).unwrap_err();
    assert!(error.to_string().contains("minhop gave up, as its tables have a credit loop through 5 ports"), "{error}");
    let cycle = error.rejected()[0].1.credit_loop.clone().unwrap();
    for (&(switch, port), next) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
        assert!(ring.switches[switch as usize].links.iter().any(|link| (link.port, link.peer) == (port, next.0)));
    }

    let routing =
        route(ring, &Options { engines: vec![Engine::FatTree, Engine::MinHop], ..Options::default() }).unwrap();
    assert_sound(&routing);
    assert_eq!((routing.engine(), routing.rejected()), (Engine::Auto, error.rejected()));
    assert!(
        routing.reason().contains("; ftree gave up, as the fabric was not a tree when it was routed; minhop gave up")
    );
}

#[test]
fn updn_turns_only_below_the_root_that_is_named() {
    let fabric = Fabric::shape("torus 6 1 1 1", 1);
    for root in [fabric.switches[2].guid, fabric.hosts[2].guid] {
        let routing = route(fabric.topology(), &Options { roots: vec![root], ..only(Engine::UpDown) }).unwrap();
        assert_sound(&routing);
        let lowest = fabric.switches[5].guid;
        assert!(host_routes(&routing).values().all(|path| path.iter().skip(1).all(|hop| hop.0 != lowest)));
    }
    let error = route(fabric.topology(), &Options { roots: vec![Guid(1)], ..only(Engine::UpDown) }).unwrap_err();
    assert!(error.to_string().contains("none of the root GUIDs"));
}

#[test]
fn leaves_in_different_planes_meet_through_another_leaf() {
    let mut fabric = Fabric::shape("fat3 6", 1);
    for (leaf, spine) in [("0-0", "0-1"), ("0-0", "0-2"), ("3-0", "3-0"), ("3-0", "3-2")] {
        let cable = fabric.between(&format!("leaf{leaf}"), &format!("spine{spine}"));
        fabric.cables[cable].present = false;
    }
    assert!(route(fabric.topology(), &only(Engine::DownUp)).unwrap_err().to_string().contains("up and then down"));
    for engine in [Engine::Auto, Engine::FatTree, Engine::UpDown] {
        assert_sound(&route(fabric.topology(), &only(engine)).unwrap());
    }
    assert_eq!(detours(&routed(&fabric)), 0);
}

#[test]
fn the_lids_of_one_port_leave_each_leaf_by_different_cables() {
    for shape in ["fat3 8 3", "fat2 12 --cut 4"] {
        let routing = routed(&Fabric::shape(shape, 1).with_lmc(2));
        let topology = routing.topology();
        assert_sound(&routing);
        let mut pairs = 0;
        let mut ways = 0;
        for (leaf, host) in leaves(topology).into_iter().flat_map(|leaf| hosts(topology).map(move |host| (leaf, host)))
        {
            let first_hop = |lid| path(topology, routing.tables(), leaf, host, lid).unwrap().first().copied();
            let first_hops: BTreeSet<_> = host.lid.range(host.lmc).filter_map(first_hop).collect();
            assert_ne!(first_hops.len(), 1, "{shape}");
            pairs += usize::from(!first_hops.is_empty());
            ways += first_hops.len();
        }
        assert!(ways * 10 >= pairs * 38, "{shape}: {ways} for {pairs}");
    }
}

#[test]
fn fabrics_with_next_to_nothing_in_them_are_routed() {
    let mut fabric = Fabric::new(1);
    let mut topologies = vec![Topology::default()];
    for hosts in [0, 3, 1] {
        fabric.switch("alone", hosts);
        topologies.push(fabric.topology());
    }
    fabric.cable(1, 1);
    topologies.push(fabric.topology());
    for (topology, engine) in topologies.iter().flat_map(|topology| COMPUTING.map(|engine| (topology, engine))) {
        let routing = route(topology.clone(), &only(engine)).unwrap();
        assert_sound(&routing);
        assert_eq!(grade(topology, routing.tables()).busiest, None);
    }
}

#[test]
fn switches_with_254_ports_and_the_highest_lid_are_routed() {
    let mut fabric = Fabric::new(1);
    let [a, b] = [(); 2].map(|()| fabric.switch("big", 100));
    for _ in 0..154 {
        fabric.cable(a, b);
    }
    fabric.hosts[0].lid = mad_wire::Lid::MAX_UNICAST;
    let routing = routed(&fabric);
    assert_sound(&routing);
    assert_eq!((routing.tables()[0].len(), grade(routing.topology(), routing.tables()).random_bw), (0xc000, 1.0));
}
