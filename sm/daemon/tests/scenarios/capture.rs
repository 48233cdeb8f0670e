//! Captures of simulated fabrics, and their twins. tests/system/test_capture.py does the like with ibsim and OpenSM.

use std::collections::BTreeSet;
use std::time::Duration;

use mad_capture::{Answer, Capture, Subject};
use mad_wire::smp::{PortInfo, SmState};
use mad_wire::{Key, Lid, LinkSpeed, LinkWidth, PortNum};
use simfabric::{Blueprint, Counter, Managers, PortRef, Quirk, Sim, Twin};
use sm_api::{CaptureOutcome, CaptureSummary, Captured, Request};
use sm_config::Config;
use sm_daemon::{Daemon, Mode, Settings, Store};

use crate::counters::ask;
use crate::host::Host;
use crate::lab::{Lab, Manager, shape, wait, with_partitions};

const DEFAULT: Request = Request::Capture { full: false, anonymize: false };

fn opened(Captured { summary, file }: Captured) -> (Capture, CaptureSummary) {
    (Capture::read(&file[..]).unwrap(), summary)
}

/// As `rsmctl capture` with no daemon.
async fn capture_from(sim: &Sim, host: Option<&str>, config: Config, request: Request) -> (Capture, CaptureSummary) {
    let daemon = Daemon::new(sim.attach(host, None).unwrap(), Mode::Watch, Settings::fixed(config), Store::default());
    let reply = daemon.answer(request).await.unwrap();
    daemon.client.close();
    opened(serde_json::from_str(reply.get()).unwrap())
}

fn text(capture: &Capture) -> String {
    capture.lines().collect::<Vec<_>>().join("\n")
}

fn in_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn twin_of(capture: &Capture, managers: Managers) -> Sim {
    Twin::new(capture.clone()).unwrap().start(managers)
}

fn tenants_and_qos() -> Config {
    let mut config = with_partitions("Default=0x7fff, ipoib : ALL=full ; a=5 : ALL_CAS=limited ;");
    config.qos = crate::devices::qos(0);
    config
}

/// All that a manager programs, as the simulator itself shows it.
fn held(sim: &Sim) -> Vec<String> {
    let mut lines = Vec::new();
    for port in sim.cables().into_iter().flat_map(|cable| cable.ends).collect::<BTreeSet<PortRef>>() {
        let maps: Vec<_> = (0..3).map(|input| sim.sl_to_vl(port, PortNum(input))).collect();
        let info = PortInfo { m_key: Key(0), ..sim.port_info(port) };
        let tables = (sim.pkeys(port), maps, sim.vl_arbitration(port), sim.alias_guids(port));
        lines.push(format!("{port} {} {info:?} {tables:?}", sim.description(port.node)));
    }
    for switch in sim.switches().into_iter().collect::<BTreeSet<_>>() {
        let tables = (sim.switch_info(switch), sim.lft(switch), sim.mft(switch, Lid::FIRST_MULTICAST));
        lines.push(format!("{switch} {tables:?}"));
    }
    lines
}

