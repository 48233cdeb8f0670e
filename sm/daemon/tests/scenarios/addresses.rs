//! The subnet prefix that no file names, and the LIDs that `guid2lid` prescribes.

use std::collections::BTreeSet;

use mad_wire::{Gid, Lid};
use simfabric::{PortRef, Sim};
use sm_api::{Plan, Request, Subject};
use sm_config::Config;
use sm_core::problems::Kind;
use sm_daemon::{Mode, Store};

use crate::counters::ask;
use crate::lab::{Lab, Manager, shape, wait};

const SECOND_SUBNET: u64 = Gid::DEFAULT_PREFIX | 1;

fn with_prefix(prefix: Option<u64>) -> Config {
    let mut config = Config::default();
    config.subnet.prefix = prefix;
    config
}

fn prefixes(sim: &Sim) -> BTreeSet<u64> {
    sim.hosts().into_iter().map(|host| sim.port_info(PortRef::new(host, 1)).gid_prefix).collect()
}

#[tokio::test(start_paused = true)]
async fn with_no_prefix_configured_the_live_one_is_kept_though_the_managers_host_has_rebooted() {
    let mut lab = Lab::up_with(shape("leaf-spine:4"), with_prefix(Some(SECOND_SUBNET))).await;
    lab.kill();
    lab.sim.reboot(lab.node("node00000"));
    wait(1.0).await;
    lab.restart(with_prefix(None));
    wait(2.0).await;
    lab.sim.reboot(lab.node("node00005"));
    wait(2.0).await;
    lab.assert_sound();
    assert_eq!((prefixes(&lab.sim), lab.daemon.snapshot().prefix()), ([SECOND_SUBNET].into(), SECOND_SUBNET));
    assert!(matches!(&lab.events("prefix")[..], [kept] if kept.contains("0xfe80000000000001 is kept")));
}

#[tokio::test(start_paused = true)]
async fn a_configured_prefix_replaces_the_live_one_with_a_preview_and_a_warning() {
    let mut lab = Lab::up_with(shape("leaf-spine:4"), with_prefix(Some(SECOND_SUBNET))).await;
    assert_eq!(lab.events("prefix"), [""; 0]);
    for (prefix, is_change) in [(None, false), (Some(Gid::DEFAULT_PREFIX), true)] {
        let watcher = Manager::start(&lab.sim, Some("node00001"), Mode::Watch, with_prefix(prefix), Store::default());
        wait(1.0).await;
        let plan: Plan = ask(&watcher, Request::Plan { without: Vec::new(), engines: None }).await;
        assert_eq!(plan.changes.unwrap().settings.iter().any(|it| it.subject == Subject::Prefix), is_change);
    }
    lab.restart(with_prefix(Some(Gid::DEFAULT_PREFIX)));
    wait(2.0).await;
    assert_eq!(prefixes(&lab.sim), [Gid::DEFAULT_PREFIX].into());
    assert!(lab.events("prefix")[0].contains("changes from 0xfe80000000000001 to 0xfe80000000000000"));
}

#[tokio::test(start_paused = true)]
async fn guid2lid_beats_live_lids_and_what_cannot_be_followed_is_reported() {
    let mut config = Config::default();
    config.subnet.lmc = 1;
    let lab = Lab::up_with(shape("leaf-spine:4"), config).await;
    let [a, b, moved, evicted, odd] = [1, 2, 3, 4, 5].map(|number| lab.port(&format!("node0000{number}")));
    let lid = |port| lab.sim.lid(port);
    let wanted = [(a, lid(b)), (b, lid(a)), (moved, lid(evicted))];
    let odd_lid = lid(odd);
    let lines = wanted.into_iter().chain([(odd, Lid(301))]).map(|(port, lid)| (lab.sim.port_guid(port), lid));
    lab.reconfigure(|config| config.subnet.guid2lid = lines.collect()).await.unwrap();
    wait(2.0).await;
    lab.assert_sound();
    assert_eq!((wanted.map(|(port, _)| (port, lid(port))), lid(odd)), (wanted, odd_lid));
    assert!(matches!(&lab.problems()[..], [(Kind::LidNotHonored, why)] if why.contains("not 301")));
}
