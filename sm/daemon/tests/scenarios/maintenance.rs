//! Whole switches and ranges are drained in one step, with who and why, and raise no alarm while they are away.

use mad_wire::LinkWidth;
use sm_api::{DrainRecord, Refusal, Request, Serviced, Status};
use sm_config::Config;
use sm_core::drains::{Drain, Drainer, Release};
use sm_core::health::Severity;
use sm_daemon::{Command, Store};

use crate::counters::ask;
use crate::doctor::doctor;
use crate::lab::{Lab, Manager, id, shape, wait};
use crate::standing::{assert_alarms, pair, watcher};

async fn send(manager: &Manager, request: Request) -> Result<Serviced, Refusal> {
    let reply = manager.daemon.answer(request).await?;
    wait(1.5).await;
    Ok(serde_json::from_str(reply.get()).unwrap())
}

async fn drain(manager: &Manager, target: &str, force: bool) -> Result<Serviced, Refusal> {
    send(manager, Request::Drain { target: target.into(), reason: Some("a fan".into()), force }).await
}

async fn release(manager: &Manager, target: &str) -> Serviced {
    send(manager, Request::Release { target: target.into(), reason: None }).await.unwrap()
}

async fn drains(manager: &Manager) -> Vec<DrainRecord> {
    ask::<Status>(manager, Request::Status).await.drains
}

fn loads(lab: &Lab, switch: &str) -> Vec<bool> {
    let mut ports = lab.trunks(switch);
    ports.sort();
    ports.into_iter().map(|port| lab.load(port) > 0).collect()
}

#[tokio::test(start_paused = true)]
async fn a_spine_is_drained_replaced_and_released_with_no_alarm_and_no_lost_route() {
    let (lab, standby) = pair("leaf-spine:8").await;
    assert_eq!(drain(&lab, "spine002", false).await.unwrap().cables.len(), 8);
    assert_eq!(loads(&lab, "spine002"), [false; 8]);
    lab.assert_sound();
    let routes = lab.routes();
    lab.sim.power_off(lab.node("spine002"));
    assert_eq!(lab.routes(), routes);
    wait(15.0).await;
    assert_alarms(&lab, &[]);
    assert_alarms(&standby, &[]);
    assert!(doctor(&lab).await.is_healthy());

    lab.kill();
    wait(15.0).await;
    let [record] = &drains(&standby).await[..] else { panic!() };
    assert!(record.away && record.by.is_some() && record.time.is_some() && !record.automatic, "{record:?}");
    assert_eq!((record.name.as_str(), record.reason.as_deref()), ("spine002", Some("a fan")));
    lab.sim.degrade(lab.port("spine002/3"), LinkWidth::from_lanes(1), None);
    lab.sim.replace_node(lab.node("spine002"));
    wait(5.0).await;
    assert_eq!(loads(&lab, "spine002"), [false; 8]);
    assert_alarms(&standby, &[]);
    // The new one is in maintenance too.
    lab.sim.power_off(lab.node("spine002"));
    wait(5.0).await;
    assert_alarms(&standby, &[]);
    lab.sim.power_on(lab.node("spine002"));
    for _ in 0..3 {
        lab.sim.flap(lab.port("spine002/1"));
        wait(2.0).await;
    }

    release(&standby, "spine002").await;
    assert!(drains(&standby).await.is_empty() && standby.daemon.snapshot().avoid.drained.is_empty());
    assert!(loads(&lab, "spine002")[0]);
    assert_eq!(lab.sim.check(), Ok(()));
    wait(40.0).await;
    assert_alarms(&standby, &["warning: leaf002/7 <-> spine002/3 runs at 1x"]);
}

