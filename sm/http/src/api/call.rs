//! One call of a route, and the ways in which it gets its answer from the manager.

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
use super::cache::Cache;
use crate::blocking::blocking;
use crate::error::Error;
use crate::{Client, Server};

/// The most calls of [`Api::composed`] that run at once. Each holds a thread.
const MOST_COMPOSED: usize = 8;
/// The most dumps at once. Each holds every table of the fabric in memory for as long as its client reads.
const MOST_DUMPS: usize = 2;
/// About what an event takes in memory.
const BYTES_OF_AN_EVENT: usize = 1024;

/// The caches and the limits that the calls of all clients share.
pub struct Shared {
    /// The manager's whole lists, decoded. There is one of each kind at most, so they are not counted in bytes.
    lists: Cache,
    /// Finished replies by their URI, and the latest events.
    replies: Cache,
    composed: Arc<Semaphore>,
    pub dumps: Arc<Semaphore>,
}

impl Default for Shared {
    fn default() -> Shared {
        Shared {
            lists: Cache::default(),
            replies: Cache::default(),
            composed: Arc::new(Semaphore::new(MOST_COMPOSED)),
            dumps: Arc::new(Semaphore::new(MOST_DUMPS)),
        }
    }
}

/// One client's call of a route under `/api/v1`. The route takes it as an argument, and reaches the manager through it.
///
/// [`Api::relay`] and [`Api::ask`] make one request, and [`Api::composed`] several. [`Api::listing`] and
/// [`Api::cached`] share their replies between clients, and are for the routes that every open console polls.
#[derive(Clone)]
pub struct Api {
    pub client: Client,
    pub shared: Arc<Shared>,
    uri: Uri,
    accepts_gzip: bool,
}

impl FromRequestParts<Server> for Api {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, server: &Server) -> Result<Api, Error> {
        let client = Client::from_request_parts(parts, server).await?;
        let Extension(shared) = Extension::from_request_parts(parts, server).await.map_err(Refusal::unreachable)?;
        let encodings = parts.headers.get(ACCEPT_ENCODING).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let accepts_gzip = encodings.split(',').any(|encoding| encoding.trim() == "gzip");
        Ok(Api { client, shared, uri: parts.uri.clone(), accepts_gzip })
    }
}

/// A reply's JSON, plain and gzipped, so that neither is made again for each client.
struct Encoded {
    plain: Bytes,
    gzipped: Bytes,
}

impl Encoded {
    fn new(reply: &impl Serialize) -> std::io::Result<Encoded> {
        let plain = serde_json::to_vec(reply)?;
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&plain)?;
        Ok(Encoded { plain: plain.into_boxed_slice().into(), gzipped: encoder.finish()?.into_boxed_slice().into() })
    }
}

pub fn json(reply: impl Serialize) -> Reply {
    Ok(Json(reply).into_response())
}

fn unknown_name_as_not_found(error: Error) -> Error {
    if error.refusal.is_of_an_unknown_name() { Error::new(StatusCode::NOT_FOUND, error.refusal) } else { error }
}

impl Api {
    /// Replies with the manager's own JSON.
    pub async fn relay(&self, request: Request) -> Reply {
        json(self.client.ask_json(request).await.map_err(unknown_name_as_not_found)?)
    }

    pub async fn ask<T: DeserializeOwned + Send + 'static>(&self, request: Request) -> Result<T, Error> {
        let reply = self.client.ask_json(request).await.map_err(unknown_name_as_not_found)?;
        blocking(move || Ok(serde_json::from_str(reply.get()).map_err(Refusal::unreachable)?)).await
    }

    /// Runs a question that takes several requests, such as those of `sm_api::composed`, on a thread that may block.
    /// The question must only read.
    pub async fn composed<T: Send + 'static>(
        &self,
        question: impl FnOnce(&BlockingClient) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Error> {
        let permit = self.shared.composed.clone().acquire_owned().await;
        let requester = BlockingClient { client: self.client.clone(), runtime: Handle::current() };
        blocking(move || {
            // The question outlives a client that hangs up, and so must its permit.
            let _permit = permit;
            question(&requester).map_err(|refusal| unknown_name_as_not_found(refusal.into()))
        })
        .await
    }

    pub async fn revisions(&self) -> Result<Revisions, Error> {
        self.client.ask(Request::Revisions).await
    }

    pub async fn as_of(&self) -> Result<AsOf, Error> {
        Ok(self.known::<()>(Known::Dates).await?.as_of.clone())
    }

    /// Call it after reading the devices in a way that changes no revision, since the caches cannot notice that.
    pub fn clear_caches(&self) {
        self.shared.lists.clear();
        self.shared.replies.clear();
    }

    /// Gets a list that the manager holds in memory, which costs no MAD. One without a parameter is cached.
    pub async fn known<T: DeserializeOwned + Send + Sync + 'static>(
        &self,
        what: Known,
    ) -> Result<Arc<Dated<T>>, Error> {
        let name = format!("{what:?}");
        let has_parameter = matches!(what, Known::Job { .. } | Known::Servers { list: Some(_) });
        let asked = self.ask(Request::Known(what));
        if has_parameter { asked.await.map(Arc::new) } else { self.whole_list(&name, asked).await }
    }

    /// Gives the list that is cached under `name`, or else awaits `get`. These lists are large and their size is not
    /// counted, so `name` must not depend on a client's input.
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

    /// Replies with what `make` gives, or with what it has just given to another client for the same URI.
    pub async fn cached<T: Serialize + Send + 'static>(&self, make: impl Future<Output = Result<T, Error>>) -> Reply {
        let encode = async {
            let reply = make.await?;
            let encoded = blocking(move || Ok(Encoded::new(&reply).map_err(Refusal::unreachable)?)).await?;
            let bytes = encoded.plain.len() + encoded.gzipped.len();
            Ok((encoded, bytes))
        };
        let revisions = Revisions { busy: false, ..self.revisions().await? };
        let encoded = self.shared.replies.answer(&self.uri.to_string(), revisions, encode).await?;
        let headers = [(CONTENT_TYPE, "application/json"), (VARY, "accept-encoding")];
        Ok(if self.accepts_gzip {
            (headers, [(CONTENT_ENCODING, "gzip")], encoded.gzipped.clone()).into_response()
        } else {
            (headers, encoded.plain.clone()).into_response()
        })
    }

    /// Replies with what `shape` makes of a list. The list is the reply to `fresh` if that is given, and otherwise the
    /// one in the manager's memory.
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
        self.cached(async {
            let list = self.known::<T>(what).await?;
            blocking(move || shape(&list.reply, list.as_of.clone())).await
        })
        .await
    }
}

/// A [`Client`] for a thread that may block, which is what the questions of [`Api::composed`] need.
pub struct BlockingClient {
    client: Client,
    runtime: Handle,
}

impl Ask for BlockingClient {
    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Refusal> {
        self.runtime.block_on(self.client.ask(request.clone())).map_err(|error| error.refusal)
    }

    /// A remark on progress is for a terminal, so it is dropped.
    fn remark(&self, _: &str) {}
}
