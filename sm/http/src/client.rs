//! A client that has shown a valid token. It is the only way from a route to the manager.

use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use sm_api::{Refusal, Request, TokenHolder};
use sm_daemon::control::RemoteControl;

use crate::Server;
use crate::error::Error;

/// A route takes it as an argument, and is not called without one.
#[derive(Clone)]
pub struct Client {
    holder: TokenHolder,
    manager: RemoteControl,
}

impl Client {
    pub fn holder(&self) -> &TokenHolder {
        &self.holder
    }

    /// The manager's reply, as the JSON that it wrote.
    pub async fn ask_json(&self, request: Request) -> Result<Box<RawValue>, Error> {
        Ok(self.manager.answer(request, &self.holder).await?)
    }

    pub async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T, Error> {
        let reply = self.ask_json(request).await?;
        Ok(serde_json::from_str(reply.get()).map_err(Refusal::unreachable)?)
    }
}

impl FromRequestParts<Server> for Client {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, server: &Server) -> Result<Client, Error> {
        // SKELETON: only Bearer, and no limit on failures.
        let header = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let secret = header.and_then(|value| value.strip_prefix("Bearer "));
        let holder = secret.and_then(|secret| server.manager.authenticate(secret)).ok_or_else(Error::no_token)?;
        Ok(Client { holder, manager: server.manager.clone() })
    }
}
