//! Managers that do not all have the M_Key in force.

use std::sync::Arc;

use mad_wire::smp::{SmInfo, SmState};
use mad_wire::{Attribute, Key, Mad};
use parking_lot::Mutex;
use simfabric::Sim;
use sm_config::Config;
use sm_core::problems::Kind;
use sm_daemon::{Mode, Store};

use crate::lab::{Lab, Manager, shape, tampered, wait};

const FIRST: Key = Key(0x1111_2222_3333_4444);
const SECOND: Key = Key(0x5555_6666_7777_8888);
const THIRD: Key = Key(0x9999_aaaa_bbbb_cccc);

fn keyed(key: Key, protection: u8, priority: u8) -> Config {
    let mut config = Config::default();
    config.keys.m_key = key;
    config.keys.m_key_protection = protection;
    config.manager.priority = priority;
    config
}

fn join(sim: &Sim, config: Config, store: Store) -> Manager {
    Manager::start(sim, Some("node00007"), Mode::Manage, config, store)
}

/// In how many of the next seconds the manager is master.
async fn seconds_as_master(manager: &Manager, seconds: usize) -> usize {
    let mut count = 0;
    for _ in 0..seconds {
        wait(1.0).await;
        count += usize::from(manager.daemon.state() == SmState::Master);
    }
    count
}

fn named_as_lacking(master: &Manager) -> Vec<String> {
    master.problems().into_iter().filter(|(kind, _)| *kind == Kind::LacksMKey).map(|(_, text)| text).collect()
}

#[tokio::test(start_paused = true)]
async fn a_lone_manager_with_a_stale_key_does_not_stay_master_and_takes_over_once_it_has_the_key() {
    for protection in [1, 2] {
        let lab = Lab::up_with(shape("leaf-spine:4"), keyed(SECOND, protection, 5)).await;
        lab.kill();
        let stale = join(&lab.sim, keyed(FIRST, protection, 9), Store::default());
        wait(15.0).await;
        assert_eq!(seconds_as_master(&stale, 120).await, 0, "level {protection}: {:?}", stale.events("role"));
        assert!(!stale.is_up());

        let _ = stale.reconfigure(|config| config.keys.m_key = SECOND).await;
        wait(10.0).await;
        assert!(stale.daemon.state() == SmState::Master && stale.is_up(), "{protection}: {:?}", stale.events("role"));
    }
}

