//! In whatever order a cluster came up, its routes end as good as those from scratch.

use std::sync::atomic::AtomicBool;

use proptest::prelude::*;
use sm_routing::{Author, Grade, Options, Routing, grade, improve, moved, repair, reroute_gain};

use crate::checker::{assert_no_credit_loop_on_the_way, assert_safe_transition, assert_sound};
use crate::fabrics::Fabric;
use crate::properties::{SHAPES, config, disturb};
use crate::{restarted, routed};

fn graded(routing: &Routing) -> Grade {
    grade(routing.topology(), routing.tables())
}

fn repaired(routing: &Routing, fabric: &Fabric) -> Routing {
    repair(routing, fabric.topology(), &Options::default()).unwrap()
}

fn next_step(routing: &Routing) -> Option<Routing> {
    improve(routing, &Options::default(), &AtomicBool::new(false))
}

/// Takes all steps. With `check`, each is judged by the slow checker.
fn improved(mut routing: Routing, check: bool) -> Routing {
    for step in 0..60 {
        let Some(next) = next_step(&routing) else { return routing };
        if check {
            assert_sound(&next);
            assert_safe_transition(routing.tables().to_vec(), &next, &mut fastrand::Rng::with_seed(step));
            assert_no_credit_loop_on_the_way(&routing, &next);
        }
        routing = next;
    }
    panic!("the steps do not end");
}

#[track_caller]
fn assert_as_good_as_from_scratch(routing: &Routing, fabric: &Fabric) {
    let now = graded(routing);
    let fresh = graded(&routed(fabric));
    assert!(now.shift_worst <= fresh.shift_worst * 1.05, "{now:?}, and from scratch {fresh:?}");
}

/// The manager starts with the first host alone, and the others boot in a random order. Each has the factory's name
/// until all are up.
fn boot_hosts(fabric: &mut Fabric) -> Routing {
    let named = fabric.clone();
    for host in &mut fabric.hosts[1..] {
        host.present = false;
        host.name = "MT4123 ConnectX6 Mellanox Technologies".into();
    }
    let mut routing = routed(fabric);
    let mut order: Vec<usize> = (1..fabric.hosts.len()).collect();
    fabric.rng.shuffle(&mut order);
    for host in order {
        fabric.hosts[host].present = true;
        routing = repaired(&routing, fabric);
    }
    *fabric = named;
    repaired(&routing, fabric)
}

/// The switches whose names match reboot, and their cables return in a random order.
fn reboot(fabric: &mut Fabric, matches: impl Fn(&str) -> bool) -> Routing {
    let mut routing = routed(fabric);
    let switches = (0..fabric.switches.len()).filter(|&at| matches(&fabric.switches[at].name));
    let mut cables: Vec<usize> = switches.flat_map(|at| fabric.cables_of(at)).collect();
    for present in [false, true] {
        fabric.rng.shuffle(&mut cables);
        for &cable in &cables {
            fabric.cables[cable].present = present;
            routing = repaired(&routing, &fabric.seen_from_first_host());
        }
    }
    routing
}

#[test]
fn hosts_that_boot_late_under_factory_names_get_the_best_routes_at_once() {
    for shape in ["fat2 16", "fat3 8", "fat3 8 3", "rails 3 4 8", "tree 6 4 8 1", "tree 6 3 6 2"] {
        for seed in 0..2 {
            let mut fabric = Fabric::shape(shape, seed);
            assert_as_good_as_from_scratch(&boot_hosts(&mut fabric), &fabric);
        }
    }
}

#[test]
fn a_tree_that_grows_pod_by_pod_and_host_by_host_ends_as_from_scratch() {
    let mut fabric = Fabric::shape("fat3 8", 1);
    for switch in &mut fabric.switches {
        switch.present = switch.name.starts_with("core") || switch.name.contains("0-");
    }
    for host in &mut fabric.hosts[16..] {
        host.present = false;
    }
    let mut routing = routed(&fabric);
    for host in 16..fabric.hosts.len() {
        for switch in &mut fabric.switches {
            switch.present |= switch.name.contains(&format!("{}-", host / 16));
        }
        fabric.hosts[host].present = true;
        routing = repaired(&routing, &fabric);
    }
    assert_eq!(graded(&improved(routing, true)).shift_worst, 1.0);
}

#[test]
fn a_leaf_or_a_pod_whose_cables_return_in_any_order_ends_as_from_scratch() {
    for seed in 0..3 {
        let leaf = reboot(&mut Fabric::shape("fat2 16", seed), |name| name == "leaf5");
        let pod = reboot(&mut Fabric::shape("fat3 8", seed), |name| name.contains("f3-") || name.contains("ne3-"));
        assert_eq!([leaf, pod].map(|routing| graded(&improved(routing, true)).shift_worst), [1.0, 1.0]);
    }
}

#[test]
fn a_rebooted_leaf_or_pod_of_a_full_sized_tree_ends_as_from_scratch() {
    let leaf = reboot(&mut Fabric::shape("fat2 36", 5), |name| name == "leaf5");
    let pod = reboot(&mut Fabric::shape("fat3 12", 5), |name| name.contains("f3-") || name.contains("ne3-"));
    assert_eq!([leaf, pod].map(|routing| graded(&improved(routing, false)).shift_worst), [1.0, 1.0]);
}

