//! The layer before every route. What it does not know to be public needs a token.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, HOST, ORIGIN, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use sm_api::{REQUEST_LIMIT, Refusal, RefusalKind, SMALL_REQUEST, TokenRole};
use tokio::time::timeout;

use super::Server;
use super::connections::Connection;
use crate::Client;
use crate::error::Error;
use crate::remote::{FORWARDED_HEADER, Hop, SIMULATED_HEADER};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const STRANGER_BODY_LIMIT: usize = 4 << 10;
const VIEWER_BODY_LIMIT: usize = 1 << 20;

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; font-src 'self'; \
         img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub async fn guard(State(server): State<Server>, mut request: Request, next: Next) -> Response {
    if let Some(uri) = tidied(request.uri()) {
        *request.uri_mut() = uri;
    }
    let mut response = admit(server, request, next).await.into_response();
    let status = response.status();
    let headers = response.headers_mut();
    for (name, value) in HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    match status {
        // A challenge for Basic would have a browser ask for a password, and then send it with every request.
        StatusCode::UNAUTHORIZED => {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        StatusCode::TOO_MANY_REQUESTS => {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        _ => {}
    }
    response
}

/// With one slash at the start of the path and none at its end. UFM's clients send both kinds.
fn tidied(uri: &Uri) -> Option<Uri> {
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    format!("/{}{query}", uri.path().trim_matches('/')).parse().ok()
}

async fn admit(server: Server, mut request: Request, next: Next) -> Result<Response, Error> {
    let path = request.uri().path();
    // These are the same on every manager, and a link in a ticket leads to them from another site.
    let is_static = matches!(path, "/" | "/api/v1/openapi.json") || path.starts_with("/console/");
    if !is_static && is_cross_site(request.headers()) {
        return Err(Refusal::new(RefusalKind::Denied, "a page of another site may not use this API").into());
    }
    if is_static || path == "/dologin" {
        return Ok(next.run(with_whole_body(request, STRANGER_BODY_LIMIT).await?).await);
    }

    let connection: &Arc<Connection> = request.extensions().get().ok_or_else(Error::no_token)?;
    let credentials = server.logins.credentials(path, request.headers()).ok_or_else(Error::no_token)?;
    let holder = server.log_in(connection.address, &credentials)?;
    let quota = server.quotas.of(&holder.name);
    let admission = quota.admit(connection.begin_work())?;

    let limit = if holder.role == TokenRole::Viewer { VIEWER_BODY_LIMIT } else { REQUEST_LIMIT };
    check_announced_length(&request, limit)?;
    let is_short = request.body().size_hint().upper().is_some_and(|length| length <= SMALL_REQUEST as u64);
    let _turn = if is_short { None } else { quota.long_bodies.acquire().await.ok() };

    let simulated = HeaderValue::from_static(if server.manager.is_simulated() { "true" } else { "false" });
    let hop = if request.headers().contains_key(FORWARDED_HEADER) { Hop::Forwarded } else { Hop::First };
    let is_change = !request.method().is_safe();
    let change = is_change.then(|| format!("{} {}", request.method(), request.uri().path()).into());
    let client = Client { holder, secret: credentials.secret.into(), hop, change, quota: quota.clone(), server };
    request.extensions_mut().insert(client);
    let mut response = next.run(with_whole_body(request, limit).await?).await;
    response.headers_mut().insert(SIMULATED_HEADER, simulated);
    Ok(response.map(|body| admission.hold_for(body)))
}

/// A browser says where a request comes from, and a page cannot forge that. Other clients say nothing.
fn is_cross_site(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    if let Some(site) = text("sec-fetch-site") {
        return !matches!(site, "same-origin" | "none");
    }
    let Some(origin) = text(ORIGIN.as_str()) else { return false };
    match (origin.split_once("://"), text(HOST.as_str())) {
        (Some((_, origin_host)), Some(host)) => !origin_host.eq_ignore_ascii_case(host),
        _ => true,
    }
}

fn too_large(limit: usize) -> Error {
    let size = if limit < 1 << 20 { format!("{} KiB", limit >> 10) } else { format!("{} MiB", limit >> 20) };
    Error::new(StatusCode::PAYLOAD_TOO_LARGE, Refusal::refused(format!("this request may have at most {size}")))
}

fn check_announced_length(request: &Request, limit: usize) -> Result<(), Error> {
    if request.body().size_hint().lower() > limit as u64 { Err(too_large(limit)) } else { Ok(()) }
}

/// Reads the body, so that no route waits for a client.
async fn with_whole_body(request: Request, limit: usize) -> Result<Request, Error> {
    check_announced_length(&request, limit)?;
    let (parts, body) = request.into_parts();
    match timeout(BODY_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(whole)) => Ok(Request::from_parts(parts, Body::from(whole.to_bytes()))),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large(limit)),
        Ok(Err(_)) => Err(Refusal::usage("the request's body is cut short or malformed").into()),
        Err(_) => {
            let refusal = Refusal::new(RefusalKind::Busy, "the request took too long to arrive");
            Err(Error::new(StatusCode::REQUEST_TIMEOUT, refusal))
        }
    }
}
