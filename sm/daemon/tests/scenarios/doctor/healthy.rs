//! A healthy fabric gives no warning, whatever its load and its mix of devices.

use mad_wire::{LinkSpeed, LinkWidth};
use simfabric::Counter;
use sm_core::health::Kind;

use super::{doctor, expect, notes, spec, watcher};
use crate::lab::{Lab, shape, wait};

#[tokio::test(start_paused = true)]
async fn healthy_fabrics_under_load_give_no_warning() {
    for (name, seed) in ["fat-tree:4", "leaf-spine:8", "ring:5", "random:12:7"].into_iter().zip(1..) {
        let lab = Lab::up(shape(name)).await;
        let mut random = fastrand::Rng::with_seed(seed);
        for port in lab.sim.cables().into_iter().flat_map(|cable| cable.ends) {
            lab.sim.set_traffic(port, 12.4e9 * (0.2 + 0.8 * random.f64()));
            lab.sim.set_rate(port, Counter::XmitWait, 5e6 * random.f64());
            lab.sim.set_rate(port, Counter::SymbolErrors, 0.05 * random.f64());
            lab.sim.set_rate(port, Counter::RcvSwitchRelayErrors, 1.0);
        }
        wait(400.0).await;
        expect(&doctor(&lab).await, &[]);
        expect(&doctor(&watcher(&lab.sim).await).await, &[]);
    }
}

#[tokio::test(start_paused = true)]
async fn split_ports_older_adapters_and_factory_names_are_no_fault() {
    let mut blueprint = shape("leaf-spine:12");
    for cable in &mut blueprint.cables {
        cable.speed = LinkSpeed::Hdr;
    }
    let [split, old] = ["node00002", "node00003"].map(|name| spec(&mut blueprint, name).guid);
    spec(&mut blueprint, "node00003").device.device_id = 0x1013;
    for cable in &mut blueprint.cables {
        let has = |node| cable.ends.iter().any(|end| end.node == node);
        match (has(split), has(old)) {
            (true, _) => cable.width = LinkWidth::from_lanes(2).unwrap(),
            (_, true) => cable.speed = LinkSpeed::Edr,
            _ => {}
        }
    }
    for name in ["spine000", "spine001"] {
        let spine = spec(&mut blueprint, name);
        spine.description = "Quantum Mellanox Technologies".into();
        let guid = spine.guid;
        blueprint.aggregation_node(guid);
    }
    let report = doctor(&Lab::up(blueprint).await.manager).await;
    expect(&report, &[]);
    assert_eq!(notes(&report), [Kind::NoStandby]);
}
