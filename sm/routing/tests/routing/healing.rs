//! What a fault moves, and what it leaves alone.

use sm_routing::{Engine, Lft, Routing, grade, moved, repair, verify_with_multicast, write_order};

use crate::checker::{assert_safe_transition, assert_sound, detours, held, host_routes};
use crate::fabrics::Fabric;
use crate::{after, only, restarted, routed};

fn routes_over(routing: &Routing, fabric: &Fabric, cable: usize) -> usize {
    let ends = fabric.ends_of(cable);
    host_routes(routing).values().filter(|path| path.iter().any(|hop| ends.contains(hop))).count()
}

fn routes_through(routing: &Routing, fabric: &Fabric, switch: usize) -> usize {
    host_routes(routing).values().filter(|path| path.iter().any(|hop| hop.0 == fabric.switches[switch].guid)).count()
}

fn shares_all_tables(a: &Routing, b: &Routing) -> bool {
    a.tables().iter().zip(b.tables()).all(|(a, b)| Lft::ptr_eq(a, b))
}

#[test]
fn a_pulled_uplink_costs_one_block_on_each_other_leaf() {
    let mut fabric = Fabric::shape("fat3 8", 1);
    let before = routed(&fabric);
    let cable = fabric.between("leaf3-1", "spine3-2");
    let cut = after(&before, &mut fabric, |fabric| fabric.cables[cable].present = false);
    assert_eq!((moved(&before, &cut), detours(&cut)), (routes_over(&before, &fabric, cable), 0));
    let blocks = before.tables()[0].len() / 64;
    let writes = assert_safe_transition(held(&before, cut.topology()), &cut, &mut fabric.rng);
    assert!(writes <= 31 + 3 * blocks, "{writes}");
    let untouched = before.tables().iter().zip(cut.tables()).filter(|(a, b)| a == b);
    assert!(untouched.clone().count() >= 40 && untouched.into_iter().all(|(a, b)| Lft::ptr_eq(a, b)));
}

#[test]
fn a_whole_tree_gets_its_very_tables_back_when_the_last_cable_is_mended() {
    let mut fabric = Fabric::shape("fat3 8", 2);
    let before = routed(&fabric);
    let cables = [fabric.between("leaf0-0", "spine0-1"), fabric.between("spine5-2", "core2-3")];
    let mut routing = before.clone();
    for (cable, present) in [(0, false), (1, false), (0, true), (1, true)] {
        routing = after(&routing, &mut fabric, |fabric| fabric.cables[cables[cable]].present = present);
    }
    assert!(routing.tables() == before.tables());
}

#[test]
fn a_cable_mended_in_a_damaged_tree_gets_its_share_back() {
    for seed in 0..6 {
        let mut fabric = Fabric::shape("fat3 8 --cut 3", seed);
        let cable = fabric.cables.iter().skip(5).position(|cable| cable.present).unwrap() + 5 + seed as usize % 2 * 4;
        fabric.cables[cable].present = true;
        let before = routed(&fabric);
        let cut = after(&before, &mut fabric, |fabric| fabric.cables[cable].present = false);
        for cut in [restarted(&cut, &fabric), cut] {
            let restored = after(&cut, &mut fabric, |fabric| fabric.cables[cable].present = true);
            let share = routes_over(&before, &fabric, cable);
            let now = routes_over(&restored, &fabric, cable);
            assert!(now * 3 >= share * 2 && moved(&cut, &restored) <= now * 5 / 4, "{seed}: {now} of {share}");
            assert_eq!((detours(&before), detours(&restored)), (0, 0), "{seed}");
        }
    }
}

