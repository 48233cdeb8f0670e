//! In whatever order a cluster came up, its routes end as good as those from scratch.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mad_wire::smp::{LftBlock, trap};
use mad_wire::{Attribute, Guid};
use parking_lot::Mutex;
use simfabric::{PortRef, Sim};
use sm_api::{Request, Status};
use sm_config::Config;
use sm_core::health::{Finding, Kind, Report};
use sm_daemon::{Command, Mode, Store};
use sm_routing::{Lft, Options, grade, route};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::counters::ask;
use crate::lab::{Lab, Manager, shape, wait};

/// The `shift_worst` of the tables that the switches hold, as a multiple of that from scratch.
fn crowding(sim: &Sim, master: &Manager) -> f64 {
    let snapshot = master.daemon.snapshot();
    let topology = snapshot.plan.as_ref().unwrap().routing.as_ref().unwrap().topology();
    let held = |guid| sim.lft(guid).iter().map(|port| port.0).collect();
    let tables: Vec<Lft> = topology.switches.iter().map(|switch| held(switch.guid)).collect();
    let fresh = route(topology.clone(), &Options::default()).unwrap();
    grade(topology, &tables).shift_worst / grade(topology, fresh.tables()).shift_worst
}

fn improvements(manager: &Manager) -> Vec<String> {
    manager.events("routing").into_iter().filter(|event| event.starts_with("improved the routes")).collect()
}

async fn findings(manager: &Manager, kind: Kind) -> Vec<Finding> {
    let report: Report = ask(manager, Request::Doctor { cabling: false }).await;
    report.findings.into_iter().filter(|finding| finding.kind == kind).collect()
}

fn shuffled<T>(mut items: Vec<T>, seed: u64) -> Vec<T> {
    fastrand::Rng::with_seed(seed).shuffle(&mut items);
    items
}

fn switches_named(sim: &Sim, prefixes: &[&str]) -> Vec<Guid> {
    let is_named = |&switch: &Guid| prefixes.iter().any(|prefix| sim.description(switch).starts_with(prefix));
    sim.switches().into_iter().filter(is_named).collect()
}

/// One end of each cable of these switches.
fn cables_of(sim: &Sim, switches: &[Guid]) -> Vec<PortRef> {
    let cables = sim.cables().into_iter().filter(|cable| cable.ends.iter().any(|end| switches.contains(&end.node)));
    cables.map(|cable| cable.ends[0]).collect()
}

/// Call it after the last change. No Set from a second later on may leave a loop of either kind.
async fn assert_ends_as_from_scratch(sim: &Sim, master: &Manager) {
    wait(1.0).await;
    let loops = Arc::new(Mutex::new(Vec::new()));
    sim.on_set({
        let loops = loops.clone();
        move |sim, _| loops.lock().extend(sim.check_loops().and_then(|()| sim.check_credit_loops()).err())
    });
    let before = crowding(sim, master);
    wait(29.0).await;
    let after = crowding(sim, master);
    assert!(after <= 1.05, "the worst link has {after} times the flows from scratch, and had {before} times");
    assert_eq!(loops.lock().first(), None);
    assert_eq!(sim.check(), Ok(()));
    assert!(master.is_up() && sim.violations().is_empty(), "{:?}", master.problems());
}

/// A tree that has just grown from one pod to six, host by host, and whose routes are the worse for it.
async fn grown(config: Config) -> Lab {
    let sim = Sim::new(&shape("fat-tree:6"), 1);
    let pods: Vec<Vec<Guid>> =
        (1..6).map(|pod| switches_named(&sim, &[&format!("leaf{pod:02}"), &format!("spine{pod:02}")])).collect();
    let hosts = sim.hosts().split_off(9);
    for &node in pods.iter().flatten().chain(&hosts) {
        sim.power_off(node);
    }
    let lab = Lab::start(sim, config);
    wait(1.0).await;
    for (switches, hosts) in pods.iter().zip(hosts.chunks(9)) {
        for &node in switches.iter().chain(hosts) {
            lab.sim.power_on(node);
            wait(0.1).await;
        }
    }
    lab.assert_sound();
    assert!(crowding(&lab.sim, &lab) > 1.2, "this history leaves nothing to improve");
    lab.sim.take_stats();
    lab
}

fn without_improvement() -> Config {
    let mut config = Config::default();
    config.manager.improve_routes = false;
    config
}

#[tokio::test(start_paused = true)]
async fn hosts_boot_after_the_manager_in_random_order() {
    for (spec, seed) in [("leaf-spine:8", 1), ("leaf-spine:12", 2), ("fat-tree:6", 3)] {
        let sim = Sim::new(&shape(spec), 1);
        let late = shuffled(sim.hosts().split_off(1), seed);
        for &host in &late {
            sim.power_off(host);
        }
        let lab = Lab::start(sim, Config::default());
        for host in late {
            wait(0.2).await;
            lab.sim.power_on(host);
        }
        assert_ends_as_from_scratch(&lab.sim, &lab).await;
    }
}

