//! Cables, bit errors and sensors are read gently, judged over long windows, and unknown where a device does not say.

use mad_wire::registers::{Query, SERIAL_BYTES};
use mad_wire::{Guid, LinkSpeed, Status};
use simfabric::{Ber, Blueprint, Counter, PortRef, Registers, Sim};
use sm_api::{CablePage, CablePort, PastCable, Request, Scope, Timeline};
use sm_config::Config;
use sm_core::health::{Kind, Report};
use sm_daemon::history::Place;
use sm_daemon::{Daemon, Mode, Settings, Store};

use crate::counters::ask;
use crate::doctor::{doctor, expect, watcher};
use crate::lab::{Lab, Manager, shape, wait};

pub const MINUTE: f64 = 60.0;

pub fn at_ndr(spec: &str) -> Blueprint {
    let mut blueprint = shape(spec);
    for cable in &mut blueprint.cables {
        cable.speed = LinkSpeed::Ndr;
    }
    blueprint
}

pub fn symbol(rate: f64) -> Ber {
    Ber { raw: 1e-6, effective: rate, symbol: rate }
}

fn cable(lab: &Lab, port: PortRef) -> Vec<PortRef> {
    vec![port, lab.sim.peer(port).unwrap()]
}

/// As last read.
async fn shown(manager: &Manager, name: Option<&str>) -> CablePage {
    ask(manager, Request::Cables { name: name.map(String::from), from: Guid(0) }).await
}

pub async fn port(manager: &Manager, name: &str) -> CablePort {
    shown(manager, Some(name)).await.ports.remove(0)
}

async fn read(manager: &Manager, name: &str) -> CablePort {
    ask::<()>(manager, Request::ReadCables { name: Some(name.into()) }).await;
    port(manager, name).await
}

fn unchecked(report: &Report) -> String {
    let notes = report.findings.iter().filter(|finding| finding.kind == Kind::NotChecked);
    notes.map(|note| note.message.as_str()).filter(|message| message.contains("no reading of")).collect()
}

#[tokio::test(start_paused = true)]
async fn the_master_a_watcher_and_a_command_with_no_daemon_read_the_same_with_gets_alone() {
    let lab = Lab::up(at_ndr("leaf-spine:4")).await;
    let uplink = lab.port("leaf001/3");
    let leaf = lab.node("leaf001");
    lab.sim.set_module_temperature(uplink, 61.25);
    lab.sim.set_received_power(uplink, -3.0);
    lab.sim.set_fan(leaf, 2, 7777);
    let watcher = watcher(&lab.sim).await;
    wait(2.0 * MINUTE).await;

    let transport = lab.sim.attach(Some("node00002"), None).unwrap();
    let direct = Daemon::new(transport, Mode::Watch, Settings::fixed(Config::default()), Store::default());
    direct.discover().await.unwrap();
    direct.answer(Request::ReadCables { name: None }).await.unwrap();
    let answer = direct.answer(Request::Cables { name: None, from: Guid(0) }).await.unwrap();

    for page in [shown(&lab, None).await, shown(&watcher, None).await, serde_json::from_str(answer.get()).unwrap()] {
        assert_eq!((page.ports.len(), page.switches.len()), (2 * lab.sim.cables().len(), 6));
        for port in &page.ports {
            let serial = lab.sim.serial(PortRef { node: port.port.guid, port: port.port.port });
            assert_eq!(port.module.as_ref().unwrap().serial, serial);
            assert_eq!(port.fec.as_ref().unwrap().mode, "RS-FEC2");
            assert!(
                (port.raw_ber.as_ref().unwrap().rate / 2e-10 - 1.0).abs() < 0.02 && port.alarms.is_empty(),
                "{port:?}"
            );
        }
        let port = page.ports.iter().find(|it| (it.port.guid, it.port.port) == (uplink.node, uplink.port)).unwrap();
        let module = port.module.as_ref().unwrap();
        assert_eq!((module.length_meters, module.temperature_celsius), (Some(20.0), Some(61.25)));
        assert_eq!(module.rx_power_dbm, [-3.0, -0.8, -0.6, -0.4].map(Some));
        let switch = page.switches.iter().find(|switch| switch.port.guid == leaf).unwrap();
        assert_eq!((switch.temperature_celsius, switch.fans.as_ref().unwrap()[1].rpm), (Some(52.0), Some(7777)));
    }
    let metrics: String = lab.daemon.metrics().collect();
    assert!(metrics.contains(&format!("rsm_cable_temperature_celsius{{guid=\"{leaf}\",port=\"3\"}} 61.25\n")));
    assert!(metrics.contains(&format!("rsm_switch_fan_rpm{{guid=\"{leaf}\",fan=\"2\"}} 7777\n")));
    assert_eq!((lab.sim.stats().sets, lab.sim.stats().pma_sets), (0, 0));
    lab.assert_sound();
}

