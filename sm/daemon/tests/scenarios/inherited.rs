//! What another manager leaves behind and rsm has to keep: planes, the LIDs of virtual functions, and numbers of VLs.

use mad_wire::smp::PortState;
use mad_wire::{Guid, Lid};
use simfabric::{Blueprint, PortRef, Quirk, Sim};
use sm_config::Config;
use sm_core::problems::Kind;
use sm_daemon::{Command, Mode, Store};

use crate::lab::{Lab, Manager, shape, wait};

/// Replaces the manager by one that has none of its files.
fn take_over(lab: &mut Lab) {
    lab.kill();
    lab.manager = Manager::start(&lab.sim, None, Mode::Manage, Config::default(), Store::default());
}

/// A fabric with one more adapter, whose four ports go to two new leaves.
fn with_four_port_adapter() -> (Blueprint, Guid) {
    let mut blueprint = Blueprint::default();
    let leaves = [blueprint.switch("leaf0", 8), blueprint.switch("leaf1", 8)];
    blueprint.cable(leaves[0], leaves[1]);
    for number in 0..4 {
        let host = blueprint.host(&format!("host{number}"), 1);
        blueprint.cable(host, leaves[number % 2]);
    }
    let adapter = blueprint.host("xdr", 4);
    for number in 0..4 {
        blueprint.cable(adapter, leaves[number % 2]);
    }
    (blueprint, adapter)
}

