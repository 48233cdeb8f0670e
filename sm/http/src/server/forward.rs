//! A standby passes on what only the master can do, with the client's own token. It is sent once at most.

use axum::http::StatusCode;
use rsm_text::printable;
use serde_json::value::RawValue;
use sm_api::{Refusal, RefusalKind, Request};
use sm_daemon::Endpoint;
use sm_daemon::control::Master;

use super::Client;
use crate::error::Error;
use crate::remote::{Failure, Hop, Remote, Trust};

fn not_done(why: &str) -> Error {
    let message = format!("this manager is not the master, so nothing was done: {}", printable(why));
    Refusal::new(RefusalKind::Busy, message).into()
}

pub fn no_master() -> Error {
    not_done("no master is known. Try again")
}

/// The master's server, trusted by the fingerprint that it has sent over the fabric.
fn remote(client: &Client, endpoint: &Endpoint) -> Result<Remote, String> {
    if client.hop == Hop::Forwarded {
        return Err("the request has been forwarded once already".into());
    }
    let trust = match &endpoint.http.fingerprint {
        Some(fingerprint) => Trust::fingerprint(fingerprint)?,
        None => Trust::Nothing,
    };
    let remote = Remote::new(&endpoint.http.url, trust, &client.secret, Hop::Forwarded)?;
    // On another machine the same port may be anyone's, who would get the token.
    if remote.is_loopback() && !client.server.is_on(&endpoint.machine) {
        return Err("it serves HTTP only to its own host".into());
    }
    Ok(remote)
}

pub async fn to_master(client: &Client, master: Master, request: Request) -> Result<Box<RawValue>, Error> {
    let Master { name, endpoint } = master;
    let Some(endpoint) = endpoint else {
        return Err(not_done(&format!("the master, {name}, is not known to serve HTTP. Use rsmctl on its host")));
    };
    let master = format!("the master, {name}, at {}", printable(&endpoint.http.url));
    let unreached = |cause: String| not_done(&format!("it cannot forward to {master}: {cause}"));
    let unanswered = |cause: String| Refusal::unreachable(format!("{master}, did not answer: {cause}"));

    let remote = remote(client, &endpoint).map_err(unreached)?;
    let permit = client.server.forwarding.clone().acquire_owned().await;
    let exchange = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        remote.ask(&request)
    });
    match exchange.await.map_err(|error| unanswered(error.to_string()))? {
        Ok(answer) => {
            let status = StatusCode::from_u16(answer.status).unwrap_or(StatusCode::BAD_GATEWAY);
            answer.reply.result.map_err(|refusal| Error::new(status, refusal))
        }
        Err(Failure::NotSent(cause)) => Err(unreached(cause)),
        Err(Failure::Unanswered(cause)) => Err(unanswered(cause).into()),
    }
}