#[tokio::test(start_paused = true)]
async fn a_marginal_link_is_found_in_a_long_window_with_registers_or_without() {
    let lab = Lab::up(at_ndr("leaf-spine:4")).await;
    lab.sim.set_registers(lab.node("leaf002"), Registers::Refused);
    let [marginal, without_registers, sound] = ["leaf001/3", "leaf002/3", "leaf003/3"].map(|name| lab.port(name));
    // Three errors in four minutes, where the limit on the counters alone is 30 in one.
    lab.sim.set_ber(marginal, symbol(3e-14));
    lab.sim.set_ber(without_registers, symbol(3e-14));
    lab.sim.set_ber(sound, symbol(4e-15));
    wait(5.0 * MINUTE).await;
    expect(&doctor(&lab).await, &[]);
    assert_eq!(port(&lab, "leaf003/3").await.symbol_ber.unwrap().verdict, "watching");

    wait(30.0 * MINUTE).await;
    let mut faults = [marginal, without_registers];
    faults.sort();
    let messages = expect(&doctor(&lab).await, &faults.map(|port| (Kind::BitErrors, cable(&lab, port))));
    assert!(
        messages.contains("leaf001/3 has a symbol BER of") && messages.contains(&lab.sim.serial(marginal).unwrap())
    );
    let measured = port(&lab, "leaf001/3").await.symbol_ber.unwrap();
    assert!((2.5e-14..3.5e-14).contains(&measured.rate) && measured.limit == 1e-14, "{measured:?}");
    assert_eq!(port(&lab, "leaf003/3").await.symbol_ber.unwrap().verdict, "within");

    lab.reconfigure(|config| config.cables.symbol_ber = Some(1e-13)).await.unwrap();
    expect(&doctor(&lab).await, &[]);
}

#[tokio::test(start_paused = true)]
async fn errors_that_a_link_counts_as_it_trains_are_no_fault() {
    let lab = Lab::up(at_ndr("leaf-spine:4")).await;
    let host = lab.port("node00003");
    wait(2.0 * MINUTE).await;
    lab.sim.reboot(host.node);
    for end in cable(&lab, host) {
        lab.sim.add_errors(end, Counter::SymbolErrors, 25);
    }
    for _ in 0..6 {
        wait(MINUTE).await;
        assert!(doctor(&lab).await.findings.iter().all(|finding| finding.kind != Kind::BitErrors));
    }
}

#[tokio::test(start_paused = true)]
async fn heat_faint_light_raw_errors_and_fans_each_give_one_finding() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let [worn, hot, faint] = ["leaf000/3", "leaf001/3", "leaf002/3"].map(|name| lab.port(name));
    let spine = PortRef::new(lab.node("spine000"), 0);
    lab.sim.set_ber(worn, Ber { raw: 1e-4, ..Ber::SOUND });
    lab.sim.set_module_temperature(hot, 74.0);
    lab.sim.set_received_power(faint, -13.0);
    lab.sim.set_switch_temperature(spine.node, 110.0);
    lab.sim.set_fan(spine.node, 4, 0);
    let report = doctor(&lab).await;
    let faults = [
        (Kind::SwitchTemperature, vec![spine]),
        (Kind::BitErrors, cable(&lab, worn)),
        (Kind::CableTemperature, cable(&lab, hot)),
        (Kind::OpticalPower, cable(&lab, faint)),
        (Kind::Fan, vec![spine]),
    ];
    let messages = expect(&report, &faults);
    for words in ["at 110.0 C", "has a raw BER of", "at 74.0 C", "receives -13.0 dBm on lane 0", "fan 4 stands still"] {
        assert!(messages.contains(words), "{words}: {messages}");
    }
    assert_eq!(unchecked(&report), "");
}

#[tokio::test(start_paused = true)]
async fn a_lost_cable_is_named_with_its_serial_number_and_the_cause() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let uplink = lab.port("leaf001/3");
    let serial = lab.sim.serial(uplink).unwrap();
    wait(MINUTE).await;
    lab.sim.cut(uplink);
    wait(1.0).await;
    let messages = expect(&doctor(&lab).await, &[(Kind::MissingCable, cable(&lab, uplink))]);
    assert!(messages.contains("because of an unplugged cable") && messages.contains(&serial), "{messages}");
}