async fn cables_return_in_random_order(spec: &str, switches: &[&str], seed: u64) {
    let lab = Lab::up(shape(spec)).await;
    let cables = cables_of(&lab.sim, &switches_named(&lab.sim, switches));
    for &cable in &cables {
        lab.sim.cut(cable);
    }
    for switch in switches_named(&lab.sim, switches) {
        lab.sim.reboot(switch);
    }
    wait(10.0).await;
    for cable in shuffled(cables, seed) {
        wait(0.1).await;
        lab.sim.mend(cable);
    }
    assert_ends_as_from_scratch(&lab.sim, &lab).await;
}

#[tokio::test(start_paused = true)]
async fn a_leafs_cables_return_in_random_order() {
    for seed in 1..=3 {
        cables_return_in_random_order("leaf-spine:12", &["leaf005"], seed).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_pods_cables_return_in_random_order() {
    for seed in 1..=3 {
        cables_return_in_random_order("fat-tree:6", &["leaf03", "spine03"], seed).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_grows_host_by_host_and_one_event_tells_of_the_improvement() {
    let lab = grown(Config::default()).await;
    assert_ends_as_from_scratch(&lab.sim, &lab).await;
    let events = improvements(&lab);
    assert!(events.len() == 1 && !events[0].contains("interrupted"), "{events:?}");
    lab.sim.take_stats();
    wait(120.0).await;
    assert_eq!(lab.sim.stats().lft_sets, 0);
}

#[tokio::test(start_paused = true)]
async fn cables_are_moved_to_other_ports() {
    let lab = Lab::up(shape("leaf-spine:12")).await;
    let uplinks = [lab.trunks("leaf003")[0], lab.trunks("leaf003")[4]];
    let hosts = [lab.port("node00020/1"), lab.port("node00045/1")];
    for [a, b] in [uplinks, hosts] {
        let far_a = lab.sim.peer(a).unwrap();
        let far_b = lab.sim.peer(b).unwrap();
        lab.sim.cut(a);
        lab.sim.cut(b);
        wait(1.0).await;
        lab.sim.connect(a, far_b).unwrap();
        wait(1.0).await;
        lab.sim.connect(b, far_a).unwrap();
    }
    assert_ends_as_from_scratch(&lab.sim, &lab).await;
}

#[tokio::test(start_paused = true)]
async fn a_switch_is_replaced() {
    for name in ["leaf02-01", "spine02-01", "core01-01"] {
        let mut blueprint = shape("fat-tree:6");
        let spare = blueprint.switch(&format!("{name}-new"), 6);
        let lab = Lab::up(blueprint).await;
        let old = lab.node(name);
        let ports = shuffled((1..=6).collect(), 1);
        let far_ends: Vec<PortRef> = ports.iter().map(|&port| lab.sim.peer(PortRef::new(old, port)).unwrap()).collect();
        for &far in &far_ends {
            lab.sim.cut(far);
        }
        wait(10.0).await;
        for (port, far) in ports.into_iter().zip(far_ends) {
            wait(1.0).await;
            lab.sim.connect(PortRef::new(spare, port), far).unwrap();
        }
        lab.sim.power_off(old);
        assert_ends_as_from_scratch(&lab.sim, &lab).await;
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_change_puts_the_improvement_off() {
    let mut config = Config::default();
    config.manager.sweep_interval = Some(Duration::from_secs(1));
    let lab = grown(config).await;
    let host = lab.node("node00030");
    for change in [Sim::power_off, Sim::power_on] {
        wait(4.0).await;
        change(&lab.sim, host);
    }
    lab.sim.trap_storm(lab.trunks("leaf01-01")[0], trap::LINK_STATE_CHANGED, 20, Duration::from_millis(700));
    wait(4.9).await;
    assert_eq!(improvements(&lab), [""; 0]);
    wait(1.0).await;
    assert_eq!(improvements(&lab).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_reboot_moves_no_improved_route_but_a_host_that_stays_away_does() {
    let lab = grown(Config::default()).await;
    wait(10.0).await;
    lab.sim.take_stats();
    let host = lab.node("node00030");
    lab.sim.power_off(host);
    wait(600.0).await;
    lab.sim.set_description(host, "MT4123 ConnectX6 Mellanox Technologies");
    lab.sim.power_on(host);
    wait(60.0).await;
    lab.sim.set_description(host, "node00030 mlx5_0");
    wait(60.0).await;
    assert_eq!(lab.sim.stats().lft_sets, 0);
    lab.sim.power_off(host);
    wait(900.0).await;
    assert_ends_as_from_scratch(&lab.sim, &lab).await;
}

/// Cuts an uplink of a leaf at the first Set of an improvement, and gives the repair so many seconds.
async fn cut_during_an_improvement(uplink: usize, seconds: f64) {
    let lab = grown(Config::default()).await;
    let cable = lab.trunks("leaf02-01")[uplink];
    let cut = Arc::new(Notify::new());
    let is_cut = AtomicBool::new(false);
    lab.sim.set_delay(None, Duration::from_micros(100)..=Duration::from_micros(200));
    lab.sim.on_set({
        let cut = cut.clone();
        move |sim, set| {
            if set.mad.attribute_id() == LftBlock::ID && !is_cut.swap(true, Ordering::Relaxed) {
                sim.cut(cable);
                cut.notify_one();
            }
        }
    });
    timeout(Duration::from_secs(10), cut.notified()).await.unwrap();
    wait(seconds).await;
    lab.assert_sound();
    assert_eq!(improvements(&lab), ["improved the routes in 1 step, and was interrupted"]);
    lab.sim.mend(cable);
    assert_ends_as_from_scratch(&lab.sim, &lab).await;
}

#[tokio::test(start_paused = true)]
async fn a_cut_during_an_improvement_is_repaired_at_once() {
    cut_during_an_improvement(2, 0.05).await;
}

/// The manager's SMPs reach the leaf by its first uplink, and a Set is never sent again before its timeout.
#[tokio::test(start_paused = true)]
async fn a_cut_that_swallows_a_set_of_the_improvement_costs_one_timeout() {
    cut_during_an_improvement(0, 0.25).await;
}

#[tokio::test(start_paused = true)]
async fn improvement_can_be_turned_off_and_on_without_a_reroute() {
    let lab = grown(without_improvement()).await;
    wait(60.0).await;
    assert_eq!(lab.sim.stats().lft_sets, 0);
    let earlier = lab.events("routing").len();
    lab.reconfigure(|config| config.manager.improve_routes = true).await.unwrap();
    assert_ends_as_from_scratch(&lab.sim, &lab).await;
    lab.reconfigure(|config| config.manager.improve_routes = false).await.unwrap();
    assert_eq!(lab.events("routing")[earlier..], improvements(&lab));
}

#[tokio::test(start_paused = true)]
async fn another_managers_tables_stay_until_someone_asks() {
    let mut lab = grown(without_improvement()).await;
    lab.kill();
    // With no saved state, the tables could be anyone's.
    lab.manager = Manager::start(&lab.sim, None, Mode::Manage, Config::default(), Store::default());
    wait(60.0).await;
    lab.restart(Config::default());
    wait(60.0).await;
    lab.assert_sound();
    assert_eq!(lab.sim.stats().lft_sets, 0);
    lab.daemon.command(Command::Sweep { reroute: true }).await.unwrap();
    assert_ends_as_from_scratch(&lab.sim, &lab).await;
}

#[tokio::test(start_paused = true)]
async fn status_the_metrics_and_the_doctor_say_what_rerouting_would_gain() {
    let lab = grown(without_improvement()).await;
    let quality = ask::<Status>(&lab, Request::Status).await.routing.unwrap().quality.unwrap();
    let worst = quality.now.shift_worst;
    assert!(quality.reroute_advised && (worst - crowding(&lab.sim, &lab)).abs() < 0.001, "{quality:?}");
    let metrics: String = lab.daemon.metrics().collect();
    assert!(metrics.contains(&format!("rsm_shift_worst{{routes=\"now\"}} {worst}\n")), "{metrics}");
    let advice = findings(&lab, Kind::CrowdedRoutes).await;
    assert!(
        advice[0].message.contains(&format!("would carry 1.00 flows at a time instead of {worst:.2}")),
        "{advice:?}"
    );

    lab.daemon.command(Command::Sweep { reroute: true }).await.unwrap();
    assert_eq!(findings(&lab, Kind::CrowdedRoutes).await, []);
    assert!(lab.daemon.metrics().collect::<String>().contains("rsm_reroute_advised 0\n"));
}

#[tokio::test(start_paused = true)]
async fn tables_that_another_manager_changed_between_two_runs_stay() {
    let mut lab = grown(without_improvement()).await;
    let saved = lab.kill();
    let other = Manager::start(&lab.sim, None, Mode::Manage, without_improvement(), Store::default());
    wait(1.0).await;
    lab.sim.cut(lab.trunks("leaf02-01")[0]);
    wait(1.0).await;
    other.kill();
    assert!(lab.sim.take_stats().lft_sets > 0);
    lab.manager = Manager::start(&lab.sim, None, Mode::Manage, Config::default(), saved);
    wait(60.0).await;
    lab.assert_sound();
    assert!(crowding(&lab.sim, &lab) > 1.05);
    assert_eq!(lab.sim.stats().lft_sets, 0);
}

#[tokio::test(start_paused = true)]
async fn rsms_own_tables_are_improved_after_a_restart() {
    let mut lab = grown(Config::default()).await;
    lab.restart(Config::default());
    assert_ends_as_from_scratch(&lab.sim, &lab).await;
    assert_eq!(improvements(&lab).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn rsms_own_tables_are_improved_after_a_failover() {
    let mut config = without_improvement();
    config.manager.priority = 5;
    let lab = grown(config).await;
    let standby = Manager::start(&lab.sim, Some("node00015"), Mode::Manage, Config::default(), Store::default());
    wait(3.0).await;
    lab.kill();
    lab.sim.power_off(lab.node("node00000"));
    wait(5.0).await;
    assert_ends_as_from_scratch(&lab.sim, &standby).await;
    assert_eq!(improvements(&standby).len(), 1);
}
