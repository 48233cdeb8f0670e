//! Random runs of faults on random fabrics. `PROPTEST_CASES` makes them longer.

use std::collections::BTreeSet;

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sm_routing::{Engine, Lft, Options, adopt, moved, repair, route, verify};

use crate::checker::{assert_safe_transition, assert_sound, held, host_routes, judge};
use crate::fabrics::Fabric;
use crate::multicast::assert_room_for_multicast;

pub const SHAPES: [&str; 16] = [
    "fat2 4",
    "fat2 8",
    "fat2 8 --cut 25",
    "fat3 4",
    "fat3 6 3 --cut 10",
    "fat3 6 3 --cut 30",
    "tree 4 2 3 3",
    "rails 2 3 3",
    "dragonfly+ 3 2",
    "chain 9 1",
    "dragonfly 3 2 1",
    "torus 3 3 2 1",
    "torus 6 1 1 2",
    "random 16 4 2",
    "random 20 3 1 --cut 15",
    "random 12 5 0",
];

pub fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() }
}

fn fabric(shape: &str, seed: u64, lmc: u8) -> Fabric {
    let mut fabric = Fabric::shape(shape, seed).with_lmc(lmc);
    for _ in 0..fabric.rng.u32(..6) {
        disturb(&mut fabric);
    }
    fabric
}

pub fn disturb(fabric: &mut Fabric) {
    let mut rng = fabric.rng.fork();
    let switch = rng.u32(..fabric.switches.len() as u32) as usize;
    let other = rng.usize(..fabric.switches.len());
    let cable = rng.usize(..fabric.cables.len());
    let host = rng.choice(0..fabric.hosts.len());
    match (rng.u32(..18), host) {
        (0..5, _) => fabric.cables[cable].present = false,
        (5..8, _) => {
            for cable in fabric.cables.iter_mut().skip(cable).take(8) {
                cable.present = true;
            }
        }
        (8, _) => fabric.switches[switch].present = false,
        (9, _) => {
            for switch in &mut fabric.switches {
                switch.present = true;
                switch.transit = true;
            }
        }
        (10, _) => fabric.switches[switch].transit = false,
        (11, _) => {
            fabric.cable(switch, other);
        }
        (12, _) => fabric.cables[cable].ends[1] = fabric.free_port(switch),
        (13, Some(host)) => fabric.hosts[host].present ^= true,
        (14, Some(host)) => fabric.hosts[host].lid = fabric.unused_lid(),
        (15, Some(host)) => fabric.hosts[host].at = fabric.free_port(switch),
        (16, _) => fabric.cables[cable].mbps = 2_000,
        _ => {
            fabric.host(switch);
        }
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn every_step_of_a_run_of_faults_is_sound_and_safe_to_send(
        shape in prop::sample::select(&SHAPES[..]),
        engine in prop::sample::select(&[Engine::Auto, Engine::Auto, Engine::MinHop, Engine::UpDown, Engine::DownUp][..]),
        seed: u64,
        lmc in 0..2u8,
    ) {
        let mut fabric = fabric(shape, seed, lmc);
        let options = Options { engines: vec![engine], ..Options::default() };
        let mut routing = route(fabric.topology(), &options).unwrap();
        assert_sound(&routing);
        for _ in 0..8 {
            for _ in 0..=fabric.rng.u32(..5) / 3 {
disturb(&mut fabric);
}
            let after = repair(&routing, fabric.topology(), &options).unwrap();
            assert_sound(&after);
            if engine == Engine::Auto {
 assert_room_for_multicast(&after);
}
            assert_safe_transition(held(&routing, after.topology()), &after, &mut fabric.rng);
            let again = repair(&routing, fabric.topology(), &options).unwrap();
            prop_assert_eq!(again.tables(), after.tables());
            routing = after;
        }
        let adopted = adopt(fabric.topology(), routing.tables().to_vec(), &options).unwrap();
        assert_sound(&adopted);
        let fresh = route(fabric.topology(), &Options::default()).unwrap();
        assert_safe_transition(routing.tables().to_vec(), &fresh, &mut fabric.rng);
    }

    #[test]
    fn verify_agrees_with_the_checker_on_damaged_tables(shape in prop::sample::select(&SHAPES[..]), seed: u64) {
        let topology = fabric(shape, seed, 0).topology();
        let mut rng = Rng::with_seed(seed);
        let mut tables: Vec<Vec<u8>> = route(topology.clone(), &Options::default()).unwrap().tables().iter().map(|t| t.to_vec()).collect();
        for _ in 0..rng.u32(..40) {
            let at = rng.usize(..tables.len());
            let to = rng.choice(topology.endpoints.iter()).unwrap();
            let port = match rng.choice(&topology.switches[at].links) {
                Some(link) if rng.u32(..8) > 0 => Some(link),
                _ => None,
            };
            tables[at][to.lid.index()] = port.map_or(rng.u8(..), |link| link.port.0);
        }
        let length = if rng.u32(..4) == 0 { rng.usize(..64) } else { usize::MAX };
        tables[0].truncate(length);
        let tables: Vec<Lft> = tables.into_iter().map(Lft::from).collect();
        let report = verify(&topology, &tables);
        let verdict = judge(&topology, &tables);
        prop_assert_eq!(
            (report.unreachable, report.loops, report.example.is_some(), report.credit_loop.is_some()),
            (verdict.unreachable, verdict.loops, verdict.unreachable > 0, verdict.credit_loop)
        );
        if let Ok(adopted) = adopt(topology, tables, &Options::default()) {
            prop_assert!(verdict.loops == 0 && !verdict.credit_loop);
            assert_sound(&adopted);
        }
    }

    #[test]
    fn a_cut_in_a_tree_moves_only_the_routes_that_crossed_it(
        shape in prop::sample::select(&["fat2 12", "fat2 12 --cut 5", "fat3 8 3", "fat3 8 3 --cut 2"][..]),
        seed: u64,
    ) {
        let mut fabric = Fabric::shape(shape, seed);
        let options = Options::default();
        let before = route(fabric.topology(), &options).unwrap();
        let cable = fabric.rng.usize(..fabric.cables.len());
        fabric.cables[cable].present = false;
        let after = repair(&before, fabric.topology(), &options).unwrap();
        let ends = fabric.ends_of(cable);
        let old = host_routes(&before);
        let new = host_routes(&after);
        let crossed: BTreeSet<_> = old.keys().filter(|pair| old[pair].iter().any(|hop| ends.contains(hop))).collect();
        prop_assert_eq!(&old.keys().filter(|pair| old[pair] != new[pair]).collect::<BTreeSet<_>>(), &crossed);
        prop_assert_eq!(moved(&before, &after), crossed.len());
    }
}

#[test]
fn the_number_of_threads_changes_no_byte() {
    for shape in ["fat3 12", "fat3 8 --cut 5", "random 24 4 2", "torus 4 4 4 4"] {
        let on = |threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| route(Fabric::shape(shape, 1).topology(), &Options::default()).unwrap().tables().to_vec())
        };
        assert!(on(1) == on(5), "{shape}");
    }
}
