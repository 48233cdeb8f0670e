//! The daemon keeps the doctor's findings current, and remembers what should be cabled.

use std::sync::Arc;

use mad_wire::LinkWidth;
use simfabric::{Counter, Sim};
use sm_api::{Outdated, Request, Serviced, Status};
use sm_config::Config;
use sm_core::health::{Kind, Severity};
use sm_daemon::{Mode, Store};

use crate::counters::ask;
use crate::doctor::{doctor, spec};
use crate::lab::{Lab, Manager, shape, wait};

/// The messages of the standing errors and warnings, which nobody has asked for.
pub fn alarms(manager: &Manager) -> Vec<String> {
    let examination = manager.daemon.findings.latest().unwrap();
    assert_eq!(manager.daemon.findings.outdated(Some(&examination)), None);
    let alarms = examination.findings.iter().filter(|it| it.finding.severity != Severity::Note);
    alarms.map(|it| format!("{}: {}", it.finding.severity, it.finding.message)).collect()
}

#[track_caller]
pub fn assert_alarms(manager: &Manager, beginnings: &[&str]) {
    let found = alarms(manager);
    let is_as_expected = found.len() == beginnings.len() && found.iter().zip(beginnings).all(|(a, b)| a.starts_with(b));
    assert!(is_as_expected, "{found:#?}");
}

pub async fn pair(name: &str) -> (Lab, Manager) {
    let mut config = Config::default();
    config.manager.priority = 5;
    let lab = Lab::up_with(shape(name), config).await;
    let standby = Manager::start(&lab.sim, Some("node00005"), Mode::Manage, Config::default(), Store::default());
    wait(2.0).await;
    (lab, standby)
}

pub async fn watcher(sim: &Sim, records: &Store) -> Manager {
    let watcher = Manager::start(sim, Some("node00001"), Mode::Watch, Config::default(), Store::default());
    watcher.daemon.keep_records_in(records.clone());
    wait(1.5).await;
    watcher
}

async fn forget(manager: &Manager, target: &str) -> Serviced {
    let done = ask(manager, Request::Forget { target: target.into(), reason: None }).await;
    wait(1.5).await;
    done
}

const LEAF_IS_LOST: &str = "error: the switch leaf005 is missing, which cuts off 4 servers (node[00020-00023])";

#[tokio::test(start_paused = true)]
async fn a_dead_leaf_is_one_error_in_status_the_doctor_and_the_metrics_also_under_watch() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    let watcher = watcher(&lab.sim, &Store::default()).await;
    lab.sim.power_off(lab.node("leaf005"));
    wait(15.0).await;
    for manager in [&lab.manager, &watcher] {
        assert_alarms(manager, &[LEAF_IS_LOST]);
        let metrics: String = manager.daemon.metrics().collect();
        assert!(metrics.contains("rsm_findings{kind=\"missing_cable\",severity=\"error\"} 1\n"));
        let status: Status = ask(manager, Request::Status).await;
        // The switch, and both ends of its eight cables.
        assert_eq!((status.problems.len(), status.problems[0].ports.len()), (1, 17));
        let report = doctor(manager).await;
        assert!(format!("error: {}", report.findings[0].message).starts_with(LEAF_IS_LOST));
        assert_eq!(report.findings[1].severity, Severity::Note);
    }
    lab.sim.power_on(lab.node("leaf005"));
    wait(15.0).await;
    assert_alarms(&lab, &[]);
    assert_alarms(&watcher, &[]);
    assert!(lab.daemon.metrics().collect::<String>().contains("kind=\"missing_cable\",severity=\"error\"} 0\n"));
}

#[tokio::test(start_paused = true)]
async fn the_standing_findings_are_the_doctors_and_keep_their_keys() {
    let mut blueprint = shape("leaf-spine:8");
    spec(&mut blueprint, "node00009").device.firmware = Some([20, 31, 1014]);
    let mut lab = Lab::up(blueprint).await;
    lab.sim.degrade(lab.port("leaf001/7"), LinkWidth::from_lanes(1), None);
    lab.sim.set_rate(lab.port("leaf002/6"), Counter::SymbolErrors, 20.0);
    lab.sim.cut(lab.port("leaf003/5"));
    let standing = |lab: &Lab| {
        let findings = lab.daemon.findings.latest().unwrap().findings.clone();
        findings.into_iter().map(|it| (it.finding.kind, it.key, it.since)).collect::<Vec<_>>()
    };
    wait(100.0).await;
    let first = standing(&lab);
    let kinds: Vec<Kind> = first.iter().map(|it| it.0).collect();
    assert_eq!(kinds, [Kind::LinkErrors, Kind::MissingCable, Kind::SlowLink, Kind::MixedFirmware, Kind::NoStandby]);
    assert_eq!(kinds, doctor(&lab).await.findings.iter().map(|it| it.kind).collect::<Vec<_>>());
    wait(600.0).await;
    assert_eq!(standing(&lab), first);
    lab.restart(Config::default());
    wait(100.0).await;
    assert!(standing(&lab).iter().map(|it| &it.1).eq(first.iter().map(|it| &it.1)));
}

