//! Congestion control reaches every device that has it, and costs the others nothing but a report.

use mad_wire::congestion::{CaCongestionEntry, Delay};
use mad_wire::{Class, Key, PortNum};
use simfabric::{PortRef, Quirk, Sim};
use sm_config::{Config, Congestion};
use sm_core::problems::Kind;
use sm_daemon::{Command, Mode, Store};

use crate::lab::{Lab, Manager, shape, tampered, wait, with_partitions};

/// With a table of two blocks, and a victim port that no switch has.
fn settings(threshold: u8) -> Congestion {
    let mut settings = Congestion::default();
    settings.switch.control_map = 0x1f;
    settings.switch.threshold = threshold;
    settings.switch.victim_mask.insert(PortNum(2));
    settings.switch.victim_mask.insert(PortNum(200));
    settings.ca.control_map = 0b10;
    settings.ca.entries[1] = CaCongestionEntry { ccti_timer: threshold.into(), ccti_increase: 1, ..Default::default() };
    settings.table = (0..100).map(|index| Delay { shift: 1, multiplier: index * u16::from(threshold) }).collect();
    settings
}

fn config(threshold: u8) -> Config {
    Config { congestion: Some(settings(threshold)), ..Config::default() }
}

/// The names of the nodes that do not hold [`settings`].
fn lacking(sim: &Sim, threshold: u8) -> Vec<String> {
    let wanted = settings(threshold);
    let mut nodes = Vec::new();
    for switch in sim.switches() {
        let held = sim.congestion(PortRef::new(switch, 0)).switch;
        if held.threshold != threshold || !held.victim_mask.contains(PortNum(2)) {
            nodes.push(switch);
        }
    }
    for host in sim.hosts() {
        let held = sim.congestion(PortRef::new(host, 1));
        if held.ca != wanted.ca || held.ccti_limit != 99 || !held.table.starts_with(&wanted.table) {
            nodes.push(host);
        }
    }
    nodes.into_iter().map(|node| sim.description(node).split(' ').next().unwrap().into()).collect()
}

#[tokio::test(start_paused = true)]
async fn every_device_gets_the_settings_and_again_after_a_reboot_or_a_reload() {
    let lab = Lab::up_with(shape("fat-tree:4"), config(5)).await;
    assert_eq!((lacking(&lab.sim, 5), lab.problems()), (vec![], vec![]));

    wait(60.0).await;
    lab.sim.cut(lab.trunks("leaf01-00")[0]);
    wait(1.0).await;
    assert_eq!(lab.sim.take_stats().congestion_mads, 0);

    for name in ["node00005", "leaf02-00"] {
        lab.sim.reboot(lab.node(name));
    }
    assert_eq!(lacking(&lab.sim, 5).len(), 2);
    wait(15.0).await;
    assert_eq!((lacking(&lab.sim, 5), lab.problems()), (vec![], vec![]));

    lab.reconfigure(|config| config.congestion = Some(settings(9))).await.unwrap();
    assert_eq!(lacking(&lab.sim, 9), [""; 0]);
    lab.assert_sound();
}

#[tokio::test(start_paused = true)]
async fn without_the_settings_no_mad_is_spent_on_them() {
    let lab = Lab::start(Sim::new(&shape("fat-tree:4"), 1), Config::default());
    wait(1.0).await;
    lab.daemon.command(Command::Sweep { reroute: false }).await.unwrap();
    let stats = lab.sim.stats();
    assert_eq!(stats.congestion_mads, 0);
    assert_eq!(stats.of::<mad_wire::smp::MlnxExtPortInfo>(), Default::default());
    assert_eq!(stats.of::<mad_wire::smp::GuidInfo>(), Default::default());
}

