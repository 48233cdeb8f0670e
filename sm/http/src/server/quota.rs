//! What one token may take of the server, so that it cannot starve another.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use sm_api::{Refusal, RefusalKind, Request};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::connections::Work;
use crate::error::Error;

/// Streams count too. It is half of all connections.
const MOST_REQUESTS: usize = 256;
/// So many of a token's queries stand in the manager's queues, before those of others. The rest wait here.
const MOST_QUERIES: usize = 8;
/// Of replies that the token's clients have not taken yet.
const MOST_UNSENT: usize = 128 << 20;

pub struct Quota {
    requests: Arc<Semaphore>,
    queries: Semaphore,
    /// Long bodies are taken one at a time, which bounds their memory.
    pub(super) long_bodies: Semaphore,
    unsent: AtomicUsize,
}

/// By the token's name. A quota lasts while a client holds it.
#[derive(Default)]
pub struct Quotas(Mutex<HashMap<String, Weak<Quota>>>);

impl Quotas {
    pub fn of(&self, name: &str) -> Arc<Quota> {
        let mut quotas = self.0.lock();
        if let Some(quota) = quotas.get(name).and_then(Weak::upgrade) {
            return quota;
        }
        let quota = Arc::new(Quota {
            requests: Arc::new(Semaphore::new(MOST_REQUESTS)),
            queries: Semaphore::new(MOST_QUERIES),
            long_bodies: Semaphore::new(1),
            unsent: AtomicUsize::new(0),
        });
        quotas.retain(|_, quota| quota.strong_count() > 0);
        quotas.insert(name.into(), Arc::downgrade(&quota));
        quota
    }
}

fn too_many(message: String) -> Error {
    Error::new(StatusCode::TOO_MANY_REQUESTS, Refusal::new(RefusalKind::Busy, message))
}

impl Quota {
    pub(super) fn admit(self: &Arc<Self>, work: Work) -> Result<Admission, Error> {
        self.check_unsent()?;
        let Ok(permit) = self.requests.clone().try_acquire_owned() else {
            return Err(too_many(format!("this token has {MOST_REQUESTS} requests under way, which is the limit")));
        };
        Ok(Admission { quota: self.clone(), bytes: 0, _permit: permit, _work: work })
    }

    fn check_unsent(&self) -> Result<(), Error> {
        if self.unsent.load(Ordering::Relaxed) <= MOST_UNSENT {
            return Ok(());
        }
        Err(too_many(format!("this token's clients have over {} MiB of replies to read first", MOST_UNSENT >> 20)))
    }

    /// Changes take no turn, since they are made in batches. Nor does what a stream asks, which costs nothing.
    pub(crate) async fn turn_for(&self, request: &Request) -> Result<Option<SemaphorePermit<'_>>, Error> {
        let is_free = match request {
            Request::Events { .. } | Request::Revisions => true,
            Request::FindEvents(filter) => filter.after.is_some(),
            other => other.effect().is_change(),
        };
        if is_free {
            return Ok(None);
        }
        let turn = self.queries.acquire().await.ok();
        self.check_unsent()?;
        Ok(turn)
    }
}

/// One request's part of a quota, from its headers until the last byte of its reply has left.
pub struct Admission {
    quota: Arc<Quota>,
    bytes: usize,
    _permit: OwnedSemaphorePermit,
    _work: Work,
}

/// A piece of a reply, which keeps the admission until it has been sent.
struct Unsent {
    bytes: Bytes,
    _admission: Arc<Admission>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Admission {
    pub fn hold_for(mut self, reply: Body) -> Body {
        self.bytes = reply.size_hint().lower() as usize;
        self.quota.unsent.fetch_add(self.bytes, Ordering::Relaxed);
        let admission = Arc::new(self);
        let hold = move |bytes| Bytes::from_owner(Unsent { bytes, _admission: admission.clone() });
        Body::new(reply.map_frame(move |frame| frame.map_data(&hold)))
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.quota.unsent.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