#[tokio::test(start_paused = true)]
async fn status_says_when_the_findings_are_not_yet_or_no_longer_current() {
    let lab = Lab::start(Sim::new(&shape("leaf-spine:4"), 1), Config::default());
    assert_eq!(lab.daemon.findings.outdated(None), Some(Outdated::NotYet));
    assert!(!lab.daemon.metrics().collect::<String>().contains("rsm_findings{"));
    let findings = async || ask::<Status>(&lab, Request::Status).await.findings.unwrap();
    wait(1.0).await;
    assert!(findings().await.current);
    // It does not have to wait for the task's own time.
    lab.sim.cut(lab.port("leaf002/3"));
    wait(0.05).await;
    assert_eq!((findings().await.current, findings().await.warnings), (true, 1));

    lab.sim.cut(lab.port("node00000"));
    wait(15.0).await;
    assert_eq!(findings().await.outdated, Some(Outdated::Blind));
    assert!(lab.daemon.metrics().collect::<String>().contains("\nrsm_findings_current 0\n"));
    lab.sim.mend(lab.port("node00000"));
    wait(5.0).await;
    assert_alarms(&lab, &["warning: leaf002/3 <-> spine000/3 is missing"]);
}

#[tokio::test(start_paused = true)]
async fn no_old_snapshot_is_kept() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    wait(45.0).await;
    let old = Arc::downgrade(&lab.daemon.snapshot());
    lab.sim.cut(lab.port("leaf002/3"));
    wait(0.1).await;
    assert!(old.upgrade().is_none());
}

