//! The site's own lists of hosts and ports, from scratch and through faults.

use std::sync::atomic::AtomicBool;

use mad_wire::{Guid, PortNum};
use sm_routing::{Engine, Options, Routing, Tuning, improve, repair, route};

use crate::checker::{assert_no_credit_loop_on_the_way, assert_sound, host_routes};
use crate::fabrics::Fabric;

fn with(tuning: Tuning) -> Options {
    Options { tuning, ..Options::default() }
}

fn routes_by(routing: &Routing, (switch, port): (Guid, u8)) -> usize {
    let at = routing.topology().switches.iter().position(|other| other.guid == switch).unwrap();
    let hosts = crate::checker::hosts(routing.topology());
    hosts.filter(|host| routing.tables()[at].get(host.lid.index()) == Some(&port)).count()
}

#[test]
fn whatever_the_files_say_the_tables_are_sound_from_scratch_and_after_cuts() {
    for (shape, seed) in ["fat2 8", "fat3 4", "fat3 6 --cut 10", "torus 3 3 2 1", "dragonfly 4 2 2", "random 12 4 2"]
        .into_iter()
        .flat_map(|shape| (0..6).map(move |seed| (shape, seed)))
    {
        let mut fabric = Fabric::shape(shape, seed);
        let mut rng = fastrand::Rng::with_seed(seed);
        let topology = fabric.topology();
        let mut hosts = || {
            let mut some: Vec<Guid> = topology.endpoints.iter().map(|endpoint| endpoint.guid).collect();
            rng.shuffle(&mut some);
            some.truncate(rng.usize(..some.len()));
            some
        };
        let mut tuning = Tuning { compute: hosts(), io: hosts(), order: hosts(), ..Tuning::default() };
        for _ in 0..seed % 3 * 10 {
            let mut port = || (topology.switches[rng.usize(..topology.switches.len())].guid, PortNum(rng.u8(..12)));
            let weighted = port();
            let ignored = port();
            tuning.hop_weights.insert(weighted, rng.u8(..));
            tuning.ignored_ports.insert(ignored);
        }
        let engine = [Engine::Auto, Engine::MinHop, Engine::UpDown, Engine::FatTree][rng.usize(..4)];
        let options = Options { engines: vec![engine], ..with(tuning) };
        let mut routing = route(topology, &options).unwrap();
        assert_sound(&routing);
        for _ in 0..4 {
            let cable = rng.usize(..fabric.cables.len());
            fabric.cables[cable].present ^= true;
            routing = repair(&routing, fabric.topology(), &options).unwrap();
            assert_sound(&routing);
        }
        let mut steps = 0;
        while let Some(next) = improve(&routing, &options, &AtomicBool::new(false)) {
            assert_no_credit_loop_on_the_way(&routing, &next);
            assert_sound(&next);
            routing = next;
            steps += 1;
            assert!(steps < 200, "{shape}, seed {seed}: the improvement does not end");
        }
    }
}

#[test]
fn a_heavy_port_is_spared_by_repairs_until_it_is_the_only_way() {
    let mut fabric = Fabric::shape("fat2 8", 1);
    let uplinks = fabric.cables_of(fabric.named("leaf0"));
    let leaf = fabric.switches[fabric.named("leaf0")].guid;
    let heavy = fabric.ends_of(uplinks[3]).into_iter().find(|end| end.0 == leaf).unwrap();
    let options = with(Tuning { hop_weights: [((leaf, PortNum(heavy.1)), 10)].into(), ..Tuning::default() });
    let mut routing = route(fabric.topology(), &options).unwrap();
    for &cable in &uplinks[..3] {
        assert_eq!(routes_by(&routing, heavy), 0);
        fabric.cables[cable].present = false;
        routing = repair(&routing, fabric.topology(), &options).unwrap();
        assert_sound(&routing);
    }
    assert_eq!(routes_by(&routing, heavy), 28);
    fabric.cables[uplinks[0]].present = true;
    assert_eq!(routes_by(&repair(&routing, fabric.topology(), &options).unwrap(), heavy), 0);
}

#[test]
fn listed_hosts_that_boot_late_get_the_routes_of_the_list_when_the_fabric_is_quiet() {
    let mut fabric = Fabric::shape("fat2 8", 1);
    let late = [4, 12, 20, 28];
    let options = with(Tuning { order: late.map(|host| fabric.hosts[host].guid).into(), ..Tuning::default() });
    let wanted = host_routes(&route(fabric.topology(), &options).unwrap());
    for &host in &late {
        fabric.hosts[host].present = false;
    }
    let early = route(fabric.topology(), &options).unwrap();
    for &host in &late {
        fabric.hosts[host].present = true;
    }
    let mut routing = repair(&early, fabric.topology(), &options).unwrap();
    assert_ne!(host_routes(&routing), wanted);
    while let Some(next) = improve(&routing, &options, &AtomicBool::new(false)) {
        routing = next;
    }
    assert_eq!(host_routes(&routing), wanted);
}
