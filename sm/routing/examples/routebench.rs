//! Measures routing alone: `cargo run --release -p sm-routing --example routebench -- 'fat3 24' fabric.topo`.
//!
//! Each argument is a shape of the tests, or a file of `ibnetdiscover`. Times are CPU time, summed over all threads.
//! The digest tells whether two builds give the same tables.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `SEED`, `ENGINE`, `LMC` | Default: 1, `auto` and 0 |
//! | `SCATTER` | LIDs in a random order, and not by cabling as rsm gives them out |
//! | `COLD` | Make no faults |
//! | `ONE_CUT` | Instead of the usual faults, cut one leaf's cable 200 times, and give the median |
//! | `EVERY_CUT` | Instead of the usual faults, cut each cable alone, and compare the routes that move with those that
//! must | | `RANDOM_CUTS` | Instead of the usual faults, cut ten cables at random, one after another | | `BOOT` |
//! Instead of the usual faults, boot the hosts in a random order, and then improve the routes | | `IMPROVE` | Improve
//! the routes after each change | | `GRADE` | Grade the routes and count those that moved, which takes longer than all
//! the rest |

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/routing/checker.rs"]
mod checker;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/routing/fabrics.rs"]
mod fabrics;

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::atomic::AtomicBool;

use fabrics::Fabric;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rustc_hash::FxBuildHasher;
use sm_routing::{Engine, Grade, Options, Routing, grade, improve, moved, repair, route, verify, write_order};

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some()
}

fn cpu_milliseconds() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e3
}

/// The result, and the milliseconds that it took.
fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = cpu_milliseconds();
    (work(), cpu_milliseconds() - start)
}

fn describe(routing: &Routing) -> String {
    let digest = format!("digest {:08x}", FxBuildHasher.hash_one(routing.tables()) as u32);
    if !is_set("GRADE") {
        return digest;
    }
    let grade = grade(routing.topology(), routing.tables());
    let busiest = grade.busiest.map_or(0, |(_, _, routes)| routes);
    let Grade { random_bw, shift_bw, shift_worst, .. } = grade;
    format!("{digest}, random {random_bw:.3}, shift {shift_bw:.3}, worst {shift_worst:.2}, busiest {busiest}")
}

struct Bench {
    fabric: Fabric,
    options: Options,
    routing: Routing,
}

impl Bench {
    fn start(spec: &str, fabric: Fabric, options: Options) -> Bench {
        let topology = fabric.topology();
        let (routing, routing_time) = timed(|| route(topology, &options).unwrap());
        let (_, verifying) = timed(|| verify(routing.topology(), routing.tables()));
        let entries = routing.tables().iter().map(|table| table.len()).sum::<usize>() as f64 / 1e6;
        let cost = format!("{routing_time:.1} ms (verify {verifying:.1}), {:.1} a million", routing_time / entries);
        println!("{spec}: {cost}, {}; {}", describe(&routing), routing.reason());
        Bench { fabric, options, routing }
    }

    fn change(&mut self, what: &str, change: impl FnOnce(&mut Fabric)) {
        change(&mut self.fabric);
        let topology = self.fabric.topology();
        let before = &self.routing;
        let index = |guid| before.topology().switches.binary_search_by_key(&guid, |switch| switch.guid).ok();
        let held: Vec<_> = topology.switches.iter().map(|s| Some(before.tables()[index(s.guid)?].clone())).collect();
        let (after, repairing) = timed(|| repair(before, topology, &self.options).unwrap());
        let (waves, ordering) = timed(|| write_order(&after, &held));
        let writes = format!("{} blocks in {} waves", waves.iter().map(Vec::len).sum::<usize>(), waves.len());
        let moved = if is_set("GRADE") { format!(", {} moved", moved(before, &after)) } else { String::new() };
        println!("  {what}: {repairing:.2} + {ordering:.2} ms, {writes}{moved}, {}", describe(&after));
        self.routing = after;
        if is_set("IMPROVE") {
            self.improve();
        }
    }

    fn improve(&mut self) {
        let mut steps = 0;
        let cancel = AtomicBool::new(false);
        let ((), time) = timed(|| {
            while let Some(next) = improve(&self.routing, &self.options, &cancel) {
                self.routing = next;
                steps += 1;
            }
        });
        println!("    improved in {steps} steps: {time:.1} ms, {}", describe(&self.routing));
    }

    fn boot_hosts(&mut self) {
        let mut order: Vec<usize> = (1..self.fabric.hosts.len()).collect();
        self.fabric.rng.shuffle(&mut order);
        for &host in &order {
            self.fabric.hosts[host].present = false;
        }
        self.routing = route(self.fabric.topology(), &self.options).unwrap();
        let ((), time) = timed(|| {
            for hosts in order.chunks(order.len().div_ceil(400).max(1)) {
                for &host in hosts {
                    self.fabric.hosts[host].present = true;
                }
                self.routing = repair(&self.routing, self.fabric.topology(), &self.options).unwrap();
            }
        });
        println!("  the hosts boot: {time:.1} ms, {}", describe(&self.routing));
        self.improve();
    }

    fn fail_and_return(&mut self, what: &str, set_present: impl Fn(&mut Fabric, bool)) {
        self.change(&format!("{what} fails"), |fabric| set_present(fabric, false));
        self.change("it returns", |fabric| set_present(fabric, true));
    }

