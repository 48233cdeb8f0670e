//! A watcher notices a lost switch or cable soon, also where a reading of the whole fabric is slow and so is rare.

use std::time::Duration;

use sm_config::Config;
use sm_daemon::{Mode, Store};
use tokio::time::Instant;

use crate::lab::{Lab, Manager, shape, wait};
use crate::standing::assert_alarms;

/// A watcher whose readings take seconds, as at 10,000 hosts, and how many one takes. The master sends nothing unasked.
async fn slow_watcher() -> (Lab, Manager, f64) {
    let mut config = Config::default();
    config.counters.enabled = false;
    config.cables.enabled = false;
    let mut quiet = config.clone();
    quiet.manager.sweep_interval = None;
    let lab = Lab::up_with(shape("fat-tree:4"), quiet).await;
    lab.sim.set_delay(None, Duration::from_millis(60)..=Duration::from_millis(60));
    let watcher = Manager::start(&lab.sim, Some("node00001"), Mode::Watch, config, Store::default());
    wait(15.0).await;
    let took = watcher.daemon.published.last_sweep().unwrap().took.as_secs_f64();
    assert!((2.0..8.0).contains(&took), "{took}");
    (lab, watcher, took)
}

fn readings(watcher: &Manager) -> u64 {
    watcher.daemon.published.last_sweep().unwrap().number
}

async fn seconds_until_shown(watcher: &Manager, words: &str) -> f64 {
    let began = Instant::now();
    let is_shown =
        || watcher.daemon.findings.latest().unwrap().findings.iter().any(|it| it.finding.message.contains(words));
    while !is_shown() && began.elapsed().as_secs() < 600 {
        wait(0.1).await;
    }
    began.elapsed().as_secs_f64()
}

#[tokio::test(start_paused = true)]
async fn a_loss_shows_after_one_round_of_checks_and_one_reading() {
    let (lab, watcher, reading) = slow_watcher().await;
    lab.sim.take_stats();
    wait(20.0).await;
    let stats = lab.sim.take_stats();
    assert!(stats.smps <= 2 * lab.sim.cables().len() as u64 + 5 && stats.sets == 0, "{} SMPs", stats.smps);
    assert_eq!(readings(&watcher), 1);

    lab.sim.power_off(lab.node("leaf02-01"));
    let seconds = seconds_until_shown(&watcher, "the switch leaf02-01 is missing").await;
    assert!(seconds < 10.0 + reading + 2.0, "{seconds} s, and a reading takes {reading}");
    // The tables may have been read in the middle of the master's repair.
    wait(30.0).await;
    assert_alarms(&watcher, &["error: the switch leaf02-01 is missing"]);

    lab.sim.cut(lab.port("node00015"));
    let seconds = seconds_until_shown(&watcher, "node00015").await;
    assert!(seconds < 10.0 + reading + 2.0, "{seconds} s, and a reading takes {reading}");
}

#[tokio::test(start_paused = true)]
async fn servers_that_come_and_go_neither_load_the_fabric_nor_delay_a_lost_switch() {
    let (lab, watcher, reading) = slow_watcher().await;
    let servers = ["node00004", "node00006", "node00012", "node00014"].map(|name| lab.port(name));
    let mut has_admitted_lag = false;
    for round in 0..40 {
        let server = servers[round % 4];
        if round % 8 < 4 {
            lab.sim.cut(server)
        } else {
            lab.sim.mend(server)
        }
        wait(8.0).await;
        let findings = &watcher.daemon.findings;
        has_admitted_lag |= findings.outdated(findings.latest().as_deref()).is_some();
    }
    let by_the_clock = 320.0 / (20.0 * reading);
    assert!(readings(&watcher) as f64 <= 2.0 * by_the_clock + 4.0 && has_admitted_lag, "{}", readings(&watcher));

    lab.sim.power_off(lab.node("leaf02-01"));
    let seconds = seconds_until_shown(&watcher, "the switch leaf02-01 is missing").await;
    assert!(seconds < 10.0 + 2.0 * reading + 2.0, "{seconds} s, and a reading takes {reading}");
}
