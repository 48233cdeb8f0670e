//! What the console's map and its table of ports show of servers that are away, in whole or in part.

use sm_api::{Dated, Known, Map, MapNode, PortTable, Request};
use sm_core::health::{Kind, Severity};

use crate::counters::ask;
use crate::lab::{Lab, shape, wait};

async fn map(lab: &Lab) -> Map {
    ask::<Dated<Map>>(lab, Request::Known(Known::Map)).await.reply
}

/// The adapters that the map puts in the one server with this name.
fn adapters_of<'a>(map: &'a Map, server: &str) -> Vec<&'a MapNode> {
    let named: Vec<usize> =
        (0..map.servers.len()).filter(|&at| map.servers[at].name.as_deref() == Some(server)).collect();
    assert_eq!(named.len(), 1, "{:?}", map.servers);
    map.nodes.iter().filter(|node| node.server == Some(named[0])).collect()
}

#[tokio::test(start_paused = true)]
async fn an_adapter_that_is_away_stays_in_its_server() {
    let lab = Lab::up(shape("rails:2:6:4")).await;
    wait(5.0).await;
    for rail in 0..4 {
        lab.sim.power_off(lab.node(&format!("gpu003 mlx5_{rail}")));
    }
    lab.sim.power_off(lab.node("gpu008 mlx5_2"));
    wait(15.0).await;

    let map = map(&lab).await;
    assert_eq!(map.servers.len(), 12);
    for (server, away) in [("gpu003", 4), ("gpu008", 1), ("gpu004", 0)] {
        let adapters = adapters_of(&map, server);
        assert_eq!(adapters.len(), 4, "{server}");
        assert_eq!(adapters.iter().filter(|adapter| adapter.away).count(), away, "{server}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_rail_marks_its_server_and_none_of_the_sound_cables() {
    let lab = Lab::up(shape("rails:2:6:4")).await;
    wait(5.0).await;
    lab.sim.power_off(lab.node("gpu008 mlx5_2"));
    wait(15.0).await;
    let examination = lab.daemon.findings.latest().unwrap();
    assert!(examination.findings.iter().any(|standing| standing.finding.kind == Kind::MissingRail));

    let map = map(&lab).await;
    for adapter in adapters_of(&map, "gpu008").into_iter().filter(|adapter| !adapter.away) {
        assert_eq!(adapter.severity, Some(Severity::Warning), "{adapter:?}");
    }
    for cable in map.cables.iter().filter(|cable| cable.state == "Active") {
        assert_eq!(cable.severity, None, "{cable:?}");
    }
    let table = ask::<Dated<PortTable>>(&lab, Request::Known(Known::Ports)).await.reply;
    for row in table.ports.iter().filter(|row| row.state == "Active") {
        assert_eq!(row.severity, None, "{row:?}");
    }
}
