//! What `status` and `doctor` say of managers that serve nobody, and of the manager's own past.

use mad_wire::smp::{PortInfo, SmState};
use mad_wire::{Attribute, Class, Method};
use simfabric::{Blueprint, Sim};
use sm_api::{Plan, Request, Status};
use sm_config::Config;
use sm_core::health::{Kind, Report, Severity};
use sm_daemon::{Command, Mode, Store};

use crate::counters::ask;
use crate::doctor::{doctor, expect, watcher};
use crate::lab::{Lab, Manager, shape, tampered, wait};

async fn faults(manager: &Manager) -> Vec<(Kind, String)> {
    let report: Report = ask(manager, Request::Doctor { cabling: false }).await;
    let faults = report.findings.into_iter().filter(|finding| finding.severity != Severity::Note);
    faults.map(|finding| (finding.kind, finding.message)).collect()
}

#[tokio::test(start_paused = true)]
async fn managers_are_counted() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let kinds = |report: Report| report.findings.iter().map(|finding| finding.kind).collect::<Vec<_>>();
    let unchecked = Kind::NotChecked;
    assert_eq!(kinds(doctor(&watcher(&sim).await).await), [Kind::NoManager, unchecked, unchecked, unchecked]);
    let lab = Lab::start(sim, Config::default());
    wait(2.0).await;
    let standby = Manager::start(&lab.sim, Some("node00005"), Mode::Manage, Config::default(), Store::default());
    wait(30.0).await;
    for manager in [&lab.manager, &standby] {
        // Only the master has read the multicast tables.
        let expected = if manager.daemon.state() == SmState::Master { vec![] } else { vec![Kind::NotChecked] };
        assert_eq!(kinds(doctor(manager).await), expected);
    }
    let mut config = Config::default();
    config.keys.sm_key.0 = 7;
    let _stranger = Manager::start(&lab.sim, Some("node00007"), Mode::Manage, config, Store::default());
    wait(30.0).await;
    let report = doctor(&watcher(&lab.sim).await).await;
    assert!(report.findings.iter().any(|finding| finding.kind == Kind::TwoMasters), "{:?}", report.findings);
}

#[tokio::test(start_paused = true)]
async fn back_to_back_hosts_hear_of_the_second_subnet() {
    let mut blueprint = Blueprint::default();
    let [a, b] = ["a", "b"].map(|name| blueprint.host(name, 2));
    blueprint.cable(a, b);
    blueprint.cable(a, b);
    let lab = Lab::start(Sim::new(&blueprint, 1), Config::default());
    wait(2.0).await;
    assert!(
        expect(&doctor(&lab).await, &[(Kind::NoManager, vec![])])
            .contains(":2 is cabled into a subnet that has no manager")
    );
}

#[tokio::test(start_paused = true)]
async fn a_successor_that_serves_nothing_is_found() {
    let mut config = Config::default();
    config.manager.priority = 5;
    let lab = Lab::up_with(shape("leaf-spine:4"), config).await;
    // It answers SMInfo, but its Sets of PortInfo and its SA's replies are lost.
    let wire = tampered(lab.sim.attach(Some("node00005"), None).unwrap(), |mad| {
        mad.class() != Class::SubnAdm && (mad.method(), mad.attribute_id()) != (Method::Set, PortInfo::ID)
    });
    let _successor = Manager::start_on(wire, Mode::Manage, Config::default(), Store::default());
    wait(2.0).await;
    assert_eq!(faults(&lab).await, []);
    lab.daemon.command(Command::Handover).await.unwrap();
    wait(5.0).await;
    let found = faults(&lab).await;
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.0)), [Kind::SaNotServing, Kind::WrongSmLid], "{found:?}");
    assert!(found[0].1.contains("node00005 mlx5_0/1 is master, but its SA does not answer"), "{found:?}");
}

#[tokio::test(start_paused = true)]
async fn a_second_subnet_of_this_host_is_reported_until_it_has_a_manager_and_when_that_has_gone() {
    let mut blueprint = Blueprint::default();
    for (number, adapter) in ["head mlx5_0", "head mlx5_1"].into_iter().enumerate() {
        let switch = blueprint.switch(&format!("sw{number}"), 4);
        for host in [blueprint.host(adapter, 1), blueprint.host(&format!("node{number} mlx5_0"), 1)] {
            blueprint.cable(host, switch);
        }
    }
    let sim = Sim::new(&blueprint, 1);
    let start = |adapter| Manager::start(&sim, Some(adapter), Mode::Manage, Config::default(), Store::default());
    let first = start("head mlx5_0");
    let said = async || {
        wait(6.0).await;
        let status: Status = ask(&first, Request::Status).await;
        let problems = Vec::from_iter(status.problems.into_iter().map(|problem| (Kind::NoManager, problem.message)));
        assert_eq!(problems, faults(&first).await);
        problems.into_iter().map(|problem| problem.1).collect::<String>()
    };
    assert_eq!(said().await, "this host's port mlx5_1:1 is cabled into a subnet that has no manager");
    let second = start("head mlx5_1");
    assert_eq!(said().await, "");
    second.kill();
    assert!(said().await.contains("mlx5_1:1 is cabled into a subnet whose manager, at LID"));
}

#[tokio::test(start_paused = true)]
async fn adopted_and_repaired_routes_are_not_passed_off_as_an_engines() {
    let mut lab = Lab::up(shape("leaf-spine:4")).await;
    let routing = async |lab: &Lab| {
        let routing = ask::<Status>(lab, Request::Status).await.routing.unwrap();
        let plan: Plan = ask(lab, Request::Plan { without: Vec::new(), engines: None }).await;
        assert_eq!((&plan.engine, &plan.reason), (&routing.engine, &routing.reason));
        format!("{}: {}", routing.engine, routing.reason)
    };
    assert!(routing(&lab).await.starts_with("auto: D-mod-K"));
    lab.sim.cut(lab.trunks("leaf001")[0]);
    wait(1.0).await;
    assert!(routing(&lab).await.starts_with("auto: routes that were repaired after they were made (D-mod-K"));

    let mut config = Config::default();
    config.routing.engines = vec![sm_routing::Engine::FatTree];
    lab.restart(config);
    wait(1.0).await;
    assert_eq!(routing(&lab).await, "adopted: adopted the tables that the switches held at the takeover");
    lab.sim.cut(lab.trunks("leaf002")[0]);
    wait(1.0).await;
    assert!(routing(&lab).await.ends_with("at the takeover, with repairs since"));
}

#[tokio::test(start_paused = true)]
async fn a_light_sweep_shows_in_the_status_and_is_not_counted_among_the_others() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    wait(25.0).await;
    let first = lab.daemon.published.last_light_sweep().unwrap();
    wait(10.0).await;
    let status: Status = ask(&lab, Request::Status).await;
    let sweep = status.last_sweep.unwrap();
    assert!(lab.daemon.published.last_light_sweep().unwrap() > first);
    assert!(sweep.number == 1 && status.last_light_sweep_age_seconds.unwrap() < sweep.age_seconds);
}
