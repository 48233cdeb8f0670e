//! Ports, links and systems.

use std::collections::HashMap;

use axum::extract::Path;
use axum::response::Response;
use mad_wire::{Guid, PortNum};
use rsm_text::Severity;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use sm_api::{NodeKind, Refusal};

use super::bare_guid;
use super::events::{check_examined, fabric_and_findings, severity_word};
use super::fabric::{System, UfmFabric, UfmPort};
use super::input::{Fields, bad, quoted};
use crate::Client;
use crate::blocking::blocking;
use crate::error::Error;

const MELLANOX: u32 = 0x02c9;
const ASK_THE_API: &str = "/api/v1/cables and /api/v1/counters have the readings";

/// The fabric, with what the standing findings say of it.
struct Inventory {
    fabric: UfmFabric,
    /// For each port, the index and the severity of each finding that names it. Port 0 stands for its node.
    findings: HashMap<(Guid, PortNum), Vec<(usize, Severity)>>,
    /// Whether a port that no finding names is known to be sound.
    is_examined: bool,
}

/// A row as text takes a tenth of the memory that it does as a tree.
fn as_text(row: Value) -> Result<Box<RawValue>, Error> {
    Ok(to_raw_value(&row).map_err(Refusal::unreachable)?)
}

fn width(lanes: &u8) -> String {
    format!("{lanes}x")
}

fn logical_state<'a>(port: UfmPort<'a>) -> &'a str {
    match port.status.state.as_deref() {
        Some("Init") => "Initialize",
        Some(state @ ("Active" | "Armed")) => state,
        // It is gone or does not answer, and clients know no word for that.
        _ => "Down",
    }
}

fn physical_state<'a>(port: UfmPort<'a>) -> &'a str {
    match port.status.physical_state.as_deref() {
        Some("LinkUp") => "Link Up",
        Some(state) => state,
        None => "N/A",
    }
}

fn system_type(system: &System) -> &'static str {
    match system.kind {
        NodeKind::Switch => "switch",
        NodeKind::Router => "router",
        NodeKind::Host | NodeKind::Aggregation => "host",
    }
}

fn is_of(query: &Fields, system: &System) -> bool {
    query.admits("system", &[&bare_guid(system.guid), &system.guid.to_string(), &system.name])
}

impl Inventory {
    /// Gets the ports and the findings from the manager, and runs `list` on a thread that may block.
    async fn answer(
        client: &Client,
        list: impl FnOnce(&Inventory) -> Result<Response, Error> + Send + 'static,
    ) -> Result<Response, Error> {
        let (fabric, findings) = fabric_and_findings(client).await?;
        blocking(move || {
            let is_examined = check_examined(&findings).is_ok();
            let mut inventory = Inventory { fabric, findings: HashMap::new(), is_examined };
            for (number, standing) in findings.list.iter().enumerate() {
                for port in &standing.finding.ports {
                    let found = inventory.findings.entry((port.guid, port.port)).or_default();
                    found.push((number, standing.finding.severity));
                }
            }
            list(&inventory)
        })
        .await
    }

