//! What happened last night is on record, and so is what is not.

use std::fs;
use std::path::Path;
use std::time::Duration;

use mad_wire::{LinkWidth, PortNum};
use simfabric::{Counter, PortRef, Sim};
use sm_api::{EventFilter, Events, Lapse, Moment, Request, Scope, Status, Timeline};
use sm_config::Config;
use sm_daemon::history::Place;
use sm_daemon::{Mode, Store};

use crate::counters::ask;
use crate::lab::{Manager, shape, wait};

fn start_with(sim: &Sim, host: &str, mode: Mode, place: Place, config: Config) -> Manager {
    let manager = Manager::start(sim, Some(host), mode, config, Store::default());
    manager.daemon.history.keep_in(place);
    manager
}

async fn master(sim: &Sim, place: Place) -> Manager {
    let manager = start_with(sim, "node00000", Mode::Manage, place, Config::default());
    wait(5.0).await;
    manager
}

/// Without the dropped tasks' last writes, as after `kill -9`.
async fn kill(manager: Manager) {
    drop(manager);
    wait(0.1).await;
}

fn scope(node: &str) -> Scope {
    let node = if node.is_empty() { None } else { Some(node.into()) };
    Scope { node, ..Scope::default() }
}

async fn timeline(manager: &Manager, node: &str) -> Timeline {
    ask(manager, Request::Timeline(scope(node))).await
}

async fn events(manager: &Manager, kind: &str, node: &str) -> Vec<sm_api::Event> {
    let filter =
        EventFilter { scope: scope(node), kinds: vec![kind.into()], severity: None, last: 20_000, after: None };
    ask::<Events>(manager, Request::FindEvents(filter)).await.events
}

async fn lapses(manager: &Manager) -> Vec<Lapse> {
    timeline(manager, "").await.unrecorded.iter().map(|gap| gap.reason).collect()
}

async fn problems(manager: &Manager) -> Vec<String> {
    let kinds = ask::<Status>(manager, Request::Status).await.problems.into_iter().map(|problem| problem.kind);
    kinds.filter(|kind| kind.starts_with("history")).collect()
}

fn file_in(folder: &Path) -> Place {
    Place::in_folder(&folder.join("state"))
}