#[test]
fn whatever_fails_and_returns_gets_its_very_routes_back_on_any_fabric() {
    for shape in ["fat3 6 --cut 8", "dragonfly+ 4 3", "torus 4 3 2 1", "random 20 4 2"] {
        let mut fabric = Fabric::shape(shape, 1);
        fabric.give_lids_by_cabling();
        let before = routed(&fabric);
        let mut routing = before.clone();
        for cable in (0..fabric.cables.len()).filter(|&at| fabric.cables[at].present).step_by(5).collect::<Vec<_>>() {
            let switch = fabric.cables[cable].ends[cable % 2].0;
            for present in [false, true] {
                routing = after(&routing, &mut fabric, |fabric| fabric.cables[cable].present = present);
            }
            for present in [false, true] {
                routing = after(&routing, &mut fabric, |fabric| fabric.switches[switch].present = present);
            }
            assert!(routing.tables() == before.tables(), "{shape}, cable {cable}");
        }
    }
}

#[test]
fn a_cable_that_comes_back_slow_does_not_get_its_routes_back() {
    let mut fabric = Fabric::shape("fat2 12", 1);
    let before = routed(&fabric);
    let cable = fabric.between("leaf3", "spine2");
    let cut = after(&before, &mut fabric, |fabric| fabric.cables[cable].present = false);
    fabric.cables[cable].mbps = 10_000;
    let slow = after(&cut, &mut fabric, |fabric| fabric.cables[cable].present = true);
    let usual = routes_over(&before, &fabric, cable);
    let now = routes_over(&slow, &fabric, cable);
    assert!(now * 3 <= usual * 2, "{now} of {usual}");
}

#[test]
fn a_spine_whose_links_train_one_by_one_gets_its_very_routes_back() {
    let mut fabric = Fabric::shape("fat3 6 --cut 5", 1);
    let before = routed(&fabric);
    let spine = fabric.named("spine2-1");
    let links = fabric.cables_of(spine);
    let mut routing = after(&before, &mut fabric, |fabric| fabric.switches[spine].present = false);
    for &cable in &links {
        fabric.cables[cable].present = false;
    }
    fabric.switches[spine].present = true;
    for cable in links {
        routing = after(&routing, &mut fabric, |fabric| fabric.cables[cable].present = true);
    }
    assert!(routing.tables() == before.tables());
}

#[test]
fn uplinks_that_return_share_the_load_of_those_that_do_not_and_of_hosts_that_came_meanwhile() {
    for hosts_come_late in [false, true] {
        let mut fabric = Fabric::shape("fat2 16", 1);
        let uplinks = fabric.cables_of(fabric.named("leaf0"));
        for host in &mut fabric.hosts[..8] {
            host.present = !hosts_come_late;
        }
        let mut routing = routed(&fabric);
        for &cable in &uplinks[1..] {
            routing = after(&routing, &mut fabric, |fabric| fabric.cables[cable].present = false);
        }
        routing = after(&routing, &mut fabric, |fabric| {
            for host in &mut fabric.hosts {
                host.present = true;
            }
        });
        for &cable in &uplinks[1..4] {
            routing = after(&routing, &mut fabric, |fabric| fabric.cables[cable].present = true);
        }
        let loads: Vec<usize> = uplinks[..4].iter().map(|&cable| routes_over(&routing, &fabric, cable)).collect();
        assert!(loads.iter().all(|load| (45..=75).contains(load)), "{loads:?}, where 60 is even");
    }
}

#[test]
fn no_cut_in_a_fabric_that_is_no_tree_moves_much_more_than_it_must() {
    for shape in ["random 24 4 2", "torus 4 4 2 2", "dragonfly 4 2 2", "torus 6 6 1 1"] {
        let mut fabric = Fabric::shape(shape, 1);
        fabric.give_lids_by_cabling();
        let before = routed(&fabric);
        let hops: Vec<_> = host_routes(&before).into_values().flatten().collect();
        for cable in 0..fabric.cables.len() {
            let must_move = hops.iter().filter(|hop| fabric.ends_of(cable).contains(hop)).count();
            fabric.cables[cable].present = false;
            let cut = repair(&before, fabric.topology(), &Default::default()).unwrap();
            let did_move = moved(&before, &cut);
            assert!(did_move * 4 <= must_move * 5, "{shape}, cable {cable}: {did_move} for {must_move}");
            if did_move > must_move || cable % 8 == 0 || shape == "random 24 4 2" {
                assert_sound(&cut);
            }
            fabric.cables[cable].present = true;
        }
    }
}

