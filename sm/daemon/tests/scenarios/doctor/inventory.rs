//! What the doctor finds in the devices and their cabling: rates, MTUs, names, and what is missing.

use mad_wire::{LinkSpeed, LinkWidth, Mtu};
use simfabric::{Counter, PortRef};
use sm_config::Config;
use sm_core::health::{Kind, compare_with_plan, compare_with_saved};
use sm_daemon::{Command, PortAction};

use super::{cable, doctor, expect, notes, spec, watcher};
use crate::host::Host;
use crate::lab::{Lab, id, shape, wait};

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
