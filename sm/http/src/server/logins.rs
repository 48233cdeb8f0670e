//! The ways in which a secret arrives, and the count of those that were wrong.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::FromRequestParts;
use axum::http::header::{AUTHORIZATION, COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use sm_api::{Refusal, RefusalKind, TokenHolder};

use super::Server;
use super::connections::Connection;
use super::identity::Scheme;
use crate::error::Error;

/// Different wrong secrets from one address, in each [`WINDOW`]. A client that repeats a revoked token is not guessing,
/// so it goes on hearing that its token is wrong.
const MOST_FAILURES: usize = 20;
const WINDOW: Duration = Duration::from_secs(60);
/// Past this many, a wrong login from any further address counts as one too many.
const MOST_ADDRESSES: usize = 4096;
const SESSION_COOKIE: &str = "session";
const SESSION_LIFE: Duration = Duration::from_secs(12 * 3600);

/// What a request has shown.
pub struct Credentials {
    /// If there is one, it has to be the token's.
    name: Option<String>,
    pub secret: String,
}

/// A login of UFM's. All who log in with one token share it, so there are no more sessions than tokens.
struct Session {
    id: String,
    secret: String,
    last_login: Instant,
}

#[derive(Default)]
struct Failures {
    since: Option<Instant>,
    /// The hashes of the wrong secrets.
    by_address: HashMap<IpAddr, HashSet<u64>>,
    is_logged: bool,
}

#[derive(Default)]
pub struct Logins {
    failures: Mutex<Failures>,
    sessions: Mutex<Vec<Session>>,
}

impl Logins {
    /// `Bearer` is taken everywhere. A browser may send the others of its own accord, so only UFM's paths take those.
    pub fn credentials(&self, path: &str, headers: &HeaderMap) -> Option<Credentials> {
        let is_ufm = path.starts_with("/ufmRest");
        let Some(authorization) = headers.get(AUTHORIZATION) else {
            return if is_ufm { self.of_cookie(headers) } else { None };
        };
        let (scheme, value) = authorization.to_str().ok()?.split_once(' ')?;
        let value = value.trim();
        let as_secret = Credentials { name: None, secret: value.into() };
        if scheme.eq_ignore_ascii_case("bearer") {
            Some(as_secret)
        } else if scheme.eq_ignore_ascii_case("basic") && is_ufm {
            // UFM's tokens follow `Basic` as they are.
            Some(of_basic(value).unwrap_or(as_secret))
        } else {
            None
        }
    }

    fn of_cookie(&self, headers: &HeaderMap) -> Option<Credentials> {
        let cookies = headers.get_all(COOKIE).iter().filter_map(|line| line.to_str().ok());
        let mut pairs = cookies.flat_map(|line| line.split(';')).filter_map(|pair| pair.trim().split_once('='));
        let (_, id) = pairs.find(|(name, _)| *name == SESSION_COOKIE)?;
        // The time that comparing two hashes takes says nothing of the ID.
        let hash = Sha256::digest(id);
        let sessions = self.sessions.lock();
        let session =
            sessions.iter().find(|it| Sha256::digest(&it.id) == hash && it.last_login.elapsed() < SESSION_LIFE);
        Some(Credentials { name: None, secret: session.map(|it| it.secret.clone()).unwrap_or_default() })
    }

    fn fail(&self, address: IpAddr, secret: &str) -> Error {
        let mut failures = self.failures.lock();
        if failures.since.is_none_or(|since| since.elapsed() > WINDOW) {
            *failures = Failures { since: Some(Instant::now()), ..Failures::default() };
        }
        if failures.by_address.len() < MOST_ADDRESSES {
            let hash = failures.by_address.hasher().hash_one(secret);
            let tried = failures.by_address.entry(address).or_default();
            if tried.len() < MOST_FAILURES {
                tried.insert(hash);
                return Error::no_token();
            }
        }
        if !std::mem::replace(&mut failures.is_logged, true) {
            tracing::warn!(
                event = "logins",
                "too many logins over HTTP have failed in a minute, the last from {address}"
            );
        }
        let message = "the token is not valid, and too many logins from this address have failed";
        Error::new(StatusCode::TOO_MANY_REQUESTS, Refusal::new(RefusalKind::Denied, message))
    }
}

fn of_basic(encoded: &str) -> Option<Credentials> {
    // Some clients leave the padding out, or use the alphabet for URLs.
    let standard = encoded.trim_end_matches('=').replace('-', "+").replace('_', "/");
    let text = String::from_utf8(STANDARD_NO_PAD.decode(standard).ok()?).ok()?;
    let (name, secret) = text.split_once(':')?;
    Some(Credentials { name: Some(name.into()), secret: secret.into() })
}

impl Server {
    /// The one place where a login succeeds or fails. A valid token passes whatever has failed at its address, so that
    /// nobody can lock it out. Its 256 bits cannot be guessed at any rate.
    pub(super) fn log_in(&self, address: IpAddr, credentials: &Credentials) -> Result<TokenHolder, Error> {
        match self.manager.authenticate(&credentials.secret)? {
            Some(holder) if credentials.name.as_ref().is_none_or(|name| *name == holder.name) => Ok(holder),
            _ => Err(self.logins.fail(address, &credentials.secret)),
        }
    }
}

/// What UFM's `/dologin` takes as an argument, in place of a client.
pub struct Login {
    server: Server,
    address: IpAddr,
}

impl Login {
    /// Gives the value of Set-Cookie, which does not hold the secret.
    pub fn open_session(&self, name: &str, secret: &str) -> Result<HeaderValue, Error> {
        let Login { server, address } = self;
        server.log_in(*address, &Credentials { name: Some(name.into()), secret: secret.into() })?;
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(Refusal::unreachable)?;

        let mut sessions = server.logins.sessions.lock();
        sessions.retain(|session| session.last_login.elapsed() < SESSION_LIFE);
        let earlier = sessions.iter().position(|session| session.secret == secret);
        let id = earlier.map_or_else(|| hex::encode(random), |at| sessions.swap_remove(at).id);
        let secure = if server.identity.scheme == Scheme::Https { "; Secure" } else { "" };
        let cookie = format!("{SESSION_COOKIE}={id}; Path=/; HttpOnly; SameSite=Strict{secure}");
        sessions.push(Session { id, secret: secret.into(), last_login: Instant::now() });
        Ok(HeaderValue::try_from(cookie).map_err(Refusal::unreachable)?)
    }
}

impl FromRequestParts<Server> for Login {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, server: &Server) -> Result<Login, Error> {
        let connection: &Arc<Connection> = parts.extensions.get().ok_or_else(Error::no_token)?;
        Ok(Login { server: server.clone(), address: connection.address })
    }
}
