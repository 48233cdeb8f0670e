//! Devices that refuse an optional setting. It is reported, and keeps no link down.

use std::sync::Arc;

use mad_wire::smp::{PortInfo, PortState, SwitchInfo};
use mad_wire::{Lid, PKey, PortNum};
use parking_lot::Mutex;
use simfabric::{PortField, PortRef, Quirk, Sim};
use sm_config::Config;
use sm_core::problems::Kind;
use sm_daemon::Command;

use crate::devices::qos;
use crate::host::{Host, ports};
use crate::lab::{Lab, id, shape, wait, with_partitions};

const HOST: &str = "node00003/1";

/// A configuration that changes every field of [`PortField`] from what a port has after a reset.
fn demanding() -> Config {
    let mut config = with_partitions("Default=0x7fff,ipoib: ALL=full; blue=0x12: ALL=full;");
    config.qos = qos(6);
    config.ports.max_operational_vls = 2;
    config
}

fn name_of(field: PortField) -> &'static str {
    match field {
        PortField::HoqLife => "HOQLife",
        PortField::VlStallCount => "VLStallCount",
        PortField::VlHighLimit => "VLHighLimit",
        PortField::SubnetTimeout => "SubnetTimeOut",
        PortField::LocalPhyErrors => "LocalPhyErrors",
        PortField::OverrunErrors => "OverrunErrors",
        PortField::NeighborMtu => "NeighborMTU",
        PortField::OperationalVls => "OperationalVLs",
        PortField::InboundEnforcement => "PartitionEnforcementInbound",
        PortField::OutboundEnforcement => "PartitionEnforcementOutbound",
    }
}

/// The message and the ports of each refusal that the manager reports.
fn refusals(lab: &Lab) -> Vec<(String, Vec<sm_core::fabric::PortId>)> {
    let sweep = lab.daemon.published.last_sweep().unwrap();
    let refused = sweep.problems.iter().filter(|problem| problem.kind == Kind::RefusedSetting);
    refused.map(|problem| (problem.message.clone(), problem.ports.clone())).collect()
}

/// Collects the ends of a cable that lack the partition `blue` at a moment when either end takes data.
fn watch_for_open_ends(sim: &Sim, ends: [PortRef; 2]) -> Arc<Mutex<Vec<PortRef>>> {
    let open = Arc::new(Mutex::new(Vec::new()));
    let log = open.clone();
    sim.on_set(move |sim, _| {
        if ends.iter().any(|&end| sim.port_info(end).state.takes_data()) {
            log.lock().extend(ends.into_iter().filter(|&end| !sim.pkeys(end).contains(&PKey(0x8012))));
        }
    });
    open
}

/// Brings a fabric up with each field in turn refused at the chosen ends of a host's cable, the host's end first.
async fn refuse_each_field(is_refusing: [bool; 2]) {
    let willing = Lab::up_with(shape("leaf-spine:4"), demanding()).await;
    let ends = [willing.port(HOST), willing.sim.peer(willing.port(HOST)).unwrap()];
    let wanted = ends.map(|end| willing.sim.port_info(end));
    let mut reported = 0;
    for field in PortField::ALL {
        let sim = Sim::new(&shape("leaf-spine:4"), 1);
        let mut objectors = Vec::new();
        for side in (0..2).filter(|&side| is_refusing[side]) {
            sim.add_port_quirk(ends[side], Quirk::RefusesField(field));
            if field.differs(&sim.port_info(ends[side]), &wanted[side]) {
                objectors.push(ends[side]);
            }
        }
        let open = watch_for_open_ends(&sim, ends);
        let lab = Lab::start(sim, demanding());
        wait(0.5).await;

        assert_eq!(ends.map(|end| lab.sim.port_info(end).state), [PortState::Active; 2], "{field:?}");
        assert_eq!((lab.sim.check(), lab.is_up()), (Ok(()), true), "{field:?}: {:?}", lab.problems());
        assert_eq!(lab.sim.violations(), [], "{field:?}");
        assert_eq!(*open.lock(), [], "{field:?}");
        for other in PortField::ALL.into_iter().filter(|&other| other != field) {
            for (end, wanted) in ends.iter().zip(&wanted) {
                assert!(!other.differs(&lab.sim.port_info(*end), wanted), "{field:?} cost {end:?} its {other:?}");
            }
        }
        let refusals = refusals(&lab);
        assert_eq!(refusals.len(), objectors.len().min(1), "{field:?}: {refusals:?}");
        for (message, ports) in &refusals {
            assert!(message.contains(name_of(field)), "{message}");
            assert!(objectors.iter().all(|&end| ports.contains(&id(end))), "{field:?}");
            reported += 1;
        }

        lab.sim.take_stats();
        wait(60.0).await;
        assert_eq!(lab.sim.stats().of::<PortInfo>().sets, 0, "{field:?} is tried again and again");
    }
    assert!(reported >= 6, "only {reported} fields were put to the test");
}

