//! Servers as `rsmctl servers` lists them, and those that a host list names.

use std::collections::BTreeSet;
use std::sync::Arc;

use mad_wire::smp::NodeType;
use mad_wire::{Guid, PortNum};
use rsm_text::{hostlist, printable};
use rustc_hash::{FxHashMap, FxHashSet};
use sm_api::{MissingRail, Refusal, ServerPort, Servers};
use sm_core::Snapshot;
use sm_core::fabric::{Fabric, PortId, Server, device_name, server_name};
use sm_core::health::{End, Losses, Members};
use sm_core::rails::{self, CabledServer, Home, Unit};
use sm_routing::natural_order;

use super::{listings, names, port};
use crate::tenancy::Inventory;

/// A GUID, a LID or an adapter's description takes a pass over every node. A server's name does not.
const MOST_OTHER_NAMES: usize = 1024;

/// Slurm knows `gpu07.cluster.example` as `gpu07`, and a site may write either in either place.
fn host_key(name: &str) -> String {
    name.split('.').next().unwrap_or(name).to_lowercase()
}

/// Whether two names with one key can be of one host. They cannot if they have different domains.
fn may_be_one(a: &str, b: &str) -> bool {
    a.split('.').zip(b.split('.')).all(|(a, b)| a.to_lowercase() == b.to_lowercase())
}

/// The indexes in `servers` of those that `list` names, and the names that are on no adapter.
fn select(fabric: &Fabric, servers: &[Server], list: &str) -> Result<(BTreeSet<usize>, Vec<String>), Refusal> {
    let mut by_key = FxHashMap::<String, Vec<usize>>::default();
    let mut by_adapter = FxHashMap::default();
    for (index, server) in servers.iter().enumerate() {
        by_adapter.extend(server.adapters.iter().map(|adapter| (adapter.guid(), index)));
        if let Some(name) = server.name {
            by_key.entry(host_key(name)).or_default().push(index);
        }
    }
    let mut found = BTreeSet::new();
    let mut unknown = Vec::new();
    let mut other_names = 0;
    for name in names::expand(fabric, list)? {
        let mut alike = by_key.get(&host_key(&name)).cloned().unwrap_or_default();
        alike.retain(|&index| servers[index].name.is_some_and(|own| may_be_one(own, &name)));
        if let Some(exact) = alike.iter().find(|&&index| servers[index].name == Some(&name)) {
            found.insert(*exact);
            continue;
        }
        if let [first, second, ..] = alike[..] {
            let [name, first, second] =
                [Some(&*name), servers[first].name, servers[second].name].map(Option::unwrap_or_default);
            let message = format!("`{name}` may be {first} or {second}. Give the whole name");
            return Err(Refusal::usage(printable(&message)));
        }
        let mut named = alike;
        if named.is_empty() && other_names < MOST_OTHER_NAMES {
            other_names += 1;
            named.extend(fabric.matching(&name).iter().filter_map(|node| by_adapter.get(&node.guid())));
        }
        if named.is_empty() {
            unknown.push(name);
        }
        found.extend(named);
    }
    Ok((found, unknown))
}

fn no_such_servers(servers: &[Server], unknown: &[String]) -> Refusal {
    let more = if unknown.len() > 8 { " and others" } else { "" };
    let list = hostlist::compress(unknown.iter().take(8).map(String::as_str));
    let hint = match rsm_text::nearest(&unknown[0], servers.iter().filter_map(|server| server.name)) {
        Some(name) => format!("The nearest name is {name}"),
        None => "`rsmctl servers` lists the servers".into(),
    };
    let message =
        format!("no adapter on the fabric has the name of {list}{more}: it is misspelt, down or unnamed. {hint}");
    Refusal::usage(printable(&message))
}

/// What the manager remembers of adapters that may be away. The inventory lacks most of them after a restart.
pub struct Remembered {
    pub inventory: Arc<Inventory>,
    pub losses: Losses,
}

/// The servers that have these names and are away. A name that the manager has never seen is refused.
fn absent(
    fabric: &Fabric,
    servers: &[Server],
    unknown: Vec<String>,
    remembered: impl FnOnce() -> Remembered,
) -> Result<BTreeSet<String>, Refusal> {
    let mut absent = BTreeSet::new();
    if unknown.is_empty() {
        return Ok(absent);
    }
    let Remembered { inventory, losses } = remembered();
    let lost: Vec<End> = losses.absent_nodes(fabric).filter(|end| !losses.is_switch(end.guid)).collect();
    let lost = lost.iter().filter_map(|end| server_name(end.name.as_ref().unwrap_or(&end.node)));
    let mut known = FxHashMap::<String, Vec<&str>>::default();
    for name in inventory.0.values().filter_map(|adapter| adapter.server()).chain(lost) {
        known.entry(host_key(name)).or_default().push(name);
    }
    let mut never_seen = Vec::new();
    for name in unknown {
        match known.get(&host_key(&name)).into_iter().flatten().find(|own| may_be_one(own, &name)) {
            Some(own) => {
                absent.insert(own.to_string());
            }
            None => never_seen.push(name),
        }
    }
    if never_seen.is_empty() { Ok(absent) } else { Err(no_such_servers(servers, &never_seen)) }
}