#[test]
fn a_host_that_reboots_changes_no_table() {
    for shape in ["fat3 6", "torus 4 3 2 1", "fat2 8 --cut 10"] {
        let mut fabric = Fabric::shape(shape, 3);
        // Alone in the last block, as a host that joined late may be.
        fabric.hosts[5].lid.0 = 700;
        let before = routed(&fabric);
        let away = after(&before, &mut fabric, |fabric| fabric.hosts[5].present = false);
        let back = after(&away, &mut fabric, |fabric| fabric.hosts[5].present = true);
        assert!(shares_all_tables(&before, &away) && shares_all_tables(&before, &back), "{shape}");
    }
}

#[test]
fn a_host_that_was_away_during_a_cut_comes_back_without_moving_others() {
    let mut fabric = Fabric::shape("fat2 8", 1);
    let away = after(&routed(&fabric), &mut fabric, |fabric| {
        for host in &mut fabric.hosts[..4] {
            host.present = false;
        }
    });
    let cable = fabric.between("leaf0", "spine1");
    let cut = after(&away, &mut fabric, |fabric| fabric.cables[cable].present = false);
    let back = after(&cut, &mut fabric, |fabric| {
        for host in &mut fabric.hosts[..4] {
            host.present = true;
        }
    });
    let routes = host_routes(&back);
    assert!(host_routes(&cut).iter().all(|(pair, path)| routes[pair] == *path));
    assert_eq!(detours(&back), 0);
}

#[test]
fn hosts_that_boot_one_by_one_into_an_empty_tree_end_up_balanced() {
    let mut fabric = Fabric::shape("fat3 8", 1);
    let ideal = routed(&fabric);
    for host in &mut fabric.hosts[1..] {
        host.present = false;
    }
    let mut routing = routed(&fabric);
    let mut order: Vec<usize> = (1..fabric.hosts.len()).collect();
    fabric.rng.shuffle(&mut order);
    for host in order {
        fabric.hosts[host].present = true;
        routing = repair(&routing, fabric.topology(), &Default::default()).unwrap();
    }
    let [ideal, grown] = [&ideal, &routing].map(|routing| grade(routing.topology(), routing.tables()).random_bw);
    assert!(grown > 0.85 * ideal && detours(&routing) == 0, "{grown} of {ideal}");
}

#[test]
fn a_cluster_that_is_switched_on_all_at_once_is_routed_from_scratch_but_not_one_that_reboots() {
    let mut fabric = Fabric::shape("fat3 8", 1);
    let ideal = routed(&fabric);
    let power = |on: bool| {
        move |fabric: &mut Fabric| {
            for host in &mut fabric.hosts[1..] {
                host.present = on;
            }
        }
    };
    let off = after(&ideal, &mut fabric, power(false));
    let never_on = routed(&fabric);
    assert!(shares_all_tables(&after(&off, &mut fabric, power(true)), &ideal));
    assert!(after(&never_on, &mut fabric, power(true)).tables() == ideal.tables());
}

#[test]
fn a_rebooted_spine_is_filled_before_traffic_is_sent_to_it() {
    let mut fabric = Fabric::shape("fat3 6", 1);
    let before = routed(&fabric);
    let spine = fabric.named("spine2-1");
    let gone = after(&before, &mut fabric, |fabric| fabric.switches[spine].present = false);
    assert_eq!(moved(&before, &gone), routes_through(&before, &fabric, spine));
    let back = after(&gone, &mut fabric, |fabric| fabric.switches[spine].present = true);
    assert_safe_transition(held(&gone, back.topology()), &back, &mut fabric.rng);
    assert_eq!(moved(&before, &back), 0);
}