#[tokio::test(start_paused = true)]
async fn a_host_that_refuses_one_field_gets_all_the_others_and_goes_active() {
    refuse_each_field([true, false]).await;
}

#[tokio::test(start_paused = true)]
async fn a_switch_port_that_refuses_one_field_gets_all_the_others_and_goes_active() {
    refuse_each_field([false, true]).await;
}

#[tokio::test(start_paused = true)]
async fn a_link_whose_ends_both_refuse_one_field_gets_all_the_others_and_goes_active() {
    refuse_each_field([true, true]).await;
}

#[tokio::test(start_paused = true)]
async fn a_switch_that_refuses_every_optional_setting_at_once_is_used_and_comes_back_from_a_reboot() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let leaf = sim.node("leaf001").unwrap();
    let tables = [Quirk::RefusesMulticastFdbTop, Quirk::RefusesSlToVl, Quirk::RefusesVlArbitration];
    for quirk in PortField::ALL.map(Quirk::RefusesField).into_iter().chain(tables) {
        sim.add_quirk(leaf, quirk);
    }
    let lab = Lab::start(sim, demanding());
    for _ in 0..2 {
        wait(1.0).await;
        lab.assert_sound();
        assert_eq!(refusals(&lab).len(), PortField::ALL.len() + tables.len(), "{:?}", lab.problems());
        lab.sim.reboot(leaf);
    }
}

#[tokio::test(start_paused = true)]
async fn a_field_that_a_reload_changes_and_a_live_port_refuses_costs_no_link() {
    for field in [PortField::HoqLife, PortField::OverrunErrors, PortField::NeighborMtu] {
        let lab = Lab::up(shape("leaf-spine:4")).await;
        let trunk = lab.trunks("leaf001")[0];
        lab.sim.add_port_quirk(trunk, Quirk::RefusesField(field));
        let change = |config: &mut Config| {
            config.ports.hoq_life = 9;
            config.ports.overrun_errors = 3;
            config.ports.local_phy_errors = 4;
            config.subnet.max_mtu = Some(mad_wire::Mtu::B2048);
        };
        lab.reconfigure(change).await.unwrap();
        lab.assert_sound();
        let ends = [trunk, lab.sim.peer(trunk).unwrap()].map(|end| lab.sim.port_info(end));
        assert_eq!((ends[0].local_phy_errors, ends[0].neighbor_mtu), (4, ends[1].neighbor_mtu), "{field:?}");
        assert!(matches!(&refusals(&lab)[..], [(text, _)] if text.contains(name_of(field))), "{:?}", lab.problems());
        assert_eq!(lab.events("link_down"), Vec::<String>::new());
    }
}

#[tokio::test(start_paused = true)]
async fn a_port_that_refuses_the_mtu_keeps_the_same_one_as_its_peer_when_the_link_comes_back() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let host = sim.port(HOST).unwrap();
    sim.add_quirk(host.node, Quirk::RefusesField(PortField::NeighborMtu));
    let mut lab = Lab::start(sim, Config::default());
    wait(1.0).await;
    lab.sim.reboot(host.node);
    wait(1.0).await;
    lab.daemon.command(Command::Sweep { reroute: false }).await.unwrap();
    lab.restart(Config::default());
    wait(1.0).await;
    assert_eq!(lab.sim.check(), Ok(()));
    assert_eq!(lab.sim.port_info(lab.sim.peer(host).unwrap()).neighbor_mtu, lab.sim.port_info(host).neighbor_mtu);
    assert_eq!(lab.sim.violations(), []);
}

