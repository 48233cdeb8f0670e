//! `/metrics`, for Prometheus. A scrape shows what was last read, and sends no MAD.

mod exposition;
mod fabric;
mod manager;

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::body::{Body, Bytes, Frame};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::Hub;

/// Far below descriptor 1024, from which ibsim's shim takes over. Others wait in the listener's queue.
const CONNECTIONS: usize = 64;
/// Each holds on to a snapshot and a ledger.
const SCRAPES: usize = 4;
const FOR_THE_REQUEST: Duration = Duration::from_secs(3);
const FOR_THE_WHOLE: Duration = Duration::from_secs(60);

/// The text of a scrape, made piece by piece as it is taken: for a large fabric it is far more than the daemon's memory.
pub fn render(hub: &Hub) -> impl Iterator<Item = String> + Send + use<> {
    std::iter::once(manager::render(hub)).chain(fabric::render(hub.snapshot(), hub.counters.ledger()))
}

struct Pieces(Box<dyn Iterator<Item = String> + Send>);

impl Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.find(|piece| !piece.is_empty()).map(|piece| Ok(Frame::data(piece.into()))))
    }
}

fn respond(hub: &Hub, scrapes: &Arc<Semaphore>, method: &Method, path: &str) -> hyper::http::Result<Response<Pieces>> {
    let say = |text: &str| Pieces(Box::new(std::iter::once(format!("{text}\n"))));
    let (status, body) = match (method, path) {
        (&Method::GET | &Method::HEAD, "/metrics") => match scrapes.clone().try_acquire_owned() {
            Ok(permit) => (StatusCode::OK, Pieces(Box::new(render(hub).inspect(move |_| _ = permit.num_permits())))),
            Err(_) => (StatusCode::SERVICE_UNAVAILABLE, say("Too many scrapes at once.")),
        },
        (_, "/metrics") => (StatusCode::METHOD_NOT_ALLOWED, say("Use GET.")),
        _ => (StatusCode::NOT_FOUND, say("rsm serves /metrics.")),
    };
    Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")
        .body(body)
}

async fn converse(hub: Arc<Hub>, scrapes: Arc<Semaphore>, stream: TcpStream) {
    let service =
        service_fn(|request| std::future::ready(respond(&hub, &scrapes, request.method(), request.uri().path())));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(FOR_THE_REQUEST).keep_alive(false).max_buf_size(32 << 10);
    let _ = timeout(FOR_THE_WHOLE, http.half_close(true).serve_connection(TokioIo::new(stream), service)).await;
}

/// Answers scrapes until it is dropped.
pub async fn serve(hub: Arc<Hub>, listener: TcpListener) {
    let (scrapes, mut connections) = (Arc::new(Semaphore::new(SCRAPES)), JoinSet::new());
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= CONNECTIONS {
            connections.join_next().await;
        }
        match listener.accept().await {
            Ok((stream, _)) => drop(connections.spawn(converse(hub.clone(), scrapes.clone(), stream))),
            // Out of descriptors, most likely.
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}
