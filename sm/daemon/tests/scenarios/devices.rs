//! What real devices need, as the sources of their drivers and of other managers show it.

use std::sync::Arc;
use std::time::Duration;

use mad_wire::smp::{AdaptiveRoutingInfo, LftBlock, PortInfo, PortState, SlToVl, VlArbBlock, VlWeight};
use mad_wire::{Attribute, Lid, LinkSpeed, Mtu, PortNum};
use parking_lot::Mutex;
use simfabric::{Blueprint, Counter, PortRef, Quirk, SetEvent, Sim};
use sm_api::Request;
use sm_config::{Config, Qos, QosTables};
use sm_core::health::{self, Report};
use sm_core::problems::Kind;
use sm_daemon::{Command, Mode, PortAction, Store};

use crate::counters::ask;
use crate::doctor::spec;
use crate::host::Host;
use crate::lab::{Lab, Manager, id, shape, wait};

/// Collects what `look` makes of each Set.
fn watch<T: Send + 'static>(
    sim: &Sim,
    look: impl Fn(&Sim, &SetEvent) -> Option<T> + Send + Sync + 'static,
) -> Arc<Mutex<Vec<T>>> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    sim.on_set(move |sim, set| log.lock().extend(look(sim, set)));
    seen
}

fn with_lanes(code: u8) -> Config {
    let mut config = Config::default();
    config.ports.max_operational_vls = code;
    config
}

pub fn qos(high_limit: u8) -> Option<Qos> {
    let vlarb_low = vec![VlWeight { vl: 1, weight: 8 }];
    let tables = QosTables { high_limit, vlarb_high: Vec::new(), vlarb_low, sl_to_vl: [1; 16] };
    Some(Qos { ca: tables.clone(), router: tables.clone(), switch_port0: tables.clone(), switch_external: tables })
}

#[tokio::test(start_paused = true)]
async fn switches_that_hold_one_smp_at_a_time_come_up_without_a_complaint() {
    let sim = Sim::new(&shape("leaf-spine:16"), 1);
    for switch in sim.switches() {
        sim.set_pace(switch, Duration::from_millis(5), 1);
    }
    let lab = Lab::start(sim, Config::default());
    wait(30.0).await;
    lab.assert_sound();
    assert!(lab.sim.counter(lab.port("leaf000/1"), Counter::Vl15Dropped) > 0);
    assert_eq!((lab.events("problem"), lab.events("subnet_incomplete")), (vec![], vec![]));
}

#[tokio::test(start_paused = true)]
async fn an_smp_that_waits_its_turn_at_a_slow_switch_is_not_sent_twice() {
    let mut blueprint = Blueprint::default();
    let switch = blueprint.switch("slow", 12);
    for number in 0..12 {
        let host = blueprint.host(&format!("host{number}"), 1);
        blueprint.cable(host, switch);
    }
    let sim = Sim::new(&blueprint, 1);
    sim.set_pace(switch, Duration::from_millis(80), 8);
    let lab = Lab::start(sim, Config::default());
    wait(9.0).await;
    lab.assert_sound();
    assert_eq!(lab.daemon.client.stats().retries, 0);
}

