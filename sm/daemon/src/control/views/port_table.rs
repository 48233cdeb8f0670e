//! Every cable and port with what was last read of it: as a table, and as a graph for a map.

use mad_wire::Guid;
use rsm_text::Severity;
use rustc_hash::{FxHashMap, FxHashSet};
use sm_api::{Map, MapCable, MapNode, MapServer, NodeKind, Port, PortEnd, PortRow, PortTable, Servers};
use sm_core::cables::CableView;
use sm_core::counters::Counter;
use sm_core::drains::Drains;
use sm_core::fabric::{Node, PortId, server_name};
use sm_core::health::{self, Finding, Kind, Losses};

use super::{listings, port, port_of_end};
use crate::findings::Examination;

/// All that the table and the map go by.
pub struct Sources<'a> {
    pub cable_view: &'a CableView<'a>,
    pub losses: &'a Losses,
    pub drains: &'a Drains,
    pub examination: Option<&'a Examination>,
}

fn id_of(port: &Port) -> PortId {
    PortId::new(port.guid, port.port)
}

/// The standing errors and warnings, worst first. Notes are left out, since a note keeps only some of its ports.
fn alarms(examination: Option<&Examination>) -> impl Iterator<Item = &Finding> {
    let standing = examination.into_iter().flat_map(|examination| &examination.findings);
    standing.map(|standing| &standing.finding).filter(|finding| finding.severity != Severity::Note)
}

/// The worst error or warning about the cable in each port.
fn cable_severities(examination: Option<&Examination>) -> FxHashMap<PortId, Severity> {
    let mut worst = FxHashMap::default();
    // A missing rail names the ports that its servers do have, and nothing is wrong with their cables.
    for finding in alarms(examination).filter(|finding| finding.kind != Kind::MissingRail) {
        for end in &finding.ports {
            worst.entry(end.id()).or_insert(finding.severity);
        }
    }
    worst
}

/// The worst error or warning that names each node or one of its ports.
fn node_severities(examination: Option<&Examination>) -> FxHashMap<Guid, Severity> {
    let mut worst = FxHashMap::default();
    for finding in alarms(examination) {
        for end in &finding.ports {
            worst.entry(end.guid).or_insert(finding.severity);
        }
    }
    worst
}

fn end(cable_view: &CableView, port: Port) -> PortEnd {
    let id = id_of(&port);
    let record = cable_view.counter_table.get(id).filter(|record| record.read_at().is_some());
    let module = cable_view.module(id).map(|dated| &dated.value);
    let load = record.and_then(|record| health::load(&cable_view.snapshot.fabric, id, record));
    let [received, _] = cable_view.light(id);
    let [raw_ber, _] = cable_view.corrected_bers(id);
    PortEnd {
        port,
        load: load.map(|load| (load * 1e3).round() / 1e3),
        xmit_wait_per_second: record.and_then(|record| record.rate(Counter::XmitWait)).map(f64::round),
        errors: record.map(|record| record.totals().errors()),
        recent_errors: record.map(|record| record.recent_errors().errors()),
        raw_ber: raw_ber.map(|measured| measured.rate),
        symbol_ber: cable_view.symbol_ber(id).map(|measured| measured.rate),
        temperature_celsius: module.and_then(|module| module.celsius()),
        rx_power_dbm: received.lanes.into_iter().flatten().reduce(f64::min),
        part: module.and_then(|module| module.part()),
        serial: module.and_then(|module| module.serial()),
        length_meters: module.and_then(|module| module.meters()),
        alarms: cable_view.alarms(id).iter().map(|alarm| alarm.name().into()).collect(),
    }
}