#[tokio::test(start_paused = true)]
async fn a_server_that_died_before_a_restart_is_found_by_its_name() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let folder = tempfile::tempdir().unwrap();
    let first = master(&sim, file_in(folder.path())).await;
    let host = sim.node("node00005").unwrap();
    sim.set_description(host, "MT4123 ConnectX6 Mellanox Technologies");
    sim.add_errors(sim.port("leaf002/2").unwrap(), Counter::RcvErrors, 2);
    wait(40.0).await;
    sim.power_off(host);
    wait(20.0).await;
    kill(first).await;
    wait(600.0).await;

    let second = master(&sim, file_in(folder.path())).await;
    let past = timeline(&second, "node00005").await;
    assert_eq!((past.nodes[0].port.guid, past.nodes[0].present), (host, false));
    let seen: Vec<_> = past.events.iter().map(|event| (&*event.kind, event.number)).collect();
    assert_eq!(seen, [("link_errors", 0), ("link_down", 0), ("node_gone", 0)]);
    assert_eq!(past.errors[0].port.to_string(), "leaf002/2");
    assert_eq!(lapses(&second).await, [Lapse::NotBegun, Lapse::NotRunning]);
    assert_eq!(events(&second, "link_down", "leaf002/2").await.len(), 1);
    assert_eq!(events(&second, "link_down", "leaf002/1").await.len(), 0);
    for wrong in ["node00099", "leaf002/9"] {
        assert!(second.daemon.answer(Request::Timeline(scope(wrong))).await.is_err(), "{wrong}");
    }
    let lately = Scope { since: Some(Moment::Ago(Duration::from_secs(3))), ..scope("node00005") };
    let lately: Timeline = ask(&second, Request::Timeline(lately)).await;
    assert_eq!((lately.events.len(), lately.unrecorded.len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_node_among_too_many_to_list_still_has_its_events() {
    let sim = Sim::new(&shape("leaf-spine:16"), 1);
    let manager = master(&sim, Place::Memory).await;
    let watcher = start_with(&sim, "node00001", Mode::Watch, Place::Memory, Config::default());
    wait(5.0).await;
    let names: Vec<String> = (20..120).map(|number| format!("node{number:05}")).collect();
    for name in &names {
        sim.power_off(sim.node(name).unwrap());
    }
    wait(15.0).await;
    for manager in [&manager, &watcher] {
        assert!(manager.events("link_down").len() < names.len());
        for name in &names {
            for kind in ["link_down", "node_gone"] {
                let found = events(manager, kind, name).await;
                assert!(found.len() == 1 && found[0].ports.iter().any(|port| port.node.starts_with(name)), "{name}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_watcher_and_a_standby_see_what_the_master_does_and_say_what_they_miss() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let mut preferred = Config::default();
    preferred.manager.priority = 5;
    let master = start_with(&sim, "node00000", Mode::Manage, Place::Memory, preferred);
    wait(5.0).await;
    let [watcher, standby] = [("node00002", Mode::Watch), ("node00004", Mode::Manage)]
        .map(|(host, mode)| start_with(&sim, host, mode, Place::Memory, Config::default()));
    let port = sim.port("leaf003/3").unwrap();
    wait(15.0).await;
    sim.cut(port);
    wait(15.0).await;
    sim.mend(port);
    sim.degrade(port, LinkWidth::from_lanes(1), None);
    sim.set_sma_dead(sim.node("node00003").unwrap(), true);
    wait(120.0).await;
    for manager in [&master, &watcher, &standby] {
        // The host that only hangs has not lost its link.
        for kind in ["link_down", "link_up", "link_slower"] {
            assert_eq!((events(manager, kind, "leaf003/3").await.len(), manager.events(kind).len()), (1, 1), "{kind}");
        }
        let slower = events(manager, "link_slower", "").await.remove(0).fields;
        assert_eq!([&slower["before"]["lanes"], &slower["after"]["lanes"]], [4, 1]);
    }
    assert_eq!(lapses(&master).await, [Lapse::NotBegun]);
    assert_eq!(lapses(&watcher).await, [Lapse::NotBegun]);
    assert_eq!(lapses(&standby).await, [Lapse::NotBegun, Lapse::Standby]);

    sim.cut(sim.port("node00002").unwrap());
    wait(120.0).await;
    assert_eq!(lapses(&watcher).await, [Lapse::NotBegun, Lapse::Blind]);
}

#[tokio::test(start_paused = true)]
async fn errors_and_traffic_add_up_to_what_the_devices_counted() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let port = sim.port("node00003").unwrap();
    sim.add_errors(port, Counter::RcvErrors, 7);
    let manager = master(&sim, Place::Memory).await;
    sim.set_traffic(port, 1e9);
    for _ in 0..40 {
        sim.add_errors(sim.peer(port).unwrap(), Counter::SymbolErrors, 1000);
        wait(45.0).await;
    }
    sim.set_traffic(port, 0.0);
    wait(1800.0).await;

    // The errors from before the first reading are of unknown age, and the others are at the far end.
    let past = timeline(&manager, "node00003").await;
    assert_eq!(Vec::from_iter(past.errors.iter().map(|port| port.port.to_string())), ["leaf001/2"]);
    assert_eq!(past.errors[0].total.errors, [("SymbolErrorCounter".into(), 40_000)].into());
    assert_eq!(past.errors[0].series.iter().map(|step| step.errors["SymbolErrorCounter"]).sum::<u64>(), 40_000);
    let total = &past.traffic.ports[0].total;
    let series = &past.traffic.ports[0].series.xmit_bytes_per_second;
    let sent = f64::from(total.xmit_bytes_per_second.unwrap()) * total.seconds_read;
    assert!((sent / 1.8e12 - 1.0).abs() < 0.03 && (3550.0..3610.0).contains(&total.seconds_read), "{total:?}");
    assert!((series[3].unwrap() / 1e9 - 1.0).abs() < 0.002 && series[10] == Some(0.0), "{series:?}");
    assert_eq!(series.len(), past.traffic.from.len());

    // Forty readings had errors. The events come further and further apart, and leave none out.
    let told = events(&manager, "link_errors", "node00003").await;
    let counts: Vec<u64> = told.iter().map(|it| it.fields["errors"]["SymbolErrorCounter"].as_u64().unwrap()).collect();
    assert!((4..=5).contains(&counts.len()) && counts.iter().sum::<u64>() == 40_000, "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn errors_on_every_port_are_all_recorded_and_make_few_events() {
    let sim = Sim::new(&shape("leaf-spine:8"), 1);
    let manager = master(&sim, Place::Memory).await;
    let ports: Vec<PortRef> = sim.cables().into_iter().flat_map(|cable| cable.ends).collect();
    for &port in &ports {
        sim.set_rate(port, Counter::SymbolErrors, 2.0);
    }
    wait(280.0).await;
    let past = timeline(&manager, "").await;
    assert_eq!(past.errors.len() + past.errors_omitted, ports.len());
    assert!((21..=25).contains(&manager.events("link_errors").len()), "{:#?}", manager.events("link_errors"));
    for PortRef { node, port: PortNum(number) } in ports {
        assert!(!events(&manager, "link_errors", &format!("{node}/{number}")).await.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_port_that_was_not_read_is_not_called_quiet() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    sim.set_pma_dead(sim.node("node00003").unwrap(), true);
    let manager = master(&sim, Place::Memory).await;
    wait(700.0).await;
    let total = timeline(&manager, "node00003").await.traffic.ports.remove(0).total;
    assert_eq!((total.seconds_read, total.xmit_bytes_per_second), (0.0, None));
    manager.reconfigure(|config| config.counters.enabled = false).await.unwrap();
    wait(60.0).await;
    assert_eq!(lapses(&manager).await, [Lapse::NotBegun, Lapse::CountersOff]);
    manager.reconfigure(|config| config.history.enabled = false).await.unwrap();
    assert_eq!((lapses(&manager).await, events(&manager, "subnet_up", "").await.len()), (vec![Lapse::Off], 1));
}

#[tokio::test(start_paused = true)]
async fn a_folder_that_cannot_be_written_is_reported_and_caught_up_with() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("state"), "a file in the way").unwrap();
    let first = master(&sim, file_in(folder.path())).await;
    sim.cut(sim.port("leaf003/3").unwrap());
    sim.add_errors(sim.port("leaf001/1").unwrap(), Counter::SymbolErrors, 5);
    wait(60.0).await;
    assert_eq!(
        (problems(&first).await, lapses(&first).await),
        (vec!["history_not_saved".into()], vec![Lapse::Unreadable])
    );
    assert_eq!((events(&first, "link_down", "leaf003").await.len(), sim.check()), (1, Ok(())));

    fs::remove_file(folder.path().join("state")).unwrap();
    wait(15.0).await;
    assert_eq!((problems(&first).await.len(), lapses(&first).await), (0, vec![Lapse::NotBegun]));
    kill(first).await;
    let second = master(&sim, file_in(folder.path())).await;
    assert_eq!(events(&second, "link_down", "leaf003").await.len(), 1);
    assert_eq!(timeline(&second, "leaf001/1").await.errors[0].total.errors["SymbolErrorCounter"], 5);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_or_deleted_file_is_replaced_and_every_answer_says_so() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let folder = tempfile::tempdir().unwrap();
    let [file, aside] = ["history.sqlite", "history.sqlite.damaged"].map(|name| folder.path().join("state").join(name));
    for first_bad_byte in [0, 8192] {
        kill(master(&sim, file_in(folder.path())).await).await;
        let mut bytes = fs::read(&file).unwrap();
        bytes[first_bad_byte..].fill(0x55);
        fs::write(&file, &bytes).unwrap();
        let manager = master(&sim, file_in(folder.path())).await;
        assert_eq!(
            (problems(&manager).await, lapses(&manager).await[0]),
            (vec!["history_damaged".into()], Lapse::Damaged)
        );
        assert_eq!((fs::read(&aside).unwrap(), events(&manager, "subnet_up", "").await.len()), (bytes, 1));

        fs::remove_dir_all(folder.path().join("state")).unwrap();
        wait(15.0).await;
        assert_eq!(
            (problems(&manager).await.len(), lapses(&manager).await, file.exists()),
            (0, vec![Lapse::NotBegun], true)
        );
        kill(manager).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_finding_has_its_beginning_and_its_end_or_says_that_they_were_not_seen() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let folder = tempfile::tempdir().unwrap();
    let [old, new] = ["leaf001/3", "leaf003/3"].map(|name| sim.port(name).unwrap());
    sim.degrade(old, LinkWidth::from_lanes(1), None);
    let first = master(&sim, file_in(folder.path())).await;
    sim.degrade(new, LinkWidth::from_lanes(1), None);
    wait(60.0).await;
    sim.mend(old);
    wait(60.0).await;
    kill(first).await;
    wait(600.0).await;

    let second = master(&sim, file_in(folder.path())).await;
    let mut stood = Vec::new();
    for port in ["leaf001/3", "leaf003/3"] {
        let slow = timeline(&second, port).await.findings.into_iter().filter(|finding| finding.kind == "slow_link");
        stood.push(Vec::from_iter(slow.map(|it| (it.may_be_older, it.ended.is_some(), it.may_have_lasted))));
    }
    assert_eq!(stood, [vec![(true, true, false)], vec![(false, true, true), (true, false, false)]]);
}

#[tokio::test(start_paused = true)]
async fn a_job_has_the_faults_of_its_own_servers_and_routes() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let manager = master(&sim, Place::Memory).await;
    let port = sim.port("leaf003/3").unwrap();
    sim.flap(port);
    sim.add_errors(port, Counter::SymbolErrors, 5000);
    wait(60.0).await;
    for (hosts, is_concerned) in [("node0000[0-3]", false), ("node0000[4-7]", true)] {
        let job = Scope { hosts: Some(hosts.into()), ..Scope::default() };
        let past: Timeline = ask(&manager, Request::Timeline(job)).await;
        assert_eq!((past.has_faults(), !past.errors.is_empty()), (is_concerned, is_concerned), "{past:#?}");
    }
}

async fn past_of_job(manager: &Manager, hosts: &str) -> Timeline {
    ask(manager, Request::Timeline(Scope { hosts: Some(hosts.into()), ..Scope::default() })).await
}

#[tokio::test(start_paused = true)]
async fn a_job_has_the_loss_of_a_switch_that_its_routes_have_left() {
    // The hosts are in two pods, so their routes may cross any switch above the leaves of those.
    let sim = Sim::new(&shape("fat-tree:4"), 1);
    let manager = master(&sim, Place::Memory).await;
    let route = sim.route(sim.port("node00000").unwrap(), sim.port("node00004").unwrap()).unwrap();
    let core = route[route.len() / 2].node;
    sim.power_off(core);
    wait(20.0).await;
    sim.power_on(core);
    wait(20.0).await;
    let past = past_of_job(&manager, "node00000,node00004").await;
    let lost = past.findings.iter().find(|it| it.kind == "missing_cable" && it.ports[0].guid == core);
    assert!(lost.is_some_and(|it| it.message.ends_with("which cuts off no server")), "{past:#?}");
    assert!(!past_of_job(&manager, "node0000[0-1]").await.has_faults());
}

#[tokio::test(start_paused = true)]
async fn a_job_has_the_loss_of_an_adapter_whose_leaf_it_uses_no_more() {
    let sim = Sim::new(&shape("rails:2:4:2"), 1);
    let manager = start_with(&sim, "gpu000 mlx5_0", Mode::Manage, Place::Memory, Config::default());
    wait(5.0).await;
    sim.cut(sim.port("gpu005 mlx5_1").unwrap());
    wait(20.0).await;
    assert!(past_of_job(&manager, "gpu[001,005]").await.events.iter().any(|event| event.kind == "link_down"));
    assert!(!past_of_job(&manager, "gpu[001,002]").await.has_faults());
}

#[tokio::test(start_paused = true)]
async fn a_file_that_was_named_by_mistake_is_left_alone() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("rsm.toml");
    fs::write(&file, "version = 1\n").unwrap();
    let manager = master(&sim, Place::File(file.clone())).await;
    assert_eq!(problems(&manager).await, ["history_not_saved"]);
    assert_eq!(fs::read_to_string(file).unwrap(), "version = 1\n");
}