#[tokio::test(start_paused = true)]
async fn a_switch_that_takes_half_the_timeout_over_each_smp_comes_up_wherever_it_stands() {
    for name in ["leaf000", "leaf003", "spine001"] {
        let sim = Sim::new(&shape("leaf-spine:8"), 1);
        sim.set_pace(sim.node(name).unwrap(), Duration::from_millis(100), 8);
        let lab = Lab::start(sim, Config::default());
        wait(60.0).await;
        assert_eq!((lab.sim.check(), lab.problems()), (Ok(()), vec![]), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_switch_may_take_twice_the_timeout_over_its_qos_tables() {
    let mut config = Config::default();
    config.manager.sweep_interval = None;
    let lab = Lab::up_with(shape("leaf-spine:8"), config).await;
    lab.sim.set_pace(lab.node("spine001"), Duration::from_millis(400), 8);
    lab.reconfigure(|config| config.qos = qos(0)).await.unwrap();
    assert_eq!(lab.daemon.client.stats().retries, 0);
}

#[tokio::test(start_paused = true)]
async fn a_sweep_on_request_writes_the_qos_tables_again() {
    let lab = Lab::up_with(shape("leaf-spine:4"), Config { qos: qos(0), ..Config::default() }).await;
    let written = watch(&lab.sim, |_, SetEvent { mad, .. }| (mad.attribute_id() == SlToVl::ID).then_some(()));
    lab.daemon.command(Command::Sweep { reroute: false }).await.unwrap();
    assert!(written.lock().len() >= lab.sim.hosts().len());
}

#[tokio::test(start_paused = true)]
async fn qos_tables_are_addressed_as_opensm_does_it_and_reach_an_enhanced_port_0() {
    let mut blueprint = shape("leaf-spine:4");
    spec(&mut blueprint, "leaf001").device.enhanced_port0 = true;
    let lab = Lab::up(blueprint).await;
    let unusual = watch(&lab.sim, |sim, SetEvent { mad, at, .. }| {
        let is_unusual = match mad.attribute_id() {
            VlArbBlock::ID => sim.hosts().contains(&at.node) && mad.modifier() as u8 != 0,
            id => id == SlToVl::ID && mad.modifier() == SlToVl::ALL_INPUTS,
        };
        is_unusual.then(|| mad.clone())
    });
    lab.reconfigure(|config| config.qos = qos(6)).await.unwrap();
    lab.assert_sound();
    let port0 = lab.port("leaf001/0");
    assert_eq!((lab.sim.port_info(port0).vl_high_limit, lab.sim.sl_to_vl(port0, PortNum(4)).vls), (6, [1; 16]));
    assert_eq!(*unusual.lock(), []);
}

#[tokio::test(start_paused = true)]
async fn new_lanes_wait_for_the_link_and_are_reported_until_both_ends_have_them() {
    let mut blueprint = shape("leaf-spine:4");
    let spine = spec(&mut blueprint, "spine000").guid;
    blueprint.node_mut(spine).ports += 2;
    blueprint.cable(spine, spine);
    let lab = Lab::up_with(blueprint, with_lanes(1)).await;
    lab.reconfigure(|config| *config = with_lanes(4)).await.unwrap();
    let pending = |links: &str| {
        let [(Kind::LinkSettings, text)] = &lab.problems()[..] else { panic!("{:?}", lab.problems()) };
        assert!(text.contains(links) && text.ends_with("MTU 4096 and 1 VL, not MTU 4096 and 8 VLs"), "{text}");
    };
    pending("on 17 links");
    assert_eq!(lab.events("link_down"), Vec::<String>::new());

    let port = lab.trunks("leaf001")[0];
    lab.daemon.command(Command::Port { port: id(port), action: PortAction::Reset, force: false }).await.unwrap();
    wait(1.0).await;
    pending("on 16 links");
    for cable in lab.sim.cables().iter() {
        lab.sim.flap(cable.ends[0]);
    }
    wait(5.0).await;
    lab.assert_sound();
    assert_eq!((lab.problems(), lab.sim.port_info(port).operational_vls), (vec![], 4));
}

#[tokio::test(start_paused = true)]
async fn a_link_that_an_earlier_manager_armed_at_one_end_gets_the_same_lanes_at_both() {
    let mut lab = Lab::start(Sim::new(&shape("leaf-spine:4"), 1), with_lanes(2));
    let client = lab.daemon.client.clone();
    lab.sim.on_set(move |_, SetEvent { mad, .. }| {
        if mad.attribute_id() == PortInfo::ID && mad.attribute::<PortInfo>().state == PortState::Armed {
            client.close();
        }
    });
    wait(0.1).await;
    let ends = || lab.sim.cables().into_iter().flat_map(|cable| cable.ends).map(|end| lab.sim.port_info(end));
    assert!([PortState::Init, PortState::Armed].iter().all(|&state| ends().any(|end| end.state == state)));
    lab.restart(with_lanes(3));
    wait(1.0).await;
    lab.assert_sound();
    assert_eq!(lab.problems(), []);
}

#[tokio::test(start_paused = true)]
async fn an_mtu_that_a_port_does_not_take_is_reported_and_never_offered() {
    let mut config = Config::default();
    config.subnet.max_mtu = Some(Mtu::B2048);
    let lab = Lab::up_with(shape("leaf-spine:4"), config).await;
    lab.sim.add_quirk(lab.node("node00003"), Quirk::FixedMtu);
    lab.reconfigure(|config| config.subnet.max_mtu = None).await.unwrap();
    let [(Kind::LinkSettings, text)] = &lab.problems()[..] else { panic!("{:?}", lab.problems()) };
    assert!(text.contains("1 link: ") && text.contains("node00003") && text.contains("has MTU 2048"), "{text}");
    let [requester, stuck, other] = Host::several(&lab.sim, [1, 3, 5]);
    let paths = [requester.path_to(&stuck).await, requester.path_to(&other).await];
    assert_eq!(paths.map(|path| path.unwrap().mtu), [Mtu::B2048, Mtu::B4096]);
}

#[tokio::test(start_paused = true)]
async fn agents_that_want_their_settings_apart_or_answer_before_they_act_come_up() {
    for quirk in [Quirk::SettingsApart, Quirk::LateState] {
        let sim = Sim::new(&shape("leaf-spine:4"), 1);
        for node in sim.hosts().into_iter().chain(sim.switches()) {
            sim.add_quirk(node, quirk);
        }
        let lab = Lab::start(sim, Config::default());
        wait(5.0).await;
        lab.assert_sound();
        assert_eq!(lab.events("subnet_incomplete"), Vec::<String>::new(), "{quirk:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn adapters_of_one_model_may_differ_in_having_extended_speeds() {
    let mut blueprint = shape("leaf-spine:8");
    let own = spec(&mut blueprint, "node00000").guid;
    let others = blueprint.cables.iter_mut().filter(|cable| cable.ends.iter().all(|end| end.node != own));
    for cable in others {
        cable.speed = LinkSpeed::Qdr;
    }
    let sim = Sim::new(&blueprint, 1);
    let watcher = Manager::start(&sim, None, Mode::Watch, Config::default(), Store::default());
    wait(0.5).await;
    assert_eq!(watcher.daemon.snapshot().failures, [].into());
    drop(watcher);
    let lab = Lab::up(blueprint).await;
    assert!(lab.daemon.snapshot().fabric.ports().all(|(_, _, port)| !port.info.client_reregister));
}

#[tokio::test(start_paused = true)]
async fn an_enhanced_port_0_that_is_down_gets_its_lid_and_goes_active_when_it_comes_up() {
    let mut blueprint = shape("leaf-spine:4");
    spec(&mut blueprint, "leaf002").device.enhanced_port0 = true;
    let sim = Sim::new(&blueprint, 1);
    let port0 = sim.port("leaf002/0").unwrap();
    sim.set_port0_down(port0.node, true);
    let lab = Lab::start(sim, Config::default());
    wait(1.0).await;
    assert!(lab.is_up() && lab.sim.lid(port0).is_unicast(), "{:?}", lab.problems());
    assert_eq!(lab.routes().len(), 8 * 8);
    // Only its trap can tell of this so soon.
    lab.sim.set_port0_down(port0.node, false);
    wait(0.1).await;
    lab.assert_sound();
}

#[tokio::test(start_paused = true)]
async fn a_top_past_the_table_is_never_written_back_and_no_block_lies_past_the_top() {
    let mut blueprint = shape("leaf-spine:16");
    spec(&mut blueprint, "leaf002").device.linear_fdb_cap = 1024;
    let sim = Sim::new(&blueprint, 1);
    sim.set_linear_fdb_top(sim.node("leaf001").unwrap(), Lid(0xffff));
    sim.set_linear_fdb_top(sim.node("leaf002").unwrap(), Lid(1024));
    let early = watch(&sim, |sim, SetEvent { mad, at, .. }| {
        let top = sim.switch_info(at.node).linear_fdb_top.index();
        (mad.attribute_id() == LftBlock::ID && mad.modifier() as usize > top / LftBlock::LEN).then_some(*at)
    });
    let lab = Lab::start(sim, Config::default());
    wait(1.0).await;
    lab.assert_sound();
    assert_eq!(*early.lock(), []);
}

#[tokio::test(start_paused = true)]
async fn a_table_that_cannot_be_read_is_written_whole() {
    let mut lab = Lab::up(shape("leaf-spine:4")).await;
    lab.sim.add_quirk(lab.node("leaf002"), Quirk::UnreadableLft);
    lab.restart(Config::default());
    wait(1.0).await;
    lab.assert_sound();
    assert!(lab.sim.stats().lft_sets > 0 && lab.events("problem").is_empty());
}

#[tokio::test(start_paused = true)]
async fn adaptive_routing_is_warned_of_before_a_takeover_which_then_ends_it() {
    let mut blueprint = shape("leaf-spine:4");
    // One has old firmware, and one is of another make: asking either for more would be a violation.
    spec(&mut blueprint, "leaf002").device.firmware = None;
    let foreign = &mut spec(&mut blueprint, "leaf003").device;
    foreign.vendor_id = 0x66a;
    foreign.device_id = 0x7320;
    let mut lab = Lab::up(blueprint).await;
    let mut adaptive = ["spine000", "spine001"].map(|name| lab.node(name));
    adaptive.sort_unstable();
    for switch in adaptive {
        lab.sim.enable_adaptive_routing(switch);
    }

    let watcher = Manager::start(&lab.sim, Some("node00001"), Mode::Watch, Config::default(), Store::default());
    wait(0.5).await;
    assert!(watcher.events("problem").concat().contains("adaptive routing, which is on in 2 switches"));
    assert_eq!((lab.sim.stats().of::<AdaptiveRoutingInfo>().gets, lab.sim.stats().sets), (4, 0));
    let report: Report = ask(&watcher, Request::Doctor { cabling: false }).await;
    let finding = report.findings.iter().find(|finding| finding.kind == health::Kind::AdaptiveRouting).unwrap();
    let ports: Vec<PortRef> = finding.ports.iter().map(|end| PortRef { node: end.guid, port: end.port }).collect();
    assert_eq!((finding.severity, ports), (health::Severity::Warning, adaptive.map(|at| PortRef::new(at, 0)).into()));

    lab.restart(Config::default());
    wait(1.0).await;
    lab.assert_sound();
    assert!(lab.events("routing").concat().contains("static routes replace adaptive routing on 2 switches"));
    assert_eq!((adaptive.map(|switch| lab.sim.routes_adaptively(switch)), lab.problems()), ([false; 2], vec![]));
}
