//! UFM's routes, for the clients that were written against it.

use axum::Router;

use crate::Server;

pub fn routes() -> Router<Server> {
    Router::new()
}