#[tokio::test(start_paused = true)]
async fn a_leaf_needs_force_and_hides_no_other_fault() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    let refusal = drain(&lab, "leaf005", false).await.unwrap_err().message;
    assert!(refusal.contains("4 servers (node[00020-00023])") && drains(&lab).await.is_empty(), "{refusal}");
    assert!(drain(&lab, "leaf005", true).await.unwrap().notes[0].message.contains("node[00020-00023]"));
    lab.assert_sound();
    lab.sim.power_off(lab.node("leaf005"));
    wait(5.0).await;
    assert_alarms(&lab, &[]);
    lab.sim.power_off(lab.node("spine001"));
    wait(5.0).await;
    assert_alarms(&lab, &["error: the switch spine001 is missing"]);
    // A switch can be put in maintenance after it has failed, and its alarm comes back if it is released too soon.
    drain(&lab, "spine001", false).await.unwrap();
    assert_alarms(&lab, &[]);
    release(&lab, "leaf005").await;
    assert_alarms(&lab, &["error: the switch leaf005 is missing"]);
    send(&lab, Request::Forget { target: "spine001".into(), reason: None }).await.unwrap();
    assert!(drains(&lab).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn ranges_overlap_and_the_last_spine_is_not_drained_unasked() {
    let mut lab = Lab::up(shape("leaf-spine:8")).await;
    drain(&lab, "spine000/1-3,8", false).await.unwrap();
    assert_eq!(loads(&lab, "spine000"), [false, false, false, true, true, true, true, false]);
    release(&lab, "spine000/[1-3]").await;
    drain(&lab, "spine000", false).await.unwrap();
    lab.restart(Config::default());
    wait(2.0).await;
    assert!(release(&lab, "spine000").await.notes[0].message.contains("spine000/8 <-> leaf007/5 stays drained"));
    assert_eq!(loads(&lab, "spine000"), [true, true, true, true, true, true, true, false]);
    release(&lab, "spine000").await;
    assert!(drains(&lab).await.is_empty());

    for spine in ["spine000", "spine001", "spine002"] {
        drain(&lab, spine, false).await.unwrap();
    }
    assert!(drain(&lab, "spine003", false).await.unwrap_err().message.contains("drained already"));
    for wrong in ["spine003/7-9", "spine003/4-2", "spine003/0-2", "spine003/1-999", "spine003/", "spine009", ""] {
        assert_eq!(drain(&lab, wrong, true).await.unwrap_err().kind, sm_api::RefusalKind::Usage, "{wrong}");
    }
    assert_eq!(drains(&lab).await.len(), 3);
    lab.assert_sound();
}

#[tokio::test(start_paused = true)]
async fn a_hung_host_does_not_fail_the_drain_of_a_switch() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    lab.sim.set_hung(lab.node("node00017"), true);
    wait(30.0).await;
    assert!(!lab.is_up());
    drain(&lab, "spine001", false).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn rsm_releases_only_what_it_has_drained_itself() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    let port = lab.port("leaf002/5");
    let fabric = lab.daemon.snapshot().fabric.clone();
    let isolate = Command::Drain { drain: Drain::of_cable(&fabric, id(port), Drainer::Rsm, None, 1), force: false };
    let retry = Command::Release(Release::of_cable(&fabric, id(port), Drainer::Rsm, None));
    lab.daemon.command(isolate.clone()).await.unwrap();
    assert!(drains(&lab).await[0].automatic);
    lab.daemon.command(retry.clone()).await.unwrap();
    assert!(lab.load(port) > 0);
    lab.daemon.command(isolate.clone()).await.unwrap();
    drain(&lab, "spine000/3", false).await.unwrap();
    for command in [retry.clone(), isolate, retry] {
        lab.daemon.command(command).await.unwrap();
        assert_eq!(lab.load(port), 0);
    }
    assert!(matches!(&drains(&lab).await[..], [only] if !only.automatic));
}

#[tokio::test(start_paused = true)]
async fn a_watcher_marks_maintenance_without_a_set() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    let records = Store::default();
    let first = watcher(&lab.sim, &records).await;
    lab.sim.take_stats();
    assert!(!drain(&first, "leaf005", false).await.unwrap().moved_routes);
    let plain = Request::Drain { target: "leaf001/5".into(), reason: None, force: false };
    assert!(send(&first, plain).await.unwrap_err().message.contains("only the master"));
    assert_eq!(lab.sim.stats().sets, 0);
    drop(first);
    lab.sim.power_off(lab.node("leaf005"));
    let second = watcher(&lab.sim, &records).await;
    assert_alarms(&second, &[]);
    release(&second, "leaf005").await;
    assert_alarms(&second, &["error: the switch leaf005 is missing"]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_rail_leaf_is_one_error_and_none_in_maintenance() {
    let lab = Lab::up(shape("rails:3:4:4")).await;
    let leaf = lab.sim.peer(simfabric::PortRef::new(*lab.sim.hosts().last().unwrap(), 1)).unwrap().node;
    lab.sim.power_off(leaf);
    wait(5.0).await;
    assert_alarms(&lab, &["error: the switch "]);
    assert!(crate::standing::alarms(&lab)[0].contains("cuts off some adapters of 4 servers"));
    drain(&lab, &leaf.to_string(), false).await.unwrap();
    assert_alarms(&lab, &[]);
    lab.sim.cut(simfabric::PortRef::new(leaf, 1));
    lab.sim.replace_node(leaf);
    wait(5.0).await;
    assert_alarms(&lab, &[]);
}

#[tokio::test(start_paused = true)]
async fn events_are_notes_from_the_moment_of_the_drain_to_that_of_the_release() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    wait(5.0).await;
    let link_downs = || {
        let events = lab.daemon.events.after(0).into_iter().filter(|logged| logged.event.kind() == "link_down");
        Vec::from_iter(events.map(|logged| logged.level.severity()))
    };
    let target = || String::from("spine002");
    lab.daemon.answer(Request::Drain { target: target(), reason: None, force: false }).await.unwrap();
    lab.sim.cut(lab.port("spine002/1"));
    wait(5.0).await;
    lab.daemon.answer(Request::Release { target: target(), reason: None }).await.unwrap();
    lab.sim.cut(lab.port("spine002/2"));
    wait(5.0).await;
    assert_eq!(link_downs(), [Severity::Note, Severity::Warning]);
}

#[tokio::test(start_paused = true)]
async fn a_release_says_whether_it_has_ended_anything() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    for target in ["spine000", "spine000/1", "spine000/1-3"] {
        let done = release(&lab, target).await;
        assert!(done.message.ends_with("neither drained nor held, so there was nothing to release"), "{done:?}");
        assert!(!done.moved_routes && lab.events("port").is_empty());
    }
    drain(&lab, "spine000", false).await.unwrap();
    assert!(release(&lab, "leaf001").await.message.starts_with("leaf001 has no drain of its own"));
    assert_eq!(release(&lab, "spine000").await.message, "spine000 is released");

    for _ in 0..4 {
        lab.sim.flap(lab.port("spine001/2"));
        wait(2.0).await;
    }
    assert!(!lab.daemon.snapshot().avoid.held.is_empty());
    assert!(release(&lab, "spine001/2").await.message.ends_with("is released"));
}
