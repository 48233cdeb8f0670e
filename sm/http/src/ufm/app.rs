//! The version, the keys, tokens and logging in.

use axum::Json;
use axum::extract::Form;
use axum::extract::rejection::FormRejection;
use axum::http::StatusCode;
use axum::http::header::SET_COOKIE;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::{Value, json};
use sm_api::{KeyStatus, Refusal, Request, Revisions};
use sm_config::checksum;

use crate::error::Error;
use crate::{Client, Login};

pub async fn version(_: Client) -> Json<Value> {
    Json(json!({ "ufm_release_version": concat!("rsm-", env!("CARGO_PKG_VERSION")) }))
}

/// NICo takes a key that is no number for one that has been set.
pub async fn smconf(client: Client) -> Result<Json<Value>, Error> {
    let keys: KeyStatus = client.ask(Request::KeyStatus).await?;
    let shown = |key: Option<u8>| key.map_or_else(|| "hidden".into(), |key| format!("{key:#018x}"));
    Ok(Json(json!({
        "subnet_prefix": format!("{:#018x}", keys.subnet_prefix),
        "m_key": shown(keys.m_key),
        "sm_key": shown(keys.sm_key),
        "sa_key": shown(keys.sa_key),
        "m_key_per_port": false,
    })))
}

/// Each differs when its collection may have changed, also across a restart. They have no order.
pub async fn versioning(client: Client) -> Result<Json<Value>, Error> {
    let now: Revisions = client.ask(Request::Revisions).await?;
    // It has to fit the integers of any client.
    let version = |marks: &[u64]| checksum([format!("{} {marks:?}", now.started).as_bytes()]) % i32::MAX as u64;
    let fabric = version(&[now.fabric, now.findings]);
    Ok(Json(json!({
        "switches_version": fabric,
        "ports_version": fabric,
        "links_version": fabric,
        "alarms_version": version(&[now.findings]),
        "events_version": version(&[now.events]),
    })))
}

/// Only the client's own, and without its secret, of which the manager has only a hash.
pub async fn tokens(client: Client) -> Json<Value> {
    Json(json!([{ "access_token": "hidden", "revoked": false, "username": client.holder().name }]))
}

/// A token that could make another would outlast its own revocation.
pub async fn refuse_token_change(_: Client) -> Error {
    let message = "tokens are made and revoked only by `rsmctl token`, on the master's host. \
                   The secret that it prints is the access token";
    Error::new(StatusCode::FORBIDDEN, Refusal::refused(message))
}

#[derive(Deserialize)]
pub struct Credentials {
    httpd_username: String,
    httpd_password: String,
}

pub async fn log_in(login: Login, form: Result<Form<Credentials>, FormRejection>) -> Result<impl IntoResponse, Error> {
    // The rejection's own text could quote the password.
    let Form(credentials) =
        form.map_err(|_| Refusal::usage("send a form with `httpd_username` and `httpd_password`"))?;
    Ok([(SET_COOKIE, login.open_session(&credentials.httpd_username, &credentials.httpd_password)?)])
}
