//! Asking a manager on another machine.

mod connector;
mod trust;

use std::io::Read;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::http::Uri;
use rsm_text::printable;
use rustls::ClientConfig;
use sm_api::{REPLY_LIMIT, Reply, Request};
use ureq::Agent;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{Connector, TcpConnector};

use self::connector::TlsConnector;
pub use self::trust::Trust;
pub(crate) use self::trust::{cryptography, fingerprint_of};

/// It takes one [`Request`] as JSON, and gives its reply or a refusal.
pub(crate) const REQUESTS_PATH: &str = "/api/v1/requests";
/// On each reply to a valid token: `true` or `false`.
pub(crate) const SIMULATED_HEADER: &str = "rsm-simulated";
pub(crate) const FORWARDED_HEADER: &str = "rsm-forwarded";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether a request comes from its author or from a standby. None is forwarded twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hop {
    First,
    Forwarded,
}

/// Why a request got no reply. Each cause is safe to print.
#[derive(Debug)]
pub enum Failure {
    /// Neither the request nor the token has left this machine.
    NotSent(String),
    /// The manager may have acted on it.
    Unanswered(String),
}

/// A server's reply or refusal, with its HTTP status.
pub struct Answer {
    pub status: u16,
    pub reply: Reply,
}

/// A manager's server, and the token to show it. Each request has a connection of its own and is never repeated, so
/// that a failure can say whether it was sent. No proxy is used and no redirection followed.
pub struct Remote {
    url: String,
    /// `None` for plain HTTP.
    tls: Option<Arc<ClientConfig>>,
    is_loopback: bool,
    authorization: String,
    hop: Hop,
}

/// The host, without the brackets of an IPv6 address.
pub(crate) fn bare_host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

impl Remote {
    /// No error repeats the URL or the secret, since the one may have been given for the other.
    pub fn new(url: &str, trust: Trust, secret: &str, hop: Hop) -> Result<Remote, String> {
        const FORM: &str = "write the server as https://HOST:PORT, with no user, query or token in it";
        let url = url.trim().trim_end_matches('/');
        let uri: Uri = url.parse().map_err(|_| FORM)?;
        let host = bare_host(&uri);
        if host.is_empty() || url.contains(['@', '?', '#']) {
            return Err(FORM.into());
        }
        let is_loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        let tls = match uri.scheme_str() {
            Some("https") => Some(trust.client_config()?),
            Some("http") if is_loopback => None,
            Some("http") => return Err("a token goes over plain HTTP only to a loopback address. Use https://".into()),
            _ => return Err(FORM.into()),
        };
        let secret = secret.trim();
        if secret.is_empty() || !secret.chars().all(|c| c.is_ascii_graphic()) {
            return Err("the token is not one that `rsmctl token create` has printed".into());
        }
        Ok(Remote { url: url.into(), tls, is_loopback, authorization: format!("Bearer {secret}"), hop })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.is_loopback
    }

    /// Sends one request, and blocks until its reply has come.
    pub fn ask(&self, request: &Request) -> Result<Answer, Failure> {
        let is_connected = Arc::new(AtomicBool::new(false));
        self.exchange(request, is_connected.clone()).map_err(|cause| {
            let cause = printable(&cause).into_owned();
            if !is_connected.load(Ordering::Relaxed) {
                Failure::NotSent(cause)
            } else if request.effect().is_change() {
                Failure::Unanswered(cause + ". The change may or may not have been made")
            } else {
                Failure::Unanswered(cause)
            }
        })
    }

    fn exchange(&self, request: &Request, is_connected: Arc<AtomicBool>) -> Result<Answer, String> {
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(CONNECT_TIMEOUT + request.timeout()))
            .user_agent(concat!("rsm/", env!("CARGO_PKG_VERSION")));
        let connector = TcpConnector::default().chain(TlsConnector { tls: self.tls.clone(), is_connected });
        let agent = Agent::with_parts(config.build(), connector, DefaultResolver::default());

        let mut post = agent.post(format!("{}{REQUESTS_PATH}", self.url)).header("authorization", &self.authorization);
        if self.hop == Hop::Forwarded {
            post = post.header(FORWARDED_HEADER, "1");
        }
        let body = serde_json::to_vec(request).map_err(|error| error.to_string())?;
        // The server refuses a token or a size before it reads the body, and this lets it say so.
        if body.len() > sm_api::SMALL_REQUEST {
            post = post.header("expect", "100-continue");
        }
        let response = post.content_type("application/json").send(&body[..]).map_err(describe)?;

        let status = response.status();
        let simulated = response.headers().get(SIMULATED_HEADER).map(|value| value == "true");
        let mut bytes = Vec::new();
        let mut reader = response.into_body().into_reader().take(REPLY_LIMIT);
        reader.read_to_end(&mut bytes).map_err(|error| error.to_string())?;
        let hint = "Is the URL right, with its http:// or https://?";
        let foreign = || format!("its reply, with the status {status}, is not rsm's. {hint}");
        let result = match (status.is_success(), simulated) {
            (true, Some(_)) => Ok(serde_json::from_slice(&bytes).map_err(|_| foreign())?),
            (true, None) => return Err(foreign()),
            (false, _) => Err(serde_json::from_slice(&bytes).map_err(|_| foreign())?),
        };
        Ok(Answer { status: status.as_u16(), reply: Reply { simulated: simulated == Some(true), result } })
    }
}

fn describe(error: ureq::Error) -> String {
    match error {
        ureq::Error::Io(error) => trust::explain(&error),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_goes_in_the_clear_only_to_loopback() {
        let is_taken = |url| Remote::new(url, Trust::Nothing, "secret", Hop::First).is_ok();
        assert!(["http://127.0.0.1:1", "http://localhost:1/", "http://[::1]:1"].into_iter().all(is_taken));
        let refused = ["http://192.0.2.1", "http://localhost.example", "http://localhost@example", "sm1:9443", ""];
        assert!(!refused.into_iter().any(is_taken));
    }
}