    fn cut_one_cable(&mut self) {
        let uplink = self.fabric.hosts.last().and_then(|host| self.fabric.cables_of(host.at.0).pop());
        let Some(cable) = uplink else { return };
        self.fabric.cables[cable].present = false;
        let topology = self.fabric.topology();
        let held: Vec<_> = self.routing.tables().iter().cloned().map(Some).collect();
        let mut repairing = Vec::new();
        let mut ordering = Vec::new();
        for _ in 0..200 {
            let topology = topology.clone();
            let (after, time) = timed(|| repair(&self.routing, topology, &self.options).unwrap());
            repairing.push(time);
            ordering.push(timed(|| write_order(&after, &held)).1);
        }
        repairing.sort_by(f64::total_cmp);
        ordering.sort_by(f64::total_cmp);
        println!("  a leaf's cable fails: {:.2} + {:.2} ms", repairing[100], ordering[100]);
    }

    fn cut_each_cable(&mut self) {
        let mut crossing = BTreeMap::<_, usize>::new();
        for hop in checker::host_routes(&self.routing).into_values().flatten() {
            *crossing.entry(hop).or_default() += 1;
        }
        let mut ratios = Vec::new();
        let mut slowest = 0f64;
        for cable in 0..self.fabric.cables.len() {
            let mut fabric = self.fabric.clone();
            let ends = fabric.ends_of(cable);
            let must_move: usize = ends.iter().filter_map(|end| crossing.get(end)).sum();
            fabric.cables[cable].present = false;
            let topology = fabric.topology();
            let (after, time) = timed(|| repair(&self.routing, topology, &self.options).unwrap());
            let moved = moved(&self.routing, &after);
            if moved * 4 > must_move * 5 {
                println!("  cable {cable}: {moved} moved for {must_move}");
            }
            ratios.push(moved as f64 / must_move.max(1) as f64);
            slowest = slowest.max(time);
        }
        let more = ratios.iter().filter(|&&ratio| ratio > 1.0).count();
        let worst = ratios.iter().fold(0f64, |a, &b| a.max(b));
        println!(
            "  {more} of {} cuts moved more than they must, {worst:.2} times at worst; slowest {slowest:.1} ms",
            ratios.len()
        );
    }

    fn make_faults(&mut self) {
        let (cables, Some(host)) = (&self.fabric.cables, self.fabric.hosts.last()) else { return };
        let leaf = host.at.0;
        let last_switch = self.fabric.switches.len() - 1;
        let uplink = self.fabric.cables_of(leaf).pop();
        let last = cables.iter().rposition(|cable| cable.present);
        let missing = cables.iter().position(|cable| !cable.present);
        for (what, cable) in [("a leaf's cable", uplink), ("the last cable", last)] {
            let Some(cable) = cable else { continue };
            self.fail_and_return(what, |fabric, present| fabric.cables[cable].present = present);
        }
        self.fail_and_return("a host", |fabric, present| fabric.hosts[0].present = present);
        self.fail_and_return("each host of a leaf", |fabric, present| {
            for host in fabric.hosts.iter_mut().filter(|host| host.at.0 == leaf) {
                host.present = present;
            }
        });
        for (what, switch) in [("a leaf", leaf), ("the last switch", last_switch)] {
            self.fail_and_return(what, |fabric, present| fabric.switches[switch].present = present);
        }
        self.fail_and_return("its agent", |fabric, present| fabric.switches[last_switch].transit = present);
        if let Some(cable) = uplink {
            self.change("a leaf's cable fails", |fabric| fabric.cables[cable].present = false);
            let topology = self.fabric.topology();
            let tables = self.routing.tables().to_vec();
            let (adopted, adopting) = timed(|| sm_routing::adopt(topology, tables, &self.options).unwrap());
            println!("  the manager restarts: {adopting:.2} ms");
            self.routing = adopted;
            self.change("the cable returns", |fabric| fabric.cables[cable].present = true);
        }
        if let Some(cable) = missing {
            self.change("a cable that was missing is plugged in", |fabric| fabric.cables[cable].present = true);
        }
    }
}

fn main() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let lmc = std::env::var("LMC").map_or(0, |lmc| lmc.parse().unwrap());
    let engines = std::env::var("ENGINE").map(|name| Engine::from_name(&name).unwrap()).into_iter().collect();
    let options = Options { engines, ..Options::default() };
    for spec in std::env::args().skip(1) {
        let mut fabric = match std::fs::read(&spec) {
            Ok(bytes) => Fabric::parse(&String::from_utf8_lossy(&bytes)),
            Err(_) => Fabric::shape(&spec, seed),
        };
        if lmc > 0 {
            fabric = fabric.with_lmc(lmc);
        }
        if !is_set("SCATTER") {
            fabric.give_lids_by_cabling();
        }
        let mut bench = Bench::start(&spec, fabric, options.clone());
        if is_set("EVERY_CUT") {
            bench.cut_each_cable();
        } else if is_set("RANDOM_CUTS") {
            for _ in 0..10 {
                let cable = bench.fabric.rng.usize(..bench.fabric.cables.len());
                bench.change("a cable fails", |fabric| fabric.cables[cable].present = false);
            }
        } else if is_set("BOOT") {
            bench.boot_hosts();
        } else if is_set("ONE_CUT") {
            bench.cut_one_cable();
        } else if !is_set("COLD") {
            bench.make_faults();
        }
    }
}
