//! What the doctor finds in the ports' counters: errors, flaps, congestion and drops.

use std::time::Duration;

use mad_wire::{LinkSpeed, LinkWidth};
use simfabric::Counter;
use sm_api::{Polled, Request};
use sm_config::Config;
use sm_core::health::{Kind, Report, compare_with_first};

use super::{cable, doctor, expect, notes, watcher};
use crate::counters::ask;
use crate::lab::{Lab, shape, wait};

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
