//! One job's view has the faults on its routes and no others.

use std::collections::BTreeSet;
use std::time::Duration;

use mad_wire::LinkWidth;
use simfabric::{Counter, PortRef};
use sm_api::{Polled, PortAction, RefusalKind, Request, Servers};
use sm_core::health::{Job, Kind, Report, Severity};
use sm_daemon::{Mode, Store};

use crate::counters::{ask, poll};
use crate::doctor::{doctor, watcher};
use crate::lab::{Lab, Manager, id, shape, wait};

async fn report(manager: &Manager, hosts: &str) -> Report {
    poll(manager).await;
    wait(2.0).await;
    poll(manager).await;
    ask(manager, Request::JobDoctor { hosts: hosts.into(), cabling: false }).await
}

fn faults(report: &Report) -> Vec<Kind> {
    report.findings.iter().filter(|finding| finding.severity != Severity::Note).map(|finding| finding.kind).collect()
}

/// The ports by which the simulator itself forwards between these hosts.
fn used(lab: &Lab, hosts: &[&str]) -> BTreeSet<PortRef> {
    let hosts: Vec<PortRef> = hosts.iter().map(|name| lab.port(name)).collect();
    let routes = lab.routes().into_iter().filter(|((from, to), _)| hosts.contains(from) && hosts.contains(to));
    routes.flat_map(|(_, ports)| ports).chain(hosts.iter().copied()).collect()
}

