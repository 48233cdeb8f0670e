//! Counters are read, kept and exported, whatever devices and other tools do to them.

use std::time::Duration;

use serde::de::DeserializeOwned;
use simfabric::{Counter, Pma, Sim};
use sm_api::{CounterPage, Polled, PortCounters, Request, Restart, Top};
use sm_config::Config;
use sm_daemon::{Command, Mode, Store};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;

use crate::lab::{Lab, Manager, shape, wait};

pub async fn ask<T: DeserializeOwned>(manager: &Manager, request: Request) -> T {
    serde_json::from_str(manager.daemon.answer(request).await.unwrap().get()).unwrap()
}

pub async fn poll(manager: &Manager) -> Polled {
    ask(manager, Request::Poll { name: None, since: Duration::ZERO }).await
}

/// As last read.
async fn shown(manager: &Manager, port: &str) -> PortCounters {
    let request = Request::Counters { name: Some(port.into()), errors_only: false, from: Default::default() };
    ask::<CounterPage>(manager, request).await.ports.remove(0)
}

fn with(change: impl FnOnce(&mut sm_config::Counters)) -> Config {
    let mut config = Config::default();
    change(&mut config.counters);
    config
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_agent_gives_bytes_not_words() {
    let mut blueprint = shape("leaf-spine:8");
    let agents = [(Pma::Basic, None), (Pma::Extended, None), (Pma::ExtendedErrors, None), (Pma::Extended, Some(7))];
    let names = ["node00001", "node00002", "node00003", "node00004"];
    for (name, (pma, redirect)) in names.into_iter().zip(agents) {
        let node = blueprint.nodes.iter_mut().find(|node| node.description.starts_with(name)).unwrap();
        node.device.pma = pma;
        node.device.pma_redirect = redirect;
    }
    let lab = Lab::up(blueprint).await;
    for port in names.map(|name| lab.port(name)) {
        lab.sim.set_traffic(port, 1e6);
        lab.sim.add_errors(port, Counter::RcvErrors, 5);
    }
    wait(100.0).await;
    poll(&lab).await;
    for name in names {
        let port = shown(&lab, name).await;
        assert_eq!((port.xmit_bytes, port.xmit_bytes_per_second), (100_000_000, Some(1e6)), "{name}");
        assert_eq!(port.errors, [("PortRcvErrors".into(), 5)].into(), "{name}");
    }
    assert_eq!(lab.sim.stats().pma_sets, 0);
    lab.assert_sound();
}

#[tokio::test(start_paused = true)]
async fn only_a_master_clears_and_only_what_is_about_to_saturate() {
    let lab = Lab::up_with(shape("leaf-spine:4"), with(|counters| counters.clear = false)).await;
    let watcher = Manager::start(&lab.sim, Some("node00003"), Mode::Watch, Config::default(), Store::default());
    let port = lab.port("leaf001/1");
    lab.sim.add_errors(port, Counter::SymbolErrors, 9);
    lab.sim.add_errors(port, Counter::LinkDowned, 300);
    lab.sim.set_rate(port, Counter::XmitWait, 1e9);
    wait(100.0).await;
    let stuck = shown(&watcher, "leaf001/1").await;
    assert_eq!(
        (stuck.saturated, stuck.xmit_wait_per_second),
        (vec!["LinkDownedCounter".into(), "PortXmitWait".into()], None)
    );
    assert_eq!(lab.sim.stats().pma_sets, 0);

    lab.sim.set_rate(port, Counter::XmitWait, 0.0);
    lab.reconfigure(|config| config.counters.clear = true).await.unwrap();
    wait(100.0).await;
    lab.sim.add_errors(port, Counter::LinkDowned, 2);
    wait(40.0).await;
    assert_eq!(lab.sim.stats().pma_sets, 1);
    let totals = [("LinkDownedCounter".into(), 257), ("SymbolErrorCounter".into(), 9)].into();
    for (manager, restart) in [(&lab.manager, None), (&watcher, Some(Restart::Cleared))] {
        let port = shown(manager, "leaf001/1").await;
        assert_eq!((&port.errors, port.saturated.len(), port.restart), (&totals, 0, restart));
    }
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_was_busy_at_first_is_not_taken_for_one_with_32_bit_counters() {
    let lab = Lab::up_with(shape("leaf-spine:4"), with(|counters| counters.enabled = false)).await;
    let port = lab.port("leaf001/1");
    lab.sim.add_errors(port, Counter::XmitData, 1 << 40);
    lab.sim.set_pma_busy(port.node, true);
    // It recovers just after the last try for its ClassPortInfo.
    tokio::join!(poll(&lab), async {
        wait(0.7).await;
        lab.sim.set_pma_busy(port.node, false);
    });
    poll(&lab).await;
    assert_eq!((shown(&lab, "leaf001/1").await.xmit_bytes, lab.sim.stats().pma_sets), (4 << 40, 0));
}

#[tokio::test(start_paused = true)]
async fn qp1_dropped_is_cleared_in_time_like_the_others() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    for _ in 0..3 {
        lab.sim.add_errors(lab.port("node00002"), Counter::Qp1Dropped, 60_000);
        poll(&lab).await;
    }
    assert_eq!(shown(&lab, "node00002").await.errors, [("QP1Dropped".into(), 180_000)].into());
}

#[tokio::test(start_paused = true)]
async fn totals_outlast_a_clear_a_reboot_and_a_restart_of_the_manager() {
    let mut lab = Lab::up(shape("leaf-spine:4")).await;
    let port = lab.port("node00005");
    let count = async |lab: &Lab, errors| {
        lab.sim.add_errors(port, Counter::SymbolErrors, errors);
        lab.sim.add_errors(port, Counter::XmitPackets, errors);
        wait(40.0).await;
        let port = shown(lab, "node00005").await;
        (port.errors["SymbolErrorCounter"], port.restart)
    };
    assert_eq!(count(&lab, 1000).await, (1000, None));
    lab.sim.clear_counters(port, true);
    assert_eq!(count(&lab, 100).await, (1100, Some(Restart::Cleared)));
    lab.sim.reboot(port.node);
    assert_eq!(count(&lab, 10).await, (1110, Some(Restart::Rebooted)));
    lab.daemon.command(Command::Stop).await.unwrap();
    wait(1.0).await;
    lab.restart(Config::default());
    assert_eq!(count(&lab, 1).await, (1111, None));
}

#[tokio::test(start_paused = true)]
async fn agents_that_are_absent_or_dead_are_reported_once_and_slow_nobody() {
    let mut blueprint = shape("leaf-spine:8");
    blueprint.nodes.iter_mut().find(|node| node.description == "spine001").unwrap().device.pma = Pma::Absent;
    let lab = Lab::up(blueprint).await;
    wait(100.0).await;
    let all = poll(&lab).await.ports;
    lab.sim.set_pma_dead(lab.node("leaf003"), true);
    wait(600.0).await;
    assert_eq!(lab.events("counters"), ["spine001 gives no counters", "leaf003 no longer gives its counters"]);
    let began = Instant::now();
    assert_eq!(poll(&lab).await.ports, all - 8);
    assert!(began.elapsed() <= Duration::from_millis(250));
    lab.sim.set_pma_dead(lab.node("leaf003"), false);
    assert_eq!(poll(&lab).await.ports, all);
}

#[tokio::test(start_paused = true)]
async fn a_round_is_spread_over_its_interval_and_no_perfmgr_sends_nothing() {
    let lab = Lab::up_with(shape("fat-tree:12"), with(|counters| counters.enabled = false)).await;
    wait(100.0).await;
    assert_eq!(lab.sim.stats().pma_mads, 0);
    lab.reconfigure(|config| config.counters.enabled = true).await.unwrap();
    wait(35.25).await;
    let mut seconds = Vec::new();
    for _ in 0..30 {
        lab.sim.take_stats();
        wait(1.0).await;
        seconds.push(lab.sim.stats().pma_mads);
    }
    assert_eq!(seconds.iter().sum::<u64>(), 2 * (432 + 180 * 12));
    assert!(seconds.iter().all(|&mads| mads < 1100), "{seconds:?}");
}

#[tokio::test(start_paused = true)]
async fn top_puts_the_worst_first() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    lab.sim.set_traffic(lab.port("leaf000/3"), 2.5e9);
    lab.sim.set_traffic(lab.port("leaf001/3"), 10e9);
    lab.sim.set_rate(lab.port("leaf002/4"), Counter::XmitWait, 1e6);
    lab.sim.set_rate(lab.port("leaf003/1"), Counter::RcvErrors, 1.0);
    wait(70.0).await;
    let top: Top = ask(&lab, Request::Top { rows: 5 }).await;
    let names = |ports: &[PortCounters]| ports.iter().map(|row| row.port.to_string()).collect::<Vec<_>>().join(" ");
    assert_eq!(
        [&top.busiest, &top.congested, &top.sickest].map(|list| names(list)),
        ["leaf001/3 leaf000/3", "leaf002/4", "leaf003/1"]
    );
    assert_eq!(top.busiest[0].load, Some(0.8));
}

