//! Events, and the standing findings as alarms.

use axum::Json;
use axum::extract::Path;
use axum::response::Response;
use mad_wire::PortNum;
use rsm_text::Severity;
use serde_json::{Value, json};
use sm_api::{Dated, Event, Events, Findings, Known, Outdated, Port, Refusal, Request, StandingFinding};
use sm_config::checksum;

use super::fabric::UfmFabric;
use super::input::{Fields, bad, quoted};
use super::{ufm_time, with_warnings};
use crate::Client;
use crate::error::Error;

/// The kinds of rsm's events and findings that UFM has a code for. Any other has the code 0, and its own name.
const CODES: [(&str, &str, &str); 6] = [
    ("link_up", "328", "Link is up"),
    ("link_down", "329", "Link is down"),
    ("missing_cable", "329", "Link is down"),
    ("node_gone", "331", "Node is down"),
    ("node_new", "332", "Node is up"),
    ("link_held", "702", "Unhealthy IB Port"),
];

fn code_and_name(kind: &str) -> (&str, &str) {
    match CODES.into_iter().find(|(known, ..)| *known == kind) {
        Some((_, code, name)) => (code, name),
        None => ("0", kind),
    }
}

pub fn severity_word(severity: Severity) -> &'static str {
    match severity {
        Severity::Error => "Critical",
        Severity::Warning => "Warning",
        Severity::Note => "Info",
    }
}

pub async fn fabric_and_findings(client: &Client) -> Result<(UfmFabric, Findings), Error> {
    let findings = client.ask::<Dated<Findings>>(Request::Known(Known::Findings));
    let (fabric, findings) = tokio::try_join!(UfmFabric::read(client), findings)?;
    Ok((fabric, findings.reply))
}

/// Fails if an empty list of findings would say nothing. Those from just before the last sweep will do.
pub fn check_examined(findings: &Findings) -> Result<(), Error> {
    match findings.outdated {
        None | Some(Outdated::Changed) => Ok(()),
        Some(why) => Err(Refusal::unreachable(format!("rsm cannot tell which alarms stand: {why}")).into()),
    }
}

/// The kind, the name and the path of what is concerned. Of a cable's ends it gives one that is on a switch.
fn object(fabric: &UfmFabric, ports: &[Port]) -> (&'static str, String, String) {
    let is_on_switch = |port: &&Port| fabric.port(port.guid, port.port).is_some_and(|found| found.is_on_switch());
    let Some(port) = ports.iter().take(2).find(is_on_switch).or(ports.first()) else {
        return ("Site", "Site".into(), "default".into());
    };
    let kind = if port.port == PortNum::MANAGEMENT {
        "Node"
    } else if ports.len() == 2 {
        "Link"
    } else {
        "IBPort"
    };
    let (name, path) = fabric.object(port);
    (kind, name, path)
}

/// Whether the query's `object_name` is any of these ports or their systems.
fn concerns(query: &Fields, fabric: &UfmFabric, ports: &[Port]) -> bool {
    if query.get("object_name").is_none() || ports.is_empty() {
        return query.admits("object_name", &["Site"]);
    }
    let is_asked = |port: &Port| query.admits("object_name", &[&fabric.object(port).0]);
    let whole = |port: &Port| Port { port: PortNum::MANAGEMENT, ..port.clone() };
    ports.iter().any(|port| is_asked(port) || is_asked(&whole(port)))
}

/// Older clients give the code as `type`, and newer ones the kind of object.
fn passes(query: &Fields, row: &Value) -> bool {
    let text = |field: &str| row[field].as_str().unwrap_or_default();
    query.admits("type", &[text("type"), text("event_type")])
        && ["event_type", "severity", "category"].iter().all(|field| query.admits(field, &[text(field)]))
}

fn check_filters(query: &Fields) -> Result<(), Error> {
    query.check_words("severity", &["Info", "Warning", "Minor", "Critical"])?;
    match query.get("group") {
        Some(_) => Err(bad("group", "is not supported, since rsm has no groups of devices")),
        None => Ok(()),
    }
}

