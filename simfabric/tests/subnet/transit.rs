//! SMPs that switches drop under load, and the count of those in flight.

use std::collections::BTreeMap;
use std::time::Duration;

use mad_wire::smp::{NodeDescription, NodeInfo};
use mad_wire::{Address, Lid, Packet};
use simfabric::{Counter, TransitLimit};

use crate::probe::{B, LEFT, Probe, RIGHT, directed, get, line, port, start, up};

const LIMIT: TransitLimit = TransitLimit { each: Duration::from_millis(1), room: 4 };

/// Sends `count` copies at once, and gives how many are answered.
async fn burst(probe: &mut Probe, packet: Packet, count: usize) -> usize {
    for _ in 0..count {
        probe.send(packet.clone());
    }
    probe.drain().await.len()
}

#[tokio::test(start_paused = true)]
async fn a_switch_drops_the_smps_that_it_has_no_room_for() {
    let (sim, mut probe) = up(&line()).await;
    let by_lid = Packet { address: Address::smp(Lid(2)), mad: get::<NodeInfo>(0) };
    sim.set_transit_limit(sim.node("right").ok(), Some(LIMIT));
    for packet in [directed(B, get::<NodeInfo>(0)), by_lid] {
        assert_eq!(burst(&mut probe, packet, 10).await, 4);
        assert_eq!(sim.take_stats().dropped_in_transit, 6);
    }
    assert_eq!(["right/2", "left/1"].map(|name| sim.counter(port(&sim, name), Counter::Vl15Dropped)), [12, 0]);
    // What is meant for the switch itself does not pass through it.
    assert_eq!(burst(&mut probe, directed(RIGHT, get::<NodeInfo>(0)), 10).await, 10);

    sim.set_transit_limit(None, None);
    assert_eq!(burst(&mut probe, directed(B, get::<NodeInfo>(0)), 10).await, 10);
    assert_eq!((sim.stats().dropped_in_transit, sim.violations()), (0, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_window_that_fits_loses_nothing_however_long_it_is_kept_full() {
    let (sim, mut probe) = start(&line());
    sim.set_transit_limit(None, Some(LIMIT));
    let packet = directed(B, get::<NodeDescription>(0));
    for _ in 0..LIMIT.room {
        probe.send(packet.clone());
    }
    for _ in 0..200 {
        tokio::time::timeout(Duration::from_secs(1), probe.arrivals.recv()).await.expect("a response");
        probe.send(packet.clone());
    }
    assert_eq!((sim.stats().dropped_in_transit, sim.stats().most_in_flight), (0, LIMIT.room));
}

#[tokio::test(start_paused = true)]
async fn an_smp_is_in_flight_until_its_response_or_its_timeout() {
    let (sim, mut probe) = start(&line());
    let [left, b] = ["left", "b"].map(|name| sim.node(name).unwrap());
    sim.set_sma_dead(b, true);
    for _ in 0..2 {
        probe.send(directed(LEFT, get::<NodeInfo>(0)));
        probe.send(directed(LEFT, get::<NodeDescription>(0)));
        assert_eq!(burst(&mut probe, directed(B, get::<NodeDescription>(0)), 3).await, 2);
    }
    let stats = sim.take_stats();
    assert_eq!((stats.most_in_flight, stats.most_in_flight_by_node), (5, BTreeMap::from([(left, 1), (b, 3)])));

    // The silent host's SMPs add up while their timeouts run.
    for _ in 0..2 {
        probe.send(directed(B, get::<NodeDescription>(0)));
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(sim.stats().most_in_flight_by_node, BTreeMap::from([(b, 2)]));
}
