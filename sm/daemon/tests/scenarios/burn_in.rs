//! The pairs of a burn-in, against the routes that the simulated switches really take.

use std::collections::BTreeSet;

use simfabric::{Ber, Blueprint, Counter, PortRef, Quirk};
use sm_api::{BurnInPairs, CableCondition, CableCounters, Port, Request};
use sm_config::Config;
use sm_daemon::{Mode, Store};

use crate::counters::ask;
use crate::lab::{Lab, Manager, shape, wait};

fn port_ref(port: &Port) -> PortRef {
    PortRef { node: port.guid, port: port.port }
}

/// The pairs leave by every port that any route among `hosts` leaves by, and the reply says just that.
fn assert_covers(lab: &Lab, pairs: &BurnInPairs, hosts: &[PortRef]) {
    let mut used = BTreeSet::new();
    for &from in hosts {
        used.extend(hosts.iter().flat_map(|&to| lab.sim.route(from, to).unwrap()));
    }
    let mut crossed = BTreeSet::new();
    for round in &pairs.rounds {
        for end in [0, 1] {
            assert_eq!(round.iter().map(|pair| pair[end]).collect::<BTreeSet<_>>().len(), round.len());
        }
        for pair in round {
            let [from, to] = pair.map(|port| port_ref(&pairs.ports[port].port));
            assert!(from != to && hosts.contains(&from) && hosts.contains(&to));
            crossed.extend(lab.sim.route(from, to).unwrap());
        }
    }
    let ends = pairs.cables.iter().flat_map(|cable| cable.ports.iter().zip(cable.crossed));
    let claimed: BTreeSet<_> = ends.filter(|(_, is_crossed)| *is_crossed).map(|(port, _)| port_ref(port)).collect();
    assert!(!used.is_empty() && crossed == used && claimed == used && pairs.broken_routes.is_none());
}

fn host_ports(lab: &Lab) -> Vec<PortRef> {
    lab.sim.hosts().into_iter().map(|node| PortRef::new(node, 1)).collect()
}

#[tokio::test(start_paused = true)]
async fn every_direction_that_a_route_takes_is_loaded_on_any_shape() {
    for (spec, most_rounds) in [("fat-tree:6", 4), ("leaf-spine:8", 3), ("ring:7", 4), ("random:12:3", 6)] {
        let lab = Lab::up(shape(spec)).await;
        let pairs: BurnInPairs = ask(&lab, Request::BurnInPairs { ports: None }).await;
        assert_covers(&lab, &pairs, &host_ports(&lab));
        assert!(pairs.rounds.len() <= most_rounds, "{spec} takes {} rounds", pairs.rounds.len());
    }
    let mut back_to_back = Blueprint::default();
    let a = back_to_back.host("a", 1);
    let b = back_to_back.host("b", 1);
    back_to_back.cable(a, b);
    let lab = Lab::up(back_to_back).await;
    assert_covers(&lab, &ask(&lab, Request::BurnInPairs { ports: None }).await, &host_ports(&lab));
}

#[tokio::test(start_paused = true)]
async fn a_watcher_chooses_among_some_hosts_of_a_damaged_tree() {
    let lab = Lab::up(shape("fat-tree:6")).await;
    lab.sim.cut(lab.trunks("leaf01-01")[0]);
    wait(1.0).await;
    let watcher = Manager::start(&lab.sim, Some("node00009"), Mode::Watch, Config::default(), Store::default());
    wait(1.0).await;
    let hosts: Vec<_> = host_ports(&lab).into_iter().step_by(5).collect();
    let ports = Some(hosts.iter().map(|&host| lab.sim.port_guid(host)).collect());
    let pairs: BurnInPairs = ask(&watcher, Request::BurnInPairs { ports }).await;
    assert_covers(&lab, &pairs, &hosts);
    assert_eq!(pairs.cables.len(), lab.sim.cables().len());
}

#[tokio::test(start_paused = true)]
async fn routes_through_a_table_that_cannot_be_read_are_counted() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    lab.sim.add_quirk(lab.node("spine000"), Quirk::UnreadableLft);
    let watcher = Manager::start(&lab.sim, Some("node00003"), Mode::Watch, Config::default(), Store::default());
    wait(1.0).await;
    let pairs: BurnInPairs = ask(&watcher, Request::BurnInPairs { ports: None }).await;
    // Four hosts are reached by that spine, each from three leaves.
    assert_eq!(pairs.broken_routes.unwrap().count, 4 * 3);
}

