//! Traps other than those of a link's state: errors on a link, bad keys, and a new system image GUID.

use std::time::Duration;

use mad_wire::{Guid, PKey};
use simfabric::BadKey;
use sm_config::Config;
use sm_core::problems::Kind;

use crate::lab::{Lab, id, shape, wait};

#[tokio::test(start_paused = true)]
async fn a_trunk_that_keeps_reporting_errors_is_named_routed_round_and_used_again_when_it_stops() {
    for number in [129, 130, 131] {
        let lab = Lab::up(shape("leaf-spine:4")).await;
        let trunk = lab.trunks("leaf001")[0];
        let label = lab.daemon.snapshot().fabric.label(id(trunk));
        lab.sim.repeat_trap(trunk, number, Duration::from_millis(500));
        wait(2.0).await;
        assert!(lab.load(trunk) > 0, "a few traps {number} moved routes");
        for _ in 0..60 {
            wait(10.0).await;
            assert_eq!(lab.load(trunk), 0, "trap {number}");
        }
        lab.assert_sound();
        let [(Kind::Flapping, text)] = &lab.problems()[..] else { panic!("{:?}", lab.problems()) };
        assert!(text.contains(&label) && text.contains("errors"), "{text}");
        let logged = lab.events("trap");
        assert!(logged[0].contains(&label) && logged[0].contains(&format!("trap {number}")), "{logged:?}");
        assert!(logged.len() <= 11 && lab.events("link_held").len() == 1, "{logged:?}");

        lab.sim.stop_traps(trunk);
        wait(600.0).await;
        assert_eq!((lab.problems(), lab.events("link_released").len()), (vec![], 1));
        assert!(lab.load(trunk) > 0);
    }
}

#[tokio::test(start_paused = true)]
async fn links_that_report_errors_still_carry_what_has_no_other_way() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let host = lab.port("node00005");
    for port in lab.trunks("leaf001").into_iter().chain([host, lab.sim.peer(host).unwrap()]) {
        lab.sim.repeat_trap(port, 129, Duration::from_millis(100));
    }
    wait(30.0).await;
    lab.assert_sound();
    assert!(lab.events("trap").concat().contains("node00005"), "{:?}", lab.events("trap"));
}

#[tokio::test(start_paused = true)]
async fn a_bad_key_is_logged_with_the_key_and_its_sender() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    lab.sim.send_bad_key(lab.port("node00002"), lab.port("node00005"), BadKey::PKey(PKey(0x8012)));
    lab.sim.send_bad_key(lab.port("node00003"), lab.port("node00005"), BadKey::QKey(0x1234_abcd));
    wait(5.0).await;
    let [p_key, q_key] = &lab.events("trap")[..] else { panic!("{:?}", lab.events("trap")) };
    assert!(["node00005", "trap 257", "0x8012", "from node00002"].iter().all(|it| p_key.contains(it)), "{p_key}");
    assert!(["node00005", "trap 258", "0x1234abcd", "from node00003"].iter().all(|it| q_key.contains(it)), "{q_key}");
    assert_eq!((lab.sim.stats().traps, lab.sim.stats().sets), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_new_system_image_guid_is_known_without_a_sweep() {
    let mut config = Config::default();
    config.manager.sweep_interval = None;
    let lab = Lab::up_with(shape("leaf-spine:4"), config).await;
    for (name, image) in [("node00005", Guid(0x51)), ("spine001", Guid(0x52)), ("node00000", Guid(0x53))] {
        lab.sim.set_system_image_guid(lab.node(name), image);
        wait(0.1).await;
        assert_eq!(lab.daemon.snapshot().fabric.node(lab.node(name)).unwrap().info.system_image_guid, image, "{name}");
    }
    lab.assert_sound();
}