#[test]
fn a_switch_that_refuses_its_tables_carries_only_what_has_no_other_way() {
    let mut fabric = Fabric::shape("fat2 8", 1);
    let before = routed(&fabric);
    let spine = fabric.named("spine1");
    let untrusted = after(&before, &mut fabric, |fabric| fabric.switches[spine].transit = false);
    assert_eq!((routes_through(&untrusted, &fabric, spine), routes_through(&routed(&fabric), &fabric, spine)), (0, 0));
    assert_eq!(moved(&before, &untrusted), routes_through(&before, &fabric, spine));
    let trusted = after(&untrusted, &mut fabric, |fabric| fabric.switches[spine].transit = true);
    assert_eq!(moved(&before, &trusted), 0);

    let others = ["spine0", "spine2", "spine3"].map(|other| fabric.between("leaf0", other));
    let needed = after(&trusted, &mut fabric, |fabric| {
        fabric.switches[spine].transit = false;
        for &cable in &others {
            fabric.cables[cable].present = false;
        }
    });
    assert_eq!(routes_through(&needed, &fabric, spine), 28 + 7 * 4);
}

#[test]
fn a_change_of_engine_routes_from_scratch() {
    let fabric = Fabric::shape("torus 3 3 1 2", 1);
    let changed = repair(&routed(&fabric), fabric.topology(), &only(Engine::UpDown)).unwrap();
    assert_eq!(changed.engine(), Engine::UpDown);
}

#[test]
fn blocks_that_wait_for_each_other_are_written_twice_and_no_others() {
    let mut fabric = Fabric::shape("torus 3 1 1 1", 1);
    fabric.hosts[0].at = fabric.free_port(2);
    fabric.hosts[1].present = false;
    let [first, second] = [0, 2].map(|host| fabric.hosts[host].lid.index());
    let topology = fabric.topology();
    let index = |at: usize| topology.switches.iter().position(|s| s.guid == fabric.switches[at].guid).unwrap();
    let port =
        |from, to| topology.switches[index(from)].links.iter().find(|l| l.peer as usize == index(to)).unwrap().port.0;
    // For one host, switch 0 goes through switch 1, and for the other it is the reverse. Then the two swap.
    let tables = |a: usize, b: usize| {
        let mut tables: Vec<Vec<u8>> = routed(&fabric).tables().iter().map(|table| table.to_vec()).collect();
        tables[index(0)][a] = port(0, 1);
        tables[index(1)][b] = port(1, 0);
        tables.into_iter().map(Lft::from).collect::<Vec<_>>()
    };
    let wanted = sm_routing::adopt(topology.clone(), tables(second, first), &Default::default()).unwrap();
    assert_eq!(assert_safe_transition(tables(first, second), &wanted, &mut fastrand::Rng::with_seed(1)), 3);

    let mut unknown: Vec<_> = tables(first, second).into_iter().map(Some).collect();
    unknown[index(0)] = None;
    assert!(write_order(&wanted, &unknown).iter().flatten().map(|write| write.switch as usize).eq([index(1)]));
}

#[test]
fn a_large_mesh_is_repaired_and_not_routed_from_scratch_even_where_its_spanning_tree_is_hit() {
    for shape in ["torus 6 6 6 2", "random 200 4 4"] {
        let mut fabric = Fabric::shape(shape, 1);
        let mut routing = routed(&fabric);
        let all_routes = fabric.switches.len() * fabric.hosts.len();
        for fault in 0..8 {
            let tree = routing.spanning_tree().unwrap();
            let (switch, port) = tree[fabric.rng.usize(..tree.len())];
            let end = (routing.topology().switches[switch as usize].guid, port.0);
            let cable = (0..fabric.cables.len()).find(|&cable| fabric.ends_of(cable).contains(&end)).unwrap();
            fabric.cables[cable].present = false;
            fabric.switches[fabric.cables[cable].ends[0].0].present = fault % 2 == 0;
            let next = repair(&routing, fabric.topology(), &Default::default()).unwrap();
            assert!(verify_with_multicast(next.topology(), next.tables(), &[next.spanning_tree().unwrap()]).is_sound());
            let did_move = moved(&routing, &next);
            assert!(did_move * 3 < all_routes, "{shape}, fault {fault}: {did_move} of {all_routes}");
            routing = next;
        }
    }
}
