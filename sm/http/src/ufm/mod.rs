//! UFM's routes, for the clients that were written against it.
//!
//! Each route turns UFM's words into the requests of `sm_api`, and the replies back. Nothing here reads the policy in
//! order to change it: a write is one request, which the manager judges against the policy as it then stands.

mod actions;
mod app;
mod events;
mod fabric;
mod input;
mod inventory;
mod jobs;
mod pkey_edits;
mod pkeys;
mod unhealthy;

use std::time::Duration;

use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post, put};
use axum::{Extension, Router};
use mad_wire::Guid;
use sm_api::Refusal;

use crate::Server;
use crate::error::Error;

/// UFM has one for each kind of credential. rsm takes any kind on each.
const PREFIXES: [&str; 3] = ["/ufmRest", "/ufmRestV2", "/ufmRestV3"];
/// NICo and OpenStack's driver give up after 10 s, and an answer tells their operator more than a timeout does.
const DEADLINE: Duration = Duration::from_secs(9);

pub fn routes() -> Router<Server> {
    let routes = Router::new()
        .route("/app/ufm_version", get(app::version))
        .route("/app/smconf", get(app::smconf))
        .route("/app/versioning", get(app::versioning))
        .route("/app/tokens", get(app::tokens).post(app::refuse_token_change))
        .route("/app/tokens/revoke", post(app::refuse_token_change))
        .route(
            "/resources/pkeys",
            get(pkeys::list).post(pkey_edits::add).put(pkey_edits::replace).delete(pkey_edits::remove),
        )
        .route("/resources/pkeys/add", post(pkey_edits::create))
        .route("/resources/pkeys/hosts", post(pkey_edits::add_hosts))
        .route("/resources/pkeys/qos_conf", put(pkey_edits::set_qos))
        .route("/resources/pkeys/last_updated", get(pkeys::last_updated))
        .route("/resources/pkeys/{pkey}", get(pkeys::one).delete(pkey_edits::delete))
        .route("/resources/pkeys/{pkey}/guids/{guids}", delete(pkey_edits::remove_listed))
        .route("/resources/pkeys/{pkey}/hosts/{hosts}", delete(pkey_edits::remove_hosts))
        .route("/actions/remove_guids_from_pkey", post(pkey_edits::remove))
        .route("/resources/ports", get(inventory::ports))
        .route("/resources/ports/{names}", get(inventory::named_ports))
        .route("/resources/links", get(inventory::links))
        .route("/resources/systems", get(inventory::systems))
        .route("/resources/systems/{id}", get(inventory::named_systems))
        .route("/resources/vports", get(async || Error::not_found("rsm does not manage virtual ports")))
        .route("/app/events", get(events::events))
        .route("/app/events/{id}", get(events::event))
        .route("/app/events/external_event", post(unsupported))
        .route("/app/alarms", get(events::alarms))
        .route("/app/alarms/{id}", get(events::alarm))
        .route("/app/unhealthy_ports", get(unhealthy::list).put(unhealthy::set))
        .route("/actions", post(actions::start))
        .route("/jobs", get(jobs::list))
        .route("/jobs/{id}", get(jobs::one))
        .route("/app/jobs", get(jobs::list))
        .route("/app/jobs/{id}", get(jobs::one))
        .fallback(unsupported)
        .layer(Extension(jobs::Jobs::default()))
        .layer(from_fn(within_deadline));
    let mut all = Router::new().route("/dologin", post(app::log_in));
    for prefix in PREFIXES {
        all = all.nest(prefix, routes.clone());
    }
    all
}

async fn within_deadline(request: Request, next: Next) -> Response {
    let late = |_| {
        let message = "the manager has not answered in time. A change may still be made, and is safe to send again";
        Error::new(StatusCode::GATEWAY_TIMEOUT, Refusal::unreachable(message)).into_response()
    };
    tokio::time::timeout(DEADLINE, next.run(request)).await.unwrap_or_else(late)
}

async fn unsupported() -> Error {
    Error::not_found("rsm does not have this route of UFM's. Its manual lists those that it has")
}

/// Sixteen lower-case digits with no `0x`, which clients compare as text.
fn bare_guid(guid: Guid) -> String {
    format!("{:016x}", guid.0)
}

/// One of rsm's times in UFM's form. It stays in UTC.
fn ufm_time(rfc_3339: &str) -> String {
    rfc_3339.chars().take("2026-03-01T10:00:00".len()).collect::<String>().replace('T', " ")
}

/// Adds what the manager had to say, in headers, because UFM's bodies have no place for it.
fn with_warnings<T: AsRef<str>>(reply: impl IntoResponse, warnings: impl IntoIterator<Item = T>) -> Response {
    const MOST: usize = 8;
    const LONGEST: usize = 400;
    let mut response = reply.into_response();
    for warning in warnings.into_iter().take(MOST) {
        let plain = warning.as_ref().chars().take(LONGEST).map(|c| if c.is_ascii_graphic() { c } else { ' ' });
        if let Ok(value) = HeaderValue::try_from(plain.collect::<String>()) {
            response.headers_mut().append("rsm-warning", value);
        }
    }
    response
}