#[test]
fn a_moved_cable_and_a_replaced_switch_end_as_from_scratch() {
    for name in ["leaf2-1", "spine4-0", "core1-1"] {
        let mut fabric = Fabric::shape("fat3 8", 1);
        let mut routing = routed(&fabric);
        let switch = fabric.named(name);
        fabric.switches[switch].present = false;
        routing = repaired(&routing, &fabric);
        fabric.switches[switch].present = true;
        fabric.switches[switch].guid.0 += 1;
        routing = repaired(&routing, &fabric);
        let cable = fabric.between("leaf1-1", "spine1-2");
        fabric.cables[cable].ends[0] = fabric.free_port(fabric.cables[cable].ends[0].0);
        routing = improved(repaired(&routing, &fabric), true);
        assert_eq!(graded(&routing).shift_worst, 1.0, "{name}");
    }
}

#[test]
fn one_cut_or_one_reboot_in_a_whole_tree_leaves_nothing_to_improve() {
    for shape in ["fat2 36", "fat3 12"] {
        let mut fabric = Fabric::shape(shape, 1);
        let whole = routed(&fabric);
        assert!(next_step(&whole).is_none());
        for cable in [0, 100, 401] {
            fabric.cables[cable].present = false;
            let cut = repaired(&whole, &fabric);
            let in_all = moved(&whole, &improved(cut.clone(), false));
            assert!(in_all * 4 <= moved(&whole, &cut) * 5, "{shape}, cable {cable}: {in_all}");
            fabric.cables[cable].present = true;
        }
        fabric.hosts[200].present = false;
        assert!(next_step(&repaired(&whole, &fabric)).is_none(), "{shape}");
    }
}

#[test]
fn the_tables_of_another_manager_stay_until_someone_asks() {
    let fabric = Fabric::shape("fat3 8", 1);
    let mut renamed = fabric.clone();
    for host in &mut renamed.hosts {
        host.name = renamed.rng.u32(..).to_string();
    }
    let theirs = restarted(&routed(&renamed), &fabric);
    let gain = reroute_gain(&theirs, &Options::default()).unwrap();
    assert!(gain.now.shift_worst > 1.5 && gain.from_scratch.shift_worst == 1.0, "{gain:?}");
    assert!(next_step(&theirs).is_none());

    let ours = theirs.with_author(Author::Rsm);
    assert!(improve(&ours, &Options::default(), &AtomicBool::new(true)).is_none());
    let first_step = moved(&ours, &next_step(&ours).unwrap());
    let end = improved(ours.clone(), true);
    assert!(first_step * 2 < moved(&ours, &end) && graded(&end) == gain.from_scratch);
}

#[test]
fn a_mesh_whose_hosts_boot_late_comes_near_the_routes_from_scratch_by_safe_steps() {
    for shape in ["torus 4 4 2 2", "dragonfly 4 2 2", "random 24 4 2"] {
        let mut fabric = Fabric::shape(shape, 1);
        let booted = boot_hosts(&mut fabric);
        let before = graded(&booted);
        let after = graded(&improved(booted, true));
        let fresh = graded(&routed(&fabric));
        assert!(
            after.shift_worst <= before.shift_worst.min(fresh.shift_worst * 1.1),
            "{shape}: {before:?}, then {after:?}"
        );
    }
}

const TREES: [&str; 6] = ["fat2 12", "fat2 16 --cut 3", "fat3 6", "fat3 8 4 --cut 2", "rails 2 4 6", "tree 6 3 6 2"];

proptest! {
    #![proptest_config(ProptestConfig { cases: config().cases / 4, ..config() })]

    #[test]
    fn any_history_of_a_tree_ends_as_from_scratch(shape in prop::sample::select(&TREES[..]), seed: u64) {
        let end = Fabric::shape(shape, seed);
        let mut fabric = end.clone();
        let mut rng = fastrand::Rng::with_seed(seed);
        // Each host, cable and switch starts as it may, and is put right at a random moment.
        let hosts = rng.f32();
        let cables = rng.f32() * 0.5;
        let switches = rng.f32() * 0.2;
        let mut events = Vec::new();
        for (at, host) in fabric.hosts.iter_mut().enumerate() {
            host.present = rng.f32() > hosts;
            events.extend((!host.present).then_some((0, at)));
        }
        for (at, cable) in fabric.cables.iter_mut().enumerate() {
            cable.present = rng.f32() > cables;
            events.extend((cable.present != end.cables[at].present).then_some((1, at)));
        }
        for (at, switch) in fabric.switches.iter_mut().enumerate() {
            switch.present = rng.f32() > switches;
            events.extend((!switch.present).then_some((2, at)));
        }
        rng.shuffle(&mut events);
        let mut routing = routed(&fabric);
        for (kind, at) in events {
            match kind {
                0 => fabric.hosts[at].present = true,
                1 => fabric.cables[at].present ^= true,
                _ => fabric.switches[at].present = true,
            }
            routing = repaired(&routing, &fabric);
            // A quiet spell may be cut short by the next change.
            if rng.u32(..16) == 0 {
                routing = next_step(&routing).unwrap_or(routing);
            }
        }
        assert_as_good_as_from_scratch(&improved(routing, true), &end);
    }

    #[test]
    fn each_step_after_any_faults_on_any_fabric_is_safe(
        shape in prop::sample::select(&SHAPES[..]),
        seed: u64,
        lmc in 0..2u8,
    ) {
        let mut fabric = Fabric::shape(shape, seed).with_lmc(lmc);
        let mut routing = routed(&fabric);
        for _ in 0..20 {
            disturb(&mut fabric);
            routing = repaired(&routing, &fabric);
        }
        crate::multicast::assert_room_for_multicast(&improved(routing, true));
    }
}
