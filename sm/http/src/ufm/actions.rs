//! The actions on ports and switches. Each is a job, which goes on after its request has been answered.

use axum::body::Bytes;
use axum::extract::OriginalUri;
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use sm_api::{NodeKind, PortAction, Request, TokenRole};

use super::fabric::UfmFabric;
use super::input::{self, Fields, bad, quoted};
use super::jobs::{Jobs, Task};
use super::unhealthy::Health;
use super::{PREFIXES, bare_guid};
use crate::Client;
use crate::error::Error;

const MOST_SYSTEMS: usize = 64;

#[derive(Clone, Copy)]
enum Action {
    OnPort(PortAction),
    OnSwitch(Health),
}

/// No source gives UFM's names for disabling and enabling, so both likely spellings are taken.
const ACTIONS: [(&str, Action); 7] = [
    ("reset", Action::OnPort(PortAction::Reset)),
    ("disable", Action::OnPort(PortAction::Disable)),
    ("port_disable", Action::OnPort(PortAction::Disable)),
    ("enable", Action::OnPort(PortAction::Enable)),
    ("port_enable", Action::OnPort(PortAction::Enable)),
    ("mark_device_unhealthy", Action::OnSwitch(Health::Unhealthy)),
    ("mark_device_healthy", Action::OnSwitch(Health::Healthy)),
];

fn on_port(fabric: &UfmFabric, params: &Fields, action: PortAction) -> Result<Vec<Task>, Error> {
    let port = fabric.required("port_id", params.required_text("port_id")?)?;
    // A host's cable is the only way to it. Whoever resets that means to, and the link comes back by itself.
    let is_of_a_host = !port.is_on_switch() || fabric.peer(port).is_some_and(|peer| !peer.is_on_switch());
    let force = action == PortAction::Reset && is_of_a_host;
    Ok(vec![Task { object: port.name(), request: Request::Port { port: port.target(), action, force } }])
}

fn on_switches(fabric: &UfmFabric, body: &Fields, params: &Fields, health: Health) -> Result<Vec<Task>, Error> {
    let health = params.choice("device_policy", &Health::WORDS)?.unwrap_or(health);
    health.check_action(params)?;
    let ids = body.required_list("object_ids")?;
    if ids.is_empty() || ids.len() > MOST_SYSTEMS {
        return Err(bad("object_ids", format!("must name from 1 to {MOST_SYSTEMS} switches")));
    }
    let mut tasks = Vec::new();
    for id in ids {
        let system = fabric.system_of(input::guid("object_ids", id)?).filter(|it| it.kind == NodeKind::Switch);
        let system = system.ok_or_else(|| bad("object_ids", format!("has {}, which is no switch", quoted(id))))?;
        tasks.push(Task { object: bare_guid(system.guid), request: health.request(system.guid.to_string()) });
    }
    Ok(tasks)
}

/// Clients look for the job in the `Location`, by a search of the body, or in the body as a JSON string.
pub async fn start(
    client: Client,
    Extension(jobs): Extension<Jobs>,
    OriginalUri(uri): OriginalUri,
    body: Bytes,
) -> Result<impl IntoResponse, Error> {
    client.require(TokenRole::Operator)?;
    let body = Fields::of_body(&body)?;
    let name = body.required_text("action")?;
    let action = input::choose("action", name, &ACTIONS)?;
    body.choice("identifier", &[("id", ())])?;
    let params = body.object("params")?;
    let description = body.text("description")?.unwrap_or_default();
    let fabric = UfmFabric::read(&client).await?;
    let tasks = match action {
        Action::OnPort(action) => on_port(&fabric, &params, action)?,
        Action::OnSwitch(health) => on_switches(&fabric, &body, &params, health)?,
    };
    let id = jobs.start(client, name.trim(), description, tasks)?;
    let prefix = PREFIXES.into_iter().rfind(|prefix| uri.path().contains(prefix)).unwrap_or(PREFIXES[0]);
    Ok((StatusCode::ACCEPTED, [(LOCATION, format!("{prefix}/jobs/{id}"))], Json(format!("/app/jobs/{id}"))))
}