#[tokio::test(start_paused = true)]
async fn the_routes_are_those_that_packets_take_also_beside_another_manager() {
    for name in ["fat-tree:4", "random:9:3"] {
        let lab = Lab::up(shape(name)).await;
        let hosts = ["node00000", "node00003", "node00004", "node00009", "node00014"];
        let wanted: BTreeSet<_> = used(&lab, &hosts).into_iter().map(id).collect();
        for manager in [&lab.manager, &watcher(&lab.sim).await] {
            let job: Job = ask(manager, Request::Job { hosts: hosts.join(",") }).await;
            assert_eq!((job.routes, job.unread_routes, job.broken_routes), (20, 0, 0));
            assert_eq!(job.scope.unwrap().sending, wanted);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_fault_counts_if_it_is_on_the_routes_or_holds_them_up() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    let list = "node[00000,00004]";
    lab.sim.degrade(lab.port("leaf005/6"), LinkWidth::from_lanes(1), None);
    lab.sim.cut(lab.port("node00002"));
    wait(20.0).await;
    let clean = report(&lab, list).await;
    assert!(faults(&clean).is_empty() && clean.job.unwrap().findings_elsewhere >= 2);

    // The job waits at a spine, because another job's server on the next leaf takes data too slowly.
    let route = lab.sim.route(lab.port("node00000"), lab.port("node00004")).unwrap();
    for port in [route[route.len() - 2], lab.sim.peer(lab.port("node00006")).unwrap()] {
        lab.sim.set_rate(port, Counter::XmitWait, 9e7);
    }
    lab.sim.set_rate(lab.port("node00000"), Counter::SymbolErrors, 50.0);
    wait(10.0).await;
    assert_eq!(faults(&report(&lab, list).await), [Kind::LinkErrors, Kind::Congestion]);
}

#[tokio::test(start_paused = true)]
async fn routes_that_share_an_uplink_are_crowded() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    let job = async |hosts: &str| ask::<Job>(&lab, Request::Job { hosts: hosts.into() }).await;
    assert_eq!(job("node[00000-00031]").await.crowded_links, 0);
    for port in ["leaf001/5", "leaf001/6", "leaf001/7"] {
        lab.sim.cut(lab.port(port));
    }
    wait(20.0).await;
    // Four servers send to four others over one cable, and each has seven routes on its own link.
    let worst = job("node[00000-00007]").await.crowded.remove(0);
    assert_eq!((worst.routes, worst.crowding), (16, 2.29));
    assert_eq!(faults(&report(&lab, "node[00000-00007]").await), [Kind::MissingCable; 3]);
    assert_eq!(faults(&report(&lab, "node[00004-00007]").await), []);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_has_gone_is_a_fault_and_a_misspelt_one_is_wrong_usage() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    wait(5.0).await;
    lab.sim.cut(lab.port("node00005"));
    wait(5.0).await;
    assert_eq!(faults(&report(&lab, "NODE0000[4-6]").await), [Kind::MissingServer, Kind::MissingCable]);
    let refusal = lab.daemon.answer(Request::Job { hosts: "node00004,ndoe00006".into() }).await.unwrap_err();
    assert!(refusal.kind == RefusalKind::Usage && refusal.message.ends_with("node00006"), "{refusal}");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_has_gone_is_still_known_after_a_restart() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    let records = Store::default();
    drop(crate::standing::watcher(&lab.sim, &records).await);
    lab.sim.cut(lab.port("node00005"));
    wait(5.0).await;
    let watcher = crate::standing::watcher(&lab.sim, &records).await;
    assert_eq!(faults(&report(&watcher, "node0000[4-6]").await), [Kind::MissingServer, Kind::MissingCable]);
    let listed: Servers = ask(&watcher, Request::Servers { list: Some("node0000[4-5]".into()) }).await;
    let listed = Vec::from_iter(listed.servers.iter().map(|it| (it.name.as_deref().unwrap(), it.adapters)));
    assert_eq!(listed, [("node00004", 1), ("node00005", 0)]);
    assert!(watcher.daemon.answer(Request::Servers { list: Some("node00099".into()) }).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn where_a_pass_is_slow_only_the_job_is_read_again() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    let request = |hosts: Option<&str>| Request::PollSparingly { hosts: hosts.map(Into::into), since: Duration::ZERO };
    wait(5.0).await;
    let all: Polled = ask(&lab, request(Some("node0000[0-1]"))).await;
    assert_eq!((all.ports, all.age_of_others), (2 * lab.sim.cables().len(), None));

    lab.sim.set_delay(None, Duration::from_millis(50)..=Duration::from_millis(50));
    wait(70.0).await;
    lab.sim.add_errors(lab.port("node00001"), Counter::SymbolErrors, 5000);
    // The two servers, and the eight ports of their leaf.
    let job: Polled = ask(&lab, request(Some("node0000[0-1]"))).await;
    assert!(job.ports == 10 && job.age_of_others.is_some_and(|age| age.as_secs() <= 35), "{job:?}");
    let report = ask(&lab, Request::JobDoctor { hosts: "node0000[0-1]".into(), cabling: false }).await;
    assert_eq!(faults(&report), [Kind::LinkErrors]);
    assert_eq!(ask::<Polled>(&lab, request(None)).await.ports, 0);

    // With no polls in the background, there is nothing to go by.
    lab.reconfigure(|config| config.counters.enabled = false).await.unwrap();
    assert_eq!(ask::<Polled>(&lab, request(None)).await.ports, all.ports);
}

async fn drain(lab: &Lab, target: &str) {
    lab.daemon.answer(Request::Drain { target: target.into(), reason: None, force: true }).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_rail_that_is_out_of_service_is_a_fault_for_the_jobs_that_lack_it() {
    let lab = Lab::up(shape("rails:3:4:2")).await;
    wait(5.0).await;
    drain(&lab, "unit1-rail0").await;
    assert_eq!(faults(&report(&lab, "gpu[000-007]").await), []);

    // The leaf is in maintenance, and still the only way to its servers.
    lab.sim.degrade(lab.port("unit1-rail0/1"), LinkWidth::from_lanes(1), None);
    wait(5.0).await;
    assert_eq!(faults(&report(&lab, "gpu[000-007]").await), [Kind::SlowLink]);

    lab.sim.power_off(lab.node("unit1-rail0"));
    wait(5.0).await;
    let cut_off = report(&lab, "gpu[003-004]").await;
    assert_eq!(faults(&cut_off), [Kind::MissingCable]);
    assert!(cut_off.findings[0].message.ends_with("but the job lacks gpu004 mlx5_0"), "{:?}", cut_off.findings[0]);
    assert!(report(&lab, "gpu[000-003,008-011]").await.is_healthy() && doctor(&lab).await.is_healthy());

    let disable = Request::Port { port: "unit2-rail1/4".into(), action: PortAction::Disable, force: true };
    lab.daemon.answer(disable).await.unwrap();
    wait(5.0).await;
    assert_eq!(faults(&report(&lab, "gpu[010-011]").await), [Kind::OutOfService]);
    assert!(report(&lab, "gpu[008-010]").await.is_healthy() && doctor(&lab).await.is_healthy());
    // This one has never seen the cable.
    let watcher = Manager::start(&lab.sim, Some("gpu001 mlx5_0"), Mode::Watch, Default::default(), Store::default());
    wait(2.0).await;
    assert_eq!(faults(&report(&watcher, "gpu[010-011]").await), [Kind::MissingRail]);
}

#[tokio::test(start_paused = true)]
async fn a_servers_cable_that_was_drained_and_pulled_is_still_a_fault_for_its_job() {
    let lab = Lab::up(shape("rails:1:2:2")).await;
    wait(5.0).await;
    drain(&lab, "gpu001 mlx5_1").await;
    lab.sim.cut(lab.port("gpu001 mlx5_1"));
    wait(5.0).await;
    assert!(doctor(&lab).await.is_healthy());
    assert_eq!(faults(&report(&lab, "gpu[000-001]").await), [Kind::MissingCable]);
}

#[tokio::test(start_paused = true)]
async fn the_doctor_brings_on_an_examination_only_if_it_finds_something_new() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    report(&lab, "node0000[0-1]").await;
    wait(3.0).await;
    let examined = || lab.daemon.findings.latest().unwrap();
    let before = examined();
    ask::<Report>(&lab, Request::Doctor { cabling: false }).await;
    wait(3.0).await;
    assert!(std::sync::Arc::ptr_eq(&before, &examined()));
}
