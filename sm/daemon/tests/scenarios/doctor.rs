//! Each fault gives one finding, on the right cable, and a healthy fabric gives none.

use std::time::Duration;

use mad_wire::smp::{LftBlock, PhysState, PortInfo, PortState};
use mad_wire::{Address, Class, DirectedPath, Lid, LinkSpeed, LinkWidth, Mad, Mtu, Packet, PortNum};
use simfabric::{Blueprint, Counter, NodeSpec, PortRef, Sim};
use sm_api::{Polled, Request};
use sm_config::Config;
use sm_core::health::{Evidence, MulticastTrees, Reroute, examine};
use sm_core::health::{Kind, Report, Severity, compare_with_first, compare_with_plan, compare_with_saved};
use sm_daemon::{Command, Daemon, Mode, PortAction, Settings, Store};

use crate::counters::{ask, poll};
use crate::host::Host;
use crate::lab::{Lab, Manager, id, shape, wait};

pub async fn doctor(manager: &Manager) -> Report {
    poll(manager).await;
    wait(2.0).await;
    poll(manager).await;
    ask(manager, Request::Doctor { cabling: true }).await
}

pub async fn watcher(sim: &Sim) -> Manager {
    let watcher = Manager::start(sim, Some("node00001"), Mode::Watch, Config::default(), Store::default());
    wait(0.5).await;
    watcher
}

pub fn spec<'a>(blueprint: &'a mut Blueprint, name: &str) -> &'a mut NodeSpec {
    blueprint.nodes.iter_mut().find(|node| node.description.starts_with(name)).unwrap()
}

fn cable(lab: &Lab, port: PortRef) -> Vec<PortRef> {
    vec![port, lab.sim.peer(port).unwrap()]
}

/// The faults are these and no others. Gives their messages.
#[track_caller]
pub fn expect(report: &Report, faults: &[(Kind, Vec<PortRef>)]) -> String {
    let alarms = || report.findings.iter().filter(|finding| finding.severity != Severity::Note);
    let sorted = |(kind, mut ports): (Kind, Vec<PortRef>)| {
        ports.sort();
        (kind, ports)
    };
    let found =
        alarms().map(|f| (f.kind, f.ports.iter().map(|end| PortRef { node: end.guid, port: end.port }).collect()));
    let messages = alarms().map(|finding| finding.message.as_str()).collect::<Vec<_>>().join("\n");
    assert_eq!(
        found.map(sorted).collect::<Vec<_>>(),
        faults.iter().cloned().map(sorted).collect::<Vec<_>>(),
        "{messages}"
    );
    messages
}

fn notes(report: &Report) -> Vec<Kind> {
    report.findings.iter().filter(|finding| finding.severity == Severity::Note).map(|finding| finding.kind).collect()
}

#[tokio::test(start_paused = true)]
async fn healthy_fabrics_under_load_give_no_warning() {
    for (name, seed) in ["fat-tree:4", "leaf-spine:8", "ring:5", "random:12:7"].into_iter().zip(1..) {
        let lab = Lab::up(shape(name)).await;
        let mut random = fastrand::Rng::with_seed(seed);
        for port in lab.sim.cables().into_iter().flat_map(|cable| cable.ends) {
            lab.sim.set_traffic(port, 12.4e9 * (0.2 + 0.8 * random.f64()));
            lab.sim.set_rate(port, Counter::XmitWait, 5e6 * random.f64());
            lab.sim.set_rate(port, Counter::SymbolErrors, 0.05 * random.f64());
            lab.sim.set_rate(port, Counter::RcvSwitchRelayErrors, 1.0);
        }
        wait(400.0).await;
        expect(&doctor(&lab).await, &[]);
        expect(&doctor(&watcher(&lab.sim).await).await, &[]);
    }
}