#[tokio::test(start_paused = true)]
async fn what_went_while_rsm_was_down_is_missed_for_as_long_as_nobody_says_otherwise() {
    let mut lab = Lab::up(shape("leaf-spine:8")).await;
    let records = Store::default();
    drop(watcher(&lab.sim, &records).await);
    lab.kill();
    lab.sim.power_off(lab.node("leaf005"));
    lab.sim.cut(lab.port("leaf002/5"));
    lab.sim.power_off(lab.node("node00031"));
    let mut config = Config::default();
    config.manager.sweep_interval = Some(std::time::Duration::from_secs(3600));
    config.counters.enabled = false;
    lab.restart(config.clone());
    wait(1.5).await;
    let uplink = "warning: spine000/3 <-> leaf002/5 is missing; it was found missing";
    let host = "warning: leaf007/4 <-> node00031 mlx5_0/1 is missing";
    for manager in [&lab.manager, &watcher(&lab.sim, &records).await] {
        let mut found = alarms(manager);
        found.sort();
        assert!(
            found.len() == 3 && found.iter().zip([LEAF_IS_LOST, host, uplink]).all(|(a, b)| a.starts_with(b)),
            "{found:#?}"
        );
    }
    wait(25.0 * 3600.0).await;
    assert_alarms(&lab, &[LEAF_IS_LOST, uplink]);

    assert_eq!(forget(&lab, "leaf005").await.cables.len(), 8);
    assert_alarms(&lab, &[uplink]);
    forget(&lab, "spine000/3").await;
    lab.restart(config);
    wait(1.5).await;
    let kinds: Vec<Kind> = lab.daemon.findings.latest().unwrap().findings.iter().map(|it| it.finding.kind).collect();
    assert!(!kinds.contains(&Kind::MissingCable), "{kinds:?}");
    assert!(lab.daemon.answer(Request::Forget { target: "leaf001".into(), reason: None }).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_standby_misses_what_the_master_missed_and_forgets_what_it_forgot() {
    let (lab, early) = pair("leaf-spine:8").await;
    lab.sim.power_off(lab.node("leaf005"));
    lab.sim.power_off(lab.node("leaf006"));
    wait(1.0).await;
    forget(&lab, "leaf006").await;
    let late = Manager::start(&lab.sim, Some("node00009"), Mode::Manage, Config::default(), Store::default());
    wait(15.0).await;
    assert!(early.daemon.answer(Request::Forget { target: "leaf005".into(), reason: None }).await.is_err());
    lab.kill();
    wait(15.0).await;
    assert_alarms(&early, &[LEAF_IS_LOST]);
    assert_alarms(&late, &[LEAF_IS_LOST]);
}

#[tokio::test(start_paused = true)]
async fn a_standby_misses_the_leaf_that_took_the_master_with_it() {
    let (lab, standby) = pair("leaf-spine:8").await;
    lab.sim.power_off(lab.node("leaf000"));
    wait(15.0).await;
    assert_alarms(&standby, &["error: the switch leaf000 is missing, which cuts off 4 servers (node[00000-00003])"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_switch_in_the_same_place_is_expected_to_get_every_cable() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    lab.sim.power_off(lab.node("leaf005"));
    wait(600.0).await;
    let forgotten = [lab.port("leaf005/2"), lab.port("leaf005/8")];
    for &port in forgotten.iter() {
        lab.sim.cut(port);
    }
    lab.sim.replace_node(lab.node("leaf005"));
    wait(2.0).await;
    let mut found = alarms(&lab);
    found.sort();
    assert!(
        found.len() == 2 && found[0].starts_with("warning: leaf005/2 <-> node00021 mlx5_0/1 is missing"),
        "{found:#?}"
    );
    assert!(found[1].contains("leaf005/8") && found[1].contains("spine003/6"), "{found:#?}");
    lab.sim.mend(lab.port("leaf005/2"));
    lab.sim.mend(lab.port("leaf005/8"));
    wait(2.0).await;
    assert_alarms(&lab, &[]);
}

#[tokio::test(start_paused = true)]
async fn servers_that_keep_an_adapter_or_were_off_already_are_not_said_to_be_cut_off() {
    let mut blueprint = shape("leaf-spine:8");
    spec(&mut blueprint, "node00020").description = "node00010 mlx5_1".into();
    let lab = Lab::up(blueprint).await;
    lab.sim.power_off(lab.node("node00023"));
    wait(600.0).await;
    lab.sim.power_off(lab.node("leaf005"));
    wait(2.0).await;
    let cut_off = "2 servers (node[00021-00022]) and some adapters of 1 server (node00010);";
    assert_alarms(&lab, &[&format!("error: the switch leaf005 is missing, which cuts off {cut_off}")]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_out_of_reach_is_put_down_to_the_switches_at_its_edge() {
    let lab = Lab::up(shape("fat-tree:4")).await;
    lab.sim.power_off(lab.node("spine02-00"));
    lab.sim.power_off(lab.node("spine02-01"));
    wait(2.0).await;
    let found = alarms(&lab);
    assert_eq!(found.len(), 2, "{found:#?}");
    assert!(found[0].contains("with 2 switches behind it") && found[0].contains("4 servers (node[00008-00011])"));
    assert!(found[1].contains("cuts off only servers that are listed"), "{found:#?}");
}

#[tokio::test(start_paused = true)]
async fn the_records_of_version_1_open_whole() {
    let folder = tempfile::tempdir().unwrap();
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/state-v1");
    for (sample, file) in [("cabling", "cabling"), ("missing", "missing"), ("routing-with-drains", "routing")] {
        std::fs::copy(format!("{samples}/{sample}.json"), folder.path().join(format!("{file}.json"))).unwrap();
    }
    // When they were saved, leaf003 had gone and spine001 was in maintenance.
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    for name in ["leaf002", "leaf003", "spine001"] {
        sim.power_off(sim.node(name).unwrap());
    }
    let manager = Manager::start(&sim, None, Mode::Manage, Config::default(), Store::open(folder.path().into()));
    wait(2.0).await;
    let mut found = alarms(&manager);
    found.sort();
    assert!(found.len() == 2 && found[0].contains("leaf002") && found[0].contains("was found missing"), "{found:#?}");
    assert!(found[1].contains("node[00006-00007]") && found[1].contains("went down"), "{found:#?}");
    let drains = ask::<Status>(&manager, Request::Status).await.drains;
    assert_eq!((drains[0].by.as_deref(), drains[0].reason.as_deref()), (Some("root"), Some("a fan")));
}

#[tokio::test(start_paused = true)]
async fn counters_are_called_unreadable_only_after_they_were_asked_for() {
    let says = |manager: &Manager, words: &str| {
        manager.daemon.findings.latest().unwrap().findings.iter().any(|it| it.finding.message.starts_with(words))
    };
    let (_lab, standby) = pair("leaf-spine:4").await;
    wait(2.0).await;
    assert!(says(&standby, "the counters have not been read yet") && !says(&standby, "no counters could be read"));
    doctor(&standby).await;
    wait(2.0).await;
    assert!(!says(&standby, "the counters have not been read yet"));

    // No manager has brought this fabric up, so the watcher's polls reach no port.
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let watcher = Manager::start(&sim, None, Mode::Watch, Config::default(), Store::default());
    wait(10.0).await;
    assert!(says(&watcher, "no counters could be read"));
}
