//! The ways in which a route gets its answer from the manager.

use std::io::Write;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::FromRequestParts;
use axum::http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, VARY};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sm_api::{AsOf, Ask, Dated, Events, Known, Refusal, Request, Revisions};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::Reply;
use super::memory::Memory;
use crate::blocking::blocking;
use crate::error::Error;
use crate::{Client, Server};

/// So many questions of several requests are asked at once. Each holds a thread.
const MOST_COMPOSED: usize = 8;
/// A dump holds every table of the fabric for as long as its client reads.
const MOST_DUMPS: usize = 2;
/// About what an event takes in memory.
const BYTES_OF_AN_EVENT: usize = 1024;

/// What all clients share.
pub struct Shared {
    /// The manager's whole lists, decoded. There is one of each kind at most, so they are not counted in bytes.
    lists: Memory,
    /// Finished replies by their address, and the latest events.
    replies: Memory,
    composed: Arc<Semaphore>,
    pub dumps: Arc<Semaphore>,
}

impl Default for Shared {
    fn default() -> Shared {
        Shared {
            lists: Memory::default(),
            replies: Memory::default(),
            composed: Arc::new(Semaphore::new(MOST_COMPOSED)),
            dumps: Arc::new(Semaphore::new(MOST_DUMPS)),
        }
    }
}

/// One client's call of a route.
///
/// [`Api::pass_on`] and [`Api::ask`] make one request, and [`Api::composed`] several. [`Api::listing`] and
/// [`Api::once_for_all`] are for what a console asks again and again.
#[derive(Clone)]
pub struct Api {
    pub client: Client,
    pub shared: Arc<Shared>,
    uri: Uri,
    takes_gzip: bool,
}

impl FromRequestParts<Server> for Api {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, server: &Server) -> Result<Api, Error> {
        let client = Client::from_request_parts(parts, server).await?;
        let Extension(shared) = Extension::from_request_parts(parts, server).await.map_err(Refusal::unreachable)?;
        let encodings = parts.headers.get(ACCEPT_ENCODING).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let takes_gzip = encodings.split(',').any(|encoding| encoding.trim() == "gzip");
        Ok(Api { client, shared, uri: parts.uri.clone(), takes_gzip })
    }
}

/// A reply's JSON, plain and packed, so that neither is made again for each client.
struct Encoded {
    plain: Bytes,
    packed: Bytes,
}

impl Encoded {
    fn new(reply: &impl Serialize) -> std::io::Result<Encoded> {
        let plain = serde_json::to_vec(reply)?;
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(&plain)?;
        Ok(Encoded { plain: plain.into_boxed_slice().into(), packed: packer.finish()?.into_boxed_slice().into() })
    }
}

pub fn json(reply: impl Serialize) -> Reply {
    Ok(Json(reply).into_response())
}

fn tell_unknown_names(error: Error) -> Error {
    if error.refusal.is_of_an_unknown_name() { Error::new(StatusCode::NOT_FOUND, error.refusal) } else { error }
}

impl Api {
    /// Replies with the manager's own JSON.
    pub async fn pass_on(&self, request: Request) -> Reply {
        json(self.client.ask_json(request).await.map_err(tell_unknown_names)?)
    }

