//! The management plane over HTTP: rsm's own API, UFM's routes and the console.
//!
//! Every route turns what it was sent into the requests of `sm_api`, and asks them through a [`Client`].

mod api;
mod client;
mod console;
mod error;
mod ufm;

use axum::Router;
use sm_daemon::control::RemoteControl;
use tokio::net::TcpListener;

pub use client::Client;

/// What every route can reach.
#[derive(Clone)]
pub struct Server {
    manager: RemoteControl,
}

/// Answers requests until it is dropped.
pub async fn serve(listener: TcpListener, manager: RemoteControl) {
    let routes = Router::new().merge(api::routes()).merge(ufm::routes()).merge(console::routes());
    // SKELETON: no TLS and no limits.
    let _ = axum::serve(listener, routes.with_state(Server { manager })).await;
}