#[tokio::test(start_paused = true)]
async fn the_counters_are_fresh_and_show_a_clear_and_a_silence() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let port = lab.port("node00003");
    let read = async || {
        let counters: CableCounters = ask(&lab, Request::CableCounters).await;
        let ends = counters.cables.into_iter().flat_map(|cable| cable.ports.into_iter().zip(cable.counters));
        ends.into_iter().find(|(end, _)| port_ref(end) == port).unwrap().1
    };
    lab.sim.set_traffic(port, 4e9);
    lab.sim.add_errors(port, Counter::SymbolErrors, 5);
    let before = read().await.unwrap();
    wait(2.0).await;
    lab.sim.clear_counters(port, false);
    let after = read().await.unwrap();
    assert!((8e9..8.1e9).contains(&((after.xmit_bytes - before.xmit_bytes) as f64)));
    assert_eq!((before.clears, after.clears, after.errors["SymbolErrorCounter"]), (0, 1, 5));
    // The master clears a counter that is nearly full.
    lab.sim.add_errors(port, Counter::SymbolErrors, 65_000);
    for _ in 0..2 {
        wait(0.1).await;
        assert_eq!(read().await.unwrap().clears, 1);
    }
    wait(0.1).await;
    lab.sim.set_pma_dead(port.node, true);
    assert_eq!(read().await, None);
}

#[tokio::test(start_paused = true)]
async fn the_bit_errors_are_read_again_with_the_counters() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    let port = lab.port("leaf001/3");
    let read = async || {
        let counters: CableCounters = ask(&lab, Request::CableCounters).await;
        assert!(counters.loose_ends.is_empty() && counters.ber_limits == [1e-5, 1e-8]);
        let ends = counters.cables.into_iter().flat_map(|cable| cable.ports.into_iter().zip(cable.counters));
        ends.into_iter().find(|(end, _)| port_ref(end) == port).unwrap().1.unwrap().bits
    };
    lab.sim.set_ber(port, Ber { raw: 1e-5, effective: 1e-6, symbol: 0.0 });
    wait(1.0).await;
    let before = read().await.unwrap();
    wait(2.0).await;
    let after = read().await.unwrap();
    let rate =
        (after.effective_errors - before.effective_errors) as f64 / (after.received_bits - before.received_bits) as f64;
    assert!((0.9e-6..1.1e-6).contains(&rate), "{rate}");
    wait(0.1).await;
    lab.sim.set_registers(port.node, simfabric::Registers::Silent);
    assert_eq!(read().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_cable_that_is_missing_or_held_is_listed_as_that() {
    let lab = Lab::up(shape("leaf-spine:8")).await;
    let pulled = lab.port("leaf001/5");
    let flapping = lab.port("leaf002/6");
    lab.sim.cut(pulled);
    for _ in 0..6 {
        lab.sim.cut(flapping);
        wait(1.0).await;
        lab.sim.mend(flapping);
        wait(1.0).await;
    }
    let pairs: BurnInPairs = ask(&lab, Request::BurnInPairs { ports: None }).await;
    let condition = |end| pairs.cables.iter().find(|it| it.ports.iter().any(|port| port_ref(port) == end))?.condition;
    assert_eq!([pulled, flapping].map(condition), [Some(CableCondition::Missing), Some(CableCondition::Held)]);
    assert_eq!((pairs.cables.len(), pairs.cables.iter().filter(|it| it.condition.is_some()).count()), (64, 2));
}

#[tokio::test(start_paused = true)]
async fn a_link_whose_far_end_has_never_answered_is_a_loose_end() {
    let lab = Lab::up(shape("leaf-spine:4")).await;
    lab.sim.set_hung(lab.node("node00002"), true);
    let watcher = Manager::start(&lab.sim, Some("node00005"), Mode::Watch, Config::default(), Store::default());
    wait(5.0).await;
    let counters: CableCounters = ask(&watcher, Request::CableCounters).await;
    assert_eq!(counters.loose_ends.iter().map(port_ref).collect::<Vec<_>>(), [lab.port("leaf001/1")]);
}