#[tokio::test(start_paused = true)]
async fn split_ports_older_adapters_and_factory_names_are_no_fault() {
    let mut blueprint = shape("leaf-spine:12");
    for cable in &mut blueprint.cables {
        cable.speed = LinkSpeed::Hdr;
    }
    let [split, old] = ["node00002", "node00003"].map(|name| spec(&mut blueprint, name).guid);
    spec(&mut blueprint, "node00003").device.device_id = 0x1013;
    for cable in &mut blueprint.cables {
        let has = |node| cable.ends.iter().any(|end| end.node == node);
        match (has(split), has(old)) {
            (true, _) => cable.width = LinkWidth::from_lanes(2).unwrap(),
            (_, true) => cable.speed = LinkSpeed::Edr,
            _ => {}
        }
    }
    for name in ["spine000", "spine001"] {
        let spine = spec(&mut blueprint, name);
        spine.description = "Quantum Mellanox Technologies".into();
        let guid = spine.guid;
        blueprint.aggregation_node(guid);
    }
    let report = doctor(&Lab::up(blueprint).await.manager).await;
    expect(&report, &[]);
    assert_eq!(notes(&report), [Kind::NoStandby]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_cable_is_one_finding_until_its_errors_have_stopped() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    let bad = lab.port("leaf002/6");
    lab.sim.degrade(bad, LinkWidth::from_lanes(1), None);
    let faults = [
        (bad, Counter::SymbolErrors, 20.0),
        (lab.sim.peer(bad).unwrap(), Counter::RcvErrors, 5.0),
        (bad, Counter::XmitDiscards, 5.0),
        (lab.port("node00009"), Counter::RcvRemotePhysicalErrors, 20.0),
        (lab.port("node00008"), Counter::XmitWait, 1e8),
    ];
    for &(port, counter, rate) in faults.iter() {
        lab.sim.set_rate(port, counter, rate);
    }
    lab.sim.set_traffic(bad, 1e9);
    wait(60.0).await;
    let message = expect(&doctor(&lab).await, &[(Kind::LinkErrors, cable(&lab, bad))]);
    for evidence in ["SymbolErrorCounter", "PortRcvErrors", "1x EDR", "holds up 1 port (node00008", "PortXmitDiscards"]
    {
        assert!(message.contains(evidence), "{evidence}: {message}");
    }
    for &(port, counter, _) in faults.iter() {
        lab.sim.set_rate(port, counter, 0.0);
    }
    lab.sim.mend(bad);
    wait(140.0).await;
    let reports = [doctor(&lab).await, doctor(&watcher(&lab.sim).await).await];
    for report in &reports {
        expect(report, &[]);
    }
    assert_eq!(notes(&reports[0]), [Kind::PastErrors, Kind::NoStandby]);
    assert_eq!(notes(&reports[1]), [Kind::PastErrors, Kind::NoStandby, Kind::NotChecked]);
}

#[tokio::test(start_paused = true)]
async fn the_limit_is_three_errors_a_minute_at_qdr_and_grows_with_the_rate() {
    for (speed, per_minute, alarm) in [
        (LinkSpeed::Qdr, 2.0, false),
        (LinkSpeed::Qdr, 5.0, true),
        (LinkSpeed::Hdr, 12.0, false),
        (LinkSpeed::Hdr, 20.0, true),
    ] {
        let mut blueprint = shape("leaf-spine:4");
        for cable in &mut blueprint.cables {
            cable.speed = speed;
        }
        let lab = Lab::up(blueprint).await;
        lab.sim.set_rate(lab.port("leaf001/3"), Counter::SymbolErrors, per_minute / 60.0);
        wait(300.0).await;
        let is_found = doctor(&lab).await.findings.iter().any(|finding| finding.kind == Kind::LinkErrors);
        assert_eq!(is_found, alarm, "{per_minute} a minute at {speed}");
    }
}

#[tokio::test(start_paused = true)]
async fn slow_links_show_against_their_masks_or_their_siblings() {
    let mut blueprint = shape("leaf-spine:8");
    let host = spec(&mut blueprint, "node00020").guid;
    blueprint.cables.iter_mut().find(|cable| cable.ends.iter().any(|end| end.node == host)).unwrap().speed =
        LinkSpeed::Fdr;
    let lab = Lab::up(blueprint).await;
    let masked = lab.port("node00020");
    let trained_low = lab.port("leaf001/7");
    assert!(expect(&doctor(&lab).await, &[(Kind::SlowLink, cable(&lab, masked))]).contains("3 of 3 similar links"));
    lab.sim.cut(masked);
    lab.sim.degrade(trained_low, LinkWidth::from_lanes(1), Some(LinkSpeed::Qdr));
    wait(1.0).await;
    let message = expect(&doctor(&watcher(&lab.sim).await).await, &[(Kind::SlowLink, cable(&lab, trained_low))]);
    assert!(message.contains("1x QDR (10 Gb/s), though both ends have 4x EDR"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn a_flapping_cable_is_found_and_a_reboot_is_not() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    let flapping = lab.port("leaf004/5");
    let host = lab.port("node00007");
    lab.sim.set_traffic(host, 1e9);
    wait(70.0).await;
    lab.sim.set_traffic(host, 0.0);
    lab.sim.add_errors(lab.sim.peer(host).unwrap(), Counter::SymbolErrors, 500);
    lab.sim.reboot(host.node);
    for _ in 0..4 {
        lab.sim.flap(flapping);
        wait(2.0).await;
    }
    let message = expect(&doctor(&lab).await, &[(Kind::Flapping, cable(&lab, flapping))]);
    assert!(message.contains("4 times") && message.contains("held out of routing"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn errors_after_a_reboot_count() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let host = lab.port("node00007");
    lab.sim.set_traffic(host, 1e9);
    wait(70.0).await;
    lab.sim.set_traffic(host, 0.0);
    lab.sim.reboot(host.node);
    wait(40.0).await;
    lab.sim.set_rate(lab.sim.peer(host).unwrap(), Counter::SymbolErrors, 100.0);
    wait(70.0).await;
    expect(&doctor(&lab).await, &[(Kind::LinkErrors, cable(&lab, host))]);
}

#[tokio::test(start_paused = true)]
async fn a_long_watch_finds_a_flood_that_the_master_has_cleared_and_forgotten() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let [port, rebooting, late] = ["node00007", "node00002", "node00004"].map(|name| lab.port(name));
    lab.sim.power_off(late.node);
    wait(1.0).await;
    let first = doctor(&lab).await;
    lab.sim.power_on(late.node);
    lab.sim.add_errors(lab.sim.peer(rebooting).unwrap(), Counter::SymbolErrors, 5_000);
    lab.sim.reboot(rebooting.node);
    lab.sim.add_errors(port, Counter::SymbolErrors, 60_000);
    wait(1800.0).await;
    let mut report = Report { time: first.time + 1800.0, ..doctor(&lab).await };
    expect(&report, &[]);
    assert_eq!(report.summary.watched_seconds, 300.0);
    compare_with_first(&mut report, &first);
    let message = expect(&report, &[(Kind::LinkErrors, cable(&lab, port))]);
    assert!(message.contains("SymbolErrorCounter 60000 ") && report.summary.watched_seconds > 1799.0, "{message}");
}

#[tokio::test(start_paused = true)]
async fn a_host_cannot_pass_for_an_aggregation_node() {
    let mut blueprint = shape("leaf-spine:4");
    let impostor = spec(&mut blueprint, "node00007");
    impostor.description = "Mellanox Technologies Aggregation Node".into();
    let port = PortRef::new(impostor.guid, 1);
    let lab = Lab::up(blueprint).await;
    lab.sim.set_rate(port, Counter::SymbolErrors, 100.0);
    expect(&doctor(&lab).await, &[(Kind::LinkErrors, cable(&lab, port))]);
}

#[tokio::test(start_paused = true)]
async fn congestion_is_traced_to_the_slow_host_or_the_full_link() {
    for slow_host in [true, false] {
        let lab = Lab::up(shape("leaf-spine:8")).await;
        let sink = lab.port("node00031");
        let last = lab.sim.peer(sink).unwrap();
        for sender in ["node00001", "node00005", "node00010"] {
            for hop in
                lab.sim.route(lab.port(sender), sink).unwrap().into_iter().filter(|&hop| slow_host || hop != last)
            {
                lab.sim.set_rate(hop, Counter::XmitWait, 6e7);
                lab.sim.set_rate(hop, Counter::XmitDiscards, 1.0);
            }
        }
        lab.sim.set_traffic(last, if slow_host { 1e9 } else { 12e9 });
        wait(60.0).await;
        let message = expect(&doctor(&lab).await, &[(Kind::Congestion, cable(&lab, sink))]);
        assert!(message.contains(if slow_host { "takes data too slowly" } else { "is full, at 96%" }), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn dropped_packets_and_a_hung_agent_are_found() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    let [discarding, stranger, hung] = ["leaf001/2", "leaf002/2", "node00030"].map(|name| lab.port(name));
    wait(10.0).await;
    lab.sim.set_rate(discarding, Counter::XmitDiscards, 10.0);
    lab.sim.set_rate(stranger, Counter::RcvConstraintErrors, 10.0);
    lab.sim.set_pma_dead(hung.node, true);
    let faults = [(Kind::Discards, discarding), (Kind::Partition, stranger), (Kind::NoCounters, hung)];
    expect(&doctor(&lab).await, &faults.map(|(kind, port)| (kind, cable(&lab, port))));
}

#[tokio::test(start_paused = true)]
async fn odd_mtus_firmware_and_names_are_found() {
    let mut blueprint = shape("leaf-spine:8");
    spec(&mut blueprint, "node00004").device.mtu_cap = Mtu::B2048;
    spec(&mut blueprint, "node00009").device.firmware = Some([20, 31, 1014]);
    let lab = Lab::up(blueprint).await;
    let [small, old, twin, original] = ["node00004", "node00009", "node00014", "node00019"].map(|name| lab.port(name));
    lab.sim.set_description(twin.node, "node00019 mlx5_0");
    wait(1.0).await;
    let twins = [cable(&lab, twin), cable(&lab, original)].concat();
    let faults =
        [(Kind::MixedMtu, cable(&lab, small)), (Kind::MixedFirmware, cable(&lab, old)), (Kind::DuplicateName, twins)];
    assert!(expect(&doctor(&lab).await, &faults).contains("but 20.31.1014 on node00009"));
}

#[tokio::test(start_paused = true)]
async fn a_refused_join_has_both_mtus_and_is_not_also_a_mixed_mtu() {
    let mut blueprint = shape("leaf-spine:4");
    let mut config = Config::default();
    spec(&mut blueprint, "node00005").device.mtu_cap = Mtu::B2048;
    config.policy.partitions[0].groups[0].mtu = Mtu::B4096;
    let lab = Lab::up_with(blueprint, config).await;
    let host = Host::new(&lab.sim, 5);
    assert!(host.join_broadcast(0x7fff).await.is_err());
    let message = expect(&doctor(&lab).await, &[(Kind::RefusedJoin, cable(&lab, host.port))]);
    assert!(message.contains("MTU 4096") && message.contains("MTU 2048"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_guid_and_a_silent_host_are_one_finding_each() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    let [clone, original, silent] = ["node00006", "node00012", "node00022"].map(|name| lab.port(name));
    lab.sim.duplicate_guid(clone.node, original.node);
    lab.sim.set_sma_dead(silent.node, true);
    lab.sim.reboot(silent.node);
    wait(30.0).await;
    let report = doctor(&lab).await;
    let kinds: Vec<Kind> = report.findings.iter().map(|finding| finding.kind).collect();
    assert_eq!(kinds, [Kind::DuplicateGuid, Kind::SilentPort, Kind::NoStandby], "{:#?}", report.findings);
    for (finding, host) in report.findings.iter().zip([clone, silent]) {
        let place = lab.sim.peer(host).unwrap();
        assert!(finding.ports.iter().any(|end| (end.guid, end.port) == (place.node, place.port)), "{finding:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pulled_uplink_is_named_with_or_without_having_seen_it_go() {
    let lab = Lab::up(shape("fat-tree:6")).await;
    let uplink = lab.trunks("leaf02-01")[1];
    lab.sim.cut(uplink);
    wait(1.0).await;
    expect(&doctor(&lab).await, &[(Kind::MissingCable, cable(&lab, uplink))]);
    expect(&doctor(&watcher(&lab.sim).await).await, &[(Kind::UnevenUplinks, cable(&lab, uplink))]);
    lab.sim.mend(uplink);
    wait(1.0).await;
    expect(&doctor(&lab).await, &[]);

    lab.daemon.command(Command::Port { port: id(uplink), action: PortAction::Disable, force: false }).await.unwrap();
    wait(1.0).await;
    let report = doctor(&lab).await;
    expect(&report, &[]);
    assert!(notes(&report).contains(&Kind::OutOfService));
}

/// Sends a Set behind the manager's back, as `ibportstate` or another manager would.
async fn meddle(host: &Host, path: &[u8], set: Mad) {
    host.client.allow_sets_until(Some(tokio::time::Instant::now() + Duration::from_secs(1)));
    let mad = set.along(&DirectedPath::new(path).unwrap());
    host.client.request(Packet { address: Address::DIRECTED, mad }).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_lid_that_two_ports_hold_is_one_finding_also_within_an_lmc_range() {
    for (lmc, offset) in [(0, 0), (2, 2)] {
        let mut config = Config::default();
        config.subnet.lmc = lmc;
        let lab = Lab::up_with(shape("leaf-spine:4"), config).await;
        let host = Host::new(&lab.sim, 3);
        let owner = lab.port("node00006");
        let lid = Lid(lab.sim.lid(owner).0 + offset);
        let held = lab.sim.port_info(host.port);
        let state = PortState::NoChange;
        let phys_state = PhysState::NoChange;
        meddle(&host, &[], Mad::set(Class::SubnLid, 1, &PortInfo { lid, lmc: lmc / 2, state, phys_state, ..held }))
            .await;
        let report = doctor(&watcher(&lab.sim).await).await;
        let both = [cable(&lab, host.port), cable(&lab, owner)].concat();
        assert!(expect(&report, &[(Kind::DuplicateLid, both)]).starts_with(&format!("LID {lid} is held by")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_that_lacks_a_host_is_found_with_the_switch_and_the_host() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let host = Host::new(&lab.sim, 3);
    let leaf = lab.sim.peer(host.port).unwrap().node;
    let lost = lab.sim.lid(lab.port("node00006"));
    let held = lab.sim.lft(leaf);
    let first = lost.index() / LftBlock::LEN * LftBlock::LEN;
    let route = |at: usize| match held.get(first + at) {
        Some(port) if first + at != lost.index() => port.0,
        _ => PortNum::NONE.0,
    };
    let block = LftBlock { ports: std::array::from_fn(route) };
    meddle(&host, &[1], Mad::set(Class::SubnLid, (first / LftBlock::LEN) as u32, &block)).await;
    let report = doctor(&watcher(&lab.sim).await).await;
    let message = expect(&report, &[(Kind::Unrouted, vec![PortRef { node: leaf, port: PortNum::MANAGEMENT }])]);
    assert!(message.contains("from leaf001 to node00006"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn a_refused_reload_is_a_finding_until_the_file_is_fixed() {
    let etc = tempfile::tempdir().unwrap();
    let sim = Sim::new(&shape("leaf-spine:2"), 1);
    let settings = Settings::load(Default::default(), Some(etc.path().into()), Store::default()).unwrap();
    let daemon = Daemon::new(sim.attach(None, None).unwrap(), Mode::Manage, settings, Store::default());
    tokio::spawn(daemon.clone().run());
    wait(1.0).await;
    std::fs::create_dir(etc.path().join("rsm")).unwrap();
    for (membership, faults) in [("ful1", vec![(Kind::RefusedConfiguration, vec![])]), ("full", vec![])] {
        let rule = format!("Default=0x7fff, ipoib : ALL={membership};\n");
        std::fs::write(etc.path().join("rsm/partitions.conf"), rule).unwrap();
        assert_eq!(daemon.reload().await.is_ok(), faults.is_empty());
        let report = daemon.answer(Request::Doctor { cabling: false }).await.unwrap();
        let message = expect(&serde_json::from_str(report.get()).unwrap(), &faults);
        assert_eq!(message.contains("partitions.conf:1"), !faults.is_empty(), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_saturated_xmit_wait_does_not_hide_a_cables_past_errors() {
    let mut config = Config::default();
    config.counters.clear = false;
    let lab = Lab::up_with(shape("leaf-spine:4"), config).await;
    lab.sim.add_errors(lab.port("leaf001/3"), Counter::XmitWait, 1 << 33);
    lab.sim.add_errors(lab.port("leaf001/3"), Counter::SymbolErrors, 900);
    let report = doctor(&watcher(&lab.sim).await).await;
    assert_eq!(notes(&report), [Kind::SaturatedCounter, Kind::PastErrors, Kind::NoStandby, Kind::NotChecked]);
}

#[tokio::test(start_paused = true)]
async fn a_multicast_tree_that_may_deadlock_is_named_and_unread_tables_are_not_vouched_for() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let snapshot = lab.daemon.snapshot();
    let about_multicast = |multicast| {
        let evidence = Evidence {
            cables: Default::default(),
            snapshot: &snapshot,
            me: None,
            counter_table: Default::default(),
            has_asked_for_counters: false,
            now: Duration::ZERO,
            memory: Duration::ZERO,
            failed_agents: Default::default(),
            without_aliases: Vec::new(),
            losses: Default::default(),
            drains: Default::default(),
            time: 0,
            trusts_plan: false,
            refusals: Vec::new(),
            firmware: Default::default(),
            other_subnets: Vec::new(),
            sa_failure: None,
            reroute: Reroute::NotAdvised,
            multicast,
            tenancy: Vec::new(),
            refused_configuration: None,
            dump_files: None,
            lost_settings: Vec::new(),
        };
        examine(&evidence).into_iter().find(|finding| finding.message.contains("multicast"))
    };
    let sound = MulticastTrees { may_deadlock: [].into(), has_failing_switch: false };
    assert_eq!(about_multicast(Some(sound.clone())), None);
    let found = about_multicast(Some(MulticastTrees { may_deadlock: [Lid(0xc002)].into(), ..sound })).unwrap();
    assert!(found.kind == Kind::CreditLoop && found.message.contains("MLID 0xc002"), "{found:?}");
    for unread in [None, Some(MulticastTrees { has_failing_switch: true, ..sound })] {
        assert_eq!(about_multicast(unread).unwrap().kind, Kind::NotChecked);
    }
}

#[tokio::test(start_paused = true)]
async fn a_plan_and_a_saved_report_show_swapped_missing_and_new_cables_and_errors_since() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    let [spare, pulled, noisy] = ["node00030", "leaf003/6", "leaf006/7"].map(|name| lab.port(name));
    lab.sim.add_errors(noisy, Counter::SymbolErrors, 5000);
    lab.sim.cut(spare);
    wait(1.0).await;
    let before = watcher(&lab.sim).await;
    let saved = doctor(&before).await;
    let plan = before.daemon.snapshot();

    let [a, b] = ["node00002", "node00017"].map(|name| lab.port(name));
    let swapped = [cable(&lab, a), cable(&lab, b)].concat();
    let [far_a, far_b] = [a, b].map(|p| lab.sim.peer(p).unwrap());
    for port in [a, b, pulled] {
        lab.sim.cut(port);
    }
    lab.sim.connect(a, far_b).unwrap();
    lab.sim.connect(b, far_a).unwrap();
    lab.sim.mend(spare);
    lab.sim.add_errors(noisy, Counter::SymbolErrors, 900);
    wait(20.0).await;
    let mut report = doctor(&watcher(&lab.sim).await).await;
    let mut planned = report.clone();
    let rewired = [
        (Kind::MissingCable, cable(&lab, pulled)),
        (Kind::SwappedCable, swapped),
        (Kind::NewCable, cable(&lab, spare)),
    ];
    compare_with_plan(&mut planned, &plan.fabric);
    expect(&planned, &rewired);
    compare_with_saved(&mut report, &saved);
    let message = expect(&report, &[&[(Kind::LinkErrors, cable(&lab, noisy))], &rewired[..]].concat());
    assert!(message.contains("SymbolErrorCounter 900 "), "{message}");
}

#[tokio::test(start_paused = true)]
async fn ports_that_have_stopped_answering_are_not_counted_as_checked() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let all = doctor(&lab).await.summary.counters_read;
    lab.sim.set_pma_dead(lab.node("node00005"), true);
    assert_eq!(doctor(&lab).await.summary.counters_read, all - 1);
    lab.sim.set_pma_dead(lab.node("leaf001"), true);
    assert_eq!(doctor(&lab).await.summary.counters_read, all - 1 - 4);
}

#[tokio::test(start_paused = true)]
async fn errors_after_a_reboot_are_not_excused_by_it() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let facing = lab.sim.peer(lab.port("node00005/1")).unwrap();
    lab.sim.set_traffic(lab.port("node00005/1"), 1e9);
    doctor(&lab).await;
    lab.sim.reboot(lab.node("node00005"));
    wait(1.0).await;
    expect(&doctor(&lab).await, &[]);
    lab.sim.set_rate(facing, Counter::RcvErrors, 10.0);
    expect(&doctor(&lab).await, &[(Kind::LinkErrors, cable(&lab, facing))]);
}

#[tokio::test(start_paused = true)]
async fn a_reading_says_when_errors_are_too_new_to_judge() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let mut answers = Vec::new();
    for errors in [0, 2, 0, 500] {
        lab.sim.add_errors(lab.port("leaf001/3"), Counter::SymbolErrors, errors);
        wait(0.1).await;
        answers.push(ask::<Polled>(&lab, Request::Poll { name: None, since: Duration::ZERO }).await.few_new_errors);
    }
    assert_eq!(answers, [false, true, false, false]);
}