#[tokio::test(start_paused = true)]
async fn limited_members_get_them_too() {
    let partitions = with_partitions("Default=0x7fff: ALL=limited, SELF=full; blue=0x12, indx0: ALL=full;");
    let lab = Lab::up_with(shape("leaf-spine:4"), Config { congestion: Some(settings(5)), ..partitions }).await;
    assert_eq!((lacking(&lab.sim, 5), lab.problems()), (vec![], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_device_that_does_not_take_them_is_reported_and_stays_in_use() {
    let mut blueprint = shape("fat-tree:4");
    let guid_of = |name| Sim::new(&shape("fat-tree:4"), 1).node(name).unwrap();
    blueprint.node_mut(guid_of("node00002")).device.congestion_table_blocks = None;
    blueprint.node_mut(guid_of("node00003")).device.congestion_table_blocks = Some(1);
    let sim = Sim::new(&blueprint, 1);
    sim.add_quirk(guid_of("leaf01-00"), Quirk::IgnoresCongestionSettings);
    sim.add_quirk(guid_of("node00004"), Quirk::RefusesCongestionSettings);
    let lab = Lab::start(sim, config(5));
    wait(1.0).await;
    lab.assert_sound();
    let mut left_out = lacking(&lab.sim, 5);
    left_out.sort();
    assert_eq!(left_out, ["leaf01-00", "node00002", "node00003", "node00004"]);
    let said = lab.problems_of(Kind::RefusedSetting).join("\n");
    for words in [
        "1 port did not take congestion control, such as node00002",
        "1 port did not take SwitchCongestionSetting, such as leaf01-00",
        "1 port did not take CACongestionSetting, such as node00004",
        "2 ports did not take the congestion control table",
    ] {
        assert!(said.contains(words), "{said}");
    }

    lab.sim.take_stats();
    wait(120.0).await;
    assert_eq!(lab.sim.stats().congestion_mads, 0);
    lab.sim.clear_quirks(lab.node("leaf01-00"));
    lab.daemon.command(Command::Sweep { reroute: false }).await.unwrap();
    assert_eq!(lacking(&lab.sim, 5).len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_key_holds_up_no_link_and_no_repair_and_is_never_shown() {
    const KEY: Key = Key(0x5ec2e7);
    let sim = Sim::new(&shape("fat-tree:8"), 1);
    for node in sim.hosts().into_iter().chain(sim.switches()) {
        sim.set_cc_key(PortRef::new(node, 1), KEY);
    }
    let mut wrong = config(5);
    wrong.keys.cc_key = Key(0x5ec2e8);
    let lab = Lab::start(sim, wrong);
    wait(0.5).await;
    assert_eq!(lab.sim.check(), Ok(()));
    lab.sim.cut(lab.trunks("leaf01-00")[0]);
    wait(0.1).await;
    assert_eq!(lab.sim.check_reach(), Ok(()));
    wait(30.0).await;
    lab.assert_sound();
    let said = lab.problems();
    assert!(said.len() == 1 && said[0].1.starts_with("208 ports did not take congestion control"), "{said:?}");

    lab.reconfigure(|config| config.keys.cc_key = KEY).await.unwrap();
    assert_eq!((lacking(&lab.sim, 5), lab.problems()), (vec![], vec![]));
    let shown = format!("{said:?} {:?} {:?}", lab.daemon.events.after(0), lab.daemon.config());
    assert!(!shown.contains("5ec2e") && !shown.contains(&KEY.0.to_string()));
}

#[tokio::test(start_paused = true)]
async fn a_mad_that_is_lost_with_all_its_retries_is_sent_again() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let began = tokio::time::Instant::now();
    let wire = tampered(sim.attach(None, None).unwrap(), move |mad| {
        mad.class() != Class::Congestion || began.elapsed().as_secs_f64() > 0.75
    });
    let manager = Manager::start_on(wire, Mode::Manage, config(5), Store::default());
    wait(0.5).await;
    assert_eq!(lacking(&sim, 5).len(), 14);
    wait(2.0).await;
    assert_eq!((lacking(&sim, 5), manager.problems()), (vec![], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_single_run_ends_only_when_they_are_in_place() {
    let sim = Sim::new(&shape("fat-tree:4"), 1);
    let mut manager = Manager::start(&sim, None, Mode::Once, config(5), Store::default());
    assert_eq!((&mut manager.task).await.unwrap(), sm_daemon::Exit::Once { subnet_up: true });
    assert_eq!(lacking(&sim, 5), [""; 0]);
}