async fn stale_manager_beside_a_master(protection: u8) {
    for priority in [1, 9] {
        let lab = Lab::up_with(shape("leaf-spine:4"), keyed(SECOND, protection, 5)).await;
        let stale = join(&lab.sim, keyed(FIRST, protection, priority), Store::default());
        assert_eq!(seconds_as_master(&lab, 30).await, 30, "priority {priority}: {:?}", lab.events("role"));
        assert_eq!(seconds_as_master(&stale, 60).await, 0, "priority {priority}: {:?}", stale.events("role"));
        assert!(matches!(&named_as_lacking(&lab)[..], [text] if text.contains("node00007")), "{:?}", lab.problems());
        lab.sim.cut(lab.trunks("leaf001")[0]);
        wait(0.05).await;
        assert_eq!(lab.sim.check(), Ok(()));

        let _ = stale.reconfigure(|config| config.keys.m_key = SECOND).await;
        wait(30.0).await;
        let (master, standby) = if priority > 5 { (&stale, &lab.manager) } else { (&lab.manager, &stale) };
        assert_eq!([master.daemon.state(), standby.daemon.state()], [SmState::Master, SmState::Standby]);
        assert_eq!(master.problems(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn at_level_1_the_master_keeps_its_place_and_names_a_manager_with_a_stale_key() {
    stale_manager_beside_a_master(1).await;
}

#[tokio::test(start_paused = true)]
async fn at_level_2_the_master_keeps_its_place_and_names_a_manager_with_a_stale_key() {
    stale_manager_beside_a_master(2).await;
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_missed_a_change_of_key_is_named_and_does_not_keep_out_the_master_that_returns() {
    for protection in [1, 2] {
        let mut lab = Lab::up_with(shape("leaf-spine:4"), keyed(FIRST, protection, 5)).await;
        let stale = join(&lab.sim, keyed(FIRST, protection, 1), Store::default());
        wait(5.0).await;
        lab.reconfigure(|config| config.keys.m_key = SECOND).await.unwrap();
        wait(30.0).await;
        assert_eq!(named_as_lacking(&lab).len(), 1, "level {protection}: {:?}", lab.problems());
        lab.kill();
        wait(20.0).await;
        assert_eq!(seconds_as_master(&stale, 60).await, 0, "level {protection}: {:?}", stale.events("role"));
        lab.restart(keyed(SECOND, protection, 0));
        wait(15.0).await;
        assert!(lab.daemon.state() == SmState::Master && lab.is_up(), "{protection}: {:?}", lab.events("role"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_manager_that_missed_a_key_learns_it_from_another_and_gets_into_a_port_that_still_holds_it() {
    for protection in [1, 2] {
        let lab = Lab::up_with(shape("leaf-spine:4"), keyed(FIRST, protection, 5)).await;
        let absent = lab.port("node00003");
        lab.sim.cut(absent);
        wait(1.0).await;
        lab.reconfigure(|config| config.keys.m_key = SECOND).await.unwrap();
        let standby = join(&lab.sim, keyed(SECOND, protection, 1), Store::default());
        wait(10.0).await;
        lab.kill();
        wait(10.0).await;
        assert_eq!(lab.sim.port_info(absent).m_key, FIRST);
        lab.sim.mend(absent);
        wait(30.0).await;
        assert!(standby.is_up(), "level {protection}: {:?}", standby.problems());
        assert_eq!((lab.sim.port_info(absent).m_key, lab.sim.check()), (SECOND, Ok(())));
    }
}

type Sent = Arc<Mutex<Vec<Mad>>>;

/// A manager whose SMInfo requests and responses are recorded.
fn recorded(sim: &Sim, host: &str, config: Config) -> (Manager, Sent) {
    let sent = Sent::default();
    let log = sent.clone();
    let port = tampered(sim.attach(Some(host), None).unwrap(), move |mad| {
        if mad.class().is_smp() && mad.attribute_id() == SmInfo::ID {
            log.lock().push(mad.clone());
        }
        true
    });
    (Manager::start_on(port, Mode::Manage, config, Store::default()), sent)
}

fn has_in_data(sent: &Sent, key: Key) -> bool {
    sent.lock().iter().any(|mad| mad.data().windows(8).any(|bytes| bytes == key.0.to_be_bytes()))
}

#[tokio::test(start_paused = true)]
async fn a_manager_with_only_an_old_key_learns_no_newer_one() {
    for protection in [1, 2] {
        let sim = Sim::new(&shape("leaf-spine:4"), 1);
        let (master, sent) = recorded(&sim, "node00000", keyed(FIRST, protection, 5));
        wait(1.0).await;
        let (stale, sent_by_stale) = recorded(&sim, "node00007", keyed(FIRST, protection, 1));
        wait(5.0).await;
        for key in [SECOND, THIRD] {
            master.reconfigure(|config| config.keys.m_key = key).await.unwrap();
            wait(30.0).await;
        }
        master.kill();
        wait(30.0).await;
        for key in [SECOND, THIRD] {
            assert!(!has_in_data(&sent, key), "level {protection}");
            let has_used_it = sent_by_stale.lock().iter().any(|mad| !mad.method().is_response() && mad.m_key() == key);
            assert!(!has_used_it, "level {protection}");
        }
        assert_ne!(stale.daemon.state(), SmState::Master, "level {protection}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_configured_key_never_travels_in_the_data_of_sm_info() {
    for protection in [1, 2] {
        let sim = Sim::new(&shape("leaf-spine:4"), 1);
        let (master, sent_by_master) = recorded(&sim, "node00000", keyed(FIRST, protection, 5));
        wait(1.0).await;
        master.reconfigure(|config| config.keys.m_key = SECOND).await.unwrap();
        let (standby, sent_by_standby) = recorded(&sim, "node00007", keyed(SECOND, protection, 1));
        wait(20.0).await;
        assert!(has_in_data(&sent_by_master, FIRST), "the earlier key travels, so the search can find a key");
        assert!(!has_in_data(&sent_by_master, SECOND) && !has_in_data(&sent_by_standby, SECOND));

        for manager in [&standby, &master] {
            let _ = manager.reconfigure(|config| config.keys.m_key = THIRD).await;
            wait(20.0).await;
        }
        master.daemon.command(sm_daemon::Command::Handover).await.unwrap();
        wait(20.0).await;
        assert!(standby.daemon.state() == SmState::Master && standby.is_up());
        assert!(!has_in_data(&sent_by_master, THIRD) && !has_in_data(&sent_by_standby, THIRD));
    }
}