#[tokio::test(start_paused = true)]
async fn the_live_links_of_an_adapter_with_planes_are_left_alone_and_reported() {
    let (blueprint, adapter) = with_four_port_adapter();
    let mut lab = Lab::up(blueprint).await;
    let planes = [1, 2, 3, 4].map(|number| PortRef::new(adapter, number));
    let held = |sim: &Sim| planes.map(|plane| (sim.port_info(plane).state, sim.lid(plane)));
    let before = held(&lab.sim);
    lab.sim.add_quirk(adapter, Quirk::SharedPortGuid);
    take_over(&mut lab);
    wait(30.0).await;
    lab.daemon.command(Command::Sweep { reroute: true }).await.unwrap();
    assert_eq!(held(&lab.sim), before);
    let [(Kind::Planes, text)] = &lab.problems()[..] else { panic!("{:?}", lab.problems()) };
    assert!(text.contains("xdr") && text.contains("not supported"), "{text}");
    assert_eq!(lab.events("link_down"), Vec::<String>::new());
    for plane in planes {
        assert!(lab.sim.route(lab.port("host1"), plane).is_ok(), "{plane:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_adapter_with_planes_in_init_keeps_no_other_host_down() {
    let (blueprint, adapter) = with_four_port_adapter();
    let sim = Sim::new(&blueprint, 1);
    sim.add_quirk(adapter, Quirk::SharedPortGuid);
    let lab = Lab::start(sim, Config::default());
    wait(1.0).await;
    assert!(lab.sim.route(lab.port("host2"), lab.port("host3")).is_ok());
    let kinds: Vec<Kind> = lab.problems().into_iter().map(|(kind, _)| kind).collect();
    assert!(kinds.contains(&Kind::Planes) && !kinds.contains(&Kind::DuplicateGuid), "{:?}", lab.problems());
    lab.sim.take_stats();
    wait(60.0).await;
    assert_eq!((lab.sim.stats().sets, lab.sim.violations()), (0, vec![]));
    assert_eq!(lab.sim.port_info(PortRef::new(adapter, 1)).state, PortState::Init);
}

/// A fabric that rsm has just taken over, with a virtual function on the next free LID and one far beyond it.
async fn with_virtual_functions() -> Lab {
    let sim = Sim::new(&shape("leaf-spine:8"), 1);
    sim.power_off(sim.node("node00020").unwrap());
    let mut lab = Lab::start(sim, Config::default());
    wait(1.0).await;
    lab.kill();
    let highest = lab.daemon.snapshot().fabric.end_ports().map(|(_, _, port)| port.info.lid.0).max().unwrap();
    lab.sim.add_virtual_lid(lab.port("node00005"), Lid(highest + 1));
    lab.sim.add_virtual_lid(lab.port("node00005"), Lid(300));
    lab.sim.add_virtual_lid(lab.port("node00030"), Lid(301));
    assert_eq!(lab.sim.check_virtual_lids(), Ok(()));
    take_over(&mut lab);
    wait(1.0).await;
    lab
}

#[track_caller]
fn assert_virtual_functions_work(lab: &Lab, after: &str) {
    assert_eq!(lab.sim.check_virtual_lids(), Ok(()), "after {after}");
    lab.assert_sound();
}

#[tokio::test(start_paused = true)]
async fn the_lids_of_virtual_functions_stay_routed_through_a_takeover_cuts_and_a_reroute() {
    let lab = with_virtual_functions().await;
    assert_virtual_functions_work(&lab, "the takeover");
    for trunk in lab.trunks("leaf001") {
        lab.sim.cut(trunk);
        wait(0.05).await;
        assert_eq!(lab.sim.check_virtual_lids(), Ok(()), "after a cut");
        lab.sim.mend(trunk);
        wait(1.0).await;
    }
    lab.daemon.command(Command::Sweep { reroute: true }).await.unwrap();
    assert_virtual_functions_work(&lab, "a reroute");
    lab.sim.reboot(lab.node("spine001"));
    wait(1.0).await;
    assert_virtual_functions_work(&lab, "the reboot of a spine");
}

#[tokio::test(start_paused = true)]
async fn a_new_host_is_not_given_the_lid_of_a_virtual_function() {
    let mut lab = with_virtual_functions().await;
    lab.sim.power_on(lab.node("node00020"));
    wait(1.0).await;
    assert_virtual_functions_work(&lab, "a new host");
    lab.restart(Config::default());
    wait(1.0).await;
    assert_virtual_functions_work(&lab, "a restart");
}

#[tokio::test(start_paused = true)]
async fn the_lid_of_a_virtual_function_is_routed_again_when_its_link_comes_back() {
    let lab = with_virtual_functions().await;
    lab.sim.cut(lab.port("node00005"));
    wait(1.0).await;
    lab.sim.power_on(lab.node("node00020"));
    wait(1.0).await;
    lab.sim.mend(lab.port("node00005"));
    wait(1.0).await;
    assert_virtual_functions_work(&lab, "the link came back");
}

#[track_caller]
fn assert_all_links_have_vls(lab: &Lab, code: u8) {
    lab.assert_sound();
    for end in lab.sim.cables().into_iter().flat_map(|cable| cable.ends) {
        assert_eq!(lab.sim.port_info(end).operational_vls, code, "{end:?}");
    }
    assert_eq!(lab.problems(), []);
}

#[tokio::test(start_paused = true)]
async fn with_no_setting_links_keep_the_vls_of_the_fabric_even_if_they_come_up_later() {
    let mut lab = Lab::up(shape("leaf-spine:4")).await;
    lab.kill();
    for cable in lab.sim.cables() {
        lab.sim.set_operational_vls(cable.ends[0], 2);
    }
    lab.sim.reboot(lab.node("node00006"));
    take_over(&mut lab);
    wait(1.0).await;
    assert_all_links_have_vls(&lab, 2);
    for name in ["node00003", "spine001", "leaf002", "node00000"] {
        lab.sim.flap(PortRef::new(lab.node(name), 1));
        wait(2.0).await;
        if name != "node00000" {
            lab.sim.reboot(lab.node(name));
        }
        wait(2.0).await;
        assert_all_links_have_vls(&lab, 2);
    }
    lab.reconfigure(|config| config.ports.hoq_life = 9).await.unwrap();
    lab.sim.reboot(lab.node("node00003"));
    wait(1.0).await;
    assert_all_links_have_vls(&lab, 2);
}
