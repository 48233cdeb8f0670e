//! UFM's unhealthy ports, which are the cables that rsm has drained or holds out of routing.

use std::collections::HashSet;

use axum::body::Bytes;
use axum::response::Response;
use serde_json::{Value, json};
use sm_api::{Dated, Known, Refusal, Request, Serviced, Status, TokenRole};

use super::fabric::{UfmFabric, UfmPort};
use super::input::{Fields, bad};
use super::{bare_guid, ufm_time, with_warnings};
use crate::Client;
use crate::error::Error;

/// Each is a change of routes of its own.
const MOST_PORTS: usize = 256;

#[derive(Clone, Copy)]
pub enum Health {
    Unhealthy,
    Healthy,
}

impl Health {
    pub const WORDS: [(&str, Health); 2] = [("UNHEALTHY", Health::Unhealthy), ("HEALTHY", Health::Healthy)];

    /// A drain is never forced, so it cuts no host off.
    pub fn request(self, target: String) -> Request {
        match self {
            Health::Unhealthy => Request::Drain { target, reason: Some("marked unhealthy".into()), force: false },
            Health::Healthy => Request::Release { target, reason: Some("marked healthy".into()) },
        }
    }

    /// rsm has nothing like UFM's other action, `no_discover`.
    pub fn check_action(self, fields: &Fields) -> Result<(), Error> {
        if matches!(self, Health::Unhealthy) {
            fields.choice("action", &[("isolate", ())])?;
        }
        Ok(())
    }
}

/// UFM calls the port that was named the peer, and the far end of its cable the unhealthy one.
fn describe(fabric: &UfmFabric, named: UfmPort, condition: &str, time: Option<&str>) -> Value {
    let mut row = json!({
        "Condition": condition,
        "State": "Info",
        "StatusTime": time.map_or("N/A".into(), ufm_time),
        "PeerLID": named.status.lid.0.to_string(),
    });
    for (end, port) in [("Peer", Some(named)), ("Unhealthy", fabric.peer(named))] {
        let of_port = |field: fn(UfmPort) -> Value| port.map_or("N/A".into(), field);
        row[format!("{end}GUID")] = of_port(|port| bare_guid(port.system.guid).into());
        row[format!("{end}Node")] = of_port(|port| port.system.name.as_str().into());
        row[format!("{end}Port")] = of_port(|port| port.name().into());
        row[format!("{end}PortNumber")] = of_port(|port| port.status.port.0.into());
        row[format!("{end}PortDname")] = of_port(|port| port.dname().into());
    }
    row
}

pub async fn list(client: Client, query: Fields) -> Result<Response, Error> {
    let status = client.ask::<Dated<Status>>(Request::Known(Known::Status));
    let (fabric, Dated { reply: status, .. }) = tokio::try_join!(UfmFabric::read(&client), status)?;
    let mut rows = Vec::new();
    let mut listed = HashSet::new();
    let mut add = |port: UfmPort, condition: &str, time: Option<&str>| {
        if listed.insert(port.id()) {
            listed.extend(port.status.peer);
            rows.push(describe(&fabric, port, condition, time));
        }
    };
    for drain in &status.drains {
        let named = drain.cables.iter().filter_map(|ends| ends.first());
        for port in named.filter_map(|port| fabric.port(port.guid, port.port)) {
            add(port, if drain.automatic { "AUTOMATIC" } else { "MANUAL" }, drain.time.as_deref());
        }
    }
    // What is left has no link, or is avoided for a cause other than a drain.
    for port in fabric.ports() {
        match port.status.avoided.as_deref() {
            Some("drained") => add(port, "MANUAL", None),
            Some(cause) => add(port, &cause.to_uppercase(), None),
            None => {}
        }
    }
    query.page(&rows, rows.len())
}

pub async fn set(client: Client, body: Bytes) -> Result<Response, Error> {
    client.require(TokenRole::Operator)?;
    let body = Fields::of_body(&body)?;
    let health = body.choice("ports_policy", &Health::WORDS)?.ok_or_else(|| bad("ports_policy", "is missing"))?;
    health.check_action(&body)?;
    let names = body.required_list("ports")?;
    if names.is_empty() || names.len() > MOST_PORTS {
        return Err(bad("ports", format!("must name from 1 to {MOST_PORTS} ports")));
    }
    let fabric = UfmFabric::read(&client).await?;
    let mut ports = Vec::new();
    for name in names {
        let port = fabric.required("ports", name)?;
        ports.push((port.name(), port.target()));
    }
    // The task goes through all the ports, even if the client hangs up.
    tokio::spawn(set_each(client, health, ports)).await.map_err(Refusal::unreachable)?
}

/// `ports` has each port's name in UFM and in rsm.
async fn set_each(client: Client, health: Health, ports: Vec<(String, String)>) -> Result<Response, Error> {
    let mut warnings = Vec::new();
    let total = ports.len();
    for (done, (name, target)) in ports.into_iter().enumerate() {
        let serviced: Serviced = client.ask(health.request(target)).await.map_err(|mut error: Error| {
            error.refusal.message.insert_str(0, &format!("stopped at {name}, with {done} of {total} `ports` done: "));
            error
        })?;
        refuse_if_watching(&serviced)?;
        warnings.extend(serviced.notes.into_iter().map(|note| note.message));
    }
    Ok(with_warnings((), warnings))
}

pub fn refuse_if_watching(serviced: &Serviced) -> Result<(), Error> {
    if !serviced.watching {
        return Ok(());
    }
    Err(Refusal::refused("this rsm only watches, so it has changed its own mark and moved no route").into())
}