#[tokio::test(start_paused = true)]
async fn a_new_serial_number_is_a_new_cable_with_a_clean_record() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    lab.daemon.history.keep_in(Place::Memory);
    let uplink = lab.port("leaf001/3");
    let old_serial = lab.sim.serial(uplink).unwrap();
    lab.sim.set_ber(uplink, Ber { raw: 1e-4, effective: 1e-9, symbol: 1e-9 });
    wait(3.0 * MINUTE).await;
    expect(&doctor(&lab).await, &[(Kind::LinkErrors, cable(&lab, uplink))]);

    lab.sim.replace_cable(uplink);
    wait(1.0).await;
    for _ in 0..2 {
        let report = doctor(&lab).await;
        assert!(
            report.findings.iter().all(|finding| finding.ports.is_empty() || finding.kind == Kind::NoStandby),
            "{:?}",
            report.findings
        );
        wait(2.0 * MINUTE).await;
    }
    let events = lab.events("cable_replaced");
    assert!(events.len() == 1 && events[0].contains(&lab.sim.serial(uplink).unwrap()), "{events:?}");
    assert_eq!(port(&lab, "leaf001/3").await.symbol_ber.unwrap().errors, 0);

    let scope = Scope { node: Some("leaf001/3".into()), ..Scope::default() };
    let mut cables = ask::<Timeline>(&lab, Request::Timeline(scope)).await.cables;
    cables.retain(|past| past.port.guid == uplink.node);
    let worst = |past: &PastCable| past.readings.iter().filter_map(|it| it.values.symbol_ber).fold(0.0, f64::max);
    let mut seen: Vec<_> =
        cables.iter().map(|past| (past.cable.clone().unwrap().serial, worst(past) > 1e-10)).collect();
    seen.sort();
    assert_eq!(seen, [(old_serial, true), (lab.sim.serial(uplink).unwrap(), false)]);
}

