//! The master drains a link that keeps failing, within its guards, and an operator's word comes first.

use std::collections::BTreeSet;
use std::time::Duration;

use mad_wire::smp::SmState;
use simfabric::{Ber, PortRef};
use sm_api::{Done, Request, Serviced};
use sm_config::{AutoDrainMode, Config};
use sm_daemon::{Mode, PortAction, Store};

use crate::cables::{MINUTE, at_ndr, port, symbol};
use crate::counters::ask;
use crate::doctor::doctor;
use crate::lab::{Lab, Manager, id, shape, wait};

/// Each leaf of `leaf-spine:8` has four uplinks, of which the default share allows one to be drained.
const UPLINK: &str = "leaf001/5";
const BAD: f64 = 1e-10;

fn on() -> Config {
    let mut config = Config::default();
    config.auto_drain.mode = AutoDrainMode::On;
    config
}

/// With a window and a hold of two minutes each.
fn hasty() -> Config {
    let mut config = on();
    config.cables.window = Duration::from_secs(120);
    config.auto_drain.hold = Duration::from_secs(120);
    config
}

async fn two_managers() -> (Lab, Manager) {
    let lab = Lab::up_with(shape("leaf-spine:8"), hasty()).await;
    let other = Manager::start(&lab.sim, Some("node00009"), Mode::Manage, hasty(), Store::default());
    wait(5.0).await;
    (lab, other)
}

/// The two have the same priority, so their GUIDs have decided which is master.
fn master_and_standby<'a>(one: &'a Manager, other: &'a Manager) -> (&'a Manager, &'a Manager) {
    if other.daemon.state() == SmState::Master { (other, one) } else { (one, other) }
}

/// The cables, by their lower ends.
fn drained(manager: &Manager) -> BTreeSet<PortRef> {
    let snapshot = manager.daemon.snapshot();
    let cables = snapshot.avoid.drained.iter().map(|&end| snapshot.fabric.cable(end));
    cables.map(|end| PortRef { node: end.node, port: end.port }).collect()
}

fn is_drained(manager: &Manager, port: PortRef) -> bool {
    manager.daemon.snapshot().avoid.drained.contains(&id(port))
}

async fn operator(manager: &Manager, action: PortAction) {
    ask::<Done>(manager, Request::Port { port: UPLINK.into(), action, force: false }).await;
}

/// How many minutes it takes.
async fn until(mut holds: impl FnMut() -> bool) -> f64 {
    for quarters in 0..4 * 60 {
        if holds() {
            return f64::from(quarters) / 4.0;
        }
        wait(15.0).await;
    }
    panic!("it did not happen in an hour");
}

