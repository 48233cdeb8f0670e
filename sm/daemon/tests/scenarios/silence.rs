//! Devices that forward traffic and answer no SMP.

use std::time::Duration;

use mad_wire::Lid;
use mad_wire::smp::PortState;
use simfabric::{PortRef, Sim};
use sm_config::Config;
use sm_daemon::{Command, Mode, PortAction, Store};
use tokio::time::Instant;

use crate::lab::{Lab, Manager, id, shape, wait};

#[tokio::test(start_paused = true)]
async fn hosts_behind_a_silent_switch_keep_their_routes_and_lids_when_a_new_manager_comes() {
    let sim = Sim::new(&shape("leaf-spine:16"), 1);
    let lab = Lab::start(sim, Config::default());
    // These leaves come last, and so hold the last block of LIDs.
    let late = lab.node("node00001");
    let hidden = ["leaf012", "leaf013", "leaf014", "leaf015"].map(|n| lab.node(n));
    for &node in hidden.iter().chain([&late]) {
        lab.sim.power_off(node);
    }
    wait(1.0).await;
    for &leaf in hidden.iter() {
        lab.sim.power_on(leaf);
    }
    wait(1.0).await;
    let hosts = lab.sim.hosts().into_iter().filter(|&host| host != late).map(|host| PortRef::new(host, 1));
    let lids: Vec<(Lid, PortRef)> = hosts.map(|host| (lab.sim.lid(host), host)).collect();
    for &leaf in hidden.iter() {
        lab.sim.set_sma_dead(leaf, true);
    }
    lab.kill();

    let successor = Manager::start(&lab.sim, None, Mode::Manage, Config::default(), Store::default());
    wait(30.0).await;
    lab.sim.power_on(late);
    wait(30.0).await;
    let newcomer = PortRef::new(late, 1);
    assert_eq!(lab.sim.port_info(newcomer).state, PortState::Active);
    for &(lid, host) in &lids {
        assert!(lab.sim.lid(newcomer) > lid);
        assert!(lab.sim.route(lab.port("node00000"), host).is_ok(), "LID {lid}");
    }
    for &leaf in hidden.iter() {
        lab.sim.set_sma_dead(leaf, false);
    }
    wait(60.0).await;
    assert!(successor.is_up() && lids.iter().all(|&(lid, host)| lab.sim.lid(host) == lid));
    assert_eq!(lab.sim.check(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_host_that_wakes_does_not_make_the_manager_wait_for_its_silent_neighbours() {
    let sim = Sim::new(&shape("leaf-spine:16"), 1);
    let sleepers = sim.hosts()[8..16].to_vec();
    for &host in sleepers.iter() {
        sim.set_sma_dead(host, true);
    }
    let lab = Lab::start(sim, Config::default());
    wait(60.0).await;
    lab.sim.set_sma_dead(sleepers[0], false);
    let order = Command::Port { port: id(lab.trunks("leaf000")[0]), action: PortAction::Release, force: false };
    for _ in 0..40 {
        wait(1.0).await;
        let asked = Instant::now();
        lab.daemon.command(order.clone()).await.unwrap();
        assert!(asked.elapsed() < Duration::from_millis(100), "simulated time: {:?}", asked.elapsed());
    }
    assert_eq!(lab.sim.port_info(PortRef::new(sleepers[0], 1)).state, PortState::Active);
}

#[tokio::test(start_paused = true)]
async fn a_host_that_is_restarted_after_a_long_hang_does_not_wait_for_its_next_try() {
    for hung_seconds in [60.0, 70.0, 80.0] {
        let lab = Lab::up(shape("fat-tree:4")).await;
        let host = lab.node("node00012");
        lab.sim.set_hung(host, true);
        wait(hung_seconds).await;
        assert!(!lab.is_up());
        lab.sim.set_hung(host, false);
        lab.sim.reboot(host);
        wait(2.0).await;
        assert_eq!(lab.sim.port_info(PortRef::new(host, 1)).state, PortState::Active, "after {hung_seconds} s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_link_that_falls_during_the_first_discovery_is_not_called_silent() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let host = sim.hosts()[5];
    sim.set_sma_dead(host, true);
    let lab = Lab::start(sim, Config::default());
    wait(0.5).await;
    lab.sim.power_off(host);
    wait(60.0).await;
    assert_eq!((lab.problems(), lab.is_up()), (vec![], true));
}