#[tokio::test(start_paused = true)]
async fn a_new_cable_that_is_bad_too_is_blamed_as_soon_as_it_has_been_read_twice() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let uplink = lab.port("leaf001/3");
    lab.sim.set_rate(uplink, Counter::RcvErrors, 10.0);
    wait(MINUTE + 3.0).await;
    expect(&doctor(&lab).await, &[(Kind::LinkErrors, cable(&lab, uplink))]);

    for is_bad in [true, false] {
        lab.sim.replace_cable(uplink);
        if is_bad {
            lab.sim.set_rate(uplink, Counter::RcvErrors, 10.0);
        }
        wait(4.0).await;
        doctor(&lab).await;
        wait(4.0).await;
        let findings = doctor(&lab).await.findings;
        assert_eq!(findings.iter().any(|finding| finding.kind == Kind::LinkErrors), is_bad, "{findings:?}");
    }
    assert_eq!(lab.events("cable_replaced").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_old_cables_last_errors_are_not_the_new_ones_when_its_serial_number_is_read_first() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let uplink = lab.port("leaf001/3");
    lab.sim.set_ber(uplink, symbol(1e-10));
    wait(MINUTE + 15.0).await;
    lab.sim.replace_cable(uplink);
    wait(1.0).await;
    read(&lab, "leaf001/3").await;
    wait(MINUTE).await;
    let past = async || doctor(&lab).await.findings.into_iter().find(|it| it.kind == Kind::PastErrors);
    assert_eq!(past().await.map(|finding| finding.message), None);
    lab.sim.add_errors(uplink, Counter::SymbolErrors, 2);
    let message = past().await.unwrap().message;
    assert!(message.contains("SymbolErrorCounter 2, 2 of them lately"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn models_that_offer_nothing_are_left_alone_and_the_doctor_says_what_is_unknown() {
    let sim = Sim::new(&shape("leaf-spine:8"), 1);
    for host in sim.hosts() {
        sim.set_registers(host, Registers::Silent);
    }
    for switch in sim.switches() {
        sim.set_registers(switch, Registers::Refused);
    }
    let lab = Lab::start(sim, Config::default());
    wait(15.0).await;
    // Three of each model are asked whether they have registers, and a silent one is tried four times.
    assert_eq!(lab.sim.take_stats().mellanox_mads, 3 + 3 * 4);
    let shown = read(&lab, "leaf001/5").await;
    assert!(shown.module.is_none() && shown.raw_ber.is_none() && shown.since_clear.is_none());
    let report = doctor(&lab).await;
    expect(&report, &[]);
    for words in ["effective BER on 128 of 128 ports", "the cables on 128 of", "the fans on 12 of 12 switches"] {
        assert!(unchecked(&report).contains(words), "{words}: {}", unchecked(&report));
    }

    // One switch gets new firmware. The scouts take turns, so it is found.
    lab.sim.set_registers(lab.node("leaf005"), Registers::Offered);
    wait(10.0 * MINUTE).await;
    assert!(port(&lab, "leaf005/5").await.module.is_some());
    // What a device has stopped giving is unknown again.
    lab.sim.set_registers(lab.node("leaf005"), Registers::Silent);
    wait(4.0 * MINUTE).await;
    assert!(port(&lab, "leaf005/5").await.raw_ber.is_none());
}

#[tokio::test(start_paused = true)]
async fn the_background_keeps_to_its_rate_and_waits_for_the_cold_start() {
    let mut config = Config::default();
    config.cables.gets_per_second = 20;
    let lab = Lab::start(Sim::new(&shape("leaf-spine:8"), 1), config);
    let mut seconds = Vec::new();
    for _ in 0..60 {
        wait(1.0).await;
        seconds.push(lab.sim.take_stats().register_gets);
    }
    assert!(
        seconds[..9].iter().all(|&mads| mads == 0)
            && seconds.windows(10).all(|ten| ten.iter().sum::<u64>() <= 10 * 20 + 16),
        "{seconds:?}"
    );
    assert!(seconds.iter().sum::<u64>() > 3 * 128);

    lab.reconfigure(|config| config.cables.enabled = false).await.unwrap();
    wait(1.0).await;
    lab.sim.take_stats();
    wait(5.0 * MINUTE).await;
    assert_eq!(lab.sim.stats().register_gets, 0);
}

#[tokio::test(start_paused = true)]
async fn short_absurd_and_hostile_registers_are_unknown_or_spelt_out() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let fix = |name: &str, query: fn(mad_wire::PortNum) -> Query, change: &dyn Fn(&mut mad_wire::Mad)| {
        let port = lab.port(name);
        let request = query(port.port).mad();
        let mut reply = request.response(Status::OK);
        change(&mut reply);
        lab.sim.fix_register(port.node, &request, reply);
    };
    let all_ones = |reply: &mut mad_wire::Mad| reply.data_mut()[20..].fill(0xff);
    for query in [Query::BitErrors, Query::Module] {
        fix("leaf000/3", query, &|_| ());
        fix("leaf001/3", query, &all_ones);
        fix("leaf002/3", query, &|reply| {
            reply.data_mut()[20..].fill(0x21);
            reply.resize(100);
        });
    }
    fix("leaf003/3", Query::Module, &|reply| reply.put(SERIAL_BYTES.start * 8, 128, *b"A\x1b[2J\"\n}B       "));
    for name in ["leaf000/3", "leaf001/3", "leaf002/3"] {
        let shown = read(&lab, name).await;
        assert!(shown.module.is_none() && shown.since_clear.is_none() && shown.raw_ber.is_none(), "{shown:?}");
    }
    assert_eq!(read(&lab, "leaf003/3").await.module.unwrap().serial.unwrap(), r#"A\x1b[2J"\x0a}B"#);
    let report = doctor(&lab).await;
    expect(&report, &[]);
    assert!(unchecked(&report).contains("the cables on 3 of 32 ports"), "{}", unchecked(&report));
    assert!(lab.daemon.metrics().collect::<String>().contains(r#"serial="A\\x1b[2J\"\\x0a}B""#));
}

#[tokio::test(start_paused = true)]
async fn a_garbled_serial_number_is_no_new_cable_and_an_unknown_lane_is_not_checked() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let uplink = lab.port("leaf001/3");
    wait(MINUTE).await;
    let request = Query::Module(uplink.port).mad();
    let mut reply = request.response(Status::OK);
    // An active cable with a temperature, and light on its first lane alone.
    for (offset, width, value) in [(96, 4, 1u16), (672, 16, 0x2d00), (704, 16, 1000), (1152, 16, 3000), (1168, 16, 100)]
    {
        reply.put(36 * 8 + offset, width, value);
    }
    reply.put(SERIAL_BYTES.start * 8, 128, *b"SIM00X\x01000016   ");
    lab.sim.fix_register(uplink.node, &request, reply);
    assert!(unchecked(&doctor(&lab).await).contains("the optical power on 1 of 32 ports"));
    assert_eq!(lab.events("cable_replaced"), [""; 0]);
}
