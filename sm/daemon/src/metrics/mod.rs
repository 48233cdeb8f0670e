//! `/metrics`, for Prometheus. A scrape shows what was last read, and sends no MAD.

mod cables;
mod exposition;
mod fabric;
mod findings;
mod gzip;
mod manager;
mod switches;

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::body::{Body, Bytes, Frame};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use mad_io::Client;
use sm_api::Refusal;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::cables::CableMonitor;
use crate::control::Grader;
use crate::counters::Counters;
use crate::findings::Findings;
use crate::published::Published;
use crate::sa::SaStatus;
use crate::settings::Settings;

/// Each connection may hold on to a snapshot and the counters. The limit also keeps descriptors far below 1024, from
/// which ibsim's shim takes over.
const CONNECTIONS: usize = 32;
const CONNECTIONS_PER_ADDRESS: usize = 8;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);

/// What a scrape reads.
pub(crate) struct Handles {
    pub client: Client,
    pub published: Published,
    pub settings: Arc<Settings>,
    pub sa: SaStatus,
    pub counters: Arc<Counters>,
    pub cables: Arc<CableMonitor>,
    pub grader: Grader,
    pub findings: Arc<Findings>,
}

/// Which series a scrape has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SeriesSet {
    Full,
    /// Of the ports, only those that have lately had errors.
    Small,
}

impl SeriesSet {
    /// `None` if the query names one that does not exist.
    pub fn of_query(query: &str) -> Option<SeriesSet> {
        match query.split('&').find_map(|pair| pair.strip_prefix("set=")) {
            None | Some("full") => Some(SeriesSet::Full),
            Some("small") => Some(SeriesSet::Small),
            Some(_) => None,
        }
    }
}

/// The text of a scrape, made piece by piece as it is taken: for a large fabric it is far more than the daemon's
/// memory.
pub(crate) fn render(handles: &Handles, set: SeriesSet) -> impl Iterator<Item = String> + Send + use<> {
    let snapshot = handles.published.snapshot();
    let counter_table = handles.counters.table();
    [manager::render(handles), findings::render(handles), switches::render(&snapshot, &counter_table)]
        .into_iter()
        .chain(cables::render(handles.cables.readings(), set))
        .chain(fabric::render(snapshot, counter_table, set))
}

/// Lets the HTTP server scrape the manager, from any runtime.
#[derive(Clone)]
pub struct Scraper {
    handles: Arc<Handles>,
    manager_runtime: Handle,
}

impl Scraper {
    pub(crate) fn new(handles: Handles) -> Scraper {
        Scraper { handles: Arc::new(handles), manager_runtime: Handle::current() }
    }

    /// The text of one scrape, in pieces. `query` is that of the URL.
    pub async fn scrape(&self, query: &str) -> Result<impl Iterator<Item = String> + Send + use<>, Refusal> {
        let set = SeriesSet::of_query(query).ok_or_else(|| Refusal::usage("the sets are set=full and set=small"))?;
        let handles = self.handles.clone();
        // A scrape may start the grading of the routes, which belongs on the manager's runtime.
        let rendering = self.manager_runtime.spawn(async move { render(&handles, set) });
        rendering.await.map_err(|_| Refusal::unreachable("the manager is stopping"))
    }
}

struct Pieces(Box<dyn Iterator<Item = Vec<u8>> + Send>);

impl Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.find(|piece| !piece.is_empty()).map(|piece| Ok(Frame::data(piece.into()))))
    }
}

fn respond<B>(handles: &Handles, request: &Request<B>) -> hyper::http::Result<Response<Pieces>> {
    let response = Response::builder().header(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8");
    let say = |text: &str| Pieces(Box::new(std::iter::once(format!("{text}\n").into_bytes())));
    if request.uri().path() != "/metrics" {
        return response.status(StatusCode::NOT_FOUND).body(say("rsm serves /metrics."));
    }
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return response.status(StatusCode::METHOD_NOT_ALLOWED).body(say("Use GET."));
    }
    let Some(set) = SeriesSet::of_query(request.uri().query().unwrap_or_default()) else {
        return response.status(StatusCode::BAD_REQUEST).body(say("The sets are set=full and set=small."));
    };
    let response = response.header(header::VARY, "Accept-Encoding");
    let pieces = render(handles, set);
    let mut codings = request.headers().get_all(header::ACCEPT_ENCODING).iter();
    if codings.any(|value| value.to_str().is_ok_and(gzip::is_accepted)) {
        response.header(header::CONTENT_ENCODING, "gzip").body(Pieces(Box::new(gzip::compress(pieces))))
    } else {
        response.body(Pieces(Box::new(pieces.map(String::into_bytes))))
    }
}

async fn serve_connection(handles: Arc<Handles>, stream: TcpStream) {
    let service = service_fn(|request| std::future::ready(respond(&handles, &request)));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(REQUEST_TIMEOUT).keep_alive(false).max_buf_size(32 << 10);
    let _ = timeout(CONNECTION_TIMEOUT, http.half_close(true).serve_connection(TokioIo::new(stream), service)).await;
}

/// Which of the open connections, oldest first, has to go for one more from `newcomer`. It is the oldest of the address
/// that has the most, so a client that stalls or floods harms only itself.
fn to_evict(open: &[IpAddr], newcomer: IpAddr) -> Option<usize> {
    let held_by = |address| open.iter().filter(|&&other| other == address).count();
    let greediest = match held_by(newcomer) {
        CONNECTIONS_PER_ADDRESS.. => newcomer,
        _ if open.len() < CONNECTIONS => return None,
        _ => open.iter().rev().copied().max_by_key(|&address| held_by(address))?,
    };
    open.iter().position(|&address| address == greediest)
}

/// Answers scrapes until it is dropped.
pub(crate) async fn serve(handles: Arc<Handles>, listener: TcpListener) {
    let mut tasks = JoinSet::new();
    let mut open = Vec::<(IpAddr, AbortHandle)>::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            // Out of descriptors, most likely.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        open.retain(|(_, task)| !task.is_finished());
        let addresses: Vec<IpAddr> = open.iter().map(|(address, _)| *address).collect();
        if let Some(at) = to_evict(&addresses, peer.ip()) {
            open.remove(at).1.abort();
        }
        open.push((peer.ip(), tasks.spawn(serve_connection(handles.clone(), stream))));
        // The one that was evicted gets to close its descriptor.
        tokio::task::yield_now().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_with_the_most_connections_loses_its_oldest() {
        let host = |number| IpAddr::from([192, 0, 2, number]);
        let mut open = vec![host(1)];
        open.extend([host(2); CONNECTIONS_PER_ADDRESS]);
        assert_eq!([1, 2, 3].map(|number| to_evict(&open, host(number))), [None, Some(1), None]);
        open.extend((10..).map(host).take(CONNECTIONS - open.len()));
        assert_eq!([1, 2, 3].map(|number| to_evict(&open, host(number))), [Some(1); 3]);
    }
}