    /// The severity of the worst finding about these ports, and how many there are.
    fn severity_and_alarms<'a>(&self, ports: impl IntoIterator<Item = UfmPort<'a>>) -> (&'static str, usize) {
        let ports: Vec<UfmPort> = ports.into_iter().collect();
        let is_examined = self.is_examined && !ports.iter().any(|port| port.node.is_out_of_reach);
        let places = ports.iter().flat_map(|port| [port.id(), (port.node.guid, PortNum::MANAGEMENT)]);
        let found: HashMap<usize, Severity> =
            places.filter_map(|place| self.findings.get(&place)).flatten().copied().collect();
        let worst = [Severity::Error, Severity::Warning].into_iter().find(|it| found.values().any(|own| own == it));
        (worst.map_or(if is_examined { "Info" } else { "Unknown" }, severity_word), found.len())
    }

    fn port(&self, port: UfmPort) -> Value {
        let status = port.status;
        let peer = self.fabric.peer(port);
        let of_peer = |field: fn(UfmPort) -> Value| peer.map_or("N/A".into(), field);
        json!({
            "name": port.name(),
            "guid": bare_guid(status.port_guid),
            "systemID": bare_guid(port.system.guid),
            "system_name": port.system.name,
            "dname": port.dname(),
            "lid": status.lid.0,
            "physical_state": physical_state(port),
            "logical_state": logical_state(port),
            "number": status.port.0,
            "external_number": status.port.0,
            "node_description": port.description(),
            "mtu": status.mtu,
            "severity": self.severity_and_alarms([port]).0,
            "active_speed": status.speed,
            "enabled_speed": status.enabled_speeds,
            "active_width": status.lanes.as_ref().map(width),
            "enabled_width": status.enabled_lanes.iter().map(width).collect::<Vec<_>>(),
            "supported_width": status.supported_lanes.iter().map(width).collect::<Vec<_>>(),
            "peer": of_peer(|peer| peer.name().into()),
            "peer_guid": of_peer(|peer| bare_guid(peer.status.port_guid).into()),
            "peer_node_guid": of_peer(|peer| bare_guid(peer.system.guid).into()),
            "peer_lid": of_peer(|peer| peer.status.lid.0.into()),
            "peer_node_name": of_peer(|peer| peer.system.name.as_str().into()),
            "peer_port_dname": of_peer(|peer| peer.dname().into()),
            "peer_node_description": of_peer(|peer| peer.description().into()),
        })
    }

    fn link(&self, source: UfmPort, destination: UfmPort) -> Value {
        let mut link = json!({
            "name": format!("{}:{}", source.name(), destination.name()),
            "width": source.status.lanes.as_ref().map(width),
            "severity": self.severity_and_alarms([source, destination]).0,
            "capabilities": [],
        });
        for (end, port) in [("source", source), ("destination", destination)] {
            link[format!("{end}_guid")] = bare_guid(port.system.guid).into();
            link[format!("{end}_port")] = port.status.port.to_string().into();
            link[format!("{end}_port_dname")] = port.dname().into();
            link[format!("{end}_port_name")] = port.name().into();
            link[format!("{end}_port_node_description")] = port.description().into();
        }
        link
    }

    fn role(&self, system: &System) -> &'static str {
        let has_host = system.ports().filter_map(|port| self.fabric.peer(port)).any(|peer| !peer.is_on_switch());
        match system.kind {
            NodeKind::Switch if has_host => "tor",
            NodeKind::Switch => "core",
            _ => "endpoint",
        }
    }

    /// With `has_whole_ports`, its ports are given whole and not by name.
    fn system(&self, system: &System, has_whole_ports: bool) -> Value {
        let device = system.nodes.iter().find_map(|node| node.device.as_ref());
        let vendor = |id| if id == MELLANOX { "Mellanox".into() } else { format!("{id:#08x}") };
        let speeds = system.ports().filter_map(|port| mad_wire::LinkSpeed::from_name(port.status.speed.as_ref()?));
        let ports = system.ports().map(|port| if has_whole_ports { self.port(port) } else { port.name().into() });
        let (severity, alarms) = self.severity_and_alarms(system.ports());
        json!({
            "guid": bare_guid(system.guid),
            "name": bare_guid(system.guid),
            "system_guid": bare_guid(device.map_or(system.guid, |device| device.system_image_guid)),
            "system_name": system.name,
            "type": system_type(system),
            "role": self.role(system),
            "state": if system.ports().any(|port| port.status.state.is_some()) { "active" } else { "down" },
            "severity": severity,
            "total_alarms": alarms,
            "vendor": device.map_or("N/A".into(), |device| vendor(device.vendor_id)),
            "model": model(system),
            "technology": speeds.max().map_or("N/A".into(), |speed| speed.to_string()),
            "sm_mode": if system.ports().any(|port| port.status.runs_manager) { "hasSM" } else { "noSM" },
            "ip": "0.0.0.0",
            "fw_version": "N/A",
            "temperature": "N/A",
            "capabilities": [],
            "modules": [],
            "ports": ports.collect::<Vec<Value>>(),
        })
    }
}