fn describe_event(fabric: &UfmFabric, event: &Event) -> Value {
    let (code, name) = code_and_name(&event.kind);
    let (kind, object_name, object_path) = object(fabric, &event.ports);
    json!({
        "id": event.number,
        "name": name,
        "type": kind,
        "event_type": code,
        "severity": severity_word(event.severity),
        "timestamp": ufm_time(&event.time),
        "counter": "N/A",
        "category": "Fabric Notification",
        "object_name": object_name,
        "object_path": object_path,
        "write_to_syslog": false,
        "description": event.message,
    })
}

async fn recent(client: &Client) -> Result<(UfmFabric, Events), Error> {
    tokio::try_join!(UfmFabric::read(client), client.ask(Request::Events { after: 0, wait: false }))
}

pub async fn events(client: Client, query: Fields) -> Result<Response, Error> {
    check_filters(&query)?;
    let (fabric, Events { events, .. }) = recent(&client).await?;
    let concerning = events.iter().filter(|event| concerns(&query, &fabric, &event.ports));
    let rows: Vec<Value> = concerning.map(|it| describe_event(&fabric, it)).filter(|row| passes(&query, row)).collect();
    query.page(&rows, events.len())
}

pub async fn event(client: Client, Path(id): Path<String>) -> Result<Json<Value>, Error> {
    let (fabric, Events { events, .. }) = recent(&client).await?;
    let event = events.iter().find(|event| id.parse() == Ok(event.number));
    let event = event.ok_or_else(|| Error::not_found(format!("no event has the id {}", quoted(&id))))?;
    Ok(Json(describe_event(&fabric, event)))
}

/// It lasts as long as the fault, and is small enough for a client that reads numbers as floats.
fn alarm_id(alarm: &StandingFinding) -> u64 {
    checksum([alarm.key.as_bytes()]) >> 12
}

fn describe_alarm(fabric: &UfmFabric, alarm: &StandingFinding) -> Value {
    let finding = &alarm.finding;
    let (code, name) = code_and_name(&finding.kind);
    let (kind, object_name, object_path) = object(fabric, &finding.ports);
    let age = alarm.since.parse().map(|since| jiff::Timestamp::now().duration_since(since).as_secs().max(0));
    json!({
        "id": alarm_id(alarm),
        "name": name,
        "type": kind,
        "event_type": code,
        "severity": severity_word(finding.severity),
        "timestamp": ufm_time(&alarm.since),
        "event_count": 1,
        "reason": finding.message,
        "summary": finding.action,
        "duration": age.map_or("N/A".into(), |seconds| format!("{seconds}s")),
        "related_object_name": object_name,
        "related_object_path": object_path,
    })
}

pub async fn alarms(client: Client, query: Fields) -> Result<Response, Error> {
    check_filters(&query)?;
    let (fabric, findings) = fabric_and_findings(&client).await?;
    check_examined(&findings)?;
    let concerning = findings.list.iter().filter(|alarm| concerns(&query, &fabric, &alarm.finding.ports));
    let rows: Vec<Value> = concerning.map(|it| describe_alarm(&fabric, it)).filter(|row| passes(&query, row)).collect();
    Ok(with_warnings(query.page(&rows, findings.list.len())?, findings.outdated.map(|why| why.to_string())))
}

pub async fn alarm(client: Client, Path(id): Path<String>) -> Result<Json<Value>, Error> {
    let (fabric, findings) = fabric_and_findings(&client).await?;
    check_examined(&findings)?;
    let alarm = findings.list.iter().find(|alarm| id.parse() == Ok(alarm_id(alarm)));
    let alarm = alarm.ok_or_else(|| Error::not_found(format!("no alarm has the id {}", quoted(&id))))?;
    Ok(Json(describe_alarm(&fabric, alarm)))
}