#[tokio::test(start_paused = true)]
async fn a_scrape_has_the_exporters_names_and_plain_text_and_sends_nothing() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let leaf = lab.node("leaf001");
    let host = lab.port("node00002");
    lab.sim.set_description(host.node, "a\"} 1\n\\\x1b[2J");
    lab.sim.add_errors(lab.port("leaf001/1"), Counter::XmitData, 1000);
    wait(40.0).await;
    lab.sim.take_stats();
    let (text, guid): (String, _) = (lab.daemon.metrics().collect(), lab.sim.port_guid(host));
    for line in [
        format!(r#"infiniband_switch_port_transmit_data_bytes_total{{guid="{leaf}",port="1"}} 4000"#),
        format!(r#"infiniband_switch_port_raw_rate_bytes_per_second{{guid="{leaf}",port="1"}} 12890625000"#),
        format!(r#"infiniband_hca_rate_bytes_per_second{{guid="{guid}"}} 12500000000"#),
        format!(r#"infiniband_hca_info{{guid="{guid}",hca="a\"}} 1\\n\\\\u{{1b}}[2J",lid="{}"}} 1"#, lab.sim.lid(host)),
        "rsm_subnet_up 1".into(),
    ] {
        assert!(text.lines().any(|found| found == line), "{line}");
    }
    assert_eq!(lab.sim.stats().pma_mads, 0);
}

#[tokio::test]
async fn idle_and_garbled_connections_do_not_stop_a_scrape() {
    let lab = Lab::start(Sim::new(&shape("leaf-spine:4"), 1), Config::default());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(lab.daemon.clone().serve_metrics(listener));
    let mut idle = Vec::new();
    for _ in 0..40 {
        idle.push(TcpStream::connect(address).await.unwrap());
    }
    let get = async |request: &str| {
        let mut stream = TcpStream::connect(address).await.unwrap();
        let mut reply = String::new();
        stream.write_all(request.as_bytes()).await.unwrap();
        let _ = stream.read_to_string(&mut reply).await;
        reply
    };
    assert!(get("\0\0\0\r\n\r\n").await.starts_with("HTTP/1.1 400"));
    assert!(get("GET / HTTP/1.1\r\n\r\n").await.starts_with("HTTP/1.1 404"));
    for _ in 0..10 {
        assert!(get("GET /metrics HTTP/1.1\r\n\r\n").await.contains("\nrsm_sweeps_total "));
    }
}

#[tokio::test(start_paused = true)]
async fn simulated_flows_follow_the_routes_and_share_a_crowded_link() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let [a, b, sink] = ["node00002", "node00004", "node00007"].map(|name| lab.port(name));
    let measure = async |port, counter| {
        let before = lab.sim.counter(port, counter);
        wait(1.0).await;
        (lab.sim.counter(port, counter) - before) as f64
    };
    // 4x EDR carries 12.5e9 bytes a second.
    let percent = async |port| (measure(port, Counter::XmitData).await * 4.0 / 12.5e7).round();
    let flow = |from| simfabric::Flow { from, to: sink, share: 0.8 };
    assert_eq!(lab.sim.set_flows(&[flow(a)]), 1);
    let way = lab.sim.route(a, sink).unwrap();
    assert_eq!((percent(way[1]).await, measure(a, Counter::XmitWait).await), (80.0, 0.0));
    lab.sim.cut(way[1]);
    wait(1.0).await;
    assert_eq!((percent(way[2]).await, percent(lab.sim.route(a, sink).unwrap()[2]).await), (0.0, 80.0));

    lab.sim.set_flows(&[flow(a), flow(b)]);
    let last = lab.sim.peer(sink).unwrap();
    assert_eq!((percent(a).await, percent(b).await, percent(last).await), (50.0, 50.0, 100.0));
    assert!(measure(a, Counter::XmitWait).await > 0.0 && measure(last, Counter::XmitWait).await == 0.0);
    lab.sim.set_hung(b.node, true);
    wait(1.0).await;
    assert_eq!(percent(last).await, 80.0);
}