/// NodeInfo's DeviceID, in decimal as adapters print it.
fn model(system: &System) -> String {
    let device = system.nodes.iter().find_map(|node| node.device.as_ref());
    device.map_or("N/A".into(), |device| device.device_id.to_string())
}

pub async fn ports(client: Client, query: Fields) -> Result<Response, Error> {
    query.refuse_flags(&["cable_info", "high_ber_only"], ASK_THE_API)?;
    if query.get("high_ber_severity").is_some() {
        return Err(bad("high_ber_severity", format!("is not supported by rsm. {ASK_THE_API}")));
    }
    query.check_words("sys_type", &["Computer", "Switch", "Router", "Gateway"])?;
    let only_active = query.is_set("active")?;
    let hides_disabled = query.flag("show_disabled")? == Some(false);
    Inventory::answer(&client, move |inventory| {
        let mut rows = Vec::new();
        let mut total = 0;
        for port in inventory.fabric.ports() {
            total += 1;
            let kind = if port.system.kind == NodeKind::Host { "Computer" } else { system_type(port.system) };
            let is_hidden = (only_active && logical_state(port) != "Active")
                || (hides_disabled && physical_state(port) == "Disabled");
            if !is_hidden && query.admits("sys_type", &[kind]) && is_of(&query, port.system) {
                rows.push(as_text(inventory.port(port))?);
            }
        }
        query.page(&rows, total)
    })
    .await
}

pub async fn named_ports(client: Client, Path(names): Path<String>, query: Fields) -> Result<Response, Error> {
    query.refuse_flags(&["cable_info"], ASK_THE_API)?;
    Inventory::answer(&client, move |inventory| {
        let mut rows = Vec::new();
        for name in names.split(',') {
            let port = inventory.fabric.named("name", name)?;
            let port = port.ok_or_else(|| Error::not_found(format!("there is no port {}", quoted(name))))?;
            rows.push(inventory.port(port));
        }
        query.page(&rows, rows.len())
    })
    .await
}

pub async fn links(client: Client, query: Fields) -> Result<Response, Error> {
    query.refuse_flags(&["cable_info", "monitoring_counters_info"], ASK_THE_API)?;
    Inventory::answer(&client, move |inventory| {
        let mut rows = Vec::new();
        let mut total = 0;
        for source in inventory.fabric.ports() {
            let Some(destination) = inventory.fabric.peer(source) else { continue };
            // Each cable comes once, and from its host if it has one.
            if (source.is_on_switch(), source.id()) < (destination.is_on_switch(), destination.id()) {
                total += 1;
                if is_of(&query, source.system) || is_of(&query, destination.system) {
                    rows.push(as_text(inventory.link(source, destination))?);
                }
            }
        }
        query.page(&rows, total)
    })
    .await
}

pub async fn systems(client: Client, query: Fields) -> Result<Response, Error> {
    query.check_words("type", &["host", "switch", "router", "gateway"])?;
    query.check_words("role", &["core", "tor", "endpoint"])?;
    if query.get("ip").is_some() {
        return Err(bad("ip", "is not supported, since rsm knows no device's IP address"));
    }
    let has_whole_ports = query.is_set("ports")?;
    Inventory::answer(&client, move |inventory| {
        let mut rows = Vec::new();
        for system in &inventory.fabric.systems {
            if query.admits("type", &[system_type(system)])
                && query.admits("role", &[inventory.role(system)])
                && query.admits("model", &[&model(system)])
            {
                rows.push(as_text(inventory.system(system, has_whole_ports))?);
            }
        }
        query.page(&rows, inventory.fabric.systems.len())
    })
    .await
}

pub async fn named_systems(client: Client, Path(ids): Path<String>, query: Fields) -> Result<Response, Error> {
    let has_whole_ports = query.is_set("ports")?;
    Inventory::answer(&client, move |inventory| {
        let mut rows = Vec::new();
        for id in ids.split(',') {
            let system = id.trim().parse().ok().and_then(|guid| inventory.fabric.system_of(guid));
            let system = system.ok_or_else(|| Error::not_found(format!("no system has the GUID {}", quoted(id))))?;
            rows.push(inventory.system(system, has_whole_ports));
        }
        query.page(&rows, rows.len())
    })
    .await
}