    pub async fn ask<T: DeserializeOwned + Send + 'static>(&self, request: Request) -> Result<T, Error> {
        let reply = self.client.ask_json(request).await.map_err(tell_unknown_names)?;
        blocking(move || Ok(serde_json::from_str(reply.get()).map_err(Refusal::unreachable)?)).await
    }

    /// Asks one of the questions that take several requests, which only read.
    pub async fn composed<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Blocking) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Error> {
        let turn = self.shared.composed.clone().acquire_owned().await;
        let asker = Blocking { client: self.client.clone(), runtime: Handle::current() };
        blocking(move || {
            // The question outlives a client that hangs up, and so must its turn.
            let _turn = turn;
            question(&asker).map_err(|refusal| tell_unknown_names(refusal.into()))
        })
        .await
    }

    pub async fn revisions(&self) -> Result<Revisions, Error> {
        self.client.ask(Request::Revisions).await
    }

    pub async fn as_of(&self) -> Result<AsOf, Error> {
        Ok(self.known::<()>(Known::Dates).await?.as_of.clone())
    }

    /// Drops what is remembered, after a reading of the devices that changes no revision.
    pub fn note_fresh_reading(&self) {
        self.shared.lists.forget_all();
        self.shared.replies.forget_all();
    }

    /// What the manager holds in memory.
    pub async fn known<T: DeserializeOwned + Send + Sync + 'static>(
        &self,
        what: Known,
    ) -> Result<Arc<Dated<T>>, Error> {
        let name = format!("{what:?}");
        let has_parameter = matches!(what, Known::Job { .. } | Known::Servers { list: Some(_) });
        let asked = self.ask(Request::Known(what));
        if has_parameter { asked.await.map(Arc::new) } else { self.whole_list(&name, asked).await }
    }

    /// `name` must be one of a few, since these lists are large.
    pub async fn whole_list<T: Send + Sync + 'static>(
        &self,
        name: &str,
        get: impl Future<Output = Result<T, Error>>,
    ) -> Result<Arc<T>, Error> {
        let revisions = Revisions { busy: false, events: 0, ..self.revisions().await? };
        self.shared.lists.answer(name, revisions, async { Ok((get.await?, 0)) }).await
    }

    /// The events past a number, which most streams ask for at the same time.
    pub async fn events_after(&self, after: u64, revisions: &Revisions) -> Result<Arc<Events>, Error> {
        let get = async {
            let events: Events = self.ask(Request::Events { after, wait: false }).await?;
            let bytes = events.events.len() * BYTES_OF_AN_EVENT;
            Ok((events, bytes))
        };
        self.shared.replies.answer(&format!("events after {after}"), revisions.clone(), get).await
    }

    /// Replies with what `make` gives, or with what it has just given to another client for the same address.
    pub async fn once_for_all<T: Serialize + Send + 'static>(
        &self,
        make: impl Future<Output = Result<T, Error>>,
    ) -> Reply {
        let encode = async {
            let reply = make.await?;
            let encoded = blocking(move || Ok(Encoded::new(&reply).map_err(Refusal::unreachable)?)).await?;
            let bytes = encoded.plain.len() + encoded.packed.len();
            Ok((encoded, bytes))
        };
        let revisions = Revisions { busy: false, ..self.revisions().await? };
        let encoded = self.shared.replies.answer(&self.uri.to_string(), revisions, encode).await?;
        let headers = [(CONTENT_TYPE, "application/json"), (VARY, "accept-encoding")];
        Ok(if self.takes_gzip {
            (headers, [(CONTENT_ENCODING, "gzip")], encoded.packed.clone()).into_response()
        } else {
            (headers, encoded.plain.clone()).into_response()
        })
    }

    /// Replies with what `shape` makes of a list: the one in the manager's memory, or else the reply to `fresh`.
    pub async fn listing<T, R>(
        &self,
        what: Known,
        fresh: Option<Request>,
        shape: impl FnOnce(&T, AsOf) -> Result<R, Error> + Send + 'static,
    ) -> Reply
    where
        T: DeserializeOwned + Send + Sync + 'static,
        R: Serialize + Send + 'static,
    {
        if let Some(request) = fresh {
            let list: T = self.ask(request).await?;
            let as_of = self.as_of().await?;
            return blocking(move || json(shape(&list, as_of)?)).await;
        }
        self.once_for_all(async {
            let list = self.known::<T>(what).await?;
            blocking(move || shape(&list.reply, list.as_of.clone())).await
        })
        .await
    }
}

/// Lets a thread that may block ask as a client.
pub struct Blocking {
    client: Client,
    runtime: Handle,
}

impl Ask for Blocking {
    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Refusal> {
        self.runtime.block_on(self.client.ask(request.clone())).map_err(|error| error.refusal)
    }

    /// No person is watching.
    fn remark(&self, _: &str) {}
}
