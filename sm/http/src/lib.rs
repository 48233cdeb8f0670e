//! The management plane over HTTP: rsm's own API, UFM's routes and the console.
//!
//! [`server`] takes a request from the socket to its route, and lets none through without a token. Every route turns
//! what it was sent into the requests of `sm_api`, and asks them through a [`Client`]. [`remote`] is the other end, for
//! `rsmctl --server` and for a standby that forwards a change.

mod api;
mod blocking;
mod console;
mod error;
pub mod remote;
mod requests;
mod server;
mod ufm;

use axum::Router;

use server::{Client, Login, Server};
pub use server::{Service, check_certificate};

fn routes() -> Router<Server> {
    Router::new().merge(api::routes()).merge(requests::routes()).merge(ufm::routes()).merge(console::routes())
}
