//! How hard the manager presses. VL15 has no flow control, at an agent or in transit.

use std::time::Duration;

use simfabric::{Sim, TransitLimit};
use sm_config::Config;
use sm_daemon::Command;

use crate::devices::qos;
use crate::host::Host;
use crate::lab::{Lab, shape, wait};

const NARROW: TransitLimit = TransitLimit { each: Duration::from_millis(1), room: 8 };

/// Starts a manager on a fabric whose switches drop SMPs, and waits for the subnet. It gives the smallest window seen.
/// With `is_fixed` the window is put back to its full size every millisecond.
async fn bring_up_through_narrow_switches(is_fixed: bool) -> (Lab, usize) {
    let sim = Sim::new(&shape("leaf-spine:16"), 1);
    sim.set_transit_limit(None, Some(NARROW));
    let lab = Lab::start(sim, Config::default());
    let size = Config::default().manager.smps_in_flight;
    let mut smallest = size;
    for _ in 0..120_000 {
        wait(0.001).await;
        smallest = smallest.min(lab.daemon.client.smp_window());
        if is_fixed {
            // Only a new size resets the window.
            lab.daemon.client.set_smp_window(size - 1);
            lab.daemon.client.set_smp_window(size);
        }
        if lab.is_up() {
            break;
        }
    }
    (lab, smallest)
}

#[tokio::test(start_paused = true)]
async fn the_window_shrinks_while_switches_drop_smps_in_transit_and_grows_again() {
    let dropped_by_fixed = bring_up_through_narrow_switches(true).await.0.sim.stats().dropped_in_transit;
    let (lab, smallest) = bring_up_through_narrow_switches(false).await;
    lab.assert_sound();
    let dropped = lab.sim.stats().dropped_in_transit;
    assert!(smallest <= 2 * NARROW.room, "{smallest}");
    assert!(dropped * 2 < dropped_by_fixed, "{dropped} against {dropped_by_fixed}");

    lab.sim.set_transit_limit(None, None);
    lab.sim.set_delay(None, Duration::from_millis(1)..=Duration::from_millis(1));
    wait(300.0).await;
    assert_eq!(lab.daemon.client.smp_window(), Config::default().manager.smps_in_flight);
}

#[track_caller]
fn assert_most_for_one_node(lab: &Lab, limit: usize) {
    let stats = lab.sim.take_stats();
    let (node, most) = stats.most_in_flight_by_node.into_iter().max_by_key(|(_, most)| *most).unwrap();
    assert!((4..=limit).contains(&most), "{most} SMPs for {}", lab.sim.description(node));
    assert!(stats.most_in_flight <= Config::default().manager.smps_in_flight, "{}", stats.most_in_flight);
}

#[tokio::test(start_paused = true)]
async fn a_node_has_four_smps_in_flight_across_all_work_and_a_fifth_for_a_repair() {
    let sim = Sim::new(&shape("leaf-spine:8"), 1);
    for switch in sim.switches() {
        sim.set_pace(switch, Duration::from_millis(2), 64);
    }
    let lab = Lab::start(sim, Config::default());
    wait(5.0).await;
    lab.assert_sound();
    assert_most_for_one_node(&lab, 4);

    let hosts = Host::several(&lab.sim, [3, 9, 17, 30]);
    for is_cutting in [false, true] {
        let joins = async {
            for (host, number) in hosts.iter().cycle().zip(0..24) {
                let group = crate::host::ipv4_group(100 * u32::from(is_cutting) + number / 4 + 1);
                host.join(group, mad_wire::sa::JoinState::FULL).await.unwrap();
                wait(0.01).await;
            }
        };
        let cut = async {
            wait(0.05).await;
            if is_cutting {
                lab.sim.cut(lab.trunks("leaf005")[0]);
            }
        };
        let reload = lab.reconfigure(|config| config.qos = qos(1 + u8::from(is_cutting)));
        let (swept, reloaded, ..) =
            tokio::join!(lab.daemon.command(Command::Sweep { reroute: true }), reload, joins, cut);
        assert!(swept.is_ok() && reloaded.is_ok());
        wait(5.0).await;
        lab.assert_sound();
        assert_most_for_one_node(&lab, if is_cutting { 5 } else { 4 });
    }
}