/// The rows are in no particular order. SHARP's adapters and their links, which are no cables, are left out.
pub fn table(&Sources { cable_view, losses, drains, examination }: &Sources) -> PortTable {
    let fabric = &cable_view.snapshot.fabric;
    let is_inside = |port: &Port| fabric.node(port.guid).is_some_and(Node::is_aggregation);
    let out_of_reach = cable_view.snapshot.nodes_out_of_reach();
    let mut rows = Vec::new();
    for link in listings::links(cable_view.snapshot).links {
        if !link.ports.iter().any(is_inside) {
            // What a node last said of its port is not the state now.
            let is_silent = link.ports.iter().any(|port| out_of_reach.contains(&port.guid));
            rows.push(PortRow {
                ends: link.ports.map(|port| end(cable_view, port)).into(),
                state: if is_silent { "silent".into() } else { link.state },
                lanes: link.lanes,
                speed: Some(link.speed),
                rate_gbps: link.rate_gbps,
                mtu: link.mtu,
                avoided: link.avoided,
                severity: None,
            });
        }
    }

    let mut missing = FxHashSet::default();
    for mut ends in losses.missing() {
        // A switch comes first, as it did when the cable was there.
        let place = |id: PortId| {
            let end = losses.end(id);
            (fabric.switch(id.node).is_none() && !losses.is_switch(id.node), end.name.unwrap_or(end.node), id)
        };
        ends.sort_by_cached_key(|&id| place(id));
        missing.extend(ends);
        let cause = ends.iter().find_map(|&id| listings::loose_state(fabric.port(id)?));
        rows.push(PortRow {
            ends: ends.map(|id| end(cable_view, port_of_end(&losses.end(id)))).into(),
            state: cause.unwrap_or("missing").into(),
            ..PortRow::default()
        });
    }
    for node in fabric.nodes() {
        for (id, near) in node.ports() {
            let is_switch_itself = node.is_switch() && id == PortId::whole(id.node);
            if near.peer.is_none() && !is_switch_itself && !missing.contains(&id) {
                let state = listings::loose_state(near).map_or_else(|| listings::state(near.info.state), String::from);
                rows.push(PortRow { ends: vec![end(cable_view, port(fabric, id))], state, ..PortRow::default() });
            }
        }
    }

    // Only a master's snapshot has the drains, and only for cables that are there.
    let drained: FxHashSet<PortId> = drains.iter().flat_map(|drain| &drain.cables).map(|cable| cable.near).collect();
    let severities = cable_severities(examination);
    for row in &mut rows {
        let ids = || row.ends.iter().map(|end| id_of(&end.port));
        if row.avoided.is_none() && ids().any(|id| drained.contains(&id)) {
            row.avoided = Some("drained".into());
        }
        row.severity = ids().filter_map(|id| severities.get(&id).copied()).min();
    }
    PortTable { ports: rows }
}

/// The same cables as a graph. A node that is away is in it for as long as one of its cables is missed.
pub fn map(sources: &Sources, servers: Servers, findings_current: bool) -> Map {
    let snapshot = sources.cable_view.snapshot;
    let mut map = Map { findings_current, ..Map::default() };
    let mut server_of = FxHashMap::default();
    let mut rail_of = FxHashMap::default();
    for (index, server) in servers.servers.into_iter().enumerate() {
        for server_port in &server.ports {
            server_of.insert(server_port.port.guid, index);
            if let Some(rail) = server_port.rail {
                rail_of.insert(id_of(&server_port.port), rail);
            }
        }
        map.servers.push(MapServer { name: server.name, unit: server.unit, rails: server.rails });
    }

    let worst = node_severities(sources.examination);
    let describe = |port: Port, kind, tier| MapNode {
        guid: port.guid,
        name: port.name.unwrap_or(port.node),
        ambiguous: port.ambiguous,
        kind,
        tier,
        server: server_of.get(&port.guid).copied(),
        severity: worst.get(&port.guid).copied(),
        away: false,
    };
    let tiers = health::tiers(&snapshot.fabric);
    let mut index_of = FxHashMap::default();
    for node in listings::in_order(snapshot).into_iter().filter(|node| !node.is_aggregation()) {
        let tier = tiers.get(&node.guid()).copied().unwrap_or(node.is_switch().into());
        index_of.insert(node.guid(), map.nodes.len());
        map.nodes.push(describe(port(&snapshot.fabric, PortId::whole(node.guid())), listings::kind(node), tier));
    }

    for row in table(sources).ports {
        let [a, b] = &row.ends[..] else { continue };
        let nodes = [a, b].map(|end| {
            *index_of.entry(end.port.guid).or_insert_with(|| {
                let is_switch = sources.losses.is_switch(end.port.guid);
                let kind = if is_switch { NodeKind::Switch } else { NodeKind::Host };
                map.nodes.push(MapNode { away: true, ..describe(end.port.clone(), kind, is_switch.into()) });
                map.nodes.len() - 1
            })
        });
        map.cables.push(MapCable {
            nodes,
            ports: [a.port.port, b.port.port],
            load: [a.load, b.load],
            rail: [a, b].iter().find_map(|end| rail_of.get(&id_of(&end.port)).copied()),
            state: row.state,
            rate_gbps: row.rate_gbps,
            avoided: row.avoided,
            severity: row.severity,
        });
    }
    add_servers_of_absent_adapters(&mut map);
    map
}

/// Puts each adapter that is away in the server that its last name gives. A server that is away whole is added, with
/// no unit and no rails, since those are inferred from the cables that are there.
fn add_servers_of_absent_adapters(map: &mut Map) {
    let mut index_of = FxHashMap::default();
    for (index, server) in map.servers.iter().enumerate() {
        if let Some(name) = &server.name {
            index_of.insert(name.clone(), index);
        }
    }
    for node in map.nodes.iter_mut().filter(|node| node.away && node.kind == NodeKind::Host) {
        let name = server_name(&node.name).map(String::from);
        let unused = map.servers.len();
        let index = match &name {
            Some(name) => *index_of.entry(name.clone()).or_insert(unused),
            // An adapter that gives no name is a server of its own, as it is while it is there.
            None => unused,
        };
        if index == unused {
            map.servers.push(MapServer { name, unit: None, rails: None });
        }
        node.server = Some(index);
    }
}
