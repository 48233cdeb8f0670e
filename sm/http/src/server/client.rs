//! A client that has shown a valid token. It is the only way from a route to the manager.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use sm_api::{Refusal, Request, TokenHolder, TokenRole};
use sm_daemon::control::{Authority, RemoteControl};

use super::quota::Quota;
use super::{Server, forward};
use crate::error::Error;
use crate::remote::Hop;

/// The sender of one HTTP request, with its token. The guard makes it, and a route takes it as an argument.
///
/// The route then calls [`Client::ask`] for each request to the manager. That checks the token and its role again, and
/// on a standby it forwards what only the master can answer.
#[derive(Clone)]
pub struct Client {
    pub(crate) holder: TokenHolder,
    /// It is kept to notice a revocation, and to show it to the master.
    pub(crate) secret: Arc<str>,
    pub(crate) hop: Hop,
    /// The method and the path, unless the request only reads. A denial is recorded by them.
    pub(crate) change: Option<Arc<str>>,
    pub(crate) quota: Arc<Quota>,
    pub(crate) server: Server,
}

impl Client {
    pub fn holder(&self) -> &TokenHolder {
        &self.holder
    }

    pub fn is_simulated(&self) -> bool {
        self.manager().is_simulated()
    }

    /// False once the token has been revoked.
    pub fn is_in_force(&self) -> bool {
        matches!(self.manager().authenticate(&self.secret), Ok(Some(_)))
    }

    /// Refuses a token with a lower role, for a route that must do so before it parses its input.
    pub fn require(&self, role: TokenRole) -> Result<(), Error> {
        let verdict = self.holder.require(role);
        if let Err(refusal) = &verdict
            && let Some(change) = &self.change
        {
            self.manager().record_denial(&self.holder, change, refusal);
        }
        Ok(verdict?)
    }

    pub(crate) fn manager(&self) -> &RemoteControl {
        &self.server.manager
    }

    /// The reply, as the JSON that this manager wrote, or the master if only that one can answer.
    pub async fn ask_json(&self, request: Request) -> Result<Box<RawValue>, Error> {
        let manager = self.manager();
        let _turn = self.quota.turn_for(&request).await?;
        manager.authenticate(&self.secret)?.ok_or_else(Error::no_token)?;
        manager.permit(&request, &self.holder)?;
        let authority = if request.effect().needs_master() { manager.authority() } else { Authority::Here };
        match authority {
            Authority::Here => Ok(manager.answer(request, &self.holder).await?),
            Authority::Master(master) => forward::to_master(self, master, request).await,
            Authority::Nobody => Err(forward::no_master()),
        }
    }

    pub async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T, Error> {
        let reply = self.ask_json(request).await?;
        Ok(serde_json::from_str(reply.get()).map_err(Refusal::unreachable)?)
    }
}

impl FromRequestParts<Server> for Client {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &Server) -> Result<Client, Error> {
        parts.extensions.get().cloned().ok_or_else(Error::no_token)
    }
}
