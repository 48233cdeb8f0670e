//! The oracle finds each kind of wrong table.

use std::collections::BTreeMap;

use mad_wire::Lid;
use mad_wire::smp::{MftBlock, SwitchInfo};
use simfabric::{Blueprint, Sim};

use crate::probe::{B, LEFT, Probe, RIGHT, line, port, up};

#[tokio::test(start_paused = true)]
async fn a_wrong_route_is_named_with_its_place() {
    let (sim, mut probe) = up(&line()).await;
    let [a, b] = ["a", "b"].map(|name| port(&sim, name));
    assert_eq!(sim.route(a, b), Ok(vec![a, port(&sim, "left/2"), port(&sim, "right/1")]));
    for (to_b, says) in
        [(255, "no route at right/0"), (5, "link is down at right/5"), (0, "ends at right/0"), (2, "loop")]
    {
        probe.set_routes(RIGHT, &[2, to_b, 2, 0]).await;
        for error in [sim.check().unwrap_err(), sim.route(a, b).unwrap_err()] {
            assert!(error.starts_with("a/1 does not reach b/1 (LID 2)") && error.contains(says), "{error}");
        }
        assert_eq!(sim.check_loops().is_err(), says == "loop");
    }
    probe.set_routes(RIGHT, &[2, 1, 255, 0]).await;
    assert_eq!(sim.check(), Err("b/1 does not reach left/0 (LID 3): there is no route at right/0".into()));
}

#[tokio::test(start_paused = true)]
async fn each_lid_of_a_port_must_be_its_own() {
    let (sim, mut probe) = up(&line()).await;
    probe.change_port(B, 1, |info| info.lmc = 1).await;
    assert_eq!(sim.check(), Err("b/1 and left/0 both have LID 3".into()));
    assert!(Sim::new(&line(), 1).check_lids().is_err_and(|error| error.contains("has LID 0")));
}

/// A ring of four, with the hosts at LIDs 1 to 4 and their switches at 5 to 8. `clockwise` says whether a switch sends
/// to another by the next one.
async fn ring(clockwise: fn(usize, usize) -> bool) -> (Sim, Probe, [&'static [u8]; 4]) {
    let sim = Sim::new(&Blueprint::load("ring:4").unwrap(), 1);
    let mut probe = Probe::at(&sim, "node00000");
    let switches: [&[u8]; 4] = [&[1], &[1, 2], &[1, 2, 3], &[1, 3]];
    for (from, path) in switches.iter().enumerate() {
        let (next, previous) = if from == 0 { (2, 3) } else { (3, 2) };
        let way = |to, own| {
            if to == from {
                own
            } else if clockwise(from, to) {
                next
            } else {
                previous
            }
        };
        probe.set_routes(path, &[1, 0].map(|own| [0, 1, 2, 3].map(|to| way(to, own))).concat()).await;
    }
    let hosts: [&[u8]; 4] = [&[], &[1, 2, 1], &[1, 2, 3, 1], &[1, 3, 1]];
    probe.activate(&[hosts.map(|path| (path, 0)), switches.map(|path| (path, 3))].concat()).await;
    (sim, probe, switches)
}

#[tokio::test(start_paused = true)]
async fn four_switches_in_a_ring_deadlock_though_every_route_arrives() {
    let (sim, ..) = ring(|from, to| (to + 4 - from) % 4 <= 2).await;
    assert_eq!((sim.check_reach(), sim.check_loops()), (Ok(()), Ok(())));
    assert_eq!(sim.check(), Err("there is a credit loop: sw000/2 -> sw001/3 -> sw002/3 -> sw003/3 -> sw000/2".into()));
    assert_eq!(ring(|from, to| from < to).await.0.check(), Ok(()));
}

fn group(mask: u16) -> MftBlock {
    MftBlock { masks: std::array::from_fn(|i| if i == 1 { mask } else { 0 }) }
}

#[tokio::test(start_paused = true)]
async fn multicast_copies_are_counted() {
    let (sim, mut probe) = up(&line()).await;
    let a = port(&sim, "a");
    let mlid = Lid(0xc001);
    probe.set(LEFT, 0, &group(0b110)).await;
    probe.set(RIGHT, 0, &group(0b111)).await;
    assert_eq!(sim.multicast(a, mlid), Ok(BTreeMap::from([(port(&sim, "b"), 1), (port(&sim, "right/0"), 1)])));
    assert_eq!(sim.mft(sim.node("left").unwrap(), mlid).len(), 2);
    probe.set(LEFT, 0, &SwitchInfo { multicast_fdb_top: Lid(0xc000), ..SwitchInfo::default() }).await;
    assert_eq!(sim.multicast(a, mlid), Ok(BTreeMap::new()));

    let (sim, mut probe, switches) = ring(|from, to| from < to).await;
    for path in switches {
        probe.set(path, 0, &group(0b1110)).await;
    }
    assert!(sim.multicast(port(&sim, "node00000"), mlid).is_err_and(|error| error.contains("loop")));
}
