//! What the doctor finds in what a manager has programmed: LIDs, tables, trees and the configuration.

use std::time::Duration;

use mad_wire::smp::{LftBlock, PhysState, PortInfo, PortState};
use mad_wire::{Address, Class, DirectedPath, Lid, Mad, Packet, PortNum};
use simfabric::{PortRef, Sim};
use sm_api::Request;
use sm_config::Config;
use sm_core::health::Kind;
use sm_core::health::{Evidence, MulticastTrees, Reroute, examine};
use sm_daemon::{Daemon, Mode, Settings, Store};

use super::{cable, doctor, expect, watcher};
use crate::host::Host;
use crate::lab::{Lab, shape, wait};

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
