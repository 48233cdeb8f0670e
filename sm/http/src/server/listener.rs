//! Accepting connections, and speaking TLS and HTTP/1.1 on them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use super::connections::{Connection, Connections};
use super::identity::{Identity, Scheme};
use super::stall::StallLimit;

/// For the handshake, and again for each request's headers. It also ends an idle connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const HEADER_LIMIT: usize = 32 << 10;
/// How long what a client still sends after the last reply is read and dropped.
const LINGER: Duration = Duration::from_secs(2);
/// The first byte of a TLS handshake (RFC 8446, 5.1).
const HANDSHAKE: u8 = 22;
const USE_HTTPS: &str = "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n\
                         This port speaks HTTPS. Write https:// in the URL.\n";

pub async fn accept(listener: TcpListener, router: Router, identity: Arc<Identity>) {
    let builder = ServerConfig::builder_with_provider(crate::remote::cryptography().into());
    let tls = match (identity.scheme, builder.with_safe_default_protocol_versions()) {
        (Scheme::Http, _) => None,
        (Scheme::Https, Ok(builder)) => {
            Some(TlsAcceptor::from(Arc::new(builder.with_no_client_auth().with_cert_resolver(identity))))
        }
        (Scheme::Https, Err(error)) => return tracing::error!("cannot serve HTTPS: {error}"),
    };
    let mut connections = Connections::default();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            // Out of descriptors, most likely.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Some(connection) = connections.admit(peer.ip()) else { continue };
        let serving = serve_connection(stream, tls.clone(), router.clone(), connection.clone());
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = connection.evicted.notified() => {}
                _ = serving => {}
            }
        });
        // The one that was evicted gets to close its descriptor.
        tokio::task::yield_now().await;
    }
}

async fn serve_connection(
    mut stream: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
    connection: Arc<Connection>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let Some(tls) = tls else { return speak_http(StallLimit::new(stream), router, connection).await };
    let mut first = [0];
    timeout(HEADER_TIMEOUT, stream.peek(&mut first)).await??;
    if first != [HANDSHAKE] {
        stream.write_all(USE_HTTPS.as_bytes()).await?;
        return close(stream).await;
    }
    speak_http(timeout(HEADER_TIMEOUT, tls.accept(StallLimit::new(stream))).await??, router, connection).await
}

async fn speak_http(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    connection: Arc<Connection>,
) -> io::Result<()> {
    let service = service_fn(move |mut request| {
        request.extensions_mut().insert(connection.clone());
        router.clone().oneshot(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_header_size(HEADER_LIMIT);
    // With writev, hyper keeps a reply's own bytes until they are sent, which is how a quota counts them.
    let _ = http.writev(true).serve_connection(TokioIo::new(&mut stream), service).await;
    close(stream).await
}

/// Closing a socket with unread bytes resets it, and the client would then lose the reason for a refusal.
async fn close(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    let linger = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream.take(2 * sm_api::REQUEST_LIMIT as u64), &mut tokio::io::sink()).await
    };
    timeout(LINGER, linger).await?.map(drop)
}