/// A server that the manager has seen and that is away now is a fault of the job. Any other unknown name is refused.
pub fn members(fabric: &Fabric, remembered: impl FnOnce() -> Remembered, list: &str) -> Result<Members, Refusal> {
    let servers = fabric.servers();
    let (found, unknown) = select(fabric, &servers, list)?;
    let absent = absent(fabric, &servers, unknown, remembered)?;
    let present = found.into_iter().map(|index| servers[index].ports().collect()).collect();
    Ok(Members { present, absent: absent.into_iter().collect() })
}

/// A server of `list` that is away comes last, with no adapters.
pub fn list(
    snapshot: &Snapshot,
    remembered: impl FnOnce() -> Remembered,
    list: Option<&str>,
) -> Result<Servers, Refusal> {
    let fabric = &snapshot.fabric;
    let mut servers = fabric.servers();
    servers.retain(|server| server.adapters.iter().any(|adapter| adapter.info.node_type == NodeType::Ca));
    let mut away = BTreeSet::new();
    if let Some(list) = list {
        let (found, unknown) = select(fabric, &servers, list)?;
        away = absent(fabric, &servers, unknown, remembered)?;
        servers = found.into_iter().map(|index| servers[index].clone()).collect();
    }
    // An adapter with no name is found by the port that it is cabled to.
    let place = |server: &Server| match server.name {
        Some(name) => name.to_owned(),
        None => server.ports().find_map(|id| fabric.peer(id)).map(|far| fabric.label(far)).unwrap_or_default(),
    };
    let mut servers: Vec<(String, Server)> = servers.into_iter().map(|server| (place(&server), server)).collect();
    servers.sort_by(|(place_of_a, a), (place_of_b, b)| {
        let named_first = b.name.is_some().cmp(&a.name.is_some());
        named_first.then_with(|| natural_order(place_of_a, place_of_b))
    });

    let units = rails::units(fabric);
    let mut places = FxHashMap::default();
    for (number, unit) in units.iter().enumerate() {
        places.extend(unit.servers.iter().map(|server| (server.name, (number, unit, server))));
    }
    let out_of_reach = snapshot.nodes_out_of_reach();
    let mut listed = Vec::new();
    for (_, server) in &servers {
        let mut described = describe(snapshot, server, &out_of_reach);
        if let Some(&(number, unit, cabled)) = server.name.and_then(|name| places.get(name)) {
            described.unit = Some(number);
            add_rails(fabric, &mut described, unit, cabled);
        }
        listed.push(described);
    }
    for name in away {
        let ports = Vec::new();
        let missing_rails = Vec::new();
        listed.push(sm_api::Server { name: Some(name), adapters: 0, unit: None, rails: None, ports, missing_rails });
    }
    Ok(Servers { servers: listed })
}

fn describe(snapshot: &Snapshot, server: &Server, out_of_reach: &FxHashSet<Guid>) -> sm_api::Server {
    let fabric = &snapshot.fabric;
    let mut ports = Vec::new();
    for adapter in &server.adapters {
        for (id, near) in adapter.ports() {
            let link = listings::link(snapshot, [id, near.peer.unwrap_or(id)]);
            ports.push(ServerPort {
                port: port(fabric, id),
                device: if server.name.is_some() { device_name(&adapter.name).into() } else { String::new() },
                rail: None,
                leaf: near.peer.map(|far| port(fabric, far)),
                belongs_on: None,
                disputed: false,
                out_of_reach: out_of_reach.contains(&id.node),
                state: link.state,
                lanes: link.lanes,
                speed: link.speed,
                rate_gbps: link.rate_gbps,
            });
        }
    }
    ports.sort_by(|a, b| natural_order(&a.device, &b.device));
    let name = server.name.map(String::from);
    let adapters = server.adapters.len();
    sm_api::Server { name, adapters, unit: None, rails: None, ports, missing_rails: Vec::new() }
}

fn add_rails(fabric: &Fabric, server: &mut sm_api::Server, unit: &Unit, cabled: &CabledServer) {
    let deviation = unit.deviation(cabled);
    let leaf_of = |rail: usize| Some(port(fabric, PortId::new(unit.rails[rail].home.leaf()?, PortNum::MANAGEMENT)));
    server.rails = Some(unit.rails.len());
    for (plug, &rail) in cabled.plugs.iter().zip(&deviation.rails) {
        if let Some(listed) = server.ports.iter_mut().find(|it| PortId::new(it.port.guid, it.port.port) == plug.id) {
            listed.rail = Some(rail);
            listed.disputed = unit.rails[rail].home == Home::Disputed;
            if deviation.misplaced.iter().any(|(stray, _)| stray.id == plug.id) {
                listed.belongs_on = leaf_of(rail);
            }
        }
    }
    for rail in (0..unit.rails.len()).filter(|rail| !deviation.rails.contains(rail)) {
        let slot = unit.rails[rail].slot;
        let belongs_on = leaf_of(rail);
        server.missing_rails.push(MissingRail { rail, device: slot.device.into(), port: slot.port, belongs_on });
    }
}
