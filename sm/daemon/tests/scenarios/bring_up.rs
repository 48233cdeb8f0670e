//! From Init to Active.

use std::collections::BTreeSet;
use std::time::Duration;

use mad_wire::smp::{PortInfo, PortState};
use mad_wire::{Attribute, Lid, LinkSpeed, LinkWidth, Mtu, PortNum};
use simfabric::{Blueprint, PortRef, Refusal, Sim};
use sm_config::Config;
use sm_core::problems::Kind;
use sm_daemon::{Command, Exit, Mode, Store};

use crate::lab::{Lab, Manager, id, shape, wait};

#[tokio::test(start_paused = true)]
async fn every_shape_comes_up() {
    for spec in ["fat-tree:4", "leaf-spine:8", "ring:5", "random:12"] {
        Lab::up(shape(spec)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn slow_agents_are_never_flooded() {
    let sim = Sim::new(&shape("fat-tree:8"), 1);
    sim.set_delay(None, Duration::from_micros(100)..=Duration::from_millis(5));
    let lab = Lab::start(sim, Config::default());
    wait(5.0).await;
    lab.assert_sound();
    assert!(lab.sim.stats().most_queued <= 5, "{}", lab.sim.stats().most_queued);
    assert_eq!(lab.daemon.client.stats().retries, 0);
}

/// An enhanced port 0, a router, a dual-port host, an aggregation node, a cable to itself and every speed.
fn zoo() -> Blueprint {
    let mut zoo = Blueprint::default();
    let dual = zoo.host("dual", 2);
    let a = zoo.switch("a", 20);
    let b = zoo.switch("b", 8);
    zoo.node_mut(b).device.enhanced_port0 = true;
    let router = zoo.router("router", 1);
    for (near, far) in [(dual, a), (dual, b), (a, b), (a, b), (router, b), (b, b)] {
        zoo.cable(near, far);
    }
    for speed in LinkSpeed::ALL {
        let host = zoo.host(&speed.to_string(), 1);
        zoo.cable(host, a).speed = speed;
    }
    let split = zoo.host("split", 1);
    let small = zoo.host("small", 1);
    let cable = zoo.cable(split, a);
    cable.speed = LinkSpeed::Hdr;
    cable.width = LinkWidth(16);
    zoo.node_mut(small).device.mtu_cap = Mtu::B2048;
    zoo.node_mut(small).device.vl_cap = 2;
    zoo.cable(small, a);
    zoo.aggregation_node(a);
    zoo
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_device_comes_up_with_its_own_speed_and_mtu() {
    let lab = Lab::up(zoo()).await;
    let fabric = &lab.daemon.snapshot().fabric;
    for speed in LinkSpeed::ALL {
        let port = lab.port(&format!("{speed}/1"));
        assert_eq!([port, lab.sim.peer(port).unwrap()].map(|end| fabric.speed(id(end))), [Some(speed); 2]);
    }
    assert_eq!(fabric.node(lab.node("split")).unwrap().mbps(PortNum(1)), Some(100_000));
    let far = lab.sim.port_info(lab.sim.peer(lab.port("small/1")).unwrap());
    assert_eq!((far.neighbor_mtu, far.operational_vls, far.hoq_life), (Mtu::B2048, 2, 0x10));
    assert_ne!(lab.sim.lid(lab.port("dual/1")), lab.sim.lid(lab.port("dual/2")));
    assert_eq!(lab.sim.reregistrations(lab.port("dual/2")), 1);
}

#[tokio::test(start_paused = true)]
async fn a_speed_that_has_no_name_yet_still_comes_up() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let port = lab.trunks("leaf000")[0];
    lab.sim.degrade(port, None, Some(LinkSpeed::Unknown(8)));
    wait(1.0).await;
    lab.assert_sound();
    assert_eq!(lab.daemon.snapshot().fabric.speed(id(port)), Some(LinkSpeed::Unknown(8)));
}

#[tokio::test(start_paused = true)]
async fn two_hosts_back_to_back_have_a_subnet_on_each_cable() {
    let mut pair = Blueprint::default();
    let a = pair.host("a", 2);
    let b = pair.host("b", 2);
    pair.cable(a, b);
    pair.cable(a, b);
    let lab = Lab::up(pair).await;
    let states = ["a/1", "b/1", "a/2", "b/2"].map(|port| lab.sim.port_info(lab.port(port)).state);
    assert_eq!(states, [PortState::Active, PortState::Active, PortState::Init, PortState::Init]);
}

#[tokio::test(start_paused = true)]
async fn the_manager_can_run_on_a_switch() {
    let sim = Sim::new(&zoo(), 1);
    let manager = Manager::start(&sim, Some("b"), Mode::Manage, Config::default(), Store::default());
    wait(1.0).await;
    Lab { sim, manager }.assert_sound();
}

#[tokio::test(start_paused = true)]
async fn with_lmc_a_ports_lids_take_different_paths() {
    let mut config = Config::default();
    config.subnet.lmc = 2;
    let lab = Lab::up_with(shape("leaf-spine:8"), config).await;
    let from = lab.port("node00000/1");
    let to = lab.port("node00031/1");
    assert_eq!((0..4).map(|bits| lab.sim.route_with(from, to, bits).unwrap()).collect::<BTreeSet<_>>().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn the_same_fabric_gets_the_same_bytes_whatever_the_order_of_replies() {
    let mut results = BTreeSet::new();
    for seed in 0..3 {
        let sim = Sim::new(&shape("random:10"), seed);
        sim.set_delay(None, Duration::ZERO..=Duration::from_millis(20));
        let lab = Lab::start(sim, Config::default());
        wait(9.0).await;
        lab.assert_sound();
        results.insert(lab.tables());
    }
    assert_eq!(results.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn after_a_power_cut_every_port_gets_its_old_lid_even_with_a_newcomer() {
    let mut lab = Lab::up(shape("leaf-spine:4")).await;
    let late = lab.port("node00001/1");
    let early = lab.port("node00002/1");
    let lids = |lab: &Lab| [late, early].map(|port| lab.sim.lid(port));
    let before = lids(&lab);
    lab.kill();
    for node in lab.sim.hosts().into_iter().chain(lab.sim.switches()) {
        lab.sim.reboot(node);
    }
    lab.sim.power_off(late.node);
    lab.restart(Config::default());
    wait(1.0).await;
    lab.sim.power_on(late.node);
    wait(1.0).await;
    lab.assert_sound();
    assert_eq!(lids(&lab), before);
}

#[tokio::test(start_paused = true)]
async fn live_lids_are_kept_unless_they_are_to_be_reassigned() {
    let mut blueprint = shape("leaf-spine:4");
    let host = blueprint.nodes.iter().find(|node| node.description.starts_with("node00003")).unwrap().guid;
    blueprint.node_mut(host).preset_lid(PortNum(1), Lid(700), 0);
    let mut lab = Lab::up(blueprint).await;
    assert_eq!(lab.sim.lid(PortRef::new(host, 1)), Lid(700));
    let mut config = Config::default();
    config.subnet.reassign_lids = true;
    lab.restart(config);
    wait(1.0).await;
    lab.assert_sound();
    assert!(lab.sim.lid(PortRef::new(host, 1)) < Lid(15));
}

#[tokio::test(start_paused = true)]
async fn a_single_run_succeeds_only_if_the_subnet_is_up() {
    for (refusal, subnet_up) in [(Refusal::None, true), (Refusal::Attribute(PortInfo::ID), false)] {
        let sim = Sim::new(&shape("leaf-spine:4"), 1);
        sim.refuse_sets(sim.node("node00005").unwrap(), refusal);
        let mut manager = Manager::start(&sim, None, Mode::Once, Config::default(), Store::default());
        assert_eq!((&mut manager.task).await.unwrap(), Exit::Once { subnet_up });
        assert_eq!(manager.events("subnet_up").len(), usize::from(subnet_up));
        assert_eq!(manager.events("subnet_incomplete").concat().contains("node00005"), !subnet_up);
    }
}

#[tokio::test(start_paused = true)]
async fn ports_for_which_no_lid_is_left_stay_in_init_and_are_reported() {
    let mut blueprint = shape("leaf-spine:16");
    for node in &mut blueprint.nodes {
        node.device.linear_fdb_cap = 128;
    }
    let lab = Lab::start(Sim::new(&blueprint, 1), Config::default());
    wait(1.0).await;
    let problems = lab.problems();
    assert!(
        matches!(&problems[..], [(Kind::OutOfLids, text)] if text.contains("needs 152 LIDs and has only 127")),
        "{problems:?}"
    );
    let active =
        lab.sim.hosts().into_iter().filter(|&host| lab.sim.port_info(PortRef::new(host, 1)).state == PortState::Active);
    assert_eq!(active.count(), 127 - 24);
}

#[tokio::test(start_paused = true)]
async fn an_idle_subnet_costs_a_get_for_each_switch_and_a_sample_of_ports_and_a_heavy_sweep_sets_nothing() {
    let mut config = Config::default();
    config.counters.enabled = false;
    let lab = Lab::up_with(shape("fat-tree:4"), config).await;
    wait(10.0).await;
    assert_eq!(lab.sim.take_stats().smps, 20 + 1 + 36);
    assert!(lab.daemon.command(Command::Sweep { reroute: false }).await.unwrap().to_string().starts_with("SUBNET UP"));
    assert_eq!(lab.sim.stats().sets, 0);
}
