//! Everything between the socket and the routes.
//!
//! [`listener`] accepts a connection if [`connections`] has room for it, and does TLS with the [`identity`]. Each request
//! then passes the [`guard`], which checks its origin, its token by [`logins`], and that token's [`quota`].
//! The route then gets a [`Client`], which asks this manager or has [`forward`] ask the master.

mod certificates;
mod client;
mod connections;
mod forward;
mod guard;
mod identity;
mod listener;
mod logins;
mod quota;
mod stall;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn_with_state;
use sm_daemon::control::{RemoteControl, Simulation};
use sm_daemon::{Daemon, Scraper, lower_thread_priority};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tower_http::CompressionLevel;
use tower_http::compression::CompressionLayer;

pub use self::certificates::check_certificate;
pub use self::client::Client;
use self::identity::Identity;
pub use self::logins::Login;
use self::logins::Logins;
use self::quota::Quotas;

const THREADS: usize = 2;
/// Requests that a standby has under way to the master. Each takes a thread and a descriptor.
const MOST_FORWARDED: usize = 32;

/// What every route can reach.
#[derive(Clone)]
pub struct Server {
    pub(crate) manager: RemoteControl,
    pub(crate) scraper: Scraper,
    pub(crate) forwarding: Arc<Semaphore>,
    identity: Arc<Identity>,
    logins: Arc<Logins>,
    quotas: Arc<Quotas>,
}

impl Server {
    /// Whether this is the machine with that boot ID.
    pub(crate) fn is_on(&self, machine: &str) -> bool {
        !machine.is_empty() && self.identity.machine == machine
    }

    fn router(&self) -> Router {
        let routes = crate::routes().layer(DefaultBodyLimit::disable()).with_state(self.clone());
        // The guard stands before the routing, so that it also covers what no route takes, and can tidy the path.
        Router::new()
            .fallback_service(routes)
            .layer(from_fn_with_state(self.clone(), guard::guard))
            .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
    }
}

/// The HTTP server of one manager, on threads of its own at the lowest priority.
///
/// Make it with [`Service::new`] before the manager runs, and then run [`Service::serve`]. Dropping it ends the threads.
pub struct Service {
    server: Server,
    /// It is `None` only while the service is dropped.
    runtime: Option<Runtime>,
}

impl Service {
    /// `folder` keeps a generated certificate. Call it on the manager's runtime.
    pub fn new(
        daemon: &Daemon,
        address: SocketAddr,
        folder: Option<PathBuf>,
        simulation: Option<Arc<dyn Simulation>>,
    ) -> io::Result<Service> {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(THREADS).thread_name("http").on_thread_start(lower_thread_priority);
        let runtime = builder.enable_all().build()?;
        let identity = Arc::new(Identity::new(daemon.config().http.clone(), address, folder));
        let server = Server {
            manager: daemon.attach_http(identity.clone(), runtime.handle().clone(), simulation),
            scraper: daemon.scraper(),
            forwarding: Arc::new(Semaphore::new(MOST_FORWARDED)),
            identity,
            logins: Arc::default(),
            quotas: Arc::default(),
        };
        Ok(Service { server, runtime: Some(runtime) })
    }

    /// Answers requests until it is dropped.
    pub async fn serve(self, listener: TcpListener) {
        let Some(runtime) = &self.runtime else { return };
        let server = self.server.clone();
        // A socket belongs to the runtime that it is registered with.
        let listener = listener.into_std();
        let accepting = runtime.spawn(async move {
            match listener.and_then(TcpListener::from_std) {
                Ok(listener) => listener::accept(listener, server.router(), server.identity).await,
                Err(error) => tracing::error!("cannot serve HTTP: {error}"),
            }
        });
        let _ = accepting.await;
    }
}

impl Drop for Service {
    /// The manager does not wait for threads that may get no time to run.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