#[tokio::test(start_paused = true)]
async fn no_mode_sends_a_set_or_keeps_a_key() {
    const KEYS: [u64; 4] = [0x1122_3344_5566_7701, 0x1122_3344_5566_7702, 0x1122_3344_5566_7703, 0x1122_3344_5566_7704];
    let mut config = Config::default();
    config.keys.m_key = Key(KEYS[0]);
    config.keys.sm_key = Key(KEYS[1]);
    config.keys.cc_key = Key(KEYS[2]);
    config.keys.m_key_protection = 1;
    let lab = Lab::up_with(shape("leaf-spine:4"), config.clone()).await;
    lab.reconfigure(|config| config.keys.m_key = Key(KEYS[3])).await.unwrap();
    config.keys.m_key = Key(KEYS[3]);
    lab.sim.set_cc_key(lab.port("node00002"), Key(KEYS[2]));
    let standby = Manager::start(&lab.sim, Some("node00005"), Mode::Manage, config.clone(), Store::default());
    let watcher = Manager::start(&lab.sim, Some("node00006"), Mode::Watch, config.clone(), Store::default());
    wait(5.0).await;
    let states = [&lab.manager, &standby].map(|manager| manager.daemon.state());
    assert!(states.contains(&SmState::Master) && states.contains(&SmState::Standby));

    lab.sim.take_stats();
    let full = Request::Capture { full: true, anonymize: false };
    let mut captures = vec![capture_from(&lab.sim, Some("node00007"), config, full).await];
    for manager in [&lab.manager, &standby, &watcher] {
        captures.push(opened(ask(manager, DEFAULT).await));
    }
    assert_eq!((lab.sim.stats().sets, lab.sim.stats().pma_sets, lab.sim.violations()), (0, 0, Vec::new()));
    for (capture, summary) in captures {
        assert!(summary.complete && summary.exceptions.is_empty(), "{summary:?}");
        assert!(!text(&capture).contains("11223344556677"));
        let managers = capture.readings().filter(|reading| reading.question.subject() == Subject::SmInfo);
        assert_eq!((capture.m_keys, managers.count()), (8 + 6, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_twin_holds_and_answers_what_the_fabric_did() {
    let mut blueprint = shape("fat-tree:4");
    let switch = Sim::new(&blueprint, 1).switches()[0];
    blueprint.aggregation_node(switch);
    blueprint.node_mut(switch).device.pma_redirect = Some(77);
    let lab = Lab::up_with(blueprint, tenants_and_qos()).await;
    lab.sim.degrade(lab.port("node00004"), LinkWidth::from_lanes(1), Some(LinkSpeed::Fdr10));
    lab.sim.add_errors(lab.port("node00004"), Counter::SymbolErrors, 70_000);
    wait(1.0).await;
    for host in Host::several(&lab.sim, [1, 14]) {
        host.join_broadcast(0xffff).await.unwrap();
    }
    wait(1.0).await;
    lab.sim.enable_adaptive_routing(switch);
    assert!(!lab.sim.mft(lab.node("leaf00-00"), Lid::FIRST_MULTICAST).is_empty());

    let (real, summary) = capture_from(&lab.sim, Some("node00003"), Config::default(), DEFAULT).await;
    assert!(summary.complete && summary.exceptions.is_empty(), "{summary:?}");
    let twin = twin_of(&real, Managers::Present);
    assert_eq!(held(&twin), held(&lab.sim));
    assert!(twin.routes_adaptively(switch));
    for subject in [Subject::CableModule, Subject::BitErrors, Subject::FanSpeed, Subject::FecCounters] {
        assert!(real.readings().any(|reading| reading.question.subject() == subject), "{subject:?}");
    }
    let (again, _) = capture_from(&twin, None, Config::default(), DEFAULT).await;
    for (line, original) in again.lines().zip(real.lines()).skip(2) {
        assert_eq!(line, original);
    }
}

#[tokio::test(start_paused = true)]
async fn a_takeover_of_the_twin_sends_the_sets_of_the_real_one() {
    let lab = Lab::up_with(shape("fat-tree:4"), tenants_and_qos()).await;
    let (capture, _) = capture_from(&lab.sim, Some("node00003"), Config::default(), DEFAULT).await;
    lab.kill();
    wait(0.1).await;
    let twin = twin_of(&capture, Managers::Stopped);
    let mut ours = with_partitions("Default=0x7fff, ipoib : ALL=limited, SELF=full ; b=6 : ALL_CAS=full ;");
    ours.subnet.lmc = 1;
    lab.sim.take_stats();
    let real = Manager::start(&lab.sim, Some("node00003"), Mode::Manage, ours.clone(), Store::default());
    let rehearsed = Manager::start(&twin, None, Mode::Manage, ours, Store::default());
    wait(2.0).await;
    assert!(real.is_up() && rehearsed.is_up() && twin.stats().lft_sets > 0);
    assert_eq!((twin.stats().sets, twin.check(), twin.violations()), (lab.sim.stats().sets, Ok(()), Vec::new()));
    assert_eq!(held(&twin), held(&lab.sim));
}

#[tokio::test(start_paused = true)]
async fn refusals_silences_and_slow_answers_are_named_and_the_twin_repeats_the_first_two() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    lab.kill();
    lab.sim.add_quirk(lab.node("spine000"), Quirk::UnreadableLft);
    lab.sim.set_sma_dead(lab.node("node00007"), true);
    lab.sim.set_pma_dead(lab.node("leaf002"), true);
    lab.sim.set_delay(Some(lab.node("node00002")), Duration::from_millis(80)..=Duration::from_millis(80));
    let named = |summary: &CaptureSummary| {
        let found = summary.exceptions.iter().filter(|it| it.outcome != CaptureOutcome::Slow);
        let mut found: Vec<_> = found.map(|it| format!("{:?} {} {}", it.outcome, it.attribute, it.example)).collect();
        found.extend(summary.unreached.iter().map(ToString::to_string));
        found
    };
    let (capture, summary) = capture_from(&lab.sim, None, Config::default(), DEFAULT).await;
    let expected = ["Silent ClassPortInfo leaf002/0", "Refused LinearForwardingTable spine000/0", "leaf003/2"];
    assert_eq!((named(&summary), summary.complete), (expected.map(String::from).into(), false));
    for device in &capture.devices {
        let wanted = if device.guid == lab.node("node00002") { 80..90 } else { 0..1 };
        assert!(device.readings.iter().all(|reading| wanted.contains(&reading.slow_ms)), "{device:?}");
    }
    let twin = Twin::new(capture).unwrap();
    let gaps = twin.gaps(Managers::Stopped).join("\n");
    assert!(gaps.contains("behind 1 link") && gaps.contains("the tables that 1 node would not show"), "{gaps}");
    let (_, again) = capture_from(&twin.start(Managers::Stopped), None, Config::default(), DEFAULT).await;
    // What is routed by LID through the spine whose table is unknown is lost too.
    let again: Vec<_> = named(&again).into_iter().filter(|line| !line.starts_with("Silent GeneralInfo")).collect();
    assert_eq!(again, expected);
}

#[tokio::test(start_paused = true)]
async fn a_refused_forwarding_table_is_a_gap() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    lab.sim.add_quirk(lab.node("spine000"), Quirk::UnreadableLft);
    let (_, summary) = opened(ask(&lab, DEFAULT).await);
    assert!(!summary.complete && summary.exceptions.iter().all(|it| it.outcome == CaptureOutcome::Refused));
}

#[tokio::test(start_paused = true)]
async fn a_fabric_that_no_manager_has_touched_is_captured_and_comes_up_as_a_twin() {
    let (capture, summary) = capture_from(&Sim::new(&shape("ring:3"), 1), None, Config::default(), DEFAULT).await;
    assert!(summary.complete && summary.exceptions.iter().all(|it| it.outcome == CaptureOutcome::NotSent));
    assert!(capture.readings().any(|reading| reading.answer == Answer::Unsent));
    let lab = Lab::start(twin_of(&capture, Managers::Stopped), Config::default());
    wait(1.0).await;
    lab.assert_sound();
}

#[tokio::test(start_paused = true)]
async fn an_anonymous_capture_has_nothing_of_the_site_and_makes_the_same_fabric() {
    let mut blueprint = Blueprint::default();
    let leaves = ["MF0;acme-left:MQM8700/U1", "MF0;acme-right:MQM8700/U1"].map(|name| blueprint.switch(name, 4));
    blueprint.cable(leaves[0], leaves[1]);
    for server in ["orion17", "orion23"] {
        for (rail, leaf) in leaves.into_iter().enumerate() {
            let adapter = blueprint.host(&format!("{server} mlx5_{rail}"), 1);
            blueprint.node_mut(adapter).system_guid.0 ^= 0xabc << 20;
            blueprint.cable(adapter, leaf);
        }
    }
    let mut config = Config::default();
    config.subnet.prefix = Some(0x2001_0db8_1234_5678);
    let lab = Lab::up_with(blueprint.clone(), config).await;
    let (real, _) = opened(ask(&lab, DEFAULT).await);
    let (shared, summary) = opened(ask(&lab, Request::Capture { full: false, anonymize: true }).await);

    let mut originals = vec!["20010db812345678".to_owned(), in_hex(b"orion"), in_hex(b"acme"), in_hex(b"right")];
    for port in lab.sim.cables().into_iter().flat_map(|cable| cable.ends) {
        let guids = [port.node, lab.sim.port_guid(port), blueprint.node_mut(port.node).system_guid];
        // A line leaves out the zeros at an attribute's end.
        originals.extend(guids.map(|guid| format!("{:016x}", guid.0).trim_end_matches("00").to_owned()));
        originals.push(in_hex(lab.sim.serial(port).unwrap().as_bytes()));
    }
    let real_text = text(&real);
    let shared_text = text(&shared);
    for original in originals {
        assert!(real_text.contains(&original) && !shared_text.contains(&original), "{original}");
    }
    assert!(summary.anonymized && shared.readings().all(|reading| reading.answer != Answer::Withheld));
    let serials =
        |text: &str| text.split(&in_hex(b"ANON")).skip(1).map(|rest| rest[..24].to_owned()).collect::<Vec<_>>();
    assert_eq!((serials(&shared_text).len(), BTreeSet::from_iter(serials(&shared_text)).len()), (10, 5));

    let twin = Lab::start(twin_of(&shared, Managers::Stopped), Config::default());
    wait(1.0).await;
    twin.assert_sound();
    assert!(twin.tables().into_values().eq(lab.tables().into_values()) && twin.sim.stats().lft_sets == 0);
    let snapshot = twin.daemon.snapshot();
    let names =
        snapshot.fabric.servers().into_iter().flat_map(|server| server.adapters).map(|node| node.name.to_string());
    assert_eq!(names.collect::<Vec<_>>(), ["xd01 mlx5_0", "xd01 mlx5_1", "xd02 mlx5_0", "xd02 mlx5_1"]);
}