#[tokio::test(start_paused = true)]
async fn a_link_whose_ber_climbs_is_drained_before_its_flaps_begin() {
    let lab = Lab::up_with(at_ndr("leaf-spine:8"), on()).await;
    let uplink = lab.port(UPLINK);
    // The rate grows tenfold in ten minutes, and from 1e-12 on the link no longer stays up.
    for minute in 0..30 {
        let rate = 1e-15 * 10f64.powf(f64::from(minute) / 10.0);
        lab.sim.set_ber(uplink, symbol(rate));
        wait(MINUTE).await;
        assert!(rate > 1e-14 || drained(&lab).is_empty());
    }
    assert_eq!((drained(&lab).len(), lab.load(uplink)), (1, 0));
    let events = lab.events("auto_drain");
    assert!(
        events.len() == 1 && events[0].contains("so rsm has drained it: leaf001/5 has a symbol BER of"),
        "{events:?}"
    );
    let message = doctor(&lab).await.findings.remove(0).message;
    assert!(message.contains("rsm has drained it until it has been healthy for 30 minutes"), "{message}");

    let routes = lab.routes();
    for _ in 0..5 {
        lab.sim.flap(uplink);
        wait(40.0).await;
        assert_eq!(lab.routes(), routes);
    }
    lab.assert_sound();
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_errors_on_every_link_stays_within_the_budget_and_the_share() {
    let mut config = hasty();
    config.auto_drain.budget = 5;
    let lab = Lab::up_with(shape("leaf-spine:8"), config).await;
    let ends: Vec<PortRef> = lab.sim.cables().into_iter().flat_map(|cable| cable.ends).collect();
    for &end in &ends {
        lab.sim.set_ber(end, symbol(BAD));
    }
    for _ in 0..20 {
        wait(15.0).await;
        assert!(drained(&lab).len() <= 5);
    }
    assert_eq!(drained(&lab).len(), 5);
    assert!(drained(&lab).iter().all(|&end| lab.daemon.snapshot().fabric.is_trunk(id(end))));
    for leaf in 0..8 {
        assert!(lab.trunks(&format!("leaf{leaf:03}")).into_iter().filter(|&end| is_drained(&lab, end)).count() <= 1);
    }
    let events = lab.events("auto_drain");
    assert!(events.len() <= 8 && events.iter().any(|event| event.contains("is not drained, because")), "{events:?}");
    lab.assert_sound();

    for &end in &ends {
        lab.sim.set_ber(end, Ber::SOUND);
    }
    until(|| drained(&lab).is_empty()).await;
    lab.assert_sound();
}

#[tokio::test(start_paused = true)]
async fn no_drain_cuts_a_host_off_even_with_no_budget_and_no_share_to_stop_it() {
    for name in ["ring:5", "leaf-spine:2", "fat-tree:4", "random:10:3"] {
        let mut config = hasty();
        config.auto_drain.budget = 1000;
        config.auto_drain.uplink_percent = 100;
        let lab = Lab::up_with(shape(name), config).await;
        for end in lab.sim.cables().into_iter().flat_map(|cable| cable.ends) {
            lab.sim.set_ber(end, symbol(BAD));
        }
        for _ in 0..12 {
            wait(15.0).await;
            assert_eq!(lab.sim.check_reach(), Ok(()), "{name}");
        }
        // What is left in routing is a tree that joins all switches.
        let switches = lab.sim.switches();
        let trunks =
            lab.sim.cables().into_iter().filter(|cable| cable.ends.iter().all(|end| switches.contains(&end.node)));
        assert_eq!(trunks.count() - drained(&lab).len(), switches.len() - 1, "{name}");
        assert!(lab.events("auto_drain").iter().any(|event| event.contains("it is the last way")), "{name}");
        for end in drained(&lab) {
            lab.sim.cut(end);
        }
        wait(5.0).await;
        assert_eq!((lab.sim.check_reach(), lab.daemon.snapshot().fabric.host_count()), (Ok(()), lab.sim.hosts().len()));
    }
}

#[tokio::test(start_paused = true)]
async fn each_relapse_doubles_the_hold_also_across_a_restart_and_a_new_cable_ends_it() {
    let mut lab = Lab::up_with(shape("leaf-spine:8"), hasty()).await;
    let uplink = lab.port(UPLINK);
    let mut holds = Vec::new();
    for round in 0..3 {
        lab.sim.set_ber(uplink, symbol(BAD));
        until(|| is_drained(&lab, uplink)).await;
        lab.sim.set_ber(uplink, Ber::SOUND);
        if round == 2 {
            lab.restart(hasty());
            wait(1.0).await;
        }
        holds.push(until(|| !is_drained(&lab, uplink)).await);
    }
    // The errors leave the window first, which takes two minutes and a reading.
    for (minutes, hold) in holds.iter().zip([2.0, 4.0, 8.0]) {
        assert!((hold + 2.0..=hold + 4.0).contains(minutes), "{holds:?}");
    }

    lab.sim.set_ber(uplink, symbol(BAD));
    until(|| is_drained(&lab, uplink)).await;
    lab.sim.replace_cable(uplink);
    assert!(until(|| !is_drained(&lab, uplink)).await <= 2.0);
    assert!(lab.events("auto_drain").last().unwrap().contains("its cable has been replaced"));
    wait(MINUTE).await;
    lab.sim.set_ber(uplink, symbol(BAD));
    until(|| is_drained(&lab, uplink)).await;
    lab.sim.set_ber(uplink, Ber::SOUND);
    assert!(until(|| !is_drained(&lab, uplink)).await <= 6.0);
    lab.assert_sound();
}

#[tokio::test(start_paused = true)]
async fn an_operators_release_is_not_fought_and_an_operators_drain_is_not_undone() {
    let (lab, other) = two_managers().await;
    let (first, second) = master_and_standby(&lab, &other);
    let uplink = lab.port(UPLINK);
    lab.sim.set_ber(uplink, symbol(BAD));
    until(|| is_drained(first, uplink)).await;
    operator(first, PortAction::Release).await;
    wait(3.0 * MINUTE).await;
    assert!(!is_drained(first, uplink));
    first.kill();
    wait(6.0 * MINUTE).await;
    assert!(second.daemon.state() == SmState::Master && !is_drained(second, uplink));
    assert_eq!(port(second, UPLINK).await.auto_drain.unwrap(), "released_by_operator");

    // After it has been sound, a new fault is a new matter.
    lab.sim.set_ber(uplink, Ber::SOUND);
    wait(7.0 * MINUTE).await;
    lab.sim.set_ber(uplink, symbol(BAD));
    until(|| is_drained(second, uplink)).await;
    operator(second, PortAction::Drain).await;
    lab.sim.replace_cable(uplink);
    wait(12.0 * MINUTE).await;
    assert!(is_drained(second, uplink));
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_takes_over_keeps_the_drain_and_releases_it_in_time() {
    let (lab, other) = two_managers().await;
    let (first, second) = master_and_standby(&lab, &other);
    let uplink = lab.port(UPLINK);
    lab.sim.set_ber(uplink, symbol(BAD));
    until(|| is_drained(first, uplink)).await;
    wait(2.0).await;
    first.kill();
    wait(6.0 * MINUTE).await;
    assert!(is_drained(second, uplink) && lab.load(uplink) == 0);
    lab.sim.set_ber(uplink, Ber::SOUND);
    assert!(until(|| !is_drained(second, uplink)).await >= 4.0);
}

#[tokio::test(start_paused = true)]
async fn slow_flaps_are_failing_and_one_burst_of_errors_is_not() {
    let lab = Lab::up_with(shape("leaf-spine:8"), on()).await;
    let flapping = lab.port(UPLINK);
    let struck = lab.port("leaf002/5");
    wait(MINUTE).await;
    lab.sim.add_errors(struck, simfabric::Counter::SymbolErrors, 50_000);
    for _ in 0..4 {
        assert!(drained(&lab).is_empty());
        lab.sim.flap(flapping);
        wait(2.0 * MINUTE).await;
    }
    assert!(is_drained(&lab, flapping) && drained(&lab).len() == 1);
    assert!(lab.events("auto_drain")[0].contains("its link went down 4 times"));
}

#[tokio::test(start_paused = true)]
async fn by_default_the_master_only_says_what_it_would_do_and_turned_off_it_says_nothing() {
    for (mode, events) in [(Config::default().auto_drain.mode, 1), (AutoDrainMode::Off, 0)] {
        let mut config = Config::default();
        config.auto_drain.mode = mode;
        let lab = Lab::up_with(shape("leaf-spine:8"), config).await;
        let uplink = lab.port(UPLINK);
        lab.sim.set_ber(uplink, symbol(BAD));
        wait(5.0 * MINUTE).await;
        assert_eq!((lab.sim.stats().sets, drained(&lab).len()), (0, 0));
        let told = lab.events("auto_drain");
        assert!(told.len() == events && told.iter().all(|event| event.contains("rsm would drain it")), "{told:?}");

        lab.reconfigure(|config| config.auto_drain.mode = AutoDrainMode::On).await.unwrap();
        assert!(until(|| is_drained(&lab, uplink)).await <= 0.5);
    }
}

#[tokio::test(start_paused = true)]
async fn a_link_that_keeps_flapping_and_is_not_drained_is_a_fault() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    for _ in 0..4 {
        wait(4.0 * MINUTE).await;
        lab.sim.flap(lab.port(UPLINK));
    }
    wait(2.0 * MINUTE).await;
    let report = doctor(&lab).await;
    assert!(!report.is_healthy() && report.findings[0].message.contains("went down 4 times"), "{:?}", report.findings);
}

#[tokio::test(start_paused = true)]
async fn maintenance_frees_no_budget_and_spares_no_link_afterwards() {
    let mut config = hasty();
    config.auto_drain.budget = 1;
    config.auto_drain.uplink_percent = 75;
    let lab = Lab::up_with(shape("leaf-spine:8"), config).await;
    let first = lab.port(UPLINK);
    let second = lab.port("leaf002/6");
    let spine = lab.sim.peer(first).unwrap().node.to_string();
    let begin = || ask::<Serviced>(&lab, Request::Drain { target: spine.clone(), reason: None, force: false });
    lab.sim.set_ber(first, symbol(BAD));
    begin().await;
    wait(3.0 * MINUTE).await;
    ask::<Serviced>(&lab, Request::Release { target: spine.clone(), reason: None }).await;
    until(|| is_drained(&lab, first)).await;

    begin().await;
    lab.sim.set_ber(second, symbol(BAD));
    wait(4.0 * MINUTE).await;
    assert_eq!(port(&lab, "leaf002/6").await.auto_drain.unwrap(), "over_budget");
}

#[tokio::test(start_paused = true)]
async fn uplinks_that_are_down_count_against_the_share() {
    let mut config = hasty();
    config.auto_drain.uplink_percent = 50;
    let lab = Lab::up_with(shape("leaf-spine:8"), config).await;
    wait(MINUTE).await;
    for name in ["leaf001/7", "leaf001/8"] {
        lab.sim.cut(lab.port(name));
    }
    lab.sim.set_ber(lab.port(UPLINK), symbol(BAD));
    wait(4.0 * MINUTE).await;
    assert!(drained(&lab).is_empty() && lab.events("auto_drain")[0].contains("without 3 of its 4 uplinks"));
}