#[tokio::test(start_paused = true)]
async fn a_sweep_on_request_gives_a_port_what_it_no_longer_refuses() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let leaf = sim.node("leaf001").unwrap();
    for quirk in [Quirk::RefusesField(PortField::HoqLife), Quirk::RefusesSlToVl, Quirk::RefusesMulticastFdbTop] {
        sim.add_quirk(leaf, quirk);
    }
    let lab = Lab::start(sim, demanding());
    wait(1.0).await;
    assert_eq!(refusals(&lab).len(), 3);
    lab.sim.clear_quirks(leaf);
    lab.daemon.command(Command::Sweep { reroute: false }).await.unwrap();
    let trunk = lab.trunks("leaf001")[0];
    assert_eq!(lab.problems(), []);
    assert_eq!((lab.sim.port_info(trunk).hoq_life, lab.sim.sl_to_vl(trunk, PortNum(1)).vls), (0x12, [1; 16]));
    assert_ne!(lab.sim.switch_info(leaf).multicast_fdb_top, Lid(0));
}

#[tokio::test(start_paused = true)]
async fn a_switch_that_refuses_multicast_fdb_top_forwards_unicast_and_multicast() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    let leaf = sim.node("leaf001").unwrap();
    sim.add_quirk(leaf, Quirk::RefusesMulticastFdbTop);
    let lab = Lab::start(sim, Config::default());
    wait(0.5).await;
    lab.assert_sound();
    let [(Kind::RefusedSetting, text)] = &lab.problems()[..] else { panic!("{:?}", lab.problems()) };
    assert!(text.contains("MulticastFDBTop") && text.contains("leaf001"), "{text}");
    assert_eq!(lab.sim.switch_info(leaf).life_time, Config::default().ports.packet_life_time);

    let [behind, other] = Host::several(&lab.sim, [2, 7]);
    assert_eq!(lab.sim.peer(behind.port).unwrap().node, leaf);
    let mlid = behind.join_broadcast(0x7fff).await.unwrap().mlid;
    other.join_broadcast(0x7fff).await.unwrap();
    wait(0.5).await;
    assert_eq!((behind.reaches(mlid), other.reaches(mlid)), (ports([&other]), ports([&behind])));
    lab.sim.take_stats();
    wait(60.0).await;
    assert_eq!(lab.sim.stats().of::<SwitchInfo>().sets, 0);
}

#[tokio::test(start_paused = true)]
async fn without_use_mfttop_no_switch_is_given_a_multicast_fdb_top() {
    let sim = Sim::new(&shape("leaf-spine:4"), 1);
    sim.add_quirk(sim.node("leaf001").unwrap(), Quirk::RefusesMulticastFdbTop);
    let mut config = Config::default();
    config.subnet.use_mfttop = false;
    let lab = Lab::start(sim, config);
    wait(0.5).await;
    Host::new(&lab.sim, 2).join_broadcast(0x7fff).await.unwrap();
    wait(0.5).await;
    lab.assert_sound();
    assert_eq!(lab.problems(), []);
    assert!(lab.sim.switches().into_iter().all(|switch| lab.sim.switch_info(switch).multicast_fdb_top == Lid(0)));
}

#[tokio::test(start_paused = true)]
async fn a_port_that_refuses_one_qos_table_gets_the_other_and_goes_active() {
    let willing = Lab::up_with(shape("leaf-spine:4"), demanding()).await;
    for (quirk, name) in [(Quirk::RefusesSlToVl, "SL"), (Quirk::RefusesVlArbitration, "rbitration")] {
        for port in [willing.port(HOST), willing.trunks("leaf001")[0]] {
            let sim = Sim::new(&shape("leaf-spine:4"), 1);
            sim.add_port_quirk(port, quirk);
            let lab = Lab::start(sim, demanding());
            wait(0.5).await;
            lab.assert_sound();
            let [(text, ports)] = &refusals(&lab)[..] else { panic!("{:?}", lab.problems()) };
            assert!(text.starts_with("1 port ") && text.contains(name) && ports.contains(&id(port)), "{text}");
            for end in lab.sim.cables().into_iter().flat_map(|cable| cable.ends) {
                let has_map = lab.sim.sl_to_vl(end, PortNum(1)) == willing.sim.sl_to_vl(end, PortNum(1));
                let has_weights = lab.sim.vl_arbitration(end) == willing.sim.vl_arbitration(end);
                let expected = [Quirk::RefusesSlToVl, Quirk::RefusesVlArbitration].map(|it| (it, end) != (quirk, port));
                assert_eq!([has_map, has_weights], expected, "{quirk:?} at {end:?}");
            }
        }
    }
}
