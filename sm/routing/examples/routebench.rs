//! Measures routing alone: `cargo run --release -p sm-routing --example routebench -- 'fat3 24' fabric.topo`.
//!
//! Each argument is a shape as `topogen` takes it, or a file of `ibnetdiscover`. `SEED` and `ENGINE` may be set.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/routing/fabrics.rs"]
mod fabrics;

use std::time::Instant;

use fabrics::Fabric;
use sm_routing::{Engine, Options, Routing, grade, moved, repair, route, verify, write_order};

/// The result, and the milliseconds that it took.
fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = Instant::now();
    (work(), start.elapsed().as_secs_f64() * 1e3)
}

fn quality(routing: &Routing) -> String {
    let grade = grade(routing.topology(), routing.tables());
    let busiest = grade.busiest.map_or(0, |(_, _, routes)| routes);
    format!("random {:.3}, shift {:.3}, busiest {busiest}", grade.random_bw, grade.shift_bw)
}

fn change(what: &str, before: &Routing, fabric: &Fabric, options: &Options) -> Routing {
    let (topology, old) = (fabric.topology(), before.topology());
    let table = |guid| old.switches.binary_search_by_key(&guid, |s| s.guid).ok().map(|at| before.tables()[at].clone());
    let held: Vec<_> = topology.switches.iter().map(|switch| table(switch.guid)).collect();
    let (after, repairing) = timed(|| repair(before, topology, options).unwrap());
    let (waves, ordering) = timed(|| write_order(&after, &held));
    let (blocks, waves, moved) = (waves.iter().map(Vec::len).sum::<usize>(), waves.len(), moved(before, &after));
    let cost = format!("{repairing:.2} + {ordering:.2} ms, {blocks} blocks in {waves} waves, {moved} moved");
    println!("  {what}: {cost}, {}", quality(&after));
    after
}

fn main() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let engines = std::env::var("ENGINE").map(|name| Engine::from_name(&name).unwrap()).into_iter().collect();
    let options = Options { engines, ..Options::default() };
    for spec in std::env::args().skip(1) {
        let mut fabric = match std::fs::read(&spec) {
            Ok(bytes) => Fabric::parse(&String::from_utf8_lossy(&bytes)),
            Err(_) => Fabric::shape(&spec, seed),
        };
        let topology = fabric.topology();
        let (mut routing, routing_time) = timed(|| route(topology, &options).unwrap());
        let (_, verifying) = timed(|| verify(routing.topology(), routing.tables()));
        println!("{spec}: {routing_time:.1} ms (verify {verifying:.1}), {}; {}", quality(&routing), routing.reason());
        if std::env::var_os("COLD").is_some() {
            continue;
        }
        let leaf = fabric.hosts[fabric.hosts.len() - 1].at.0;
        let uplink =
            fabric.cables.iter().rposition(|cable| cable.present && cable.ends.iter().any(|end| end.0 == leaf));
        let last = fabric.cables.iter().rposition(|cable| cable.present);
        for (name, cable) in [("a leaf's cable", uplink), ("the last cable", last)] {
            let Some(cable) = cable else { continue };
            for (verb, present) in [("cut", false), ("mend", true)] {
                fabric.cables[cable].present = present;
                routing = change(&format!("{verb} {name}"), &routing, &fabric, &options);
            }
        }
        for (what, present) in [("a host leaves", false), ("it returns", true)] {
            fabric.hosts[0].present = present;
            routing = change(what, &routing, &fabric, &options);
        }
        for (what, present) in [("the last switch fails", false), ("it returns", true)] {
            fabric.switches.last_mut().unwrap().present = present;
            routing = change(what, &routing, &fabric, &options);
        }
    }
}
